//! The agent's own fold over a log: what clients see, and what the next decision rests on.

use std::collections::HashMap;
use std::sync::Arc;

use coderd_config::{Rule, RuleKind};
use coderd_policy::{Containment, Exposure, Situation};
use coderd_protocol::event::{
    Access, ApprovalRequested, ApprovalResolved, ContextStarted, Decision, Message, Mode, QuestionAnswered,
    QuestionAsked, Role, Scope, Source, StopReason, ToolCall, ToolErrorCode, ToolFinished, ToolStarted,
    Usage,
};
use coderd_protocol::{CallId, Event, EventData, Problem, SessionId, SessionState, SessionStatus};

pub(crate) struct Ledger {
    pub(crate) state: SessionState,
    /// The hash of each file as the model last saw it.
    pub(crate) seen: Arc<HashMap<String, String>>,
    pub(crate) grants: Vec<Rule>,
    /// The latest `context.started`, and its `seq`.
    pub(crate) context: Option<(u64, ContextStarted)>,
    /// The mode of the latest turn, which is what the model takes the mode to be.
    pub(crate) known_mode: Option<Mode>,
    /// Whether folders have been added since the model was last told of them.
    pub(crate) has_new_dirs: bool,
    pub(crate) turn: Progress,
}

/// How far the running turn has come.
#[derive(Default)]
pub(crate) struct Progress {
    pub(crate) steps: u32,
    pub(crate) usage: Usage,
    /// The model's latest reply, if nothing has followed it.
    pub(crate) last_word: Option<StopReason>,
    /// The calls of that reply that have no result yet.
    pub(crate) calls: Vec<OpenCall>,
    /// Each counts replies in a row.
    pub(crate) empty_replies: u32,
    pub(crate) cut_replies: u32,
    pub(crate) failing_steps: u32,
    pub(crate) changed: bool,
    pub(crate) change_denied: bool,
    pub(crate) needs_mode: Option<Mode>,
    /// What the user has been told, so that they are told once.
    pub(crate) warnings: Vec<Problem>,
    pub(crate) exposure: Exposure,
    /// The answers to approvals that running commands raised.
    pub(crate) further_answers: Vec<ApprovalResolved>,
    pub(crate) interrupting: bool,
    pub(crate) suspended: bool,
    pub(crate) crashes: u32,
    pub(crate) crashes_without_progress: u32,
}

#[derive(Clone)]
pub(crate) struct OpenCall {
    pub(crate) call: ToolCall,
    /// Whether the output limit may have cut its arguments short.
    pub(crate) is_cut: bool,
    /// Its `tool.started`, and the `seq` that names its output.
    pub(crate) started: Option<(u64, ToolStarted)>,
    pub(crate) approval: Option<(ApprovalRequested, Option<ApprovalResolved>)>,
    pub(crate) question: Option<(QuestionAsked, Option<QuestionAnswered>)>,
}

impl OpenCall {
    /// Whether it has begun something that must not be done twice.
    pub(crate) fn has_acted(&self) -> bool {
        self.started.iter().flat_map(|(_, started)| &started.accesses).any(Access::mutates)
    }
}

impl Ledger {
    pub(crate) fn new(id: SessionId) -> Self {
        let (seen, grants, turn) = Default::default();
        Self {
            state: SessionState::new(id),
            seen,
            grants,
            context: None,
            known_mode: None,
            has_new_dirs: false,
            turn,
        }
    }

    pub(crate) fn apply(&mut self, event: &Event) {
        let turn = &mut self.turn;
        match &event.data {
            EventData::SessionImported(_) => (self.seen, self.grants, self.context) = Default::default(),
            EventData::ContextStarted(started) => self.context = Some((event.seq, started.clone())),
            EventData::SessionUpdated(updated) => self.has_new_dirs |= updated.add_dirs.is_some(),
            EventData::TurnStarted(started) => {
                (self.known_mode, self.has_new_dirs, *turn) =
                    (Some(started.mode), false, Progress::default());
            }
            EventData::TurnWarned(warned) => turn.warnings.push(warned.problem.clone()),
            EventData::TurnInterrupting(_) => turn.interrupting = true,
            EventData::TurnSuspended(_) => turn.suspended = true,
            EventData::TurnResumed(resumed) => {
                turn.suspended = false;
                // A turn that was waiting for a person can't be what killed the daemon.
                if resumed.crashed && self.state.summary.status != SessionStatus::Waiting {
                    turn.crashes += 1;
                    turn.crashes_without_progress += 1;
                }
            }
            EventData::Message(message) => turn.hear(message),
            EventData::ToolDenied(denied) => turn.note_denial(&denied.accesses, denied.needs_mode),
            EventData::ToolStarted(started) => {
                turn.call(&started.call_id)
                    .into_iter()
                    .for_each(|open| open.started = Some((event.seq, started.clone())));
            }
            EventData::ToolFinished(finished) => {
                turn.finish(finished);
                if let Some(seen) = &finished.seen {
                    Arc::make_mut(&mut self.seen).insert(seen.path.clone(), seen.hash.clone());
                }
            }
            EventData::ApprovalRequested(request) => {
                turn.call(&request.call_id)
                    .into_iter()
                    .filter(|open| !open.has_acted())
                    .for_each(|open| open.approval = Some((request.clone(), None)));
            }
            EventData::ApprovalResolved(resolved) => self.resolve(resolved),
            EventData::GrantRevoked(revoked) => {
                self.grants.retain(|grant| grant.to_string() != revoked.subject)
            }
            EventData::QuestionAsked(asked) => {
                turn.call(&asked.call_id)
                    .into_iter()
                    .for_each(|open| open.question = Some((asked.clone(), None)));
            }
            EventData::QuestionAnswered(answered) => {
                let mut questions = turn.calls.iter_mut().filter_map(|open| open.question.as_mut());
                if let Some((_, answer)) =
                    questions.find(|(asked, _)| asked.question_id == answered.question_id)
                {
                    *answer = Some(answered.clone());
                }
            }
            _ => {}
        }
        self.state.apply(event);
    }

