//! `shell`: one bash command.

use std::time::Duration;

use coderd_exec::{Ending, Excerpt, Finished, Launch, MAX_COMMAND_BYTES, ShellState, Status};
use coderd_protocol::event::{Access, ToolErrorCode};
use serde::Deserialize;

use crate::call::{Tool, unblock};
use crate::{Action, Backend, Context, Failure, Handle, Outcome, Plan};

const DEFAULT_TIMEOUT_SECS: f64 = 300.0;
const MAX_TIMEOUT_SECS: f64 = 3600.0;
const MAX_LIVE_JOBS: usize = 32;
/// How long a killed command may take to die before its supervisor is dismissed instead.
const KILL_WAIT: Duration = Duration::from_secs(10);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Shell {
    command: String,
    timeout: Option<f64>,
    #[serde(default)]
    background: bool,
}

impl Tool for Shell {
    const NAME: &str = "shell";
    const DESCRIPTION: &str = "Run a bash command, with no terminal or input. The working directory and exported \
        variables carry over. Set `background` for servers and watchers.";
    const PARAMETERS: &str = concat!(
        r#"{"type":"object","properties":{"command":{"type":"string"},"#,
        r#""timeout":{"type":"number","description":"Seconds: 300 by default, 3600 at most"},"#,
        r#""background":{"type":"boolean"}},"required":["command"]}"#,
    );
    const READS_ONLY: bool = false;
    type Arguments = Self;

    fn plan(call: Self, context: &Context) -> Result<Plan, Failure> {
        if call.command.trim().is_empty() || call.command.contains('\0') {
            return Err(Failure::invalid("The command is empty, or has a NUL character in it."));
        } else if call.command.len() > MAX_COMMAND_BYTES {
            return Err(Failure::invalid(
                "The command is over 120 KiB. Put it in a file with write, and run that.",
            ));
        }
        let backend = context.backend.clone();
        if call.background && backend.shell.jobs().values().filter(|job| job.alive).count() >= MAX_LIVE_JOBS {
            return Err(Failure::invalid(format!(
                "{MAX_LIVE_JOBS} jobs are running already. Kill some with the jobs tool."
            )));
        }
        let mut state = ShellState::clone(&context.shell);
        if !backend.is_dir(&state.cwd) {
            // A command meant for one folder must not run in another.
            let gone = std::mem::replace(&mut state.cwd, backend.start_dir.clone());
            let message = format!(
                "Not run: {} no longer exists. You are now in {}.",
                gone.display(),
                state.cwd.display()
            );
            let outcome =
                Outcome { shell: Some(state), ..Failure::new(ToolErrorCode::NotFound, message).into() };
            return Ok(Plan::Act(Action::report(call.command, outcome)));
        }
        let accesses = vec![Access::Process { command: call.command.clone() }];
        Ok(Plan::Act(Action::new(call.command.clone(), accesses, |handle| async move {
            call.run(&backend, state, handle).await
        })))
    }
}

impl Shell {
    async fn run(self, backend: &Backend, state: ShellState, handle: Handle) -> Result<Outcome, Failure> {
        let (Handle { id, cancel, on_output }, background, cwd) =
            (handle, self.background, state.cwd.clone());
        let on_output = if background { Box::new(|_: &[u8]| {}) } else { on_output };
        let started =
            backend.shell.start(Launch { id, command: self.command, state, background, on_output }).await;
        let mut running = started.map_err(|error| not_started(&error.to_string()))?;
        if background {
            return Ok(Outcome::text(format!("Started job {id}. {}", how_to_manage(id))));
        }
        let seconds = self
            .timeout
            .filter(|seconds| *seconds > 0.0)
            .unwrap_or(DEFAULT_TIMEOUT_SECS)
            .min(MAX_TIMEOUT_SECS);
        let (code, why) = tokio::select! {
            biased;
            finished = running.finished() => return report(id, finished, &cwd),
            () = cancel.cancelled() => (ToolErrorCode::Interrupted, "Interrupted: the command was killed.".to_owned()),
            () = tokio::time::sleep(Duration::from_secs_f64(seconds)) => (
                ToolErrorCode::Timeout,
                format!("Timed out after {seconds} s and was killed. Give it a longer timeout, or run it in the background."),
            ),
        };
        backend.shell.kill(id).await;
        if tokio::time::timeout(KILL_WAIT, backend.shell.gone(id)).await.is_err() {
            backend.shell.close().await;
        }
        let spool = backend.shell.spool().clone();
        Ok(with_output(id, &unblock(move || spool.excerpt(id)).await, Some(code), &[why]))
    }
}

