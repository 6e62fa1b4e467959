//! A workspace's entries as they were last seen, by their stamps alone. After the first walk, bringing it up to date costs
//! in proportion to what has changed, wherever the system reports changes.

pub(crate) mod digest;
pub(crate) mod listings;
pub(crate) mod reread;
mod walk;

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::SystemTime;

use coderd_protocol::event::FileState;
use coderd_workspace::{Interest, Watch, in_parallel};
use serde::{Deserialize, Serialize};

use self::walk::{Listed, Walk, is_linked};
use crate::areas::{Area, Areas};
use crate::git::Role;
use crate::git::index::BlobId;
use crate::git::refs::Refs;
use crate::state::{Stamp, nanoseconds, shared_inode};

/// A tree holds no more entries than this.
pub(crate) const MAX_PATHS: usize = 500_000;

/// How much of a workspace a tree covers.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Coverage {
    /// What is part of the patch, which is all that the hash needs.
    Sources,
    /// Ignored files and git's own too.
    Everything,
}

/// Where a snapshot has an entry's contents.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) enum Kept {
    #[default]
    Nowhere,
    /// In git's objects, as the blob that the entry names.
    Blob,
    /// It is an object or a pack, and the mirror has a link to it.
    Mirrored,
    /// In the store, as this.
    Stored(Box<FileState>),
}

/// One file or folder as it was last seen, and how its contents are kept.
#[derive(Clone)]
pub(crate) struct Entry {
    pub(crate) stamp: Stamp,
    pub(crate) area: Area,
    /// Whether it could have changed since without its stamp changing.
    pub(crate) is_too_fresh: bool,
    /// Names the contents of a source file, once that has been worked out.
    pub(crate) blob: Option<BlobId>,
    /// Whether git's index gave that name, rather than a reading of the file.
    pub(crate) is_from_index: bool,
    /// Its share of the tree's hash, once that has been worked out.
    pub(crate) digest: Option<[u8; 16]>,
    pub(crate) kept: Kept,
    /// Whether this snapshot has dealt with it. What an earlier one kept may have been erased since.
    pub(crate) is_secured: bool,
}

/// One folder's entries. The flags spare each pass the folders that have not changed since its last.
#[derive(Default)]
pub(crate) struct Listing {
    pub(crate) entries: BTreeMap<Box<str>, Entry>,
    /// Whether it holds a name that is not UTF-8, which can't be recorded.
    pub(crate) has_odd_name: bool,
    pub(crate) sum: Option<u128>,
    pub(crate) is_secured: bool,
    pub(crate) is_saved: bool,
    pub(crate) has_row: bool,
}

/// A path that may have changed, and what was known of it.
pub(crate) struct Difference {
    pub(crate) path: PathBuf,
    pub(crate) old: Option<Entry>,
}

/// A cache of what is in a workspace's folders, and the watch that says which to look at again.
pub(crate) struct Tree {
    pub(crate) areas: Arc<Areas>,
    pub(crate) coverage: Coverage,
    pub(crate) folders: BTreeMap<PathBuf, Listing>,
    /// The folders that have gone, and still have a row in the store.
    pub(crate) removed_folders: BTreeSet<PathBuf>,
    /// The refs of each git folder, as a snapshot last listed them.
    pub(crate) refs: BTreeMap<PathBuf, Option<Refs>>,
    /// Folders that tools rebuild, which have been deleted since this was last emptied.
    pub(crate) deleted_rebuilt: Vec<PathBuf>,
    watch: Watch,
    /// The files outside git's folders that have had other names. The watch does not report a write by one that is elsewhere.
    linked: BTreeSet<PathBuf>,
    /// How often a source file's stamp has changed. Unlike the hash, it tells of an edit that was then taken back.
    pub(crate) edits: u64,
    /// Whether the next refresh must look at everything.
    is_behind: bool,
    pub(crate) is_too_large: bool,
    pub(crate) refreshed_at: SystemTime,
}

impl Entry {
    pub(crate) fn new(stamp: Stamp, area: Area) -> Self {
        Self {
            stamp,
            area,
            is_too_fresh: false,
            blob: None,
            is_from_index: false,
            digest: None,
            kept: Kept::Nowhere,
            is_secured: false,
        }
    }
}

impl Listing {
    fn note_change(&mut self) {
        self.sum = None;
        self.is_secured = false;
        self.is_saved = false;
    }
}

impl Tree {
    pub(crate) fn new(areas: Arc<Areas>) -> Self {
        Self {
            watch: Watch::new(&areas.root, Interest::Contents),
            areas,
            coverage: Coverage::Sources,
            folders: BTreeMap::new(),
            removed_folders: BTreeSet::new(),
            refs: BTreeMap::new(),
            deleted_rebuilt: Vec::new(),
            linked: BTreeSet::new(),
            edits: 0,
            is_behind: true,
            is_too_large: false,
            refreshed_at: SystemTime::now(),
        }
    }

    pub(crate) fn cover(&mut self, coverage: Coverage) {
        if self.coverage != coverage {
            self.coverage = coverage;
            self.is_behind = true;
            self.is_too_large = false;
            for listing in self.folders.values_mut() {
                listing.is_saved = false;
            }
        }
    }

