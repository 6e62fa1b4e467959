//! The ways in which a notice reaches the user.
//!
//! Its text comes from models and tools, so it travels as an argument or as JSON, and is never part of a script.

use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use coderd_agent::services::Services;
use coderd_config::{Requests, Settings};
use coderd_exec::{Ending, Launch, Status, programs};
use coderd_protocol::Env;
use futures_util::future::OptionFuture;
use serde_json::json;
use tokio::process::Command;

use super::notice::Notice;

const TIMEOUT: Duration = Duration::from_secs(20);

type Sent = Result<(), Box<dyn std::error::Error + Send + Sync>>;

/// Sends it in each way that the settings name.
pub(super) async fn send(services: &Services, Settings { notify, requests, .. }: Settings, notice: Notice) {
    let json = serde_json::to_vec(&notice).unwrap_or_default();
    let shown = notify
        .desktop
        .then(|| attempt("desktop", run(desktop(&notice, Some(&services.setup.program_path())))));
    tokio::join!(
        OptionFuture::from(shown),
        OptionFuture::from(
            notify.command.map(|command| attempt("command", script(services, command, &json)))
        ),
        OptionFuture::from(
            notify.webhook.map(|url| attempt("webhook", post(services, url, &requests, json.clone())))
        ),
        OptionFuture::from(
            notify.ntfy.map(|url| attempt("ntfy", publish(services, url, &requests, &notice)))
        ),
    );
}

async fn attempt(channel: &str, work: impl Future<Output = Sent>) {
    if let Err(error) =
        tokio::time::timeout(TIMEOUT, work).await.unwrap_or_else(|_| Err("it timed out".into()))
    {
        tracing::warn!("the {channel} notification failed: {error}");
    }
}

fn desktop(notice: &Notice, path: Option<&str>) -> Command {
    let title = format!("coder · {}", notice.heading());
    let name = if cfg!(target_os = "macos") { "osascript" } else { "notify-send" };
    let mut command =
        Command::new(programs::find(&[name], path).unwrap_or_else(|| Path::new("/usr/bin").join(name)));
    if cfg!(target_os = "macos") {
        let script =
            "on run argv\ndisplay notification (item 2 of argv) with title (item 1 of argv)\nend run";
        command.args(["-e", script, &title, &notice.text]);
    } else {
        // The body may be read as markup.
        let body = notice.text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
        command.args(["--app-name=coder", "--", &title, &body]);
    }
    command
}

/// Under a supervisor, like any command, so that it ends with the daemon.
async fn script(services: &Services, script: String, json: &[u8]) -> Sent {
    let (shell, mut state) = services.setup.own_shell();
    state.env.insert("PATH".to_owned(), services.setup.program_path());
    state.env.insert("CODERD_NOTICE".to_owned(), String::from_utf8_lossy(json).into_owned());
    let command = format!("{{ {script}\n}} <<<\"$CODERD_NOTICE\" >/dev/null 2>&1");
    let launch = Launch::plain(command, state);
    match shell.start(launch).await?.finished().await.ending {
        Ending::Exited { status: Status::Code(0), .. } => Ok(()),
        Ending::Exited { status, .. } => Err(format!("it ended with {status:?}").into()),
        Ending::Failed(_) | Ending::Lost | Ending::Halted(_) => Err("it could not be run".into()),
    }
}

async fn run(mut command: Command) -> Sent {
    for key in coderd_models::key_variables() {
        command.env_remove(key);
    }
    let status = command
        .stdin(Stdio::null())
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .kill_on_drop(true)
        .status()
        .await?;
    if status.success() { Ok(()) } else { Err(status.to_string().into()) }
}

async fn post(services: &Services, url: String, requests: &Requests, json: Vec<u8>) -> Sent {
    let url = reqwest::Url::parse(&url)?;
    let request = services
        .models
        .http
        .clients
        .for_url(&url, requests, &Env::default())
        .await?
        .post(url)
        .header("content-type", "application/json")
        .body(json);
    // A webhook's URL is often its secret.
    request
        .send()
        .await
        .and_then(reqwest::Response::error_for_status)
        .map_err(reqwest::Error::without_url)?;
    Ok(())
}

/// ntfy takes JSON at the address above the topic's.
async fn publish(services: &Services, topic_url: String, requests: &Requests, notice: &Notice) -> Sent {
    let mut url = reqwest::Url::parse(&topic_url)?;
    let path = url.path().trim_end_matches('/').to_owned();
    let (root, topic) = path.rsplit_once('/').ok_or("notify.ntfy names no topic")?;
    url.set_path(&format!("{root}/"));
    let actions: Vec<_> = notice
        .actions
        .iter()
        .map(
            |it| json!({"action": "http", "label": it.label, "url": it.url, "method": "POST", "clear": true}),
        )
        .collect();
    let message = json!({
        "topic": topic,
        "title": notice.heading(),
        "message": notice.detail.as_ref().unwrap_or(&notice.text),
        "priority": if notice.event == "waiting" { 4 } else { 3 },
        "actions": actions,
    });
    post(services, url.into(), requests, message.to_string().into_bytes()).await
}
