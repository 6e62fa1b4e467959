//! The one road to an effect: a call is planned, policy judges its accesses, its start is committed, and
//! only then does it act.
//!
//! A call that has to ask is not kept waiting in memory. It is planned again once it has its answer, so it
//! sees the files as they are then, whether a second or a restart has passed.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Instant;

use coderd_policy::{Objection, Rules, Verdict};
use coderd_protocol::event::{
    Access, Answerer, ApprovalRequested, ApprovalResolved, Decision, OnAsk, Question, QuestionAnswered,
    QuestionAsked, TodosUpdated, ToolDenied, ToolErrorCode, ToolFinished, ToolStarted,
};
use coderd_protocol::{CallId, Problem, text};
use coderd_store::Durability;
use coderd_tools::{Action, Context, Failure, Handle, Outcome, Plan, Prepared};
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;

use super::{Means, Turn};
use crate::ledger::OpenCall;
use crate::unblock;
use crate::writer::{Batch, Writer};

const MAX_TITLE_BYTES: usize = 2000;

impl Turn {
    /// Takes the first `count` open calls as far as they can go.
    pub(super) async fn run_calls(&mut self, means: &mut Means, count: usize) -> Result<(), Problem> {
        let session = self.session.clone();
        let (calls, context) = {
            let ledger = &session.writer().await?.ledger;
            let calls: Vec<_> = ledger.turn.calls.iter().take(count).cloned().collect();
            (
                calls,
                Context {
                    backend: self.backend.clone(),
                    shell: means.shell.clone(),
                    seen: ledger.seen.clone(),
                },
            )
        };
        let settings_file = session.agent.setup.places.settings_file();
        let (plans, settings_file) = unblock(move || {
            let plans: Vec<_> = calls.into_iter().map(|open| (plan(&open, &context), open)).collect();
            (plans, coderd_workspace::resolve(&settings_file).unwrap_or(settings_file))
        })
        .await;

        let mut writer = session.writer().await?;
        if writer.ledger.turn.interrupting {
            return Ok(());
        }
        let summary = &writer.ledger.state.summary;
        let roots: Vec<PathBuf> =
            [&summary.workspace].into_iter().chain(&summary.add_dirs).map(PathBuf::from).collect();
        let (state_dir, grants) = (&session.agent.setup.state_dir, &writer.ledger.grants);
        let rules =
            Rules { mode: summary.mode, roots: &roots, state_dir, settings_file: &settings_file, grants };
        let mut gate = Gate { rules, writer: &writer, on_ask: self.open.request.on_ask, batch: self.batch() };
        let admitted: Vec<_> = plans.into_iter().filter_map(|(plan, open)| gate.admit(open, plan)).collect();
        let batch = gate.batch;
        self.commit(&mut writer, batch).await?;
        drop(writer);

        let start = |(call_id, id, action): (CallId, u64, Action)| {
            let handle =
                Handle { id, cancel: self.cancel.clone(), on_output: session.live.output(call_id.as_str()) };
            async move {
                let started = Instant::now();
                (call_id, id, action.run(handle).await, started.elapsed().as_millis() as u64)
            }
        };
        let mut running: FuturesUnordered<_> = admitted.into_iter().map(start).collect();
        while let Some((call_id, id, mut outcome, duration_ms)) = running.next().await {
            if let Some(state) = outcome.shell.take() {
                session.keep_shell_state(&mut means.environment, state).await?;
                means.shell = Arc::new(means.environment.shell_state(&self.backend.start_dir));
            }
            if outcome.error == Some(ToolErrorCode::Interrupted) && session.agent.halting.is_cancelled() {
                outcome.output.push_str("\n[The daemon was stopping; the user did not ask for this.]");
            }
            let (spool_is_spare, mut batch) = (outcome.spool_is_spare, self.batch());
            finish(&mut batch, &call_id, outcome, Some(duration_ms));
            self.commit(&mut session.writer().await?, batch).await?;
            if spool_is_spare {
                let spool = session.spool();
                tokio::task::spawn_blocking(move || spool.remove(id));
            }
        }
        Ok(())
    }
}

fn plan(open: &OpenCall, context: &Context) -> Result<Prepared, Failure> {
    match &open.approval {
        Some((request, Some(answer))) if answer.decision != Decision::Allow => Err(refusal(request, answer)),
        _ if open.is_cut => Err(Failure::new(
            ToolErrorCode::InvalidArguments,
            "Not run: your reply hit the output limit during this call. Send it again, in smaller pieces.",
        )),
        _ => coderd_tools::prepare(&open.call, context),
    }
}

