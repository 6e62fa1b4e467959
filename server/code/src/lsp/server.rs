//! One language server's process, and the state that its notifications add up to.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Instant;

use coderd_exec::rpc::{self, Incoming, Peer};
use coderd_exec::{Confinement, Egress, Launch, Shell};
use coderd_protocol::text;
use lsp_types::{InitializeRequest, InitializedNotification, InitializedParams, Notification, Request};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::sync::{mpsc, watch};

use super::queries::Opened;
use super::replies::{Capabilities, Notice};
use super::wire::{Frames, frame};
use super::{Spec, handshake};

/// A server that starts no work this soon after a change is taken to be idle.
pub(super) const SETTLE: std::time::Duration = std::time::Duration::from_millis(200);
/// The errors with which a server says that it was not ready.
const TRY_AGAIN: [i64; 3] = [-32800, -32801, -32802];

/// A server, which is stopped when this is dropped.
pub struct Server {
    pub(super) spec: Spec,
    pub(super) used_at: Mutex<Instant>,
    pub(super) state: watch::Receiver<State>,
    /// Held by whoever is asking it something.
    pub(super) opened: tokio::sync::Mutex<Opened>,
    peer: Arc<Peer>,
}

impl Drop for Server {
    fn drop(&mut self) {
        self.peer.close();
    }
}

/// What the server has told us so far. Callers wait on changes to it.
#[derive(Default)]
pub(super) struct State {
    /// Why the server has ended, once it has.
    ended: Option<String>,
    /// Present once it has been initialised.
    pub(super) capabilities: Option<Capabilities>,
    /// The work that it has said is under way.
    pub(super) work: HashSet<String>,
    /// How many lists of diagnostics it has published.
    pub(super) published: u64,
    /// The latest of those for each file.
    pub(super) diagnostics: HashMap<PathBuf, Published>,
}

/// One list of diagnostics that the server has published for a file.
pub(super) struct Published {
    /// The version of the file that it is about, if the server says.
    pub(super) version: Option<i64>,
    /// The value of [`State::published`] that it brought.
    pub(super) number: u64,
    /// Whether it had not even a warning.
    pub(super) is_empty: bool,
    /// The line and message of each error.
    pub(super) errors: Vec<(usize, String)>,
}

impl Server {
    pub(super) fn start(spec: Spec, shell: Arc<Shell>, folder: PathBuf) -> Arc<Self> {
        // Its standard error is held back, and printed once it has ended.
        let command = format!(
            r#"{{ said=$({} <&98 2>&1 >&3 | tail -c 1000; echo "(exit code ${{PIPESTATUS[0]}})"); }} 3>&1; echo "$said""#,
            spec.command
        );
        let mut launch = Launch::plain(command, spec.state.clone());
        launch.confinement = spec.confinement().map(|mut profile| {
            profile.temp = folder.join("tmp");
            profile.private = folder.join("stand-ins");
            let target =
                profile.caches.as_ref().map(|it| it.writable().join("lsp-target").display().to_string());
            launch.fixed.insert("CARGO_TARGET_DIR".to_owned(), target);
            let egress = Egress::new(String::new(), &Default::default(), |_, _| {
                Box::pin(async { Err("a language server has no network".to_owned()) })
            });
            let lookout = spec.lookout.clone();
            Confinement { profile: Arc::new(profile), egress, expose: None, on_intent: None, lookout }
        });
        let (peer, outgoing) = Peer::new();
        let (news, state) = watch::channel(State::default());
        let root = spec.key.root.clone();
        let relocation = spec.profile.as_ref().and_then(|it| it.relocation.clone());
        let own_peer = peer.clone();
        tokio::spawn(async move {
            let ending = match shell.converse(launch).await {
                Ok(output) => talk(&shell, &own_peer, output, outgoing, &news, &root, relocation).await,
                Err(error) => error.to_string(),
            };
            news.send_modify(|state| state.ended = Some(ending));
            own_peer.close();
            shell.close().await;
            tokio::task::spawn_blocking(move || std::fs::remove_dir_all(folder));
        });
        Arc::new(Self { spec, used_at: Mutex::new(Instant::now()), state, opened: Default::default(), peer })
    }

    /// Its command line.
    pub fn name(&self) -> &str {
        &self.spec.command
    }

    pub(super) fn is_alive(&self) -> bool {
        self.state.borrow().ended.is_none()
    }

