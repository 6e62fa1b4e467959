//! From a plan to the events that start it, refuse it or ask about it; and the act itself, on the record.

use std::sync::Arc;
use std::time::Instant;

use coderd_exec::Shell;
use coderd_policy::{Containment, Judgement};
use coderd_protocol::event::{
    Access, Answerer, Chooser, Keeping, OnAsk, QuestionAnswered, QuestionAsked, Ruling, ToolDenied,
    ToolErrorCode, ToolStarted, TurnQueued, Verdict,
};
use coderd_protocol::{CallId, Problem, text};
use coderd_store::Durability;
use coderd_tools::{Action, Asking, Context, Failure, Handle, Outcome, Plan, Prepared};

use coderd_engine::OpenCall;
use coderd_engine::hooks;

use crate::approval::{self, Request};
use crate::batch::Batch;
use crate::outcomes::finish;
use crate::recorder::{Method, Recorder};
use crate::recording::{Call, Recorded, Recording, changed_files};
use coderd_access::{SessionConfig, SessionSandbox};
use coderd_engine::SessionFold;
use coderd_hooks::{HookInput, HookOutput, Hooks};
use coderd_tools::unblock;

pub(super) const MAX_TITLE_BYTES: usize = 2000;

/// Turns plans into the events that start, refuse or ask about them.
pub(super) struct Admission<'a> {
    pub(super) context: &'a Context,
    pub(super) config: &'a SessionConfig,
    pub(super) fold: &'a SessionFold,
    pub(super) request: &'a TurnQueued,
    /// For the one call that may change files.
    pub(super) keeping: Option<Keeping>,
    pub(super) batch: &'a mut Batch,
}

/// A call that may run now.
pub(super) struct Admitted {
    pub(super) call_id: CallId,
    pub(super) name: String,
    /// The `seq` of its start.
    pub(super) id: u64,
    pub(super) action: Action,
}

