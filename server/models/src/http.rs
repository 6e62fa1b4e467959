//! Sending one request and reading its stream, under deadlines.

use std::net::IpAddr;
use std::time::Duration;

use coderd_config::Requests;
use coderd_protocol::{DeltaKind, Problem, ProblemKind};
use reqwest::header::{CONTENT_TYPE, HeaderValue};
use reqwest::{Client, Response, Url};
use secrecy::ExposeSecret;
use serde_json::Value;
use tokio::sync::OnceCell;
use tokio::time::{Instant, timeout, timeout_at};

use crate::reply::Assembler;
use crate::{Api, Endpoint, Failure, Reply, Transcript};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(20);
/// The wait for the token counts and the end of the body, once the reply itself has ended.
const EPILOGUE: Duration = Duration::from_secs(5);
const MAX_ERROR_BYTES: usize = 64 << 10;

/// The daemon's connection pools. Each is built on first use, since loading root certificates is slow.
#[derive(Default)]
pub struct Http {
    /// By whether the URL is https, and whether it is on this machine.
    clients: [[OnceCell<Client>; 2]; 2],
}

impl Http {
    /// A client for this URL. It follows no redirect, which could carry a key to another host.
    pub async fn client(&self, url: &Url) -> Result<&Client, Problem> {
        let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
        let local = host == "localhost" || host.parse().is_ok_and(|address: IpAddr| address.is_loopback());
        let secure = url.scheme() == "https";
        let build = move || {
            let builder = Client::builder()
                .user_agent(concat!("coderd/", env!("CARGO_PKG_VERSION")))
                .redirect(reqwest::redirect::Policy::none())
                .connect_timeout(CONNECT_TIMEOUT);
            let builder = if local { builder.no_proxy() } else { builder };
            if secure { builder.build() } else { builder.tls_certs_only([]).build() }
        };
        let unusable = |cause: String| {
            ProblemKind::Settings
                .because(format!("can't set up HTTPS: {cause}"))
                .advise("Install the system's CA certificates, or set SSL_CERT_FILE and restart the daemon.")
        };
        let init = || async {
            let built =
                tokio::task::spawn_blocking(build).await.map_err(|error| unusable(error.to_string()))?;
            built.map_err(|error| unusable(format!("{error:?}")))
        };
        self.clients[usize::from(secure)][usize::from(local)].get_or_try_init(init).await
    }

    /// Makes one attempt. `on_delta` gets the text and reasoning as they arrive.
    pub async fn request(
        &self,
        endpoint: &Endpoint,
        transcript: &Transcript,
        limits: &Requests,
        mut on_delta: impl FnMut(DeltaKind, &str),
    ) -> Result<Reply, Failure> {
        if endpoint.preset.name == crate::demo::PROVIDER {
            return Ok(crate::demo::reply(transcript, on_delta).await);
        }
        let stalled = |what: &str, wait: Duration| {
            Failure::transient(format!("{} sent {what} for {} s", endpoint.origin(), wait.as_secs_f64()))
        };
        let silent = || stalled("nothing", limits.silence_timeout);
        let sent = timeout(limits.silence_timeout, self.send(endpoint, transcript.body())).await;
        let mut response = sent.map_err(|_| silent())??;
        let mut assembler = Assembler::new(endpoint.preset.api);
        let mut progressed = Instant::now();
        let cause = loop {
            let wait = if assembler.draft.stop.is_some() { EPILOGUE } else { limits.progress_timeout };
            let (by_progress, by_silence) = (progressed + wait, Instant::now() + limits.silence_timeout);
            let chunk = match timeout_at(by_progress.min(by_silence), response.chunk()).await {
                Ok(Ok(Some(chunk))) if Instant::now() < by_progress || assembler.draft.stop.is_none() => {
                    chunk
                }
                Ok(Ok(_)) => break Failure::transient(format!("{} cut its reply short", endpoint.origin())),
                Ok(Err(error)) => break Failure::from_transport(endpoint, &error),
                Err(_) if by_silence <= by_progress => break silent(),
                Err(_) => break stalled("nothing but keep-alives", wait),
            };
            let draft = &assembler.draft;
            let before = (assembler.size(), draft.stop, draft.reasoning.len(), draft.text.len());
            assembler.feed(&chunk).map_err(|mut failure| {
                failure.problem.message = endpoint.redact(&failure.problem.message);
                failure
            })?;
            let draft = &assembler.draft;
            on_delta(DeltaKind::Reasoning, draft.reasoning.split_at(before.2).1);
            on_delta(DeltaKind::Text, draft.text.split_at(before.3).1);
            if (assembler.size(), draft.stop) != (before.0, before.1) {
                progressed = Instant::now();
            } else if Instant::now() >= by_progress {
                break stalled("nothing but keep-alives", wait);
            }
        };
        assembler.finish().ok_or(cause)
    }

