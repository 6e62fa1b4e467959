//! Counting a file's openings and closings from Linux's events.

use std::collections::HashMap;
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
    /// By the kernel's number for a watch, and then by a name in that folder. The empty name is what is watched itself.
    tallies: HashMap<i32, HashMap<OsString, Tally>>,
}

#[derive(Default)]
struct Tally {
    followers: usize,
    counts: Counts,
    has_lost_count: bool,
}

pub(super) struct Followed {
    counted: Share,
    /// The kernel merges an event with the one before it if they are alike and unread, so two writers would count as one. A
    /// watch on the folder too puts an event of its own between any two of the file's.
    _folder: Option<Share>,
}

impl Followed {
    pub(super) fn file(path: &Path) -> Option<Self> {
        let folder = Share::new(path.parent()?, OsStr::new(""))?;
        Some(Self { counted: Share::new(path, OsStr::new(""))?, _folder: Some(folder) })
    }

    pub(super) fn name(path: &Path) -> Option<Self> {
        Some(Self { counted: Share::new(path.parent()?, path.file_name()?)?, _folder: None })
    }

    pub(super) fn count(&self) -> Option<Counts> {
        let mut queue = QUEUE.lock();
        let queue = queue.as_mut()?;
        queue.read_events();
        let tally = queue.tallies.get(&self.counted.watch)?.get(&self.counted.name)?;
        if tally.has_lost_count { None } else { Some(tally.counts) }
    }
}

/// One follower's hold on a tally, and so on the kernel's watch.
struct Share {
    watch: i32,
    name: OsString,
}

impl Share {
    fn new(watched: &Path, name: &OsStr) -> Option<Self> {
        let mut queue = QUEUE.lock();
        if queue.is_none() {
            let descriptor = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).ok()?;
            let shared = descriptor.try_clone().ok()?;
            std::thread::Builder::new().spawn(move || keep_reading(&shared)).ok()?;
            *queue = Some(Queue { descriptor, tallies: HashMap::new() });
        }
        let queue = queue.as_mut()?;
        // Without MASK_ADD, the kernel drops events for a moment while it sets a watch's flags again.
        let flags = WatchFlags::OPEN
            | WatchFlags::CLOSE
            | WatchFlags::MOVED_TO
            | WatchFlags::DONT_FOLLOW
            | WatchFlags::EXCL_UNLINK
            | WatchFlags::MASK_ADD;
        let watch = inotify::add_watch(&queue.descriptor, watched, flags).ok()?;
        queue.tallies.entry(watch).or_default().entry(name.to_owned()).or_default().followers += 1;
        Some(Self { watch, name: name.to_owned() })
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        let mut queue = QUEUE.lock();
        let Some(queue) = queue.as_mut() else { return };
        let Some(names) = queue.tallies.get_mut(&self.watch) else { return };
        let Some(tally) = names.get_mut(&self.name) else { return };
        tally.followers -= 1;
        if tally.followers == 0 {
            names.remove(&self.name);
        }
        if names.is_empty() {
            queue.tallies.remove(&self.watch);
            // The kernel has removed it already if the file has gone.
            let _ = inotify::remove_watch(&queue.descriptor, self.watch);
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
                for tally in self.tallies.values_mut().flat_map(HashMap::values_mut) {
                    tally.has_lost_count = true;
                }
            }
            let name = OsStr::from_bytes(event.file_name().unwrap_or_default().to_bytes());
            let tally = self.tallies.get_mut(&event.wd()).and_then(|names| names.get_mut(name));
            let Some(Tally { counts, .. }) = tally else { continue };
            counts.closed += u64::from(what.intersects(ReadFlags::CLOSE_WRITE | ReadFlags::MOVED_TO));
            if what.contains(ReadFlags::OPEN) {
                counts.still_open += 1;
            } else if counts.still_open > 0 {
                counts.still_open -= 1;
                counts.whole += u64::from(what.contains(ReadFlags::CLOSE_WRITE));
            }
        }
    }
}
