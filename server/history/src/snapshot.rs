//! Keeping every file of a tree beforehand, for a call that will not say which it changes. A file that git has unchanged is
//! not copied, and neither are git's objects.

pub(crate) mod compare;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use coderd_protocol::event::FileKind;

use crate::areas::{Area, Areas};
use crate::git::conversions;
use crate::git::mirror::Mirror;
use crate::git::refs::Refs;
use crate::git::{Repository, Role};
use crate::keeper::{self, Keeper, Obstacle, Threat};
use crate::state::{Naming, look};
use crate::tree::{Entry, Kept, Tree, digest};
use crate::{Gap, Result};

/// The most that one snapshot copies. The smallest source files come first, and the largest ignored ones last.
const MAX_COPIED_BYTES: u64 = 1 << 30;
/// Files that are smaller than this are stored this many in one transaction.
const SMALL_BYTES: u64 = 64 << 10;
const SMALL_AT_ONCE: usize = 256;
/// With more gaps than this, the whole workspace is one.
const MAX_GAPS: usize = 10;

/// Keeps a copy of every file of a tree, or a way to read it from git, so that any change to it can be undone.
pub(crate) struct Snapshot {
    keeper: Keeper,
    mirror: Mirror,
    /// The paths that could not be kept.
    obstacles: BTreeMap<PathBuf, Obstacle>,
    /// The sizes of the files that are kept as copies.
    copied: HashMap<PathBuf, u64>,
    copied_bytes: u64,
    /// For each repository, the files that differ from their blobs by design. `None` if git would not say.
    converted: HashMap<PathBuf, Option<HashSet<String>>>,
    /// The names of the copies of credential files, which must not outlast the snapshot.
    credentials: HashSet<String>,
    is_first: bool,
}

/// A file that has yet to be kept.
struct Unsecured<'t> {
    path: PathBuf,
    entry: &'t mut Entry,
    repository: Option<Arc<Repository>>,
}

impl Snapshot {
    /// `keeper` is the snapshot's own.
    pub(crate) fn new(keeper: Keeper, root: &Path) -> Self {
        let folder =
            keeper.contents().map(|it| it.snapshot_folder(&root.to_string_lossy())).unwrap_or_default();
        Self {
            mirror: Mirror::at(folder, keeper.git_env.clone()),
            keeper,
            obstacles: BTreeMap::new(),
            copied: HashMap::new(),
            copied_bytes: 0,
            converted: HashMap::new(),
            credentials: HashSet::new(),
            is_first: true,
        }
    }

    pub(crate) fn keeper(&self) -> &Keeper {
        &self.keeper
    }

