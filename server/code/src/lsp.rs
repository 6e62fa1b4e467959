//! Language servers. Sessions in one workspace with the same limits share each, and it stops when it is idle.

mod handshake;
mod queries;
mod replies;
mod server;
mod wire;

use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};
use std::time::Duration;

use coderd_config::LanguageFamily;
use coderd_exec::{Lookout, Profile, Shell, ShellState, Spool};
use lsp_types::Uri;
use parking_lot::Mutex;
pub use queries::{Diagnostic, Document, Edits, Place, Query, Session};
pub use server::Server;

/// Past this many, the one that has been idle longest is stopped.
const MAX_SERVERS: usize = 8;

/// Which server is meant.
#[derive(Clone, PartialEq)]
pub struct Key {
    /// The root folder of the workspace that it serves.
    pub root: PathBuf,
    /// The languages that it serves.
    pub family: LanguageFamily,
    /// Differs between sessions that may not read the same files.
    pub limits: String,
}

/// All that is needed to start a server.
pub struct Spec {
    /// Sessions with equal keys share the server.
    pub key: Key,
    /// Its command line, which has been quoted.
    pub command: String,
    /// Its folder and variables.
    pub state: ShellState,
    /// The session's sandbox. The server gets a copy in which it may neither write nor reach the network.
    pub profile: Option<Arc<Profile>>,
    /// What finds the hidden files that appear in that sandbox later.
    pub lookout: Option<Arc<dyn Lookout>>,
    /// How long it is kept with nothing to do.
    pub idle: Duration,
}

/// The language servers that one daemon is running.
pub struct Pool {
    supervisor: PathBuf,
    tag: String,
    folder: PathBuf,
    /// How many servers have been started, and the live ones with the most recently used last.
    servers: Mutex<(u64, Vec<Arc<Server>>)>,
}

impl Spec {
    /// Its own sandbox, without the folders that are new for each.
    fn confinement(&self) -> Option<Profile> {
        let mut own = Profile::clone(self.profile.as_ref()?);
        let session = std::mem::take(&mut own.temp);
        own.readable.retain(|it| !it.path.starts_with(session.with_file_name("")));
        own.writable = Default::default();
        own.protected = Default::default();
        own.sockets = Default::default();
        own.ports = Default::default();
        own.private = Default::default();
        Some(own)
    }
}

impl Pool {
    /// `supervisor` and `tag` are as for a [`Shell`]. `folder` holds the servers' temporary files.
    pub fn new(supervisor: PathBuf, tag: String, folder: PathBuf) -> Arc<Self> {
        Arc::new(Self { supervisor, tag, folder, servers: Mutex::default() })
    }

    /// The server that is running for a key, if one is.
    pub fn running(&self, key: &Key) -> Option<Arc<Server>> {
        self.servers.lock().1.iter().find(|it| it.spec.key == *key && it.is_alive()).cloned()
    }

    /// The server for a spec. A new one is started if none is running, or if the running one has another command or sandbox.
    pub fn get(self: &Arc<Self>, spec: Spec) -> Arc<Server> {
        let (started, servers) = &mut *self.servers.lock();
        let is_current = |it: &Arc<Server>| {
            it.is_alive() && it.spec.command == spec.command && it.spec.confinement() == spec.confinement()
        };
        let earlier = servers
            .extract_if(.., |it| it.spec.key == spec.key)
            .collect::<Vec<_>>()
            .into_iter()
            .find(is_current);
        let server = earlier.unwrap_or_else(|| {
            *started += 1;
            let name = format!("lsp-{started}");
            let idle = spec.idle;
            let folder = self.folder.join(&name);
            let shell = Shell::new(
                self.supervisor.clone(),
                format!("{}.{name}", self.tag),
                Spool::new(folder.join("output")),
            );
            let server = Server::start(spec, shell, folder);
            tokio::spawn(retire_when_idle(Arc::downgrade(self), Arc::downgrade(&server), idle));
            server
        });
        servers.push(server.clone());
        servers.drain(..servers.len().saturating_sub(MAX_SERVERS));
        server
    }
}

async fn retire_when_idle(pool: Weak<Pool>, server: Weak<Server>, idle: Duration) {
    while let Some(unused) = server.upgrade().map(|it| it.used_at.lock().elapsed()).filter(|it| *it < idle) {
        tokio::time::sleep(idle - unused).await;
    }
    if let Some(pool) = pool.upgrade() {
        pool.servers.lock().1.retain(|it| Arc::as_ptr(it) != server.as_ptr());
    }
}

fn uri(path: &Path) -> Uri {
    Uri(url::Url::from_file_path(path).map(String::from).unwrap_or_default())
}

/// Changes the path of each file's URI in a message. A server in a worktree's sandbox knows the files by the project's path.
fn move_uris(message: &mut serde_json::Value, change: &impl Fn(&Path) -> PathBuf) {
    let moved = |text: String| {
        let path = if text.starts_with("file:") && !text.contains('\n') {
            path_of(&Uri(text.clone()))
        } else {
            None
        };
        path.map_or(text, |path| uri(&change(&path)).0)
    };
    match message {
        serde_json::Value::String(text) => *text = moved(std::mem::take(text)),
        serde_json::Value::Array(items) => {
            for item in items {
                move_uris(item, change);
            }
        }
        serde_json::Value::Object(fields) => {
            for (key, mut value) in std::mem::take(fields) {
                move_uris(&mut value, change);
                fields.insert(moved(key), value);
            }
        }
        _ => {}
    }
}

fn path_of(uri: &Uri) -> Option<PathBuf> {
    url::Url::parse(&uri.0).ok().filter(|it| it.scheme() == "file")?.to_file_path().ok()
}