    /// What policy is applied to.
    pub(crate) fn situation(&self, containment: Containment) -> Situation {
        Situation {
            mode: self.state.summary.mode,
            grants: self.grants.clone(),
            containment,
            exposure: self.turn.exposure.clone(),
        }
    }

    fn resolve(&mut self, resolved: &ApprovalResolved) {
        let is_it = |request: &ApprovalRequested| request.approval_id == resolved.approval_id;
        let Some(request) = self.state.approvals.iter().map(|pending| &pending.request).find(|it| is_it(it))
        else {
            return;
        };
        let turn = &mut self.turn;
        match turn.calls.iter_mut().filter_map(|open| open.approval.as_mut()).find(|(it, _)| is_it(it)) {
            Some((_, answer)) => *answer = Some(resolved.clone()),
            None => turn.further_answers.push(resolved.clone()),
        }
        if resolved.decision != Decision::Allow {
            return turn.note_denial(&request.accesses, request.needs_mode);
        }
        for subject in request
            .subjects
            .iter()
            .filter_map(|it| it.parse::<Rule>().ok())
            .filter(|_| resolved.scope != Scope::Once)
        {
            turn.exposure.reaffirmed.extend(turn.exposure.outside_content.then(|| subject.clone()));
            self.grants.extend(
                Some(subject).filter(|it| resolved.scope == Scope::Session && !self.grants.contains(it)),
            );
        }
    }
}

impl Progress {
    fn call(&mut self, id: &CallId) -> Option<&mut OpenCall> {
        self.calls.iter_mut().find(|open| open.call.call_id == *id)
    }

    fn hear(&mut self, message: &Message) {
        if message.role != Role::Assistant {
            self.last_word = None;
            return;
        }
        let (stop, is_bare) = (message.stop.unwrap_or(StopReason::End), message.calls.is_empty());
        let count = |count: u32, again: bool| if again { count + 1 } else { 0 };
        self.steps += 1;
        self.usage += message.usage.unwrap_or_default();
        self.crashes_without_progress = 0;
        self.last_word = is_bare.then_some(stop);
        self.empty_replies =
            count(self.empty_replies, is_bare && stop == StopReason::End && message.text.trim().is_empty());
        self.cut_replies = count(self.cut_replies, is_bare && stop == StopReason::Length);
        // The step counts as failing until one of its calls works.
        self.failing_steps += u32::from(!is_bare);
        let open = |(nth, call): (usize, &ToolCall)| {
            let is_cut = stop == StopReason::Length && nth + 1 == message.calls.len();
            OpenCall { call: call.clone(), is_cut, started: None, approval: None, question: None }
        };
        self.calls = message.calls.iter().enumerate().map(open).collect();
    }

    fn finish(&mut self, finished: &ToolFinished) {
        use ToolErrorCode::{CommandFailed, Interrupted, OutcomeUnknown, Timeout};

        let Some(nth) = self.calls.iter().position(|open| open.call.call_id == finished.call_id) else {
            return;
        };
        // A failing test is ordinary work, not a call that the model got wrong.
        let ran =
            matches!(finished.error, None | Some(CommandFailed | Timeout | Interrupted | OutcomeUnknown));
        let open = self.calls.remove(nth);
        self.changed |= open.has_acted() && ran;
        if let Some(source) = finished.source {
            self.take_in(source, open.started.as_ref().map_or(&[], |(_, started)| &started.accesses));
        }
        if ran {
            self.failing_steps = 0;
        }
        if finished.error != Some(OutcomeUnknown) {
            self.crashes_without_progress = 0;
        }
    }

    fn note_denial(&mut self, accesses: &[Access], needs: Option<Mode>) {
        self.change_denied |= accesses.iter().any(Access::mutates);
        self.needs_mode = self.needs_mode.into_iter().chain(needs).reduce(coderd_policy::wider);
    }

    fn take_in(&mut self, source: Source, accesses: &[Access]) {
        self.exposure.outside_content = true;
        self.exposure.untrusted_mcp |= !matches!(source, Source::Web | Source::TrustedMcp);
        // Otherwise a grant for a host would not last from one `curl` to the next.
        for access in accesses.iter().filter(|_| matches!(accesses.first(), Some(Access::Process { .. }))) {
            if let Access::Network { host, .. } = access {
                self.exposure.reaffirmed.extend(Rule::new(RuleKind::Host, host));
            }
        }
    }
}
