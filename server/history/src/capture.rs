//! The state of one path.

use std::fs::Metadata;
use std::hash::Hasher;
use std::io::{self, ErrorKind};
use std::path::Path;
use std::time::Duration;

use coderd_protocol::event::{FileKind, FileState};
use coderd_store::{Contents, Deposit};
use coderd_workspace::{MAX_FILE_BYTES, hash};

use crate::Result;

/// A file's clock may tick this slowly, so a newer file could change again without its stamp changing.
const TICK: Duration = Duration::from_secs(2);
/// The stamp of a file that must be read again.
pub(crate) const UNSURE: i64 = 0;

/// A session's call.
#[derive(Clone, PartialEq)]
pub struct Owner {
    /// The session.
    pub session: String,
    /// The `seq` of the call's start.
    pub call: u64,
}

impl Owner {
    /// Notes that the call found `before` at a path, and that its session needs those contents.
    pub(crate) fn note(
        &self,
        deposit: &mut Deposit,
        path: &str,
        before: Option<&FileState>,
        after: Option<&FileState>,
    ) {
        deposit.originals.push((self.session.clone(), self.call, path.to_owned(), before.cloned()));
        deposit
            .uses
            .extend(before.into_iter().chain(after).map(|state| (self.session.clone(), state.hash.clone())));
    }
}

/// The state of each path, with its contents stored for a call. The first that a call finds there outlasts a crash.
pub fn capture_for(
    owner: &Owner,
    paths: &[String],
    contents: Option<&Contents>,
) -> Result<Vec<Option<FileState>>> {
    let (mut deposit, mut states) = (Deposit::default(), Vec::new());
    for path in paths {
        let found = look(Path::new(path), MAX_FILE_BYTES)?;
        found
            .iter()
            .filter(|(state, _)| state.kept)
            .for_each(|(state, bytes)| deposit.add(&state.hash, bytes));
        states.push(found.map(|(state, _)| state));
        owner.note(&mut deposit, path, states.last().and_then(Option::as_ref), None);
    }
    contents.map_or(Ok(()), |contents| contents.store(deposit)).map(|()| states)
}

/// Changes whenever a file may have.
pub(crate) fn stamp(metadata: &Metadata) -> i64 {
    #[cfg(unix)]
    let (changed, identity) = {
        use std::os::unix::fs::MetadataExt;
        (
            std::time::UNIX_EPOCH
                .checked_add(Duration::new(metadata.ctime().max(0) as u64, metadata.ctime_nsec() as u32)),
            metadata.ino(),
        )
    };
    #[cfg(not(unix))]
    let (changed, identity) = (metadata.modified().ok(), 0);
    if changed.and_then(|at| at.elapsed().ok()).is_none_or(|age| age < TICK) {
        return UNSURE;
    }
    let mut hasher = std::hash::DefaultHasher::new();
    std::hash::Hash::hash(&(changed, identity, metadata.len(), metadata.modified().ok()), &mut hasher);
    hasher.finish().cast_signed()
}

/// Tells one file from another, whatever it is renamed to. It is 0 where the system does not say.
pub(crate) fn identity(metadata: &Metadata) -> u64 {
    std::cfg_select! {
        unix => { std::os::unix::fs::MetadataExt::ino(metadata) }
        _ => { let _ = metadata; 0 }
    }
}

/// What is at a path, with its contents unless they are over `limit` or can't be read. A pipe or a socket is nothing.
pub(crate) fn look(path: &Path, limit: u64) -> io::Result<Option<(FileState, Vec<u8>)>> {
    let is_absent =
        |error: &io::Error| matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory);
    let metadata = match path.symlink_metadata() {
        Err(error) if is_absent(&error) => return Ok(None),
        metadata => metadata?,
    };
    #[cfg(unix)]
    let mode = std::os::unix::fs::MetadataExt::mode(&metadata) & 0o7777;
    #[cfg(not(unix))]
    let mode: u32 = if metadata.permissions().readonly() { 0o444 } else { 0o644 };
    let (kind, mode, read) = match metadata.file_type() {
        kind if kind.is_dir() => (FileKind::Folder, mode, Ok(Vec::new())),
        kind if kind.is_symlink() => {
            (FileKind::Link, 0o777, path.read_link().map(|it| it.into_os_string().into_encoded_bytes()))
        }
        kind if !kind.is_file() => return Ok(None),
        _ if metadata.len() > limit => (FileKind::File, mode, Err(ErrorKind::FileTooLarge.into())),
        _ => (FileKind::File, mode, coderd_workspace::load(path)),
    };
    Ok(match read {
        Ok(bytes) => Some((FileState::new(kind, mode, hash(&bytes), true), bytes)),
        Err(error) if is_absent(&error) => None,
        Err(_) => {
            let likeness = format!("{} {:?}", metadata.len(), metadata.modified().ok());
            Some((FileState::new(kind, mode, hash(likeness.as_bytes()), false), Vec::new()))
        }
    })
}
