//! Making what keeps a session's files before they change.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use coderd_access::git;
use coderd_history::{Keeper, Scrutiny};
use coderd_protocol::{Problem, SessionSummary};
use coderd_tools::unblock;
use parking_lot::Mutex;

use crate::recorder::{Recorder, limits};
use crate::session::{LoadedSession, Session};

/// The recorder of the turn. Making one reads nothing of the workspace's but where its repository is.
pub(crate) async fn recorder(session: &LoadedSession) -> Result<Arc<Recorder>, Problem> {
    let mut slot = session.recorder.lock().await;
    if let Some(recorder) = &*slot {
        return Ok(recorder.clone());
    }
    let workspaces = &session.services.workspaces;
    let config = session.config().await.ok();
    if let Some(config) = &config {
        workspaces.contents.set_limits(limits(&config.settings));
    }
    let summary = session.read(|fold| fold.state.summary.clone()).await?;
    let keeper = keeper(session).await;
    for path in config.iter().flat_map(|config| config.secret_files()) {
        keeper.note_credential_path(path);
    }
    let workspace = PathBuf::from(&summary.workspace);
    let repository = summary.worktree.as_ref().map(|worktree| PathBuf::from(&worktree.repository));
    let (outer_git_dir, own_git_dir) = unblock(move || {
        // The workspace may have been renamed since the last turn.
        coderd_exec::Mounts::reread();
        let outer = repository.or_else(|| git::folder_elsewhere(&workspace));
        (outer, git::own_folder(&workspace))
    })
    .await;
    let folders = folders(&summary);
    // A worktree's refs and objects are outside it, and its commands can change them all the same.
    let tracked = outermost(folders.iter().cloned().chain(outer_git_dir).collect());
    let recorder = Recorder {
        session: session.id.to_string(),
        roots: outermost(folders),
        own_git_dir,
        scope: workspaces.trackers.scope(&tracked, keeper),
        interceptions: workspaces.interceptions.clone(),
        contents: if session.is_ephemeral { None } else { Some(workspaces.contents.clone()) },
        is_remote: config.is_some_and(|config| config.remote_root().is_some()),
        has_looked_ahead: AtomicBool::new(false),
        last_observed: Mutex::default(),
    };
    Ok(slot.insert(Arc::new(recorder)).clone())
}

/// The workspace, and the folders that were added to it.
pub(crate) fn folders(summary: &SessionSummary) -> Vec<PathBuf> {
    [&summary.workspace].into_iter().chain(&summary.add_dirs).map(PathBuf::from).collect()
}

/// What keeps files for one turn, or for one undo.
pub async fn keeper(session: &Session) -> Keeper {
    let setup = &session.services.setup;
    let environment = session.environment.get().await;
    let home_of =
        |env: &coderd_protocol::Env| PathBuf::from(env.get("HOME").or(env.get("USERPROFILE")).unwrap_or("/"));
    let homes = [&environment.client, &setup.service_env].map(home_of);
    let homes = unblock(move || homes.map(|home| coderd_workspace::resolve(&home).unwrap_or(home))).await;

    let mut git_env = environment.for_commands();
    git_env.retain(|name, _| GIT_VARIABLES.iter().any(|wanted| name.eq_ignore_ascii_case(wanted)));

    let holder = if session.is_ephemeral {
        None
    } else {
        Some(session.services.workspaces.contents.holder(session.id.as_str()))
    };
    Keeper::new(holder, git_env, homes.into())
}

/// What git needs in order to find the user's settings.
const GIT_VARIABLES: &[&str] =
    &["PATH", "HOME", "USERPROFILE", "XDG_CONFIG_HOME", "GIT_CONFIG_GLOBAL", "SYSTEMROOT"];

/// The folders that are not inside another.
fn outermost(folders: Vec<PathBuf>) -> Vec<PathBuf> {
    let mut kept = Vec::new();
    for folder in &folders {
        let is_inner = folders.iter().any(|other| other != folder && folder.starts_with(other));
        if !is_inner && !kept.contains(folder) {
            kept.push(folder.clone());
        }
    }
    kept
}

/// The hash of the workspace as it is now. `None` if any of it is not walked.
pub async fn tree(session: &LoadedSession, scrutiny: Scrutiny) -> Result<Option<String>, Problem> {
    let recorder = recorder(session).await?;
    Ok(unblock(move || recorder.sources(scrutiny)).await?.map(|sources| sources.hash))
}
