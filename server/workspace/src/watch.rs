//! Which paths have changed, so that the cost of looking follows the change and not the tree.
//!
//! A drain has every change that was made by a name in a watched folder. Where that can't be promised, as on a network drive, it
//! says that anything may have changed, and callers scan. No system reports a write through a hard link elsewhere, or through a
//! memory map that is still open, so whatever must be sure of a file's contents scans too.

#[cfg(target_os = "linux")]
mod inotify;
#[cfg(any(test, not(target_os = "linux")))]
mod portable;

use std::collections::{BTreeSet, HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

#[cfg(target_os = "linux")]
use self::inotify as system;
#[cfg(not(target_os = "linux"))]
use self::portable as system;

/// Past this many unread paths, a watch only says that anything may have changed.
const MAX_UNREAD: usize = 1 << 16;

/// What a watch reports.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Interest {
    /// Entries that come and go.
    Names,
    /// Those, and changes to contents.
    Contents,
}

/// Watches the folders that it is given, each without those below it. All the watches for one workspace share the
/// kernel's, of which each user has only so many.
pub struct Watch {
    shared: Arc<Mutex<Shared>>,
    unread: Arc<Mutex<Unread>>,
}

struct Shared {
    /// `None` once the system has refused a folder, or can't hear of every change to one.
    system: Option<system::Watch>,
    readers: Vec<Weak<Mutex<Unread>>>,
}

struct Unread {
    interest: Interest,
    /// The kernel's numbers for the folders that this reader was given.
    folders: HashSet<i32>,
    /// `None` if some were lost.
    paths: Option<BTreeSet<PathBuf>>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Event {
    path: PathBuf,
    folder: i32,
    /// The least interest that covers it.
    interest: Interest,
}

impl Watch {
    /// One for a workspace, which watches nothing yet.
    pub fn new(workspace: &Path, interest: Interest) -> Self {
        // The kernel's limit is on the process's user, so this is shared as widely as it can be.
        static BY_WORKSPACE: Mutex<Option<HashMap<PathBuf, Weak<Mutex<Shared>>>>> = Mutex::new(None);
        let mut all = BY_WORKSPACE.lock();
        let all = all.get_or_insert_default();
        all.retain(|_, shared| shared.strong_count() > 0);
        let shared = all.get(workspace).and_then(Weak::upgrade).unwrap_or_else(|| {
            Arc::new(Mutex::new(Shared { system: system::Watch::new(workspace), readers: Vec::new() }))
        });
        all.insert(workspace.to_owned(), Arc::downgrade(&shared));
        let unread =
            Arc::new(Mutex::new(Unread { interest, folders: HashSet::new(), paths: Some(BTreeSet::new()) }));
        shared.lock().readers.push(Arc::downgrade(&unread));
        Self { shared, unread }
    }

    /// Adds a folder. Call it before listing the folder, so that nothing falls between.
    pub fn add(&self, folder: &Path) {
        if self.shared.lock().system.is_none() {
            return;
        }
        let is_remote = crate::file_system::is_remote(folder);
        let mut shared = self.shared.lock();
        if is_remote {
            shared.system = None;
        }
        match shared.system.as_mut().map(|system| system.add(folder)) {
            Some(Ok(number)) => self.unread.lock().folders.extend(number),
            _ => shared.system = None,
        }
    }

    /// A descriptor that becomes readable when there may be something to drain. Only Linux has one. Another watch of the workspace
    /// may drain first, so it can be missed.
    pub fn descriptor(&self) -> Option<std::fs::File> {
        std::cfg_select! {
            target_os = "linux" => { Some(self.shared.lock().system.as_ref()?.queue.try_clone().ok()?.into()) }
            _ => { None }
        }
    }

    /// The paths that have changed since the last time. Anything under them may have too. `None` means that
    /// anything may have: the queue overflowed, the system has no watch to spare, a folder is on a network drive, or a drive has
    /// been mounted among the folders.
    pub fn drain(&self) -> Option<BTreeSet<PathBuf>> {
        self.shared.lock().deliver();
        self.unread.lock().paths.replace(BTreeSet::new())
    }
}

impl Shared {
    /// Hands what the kernel has queued to every reader.
    fn deliver(&mut self) {
        let events = self.system.as_mut().and_then(system::Watch::drain);
        self.readers.retain(|reader| reader.strong_count() > 0);
        for reader in self.readers.iter().filter_map(Weak::upgrade) {
            let Unread { interest, folders, paths } = &mut *reader.lock();
            match (&events, &mut *paths) {
                (Some(events), Some(unread)) if unread.len() < MAX_UNREAD => {
                    let wanted = events
                        .iter()
                        .filter(|event| event.interest <= *interest && folders.contains(&event.folder));
                    unread.extend(wanted.map(|event| event.path.clone()));
                }
                _ => *paths = None,
            }
        }
    }
}

impl Drop for Shared {
    /// Closing takes the kernel some milliseconds, which nothing need wait for.
    fn drop(&mut self) {
        if let Some(watch) = self.system.take() {
            let _ = std::thread::Builder::new().spawn(move || drop(watch));
        }
    }
}
