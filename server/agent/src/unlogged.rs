//! Logging the changes that a crash or a full disk kept out of the log.

use std::path::Path;
use std::time::{Duration, SystemTime};

use coderd_history::Owner;
use coderd_protocol::event::{Access, Keeping, Span, ToolStarted};
use coderd_protocol::{EventData, Problem};
use coderd_store::{Durability, Original};

use crate::batch::{Batch, now};
use crate::recorder::Method;
use crate::session::{Reservation, Session};
use crate::{history, keeping};
use coderd_engine::SessionFold;
use coderd_tools::unblock;

/// For a command that was cut off by the crash of a daemon that wrote format 1, and so has no notes of its own.
pub(crate) async fn adopt_old_baseline(session: &Session) -> Result<(), Problem> {
    let fold = session.read_fold().await?;
    let summary = &fold.state.summary;
    for (seq, started) in fold.turn.calls.iter().filter_map(|open| open.started.clone()) {
        let ToolStarted { accesses, keeping, .. } = started;
        if keeping.is_some()
            || Method::of(&accesses, None) == Method::Declared
            || !accesses.iter().any(Access::mutates)
        {
            continue;
        }
        for root in [&summary.workspace].into_iter().chain(&summary.add_dirs) {
            let root = root.clone();
            let contents = session.services.workspaces.contents.clone();
            let id = session.id.to_string();
            let started_at = session.event(seq).await?.map_or_else(now, |event| event.at);
            let adopt = move || {
                let notes = contents.notes();
                notes.adopt_old_baseline(&id, seq, &root)?;
                // A file that the baseline has keeps its note from there. Any other is one that the command may have made.
                for path in files_made_since(root.as_ref(), started_at) {
                    notes.add_original(
                        &id,
                        seq,
                        &Original { path, state: "null".to_owned(), note: "{}".to_owned() },
                    )?;
                }
                coderd_store::Result::Ok(())
            };
            unblock(adopt).await?;
        }
    }
    Ok(())
}

/// Leaves out ignored files, as format 1 did. Blocks.
fn files_made_since(root: &Path, at_ms: u64) -> Vec<String> {
    // A file's times come from a coarse clock, which may be a tick behind.
    let since = SystemTime::UNIX_EPOCH + Duration::from_millis(at_ms.saturating_sub(20));
    let mut paths = Vec::new();
    for entry in coderd_workspace::walker(root, |_, _| false).build().flatten() {
        let Ok(metadata) = entry.metadata() else { continue };
        if !metadata.is_dir() && metadata.created().or(metadata.modified()).is_ok_and(|made| made >= since) {
            paths.extend(entry.path().to_str().map(str::to_owned));
        }
    }
    paths
}

/// No call of the session may be running, other than its jobs.
pub(crate) async fn recover(session: &Reservation) -> Result<(), Problem> {
    let look = |fold: &SessionFold| {
        let has_had_turn = fold.state.last_turn.is_some() || fold.state.running.is_some();
        let acted = fold.turn.calls.iter().filter(|open| open.has_acted());
        (has_had_turn, acted.filter_map(|open| Some(open.started.as_ref()?.0)).collect::<Vec<_>>())
    };
    let (has_had_turn, cut_off) = session.read(look).await?;
    if session.is_ephemeral || !has_had_turn {
        return Ok(());
    }
    let jobs = session.jobs.lock().await;
    let id = session.id.to_string();
    let contents = session.services.workspaces.contents.clone();
    let mut owners = unblock(move || Owner::unlogged(&id, &contents)).await?;
    owners.retain(|owner| jobs.iter().all(|job| job.seq() != owner.call));
    for call in cut_off {
        let owner = Owner { session: session.id.to_string(), call, is_job: false };
        if !owners.contains(&owner) {
            owners.push(owner);
        }
    }
    if owners.is_empty() {
        return Ok(());
    }
    let recorder = keeping::recorder(session).await?;
    let history = history::of(session).await?;
    let mut batch = Batch::new(None);
    batch.durability = Durability::SyncedWithReserve;
    for owner in owners.clone() {
        let Some(event) = session.event(owner.call).await? else { continue };
        let EventData::ToolStarted(started) = &event.data else { continue };
        // What a job changed may have happened between turns, and so is part of none.
        batch.turn_id = if owner.is_job { None } else { event.turn_id.clone() };
        let shared = recorder.clone();
        let mut changes = unblock(move || shared.scope.recover(&owner)).await?;
        // The daemon may have died between logging a change and erasing the note of it.
        let logged = history.logged_originals(&started.call_id);
        changes.discard(|change| logged.get(&change.path) == Some(&change.before));
        let span = Span::new(event.at * 1000, now() * 1000);
        let (call_id, roots) = (started.call_id.clone(), recorder.roots.clone());
        for changed in unblock(move || changes.into_events(&call_id, &roots)).await {
            batch.push(if started.keeping == Some(Keeping::Snapshot) { changed.span(span) } else { changed });
        }
    }
    session.append(batch).await?;
    let contents = session.services.workspaces.contents.clone();
    Ok(unblock(move || owners.iter().try_for_each(|owner| owner.clear(&contents))).await?)
}