fn refusal(request: &ApprovalRequested, answer: &ApprovalResolved) -> Failure {
    let message = match (answer.by, &answer.message) {
        (Answerer::Nobody, _) => format!(
            "Denied: this needs approval because {}, and nobody is available to give it. \
             Do what you can without it, and say what is left.",
            request.reason
        ),
        (_, Some(words)) => format!("The user denied this, and said: {words}"),
        (_, None) => "The user denied this. Don't try it another way.".to_owned(),
    };
    Failure::new(ToolErrorCode::Denied, message)
}

pub(super) fn finish(batch: &mut Batch, call_id: &CallId, outcome: Outcome, duration_ms: Option<u64>) {
    if let Some(todos) = outcome.todos {
        batch.push(TodosUpdated::new(todos));
    }
    let diff = outcome.diff.map(|diff| batch.diff(diff));
    let finished =
        ToolFinished::new(call_id, outcome.output).error(outcome.error).exit_code(outcome.exit_code);
    batch.push(finished.duration_ms(duration_ms).diff(diff).seen(outcome.seen));
}

/// Turns plans into the events that start, refuse or ask about them.
struct Gate<'a> {
    rules: Rules<'a>,
    writer: &'a Writer<'a>,
    on_ask: OnAsk,
    batch: Batch,
}

impl Gate<'_> {
    /// The action, and the `seq` of its start, if it may run now.
    fn admit(&mut self, open: OpenCall, plan: Result<Prepared, Failure>) -> Option<(CallId, u64, Action)> {
        let call_id = &open.call.call_id;
        let (name, action) = match plan {
            Ok(Prepared { name, plan: Plan::Act(action) }) => (name, action),
            Ok(Prepared { plan: Plan::Ask(questions), .. }) => return self.ask(&open, questions),
            Err(failure) => return self.fail(call_id, failure),
        };
        // An approval covers what was shown. A link that has changed since leads to a new one.
        let is_approved =
            matches!(&open.approval, Some((request, Some(_))) if request.accesses == action.accesses);
        let title = text::head(&action.title, MAX_TITLE_BYTES).to_owned();
        match self.rules.judge(&action.accesses) {
            Verdict::Deny(Objection { reason, needs }) => {
                let failure = Failure::new(ToolErrorCode::Denied, format!("Denied: {reason}."));
                self.batch
                    .push(ToolDenied::new(call_id, name, title, action.accesses, reason).needs_mode(needs));
                self.fail(call_id, failure)
            }
            Verdict::Ask(Objection { reason, needs }) if !is_approved => {
                let (id, diff) = (self.new_id(), action.diff.map(|diff| self.batch.diff(diff)));
                let request =
                    ApprovalRequested::new(id.as_str(), call_id, name, title, action.accesses, reason);
                self.batch.push(request.diff(diff).needs_mode(needs));
                if self.on_ask == OnAsk::Deny {
                    self.batch.push(ApprovalResolved::new(id, Decision::Deny, Answerer::Nobody));
                }
                None
            }
            Verdict::Allow | Verdict::Ask(_) => {
                if action.accesses.iter().any(Access::mutates) {
                    self.batch.durability = Durability::PowerCut;
                }
                let seq = self.writer.next_seq(&self.batch);
                self.batch.push(ToolStarted::new(call_id, name, title, action.accesses.clone()));
                Some((open.call.call_id, seq, action))
            }
        }
    }

    fn ask<T>(&mut self, open: &OpenCall, questions: Vec<Question>) -> Option<T> {
        if let Some((_, Some(reply))) = &open.question {
            finish(&mut self.batch, &open.call.call_id, coderd_tools::answered(&questions, reply), None);
            return None;
        }
        let id = self.new_id();
        self.batch.push(QuestionAsked::new(id.as_str(), &open.call.call_id, questions));
        if self.on_ask == OnAsk::Deny {
            self.batch.push(QuestionAnswered::new(id, Answerer::Nobody));
        }
        None
    }

    fn fail<T>(&mut self, call_id: &CallId, failure: Failure) -> Option<T> {
        finish(&mut self.batch, call_id, failure.into(), None);
        None
    }

    /// Names the next event, in a way that leads back to it.
    fn new_id(&self) -> String {
        format!("{}-{}", self.writer.ledger.state.summary.session_id, self.writer.next_seq(&self.batch))
    }
}
