//! Keeping the model from files that a halted command may have copied a secret to. None is deleted, since the reader may have been
//! somebody else. Everything here blocks.

use std::fs::{File, Metadata};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use rustix::fs::{Mode, OFlags, ResolveFlags};

use super::Lookout;
use super::exposure::path_to;
use crate::os::has_changed_since;

/// The withholding of one halt.
pub(super) struct Withholding<'a> {
    /// The sandbox's `/`.
    root: &'a File,
    lookout: &'a dyn Lookout,
    /// A file that has not changed since this time is left alone.
    since: SystemTime,
    /// Where files are moved to.
    folder: PathBuf,
    /// The workspace's own files stay where they are, since a database may need even the newest.
    hidden: Vec<String>,
    moved: usize,
    failure: Option<io::Error>,
}

impl<'a> Withholding<'a> {
    pub(super) fn new(root: &'a File, lookout: &'a dyn Lookout, since: SystemTime) -> Self {
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        let folder = lookout.withheld_folder().join(now.as_micros().to_string());
        Self { root, lookout, since, folder, hidden: Vec::new(), moved: 0, failure: None }
    }

    /// Withholds a file if it has changed. `path` is as commands see it, and `real` is where it is if it is the workspace's.
    pub(super) fn take(&mut self, path: &Path, real: &Path) {
        if let Err(error) = self.try_take(path, real)
            && error.kind() != io::ErrorKind::NotFound
        {
            self.failure = Some(error);
        }
    }

    /// Sentences that say what was done. They name no file that was moved. A command can make one in those places without a check, so its
    /// name could be the secret.
    pub(super) fn describe(&self) -> String {
        let mut words = String::new();
        if !self.hidden.is_empty() {
            let names = self.hidden.join(", ");
            words +=
                &format!(" Commands were writing to these, which now count as credential files: {names}.");
        }
        if self.moved > 0 {
            let what = if self.moved == 1 {
                "1 temporary or built file was".to_owned()
            } else {
                format!("{} temporary or built files were", self.moved)
            };
            words += &format!(" {what} moved to {}.", self.folder.display());
        }
        if let Some(error) = &self.failure {
            words += &format!(" A file that may have the secret in it could not be withheld ({error}).");
        }
        words
    }

    fn try_take(&mut self, path: &Path, real: &Path) -> io::Result<()> {
        let (Some(parent), Some(name)) = (path.parent(), path.file_name()) else { return Ok(()) };
        let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
        let resolve = ResolveFlags::IN_ROOT | ResolveFlags::NO_SYMLINKS;
        let Ok(parent) =
            rustix::fs::openat2(self.root, parent, flags, Mode::empty(), resolve).map(File::from)
        else {
            return Ok(());
        };
        let source = path_to(&parent).join(name);
        let metadata = source.symlink_metadata()?;
        if !has_changed_since(&metadata, self.since) {
            return Ok(());
        }
        let is_real =
            real.symlink_metadata().is_ok_and(|it| (it.dev(), it.ino()) == (metadata.dev(), metadata.ino()));
        if is_real && metadata.is_file() && metadata.len() == 0 {
            return Ok(());
        }
        if metadata.is_file() && is_real && self.lookout.hide_in_place(real) {
            self.hidden.push(real.display().to_string());
        } else if metadata.is_file() || metadata.is_symlink() {
            move_out(&source, &metadata, &self.folder.join(path.strip_prefix("/").unwrap_or(path)))?;
            self.moved += 1;
        } else if metadata.is_dir() {
            // Its name may be the secret. One that has other files in it stays.
            let _ = std::fs::remove_dir(&source);
        }
        Ok(())
    }
}

/// A file can't be renamed from one mount to another.
fn move_out(source: &Path, metadata: &Metadata, target: &Path) -> io::Result<()> {
    crate::os::private_dir(&target.with_file_name(""))?;
    if metadata.is_symlink() {
        std::os::unix::fs::symlink(source.read_link()?, target)?;
    } else {
        let file = rustix::fs::open(source, OFlags::NOFOLLOW | OFlags::CLOEXEC, Mode::empty())?;
        let mut copy = File::create_new(target)?;
        io::copy(&mut File::from(file), &mut copy)?;
        copy.set_permissions(metadata.permissions())?;
        copy.sync_all()?;
    }
    std::fs::remove_file(source)
}
