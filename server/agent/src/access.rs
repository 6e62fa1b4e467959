//! What guards a session: policy, built from the settings, the trusted project and a person's grants, and the
//! sandbox that enforces it. It is built again when any of those changes.

mod backends;
mod baseline;
mod building;
mod credential_scan;
mod dependencies;
pub(crate) mod extensions;
pub(crate) mod git;
mod git_settings;
mod home;
mod launchers;
mod personas;
mod profile;
mod project;
mod quick_scan;
mod remedy;
mod report;
mod restoration;
mod safeguards;
mod settings_files;
mod signing;
mod surroundings;
mod tracked;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::SystemTime;

use coderd_config::{CheckSettings, Project, Settings};
use coderd_exec::Entry;
use coderd_library::{AgentSet, Library, Persona};
use coderd_policy::Policy;
use coderd_protocol::event::{Check, Mode, PermissionSet, SandboxKind, Worktree};
use coderd_protocol::{Problem, SessionSummary};
use parking_lot::Mutex;
use tokio::sync::OnceCell;

pub(crate) use self::backends::SandboxStatus;
use self::baseline::Baseline;
pub(crate) use self::building::Earlier;
use self::credential_scan::CredentialScan;
use self::extensions::Extensions;
pub(crate) use self::project::{ProjectFile, SCRIPTS_CHANGED, scripts_of};
use self::restoration::Restoration;
pub(crate) use self::safeguards::Safeguard;
use self::surroundings::Surroundings;
use crate::session::Session;
use crate::writer::Writer;
use crate::{Agent, storage, unblock};

/// Whom a guard is for.
#[derive(Clone, PartialEq)]
pub(crate) struct ConfigInputs {
    /// The workspace, then any added folders.
    pub(crate) roots: Vec<String>,
    /// Where the session started, from the top of its workspace.
    pub(crate) start: PathBuf,
    pub(crate) permissions: Option<PermissionSet>,
    pub(crate) sandbox: Option<SandboxKind>,
    pub(crate) worktree: Option<Worktree>,
    /// The agents of the sessions above it, and then its own.
    pub(crate) agents: Vec<String>,
    /// The hashes of project files that are trusted for now alone.
    pub(crate) trusted: Vec<String>,
    /// Holds its temporary files.
    pub(crate) folder: PathBuf,
}

impl ConfigInputs {
    /// The workspace, or for a worktree the one that it was made from.
    fn project(&self) -> &str {
        self.worktree.as_ref().map_or(&self.roots[0], |it| &it.project)
    }

    pub(crate) fn of(session: &SessionSummary, folder: PathBuf) -> Self {
        let roots = [&session.workspace].into_iter().chain(&session.add_dirs).cloned().collect();
        Self {
            roots,
            start: Path::new(&session.cwd).strip_prefix(&session.workspace).unwrap_or("".as_ref()).to_owned(),
            permissions: session.permissions,
            sandbox: session.sandbox,
            worktree: session.worktree.clone(),
            agents: agents_over(session),
            trusted: Vec::new(),
            folder,
        }
    }
}

/// The agents of the sessions above a session, and then its own.
pub(crate) fn agents_over(session: &SessionSummary) -> Vec<String> {
    session.parent.iter().flat_map(|it| &it.agents).chain(&session.agent).cloned().collect()
}

pub(crate) struct SessionConfig {
    inputs: ConfigInputs,
    version: Version,
    /// As the user's file and variables have them.
    users_settings: Settings,
    /// The same, narrowed by the project's.
    pub(crate) settings: Arc<Settings>,
    pub(crate) policy: Arc<Policy>,
    project: Vec<ProjectFile>,
    /// The project's settings, if they are trusted.
    pub(crate) trusted_project: Option<Project>,
    pub(crate) extensions: Extensions,
    pub(crate) library: Arc<Library>,
    pub(crate) agent_set: AgentSet,
    /// The agents whose limits hold.
    pub(crate) active_agents: Vec<Persona>,
    /// What is being ignored, for the user.
    pub(crate) warnings: Vec<Problem>,
    /// The secret values in the workspace's credential files, and in the settings of the user's tools.
    pub(crate) secrets: Vec<String>,
    variable_files: Arc<BTreeMap<String, PathBuf>>,
    surroundings: Surroundings,
    /// The file that holds what the session remembers.
    baseline: Option<PathBuf>,
    knows_fixtures: AtomicBool,
    /// Where `bwrap` is looked for.
    path: String,
    choice: OnceCell<backends::Choice>,
    credential_scan: Mutex<Option<CredentialScan>>,
    restoration: Mutex<Restoration>,
    toolchains: OnceLock<Vec<Entry>>,
}

/// What a guard was built from: the count of changes to consents, and the time and size of each file of rules.
#[derive(PartialEq)]
struct Version {
    consent_changes: u64,
    files: Vec<(PathBuf, Option<(SystemTime, u64)>)>,
}

