//! Counting how often one file is opened for writing, by any program. Only Linux can tell.

#[cfg(target_os = "linux")]
mod inotify;

use std::path::Path;

#[cfg(target_os = "linux")]
use self::inotify as system;

/// Follows one file, or one name in a folder.
pub struct Writes(system::Followed);

#[derive(Clone, Copy, Default)]
struct Counts {
    /// Writers that were seen both to open the file and to close it.
    whole: u64,
    /// Writers that were seen to close it.
    closed: u64,
    /// Readers and writers that were seen to open it, and have yet to close it. The kernel says which they were only then.
    still_open: u64,
    has_overlap: bool,
}

impl Writes {
    /// Follows a file, whatever it is renamed to. `None` if the system will not say.
    pub fn to(path: &Path) -> Option<Self> {
        system::Followed::file(path).map(Self)
    }

    /// Follows a name, which need not exist yet. A file that is moved there counts as a closing, and two writers at once may
    /// count as one.
    pub fn to_name(path: &Path) -> Option<Self> {
        system::Followed::name(path).map(Self)
    }

    /// How many programs have opened the file for writing since this was made, and have closed it again. It errs on the
    /// high side while someone else reads the file. `None` if the system has lost count.
    pub fn count(&self) -> Option<u64> {
        Some(self.0.count()?.whole)
    }

    /// Like [`Self::count`], but with those that had it open already. Prefer this if there were none: the kernel may merge
    /// a writer's opening with a reader's, but not its closing.
    pub fn count_closings(&self) -> Option<u64> {
        Some(self.0.count()?.closed)
    }

    /// Whether a writer has closed the file while someone else had it open too.
    pub fn has_overlap(&self) -> bool {
        self.0.count().is_some_and(|counts| counts.has_overlap)
    }

    /// How many have opened the file since this was made, to read or to write, and have not closed it.
    pub fn count_open(&self) -> Option<u64> {
        Some(self.0.count()?.still_open)
    }
}

#[cfg(not(target_os = "linux"))]
mod system {
    pub(super) enum Followed {}

    impl Followed {
        pub(super) fn file(_: &super::Path) -> Option<Self> {
            None
        }

        pub(super) fn name(_: &super::Path) -> Option<Self> {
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
    fn an_opening_that_only_an_earlier_follower_saw_is_not_counted() {
        let path = tempfile::NamedTempFile::new().unwrap().into_temp_path();
        let first = Writes::to(&path).unwrap();
        let open = std::fs::File::create(&path).unwrap();
        let second = Writes::to(&path).unwrap();
        drop(open);
        assert_eq!([first.count(), second.count()], [Some(1), Some(0)]);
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
