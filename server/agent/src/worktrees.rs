//! Sessions' own worktrees: making one for a session, and removing it with that session.

use std::path::Path;

use coderd_protocol::event::{SessionCreated, Worktree};
use coderd_protocol::{Env, Problem, ProblemKind, SessionId, SessionSummary};
use coderd_workspace::worktree::Checkout;

use crate::environment::Environment;
use crate::guard::Guard;
use crate::neighbours::Resource;
use crate::{Agent, storage, unblock};

fn branch(id: &SessionId) -> String {
    format!("coder/{id}/work")
}

/// The worktree that was made for a session. A fork or a subagent may be in another's.
pub(crate) fn own(session: &SessionSummary) -> Option<&Worktree> {
    session.worktree.as_ref().filter(|it| it.branch == branch(&session.session_id))
}

pub(crate) fn checkout(session: &SessionSummary, env: &Env) -> Option<Checkout> {
    let (it, env) = (session.worktree.as_ref()?, Environment::of(env.clone()).for_commands());
    Some(Checkout {
        path: session.workspace.clone().into(),
        repository: it.repository.clone().into(),
        branch: it.branch.clone(),
        env,
    })
}

impl Agent {
    /// Moves a session that is about to be created into a new worktree. `guard` is that of the folder that it leaves.
    pub(crate) async fn branch_off(
        &self,
        id: &SessionId,
        created: &mut SessionCreated,
        guard: &Guard,
        env: &Env,
    ) -> Result<(), Problem> {
        if created.ephemeral {
            return Err(ProblemKind::InvalidParams
                .because("an ephemeral session can't have a worktree, which would outlast it"));
        }
        let project = created.worktree.as_ref().map_or(&created.workspace, |it| &it.project).clone();
        let (parent, source, cwd) =
            (self.setup.places.worktrees_dir().to_owned(), created.workspace.clone(), created.cwd.clone());
        let (id, copied, env) =
            (id.clone(), guard.settings.worktree.copy.clone(), Environment::of(env.clone()).for_commands());
        let _alone = self.neighbours.take(vec![Resource::Git(project.clone())]).await;
        let make = move || {
            let parent =
                coderd_exec::os::private_dir(&parent).and_then(|()| coderd_workspace::resolve(&parent));
            let path =
                parent.map_err(|error| storage("make the folder for worktrees", &error))?.join(id.as_str());
            let made = Checkout::create(source.as_ref(), path, branch(&id), &copied, env);
            let (checkout, origin) = made.map_err(|error| {
                ProblemKind::InvalidParams.because(format!("can't make a worktree: {error}"))
            })?;
            let inner =
                Path::new(&cwd).strip_prefix(&source).map(|it| checkout.path.join(it).components().collect());
            let cwd = inner.ok().filter(|it: &std::path::PathBuf| {
                it.is_dir() && coderd_workspace::resolve(it).is_ok_and(|real| real == *it)
            });
            Ok::<_, Problem>((cwd.unwrap_or(checkout.path.clone()), checkout, origin))
        };
        let (cwd, checkout, origin) = unblock(make).await?;
        let worktree =
            Worktree::new(project, checkout.repository.to_string_lossy(), checkout.branch, origin.base);
        created.worktree = Some(worktree.target(origin.branch));
        [created.cwd, created.workspace] = [cwd, checkout.path].map(|it| it.to_string_lossy().into_owned());
        Ok(())
    }
}

/// Refuses if deleting a session would lose work in its worktree, or if that can't be told.
pub(crate) async fn check_spare(session: &SessionSummary, env: &Env) -> Result<(), Problem> {
    let Some((base, checkout)) = own(session).map(|it| it.base.clone()).zip(checkout(session, env)) else {
        return Ok(());
    };
    let why = match unblock(move || checkout.has_unlanded_work(&base)).await {
        Ok(false) => return Ok(()),
        Ok(true) => "has work that has not been landed".to_owned(),
        Err(error) => format!("may have work that has not been landed ({error})"),
    };
    let (id, folder) = (&session.session_id, &session.workspace);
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
