//! The hash of a tree's source files, to which receipts are bound. It is a sum of one digest for each file, so one change
//! costs one digest. Files are named as git names them, so one that git has unchanged is never read.

use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};

use coderd_protocol::event::FileKind;
use coderd_workspace::in_parallel;
use parking_lot::Mutex;
use sha2::{Digest, Sha256};

use super::{Entry, Listing, Tree};
use crate::areas::{Area, Areas};
use crate::git::Repository;
use crate::git::index::{BlobId, blob_id, blob_id_of_file};
use crate::state::Stamp;

/// A file that would take a pass past this much reading is hashed by its stamp, rather than its contents, provided that
/// any write would show there.
const MAX_PASS_BYTES: u64 = 1 << 30;

pub(crate) fn hash(tree: &mut Tree) -> u128 {
    let read = AtomicU64::new(0);
    let areas = &*tree.areas;
    let changed = tree.folders.iter_mut().filter(|(_, listing)| listing.sum.is_none());
    let changed: Vec<_> = changed.map(|(folder, listing)| (folder, Mutex::new(listing))).collect();
    in_parallel(&changed, |(folder, listing)| sum_up(areas, folder, &mut listing.lock(), &read));
    tree.folders.values().filter_map(|listing| listing.sum).fold(0, u128::wrapping_add)
}

fn sum_up(areas: &Areas, folder: &Path, listing: &mut Listing, read: &AtomicU64) {
    let repository = areas.folder(folder).repository.clone();
    let mut sum = 0u128;
    for (name, entry) in &mut listing.entries {
        if entry.area != Area::Source || entry.stamp.is_folder() {
            continue;
        }
        if entry.digest.is_none() {
            let path = folder.join(&**name);
            ask_index(repository.as_deref(), &path, entry);
            if entry.blob.is_none() {
                entry.blob = read_blob(&path, &entry.stamp, read).or_else(|| unread_blob(&entry.stamp));
                listing.is_saved = false;
            }
            let relative = path.strip_prefix(&areas.root).unwrap_or(&path);
            entry.digest =
                digest_of(relative, entry.stamp.kind == FileKind::Link, entry.stamp.mode, entry.blob);
        }
        sum = sum.wrapping_add(u128::from_le_bytes(entry.digest.unwrap_or_default()));
    }
    listing.sum = Some(sum);
}

/// `read` is how many bytes the pass has read.
fn read_blob(path: &Path, stamp: &Stamp, read: &AtomicU64) -> Option<BlobId> {
    if stamp.kind == FileKind::Link {
        return blob_id(path.read_link().ok()?.as_os_str().as_encoded_bytes());
    }
    let with_this = |read: u64| Some(read.saturating_add(stamp.size)).filter(|sum| *sum <= MAX_PASS_BYTES);
    let has_room = read.fetch_update(Ordering::Relaxed, Ordering::Relaxed, with_this).is_ok();
    if has_room || !shows_writes_in_stamp(path) { blob_id_of_file(path, stamp.size) } else { None }
}

/// A program that has a file mapped already can write it and leave its times alone.
fn shows_writes_in_stamp(path: &Path) -> bool {
    coderd_workspace::has_reliable_times(path) && coderd_exec::os::is_open(path, true) == Some(false)
}

/// What stands for the contents of a file that is not read.
pub(super) fn unread_blob(stamp: &Stamp) -> Option<BlobId> {
    blob_id(stamp.state().hash.as_bytes())
}

fn digest_of(relative: &Path, is_link: bool, mode: u32, blob: Option<BlobId>) -> Option<[u8; 16]> {
    let mut digest = Sha256::new();
    digest.update(relative.as_os_str().as_encoded_bytes());
    digest.update([0, u8::from(is_link)]);
    digest.update(mode.to_le_bytes());
    digest.update(blob.unwrap_or_default());
    digest.finalize().first_chunk().copied()
}

/// A file of another tree.
pub struct OtherFile<'a> {
    /// Its bytes, or a link's target.
    pub bytes: &'a [u8],
    /// Whether it is a link.
    pub is_link: bool,
    /// Whether it may be run.
    pub is_executable: bool,
}

/// The hash that a tree would have with other files at some paths.
pub(crate) fn hash_with(tree: &mut Tree, files: &[(&Path, Option<OtherFile<'_>>)]) -> u128 {
    let share = |digest: Option<[u8; 16]>| u128::from_le_bytes(digest.unwrap_or_default());
    let mut sum = hash(tree);
    for (relative, file) in files {
        let entry = tree.entry(&tree.areas.root.join(relative));
        sum = sum.wrapping_sub(share(entry.and_then(|it| it.digest)));
        let Some(file) = file else { continue };
        let mode = match entry.map(|it| it.stamp.mode) {
            Some(mode) if file.is_link || (mode & 0o100 != 0) == file.is_executable => mode,
            _ if file.is_executable => 0o755,
            _ => 0o644,
        };
        sum = sum.wrapping_add(share(digest_of(relative, file.is_link, mode, blob_id(file.bytes))));
    }
    sum
}

/// Names a file's contents by git's index, if that knows them. A file that git converts is always read, so that the same bytes
/// have the same name whatever is staged.
pub(crate) fn ask_index(repository: Option<&Repository>, path: &Path, entry: &mut Entry) {
    if entry.blob.is_none()
        && entry.stamp.kind == FileKind::File
        && let Some(repository) = repository
        && let Some((index, name)) = repository.index().zip(repository.name_of(path))
    {
        entry.blob = index.blob_of(&name, &entry.stamp).filter(|_| !repository.converts(&name));
        entry.is_from_index = entry.blob.is_some();
    }
}
