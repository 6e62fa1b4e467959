//! Sending finished turns to a collector. No turn waits for it, and what can't be sent soon is dropped.

use std::sync::Arc;
use std::time::Duration;

use coderd_config::Settings;
use coderd_protocol::SessionSummary;

use crate::session::Session;
use crate::writer::Writer;

const MAX_UNDER_WAY: usize = 64;
const TIMEOUT: Duration = Duration::from_secs(10);
/// Before each attempt.
const PAUSES: [Duration; 3] = [Duration::ZERO, Duration::from_secs(1), Duration::from_secs(10)];

type Sent = Result<(), Box<dyn std::error::Error + Send + Sync>>;

impl Session {
    /// Call it once the running turn's end has been committed.
    pub(crate) fn trace(self: &Arc<Self>, writer: &Writer<'_>) {
        let Some(config) = writer.config.as_ref().filter(|it| it.settings.traces.endpoint.is_some()) else {
            return;
        };
        if self.agent.exports.len() >= MAX_UNDER_WAY {
            return tracing::warn!("a trace was dropped, since the collector is too slow");
        }
        let (session, settings) = (self.clone(), config.settings.clone());
        let (summary, first) = (writer.fold.state.summary.clone(), writer.fold.turn.first_seq);
        self.agent.exports.spawn(async move {
            if let Err(error) = session.export(summary, first, &settings).await {
                tracing::warn!("a trace was not sent: {error}");
            }
        });
    }

    async fn export(self: Arc<Self>, summary: SessionSummary, first: u64, settings: &Settings) -> Sent {
        let events = self.events_between(first.saturating_sub(1), summary.head).await?;
        let (with_content, url) = (
            settings.traces.content && !self.is_ephemeral,
            settings.traces.endpoint.as_deref().unwrap_or_default().parse()?,
        );
        let client = self
            .agent
            .http
            .clients
            .for_url(&url, &settings.requests, &self.environment().await.client)
            .await?;
        drop(self);
        for body in crate::unblock(move || coderd_traces::encode(&summary, &events, with_content)).await {
            let request = client
                .post(url.clone())
                .header("content-type", coderd_traces::MEDIA_TYPE)
                .timeout(TIMEOUT)
                .body(body);
            let request = settings
                .traces
                .headers
                .iter()
                .fold(request, |request, (name, value)| request.header(name, value));
            for (pause, nth) in PAUSES.into_iter().zip(1..) {
                tokio::time::sleep(pause).await;
                let sent =
                    request.try_clone().ok_or("traces.headers has one that can't be sent")?.send().await;
                match sent.and_then(|it| it.error_for_status()) {
                    Ok(_) => break,
                    Err(error)
                        if nth < PAUSES.len()
                            && error.status().is_none_or(|it| it.is_server_error() || it == 429) => {}
                    Err(error) => return Err(error.without_url().into()),
                }
            }
        }
        Ok(())
    }
}
