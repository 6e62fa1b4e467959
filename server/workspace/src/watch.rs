//! Which paths have changed, so that the cost of looking follows the change and not the tree.
//!
//! The kernel queues an event before the call that caused it returns, so a drain after a command has seen all
//! that the command did. Only Linux promises that. Elsewhere there is no watch, and callers scan.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

/// What a watch reports.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Interest {
    /// Entries that come and go.
    Names,
    /// Those, and changes to contents and modes.
    Contents,
}

/// Watches the folders that it is given, each without those below it.
pub struct Watch(Option<system::Watch>);

impl Watch {
    /// One that watches nothing yet.
    pub fn new(interest: Interest) -> Self {
        Self(system::Watch::new(interest))
    }

    /// Adds a folder. Call it before listing the folder, so that nothing falls between.
    pub fn add(&mut self, folder: &Path) {
        self.0.take_if(|watch| !watch.add(folder));
    }

    /// The paths that have changed since the last time. Anything under them may have too. `None` means that
    /// anything may have: the queue overflowed, or the system has no watch to spare.
    pub fn drain(&mut self) -> Option<BTreeSet<PathBuf>> {
        self.0.as_mut()?.drain()
    }
}

impl Drop for Watch {
    /// Closing takes the kernel some milliseconds, which nothing need wait for.
    fn drop(&mut self) {
        if let Some(watch) = self.0.take() {
            let _ = std::thread::Builder::new().spawn(move || drop(watch));
        }
    }
}

#[cfg(target_os = "linux")]
mod system {
    use std::collections::{BTreeSet, HashMap};
    use std::mem::MaybeUninit;
    use std::os::fd::OwnedFd;
    use std::os::unix::ffi::OsStrExt;
    use std::path::{Path, PathBuf};

    use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
    use rustix::io::Errno;

    use super::Interest;

    pub(super) struct Watch {
        queue: OwnedFd,
        flags: WatchFlags,
        folders: HashMap<i32, PathBuf>,
    }

    impl Watch {
        pub(super) fn new(interest: Interest) -> Option<Self> {
            let mut flags = WatchFlags::CREATE
                | WatchFlags::DELETE
                | WatchFlags::MOVE
                | WatchFlags::ONLYDIR
                | WatchFlags::DONT_FOLLOW;
            flags |= WatchFlags::DELETE_SELF | WatchFlags::MOVE_SELF | WatchFlags::ATTRIB;
            flags.set(WatchFlags::MODIFY | WatchFlags::CLOSE_WRITE, interest == Interest::Contents);
            Some(Self {
                queue: inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).ok()?,
                flags,
                folders: HashMap::new(),
            })
        }

        /// Whether the watch is still whole. A folder that has gone, or can't be read, is its parent's news.
        pub(super) fn add(&mut self, folder: &Path) -> bool {
            let added = inotify::add_watch(&self.queue, folder, self.flags)
                .map(|id| self.folders.insert(id, folder.to_owned()));
            matches!(added, Ok(_) | Err(Errno::NOENT | Errno::NOTDIR | Errno::ACCESS))
        }

        pub(super) fn drain(&mut self) -> Option<BTreeSet<PathBuf>> {
            let (mut buffer, mut changed, mut is_whole) =
                ([MaybeUninit::uninit(); 16 << 10], BTreeSet::new(), true);
            let mut events = inotify::Reader::new(&self.queue, &mut buffer);
            // Bounded, since something may be writing as fast as this reads.
            for _ in 0..1 << 18 {
                let event = match events.next() {
                    Ok(event) => event,
                    Err(error) => return Some(changed).filter(|_| is_whole && error == Errno::AGAIN),
                };
                is_whole &= !event.events().contains(ReadFlags::QUEUE_OVERFLOW);
                let Some(mut path) = self.folders.get(&event.wd()).cloned() else { continue };
                path.extend(event.file_name().map(|name| std::ffi::OsStr::from_bytes(name.to_bytes())));
                if event.events().contains(ReadFlags::IGNORED) {
                    self.folders.remove(&event.wd());
                } else if event.events().contains(ReadFlags::MOVED_FROM | ReadFlags::ISDIR) {
                    self.folders.retain(|_, folder| !folder.starts_with(&path));
                }
                changed.insert(path);
            }
            None
        }
    }
}

#[cfg(not(target_os = "linux"))]
mod system {
    pub(super) enum Watch {}

    impl Watch {
        pub(super) fn new(_: super::Interest) -> Option<Self> {
            None
        }

        pub(super) fn add(&mut self, _: &super::Path) -> bool {
            match *self {}
        }

        pub(super) fn drain(&mut self) -> Option<super::BTreeSet<super::PathBuf>> {
            match *self {}
        }
    }
}