impl Admission<'_> {
    pub(super) fn admit(&mut self, open: OpenCall, plan: Result<Prepared, Failure>) -> Option<Admitted> {
        let call_id = &open.call.call_id;
        let objection = open.hooked.as_ref().and_then(|it| it.blocked.as_ref());
        let (name, action) = match plan {
            Ok(Prepared { name, plan: Plan::Act(action) }) => (name, action),
            _ if let Some(why) = objection => {
                return self.fail(call_id, denial(&format!("a hook blocks it: {why}")));
            }
            Ok(Prepared { name, plan: Plan::Ask(asking) }) => {
                let Ruling { verdict, reason, .. } =
                    self.context.policy.judge(&self.context.situation, &name, &[], None).ruling;
                return if verdict == Verdict::Deny {
                    self.fail(call_id, denial(&reason))
                } else {
                    self.ask(&open, asking)
                };
            }
            Ok(Prepared { plan: Plan::Undo(..) | Plan::Recall(_) | Plan::Delegate(_), .. }) => {
                return self.fail(call_id, denial("it must be the only call that runs"));
            }
            Err(failure) => {
                let outcome =
                    Outcome { is_failed_change: coderd_tools::edits_files(&open.call), ..failure.into() };
                finish(self.batch, call_id, outcome, None);
                return None;
            }
        };
        // An approval covers what was shown. A link that has changed since leads to a new one.
        let is_approved = open.task.is_some()
            || matches!(&open.approval, Some((request, Some(_))) if request.accesses == action.accesses);
        let title = text::head(&action.title, MAX_TITLE_BYTES).to_owned();
        let judgement = judge(self.context, &open, &name, &action);
        // Whoever asks for checks or a command to be run has approved them, as far as a mode could. Nobody has seen a
        // reviewer's command, so that needs a sandbox too.
        let is_reviewers = open.check.as_ref().is_some_and(|it| it.chosen_by == Chooser::Reviewer);
        let is_contained = matches!(self.context.situation.containment, Containment::Enforced { .. });
        let is_asked_for = !self.request.has_model() && (!is_reviewers || is_contained);
        match judgement.ruling.verdict {
            Verdict::Ask if !(is_approved || (is_asked_for && judgement.needs.is_some())) => {
                let request =
                    Request { call_id, tool: &name, title, accesses: action.accesses, diff: action.diff };
                approval::request(
                    self.fold,
                    self.batch,
                    self.config,
                    self.request.on_ask,
                    request,
                    judgement,
                );
                None
            }
            Verdict::Allow | Verdict::Ask => {
                if action.accesses.iter().any(Access::mutates) {
                    self.batch.durability = Durability::Synced;
                }
                let id = self.batch.next_seq(self.fold);
                self.batch.push(
                    ToolStarted::new(call_id, &name, title, action.accesses.clone())
                        .is_check(action.is_check)
                        .tests(if action.tests.is_empty() { None } else { Some(action.tests.clone()) })
                        .keeping(self.keeping)
                        .rulings(judgement.rulings),
                );
                Some(Admitted { call_id: open.call.call_id, name, id, action })
            }
            _ => {
                let failure = denial(&judgement.ruling.reason);
                let denied = ToolDenied::new(call_id, name, title, action.accesses, judgement.ruling.reason);
                self.batch.push(denied.rulings(judgement.rulings).needs_mode(judgement.needs));
                self.fail(call_id, failure)
            }
        }
    }

    fn ask<T>(&mut self, open: &OpenCall, asking: Asking) -> Option<T> {
        let Asking { questions, is_handoff, timeout_secs } = asking;
        if let Some((_, Some(reply))) = &open.question {
            finish(self.batch, &open.call.call_id, coderd_tools::answered(&questions, reply), None);
            return None;
        }
        let id = self.batch.next_id(self.fold);
        let expires_at = timeout_secs.map(|seconds| self.batch.at + u64::from(seconds) * 1000);
        let asked = QuestionAsked::new(id.as_str(), &open.call.call_id, questions);
        self.batch.push(asked.is_handoff(is_handoff).expires_at(expires_at));
        if self.request.on_ask == OnAsk::Deny {
            self.batch.push(QuestionAnswered::new(id, Answerer::Nobody));
        }
        None
    }

    fn fail<T>(&mut self, call_id: &CallId, failure: Failure) -> Option<T> {
        finish(self.batch, call_id, failure.into(), None);
        None
    }
}

/// What policy says of a call, and then the hooks that have seen it.
pub(super) fn judge(context: &Context, open: &OpenCall, name: &str, action: &Action) -> Judgement {
    let mut judgement = context.judge(name, action);
    for answer in open.hooked.iter().chain(&open.hooked_request) {
        hooks::overrule(&mut judgement, answer);
    }
    judgement
}

fn denial(reason: &str) -> Failure {
    Failure::new(ToolErrorCode::Denied, format!("Denied: {}.", reason.trim_end_matches('.')))
}

/// What a call that may change files is recorded with.
#[derive(Clone)]
pub(super) struct Readied {
    pub(super) recorder: Arc<Recorder>,
    pub(super) method: Method,
    /// Whether the user gave the command.
    pub(super) is_users_own: bool,
}

/// A call that has run.
pub(super) struct Acted {
    pub(super) call_id: CallId,
    pub(super) id: u64,
    pub(super) title: String,
    pub(super) outcome: Outcome,
    pub(super) duration_ms: u64,
    pub(super) recorded: Option<Ended>,
    /// What the hooks after it said.
    pub(super) hooked: Vec<HookOutput>,
    /// What the user must hear of it.
    pub(super) warnings: Vec<Problem>,
}

/// The recording of a call that has run.
pub(super) struct Ended {
    pub(super) recording: Arc<Recording>,
    pub(super) recorded: Recorded,
    /// Whether it has left processes running.
    pub(super) goes_on: bool,
}

