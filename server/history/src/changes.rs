//! A call's changes as they are gathered, and the events that they become.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::UNIX_EPOCH;

use coderd_exec::Mounts;
use coderd_protocol::CallId;
use coderd_protocol::event::{
    Attribution, Change, FileState, RefChange, SessionMoved, Span, WorkspaceChanged,
};

use crate::databases::main_file;
use crate::drives::Drives;
use crate::git::Role;
use crate::git::index::Staged;
use crate::git::refs::{self, Refs};
use crate::keeper::Keeper;
use crate::state::same;

const CHANGES_PER_EVENT: usize = 500;
const MAX_UNKEPT: usize = 20;

/// What a call has changed, and is not in the log yet.
#[derive(Default)]
pub struct Changes {
    /// A path has several only if someone else changed it between them, or during one.
    by_path: BTreeMap<String, Vec<(Attribution, Change)>>,
    refs: Vec<(Attribution, RefChange)>,
    /// Places that it changed where nothing is kept.
    unkept: BTreeSet<String>,
    pub(crate) span: Option<Span>,
    /// Those that the changes were made under, if they may not be the present ones.
    pub(crate) mounts: Option<Mounts>,
}

/// The time in microseconds, which goes up with every call even if the clock goes back.
pub(crate) fn now_us() -> u64 {
    static LATEST: AtomicU64 = AtomicU64::new(0);
    let now = UNIX_EPOCH.elapsed().map_or(0, |time| time.as_micros() as u64);
    LATEST.fetch_max(now, Ordering::Relaxed);
    LATEST.fetch_add(1, Ordering::Relaxed)
}

/// The least sure of some attributions.
pub(crate) fn least_sure(all: impl IntoIterator<Item = Attribution>) -> Attribution {
    let doubt = |it: &Attribution| (*it == Attribution::Ambiguous, *it == Attribution::Observed);
    all.into_iter().max_by_key(doubt).unwrap_or(Attribution::Exact)
}

/// Whether a change changed anything. One that kept a file's size and time shows only in the names of its two states.
pub(crate) fn is_real(change: &Change) -> bool {
    let [before, after] = [&change.before, &change.after].map(Option::as_ref);
    !same(before, after) || before.map(|it| &it.hash) != after.map(|it| &it.hash)
}

/// Rewrites the paths of some changes, after the workspace has been renamed.
pub(crate) fn follow<'c>(
    moved: &SessionMoved,
    changes: impl Iterator<Item = &'c mut Change>,
    refs: &mut [RefChange],
) {
    for change in changes {
        moved.update(&mut change.path);
        for folder in change.git_dir.iter_mut().chain(change.drive.as_mut().map(|drive| &mut drive.path)) {
            moved.update(folder);
        }
    }
    for change in refs {
        moved.update(&mut change.git_dir);
    }
}

pub(crate) fn role_of(change: &Change) -> Option<Role> {
    Some(Role::of(change.git_dir.as_ref()?.as_ref(), change.path.as_ref()))
}

/// Whether undo has a use for a change to one of git's files. `sizes` are the file's, before and after.
pub(crate) fn matters_to_git(change: &Change, sizes: [u64; 2], keeper: &Keeper) -> bool {
    let Some(role) = role_of(change) else { return true };
    let is_deleted = change.after.is_none();
    match role {
        Role::Scratch => false,
        Role::Progress => true,
        Role::Index => {
            let staged = |state: &Option<FileState>| match state {
                Some(state) => Staged::parse(Some(&keeper.contents()?.get(&state.hash).ok()??)),
                None => Staged::parse(None),
            };
            // Even `git status` writes the index, to note the times of files.
            let both = staged(&change.before).zip(staged(&change.after));
            is_deleted || both.is_none_or(|(before, after)| !before.is_same_as(&after))
        }
        // That a repository is new is all that undo needs to know of it.
        _ if change.before.is_none() => change.git_dir.as_ref() == Some(&change.path),
        Role::Object | Role::ObjectInfo => is_deleted,
        Role::Log => is_deleted || sizes[1] < sizes[0],
        Role::RefStorage | Role::Other => true,
    }
}

impl Changes {
    /// Adds a change. One that changes nothing is logged only if it is part of a database that has changed.
    pub(crate) fn push(&mut self, attribution: Attribution, change: Change) {
        let earlier = self.by_path.entry(change.path.clone()).or_default();
        // What someone else wrote in a file that is then deleted is kept only as the state between the two changes.
        let goes_on = |last: &Change| {
            same(last.after.as_ref(), change.before.as_ref())
                && (last.shared_since_us.is_none() || change.after.is_some())
        };
        match earlier.last_mut() {
            Some((first_attribution, last)) if goes_on(last) => {
                if is_real(&change) {
                    *first_attribution = least_sure([*first_attribution, attribution]);
                    // A file that is moved away and back has a new stamp, and is the same.
                    let is_back =
                        same(last.before.as_ref(), change.after.as_ref()) && change.before.is_none();
                    last.after = if is_back { last.before.clone() } else { change.after };
                    last.moved_in = change.moved_in.or(last.moved_in);
                    last.shared_since_us = last.shared_since_us.or(change.shared_since_us);
                    last.at_us = change.at_us;
                    if last.before.is_none() {
                        // Nothing says whether a path is a folder until it exists.
                        last.ignored = change.ignored;
                    }
                }
            }
            _ => earlier.push((attribution, change)),
        }
    }

