//! Giving back the disk space that nothing needs any more.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use coderd_exec::os;
use coderd_protocol::{Env, Problem, SessionId};

use crate::{Agent, recorder, unblock, worktrees};

/// The folder that holds a project's package caches.
pub(crate) fn caches_of(sandbox_dir: &Path, project: &str) -> PathBuf {
    sandbox_dir.join("projects").join(format!("{:.16}", coderd_store::digest(project.as_bytes())))
}

/// Erases the undo data that is past its limits. A failure waits for the next time.
pub(crate) async fn expire_undo_data(agent: &Agent) {
    let contents = agent.contents.clone();
    if let Err(error) = unblock(move || contents.upkeep().expire()).await {
        tracing::warn!("old undo data was not erased: {error}");
    }
}

/// Those of some folders that no session has.
async fn unused(agent: &Agent, mut folders: Vec<String>) -> Result<Vec<String>, Problem> {
    let used = agent.setup.store.folders().await?;
    folders.retain(|folder| !used.contains(folder) && !agent.trackers.is_in_use(folder.as_ref()));
    Ok(folders)
}

/// Erases the snapshots of those of some folders that no session has.
pub(crate) async fn erase_snapshots(agent: &Agent, folders: Vec<String>) -> Result<(), Problem> {
    let folders = unused(agent, folders).await?;
    if folders.is_empty() {
        return Ok(());
    }
    let contents = agent.contents.clone();
    Ok(unblock(move || contents.upkeep().release(&[], &folders)).await?)
}

/// Erases all that some deleted sessions held, and the snapshots of those of their folders that no session has now.
pub(crate) async fn erase_deleted(
    agent: &Agent,
    sessions: &[SessionId],
    folders: Vec<String>,
) -> Result<(), Problem> {
    let folders = unused(agent, folders).await?;
    let contents = agent.contents.clone();
    let sessions: Vec<_> = sessions.iter().map(ToString::to_string).collect();
    // On a full disk, either may need the room that the other frees.
    let purged = agent.setup.store.purge().await;
    unblock(move || contents.upkeep().release(&sessions, &folders)).await?;
    if purged.is_err() {
        agent.setup.store.purge().await?;
    }
    Ok(())
}

/// Deletes what belongs to no session: projects' caches, sessions' temporary folders and worktrees.
pub(crate) async fn remove_orphans(agent: &Arc<Agent>) -> Result<(), Problem> {
    let setup = &agent.setup;
    let names_in = |folder: PathBuf| {
        unblock(move || folder.read_dir().into_iter().flatten().flatten().map(|it| it.path()).collect())
    };
    // They are listed before the sessions are, so that whatever a new session makes is not among them.
    let caches: Vec<PathBuf> = names_in(setup.sandbox_dir.join("projects")).await;
    let temporary: Vec<PathBuf> = names_in(setup.sandbox_dir.join("sessions")).await;
    let checkouts: Vec<PathBuf> = names_in(setup.places.worktrees_dir().to_owned()).await;

    let mut orphans = Vec::new();
    // An ephemeral session is not in the store, and uses its project's caches too.
    if !agent.present().iter().any(|session| session.is_ephemeral) {
        let used: HashSet<_> =
            setup.store.folders().await?.iter().map(|it| caches_of(&setup.sandbox_dir, it)).collect();
        orphans.extend(caches.into_iter().filter(|folder| !used.contains(folder)));
    }
    for folder in temporary {
        let id = SessionId::from(folder.file_name().unwrap_or_default().to_string_lossy().into_owned());
        if setup.store.summary(&id).await?.is_none() {
            orphans.push(folder);
        }
    }
    unblock(move || {
        for orphan in orphans {
            os::remove_tree(&orphan);
        }
    })
    .await;
    for path in checkouts {
        worktrees::remove_if_orphaned(agent, path).await?;
    }
    if let Ok(settings) = agent.settings(&Env::default()).await {
        agent.contents.set_limits(recorder::limits(&settings));
    }
    expire_undo_data(agent).await;
    Ok(())
}
