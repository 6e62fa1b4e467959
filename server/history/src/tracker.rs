//! One workspace's tree and snapshot, which all the sessions in that folder share. Neither is made until something needs
//! it: the tree for a hash, and the snapshot for a call that is not intercepted.

use std::collections::{BTreeSet, HashMap};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Weak};

use coderd_protocol::event::{Change, Span};
use parking_lot::Mutex;

use crate::areas::{Area, Areas};
use crate::changes::now_us;
use crate::git::refs::Refs;
use crate::keeper::{Keeper, Obstacle};
use crate::observed::{Declared, Observed, recording};
use crate::snapshot::{Snapshot, compare};
use crate::tree::{Coverage, Difference, MAX_PATHS, Tree, digest, listings, reread};
use crate::{Changes, Gap, Owner, Result, Sources};

/// One workspace's tree and snapshot, and the calls that are being compared with them.
pub(crate) struct Tracker {
    pub(crate) areas: Arc<Areas>,
    /// A home folder is never walked.
    is_home: bool,
    /// What the snapshot's own keeper is made from.
    keeper: Keeper,
    /// Set once no session needs it, which stops a walk that is under way.
    pub(crate) abandoned: AtomicBool,
    observer_count: AtomicUsize,
    state: Mutex<State>,
}

/// The part of a tracker that is behind its lock.
#[derive(Default)]
struct State {
    /// Each is `None` until it is first needed, and again after a failure of the store.
    tree: Option<Tree>,
    snapshot: Option<Snapshot>,
    /// How often the store had been started again when those were made.
    store_restarts: u32,
    /// Whether the ignored files were too many, so that the snapshot covers only the others.
    lacks_ignored: bool,
    observers: Vec<Weak<Mutex<Observed>>>,
    /// The paths that an intercepted call or an undo is writing, each with how many are.
    claimed: HashMap<PathBuf, usize>,
}

/// How closely the files are looked at for their hash. Each way finds more than the one before, and costs more.
#[derive(Clone, Copy, PartialEq)]
pub enum Scrutiny {
    /// Only the files that the system reports to have changed. It does not report a write through a hard link elsewhere.
    Reports,
    /// The size and times of every file. A write through a memory map may change none of them.
    Stamps,
    /// The contents of every file.
    Contents,
}

/// Compares a workspace with its snapshot, for as long as a call runs. Dropping it ends that.
pub struct Observer {
    tracker: Arc<Tracker>,
    observed: Arc<Mutex<Observed>>,
}

impl Tracker {
    pub(crate) fn new(root: PathBuf, own: Vec<PathBuf>, keeper: &Keeper) -> Self {
        Self {
            is_home: keeper.homes.iter().any(|home| home.starts_with(&root)),
            keeper: keeper.for_holder(|contents| contents.snapshot_holder(&root.to_string_lossy())),
            areas: Arc::new(Areas::new(root, own, keeper.git_env.clone())),
            abandoned: AtomicBool::new(false),
            observer_count: AtomicUsize::new(0),
            state: Mutex::default(),
        }
    }

    pub(crate) fn root(&self) -> &Path {
        &self.areas.root
    }

    pub(crate) fn is_git_dir(&self) -> bool {
        self.areas.area(self.root(), true) == Area::Git
    }

