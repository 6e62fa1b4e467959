//! Logging the changes that are not part of a call's own result: those of jobs and of hooks, and those that were missed.

use std::sync::Arc;

use coderd_protocol::Problem;
use coderd_tools::unblock;

use crate::recording::{Call, Recorded, Recording};
use crate::session::{LoadedSession, Reservation};
use crate::unlogged;

/// Logs what background jobs have changed, and forgets those that have ended.
pub(crate) async fn record_jobs(session: &LoadedSession) -> Result<(), Problem> {
    let mut known = session.jobs.lock().await;
    if known.is_empty() {
        return Ok(());
    }
    let running = session.machine().shell.jobs();
    let is_alive = |job: &Recording| running.get(&job.job()).is_some_and(|it| it.alive);
    let jobs: Vec<_> = known.iter().map(|job| (job.clone(), is_alive(job))).collect();
    let config = session.latest_config();
    let read = move || {
        let recorded: Vec<_> = jobs.iter().map(|(job, goes_on)| job.read(*goes_on)).collect();
        if let Some(config) = config {
            for ((job, _), recorded) in jobs.iter().zip(&recorded) {
                job.tell_written(recorded, &config, false);
            }
        }
        (jobs, recorded)
    };
    let (jobs, recorded) = unblock(read).await;
    *known = jobs.iter().filter(|(_, goes_on)| *goes_on).map(|(job, _)| job.clone()).collect();
    log(session, &recorded).await?;
    unblock(move || {
        for (job, goes_on) in jobs {
            job.forget_logged(goes_on);
        }
    })
    .await;
    Ok(())
}

/// Unless a turn is running, logs what jobs have changed, and whatever a crash or a full disk kept out of the log.
pub async fn record_between_turns(session: &Reservation) -> Result<(), Problem> {
    if session.read(|fold| fold.state.running.is_some()).await? {
        return Ok(());
    }
    record_jobs(session).await?;
    if let Err(problem) = unlogged::recover(session).await {
        tracing::warn!("some changes are still not recorded: {}", problem.message);
    }
    Ok(())
}

/// Before a turn is judged or ends, logs whatever its snapshots have missed. After each call they look only where the system reports a
/// change, and it does not report one that is made through a hard link elsewhere. Says whether it looked at every file.
pub(crate) async fn record_unreported(session: &LoadedSession) -> Result<bool, Problem> {
    let Some(recorder) = session.recorder.lock().await.clone() else { return Ok(false) };
    let Some(id) = recorder.last_observed.lock().take() else { return Ok(false) };
    let head = session.read(|fold| fold.state.summary.head).await?;
    let call = Call::beside(id, head, &Default::default());
    let begin = move || {
        let recording = Recording::begin(recorder.clone(), call);
        recorder.scope.distrust_watches();
        recording
    };
    conclude(session, unblock(begin).await?).await?;
    Ok(true)
}

/// Logs all that has changed, for a recording that has left no process running.
pub(crate) async fn conclude(session: &LoadedSession, recording: Arc<Recording>) -> Result<(), Problem> {
    let shared = recording.clone();
    let recorded = unblock(move || shared.read(false)).await;
    log(session, &[recorded]).await?;
    unblock(move || recording.forget_logged(false)).await;
    Ok(())
}

/// What changes between turns is part of none.
async fn log(session: &LoadedSession, all: &[Recorded]) -> Result<(), Problem> {
    session
        .commit(|fold, batch| {
            batch.join_running_turn(fold);
            for recorded in all {
                recorded.log(batch);
            }
            Ok(())
        })
        .await
}
