//! The hidden files that commands have made lately, in any sandbox. A test may remove its key, or its sandbox may be closed, before
//! the sentry of another has judged that file. A command can do neither without a check of its own, which records the file here.

use std::collections::VecDeque;
use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::SystemTime;

use parking_lot::Mutex;

use super::exposure::Exposed;

const MAX_RECORDED: usize = 1024;

/// The newest is last.
static RECORDED: Mutex<VecDeque<(Maker, Version)>> = Mutex::new(VecDeque::new());

/// One file with one set of contents. Renaming it changes nothing here, and a person's save does.
#[derive(PartialEq)]
struct Version {
    device: u64,
    inode: u64,
    size: u64,
    modified: Option<SystemTime>,
}

impl Version {
    fn of(metadata: &Metadata) -> Self {
        Self {
            device: metadata.dev(),
            inode: metadata.ino(),
            size: metadata.len(),
            modified: metadata.modified().ok(),
        }
    }
}

/// Stands for one sandbox.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Maker(u64);

impl Maker {
    /// Stands for none, but for the repository, from which a file has been checked out or copied.
    pub(super) const GIT: Self = Self(u64::MAX);

    pub(super) fn new() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        Self(NEXT.fetch_add(1, Ordering::Relaxed))
    }

    /// Records a file as it was when it was found, which was before it was known to be a command's.
    pub(super) fn record(self, file: &Exposed) {
        let mut recorded = RECORDED.lock();
        if recorded.len() == MAX_RECORDED {
            recorded.pop_front();
        }
        recorded.push_back((self, Version::of(&file.metadata)));
    }

    /// The sandbox that has recorded a file as it is now.
    pub(super) fn of(file: &Exposed) -> Option<Self> {
        let now = Version::of(&file.found.metadata().ok()?);
        RECORDED.lock().iter().rfind(|(_, version)| *version == now).map(|(maker, _)| *maker)
    }
}
