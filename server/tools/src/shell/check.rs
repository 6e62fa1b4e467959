//! A check of the daemon's. It is declared and judged once like any command, and then run as often as its proof needs.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use coderd_exec::{Ending, Launch, OnOutput, Profile, ShellState, Status, move_paths};
use coderd_protocol::event::ToolCall;
use coderd_protocol::event::ToolErrorCode;

use super::{Job, KILL_WAIT, Shell, output::not_started};
use crate::call::{Tool, parse};
use crate::traffic::NetworkAccess;
use crate::{Action, Context, Failure, Handle, Outcome, Plan, Prepared, RequestAccess, unblock};

/// The spool keeps the first 16 MiB of an output, and its end.
const MAX_READ_BYTES: u64 = 16 << 20;
const TAIL_BYTES: u64 = 1 << 20;

/// A check that has been allowed.
pub struct CheckCommand(Job);

/// How one run of it differs from the command that was allowed.
pub struct CheckRun {
    /// The command, with any arguments that choose tests or have them named.
    pub command: String,
    /// Variables that it gets on top.
    pub variables: Vec<(String, String)>,
    /// Its sandbox, if that is not the session's.
    pub profile: Option<Profile>,
    /// The workspace and its copy, if it runs in a copy at another path.
    pub moved: Option<[PathBuf; 2]>,
    /// Sees its output as it arrives.
    pub on_output: OnOutput,
}

/// What came of a run.
pub struct CheckOutput {
    /// `None` if it was killed.
    pub exit_code: Option<i32>,
    /// With its secrets masked.
    pub text: String,
}

/// Plans the call of a check. `work` is given the command once policy has allowed it. Blocks.
pub fn plan_check<F>(
    call: &ToolCall,
    context: &Context,
    work: impl FnOnce(CheckCommand, Handle) -> F + Send + 'static,
) -> Result<Prepared, Failure>
where
    F: Future<Output = Result<Outcome, Failure>> + Send + 'static,
{
    let call = parse::<Shell>(serde_json::from_str(&call.arguments).unwrap_or_default())?;
    let title = call.command.clone();
    let (job, script, accesses) = Job::new(call, context)?;
    let mut action = Action::new(title, accesses, move |handle| work(CheckCommand(job), handle));
    action.script = Some(script);
    action.is_check = true;
    Ok(Prepared { name: Shell::NAME.to_owned(), plan: Plan::Act(action) })
}

impl CheckCommand {
    /// The sandbox that it was allowed in.
    pub fn profile(&self) -> Option<&Profile> {
        self.0.sandbox.as_ref().map(|it| &*it.profile)
    }

    /// The folder and the variables that it was allowed with.
    pub fn state(&self) -> &ShellState {
        &self.0.state
    }

    /// Runs it once, and ends whatever it leaves running. `id` is its call's.
    pub async fn run(
        &self,
        run: CheckRun,
        id: u64,
        request_access: RequestAccess,
        cancel: &tokio_util::sync::CancellationToken,
    ) -> Result<CheckOutput, Failure> {
        let Job { call, preamble, state, fixed, sandbox, context, .. } = &self.0;
        let shell = &context.backend.shell;
        let mut state = state.clone();
        let mut command = format!("set -o pipefail; {}", run.command);
        if let Some([from, to]) = &run.moved {
            command = move_paths(&command, from, to);
            state.cwd = move_paths(&state.cwd.to_string_lossy(), from, to).into();
            for value in state.env.values_mut() {
                *value = move_paths(value, from, to);
            }
        }
        let mut fixed = fixed.clone();
        fixed.extend(run.variables.into_iter().map(|(name, value)| (name, Some(value))));
        let gate = NetworkAccess::for_command(request_access, None);
        let profile = run.profile.map(Arc::new);
        let mut confinement = sandbox.as_ref().map(|it| it.confinement(&gate, None, context));
        if let Some((confinement, profile)) = confinement.as_mut().zip(profile.clone()) {
            confinement.profile = profile;
            // Its git changes a copy of the repository.
            confinement.egress = confinement.egress.clone().checking_git(None);
        }
        let filter = context.output_filter();
        let launch = Launch {
            id,
            command,
            preamble: preamble.clone(),
            has_terminal: false,
            state,
            fixed,
            confinement,
            filter,
            background: false,
            on_output: run.on_output,
        };
        let mut running = shell.start(launch).await.map_err(|error| not_started(&error.to_string()))?;
        let seconds = super::seconds(call.timeout, context);
        let ending = gate
            .within(Duration::from_secs_f64(seconds), cancel, running.finished())
            .await
            .map(|it| it.ending);
        shell.kill(id).await;
        if tokio::time::timeout(KILL_WAIT, shell.gone(id)).await.is_err() {
            shell.close().await;
        }
        if let Some(profile) = &profile {
            shell.dismiss(profile).await;
        }
        let spool = shell.spool().clone();
        let mut text = unblock(move || {
            let mut bytes = spool.read(id, 0, MAX_READ_BYTES).1;
            bytes.extend(
                spool.read(id, spool.len(id).saturating_sub(TAIL_BYTES).max(MAX_READ_BYTES), TAIL_BYTES).1,
            );
            spool.remove(id);
            String::from_utf8_lossy(&bytes).into_owned()
        })
        .await;
        let (exit_code, remark) = match ending {
            Ok(Ending::Exited { status: Status::Code(code), .. }) => (Some(code), None),
            // As bash would report it.
            Ok(Ending::Exited { status: Status::Signal(signal), .. }) => (Some(128 + signal), None),
            Ok(Ending::Failed(cause)) => (Some(127), Some(cause)),
            Ok(Ending::Lost) => return Err(not_started("its supervisor died")),
            Ok(Ending::Halted(why)) => {
                return Err(Failure::new(
                    ToolErrorCode::OutcomeUnknown,
                    format!("The sandbox killed the command: {why}"),
                ));
            }
            Err(failure) if cancel.is_cancelled() => return Err(failure),
            Err(_) => (None, Some(format!("Timed out after {seconds} s, and was killed."))),
        };
        for remark in gate.take_refusals().into_iter().chain(remark) {
            text += &format!("\n[{remark}]");
        }
        Ok(CheckOutput { exit_code, text })
    }
}
