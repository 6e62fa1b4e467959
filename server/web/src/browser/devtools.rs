//! The connection: JSON messages, each ended by a zero byte.

use std::collections::{HashMap, HashSet, VecDeque};
use std::path::PathBuf;

use coderd_exec::PolicyProxy;
use coderd_protocol::text;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::process::Child;
use tokio::sync::{mpsc, oneshot, watch};

use super::FIRST_HOST;

const MAX_MESSAGE_BYTES: u64 = 128 << 20;
const MAX_KEPT: usize = 100;

type Call = (Value, oneshot::Sender<Value>);

pub(super) struct DevTools {
    calls: mpsc::UnboundedSender<Call>,
    pub(super) heard: watch::Sender<Heard>,
}

/// What the browser has said unasked.
#[derive(Default)]
pub(super) struct Heard {
    /// Its last words, once it has gone.
    pub(super) ended: Option<String>,
    /// The frames that are loading.
    pub(super) loading: HashSet<String>,
    /// How many pages have been gone to.
    pub(super) pages: u64,
    pub(super) errors: VecDeque<String>,
    pub(super) dialogs: Vec<String>,
}

impl DevTools {
    /// `folder` is deleted once the child has gone.
    pub(super) fn over(mut child: Child, folder: PathBuf, password: String) -> Self {
        let (calls, queue) = mpsc::unbounded_channel();
        let this = Self { calls, heard: watch::Sender::default() };
        let (heard, errors) = (this.heard.clone(), child.stderr.take());
        let last_words = tokio::spawn(async move {
            let (mut errors, mut said) = (errors?, Vec::new());
            while errors.read_buf(&mut said).await.is_ok_and(|read| read > 0) {
                said.drain(..said.len().saturating_sub(600));
            }
            Some(text::one_line(&String::from_utf8_lossy(&said), 600))
        });
        tokio::spawn(async move {
            converse(&mut child, queue, &heard, &password).await;
            let (_, said) = tokio::join!(child.wait(), last_words);
            heard.send_modify(|heard| heard.ended = Some(said.ok().flatten().unwrap_or_default()));
            tokio::task::spawn_blocking(move || std::fs::remove_dir_all(folder));
        });
        this
    }

    pub(super) async fn call(
        &self,
        session: Option<&str>,
        method: &str,
        params: Value,
    ) -> Result<Value, String> {
        let ((sender, answer), mut message) =
            (oneshot::channel(), json!({"method": method, "params": params}));
        session.into_iter().for_each(|session| message["sessionId"] = session.into());
        let _ = self.calls.send((message, sender));
        let Ok(mut answer) = answer.await else {
            let said = self
                .heard
                .subscribe()
                .wait_for(|it| it.ended.is_some())
                .await
                .ok()
                .and_then(|it| it.ended.clone());
            return Err(format!("The browser has ended. Its last words: {}", said.unwrap_or_default()));
        };
        answer["error"]["message"]
            .as_str()
            .map_or(Ok(()), |error| Err(format!("The browser said: {error}.")))?;
        Ok(answer["result"].take())
    }
}

/// Runs until the browser ends or is no longer wanted. Then its input closes, which its keeper acts on.
async fn converse(
    child: &mut Child,
    mut queue: mpsc::UnboundedReceiver<Call>,
    heard: &watch::Sender<Heard>,
    password: &str,
) -> Option<()> {
    let (mut input, mut output) =
        (child.stdin.take()?, BufReader::new(child.stdout.take()?).take(MAX_MESSAGE_BYTES));
    let (mut waiting, mut last_id, mut line) = (HashMap::<u64, oneshot::Sender<Value>>::new(), 0, Vec::new());
    loop {
        let mut message = tokio::select! {
            call = queue.recv() => {
                let (message, answer) = call?;
                waiting.retain(|_, it| !it.is_closed());
                waiting.insert(last_id + 1, answer);
                message
            }
            read = output.read_until(0, &mut line) => {
                read.ok().and(line.pop()).filter(|last| *last == 0)?;
                let message: Value = serde_json::from_slice(&std::mem::take(&mut line)).unwrap_or_default();
                output.set_limit(MAX_MESSAGE_BYTES);
                if let Some(id) = message["id"].as_u64() {
                    waiting.remove(&id).map(|answer| answer.send(message));
                    continue;
                }
                let (method, params) = (message["method"].as_str().unwrap_or_default(), &message["params"]);
                heard.send_if_modified(|heard| heard.note(method, params).is_some());
                let Some((method, params)) = reply(method, params, password) else { continue };
                json!({"method": method, "params": params, "sessionId": message["sessionId"]})
            }
        };
        last_id += 1;
        message["id"] = last_id.into();
        input.write_all(format!("{message}\0").as_bytes()).await.ok()?;
    }
}

/// The answer to an event that holds a page up.
fn reply(method: &str, params: &Value, password: &str) -> Option<(&'static str, Value)> {
    Some(match method {
        "Page.javascriptDialogOpening" => ("Page.handleJavaScriptDialog", json!({"accept": true})),
        "Fetch.requestPaused" => ("Fetch.continueRequest", json!({"requestId": params["requestId"]})),
        "Fetch.authRequired" => {
            let response = json!({"response": "ProvideCredentials", "username": PolicyProxy::USER, "password": password});
            (
                "Fetch.continueWithAuth",
                json!({"requestId": params["requestId"], "authChallengeResponse": response}),
            )
        }
        _ => return None,
    })
}

/// A value of the page's, as its console would show it.
pub(super) fn describe(object: &Value) -> String {
    match object.get("value").or(object.get("description")).or(object.get("type")) {
        Some(Value::String(text)) => text.clone(),
        value => value.map(Value::to_string).unwrap_or_default(),
    }
}

impl Heard {
    /// `None` if it is no news.
    fn note(&mut self, method: &str, params: &Value) -> Option<()> {
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let error = match method {
            "Page.frameStartedLoading" => {
                self.loading.insert(text(&params["frameId"]));
                return Some(());
            }
            "Page.frameStoppedLoading" | "Page.frameDetached" => {
                self.loading.remove(&text(&params["frameId"]));
                return Some(());
            }
            "Page.frameNavigated" if params["frame"]["parentId"].is_null() => {
                self.pages += 1;
                return Some(());
            }
            "Page.javascriptDialogOpening" if self.dialogs.len() < MAX_KEPT => {
                self.dialogs.push(text::one_line(&text(&params["message"]), 300));
                return Some(());
            }
            "Runtime.exceptionThrown" => {
                format!("Uncaught {}", describe(&params["exceptionDetails"]["exception"]))
            }
            "Runtime.consoleAPICalled" if params["type"] == "error" || params["type"] == "assert" => {
                params["args"].as_array()?.iter().map(describe).collect::<Vec<_>>().join(" ")
            }
            "Log.entryAdded" if params["entry"]["level"] == "error" => {
                // The first page is refused on purpose, and so is its icon, which may be heard of long after.
                let url = text(&params["entry"]["url"]);
                if url.starts_with(&format!("http://{FIRST_HOST}/")) {
                    return None;
                }
                format!("{} {url}", text(&params["entry"]["text"]))
            }
            _ => return None,
        };
        self.errors.drain(..self.errors.len().saturating_sub(MAX_KEPT - 1));
        self.errors.push_back(text::one_line(&error, 500));
        Some(())
    }
}
