//! The runs of git that bring files to what a commit has. The daemon stops one that would end half way, before it begins.
//!
//! The supervisor asks when git locks its index. Where that can't be intercepted, git's file monitor asks through the proxy.

mod words;

use std::path::PathBuf;
use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::{Deserialize, Serialize};

pub use self::words::GitWords;

/// The commands with which git brings files to what a commit has.
#[rustfmt::skip]
pub const GIT_UPDATES: &[&str] = &[
    "switch", "checkout", "merge", "pull", "rebase", "reset", "restore", "stash", "cherry-pick", "revert", "am", "bisect",
    "merge-recursive", "read-tree", "sparse-checkout",
];

/// Those that copy files out of a commit or the index. They may write one again although its version is the same.
pub const GIT_CHECKOUTS: &[&str] = &["checkout", "switch", "restore", "reset", "read-tree"];

/// Says why a run of git must be stopped, if it must. It blocks, and is asked again each time that git reads or locks its index.
pub type GitCheck = Arc<dyn Fn(GitCall) -> Option<String> + Send + Sync>;

/// One run of git in a sandbox.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct GitCall {
    /// Its process, as commands see it.
    pub pid: u32,
    /// The folder that its pathspecs start from, as commands see it.
    pub folder: PathBuf,
    /// The words after the program's name.
    pub arguments: Vec<String>,
    /// Whether it may go ahead although it would discard the user's changes to a hidden file, which then stay. That is so for a
    /// hook's git where there are stand-ins, since a hook that sets changes aside could not be run otherwise.
    pub spares_edits: bool,
    /// Whether the supervisor has seen that another git started it, by itself or through a hook.
    pub is_nested: bool,
}

impl GitCall {
    /// What the supervisor can see of a process.
    #[cfg(target_os = "linux")]
    pub(crate) fn of(pid: u32) -> Option<Self> {
        let line = std::fs::read(format!("/proc/{pid}/cmdline")).ok()?;
        let folder = std::fs::read_link(format!("/proc/{pid}/cwd")).ok()?;
        let arguments =
            String::from_utf8_lossy(&line).split_terminator('\0').skip(1).map(str::to_owned).collect();
        Some(Self { pid, folder: folder.to_str()?.into(), arguments, spares_edits: false, is_nested: false })
    }

    /// Reads what the file monitor sends: the process, the folder and the command line, each word ended by a zero, in base64. Blocks.
    pub(crate) fn from_request(mut request: Vec<u8>) -> Option<Self> {
        request.retain(|byte| !byte.is_ascii_whitespace());
        let text = String::from_utf8_lossy(&STANDARD.decode(request).ok()?).into_owned();
        let mut words = text.split_terminator('\0');
        let pid = words.next()?.parse().ok()?;
        let folder = words.next()?.into();
        let arguments = match words.next() {
            Some(_program) => words.map(str::to_owned).collect(),
            None => arguments_without_proc(pid)?,
        };
        Some(Self { pid, folder, arguments, spares_edits: false, is_nested: false })
    }

    /// What the file monitor is told: an objection or nothing, and then the command and its arguments if it applies a patch, which
    /// the monitor must check. A zero ends each. Blocks.
    pub(crate) fn answer(self, check: Option<&GitCheck>) -> String {
        let git = self.words();
        let mut fields = vec![check.and_then(|check| check(self)).unwrap_or_default()];
        if git.is(&["apply", "am"]) {
            fields.push(git.command);
            fields.extend(git.rest);
        }
        fields.join("\0") + "\0"
    }

    /// Its arguments, divided.
    pub fn words(&self) -> GitWords {
        GitWords::parse(self.arguments.iter().map(String::as_str))
    }
}

/// macOS has no /proc, and Seatbelt does not let a command look at a process. Only those of a git are given.
fn arguments_without_proc(pid: u32) -> Option<Vec<String>> {
    std::cfg_select! {
        target_os = "macos" => {
            use sysinfo::{Pid, ProcessRefreshKind, ProcessesToUpdate, System, UpdateKind};

            let pid = Pid::from_u32(pid);
            let mut system = System::new().ok()?;
            let wanted = ProcessRefreshKind::nothing().with_cmd(UpdateKind::Always);
            system.refresh_processes_specifics(ProcessesToUpdate::Some(&[pid]), false, wanted);
            let (program, arguments) = system.process(pid)?.cmd().split_first()?;
            let is_git = std::path::Path::new(program).ends_with("git");
            is_git.then(|| arguments.iter().map(|word| word.to_string_lossy().into_owned()).collect())
        }
        _ => {
            let _ = pid;
            None
        }
    }
}
