//! Linux's watch. The kernel queues an event before the call that caused it returns.

use std::collections::{BTreeSet, HashMap};
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use coderd_exec::Mounts;
use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
use rustix::io::Errno;

use super::{Event, Interest};

pub(super) struct Watch {
    pub(super) queue: OwnedFd,
    flags: WatchFlags,
    folders: HashMap<i32, PathBuf>,
    /// As they were at the last drain.
    mounts: Mounts,
}

impl Watch {
    pub(super) fn new(_workspace: &Path) -> Option<Self> {
        let mut flags = WatchFlags::CREATE
            | WatchFlags::DELETE
            | WatchFlags::MOVE
            | WatchFlags::ONLYDIR
            | WatchFlags::DONT_FOLLOW;
        flags |= WatchFlags::DELETE_SELF | WatchFlags::MOVE_SELF | WatchFlags::ATTRIB;
        flags |= WatchFlags::MODIFY | WatchFlags::CLOSE_WRITE;
        Some(Self {
            queue: inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).ok()?,
            flags,
            folders: HashMap::new(),
            mounts: Mounts::now(),
        })
    }

    /// Returns the folder's number. One that has gone, or can't be read, has none, and is its parent's news.
    pub(super) fn add(&mut self, folder: &Path) -> std::io::Result<Option<i32>> {
        match inotify::add_watch(&self.queue, folder, self.flags) {
            Ok(number) => {
                self.folders.insert(number, folder.to_owned());
                Ok(Some(number))
            }
            Err(Errno::NOENT | Errno::NOTDIR | Errno::ACCESS) => Ok(None),
            Err(error) => Err(error.into()),
        }
    }

    /// Whether a drive has been mounted or unmounted at or above a watched folder, of which no event tells.
    fn has_other_mounts(&mut self) -> bool {
        let earlier = std::mem::replace(&mut self.mounts, Mounts::now());
        let is_watched = |point: &PathBuf| {
            self.folders.values().any(|folder| folder.starts_with(point) || point.parent() == Some(folder))
        };
        self.mounts.changed_since(&earlier).iter().any(is_watched)
    }

    pub(super) fn drain(&mut self) -> Option<BTreeSet<Event>> {
        let mut buffer = [MaybeUninit::uninit(); 16 << 10];
        let mut changed = BTreeSet::new();
        let mut is_whole = !self.has_other_mounts();
        let mut events = inotify::Reader::new(&self.queue, &mut buffer);
        // Bounded, since something may be writing as fast as this reads.
        for _ in 0..1 << 18 {
            let event = match events.next() {
                Ok(event) => event,
                Err(Errno::AGAIN) if is_whole => return Some(changed),
                Err(_) => return None,
            };
            is_whole &= !event.events().contains(ReadFlags::QUEUE_OVERFLOW);
            let Some(mut path) = self.folders.get(&event.wd()).cloned() else { continue };
            path.extend(event.file_name().map(|name| std::ffi::OsStr::from_bytes(name.to_bytes())));
            if event.events().contains(ReadFlags::IGNORED) {
                self.folders.remove(&event.wd());
            } else if event.events().contains(ReadFlags::MOVED_FROM | ReadFlags::ISDIR) {
                self.folders.retain(|_, folder| !folder.starts_with(&path));
            }
            let is_write = event.events().intersects(ReadFlags::MODIFY | ReadFlags::CLOSE_WRITE);
            let interest = if is_write { Interest::Contents } else { Interest::Names };
            changed.insert(Event { path, folder: event.wd(), interest });
        }
        None
    }
}
