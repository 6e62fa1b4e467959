//! A session's environment and shell state. They are kept beside the log and never in it. A variable that
//! is not known to be harmless is kept in memory alone.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use coderd_config::{is_harmless, is_secret};
use coderd_exec::{ShellState, os};
use coderd_protocol::event::SessionMoved;
use coderd_protocol::{Env, InputId, Problem, SessionId, SessionState};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::session::Session;
use crate::{storage, unblock};

const CLIENT_FILE: &str = "env.json";
/// Starts the name of the environment of a turn that has not started.
const QUEUED: &str = "queued-";
const SHELL_FILE: &str = "shell.json";

/// Set for every command, so that none waits for a pager, an editor or a password, or holds its output back.
pub(crate) const UNATTENDED: &[(&str, &str)] = &[
    ("PAGER", "cat"),
    ("GIT_PAGER", "cat"),
    ("GH_PAGER", "cat"),
    ("MANPAGER", "cat"),
    ("EDITOR", "false"),
    ("VISUAL", "false"),
    ("GIT_EDITOR", "true"),
    ("GIT_SEQUENCE_EDITOR", "true"),
    ("GIT_TERMINAL_PROMPT", "0"),
    ("TERM", "dumb"),
    ("NO_COLOR", "1"),
    ("PYTHONUNBUFFERED", "1"),
];
/// Holds a client's own MCP servers, as a `.mcp.json` would. No command gets it, or the secrets that are named after it.
pub(crate) const SERVERS: &str = "CODERD_SERVERS";
const DEFAULT_PATH: &str = "/usr/local/bin:/usr/bin:/bin";

/// What is never written down, by session. It outlasts a session's time in memory, but not the daemon.
#[derive(Default)]
pub(crate) struct SecretStore(Mutex<HashMap<SessionId, SessionSecrets>>);

#[derive(Clone, Default, PartialEq)]
struct SessionSecrets {
    client: Arc<Env>,
    /// The secrets of turns that have not started, by the name of their file.
    queued: HashMap<String, Env>,
    shell: ShellChanges,
    /// Whether a client has offered its secrets since the daemon started.
    was_offered: bool,
}

impl SecretStore {
    fn get(&self, id: &SessionId) -> SessionSecrets {
        self.0.lock().get(id).cloned().unwrap_or_default()
    }

    fn update(&self, id: &SessionId, change: impl FnOnce(&mut SessionSecrets)) {
        let mut secret_store = self.0.lock();
        let mut entry = secret_store.remove(id).unwrap_or_default();
        change(&mut entry);
        if entry != SessionSecrets::default() {
            secret_store.insert(id.clone(), entry);
        }
    }

    /// Most sessions come with the same secrets, and one copy does for all of them.
    fn share(&self, secrets: Env) -> Arc<Env> {
        let known = self.0.lock().values().map(|it| &it.client).find(|it| ***it == secrets).cloned();
        known.unwrap_or_else(|| Arc::new(secrets))
    }

    /// The values of a session's secret variables, with those of its turns that have not started.
    pub(crate) fn secrets(&self, id: &SessionId) -> Vec<String> {
        let secret_store = self.0.lock();
        let all = secret_store
            .get(id)
            .into_iter()
            .flat_map(|it| it.queued.values().chain([&*it.client]))
            .flat_map(Env::iter);
        all.filter(|(name, value)| is_secret(name, value)).map(|(_, value)| value.to_owned()).collect()
    }

    pub(crate) fn forget(&self, id: &SessionId) {
        self.0.lock().remove(id);
    }
}

#[derive(Default, Serialize, Deserialize)]
struct ClientFile {
    variables: Env,
    /// The names of the secret ones.
    withheld: BTreeSet<String>,
}

/// What commands have changed, kept apart so that it still applies when the client's environment is replaced.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
struct ShellChanges {
    cwd: Option<PathBuf>,
    /// `None` for a variable that was unset.
    variables: BTreeMap<String, Option<String>>,
}

