//! The daemon's fold over a session's log.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use coderd_config::{Rule, RuleKind};
use coderd_policy::{Containment, Situation};
use coderd_protocol::event::{
    ApprovalResolved, ChangedTestFile, Check, Compaction, Decision, EndReason, FailureKind, LandingOutcome,
    Message, Mode, NoteKind, OnAsk, RequirementStatus, Role, Scope, SessionUpdated, SharedBudget,
    TaskStarted, ToolFinished, TurnEnded,
};
use coderd_protocol::{CallId, Event, EventData, SessionId, SessionState, TurnId, text};
use serde::{Deserialize, Serialize};

use crate::context::ContextRange;
use crate::{Seen, TurnProgress, hooks, notes};

const MAX_WARNED: usize = 10_000;
const MAX_NAMED_PATHS: usize = 30;
const MAX_MODELS_TESTS: usize = 8;
const MAX_EARLIER_PROOFS: usize = 5;
/// Longer than Claude's short cache lasts, and shorter than its long one.
const PAUSE_MS: std::ops::Range<u64> = 5 * 60_000..60 * 60_000;

/// All that the daemon knows of a session from its log: what clients see, and what the next decision rests on.
#[derive(Clone, Serialize, Deserialize)]
pub struct SessionFold {
    /// The part that clients fold too.
    pub state: SessionState,
    /// The part that starts afresh with each turn.
    pub turn: TurnProgress,
    pub context_range: ContextRange,
    /// Each file as the model last saw it.
    pub seen: Arc<HashMap<String, Seen>>,
    /// The files among those that were read since the model's latest reply, whose text it has yet to be sent.
    pub just_read: Vec<String>,
    /// The grants that last for this session.
    pub grants: Vec<Rule>,
    /// The id of every call that the model has made. None is used twice.
    pub call_ids: HashSet<CallId>,
    /// The `seq` and turn of each message of the user's that is in the conversation.
    pub requests: Vec<(u64, Option<TurnId>)>,
    /// The `seq` at which a turn last ended as done. User messages after it are unfinished work, which compaction must keep.
    pub last_done_seq: u64,
    /// The `seq` of each message of the user's that neither a hook nor the model has seen.
    pub(crate) unhooked_prompts: Vec<u64>,
    /// The files of instructions that have been added to this context since it began.
    pub late_instructions: HashSet<String>,
    /// What the user is to hear of their worktree's set-up.
    pub setup_failure: Option<String>,
    /// The warnings that the session has had.
    pub warned: HashSet<String>,
    /// The jobs that the model has started, and whose end it has not been told of, each with its command.
    pub jobs: BTreeMap<u64, String>,
    /// Whether the conversation has its briefing.
    pub is_briefed: bool,
    /// The pinned files that the model has yet to be shown.
    pub unshown_pins: Vec<String>,
    /// The mode that the model was last told of.
    pub known_mode: Option<Mode>,
    /// What the model is to be told before its next request.
    pub pending_notes: Vec<String>,
    /// The end of the latest turn that has a proof or a receipt.
    pub last_proven: Option<TurnEnded>,
    /// The few before that, the latest last. After an undo one of them may hold again.
    pub earlier_proven: Vec<Arc<TurnEnded>>,
    /// The `seq` at which its work last landed.
    pub landed_seq: u64,
    /// The `seq` at which its changes were last undone.
    pub undone_seq: u64,
    /// The checks that the user has named for the session.
    pub named_checks: Vec<Check>,
    /// The latest test commands that the model has run.
    pub models_tests: Vec<Check>,
    /// The changed tests that the user has accepted.
    pub accepted_tests: Vec<ChangedTestFile>,
    /// Whether it has a goal that no reviewer has found met.
    pub(crate) has_open_goal: bool,
    /// The `seq` at which its worktree's set-up ended.
    pub set_up_seq: u64,
    /// The time up to which the model has been told of other sessions' changes to files.
    pub foreign_changes_told_at: u64,
    /// The report of the latest turn that had one.
    pub last_report: String,
    /// The commit that its latest landing was proven against, if that stood in for the target.
    pub stand_in: Option<String>,
    /// The budgets that its latest turn shared with others.
    pub last_budgets: Vec<SharedBudget>,
    /// The addresses of models that have answered it, if only with an error.
    pub answered: HashSet<String>,
    /// Whether minutes have ever passed between two replies, so that a short-lived prompt cache was lost.
    has_paused: bool,
    last_reply_at: Option<u64>,
    /// The time of the latest message or result for the model.
    last_input_at: u64,
}

