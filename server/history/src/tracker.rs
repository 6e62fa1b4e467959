//! Who changed what in one folder. Each mutating call holds a window open, and what changes meanwhile is put
//! down to the windows that are open. All the sessions in a folder share its tracker.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};

use coderd_protocol::event::{Change, Span};
use coderd_store::Contents;
use parking_lot::{Mutex, MutexGuard};

use crate::ignores::Ignores;
use crate::tree::Tree;
use crate::{Owner, Result};

const MAX_IGNORED: usize = 20;

/// Follows one folder, for as long as anything holds it.
pub struct Tracker {
    shared: Arc<Shared>,
}

/// The open windows of all trackers, since one's folder may be inside another's.
#[derive(Default)]
pub struct Windows(Mutex<Vec<Opening>>);

type Opening = (Weak<Shared>, Weak<Mutex<Pane>>);

struct Shared {
    root: PathBuf,
    everywhere: Arc<Windows>,
    left_out: Vec<PathBuf>,
    contents: Option<Arc<Contents>>,
    abandoned: Arc<AtomicBool>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    tree: Option<Tree>,
    windows: Vec<Weak<Mutex<Pane>>>,
    /// What had changed when the folder was first scanned, since it was last tracked.
    drift: Option<Vec<Change>>,
}

struct Pane {
    owner: Owner,
    /// The paths that a file tool or an undo is writing. `None` for a command.
    claims: Option<Vec<String>>,
    is_background: bool,
    is_shared: bool,
    opened_us: u64,
    changes: BTreeMap<String, Change>,
    ignored: BTreeSet<String>,
}

/// A call's time of writing. Dropping it closes it.
pub struct Window {
    tracker: Arc<Tracker>,
    pane: Arc<Mutex<Pane>>,
    /// The folder's hash when it opened.
    pub opened_on: Option<u128>,
}

/// What happened in a window.
#[derive(Default)]
pub struct Observation {
    /// What changed.
    pub changes: Vec<Change>,
    /// Some ignored paths that were touched.
    pub ignored: Vec<String>,
    /// Whether anything else was writing too.
    pub is_shared: bool,
    /// When it was open, if it was shared and its command in the foreground.
    pub span: Option<Span>,
}

fn now_us() -> u64 {
    std::time::UNIX_EPOCH.elapsed().map_or(0, |it| it.as_micros() as u64)
}

impl Tracker {
    /// Starts the first scan on a thread of its own, and returns at once. Without `contents` nothing is stored.
    pub fn start(
        root: PathBuf,
        left_out: Vec<PathBuf>,
        contents: Option<Arc<Contents>>,
        everywhere: Arc<Windows>,
    ) -> Arc<Self> {
        let shared = Arc::new(Shared {
            root,
            everywhere,
            left_out,
            contents,
            abandoned: Arc::default(),
            state: Mutex::default(),
        });
        let scanning = shared.clone();
        // If this fails, the first call that needs the scan makes it, and reports why it can't.
        let _ = std::thread::Builder::new()
            .name("snapshot".into())
            .spawn(move || scanning.refresh(&mut scanning.state.lock()));
        Arc::new(Self { shared })
    }

    /// The hash of the folder as it is now. `None` if it has too many files to track.
    pub fn hash(&self) -> Result<Option<u128>> {
        self.shared.refresh(&mut self.shared.state.lock())
    }

    /// Whether it has been found to have too many files to track.
    pub fn is_too_large(&self) -> bool {
        self.shared.state.lock().tree.as_ref().is_some_and(|tree| tree.is_too_large)
    }

    /// Opens a window for a command or, with `claims`, for a tool that writes just those paths.
    pub fn open(self: &Arc<Self>, owner: Owner, claims: Option<Vec<String>>) -> Result<Window> {
        let mut state = self.shared.state.lock();
        let opened_on = self.shared.refresh(&mut state)?;
        let (mut all, mut is_shared, root) = (self.shared.everywhere.0.lock(), false, &self.shared.root);
        all.retain(|(_, pane)| pane.strong_count() > 0);
        for (tracker, other) in all.iter().filter_map(|(tracker, pane)| tracker.upgrade().zip(pane.upgrade()))
        {
            let mut other = other.lock();
            // A tracker tells a file tool's writes from a command's, but only for its own windows.
            let collides = match Arc::ptr_eq(&tracker, &self.shared) {
                true => claims.is_none() && other.claims.is_none(),
                false => {
                    other.owner != owner
                        && (tracker.root.starts_with(root) || root.starts_with(&tracker.root))
                }
            };
            (other.is_shared, is_shared) = (other.is_shared || collides, is_shared || collides);
        }
        let (changes, ignored) = Default::default();
        let pane = Arc::new(Mutex::new(Pane {
            owner,
            claims,
            is_background: false,
            is_shared,
            opened_us: now_us(),
            changes,
            ignored,
        }));
        state.windows.push(Arc::downgrade(&pane));
        all.push((Arc::downgrade(&self.shared), Arc::downgrade(&pane)));
        Ok(Window { tracker: self.clone(), pane, opened_on })
    }

