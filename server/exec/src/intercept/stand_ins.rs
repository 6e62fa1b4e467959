//! What commands get when they open a file that was hidden as their sandbox started.
//!
//! The kernel drops a mount when its file is replaced outside, and Landlock has no mounts at all. So the supervisor holds each
//! stand-in open, and hands it out itself.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};

use rustix::fs::{MemfdFlags, Mode, OFlags};

use crate::sandbox::{NOTICE, SandboxBackend, Setup, guards};

/// By the path at which commands see each. Some are folders.
pub(super) struct StandIns(HashMap<PathBuf, OwnedFd>);

impl StandIns {
    pub(super) fn hold(setup: &Setup) -> io::Result<Self> {
        let profile = &setup.profile;
        let hold = |path: &Path| rustix::fs::open(path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty());
        let mut held = HashMap::new();
        for (entry, shows_itself) in &setup.mounts {
            let path = profile.inside(&entry.path);
            if !shows_itself
                && (!entry.is_dir || profile.stand_ins.contains_key(&entry.path))
                && let Ok(file) = hold(&path)
                && guards::is_mount(&file, Path::new(""))
            {
                held.insert(path, file);
            }
        }
        if let SandboxBackend::Landlock(_) = profile.backend {
            for entry in &profile.hidden {
                if !profile.writable.iter().any(|root| entry.path.starts_with(&root.path)) {
                    continue;
                }
                if let Some(copy) = profile.stand_ins.get(&entry.path) {
                    held.insert(entry.path.clone(), hold(copy)?);
                } else if !entry.is_dir {
                    held.insert(entry.path.clone(), notice()?);
                }
            }
        }
        Ok(Self(held))
    }

    /// Whether there is one for this very path.
    pub(super) fn has(&self, path: &Path) -> bool {
        self.0.contains_key(path)
    }

    /// Opens what stands for a path, if anything does.
    pub(super) fn open(&self, path: &Path) -> Option<OwnedFd> {
        let (top, held) = path.ancestors().find_map(|above| self.0.get_key_value(above))?;
        let mut source = PathBuf::from(format!("/proc/self/fd/{}", held.as_raw_fd()));
        source.extend(path.strip_prefix(top).ok()?);
        File::open(source).ok().map(OwnedFd::from)
    }
}

fn notice() -> io::Result<OwnedFd> {
    let mut file = File::from(rustix::fs::memfd_create("stand-in", MemfdFlags::CLOEXEC)?);
    file.write_all(NOTICE.as_bytes())?;
    Ok(file.into())
}
