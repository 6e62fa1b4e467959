//! Counting how often one file is opened for writing, by any program. Only Linux can tell.

use std::path::Path;

/// Follows one file, whatever it is renamed to.
pub struct Writes {
    file: system::Followed,
    /// How many there had been when this was made, since the file may have other followers.
    earlier: Counts,
}

#[derive(Clone, Copy, Default)]
struct Counts {
    /// Writers that were seen both to open the file and to close it.
    whole: u64,
    /// Writers that were seen to close it.
    closed: u64,
    /// Readers and writers that were seen to open it, and have yet to close it. The kernel says which they were only then.
    still_open: u64,
}

impl Writes {
    /// `None` if the system will not say.
    pub fn to(path: &Path) -> Option<Self> {
        let file = system::Followed::new(path)?;
        Some(Self { earlier: file.count()?, file })
    }

    /// How many programs have opened the file for writing since this was made, and have closed it again. It errs on the
    /// high side while someone else reads the file. `None` if the system has lost count.
    pub fn count(&self) -> Option<u64> {
        Some(self.file.count()?.whole - self.earlier.whole)
    }

    /// Like [`Self::count`], but with those that had it open already. Prefer this if there were none: the kernel may merge
    /// a writer's opening with a reader's, but not its closing.
    pub fn count_closings(&self) -> Option<u64> {
        Some(self.file.count()?.closed - self.earlier.closed)
    }

    /// How many have opened the file since this was made, to read or to write, and have not closed it.
    pub fn count_open(&self) -> Option<u64> {
        Some(self.file.count()?.still_open.saturating_sub(self.earlier.still_open))
    }
}

#[cfg(target_os = "linux")]
mod system {
    use std::collections::HashMap;
    use std::mem::MaybeUninit;
    use std::os::fd::OwnedFd;
    use std::path::Path;

    use parking_lot::Mutex;
    use rustix::event::{PollFd, PollFlags, poll};
    use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
    use rustix::io::Errno;

    use super::Counts;

    /// All files share one queue, since a user may have only a few.
    static QUEUE: Mutex<Option<Queue>> = Mutex::new(None);

    struct Queue {
        descriptor: OwnedFd,
        files: HashMap<i32, Tally>,
    }

    #[derive(Default)]
    struct Tally {
        followers: usize,
        writes: Counts,
        has_lost_count: bool,
    }

    /// The kernel merges an event with the one before it if they are alike and unread, so two writers would count as one. A
    /// watch on the folder too puts an event of its own between any two of the file's.
    pub(super) struct Followed {
        file: Watched,
        _folder: Watched,
    }

    impl Followed {
        pub(super) fn new(path: &Path) -> Option<Self> {
            Some(Self { _folder: Watched::new(path.parent()?)?, file: Watched::new(path)? })
        }

        pub(super) fn count(&self) -> Option<Counts> {
            let mut queue = QUEUE.lock();
            let queue = queue.as_mut()?;
            queue.read_events();
            let tally = queue.files.get(&self.file.0)?;
            if tally.has_lost_count { None } else { Some(tally.writes) }
        }
    }

    /// One share in the kernel's watch with this number.
    struct Watched(i32);

    impl Watched {
        fn new(path: &Path) -> Option<Self> {
            let mut queue = QUEUE.lock();
            if queue.is_none() {
                let descriptor = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).ok()?;
                let shared = descriptor.try_clone().ok()?;
                std::thread::Builder::new().spawn(move || keep_reading(&shared)).ok()?;
                *queue = Some(Queue { descriptor, files: HashMap::new() });
            }
            let queue = queue.as_mut()?;
            let flags = WatchFlags::OPEN | WatchFlags::CLOSE | WatchFlags::DONT_FOLLOW;
            let number = inotify::add_watch(&queue.descriptor, path, flags).ok()?;
            queue.files.entry(number).or_default().followers += 1;
            Some(Self(number))
        }
    }

    /// Keeps the queue from overflowing.
    fn keep_reading(descriptor: &OwnedFd) {
        while matches!(poll(&mut [PollFd::new(descriptor, PollFlags::IN)], None), Ok(_) | Err(Errno::INTR)) {
            if let Some(queue) = QUEUE.lock().as_mut() {
                queue.read_events();
            }
        }
    }

    impl Drop for Watched {
        fn drop(&mut self) {
            let mut queue = QUEUE.lock();
            let Some(queue) = queue.as_mut() else { return };
            let Some(tally) = queue.files.get_mut(&self.0) else { return };
            tally.followers -= 1;
            if tally.followers == 0 {
                queue.files.remove(&self.0);
                // The kernel has removed it already if the file has gone.
                let _ = inotify::remove_watch(&queue.descriptor, self.0);
            }
        }
    }

    impl Queue {
        fn read_events(&mut self) {
            let mut buffer = [MaybeUninit::uninit(); 4096];
            let mut events = inotify::Reader::new(&self.descriptor, &mut buffer);
            while let Ok(event) = events.next() {
                let what = event.events();
                if what.contains(ReadFlags::QUEUE_OVERFLOW) {
                    for tally in self.files.values_mut() {
                        tally.has_lost_count = true;
                    }
                }
                let Some(tally) = self.files.get_mut(&event.wd()) else { continue };
                let has_written = u64::from(what.contains(ReadFlags::CLOSE_WRITE));
                tally.writes.closed += has_written;
                if what.contains(ReadFlags::OPEN) {
                    tally.writes.still_open += 1;
                } else if tally.writes.still_open > 0 {
                    tally.writes.still_open -= 1;
                    tally.writes.whole += has_written;
                }
            }
        }
    }
}

#[cfg(not(target_os = "linux"))]
mod system {
    pub(super) enum Followed {}

    impl Followed {
        pub(super) fn new(_: &super::Path) -> Option<Self> {
            None
        }

        pub(super) fn count(&self) -> Option<super::Counts> {
            match *self {}
        }
    }
}

#[cfg(test)]
#[cfg(target_os = "linux")]
mod tests {
    use std::io::Write;

    use super::Writes;

    #[test]
    fn only_later_openings_for_writing_are_counted() {
        let mut earlier = tempfile::NamedTempFile::new().unwrap();
        let writes = Writes::to(earlier.path()).unwrap();
        earlier.write_all(b"one").unwrap();
        let path = earlier.into_temp_path();
        std::fs::read(&path).unwrap();
        assert_eq!(writes.count(), Some(0));
        std::fs::write(&path, "two").unwrap();
        let later = Writes::to(&path).unwrap();
        assert_eq!([writes.count(), later.count()], [Some(1), Some(0)]);
        assert_eq!([writes.count_closings(), later.count_closings()], [Some(2), Some(0)]);
    }

    #[test]
    fn two_writers_at_once_count_as_two() {
        let path = tempfile::NamedTempFile::new().unwrap().into_temp_path();
        let writes = Writes::to(&path).unwrap();
        for _ in 0..100 {
            drop([(); 2].map(|()| std::fs::File::create(&path).unwrap()));
        }
        assert_eq!([writes.count(), writes.count_closings()], [Some(200); 2]);
    }
}
