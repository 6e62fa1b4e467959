//! Ending a turn, and taking one up after a restart. Either way every call gets a result, so that the
//! history is one that providers accept.

use std::path::Path;
use std::sync::Arc;

use coderd_protocol::event::{
    Access, EndReason, ToolErrorCode, TurnEnded, TurnInterrupting, TurnResumed, TurnState, Verification,
};
use coderd_protocol::{Problem, ProblemKind, TurnId};
use coderd_store::Durability;
use coderd_tools::{Failure, Machine, Outcome};

use super::calls::finish;
use crate::fold::{OpenCall, SessionFold};
use crate::recorder::unlogged;
use crate::session::Session;
use crate::writer::{Batch, Writer};
use crate::{gates, prompt, unblock};

/// Records that a new daemon has the turn. What may have had an effect is reported, and never run again.
pub(crate) async fn resume(session: &Session, writer: &mut Writer<'_>) -> Result<(), Problem> {
    let crashed = !writer.fold.turn.suspended;
    tracing::info!(session = %session.id, crashed, "resuming a turn");
    let (fold, backend) = (&writer.fold, &writer.backend);
    let mut batch =
        Batch::new(fold.state.running.as_ref().map(|turn| &turn.turn_id)).with(TurnResumed::new(crashed));
    for open in fold.turn.calls.iter().filter(|open| open.has_acted()) {
        let outcome = unknown_outcome(backend, open, "the daemon died").await;
        finish(&mut batch, &open.call.call_id, outcome, None);
    }
    // The changes go first. If the daemon dies between the two commits, they are not logged twice.
    if let Err(problem) = unlogged::recover(session, writer).await {
        tracing::warn!("some changes are still not recorded: {}", problem.message);
    }
    writer.commit(batch).await.map(drop)
}

async fn unknown_outcome(backend: &Arc<Machine>, open: &OpenCall, cause: &'static str) -> Outcome {
    let (backend, started) = (backend.clone(), open.started.clone());
    if let Some((id, _)) = &started {
        backend.shell.kill(*id).await;
    }
    unblock(move || {
        for (id, access) in started.iter().flat_map(|(id, started)| started.accesses.iter().map(move |it| (*id, it))) {
            match access {
                Access::Process { .. } => return coderd_tools::cut_off(id, &backend.shell.spool().excerpt(id), cause),
                Access::Mcp { .. } | Access::Submit { .. } | Access::Memory { .. } | Access::Desktop { .. } => {
                    let message = format!("Outcome unknown: {cause} while this was being done. Check before you call it again.");
                    return Failure::new(ToolErrorCode::OutcomeUnknown, message).into();
                }
                Access::FileWrite { path } => drop(backend.recover(Path::new(path))),
                _ => {}
            }
        }
        let message = format!("Outcome unknown: {cause} while this ran. Each file is either as it was or wholly changed: read it.");
        Failure::new(ToolErrorCode::OutcomeUnknown, message).into()
    })
    .await
}

/// Ends the running turn or, if none could be started, the first queued one.
pub(crate) async fn end(
    session: &Session,
    writer: &mut Writer<'_>,
    reason: EndReason,
    error: Option<Problem>,
) -> Result<(), Problem> {
    if writer.fold.state.running.is_some()
        && let Err(problem) = crate::recorder::record_unreported(writer).await
    {
        tracing::warn!("some changes may not be recorded: {}", problem.message);
    }
    let (fold, mut batch) = (&writer.fold, Batch::new(None));
    batch.durability = Durability::SyncedWithReserve;
    if let Some(running) = &fold.state.running {
        tracing::info!(session = %session.id, turn = %running.turn_id, %reason, "turn ended");
        batch.turn_id = Some(running.turn_id.clone());
        for open in fold.turn.calls.iter().filter(|open| open.has_acted()) {
            finish(
                &mut batch,
                &open.call.call_id,
                unknown_outcome(&writer.backend, open, "the turn failed").await,
                None,
            );
        }
        end_running(fold, &mut batch, |open| !open.has_acted(), reason, error);
    } else if let Some(queued) = fold.state.queue.front() {
        end_unstarted(&mut batch, &queued.turn_id, reason, error);
    } else {
        return Ok(());
    }
    writer.commit(batch).await.map(drop)
}

/// Stops the turns of a private daemon that has died, as it would have done itself.
pub(crate) fn abandon(fold: &SessionFold) -> Batch {
    let mut batch = Batch::new(None);
    fold.state
        .queue
        .iter()
        .for_each(|queued| end_unstarted(&mut batch, &queued.turn_id, EndReason::Interrupted, None));
    if let Some(running) = &fold.state.running {
        batch.turn_id = Some(running.turn_id.clone());
        batch.push(TurnInterrupting::new());
    }
    batch
}

