//! Whether a file has been read since it was saved, by any program. Only Linux can tell, and it does not say by which.

#[cfg(target_os = "linux")]
mod inotify;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};
use std::time::SystemTime;

use parking_lot::Mutex;

#[cfg(target_os = "linux")]
use self::inotify as system;

static BY_WORKSPACE: Mutex<BTreeMap<PathBuf, Weak<Mutex<system::Queue>>>> = Mutex::new(BTreeMap::new());

/// Follows the files in the folders that it is given. All of one workspace's share the kernel's queue, which is apart from that
/// of a [`crate::Watch`] because a search fills it.
#[derive(Clone)]
pub struct Reads(Arc<Mutex<system::Queue>>);

impl Reads {
    /// One for a workspace. `None` if the system will not say.
    pub fn of(workspace: &Path) -> Option<Self> {
        let mut all = BY_WORKSPACE.lock();
        all.retain(|_, queue| queue.strong_count() > 0);
        let queue = match all.get(workspace).and_then(Weak::upgrade) {
            Some(queue) => queue,
            None => Arc::new(Mutex::new(system::Queue::new()?)),
        };
        all.insert(workspace.to_owned(), Arc::downgrade(&queue));
        Some(Self(queue))
    }

    /// Adds a folder, without those below it.
    pub fn add(&self, folder: &Path) {
        self.0.lock().add(folder);
    }

    /// A time that is later than every save and read so far, and earlier than every one to come.
    pub fn now(&self) -> SystemTime {
        self.0.lock().catch_up(None)
    }

    /// Whether a file has been saved since a time from [`Self::now`], and not been read afterwards. It says no if it can't know.
    pub fn is_unread(&self, path: &Path, since: SystemTime) -> bool {
        let mut queue = self.0.lock();
        queue.catch_up(None);
        queue.is_unread(path, since)
    }

    /// Runs something that reads a file once, and does not count that read.
    pub fn excuse<T>(&self, path: &Path, read: impl FnOnce() -> T) -> T {
        let mut queue = self.0.lock();
        queue.catch_up(None);
        let result = read();
        queue.catch_up(Some(path));
        result
    }

    /// The same for whoever follows the workspace that the file is in, if anybody does.
    pub fn excuse_anywhere<T>(path: &Path, read: impl FnOnce() -> T) -> T {
        let queue = path.ancestors().find_map(|folder| BY_WORKSPACE.lock().get(folder)?.upgrade());
        match queue {
            Some(queue) => Self(queue).excuse(path, read),
            None => read(),
        }
    }
}

#[cfg(not(target_os = "linux"))]
mod system {
    use super::{Path, SystemTime};

    pub(super) enum Queue {}

    impl Queue {
        pub(super) fn new() -> Option<Self> {
            None
        }

        pub(super) fn add(&mut self, _folder: &Path) {
            match *self {}
        }

        pub(super) fn catch_up(&mut self, _excused: Option<&Path>) -> SystemTime {
            match *self {}
        }

        pub(super) fn is_unread(&mut self, _path: &Path, _since: SystemTime) -> bool {
            match *self {}
        }
    }
}

#[cfg(test)]
#[cfg(target_os = "linux")]
mod tests {
    use std::fs;

    use proptest::prelude::*;

    use super::*;

    #[derive(Clone, Copy, Debug)]
    enum Step {
        Write,
        Replace,
        ReplaceWithReadDraft,
        Read,
        ExcusedRead,
        ReadAnother,
        TakeTime,
    }

    const STEPS: &[Step] = &[
        Step::Write,
        Step::Replace,
        Step::ReplaceWithReadDraft,
        Step::Read,
        Step::ExcusedRead,
        Step::ReadAnother,
        Step::TakeTime,
    ];

    proptest! {
        #![proptest_config(ProptestConfig { cases: 64, rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn a_file_is_unread_until_a_read_follows_a_save(steps in proptest::collection::vec(proptest::sample::select(STEPS), 1..10)) {
            let folder = tempfile::tempdir().unwrap();
            let [path, draft, other] = [".env", "draft", "other"].map(|name| folder.path().join(name));
            fs::write(&path, "A=0").unwrap();
            let reads = Reads::of(folder.path()).unwrap();
            reads.add(folder.path());
            let (mut since, mut is_saved, mut is_read) = (reads.now(), false, false);
            for step in steps {
                match step {
                    Step::Write => fs::write(&path, "A=1").unwrap(),
                    Step::Replace | Step::ReplaceWithReadDraft => {
                        fs::write(&draft, "A=2").unwrap();
                        if let Step::ReplaceWithReadDraft = step {
                            is_read |= fs::read(&draft).is_ok();
                        }
                        fs::rename(&draft, &path).unwrap();
                    }
                    Step::Read => is_read |= fs::read(&path).is_ok() && is_saved,
                    Step::ExcusedRead => drop(Reads::excuse_anywhere(&path, || fs::read(&path).unwrap())),
                    Step::ReadAnother => drop(fs::write(&other, "text").and_then(|()| fs::read(&other)).unwrap()),
                    Step::TakeTime => (since, is_saved, is_read) = (reads.now(), false, false),
                }
                is_saved |= matches!(step, Step::Write | Step::Replace | Step::ReplaceWithReadDraft);
                prop_assert_eq!(reads.is_unread(&path, since), is_saved && !is_read);
            }
        }
    }

    #[test]
    fn only_one_read_is_excused() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join(".env");
        let reads = Reads::of(folder.path()).unwrap();
        reads.add(folder.path());
        let since = reads.now();
        fs::write(&path, "A=1").unwrap();
        reads.excuse(&path, || [fs::read(&path).unwrap(), fs::read(&path).unwrap()]);
        assert!(!reads.is_unread(&path, since));
    }

    #[test]
    fn nothing_is_promised_of_a_file_that_is_older_than_its_watch_or_once_events_are_lost() {
        let folder = tempfile::tempdir().unwrap();
        let [path, other] = [".env", "other"].map(|name| folder.path().join(name));
        let reads = Reads::of(folder.path()).unwrap();
        let since = reads.now();
        fs::write(&path, "A=0").unwrap();
        reads.add(folder.path());
        fs::write(&path, "A=1").unwrap();
        fs::write(&other, "text").unwrap();
        assert_eq!([&path, &other].map(|it| reads.is_unread(it, since)), [false, true]);

        let since = reads.now();
        fs::write(&path, "A=2").unwrap();
        assert!(reads.is_unread(&path, since));
        let room = fs::read_to_string("/proc/sys/fs/inotify/max_queued_events").unwrap();
        for _ in 0..room.trim().parse::<usize>().unwrap() {
            fs::read(&other).unwrap();
        }
        assert!(!reads.is_unread(&path, since));
    }
}
