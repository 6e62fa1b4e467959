//! What is at one path, and whether two states of it are the same.

use std::fs::Metadata;
use std::io::{self, ErrorKind};
use std::path::Path;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use coderd_protocol::event::{FileKind, FileState};
use coderd_workspace::{MAX_FILE_BYTES, hash};
use serde::{Deserialize, Serialize};

const STAMP_PREFIX: &str = "stat-";

/// What the system says of an entry, without reading it. Times are nanoseconds since 1970.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Stamp {
    pub(crate) kind: FileKind,
    pub(crate) mode: u32,
    pub(crate) size: u64,
    pub(crate) modified: i64,
    pub(crate) changed: i64,
    /// It is 0 where the system does not say.
    pub(crate) inode: u64,
}

/// How a file's contents are named.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Naming {
    /// By their SHA-256, unless they are too large to read. The patch and the merge need that.
    ByContents,
    /// By the file's size and times, which costs no reading.
    ByStamp,
}

/// An entry as it is now. Its state says that it is not kept, until something keeps it.
pub(crate) struct Found {
    pub(crate) state: FileState,
    pub(crate) stamp: Stamp,
    pub(crate) has_other_names: bool,
    /// Present if they were read in order to name them.
    pub(crate) bytes: Option<Vec<u8>>,
}

pub(crate) fn nanoseconds(time: SystemTime) -> i64 {
    match time.duration_since(UNIX_EPOCH) {
        Ok(after) => after.as_nanos() as i64,
        Err(before) => (before.duration().as_nanos() as i64).wrapping_neg(),
    }
}

impl Stamp {
    /// `None` for a pipe, socket or device, which holds nothing to keep.
    pub(crate) fn of(metadata: &Metadata) -> Option<Self> {
        let modified = metadata.modified().map_or(0, nanoseconds);
        #[cfg(unix)]
        let (mode, changed, inode) = {
            use std::os::unix::fs::MetadataExt;
            let changed = metadata.ctime().wrapping_mul(1_000_000_000).wrapping_add(metadata.ctime_nsec());
            (metadata.mode() & 0o7777, changed, metadata.ino())
        };
        #[cfg(not(unix))]
        let (mode, changed, inode) = {
            let mode = if metadata.permissions().readonly() { 0o444 } else { 0o644 };
            (mode, modified, 0)
        };
        let stamp = Self { kind: FileKind::File, mode, size: metadata.len(), modified, changed, inode };
        if metadata.is_dir() {
            // A folder's times follow its entries, which have stamps of their own.
            Some(Self { kind: FileKind::Folder, size: 0, modified: 0, changed: 0, ..stamp })
        } else if metadata.is_symlink() {
            Some(Self { kind: FileKind::Link, mode: 0o777, ..stamp })
        } else {
            metadata.is_file().then_some(stamp)
        }
    }

    pub(crate) fn at(path: &Path) -> Option<Self> {
        Self::of(&path.symlink_metadata().ok()?)
    }

    pub(crate) fn is_folder(&self) -> bool {
        self.kind == FileKind::Folder
    }

    /// Whether the file changed so shortly before a time that it could change again and keep this stamp.
    pub(crate) fn is_too_fresh(&self, now: i64) -> bool {
        !self.is_folder() && coderd_workspace::is_same_tick(self.changed, now)
    }

    /// The state of the entry, named by this stamp.
    pub(crate) fn state(&self) -> FileState {
        if self.is_folder() {
            return FileState::new(self.kind, self.mode, hash(&[]), true);
        }
        let Self { size, modified, inode, changed, .. } = self;
        FileState::new(
            self.kind,
            self.mode,
            format!("{STAMP_PREFIX}{size:x}-{modified:x}-{inode:x}-{changed:x}"),
            false,
        )
    }
}

