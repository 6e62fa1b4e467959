//! Guardrails: a session's rules, run together on one text, and what they decide between them.

mod models;
mod services;

use std::sync::Arc;
use std::time::Duration;

use coderd_config::{Guardrail, GuardrailAction, GuardrailBackend, OnError, Settings};
use coderd_guardrails::{Finding, redact, windows};
use coderd_protocol::event::{GuardrailDecided, GuardrailOutcome, ModelChoice, Screened};
use coderd_protocol::{Env, Problem, ProblemKind, SessionId};
use futures_util::stream::{self, FuturesOrdered};
use futures_util::{StreamExt, TryStreamExt};

use crate::access::SessionConfig;
use crate::writer::Batch;
use crate::{Agent, unblock};

const TIMEOUT_SECS: f64 = 30.0;
/// The requests that one rule has under way for a long text.
const AT_ONCE: usize = 4;
const BETWEEN_PARTS: &str = "\n\n";

/// The rules that hold for one kind of text in one session.
pub(crate) struct Guardrails {
    agent: Arc<Agent>,
    on: Screened,
    /// Their places in the settings.
    rules: Vec<usize>,
    settings: Arc<Settings>,
    client: Env,
    /// The session's.
    model: Option<ModelChoice>,
}

/// What the rules decided, up to the first that blocked.
#[derive(Default)]
pub(crate) struct GuardrailResult {
    pub(crate) decisions: Vec<GuardrailDecided>,
}

impl GuardrailResult {
    pub(crate) fn refusal(&self) -> Option<String> {
        self.decisions.last()?.message.clone()
    }

    /// Whether the text is no longer what it was.
    pub(crate) fn has_changed(&self) -> bool {
        self.decisions
            .iter()
            .any(|it| matches!(it.outcome, GuardrailOutcome::Blocked | GuardrailOutcome::Redacted))
    }

    pub(crate) fn log(self, batch: &mut Batch) {
        self.decisions.into_iter().for_each(|it| batch.push(it));
    }
}

pub(crate) fn refused(refusal: &str) -> Problem {
    ProblemKind::InvalidParams.because(refusal)
}

impl Agent {
    /// `None` if no rule holds.
    pub(crate) fn screen(
        self: &Arc<Self>,
        on: Screened,
        config: &SessionConfig,
        client: &Env,
        model: Option<&ModelChoice>,
    ) -> Option<Guardrails> {
        let holds = |rule: &Guardrail| {
            rule.on.contains(&on)
                && (rule.agents.is_empty()
                    || config.active_agents.iter().any(|it| rule.agents.contains(&it.name)))
        };
        let all = &config.settings.guardrails;
        let rules: Vec<_> = (0..all.len()).filter(|nth| holds(&all[*nth])).collect();
        (!rules.is_empty()).then(|| Guardrails {
            agent: self.clone(),
            on,
            rules,
            settings: config.settings.clone(),
            client: client.clone(),
            model: model.cloned(),
        })
    }

    /// Screens words of the user's that reach the model outside a message, such as an answer. A block is an error.
    pub(crate) async fn screen_words(
        self: &Arc<Self>,
        id: &SessionId,
        words: Vec<&mut String>,
    ) -> Result<(), Problem> {
        if words.is_empty() {
            return Ok(());
        }
        // The request has better words for a session that is not there.
        let Ok(session) = self.session(id).await else { return Ok(()) };
        let Some(screen) = session.input_screen(&mut session.writer().await?).await? else { return Ok(()) };
        let ruling = screen.apply(words).await;
        let (refusal, mut writer) = (ruling.refusal(), session.writer().await?);
        let mut batch = Batch::new(writer.fold.state.running.as_ref().map(|it| &it.turn_id));
        ruling.log(&mut batch);
        writer.commit(batch).await?;
        refusal.map_or(Ok(()), |it| Err(refused(&it)))
    }
}

impl crate::session::Session {
    /// For input that joins the session as it is, and starts no turn.
    pub(crate) async fn input_screen(
        &self,
        writer: &mut crate::writer::Writer<'_>,
    ) -> Result<Option<Guardrails>, Problem> {
        let (config, client) = (self.config(writer).await?, self.environment().await.client);
        Ok(self.agent.screen(Screened::Input, &config, &client, writer.fold.state.summary.model.as_ref()))
    }
}

