//! The agent's own fold over a log: what clients see, and what the next decision rests on.

mod progress;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use coderd_config::{Rule, RuleKind};
use coderd_policy::{Containment, Situation};
use coderd_protocol::event::{
    ApprovalRequested, ApprovalResolved, Check, CheckOutcome, Decision, Mode, Receipt, Role, Scope,
};
use coderd_protocol::{CallId, Event, EventData, SessionId, SessionState, SessionStatus, TurnId};
use coderd_tools::Seen;

pub(crate) use self::progress::{OpenCall, TurnProgress};
use crate::context::{ContextRange, pins};
use crate::prompt;

const CHECK_TIMEOUT_SECS: u32 = 600;
const COMMAND_TIMEOUT_SECS: u32 = 3600;
const MAX_WARNED: usize = 10_000;

pub(crate) struct SessionFold {
    pub(crate) state: SessionState,
    /// Each file as the model last saw it.
    pub(crate) seen: Arc<HashMap<String, Seen>>,
    /// The files among those that were read since the model's latest reply, whose text it has yet to be sent.
    pub(crate) just_read: Vec<String>,
    pub(crate) grants: Vec<Rule>,
    pub(crate) context_range: ContextRange,
    /// The id of every call that the model has made. None is used twice.
    pub(crate) call_ids: HashSet<CallId>,
    /// The `seq` and turn of each message of the user's that is in the conversation.
    pub(crate) requests: Vec<(u64, Option<TurnId>)>,
    /// Those before this `seq` have been seen through. Later ones belong to turns that stopped early, or to this one.
    pub(crate) last_done_seq: u64,
    /// The `seq` of each message of the user's that neither a hook nor the model has seen.
    pub(crate) unhooked_prompts: Vec<u64>,
    /// The files of instructions that have been added to this context since it began.
    pub(crate) late_instructions: HashSet<String>,
    /// What the user is to hear of their worktree's set-up.
    pub(crate) setup_failure: Option<String>,
    /// The warnings that the session has had.
    pub(crate) warned: HashSet<String>,
    /// The pinned files that the model has yet to be shown.
    pub(crate) unshown_pins: Vec<String>,
    /// The mode of the latest turn, which is what the model takes the mode to be.
    pub(crate) known_mode: Option<Mode>,
    /// What the model is to be told before its next request.
    pub(crate) pending_notes: Vec<String>,
    /// The receipts of the latest turn that has any, and the checks of the latest that has those.
    pub(crate) receipts: Vec<Receipt>,
    pub(crate) checks: Vec<Check>,
    /// The commands whose latest run failed: now, and before this turn changed any code.
    failing: HashSet<String>,
    pub(crate) failing_at_start: HashSet<String>,
    pub(crate) turn: TurnProgress,
}

impl SessionFold {
    pub(crate) fn new(id: SessionId) -> Self {
        let (seen, grants, context_range, call_ids, requests, unshown_pins, known_mode, turn) =
            Default::default();
        let (pending_notes, receipts, checks, failing, failing_at_start) = Default::default();
        let (unhooked_prompts, late_instructions, warned, setup_failure) = Default::default();
        Self {
            state: SessionState::new(id),
            last_done_seq: 0,
            unhooked_prompts,
            late_instructions,
            warned,
            setup_failure,
            seen,
            just_read: Vec::new(),
            grants,
            context_range,
            call_ids,
            requests,
            unshown_pins,
            known_mode,
            pending_notes,
            receipts,
            checks,
            failing,
            failing_at_start,
            turn,
        }
    }