impl Version {
    async fn now(agent: &Agent, files: Vec<PathBuf>) -> Self {
        let consent_changes = agent.consent_changes.load(Ordering::Acquire);
        let stamped = |path: PathBuf| {
            let stamp = path.metadata().ok().and_then(|it| Some((it.modified().ok()?, it.len())));
            (path, stamp)
        };
        Self { consent_changes, files: unblock(move || files.into_iter().map(stamped).collect()).await }
    }

    async fn is_current(&self, agent: &Agent) -> bool {
        *self == Self::now(agent, self.files.iter().map(|(path, _)| path.clone()).collect()).await
    }
}

impl SessionConfig {
    /// What is broken in the files of hooks, servers, skills, agents, commands and rules. A session is told once.
    pub(crate) fn faults(&self) -> impl Iterator<Item = &Problem> {
        self.extensions.faults.iter().chain(&self.library.warnings).chain(&self.agent_set.warnings)
    }

    /// Those, and what is being ignored.
    pub(crate) fn all_warnings(&self) -> Vec<Problem> {
        self.warnings.iter().chain(self.faults()).cloned().collect()
    }

    /// The workspace, or for a worktree the one that it was made from.
    pub(crate) fn project_root(&self) -> &str {
        self.inputs.project()
    }

    /// The files in the workspace that hold credentials, although their names don't say so.
    pub(crate) fn secret_files(&self) -> &[PathBuf] {
        &self.policy.layout.secret_files
    }

    /// Has no program be taken from some places from now on, by any session. Blocks.
    pub(crate) fn note_writable(&self, places: &[PathBuf]) -> std::io::Result<()> {
        // A guard that is for no session only answers questions, and runs nothing.
        if self.baseline.is_none() {
            return Ok(());
        }
        places.iter().try_for_each(|place| self.surroundings.note_writable(place))
    }

    /// Whether a session in this mode may change its workspace.
    pub(crate) fn may_write(&self, mode: Mode) -> bool {
        mode != Mode::Plan && self.policy.set() == PermissionSet::Workspace
    }

    /// The checks in the settings.
    pub(crate) fn checks(&self) -> Vec<Check> {
        let check = |it: &CheckSettings| {
            Check::new(&it.command)
                .paths(it.paths.clone())
                .timeout_secs(it.timeout)
                .cwd(self.inputs.roots[0].clone())
        };
        self.settings.verify.checks.iter().map(check).collect()
    }
}

impl Session {
    /// The guard as things stand. While the settings are broken it is built from those that were last read.
    pub(crate) async fn config(&self, writer: &mut Writer<'_>) -> Result<Arc<SessionConfig>, Problem> {
        let state = &writer.fold.state;
        let last = writer.config.clone();
        let trusted = state
            .running
            .as_ref()
            .map(|turn| &turn.request.trusted)
            .or(last.as_ref().map(|it| &it.inputs.trusted));
        let inputs = ConfigInputs {
            trusted: trusted.cloned().unwrap_or_default(),
            ..ConfigInputs::of(&state.summary, self.sandbox_folder())
        };
        let earlier = match last {
            Some(last) if last.inputs == inputs && last.version.is_current(&self.agent).await => {
                return Ok(last);
            }
            Some(last) => Earlier {
                files: last.project.clone(),
                settings: Some(last.users_settings.clone()),
                baseline: last.baseline.clone(),
            },
            None => {
                Earlier { baseline: Some(self.baseline_file(&state.summary).await?), ..Earlier::default() }
            }
        };
        let config =
            Box::pin(self.agent.build_config(inputs, &self.environment().await.client, earlier)).await?;
        Ok(writer.config.insert(Arc::new(config)).clone())
    }

    /// The same for a call. Before the first, git is asked which credential files are only a part of the project.
    pub(crate) async fn config_for_call(
        &self,
        writer: &mut Writer<'_>,
    ) -> Result<Arc<SessionConfig>, Problem> {
        let config = self.config(writer).await?;
        if config.knows_fixtures.swap(true, Ordering::Relaxed) {
            return Ok(config);
        }
        let (file, repository) = (config.baseline.clone(), config.surroundings.repository.clone());
        let note = move || {
            Baseline::update(file.as_deref(), |baseline| {
                baseline.fixtures.get_or_insert_with(|| repository.fixtures());
            })
        };
        let baseline =
            unblock(note).await.map_err(|error| storage("note what guards the session", &error))?;
        if baseline.fixtures.is_none_or(|fixtures| fixtures.is_empty()) {
            return Ok(config);
        }
        writer.config = None;
        self.config(writer).await
    }

    /// A subagent remembers with the session at the top, since it would otherwise begin after that one's commands.
    async fn baseline_file(&self, summary: &SessionSummary) -> Result<PathBuf, Problem> {
        let mut top = summary.clone();
        while let Some(parent) = top.parent_id()
            && let Some(above) = self.agent.store_of(parent).summary(parent).await?
        {
            top = above;
        }
        Ok(self.dir.with_file_name(top.session_id.as_str()).join(baseline::FILE))
    }
}
