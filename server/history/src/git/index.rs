//! Git's index: which files it says are unchanged, and taking back a change to it.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Read, Write};
use std::path::Path;

use gix_index::entry::{Flags, Mode, Stage, Stat};
use gix_index::hash::{Kind, ObjectId};
use gix_index::{Entry, File, State};

use crate::state::Stamp;

/// A file's contents as git names them: the SHA-1 of a blob.
pub(crate) type BlobId = [u8; 20];

/// The flags that are part of what an entry means, as opposed to how it is stored.
const MEANINGFUL: Flags =
    Flags::STAGE_MASK.union(Flags::ASSUME_VALID).union(Flags::INTENT_TO_ADD).union(Flags::SKIP_WORKTREE);

pub(crate) struct Index {
    state: State,
    /// When its file was written.
    modified: i64,
}

/// What the index has of one file.
pub(crate) struct IndexedFile<'a> {
    pub(crate) name: &'a str,
    pub(crate) blob: ObjectId,
    /// That of the file, when git last looked at it.
    pub(crate) size: u64,
}

impl Index {
    pub(crate) fn read(path: &Path) -> Option<Self> {
        let stamp = Stamp::at(path).filter(|stamp| stamp.kind == coderd_protocol::event::FileKind::File)?;
        let mut state = decode(&std::fs::read(path).ok()?)?;
        if state.link().is_some() {
            // A split index has most of its entries in a second file.
            state = File::at(path, state.object_hash(), true, Default::default()).ok()?.into();
        }
        Some(Self { state, modified: stamp.modified })
    }

    pub(crate) fn has(&self, name: &str, is_dir: bool) -> bool {
        let is_entry = self.state.entry_index_by_path(name.into()).is_ok();
        is_entry || (is_dir && self.state.path_is_directory(name.into()))
    }

    pub(crate) fn has_attributes(&self) -> bool {
        self.state.entries().iter().any(|entry| entry.path(&self.state).ends_with(b".gitattributes"))
    }

    /// Its regular files whose names are text.
    pub(crate) fn files(&self) -> impl Iterator<Item = IndexedFile<'_>> {
        let files = self.state.entries().iter().filter(|entry| is_file(entry));
        files.filter_map(|entry| {
            let name = std::str::from_utf8(entry.path(&self.state)).ok()?;
            Some(IndexedFile { name, blob: entry.id, size: entry.stat.size.into() })
        })
    }

    /// The blob of a file that has not changed since git last looked at it.
    pub(crate) fn blob_of(&self, name: &str, stamp: &Stamp) -> Option<BlobId> {
        let entry = self.state.entry_by_path_and_stage(name.into(), Stage::Unconflicted)?;
        let Stat { mtime, ctime, ino, size, .. } = entry.stat;
        let nanoseconds =
            |time: gix_index::entry::stat::Time| i64::from(time.secs) * 1_000_000_000 + i64::from(time.nsecs);
        let is_same = nanoseconds(mtime) == stamp.modified
            && u64::from(size) == stamp.size
            && (cfg!(windows) || (nanoseconds(ctime) == stamp.changed && ino == stamp.inode as u32));
        // A file that was written in the same tick as the index may have changed again unnoticed.
        let is_sure = stamp.modified < self.modified && !entry.flags.intersects(MEANINGFUL);
        if is_same && is_sure && is_file(entry) { entry.id.as_slice().try_into().ok() } else { None }
    }
}

fn is_file(entry: &Entry) -> bool {
    entry.mode == Mode::FILE || entry.mode == Mode::FILE_EXECUTABLE
}

/// The name that git would give some contents.
pub(crate) fn blob_id(bytes: &[u8]) -> Option<BlobId> {
    blob_id_of_stream(bytes, bytes.len() as u64)
}

/// The same for a regular file, which is read a piece at a time. `None` if it can't be read, or has another size.
pub(crate) fn blob_id_of_file(path: &Path, size: u64) -> Option<BlobId> {
    blob_id_of_stream(coderd_workspace::open(path).ok()?, size)
}

