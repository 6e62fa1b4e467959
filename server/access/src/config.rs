//! A session's configuration: its settings, policy, hooks, servers, skills and agents.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::SystemTime;

use coderd_config::{CheckSettings, ClaudeNames, Project, Settings};
use coderd_library::{AgentSet, Library, Persona};
use coderd_policy::Policy;
use coderd_protocol::event::{Check, Mode, PermissionSet, SandboxKind, Worktree};
use coderd_protocol::{Problem, SessionSummary};

use crate::baseline::Baseline;
use crate::configs::Configs;
use crate::extensions::Extensions;
use crate::fixtures::Fixtures;
use crate::personas;
use crate::project::ProjectFile;
use crate::surroundings::Surroundings;
use crate::withheld::{Places, Withheld};
use coderd_store::storage_problem;
use coderd_tools::unblock;

/// What a configuration is built from, beside the files of the user and the project.
#[derive(Clone, PartialEq)]
pub struct ConfigInputs {
    /// The workspace, then any added folders.
    pub roots: Vec<String>,
    /// Where the session started, from the top of its workspace.
    pub start: PathBuf,
    pub permissions: Option<PermissionSet>,
    pub sandbox: Option<SandboxKind>,
    pub worktree: Option<Worktree>,
    /// The agents of the sessions above it, and then its own.
    pub agents: Vec<String>,
    /// The hashes of project files that are trusted for now alone.
    pub trusted: Vec<String>,
    /// Holds its temporary files.
    pub folder: PathBuf,
}

impl ConfigInputs {
    /// The workspace, or for a worktree the one that it was made from.
    pub(crate) fn project(&self) -> &str {
        self.worktree.as_ref().map_or(&self.roots[0], |it| &it.project)
    }