    /// Has the next refresh look at everything, whatever the watch reports.
    pub(crate) fn distrust_watch(&mut self) {
        self.is_behind = true;
    }

    pub(crate) fn entry(&self, path: &Path) -> Option<&Entry> {
        self.folders.get(path.parent()?)?.entries.get(path.file_name()?.to_str()?)
    }

    /// Whether a file has been written since the last refresh, or before it with no report.
    pub(crate) fn has_missed_write(&self, path: &Path) -> bool {
        let both = self.entry(path).zip(Stamp::at(path));
        both.is_some_and(|(entry, now)| (entry.stamp.size, entry.stamp.modified) != (now.size, now.modified))
    }

    /// Looks at what the watch reports, or at everything if it can't say. It gives up once `abandoned` is set.
    pub(crate) fn refresh(
        &mut self,
        differences: Option<&mut Vec<Difference>>,
        abandoned: &AtomicBool,
    ) -> io::Result<()> {
        if self.is_too_large {
            return Ok(());
        }
        let started_at = SystemTime::now();
        let reported = self.watch.drain();
        let areas = self.areas.clone();
        let mut merge = Merge { differences, now: nanoseconds(started_at) };
        let mut starts = Vec::new();
        match reported {
            Some(mut paths) if !self.is_behind && !paths.contains(&areas.root) => {
                paths.extend(self.linked_and_changed());
                paths.extend(self.other_names(&paths));
                for path in &paths {
                    if path.ancestors().skip(1).any(|above| paths.contains(above)) {
                        continue;
                    }
                    if self.look_again(path, &mut merge) {
                        starts.push(path.clone());
                    }
                }
            }
            _ => starts.push(areas.root.clone()),
        }
        self.is_behind = true;
        let walk = Walk { areas: &areas, watch: &self.watch, coverage: self.coverage, abandoned };
        let Some(all) = walk.from(starts)? else {
            self.is_too_large = true;
            return Ok(());
        };
        for listed in all {
            self.replace_listing(listed, &mut merge);
        }
        areas.freeze();
        self.is_behind = false;
        self.refreshed_at = started_at;
        Ok(())
    }

    /// Takes in that a file has other contents than its entry says, under the same stamp.
    fn correct_blob(&mut self, path: &Path, blob: BlobId) {
        let Some(listing) = path.parent().and_then(|folder| self.folders.get_mut(folder)) else { return };
        let Some(entry) = path.file_name().and_then(|name| listing.entries.get_mut(name.to_str()?)) else {
            return;
        };
        *entry = Entry {
            blob: Some(blob),
            is_too_fresh: entry.is_too_fresh,
            ..Entry::new(entry.stamp, entry.area)
        };
        listing.note_change();
        self.edits += 1;
    }

    fn linked_and_changed(&self) -> Vec<PathBuf> {
        let linked: Vec<_> = self.linked.iter().filter_map(|path| Some((path, self.entry(path)?))).collect();
        let changed = in_parallel(&linked, |(path, entry)| {
            (entry.is_too_fresh || Stamp::at(path) != Some(entry.stamp)).then(|| path.to_path_buf())
        });
        changed.into_iter().flatten().collect()
    }

    /// The watch reports only the name by which a file was written, though any other has changed with it.
    fn other_names(&self, paths: &BTreeSet<PathBuf>) -> Vec<PathBuf> {
        let outside_git = paths.iter().filter(|path| !path.iter().any(|part| part == ".git"));
        let inodes: BTreeSet<_> =
            outside_git.filter_map(|path| shared_inode(&path.symlink_metadata().ok()?)).collect();
        let mut names = Vec::new();
        if !inodes.is_empty() {
            for (folder, listing) in &self.folders {
                let linked = listing.entries.iter().filter(|(_, entry)| inodes.contains(&entry.stamp.inode));
                names.extend(linked.map(|(name, _)| folder.join(&**name)));
            }
        }
        names
    }

    /// Brings one entry up to date, and says whether it is a folder that must be walked.
    fn look_again(&mut self, path: &Path, merge: &mut Merge<'_>) -> bool {
        let (Some(folder), Some(name)) = (path.parent(), path.file_name()) else { return false };
        let Some(listing) = self.folders.get_mut(folder) else { return false };
        let Some(name) = name.to_str() else {
            listing.has_odd_name |= path.symlink_metadata().is_ok();
            listing.is_secured = false;
            return false;
        };
        let metadata = match path.symlink_metadata() {
            // What can't be examined is not known to have gone.
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => return false,
            metadata => metadata.ok(),
        };
        let stamp = metadata.as_ref().and_then(Stamp::of);
        let found = stamp.map(|stamp| (stamp, self.areas.area(path, stamp.is_folder())));
        let found = found.filter(|(stamp, area)| self.coverage.lists(*area, stamp));
        if found.zip(metadata).is_some_and(|((_, area), metadata)| is_linked(area, &metadata)) {
            self.linked.insert(path.to_owned());
        }
        self.set(folder, name, found, merge);
        found.is_some_and(|(stamp, area)| self.coverage.enters(area, &stamp))
    }