impl SessionFold {
    /// The fold of an empty log.
    pub fn new(id: SessionId) -> Self {
        Self {
            state: SessionState::new(id),
            turn: TurnProgress::default(),
            context_range: ContextRange::default(),
            seen: Arc::default(),
            just_read: Vec::new(),
            grants: Vec::new(),
            call_ids: HashSet::new(),
            requests: Vec::new(),
            last_done_seq: 0,
            unhooked_prompts: Vec::new(),
            late_instructions: HashSet::new(),
            setup_failure: None,
            warned: HashSet::new(),
            jobs: BTreeMap::new(),
            is_briefed: false,
            unshown_pins: Vec::new(),
            known_mode: None,
            pending_notes: Vec::new(),
            last_proven: None,
            earlier_proven: Vec::new(),
            landed_seq: 0,
            undone_seq: 0,
            named_checks: Vec::new(),
            models_tests: Vec::new(),
            accepted_tests: Vec::new(),
            has_open_goal: false,
            set_up_seq: 0,
            foreign_changes_told_at: 0,
            last_report: String::new(),
            stand_in: None,
            last_budgets: Vec::new(),
            answered: HashSet::new(),
            has_paused: false,
            last_reply_at: None,
            last_input_at: 0,
        }
    }

    /// The `seq` that the next event will have.
    pub fn next_seq(&self) -> u64 {
        self.state.summary.head + 1
    }

    /// Whether its mode lets any command run.
    pub(crate) fn may_run_commands(&self) -> bool {
        self.state.summary.mode != Mode::Plan
    }

    /// What policy is applied to.
    pub fn situation(&self, containment: Containment) -> Situation {
        let exposure = self.turn.exposure.clone();
        Situation { mode: self.state.summary.mode, grants: self.grants.clone(), containment, exposure }
    }

    /// The subagents' tasks whose calls are open.
    pub fn open_tasks(&self) -> Vec<TaskStarted> {
        self.turn.calls.iter().filter_map(|open| Some(open.task.as_ref()?.0.clone())).collect()
    }

    /// Folds the next event of the log. `state` goes last, so the other parts see it as it was before the event.
    pub fn apply(&mut self, event: &Event) {
        self.apply_to_session(event);
        self.apply_to_times(event);
        self.apply_to_provider(event);
        self.turn.apply(event, &self.state);
        hooks::apply(self, event);
        self.context_range.apply(event);
        self.state.apply(event);
        if let EventData::TurnQueued(queued) = &event.data {
            self.last_budgets = queued.budgets.clone().unwrap_or_default();
        }
        if matches!(event.data, EventData::TurnEnded(_)) && !self.state.reply.is_empty() {
            self.last_report.clone_from(&self.state.reply);
        }
    }

    /// Whether minutes are likely to pass between its requests: it waits for a person's consent, or they have before.
    pub fn expects_pauses(&self) -> bool {
        let may_wait = self.state.running.as_ref().is_some_and(|turn| turn.request.on_ask == OnAsk::Wait);
        self.has_paused || (may_wait && ![Mode::Auto, Mode::Full].contains(&self.state.summary.mode))
    }

    fn apply_to_provider(&mut self, event: &Event) {
        match &event.data {
            EventData::Message(message) if message.role == Role::Assistant => {
                let before = self.last_reply_at.replace(event.at);
                self.has_paused |= before.is_some_and(|at| PAUSE_MS.contains(&event.at.saturating_sub(at)));
            }
            EventData::ModelRetrying(retry) if retry.kind != Some(FailureKind::Unreachable) => {}
            _ => return,
        }
        if let Some(address) = self.context_range.started.as_ref().and_then(|it| it.model.base_url.as_ref())
            && !self.answered.contains(address)
        {
            self.answered.insert(address.clone());
        }
    }

    /// The daemon looks for other sessions' changes just before each request, and logs a note only if it finds any.
    fn apply_to_times(&mut self, event: &Event) {
        match &event.data {
            EventData::Message(message) if message.role == Role::Assistant => {
                self.foreign_changes_told_at = self.last_input_at
            }
            EventData::Message(message) => {
                self.last_input_at = event.at;
                if message.note_kind == Some(NoteKind::ForeignChanges) {
                    self.foreign_changes_told_at = event.at;
                }
            }
            EventData::ToolFinished(_) => self.last_input_at = event.at,
            _ => {}
        }
    }

