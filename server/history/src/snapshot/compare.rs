//! From the paths at which a tree differs from its snapshot, to changes whose earlier contents are in the store.

use std::collections::{HashMap, HashSet};
use std::path::Path;
use std::time::SystemTime;

use coderd_protocol::event::{Change, FileKind, FileState};
use coderd_workspace::hash;

use super::Snapshot;
use crate::changes::{matters_to_git, now_us};
use crate::git::index::{BlobId, blob_id};
use crate::keeper::{Keeper, Obstacle, Threat};
use crate::originals::keep_result;
use crate::state::{Naming, current, is_older_than, look, naming_of, same};
use crate::tree::{Difference, Entry, Kept, Tree};

/// The changes among some differences. `since` is when the tree was last compared. It fails if the store has no room for
/// what the snapshot holds outside it.
pub(crate) fn changes(
    snapshot: &Snapshot,
    tree: &Tree,
    differences: &[Difference],
    since: SystemTime,
) -> Result<Vec<Change>, Obstacle> {
    let keeper = &snapshot.keeper;
    let old_paths: HashMap<u64, &Path> =
        differences.iter().filter_map(|it| Some((it.old.as_ref()?.stamp.inode, &*it.path))).collect();
    let mut changes = Vec::new();
    let mut from_git: Vec<(usize, BlobId)> = Vec::new();
    for Difference { path, old } in differences {
        let Some(entry) = tree.entry(path).or(old.as_ref()) else { continue };
        let Some(place) = tree.areas.place_as(entry.area, path, entry.stamp.is_folder()) else { continue };
        let old_path = old_paths.get(&entry.stamp.inode);
        // A new file may be given the number of one that was deleted, but not its age.
        let is_old_file = || entry.stamp.kind == FileKind::File && is_older_than(path, since);
        let is_moved_in = old.is_none() && old_path.is_none() && is_old_file();
        if old_path.is_some_and(|old_path| keeper.is_credential(old_path)) && is_old_file() {
            keeper.note_credential_path(path);
        }
        let Ok(mut found) = current(path, if is_moved_in { Naming::ByStamp } else { place.naming() }) else {
            continue;
        };
        let before = old.as_ref().map(state_of);
        let is_unchanged = match (old, &found) {
            (Some(old), Some(found)) if old.kept == Kept::Blob && old.stamp.mode == found.stamp.mode => {
                old.blob == found.bytes.as_deref().and_then(blob_id)
            }
            (Some(old), Some(found)) if before.as_ref().map(naming_of) == Some(Naming::ByStamp) => {
                same(Some(&old.stamp.state()), Some(&found.stamp.state()))
                    && old.stamp.inode == found.stamp.inode
                    && (old.stamp.changed == found.stamp.changed || !was_rewritten(keeper, old, path))
            }
            _ => same(before.as_ref(), found.as_ref().map(|it| &it.state)),
        };
        if is_unchanged {
            continue;
        }
        let sizes = [old.as_ref().map(|it| it.stamp), found.as_ref().map(|it| it.stamp)]
            .map(|it| it.map_or(0, |it| it.size));
        if let Some(found) = &mut found {
            keep_result(keeper, path, &place, found, keeper.is_credential(path));
        }
        let mut change = place.change(path).before(before).after(found.map(|it| it.state));
        change = change.moved_in(is_moved_in.then_some(true)).at_us(now_us());
        if !matters_to_git(&change, sizes, keeper) {
            continue;
        }
        if let Some((old, before)) = old.as_ref().zip(change.before.as_mut()) {
            match &old.kept {
                Kept::Blob => from_git.extend(old.blob.map(|blob| (changes.len(), blob))),
                Kept::Mirrored => keep_object(snapshot, path, before)?,
                Kept::Nowhere | Kept::Stored(_) => {}
            }
        }
        changes.push(change);
    }
    let mut failure = None;
    let blobs: Vec<_> = from_git.iter().map(|(_, blob)| *blob).collect();
    snapshot.mirror.read(&blobs, |nth, bytes| {
        if let Some(before) = &mut changes[from_git[nth].0].before {
            before.hash = hash(&bytes);
            failure = failure.take().or(keeper.keep_bytes(before, &bytes, false).err());
        }
    });
    add_companions(tree, &mut changes);
    failure.map_or(Ok(changes), Err)
}

/// For a file that has its old size and time, as after `cp -p`: whether it differs from the copy that is stored.
fn was_rewritten(keeper: &Keeper, old: &Entry, path: &Path) -> bool {
    let (Some(contents), Kept::Stored(state)) = (keeper.contents(), &old.kept) else { return false };
    coderd_workspace::load(path)
        .is_ok_and(|now| contents.get(&state.hash).ok().flatten().is_some_and(|then| then != now))
}

fn state_of(entry: &Entry) -> FileState {
    match &entry.kept {
        Kept::Stored(state) => FileState::clone(state),
        _ => entry.stamp.state(),
    }
}

/// Keeps a deleted object beyond the life of the mirror.
fn keep_object(snapshot: &Snapshot, path: &Path, before: &mut FileState) -> Result<(), Obstacle> {
    let own = snapshot.mirror.path_of(path);
    if let Some(mut found) = look(&own, Naming::ByStamp)? {
        found.state = before.clone();
        snapshot.keeper.keep(&own, &mut found, Threat::Move, false)?;
        *before = found.state;
    }
    Ok(())
}

/// Adds the unchanged files of each database that has changed, since they can only be restored together.
fn add_companions(tree: &Tree, changes: &mut Vec<Change>) {
    let mut known: HashSet<String> = changes.iter().map(|change| change.path.clone()).collect();
    let names: Vec<_> = changes
        .iter()
        .filter(|it| it.git_dir.is_none())
        .flat_map(|it| crate::databases::names_of(&it.path))
        .collect();
    for name in names {
        let path = Path::new(&name);
        if let Some(entry) = tree.entry(path)
            && let Kept::Stored(state) = &entry.kept
            && let Some(place) = tree.areas.place_as(entry.area, path, false)
            && known.insert(name.clone())
        {
            changes.push(place.change(path).before(FileState::clone(state)).after(FileState::clone(state)));
        }
    }
}