/// A session's environment at one moment.
pub(crate) struct Environment {
    /// The client's variables, with those secrets that are at hand.
    pub(crate) client: Env,
    /// The names of the secrets that are not.
    pub(crate) missing: BTreeSet<String>,
    pub(crate) was_offered: bool,
    shell: ShellChanges,
}

impl Environment {
    /// That of a session that has run nothing.
    pub(crate) fn of(client: Env) -> Self {
        Self { client, missing: BTreeSet::new(), was_offered: false, shell: ShellChanges::default() }
    }

    /// Where the next command starts, and with what.
    pub(crate) fn shell_state(&self, start_dir: &Path) -> ShellState {
        let mut env = self.for_commands();
        for (name, value) in &self.shell.variables {
            match value {
                Some(value) => env.insert(name.clone(), value.clone()),
                None => env.remove(name),
            };
        }
        ShellState { cwd: self.shell.cwd.clone().unwrap_or_else(|| start_dir.to_owned()), env }
    }

    /// The client's variables, less the provider keys under any name.
    pub(crate) fn for_commands(&self) -> BTreeMap<String, String> {
        let keys: Vec<_> = coderd_models::key_variables()
            .filter_map(|name| self.client.get(name))
            .filter(|key| key.len() >= 16)
            .collect();
        let client = self.client.iter().filter(|(name, value)| {
            coderd_models::key_variables().all(|key| key != *name)
                && !keys.contains(value)
                && !name.starts_with(SERVERS)
        });
        let pairs = cfg!(unix)
            .then_some(("PATH", DEFAULT_PATH))
            .into_iter()
            .chain(client)
            .chain(UNATTENDED.iter().copied());
        pairs.map(|(name, value)| (name.to_owned(), value.to_owned())).collect()
    }
}

impl crate::Agent {
    /// The values of a client's secrets, and of the daemon's own keys.
    pub(crate) fn secrets<'a>(&'a self, client: &'a Env) -> impl Iterator<Item = String> + 'a {
        let keys = coderd_models::key_variables().filter_map(|name| self.setup.service_env.get(name));
        client
            .iter()
            .filter(|(name, value)| is_secret(name, value))
            .map(|(_, value)| value)
            .chain(keys)
            .map(str::to_owned)
    }
}

impl Session {
    pub(crate) async fn environment(&self) -> Environment {
        let dir = self.dir.clone();
        let (file, mut shell): (ClientFile, ShellChanges) =
            unblock(move || (read(&dir.join(CLIENT_FILE)), read(&dir.join(SHELL_FILE)))).await;
        let session_secrets = self.agent.secret_store.get(&self.id);
        shell.cwd = session_secrets.shell.cwd.or(shell.cwd);
        shell.variables.extend(session_secrets.shell.variables);
        let missing =
            file.withheld.into_iter().filter(|name| session_secrets.client.get(name).is_none()).collect();
        let client = file.variables.iter().chain(session_secrets.client.iter()).collect();
        Environment { client, missing, was_offered: session_secrets.was_offered, shell }
    }

    pub(crate) async fn replace_environment(&self, env: &Env) -> Result<(), Problem> {
        let (file, secrets) = self.split(env);
        self.install(file, secrets).await
    }

    /// Keeps an environment aside until its turn starts, so that the turns before it keep their own keys.
    pub(crate) async fn queue_environment(&self, input: &InputId, env: &Env) -> Result<(), Problem> {
        let (name, (file, secrets)) = (queued_name(input), self.split(env));
        self.write(&name, &file).await?;
        self.agent
            .secret_store
            .update(&self.id, |session_secrets| drop(session_secrets.queued.insert(name, secrets)));
        Ok(())
    }

