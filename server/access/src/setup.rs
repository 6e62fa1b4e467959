//! What the daemon is started with.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use coderd_config::{claude, is_secret};
use coderd_exec::{Shell, ShellState, Spool};
use coderd_library::Folders;
use coderd_protocol::{Env, Places};
use coderd_store::{Store, random_id};

/// The daemon's own folders, store and environment. None of it changes while the daemon runs.
pub struct Setup {
    /// The home's folders.
    pub places: Places,
    /// The state folder, with its links resolved.
    pub state_dir: PathBuf,
    /// The folder for what sandboxes write, with its links resolved.
    pub sandbox_dir: PathBuf,
    /// The folder for the files that undo holds, with its links resolved.
    pub undo_dir: PathBuf,
    /// A folder of this daemon's own, which is gone when it is.
    pub scratch_dir: PathBuf,
    /// The home's store.
    pub store: Store,
    /// The daemon's own environment, for provider keys alone.
    pub service_env: Env,
    /// The program that supervises commands.
    pub supervisor: PathBuf,
    /// Marks this daemon's commands, and no other's.
    pub run_tag: String,
    /// Whether this daemon serves one run, whose work no other is to take up.
    pub is_private: bool,
}

impl Setup {
    /// Holds the sandbox folders that must not outlast this daemon.
    pub fn passing_sandbox_dir(&self) -> PathBuf {
        self.sandbox_dir.join(self.scratch_dir.file_name().unwrap_or_default())
    }

    /// The daemon's own `PATH`, less the folders that a session could write. Blocks.
    pub fn program_path(&self) -> String {
        coderd_exec::programs::safe_path(self.service_env.get("PATH"))
    }

    /// A shell for a command from the user's own settings, and the daemon's environment less its keys.
    pub fn own_shell(&self) -> (Arc<Shell>, ShellState) {
        let Setup { supervisor, run_tag, scratch_dir, service_env, .. } = self;
        let name = random_id();
        let plain =
            service_env.iter().filter(|(name, _)| coderd_models::key_variables().all(|key| key != *name));
        let state = ShellState {
            cwd: scratch_dir.clone(),
            env: plain.map(|(name, value)| (name.to_owned(), value.to_owned())).collect(),
        };
        (
            Shell::new(supervisor.clone(), format!("{run_tag}.{name}"), Spool::new(scratch_dir.join(name))),
            state,
        )
    }

    /// Gives a function that finds the folders of skills, agents and commands. That function blocks.
    pub fn folders(&self, workspace: &str, start: &Path, env: &Env) -> impl FnOnce() -> Folders + use<> {
        let (root, start) = (PathBuf::from(workspace), start.to_owned());
        let own = self.places.settings_file().with_file_name("");
        let env = self.with_home(env);
        move || Folders::new(&root, &start, &own, &env)
    }

    /// A client's environment, or the daemon's if that names no home.
    pub fn with_home(&self, env: &Env) -> Env {
        if claude::home(env).is_some() { env } else { &self.service_env }.clone()
    }

    /// The folder that holds a project's package caches.
    pub fn caches_of(&self, project: &str) -> PathBuf {
        self.sandbox_dir.join("projects").join(format!("{:.16}", coderd_store::digest(project.as_bytes())))
    }

    /// The file that says what a project's fixtures have held.
    pub(crate) fn fixtures_of(&self, project: &str) -> PathBuf {
        self.state_dir.join("fixtures").join(format!("{:.16}.json", coderd_store::digest(project.as_bytes())))
    }

    /// The values of a client's secrets, and of the daemon's own keys.
    pub fn secrets(&self, client: &Env) -> Vec<String> {
        let of_client = client.iter().filter(|(name, value)| is_secret(name, value)).map(|(_, value)| value);
        let keys = coderd_models::key_variables().filter_map(|name| self.service_env.get(name));
        of_client.chain(keys).map(str::to_owned).collect()
    }
}
