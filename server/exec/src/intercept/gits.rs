//! What the supervisor remembers of each git that one command is running.
//!
//! A checkout deletes and writes anew each file whose times are not those in the index, as a stand-in's seldom are. Once the
//! daemon has found that it would write the same version again, both calls seem to git to succeed.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};

use parking_lot::Mutex;

use super::Intent;
use super::patches::{Patch, Reversal};
use crate::{GIT_CHECKOUTS, GitCall};

/// The hooks of `git commit -a` and `git commit FILE` work on a copy of the index, whose own name ends in `.lock`.
pub(super) fn is_index_lock(path: &Path) -> bool {
    path.ends_with("index.lock") || path.as_os_str().as_encoded_bytes().ends_with(b".lock.lock")
}

/// Whether a git gives up at once if it is refused the lock on its index.
pub(super) fn fails_without_lock(pid: u32) -> bool {
    GitCall::of(pid).map(|call| call.words()).is_some_and(|git| git.is(GIT_CHECKOUTS) || git.is(&["stash"]))
}

/// By their processes. Paths are as commands see them.
#[derive(Default)]
pub(super) struct Gits(Mutex<HashMap<u32, Git>>);

struct Git {
    /// Where it was started. It moves to the top of its repository, but reads its pathspecs as from here.
    folder: PathBuf,
    /// Whether it applies patches. That is looked up at its first change.
    is_patching: Option<bool>,
    patch: Patch,
    /// Whether it is a checkout that the daemon has let go on.
    is_cleared: bool,
    /// The stand-in that it believes it has just deleted.
    rewritten: Option<PathBuf>,
}

impl Gits {
    /// A process is about to become some program.
    pub(super) fn note_start(&self, pid: u32, program: Option<&Path>) {
        let mut gits = self.0.lock();
        gits.remove(&pid);
        if program.is_some_and(|it| it.ends_with("git"))
            && let Ok(folder) = fs::read_link(format!("/proc/{pid}/cwd"))
        {
            gits.retain(|pid, _| Path::new(&format!("/proc/{pid}")).exists());
            gits.insert(
                pid,
                Git {
                    folder,
                    is_patching: None,
                    patch: Patch::default(),
                    is_cleared: false,
                    rewritten: None,
                },
            );
        }
    }

    /// Gives a call the folder that its pathspecs start from.
    pub(super) fn locate(&self, mut call: GitCall) -> GitCall {
        if let Some(git) = self.0.lock().get(&call.pid) {
            let folder = call.words().moves.iter().fold(git.folder.clone(), |folder, next| folder.join(next));
            call.folder =
                folder.canonicalize().ok().filter(|it| it.to_str().is_some()).unwrap_or(call.folder);
        }
        call
    }

    /// The daemon has found that a git replaces no hidden file with another version.
    pub(super) fn note_as_cleared(&self, pid: u32) {
        if let Some(git) = self.0.lock().get_mut(&pid) {
            git.is_cleared = GitCall::of(pid).is_some_and(|call| call.words().is(GIT_CHECKOUTS));
        }
    }

    /// Whether a process that tries to delete a stand-in is to believe that it has.
    pub(super) fn begins_rewrite(&self, pid: u32, path: &Path) -> bool {
        let mut gits = self.0.lock();
        let Some(git) = gits.get_mut(&pid).filter(|git| git.is_cleared && path.is_file()) else {
            return false;
        };
        git.rewritten = Some(path.to_owned());
        true
    }

    /// Whether a process is opening that stand-in, in order to write it anew.
    pub(super) fn ends_rewrite(&self, pid: u32, opened: impl FnOnce() -> Option<PathBuf>) -> bool {
        let mut gits = self.0.lock();
        gits.get_mut(&pid)
            .is_some_and(|git| git.rewritten.take_if(|path| opened().as_ref() == Some(path)).is_some())
    }

    /// A process is about to make a change that it is allowed.
    pub(super) fn note_change(&self, pid: u32, intent: &Intent) {
        if let Some(patch) = self.0.lock().get_mut(&pid).and_then(|git| git.patch(pid)) {
            patch.note(intent);
        }
    }

    /// A process has been refused a change. If that was part of a patch, this gives the rest to take back.
    pub(super) fn reversal(&self, pid: u32, refused: &Intent) -> Option<Reversal> {
        self.0.lock().get_mut(&pid)?.patch(pid)?.reverse(pid, refused)
    }
}

impl Git {
    fn patch(&mut self, pid: u32) -> Option<&mut Patch> {
        let is_patching = || GitCall::of(pid).is_some_and(|call| call.words().is(&["apply", "am"]));
        if !*self.is_patching.get_or_insert_with(is_patching) {
            return None;
        }
        Some(&mut self.patch)
    }
}