    pub fn of(session: &SessionSummary, folder: PathBuf) -> Self {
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
pub fn agents_over(session: &SessionSummary) -> Vec<String> {
    session.parent.iter().flat_map(|it| &it.agents).chain(&session.agent).cloned().collect()
}

/// All that holds for one session at one time. It is never changed, but built again.
pub struct SessionConfig {
    pub inputs: ConfigInputs,
    pub(crate) version: Version,
    /// As the user's file and variables have them.
    pub(crate) users_settings: Settings,
    /// The same, narrowed by the project's.
    pub settings: Arc<Settings>,
    pub policy: Arc<Policy>,
    pub(crate) project: Vec<ProjectFile>,
    /// The project's settings, if they are trusted.
    pub trusted_project: Option<Project>,
    pub extensions: Extensions,
    pub library: Arc<Library>,
    pub agent_set: AgentSet,
    /// The agents whose limits hold.
    pub active_agents: Vec<Persona>,
    /// What is being ignored, for the user.
    pub warnings: Vec<Problem>,
    /// What the project has that waits for trust.
    pub(crate) untrusted: Vec<coderd_protocol::api::SetupItem>,
    /// The secret values in the workspace's credential files, and in the settings of the user's tools.
    pub secrets: Vec<String>,
    pub(crate) variable_files: Arc<BTreeMap<String, PathBuf>>,
    pub(crate) surroundings: Surroundings,
    /// The file that holds what the session remembers.
    pub(crate) baseline: Option<PathBuf>,
    pub(crate) fixtures: Fixtures,
    pub(crate) knows_fixtures: AtomicBool,
    /// The daemon's own `PATH`, where `bwrap` is looked for.
    pub(crate) path: String,
    /// The files that a halted command may have copied a secret to.
    pub(crate) withheld: Withheld,
    /// Where those were when this was built.
    pub(crate) withheld_places: Places,
    pub(crate) halts: crate::configs::Halts,
}

/// What shows whether a configuration is out of date: the count of changes to consents, and the time and size of each file of rules.
#[derive(PartialEq)]
pub(crate) struct Version {
    pub(crate) consent_changes: u64,
    pub(crate) files: Vec<(PathBuf, Stamp)>,
}

/// The time and size of a file, if it is there.
pub(crate) type Stamp = Option<(SystemTime, u64)>;

/// Blocks.
pub(crate) fn stamp_of(path: &Path) -> Stamp {
    path.metadata().ok().and_then(|it| Some((it.modified().ok()?, it.len())))
}

impl Version {
    pub(crate) async fn now(configs: &Configs, files: Vec<PathBuf>) -> Self {
        let consent_changes = configs.consent_changes();
        let stamped = |path: PathBuf| {
            let stamp = stamp_of(&path);
            (path, stamp)
        };
        Self { consent_changes, files: unblock(move || files.into_iter().map(stamped).collect()).await }
    }
}

impl SessionConfig {
    /// What is broken in the files of hooks, servers, skills, agents, commands and rules. A session is told once.
    pub fn faults(&self) -> impl Iterator<Item = &Problem> {
        self.extensions.faults.iter().chain(&self.library.warnings).chain(&self.agent_set.warnings)
    }

    /// Those, and what is being ignored.
    pub fn all_warnings(&self) -> Vec<Problem> {
        self.warnings.iter().chain(self.faults()).cloned().collect()
    }

    /// The workspace, or for a worktree the one that it was made from.
    pub fn project_root(&self) -> &str {
        self.inputs.project()
    }

    /// The files in the workspace that hold credentials, although their names don't say so.
    pub fn secret_files(&self) -> &[PathBuf] {
        &self.policy.layout.secret_files
    }

    /// The files that a halted command may have copied a secret to, unless the user has opened them since.
    pub fn withheld_files(&self) -> impl Iterator<Item = &PathBuf> {
        self.withheld_places.hidden.iter().filter(|path| self.policy.hides(path, false))
    }

    /// The warnings for the halts in this workspace that the user has not been told of.
    pub fn take_halts(&self) -> Vec<Problem> {
        let mut halts = self.halts.lock();
        halts
            .extract_if(.., |(workspace, _)| *workspace == self.inputs.roots[0])
            .map(|(_, warning)| warning)
            .collect()
    }

    /// Every credential file in the workspace. Blocks.
    pub fn credential_files(&self) -> Vec<PathBuf> {
        crate::credential_scan::CredentialScan::new(&self.policy, &[], false).hidden.into_iter().collect()
    }

    /// Has no program be taken from some places from now on, by any session. Blocks.
    pub fn note_writable(&self, places: &[PathBuf]) -> std::io::Result<()> {
        // A configuration that is for no session only answers questions, and runs nothing.
        if self.baseline.is_none() {
            return Ok(());
        }
        places.iter().try_for_each(|place| self.surroundings.note_writable(place))
    }

    /// Whether a session in this mode may change its workspace.
    pub fn may_write(&self, mode: Mode) -> bool {
        mode != Mode::Plan && self.policy.set() == PermissionSet::Workspace
    }

    pub fn persona(&self, name: &str) -> Result<&Persona, Problem> {
        personas::find(&self.agent_set, &self.settings, name)
    }

    /// Those that are turned on.
    pub fn personas(&self) -> impl Iterator<Item = &Persona> {
        self.agent_set.personas.iter().filter(|it| !self.settings.agents.disabled.contains(&it.name))
    }

    /// Those that the session may hand work to.
    pub fn subagents(&self) -> impl Iterator<Item = &Persona> {
        let only = self.active_agents.last().and_then(|it| it.subagents.as_ref());
        self.personas().filter(move |it| only.is_none_or(|names| names.contains(&it.name)))
    }

    /// Their names and descriptions.
    pub fn subagent_list(&self) -> Vec<(String, String)> {
        self.subagents()
            .map(|it| (it.name.clone(), coderd_protocol::text::one_line(&it.description, 400)))
            .collect()
    }

    /// The agent that keeps a tool from the session, if one does.
    pub fn withholder_of(&self, tool: &str) -> Option<&str> {
        let traits = coderd_tools::traits_of(tool);
        let names = traits.map_or(ClaudeNames::NONE, |traits| traits.claude_names);
        // An agent that is denied a core tool is denied those that can do its work.
        let cores = traits.map_or(&[][..], |traits| traits.does_work_of);
        let withholds = |agent: &Persona| {
            let withholds_core = |core: &&str| {
                coderd_tools::traits_of(core).is_some_and(|it| agent.disallows(core, it.claude_names))
            };
            !agent.lists(tool, names) || agent.disallows(tool, names) || cores.iter().any(withholds_core)
        };
        self.active_agents.iter().find(|agent| withholds(agent)).map(|it| it.name.as_str())
    }

    /// The workspace's folder on another host, if the session's files are there.
    pub fn remote_root(&self) -> Option<&str> {
        match self.settings.sandbox.kind {
            SandboxKind::Ssh => self.settings.sandbox.ssh.folder.as_deref().or(Some(&self.inputs.roots[0])),
            SandboxKind::Launcher => self.settings.sandbox.launcher.folder.as_deref(),
            _ => None,
        }
    }

    /// Whether the user has said that what a launcher leads to needs no protecting.
    pub(crate) fn is_isolated(&self) -> bool {
        let sandbox = &self.settings.sandbox;
        if sandbox.kind == SandboxKind::Ssh { sandbox.ssh.isolated } else { sandbox.launcher.isolated }
    }

    /// Whether commands run in a container or behind a launcher.
    pub fn has_launcher(&self) -> bool {
        matches!(
            self.settings.sandbox.kind,
            SandboxKind::Container | SandboxKind::Ssh | SandboxKind::Launcher
        )
    }

    /// Whether nothing that it was built from has changed since, other than its inputs.
    pub async fn is_current(&self, configs: &Configs) -> bool {
        let files = self.version.files.iter().map(|(path, _)| path.clone()).collect();
        self.version == Version::now(configs, files).await
    }

    /// Hears of files that have changed during a call, so that no fixture is hidden for what the call wrote. `command` is its text,
    /// and `could_read_all` says that it made the changes itself with nothing hidden from it. Blocks.
    pub fn note_changed<'p>(
        &self,
        paths: impl Iterator<Item = &'p Path>,
        command: &str,
        could_read_all: bool,
    ) {
        let changed: Vec<&Path> = paths.filter(|path| self.policy.layout.fixtures.contains(*path)).collect();
        if !changed.is_empty() {
            self.fixtures.note_changed(&changed, command, could_read_all);
        }
    }

    /// Hears of files that a call has surely changed itself, so that none is taken for a withheld one. Blocks.
    pub fn note_written(&self, paths: &[&Path]) {
        if !self.withheld_places.hidden.is_empty() || self.seeks_withheld() {
            self.withheld.note_harmless(paths.iter().map(PathBuf::from));
        }
    }

    /// Whether a withheld file has left its path, so that another may be taken for it.
    pub fn seeks_withheld(&self) -> bool {
        !self.withheld_places.gone.is_empty()
    }

    /// The first time, asks git which credential files are only the project's test fixtures, and has the session remember
    /// them. It says whether any were found, in which case the configuration must be built again.
    pub async fn learn_fixtures(&self) -> Result<bool, Problem> {
        if self.knows_fixtures.swap(true, Ordering::Relaxed) {
            return Ok(false);
        }
        let file = self.baseline.clone();
        let fixtures = self.fixtures.clone();
        let note = move || {
            Baseline::update(file.as_deref(), |baseline| {
                baseline.fixtures.get_or_insert_with(|| fixtures.learn());
            })
        };
        let baseline =
            unblock(note).await.map_err(|error| storage_problem("note what guards the session", &error))?;
        Ok(baseline.fixtures.is_some_and(|fixtures| !fixtures.is_empty()))
    }

    /// The checks in the settings.
    pub fn checks(&self) -> Vec<Check> {
        let check = |it: &CheckSettings| {
            Check::new(&it.command)
                .paths(it.paths.clone())
                .timeout_secs(it.timeout)
                .cwd(self.inputs.roots[0].clone())
        };
        self.settings.verify.checks.iter().map(check).collect()
    }
}
