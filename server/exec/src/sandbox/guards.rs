//! Whether a running sandbox's mounts are still right. They go wrong in two ways:
//!
//! - The kernel drops a mount that hides or protects a file if the name is deleted outside, or on a network drive is found missing
//!   for a moment, although the same file may then be back.
//! - A drive that is mounted in the workspace later may not appear inside, and then commands write to the folder beneath it.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};

use crate::Mounts;

/// What is needed to check one sandbox's mounts, and to look into it. Only Linux has such sandboxes.
#[cfg_attr(not(target_os = "linux"), allow(dead_code))]
pub(crate) struct Guards {
    /// The sandbox's `/`.
    root: File,
    /// Its mount namespace, unless it shares the machine's.
    namespace: Option<File>,
    /// Whether it has been given mounts that a new sandbox would not have, or has been halted.
    is_outdated: AtomicBool,
    /// The mounts that hide and protect files, from its root.
    paths: Vec<PathBuf>,
    /// The machine's folders that it shows, such as the workspace.
    shown: Vec<PathBuf>,
    /// The machine's own mounts, from just before it started.
    host_mounts: Mounts,
}

impl Guards {
    /// Those of a sandbox that has just started. A kernel before 5.8 does not tell mounts from files, so no loss is found there.
    /// Blocks.
    #[cfg(target_os = "linux")]
    pub(crate) fn new(
        channel: &std::os::unix::net::UnixStream,
        setup: &super::Setup,
        host_mounts: Mounts,
    ) -> std::io::Result<Self> {
        let root = File::from(crate::network::inside::root_of(channel)?);
        let namespace = File::from(crate::network::inside::mounts_of(channel)?);
        let profile = &setup.profile;
        let mut paths = Vec::new();
        for (entry, _) in &setup.mounts {
            if let Ok(path) = profile.inside(&entry.path).strip_prefix("/")
                && is_mount(&root, path)
            {
                paths.push(path.to_owned());
            }
        }
        let shown = profile.writable.iter().chain(&profile.readable).map(|entry| entry.path.clone());
        let namespace = Some(namespace);
        Ok(Self { root, namespace, is_outdated: false.into(), paths, shown: shown.collect(), host_mounts })
    }

    /// Those of a sandbox that has no mounts of its own.
    #[cfg(target_os = "linux")]
    pub(crate) fn without_mounts() -> std::io::Result<Self> {
        Ok(Self {
            root: File::open("/")?,
            namespace: None,
            is_outdated: false.into(),
            paths: Vec::new(),
            shown: Vec::new(),
            host_mounts: Mounts::now(),
        })
    }

    #[cfg(target_os = "linux")]
    pub(crate) fn root(&self) -> &File {
        &self.root
    }

    #[cfg(target_os = "linux")]
    pub(crate) fn namespace(&self) -> Option<&File> {
        self.namespace.as_ref()
    }

    /// Has the next command get a new sandbox.
    #[cfg(target_os = "linux")]
    pub(crate) fn outdate(&self) {
        self.is_outdated.store(true, Ordering::Relaxed);
    }

    /// Blocks.
    pub(crate) fn are_current(&self) -> bool {
        let is_shown = |point: &PathBuf| {
            self.shown.iter().any(|folder| point.starts_with(folder) || folder.starts_with(point))
        };
        !self.is_outdated.load(Ordering::Relaxed)
            && self.paths.iter().all(|path| is_mount(&self.root, path))
            && !Mounts::now().changed_since(&self.host_mounts).iter().any(is_shown)
    }
}

#[cfg(target_os = "linux")]
fn is_mount(root: &File, path: &Path) -> bool {
    use rustix::fs::{AtFlags, StatxAttributes, StatxFlags};

    let status = rustix::fs::statx(root, path, AtFlags::SYMLINK_NOFOLLOW, StatxFlags::empty());
    status.is_ok_and(|it| it.stx_attributes.contains(StatxAttributes::MOUNT_ROOT))
}

#[cfg(not(target_os = "linux"))]
fn is_mount(_root: &File, _path: &Path) -> bool {
    false
}
