//! Running a command that has been allowed, until it ends, is killed, or goes on as a job.

use std::sync::Arc;
use std::time::Duration;

use coderd_exec::{Ending, Launch, Shell};
use coderd_protocol::event::ToolErrorCode;

use super::output::{how_to_manage, not_started, report, with_output};
use super::{Job, KILL_WAIT, MAX_TIMEOUT_SECS, confine, hidden, seconds};
use crate::call::unblock;
use crate::jobs::{self, Started, Until};
use crate::traffic::NetworkAccess;
use crate::{Failure, Handle, Outcome};

/// A command that has printed in this many seconds before its timeout, or in the second half of a shorter one, is still working.
const RECENT_SECS: f64 = 30.0;

/// Why a call ends before its command has.
enum Early {
    Killed(ToolErrorCode, String),
    /// These words go before the job's number.
    GoesOn(String),
    /// The same, for a command that was meant to end, and so is not left running for ever.
    Overdue(String),
}

impl Job {
    pub(super) async fn run(self, handle: Handle) -> Result<Outcome, Failure> {
        let Handle { id, cancel, on_output, request_access, before_change, .. } = handle;
        let Self { call, context, .. } = &self;
        let shell = &context.backend.shell;
        let gate = NetworkAccess::for_command(request_access, before_change);
        let confinement = self.sandbox.as_ref().map(|it| it.confinement(&gate, call.expose, context));
        let launch = Launch {
            id,
            command: call.command.clone(),
            preamble: self.preamble.clone(),
            has_terminal: call.tty,
            state: self.state.clone(),
            fixed: self.fixed.clone(),
            confinement,
            filter: context.output_filter(),
            background: call.background,
            on_output: if call.background { Box::new(|_: &[u8]| {}) } else { on_output },
        };
        let mut running = shell.start(launch).await.map_err(|error| not_started(&error.to_string()))?;
        let exposed =
            call.expose.map(|port| format!("The user can reach port {port} at http://localhost:{port}."));
        if call.background {
            let started =
                format!("Started job {id}. {} {}", how_to_manage(id, call.tty), exposed.unwrap_or_default());
            return Ok(self.leave_running(id, &gate, 0, Outcome::text(started.trim_end())));
        }
        let early = tokio::select! {
            biased;
            finished = running.finished() => Ok(finished),
            () = cancel.cancelled() => Err(Early::Killed(ToolErrorCode::Interrupted, "Interrupted: the command was killed.".to_owned())),
            early = self.run_out(id, &gate) => Err(early),
        };
        let ending = match early {
            Err(Early::GoesOn(_) | Early::Overdue(_)) if !shell.detach(id) => Ok(running.finished().await),
            other => other,
        };
        let spool = shell.spool().clone();
        let mut outcome = match ending {
            Ok(mut finished) => {
                if call.forgets_state
                    && let Ending::Exited { state, .. } = &mut finished.ending
                {
                    *state = None;
                }
                let total = finished.output.total;
                let outcome = report(id, finished, &self.state.cwd)?;
                if outcome.left_job.is_some() {
                    self.leave_running(id, &gate, total, outcome)
                } else {
                    outcome
                }
            }
            Err(Early::Killed(code, why)) => {
                shell.kill(id).await;
                if tokio::time::timeout(KILL_WAIT, shell.gone(id)).await.is_err() {
                    shell.close().await;
                }
                with_output(id, &unblock(move || spool.excerpt(id)).await, Some(code), &[why])
            }
            Err(ref early @ (Early::GoesOn(ref why) | Early::Overdue(ref why))) => {
                if let Early::Overdue(_) = early {
                    tokio::spawn(kill_in_the_end(shell.clone(), id));
                }
                let excerpt = unblock(move || spool.excerpt(id)).await;
                let note = format!("{why}, as job {id}. {}", how_to_manage(id, call.tty));
                self.leave_running(id, &gate, excerpt.total, with_output(id, &excerpt, None, &[note]))
            }
        };

        let has_failed = outcome.error.is_some();
        let mut remarks = Vec::new();
        if let Some(sandbox) = &self.sandbox {
            remarks = confine::remarks(sandbox, gate.take_refusals(), &outcome.output, has_failed);
        }
        let Self { call, sandbox, fixed, state, context, unseen_changes, .. } = self;
        if has_failed {
            let text = format!("{}\n{}", call.command, outcome.output);
            remarks.extend(
                unblock(move || hidden::remarks(&text, sandbox.as_ref(), &fixed, &state.cwd, &context)).await,
            );
        }
        for remark in remarks.into_iter().chain(unseen_changes).chain(exposed) {
            outcome.remark(&remark);
        }
        Ok(outcome)
    }

    /// Waits for as long as the call may last.
    async fn run_out(&self, id: u64, gate: &NetworkAccess) -> Early {
        let Self { call, context, .. } = self;
        let shell = &context.backend.shell;
        let is_models = !context.is_users_own && !call.forgets_state;
        let seconds = seconds(call.timeout, context);
        let yields_after = call
            .yield_time_ms
            .map(|it| Duration::from_millis(it).min(Duration::from_secs_f64(MAX_TIMEOUT_SECS)));
        if is_models && call.tty {
            let limit = yields_after.unwrap_or(Duration::from_secs_f64(seconds));
            let _ = tokio::time::timeout(
                limit,
                jobs::wait(shell, id, 0, &Until::Prompt { is_patient: yields_after.is_some() }),
            )
            .await;
            return Early::GoesOn("Still running".to_owned());
        } else if is_models
            && let Some(time) = yields_after
            && jobs::has_room(context)
        {
            gate.countdown(time).await;
            return Early::GoesOn("Still running".to_owned());
        }
        let printed = || shell.jobs().get(&id).map_or(0, |job| job.printed);
        let recent = RECENT_SECS.min(seconds / 2.0);
        gate.countdown(Duration::from_secs_f64(seconds - recent)).await;
        let before = printed();
        gate.countdown(Duration::from_secs_f64(recent)).await;
        if is_models && printed() > before && jobs::has_room(context) {
            return Early::Overdue(format!(
                "Not finished after {seconds} s, but still printing, so it goes on for up to an hour"
            ));
        }
        let advice =
            "Give it a longer timeout, run it in the background, or set `tty` if it waits for input.";
        Early::Killed(ToolErrorCode::Timeout, format!("Timed out after {seconds} s and was killed. {advice}"))
    }

    /// `shown` is how much of its output the model has had.
    fn leave_running(&self, id: u64, gate: &Arc<NetworkAccess>, shown: u64, outcome: Outcome) -> Outcome {
        let machine = &self.context.backend;
        let listed = machine.shell.jobs();
        let mut jobs = machine.jobs.lock();
        jobs.retain(|id, _| listed.contains_key(id));
        let started = Started {
            accesses: self.accesses.clone(),
            cwd: self.state.cwd.clone(),
            gate: Arc::downgrade(gate),
            shown,
            unfinished: String::new(),
            entered: Some(Default::default()),
        };
        jobs.insert(id, started);
        Outcome { changed_jobs: true, left_job: Some(id), spool_is_spare: false, ..outcome }
    }
}

async fn kill_in_the_end(shell: Arc<Shell>, id: u64) {
    if tokio::time::timeout(Duration::from_secs_f64(MAX_TIMEOUT_SECS), shell.gone(id)).await.is_err() {
        shell.kill(id).await;
    }
}
