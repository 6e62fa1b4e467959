//! One language server's process, and what it says unasked.

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Instant;

use coderd_exec::{Confinement, Egress, Launch, Shell};
use coderd_protocol::text;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::sync::{mpsc, oneshot, watch};

use super::queries::Opened;
use super::wire::{Frames, frame};
use super::{Spec, path_of, uri};

/// How long after a change a server that has begun no work is taken to have none.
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
    /// Each message, and for a request, where its answer goes.
    outbox: mpsc::UnboundedSender<(Value, Option<oneshot::Sender<Value>>)>,
}

#[derive(Default)]
pub(super) struct State {
    /// Why it is no longer there.
    ended: Option<String>,
    pub(super) capabilities: Option<Value>,
    /// The work that it has said is under way.
    pub(super) work: HashSet<String>,
    /// How many lists of diagnostics it has published.
    pub(super) published: u64,
    /// The latest of those for each file, with its number.
    pub(super) diagnostics: HashMap<PathBuf, (u64, Value)>,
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
            (profile.temp, profile.private) = (folder.join("tmp"), folder.join("stand-ins"));
            let target =
                profile.caches.as_ref().map(|it| it.writable().join("lsp-target").display().to_string());
            launch.fixed.insert("CARGO_TARGET_DIR".to_owned(), target);
            let egress = Egress::new(String::new(), &Default::default(), |_, _| {
                Box::pin(async { Err("a language server has no network".to_owned()) })
            });
            Confinement {
                profile: Arc::new(profile),
                egress,
                expose: None,
                on_intent: None,
                only_reads: false,
            }
        });
        let ((outbox, messages), (news, state), root) =
            (mpsc::unbounded_channel(), watch::channel(State::default()), spec.key.root.clone());
        tokio::spawn(async move {
            let ending = match shell.converse(launch).await {
                Ok(output) => talk(&shell, output, messages, &news, &root).await,
                Err(error) => error.to_string(),
            };
            news.send_modify(|state| state.ended = Some(ending));
            shell.close().await;
            tokio::task::spawn_blocking(move || std::fs::remove_dir_all(folder));
        });
        Arc::new(Self {
            spec,
            used_at: Mutex::new(Instant::now()),
            state,
            opened: Default::default(),
            outbox,
        })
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

    pub(super) fn notify(&self, method: &str, params: Value) {
        let _ = self.outbox.send((json!({"jsonrpc": "2.0", "method": method, "params": params}), None));
    }

    /// Asks until it is ready to answer. The caller sets the deadline.
    pub(super) async fn request(&self, method: &str, params: &Value) -> Result<Value, String> {
        loop {
            *self.used_at.lock() = Instant::now();
            let (sender, answer) = oneshot::channel();
            let _ = self
                .outbox
                .send((json!({"jsonrpc": "2.0", "method": method, "params": params}), Some(sender)));
            let Ok(mut answer) = answer.await else {
                return self.until(|_| false).await.map(|()| Value::Null);
            };
            match answer["error"]["code"].as_i64() {
                None => return Ok(answer["result"].take()),
                Some(code) if TRY_AGAIN.contains(&code) => tokio::time::sleep(SETTLE).await,
                Some(_) => {
                    return Err(format!(
                        "it said: {}",
                        text::one_line(answer["error"]["message"].as_str().unwrap_or_default(), 400)
                    ));
                }
            }
        }
    }
}

/// Runs until the server ends or is no longer wanted, and gives its last words.
async fn talk(
    shell: &Arc<Shell>,
    mut output: mpsc::Receiver<Vec<u8>>,
    mut messages: mpsc::UnboundedReceiver<(Value, Option<oneshot::Sender<Value>>)>,
    news: &watch::Sender<State>,
    root: &std::path::Path,
) -> String {
    // Written from another task, so that its output is read even while its input is full.
    let ((input, mut texts), writer) = (mpsc::unbounded_channel(), shell.clone());
    tokio::spawn(async move {
        while let Some(text) = texts.recv().await {
            writer.tell(0, text).await;
        }
    });
    let send = |message: Value| drop(input.send(frame(&message)));
    let folders = json!([{"uri": uri(root), "name": root.file_name().unwrap_or_default().to_string_lossy()}]);
    let capabilities = json!({
        "textDocument": {"definition": {}, "references": {}, "rename": {}, "synchronization": {}, "publishDiagnostics": {}, "diagnostic": {}},
        "workspace": {"configuration": true, "workspaceFolders": true, "workspaceEdit": {"documentChanges": true}},
        "window": {"workDoneProgress": true},
        "experimental": {"serverStatusNotification": true},
    });
    let hello = json!({"processId": null, "rootUri": uri(root), "workspaceFolders": folders, "capabilities": capabilities, "clientInfo": {"name": "coderd"}});
    send(json!({"jsonrpc": "2.0", "id": 0, "method": "initialize", "params": hello}));
    let (mut frames, mut waiting, mut last_id) =
        (Frames::default(), HashMap::<u64, oneshot::Sender<Value>>::new(), 0);
    loop {
        tokio::select! {
            message = messages.recv() => {
                let Some((mut message, answer)) = message else { return String::new() };
                if let Some(answer) = answer {
                    last_id += 1;
                    message["id"] = last_id.into();
                    waiting.retain(|_, it| !it.is_closed());
                    waiting.insert(last_id, answer);
                }
                send(message);
            }
            bytes = output.recv() => match bytes {
                Some(bytes) => frames.0.extend(bytes),
                None => return text::one_line(text::tail(&String::from_utf8_lossy(&frames.0), 600), 600),
            },
        }
        while let Some(mut message) = frames.next().filter(Value::is_object) {
            let (id, params) = (message["id"].take(), message["params"].take());
            match (message["method"].as_str(), id.as_u64()) {
                (None, Some(0)) if message["error"].is_object() => {
                    return text::one_line(&message["error"]["message"].to_string(), 600);
                }
                (None, Some(0)) => {
                    send(json!({"jsonrpc": "2.0", "method": "initialized", "params": {}}));
                    news.send_modify(|state| {
                        state.capabilities = Some(message["result"]["capabilities"].clone())
                    });
                }
                (None, id) => drop(id.and_then(|id| waiting.remove(&id)).map(|answer| answer.send(message))),
                (Some(method), _) if id.is_null() => news.send_modify(|state| state.hear(method, params)),
                (Some(method), _) => {
                    let result = match method {
                        "workspace/configuration" => {
                            params["items"].as_array().into_iter().flatten().map(|_| Value::Null).collect()
                        }
                        "workspace/workspaceFolders" => folders.clone(),
                        "workspace/applyEdit" => json!({"applied": false}),
                        _ => Value::Null,
                    };
                    send(json!({"jsonrpc": "2.0", "id": id, "result": result}));
                }
            }
        }
    }
}

impl State {
    fn hear(&mut self, method: &str, params: Value) {
        let (work, is_over) = match method {
            "$/progress" => (params["token"].to_string(), params["value"]["kind"] == "end"),
            "experimental/serverStatus" => (method.to_owned(), params["quiescent"] == true),
            "textDocument/publishDiagnostics" => {
                self.published += 1;
                let path = params["uri"].as_str().and_then(path_of);
                return self
                    .diagnostics
                    .extend(path.map(|path| (path, (self.published, params["diagnostics"].clone()))));
            }
            _ => return,
        };
        _ = if is_over { self.work.remove(&work) } else { self.work.insert(work) };
    }
}
