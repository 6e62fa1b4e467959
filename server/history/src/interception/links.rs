//! The files of a workspace that have several names, and so change together.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use crate::areas::{Area, Areas};
use crate::state::{Stamp, shared_inode};
use crate::tree::MAX_PATHS;

/// The names of each such file, by its inode. They are looked for once one of them is to be written.
#[derive(Default)]
pub(super) struct Links(Option<HashMap<u64, Vec<PathBuf>>>);

impl Links {
    /// Takes note of a link that is about to be made.
    pub(super) fn expect(&mut self, from: &Path, to: &Path) {
        if let Some((by_inode, stamp)) = self.0.as_mut().zip(Stamp::at(from)) {
            by_inode.entry(stamp.inode).or_default().extend([from.to_owned(), to.to_owned()]);
        }
    }

    pub(super) fn other_names(&mut self, path: &Path, areas: &Areas) -> Vec<PathBuf> {
        let inode_of = |path: &Path| shared_inode(&path.symlink_metadata().ok()?);
        let Some(inode) = inode_of(path) else { return Vec::new() };
        if areas.area(path, false) == Area::Git {
            return Vec::new();
        }
        let by_inode = self.0.get_or_insert_with(|| areas.linked_files(MAX_PATHS));
        let names = by_inode.get(&inode).into_iter().flatten();
        names.filter(|name| *name != path && inode_of(name) == Some(inode)).cloned().collect()
    }
}
