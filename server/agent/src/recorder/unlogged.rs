//! Logging the changes that a crash or a full disk kept out of the log.

use coderd_history::Owner;
use coderd_protocol::event::{Access, Keeping, Span, ToolStarted};
use coderd_protocol::{EventData, Problem};
use coderd_store::Durability;

use super::Method;
use crate::session::Session;
use crate::writer::{Batch, Writer};
use crate::{now, unblock};

/// For a command that was cut off by the crash of a daemon that wrote format 1, and so has no notes of its own.
pub(crate) async fn adopt_old_baseline(session: &Session, writer: &mut Writer<'_>) -> Result<(), Problem> {
    let summary = &writer.fold.state.summary;
    for (seq, started) in writer.fold.turn.calls.iter().filter_map(|open| open.started.clone()) {
        let ToolStarted { accesses, keeping, .. } = started;
        if keeping.is_some()
            || Method::of(&accesses, None) == Method::Declared
            || !accesses.iter().any(Access::mutates)
        {
            continue;
        }
        for root in [&summary.workspace].into_iter().chain(&summary.add_dirs) {
            let root = root.clone();
            let contents = session.agent.contents.clone();
            let id = session.id.to_string();
            unblock(move || contents.notes().adopt_old_baseline(&id, seq, &root)).await?;
        }
    }
    Ok(())
}

/// No call of the session may be running, but for the jobs that `writer` has.
pub(crate) async fn recover(session: &Session, writer: &mut Writer<'_>) -> Result<(), Problem> {
    let state = &writer.fold.state;
    if session.is_ephemeral || (state.last_turn.is_none() && state.running.is_none()) {
        return Ok(());
    }
    let id = session.id.to_string();
    let contents = session.agent.contents.clone();
    let mut owners = unblock(move || Owner::unlogged(&id, &contents)).await?;
    owners.retain(|owner| writer.jobs.iter().all(|job| job.seq() != owner.call));
    for open in writer.fold.turn.calls.iter().filter(|open| open.has_acted()) {
        let owner = open.started.as_ref().map(|(seq, _)| Owner {
            session: session.id.to_string(),
            call: *seq,
            is_job: false,
        });
        owners.extend(owner.filter(|owner| !owners.contains(owner)));
    }
    if owners.is_empty() {
        return Ok(());
    }
    let recorder = session.recorder(writer).await;
    let history = session.history().await?;
    let mut batch = Batch::new(None);
    batch.durability = Durability::SyncedWithReserve;
    for owner in owners.clone() {
        let Some(event) = session.event(owner.call).await? else { continue };
        let EventData::ToolStarted(started) = &event.data else { continue };
        // What a job changed may have happened between turns, and so is part of none.
        batch.turn_id = if owner.is_job { None } else { event.turn_id.clone() };
        let recorder = recorder.clone();
        let mut changes = unblock(move || recorder.scope.recover(&owner)).await?;
        // The daemon may have died between logging a change and erasing the note of it.
        let logged = history.logged_originals(&started.call_id);
        changes.discard(|change| logged.get(&change.path) == Some(&change.before));
        let span = Span::new(event.at * 1000, now() * 1000);
        for changed in changes.into_events(&started.call_id) {
            batch.push(if started.keeping == Some(Keeping::Snapshot) { changed.span(span) } else { changed });
        }
    }
    if !batch.events.is_empty() {
        writer.commit(batch).await?;
    }
    let contents = session.agent.contents.clone();
    Ok(unblock(move || owners.iter().try_for_each(|owner| owner.clear(&contents))).await?)
}
