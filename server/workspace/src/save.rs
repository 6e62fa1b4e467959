//! Writing a file all or nothing, with its mode, owner, attributes and hard links intact.
//!
//! The usual way is a staged copy and a rename. Where a rename would lose something, the file is written
//! in place, behind a journal from which [`recover`] finishes a write that a crash tore.

use std::fs::{self, File, Metadata};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, ErrorKind, Seek, Write};
use std::path::{Path, PathBuf};

use parking_lot::{Mutex, MutexGuard};
use tempfile::TempPath;

use crate::pin::{options, pin};
use crate::{hash, read};

/// Why a file was not written.
#[derive(Debug, thiserror::Error)]
pub enum SaveError {
    /// It does not hold what the caller saw.
    #[error("it has changed since it was read")]
    Changed,
    /// The operating system refused.
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// Writes a file whose contents have the hash `expected`, or creates it if that is `None`. The path must
/// have its links resolved.
pub fn save(path: &Path, bytes: &[u8], expected: Option<&str>) -> Result<(), SaveError> {
    let _alone = lock(path);
    let pinned = pin(path, expected.is_none());
    let pinned = pinned.map_err(|error| {
        if error.kind() == ErrorKind::NotFound { SaveError::Changed } else { error.into() }
    })?;
    let path = &*pinned.path;
    let Some(expected) = expected else { return create(path, bytes) };
    let current = || match read(path) {
        Ok(old) if hash(&old) == expected => Ok(old),
        Err(error) if error.kind() != ErrorKind::NotFound => Err(error.into()),
        _ => Err(SaveError::Changed),
    };
    let old = current()?;
    let metadata = fs::metadata(path)?;
    if metadata.permissions().readonly() {
        return Err(io::Error::new(ErrorKind::PermissionDenied, "it is read-only").into());
    }
    // A rename asks the folder alone, so check that the file itself may be written.
    let file = options().write(true).open(path)?;
    match stage_replacement(path, bytes, &metadata) {
        Ok(staged) => {
            drop(file);
            current()?;
            match staged.persist(path).map_err(io::Error::from) {
                // The file is a mount point, as a single file in a container often is.
                Err(error) if error.kind() == ErrorKind::ResourceBusy => in_place(path, &old, bytes),
                renamed => Ok(renamed?),
            }
        }
        Err(error) if matches!(error.kind(), ErrorKind::PermissionDenied | ErrorKind::Unsupported) => {
            in_place(path, &old, bytes)
        }
        Err(error) => Err(error.into()),
    }
}

/// What takes the place of an entry. Each number is its permission bits.
pub enum Replacement<'a> {
    /// Nothing. A folder must be empty.
    Nothing,
    /// A folder.
    Folder(u32),
    /// A link to this.
    Link(&'a [u8]),
    /// A file.
    File(&'a [u8], u32),
    /// The same file or folder, with its links and attributes.
    Mode(u32),
}

/// Replaces whatever is at a path in one step, following no link. The caller has checked what that is.
pub fn replace_entry(path: &Path, replacement: Replacement<'_>) -> io::Result<()> {
    let _alone = lock(path);
    let pinned = pin(path, !matches!(replacement, Replacement::Nothing | Replacement::Mode(_)))?;
    let path = &*pinned.path;
    let old = pinned.path.symlink_metadata().ok();
    let permissions = |_like: &Metadata, mode: u32| {
        #[cfg(unix)]
        return <fs::Permissions as std::os::unix::fs::PermissionsExt>::from_mode(mode);
        #[cfg(not(unix))]
        {
            let mut permissions = _like.permissions();
            permissions.set_readonly(mode & 0o200 == 0);
            permissions
        }
    };
    let set_mode = |path: &Path, mode| fs::set_permissions(path, permissions(&path.metadata()?, mode));
    match replacement {
        Replacement::Nothing if old.as_ref().is_some_and(Metadata::is_dir) => fs::remove_dir(path),
        Replacement::Nothing => fs::remove_file(path),
        Replacement::Folder(mode) => {
            old.map_or_else(|| fs::create_dir(path), |_| Ok(())).and_then(|()| set_mode(path, mode))
        }
        Replacement::Mode(mode) => match crate::pin::options().read(true).open(path) {
            Ok(file) if cfg!(unix) => file.set_permissions(permissions(&file.metadata()?, mode)),
            // One that can't be read can't be opened.
            _ if old.is_some_and(|it| !it.is_symlink()) => set_mode(path, mode),
            opened => opened.map(drop),
        },
        Replacement::Link(target) => {
            let staged = beside(path, "new");
            #[cfg(unix)]
            std::os::unix::fs::symlink(
                <std::ffi::OsStr as std::os::unix::ffi::OsStrExt>::from_bytes(target),
                &staged,
            )?;
            #[cfg(windows)]
            std::os::windows::fs::symlink_file(&*String::from_utf8_lossy(target), &staged)?;
            fs::rename(staged, path)
        }
        Replacement::File(bytes, mode) => {
            let staged =
                match old.filter(Metadata::is_file).map(|old| (stage_replacement(path, bytes, &old), old)) {
                    Some((Err(_), old))
                        if old.permissions() == permissions(&old, mode) && !old.permissions().readonly() =>
                    {
                        return in_place(path, &read(path)?, bytes).map_err(io::Error::other);
                    }
                    Some((Ok(staged), _)) => staged,
                    _ => stage(path, "new", &[bytes], None)?,
                };
            set_mode(&staged, mode)?;
            match staged.persist(path).map_err(io::Error::from) {
                Err(error) if error.kind() == ErrorKind::ResourceBusy => {
                    in_place(path, &read(path)?, bytes).map_err(io::Error::other)?;
                    set_mode(path, mode)
                }
                renamed => renamed,
            }
        }
    }
}

/// Moves an entry to a path at which there is nothing, following no link.
pub fn rename(from: &Path, to: &Path) -> io::Result<()> {
    let from = pin(from, false)?;
    let to = pin(to, true)?;
    if to.path.symlink_metadata().is_ok() {
        Err(ErrorKind::AlreadyExists.into())
    } else {
        fs::rename(&from.path, &to.path)
    }
}

/// Cleans up after a crash during [`save`]. The file is touched only if it is half old and half new.
pub fn recover(path: &Path) -> io::Result<()> {
    let _alone = lock(path);
    let pinned = pin(path, false)?;
    let path = &*pinned.path;
    let _ = fs::remove_file(beside(path, "new"));
    let journal = beside(path, "journal");
    let Ok(record) = fs::read(&journal) else { return Ok(()) };
    if let Some((old, new)) = parse_journal(&record)
        && read(path).is_ok_and(|current| is_torn(&current, old, new))
    {
        overwrite(&mut options().write(true).open(path)?, new)?;
    }
    fs::remove_file(journal)
}

fn create(path: &Path, bytes: &[u8]) -> Result<(), SaveError> {
    match stage(path, "new", &[bytes], None)?.persist_noclobber(path).map_err(io::Error::from) {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => Err(SaveError::Changed),
        created => Ok(created?),
    }
}

fn stage_replacement(path: &Path, bytes: &[u8], metadata: &Metadata) -> io::Result<TempPath> {
    #[cfg(unix)]
    let has_other_names = std::os::unix::fs::MetadataExt::nlink(metadata) > 1;
    // Windows doesn't tell, and a rename there would lose the file's ACL and streams as well.
    #[cfg(not(unix))]
    let has_other_names = true;
    if has_other_names {
        Err(ErrorKind::Unsupported.into())
    } else {
        stage(path, "new", &[bytes], Some(metadata))
    }
}

/// Writes and flushes a file beside `path`, which is deleted again unless it is persisted.
fn stage(path: &Path, purpose: &str, parts: &[&[u8]], like: Option<&Metadata>) -> io::Result<TempPath> {
    let name = beside(path, purpose);
    let _ = fs::remove_file(&name);
    let mut options = File::options();
    #[cfg(unix)]
    if path.exists() {
        std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    }
    let mut file = options.write(true).create_new(true).open(&name)?;
    let staged = TempPath::try_from_path(name)?;
    parts.iter().try_for_each(|part| file.write_all(part))?;
    if let Some(metadata) = like {
        #[cfg(unix)]
        copy_owner_and_attributes(path, metadata, &file)?;
        file.set_permissions(metadata.permissions())?;
    }
    file.sync_all()?;
    Ok(staged)
}

#[cfg(unix)]
pub(crate) fn copy_owner_and_attributes(path: &Path, metadata: &Metadata, to: &File) -> io::Result<()> {
    use std::os::unix::fs::{MetadataExt, fchown};

    use xattr::FileExt;

    let staged = to.metadata()?;
    if (staged.uid(), staged.gid()) != (metadata.uid(), metadata.gid()) {
        fchown(to, Some(metadata.uid()), Some(metadata.gid()))?;
    }
    let names: Vec<_> = xattr::list(path).into_iter().flatten().collect();
    // The folder may have passed a default ACL on to the copy.
    for inherited in to.list_xattr().into_iter().flatten().filter(|name| !names.contains(name)) {
        to.remove_xattr(inherited)?;
    }
    for name in names {
        if let Some(value) = xattr::get(path, &name)? {
            to.set_xattr(&name, &value)?;
        }
    }
    Ok(())
}

fn in_place(path: &Path, old: &[u8], new: &[u8]) -> Result<(), SaveError> {
    let sizes = [(old.len() as u64).to_le_bytes(), (new.len() as u64).to_le_bytes()].concat();
    let _journal = match stage(path, "journal", &[&sizes, old, new], None) {
        Err(error) if error.kind() != ErrorKind::PermissionDenied => return Err(error.into()),
        // A folder that can't be written has no room for a journal, but its file can still be edited.
        journal => journal.ok(),
    };
    if read(path)? != old {
        return Err(SaveError::Changed);
    }
    let mut file = options().write(true).open(path)?;
    Ok(overwrite(&mut file, new).inspect_err(|_| drop(overwrite(&mut file, old)))?)
}

fn overwrite(file: &mut File, bytes: &[u8]) -> io::Result<()> {
    file.rewind()?;
    file.write_all(bytes)?;
    file.set_len(bytes.len() as u64)?;
    file.sync_all()
}

fn parse_journal(record: &[u8]) -> Option<(&[u8], &[u8])> {
    let (old_size, rest) = record.split_first_chunk()?;
    let (new_size, rest) = rest.split_first_chunk()?;
    let (old, new) = rest.split_at_checked(usize::try_from(u64::from_le_bytes(*old_size)).ok()?)?;
    (new.len() as u64 == u64::from_le_bytes(*new_size)).then_some((old, new))
}

fn is_torn(current: &[u8], old: &[u8], new: &[u8]) -> bool {
    let written = current.iter().zip(new).take_while(|(a, b)| a == b).count();
    current != old && current.get(written..).unwrap_or_default() == old.get(written..).unwrap_or_default()
}

/// A name that recovery can work out again, and that fits however long the file's own is.
pub(crate) fn beside(path: &Path, purpose: &str) -> PathBuf {
    let name = hash(path.file_name().unwrap_or_default().as_encoded_bytes());
    path.with_file_name(format!(".coderd-{name:.12}.{purpose}"))
}

/// Whether a name is one that a save gives to its copy or its journal.
pub fn is_staged(name: &str) -> bool {
    let parts = name.strip_prefix(".coderd-").and_then(|rest| rest.split_once('.'));
    parts.is_some_and(|(digest, _)| digest.len() == 12 && digest.bytes().all(|byte| byte.is_ascii_hexdigit()))
}

/// Keeps two sessions from both passing the check and then both writing.
pub(crate) fn lock(path: &Path) -> MutexGuard<'static, ()> {
    static STRIPES: [Mutex<()>; 32] = [const { Mutex::new(()) }; 32];
    let mut hasher = DefaultHasher::new();
    path.hash(&mut hasher);
    STRIPES[hasher.finish() as usize % STRIPES.len()].lock()
}

#[cfg(test)]
#[cfg(unix)]
mod tests {
    use std::os::unix::fs::{MetadataExt, PermissionsExt};

