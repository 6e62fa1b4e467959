//! Models, keys and settings. None of this needs a session, and most of it needs no daemon.

use std::sync::Arc;

use coderd_config::{Credentials, Settings};
use coderd_models::{Prefix, Transcript};
use coderd_protocol::api::*;
use coderd_protocol::{Env, Problem};

use super::Command;
use super::preview::SessionPreview;
use super::validity::check_model;
use crate::{Agent, unblock};

impl Agent {
    /// `model/list`
    pub async fn list_models(self: &Arc<Self>, request: ListModels) -> Result<ModelList, Problem> {
        let SessionPreview { config, client, model, .. } = self.preview(request.setting).await?;
        check_model(request.model.as_ref(), &config.settings)?;
        let models = self.models(&config.settings, &client).await?;
        let layers: Vec<_> =
            request.model.iter().chain(request.instead_of.as_ref().or(model.as_ref())).collect();
        Ok(self.http.survey(&layers, models.sources(), request.ask).await)
    }

    /// `model/test`
    pub async fn test_model(self: &Arc<Self>, request: TestModel) -> Result<ModelInfo, Problem> {
        let SessionPreview { config, client, model, .. } = self.preview(request.setting).await?;
        check_model(request.model.as_ref(), &config.settings)?;
        let models = self.models(&config.settings, &client).await?;
        let choice = models.sources().choose(&request.model.iter().chain(&model).collect::<Vec<_>>())?;
        let mut endpoint = models.endpoint(&choice).await?;
        let mut transcript = Transcript::new(
            &endpoint,
            &Prefix { system: "Answer in one word.".to_owned(), tools: Vec::new() },
            "test",
        );
        transcript.push_user("Say OK.", &[]);
        self.http
            .request(&endpoint, &transcript, &config.settings.requests, |_, _| {})
            .await
            .map_err(|failure| failure.problem)?;
        self.http.complete(&mut endpoint, true).await;
        Ok(endpoint.facts.describe(choice.name.as_deref().unwrap_or_default()))
    }

    /// `auth/set`
    pub async fn set_key(&self, request: SetKey, _: Option<&Command>) -> Result<Done, Problem> {
        let (_alone, none) = (self.editing.lock().await, Env::default());
        let models = self.models(&Arc::new(self.settings(&none).await?), &none).await?;
        let with_origin = |key: &str| {
            let origin = models.sources().origin_for_key(&request.provider, request.base_url.clone())?;
            coderd_models::check_key(key, "the key").map(|key| (key.to_owned(), origin))
        };
        let (key, folder) =
            (request.key.as_deref().map(with_origin).transpose()?, self.setup.state_dir.clone());
        unblock(move || Credentials::set(&folder, &request.provider, key)).await.map(|()| Done::new())
    }

    /// `config/get`
    pub async fn config(self: &Arc<Self>, request: GetConfig) -> Result<Config, Problem> {
        let (SessionPreview { config, client, .. }, path) =
            (self.preview(request.setting).await?, self.setup.places.settings_file());
        unblock(move || {
            Ok(Config::new(
                path.to_string_lossy(),
                Settings::describe(&path, config.trusted_project.as_ref(), &client)?,
            ))
        })
        .await
    }

    /// `config/set`
    pub async fn set_config(
        &self,
        SetConfig { key, value, .. }: SetConfig,
        _: Option<&Command>,
    ) -> Result<Done, Problem> {
        let (_alone, path) = (self.editing.lock().await, self.setup.places.settings_file());
        let set = move || {
            coderd_config::set_minding_address(&path, &key, value.as_deref(), coderd_models::owner_of_address)
        };
        unblock(set).await.map(|()| Done::new())
    }

    /// `config/schema`
    pub fn config_schema(&self) -> serde_json::Value {
        coderd_config::schema()
    }
}