fn not_started(cause: &str) -> Failure {
    Failure::new(ToolErrorCode::Io, format!("The command could not be started: {cause}."))
}

fn report(id: u64, finished: Finished, cwd: &std::path::Path) -> Result<Outcome, Failure> {
    let (status, state, lingers) = match finished.ending {
        Ending::Exited { status, state, lingers } => (status, state, lingers),
        Ending::Failed(cause) => return Err(not_started(&cause)),
        Ending::Lost => return Ok(cut_off(id, &finished.output, "its supervisor died")),
    };
    let (exit_code, ending) = match status {
        Status::Code(0) => (Some(0), None),
        Status::Code(code) => (Some(code), Some(format!("Exit code {code}."))),
        Status::Signal(signal) => (None, Some(format!("Killed by signal {signal}."))),
    };
    let error = ending.is_some().then_some(ToolErrorCode::CommandFailed);
    let notes = [
        ending,
        finished.spool_error.map(|error| format!("Some output was lost: {error}.")),
        state
            .as_ref()
            .filter(|state| state.cwd != cwd)
            .map(|state| format!("Now in {}.", state.cwd.display())),
        lingers.then(|| format!("It left processes running, as job {id}. {}", how_to_manage(id))),
    ];
    let mut outcome =
        with_output(id, &finished.output, error, &notes.into_iter().flatten().collect::<Vec<_>>());
    outcome.spool_is_spare &= !lingers;
    Ok(Outcome { exit_code, shell: state, ..outcome })
}

/// The result of a command that was cut off by the death of the process above it.
pub fn cut_off(id: u64, output: &Excerpt, cause: &str) -> Outcome {
    let note = format!(
        "Outcome unknown: {cause} while this ran, and it was not run again. Above is its output so far. \
         Check what it did before you repeat it."
    );
    with_output(id, output, Some(ToolErrorCode::OutcomeUnknown), &[note])
}

fn with_output(id: u64, excerpt: &Excerpt, error: Option<ToolErrorCode>, notes: &[String]) -> Outcome {
    let mut output = render(id, excerpt);
    for note in notes {
        let separator = if output.ends_with('\n') { "" } else { "\n" };
        output.extend([separator, "[", note, "]"]);
    }
    Outcome { error, spool_is_spare: excerpt.tail.is_empty(), ..Outcome::text(output) }
}

/// The head and tail of an output, each cut at a line if one is near, and how to read what is between.
pub(crate) fn render(id: u64, excerpt: &Excerpt) -> String {
    let Excerpt { head, tail, total } = excerpt;
    if *total == 0 {
        return "(no output)".to_owned();
    } else if tail.is_empty() {
        return String::from_utf8_lossy(head).into_owned();
    }
    let near_newline = |bytes: &mut dyn Iterator<Item = &u8>| bytes.take(500).position(|byte| *byte == b'\n');
    let head = &head[..head.len() - near_newline(&mut head.iter().rev()).unwrap_or(0)];
    let tail = &tail[near_newline(&mut tail.iter()).map_or(0, |newline| newline + 1)..];
    let (offset, cut) = (head.len(), total - (head.len() + tail.len()) as u64);
    format!(
        "{}\n[{cut} bytes cut. To read them: call_tool {{\"name\":\"jobs\",\"arguments\":{{\"action\":\"read\",\"id\":{id},\"offset\":{offset}}}}}]\n{}",
        String::from_utf8_lossy(head).trim_end_matches('\n'),
        String::from_utf8_lossy(tail),
    )
}

fn how_to_manage(id: u64) -> String {
    format!(
        r#"To see its output: call_tool {{"name":"jobs","arguments":{{"action":"read","id":{id}}}}}. The action "kill" stops it."#
    )
}