    fn replace_listing(&mut self, listed: Listed, merge: &mut Merge<'_>) {
        let Listed { folder, entries, linked, has_odd_name } = listed;
        self.linked.extend(linked);
        let listing = self.folders.entry(folder.clone()).or_default();
        listing.is_secured &= listing.has_odd_name == has_odd_name;
        listing.has_odd_name = has_odd_name;
        // The first walk has nothing to compare with, and is the one that must be quick.
        if listing.entries.is_empty() && merge.differences.is_none() {
            let fresh = entries.into_iter().map(|(name, (stamp, area))| (name, merge.entry(stamp, area)));
            *listing = Listing {
                entries: fresh.collect(),
                has_odd_name,
                has_row: listing.has_row,
                ..Listing::default()
            };
            return;
        }
        let gone: Vec<_> =
            listing.entries.keys().filter(|name| !entries.contains_key(*name)).cloned().collect();
        let is_known = |name: &str, stamp: &Stamp, area: Area| {
            listing
                .entries
                .get(name)
                .is_some_and(|old| old.stamp == *stamp && old.area == area && !old.is_too_fresh)
        };
        let changed: Vec<_> =
            entries.into_iter().filter(|(name, (stamp, area))| !is_known(name, stamp, *area)).collect();
        for name in gone {
            self.set(&folder, &name, None, merge);
        }
        for (name, found) in changed {
            self.set(&folder, &name, Some(found), merge);
        }
    }

    fn set(&mut self, folder: &Path, name: &str, found: Option<(Stamp, Area)>, merge: &mut Merge<'_>) {
        let path = folder.join(name);
        let Some(listing) = self.folders.get_mut(folder) else { return };
        if let Some((old, (stamp, area))) = listing.entries.get_mut(name).zip(found)
            && old.area == area
        {
            // Git touches an object that it would otherwise write again, and linking one changes its stamp too.
            let is_object = || {
                self.areas.place_as(area, &path, false).and_then(|it| it.role(&path)) == Some(Role::Object)
            };
            if (old.stamp == stamp && !old.is_too_fresh)
                || (area == Area::Git && old.stamp.size == stamp.size && is_object())
            {
                return;
            }
        }
        if found.is_none() {
            self.linked.remove(&path);
        }
        let old = match found {
            Some((stamp, area)) => listing.entries.insert(name.into(), merge.entry(stamp, area)),
            None => listing.entries.remove(name),
        };
        if old.is_none() && found.is_none() {
            return;
        }
        let source_stamp =
            |(stamp, area): (Stamp, Area)| (area == Area::Source && !stamp.is_folder()).then_some(stamp);
        if old.as_ref().and_then(|old| source_stamp((old.stamp, old.area))) != found.and_then(source_stamp) {
            self.edits += 1;
        }
        listing.note_change();
        if !found.is_some_and(|(stamp, area)| self.coverage.enters(area, &stamp)) {
            self.remove_under(&path, merge);
        }
        self.note(Difference { path, old }, merge);
    }

    fn remove_under(&mut self, path: &Path, merge: &mut Merge<'_>) {
        let under = self
            .folders
            .range(path.to_owned()..)
            .map(|(folder, _)| folder)
            .take_while(|it| it.starts_with(path));
        for folder in under.cloned().collect::<Vec<_>>() {
            let Some(listing) = self.folders.remove(&folder) else { continue };
            for (name, old) in listing.entries {
                let path = folder.join(&*name);
                self.linked.remove(&path);
                self.note(Difference { path, old: Some(old) }, merge);
            }
            if listing.has_row {
                self.removed_folders.insert(folder);
            }
        }
    }

    fn note(&mut self, difference: Difference, merge: &mut Merge<'_>) {
        let Some(differences) = &mut merge.differences else { return };
        if difference.old.as_ref().is_some_and(|old| old.area == Area::Rebuilt) {
            self.deleted_rebuilt.push(difference.path);
        } else {
            differences.push(difference);
        }
    }
}

/// The state of one refresh of the tree.
struct Merge<'a> {
    differences: Option<&'a mut Vec<Difference>>,
    now: i64,
}

impl Merge<'_> {
    fn entry(&self, stamp: Stamp, area: Area) -> Entry {
        Entry { is_too_fresh: stamp.is_too_fresh(self.now), ..Entry::new(stamp, area) }
    }
}

impl Coverage {
    /// Whether an entry is part of the tree. A rebuilt folder is, without what it holds, so that its loss can be told.
    fn lists(self, area: Area, stamp: &Stamp) -> bool {
        match area {
            Area::Source => true,
            Area::Ignored | Area::Git => self == Self::Everything,
            Area::Rebuilt => self == Self::Everything && stamp.is_folder(),
            Area::Own => false,
        }
    }

    fn enters(self, area: Area, stamp: &Stamp) -> bool {
        stamp.is_folder() && area != Area::Rebuilt && self.lists(area, stamp)
    }
}
