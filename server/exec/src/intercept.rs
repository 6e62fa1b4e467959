//! Telling the daemon of each file that a command is about to change, and holding the command until it answers.
//!
//! On Linux a seccomp filter stops each system call that opens a file for writing, or that creates, deletes or renames
//! one. The supervisor works out which path the call means and asks the daemon, which keeps the file for undo. This is a
//! record of careless commands and no security boundary: a process could swap the path after it has been read.
//!
//! A call that only reads is never stopped. That would double the time of a parallel build, and a signal can make a stopped call
//! fail. The start of each program is stopped instead, so that [new hidden files](crate::lookout) are covered first.

#[cfg(target_os = "linux")]
mod barrier;
#[cfg(target_os = "linux")]
mod broker;
#[cfg(target_os = "linux")]
mod calls;
#[cfg(target_os = "linux")]
mod concealment;
#[cfg(target_os = "linux")]
mod gits;
#[cfg(target_os = "linux")]
mod informant;
#[cfg(target_os = "linux")]
mod inquiry;
#[cfg(target_os = "linux")]
mod kernel;
#[cfg(target_os = "linux")]
mod objects;
#[cfg(target_os = "linux")]
mod own_files;
#[cfg(target_os = "linux")]
mod patches;
#[cfg(target_os = "linux")]
mod server;
#[cfg(target_os = "linux")]
mod written;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

#[cfg(target_os = "linux")]
pub(crate) use self::{
    broker::Broker,
    informant::Informant,
    inquiry::{Inquiry, Owner},
    server::Interceptor,
};

/// What a command is about to do. Each path is absolute, and leads through no link.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Intent {
    /// Make a file, folder or link where there is nothing.
    Create(PathBuf),
    /// Open a file that exists for writing.
    Overwrite(PathBuf),
    /// Change the length of a file, without opening it.
    Truncate(PathBuf),
    /// Change the permission bits of an entry.
    SetMode(PathBuf),
    /// Delete a file, a link or an empty folder.
    Remove(PathBuf),
    /// Rename an entry, over whatever has the new name.
    Rename {
        /// The path that the entry has now.
        from: PathBuf,
        /// The path that it is to have.
        to: PathBuf,
        /// Whether the two entries change places instead.
        swaps: bool,
    },
    /// Give a file a second name.
    Link {
        /// The path of the existing file.
        from: PathBuf,
        /// The path of the new link.
        to: PathBuf,
    },
    /// Destroy something in this folder whose name is not UTF-8.
    Unnamed(PathBuf),
    /// Change something, but the process does not let its memory be read, so the path is not known.
    Unknown,
}

impl Intent {
    /// The same, with each path changed.
    #[cfg(target_os = "linux")]
    fn with_paths(self, change: impl Fn(&Path) -> PathBuf) -> Self {
        match self {
            Self::Create(path) => Self::Create(change(&path)),
            Self::Overwrite(path) => Self::Overwrite(change(&path)),
            Self::Truncate(path) => Self::Truncate(change(&path)),
            Self::SetMode(path) => Self::SetMode(change(&path)),
            Self::Remove(path) => Self::Remove(change(&path)),
            Self::Unnamed(path) => Self::Unnamed(change(&path)),
            Self::Rename { from, to, swaps } => Self::Rename { from: change(&from), to: change(&to), swaps },
            Self::Link { from, to } => Self::Link { from: change(&from), to: change(&to) },
            Self::Unknown => Self::Unknown,
        }
    }

    /// The paths that it names.
    pub fn paths(&self) -> Vec<&Path> {
        match self {
            Self::Create(path)
            | Self::Overwrite(path)
            | Self::Truncate(path)
            | Self::SetMode(path)
            | Self::Remove(path)
            | Self::Unnamed(path) => vec![path],
            Self::Rename { from, to, .. } | Self::Link { from, to } => vec![from, to],
            Self::Unknown => Vec::new(),
        }
    }
}

/// The daemon's answer to an [`Intent`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Answer {
    /// The system call goes ahead.
    Proceed,
    /// It goes ahead, and the daemon need not hear of anything else under this folder.
    ProceedUnder(PathBuf),
    /// The system call fails with "permission denied".
    Refuse,
}

/// Sends an answer to the command that waits for it. It may be called on any thread.
pub type Reply = Box<dyn FnOnce(Answer) + Send>;

/// Hears of each change before it happens. It is called on a thread that may block, but the shell's output waits meanwhile.
pub type OnIntent = Arc<dyn Fn(Intent, Reply) + Send + Sync>;

/// Whether this system can stop commands before they change files. It needs Linux 5.19, and nothing else may be listening
/// to the daemon's own system calls, as WSL2 and some container engines do.
pub(crate) fn is_available() -> bool {
    #[cfg(target_os = "linux")]
    return kernel::is_available();
    #[cfg(not(target_os = "linux"))]
    false
}