    /// Takes up the environment that a turn was queued with, if it has one.
    pub(crate) async fn adopt_environment(&self, input: &InputId) -> Result<(), Problem> {
        let (name, mut secrets) = (queued_name(input), None);
        let path = self.dir.join(&name);
        self.agent
            .secret_store
            .update(&self.id, |session_secrets| secrets = session_secrets.queued.remove(&name));
        let (file, path) = unblock(move || (read::<Option<ClientFile>>(&path), path)).await;
        if file.is_some() || secrets.is_some() {
            self.install(file.unwrap_or_default(), secrets.unwrap_or_default()).await?;
            let _ = unblock(move || std::fs::remove_file(path)).await;
        }
        Ok(())
    }

    /// Forgets the environments of messages that were withdrawn.
    pub(crate) async fn drop_spare_environments(&self, state: &SessionState) {
        let kept: Vec<_> = state.queue.iter().map(|turn| queued_name(&turn.request.input_id)).collect();
        self.agent
            .secret_store
            .update(&self.id, |session_secrets| session_secrets.queued.retain(|name, _| kept.contains(name)));
        let dir = self.dir.clone();
        let remove = move || {
            queued_files(&dir)
                .filter(|name| !kept.contains(name))
                .try_for_each(|name| std::fs::remove_file(dir.join(name)))
        };
        let _ = unblock(remove).await;
    }

    /// Takes from a client's environment the secrets that were lost in a restart, and nothing else.
    pub(crate) async fn offer_secrets(&self, env: Env) {
        let dir = self.dir.clone();
        let withheld = move |name: String| (read::<ClientFile>(&dir.join(&name)).withheld, name);
        let dir = self.dir.clone();
        let files: Vec<_> =
            unblock(move || queued_files(&dir).chain([CLIENT_FILE.to_owned()]).map(withheld).collect()).await;
        self.agent.secret_store.update(&self.id, |session_secrets| {
            for (withheld, file) in files {
                let secrets = if file == CLIENT_FILE {
                    Arc::make_mut(&mut session_secrets.client)
                } else {
                    session_secrets.queued.entry(file).or_default()
                };
                let missing: Vec<_> =
                    withheld.into_iter().filter(|name| secrets.get(name).is_none()).collect();
                session_secrets.was_offered |= !missing.is_empty();
                missing
                    .iter()
                    .filter_map(|name| Some((name, env.get(name)?)))
                    .for_each(|(name, value)| secrets.set(name, value));
            }
        });
        self.wake.notify_one();
    }

    fn split(&self, env: &Env) -> (ClientFile, Env) {
        let (secret, plain): (Vec<_>, Vec<_>) =
            env.iter().partition(|(name, value)| self.withholds(name, value));
        let withheld = secret.iter().map(|(name, _)| (*name).to_owned()).collect();
        (ClientFile { variables: plain.into_iter().collect(), withheld }, secret.into_iter().collect())
    }

    /// What a client has changed wins over what a command exported before.
    async fn install(&self, file: ClientFile, secrets: Env) -> Result<(), Problem> {
        let Environment { client: old, mut shell, .. } = self.environment().await;
        let exported = shell.variables.len();
        shell.variables.retain(|name, _| file.variables.get(name).or(secrets.get(name)) == old.get(name));
        if shell.variables.len() < exported {
            self.store_shell_changes(&shell).await?;
        }
        self.write(CLIENT_FILE, &file).await?;
        let secrets = self.agent.secret_store.share(secrets);
        self.agent.secret_store.update(&self.id, |session_secrets| session_secrets.client = secrets);
        Ok(())
    }

    /// Keeps the folder and variables that a command ended with.
    pub(crate) async fn keep_shell_state(
        &self,
        environment: &mut Environment,
        state: ShellState,
    ) -> Result<(), Problem> {
        let base = environment.for_commands();
        let unset = base.keys().filter(|name| ShellState::tracks(name) && !state.env.contains_key(*name));
        let mut variables: BTreeMap<_, _> = unset.map(|name| (name.clone(), None)).collect();
        let set = state.env.into_iter().filter(|(name, value)| base.get(name) != Some(value));
        variables.extend(set.map(|(name, value)| (name, Some(value))));
        let changes = ShellChanges { cwd: Some(state.cwd), variables };
        if changes == environment.shell {
            return Ok(());
        }
        self.store_shell_changes(&changes).await?;
        environment.shell = changes;
        Ok(())
    }

