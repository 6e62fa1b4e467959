//! One step's request to the model, with its retries.

use coderd_models::{Endpoint, FailureKind, Http, Reply, Transcript};
use coderd_protocol::event::{
    ContextStarted, Message, ModelRetrying, Role, StopReason, ToolCall, TurnWarned,
};
use coderd_protocol::{DeltaKind, Problem, ProblemKind};

use super::{Means, Turn};
use crate::{context, now, prompt, random_id, unblock};

impl Turn {
    /// Gets one reply into the log, unless the turn is stopped first. `Some` is the provider's word that
    /// the conversation has outgrown the window.
    pub(super) async fn ask_model(&mut self, means: &mut Means) -> Result<Option<Problem>, Problem> {
        let session = self.session.clone();
        let (endpoint, mut may_drop_reasoning) = (means.endpoint.clone()?, true);
        for attempt in 1.. {
            let transcript = match self.transcript.take() {
                Some(transcript) => transcript,
                None => self.build_transcript(&endpoint).await?,
            };
            let (text_item, reasoning_item) = (random_id(), random_id());
            session.live.open(&reasoning_item, DeltaKind::Reasoning);
            session.live.open(&text_item, DeltaKind::Text);
            let request =
                session.agent.http.request(&endpoint, &transcript, &means.requests, |kind, more| {
                    session
                        .live
                        .append(if kind == DeltaKind::Text { &text_item } else { &reasoning_item }, more);
                });
            let failure = match self.unless_stopped(request).await {
                Some(Ok(reply)) => return self.record(means, transcript, reply).await.map(|()| None),
                Some(Err(failure)) => failure,
                None => {
                    let text = session.live.text_of(&text_item);
                    if session.writer().await?.ledger.turn.interrupting && !text.trim().is_empty() {
                        self.commit_one(Message::new(Role::Assistant, text).stop(StopReason::Interrupted))
                            .await?;
                    }
                    break;
                }
            };
            self.transcript = Some(transcript);
            means.has_reached_provider |= failure.kind != FailureKind::Unreachable;
            let delay =
                failure.retry_delay(attempt, means.has_reached_provider, &means.requests, fastrand::f64());
            let delay = match (failure.kind, delay) {
                (_, Some(delay)) => delay,
                (FailureKind::Overflow, _) => return Ok(Some(failure.problem)),
                (FailureKind::StaleReasoning, _) if std::mem::take(&mut may_drop_reasoning) => {
                    self.drop_reasoning().await?;
                    std::time::Duration::ZERO
                }
                _ => return Err(failure.problem),
            };
            tracing::info!("retrying in {delay:?}: {}", failure.problem.message);
            self.commit_one(ModelRetrying::new(attempt, delay.as_millis() as u64, failure.problem.message))
                .await?;
            if self.unless_stopped(tokio::time::sleep(delay)).await.is_none() {
                break;
            }
        }
        Ok(None)
    }

    /// The conversation under the logged prefix, or under a new one if the model has changed.
    async fn build_transcript(&mut self, endpoint: &Endpoint) -> Result<Transcript, Problem> {
        let (session, model) = (self.session.clone(), self.open.request.model.clone());
        let mut writer = session.writer().await?;
        let is_for_model = |(_, it): &(_, ContextStarted)| {
            (&it.model.provider, &it.model.name) == (&model.provider, &model.name)
        };
        let started = match writer.ledger.context.clone().filter(is_for_model) {
            Some(started) => started,
            None => {
                let (summary, policy) =
                    (writer.ledger.state.summary.clone(), session.guard(&mut writer).await?.policy.clone());
                let prefix =
                    serde_json::to_string(&unblock(move || prompt::prefix(&summary, &policy, now())).await);
                let mut batch = self.batch();
                let started =
                    ContextStarted::new(model, batch.blob(prefix.map_err(coderd_store::Error::from)?));
                let seq = writer.next_seq(&batch);
                self.commit(&mut writer, batch.with(started.clone())).await?;
                (seq, started)
            }
        };
        let rewound = writer.ledger.rewound.clone();
        drop(writer);
        context::rebuild(&session, endpoint, &started, &rewound).await
    }

    /// Starts the same context again, which leaves out the reasoning blocks before it.
    async fn drop_reasoning(&mut self) -> Result<(), Problem> {
        self.transcript = None;
        let context = self.session.writer().await?.ledger.context.clone();
        match context {
            Some((_, started)) => self.commit_one(started).await,
            None => Ok(()),
        }
    }

    async fn record(
        &mut self,
        means: &mut Means,
        transcript: Transcript,
        reply: Reply,
    ) -> Result<(), Problem> {
        means.has_reached_provider = true;
        let (endpoint, mut batch) = (means.endpoint.clone()?, self.batch());
        if !means.has_checked_truncation && Http::may_have_truncated(&endpoint, &transcript, &reply) {
            let (http, needed) = (&self.session.agent.http, transcript.estimated_tokens());
            let served = self.unless_stopped(http.served_context(&endpoint)).await.flatten();
            means.has_checked_truncation = served.is_none_or(|served| served < needed);
            if let Some(served) = served.filter(|served| *served < needed) {
                batch.push(TurnWarned::new(truncated(served, needed)));
            }
        }
        let Reply { text, reasoning, calls, stop, usage, native } = reply;
        let may_act = matches!(stop, StopReason::End | StopReason::Length | StopReason::Pause);
        let mut accepted: Vec<ToolCall> = Vec::new();
        for call in calls.into_iter().filter(|_| may_act) {
            let is_new = transcript.accepts_call_id(&call.id)
                && accepted.iter().all(|it| it.call_id.as_str() != call.id);
            let id = if is_new { call.id } else { format!("call_{}", random_id()) };
            accepted.push(ToolCall::new(id, call.name, call.arguments));
        }
        let message = Message::new(Role::Assistant, text)
            .calls(accepted)
            .reasoning(Some(reasoning).filter(|reasoning| !reasoning.is_empty()))
            .stop(stop)
            .usage(usage)
            .native(native.map(|json| batch.blob(json)));
        self.transcript = Some(transcript);
        let session = self.session.clone();
        self.commit(&mut session.writer().await?, batch.with(message)).await
    }
}

fn truncated(served: u64, needed: u64) -> Problem {
    ProblemKind::Settings
        .because(format!(
            "Ollama serves this model with a context of {served} tokens and the request has over {needed}, \
             so the model has not seen all of it"
        ))
        .advise("Restart Ollama with OLLAMA_CONTEXT_LENGTH=64000, or raise num_ctx in the model's Modelfile.")
}
