//! Whether a running sandbox still has the mounts that hide and protect files. The kernel drops a mount whose name is deleted
//! outside, or on a network drive is found missing for a moment, although the same file may then be back.

use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, StatxAttributes, StatxFlags};

use super::Setup;

pub(crate) struct Guards {
    /// The sandbox's `/`.
    root: OwnedFd,
    /// From that.
    paths: Vec<PathBuf>,
}

impl Guards {
    /// Those of a sandbox that has just started. A kernel before 5.8 does not tell mounts from files, and has none. Blocks.
    pub(crate) fn new(root: OwnedFd, setup: &Setup) -> Self {
        let mut paths = Vec::new();
        for (entry, _) in &setup.mounts {
            if let Ok(path) = setup.profile.inside(&entry.path).strip_prefix("/")
                && is_mount(&root, path)
            {
                paths.push(path.to_owned());
            }
        }
        Self { root, paths }
    }

    /// Blocks.
    pub(crate) fn are_in_place(&self) -> bool {
        self.paths.iter().all(|path| is_mount(&self.root, path))
    }
}

fn is_mount(root: &OwnedFd, path: &Path) -> bool {
    let status = rustix::fs::statx(root, path, AtFlags::SYMLINK_NOFOLLOW, StatxFlags::empty());
    status.is_ok_and(|it| it.stx_attributes.contains(StatxAttributes::MOUNT_ROOT))
}
