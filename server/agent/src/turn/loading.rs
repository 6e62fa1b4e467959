//! Gathering what a turn needs. After a restart that may mean waiting for secrets, which are never stored.

use std::sync::Arc;
use std::time::Duration;

use coderd_access::{SessionConfig, SessionSandbox};
use coderd_engine::SessionFold;
use coderd_models::Endpoint;
use coderd_protocol::event::{SecretsRequested, SecretsSupplied, TurnWarned};
use coderd_protocol::{Env, Problem, ProblemKind};
use coderd_store::storage_problem;
use coderd_tools::unblock;

use super::resources::TurnResources;
use super::state::Turn;
use super::waits;
use crate::environment::Environment;
use crate::keeping;

const REPAIR_POLL: Duration = Duration::from_millis(500);

/// `None` if something is missing, and the turn has said so or has waited for a change.
pub(super) async fn load_resources(turn: &mut Turn) -> Result<Option<TurnResources>, Problem> {
    let session = turn.session.clone();
    let sandbox = match session.sandbox().await {
        Ok(sandbox) => sandbox,
        // A file that broke after the turn was accepted is most likely being edited, so the turn waits for it.
        Err(problem) if problem.kind == ProblemKind::Settings => {
            warn(turn, &[problem.advise("The turn waits until that file is fixed.")]).await?;
            turn.unless_stopped(tokio::time::sleep(REPAIR_POLL)).await;
            return Ok(None);
        }
        Err(problem) => return Err(problem),
    };
    warn(turn, &[sandbox.config.warnings.clone(), sandbox.config.take_halts()].concat()).await?;
    let look =
        |fold: &SessionFold| (fold.turn.fallback.as_ref().map(|it| it.name.clone()), fold.turn.urgings);
    let (fallback, urgings) = session.read(look).await?;
    let environment = session.environment.get().await;
    // A `key_command` may be slow.

    let finding = find_endpoint(turn, fallback.as_deref(), &sandbox.config, &environment.client);
    let Some(endpoint) = turn.unless_stopped(finding).await else {
        return Ok(None);
    };
    let is_key = |name: &String| coderd_models::key_variables().any(|key| key == name);
    let missing: Vec<String> = environment.missing.iter().filter(|name| !is_key(name)).cloned().collect();
    let awaited = awaited_secrets(turn, &environment, &missing, &endpoint);
    let requested = session.read(|fold| fold.state.awaited_secrets.clone()).await?;
    if awaited.is_empty() {
        if !requested.is_empty() || !missing.is_empty() {
            turn.append_one(SecretsSupplied::new().missing(missing)).await?;
        }
        return gather(turn, &sandbox, environment, endpoint, fallback, urgings).await.map(Some);
    }
    if session.environment.get().await.was_offered != environment.was_offered {
        // A client has supplied some meanwhile.
    } else if requested == awaited {
        waits::wait(turn).await?;
    } else {
        turn.append_one(SecretsRequested::new(awaited)).await?;
    }
    Ok(None)
}

/// Logs the warnings that this turn has not had yet.
async fn warn(turn: &mut Turn, warnings: &[Problem]) -> Result<(), Problem> {
    turn.commit(|fold, batch| {
        for warning in warnings.iter().filter(|warning| !fold.turn.warnings.contains(warning)) {
            batch.push(TurnWarned::new(warning.clone()));
        }
        Ok(())
    })
    .await
}

fn needs_model(turn: &Turn) -> bool {
    turn.open.request.has_model() || turn.open.request.compact.is_some()
}

/// That of the turn's model, or of the fallback if the log says that it has taken over.
async fn find_endpoint(
    turn: &Turn,
    fallback: Option<&str>,
    config: &SessionConfig,
    client: &Env,
) -> Result<Endpoint, Problem> {
    if !needs_model(turn) {
        return Err(ProblemKind::Internal.because("this turn has no model"));
    }
    let model = &turn.open.request.model;
    let chooser = turn.session.services.models.chooser(&config.settings, client).await?;
    match fallback {
        Some(name) => chooser.beside(name, model).await,
        None => chooser.endpoint(model).await,
    }
}

