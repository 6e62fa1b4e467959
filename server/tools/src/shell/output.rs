//! What the model is told of a command's output, and of how it ended.

use std::path::Path;

use coderd_exec::{Ending, Excerpt, Finished, Status, screen};
use coderd_protocol::event::{ToolErrorCode, exit_remark};

use crate::{Failure, Outcome};

/// Past this, the colours are not worth keeping in the log.
const MAX_COLOURED_BYTES: usize = 96 << 10;

pub(super) fn not_started(cause: &str) -> Failure {
    Failure::new(ToolErrorCode::Io, format!("The command could not be started: {cause}."))
}

/// `cwd` is the folder in which it started.
pub(super) fn report(id: u64, finished: Finished, cwd: &Path) -> Result<Outcome, Failure> {
    let (status, state, lingers) = match finished.ending {
        Ending::Exited { status, state, lingers, .. } => (status, state, lingers),
        Ending::Failed(cause) => return Err(not_started(&cause)),
        Ending::Lost => return Ok(cut_off(id, &finished.output, "its supervisor died")),
        Ending::Halted(_) => return Ok(cut_off(id, &finished.output, "the sandbox killed it")),
    };
    let (exit_code, ending) = match status {
        Status::Code(0) => (Some(0), None),
        Status::Code(code) => (Some(code), Some(exit_remark(code))),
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
        lingers.then(|| format!("It left processes running, as job {id}. {}", how_to_manage(id, false))),
    ];
    let mut outcome =
        with_output(id, &finished.output, error, &notes.into_iter().flatten().collect::<Vec<_>>());
    outcome.spool_is_spare &= !lingers;
    Ok(Outcome { exit_code, shell: state, changed_jobs: lingers, left_job: lingers.then_some(id), ..outcome })
}

/// The result of a command that was cut off by the death of the process above it.
pub fn cut_off(id: u64, output: &Excerpt, cause: &str) -> Outcome {
    let note = format!(
        "Outcome unknown: {cause} while this ran, and it was not run again. Above is its output so far. \
         Check what it did before you repeat it."
    );
    with_output(id, output, Some(ToolErrorCode::OutcomeUnknown), &[note])
}

/// The head and tail of an output, and how to read what is between.
pub(crate) fn with_output(
    id: u64,
    excerpt: &Excerpt,
    error: Option<ToolErrorCode>,
    notes: &[String],
) -> Outcome {
    let Excerpt { head, tail, offset, cut, .. } = excerpt;
    let shown = match (head.is_empty(), tail.is_empty()) {
        (true, true) => "(no output)".to_owned(),
        (_, true) => head.clone(),
        _ => format!(
            "{}\n[{cut} bytes cut. To read them: call_tool {{\"name\":\"jobs\",\"arguments\":{{\"action\":\"read\",\"id\":{id},\"offset\":{offset}}}}}]\n{tail}",
            head.trim_end_matches('\n')
        ),
    };
    let mut outcome = Outcome {
        error,
        spool_is_spare: tail.is_empty(),
        is_silent: head.is_empty(),
        ..Outcome::text(screen::without_colours(&shown))
    };
    outcome.coloured = Some(shown).filter(|it| *it != outcome.output && it.len() <= MAX_COLOURED_BYTES);
    for note in notes {
        outcome.remark(note);
    }
    outcome
}

pub(super) fn how_to_manage(id: u64, has_terminal: bool) -> String {
    if has_terminal {
        format!(
            r#"To type: call_tool {{"name":"jobs","arguments":{{"action":"write","id":{id},"text":"...\n"}}}}. It also has "wait" and "kill"."#
        )
    } else {
        format!(
            r#"You are told when it ends. To wait for that, or `until` a line matches a regex: call_tool {{"name":"jobs","arguments":{{"action":"wait","id":{id}}}}}. It also has "read" and "kill"."#
        )
    }
}