    async fn send(&self, endpoint: &Endpoint, body: Vec<u8>) -> Result<Response, Failure> {
        let client = self.client(&endpoint.url).await;
        let client = client.map_err(|it| Failure::misconfigured(it.message, it.hint.unwrap_or_default()))?;
        let request = client.post(endpoint.url.clone()).header(CONTENT_TYPE, "application/json").body(body);
        let key = endpoint.key.as_ref().map(|(_, key)| key.expose_secret());
        let request = match (endpoint.preset.api, key) {
            (Api::Chat, None) => request,
            (Api::Chat, Some(key)) => request.bearer_auth(key),
            (Api::Messages, key) => {
                let mut key = HeaderValue::from_str(key.unwrap_or_default())
                    .map_err(|it| Failure::fatal(it.to_string()))?;
                key.set_sensitive(true);
                request.header("x-api-key", key).header("anthropic-version", "2023-06-01")
            }
        };
        let mut response = request.send().await.map_err(|error| Failure::from_transport(endpoint, &error))?;
        let kind =
            response.headers().get(CONTENT_TYPE).and_then(|value| value.to_str().ok()).unwrap_or_default();
        let is_document = kind.starts_with("text/html") || kind.starts_with("application/json");
        if response.status().is_success() && !is_document {
            return Ok(response);
        }
        let body = read_start(&mut response).await;
        Err(match serde_json::from_str::<Value>(&body) {
            _ if !response.status().is_success() => {
                Failure::from_response(endpoint, response.status(), response.headers(), &body)
            }
            Ok(json) if !json["error"].is_null() => Failure::from_event(
                &serde_json::from_str(&endpoint.redact(&json["error"].to_string())).unwrap_or_default(),
            ),
            _ => Failure::wrong_address(endpoint, "it answered with a document, not an event stream"),
        })
    }

    /// Whether the server's own count suggests that it read less than was sent. Ollama drops what doesn't
    /// fit its context, and reports success.
    pub fn may_have_truncated(endpoint: &Endpoint, transcript: &Transcript, reply: &Reply) -> bool {
        let counted = reply.usage.map_or(0, |usage| usage.input_tokens);
        !endpoint.preset.hosted && counted > 0 && transcript.estimated_tokens() > counted + counted / 4 + 256
    }

    /// The context size with which Ollama has loaded the model. `None` from any other server.
    pub async fn served_context(&self, endpoint: &Endpoint) -> Option<u64> {
        let url = endpoint.url.join("/api/ps").ok()?;
        let ask =
            async { Some(read_start(&mut self.client(&url).await.ok()?.get(url).send().await.ok()?).await) };
        let loaded: Value = serde_json::from_str(&timeout(EPILOGUE, ask).await.ok()??).ok()?;
        let names = [endpoint.model.clone(), format!("{}:latest", endpoint.model)];
        let model =
            loaded["models"].as_array()?.iter().find(|model| names.iter().any(|it| model["name"] == *it))?;
        model["context_length"].as_u64()
    }
}

async fn read_start(response: &mut Response) -> String {
    let mut body = Vec::new();
    while body.len() < MAX_ERROR_BYTES
        && let Ok(Some(chunk)) = response.chunk().await
    {
        body.extend_from_slice(&chunk);
    }
    String::from_utf8_lossy(&body).into_owned()
}
