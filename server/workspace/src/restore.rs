//! Putting many files of any size back. Each takes its place in one step, and all are flushed together at the end.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;
use std::time::SystemTime;

use crate::pin::pin;
use crate::save::{beside, lock};

/// Where the contents of a restored file come from.
pub enum Source<'a> {
    /// A function that writes them.
    Writer(&'a dyn Fn(&mut dyn Write) -> io::Result<()>),
    /// The file itself, under another name on the same file system. Nothing is copied.
    Link(&'a Path),
}

/// Puts a file at a resolved path, in the place of any file or link there. Call [`flush`] afterwards.
pub fn restore(path: &Path, source: Source<'_>, mode: u32, modified: Option<SystemTime>) -> io::Result<()> {
    let _alone = lock(path);
    let pinned = pin(path, true)?;
    let staged = beside(&pinned.path, "new");
    let restored =
        stage(&pinned.path, &staged, source, mode, modified).and_then(|()| fs::rename(&staged, &pinned.path));
    if restored.is_err() {
        let _ = fs::remove_file(&staged);
    }
    restored
}

fn stage(
    path: &Path,
    staged: &Path,
    source: Source<'_>,
    mode: u32,
    modified: Option<SystemTime>,
) -> io::Result<()> {
    let file = match source {
        Source::Link(other) => {
            let _ = fs::remove_file(staged);
            fs::hard_link(other, staged)?;
            match crate::pin::options().read(true).write(cfg!(windows)).open(staged) {
                // Nothing can have changed a file that nobody may open, so it has its mode and time still.
                Err(error) if error.kind() == io::ErrorKind::PermissionDenied => return Ok(()),
                opened => opened?,
            }
        }
        Source::Writer(write) => {
            let mut options = File::options();
            options.write(true).create_new(true);
            #[cfg(unix)]
            std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
            // A crash may have left one.
            let mut file = options.open(staged).or_else(|_| {
                let _ = fs::remove_file(staged);
                options.open(staged)
            })?;
            write(&mut file)?;
            #[cfg(unix)]
            if let Ok(old) = path.symlink_metadata()
                && old.is_file()
            {
                // Another user's file becomes this user's, which is better than not coming back.
                let _ = crate::save::copy_owner_and_attributes(path, &old, &file);
            }
            if !cfg!(target_os = "linux") {
                file.sync_all()?;
            }
            file
        }
    };
    if let Some(modified) = modified {
        file.set_modified(modified)?;
    }
    std::cfg_select! {
        unix => { file.set_permissions(std::os::unix::fs::PermissionsExt::from_mode(mode)) }
        _ => {
            let _ = path;
            let mut permissions = file.metadata()?.permissions();
            permissions.set_readonly(mode & 0o200 == 0);
            file.set_permissions(permissions)
        }
    }
}

/// Makes the files that were restored on a folder's file system outlast a power cut.
pub fn flush(folder: &Path) -> io::Result<()> {
    // One call for them all is far quicker than one for each, which other systems have had already.
    #[cfg(target_os = "linux")]
    rustix::fs::syncfs(File::open(folder)?)?;
    let _ = folder;
    Ok(())
}
