//! Finding the source files whose contents have changed although their stamps have not. A write through a memory map can do
//! that, and so can a program that sets a file's time back on a drive that keeps no other.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

use coderd_protocol::event::FileKind;
use coderd_workspace::{MAX_FILE_BYTES, in_parallel};
use parking_lot::Mutex;

use super::digest::unread_blob;
use super::{Entry, Tree};
use crate::areas::{Area, Areas};
use crate::git::conversions::is_stored_as;
use crate::git::index::{BlobId, blob_id_of_file};
use crate::git::{Env, mirror};
use crate::state::Stamp;

/// Reads each source file that has been hashed, and names anew any that is not what the tree took it for. Says whether there
/// was one.
pub(crate) fn correct(tree: &mut Tree, env: &Env) -> bool {
    let converted = Converted { areas: &tree.areas, env, names: Mutex::default() };
    let folders: Vec<_> = tree.folders.iter().collect();
    let wrong = in_parallel(&folders, |(folder, listing)| {
        let files = listing.entries.iter().map(|(name, entry)| (folder.join(&**name), entry));
        files
            .filter_map(|(path, entry)| other_blob(&path, entry, &converted).map(|blob| (path, blob)))
            .collect::<Vec<_>>()
    });
    let mut has_corrected = false;
    for (path, blob) in wrong.into_iter().flatten() {
        tree.correct_blob(&path, blob);
        has_corrected = true;
    }
    has_corrected
}

/// The name of a file's contents, if that is not the name that its entry has.
fn other_blob(path: &Path, entry: &Entry, converted: &Converted<'_>) -> Option<BlobId> {
    let known = entry.blob?;
    if entry.area != Area::Source
        || entry.stamp.kind != FileKind::File
        || unread_blob(&entry.stamp) == Some(known)
    {
        return None;
    }
    let is_converted = || entry.is_from_index && converted.has(path);
    // To ask git takes less time than to read a large file, and more than to read a small one.
    if entry.stamp.size > MAX_FILE_BYTES && is_converted() {
        return None;
    }
    let blob = blob_id_of_file(path, entry.stamp.size)?;
    if blob == known || (entry.is_from_index && is_stored_as(path, known)) || is_converted() {
        return None;
    }
    // A change that shows in the stamp is for the next refresh, which tells the observers of it.
    if Stamp::at(path) == Some(entry.stamp) { Some(blob) } else { None }
}

/// The files for which git stores other bytes by design. Each repository is asked when one of its files is first in doubt.
struct Converted<'t> {
    areas: &'t Areas,
    env: &'t Env,
    names: Mutex<HashMap<PathBuf, Option<HashSet<String>>>>,
}

impl Converted<'_> {
    fn has(&self, path: &Path) -> bool {
        let Some(repository) = path.parent().and_then(|folder| self.areas.folder(folder).repository.clone())
        else {
            return false;
        };
        let mut all = self.names.lock();
        let names = all
            .entry(repository.work_tree.clone())
            .or_insert_with(|| mirror::converted_files(&repository, self.env));
        names.as_ref().zip(repository.name_of(path)).is_some_and(|(names, name)| names.contains(&name))
    }
}