    /// Has the shell's folder follow a workspace that has been renamed.
    pub(crate) async fn move_shell(&self, moved: &SessionMoved) -> Result<(), Problem> {
        let mut shell = self.environment().await.shell;
        let Some(mut cwd) = shell.cwd.as_ref().and_then(|cwd| cwd.to_str()).map(str::to_owned) else {
            return Ok(());
        };
        moved.update(&mut cwd);
        shell.cwd = Some(cwd.into());
        self.store_shell_changes(&shell).await
    }

    /// Gives a fork the environment of the session that it came from.
    pub(crate) async fn inherit_environment(&self, from: &Session) -> Result<(), Problem> {
        let source = from.dir.join(CLIENT_FILE);
        self.write(CLIENT_FILE, &unblock(move || read::<ClientFile>(&source)).await).await?;
        let session_secrets = self.agent.secret_store.get(&from.id);
        self.agent.secret_store.update(&self.id, |own| own.client = session_secrets.client);
        self.store_shell_changes(&from.environment().await.shell).await
    }

    async fn store_shell_changes(&self, changes: &ShellChanges) -> Result<(), Problem> {
        let variables = changes.variables.clone().into_iter();
        // What a command has exported is its own doing, unless that is a secret or has one of the client's values in it.
        let private = self.agent.secret_store.get(&self.id).client;
        let (secret, plain) = variables.partition(|(name, value): &(String, Option<String>)| {
            let value = value.as_deref().unwrap_or("");
            self.is_ephemeral
                || is_secret(name, value)
                || private.iter().any(|(_, other)| value.contains(other))
        });
        self.write(SHELL_FILE, &ShellChanges { cwd: changes.cwd.clone(), variables: plain }).await?;
        let cwd = changes.cwd.clone().filter(|_| self.is_ephemeral);
        self.agent.secret_store.update(&self.id, |session_secrets| {
            session_secrets.shell = ShellChanges { cwd, variables: secret }
        });
        Ok(())
    }

    fn withholds(&self, name: &str, value: &str) -> bool {
        self.is_ephemeral || !is_harmless(name, value)
    }

    async fn write(&self, name: &str, contents: &impl Serialize) -> Result<(), Problem> {
        if self.is_ephemeral {
            return Ok(());
        }
        let (path, json) = (self.dir.join(name), serde_json::to_vec(contents));
        let written = unblock(move || os::replace_private(&path, &json?)).await;
        written.map_err(|error| storage("save the session's environment", &error))
    }
}

/// A file that is missing or damaged counts as empty: the next `turn/submit` with `env` replaces it.
fn read<T: DeserializeOwned + Default>(path: &Path) -> T {
    std::fs::read(path).ok().and_then(|json| serde_json::from_slice(&json).ok()).unwrap_or_default()
}

fn queued_name(input: &InputId) -> String {
    format!("{QUEUED}{input}.json")
}

fn queued_files(dir: &Path) -> impl Iterator<Item = String> {
    let entries = dir.read_dir().into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().into_string().ok()).filter(|name| name.starts_with(QUEUED))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sessions_share_equal_secrets_until_the_last_is_forgotten() {
        let (secret_store, id) = (SecretStore::default(), SessionId::from("first"));
        let secrets = |value| [("API_TOKEN", value)].into_iter().collect::<Env>();
        let first = secret_store.share(secrets("one"));
        secret_store.update(&id, |session_secrets| session_secrets.client = first.clone());
        assert!(Arc::ptr_eq(&secret_store.share(secrets("one")), &first));
        assert_eq!(secret_store.share(secrets("two")).get("API_TOKEN"), Some("two"));
        secret_store.forget(&id);
        assert_eq!(Arc::strong_count(&first), 1);
    }
}