    pub(crate) fn has(&self, path: &str) -> bool {
        self.by_path.contains_key(path)
    }

    /// What the latest change to a path has left there.
    pub(crate) fn latest_state(&self, path: &Path) -> Option<&FileState> {
        self.by_path.get(path.to_str()?)?.last()?.1.after.as_ref()
    }

    /// The first change to each path.
    pub(crate) fn firsts(&self) -> impl Iterator<Item = &Change> {
        self.by_path.values().filter_map(|changes| Some(&changes.first()?.1))
    }

    /// Notes a place that has changed, and in which nothing is kept.
    pub fn note_unkept(&mut self, path: &Path) {
        if self.unkept.len() < MAX_UNKEPT {
            self.unkept.insert(path.to_string_lossy().into_owned());
        }
    }

    /// Adds how a repository's refs have changed from a listing to one of now. They then stand for the files that hold them.
    pub(crate) fn push_refs(
        &mut self,
        attribution: Attribution,
        git_dir: &Path,
        [before, now]: [Option<&Refs>; 2],
        keeper: &Keeper,
    ) {
        let Some(before) = before else { return };
        let mut changed = before.changes_to(now, git_dir, &keeper.git_env);
        if now.is_some() {
            if let Some(holder) = &keeper.holder {
                refs::keep_lost_objects(&mut changed, holder, &keeper.git_env);
            }
            let holds_refs = |change: &Change| {
                change.git_dir.as_deref().map(Path::new) == Some(git_dir)
                    && role_of(change) == Some(Role::RefStorage)
            };
            self.by_path.retain(|_, changes| !changes.iter().all(|(_, change)| holds_refs(change)));
        }
        self.refs.extend(changed.into_iter().map(|change| (attribution, change)));
    }

    /// Leaves out the changes that a function picks.
    pub fn discard(&mut self, is_unwanted: impl Fn(&Change) -> bool) {
        self.by_path.retain(|_, changes| !changes.iter().any(|(_, change)| is_unwanted(change)));
    }

    /// The events. A path is in each of them once at most. `roots` are the session's folders.
    pub fn into_events(mut self, call_id: &CallId, roots: &[PathBuf]) -> Vec<WorkspaceChanged> {
        if !self.by_path.is_empty() {
            let mounts = self.mounts.take().unwrap_or_else(Mounts::now);
            let drives = Drives::inside(roots, &mounts);
            for (_, change) in self.by_path.values_mut().flatten() {
                change.drive = drives.of(&change.path);
            }
        }
        let has_real = |changes: &[(Attribution, Change)]| changes.iter().any(|(_, change)| is_real(change));
        let changed: BTreeSet<&str> = self
            .by_path
            .iter()
            .filter(|(_, changes)| has_real(changes))
            .map(|(path, _)| main_file(path))
            .collect();
        let mut groups: BTreeMap<(usize, &str), Vec<(Attribution, &Change)>> = BTreeMap::new();
        for (path, changes) in &self.by_path {
            let is_companion = !has_real(changes) && changed.contains(main_file(path));
            let wanted =
                changes.iter().filter(|(_, it)| is_real(it) || (is_companion && it.before.is_some()));
            for (nth, (attribution, change)) in wanted.enumerate() {
                groups.entry((nth, attribution.as_str())).or_default().push((*attribution, change));
            }
        }
        let event =
            |attribution: Attribution| WorkspaceChanged::new(call_id, attribution, []).span(self.span);
        let mut events = Vec::new();
        for chunk in groups.values().flat_map(|group| group.chunks(CHANGES_PER_EVENT)) {
            let mut next = event(chunk[0].0);
            for (_, change) in chunk {
                if change.is_source() && is_real(change) {
                    next.changes.push((*change).clone());
                } else {
                    next.other_changes.get_or_insert_default().push((*change).clone());
                }
            }
            events.push(next);
        }
        for chunk in self.refs.chunk_by(|a, b| a.0 == b.0).flat_map(|group| group.chunks(CHANGES_PER_EVENT)) {
            events.push(
                event(chunk[0].0).refs(chunk.iter().map(|(_, change)| change.clone()).collect::<Vec<_>>()),
            );
        }
        if !self.unkept.is_empty() && events.is_empty() {
            events.push(event(Attribution::Observed));
        }
        if let Some(first) = events.first_mut() {
            first.ignored = self.unkept.iter().cloned().collect();
        }
        events
    }
}
