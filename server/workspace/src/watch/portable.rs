//! The watch of macOS and Windows. Their events come late but in order, so a drain makes a file and reads up to that file's event.
//! That file goes in `.git`, and a workspace with no such folder is not watched.

use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{Receiver, sync_channel};
use std::time::{Duration, Instant};

use notify::event::ModifyKind;
use notify::{EventKind, RecursiveMode, Watcher};

use super::{Event, Interest, MAX_UNREAD};

/// After this long, a scan is likely to be quicker than the event.
const PATIENCE: Duration = Duration::from_secs(2);
const MARKER: &str = "coderd-watch-";

pub(super) struct Watch {
    _watcher: notify::RecommendedWatcher,
    root: PathBuf,
    events: Receiver<notify::Event>,
    /// Set when an event was lost, or the system asked for a scan.
    has_lost: Arc<AtomicBool>,
    folders: HashMap<PathBuf, i32>,
}

impl Watch {
    pub(super) fn new(workspace: &Path) -> Option<Self> {
        if !workspace.join(".git").is_dir() {
            return None;
        }
        let (sender, events) = sync_channel(MAX_UNREAD);
        let has_lost = Arc::new(AtomicBool::new(false));
        let flag = has_lost.clone();
        let pass_on = move |event: notify::Result<notify::Event>| {
            let is_kept = event
                .is_ok_and(|it| !it.need_rescan() && (it.kind.is_access() || sender.try_send(it).is_ok()));
            flag.fetch_or(!is_kept, Ordering::SeqCst);
        };
        let mut watcher = notify::recommended_watcher(pass_on).ok()?;
        watcher.watch(workspace, RecursiveMode::Recursive).ok()?;
        Some(Self {
            _watcher: watcher,
            root: workspace.to_owned(),
            events,
            has_lost,
            folders: HashMap::new(),
        })
    }

    /// Returns the folder's number.
    pub(super) fn add(&mut self, folder: &Path) -> std::io::Result<Option<i32>> {
        if !folder.starts_with(&self.root) {
            return Err(std::io::ErrorKind::Unsupported.into());
        }
        let next = self.folders.len() as i32;
        Ok(Some(*self.folders.entry(folder.to_owned()).or_insert(next)))
    }

    pub(super) fn drain(&mut self) -> Option<BTreeSet<Event>> {
        let marker = tempfile::Builder::new()
            .prefix(MARKER)
            .suffix(".lock")
            .tempfile_in(self.root.join(".git"))
            .ok()?
            .path()
            .to_owned();
        let deadline = Instant::now() + PATIENCE;
        let mut changed = BTreeSet::new();
        let mut is_whole = true;
        loop {
            let event = self.events.recv_timeout(deadline.saturating_duration_since(Instant::now())).ok()?;
            if event.paths.contains(&marker) {
                is_whole &= !self.has_lost.swap(false, Ordering::SeqCst);
                return is_whole.then_some(changed);
            }
            let is_write = matches!(event.kind, EventKind::Modify(ModifyKind::Data(_)));
            let interest = if is_write { Interest::Contents } else { Interest::Names };
            for path in event.paths {
                // Windows may report a file by its short name, such as `PROGRA~1`.
                is_whole &= !(cfg!(windows)
                    && path.strip_prefix(&self.root).is_ok_and(|it| it.to_string_lossy().contains('~')));
                let is_marker =
                    path.file_name().is_some_and(|name| name.to_string_lossy().starts_with(MARKER));
                if let Some(folder) = path.parent().and_then(|it| self.folders.get(it)).filter(|_| !is_marker)
                {
                    changed.insert(Event { folder: *folder, path, interest });
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_drain_has_all_that_changed_before_it_in_the_folders_that_were_added() {
        let folder = tempfile::tempdir().unwrap();
        let root = dunce::canonicalize(folder.path()).unwrap();
        assert!(Watch::new(&root).is_none());
        for name in [".git", "src", "target"] {
            std::fs::create_dir(root.join(name)).unwrap();
        }
        let mut watch = Watch::new(&root).unwrap();
        watch.add(&root.join("src")).unwrap();
        for round in 0..20 {
            let path = root.join(format!("src/{round}"));
            std::fs::write(&path, "text").unwrap();
            std::fs::write(root.join("target/built"), "text").unwrap();
            let changed: BTreeSet<_> = watch.drain().unwrap().into_iter().map(|it| it.path).collect();
            assert!(changed.contains(&path) && !changed.contains(&root.join("target/built")));
        }
        assert_eq!(root.join(".git").read_dir().unwrap().count(), 0);
    }
}