    /// Keeps whatever has changed since the last time.
    pub(crate) fn secure(&mut self, tree: &mut Tree) -> Result<()> {
        if self.is_first
            && let Some(holder) = &self.keeper.holder
        {
            holder.register()?;
            tree.refs.clear();
        }
        if tree.folders.values().all(|listing| listing.is_secured) && !self.is_first {
            return Ok(());
        }
        self.obstacles.retain(|path, obstacle| {
            *obstacle != Obstacle::OddName && tree.entry(path).is_some_and(|it| it.is_secured)
        });
        for (_, size) in self.copied.extract_if(|path, _| tree.entry(path).is_none_or(|it| !it.is_secured)) {
            self.copied_bytes -= size;
        }
        let areas = tree.areas.clone();
        let mut unsecured = Vec::new();
        for (folder, listing) in &mut tree.folders {
            if listing.has_odd_name {
                self.obstacles.insert(folder.clone(), Obstacle::OddName);
            }
            if std::mem::replace(&mut listing.is_secured, true) {
                continue;
            }
            let rules = areas.folder(folder);
            let is_settled = |entry: &Entry| entry.kept == Kept::Blob || entry.stamp.is_folder();
            listing.is_saved &= rules.git_dir.is_none() && listing.entries.values().all(is_settled);
            if rules.git_dir.as_ref() == Some(folder) && self.keeper.holder.is_some() {
                tree.refs.entry(folder.clone()).or_insert_with(|| Refs::list(folder, &self.keeper.git_env));
            }
            for (name, entry) in listing.entries.iter_mut().filter(|(_, entry)| !entry.is_secured) {
                entry.is_secured = true;
                if !entry.stamp.is_folder() {
                    unsecured.push(Unsecured {
                        path: folder.join(&**name),
                        entry,
                        repository: rules.repository.clone(),
                    });
                }
            }
        }
        let mut has_lost_blobs = false;
        if self.keeper.holder.is_some() {
            let (left, is_intact) = self.mirror_objects(unsecured, &areas);
            unsecured = left;
            // A blob that an earlier snapshot found is still there if the mirror has lost nothing, and borrows nothing.
            let is_in_mirror = |file: &Unsecured<'_>| {
                let is_inside = |repository: &Arc<Repository>| repository.common_dir.starts_with(&areas.root);
                is_intact && file.entry.kept == Kept::Blob && file.repository.as_ref().is_some_and(is_inside)
            };
            unsecured.retain(|file| !is_in_mirror(file));
            unsecured = self.take_from_git(unsecured, &areas.root);
            has_lost_blobs = unsecured.iter().any(|file| file.entry.kept == Kept::Blob);
        }
        self.copy(unsecured, &areas)?;
        if has_lost_blobs {
            for listing in tree.folders.values_mut() {
                listing.is_saved = false;
            }
        }
        self.is_first = false;
        Ok(())
    }

    /// Links git's objects into the mirror. Returns the other files, and whether the mirror still has all that it had.
    fn mirror_objects<'t>(&mut self, files: Vec<Unsecured<'t>>, areas: &Areas) -> (Vec<Unsecured<'t>>, bool) {
        let mut is_intact = self.mirror.exists();
        let mut others = Vec::new();
        let mut mirrored = HashSet::new();
        for file in files {
            let Unsecured { path, entry, .. } = &file;
            let role = if entry.area == Area::Git {
                areas.place_as(Area::Git, path, false).and_then(|it| it.role(path))
            } else {
                None
            };
            match role {
                Some(Role::Scratch) => {}
                Some(Role::Object) if entry.stamp.kind == FileKind::File => {
                    let size = entry.stamp.size;
                    let may_copy = || {
                        let has_room = self
                            .keeper
                            .holder
                            .as_ref()
                            .is_some_and(|it| it.has_room(size, size).unwrap_or(false));
                        self.copied_bytes += size;
                        has_room && self.copied_bytes <= MAX_COPIED_BYTES
                    };
                    file.entry.kept = Kept::Nowhere;
                    match self.mirror.add(&file.path, may_copy) {
                        Ok(()) => {
                            file.entry.kept = Kept::Mirrored;
                            mirrored.insert(self.mirror.path_of(&file.path));
                        }
                        Err(_) if !file.path.exists() => {}
                        Err(error) => drop(self.obstacles.insert(file.path, error.into())),
                    }
                }
                _ => others.push(file),
            }
        }
        if self.is_first {
            is_intact &= self.mirror.retain(&mirrored);
        }
        (others, is_intact)
    }

    /// Finds the files whose bytes are exactly those of a blob. Returns the other files.
    fn take_from_git<'t>(&mut self, files: Vec<Unsecured<'t>>, root: &Path) -> Vec<Unsecured<'t>> {
        let mut others = Vec::new();
        let mut clean = Vec::new();
        for file in files {
            let repository = match &file.repository {
                Some(repository) if file.entry.area == Area::Source => repository.clone(),
                _ => {
                    others.push(file);
                    continue;
                }
            };
            digest::ask_index(Some(&repository), &file.path, file.entry);
            if file.entry.is_from_index
                && !self.keeper.is_credential(&file.path)
                && self.is_unconverted(&repository, &file.path, root)
            {
                clean.push(file);
            } else {
                others.push(file);
            }
        }
        // Line endings and `ident` change a file's size, whichever setting they came from and whenever it was made.
        let blobs: Vec<_> = clean.iter().filter_map(|file| file.entry.blob).collect();
        for (file, size) in clean.into_iter().zip(self.mirror.sizes(&blobs)) {
            if size == Some(file.entry.stamp.size)
                && file.entry.stamp.size <= coderd_workspace::MAX_FILE_BYTES
            {
                file.entry.kept = Kept::Blob;
            } else {
                others.push(file);
            }
        }
        others
    }

    fn is_unconverted(&mut self, repository: &Repository, path: &Path, root: &Path) -> bool {
        if !self.converted.contains_key(&repository.work_tree) {
            let is_readable =
                repository.common_dir.starts_with(root) || self.mirror.borrow(repository).is_ok();
            let converted = if is_readable { conversions::converted_files(repository) } else { None };
            self.converted.insert(repository.work_tree.clone(), converted);
        }
        match self.converted.get(&repository.work_tree) {
            Some(Some(converted)) => {
                converted.is_empty()
                    || repository.name_of(path).is_some_and(|name| !converted.contains(&name))
            }
            _ => false,
        }
    }

    fn copy(&mut self, mut files: Vec<Unsecured<'_>>, areas: &Areas) -> Result<()> {
        files.sort_by_cached_key(|file| {
            let size = file.entry.stamp.size;
            // Credentials come first, so that a copy of one under another name is known.
            (
                size >= SMALL_BYTES,
                !self.keeper.is_credential(&file.path),
                file.entry.area == Area::Ignored,
                size,
            )
        });
        let small = files.partition_point(|file| file.entry.stamp.size < SMALL_BYTES);
        let (small, large) = files.split_at_mut(small);
        let contents = self.keeper.contents().cloned();
        for batch in small.chunks_mut(SMALL_AT_ONCE).chain(large.chunks_mut(1)) {
            let is_single = batch.len() == 1;
            let mut copy_all = || {
                for file in batch.iter_mut() {
                    if let Err(obstacle) = self.copy_one(file, areas) {
                        self.obstacles.insert(file.path.clone(), obstacle);
                    }
                }
                Ok(())
            };
            match &contents {
                Some(contents) if !is_single => contents.batch(copy_all)?,
                _ => copy_all()?,
            }
        }
        Ok(())
    }

    fn copy_one(&mut self, file: &mut Unsecured<'_>, areas: &Areas) -> std::result::Result<(), Obstacle> {
        let Unsecured { path, entry, .. } = file;
        let size = entry.stamp.size;
        let earlier = std::mem::take(&mut entry.kept);
        let is_credential = entry.stamp.kind == FileKind::File && self.keeper.is_credential(path);
        let is_in_budget = self.copied_bytes + size <= MAX_COPIED_BYTES;
        if let Kept::Stored(state) = earlier
            && self.keeper.share(&state)?
        {
            entry.kept = Kept::Stored(state);
        } else {
            let naming =
                areas.place_as(entry.area, path, false).map_or(Naming::ByStamp, |place| place.naming());
            let Some(mut found) = look(path, if is_in_budget { naming } else { Naming::ByStamp })? else {
                return Ok(());
            };
            match &self.keeper.holder {
                Some(holder) if !is_in_budget && !is_credential => {
                    keeper::clone(holder, path, &found.state.hash, size)
                        .or(Err(Obstacle::OverBudget(MAX_COPIED_BYTES)))?;
                    found.state.kept = true;
                }
                _ => self.keeper.keep(path, &mut found, Threat::Overwrite, is_credential)?,
            }
            entry.kept = Kept::Stored(Box::new(found.state));
        }
        if is_credential && let Kept::Stored(state) = &entry.kept {
            self.credentials.insert(state.hash.clone());
        }
        self.copied.insert(path.clone(), size);
        self.copied_bytes += size;
        Ok(())
    }

    /// Deletes the copies of the credential files that no call has destroyed. Any that is left expires with the rest.
    pub(crate) fn close(self) {
        if let Some(holder) = &self.keeper.holder {
            for hash in &self.credentials {
                let _ = holder.let_go(hash);
            }
        }
    }

    /// What is not kept, as a few files and folders.
    pub(crate) fn gaps(&self, root: &Path) -> Vec<Gap> {
        let mut gaps: Vec<Gap> = Vec::new();
        for (path, obstacle) in &self.obstacles {
            let gap = obstacle.at(path, root);
            if gaps.iter().all(|known| !gap.path.starts_with(&known.path)) {
                gaps.retain(|known| !known.path.starts_with(&gap.path));
                gaps.push(gap);
            }
            if gaps.len() > MAX_GAPS {
                let Gap { path, why } = gaps.swap_remove(0);
                let why = format!("{} and more in it can't be kept: {why}", path.display());
                return vec![Gap { path: root.to_owned(), why }];
            }
        }
        gaps
    }
}
