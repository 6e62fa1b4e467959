//! Finding the source files whose contents have changed although their stamps have not. A write through a memory map can do
//! that, and so can a program that sets a file's time back on a drive that keeps no other.

use std::path::{Path, PathBuf};

use coderd_protocol::event::FileKind;
use coderd_workspace::in_parallel;

use super::digest::unread_blob;
use super::{Entry, Tree};
use crate::areas::Area;
use crate::git::conversions::with_bare_line_feeds;
use crate::git::index::{BlobId, blob_id_of_file};
use crate::state::Stamp;

/// A file whose bytes are not those of the blob that its entry names.
struct Mismatch {
    path: PathBuf,
    found: BlobId,
}

/// Reads each source file that has been hashed, and names anew any that is not what the tree took it for. Says whether there
/// was one.
pub(crate) fn correct(tree: &mut Tree) -> bool {
    let folders: Vec<_> = tree.folders.iter().collect();
    let mismatches = in_parallel(&folders, |(folder, listing)| {
        let files = listing.entries.iter();
        files.filter_map(|(name, entry)| mismatch(&folder.join(&**name), entry)).collect::<Vec<_>>()
    });
    let changed: Vec<_> = mismatches.into_iter().flatten().collect();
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
    let found = blob_id_of_file(path, entry.stamp.size)?;
    // Git may have converted it under a setting that is no longer in force.
    let is_converted = || entry.is_from_index && with_bare_line_feeds(path) == Some(known);
    // A change that shows in the stamp is for the next refresh, which tells the observers of it.
    if found == known || is_converted() || Stamp::at(path) != Some(entry.stamp) {
        return None;
    }
    Some(Mismatch { path: path.to_owned(), found })
}
