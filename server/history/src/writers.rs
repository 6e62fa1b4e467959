//! Telling whether anyone else writes a path while a call keeps it open, or keeps coming back to it.

use std::path::Path;

use coderd_exec::os::{count_readers, is_open};
use coderd_protocol::event::FileKind;
use coderd_workspace::Writes;

use crate::state::Stamp;

pub(crate) struct Writers {
    /// What was at the path when this began. An editor saves by putting another file in its place.
    inode: Option<u64>,
    /// What is at the path until the call's rename happens, and stays if that fails. With no rename, it is `inode`.
    before_rename: Option<u64>,
    /// Present for a file, if the system can follow it.
    writes: Option<Writes>,
    /// Whether nobody had it open for writing when this began.
    was_closed: bool,
    /// How often the call itself has opened it for writing since.
    own_writes: u64,
    /// Whether someone was writing it already when the call came to open it.
    was_in_use: bool,
}

impl Writers {
    /// The call's latest system call on the path must have happened already.
    pub(crate) fn follow(path: &Path) -> Self {
        let stamp = Stamp::at(path);
        let inode = stamp.map(|stamp| stamp.inode);
        let is_file = stamp.is_some_and(|stamp| stamp.kind == FileKind::File);
        let was_closed = is_file && is_open(path, true) == Some(false);
        let writes = Writes::to(path);
        Self { inode, before_rename: inode, writes, was_closed, own_writes: 0, was_in_use: false }
    }

    /// For a file that the call is about to open for writing. `None` if there is none, or the system can't follow it.
    pub(crate) fn follow_opening(path: &Path) -> Option<Self> {
        Stamp::at(path).filter(|stamp| stamp.kind == FileKind::File)?;
        let followed = Self::follow(path);
        let was_in_use = !followed.was_closed && is_open(path, true) == Some(true);
        Some(Self { own_writes: 1, was_in_use, ..followed }).filter(|this| this.writes.is_some())
    }

    /// For a file that the call is about to rename.
    pub(crate) fn follow_rename(from: &Path, to: &Path) -> Self {
        Self { before_rename: inode_at(to), ..Self::follow(from) }
    }

    pub(crate) fn expect_own_write(&mut self) {
        self.own_writes += 1;
    }

    /// Whether someone else has written the path, or may have.
    pub(crate) fn include_another(&self, path: &Path) -> bool {
        if self.was_in_use {
            return true;
        }
        // What has gone holds nobody's writing. The call's own move or deletion may have been under way when this began.
        let Some(stamp) = Stamp::at(path) else { return false };
        if Some(stamp.inode) != self.inode {
            return Some(stamp.inode) != self.before_rename;
        }
        if stamp.kind != FileKind::File {
            return false;
        }
        let Some(closed) = self.count_closed() else { return true };
        self.has_unfinished_writer(path, closed)
            || self.has_merged_closings(path, closed)
            || self.count_closed().is_none_or(|closed| closed > self.own_writes)
    }

    /// How many writers have finished. `None` if that is not known.
    fn count_closed(&self) -> Option<u64> {
        let writes = self.writes.as_ref()?;
        if self.was_closed { writes.count_closings() } else { writes.count() }
    }

    /// How many more have opened it than the call accounts for, less those that are known to have only read it.
    fn surplus(&self, closed: u64) -> u64 {
        let open = self.writes.as_ref().and_then(Writes::count_open).unwrap_or(0);
        (closed + open).saturating_sub(self.own_writes)
    }

    /// An opening counts once it is closed. Until then, the one that was closed may be another's.
    fn has_unfinished_writer(&self, path: &Path, closed: u64) -> bool {
        let could_be_too_many = closed > 0 || (self.was_closed && self.own_writes == 0);
        if !could_be_too_many || is_open(path, true) != Some(true) {
            return false;
        }
        // Readers are among those that have it open. One may close it while they are counted.
        closed >= self.own_writes || (self.surplus(closed) > 0 && count_readers(path) < self.surplus(closed))
    }

    /// The kernel reports two closings at the very same moment as one, which leaves an opening that seems never to end.
    fn has_merged_closings(&self, path: &Path, closed: u64) -> bool {
        self.writes.as_ref().is_some_and(Writes::has_overlap)
            && self.surplus(closed) > 0
            && is_open(path, false) == Some(false)
            && self.surplus(closed) > 0
    }
}

fn inode_at(path: &Path) -> Option<u64> {
    Stamp::at(path).map(|stamp| stamp.inode)
}

/// The same for a path at which a command makes something. [`Writers`] can't follow that until it is seen to exist.
pub(crate) struct Created {
    writes: Writes,
    own_writes: u64,
}

impl Created {
    /// The command's system call must be still to come. `None` if the system can't follow the path.
    pub(crate) fn follow(path: &Path) -> Option<Self> {
        Some(Self { writes: Writes::to_name(path)?, own_writes: 1 })
    }

    pub(crate) fn expect_own_write(&mut self) {
        self.own_writes += 1;
    }

    pub(crate) fn has_other_writer(&self, path: &Path) -> bool {
        let closed = || self.writes.count_closings().unwrap_or(0);
        (closed() == self.own_writes && is_open(path, true) == Some(true)) || closed() > self.own_writes
    }
}

/// The same for a file that a command's text names, where nothing tells of the command's own system calls.
pub(crate) struct Mentioned {
    inode: Option<u64>,
    writes: Writes,
    /// How often the text names it.
    mentions: u64,
}