impl Admitted {
    /// `readied` is there for a call that may change files, and `sandbox` for one that a sandbox holds.
    pub(super) async fn act(
        self,
        mut handle: Handle,
        readied: Option<Readied>,
        shell: Arc<Shell>,
        config: Arc<SessionConfig>,
        sandbox: Option<Arc<SessionSandbox>>,
        after: Option<(Arc<Hooks>, HookInput)>,
    ) -> Acted {
        let scope = readied.as_ref().map(|it| it.recorder.scope.clone());
        let recording = match readied {
            Some(readied) => Some(self.begin_recording(readied).await),
            None => None,
        };
        let Self { call_id, id, action, .. } = self;
        let mut acted = Acted {
            call_id,
            id,
            title: action.title.clone(),
            outcome: Outcome::default(),
            duration_ms: 0,
            recorded: None,
            hooked: Vec::new(),
            warnings: Vec::new(),
        };
        let recording = match recording.transpose() {
            Ok(recording) => recording,
            Err(problem) => {
                let message = format!("Not run, since it could not be undone: {}.", problem.message);
                acted.outcome = Failure::new(ToolErrorCode::Io, message).into();
                return acted;
            }
        };
        let cancel = handle.cancel.clone();
        let mut kept = Ok(());
        if let Some(recording) = &recording {
            handle.before_change = recording.before_change();
            let keeping = cancel.run_until_cancelled(recording.keep_declared(&handle.request_access));
            kept = keeping.await.unwrap_or_else(|| Err("the turn was stopped".to_owned()));
        }
        let writes = action.accesses.iter().any(|access| match access {
            Access::FileWrite { path } | Access::FileDelete { path } => {
                scope.as_ref().is_some_and(|it| it.holds(path.as_ref()))
            }
            _ => false,
        });
        let is_check = action.is_check;
        let started = Instant::now();
        acted.outcome = match kept {
            Ok(()) => action.run(handle).await,
            Err(why) => denial(&format!("it could not be undone, and {why}")).into(),
        };
        acted.duration_ms = started.elapsed().as_millis() as u64;
        acted.outcome.is_failed_change = writes && !is_check && acted.outcome.error.is_some();
        let job = acted.outcome.job.unwrap_or(id);
        let goes_on = shell.jobs().get(&job).is_some_and(|job| job.alive);
        // Before the recording is read, so that what a formatter does to the file is undone with the rest.
        if let Some((hooks, hook_input)) = after
            && !acted.outcome.is_pending
        {
            if let Some(recording) = recording.clone()
                && let Err(problem) = unblock(move || recording.before_hooks(goes_on)).await
            {
                acted.outcome.remark(&format!("What its hooks change can't be undone: {}.", problem.message));
            }
            acted.hooked = hooks.follow_up(hook_input, &mut acted.outcome, &cancel).await;
        }
        let Some(recording) = recording else {
            acted.warnings = config.take_halts();
            return acted;
        };
        recording.follow(job);
        let read = move || {
            let (mut remarks, warnings) = sandbox.as_ref().map(|it| it.after_command()).unwrap_or_default();
            let recorded = recording.read(goes_on);
            let shows_credentials = sandbox.as_ref().is_none_or(|it| it.shows_credentials());
            recording.tell_written(&recorded, &config, shows_credentials);
            if let Some(sandbox) = sandbox {
                remarks.extend(sandbox.copied_notices(recorded.events.iter().flat_map(changed_files)));
            }
            ((remarks, warnings), Ended { recorded, recording, goes_on })
        };
        let ((remarks, warnings), ended) = unblock(read).await;
        acted.warnings = warnings;
        for remark in remarks {
            acted.outcome.remark(&remark);
        }
        if let Some(problem) = &ended.recorded.failure {
            acted.outcome.remark(&format!("Its changes could not be recorded yet: {}.", problem.message));
        }
        acted.recorded = Some(ended);
        acted
    }

    fn begin_recording(
        &self,
        readied: Readied,
    ) -> impl Future<Output = Result<Arc<Recording>, Problem>> + use<> {
        let Readied { recorder, method, is_users_own } = readied;
        let call = Call {
            id: self.call_id.clone(),
            seq: self.id,
            method,
            accesses: self.action.accesses.clone(),
            is_check: self.action.is_check,
            is_users_own,
            is_for_hooks: false,
        };
        unblock(move || Recording::begin(recorder, call))
    }
}
