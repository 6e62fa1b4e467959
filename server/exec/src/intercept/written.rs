//! The files that commands have been writing lately. If one of them has read a secret, these are where it may have put that.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use parking_lot::Mutex;

use super::Intent;
use super::objects::is_object;
use crate::os;

/// Every path here is as commands see it.
#[derive(Default)]
pub(super) struct Written {
    periods: Mutex<Periods>,
    /// The locks and temporary files that git has made in a repository, and has yet to remove.
    scratch: Mutex<BTreeSet<PathBuf>>,
    /// The objects that git has stored, and that no index or ref can have come to name yet.
    loose_ends: Mutex<BTreeSet<PathBuf>>,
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

    /// Notes a change that git makes to a repository. That would be broken if a file that it uses were withheld.
    pub(super) fn note_gits(&self, intent: &Intent) {
        match intent {
            Intent::Create(path) if is_scratch(path) => {
                self.scratch.lock().insert(path.clone());
            }
            Intent::Remove(path) | Intent::Rename { from: path, .. } => {
                self.scratch.lock().remove(path);
            }
            _ => {}
        }
        if let Intent::Link { to, .. } | Intent::Rename { to, .. } = intent
            && is_object(to)
            && !to.exists()
        {
            self.loose_ends.lock().insert(to.clone());
        }
    }

    /// The objects that a change of git's may put to use, as a new index or ref does. It must wait until they are known to have no
    /// secret in them.
    pub(super) fn objects_used_by(&self, intent: &Intent) -> Vec<PathBuf> {
        let is_harmless = |path: &&Path| is_object(path) || is_scratch(path);
        if intent.paths().iter().all(is_harmless) {
            return Vec::new();
        }
        self.loose_ends.lock().iter().cloned().collect()
    }

    pub(super) fn note_as_checked(&self, objects: &[PathBuf]) {
        let mut loose_ends = self.loose_ends.lock();
        for path in objects {
            loose_ends.remove(path);
        }
    }

    /// Removes what a git that has been killed would have. Its locks would stop the next.
    pub(super) fn remove_gits_scratch(&self) {
        for path in std::mem::take(&mut *self.scratch.lock()) {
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

    /// Those of this period and the one before, and git's objects that are not in use, in order.
    pub(super) fn paths(&self) -> Vec<PathBuf> {
        let periods = self.periods.lock();
        let mut paths = self.loose_ends.lock().clone();
        paths.extend(periods.current.union(&periods.previous).cloned());
        paths.into_iter().collect()
    }
}

fn is_scratch(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().as_encoded_bytes();
    name.ends_with(b".lock") || (is_object(path) && name.starts_with(b"tmp_"))
}

/// The files that the sandbox's processes have open for writing.
pub(super) fn open_for_writing() -> BTreeSet<PathBuf> {
    os::all_descriptors()
        .filter(|link| os::is_for_writing(link) == Some(true))
        .filter_map(|link| link.read_link().ok())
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
