//! The folders that one turn of a session works in, and the trackers that it shares with other sessions.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use crate::areas::Areas;
use crate::tracker::Tracker;
use crate::{Changes, Declared, Gap, Keeper, Observer, Owner, Result, Scrutiny};

/// The trackers of all sessions.
pub struct Trackers {
    /// The daemon's own folders, which are never tracked.
    own: Vec<PathBuf>,
    /// Each tracker lives for as long as some scope holds it.
    by_root: Mutex<HashMap<PathBuf, Weak<TrackerHandle>>>,
}

/// A tracker that is in use. A thread that only walks ahead holds the tracker itself, and stops when this is dropped.
struct TrackerHandle(Arc<Tracker>);

/// What one turn of a session records its calls with.
pub struct Scope {
    all: Arc<Trackers>,
    trackers: Vec<Arc<TrackerHandle>>,
    pub(crate) keeper: Arc<Keeper>,
}

/// The state of a scope's source files. Two are equal only if nothing was edited between them, even if it was then put back.
#[derive(Clone, PartialEq)]
pub struct Sources {
    /// What receipts are bound to.
    pub hash: String,
    pub(crate) edits: u64,
}

/// While this is held, changes to some paths are not put down to any observer.
pub struct Claim {
    trackers: Vec<Arc<Tracker>>,
    paths: Vec<PathBuf>,
}

impl Drop for TrackerHandle {
    fn drop(&mut self) {
        self.0.abandoned.store(true, Ordering::Relaxed);
    }
}

impl Trackers {
    /// Creates the registry, with no tracker yet. It does not block.
    pub fn new(own: Vec<PathBuf>) -> Arc<Self> {
        Arc::new(Self { own, by_root: Mutex::default() })
    }

    /// The scope of a turn in some folders, none of which is inside another. It does not block.
    pub fn scope(self: &Arc<Self>, roots: &[PathBuf], keeper: Keeper) -> Arc<Scope> {
        let mut by_root = self.by_root.lock();
        by_root.retain(|_, lease| lease.strong_count() > 0);
        let mut trackers = Vec::new();
        for root in roots {
            let make =
                || Arc::new(TrackerHandle(Arc::new(Tracker::new(root.clone(), self.own.clone(), &keeper))));
            // A session that keeps no history can't share a tracker that stores.
            if keeper.holder.is_none() {
                trackers.push(make());
                continue;
            }
            let lease = by_root.get(root).and_then(Weak::upgrade).unwrap_or_else(make);
            by_root.insert(root.clone(), Arc::downgrade(&lease));
            trackers.push(lease);
        }
        Arc::new(Scope { all: self.clone(), trackers, keeper: Arc::new(keeper) })
    }

    /// Whether a session is using the tracker of a folder. It does not block.
    pub fn is_in_use(&self, root: &Path) -> bool {
        self.by_root.lock().get(root).is_some_and(|lease| lease.strong_count() > 0)
    }

    /// Claims some paths, in every tracker that has an observer, since one's folder may be inside another's.
    pub fn claim(&self, paths: impl IntoIterator<Item = PathBuf>) -> Claim {
        let leases: Vec<_> = self.by_root.lock().values().filter_map(Weak::upgrade).collect();
        let mut trackers: Vec<_> =
            leases.iter().filter(|it| it.0.is_observed()).map(|it| it.0.clone()).collect();
        let paths: Vec<_> = if trackers.is_empty() { Vec::new() } else { paths.into_iter().collect() };
        trackers.retain(|tracker| paths.iter().any(|path| path.starts_with(tracker.root())));
        for tracker in &trackers {
            tracker.set_claimed(&paths, true);
        }
        Claim { trackers, paths }
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        for tracker in &self.trackers {
            tracker.set_claimed(&self.paths, false);
        }
    }
}

impl Scope {
    fn trackers(&self) -> impl Iterator<Item = &Arc<Tracker>> {
        self.trackers.iter().map(|lease| &lease.0)
    }

    pub(crate) fn areas_of(&self, path: &Path) -> Option<&Areas> {
        self.trackers().map(|tracker| &*tracker.areas).find(|areas| path.starts_with(&areas.root))
    }

