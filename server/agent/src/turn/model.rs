//! One step's request to the model, with its retries and its fallback.

use std::sync::Arc;
use std::time::Duration;

use coderd_models::{Failure, FailureKind, Http, Reply, Transcript};
use coderd_protocol::event::{Message, ModelRetrying, Role, Screened, StopReason, ToolCall, TurnWarned};
use coderd_protocol::{DeltaKind, Problem, ProblemKind};

use super::prepare::sized;
use super::{Turn, TurnResources};
use crate::context::Conversation;
use crate::context::cut::Cause;
use crate::random_id;

/// With another model to turn to, a failing one gets less patience.
const RETRIES_BEFORE_FALLBACK: u32 = 2;
const WAIT_BEFORE_FALLBACK: Duration = Duration::from_secs(20);
/// An overflow below this size says too little about the window to plan by.
const LEAST_LEARNT_WINDOW: u64 = 8192;

impl Turn {
    /// Gets one reply into the log, unless the turn is stopped first. `Some` is the provider's word that
    /// the conversation has outgrown the window, though it was compacted.
    pub(super) async fn ask_model(
        &mut self,
        resources: &mut TurnResources,
    ) -> Result<Option<Problem>, Problem> {
        // The kinds of failure whose remedy has been tried.
        let (mut remedied, mut attempt) = (Vec::new(), 0);
        while let Some(conversation) = self.ready_conversation(resources).await? {
            let failure = match self.request(resources, &conversation).await? {
                Some(Ok(reply)) => return self.record(resources, conversation, reply).await.map(|()| None),
                Some(Err(failure)) => failure,
                None => break,
            };
            attempt += 1;
            resources.has_reached_provider |= failure.kind != FailureKind::Unreachable;
            let (started, is_new) = (conversation.outline.started.clone(), !remedied.contains(&failure.kind));
            let tokens = conversation.transcript.estimated_tokens();
            let fallback = resources.endpoint.clone()?.tuning.fallback.clone();
            let delay = failure.retry_delay(
                attempt,
                resources.has_reached_provider,
                &resources.config.settings.requests,
                fastrand::f64(),
            );
            let delay = delay.filter(|delay| {
                fallback.is_none() || (attempt <= RETRIES_BEFORE_FALLBACK && *delay <= WAIT_BEFORE_FALLBACK)
            });
            remedied.push(failure.kind);
            match (failure.kind, fallback) {
                _ if delay.is_some() => self.conversation = Some(conversation),
                (FailureKind::Overflow, _) => {
                    let is_cut = is_new && self.compact(resources, conversation, Cause::Overflow).await?;
                    if !is_cut {
                        return Ok(self.unless_stopped(async { failure.problem }).await);
                    } else if resources.endpoint.clone()?.facts.window.is_none()
                        && tokens >= LEAST_LEARNT_WINDOW
                    {
                        let started = self
                            .session
                            .writer()
                            .await?
                            .fold
                            .context_range
                            .started
                            .clone()
                            .unwrap_or(started);
                        self.commit_one(sized(started, Some(tokens - tokens / 8), resources)).await?;
                    }
                    continue;
                }
                // Starting the same context again leaves out the reasoning blocks before it.
                (FailureKind::StaleReasoning, _) if is_new => self.commit_one(started).await?,
                (FailureKind::Blind, _) if is_new && !started.is_blind => {
                    resources
                        .endpoint
                        .iter_mut()
                        .for_each(|endpoint| Arc::make_mut(endpoint).facts.sees = Some(false));
                    continue;
                }
                (_, Some(name)) => {
                    self.fall_back(resources, &name, failure.problem).await?;
                    (remedied, attempt) = (Vec::new(), 0);
                    continue;
                }
                _ => return Err(failure.problem),
            }
            let delay = delay.unwrap_or_default();
            tracing::info!("retrying in {delay:?}: {}", failure.problem.message);
            self.commit_one(ModelRetrying::new(attempt, delay.as_millis() as u64, failure.problem.message))
                .await?;
            self.unless_stopped(tokio::time::sleep(delay)).await;
        }
        Ok(None)
    }

