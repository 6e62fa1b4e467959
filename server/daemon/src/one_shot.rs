//! `coderd --once METHOD`: one request, with no daemon. It leaves the home as it was, but for what the method sets.

use std::io;

use coderd_agent::{Agent, Setup};
use coderd_protocol::api::*;
use coderd_protocol::{Env, Places, Problem, ProblemKind};
use coderd_store::Store;
use serde::de::DeserializeOwned;
use serde_json::Value;

/// Takes the params from standard input.
pub(crate) fn run(method: &str, places: Places, env: Env) -> Result<Value, Problem> {
    let unusable = |error: io::Error| {
        ProblemKind::Unavailable
            .because(format!("can't start: {error}"))
            .advise("Check that the folder for temporary files is writable.")
    };
    let (folder, state_dir) = (tempfile::tempdir().map_err(unusable)?, places.state_dir());
    let (state_dir, temp) = (
        dunce::canonicalize(state_dir).unwrap_or(state_dir.to_owned()),
        dunce::canonicalize(folder.path()).map_err(unusable)?,
    );
    let (sandbox_dir, scratch_dir) = (temp.join("sandbox"), temp.join("run"));
    [&sandbox_dir, &scratch_dir].into_iter().try_for_each(std::fs::create_dir).map_err(unusable)?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().map_err(unusable)?;
    let agent = Agent::new(Setup {
        store: Store::in_memory_with_consents(&state_dir.join("store.db"))?,
        undo_dir: dunce::canonicalize(places.undo_dir()).unwrap_or(places.undo_dir().to_owned()),
        places,
        state_dir,
        sandbox_dir,
        scratch_dir,
        service_env: env,
        supervisor: coderd_exec::os::own_program().map_err(unusable)?,
        run_tag: coderd_agent::random_id(),
        is_private: true,
        notices: tokio::sync::mpsc::channel(1).0,
    });
    runtime.block_on(async {
        match method {
            ListModels::METHOD => answer(|params| agent.list_models(params)).await,
            TestModel::METHOD => answer(|params| agent.test_model(params)).await,
            SetKey::METHOD => answer(|params| agent.set_key(params, None)).await,
            GetConfig::METHOD => answer(|params| agent.config(params)).await,
            SetConfig::METHOD => answer(|params| agent.set_config(params, None)).await,
            GetSandbox::METHOD => answer(|params| agent.sandbox_status(params)).await,
            GetConfigSchema::METHOD => Ok(agent.config_schema()),
            _ => Err(ProblemKind::MethodNotFound.because(format!("`{method}` needs a daemon"))),
        }
    })
}

async fn answer<R: Request + DeserializeOwned, F: Future<Output = Result<R::Response, Problem>>>(
    method: impl FnOnce(R) -> F,
) -> Result<Value, Problem> {
    let params = serde_json::from_reader(io::stdin().lock())
        .map_err(|error| ProblemKind::InvalidParams.because(error.to_string()))?;
    Ok(serde_json::to_value(method(params).await?).unwrap_or_default())
}
