//! Telling whether anyone else writes a path while a call keeps it open, or keeps coming back to it.

use std::path::Path;

use coderd_protocol::event::FileKind;
use coderd_workspace::Writes;

use crate::state::Stamp;

pub(super) struct Writers {
    /// What was at the path when this began. An editor saves by putting another file in its place.
    inode: Option<u64>,
    /// Present for a file, if the system can follow it.
    writes: Option<Writes>,
    /// How often the call itself has opened it for writing since.
    own_writes: u64,
}

impl Writers {
    /// The call's latest system call on the path must have happened already.
    pub(super) fn follow(path: &Path) -> Self {
        Self { inode: Stamp::at(path).map(|stamp| stamp.inode), writes: Writes::to(path), own_writes: 0 }
    }

    pub(super) fn expect_own_write(&mut self) {
        self.own_writes += 1;
    }

    /// Whether someone else has written the path, or may have.
    pub(super) fn include_another(&self, path: &Path) -> bool {
        let stamp = Stamp::at(path);
        if stamp.map(|stamp| stamp.inode) != self.inode {
            return true;
        }
        let count = self.writes.as_ref().and_then(Writes::count);
        stamp.is_some_and(|stamp| stamp.kind == FileKind::File) && count.is_none_or(|it| it > self.own_writes)
    }
}
