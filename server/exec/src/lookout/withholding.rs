//! Moving files that a command may have copied a secret to. They are not deleted, since the reader may have been somebody else.

use std::fs::File;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use rustix::fs::{Mode, OFlags, ResolveFlags};

use super::exposure::path_to;

/// Moves those of some paths that have changed since a time, to a new folder in `store`. The paths are as commands see them
/// under `root`. It gives sentences that say what it did, with no name in them, since a command chose the names. Blocks.
pub(super) fn withhold(root: &File, written: &[PathBuf], since: SystemTime, store: &Path) -> String {
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    let folder = store.join(now.as_micros().to_string());
    let (mut moved, mut failures) = (0, Vec::new());
    // They are sorted, so a folder comes after what is in it.
    for path in written.iter().rev() {
        match move_if_changed(root, path, since, &folder) {
            Ok(has_moved) => moved += usize::from(has_moved),
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            Err(error) => failures.push(error),
        }
    }
    let mut words = String::new();
    if moved > 0 {
        let what = if moved == 1 { "1 file".to_owned() } else { format!("{moved} files") };
        words += &format!(
            "Tell the user that it moved {what} that commands were writing to {}. ",
            folder.display()
        );
    }
    if let Some(error) = failures.first() {
        words += &format!(
            "Tell the user that a file which may have the secret in it could not be moved ({error}). "
        );
    }
    words
}

fn move_if_changed(root: &File, path: &Path, since: SystemTime, folder: &Path) -> io::Result<bool> {
    let (Some(parent), Some(name)) = (path.parent(), path.file_name()) else { return Ok(false) };
    let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
    let resolve = ResolveFlags::IN_ROOT | ResolveFlags::NO_SYMLINKS;
    let Ok(parent) = rustix::fs::openat2(root, parent, flags, Mode::empty(), resolve).map(File::from) else {
        return Ok(false);
    };
    let source = path_to(&parent).join(name);
    let metadata = source.symlink_metadata()?;
    if !has_changed_since(&metadata, since) {
        return Ok(false);
    }
    if metadata.is_dir() {
        // Its name may be the secret. One that has other files in it stays.
        let _ = std::fs::remove_dir(&source);
        return Ok(false);
    } else if !metadata.is_file() && !metadata.is_symlink() {
        return Ok(false);
    }
    let target = folder.join(path.strip_prefix("/").unwrap_or(path));
    crate::os::private_dir(target.parent().unwrap_or(folder))?;
    if metadata.is_symlink() {
        std::os::unix::fs::symlink(source.read_link()?, target)?;
    } else {
        let file = rustix::fs::openat(&parent, name, OFlags::NOFOLLOW | OFlags::CLOEXEC, Mode::empty())?;
        let mut copy = File::create_new(target)?;
        io::copy(&mut File::from(file), &mut copy)?;
        copy.set_permissions(metadata.permissions())?;
        copy.sync_all()?;
    }
    std::fs::remove_file(source)?;
    Ok(true)
}

/// A file's clock ticks more slowly than the system's, and on some drives only every two seconds.
fn has_changed_since(metadata: &std::fs::Metadata, since: SystemTime) -> bool {
    let changed = Duration::new(metadata.ctime().try_into().unwrap_or(0), metadata.ctime_nsec() as u32);
    let tick = if changed.subsec_nanos() == 0 { Duration::from_secs(2) } else { Duration::from_millis(10) };
    SystemTime::UNIX_EPOCH + changed + tick >= since
}
