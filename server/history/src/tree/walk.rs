//! Listing folders, and taking the stamp of each entry.

use std::collections::BTreeMap;
use std::fs::Metadata;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};

use coderd_workspace::{Watch, in_parallel};

use super::{Coverage, MAX_PATHS};
use crate::areas::{Area, Areas};
use crate::state::{Stamp, shared_inode};

/// One folder as it is now.
pub(super) struct Listed {
    pub(super) folder: PathBuf,
    pub(super) entries: BTreeMap<Box<str>, (Stamp, Area)>,
    /// Its files that have other names, unless they are git's.
    pub(super) linked: Vec<PathBuf>,
    pub(super) has_odd_name: bool,
}

/// Whether a file could be written by another name. Git's objects often have several, and are never written again.
pub(super) fn is_linked(area: Area, metadata: &Metadata) -> bool {
    area != Area::Git && shared_inode(metadata).is_some()
}

pub(super) struct Walk<'a> {
    pub(super) areas: &'a Areas,
    pub(super) watch: &'a Watch,
    pub(super) coverage: Coverage,
    pub(super) abandoned: &'a AtomicBool,
}

impl Walk<'_> {
    /// Lists some folders and all under them, each before those that it holds. `None` if they hold too much.
    pub(super) fn from(&self, starts: Vec<PathBuf>) -> io::Result<Option<Vec<Listed>>> {
        /// How many folders are listed between two looks at the limits.
        const AT_ONCE: usize = 2048;
        let mut all = Vec::new();
        let mut count = 0;
        let mut unlisted = starts;
        while !unlisted.is_empty() {
            if self.abandoned.load(Ordering::Relaxed) {
                return Err(io::ErrorKind::Interrupted.into());
            }
            let next = unlisted.split_off(unlisted.len().saturating_sub(AT_ONCE));
            for listed in in_parallel(&next, |folder| self.list(folder)).into_iter().flatten() {
                let inner =
                    listed.entries.iter().filter(|(_, (stamp, area))| self.coverage.enters(*area, stamp));
                unlisted.extend(inner.map(|(name, _)| listed.folder.join(&**name)));
                count += listed.entries.len();
                all.push(listed);
            }
            if count > MAX_PATHS {
                return Ok(None);
            }
        }
        Ok(Some(all))
    }

    /// `None` if the folder can't be read, in which case its entries are not known to have gone.
    fn list(&self, folder: &Path) -> Option<Listed> {
        self.watch.add(folder);
        let rules = self.areas.folder(folder);
        let mut listed = Listed {
            folder: folder.to_owned(),
            entries: BTreeMap::new(),
            linked: Vec::new(),
            has_odd_name: false,
        };
        let entries = match folder.read_dir() {
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => return None,
            entries => entries.into_iter().flatten().flatten(),
        };
        let mut path = folder.to_owned();
        for entry in entries {
            let Ok(name) = entry.file_name().into_string() else {
                listed.has_odd_name = true;
                continue;
            };
            let metadata = match entry.metadata() {
                Err(error) if error.kind() == io::ErrorKind::PermissionDenied => return None,
                metadata => metadata.ok(),
            };
            let Some(stamp) = metadata.as_ref().and_then(Stamp::of) else { continue };
            path.push(&name);
            let area = self.areas.area_in(&rules, &path, stamp.is_folder());
            path.pop();
            if self.coverage.lists(area, &stamp) {
                if metadata.is_some_and(|metadata| is_linked(area, &metadata)) {
                    listed.linked.push(folder.join(&name));
                }
                listed.entries.insert(name.into(), (stamp, area));
            }
        }
        Some(listed)
    }
}
