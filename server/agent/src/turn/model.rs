//! One step's request to the model, with its retries and its fallback.

use std::sync::Arc;
use std::time::Duration;

use coderd_models::{Failure, FailureKind, Http, Reply, Transcript};
use coderd_protocol::event::{
    EndReason, Message, ModelFellBack, ModelRetrying, Role, Screened, StopReason, ToolCall, TurnWarned,
};
use coderd_protocol::{DeltaKind, Problem, ProblemKind};

use super::prepare::sized;
use super::{Ending, Turn, TurnResources};
use crate::context::Conversation;
use crate::random_id;
use coderd_engine::context::Cause;
use coderd_engine::notes;
use coderd_engine::recovery::{Attempts, Fault, Remedy};

/// An overflow below this size says too little about the window to plan by.
const LEAST_LEARNT_WINDOW: u64 = 8192;

impl Turn {
    /// Sends one request, and logs the reply. After a failure it applies the engine's remedy, and the turn comes back to try again.
    pub(super) async fn ask_model(
        &mut self,
        resources: &mut TurnResources,
    ) -> Result<Option<Ending>, Problem> {
        if self.pass_on_news(resources).await? {
            return Ok(None);
        }
        let Some(conversation) = self.conversation.take() else { return Ok(None) };
        let failure = match self.request(resources, &conversation).await? {
            Some(Ok(reply)) => {
                self.attempts = Attempts::default();
                return self.record(resources, conversation, reply).await.map(|()| None);
            }
            Some(Err(failure)) => failure,
            None => return Ok(None),
        };
        resources.has_reached_provider |= failure.kind != FailureKind::Unreachable;
        let attempt = self.attempts.current();
        let started = conversation.outline.started.clone();
        let fallback = resources.endpoint.clone()?.tuning.fallback.clone();
        let delay = failure.retry_delay(
            attempt,
            resources.has_reached_provider,
            &resources.config.settings.requests,
            fastrand::f64(),
        );
        let fault = match failure.kind {
            FailureKind::Overflow => Fault::Overflow,
            FailureKind::StaleReasoning => Fault::StaleReasoning,
            FailureKind::Blind if !started.is_blind => Fault::Pictures,
            _ => Fault::Other,
        };
        match self.attempts.remedy(fault, delay, fallback.is_some()) {
            Remedy::Retry(delay) => {
                self.conversation = Some(conversation);
                self.wait_to_retry(attempt, delay, failure.problem).await?;
            }
            Remedy::RestartContext => {
                self.commit_one(started).await?;
                self.wait_to_retry(attempt, Duration::ZERO, failure.problem).await?;
            }
            Remedy::Compact => {
                if !self.compact_after_overflow(resources, conversation).await? && !self.is_cancelled() {
                    return Ok(Some((EndReason::ContextOverflow, Some(failure.problem))));
                }
            }
            Remedy::LeaveOutPictures => {
                if let Ok(endpoint) = &mut resources.endpoint {
                    Arc::make_mut(endpoint).facts.sees = Some(false);
                }
            }
            Remedy::FallBack => {
                self.fall_back(resources, fallback.unwrap_or_default(), failure.problem).await?
            }
            Remedy::EndInOverflow => return Ok(Some((EndReason::ContextOverflow, Some(failure.problem)))),
            Remedy::Fail => return Err(failure.problem),
        }
        Ok(None)
    }

    /// Warns the user of what MCP servers have to report, and tells the model of files that other sessions have changed.
    /// It says whether the conversation has grown by that.
    async fn pass_on_news(&mut self, resources: &TurnResources) -> Result<bool, Problem> {
        let session = self.session.clone();
        let mut writer = session.writer().await?;
        let warnings = resources.servers.iter().flat_map(|server| crate::servers::news(server)).collect();
        self.warn_once(&mut writer, warnings).await?;
        let Some(news) = session.agent.neighbours.news(&session.id, &writer.fold.seen) else {
            return Ok(false);
        };
        self.commit(&mut writer, self.batch().with(notes::note(&news))).await.map(|()| true)
    }

    async fn wait_to_retry(&mut self, attempt: u32, delay: Duration, cause: Problem) -> Result<(), Problem> {
        tracing::info!("retrying in {delay:?}: {}", cause.message);
        self.commit_one(ModelRetrying::new(attempt, delay.as_millis() as u64, cause.message)).await?;
        self.unless_stopped(tokio::time::sleep(delay)).await;
        Ok(())
    }

    /// Says whether it was cut. If the window was not known, the size that was refused shows about where it is.
    async fn compact_after_overflow(
        &mut self,
        resources: &TurnResources,
        conversation: Conversation,
    ) -> Result<bool, Problem> {
        let tokens = conversation.transcript.estimated_tokens();
        if !self.compact(resources, conversation, Cause::Overflow).await? {
            return Ok(false);
        }
        let started = self.session.writer().await?.fold.context_range.started.clone();
        if let Some(started) = started
            && resources.endpoint.clone()?.facts.window.is_none()
            && tokens >= LEAST_LEARNT_WINDOW
        {
            self.commit_one(sized(started, Some(tokens - tokens / 8), resources)).await?;
        }
        Ok(true)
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
        name: String,
        cause: Problem,
    ) -> Result<(), Problem> {
        let session = self.session.clone();
        let main = resources.endpoint.clone()?;
        let models = session.agent.models(&resources.config.settings, &resources.environment.client).await?;
        let mut other = match models.beside(&name, &main.choice).await {
            Ok(other) if other.choice == main.choice => return Err(cause),
            Ok(other) => other,
            Err(problem) => {
                return Err(cause.advise(format!("The fallback `{name}` can't be used either: {problem}")));
            }
        };
        let warning =
            format!("{} takes over for the rest of this turn, since {}", other.choice.label(), cause.message);
        other.tuning.fallback = None;
        resources.secrets.extend(other.key().map(str::to_owned));
        resources.endpoint = Ok(Arc::new(other));
        resources.has_asked_facts = None;
        resources.has_reached_provider = false;
        self.attempts = Attempts::default();
        let batch =
            self.batch().with(ModelFellBack::new(name)).with(TurnWarned::new(cause.kind.because(warning)));
        self.commit(&mut session.writer().await?, batch).await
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