    /// The hash of the source files as they are now, but with other files at some paths. `None` if they are not walked, or
    /// are too many.
    pub(crate) fn hash(
        &self,
        scrutiny: Scrutiny,
        files: &[(&Path, Option<digest::OtherFile<'_>>)],
    ) -> Result<Option<Sources>> {
        if self.is_home {
            return Ok(None);
        }
        if scrutiny != Scrutiny::Reports {
            self.distrust_watch();
        }
        let mut state = self.state.lock();
        self.refresh(&mut state, false)?;
        if scrutiny == Scrutiny::Contents
            && let Some(tree) = state.tree.as_mut().filter(|tree| !tree.is_too_large)
        {
            digest::hash(tree);
            if reread::correct(tree) {
                // A snapshot must keep those files again.
                self.refresh(&mut state, false)?;
            }
        }
        let Some(tree) = state.tree.as_mut().filter(|tree| !tree.is_too_large) else { return Ok(None) };
        let sources = Sources { hash: format!("{:032x}", digest::hash_with(tree, files)), edits: tree.edits };
        // Without the saved names, the next turn only has more to read.
        if self.save(tree, &[]).is_err() && state.observers.is_empty() {
            state.snapshot = None;
            state.tree = None;
        }
        Ok(Some(sources))
    }

    /// Brings the snapshot up to date, and says what it does not cover.
    pub(crate) fn snapshot(&self) -> Result<Vec<Gap>> {
        let root = self.root();
        if self.is_home {
            return Ok(vec![Obstacle::HomeFolder.at(root, root)]);
        }
        let mut state = self.state.lock();
        self.refresh(&mut state, true)?;
        Ok(match &state.snapshot {
            Some(snapshot) if !state.lacks_ignored => snapshot.gaps(root),
            _ => vec![Obstacle::TooManyFiles(MAX_PATHS).at(root, root)],
        })
    }

    pub(crate) fn observe(
        self: &Arc<Self>,
        owner: Owner,
        mut declared: Declared,
        keeper: Arc<Keeper>,
    ) -> Result<Observer> {
        let mut state = self.state.lock();
        if !self.is_home {
            self.refresh(&mut state, true)?;
        }
        // Anyone may have written such a file, through a hard link that was made since the snapshot.
        if let Some(tree) = &state.tree {
            declared.paths.retain(|path| !tree.has_missed_write(path));
        }
        let observed = Observed {
            owner,
            mentioned: declared.follow_mentioned(),
            declared,
            keeper,
            opened_us: now_us(),
            changes: Changes::default(),
            has_failed: false,
        };
        if state.snapshot.is_some()
            && let Some(contents) = self.keeper.contents()
        {
            let Owner { session, .. } = &observed.owner;
            contents.notes().set_observer(
                &self.root().to_string_lossy(),
                session,
                observed.owner.key(),
                true,
            )?;
        }
        let observed = Arc::new(Mutex::new(observed));
        state.observers.push(Arc::downgrade(&observed));
        self.observer_count.fetch_add(1, Ordering::Relaxed);
        Ok(Observer { tracker: self.clone(), observed })
    }

    /// Works out the changes of the observers that a crash cut off, if there are any, and adds them to their notes.
    pub(crate) fn recover(&self) -> Result<()> {
        let Some(contents) = self.keeper.contents() else { return Ok(()) };
        let mut state = self.state.lock();
        if state.tree.is_none() && !contents.notes().observers(&self.root().to_string_lossy())?.is_empty() {
            self.refresh(&mut state, false)?;
        }
        Ok(())
    }

    pub(crate) fn distrust_watch(&self) {
        if let Some(tree) = &mut self.state.lock().tree {
            tree.distrust_watch();
        }
    }

    pub(crate) fn is_observed(&self) -> bool {
        self.observer_count.load(Ordering::Relaxed) > 0
    }

    /// From now on, or no longer, what happens to some paths is kept from the observers.
    pub(crate) fn set_claimed(&self, paths: &[PathBuf], is_claimed: bool) {
        let mut state = self.state.lock();
        if state.snapshot.is_some() && self.is_observed() {
            // The observers are told of a failure when they are read.
            let _ = self.refresh(&mut state, false);
        }
        for path in paths {
            let count = state.claimed.entry(path.clone()).or_default();
            *count = if is_claimed { *count + 1 } else { count.saturating_sub(1) };
        }
        state.claimed.retain(|_, count| *count > 0);
    }

    /// Brings the tree up to date, and the snapshot too if it is wanted or anything observes.
    fn refresh(&self, state: &mut State, wants_snapshot: bool) -> Result<()> {
        state.observers.retain(|observer| observer.strong_count() > 0);
        let restarts = || self.keeper.contents().map_or(0, |contents| contents.restarts());
        let mut refreshed = self.try_refresh(state, wants_snapshot);
        if refreshed.is_ok() && state.store_restarts != restarts() {
            // What the snapshot names has gone with the damaged store.
            state.store_restarts = restarts();
            state.tree = None;
            state.snapshot = None;
            refreshed = self.try_refresh(state, wants_snapshot);
        }
        if refreshed.is_err() {
            state.tree = None;
            state.snapshot = None;
            for observer in std::mem::take(&mut state.observers).iter().filter_map(Weak::upgrade) {
                observer.lock().has_failed = true;
            }
        }
        refreshed
    }

    fn try_refresh(&self, state: &mut State, wants_snapshot: bool) -> Result<()> {
        let observers: Vec<_> = state.observers.iter().filter_map(Weak::upgrade).collect();
        let is_secured = wants_snapshot || !observers.is_empty();
        let tree = match &mut state.tree {
            Some(tree) => tree,
            None => state.tree.insert(self.load(is_secured)?),
        };
        if is_secured && !state.lacks_ignored {
            tree.cover(Coverage::Everything);
        }
        let since = tree.refreshed_at;
        let mut differences = Vec::new();
        tree.refresh(state.snapshot.is_some().then_some(&mut differences), &self.abandoned)?;
        if tree.is_too_large && tree.coverage == Coverage::Everything {
            state.lacks_ignored = true;
            tree.cover(Coverage::Sources);
            tree.refresh(state.snapshot.is_some().then_some(&mut differences), &self.abandoned)?;
        }
        if tree.is_too_large {
            state.snapshot = None;
            return Ok(());
        }
        let mut noted = Vec::new();
        if let Some(snapshot) = &state.snapshot {
            let listed_again = list_refs_again(tree, &differences, snapshot.keeper());
            let deleted_rebuilt = std::mem::take(&mut tree.deleted_rebuilt);
            if !observers.is_empty() {
                differences.retain(|it| !state.claimed.contains_key(&it.path));
                let changes = compare::changes(snapshot, tree, &differences, since).map_err(not_recorded)?;
                for observer in recording(&observers) {
                    let mut observer = observer.lock();
                    observer.take_in(&changes, &listed_again, tree)?;
                    for folder in deleted_rebuilt.iter().filter(|folder| !folder.exists()) {
                        observer.changes.note_unkept(folder);
                    }
                    noted.push(Noted {
                        owner: observer.owner.clone(),
                        changes: changes.clone(),
                        refs: listed_again.clone(),
                    });
                }
            }
        }
        if is_secured {
            let snapshot = state.snapshot.get_or_insert_with(|| self.new_snapshot());
            snapshot.secure(tree)?;
            self.save(tree, &noted)?;
        }
        Ok(())
    }

    fn new_snapshot(&self) -> Snapshot {
        let root = self.root().to_string_lossy();
        Snapshot::new(self.keeper.for_holder(|contents| contents.snapshot_holder(&root)), self.root())
    }

    /// The tree as it was saved. Calls that were being compared with that are given their changes first.
    fn load(&self, is_secured: bool) -> Result<Tree> {
        let mut tree = Tree::new(self.areas.clone());
        let Some(contents) = self.keeper.contents() else { return Ok(tree) };
        let root = self.root().to_string_lossy();
        let cut_off = contents.notes().observers(&root)?;
        if is_secured || !cut_off.is_empty() {
            tree.cover(Coverage::Everything);
        }
        listings::load(&mut tree, contents)?;
        if cut_off.is_empty() {
            return Ok(tree);
        }
        let mut differences = Vec::new();
        tree.refresh(Some(&mut differences), &self.abandoned)?;
        let snapshot = self.new_snapshot();
        let changes =
            compare::changes(&snapshot, &tree, &differences, std::time::UNIX_EPOCH).map_err(not_recorded)?;
        contents.batch(|| {
            for (session, key) in &cut_off {
                let keeper = self.keeper.for_holder(|contents| contents.holder(session));
                let owner = Owner::filed_as(session, *key);
                for change in &changes {
                    change.before.iter().try_for_each(|before| keeper.share(before).map(drop))?;
                    owner.note_change(contents, change)?;
                }
                for (git_dir, refs) in &tree.refs {
                    refs.iter().try_for_each(|refs| owner.note_refs(contents, git_dir, refs))?;
                }
                contents.notes().set_observer(&root, session, *key, false)?;
            }
            Ok(())
        })?;
        Ok(tree)
    }

    /// Saves the tree, together with notes of what the observers will no longer find by comparing with it.
    fn save(&self, tree: &mut Tree, noted: &[Noted]) -> Result<()> {
        let Some(holder) = &self.keeper.holder else { return Ok(()) };
        if listings::is_saved(tree) {
            return Ok(());
        }
        let contents = holder.contents();
        contents.batch(|| {
            holder.register()?;
            for Noted { owner, changes, refs } in noted {
                changes.iter().try_for_each(|change| owner.note_change(contents, change))?;
                for (git_dir, before) in refs {
                    before.iter().try_for_each(|before| owner.note_refs(contents, git_dir, before))?;
                }
            }
            listings::save(tree, contents)
        })
    }
}

impl Drop for Tracker {
    /// It may be dropped on a thread that must not wait for the store.
    fn drop(&mut self) {
        if let Some(snapshot) = self.state.get_mut().snapshot.take() {
            let _ = std::thread::Builder::new().name("snapshot".into()).spawn(move || snapshot.close());
        }
    }
}

/// The changes that one refresh found for one observer.
struct Noted {
    owner: Owner,
    changes: Vec<Change>,
    refs: Vec<(PathBuf, Option<Refs>)>,
}

fn not_recorded(obstacle: Obstacle) -> coderd_store::Error {
    io::Error::other(obstacle.at(Path::new(""), Path::new("")).why).into()
}

/// Lists the refs of each repository whose files have changed. Returns those repositories, with their earlier refs.
fn list_refs_again(
    tree: &mut Tree,
    differences: &[Difference],
    keeper: &Keeper,
) -> Vec<(PathBuf, Option<Refs>)> {
    let mut git_dirs = BTreeSet::new();
    for Difference { path, old } in differences {
        if let Some(entry) = old.as_ref().or(tree.entry(path)).filter(|entry| entry.area == Area::Git)
            && let Some(place) = tree.areas.place_as(Area::Git, path, entry.stamp.is_folder())
        {
            git_dirs.extend(place.git_dir.filter(|git_dir| tree.refs.contains_key(git_dir)));
        }
    }
    let list = |git_dir: PathBuf| {
        if let Some(listing) = tree.folders.get_mut(&git_dir) {
            listing.is_saved = false;
        }
        let before = tree.refs.insert(git_dir.clone(), Refs::list(&git_dir, &keeper.git_env));
        (git_dir, before.flatten())
    };
    git_dirs.into_iter().map(list).collect()
}

impl Observer {
    /// Takes what has changed since it was opened or last read.
    pub fn read(&self) -> Result<Changes> {
        let tracker = &self.tracker;
        let mut state = tracker.state.lock();
        if state.snapshot.is_some() {
            tracker.refresh(&mut state, false)?;
        }
        let mut observed = self.observed.lock();
        if observed.has_failed {
            return Err(io::Error::other("the store failed while it ran").into());
        }
        let mut changes = std::mem::take(&mut observed.changes);
        if !observed.owner.is_job {
            changes.span = Some(Span::new(observed.opened_us, now_us()));
            if state.snapshot.is_none() || state.lacks_ignored {
                changes.note_unkept(tracker.root());
            }
        }
        Ok(changes)
    }

    /// Erases its notes, once the log has what was read. With `goes_on`, whatever changes from now on is a job's.
    pub fn forget_logged(&self, goes_on: bool) -> Result<()> {
        let state = self.tracker.state.lock();
        let mut observed = self.observed.lock();
        let job = Owner { is_job: true, ..observed.owner.clone() };
        let owner = std::mem::replace(&mut observed.owner, job.clone());
        observed.declared.paths.clear();
        observed.mentioned.clear();
        observed.declared.changes_git = false;
        observed.declared.rewrites_refs = false;
        if observed.has_failed {
            return Ok(());
        }
        let Some(contents) = self.tracker.keeper.contents() else { return Ok(()) };
        let root = self.tracker.root().to_string_lossy();
        contents.batch(|| {
            owner.clear(contents)?;
            contents.notes().set_observer(&root, &owner.session, owner.key(), false)?;
            if goes_on && state.snapshot.is_some() {
                contents.notes().set_observer(&root, &job.session, job.key(), true)?;
                observed.changes.firsts().try_for_each(|change| job.note_change(contents, change))?;
            }
            Ok(())
        })
    }
}

impl Drop for Observer {
    fn drop(&mut self) {
        self.tracker.observer_count.fetch_sub(1, Ordering::Relaxed);
    }
}
