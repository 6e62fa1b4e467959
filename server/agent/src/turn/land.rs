//! The steps of a landing that are git's. Each can be taken again after a crash.

use coderd_protocol::event::{Landing, LandingFinished, LandingOutcome, LandingPrepared};
use coderd_protocol::{EventData, Problem, ProblemKind};
use coderd_store::Durability;
use coderd_workspace::worktree::{Checkout, Error, Merged, Merging, Moved, Onto};

use super::resources::TurnResources;
use super::state::Turn;
use crate::services::locks::Resource;
use crate::worktrees;
use coderd_engine::{SessionFold, landing};
use coderd_protocol::event::TurnQueued;
use coderd_tools::unblock;

/// How often the target may move under a landing.
const MAX_ATTEMPTS: u32 = 6;
const MAX_FILES: usize = 50;

/// What the log says so far.
struct Standing {
    /// The commit that the worktree was made from.
    first: String,
    /// Whether anything has been undone since the work last landed.
    has_undone: bool,
    prepared: Option<LandingPrepared>,
    /// If its proof is over: why it may not land, if it may not.
    verdict: Option<Option<LandingFinished>>,
    may_try: bool,
}

pub(super) async fn land(turn: &mut Turn, resources: &TurnResources) -> Result<(), Problem> {
    let session = turn.session.clone();
    let request = turn.open.request.clone();
    let nothing = || ProblemKind::Internal.because("there is nothing to land");
    let mut landing = request.landing.clone().ok_or_else(nothing)?;
    if let Some(written) = session.read(|fold| fold.turn.landing.message.clone()).await? {
        landing.message = written;
    }
    let look = |fold: &SessionFold| (fold.state.summary.clone(), standing(fold, &request));
    let (summary, standing) = session.read(look).await?;
    let checkout = worktrees::checkout(&summary, &resources.environment.client).ok_or_else(nothing)?;
    let worktree = summary.worktree.ok_or_else(nothing)?;
    if standing.prepared.is_none()
        && let Some(path) = session.config().await?.withheld_files().next()
    {
        let detail = format!(
            "A command may have copied a secret to {}. Look at the file, then delete it, restore it from git, or grant it as a credential.",
            path.display()
        );
        return turn.append_one(LandingFinished::new(LandingOutcome::Refused, detail)).await;
    }
    let locks = &session.services.workspaces.locks;
    if turn.landing_lock.is_none() && landing.onto.is_none() {
        turn.ticket = None;
        turn.landing_lock =
            turn.unless_stopped(locks.take(vec![Resource::Landing(worktree.repository)])).await;
        return Ok(());
    }
    let Some(_git) = turn.unless_stopped(locks.take(vec![Resource::Git(worktree.project)])).await else {
        return Ok(());
    };
    let refused = |error: Error| LandingFinished::new(LandingOutcome::Refused, error.to_string()).into();
    let mut batch =
        turn.batch().with(unblock(move || step(&checkout, &landing, standing)).await.unwrap_or_else(refused));
    batch.durability = Durability::SyncedWithReserve;
    turn.append(batch).await
}

fn standing(fold: &SessionFold, request: &TurnQueued) -> Standing {
    let progress = &fold.turn.landing;
    Standing {
        first: fold.state.summary.worktree.as_ref().map(|it| it.base.clone()).unwrap_or_default(),
        has_undone: fold.undone_seq > fold.landed_seq,
        prepared: progress.prepared.clone(),
        verdict: if progress.is_current { Some(landing::objection(fold, request)) } else { None },
        may_try: progress.attempts < MAX_ATTEMPTS,
    }
}

/// Sentences that name the files which stay in a worktree. Blocks.
fn left_behind(checkout: &Checkout, first: &str) -> String {
    naming("Credential files did not land", &checkout.credentials())
        + &naming("Ignored files did not land", &checkout.ignored_files())
        + &naming(
            "Changes in submodules did not land",
            &checkout.uncommitted_in_submodules(first).unwrap_or_default(),
        )
}

/// A further sentence that ends in the names of some files, if there are any.
fn naming(start: &str, files: &[String]) -> String {
    if files.is_empty() {
        return String::new();
    }
    format!(" {start}: {}.", coderd_protocol::text::one_line(&files.join(", "), 200))
}

/// Blocks.
fn step(checkout: &Checkout, landing: &Landing, standing: Standing) -> Result<EventData, Error> {
    // A commit that stands in for the target is named by itself, so that a model can merge it.
    let target = &landing.onto.as_ref().map_or(landing.target.clone(), |commit| format!("{commit:.12}"));
    let finished = |outcome, detail: String| LandingFinished::new(outcome, detail);
    let landed = |commit: &str| {
        let detail = format!("Landed on {target} as {commit:.10}.{}", left_behind(checkout, &standing.first));
        finished(LandingOutcome::Landed, detail).commit(commit.to_owned()).into()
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

    match (&standing.prepared, standing.verdict) {
        (Some(it), _) if landing.onto.is_none() && checkout.has_landed(target, &it.commit) => {
            return Ok(landed(&it.commit));
        }
        (_, Some(Some(mut objection))) => {
            objection.detail += &naming(
                "The checks ran without what is not committed of these credential files",
                &checkout.credentials(),
            );
            return Ok(objection.into());
        }
        // If the files have changed since the commit was made, the proof was of something else.
        (Some(it), Some(None)) if checkout.holds(&it.commit)? => {
            if landing.onto.is_some() {
                let detail = format!(
                    "Committed on {} as {:.10}.{}",
                    checkout.branch,
                    it.commit,
                    left_behind(checkout, &standing.first)
                );
                return Ok(finished(LandingOutcome::Committed, detail).commit(it.commit.clone()).into());
            }
            match checkout.advance(target, &it.base, &it.commit)? {
                Moved::Done => return Ok(landed(&it.commit)),
                Moved::Overlap(files) => return Ok(overlap(files)),
                Moved::Stale => {}
            }
        }
        _ => {}
    }
    if !standing.may_try {
        return Ok(finished(
            LandingOutcome::Refused,
            format!("{target} or the work kept changing while the checks ran"),
        )
        .into());
    }
    let merging = Merging {
        onto: landing.onto.as_deref().map_or(Onto::Branch(target), Onto::Commit),
        has_undone: standing.has_undone,
        message: &landing.message,
        keeps_conflict: landing.keeps_conflict,
        squashes: landing.squashes == Some(true),
    };
    Ok(match checkout.merge(&merging)? {
        Merged::Ready { base, commit } => LandingPrepared::new(base, commit).into(),
        Merged::Nothing(tip) => finished(
            LandingOutcome::Nothing,
            format!("{target} has all of this work already.{}", left_behind(checkout, &standing.first)),
        )
        .commit(tip)
        .into(),
        Merged::Conflict(files) => {
            hindered(LandingOutcome::Conflict, format!("the work conflicts with {target} in"), files)
        }
        Merged::Overlap(files) => overlap(files),
    })
}
