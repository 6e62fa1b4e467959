//! The worktree in which an item is worked on: what it starts from, and making it.

use std::path::Path;

use coderd_agent::validation::invalid;
use coderd_agent::worktrees;
use coderd_protocol::api::{CreateSession, Delivery, UpdateSession};
use coderd_protocol::{Problem, SessionSummary, text};
use coderd_tools::unblock;
use coderd_workspace::git::commits;

use crate::desk;
use crate::job::Job;
use crate::rules::item::{Item, Stage};

/// The item's session, if it is on this machine and still has its worktree.
pub(super) async fn session(job: &Job) -> Result<Option<SessionSummary>, Problem> {
    let Some(id) = job.item.session() else { return Ok(None) };
    let Some(summary) = job.host.services.setup.store.sessions().summary(id).await? else { return Ok(None) };
    let is_own = summary.worktree.is_some() && summary.project() == job.desk.project;
    Ok(if is_own && Path::new(&summary.workspace).exists() { Some(summary) } else { None })
}

/// A sentence that names the new credential files in the item's worktree, if it has any. They are in none of its commits.
pub(super) async fn credentials_left(job: &Job) -> Option<String> {
    let checkout = worktrees::checkout(&session(job).await.ok()??, &job.desk.env_for(&job.item.id))?;
    let names = unblock(move || checkout.credentials()).await.join(", ");
    (!names.is_empty())
        .then(|| format!("Credential files stay in its worktree: {}", text::one_line(&names, 200)))
}

/// Makes the sessions of a fresh attempt, as far as they are missing.
pub(super) async fn begin(job: &mut Job) -> Result<(), Problem> {
    if job.item.work.base.is_none() {
        job.item.work.base = Some(foundation(job).await?);
        job.item.work.target = Some(job.target());
    }
    let base = job.item.work.base.clone();
    for nth in job.item.work.sessions.len()..job.item.request.race.unwrap_or(1).max(1) as usize {
        create(job, nth, base.clone()).await?;
    }
    job.save().await
}

/// For an item whose session is gone or on another machine, makes one from its proven commit. Says whether that could be had.
pub(super) async fn take_over(job: &mut Job) -> Result<bool, Problem> {
    let Some(commit) = job.item.work.commit.clone() else { return Ok(false) };
    if !obtain(job, &job.item).await? {
        return Ok(false);
    }
    job.item.work.sessions.clear();
    create(job, job.item.sessions.len(), Some(commit)).await?;
    job.save().await.map(|()| true)
}

async fn create(job: &mut Job, nth: usize, base: Option<String>) -> Result<(), Problem> {
    let project = Path::new(&job.desk.project);
    let folder = project.join(&job.item.request.folder);
    let cwd = if folder.is_dir() { &folder } else { project };
    let request = CreateSession::new(cwd.to_string_lossy())
        .env(desk::without_tokens(&job.desk.env()))
        .worktree(true)
        .trust(job.desk.run().plan.rights.trust)
        .base(base);
    let id = job.host.once(job.key(&format!("create/{nth}")), request).await?.session_id;
    job.add_session(&id);
    job.host.call(UpdateSession::new(id).title(job.item.title())).await.map(drop)
}

/// Has the repository get an item's commit, and says whether it could.
async fn obtain(job: &Job, item: &Item) -> Result<bool, Problem> {
    let Some(commit) = &item.work.commit else { return Ok(false) };
    let repository = job.repository();
    if !repository.has(commit).await && !item.offered.is_empty() {
        let upstream = repository.upstream(&job.target()).await?;
        upstream.fetch(&item.remote_branch()).await?;
        upstream.fetch(&job.target()).await?;
    }
    Ok(repository.has(commit).await)
}

/// The target's latest commit, joined with the work of the items that this one comes after.
async fn foundation(job: &Job) -> Result<String, Problem> {
    let repository = job.repository();
    let target = job.target();
    let mut base = if job.item.is_teams || job.desk.run().plan.deliver == Delivery::PullRequest {
        repository.upstream(&target).await?.tip_of(&target).await?
    } else {
        repository.tip_of(&target).await?
    };
    let earlier: Vec<Item> = job.desk.board.lock().earlier(&job.item).cloned().collect();
    for item in earlier {
        let is_delivered = matches!(item.stage, Stage::Delivered { .. });
        let mut joined = None;
        if let Some(commit) = item.work.commit.clone()
            && obtain(job, &item).await?
        {
            let base = base.clone();
            joined = repository
                .git(move |git| {
                    // The target may have its changes in another commit, after a rebase or a squash.
                    let tree = git.run(&["rev-parse", &format!("{base}^{{tree}}")])?;
                    if is_delivered && commits::merged_tree(git, &base, &commit)? == Some(tree) {
                        return Ok(Some(base));
                    }
                    commits::join(git, &base, &commit)
                })
                .await?;
        }
        match joined {
            Some(joined) => base = joined,
            None if is_delivered => {}
            None => {
                let id = &item.id;
                let problem = invalid(format!(
                    "the work of {id}, which it comes after, is gone or conflicts with the rest of what it would start on"
                ));
                return Err(problem.advise(format!("Deliver that first: coder backlog accept {id}")));
            }
        }
    }
    Ok(base)
}