    pub(crate) fn apply(&mut self, event: &Event) {
        let turn = &mut self.turn;
        match &event.data {
            EventData::SessionImported(_) => (self.seen, self.grants) = Default::default(),
            EventData::SessionMoved(moved) => {
                self.seen = Arc::default();
                self.pending_notes
                    .push(format!("The project has been moved from {} to {}.", moved.from, moved.to));
            }
            EventData::SessionUpdated(updated) => {
                self.pending_notes.extend(
                    updated
                        .add_dirs
                        .as_ref()
                        .map(|dirs| format!("Also in the workspace: {}", dirs.join(", "))),
                );
                if let Some(mode) = updated.mode.filter(|_| self.state.running.is_some()) {
                    self.pending_notes.extend(prompt::mode_change(self.known_mode.replace(mode), mode));
                }
            }
            EventData::TurnStarted(started) => {
                (self.known_mode, self.pending_notes, *turn) =
                    (Some(started.mode), Vec::new(), TurnProgress::default());
                turn.first_seq = event.seq;
                self.failing_at_start.clone_from(&self.failing);
                self.state
                    .queue
                    .front()
                    .and_then(|it| it.request.exposure)
                    .into_iter()
                    .for_each(|it| turn.take_in(it, &[]));
            }
            EventData::SessionCreated(created) => {
                self.grants = created.grants.iter().filter_map(|it| it.parse().ok()).collect()
            }
            EventData::TaskStarted(started) => {
                turn.tasks += 1;
                turn.call(&started.call_id)
                    .into_iter()
                    .for_each(|open| open.task = Some((started.clone(), started.after)));
            }
            EventData::TaskFollowed(followed) => {
                turn.call(&followed.call_id)
                    .and_then(|open| open.task.as_mut())
                    .into_iter()
                    .for_each(|it| it.1 = followed.through);
                (turn.changed, turn.change_denied) = (
                    turn.changed | turn.evidence.has_changes(),
                    turn.change_denied | followed.needs_mode.is_some(),
                );
                turn.note_denial(&[], followed.needs_mode);
            }
            EventData::TurnWarned(warned) => {
                self.warned.extend((self.warned.len() < MAX_WARNED).then(|| warned.problem.message.clone()));
                turn.warnings.push(warned.problem.clone());
            }
            EventData::MemoryProposed(_) => turn.has_reflected = true,
            EventData::GuardrailDecided(it) if it.on == coderd_protocol::event::Screened::Reply => {
                turn.refusal.clone_from(&it.message)
            }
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
            EventData::Message(message) => {
                self.pending_notes.retain(|text| message.role != Role::Note || !message.text.contains(text));
                if message.role == Role::Assistant {
                    self.just_read.clear();
                }
                turn.apply_message(message);
            }
            EventData::CommandQueued(queued) => {
                turn.calls.push(OpenCall::of_command(&queued.call_id, &queued.command, COMMAND_TIMEOUT_SECS));
            }
            EventData::ToolDenied(denied) => turn.note_denial(&denied.accesses, denied.needs_mode),
            EventData::ToolStarted(started) => {
                turn.call(&started.call_id)
                    .into_iter()
                    .for_each(|open| open.started = Some((event.seq, started.clone())));
            }
            EventData::ToolFinished(finished) => {
                turn.finish(finished);
                if let Some(request) = self.state.running.as_ref().map(|it| &it.request)
                    && let Some(command) =
                        request.command.as_ref().filter(|_| !request.is_setup || finished.error.is_some())
                {
                    let (what, output) = (
                        if request.is_setup { "The worktree's set-up failed:" } else { "The user ran" },
                        prompt::quoted(&finished.output),
                    );
                    self.pending_notes.push(format!("{what} `{command}`. Its output:\n{output}"));
                    self.setup_failure = request.is_setup.then(|| {
                        format!(
                            "{what} {}",
                            coderd_protocol::text::one_line(
                                coderd_protocol::text::tail(&finished.output, 400),
                                400
                            )
                        )
                    });
                }
                for seen in finished.seen.iter().chain(finished.also_seen.iter().flatten()) {
                    let is_news =
                        Arc::make_mut(&mut self.seen).entry(seen.path.clone()).or_default().add(seen);
                    if is_news && finished.diff.is_none() {
                        self.just_read.push(seen.path.clone());
                    }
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
        self.follow_proof(event);
        self.follow_hooks(event);
        self.turn.landing.apply(&event.data);
        self.follow_context(event);
        self.context_range.apply(event);
        self.turn.spent.apply(event, &self.state.summary);
        self.turn.evidence.apply(event, &self.state);
        self.state.apply(event);
    }

    fn follow_context(&mut self, event: &Event) {
        match &event.data {
            EventData::SessionImported(_) => self.unshown_pins.clear(),
            EventData::SessionUpdated(updated) => {
                self.pending_notes.extend(updated.goal.as_deref().map(prompt::goal));
                self.pending_notes.extend(
                    updated
                        .remembered
                        .as_ref()
                        .map(|line| format!("The user added to the project's instructions: {line}")),
                );
                if let Some(pins) = &updated.pins {
                    let is_unshown =
                        |pin: &&String| self.unshown_pins.contains(pin) || !self.state.pins.contains(pin);
                    self.unshown_pins = pins.iter().filter(is_unshown).cloned().collect();
                }
            }
            EventData::Message(message) => {
                self.call_ids.extend(message.calls.iter().map(|call| call.call_id.clone()));
                self.requests
                    .extend((message.role == Role::User).then(|| (event.seq, event.turn_id.clone())));
                self.turn.has_pictures |= message.images.is_some();
                if message.role == Role::Note
                    && message.text.strip_prefix("<note>").is_some_and(|text| text.starts_with(pins::HEADING))
                {
                    self.unshown_pins.clear();
                }
            }
            EventData::WorkspaceChanged(changed) => self.turn.note_changes(changed),
            EventData::ToolFinished(finished) => self.turn.has_pictures |= finished.image.is_some(),
            EventData::InstructionsLoaded(loaded) => {
                self.late_instructions.extend(loaded.paths.iter().cloned())
            }
            EventData::ContextCompacted(compacted) => {
                self.turn.has_compacted = true;
                self.late_instructions
                    .retain(|_| compacted.method == coderd_protocol::event::Compaction::Elided);
            }
            EventData::TurnEnded(ended)
                if ended.reason == coderd_protocol::event::EndReason::Done
                    && self.requests.last().is_some_and(|it| it.1 == event.turn_id) =>
            {
                self.last_done_seq = event.seq
            }
            EventData::SessionRewound(rewound) => {
                self.requests.retain(|(seq, _)| *seq < rewound.from);
                self.late_instructions.clear();
                self.unshown_pins.clone_from(&self.state.pins);
                self.pending_notes
                    .extend((!self.state.goal.is_empty()).then(|| prompt::goal(&self.state.goal)));
            }
            _ => {}
        }
    }

    fn follow_proof(&mut self, event: &Event) {
        let turn = &mut self.turn;
        match &event.data {
            EventData::SessionImported(_) => (self.receipts, self.checks, self.failing) = Default::default(),
            EventData::TurnQueued(queued) if !queued.checks.is_empty() && queued.landing.is_none() => {
                self.checks.clone_from(&queued.checks)
            }
            EventData::TurnEnded(ended) if !ended.summary.receipts.is_empty() => {
                self.receipts.clone_from(&ended.summary.receipts)
            }
            EventData::CheckQueued(queued) => {
                let timeout = queued.check.timeout_secs.unwrap_or(CHECK_TIMEOUT_SECS);
                let open = OpenCall::of_command(&queued.call_id, &queued.check.command, timeout);
                turn.calls.push(OpenCall { check: Some(queued.check.clone()), ..open });
            }
            EventData::Receipt(receipt) => {
                self.failing
                    .retain(|command| *command != receipt.command || receipt.outcome != CheckOutcome::Passed);
                self.failing
                    .extend((receipt.outcome == CheckOutcome::Failed).then(|| receipt.command.clone()));
                if turn.evidence.code().next().is_none() {
                    self.failing_at_start.clone_from(&self.failing);
                }
            }
            EventData::UndoFinished(finished) => {
                match self.state.undoing.as_ref().filter(|_| finished.applied) {
                    Some(undo) if self.state.running.is_some() => {
                        undo.changes.iter().for_each(|change| turn.evidence.record(change, None))
                    }
                    Some(undo) => {
                        let paths: Vec<_> =
                            undo.changes.iter().take(30).map(|change| change.path.as_str()).collect();
                        let verb = if undo.redoes.is_some() { "brought back" } else { "undid" };
                        self.pending_notes.push(format!("The user {verb} changes of yours, to these paths among others: {}. Read them again before you rely on them.", paths.join(", ")));
                    }
                    None => {}
                }
            }
            EventData::SessionRewound(_) => {
                (self.seen, self.known_mode) = Default::default();
                self.pending_notes.push(
                    "The user rewound the conversation to here. Files may differ from what you last saw."
                        .to_owned(),
                );
            }
            _ => {}
        }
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
            None => turn.runtime_answers.push(resolved.clone()),
        }
        if resolved.decision != Decision::Allow {
            return turn.note_denial(&request.accesses, request.needs_mode);
        }
        for subject in request.subjects.iter().filter_map(|it| it.parse::<Rule>().ok()) {
            // A person is asked once in a session about each file or folder that can't be kept.
            let is_lasting = subject.kind == RuleKind::Irreversible && resolved.scope == Scope::Once;
            let scope = if is_lasting { Scope::Session } else { resolved.scope };
            if scope == Scope::Once {
                continue;
            }
            turn.exposure.reaffirmed.extend(turn.exposure.outside_content.then(|| subject.clone()));
            self.grants
                .extend(Some(subject).filter(|it| scope == Scope::Session && !self.grants.contains(it)));
        }
    }
}
