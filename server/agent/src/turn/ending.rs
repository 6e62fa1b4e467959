//! Ending a turn, and taking one up after a restart. Either way every call gets a result, so that the
//! history is one that providers accept.

use coderd_engine::ending;
use std::path::Path;
use std::sync::Arc;

use coderd_protocol::event::{Access, EndReason, ToolErrorCode, TurnInterrupting, TurnResumed};
use coderd_protocol::{Problem, TurnId};
use coderd_store::Durability;
use coderd_tools::{Failure, Machine, Outcome};

use super::calls::finish;
use crate::recorder::unlogged;
use crate::session::Session;
use crate::unblock;
use crate::writer::{Batch, Writer};
use coderd_engine::{OpenCall, SessionFold};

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
    let fold = &writer.fold;
    let mut batch = Batch::new(None);
    batch.durability = Durability::SyncedWithReserve;
    if let Some(running) = &fold.state.running {
        tracing::info!(session = %session.id, turn = %running.turn_id, %reason, "turn ended");
        batch.turn_id = Some(running.turn_id.clone());
        for open in &fold.turn.calls {
            if open.has_acted() {
                let outcome = unknown_outcome(&writer.backend, open, "the turn failed").await;
                finish(&mut batch, &open.call.call_id, outcome, None);
            } else {
                batch.push(ending::result_of(open));
            }
        }
        batch.extend(ending::of_running(fold, reason, error, batch.at));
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
    for queued in &fold.state.queue {
        end_unstarted(&mut batch, &queued.turn_id, EndReason::Interrupted, None);
    }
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
        batch.extend(fold.turn.calls.iter().map(ending::result_of));
        batch.extend(ending::of_running(fold, EndReason::NotCopied, None, batch.at));
    }
    for queued in &fold.state.queue {
        end_unstarted(batch, &queued.turn_id, EndReason::NotCopied, None);
    }
    batch.turn_id = None;
}

pub(crate) fn end_unstarted(batch: &mut Batch, turn_id: &TurnId, reason: EndReason, error: Option<Problem>) {
    batch.turn_id = Some(turn_id.clone());
    batch.push(ending::of_unstarted(reason, error));
}