/// Ends every turn that is open in a copied log. Nothing in it is ever run.
pub(crate) fn close_copied(fold: &SessionFold, batch: &mut Batch) {
    if let Some(running) = &fold.state.running {
        batch.turn_id = Some(running.turn_id.clone());
        end_running(fold, batch, |_| true, EndReason::NotCopied, None);
    }
    fold.state
        .queue
        .iter()
        .for_each(|queued| end_unstarted(batch, &queued.turn_id, EndReason::NotCopied, None));
    batch.turn_id = None;
}

pub(crate) fn end_unstarted(batch: &mut Batch, turn_id: &TurnId, reason: EndReason, error: Option<Problem>) {
    batch.turn_id = Some(turn_id.clone());
    batch.push(TurnEnded::new(state_for(reason), reason, Verification::NotNeeded).error(error));
}

fn end_running(
    fold: &SessionFold,
    batch: &mut Batch,
    is_open: impl Fn(&OpenCall) -> bool,
    reason: EndReason,
    error: Option<Problem>,
) {
    let turn = &fold.turn;
    for open in turn.calls.iter().filter(|open| is_open(open)) {
        let failure = if open.has_acted() {
            Failure::new(
                ToolErrorCode::OutcomeUnknown,
                "Outcome unknown: the log ends while this was running.",
            )
        } else if let Some((task, _)) = &open.task {
            let message =
                format!("The subagent {} was stopped with the turn. What it changed stays.", task.session_id);
            Failure::new(ToolErrorCode::Interrupted, message)
        } else {
            Failure::new(ToolErrorCode::Interrupted, "Not run: the turn was stopped first.")
        };
        finish(batch, &open.call.call_id, failure.into(), None);
    }
    // They were acknowledged, so the next turn gets to see them.
    deliver_steering(fold, batch);
    if reason == EndReason::Interrupted && fold.state.running.iter().all(|it| it.request.has_model()) {
        batch.push(prompt::note("The user interrupted that turn. Take it up again only if they ask."));
    }
    let (verification, receipts) =
        match fold.state.running.as_ref().map(|running| gates::verdict(fold, &running.request)) {
            Some(verdict) if !turn.calls.iter().any(OpenCall::has_acted) => verdict,
            _ => (Verification::Unverified, Vec::new()),
        };
    let summary = turn.evidence.summary(receipts, batch.at).cost_usd(turn.spent.cost());
    let halt = turn.hooks.halt.as_ref().filter(|_| reason == EndReason::Blocked);
    let halt = halt.map(|why| ProblemKind::InvalidParams.because(format!("a hook stopped the turn: {why}")));
    let halt = halt.or(turn.refusal.as_deref().map(crate::guardrails::refused));
    let obstacle = turn.landing.finished.as_ref().filter(|_| reason == EndReason::NotLanded);
    let halt =
        halt.or(obstacle.map(|it| ProblemKind::Busy.because(format!("nothing was landed: {}", it.detail))));
    let ended = TurnEnded::new(state_for(reason), reason, verification)
        .steps(turn.steps)
        .usage(turn.spent.usage)
        .summary(summary);
    batch.push(
        ended
            .error(error.or(halt).or_else(|| explanation(reason, turn.spent.cost())))
            .needs_mode(turn.needs_mode),
    );
}

pub(super) fn deliver_steering(fold: &SessionFold, batch: &mut Batch) {
    for steer in &fold.state.steering {
        batch.push(prompt::from_user(&steer.input, &steer.input_id));
    }
}

fn state_for(reason: EndReason) -> TurnState {
    match reason {
        EndReason::Done | EndReason::Denied => TurnState::Completed,
        EndReason::Interrupted | EndReason::Withdrawn | EndReason::NotCopied => TurnState::Interrupted,
        EndReason::Error | EndReason::CrashLimit => TurnState::Failed,
        _ => TurnState::Incomplete,
    }
}

fn explanation(reason: EndReason, cost: Option<f64>) -> Option<Problem> {
    if reason == EndReason::CostLimit && cost.is_none() {
        let problem = ProblemKind::Provider
            .because("the cost of a request is unknown, so the limit on cost can't be kept");
        return Some(problem.advise(
            "The provider gave no count of tokens, or the model has no price. Limit steps or time instead.",
        ));
    }
    (reason == EndReason::CrashLimit).then(|| {
        ProblemKind::Unavailable
            .because(
                "the daemon died again and again while running this turn, so it was not resumed once more",
            )
            .advise("`coder daemon logs` may show why. The session is intact, and can be continued.")
    })
}
