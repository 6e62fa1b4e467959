//! The part of the ledger that starts afresh with each turn.

use coderd_config::{Rule, RuleKind};
use coderd_policy::Exposure;
use coderd_protocol::event::*;
use coderd_protocol::{CallId, Problem};

use crate::budget::Spent;
use crate::gates::evidence::Evidence;
use crate::hooks;

/// How far the running turn has come.
#[derive(Default)]
pub(crate) struct TurnProgress {
    /// That of its `turn.started`.
    pub(crate) first_seq: u64,
    pub(crate) steps: u32,
    pub(crate) spent: Spent,
    pub(crate) has_compacted: bool,
    pub(crate) has_reflected: bool,
    pub(crate) has_pictures: bool,
    /// What a guardrail said when it blocked a reply.
    pub(crate) refusal: Option<String>,
    /// The model's latest reply, if nothing has followed it.
    pub(crate) last_stop: Option<StopReason>,
    /// The calls of that reply that have no result yet.
    pub(crate) calls: Vec<OpenCall>,
    /// Each counts replies in a row.
    pub(crate) empty_replies: u32,
    pub(crate) cut_replies: u32,
    pub(crate) failing_steps: u32,
    pub(crate) changed: bool,
    /// The latest call that changed a file, and the source files that any did.
    pub(crate) changing_call: Option<CallId>,
    pub(crate) changed_files: std::collections::BTreeSet<String>,
    pub(crate) change_denied: bool,
    pub(crate) needs_mode: Option<Mode>,
    /// What the user has been told, so that they are told once.
    pub(crate) warnings: Vec<Problem>,
    pub(crate) exposure: Exposure,
    pub(crate) evidence: Evidence,
    pub(crate) hooks: hooks::HookProgress,
    pub(crate) landing: crate::landing::LandingProgress,
    /// How many tasks it has handed out.
    pub(crate) tasks: u32,
    /// The answers to approvals that running commands raised.
    pub(crate) runtime_answers: Vec<ApprovalResolved>,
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
    /// The check that it runs, if it is the daemon's call and not the model's.
    pub(crate) check: Option<Check>,
    /// Its `tool.started`, and the `seq` that names its output.
    pub(crate) started: Option<(u64, ToolStarted)>,
    pub(crate) approval: Option<(ApprovalRequested, Option<ApprovalResolved>)>,
    pub(crate) question: Option<(QuestionAsked, Option<QuestionAnswered>)>,
    /// What the hooks before it said, once they have run.
    pub(crate) hooked: Option<HooksFinished>,
    /// Its subagent, and how far that one's log has been followed.
    pub(crate) task: Option<(TaskStarted, u64)>,
}

impl OpenCall {
    pub(super) fn new(call: ToolCall) -> Self {
        Self {
            call,
            is_cut: false,
            check: None,
            started: None,
            approval: None,
            question: None,
            hooked: None,
            task: None,
        }
    }

    pub(super) fn of_command(id: &CallId, command: &str, timeout: u32) -> Self {
        Self::new(ToolCall::new(
            id,
            "shell",
            serde_json::json!({"command": command, "timeout": timeout}).to_string(),
        ))
    }

    /// Whether it has begun something that must not be done twice.
    pub(crate) fn has_acted(&self) -> bool {
        self.started.iter().flat_map(|(_, started)| &started.accesses).any(Access::mutates)
    }
}

impl TurnProgress {
    pub(crate) fn call(&mut self, id: &CallId) -> Option<&mut OpenCall> {
        self.calls.iter_mut().find(|open| open.call.call_id == *id)
    }

    pub(super) fn apply_message(&mut self, message: &Message) {
        if message.role != Role::Assistant {
            self.last_stop = None;
            return;
        }
        let (stop, is_bare) = (message.stop.unwrap_or(StopReason::End), message.calls.is_empty());
        let count = |count: u32, again: bool| if again { count + 1 } else { 0 };
        self.steps += 1;
        self.crashes_without_progress = 0;
        self.last_stop = is_bare.then_some(stop);
        self.empty_replies =
            count(self.empty_replies, is_bare && stop == StopReason::End && message.text.trim().is_empty());
        self.cut_replies =
            count(self.cut_replies, is_bare && matches!(stop, StopReason::Length | StopReason::ContextFull));
        // The step counts as failing until one of its calls works.
        self.failing_steps += u32::from(!is_bare);
        let open = |(nth, call): (usize, &ToolCall)| {
            let is_cut = stop == StopReason::Length && nth + 1 == message.calls.len();
            OpenCall { is_cut, ..OpenCall::new(call.clone()) }
        };
        self.calls = message.calls.iter().enumerate().map(open).collect();
    }

    pub(super) fn finish(&mut self, finished: &ToolFinished) {
        use ToolErrorCode::{CommandFailed, Interrupted, OutcomeUnknown, Timeout};

        let Some(nth) = self.calls.iter().position(|open| open.call.call_id == finished.call_id) else {
            return;
        };
        // A failing test is ordinary work, not a call that the model got wrong.
        let ran =
            matches!(finished.error, None | Some(CommandFailed | Timeout | Interrupted | OutcomeUnknown));
        let open = self.calls.remove(nth);
        self.changed |= open.has_acted() && ran;
        if open.check.is_none() {
            self.evidence.loops.finished(&open.call, finished);
        }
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

    pub(super) fn note_changes(&mut self, changed: &WorkspaceChanged) {
        if changed.all_changes().next().is_some() {
            self.changing_call = Some(changed.call_id.clone());
        }
        self.changed_files.extend(changed.changes.iter().map(|change| change.path.clone()));
    }

    pub(super) fn note_denial(&mut self, accesses: &[Access], needs: Option<Mode>) {
        self.change_denied |= accesses.iter().any(Access::mutates);
        self.needs_mode = self.needs_mode.into_iter().chain(needs).reduce(coderd_policy::wider);
    }

    /// The least trusted of what it has taken in from outside.
    pub(crate) fn source(&self) -> Option<Source> {
        let Exposure { outside_content, untrusted_mcp, .. } = self.exposure;
        outside_content.then_some(if untrusted_mcp { Source::Mcp } else { Source::Web })
    }

    pub(super) fn take_in(&mut self, source: Source, accesses: &[Access]) {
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
