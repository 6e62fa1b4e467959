//! Sessions' own worktrees: making one for a session, and removing it with that session.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use coderd_protocol::event::{SessionCreated, Worktree};
use coderd_protocol::{Env, Problem, ProblemKind, SessionId, SessionSummary};
use coderd_workspace::worktree::Checkout;

use crate::services::Services;
use crate::services::locks::Resource;
use coderd_access::{SessionConfig, Setup, variables};
use coderd_store::storage_problem;
use coderd_tools::unblock;

fn branch(id: &SessionId) -> String {
    format!("coder/{id}/work")
}

/// The worktree that was made for a session. A fork or a subagent may be in another's.
pub(crate) fn own(session: &SessionSummary) -> Option<&Worktree> {
    session.worktree.as_ref().filter(|it| it.branch == branch(&session.session_id))
}

pub fn checkout(session: &SessionSummary, env: &Env) -> Option<Checkout> {
    let it = session.worktree.as_ref()?;
    let env = variables::for_commands(env);
    Some(checkout_at(session.workspace.clone().into(), it.repository.clone().into(), it.branch.clone(), env))
}

fn checkout_at(
    path: PathBuf,
    repository: PathBuf,
    branch: String,
    env: BTreeMap<String, String>,
) -> Checkout {
    Checkout {
        path,
        repository,
        branch,
        env,
        is_credential: coderd_access::is_credential_file,
        may_bring_secret: coderd_access::may_bring_secret,
    }
}

/// A locked note beside a worktree that has no session yet. If a crash leaves the note, it says which repository to tidy.
pub struct Making {
    path: PathBuf,
    _locked: File,
}

impl Making {
    const EXTENSION: &str = "making";

    /// Blocks.
    fn begin(worktree: &Path, source: &str) -> io::Result<Self> {
        let path = worktree.with_extension(Self::EXTENSION);
        let mut file = coderd_exec::os::private_file(&path)?;
        file.lock()?;
        file.write_all(source.as_bytes())?;
        Ok(Self { path, _locked: file })
    }
}

impl Drop for Making {
    fn drop(&mut self) {
        let _ = std::fs::remove_file(&self.path);
    }
}

/// Moves a session that is about to be created into a new worktree. `config` is that of the folder that it leaves.
/// The result must be held until the session's log has begun.
pub async fn branch_off(
    services: &Services,
    id: &SessionId,
    created: &mut SessionCreated,
    config: &SessionConfig,
    env: &Env,
    base: Option<String>,
) -> Result<Making, Problem> {
    if created.ephemeral {
        return Err(ProblemKind::InvalidParams
            .because("an ephemeral session can't have a worktree, which would outlast it"));
    }
    let project = created.worktree.as_ref().map_or(&created.workspace, |it| &it.project).clone();
    let parent = services.setup.places.worktrees_dir().to_owned();
    let source = created.workspace.clone();
    let cwd = created.cwd.clone();
    let id = id.clone();
    let copied = config.settings.worktree.copy.clone();
    let policy = config.policy.clone();
    let env = variables::for_commands(env);
    let _alone = services.workspaces.locks.take(vec![Resource::Git(project.clone())]).await;
    let make = move || {
        let parent = coderd_exec::os::private_dir(&parent).and_then(|()| coderd_workspace::resolve(&parent));
        let path = parent
            .map_err(|error| storage_problem("make the folder for worktrees", &error))?
            .join(id.as_str());
        let making =
            Making::begin(&path, &source).map_err(|error| storage_problem("make a worktree", &error))?;
        let refusal = |error| ProblemKind::InvalidParams.because(format!("can't make a worktree: {error}"));
        let repository = Checkout::repository_of(source.as_ref(), &env).map_err(refusal)?;
        let checkout = checkout_at(path, repository, branch(&id), env);
        let is_hidden = |path: &Path| policy.hides(path, false);
        let origin =
            checkout.create(source.as_ref(), base.as_deref(), &copied, &is_hidden).map_err(refusal)?;
        let inner =
            Path::new(&cwd).strip_prefix(&source).map(|it| checkout.path.join(it).components().collect());
        let cwd = inner.ok().filter(|it: &std::path::PathBuf| {
            it.is_dir() && coderd_workspace::resolve(it).is_ok_and(|real| real == *it)
        });
        Ok::<_, Problem>((cwd.unwrap_or(checkout.path.clone()), checkout, origin, making))
    };
    let (cwd, checkout, origin, making) = unblock(make).await?;
    // A worktree that is made from another borrows what that does.
    let borrowed = created.worktree.as_ref().map_or(Some(origin.rebuilt), |it| it.borrowed.clone());
    let worktree =
        Worktree::new(project, checkout.repository.to_string_lossy(), checkout.branch, origin.base);
    created.worktree = Some(worktree.target(origin.branch).borrowed(borrowed.filter(|it| !it.is_empty())));
    [created.cwd, created.workspace] = [cwd, checkout.path].map(|it| it.to_string_lossy().into_owned());
    Ok(making)
}

