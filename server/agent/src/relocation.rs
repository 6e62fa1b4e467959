//! A workspace that is renamed or moved: noticing that it has gone, and having its sessions follow it.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use coderd_protocol::event::SessionMoved;
use coderd_protocol::{Problem, ProblemKind, SessionId, SessionStatus, SessionSummary};
use coderd_store::Store;
use same_file::Handle;

use crate::session::Session;
use crate::writer::Batch;
use crate::{Agent, unblock, upkeep, worktrees};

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

/// The folder in which a turn began. It is held open, so that no other can be given its number.
#[derive(Default)]
pub(crate) struct Anchor(Option<Arc<Handle>>);

impl Anchor {
    /// Fails if the workspace has gone, or another folder has its name. A turn that went on would work in the wrong one.
    pub(crate) async fn check(&mut self, summary: &SessionSummary) -> Result<(), Problem> {
        let SessionSummary { workspace, session_id, .. } = summary;
        let folder = PathBuf::from(workspace);
        let first = self.0.clone();
        let look = move || {
            let now = Handle::from_path(&folder).ok().map(Arc::new);
            let is_another = first.is_some() && now.is_some() && first != now;
            (folder.is_dir() && !is_another, first.or(now))
        };
        let (is_present, handle) = unblock(look).await;
        self.0 = handle;
        if is_present {
            return Ok(());
        }
        Err(ProblemKind::NotFound.because(format!("the workspace {workspace} has been moved or deleted")).advise(format!(
            "If it was renamed, continue the session from its new folder. If it was copied, run there: coder sessions move {session_id}"
        )))
    }
}

/// Whether another folder has taken the name of the one that a session worked in.
pub(crate) async fn is_replaced(session: &Session, summary: &SessionSummary) -> Result<bool, Problem> {
    let noted = session.store.folder_of(session.id.clone()).await?;
    let folder = PathBuf::from(summary.project());
    let now = unblock(move || identity(&folder)).await;
    Ok(noted.is_some() && now.is_some() && noted != now)
}

/// Notes which folder is at a workspace's path, so that its sessions know it again under another name. `id` is one that
/// works there now, whichever folder it had before.
pub(crate) async fn remember(store: Store, workspace: String, id: Option<SessionId>) {
    let folder = workspace.clone();
    if let Some(identity) = unblock(move || identity(folder.as_ref())).await {
        let _ = store.note_folder(workspace, identity, id).await;
    }
}

/// The same for every session that has no folder noted, such as those from before a migration.
pub(crate) async fn remember_all(store: Store) {
    for workspace in store.workspaces_with_no_folder().await.unwrap_or_default() {
        remember(store.clone(), workspace, None).await;
    }
}

/// Moves to a workspace the sessions that it had under an earlier name, and moves away those of a folder that had its name.
pub(crate) async fn follow_renames(agent: &Arc<Agent>, workspace: &str) -> Result<(), Problem> {
    let folder = workspace.to_owned();
    let Some(own) = unblock(move || identity(folder.as_ref())).await else { return Ok(()) };
    let store = &agent.setup.store;
    let mut places = vec![(workspace.to_owned(), own.clone())];
    let others = store.other_folders_at(workspace.to_owned(), own).await?;
    if !others.is_empty() {
        let folder = PathBuf::from(workspace);
        places.extend(unblock(move || beside(&folder, &others)).await);
    }
    for (place, identity) in places {
        for id in store.left_behind(place.clone(), identity).await? {
            if let Err(problem) = async { move_to(&agent.session(&id).await?, &place).await }.await {
                tracing::info!(session = %id, "not moved: {}", problem.message);
            }
        }
    }
    Ok(())
}

/// The folders beside one that have some identities, each with its own. Blocks.
fn beside(folder: &Path, identities: &[String]) -> Vec<(String, String)> {
    let mut found = Vec::new();
    for entry in folder.with_file_name("").read_dir().into_iter().flatten().flatten() {
        if entry.file_type().is_ok_and(|kind| kind.is_dir())
            && let Some(identity) = identity(&entry.path())
            && identities.contains(&identity)
            && let Some(path) = entry.path().to_str()
        {
            found.push((path.to_owned(), identity));
        }
    }
    found
}

/// Gives a session the folder that its project has now.
pub(crate) async fn move_to(session: &Arc<Session>, project: &str) -> Result<(), Problem> {
    let mut writer = session.writer().await?;
    // An undo that a crash cut short would otherwise count as work under way.
    let _ = session.finish_undo(&mut writer).await?;
    let summary = writer.fold.state.summary.clone();
    let moved = SessionMoved::new(summary.project(), project);
    if moved.from == moved.to {
        return Ok(());
    }
    let old = PathBuf::from(&moved.from);
    let new = PathBuf::from(&moved.to);
    let noted = session.store.folder_of(session.id.clone()).await?;
    let is_still_there = move || {
        // A link that was left at the old name does not count, and neither does a new folder that has taken it.
        let is_folder = coderd_workspace::resolve(&old).is_ok_and(|real| real == old && real.is_dir());
        let is_taken = noted.is_some() && identity(&new) == noted && identity(&old) != noted;
        is_folder && !is_taken
    };
    if unblock(is_still_there).await {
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
    let old = moved.from.clone();
    writer.commit(Batch::new(None).answering(None).with(moved)).await?;
    writer.recorder = None;
    worktrees::reconnect(&writer.fold.state.summary).await;
    remember(session.store.clone(), project.to_owned(), Some(session.id.clone())).await;
    if let Err(problem) = session.finish_stranded_undo(&mut writer).await {
        tracing::warn!("{}", problem.message);
    }
    // The snapshot that was taken under the old name is of no use now.
    let _ = upkeep::erase_snapshots(&session.agent, vec![old]).await;
    Ok(())
}
