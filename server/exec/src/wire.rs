//! What the daemon and a supervisor say to each other: JSON lines, over the supervisor's standard streams.

use std::collections::BTreeMap;
use std::io::Write;
use std::path::PathBuf;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::{Answer, GitCall, Intent, Look, ShellState};

#[derive(Serialize, Deserialize)]
pub(crate) enum Order {
    Run(Run),
    Kill {
        id: u64,
    },
    Tell {
        id: u64,
        text: String,
    },
    /// Answers a report of a system call that waits.
    Answer {
        id: u64,
        call: u64,
        answer: Answer,
    },
    /// Asks for a `Report::Echo`, which wakes the thread that reads reports.
    Echo,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Run {
    pub(crate) id: u64,
    pub(crate) command: String,
    pub(crate) cwd: PathBuf,
    pub(crate) env: BTreeMap<String, String>,
    /// Set or unset on top of those, for this command alone.
    pub(crate) fixed: BTreeMap<String, Option<String>>,
    /// Whether it is told things, on descriptor 98.
    pub(crate) listens: bool,
    /// Whether it has a terminal, at which what it is told is typed.
    #[serde(default)]
    pub(crate) has_terminal: bool,
    /// What bash runs first.
    #[serde(default)]
    pub(crate) preamble: String,
    /// Whether it waits for the daemon before each change to a file.
    pub(crate) is_intercepted: bool,
    /// Where bash is looked for instead of its own `PATH`, if no sandbox holds it.
    #[serde(default)]
    pub(crate) safe_path: Option<String>,
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Report {
    /// Followed by that many raw bytes.
    Output { id: u64, bytes: usize },
    /// Bash has exited, and what it printed has been sent.
    Exited { id: u64, status: Status, state: Option<ShellState>, lingers: bool },
    /// A system call of the command waits for an `Order::Answer`.
    Intends { id: u64, call: u64, intent: Intent },
    /// So does one that must not go on before the sandbox has been checked, such as the start of a program.
    Waits { id: u64, call: u64, look: Look },
    /// So does one with which git locks its index, in order to update files. A refusal ends that git.
    Updates { id: u64, call: u64, git: GitCall },
    /// Answers an `Order::Echo`.
    Echo,
    /// The last process that a lingering command started has exited.
    Gone { id: u64 },
    /// Bash could not be started.
    Failed { id: u64, error: String },
}

/// How a command ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Status {
    /// It exited with this code.
    Code(i32),
    /// This signal killed it.
    Signal(i32),
}

pub(crate) fn line(message: &impl Serialize) -> std::io::Result<Vec<u8>> {
    let mut line = serde_json::to_vec(message)?;
    line.push(b'\n');
    Ok(line)
}

/// A supervisor's way to the daemon. Writes block, which holds a command back when the daemon can't keep up with its output.
pub(crate) struct Reports(Mutex<std::fs::File>);

impl Reports {
    pub(crate) fn new(output: std::fs::File) -> Self {
        Self(Mutex::new(output))
    }

    /// An error means that the daemon has gone, which the end of standard input is about to show.
    pub(crate) fn send(&self, report: &Report, bytes: &[u8]) {
        let _ = line(report).and_then(|line| self.0.lock().write_all(&[&line, bytes].concat()));
    }
}