impl Mentioned {
    /// `None` if there is no such file, or the system can't follow it.
    pub(crate) fn in_text(path: &Path, command: &str) -> Option<Self> {
        let mentions = command.matches(path.file_name()?.to_str()?).count().max(1) as u64;
        Some(Self { inode: inode_at(path), writes: Writes::to(path)?, mentions })
    }

    /// Whether it was written more often than the text accounts for. To be replaced counts as once.
    pub(crate) fn has_other_writer(&self, path: &Path) -> bool {
        let replacements = u64::from(inode_at(path) != self.inode);
        self.writes.count().is_none_or(|writes| writes + replacements > self.mentions)
    }
}

#[cfg(test)]
#[cfg(target_os = "linux")]
mod tests {
    use super::{Created, Writers};

    #[test]
    fn a_save_right_after_the_call_has_made_a_file_is_seen() {
        let folder = tempfile::tempdir().unwrap();
        for (name, saved_as) in [("one", "one"), ("two", "draft")] {
            let [path, saved_as] = [name, saved_as].map(|name| folder.path().join(name));
            let created = Created::follow(&path).unwrap();
            std::fs::write(&path, "the call's").unwrap();
            assert!(!created.has_other_writer(&path));
            std::fs::write(&saved_as, "a person's").unwrap();
            std::fs::rename(saved_as, &path).unwrap();
            assert!(created.has_other_writer(&path));
        }
    }

    #[test]
    fn a_save_right_after_the_calls_own_write_is_seen() {
        let path = tempfile::NamedTempFile::new().unwrap().into_temp_path();
        let writers = Writers::follow_opening(&path).unwrap();
        std::fs::write(&path, "the call's").unwrap();
        assert!(!writers.include_another(&path));
        std::fs::write(&path, "a person's").unwrap();
        assert!(writers.include_another(&path));
    }

    #[test]
    fn a_save_that_is_under_way_after_the_calls_rename_is_seen() {
        let folder = tempfile::tempdir().unwrap();
        let [from, to] = ["from", "to"].map(|name| folder.path().join(name));
        std::fs::write(&from, "the call's").unwrap();
        let writers = Writers::follow_rename(&from, &to);
        assert!(!writers.include_another(&to));
        std::fs::rename(&from, &to).unwrap();
        assert!(!writers.include_another(&to));
        let _saving = std::fs::File::create(&to).unwrap();
        assert!(writers.include_another(&to));
    }

    #[test]
    fn a_save_that_is_under_way_before_the_call_opens_the_file_is_seen() {
        let path = tempfile::NamedTempFile::new().unwrap().into_temp_path();
        let saving = std::fs::File::create(&path).unwrap();
        let writers = Writers::follow_opening(&path).unwrap();
        drop(saving);
        std::fs::write(&path, "the call's").unwrap();
        assert!(writers.include_another(&path));
    }

    #[test]
    fn a_save_while_the_call_has_the_file_open_twice_is_seen() {
        let path = tempfile::NamedTempFile::new().unwrap().into_temp_path();
        let mut writers = Writers::follow_opening(&path).unwrap();
        writers.expect_own_write();
        let [_first, second] = [(); 2].map(|()| std::fs::File::create(&path).unwrap());
        drop(second);
        assert!(!writers.include_another(&path));
        writers.expect_own_write();
        let _third = std::fs::File::create(&path).unwrap();
        std::fs::write(&path, "a person's").unwrap();
        assert!(writers.include_another(&path));
    }

    #[test]
    fn a_file_that_has_gone_has_no_other_writer() {
        let path = tempfile::NamedTempFile::new().unwrap().into_temp_path();
        let writers = Writers::follow(&path);
        std::fs::remove_file(&path).unwrap();
        assert!(!writers.include_another(&path));
    }

    #[test]
    fn a_save_that_ends_at_the_same_moment_as_the_calls_write_is_seen() {
        use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

        let path = tempfile::NamedTempFile::new().unwrap().into_temp_path();
        for _ in 0..500 {
            let writers = Writers::follow_opening(&path).unwrap();
            let [own, persons] = [(); 2].map(|()| std::fs::File::options().append(true).open(&path).unwrap());
            let has_begun = AtomicBool::new(false);
            std::thread::scope(|scope| {
                scope.spawn(|| {
                    has_begun.store(true, SeqCst);
                    drop(persons);
                });
                while !has_begun.load(SeqCst) {
                    std::hint::spin_loop();
                }
                drop(own);
            });
            assert!(writers.include_another(&path));
        }
    }

    #[test]
    fn a_reader_is_no_writer() {
        let path = tempfile::NamedTempFile::new().unwrap().into_temp_path();
        let mut writers = Writers::follow_opening(&path).unwrap();
        std::fs::write(&path, "the call's").unwrap();
        writers.expect_own_write();
        let _open = [std::fs::File::create(&path).unwrap(), std::fs::File::open(&path).unwrap()];
        assert!(!writers.include_another(&path));
    }

    #[test]
    fn a_save_while_the_call_keeps_the_file_open_is_seen() {
        let path = tempfile::NamedTempFile::new().unwrap().into_temp_path();
        let writers = Writers::follow_opening(&path).unwrap();
        let _kept_open = std::fs::File::create(&path).unwrap();
        assert!(!writers.include_another(&path));
        std::fs::write(&path, "a person's").unwrap();
        assert!(writers.include_another(&path));
    }
}
