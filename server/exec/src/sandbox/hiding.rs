//! How a supervisor knows a hidden file that was not there, or was another, when its sandbox started. The rules are policy's,
//! which this crate does not know, so it carries them as text and is given a function that reads them.

use std::io;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

/// The rules, on their way to a supervisor.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Hiding {
    /// What a [`ReadHiding`] understands.
    pub rules: String,
    /// The folders under which a file is hidden for its name.
    pub searched: Vec<PathBuf>,
    /// What is shown whatever the rules say.
    pub exceptions: Vec<PathBuf>,
    /// The names that are hidden under those folders, for Seatbelt, which can't call back.
    pub names: Vec<NamePattern>,
    /// Regular expressions for the paths at which it hides none of them.
    pub shown: Vec<String>,
}

/// Regular expressions for the paths of some files, in the syntax that Seatbelt shares with POSIX.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct NamePattern {
    /// Each of their paths matches this.
    pub matching: String,
    /// None matches any of these.
    pub unless: Vec<String>,
}

/// Makes the rules ready for use.
pub type ReadHiding = fn(Hiding) -> io::Result<Box<dyn HidingRules>>;

/// Answers for any path, whether or not there is something there. It is asked about each file that a command changes.
pub trait HidingRules: Send + Sync {
    /// Whether commands are kept from a path.
    fn hides(&self, path: &Path, is_dir: bool) -> bool;
    /// Whether they would be kept from a file at a path, if it had a secret in it.
    fn may_hide(&self, path: &Path) -> bool;
    /// Whether there is a fixture at or under a path. That is a file which commands can read until somebody else puts a secret in it.
    /// Only the daemon knows when that is.
    fn has_fixture(&self, path: &Path) -> bool;
    /// Whether a file in a folder may be hidden for its name.
    fn searches(&self, folder: &Path) -> bool;
}