/// Refuses if deleting a session would lose work in its worktree, or if that can't be told.
pub async fn check_spare(session: &SessionSummary, env: &Env) -> Result<(), Problem> {
    let Some((base, checkout)) = own(session).map(|it| it.base.clone()).zip(checkout(session, env)) else {
        return Ok(());
    };
    let why = match unblock(move || checkout.has_unlanded_work(&base)).await {
        Ok(false) => return Ok(()),
        Ok(true) => "has work that has not been landed".to_owned(),
        Err(error) => format!("may have work that has not been landed ({error})"),
    };
    let id = &session.session_id;
    let folder = &session.workspace;
    let problem = ProblemKind::Busy.because(format!("the session {id} {why}, in {folder}"));
    Err(problem.advise(format!("Land it with `coder land {id}`, or delete with --discard to lose it.")))
}

pub(crate) async fn remove(session: &SessionSummary, env: &Env) -> Result<(), Problem> {
    let Some(checkout) = own(session).and_then(|_| checkout(session, env)) else { return Ok(()) };
    let failed = |error| {
        ProblemKind::Storage.because(format!("can't remove the worktree {}: {error}", session.workspace))
    };
    unblock(move || checkout.remove()).await.map_err(failed)
}

/// Removes an entry of the folder for worktrees if it has no session, and holds no work.
pub(crate) async fn remove_if_orphaned(setup: &Setup, entry: PathBuf) -> Result<(), Problem> {
    let path = entry.with_extension("");
    let id = SessionId::from(path.file_name().unwrap_or_default().to_string_lossy().into_owned());
    let note_path = path.with_extension(Making::EXTENSION);
    let read_note = note_path.clone();
    // The note is looked at first, since it goes only once the session exists.
    let source = unblock(move || match File::open(&read_note) {
        Ok(note) => note
            .try_lock()
            .ok()
            .and_then(|()| io::read_to_string(note).ok())
            .filter(|it| !it.is_empty())
            .map(Some),
        Err(_) => Some(None),
    });
    let Some(source) = source.await else { return Ok(()) };
    let has_session = setup.store.sessions().summary(&id).await?.is_some();
    let env = variables::for_commands(&setup.service_env);
    let remove = move || {
        if !has_session {
            let repository = match &source {
                Some(source) => Checkout::repository_of(source.as_ref(), &env).ok(),
                None => coderd_access::git::folder_elsewhere(&path),
            };
            if let Some(repository) = repository {
                let checkout = checkout_at(path, repository, branch(&id), env);
                // One that a crash cut short has seen no work. Any other may have lost its session with the store.
                if source.is_some() || !checkout.has_unlanded_work("")? {
                    checkout.remove()?;
                }
            }
        }
        let _ = std::fs::remove_file(note_path);
        Ok::<_, coderd_workspace::worktree::Error>(())
    };
    if let Err(error) = unblock(remove).await {
        tracing::warn!("the worktree {} was left: {error}", entry.display());
    }
    Ok(())
}

/// Points a session's worktree at its repository again, after that has been moved.
pub(crate) async fn reconnect(session: &SessionSummary) {
    let Some(checkout) = own(session).and_then(|_| checkout(session, &Env::default())) else { return };
    if let Err(error) = unblock(move || checkout.reconnect()).await {
        tracing::warn!("git may not work in the worktree {}: {error}", session.workspace);
    }
}
