//! Gathering what a turn needs. After a restart that may mean waiting for secrets, which are never stored.

use std::sync::Arc;
use std::time::Duration;

use coderd_protocol::event::{SecretsRequested, SecretsSupplied, TurnWarned};
use coderd_protocol::{Problem, ProblemKind};

use super::{Turn, TurnResources};
use crate::writer::Writer;

const REPAIR_POLL: Duration = Duration::from_millis(500);

impl Turn {
    /// A file that broke after the turn was accepted is most likely being edited, so the turn waits for it.
    async fn await_repair(&mut self, mut writer: Writer<'_>, problem: Problem) -> Result<(), Problem> {
        let warning = problem.advise("The turn waits until that file is fixed.");
        if !writer.fold.turn.warnings.contains(&warning) {
            self.commit(&mut writer, self.batch().with(TurnWarned::new(warning))).await?;
        }
        drop(writer);
        self.unless_stopped(tokio::time::sleep(REPAIR_POLL)).await;
        Ok(())
    }

    /// `None` if something is missing, and the turn has said so or has waited for a change.
    pub(super) async fn load_resources(
        &mut self,
        mut writer: Writer<'_>,
    ) -> Result<Option<TurnResources>, Problem> {
        let config = match self.session.config(&mut writer).await {
            Ok(config) => config,
            Err(problem) if problem.kind == ProblemKind::Settings => {
                return self.await_repair(writer, problem).await.map(|()| None);
            }
            Err(problem) => return Err(problem),
        };
        let mut batch = self.batch();
        config
            .warnings
            .iter()
            .filter(|it| !writer.fold.turn.warnings.contains(it))
            .for_each(|it| batch.push(TurnWarned::new(it.clone())));
        if !batch.events.is_empty() {
            self.commit(&mut writer, batch).await?;
        }
        let session = self.session.clone();
        let (agent, model) = (&session.agent, &self.open.request.model);
        let environment = self.session.environment().await;
        let needs_model = self.open.request.has_model() || self.open.request.compact.is_some();
        let fallback = writer.fold.turn.fallback.clone();
        // A `key_command` may be slow, and the user must be able to interrupt meanwhile.
        drop(writer);
        let find_endpoint = async {
            if !needs_model {
                return Err(ProblemKind::Internal.because("this turn has no model"));
            }
            let models = agent.models(&config.settings, &environment.client).await?;
            let Some(name) = &fallback else { return models.endpoint(model).await };
            let mut other = models.beside(name, model).await?;
            other.tuning.fallback = None;
            Ok(other)
        };
        let Some(endpoint) = self.unless_stopped(find_endpoint).await else { return Ok(None) };
        let models = agent.models(&config.settings, &environment.client).await;
        let mut writer = session.writer().await?;
        let own_key = endpoint.as_ref().ok().and_then(|endpoint| endpoint.key().map(str::to_owned));
        let has_key = !needs_model || own_key.is_some();
        // Commands never see a provider's key, so only the one that this turn uses matters.
        let (keys, others): (Vec<String>, Vec<String>) = environment
            .missing
            .iter()
            .cloned()
            .partition(|name| coderd_models::key_variables().any(|key| key == name));
        let is_needed = |name: &String| {
            !has_key
                && coderd_models::key_variables_of(model.provider.as_deref().unwrap_or_default())
                    .any(|key| key == name)
        };
        let mut awaited: Vec<String> = keys.into_iter().filter(is_needed).collect();
        if environment.was_offered && (endpoint.is_ok() || has_key) {
            // A client has given what it has, and the turn can do without the rest.
            awaited.clear();
        } else if !environment.was_offered {
            awaited.extend_from_slice(&others);
        }

        // A client may have supplied them while the lock was released.
        if !awaited.is_empty() && session.environment().await.was_offered != environment.was_offered {
            return Ok(None);
        }
        let requested = &writer.fold.state.awaited_secrets;
        if awaited.is_empty() {
            if !(requested.is_empty() && others.is_empty()) {
                self.commit(&mut writer, self.batch().with(SecretsSupplied::new().missing(others))).await?;
            }
            let shell = Arc::new(environment.shell_state(&self.backend.start_dir));
            if config.may_write(writer.fold.state.summary.mode) {
                let shared = config.clone();
                let noted = crate::unblock(move || shared.note_writable(&shared.policy.layout.roots)).await;
                noted.map_err(|error| crate::storage("note where the session writes", &error))?;
                session.recorder(&mut writer).await.start(config.settings.sandbox.kind);
            }
            let (servers, warnings) = match needs_model {
                true => agent.servers(&config, &environment.client, session.id.as_str()),
                false => Default::default(),
            };
            servers.iter().for_each(|server| server.wake());
            let setup =
                writer.fold.setup_failure.clone().map(|failure| ProblemKind::Settings.because(failure));
            self.warn_once(&mut writer, config.faults().cloned().chain(warnings).chain(setup).collect())
                .await?;
            let on_disk = match &models {
                Ok(models) => agent.http.keys_on_disk(models.sources()).await,
                Err(_) => Vec::new(),
            };
            let named = servers.iter().flat_map(|server| server.spec.secrets.iter().cloned());
            let secrets: Vec<_> =
                agent.secrets(&environment.client).chain(own_key).chain(on_disk).chain(named).collect();
            writer.secrets.clone_from(&secrets);
            let client_env = Arc::new(environment.for_commands());
            self.hooks = Some(session.hooks(&writer.fold.state.summary, &config, &environment, &secrets));
            // It was built for the endpoint as it was loaded before.
            self.conversation = None;
            // After a restart, a folder that an earlier command moved to is checked again.
            let checked_folder =
                if writer.fold.turn.steps == 0 { shell.cwd.clone() } else { self.backend.start_dir.clone() };
            let (has_reached_provider, has_checked_truncation) = (writer.fold.turn.steps > 0, false);
            return Ok(Some(TurnResources {
                endpoint: endpoint.map(Arc::new),
                config,
                environment,
                servers,
                instructions_checked_through: 0,
                checked_folder,
                shell,
                client_env,
                secrets,
                has_reached_provider,
                has_checked_truncation,
                has_asked_facts: None,
            }));
        }
        if *requested == awaited {
            self.wait(writer).await?;
        } else {
            self.commit(&mut writer, self.batch().with(SecretsRequested::new(awaited))).await?;
        }
        Ok(None)
    }
}
