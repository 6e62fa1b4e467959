//! Counting a file's openings and closings from Linux's events.

use std::collections::{BTreeMap, HashMap};
use std::ffi::{OsStr, OsString};
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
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
    /// How many hold each of the kernel's watches, by its number.
    holders: HashMap<i32, usize>,
    /// Each follower counts from its own start. `None` once events have been lost.
    counts: BTreeMap<Key, Option<Counts>>,
    next_follower: u64,
}

/// A watch, a name in the folder that it is on, and a follower's number. The empty name is what is watched itself.
type Key = (i32, OsString, u64);

pub(super) struct Followed {
    key: Key,
    _watches: Vec<Watch>,
}

impl Followed {
    pub(super) fn file(path: &Path) -> Option<Self> {
        // The kernel merges an event with the one before it if they are alike and unread, so two writers would count as one. A
        // watch on the folder too puts an event of its own between any two of the file's.
        let folder = Watch::on(path.parent()?)?;
        let file = Watch::on(path)?;
        Self::new(file.0, OsStr::new(""), vec![folder, file])
    }

    pub(super) fn name(path: &Path) -> Option<Self> {
        let folder = Watch::on(path.parent()?)?;
        Self::new(folder.0, path.file_name()?, vec![folder])
    }

    fn new(watch: i32, name: &OsStr, watches: Vec<Watch>) -> Option<Self> {
        let mut queue = QUEUE.lock();
        let queue = queue.as_mut()?;
        queue.read_events();
        queue.next_follower += 1;
        let key = (watch, name.to_owned(), queue.next_follower);
        queue.counts.insert(key.clone(), Some(Counts::default()));
        Some(Self { key, _watches: watches })
    }

    pub(super) fn count(&self) -> Option<Counts> {
        let mut queue = QUEUE.lock();
        let queue = queue.as_mut()?;
        queue.read_events();
        *queue.counts.get(&self.key)?
    }
}

impl Drop for Followed {
    fn drop(&mut self) {
        if let Some(queue) = QUEUE.lock().as_mut() {
            queue.counts.remove(&self.key);
        }
    }
}

/// A hold on the kernel's watch with this number.
struct Watch(i32);

impl Watch {
    fn on(path: &Path) -> Option<Self> {
        let mut queue = QUEUE.lock();
        if queue.is_none() {
            let descriptor = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).ok()?;
            let shared = descriptor.try_clone().ok()?;
            std::thread::Builder::new().spawn(move || keep_reading(&shared)).ok()?;
            *queue = Some(Queue {
                descriptor,
                holders: HashMap::new(),
                counts: BTreeMap::new(),
                next_follower: 0,
            });
        }
        let queue = queue.as_mut()?;
        // Without MASK_ADD, the kernel drops events for a moment while it sets a watch's flags again.
        let flags = WatchFlags::OPEN
            | WatchFlags::CLOSE
            | WatchFlags::MOVED_TO
            | WatchFlags::DONT_FOLLOW
            | WatchFlags::EXCL_UNLINK
            | WatchFlags::MASK_ADD;
        let number = inotify::add_watch(&queue.descriptor, path, flags).ok()?;
        *queue.holders.entry(number).or_default() += 1;
        Some(Self(number))
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        let mut queue = QUEUE.lock();
        let Some(queue) = queue.as_mut() else { return };
        let Some(holders) = queue.holders.get_mut(&self.0) else { return };
        *holders -= 1;
        if *holders == 0 {
            queue.holders.remove(&self.0);
            // The kernel has removed it already if the file has gone.
            let _ = inotify::remove_watch(&queue.descriptor, self.0);
        }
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

impl Queue {
    fn read_events(&mut self) {
        let mut buffer = [MaybeUninit::uninit(); 4096];
        let mut events = inotify::Reader::new(&self.descriptor, &mut buffer);
        while let Ok(event) = events.next() {
            let what = event.events();
            if what.contains(ReadFlags::QUEUE_OVERFLOW) {
                for counts in self.counts.values_mut() {
                    *counts = None;
                }
            }
            let name = OsStr::from_bytes(event.file_name().unwrap_or_default().to_bytes());
            let followers = (event.wd(), name.to_owned(), 0)..=(event.wd(), name.to_owned(), u64::MAX);
            for counts in self.counts.range_mut(followers).filter_map(|(_, counts)| counts.as_mut()) {
                counts.closed += u64::from(what.intersects(ReadFlags::CLOSE_WRITE | ReadFlags::MOVED_TO));
                counts.has_overlap |= what.contains(ReadFlags::CLOSE_WRITE) && counts.still_open > 1;
                if what.contains(ReadFlags::OPEN) {
                    counts.still_open += 1;
                } else if counts.still_open > 0 {
                    counts.still_open -= 1;
                    counts.whole += u64::from(what.contains(ReadFlags::CLOSE_WRITE));
                }
            }
        }
    }
}
