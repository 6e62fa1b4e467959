//! The task that runs a session's turns, one after another, and outlives them while a process does.

use coderd_engine::notes;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use coderd_protocol::event::{CommandQueued, EndReason, TurnStarted};
use coderd_protocol::{CloseReason, Closed, Problem, ProblemKind};
use futures_util::FutureExt;
use futures_util::future::OptionFuture;
use tracing::Instrument;

use crate::session::Session;
use crate::slots::Ticket;
use crate::turn::{self, Turn};
use crate::writer::{Batch, Writer};
use crate::{relocation, unblock, upkeep};

/// How often a session tries again to record that it failed, while the store can't be written.
const STORE_RETRY: Duration = Duration::from_secs(1);

pub(crate) fn spawn(session: Arc<Session>) {
    let (agent, span) = (session.agent.clone(), tracing::info_span!("session", id = %session.id));
    let driver = Driver { ticket: Some(agent.slots.ticket()), session };
    agent.drivers.spawn(driver.run().instrument(span));
}

struct Driver {
    session: Arc<Session>,
    ticket: Option<Ticket>,
}

impl Driver {
    async fn run(mut self) {
        let session = self.session.clone();
        loop {
            let problem = match AssertUnwindSafe(self.advance()).catch_unwind().await {
                Ok(Ok(true)) => continue,
                Ok(Ok(false)) => break,
                Ok(Err(problem)) => problem,
                Err(_) => ProblemKind::Internal.because("the turn hit a defect in coderd").advise(
                    "The session is intact. Please report this, with the output of `coder daemon logs`.",
                ),
            };
            self.ticket = None;
            if !self.fail(problem).await {
                session.loaded.lock().await.take();
                break;
            }
        }
        let agent = session.agent.clone();
        drop((self, session));
        if !agent.stopping.is_cancelled() {
            agent.background_tasks.clone().spawn(async move { upkeep::expire_undo_data(&agent).await });
        }
        unblock(coderd_exec::os::release_memory).await;
    }

    /// Does the next thing, and says whether there may be more.
    async fn advance(&mut self) -> Result<bool, Problem> {
        let (session, agent) = (&self.session, &self.session.agent);
        let mut writer = session.writer().await?;
        if writer.fold.state.undoing.is_some() && !agent.stopping.is_cancelled() {
            match session.finish_undo(&mut writer).await {
                Ok(written) => written.unwrap_or_else(|problem| tracing::warn!("{}", problem.message)),
                Err(_) => tokio::time::sleep(STORE_RETRY).await,
            }
            return Ok(true);
        }
        let (state, shell) = (&writer.fold.state, writer.backend.shell.clone());
        let (is_left_over, is_queued) = (state.running.is_some(), !state.queue.is_empty());
        if agent.stopping.is_cancelled() || !(is_left_over || is_queued || shell.is_occupied()) {
            shell.close().await;
            if let Err(problem) = session.record_job_changes(&mut writer).await {
                tracing::warn!("a job's changes were not recorded: {}", problem.message);
            }
            writer.has_driver = false;
            writer.recorder = None;
            writer.jobs.clear();
            return Ok(false);
        }
        if is_left_over {
            turn::resume(session, &mut writer).await?;
        } else {
            drop(writer);
            let ticket = self.ticket.take().filter(|_| is_queued);
            self.ticket = ticket.or_else(|| is_queued.then(|| agent.slots.ticket()));
            tokio::select! {
                biased;
                () = agent.stopping.cancelled() => return Ok(true),
                Some(()) = OptionFuture::from(self.ticket.as_mut().map(Ticket::ready)) => {}
                () = shell.vacant(), if !is_queued => return Ok(true),
                () = session.wake.notified() => return Ok(true),
            }
            writer = session.writer().await?;
            if !start(session, &mut writer).await? {
                return Ok(true);
            }
        }
        let turn = Turn::new(session.clone(), &mut writer, self.ticket.take());
        drop(writer);
        match turn {
            Some(turn) => turn.run().await.map(|()| true),
            None => Ok(true),
        }
    }

    /// Ends the first open turn with a problem, and says whether the driver can go on.
    async fn fail(&self, problem: Problem) -> bool {
        let session = &self.session;
        tracing::warn!("the turn failed: {}", problem.message);
        loop {
            let attempt = async {
                session
                    .recall_children()
                    .await
                    .unwrap_or_else(|problem| tracing::warn!("{}", problem.message));
                let mut writer = session.writer().await?;
                turn::end(session, &mut writer, EndReason::Error, Some(problem.clone())).await
            };
            match attempt.await {
                Ok(()) => return true,
                Err(error) if error.kind == ProblemKind::NotFound => return false,
                // The log can't say what has happened, so subscribers are told directly.
                Err(error) => session.live.close(Closed::new(CloseReason::Error).error(error)),
            }
            if session.agent.stopping.run_until_cancelled(tokio::time::sleep(STORE_RETRY)).await.is_none() {
                return false;
            }
        }
    }
}

/// Starts the first queued turn, unless it has been withdrawn meanwhile.
async fn start(session: &Arc<Session>, writer: &mut Writer<'_>) -> Result<bool, Problem> {
    session.record_job_changes(writer).await?;
    let fold = &writer.fold;
    let Some(turn) = fold.state.queue.front() else { return Ok(false) };
    let (request, mut batch) = (&turn.request, Batch::new(Some(&turn.turn_id)));
    let mode = request.mode.unwrap_or(fold.state.summary.mode);
    batch.push(TurnStarted::new(mode, request.model.clone()));
    let change = notes::mode_change(fold.known_mode, mode);
    change.iter().chain(&fold.pending_notes).for_each(|text| batch.push(notes::note(text)));
    match &request.command {
        Some(command) => batch.push(CommandQueued::new(format!("user_{}", writer.next_seq(&batch)), command)),
        None if !request.has_model() => {}
        None => batch.push(notes::from_user(&request.input, &request.input_id)),
    }
    session.adopt_environment(&request.input_id).await?;
    tracing::info!(turn = %turn.turn_id, %mode, "turn started");
    // The ignore rules are read again for each turn.
    writer.recorder = None;
    writer.commit(batch).await?;
    let project = writer.fold.state.summary.project().to_owned();
    tokio::spawn(relocation::remember(session.store.clone(), project, Some(session.id.clone())));
    Ok(true)
}
