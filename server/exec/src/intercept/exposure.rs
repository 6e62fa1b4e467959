//! Hidden files that commands can see for a moment, until the daemon has [covered](crate::lookout) them.

use std::collections::HashMap;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use parking_lot::Mutex;
use rustix::fs::{AtFlags, CWD, StatxAttributes, StatxFlags};
use rustix::process::{Pid, Signal, kill_process};

use super::concealment::Concealment;
use crate::sandbox::Setup;

/// It is for a sandbox that has mounts and processes of its own. Every path here is as commands see it.
pub(super) struct Exposure {
    /// What had a mount at the start.
    mounted: Vec<PathBuf>,
    /// What is to be hidden if it comes to exist.
    awaited: Vec<PathBuf>,
    /// The device and inode of what was found at each path that the daemon is covering.
    found: Mutex<HashMap<PathBuf, (u64, u64)>>,
}

impl Exposure {
    pub(super) fn new(Setup { profile, mounts, .. }: &Setup) -> Self {
        let hiding = mounts.iter().filter(|(_, shows_itself)| !shows_itself);
        let mut mounted: Vec<_> = hiding.map(|(entry, _)| profile.inside(&entry.path)).collect();
        // A kernel that does not tell mounts from files would have each one covered again and again.
        mounted.retain(|path| is_covered(path));
        let awaited = profile.awaited.iter().map(|path| profile.inside(path)).collect();
        Self { mounted, awaited, found: Mutex::default() }
    }

    /// The paths that must be covered. `hidden` are those that the daemon has found.
    pub(super) fn find(&self, hidden: &[PathBuf], concealment: &Concealment) -> Vec<PathBuf> {
        let lost = self.mounted.iter().filter(|path| !is_covered(path));
        let new = hidden
            .iter()
            .chain(&self.awaited)
            .filter(|path| !is_covered(path) && concealment.is_anothers(path));
        let exposed: HashMap<_, _> =
            lost.chain(new).filter_map(|path| Some((path.clone(), identity(path)?))).collect();
        let paths = exposed.keys().cloned().collect();
        self.found.lock().extend(exposed);
        paths
    }

    /// Kills each process that opened one of some files before it was covered, and could still read it.
    pub(super) fn kill_readers(&self, paths: &[PathBuf]) {
        let files: Vec<_> = paths.iter().filter_map(|path| self.found.lock().remove(path)).collect();
        kill_where(|process| {
            let mut descriptors = process.join("fd").read_dir().into_iter().flatten().flatten();
            descriptors.any(|descriptor| identity(&descriptor.path()).is_some_and(|it| files.contains(&it)))
        });
    }

    /// Kills every process, since a file could not be covered.
    pub(super) fn kill_all(&self) {
        kill_where(|_| true);
    }
}

/// Whether there is nothing to see at a path. A file that a person has mounted there is not covered, unless it is read-only like
/// the sandbox's own stand-ins.
fn is_covered(path: &Path) -> bool {
    let Ok(status) = rustix::fs::statx(CWD, path, AtFlags::empty(), StatxFlags::TYPE) else { return true };
    let is_device = rustix::fs::FileType::from_raw_mode(status.stx_mode.into()).is_char_device();
    let is_read_only = || {
        rustix::fs::statvfs(path).is_ok_and(|it| it.f_flag.contains(rustix::fs::StatVfsMountFlags::RDONLY))
    };
    is_device || (status.stx_attributes.contains(StatxAttributes::MOUNT_ROOT) && is_read_only())
}

fn identity(path: &Path) -> Option<(u64, u64)> {
    let metadata =
        path.metadata().ok().filter(|it| !std::os::unix::fs::FileTypeExt::is_char_device(&it.file_type()))?;
    Some((metadata.dev(), metadata.ino()))
}

/// `is_meant` is given each other process's folder in /proc.
fn kill_where(is_meant: impl Fn(&Path) -> bool) {
    for entry in Path::new("/proc").read_dir().into_iter().flatten().flatten() {
        if let Some(pid) = entry.file_name().to_str().and_then(|name| Pid::from_raw(name.parse().ok()?))
            && pid != rustix::process::getpid()
            && is_meant(&entry.path())
        {
            let _ = kill_process(pid, Signal::KILL);
        }
    }
}