    /// Waits until something holds. The error says why the server ended first.
    pub(super) async fn until(&self, mut holds: impl FnMut(&State) -> bool) -> Result<(), String> {
        let mut state = self.state.clone();
        let ended = state
            .wait_for(|it| it.ended.is_some() || holds(it))
            .await
            .map_or(Some(String::new()), |it| it.ended.clone());
        ended.map_or(Ok(()), |words| Err(format!("it ended: {words}")))
    }

    pub(super) fn notify<N: Notification>(&self, params: N::Params) {
        self.peer.notify(&N::METHOD.to_string(), json!(params));
    }

    /// Asks until it is ready to answer. The caller sets the deadline, and reads the result with a function of `replies`.
    pub(super) async fn request<R: Request>(&self, params: R::Params) -> Result<Value, String> {
        loop {
            *self.used_at.lock() = Instant::now();
            match self.peer.request(&R::METHOD.to_string(), json!(params), None).await {
                Ok(result) => return Ok(result),
                Err(rpc::Error::Refused { code, .. }) if TRY_AGAIN.contains(&code) => {
                    tokio::time::sleep(SETTLE).await
                }
                Err(rpc::Error::Refused { message, .. }) => {
                    return Err(format!("it said: {}", text::one_line(&message, 400)));
                }
                // The reason is about to be put in the state.
                Err(rpc::Error::Closed) => return self.until(|_| false).await.map(|()| Value::Null),
            }
        }
    }
}

/// Runs until the server ends or is no longer wanted, and says why it ended.
async fn talk(
    shell: &Shell,
    peer: &Peer,
    mut output: mpsc::Receiver<Vec<u8>>,
    mut outgoing: mpsc::Receiver<Value>,
    news: &watch::Sender<State>,
    root: &Path,
    relocation: Option<coderd_exec::Relocation>,
) -> String {
    let write = async {
        while let Some(mut message) = outgoing.recv().await {
            message["jsonrpc"] = "2.0".into();
            if let Some(relocation) = &relocation {
                super::move_uris(&mut message, &|path| relocation.inside(path));
            }
            shell.tell(0, frame(&message)).await;
        }
    };
    let read = async {
        let mut frames = Frames::default();
        while let Some(bytes) = output.recv().await {
            frames.0.extend(bytes);
            while let Some(mut message) = frames.next() {
                if let Some(relocation) = &relocation {
                    super::move_uris(&mut message, &|path| relocation.outside(path));
                }
                let Some(Incoming { id, method, params, .. }) = peer.receive(message) else { continue };
                if let Some(id) = id {
                    peer.respond(id, handshake::answer(&method, &params, root));
                } else if let Some(notice) = Notice::of(&method, &params) {
                    news.send_modify(|state| state.apply(notice));
                }
            }
            // A server may refuse to initialise and exit at once. This lets the refusal be seen before the end of its output.
            tokio::task::yield_now().await;
        }
        text::one_line(text::tail(&String::from_utf8_lossy(&frames.0), 600), 600)
    };
    tokio::select! {
        biased;
        Err(rpc::Error::Refused { message, .. }) = initialize(peer, news, root) => {
            text::one_line(&format!("{message:?}"), 600)
        }
        () = peer.closed() => "it stopped reading its input".to_owned(),
        last_output = read => last_output,
        () = write => String::new(),
    }
}

async fn initialize(peer: &Peer, news: &watch::Sender<State>, root: &Path) -> Result<(), rpc::Error> {
    let params = json!(handshake::initialize_params(root));
    let result = peer.request(&InitializeRequest::METHOD.to_string(), params, None).await?;
    peer.notify(&InitializedNotification::METHOD.to_string(), json!(InitializedParams {}));
    news.send_modify(|state| state.capabilities = Some(Capabilities::of(&result)));
    Ok(())
}

impl State {
    fn apply(&mut self, notice: Notice) {
        match notice {
            Notice::Work { token, is_over: true } => {
                self.work.remove(&token);
            }
            Notice::Work { token, is_over: false } => {
                self.work.insert(token);
            }
            Notice::Diagnostics { path, version, is_empty, errors } => {
                self.published += 1;
                if let Some(path) = path {
                    self.diagnostics
                        .insert(path, Published { number: self.published, version, is_empty, errors });
                }
            }
        }
    }
}