    fn apply_to_session(&mut self, event: &Event) {
        match &event.data {
            EventData::SessionCreated(created) => {
                self.grants = created.grants.iter().filter_map(|grant| grant.parse().ok()).collect();
            }
            // What was read, granted or checked on another machine says nothing of this one.
            EventData::SessionImported(_) => {
                self.seen = Arc::default();
                self.grants.clear();
                self.last_proven = None;
                self.earlier_proven.clear();
                self.named_checks.clear();
                self.models_tests.clear();
                self.unshown_pins.clear();
            }
            EventData::SessionMoved(moved) => {
                for folder in self
                    .named_checks
                    .iter_mut()
                    .chain(&mut self.models_tests)
                    .filter_map(|it| it.cwd.as_mut())
                {
                    moved.update(folder);
                }
                self.seen = Arc::default();
                self.pending_notes
                    .push(format!("The project has been moved from {} to {}.", moved.from, moved.to));
            }
            EventData::SessionUpdated(updated) => self.apply_update(updated),
            EventData::SessionRewound(rewound) => self.apply_rewind(rewound.from),
            EventData::TurnQueued(queued) if queued.landing.is_some() && queued.verifies => {
                self.stand_in = queued.landing.as_ref().and_then(|landing| landing.onto.clone());
            }
            EventData::TurnQueued(queued) if queued.has_named_checks.is_some() && queued.has_model() => {
                self.named_checks =
                    if queued.has_named_checks == Some(true) { queued.checks.clone() } else { Vec::new() };
            }
            EventData::TurnStarted(started) => {
                self.known_mode = Some(started.mode);
                self.pending_notes.clear();
            }
            EventData::TurnEnded(ended) => {
                self.apply_verdict(ended, event.seq);
                let had_a_request = self.requests.last().is_some_and(|(_, turn)| *turn == event.turn_id);
                if ended.reason == EndReason::Done && had_a_request {
                    self.last_done_seq = event.seq;
                }
            }
            EventData::TurnWarned(warned) if self.warned.len() < MAX_WARNED => {
                self.warned.insert(warned.problem.message.clone());
            }
            EventData::Message(message) => self.apply_message(message, event),
            EventData::ToolFinished(finished) => self.apply_result(finished),
            EventData::LandingFinished(it) if it.outcome == LandingOutcome::Landed => {
                self.landed_seq = event.seq
            }
            EventData::JobEnded(ended) => drop(self.jobs.remove(&ended.job_id)),
            EventData::ApprovalResolved(resolved) => self.apply_grants(resolved),
            EventData::GrantRevoked(revoked) => {
                self.grants.retain(|grant| grant.to_string() != revoked.subject)
            }
            EventData::ToolStarted(started) => {
                for test in started.tests.iter().flatten() {
                    self.models_tests.retain(|it| it != test);
                    self.models_tests.insert(0, test.clone());
                }
                self.models_tests.truncate(MAX_MODELS_TESTS);
            }
            EventData::UndoFinished(finished) if finished.applied => {
                self.undone_seq = event.seq;
                self.apply_undo()
            }
            EventData::InstructionsLoaded(loaded) => {
                self.late_instructions.extend(loaded.paths.iter().cloned())
            }
            // The notes that held them are gone, unless only results were cut.
            EventData::ContextCompacted(compacted) if compacted.method != Compaction::Elided => {
                self.late_instructions.clear();
                self.is_briefed = false;
            }
            _ => {}
        }
    }

    fn apply_update(&mut self, updated: &SessionUpdated) {
        if let Some(folders) = &updated.add_dirs {
            self.pending_notes.push(format!("Also in the workspace: {}", folders.join(", ")));
        }
        // Between turns, the next one tells the model of its own mode.
        if let Some(mode) = updated.mode
            && self.state.running.is_some()
        {
            self.pending_notes.extend(notes::mode_change(self.known_mode, mode));
            self.known_mode = Some(mode);
        }
        if let Some(goal) = &updated.goal {
            self.has_open_goal = !goal.is_empty();
            self.pending_notes.push(notes::goal(goal));
        }
        if let Some(line) = &updated.remembered {
            self.pending_notes.push(format!("The user added to the project's instructions: {line}"));
        }
        if let Some(pins) = &updated.pins {
            let is_unshown =
                |pin: &&String| self.unshown_pins.contains(pin) || !self.state.pins.contains(pin);
            self.unshown_pins = pins.iter().filter(is_unshown).cloned().collect();
        }
    }

    /// `from` is the first `seq` that leaves the conversation.
    fn apply_rewind(&mut self, from: u64) {
        self.seen = Arc::default();
        self.known_mode = None;
        self.is_briefed &= self.requests.first().is_some_and(|(seq, _)| *seq < from);
        self.requests.retain(|(seq, _)| *seq < from);
        self.late_instructions.clear();
        self.unshown_pins.clone_from(&self.state.pins);
        let note = "The user rewound the conversation to here. Files may differ from what you last saw.";
        self.pending_notes.push(note.to_owned());
        if !self.state.goal.is_empty() {
            self.pending_notes.push(notes::goal(&self.state.goal));
        }
    }

