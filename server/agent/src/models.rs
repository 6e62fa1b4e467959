//! From a session's settings and environment to a model that can be called.

use std::sync::Arc;

use coderd_config::{Credentials, Settings};
use coderd_models::{ANY_KEY, Endpoint, Sources};
use coderd_protocol::event::ModelChoice;
use coderd_protocol::{Env, Problem};

use crate::{Agent, unblock};

/// All that one session's models are chosen from.
pub(crate) struct Models<'a> {
    agent: &'a Agent,
    settings: Arc<Settings>,
    client: Env,
    stored: Credentials,
}

impl Agent {
    pub(crate) async fn credentials(&self) -> Result<Credentials, Problem> {
        let state_dir = self.setup.state_dir.clone();
        unblock(move || Credentials::load(&state_dir)).await
    }

    pub(crate) async fn models(&self, settings: &Arc<Settings>, client: &Env) -> Result<Models<'_>, Problem> {
        Ok(Models {
            agent: self,
            settings: settings.clone(),
            client: client.clone(),
            stored: self.credentials().await?,
        })
    }
}

impl Models<'_> {
    pub(crate) fn sources(&self) -> Sources<'_> {
        Sources {
            settings: &self.settings,
            client: &self.client,
            service: &self.agent.setup.service_env,
            stored: &self.stored,
        }
    }

    pub(crate) async fn endpoint(&self, choice: &ModelChoice) -> Result<Endpoint, Problem> {
        self.agent.http.endpoint(choice, self.sources()).await
    }

    /// The fallback or the summariser of a model.
    pub(crate) async fn beside(mut self, name: &str, main: &ModelChoice) -> Result<Endpoint, Problem> {
        let choice = self.sources().choose_beside(name, main)?;
        if choice.base_url != main.base_url {
            // That key was meant for the main model's address.
            self.client.set(ANY_KEY, "");
        }
        self.endpoint(&choice).await
    }
}