    /// Reads which files git tracks, before a call changes that in a git folder.
    pub(crate) fn read_indexes(&self, git_dir: &Path) {
        let roots = self.trackers().map(|tracker| tracker.root());
        for folder in roots.chain(git_dir.parent()) {
            if let Some(repository) =
                self.areas_of(folder).and_then(|areas| areas.folder(folder).repository.clone())
            {
                repository.index();
            }
        }
    }

    /// Whether a path is in one of its folders. It does not block.
    pub fn holds(&self, path: &Path) -> bool {
        self.areas_of(path).is_some()
    }

    pub(crate) fn claim(&self, paths: impl IntoIterator<Item = PathBuf>) -> Claim {
        self.all.claim(paths)
    }

    /// Reads the rules at the top of each folder, and with `walks` the whole tree or with `snapshots` the snapshot, on a
    /// thread of its own. Whatever needs those later then waits less. It does not block.
    pub fn look_ahead(&self, walks: bool, snapshots: bool) {
        let trackers: Vec<_> = self.trackers().cloned().collect();
        let work = move || {
            for tracker in trackers {
                // Whatever fails here is tried again, and reported, by the call that needs it.
                let is_git_dir = tracker.is_git_dir();
                if snapshots {
                    let _ = tracker.snapshot();
                }
                if walks && !is_git_dir {
                    let _ = tracker.hash(Scrutiny::Reports, &[]);
                }
            }
        };
        let _ = std::thread::Builder::new().name("snapshot".into()).spawn(work);
    }

    /// The source files as they are now. `None` if any folder is not walked.
    pub fn sources(&self, scrutiny: Scrutiny) -> Result<Option<Sources>> {
        let mut sources = Sources { hash: String::new(), edits: 0 };
        for tracker in self.trackers().filter(|tracker| !tracker.is_git_dir()) {
            let Some(part) = tracker.hash(scrutiny, &[])? else { return Ok(None) };
            sources.hash += &part.hash;
            sources.edits += part.edits;
        }
        Ok(Some(sources))
    }

    /// The same, by trackers of their own. So a snapshot takes in nothing that its observers have yet to be told of.
    pub fn sources_apart(&self, scrutiny: Scrutiny) -> Result<Option<Sources>> {
        let roots: Vec<_> = self.trackers().map(|tracker| tracker.root().to_owned()).collect();
        self.all.scope(&roots, self.keeper.for_nobody()).sources(scrutiny)
    }

    /// The hash that one of its folders would have with other files at some paths in it.
    pub fn hash_with(
        &self,
        root: &Path,
        files: &[(&Path, Option<crate::OtherFile<'_>>)],
    ) -> Result<Option<String>> {
        let Some(tracker) = self.trackers().find(|tracker| tracker.root() == root) else { return Ok(None) };
        Ok(tracker.hash(Scrutiny::Reports, files)?.map(|sources| sources.hash))
    }

    /// Brings the snapshots up to date, and says what they do not cover.
    pub fn snapshot(&self) -> Result<Vec<Gap>> {
        let gaps: Vec<_> = self.trackers().map(|tracker| tracker.snapshot()).collect::<Result<_>>()?;
        Ok(if self.keeper.holder.is_some() { gaps.concat() } else { Vec::new() })
    }

    /// Begins to compare each folder with its snapshot.
    pub fn observe(&self, owner: &Owner, declared: &Declared) -> Result<Vec<Observer>> {
        self.trackers()
            .map(|tracker| tracker.observe(owner.clone(), declared.clone(), self.keeper.clone()))
            .collect()
    }

    /// Has the next comparison look at every file. The system does not report a write to one through a hard link elsewhere.
    pub fn distrust_watches(&self) {
        for tracker in self.trackers() {
            tracker.distrust_watch();
        }
    }

    /// What a call may have changed that never reached the log.
    pub fn recover(&self, owner: &Owner) -> Result<Changes> {
        self.trackers().try_for_each(|tracker| tracker.recover())?;
        owner.recover(&self.keeper)
    }
}