    fn apply_message(&mut self, message: &Message, event: &Event) {
        match message.role {
            Role::User => self.requests.push((event.seq, event.turn_id.clone())),
            Role::Assistant => self.just_read.clear(),
            _ => {}
        }
        match message.note_kind {
            Some(NoteKind::Pending) => self.pending_notes.clear(),
            Some(NoteKind::Pins) => self.unshown_pins.clear(),
            Some(NoteKind::Briefing) => self.is_briefed = true,
            _ => {}
        }
        self.call_ids.extend(message.calls.iter().map(|call| call.call_id.clone()));
    }

    fn apply_result(&mut self, finished: &ToolFinished) {
        if let Some(job) = finished.job_id {
            let call = self.turn.calls.iter().find(|open| open.call.call_id == finished.call_id);
            let command = call.and_then(|open| Some(text::one_line(&open.started.as_ref()?.1.title, 80)));
            self.jobs.insert(job, command.unwrap_or_default());
        }
        for shown in finished.seen.iter().chain(finished.also_seen.iter().flatten()) {
            let is_now_whole =
                Arc::make_mut(&mut self.seen).entry(shown.path.clone()).or_default().add(shown);
            if is_now_whole && finished.diff.is_none() {
                self.just_read.push(shown.path.clone());
            }
        }
        // The model hears of a command that the user ran, and of a set-up only if that failed.
        let Some(running) = &self.state.running else { return };
        let Some(command) = &running.request.command else { return };
        let output = notes::quoted(&finished.output);
        if !running.request.is_setup {
            self.pending_notes.push(format!("The user ran `{command}`. Its output:\n{output}"));
            self.setup_failure = None;
        } else if finished.error.is_some() {
            self.pending_notes
                .push(format!("The worktree's set-up failed: `{command}`. Its output:\n{output}"));
            let ending = text::one_line(text::tail(&finished.output, 400), 400);
            self.setup_failure = Some(format!("The worktree's set-up failed: {ending}"));
        }
    }

    fn apply_grants(&mut self, resolved: &ApprovalResolved) {
        let Some(request) = crate::turn::request_of(resolved, &self.state) else { return };
        if resolved.decision != Decision::Allow {
            return;
        }
        for subject in request.subjects.iter().filter_map(|subject| subject.parse::<Rule>().ok()) {
            // A person is asked once in a session about each file or folder that can't be kept.
            let scope = match resolved.scope {
                Scope::Once if subject.kind == RuleKind::Irreversible => Scope::Session,
                Scope::Once => continue,
                scope => scope,
            };
            if self.turn.exposure.outside_content {
                self.turn.exposure.reaffirmed.push(subject.clone());
            }
            if scope == Scope::Session && !self.grants.contains(&subject) {
                self.grants.push(subject);
            }
        }
    }

    fn apply_verdict(&mut self, ended: &TurnEnded, seq: u64) {
        let Some(running) = &self.state.running else { return };
        let request = &running.request;
        if request.is_setup {
            self.set_up_seq = seq;
        }
        if ended.proof.is_some() || !ended.summary.receipts.is_empty() {
            self.earlier_proven.extend(self.last_proven.replace(ended.clone()).map(Arc::new));
            self.earlier_proven.drain(..self.earlier_proven.len().saturating_sub(MAX_EARLIER_PROOFS));
        }
        if let Some(proof) = &ended.proof
            && request.proof.as_ref().is_some_and(|it| it.allow_test_changes)
        {
            self.accepted_tests.clone_from(&proof.test_files);
        }
        let mut met = ended.review.iter().flat_map(|it| it.criteria(RequirementStatus::Met));
        if ended.reason == EndReason::Done && met.any(|it| it.text == self.state.goal) {
            self.has_open_goal = false;
        }
    }

    /// An undo during a turn is the model's own, and counts as its change. One between turns is the user's.
    fn apply_undo(&mut self) {
        let Some(undo) = &self.state.undoing else { return };
        if self.state.running.is_some() {
            for change in &undo.changes {
                self.turn.evidence.record(change);
            }
            return;
        }
        let paths: Vec<_> =
            undo.changes.iter().take(MAX_NAMED_PATHS).map(|change| change.path.as_str()).collect();
        let verb = if undo.redoes.is_some() { "brought back" } else { "undid" };
        self.pending_notes.push(format!(
            "The user {verb} changes of yours, to these paths among others: {}. Read them again before you rely on them.",
            paths.join(", ")
        ));
    }
}
