//! The files that commands have been writing lately. If one of them has read a secret, these are where it may have put that.

use std::collections::BTreeSet;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use parking_lot::Mutex;

use super::Intent;

/// Every path here is as commands see it.
#[derive(Default)]
pub(super) struct Written {
    periods: Mutex<Periods>,
    /// The lock files that git has made in a repository, and has yet to remove.
    locks: Mutex<BTreeSet<PathBuf>>,
}

#[derive(Default)]
struct Periods {
    /// What was open at the last [`Written::forget`], or has been opened or made since.
    current: BTreeSet<PathBuf>,
    /// The same for the one before.
    previous: BTreeSet<PathBuf>,
}

impl Written {
    /// Notes a change that is going ahead now. A file that is only renamed has nothing new in it.
    pub(super) fn note(&self, intent: &Intent) {
        let Periods { current, previous } = &mut *self.periods.lock();
        match intent {
            Intent::Create(path) | Intent::Overwrite(path) => {
                current.insert(path.clone());
            }
            Intent::Rename { from, to, .. } | Intent::Link { from, to } => {
                for paths in [current, previous] {
                    let under = paths.range(from.clone()..).map_while(|path| path.strip_prefix(from).ok());
                    let moved: Vec<PathBuf> = under.map(|rest| to.iter().chain(rest).collect()).collect();
                    paths.extend(moved);
                }
            }
            _ => {}
        }
    }

    /// Notes a change that git makes to a repository. That would be broken if such a file were withheld.
    pub(super) fn note_gits(&self, intent: &Intent) {
        match intent {
            Intent::Create(path) if path.extension().is_some_and(|it| it == "lock") => {
                self.locks.lock().insert(path.clone());
            }
            Intent::Remove(path) | Intent::Rename { from: path, .. } => {
                self.locks.lock().remove(path);
            }
            _ => {}
        }
    }

    /// Removes the locks of a git that has been killed, which would stop the next.
    pub(super) fn remove_gits_locks(&self) {
        for path in std::mem::take(&mut *self.locks.lock()) {
            let _ = std::fs::remove_file(path);
        }
    }

    /// Begins a new period.
    pub(super) fn forget(&self) {
        let mut periods = self.periods.lock();
        periods.previous = std::mem::take(&mut periods.current);
        if !periods.previous.is_empty() {
            periods.current = open_for_writing();
        }
    }

    /// Those of this period and the one before, in order.
    pub(super) fn paths(&self) -> Vec<PathBuf> {
        let periods = self.periods.lock();
        periods.current.union(&periods.previous).cloned().collect()
    }
}

/// The files that the sandbox's processes have open for writing. The link of such a descriptor is itself writable.
pub(super) fn open_for_writing() -> BTreeSet<PathBuf> {
    let entries = |folder: &Path| folder.read_dir().into_iter().flatten().flatten();
    let descriptors = entries(Path::new("/proc")).flat_map(|process| entries(&process.path().join("fd")));
    let writing = descriptors.filter(|it| it.metadata().is_ok_and(|it| it.permissions().mode() & 0o200 != 0));
    writing
        .filter_map(|it| it.path().read_link().ok())
        .filter(|path| path.is_absolute() && path.is_file())
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_written_file_is_followed_through_renames_and_an_unwritten_one_is_not() {
        let written = Written::default();
        let rename = |from: &str, to: &str| Intent::Rename { from: from.into(), to: to.into(), swaps: false };
        written.note(&Intent::Create("/a/new".into()));
        written.note(&Intent::Overwrite("/a.txt".into()));
        written.note(&rename("/a/new", "/a/next"));
        written.note(&rename("/a", "/b"));
        written.note(&rename("/notes", "/moved"));
        assert_eq!(written.paths(), ["/a/new", "/a/next", "/a.txt", "/b/new", "/b/next"].map(PathBuf::from));
    }
}