    /// One attempt, streamed to clients. `None` if the turn is stopped first.
    async fn request(
        &mut self,
        resources: &TurnResources,
        conversation: &Conversation,
    ) -> Result<Option<Result<Reply, Failure>>, Problem> {
        let (session, endpoint) = (self.session.clone(), resources.endpoint.clone()?);
        let (text_item, reasoning_item) = (random_id(), random_id());
        session.live.open(&reasoning_item, DeltaKind::Reasoning);
        session.live.open(&text_item, DeltaKind::Text);
        let is_held = self.screen(Screened::Reply, resources).is_some();
        let request = session.agent.http.request(
            &endpoint,
            &conversation.transcript,
            &resources.config.settings.requests,
            |kind, more| {
                if !is_held {
                    session
                        .live
                        .append(if kind == DeltaKind::Text { &text_item } else { &reasoning_item }, more);
                }
            },
        );
        let result = self.unless_stopped(request).await;
        if result.is_none() {
            let text = session.live.text_of(&text_item);
            if session.writer().await?.fold.turn.interrupting && !text.trim().is_empty() {
                self.commit_one(Message::new(Role::Assistant, text).stop(StopReason::Interrupted)).await?;
            }
        }
        Ok(result)
    }

    /// Has another model take the rest of the turn. The next turn tries the chosen one again.
    async fn fall_back(
        &mut self,
        resources: &mut TurnResources,
        name: &str,
        cause: Problem,
    ) -> Result<(), Problem> {
        let (session, main) = (self.session.clone(), resources.endpoint.clone()?);
        let models = session.agent.models(&resources.config.settings, &resources.environment.client).await?;
        let mut other = match models.beside(name, &main.choice).await {
            Ok(other) if other.choice == main.choice => return Err(cause),
            Ok(other) => other,
            Err(problem) => {
                return Err(cause.advise(format!("The fallback `{name}` can't be used either: {problem}")));
            }
        };
        let warning = cause.kind.because(format!(
            "{} takes over for the rest of this turn, since {}",
            other.choice.label(),
            cause.message
        ));
        other.tuning.fallback = None;
        resources.secrets.extend(other.key().map(str::to_owned));
        (resources.endpoint, resources.has_asked_facts, resources.has_reached_provider) =
            (Ok(Arc::new(other)), None, false);
        self.commit_one(TurnWarned::new(warning)).await
    }

    async fn record(
        &mut self,
        resources: &mut TurnResources,
        conversation: Conversation,
        mut reply: Reply,
    ) -> Result<(), Problem> {
        resources.has_reached_provider = true;
        let (session, endpoint, mut batch) =
            (self.session.clone(), resources.endpoint.clone()?, self.batch());
        if !resources.has_checked_truncation
            && Http::may_have_truncated(&endpoint, &conversation.transcript, &reply)
        {
            let needed = conversation.transcript.least_tokens();
            let served = self.unless_stopped(session.agent.http.served_context(&endpoint)).await.flatten();
            resources.has_checked_truncation = served.is_none_or(|served| served < needed);
            if let Some(served) = served.filter(|served| *served < needed) {
                batch.push(TurnWarned::new(truncated(served, needed)));
            }
        }
        reply.recover_calls(coderd_tools::is_tool, conversation.outline.started.is_small);
        let Some(ruling) = self.screen_reply(resources, &mut reply).await else { return Ok(()) };
        ruling.log(&mut batch);
        let Reply { text, reasoning, calls, stop, usage, cost, native } = reply;
        let may_act = matches!(stop, StopReason::End | StopReason::Length | StopReason::Pause);
        let (mut writer, mut accepted) = (session.writer().await?, Vec::<ToolCall>::new());
        for call in calls.into_iter().filter(|_| may_act) {
            let is_new = Transcript::accepts_call_id(&call.id)
                && !writer.fold.call_ids.contains(&call.id.as_str().into())
                && accepted.iter().all(|it| it.call_id.as_str() != call.id);
            let id = if is_new { call.id } else { format!("call_{}", random_id()) };
            accepted.push(ToolCall::new(id, call.name, call.arguments));
        }
        let message = Message::new(Role::Assistant, text)
            .calls(accepted)
            .reasoning(Some(reasoning).filter(|reasoning| !reasoning.is_empty()))
            .stop(stop)
            .usage(usage)
            .cost_usd(cost.or(endpoint.facts.cost(usage)))
            .native(native.map(|json| batch.exact_blob(json)));
        self.conversation = Some(conversation);
        self.commit(&mut writer, batch.with(message)).await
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
