//! Telling whether anyone else writes a path while a call keeps it open, or keeps coming back to it.

use std::path::Path;

use coderd_protocol::event::FileKind;
use coderd_workspace::Writes;

use crate::state::Stamp;

pub(crate) struct Writers {
    /// What was at the path when this began. An editor saves by putting another file in its place.
    inode: Option<u64>,
    /// What the call is replacing by a rename, which stays if that fails.
    replaced: Option<u64>,
    /// Present for a file, if the system can follow it.
    writes: Option<Writes>,
    /// How often the call itself has opened it for writing since.
    own_writes: u64,
}

impl Writers {
    /// The call's latest system call on the path must have happened already.
    pub(crate) fn follow(path: &Path) -> Self {
        Self { inode: inode_at(path), replaced: None, writes: Writes::to(path), own_writes: 0 }
    }

    /// For a file that the call is about to open for writing. `None` if there is none, or the system can't follow it.
    pub(crate) fn follow_opening(path: &Path) -> Option<Self> {
        let inode = Stamp::at(path).filter(|stamp| stamp.kind == FileKind::File)?.inode;
        Some(Self { inode: Some(inode), replaced: None, writes: Some(Writes::to(path)?), own_writes: 1 })
    }

    /// For a file that the call is about to rename.
    pub(crate) fn follow_rename(from: &Path, to: &Path) -> Self {
        Self { replaced: inode_at(to), ..Self::follow(from) }
    }

    pub(crate) fn expect_own_write(&mut self) {
        self.own_writes += 1;
    }

    /// Whether someone else has written the path, or may have.
    pub(crate) fn include_another(&self, path: &Path) -> bool {
        let stamp = Stamp::at(path);
        let inode = stamp.map(|stamp| stamp.inode);
        if inode != self.inode {
            return self.replaced.is_none() || inode != self.replaced;
        }
        if stamp.is_none_or(|stamp| stamp.kind != FileKind::File) {
            return false;
        }
        let Some(count) = self.writes.as_ref().and_then(Writes::count) else { return true };
        if count == 0 || count != self.own_writes {
            return count > self.own_writes;
        }
        // An opening counts once it is closed, so one that is still open is one too many.
        coderd_exec::os::is_open(path, true) == Some(true)
    }
}

fn inode_at(path: &Path) -> Option<u64> {
    Stamp::at(path).map(|stamp| stamp.inode)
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
    use super::Writers;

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
    fn a_save_while_the_call_keeps_the_file_open_is_seen() {
        let path = tempfile::NamedTempFile::new().unwrap().into_temp_path();
        let writers = Writers::follow_opening(&path).unwrap();
        let _kept_open = std::fs::File::create(&path).unwrap();
        assert!(!writers.include_another(&path));
        std::fs::write(&path, "a person's").unwrap();
        assert!(writers.include_another(&path));
    }
}
