//! The active stages. Each is a function from a job to the item's next stage, and can be taken again from its start.

mod deliver;
mod landing;
mod pull;
mod recur;
mod watch;
mod work;
mod worktree;

use std::panic::AssertUnwindSafe;

use coderd_agent::batch::now;
use coderd_protocol::{Problem, ProblemKind};
use futures_util::FutureExt;

pub(crate) use self::landing::MAX_MENDS;
use crate::job::Job;
use crate::rules::item::{Hold, Item, Need, NeedKind, Stage};

/// How often a remote that is out of reach is tried, a few seconds apart, before the item gives up its slot.
const QUICK_TRIES: u32 = 4;
const MAX_STALL_MINUTES: u64 = 30;

/// Takes an item's stage, and stores what follows.
pub(crate) async fn run(mut job: Job) {
    let mut new = Vec::new();
    let taken = AssertUnwindSafe(take_patiently(&mut job, &mut new)).catch_unwind().await;
    let defect = |_| {
        Err(ProblemKind::Internal
            .because("it hit a defect in coderd")
            .advise("Please report this, with the output of `coder daemon logs`."))
    };
    let mut stage = match taken.unwrap_or_else(defect) {
        _ if job.cancel.is_cancelled() => None,
        Ok(stage) => {
            job.item.tries.stalls = 0;
            Some(stage)
        }
        Err(problem) => Some(stalled(&mut job.item, &problem)),
    };
    if let Some(Stage::Delivered { remark } | Stage::Ready { remark }) = &mut stage
        && let Some(left) = worktree::credentials_left(&job).await
    {
        *remark = if remark.is_empty() { left } else { format!("{remark}. {left}") };
    }
    if let Some(Stage::Delivered { remark }) = &stage
        && let Err(problem) = pull::tell_session(&job, remark).await
    {
        tracing::warn!(item = %job.item.id, "its session was not told of the delivery: {}", problem.message);
    }
    job.finish(stage, &new).await;
}

async fn take_patiently(job: &mut Job, new: &mut Vec<Item>) -> Result<Stage, Problem> {
    let mut tries = 0;
    loop {
        let problem = match take(job, new).await {
            Ok(stage) => return Ok(stage),
            Err(problem) => problem,
        };
        let rests_until = job.desk.forge.lock().as_ref().map_or(0, |(_, forge)| forge.rests_until());
        if problem.kind == ProblemKind::LoginRequired {
            *job.desk.forge.lock() = None;
        }
        if rests_until <= now() {
            tries += 1;
        }
        if problem.kind != ProblemKind::Unavailable || tries > QUICK_TRIES {
            return Err(problem);
        }
        let until = rests_until.max(now() + (500 << tries));
        job.set_hold(Some(Hold::waiting(problem.message, Some(until)))).await?;
        job.sleep_until(until).await?;
        job.set_hold(None).await?;
    }
}

async fn take(job: &mut Job, new: &mut Vec<Item>) -> Result<Stage, Problem> {
    match job.item.stage.clone() {
        Stage::Working { task } => Box::pin(work::work(job, task)).await,
        Stage::Delivering { takes_target } => Box::pin(deliver::deliver(job, takes_target)).await,
        Stage::Watching => Box::pin(watch::watch(job)).await,
        Stage::Firing => Box::pin(recur::fire(job, new)).await,
        stage => Ok(stage),
    }
}

/// Nothing is lost: a retry takes the same stage again. What will most likely pass is retried by itself.
fn stalled(item: &mut Item, problem: &Problem) -> Stage {
    let then = match item.stage.clone() {
        Stage::Working { task } => Stage::Queued { task },
        Stage::Firing => Stage::Scheduled { next: now() },
        stage => stage,
    };
    let mut retry_at = None;
    if problem.kind == ProblemKind::Unavailable {
        retry_at = Some(now() + (1 << item.tries.stalls.min(5)).min(MAX_STALL_MINUTES) * 60_000);
        item.tries.stalls += 1;
    }

    Stage::NeedsYou(Need {
        kind: NeedKind::Fault,
        reason: problem.to_string(),
        then: Box::new(then),
        retry_at,
    })
}