impl Guardrails {
    /// Judges some parts as one text, and leaves of each what may pass.
    pub(crate) async fn apply(&self, parts: Vec<&mut String>) -> GuardrailResult {
        let text: Arc<str> =
            parts.iter().map(|it| it.as_str()).collect::<Vec<_>>().join(BETWEEN_PARTS).into();
        let (mut ruling, mut unwanted) = (GuardrailResult::default(), Vec::new());
        let rules = self.rules.iter().filter(|_| !text.trim().is_empty());
        let mut running: FuturesOrdered<_> = rules.map(|nth| self.decide(*nth, text.clone())).collect();
        while ruling.refusal().is_none()
            && let Some((decision, found)) = running.next().await
        {
            unwanted.extend(found.into_iter().filter(|_| decision.outcome == GuardrailOutcome::Redacted));
            ruling.decisions.push(decision);
        }
        let mut offset = 0;
        for part in parts {
            let kept =
                if ruling.refusal().is_some() { String::new() } else { redact(part, offset, &unwanted) };
            offset += std::mem::replace(part, kept).len() + BETWEEN_PARTS.len();
        }
        ruling
    }

    async fn decide(&self, nth: usize, text: Arc<str>) -> (GuardrailDecided, Vec<Finding>) {
        let rule = &self.settings.guardrails[nth];
        let mut decision =
            GuardrailDecided::new(nth as u32 + 1, self.on, rule.backend.name(), GuardrailOutcome::Passed);
        let seconds = rule.timeout.unwrap_or(TIMEOUT_SECS);
        let found =
            tokio::time::timeout(Duration::from_secs_f64(seconds), self.find(rule, text, &mut decision))
                .await;
        let found = found.unwrap_or_else(|_| Err(failed(format!("it gave no answer in {seconds} s"))));
        decision.outcome = match (&found, rule.action, rule.on_error) {
            (Ok(found), ..) if found.is_empty() => GuardrailOutcome::Passed,
            (Ok(_), GuardrailAction::Block, _) | (Err(_), _, OnError::Block) => GuardrailOutcome::Blocked,
            (Ok(_), GuardrailAction::Warn, _) | (Err(_), _, OnError::Warn) => GuardrailOutcome::Warned,
            (Ok(_), GuardrailAction::Redact, _) => GuardrailOutcome::Redacted,
            (Err(_), _, OnError::Allow) => GuardrailOutcome::Passed,
        };
        decision.failure = found.as_ref().err().map(ToString::to_string);
        decision.message = (decision.outcome == GuardrailOutcome::Blocked).then(|| match &found {
            Ok(_) => rule.message.clone().unwrap_or_else(|| format!("A guardrail blocked this {}.", self.on)),
            Err(_) => format!("A guardrail could not check this {}, and so blocked it. Fix its backend, or set its `on_error`.", self.on),
        });
        let found = found.unwrap_or_default();
        decision.found = found
            .iter()
            .map(|it| it.kind.clone())
            .collect::<std::collections::BTreeSet<_>>()
            .into_iter()
            .collect();
        (decision, found)
    }

    async fn find(
        &self,
        rule: &Guardrail,
        text: Arc<str>,
        decision: &mut GuardrailDecided,
    ) -> Result<Vec<Finding>, Problem> {
        match rule.backend {
            GuardrailBackend::Injection => Ok(unblock(move || coderd_guardrails::injections(&text)).await),
            GuardrailBackend::Pii => {
                let mut found = unblock(move || coderd_guardrails::personal_data(&text)).await;
                found.retain(|it| rule.entities.is_empty() || rule.entities.contains(&it.kind));
                Ok(found)
            }
            GuardrailBackend::Presidio => self.presidio(rule, &text).await,
            GuardrailBackend::Classifier => self.classify(rule, &text).await,
            GuardrailBackend::LlamaGuard | GuardrailBackend::Judge => self.ask(rule, &text, decision).await,
        }
    }
}

fn failed(why: impl Into<String>) -> Problem {
    ProblemKind::Unavailable.because(why)
}

/// Has a backend that takes `size` bytes at a time look at all of a text.
async fn in_windows<F>(text: &str, size: usize, find: impl Fn(String) -> F) -> Result<Vec<Finding>, Problem>
where
    F: Future<Output = Result<Vec<Finding>, Problem>>,
{
    let each = |window: std::ops::Range<usize>| {
        let (start, found) = (window.start, find(text.get(window).unwrap_or_default().to_owned()));
        let moved = move |it: Finding| Finding { span: start + it.span.start..start + it.span.end, ..it };
        async move { Ok(found.await?.into_iter().map(moved).collect::<Vec<_>>()) }
    };
    stream::iter(windows(text, size)).map(each).buffered(AT_ONCE).try_concat().await
}
