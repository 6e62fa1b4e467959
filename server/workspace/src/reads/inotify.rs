//! Saves and reads, from Linux's events. An event has no time of its own, so it gets that at which it is taken from the queue.

use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};

const SAVING: ReadFlags = ReadFlags::CREATE.union(ReadFlags::MOVED_TO).union(ReadFlags::MODIFY);
/// A file that is read through a memory map is only seen to be closed.
const READING: ReadFlags = ReadFlags::ACCESS.union(ReadFlags::CLOSE_NOWRITE);
const WATCHED: WatchFlags = WatchFlags::from_bits_retain(SAVING.bits() | READING.bits())
    .union(WatchFlags::MOVED_FROM)
    .union(WatchFlags::ONLYDIR);
/// Past this many saved files in a folder, they are all forgotten.
const MAX_SAVED: usize = 1024;
/// Something may be reading as fast as the queue is emptied.
const MAX_EVENTS: usize = 1 << 18;

pub(super) struct Queue {
    /// It is taken only as this is dropped.
    descriptor: Option<OwnedFd>,
    /// By the kernel's number for each.
    folders: HashMap<i32, Folder>,
    /// The time of the latest events. It only ever grows, even if the clock is set back.
    time: SystemTime,
    /// When events were last lost.
    lost_at: SystemTime,
    /// The last file to be renamed, under the kernel's number for that rename.
    leaving: Option<(u32, Saved)>,
}

struct Folder {
    path: PathBuf,
    /// Every save and read after this time is known.
    known_from: SystemTime,
    saved: HashMap<OsString, Saved>,
}

#[derive(Clone, Copy)]
struct Saved {
    time: SystemTime,
    /// When the name last came to be, or came to stand for another file.
    arrival: Option<SystemTime>,
    /// The time of the latest save that was followed by a read.
    read_save: Option<SystemTime>,
}

impl Queue {
    pub(super) fn new() -> Option<Self> {
        let descriptor = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).ok()?;
        let time = SystemTime::now();
        Some(Self {
            descriptor: Some(descriptor),
            folders: HashMap::new(),
            time,
            lost_at: time,
            leaving: None,
        })
    }

    pub(super) fn add(&mut self, folder: &Path) {
        self.watch(folder);
    }

    /// What is known of a folder, which is watched from now on if it was not yet.
    fn watch(&mut self, folder: &Path) -> Option<&Folder> {
        let number = inotify::add_watch(self.descriptor.as_ref()?, folder, WATCHED).ok()?;
        let known_from = self.tick();
        let new = || Folder { path: PathBuf::new(), known_from, saved: HashMap::new() };
        let known = self.folders.entry(number).or_insert_with(new);
        folder.clone_into(&mut known.path);
        Some(known)
    }

    /// Takes the events from the queue, and gives their time. One read of `excused` is not counted.
    pub(super) fn catch_up(&mut self, excused: Option<&Path>) -> SystemTime {
        let time = self.tick();
        let Some(descriptor) = &self.descriptor else { return time };
        let mut uncounted = READING;
        let mut buffer = [MaybeUninit::uninit(); 16 << 10];
        let mut events = inotify::Reader::new(descriptor, &mut buffer);
        for _ in 0..MAX_EVENTS {
            let Ok(event) = events.next() else { return time };
            let kind = event.events();
            if kind.contains(ReadFlags::QUEUE_OVERFLOW) {
                self.lost_at = time;
            } else if kind.contains(ReadFlags::IGNORED) {
                self.folders.remove(&event.wd());
            }
            let (Some(folder), Some(name)) = (self.folders.get_mut(&event.wd()), event.file_name()) else {
                continue;
            };
            let name = OsStr::from_bytes(name.to_bytes());
            if kind.contains(ReadFlags::MOVED_FROM) {
                self.leaving = folder.saved.remove(name).map(|saved| (event.cookie(), saved));
            } else if kind.intersects(SAVING) {
                let draft = self.leaving.filter(|(cookie, _)| *cookie == event.cookie());
                folder.note_save(
                    name,
                    time,
                    !kind.contains(ReadFlags::MODIFY),
                    draft.and_then(|(_, saved)| saved.read_save),
                );
            } else if uncounted.contains(kind) && excused.is_some_and(|path| path == folder.path.join(name)) {
                uncounted.remove(kind);
            } else if kind.intersects(READING) {
                folder.note_read(name);
            }
        }
        self.lost_at = time;
        time
    }

    pub(super) fn is_unread(&mut self, path: &Path, since: SystemTime) -> bool {
        let lost_at = self.lost_at;
        let (Some(folder), Some(name)) = (path.parent().and_then(|it| self.watch(it)), path.file_name())
        else {
            return false;
        };
        let Some(saved) = folder.saved.get(name) else { return false };
        let is_all_known = lost_at <= since && (folder.known_from <= since || saved.arrival > Some(since));
        is_all_known && saved.time > since && saved.read_save.is_none_or(|it| it <= since)
    }

    fn tick(&mut self) -> SystemTime {
        self.time = SystemTime::now().max(self.time + Duration::from_nanos(1));
        self.time
    }
}

impl Folder {
    /// `read_draft` is for a file that was saved and read under another name.
    fn note_save(
        &mut self,
        name: &OsStr,
        time: SystemTime,
        has_arrived: bool,
        read_draft: Option<SystemTime>,
    ) {
        if self.saved.len() >= MAX_SAVED {
            self.saved.clear();
            self.known_from = time;
        }
        let earlier = self.saved.get(name);
        let arrival = if has_arrived { Some(time) } else { earlier.and_then(|it| it.arrival) };
        let read_save = earlier.and_then(|it| it.read_save).max(read_draft);
        self.saved.insert(name.to_owned(), Saved { time, arrival, read_save });
    }

    fn note_read(&mut self, name: &OsStr) {
        if let Some(saved) = self.saved.get_mut(name) {
            saved.read_save = Some(saved.time);
        }
    }
}

impl Drop for Queue {
    /// Closing takes the kernel some milliseconds, which nothing need wait for.
    fn drop(&mut self) {
        let descriptor = self.descriptor.take();
        let _ = std::thread::Builder::new().spawn(move || drop(descriptor));
    }
}