/// What is at a resolved path.
pub(crate) fn look(path: &Path, naming: Naming) -> io::Result<Option<Found>> {
    let is_absent =
        |error: &io::Error| matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory);
    let metadata = match path.symlink_metadata() {
        Err(error) if is_absent(&error) => return Ok(None),
        metadata => metadata?,
    };
    let Some(stamp) = Stamp::of(&metadata) else { return Ok(None) };
    let read = match stamp.kind {
        FileKind::Link => Some(path.read_link().map(|target| target.into_os_string().into_encoded_bytes())),
        FileKind::File if naming == Naming::ByContents && stamp.size <= MAX_FILE_BYTES => {
            Some(coderd_workspace::load(path))
        }
        _ => None,
    };
    let bytes = match read {
        Some(Err(error)) if is_absent(&error) => return Ok(None),
        read => read.and_then(Result::ok),
    };
    let state = match &bytes {
        Some(bytes) => FileState::new(stamp.kind, stamp.mode, hash(bytes), false),
        None => stamp.state(),
    };
    Ok(Some(Found { state, stamp, has_other_names: shared_inode(&metadata).is_some(), bytes }))
}

/// The same for a path that may since have come to be under a link, where it names nothing of its own.
pub(crate) fn current(path: impl AsRef<Path>, naming: Naming) -> io::Result<Option<Found>> {
    match coderd_workspace::pin(path.as_ref(), false) {
        Ok(_) => look(path.as_ref(), naming),
        Err(error) if error.kind() == ErrorKind::PermissionDenied => Err(error),
        Err(_) => Ok(None),
    }
}

/// The inode of a file that has several names.
pub(crate) fn shared_inode(metadata: &Metadata) -> Option<u64> {
    let (names, inode) = std::cfg_select! {
        unix => { (std::os::unix::fs::MetadataExt::nlink(metadata), std::os::unix::fs::MetadataExt::ino(metadata)) }
        _ => { (1, 0) }
    };
    (metadata.is_file() && names > 1).then_some(inode)
}

/// The size and the time of modification in a name that was made from a stamp.
fn size_and_time(state: &FileState) -> Option<(u64, i64)> {
    let mut numbers =
        state.hash.strip_prefix(STAMP_PREFIX)?.split('-').map(|it| u64::from_str_radix(it, 16).ok());
    Some((numbers.next()??, numbers.next()??.cast_signed()))
}

pub(crate) fn naming_of(state: &FileState) -> Naming {
    if state.hash.starts_with(STAMP_PREFIX) { Naming::ByStamp } else { Naming::ByContents }
}

/// The time that a file must be given when it is restored, in order to be in this state.
pub(crate) fn time_of(state: &FileState) -> Option<SystemTime> {
    let (_, modified) = size_and_time(state)?;
    let distance = Duration::from_nanos(modified.unsigned_abs());
    if modified < 0 { UNIX_EPOCH.checked_sub(distance) } else { UNIX_EPOCH.checked_add(distance) }
}

/// A restored file has a new inode, so stamps are compared by size and time alone.
pub(crate) fn same_contents(a: &FileState, b: &FileState) -> bool {
    a.kind == b.kind && (a.hash == b.hash || size_and_time(a).is_some_and(|it| Some(it) == size_and_time(b)))
}

pub(crate) fn same(a: Option<&FileState>, b: Option<&FileState>) -> bool {
    match (a, b) {
        (Some(a), Some(b)) => a.mode == b.mode && same_contents(a, b),
        (a, b) => a.is_none() && b.is_none(),
    }
}

pub(crate) fn is_folder(state: Option<&FileState>) -> bool {
    state.is_some_and(|state| state.kind == FileKind::Folder)
}

/// Whether a file came to be before a time.
pub(crate) fn is_older_than(path: &Path, time: SystemTime) -> bool {
    /// How far the times of files may lag behind the clock.
    const CLOCK_LAG: Duration = Duration::from_millis(20);
    path.symlink_metadata().and_then(|metadata| metadata.created()).is_ok_and(|born| born + CLOCK_LAG < time)
}
