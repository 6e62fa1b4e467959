//! The one road to an effect: a call is planned, policy judges its accesses, its start is committed, and
//! only then does it act.
//!
//! A call that has to ask is not kept waiting in memory. It is planned again once it has its answer, so it
//! sees the files as they are then, whether a second or a restart has passed.

use std::sync::Arc;
use std::time::Instant;

use coderd_config::Masker;
use coderd_protocol::event::{
    Access, Answerer, ApprovalRequested, ApprovalResolved, Decision, OnAsk, Question, QuestionAnswered,
    QuestionAsked, Ruling, TodosUpdated, ToolDenied, ToolErrorCode, ToolFinished, ToolStarted, TurnWarned,
    Verdict,
};
use coderd_protocol::{CallId, Problem, text};
use coderd_store::Durability;
use coderd_tools::{Action, Context, Failure, Handle, Outcome, Plan, Prepared};
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;

use super::{Means, Turn};
use crate::approval::{self, Request};
use crate::guard::{Guard, Held};
use crate::ledger::{Ledger, OpenCall};
use crate::writer::{Batch, Writer};
use crate::{further, unblock};

const MAX_TITLE_BYTES: usize = 2000;

impl Turn {
    /// Takes the first `count` open calls as far as they can go.
    pub(super) async fn run_calls(&mut self, means: &mut Means, count: usize) -> Result<(), Problem> {
        let session = self.session.clone();
        let mut writer = session.writer().await?;
        let (guard, mode) = (session.guard(&mut writer).await?, writer.ledger.state.summary.mode);
        let calls: Vec<_> = writer.ledger.turn.calls.iter().take(count).cloned().collect();
        drop(writer);
        let held = match calls.iter().any(|open| coderd_tools::runs_command(&open.call) && !is_refused(open))
        {
            true => guard.hold(&self.backend.shell, mode, &means.client_env).await?,
            false => guard.untried(),
        };
        let (warning, is_held) = (held.warning(), held.sandbox.is_some());
        let context = self.context(means, &guard, held, &session.writer().await?.ledger);
        let (plans, context) = unblock(move || {
            (calls.into_iter().map(|open| (plan(&open, &context), open)).collect::<Vec<_>>(), context)
        })
        .await;

        let mut writer = session.writer().await?;
        if writer.ledger.turn.interrupting {
            return Ok(());
        }
        let mut gate = Gate {
            context: &context,
            guard: &guard,
            writer: &writer,
            on_ask: self.open.request.on_ask,
            batch: self.batch(),
        };
        warning
            .filter(|it| !writer.ledger.turn.warnings.contains(it))
            .into_iter()
            .for_each(|it| gate.batch.push(TurnWarned::new(it)));
        let admitted: Vec<_> = plans.into_iter().filter_map(|(plan, open)| gate.admit(open, plan)).collect();
        let batch = gate.batch;
        self.commit(&mut writer, batch).await?;
        drop(writer);

        let start = |Admitted { call_id, name, id, action }| {
            let further = further::for_call(
                &session,
                &call_id,
                name,
                text::head(&action.title, MAX_TITLE_BYTES),
                &action.accesses,
            );
            let handle = Handle {
                id,
                cancel: self.cancel.clone(),
                on_output: session.live.output(call_id.as_str()),
                further,
            };
            let guard =
                Some(guard.clone()).filter(|_| is_held && action.accesses.iter().any(Access::mutates));
            async move {
                let started = Instant::now();
                let (mut outcome, duration) = (action.run(handle).await, started.elapsed());
                if let Some(guard) = guard {
                    unblock(move || guard.after_command())
                        .await
                        .into_iter()
                        .for_each(|note| outcome.remark(note));
                }
                (call_id, id, outcome, duration.as_millis() as u64)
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
            outcome.output = context.masker.mask(&outcome.output).into_owned();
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

    fn context(&self, means: &Means, guard: &Guard, held: Held, ledger: &Ledger) -> Context {
        Context {
            backend: self.backend.clone(),
            shell: means.shell.clone(),
            client_env: means.client_env.clone(),
            seen: ledger.seen.clone(),
            policy: guard.policy.clone(),
            situation: Arc::new(ledger.situation(held.containment)),
            sandbox: held.sandbox,
            masker: Arc::new(Masker::new(means.secrets.iter().chain(&guard.secrets).cloned())),
            can_ask: self.open.request.on_ask != OnAsk::Deny,
        }
    }
}

fn is_refused(open: &OpenCall) -> bool {
    matches!(&open.approval, Some((_, Some(answer))) if answer.decision != Decision::Allow)
}

fn denial(reason: &str) -> Failure {
    Failure::new(ToolErrorCode::Denied, format!("Denied: {reason}."))
}

fn plan(open: &OpenCall, context: &Context) -> Result<Prepared, Failure> {
    match &open.approval {
        Some((request, Some(answer))) if is_refused(open) => Err(refusal(request, answer)),
        _ if open.is_cut => Err(Failure::new(
            ToolErrorCode::InvalidArguments,
            "Not run: your reply hit the output limit during this call. Send it again, in smaller pieces.",
        )),
        _ => coderd_tools::prepare(&open.call, context),
    }
}

fn refusal(request: &ApprovalRequested, answer: &ApprovalResolved) -> Failure {
    let message = match (answer.by, &answer.message) {
        (Answerer::Nobody | Answerer::Timeout, _) => format!(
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
    batch.push(finished.duration_ms(duration_ms).diff(diff).seen(outcome.seen).source(outcome.source));
}

/// Turns plans into the events that start, refuse or ask about them.
struct Gate<'a> {
    context: &'a Context,
    guard: &'a Guard,
    writer: &'a Writer<'a>,
    on_ask: OnAsk,
    batch: Batch,
}

/// A call that may run now.
struct Admitted {
    call_id: CallId,
    name: &'static str,
    /// The `seq` of its start.
    id: u64,
    action: Action,
}

impl Gate<'_> {
    fn admit(&mut self, open: OpenCall, plan: Result<Prepared, Failure>) -> Option<Admitted> {
        let call_id = &open.call.call_id;
        let (name, action) = match plan {
            Ok(Prepared { name, plan: Plan::Act(action) }) => (name, action),
            Ok(Prepared { name, plan: Plan::Ask(questions) }) => {
                let Ruling { verdict, reason, .. } =
                    self.context.policy.judge(&self.context.situation, name, &[], None).ruling;
                return if verdict == Verdict::Deny {
                    self.fail(call_id, denial(&reason))
                } else {
                    self.ask(&open, questions)
                };
            }
            Err(failure) => return self.fail(call_id, failure),
        };
        // An approval covers what was shown. A link that has changed since leads to a new one.
        let is_approved =
            matches!(&open.approval, Some((request, Some(_))) if request.accesses == action.accesses);
        let (title, judgement) =
            (text::head(&action.title, MAX_TITLE_BYTES).to_owned(), self.context.judge(name, &action));
        match judgement.ruling.verdict {
            Verdict::Ask if !is_approved => {
                let request =
                    Request { call_id, tool: name, title, accesses: action.accesses, diff: action.diff };
                approval::request(self.writer, &mut self.batch, self.guard, self.on_ask, request, judgement);
                None
            }
            Verdict::Allow | Verdict::Ask => {
                if action.accesses.iter().any(Access::mutates) {
                    self.batch.durability = Durability::PowerCut;
                }
                let id = self.writer.next_seq(&self.batch);
                self.batch.push(
                    ToolStarted::new(call_id, name, title, action.accesses.clone())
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

    fn ask<T>(&mut self, open: &OpenCall, questions: Vec<Question>) -> Option<T> {
        if let Some((_, Some(reply))) = &open.question {
            finish(&mut self.batch, &open.call.call_id, coderd_tools::answered(&questions, reply), None);
            return None;
        }
        let id = self.writer.next_id(&self.batch);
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
}
