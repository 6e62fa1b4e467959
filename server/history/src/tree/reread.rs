//! Finding the source files whose contents have changed although their stamps have not. A write through a memory map can do
//! that, and so can a program that sets a file's time back on a drive that keeps no other.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use coderd_protocol::event::FileKind;
use coderd_workspace::{MAX_FILE_BYTES, in_parallel};

use super::digest::unread_blob;
use super::{Entry, Tree};
use crate::areas::Area;
use crate::git::conversions::{as_git_would_store, is_stored_as};
use crate::git::index::{BlobId, blob_id_of_file};
use crate::state::Stamp;

/// A file whose bytes are not those of the blob that its entry names.
struct Mismatch {
    path: PathBuf,
    known: BlobId,
    found: BlobId,
    /// If so, git may have converted it.
    is_from_index: bool,
}

/// Reads each source file that has been hashed, and names anew any that is not what the tree took it for. Says whether there
/// was one.
pub(crate) fn correct(tree: &mut Tree) -> bool {
    let folders: Vec<_> = tree.folders.iter().collect();
    let mismatches = in_parallel(&folders, |(folder, listing)| {
        let files = listing.entries.iter();
        files.filter_map(|(name, entry)| mismatch(&folder.join(&**name), entry)).collect::<Vec<_>>()
    });
    let mut changed = Vec::new();
    let mut in_doubt = BTreeMap::new();
    for file in mismatches.into_iter().flatten() {
        match file.path.parent().and_then(|folder| tree.areas.folder(folder).repository.clone()) {
            Some(repository) if file.is_from_index => {
                in_doubt.entry(repository.work_tree.clone()).or_insert((repository, Vec::new())).1.push(file);
            }
            _ => changed.push(file),
        }
    }
    for (repository, files) in in_doubt.into_values() {
        let paths: Vec<_> = files.iter().map(|file| file.path.as_path()).collect();
        let stored = as_git_would_store(&repository, &paths);
        for (file, stored) in files.into_iter().zip(stored) {
            if stored != Some(coderd_workspace::hex(&file.known)) {
                changed.push(file);
            }
        }
    }
    for file in &changed {
        tree.correct_blob(&file.path, file.found);
    }
    !changed.is_empty()
}

fn mismatch(path: &Path, entry: &Entry) -> Option<Mismatch> {
    let known = entry.blob?;
    if entry.area != Area::Source
        || entry.stamp.kind != FileKind::File
        || unread_blob(&entry.stamp) == Some(known)
    {
        return None;
    }
    let is_converted = || entry.is_from_index && is_stored_as(path, known);
    // A large file is likely to be in LFS, and should be read only once.
    let is_large = entry.stamp.size > MAX_FILE_BYTES;
    if is_large && is_converted() {
        return None;
    }
    let found = blob_id_of_file(path, entry.stamp.size)?;
    // A change that shows in the stamp is for the next refresh, which tells the observers of it.
    if found == known || (!is_large && is_converted()) || Stamp::at(path) != Some(entry.stamp) {
        return None;
    }
    Some(Mismatch { path: path.to_owned(), known, found, is_from_index: entry.is_from_index })
}