fn blob_id_of_stream(contents: impl Read, size: u64) -> Option<BlobId> {
    let mut hashing = gix_index::hash::io::Write::new(io::sink(), Kind::Sha1);
    hashing.write_all(format!("blob {size}\0").as_bytes()).ok()?;
    if io::copy(&mut contents.take(size + 1), &mut hashing).ok()? != size {
        return None;
    }
    hashing.hash.try_finalize().ok()?.as_slice().try_into().ok()
}

fn decode(bytes: &[u8]) -> Option<State> {
    let options = gix_index::decode::Options { alloc_limit_bytes: Some(1 << 30), ..Default::default() };
    let time = State::new(Kind::Sha1).timestamp();
    let as_kind = |kind: Kind| Some(State::from_bytes(bytes, time, kind, options).ok()?.0);
    as_kind(Kind::Sha1).or_else(|| as_kind(Kind::Sha256))
}

/// What is staged, with nothing that only speeds git up.
pub(crate) struct Staged(Option<State>);

type Meaning = (ObjectId, u32, u32);

fn meaning(entry: &Entry) -> Meaning {
    (entry.id, entry.mode.bits(), (entry.flags & MEANINGFUL).bits())
}

impl Staged {
    /// Where there is no index, nothing is staged. `None` if the bytes are damaged, or are only part of a split index.
    pub(crate) fn parse(bytes: Option<&[u8]>) -> Option<Self> {
        match bytes {
            Some(bytes) => {
                decode(bytes).filter(|state| state.link().is_none()).map(|state| Self(Some(state)))
            }
            None => Some(Self(None)),
        }
    }

    fn entries(&self) -> impl Iterator<Item = (&[u8], &Entry)> {
        self.0.iter().flat_map(|state| state.entries().iter().map(|entry| (&**entry.path(state), entry)))
    }

    pub(crate) fn is_same_as(&self, other: &Self) -> bool {
        let ours = self.entries().map(|(name, entry)| (name, meaning(entry)));
        ours.eq(other.entries().map(|(name, entry)| (name, meaning(entry))))
    }

    /// A file that is in conflict has several entries.
    fn by_name(&self) -> BTreeMap<&[u8], Vec<Meaning>> {
        let mut grouped: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for (name, entry) in self.entries() {
            grouped.entry(name).or_default().push(meaning(entry));
        }
        grouped
    }

    /// Takes back the change from `before` to `after`, for each file whose entries are still as `after` has them.
    pub(crate) fn reverse(self, before: &Self, after: &Self) -> Self {
        let [ours, old, new] = [&self, before, after].map(Self::by_name);
        let is_reversed =
            |name: &&&[u8]| old.get(*name) != new.get(*name) && ours.get(*name) == new.get(*name);
        let names: BTreeSet<Vec<u8>> =
            old.keys().chain(new.keys()).filter(is_reversed).map(|name| name.to_vec()).collect();
        let Some(mut state) = self.0.or_else(|| before.0.as_ref().map(|it| State::new(it.object_hash())))
        else {
            return Self(None);
        };
        state.remove_entries(|_, name, _| names.contains(&**name));
        for (name, entry) in before.entries().filter(|(name, _)| names.contains(*name)) {
            // With no stamp, git looks at the file again.
            state.dangerously_push_entry(Stat::default(), entry.id, entry.flags, entry.mode, name.into());
        }
        state.sort_entries();
        Self(Some(state))
    }

    pub(crate) fn into_bytes(self) -> Option<Vec<u8>> {
        let options =
            gix_index::write::Options { extensions: gix_index::write::Extensions::None, skip_hash: false };
        let mut bytes = Vec::new();
        File::from_state(self.0?, "").write_to(&mut bytes, options).ok()?;
        Some(bytes)
    }
}
