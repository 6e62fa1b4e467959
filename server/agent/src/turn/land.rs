//! The steps of a landing that are git's. Each can be taken again after a crash.

use coderd_protocol::event::{Landing, LandingFinished, LandingOutcome, LandingPrepared};
use coderd_protocol::{EventData, Problem, ProblemKind};
use coderd_store::Durability;
use coderd_workspace::worktree::{Checkout, Error, Merged, Moved};

use super::{Turn, TurnResources};
use crate::neighbours::Resource;
use crate::{unblock, worktrees};

/// How often the target may move under a landing, or the daemon stop.
const MAX_ATTEMPTS: u32 = 6;
const MAX_FILES: usize = 50;

/// What the log says so far.
struct Standing {
    prepared: Option<LandingPrepared>,
    /// If its checks are over: why it may not land, if it may not.
    verdict: Option<Result<(), String>>,
    may_try: bool,
    /// The files that its checks have created.
    created: Vec<String>,
}

impl Turn {
    pub(super) async fn land(&mut self, resources: &TurnResources) -> Result<(), Problem> {
        let (session, request) = (self.session.clone(), self.open.request.clone());
        let writer = session.writer().await?;
        let (summary, course) = (&writer.fold.state.summary, &writer.fold.turn.landing);
        let parts = summary
            .worktree
            .clone()
            .zip(worktrees::checkout(summary, &resources.environment.client))
            .zip(request.landing);
        let ((worktree, checkout), landing) =
            parts.ok_or_else(|| ProblemKind::Internal.because("there is nothing to land"))?;
        let failure = request.checks.get(course.passed.len()).map(|check| {
if let Some(path) = &course.rewritten {
  return format!("`{}` changed {path}, so it proved nothing of the commit. Land again to take that change in.", check.command);
}
            format!(
                "`{}` does not pass once the work is merged with {}:\n{}",
                check.command,
                landing.target,
                course.output.trim_end()
            )
        });
        let standing = Standing {
            prepared: course.prepared.clone(),
            created: course.created.clone(),
            verdict: course.is_current.then(|| failure.map_or(Ok(()), Err)),
            may_try: course.attempts < MAX_ATTEMPTS,
        };
        drop(writer);
        let neighbours = &session.agent.neighbours;
        if self.landing_lock.is_none() {
            self.ticket = None;
            self.landing_lock =
                self.unless_stopped(neighbours.take(vec![Resource::Landing(worktree.repository)])).await;
            return Ok(());
        }
        let Some(_git) = self.unless_stopped(neighbours.take(vec![Resource::Git(worktree.project)])).await
        else {
            return Ok(());
        };
        let refused = |error: Error| LandingFinished::new(LandingOutcome::Refused, error.to_string()).into();
        let mut batch = self
            .batch()
            .with(unblock(move || step(&checkout, &landing, standing)).await.unwrap_or_else(refused));
        batch.durability = Durability::SyncedWithReserve;
        self.commit(&mut session.writer().await?, batch).await
    }
}

/// Blocks.
fn step(checkout: &Checkout, landing: &Landing, standing: Standing) -> Result<EventData, Error> {
    let target = &landing.target;
    let finished = |outcome, detail: String| LandingFinished::new(outcome, detail);
    let landed = |commit: &str| {
        let left = Some(checkout.ignored_files().join(", ")).filter(|it| !it.is_empty());
        let left = left.map(|it| {
            format!(
                " Ignored files, which any check could see, did not land: {}",
                coderd_protocol::text::one_line(&it, 200)
            )
        });
        finished(
            LandingOutcome::Landed,
            format!("Landed on {target} as {commit:.10}.{}", left.unwrap_or_default()),
        )
        .commit(commit.to_owned())
        .into()
    };
    let hindered = |outcome, what: String, mut files: Vec<String>| {
        files.truncate(MAX_FILES);
        finished(outcome, format!("{what}: {}", files.join(", "))).files(files).into()
    };
    let overlap = |files| {
        hindered(
            LandingOutcome::Overlap,
            format!("{target} has uncommitted changes to files that the work changes too"),
            files,
        )
    };
    standing.prepared.iter().try_for_each(|it| checkout.sweep(&it.commit, &standing.created))?;
    match (&standing.prepared, standing.verdict) {
        (Some(it), _) if checkout.has_landed(target, &it.commit) => return Ok(landed(&it.commit)),
        (_, Some(Err(why))) => return Ok(finished(LandingOutcome::ChecksFailed, why).into()),
        (Some(it), Some(Ok(()))) => match checkout.advance(target, &it.base, &it.commit)? {
            Moved::Done => return Ok(landed(&it.commit)),
            Moved::Overlap(files) => return Ok(overlap(files)),
            Moved::Stale => {}
        },
        _ => {}
    }
    if !standing.may_try {
        return Ok(
            finished(LandingOutcome::Refused, format!("{target} kept moving while the checks ran")).into()
        );
    }
    Ok(match checkout.merge(target, &landing.message, landing.keeps_conflict)? {
        Merged::Ready { base, commit } => LandingPrepared::new(base, commit).into(),
        Merged::Nothing(tip) => {
            finished(LandingOutcome::Nothing, format!("{target} has all of this work already."))
                .commit(tip)
                .into()
        }
        Merged::Conflict(files) => {
            hindered(LandingOutcome::Conflict, format!("the work conflicts with {target} in"), files)
        }
        Merged::Overlap(files) => overlap(files),
    })
}
