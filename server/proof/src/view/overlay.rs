//! The upper layer of an overlay, before it is mounted.

use std::io;
use std::path::{Path, PathBuf};

use rustix::fs::{CWD, FileType, Mode, mknodat};

/// Makes a layer that hides some of the workspace's paths.
pub(super) fn begin(root: &Path, upper: &Path, removed: &[PathBuf]) -> io::Result<()> {
    super::make_folder(root, upper)?;
    for path in removed {
        mark_deleted(&super::make_folders(root, upper, path)?)?;
    }
    Ok(())
}

/// The kernel takes a device with the number 0 for a deleted entry, and lets anyone make one.
pub(super) fn mark_deleted(path: &Path) -> io::Result<()> {
    Ok(mknodat(CWD, path, FileType::CharacterDevice, Mode::empty(), 0)?)
}
