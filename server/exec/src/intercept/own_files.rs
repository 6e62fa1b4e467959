//! Which hidden files are a command's own. A test may make a key and use it, but once a person has saved over such a file, it
//! is theirs.

use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};

const WATCHED: WatchFlags =
    WatchFlags::CREATE.union(WatchFlags::MOVED_TO).union(WatchFlags::MODIFY).union(WatchFlags::CLOSE_WRITE);

/// The kernel reports each change in a watched folder, though not who made it. So a change that no command announced is
/// somebody else's.
#[derive(Default)]
pub(super) struct OwnFiles {
    /// Made when it is first needed, since a user can have only a few.
    inotify: Option<OwnedFd>,
    /// By the watch of each one's folder and by its name, so that renaming the folder changes nothing.
    files: HashMap<(i32, OsString), Expected>,
}

/// What commands have announced of one file, and the kernel has yet to report.
#[derive(Default)]
struct Expected {
    arrival: bool,
    truncation: bool,
    closes: u32,
}

impl OwnFiles {
    pub(super) fn contains(&mut self, path: &Path) -> bool {
        self.catch_up();
        !self.files.is_empty() && self.key(path).is_some_and(|key| self.files.contains_key(&key))
    }

    /// A command is about to make a file, or to rename one to this path.
    pub(super) fn expect_arrival(&mut self, path: &Path) {
        self.catch_up();
        if let Some(key) = self.key(path) {
            self.files.insert(key, Expected { arrival: true, ..Expected::default() });
        }
    }

    /// A command is about to open one of these files for writing.
    pub(super) fn expect_writer(&mut self, path: &Path) {
        if let Some(expected) = self.key(path).and_then(|key| self.files.get_mut(&key)) {
            expected.closes += 1;
        }
    }

    /// A command is about to change the length of one, without opening it.
    pub(super) fn expect_truncation(&mut self, path: &Path) {
        if let Some(expected) = self.key(path).and_then(|key| self.files.get_mut(&key)) {
            expected.truncation = true;
        }
    }

    /// Reads the kernel's reports. If it had to drop some, no file is a command's any more.
    pub(super) fn catch_up(&mut self) {
        let Some(inotify) = &self.inotify else { return };
        let mut buffer = [MaybeUninit::uninit(); 4096];
        let mut reader = inotify::Reader::new(inotify, &mut buffer);
        while let Ok(event) = reader.next() {
            if event.events().contains(ReadFlags::QUEUE_OVERFLOW) {
                self.files.clear();
            }
            let Some(name) = event.file_name() else { continue };
            let key = (event.wd(), OsStr::from_bytes(name.to_bytes()).to_owned());
            if self.files.get_mut(&key).is_some_and(|expected| !expected.take(event.events())) {
                self.files.remove(&key);
            }
        }
    }

    /// `None` if the folder can't be watched, and then the file is never a command's.
    fn key(&mut self, path: &Path) -> Option<(i32, OsString)> {
        if self.inotify.is_none() {
            self.inotify = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).ok();
        }
        let watch = inotify::add_watch(self.inotify.as_ref()?, path.parent()?, WATCHED).ok()?;
        Some((watch, path.file_name()?.to_owned()))
    }
}

impl Expected {
    /// Whether a report was announced.
    fn take(&mut self, report: ReadFlags) -> bool {
        if report.intersects(ReadFlags::CREATE | ReadFlags::MOVED_TO) {
            std::mem::take(&mut self.arrival)
        } else if report.contains(ReadFlags::MODIFY) {
            self.closes > 0 || std::mem::take(&mut self.truncation)
        } else {
            if report.contains(ReadFlags::CLOSE_WRITE) {
                self.closes = self.closes.saturating_sub(1);
            }
            true
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[derive(Clone, Copy, Debug)]
    enum Save {
        InPlace,
        ByRename,
        Anew,
    }

    fn saves() -> impl Strategy<Value = Vec<(bool, Save)>> {
        let save = prop_oneof![Just(Save::InPlace), Just(Save::ByRename), Just(Save::Anew)];
        proptest::collection::vec((proptest::bool::weighted(0.8), save), 1..8)
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 64, rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn a_file_is_a_commands_until_somebody_else_saves_it(saves in saves()) {
            let folder = tempfile::tempdir().unwrap();
            let [path, draft] = [".env", "draft"].map(|name| folder.path().join(name));
            let mut own = OwnFiles::default();
            for (is_command, save) in saves {
                if let Save::Anew = save {
                    let _ = std::fs::remove_file(&path);
                }
                if is_command {
                    if matches!(save, Save::ByRename) || !path.exists() {
                        own.expect_arrival(&path);
                    } else if !own.contains(&path) {
                        continue;
                    }
                    if !matches!(save, Save::ByRename) {
                        own.expect_writer(&path);
                    }
                }
                if let Save::ByRename = save {
                    std::fs::write(&draft, "A=1").unwrap();
                    std::fs::rename(&draft, &path).unwrap();
                } else {
                    std::fs::write(&path, "A=1").unwrap();
                }
                prop_assert_eq!(own.contains(&path), is_command);
            }
        }
    }
}
