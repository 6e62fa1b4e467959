//! A workspace that is renamed or moved: noticing that it has gone, and having its sessions follow it.

use std::path::Path;
use std::sync::Arc;

use coderd_protocol::event::SessionMoved;
use coderd_protocol::{Problem, ProblemKind, SessionStatus, SessionSummary};
use coderd_store::Filter;

use crate::session::Session;
use crate::writer::Batch;
use crate::{Agent, unblock, worktrees};

/// What tells a folder from every other, whatever it is renamed to. `None` where the system does not say. Blocks.
fn identity(folder: &Path) -> Option<String> {
    let metadata = folder.metadata().ok()?;
    // An inode's number is used again, but not with the same time of birth.
    let born = metadata.created().ok()?.duration_since(std::time::UNIX_EPOCH).ok()?.as_nanos();
    let inode = std::cfg_select! {
        unix => { std::os::unix::fs::MetadataExt::ino(&metadata) }
        _ => { 0 }
    };
    Some(format!("{inode}-{born}"))
}

/// Fails if a session's workspace has gone. A turn that went on would make the folder again, and work in that.
pub(crate) async fn check_present(summary: &SessionSummary) -> Result<(), Problem> {
    let SessionSummary { workspace, session_id, .. } = summary;
    let folder = workspace.clone();
    if unblock(move || Path::new(&folder).is_dir()).await {
        return Ok(());
    }
    Err(ProblemKind::NotFound.because(format!("the workspace {workspace} has been moved or deleted")).advise(format!(
        "If it was renamed, continue the session from its new folder. If it was copied, run there: coder sessions move {session_id}"
    )))
}

/// Notes which folder a session works in, so that it is known again under another name.
pub(crate) async fn remember(session: Arc<Session>, workspace: String) {
    let folder = workspace.clone();
    if let Some(identity) = unblock(move || identity(folder.as_ref())).await {
        let _ = session.store.note_folder(workspace, identity).await;
    }
}

/// Moves to a workspace the sessions that it had under an earlier name.
pub(crate) async fn adopt_renamed(agent: &Arc<Agent>, workspace: &str) -> Result<(), Problem> {
    let folder = workspace.to_owned();
    let Some(identity) = unblock(move || identity(folder.as_ref())).await else { return Ok(()) };
    let store = &agent.setup.store;
    for old in store.paths_of_folder(identity).await?.into_iter().filter(|old| old != workspace) {
        let filter = Filter { workspace: Some(old), limit: u32::MAX, ..Filter::default() };
        // The oldest moves first, so that the latest is still the latest.
        for summary in store.list(filter).await?.into_iter().rev() {
            if let Err(problem) = move_to(&agent.session(&summary.session_id).await?, workspace).await {
                tracing::info!(session = %summary.session_id, "not moved: {}", problem.message);
            }
        }
    }
    Ok(())
}

/// Gives a session the folder that its project has now.
pub(crate) async fn move_to(session: &Arc<Session>, project: &str) -> Result<(), Problem> {
    let mut writer = session.writer().await?;
    let summary = writer.ledger.state.summary.clone();
    let moved = SessionMoved::new(summary.project(), project);
    if moved.from == moved.to {
        return Ok(());
    }
    let old = moved.from.clone();
    // A link that was left at the old name does not count.
    if unblock(move || {
        coderd_workspace::resolve(old.as_ref()).is_ok_and(|real| real == Path::new(&old) && real.is_dir())
    })
    .await
    {
        return Err(ProblemKind::InvalidParams
            .because(format!("the session's workspace is still at {}", moved.from))
            .advise("To go on with it in another folder, export it and import it there."));
    }
    if summary.status != SessionStatus::Idle || writer.backend.shell.is_occupied() {
        return Err(ProblemKind::Busy
            .because(format!("the session {} is at work", session.id))
            .advise(format!("Stop it first: coder interrupt {}", session.id)));
    }
    session.move_shell(&moved).await?;
    writer.commit(Batch::new(None).answering(None).with(moved)).await?;
    worktrees::reconnect(&writer.ledger.state.summary).await;
    Ok(())
}