    use super::*;

    fn file_with(bytes: &[u8]) -> (tempfile::TempDir, PathBuf) {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("file");
        fs::write(&path, bytes).unwrap();
        (dir, path)
    }

    fn entries(dir: &tempfile::TempDir) -> usize {
        fs::read_dir(dir).unwrap().count()
    }

    #[test]
    fn mode_owner_and_attributes_survive_a_replacement() {
        let (dir, path) = file_with(b"old");
        fs::set_permissions(&path, PermissionsExt::from_mode(0o751)).unwrap();
        // Each takes effect where the user and the file system allow it. Either way nothing may change.
        let _ = std::os::unix::fs::chown(&path, Some(1234), Some(1234));
        let _ = xattr::set(&path, "user.note", b"kept");
        let describe = || {
            let metadata = fs::metadata(&path).unwrap();
            (metadata.mode(), metadata.uid(), metadata.gid(), xattr::get(&path, "user.note").ok())
        };
        let before = describe();
        save(&path, b"new", Some(&hash(b"old"))).unwrap();
        assert_eq!((describe(), fs::read(&path).unwrap(), entries(&dir)), (before, b"new".to_vec(), 1));
    }

    #[test]
    fn hard_links_stay_linked() {
        let (dir, path) = file_with(b"old and long");
        fs::hard_link(&path, dir.path().join("twin")).unwrap();
        save(&path, b"new", Some(&hash(b"old and long"))).unwrap();
        assert_eq!((fs::read(dir.path().join("twin")).unwrap(), entries(&dir)), (b"new".to_vec(), 2));
    }

    #[test]
    fn what_was_not_seen_is_not_overwritten() {
        let (dir, path) = file_with(b"theirs");
        assert!(matches!(save(&path, b"new", Some(&hash(b"old"))), Err(SaveError::Changed)));
        assert!(matches!(save(&path, b"new", None), Err(SaveError::Changed)));
        assert_eq!((fs::read(&path).unwrap(), entries(&dir)), (b"theirs".to_vec(), 1));
    }

    #[test]
    fn recovery_finishes_a_torn_write_and_nothing_else() {
        for (found, expected) in
            [("NEW tail", "NEW"), ("NEd tail", "NEW"), ("old tail", "old tail"), ("mine", "mine")]
        {
            let (dir, path) = file_with(found.as_bytes());
            let record = [&8u64.to_le_bytes()[..], &3u64.to_le_bytes(), b"old tail", b"NEW"].concat();
            fs::write(beside(&path, "journal"), record).unwrap();
            fs::write(beside(&path, "new"), "litter").unwrap();
            recover(&path).unwrap();
            assert_eq!((fs::read_to_string(&path).unwrap().as_str(), entries(&dir)), (expected, 1));
        }
    }
}