    /// What may be the work of a command that a crash cut off: what was put down to it, and all that had changed
    /// by the time that tracking began again.
    pub fn recover(&self, owner: &Owner) -> Result<Vec<Change>> {
        let mut state = self.shared.state.lock();
        self.shared.refresh(&mut state)?;
        let (Some(contents), Some(tree)) = (&self.shared.contents, &state.tree) else {
            return Ok(Vec::new());
        };
        let mut deposit = coderd_store::Deposit::default();
        state
            .drift
            .iter()
            .flatten()
            .for_each(|it| owner.note(&mut deposit, &it.path, it.before.as_ref(), it.after.as_ref()));
        contents.store(deposit)?;
        let own = contents
            .originals(&owner.session, owner.call)?
            .into_iter()
            .filter(|(path, _)| std::path::Path::new(path).starts_with(&self.shared.root));
        let changes = own.map(|(path, before)| Change::new(&path).before(before).after(tree.state_of(&path)));
        Ok(changes.filter(|change| change.before != change.after).collect())
    }
}

impl Drop for Tracker {
    fn drop(&mut self) {
        self.shared.abandoned.store(true, Ordering::Relaxed);
    }
}

impl Shared {
    fn refresh(&self, state: &mut State) -> Result<Option<u128>> {
        let tree = match &mut state.tree {
            Some(tree) if tree.is_too_large => return Ok(None),
            Some(tree) => tree,
            None => state.tree.insert(Tree::load(
                self.root.clone(),
                Ignores::new(self.left_out.clone()),
                self.contents.clone(),
                self.abandoned.clone(),
            )?),
        };
        let stored = tree.refresh().and_then(|mut news| {
            state.windows.retain(|window| window.strong_count() > 0);
            let panes: Vec<_> = state.windows.iter().filter_map(Weak::upgrade).collect();
            attribute(&mut panes.iter().map(|pane| pane.lock()).collect::<Vec<_>>(), &mut news);
            state.drift.get_or_insert(news.changes);
            self.contents.as_ref().map_or(Ok(()), |contents| contents.store(news.deposit))
        });
        let hash = Some(tree.sum()).filter(|_| !tree.is_too_large);
        // What is in memory names contents that were not stored, so it is read afresh.
        state.tree.take_if(|_| stored.is_err());
        stored.map(|()| hash)
    }
}

fn attribute(panes: &mut [MutexGuard<'_, Pane>], news: &mut crate::tree::News) {
    let in_foreground: Vec<_> = panes
        .iter()
        .filter(|it| it.claims.is_none() && !it.is_background)
        .map(|it| it.owner.session.clone())
        .collect();
    let claims: Vec<PathBuf> =
        panes.iter().flat_map(|pane| pane.claims.iter().flatten()).map(PathBuf::from).collect();
    // A session records each change once: under the command in the foreground, if it has one.
    for pane in panes
        .iter_mut()
        .filter(|it| it.claims.is_none() && !(it.is_background && in_foreground.contains(&it.owner.session)))
    {
        for change in &news.changes {
            if claims.iter().any(|claim| claim.starts_with(&change.path)) {
                pane.is_shared |= pane.changes.contains_key(&change.path);
                continue;
            }
            pane.owner.note(&mut news.deposit, &change.path, change.before.as_ref(), change.after.as_ref());
            pane.changes
                .entry(change.path.clone())
                .or_insert_with(|| change.clone())
                .after
                .clone_from(&change.after);
        }
        let room = MAX_IGNORED.saturating_sub(pane.ignored.len());
        pane.ignored.extend(news.ignored.iter().take(room).cloned());
    }
}

impl Window {
    /// Takes what has happened since it opened or was last read, and gives the folder's hash now.
    pub fn read(&self) -> Result<(Observation, Option<u128>)> {
        let hash = self.tracker.hash()?;
        let mut pane = self.pane.lock();
        let changes = std::mem::take(&mut pane.changes)
            .into_values()
            .filter(|change| change.before != change.after)
            .collect();
        let ignored = std::mem::take(&mut pane.ignored).into_iter().collect();
        let span = (pane.is_shared && !pane.is_background).then(|| Span::new(pane.opened_us, now_us()));
        Ok((Observation { changes, ignored, span, is_shared: pane.is_shared || pane.is_background }, hash))
    }

    /// Keeps it open for what its command has left running.
    pub fn linger(&self) {
        self.pane.lock().is_background = true;
    }
}
