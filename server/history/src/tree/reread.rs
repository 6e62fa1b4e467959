//! Finding the source files whose contents have changed although their stamps have not. A write through a memory map can do
//! that, and so can a program that sets a file's time back on a drive that keeps no other.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

use coderd_protocol::event::FileKind;
use coderd_workspace::in_parallel;

use super::digest::{MAX_READ_BYTES, unread_blob};
use super::{Entry, Tree};
use crate::areas::Area;
use crate::git::index::{BlobId, blob_id};
use crate::git::{Env, mirror};
use crate::state::Stamp;

/// Reads each source file that has been hashed, and names anew any that is not what the tree took it for. Says whether there
/// was one.
pub(crate) fn correct(tree: &mut Tree, env: &Env) -> bool {
    let folders: Vec<_> = tree.folders.iter().collect();
    let wrong = in_parallel(&folders, |(folder, listing)| {
        let files = listing.entries.iter().map(|(name, entry)| (folder.join(&**name), entry));
        files
            .filter_map(|(path, entry)| other_blob(&path, entry).map(|blob| (path, blob)))
            .collect::<Vec<_>>()
    });
    let mut converted = HashMap::new();
    let mut has_corrected = false;
    for (path, blob) in wrong.into_iter().flatten() {
        if !is_converted(tree, &path, &mut converted, env) {
            tree.rename_contents(&path, blob);
            has_corrected = true;
        }
    }
    has_corrected
}

/// The name of a file's contents, if that is not the name that its entry has.
fn other_blob(path: &Path, entry: &Entry) -> Option<BlobId> {
    let known = entry.blob?;
    if entry.area != Area::Source || entry.stamp.kind != FileKind::File || entry.stamp.size > MAX_READ_BYTES {
        return None;
    }
    let bytes = coderd_workspace::load(path).ok()?;
    let blob = blob_id(&bytes)?;
    if blob == known || unread_blob(&entry.stamp) == Some(known) {
        return None;
    }
    if entry.is_from_index && blob_id(&with_bare_line_feeds(&bytes)) == Some(known) {
        return None;
    }
    // A change that shows in the stamp is for the next refresh, which tells the observers of it.
    if Stamp::at(path) == Some(entry.stamp) { Some(blob) } else { None }
}

/// As git stores a text file that it checks out with Windows line endings.
fn with_bare_line_feeds(bytes: &[u8]) -> Vec<u8> {
    let is_kept = |(nth, byte): &(usize, &u8)| **byte != b'\r' || bytes.get(nth + 1) != Some(&b'\n');
    bytes.iter().enumerate().filter(is_kept).map(|(_, byte)| *byte).collect()
}

/// Whether git named the file, and stores other bytes for it by design. `known` has each repository's such files.
fn is_converted(
    tree: &Tree,
    path: &Path,
    known: &mut HashMap<PathBuf, Option<HashSet<String>>>,
    env: &Env,
) -> bool {
    if !tree.entry(path).is_some_and(|entry| entry.is_from_index) {
        return false;
    }
    let Some(repository) = path.parent().and_then(|folder| tree.areas.folder(folder).repository.clone())
    else {
        return false;
    };
    let names = known
        .entry(repository.work_tree.clone())
        .or_insert_with(|| mirror::converted_files(&repository, env));
    names.as_ref().zip(repository.name_of(path)).is_some_and(|(names, name)| names.contains(&name))
}
