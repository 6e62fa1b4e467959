//! A session, real or supposed, for a request that asks what would hold in it.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use coderd_exec::ShellState;
use coderd_policy::Situation;
use coderd_protocol::api::Setting;
use coderd_protocol::event::{Mode, ModelChoice, PermissionSet, SandboxKind};
use coderd_protocol::{Env, Problem, SessionSummary};
use coderd_tools::Machine;

use super::{check_env, invalid, known, locate};
use crate::access::{ConfigInputs, Earlier, SessionConfig};
use crate::environment::Environment;
use crate::{Agent, random_id};

/// A session as it would be for its next command. Nothing is run in it.
pub(super) struct SessionPreview {
    pub(super) config: Arc<SessionConfig>,
    /// The session's id, or nothing if there is no session.
    pub(super) session: String,
    pub(super) client: Env,
    pub(super) model: Option<ModelChoice>,
    pub(super) situation: Situation,
    pub(super) shell: ShellState,
    pub(super) env: Arc<BTreeMap<String, String>>,
    pub(super) scratch: Scratch,
}

/// A shell and a folder that last for one request.
pub(super) struct Scratch {
    pub(super) backend: Arc<Machine>,
    pub(super) folder: PathBuf,
}

impl Drop for Scratch {
    fn drop(&mut self) {
        let folder = std::mem::take(&mut self.folder);
        tokio::task::spawn_blocking(move || std::fs::remove_dir_all(folder));
    }
}

impl Agent {
    pub(super) fn scratch(&self, cwd: &str) -> Scratch {
        let backend = Machine::new(self.own_shell().0, cwd.into());
        Scratch { backend, folder: self.setup.passing_sandbox_dir().join(random_id()) }
    }

    pub(super) async fn preview(self: &Arc<Self>, setting: Setting) -> Result<SessionPreview, Problem> {
        check_env(setting.env.as_ref())?;
        let (summary, environment, grants) = match (&setting.session_id, &setting.cwd) {
            (Some(id), _) => {
                let session = self.session(id).await?;
                let fold = session.read_fold().await?;
                (fold.state.summary, session.environment().await, fold.grants)
            }
            (None, Some(cwd)) => {
                let (cwd, workspace) = locate(cwd).await?;
                let env = setting.env.unwrap_or_default();
                let summary = SessionSummary::new("")
                    .cwd(cwd)
                    .workspace(workspace)
                    .mode(self.settings(&env).await?.mode);
                (summary, Environment::of(env), Vec::new())
            }
            (None, None) => return Err(invalid("give `sessionId` or `cwd`")),
        };
        let scratch = self.scratch(&summary.cwd);
        let mut inputs = ConfigInputs::of(&summary, scratch.folder.clone());
        inputs.permissions =
            known("permissions", setting.permissions, PermissionSet::ALL)?.or(inputs.permissions);
        inputs.sandbox = known("sandbox", setting.sandbox, SandboxKind::ALL)?.or(inputs.sandbox);
        if setting.trust == Some(true) {
            inputs.trusted = self.project_hashes(summary.project(), &environment.client).await;
        }
        // A session whose agent has gone can still be looked at, and given another.
        let config = Arc::new(
            match self.build_config(inputs.clone(), &environment.client, Earlier::default()).await {
                Err(_) if !inputs.agents.is_empty() => {
                    self.build_config(
                        ConfigInputs { agents: Vec::new(), ..inputs },
                        &environment.client,
                        Earlier::default(),
                    )
                    .await?
                }
                config => config?,
            },
        );
        let situation = Situation {
            mode: known("mode", setting.mode, Mode::ALL)?.unwrap_or(summary.mode),
            grants,
            ..Situation::default()
        };
        let (shell, env) =
            (environment.shell_state(summary.cwd.as_ref()), Arc::new(environment.for_commands()));
        Ok(SessionPreview {
            config,
            session: summary.session_id.to_string(),
            client: environment.client,
            model: summary.model,
            situation,
            shell,
            env,
            scratch,
        })
    }
}