/// The lost variables that the turn must wait for. `missing` are those that are not a provider's key.
fn awaited_secrets(
    turn: &Turn,
    environment: &Environment,
    missing: &[String],
    endpoint: &Result<Endpoint, Problem>,
) -> Vec<String> {
    let has_key = !needs_model(turn) || endpoint.as_ref().is_ok_and(Endpoint::has_key);
    if environment.was_offered && (endpoint.is_ok() || has_key) {
        // A client has given what it has, and the turn can do without the rest.
        return Vec::new();
    }
    let mut awaited = Vec::new();
    if !has_key {
        // Commands never see a provider's key, so only the one that this turn uses matters.
        let provider = turn.open.request.model.provider.as_deref().unwrap_or_default();
        let is_own_key = |name: &&String| coderd_models::key_variables_of(provider).any(|key| key == *name);
        awaited.extend(environment.missing.iter().filter(is_own_key).cloned());
    }
    if !environment.was_offered {
        awaited.extend_from_slice(missing);
    }
    awaited
}

async fn gather(
    turn: &mut Turn,
    sandbox: &Arc<SessionSandbox>,
    mut environment: Environment,
    endpoint: Result<Endpoint, Problem>,
    fallback: Option<String>,
    urgings: u32,
) -> Result<TurnResources, Problem> {
    let session = turn.session.clone();
    let services = &session.services;
    let config = sandbox.config.clone();
    let look =
        |fold: &SessionFold| (fold.state.summary.clone(), fold.setup_failure.clone(), fold.turn.steps > 0);
    let (summary, setup_failure, has_begun) = session.read(look).await?;
    if config.may_write(summary.mode) {
        let shared = config.clone();
        let noted = unblock(move || shared.note_writable(&shared.policy.layout.roots)).await;
        noted.map_err(|error| storage_problem("note where the session writes", &error))?;
        keeping::recorder(&session).await?.start(config.settings.sandbox.kind);
    }

    let (servers, server_warnings) = if needs_model(turn) {
        services.tools.servers(&config, &environment.client, session.id.as_str())
    } else {
        Default::default()
    };
    for server in servers.iter() {
        server.wake();
    }
    let setup_warning = setup_failure.map(|failure| ProblemKind::Settings.because(failure));
    turn.warn_once(config.faults().cloned().chain(server_warnings).chain(setup_warning).collect()).await?;

    let mut secrets = services.setup.secrets(&environment.client);
    if let Ok(endpoint) = &endpoint {
        secrets.extend(endpoint.secrets());
        turn.warn_once(endpoint.remarks()).await?;
    }
    // A shorter value of a header is a name, such as a team's.
    let for_providers =
        config.policy.layout.provider_variables.iter().filter_map(|name| environment.client.get(name));
    secrets.extend(for_providers.filter(|value| value.len() >= 16).map(str::to_owned));
    if let Ok(chooser) = services.models.chooser(&config.settings, &environment.client).await {
        secrets.extend(services.models.http.keys_on_disk(chooser.sources()).await);
    }
    secrets.extend(servers.iter().flat_map(|server| server.spec.secrets.iter().cloned()));
    secrets.extend(services.file_secrets.known(config.project_root()));
    session.secrets.lock().clone_from(&secrets);

    environment.configured.clone_from(&config.extensions.variables);
    let client_env = environment.for_commands();
    turn.hooks = Some(session.hooks.renew(&summary, sandbox, client_env.clone(), &secrets));
    // It was built for the endpoint as it was loaded before.
    turn.conversation = None;
    let shell = Arc::new(environment.shell_state(&turn.backend.start_dir));
    // After a restart, a folder that an earlier command moved to is checked again.
    let checked_folder = if has_begun { turn.backend.start_dir.clone() } else { shell.cwd.clone() };
    Ok(TurnResources {
        endpoint: endpoint.map(Arc::new),
        config,
        environment,
        servers,
        instructions_checked_through: 0,
        checked_folder,
        shell,
        client_env: Arc::new(client_env),
        secrets: secrets.into(),
        loaded_for: (turn.open.request.model.clone(), fallback),
        urgings,
        has_checked_truncation: false,
        has_asked_facts: None,
    })
}
