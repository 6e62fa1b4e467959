//! Sending one request and reading its stream, under deadlines.

use std::collections::HashMap;
use std::time::Duration;

use coderd_config::{Api, Requests};
use coderd_net::{Clients, read_up_to};
use coderd_protocol::DeltaKind;
use coderd_protocol::api::ModelInfo;
use reqwest::header::{CONTENT_TYPE, HeaderValue};
use reqwest::{Method, RequestBuilder, Response, Url};
use serde_json::Value;
use tokio::sync::Mutex;
use tokio::time::{Instant, timeout, timeout_at};

use crate::reply::Assembler;
use crate::{Endpoint, Failure, Reply, Transcript};

/// The wait for the token counts and the end of the body, once the reply itself has ended.
const EPILOGUE: Duration = Duration::from_secs(5);
const MAX_ERROR_BYTES: usize = 64 << 10;
const MAX_DOCUMENT_BYTES: usize = 16 << 20;

/// The daemon's connection pools, and what it has learnt that is slow to learn again.
#[derive(Default)]
pub struct Http {
    /// For any URL, whether or not it is a provider's.
    pub clients: Clients,
    /// By address and model.
    pub(crate) listed: Mutex<HashMap<String, ModelInfo>>,
    /// What each key command printed, and when.
    pub(crate) commands: Mutex<HashMap<String, (std::time::Instant, String)>>,
}

impl Http {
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
        if !endpoint.streams() {
            let whole = timeout(limits.progress_timeout, self.request_whole(endpoint, transcript)).await;
            return whole.map_err(|_| stalled("no whole reply", limits.progress_timeout))?;
        }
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

    async fn request_whole(&self, endpoint: &Endpoint, transcript: &Transcript) -> Result<Reply, Failure> {
        let body = read_up_to(&mut self.send(endpoint, transcript.body()).await?, MAX_DOCUMENT_BYTES).await;
        let mut assembler = Assembler::new(endpoint.preset.api);
        assembler.feed_whole(&endpoint.redact(&body))?;
        assembler
            .finish()
            .ok_or_else(|| Failure::transient(format!("{} cut its reply short", endpoint.origin())))
    }

    pub(crate) async fn authorised(
        &self,
        endpoint: &Endpoint,
        method: Method,
        url: Url,
    ) -> Result<RequestBuilder, Failure> {
        let client = self.clients.for_route(&endpoint.route).await;
        let client = client.map_err(|it| Failure::misconfigured(it.message, it.hint.unwrap_or_default()))?;
        let request = client.request(method, url).header(CONTENT_TYPE, "application/json");
        let mut key = HeaderValue::from_str(endpoint.key().unwrap_or_default())
            .map_err(|it| Failure::fatal(it.to_string()))?;
        key.set_sensitive(true);
        Ok(match (endpoint.preset.api, endpoint.key()) {
            (Api::Messages, _) => request.header("x-api-key", key).header("anthropic-version", "2023-06-01"),
            (_, None) => request,
            (Api::Gemini, _) => request.header("x-goog-api-key", key),
            (_, Some(key)) => request.bearer_auth(key),
        })
    }

    async fn send(&self, endpoint: &Endpoint, body: bytes::Bytes) -> Result<Response, Failure> {
        let request = self.authorised(endpoint, Method::POST, endpoint.url()).await?.body(body);
        let mut response = request.send().await.map_err(|error| Failure::from_transport(endpoint, &error))?;
        let kind =
            response.headers().get(CONTENT_TYPE).and_then(|value| value.to_str().ok()).unwrap_or_default();
        let is_document =
            kind.starts_with("text/html") || (kind.starts_with("application/json") && endpoint.streams());
        if response.status().is_success() && !is_document {
            return Ok(response);
        }
        if [401, 403].contains(&response.status().as_u16()) {
            // The command may have a newer key by now.
            self.commands.lock().await.clear();
        }
        let body = read_up_to(&mut response, MAX_ERROR_BYTES).await;
        Err(match serde_json::from_str::<Value>(&body) {
            _ if !response.status().is_success() => {
                Failure::from_response(endpoint, response.status(), response.headers(), &body)
            }
            Ok(json) if !json["error"].is_null() => Failure::from_event(
                &serde_json::from_str(&endpoint.redact(&json["error"].to_string())).unwrap_or_default(),
            ),
            Ok(json)
                if ["choices", "content", "output", "candidates"].iter().any(|key| json[key].is_array()) =>
            {
                Failure::misconfigured(
                    format!("{} does not stream its replies", endpoint.origin()),
                    "Run: coder config set model.stream false",
                )
            }
            _ => Failure::wrong_address(endpoint, "it answered with a document, not an event stream"),
        })
    }

    /// Whether the server's own count suggests that it read less than was sent. Ollama drops what doesn't
    /// fit its context, and reports success.
    pub fn may_have_truncated(endpoint: &Endpoint, transcript: &Transcript, reply: &Reply) -> bool {
        let counted = reply.usage.map_or(0, |usage| usage.input_tokens);
        !endpoint.preset.is_hosted() && counted > 0 && transcript.least_tokens() > counted + counted / 4 + 256
    }
}
