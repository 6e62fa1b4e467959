//! Hidden files that commands can see for a moment, until they are covered. Every path here is as commands see it, and `root` is
//! their `/`.

use std::collections::BTreeSet;
use std::fs::{File, Metadata};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, Mode, OFlags, ResolveFlags, StatVfsMountFlags, StatxAttributes, StatxFlags};

use super::made::Maker;
use crate::intercept::{Inquiry, Owner};
use crate::os;
use crate::sandbox::Setup;
use crate::table::{self, Table};

/// The paths that one sandbox must hide, besides those that turn up later.
pub(super) struct Exposure {
    /// What had a mount at the start.
    mounted: BTreeSet<PathBuf>,
    /// What is to be hidden if it comes to exist.
    awaited: Vec<PathBuf>,
    /// The real paths of what was hidden at the start without a mount. Landlock hides it, or else policy has allowed for it.
    known: BTreeSet<PathBuf>,
    pub(super) maker: Maker,
}

/// What was found at a path that should have been covered.
pub(super) struct Exposed {
    pub(super) path: PathBuf,
    /// It still leads there once the path is covered.
    pub(super) found: File,
    pub(super) metadata: Metadata,
}

impl Exposed {
    /// Whether there is something to read by now, as there is not in a socket or an empty folder.
    pub(super) fn has_contents(&self) -> bool {
        if self.metadata.is_dir() {
            return path_to(&self.found).read_dir().is_ok_and(|mut entries| entries.next().is_some());
        }
        self.metadata.is_file() && !self.found.metadata().is_ok_and(|it| it.len() == 0)
    }

    /// Whether a process that is no command has it open for writing. The link of such a descriptor is itself writable.
    fn has_writer_outside(&self) -> bool {
        if !self.metadata.is_file()
            || os::is_open_at(&path_to(&self.found), OFlags::empty(), true) == Some(false)
        {
            return false;
        }
        let writes = |link: PathBuf| {
            os::is_for_writing(&link) == Some(true) && link.metadata().is_ok_and(|it| self.is(&it))
        };
        Table::read().0.iter().any(|process| {
            os::descriptors_of(format!("/proc/{}", process.pid).as_ref()).any(writes)
                && process.marker().is_none()
                && !table::is_supervised(process.pid)
        })
    }

    pub(super) fn is(&self, other: &Metadata) -> bool {
        (self.metadata.dev(), self.metadata.ino()) == (other.dev(), other.ino())
    }
}

impl Exposure {
    pub(super) fn new(root: &File, Setup { profile, mounts, .. }: &Setup) -> Self {
        let hiding = mounts.iter().filter(|(_, shows_itself)| !shows_itself);
        let mut mounted: BTreeSet<_> = hiding.map(|(entry, _)| profile.inside(&entry.path)).collect();
        // A kernel that does not tell mounts from files would have each one covered again and again.
        mounted.retain(|path| exposed_at(root, path).is_none());
        let awaited = profile.awaited.iter().map(|path| profile.inside(path)).collect();
        let mut known = BTreeSet::new();
        if mounts.is_empty() {
            known.extend(profile.hidden.iter().chain(&profile.sealed).map(|entry| entry.path.clone()));
        }
        Self { mounted, awaited, known, maker: Maker::new() }
    }

    /// What must be covered. The supervisor is asked only if commands can see one of `hidden`, which they may have made.
    pub(super) fn find(
        &self,
        root: &File,
        hidden: &[PathBuf],
        supervisor: &Inquiry,
    ) -> io::Result<Vec<Exposed>> {
        let paths: BTreeSet<_> = self.mounted.iter().chain(&self.awaited).chain(hidden).collect();
        let seen =
            paths.into_iter().filter_map(|path| exposed_at(root, path)).filter(|it| !self.is_known(it));
        let (mut exposed, new): (Vec<_>, Vec<_>) = seen.partition(|it| self.mounted.contains(&it.path));
        if new.is_empty() {
            return Ok(exposed);
        }
        let owners = supervisor.owners(new.iter().map(|it| it.path.as_path()))?;
        for (file, mut owner) in new.into_iter().zip(owners) {
            if owner == Owner::Commands && Maker::of(&file).is_none() {
                owner = owner_of(&file, &file.path, supervisor)?;
                if owner == Owner::Commands {
                    self.maker.record(&file);
                }
            }
            if owner == Owner::Another {
                exposed.push(file);
            }
        }
        Ok(exposed)
    }

    fn is_known(&self, file: &Exposed) -> bool {
        !self.known.is_empty()
            && path_to(&file.found).read_link().is_ok_and(|real| self.known.contains(&real))
    }
}

/// Whose a file is that a supervisor's commands see at `path`.
pub(super) fn owner_of(file: &Exposed, path: &Path, supervisor: &Inquiry) -> io::Result<Owner> {
    let ask = || Ok(supervisor.owners([path])?.pop().unwrap_or(Owner::Another));
    match ask()? {
        // The supervisor learns of a person's save only when that ends, which may be during the search for a writer.
        Owner::Commands if file.has_writer_outside() => Ok(Owner::Another),
        Owner::Commands => ask(),
        owner => Ok(owner),
    }
}

/// `None` if there is nothing to see at a path. A file that a person has mounted there is exposed, unless it is read-only like
/// the sandbox's own stand-ins.
pub(super) fn exposed_at(root: &File, path: &Path) -> Option<Exposed> {
    let flags = OFlags::PATH | OFlags::CLOEXEC;
    let found =
        File::from(rustix::fs::openat2(root, path, flags, Mode::empty(), ResolveFlags::IN_ROOT).ok()?);
    let status = rustix::fs::statx(&found, "", AtFlags::EMPTY_PATH, StatxFlags::empty()).ok()?;
    let is_read_only =
        || rustix::fs::fstatvfs(&found).is_ok_and(|it| it.f_flag.contains(StatVfsMountFlags::RDONLY));
    if status.stx_attributes.contains(StatxAttributes::MOUNT_ROOT) && is_read_only() {
        return None;
    }
    let metadata = found.metadata().ok().filter(|it| !it.file_type().is_char_device())?;
    Some(Exposed { path: path.to_owned(), found, metadata })
}

/// Whether a process in the sandbox has a file open, or mapped into its memory.
pub(super) fn is_held_open(root: &File, exposed: &Exposed) -> bool {
    let is_it = |path: &Path| path.metadata().is_ok_and(|it| exposed.is(&it));
    let inode = exposed.metadata.ino().to_string();
    let name = exposed.path.file_name().unwrap_or_default().to_string_lossy();
    // Some file systems give a map another device number than its file.
    let is_its_map = |line: &str| line.split_whitespace().nth(4) == Some(&inode) && line.contains(&*name);
    let processes = path_to(root).join("proc").read_dir().into_iter().flatten().flatten();
    processes.filter(|it| it.file_type().is_ok_and(|kind| kind.is_dir())).any(|process| {
        let maps = || std::fs::read(process.path().join("maps")).unwrap_or_default();
        os::descriptors_of(&process.path()).any(|link| is_it(&link))
            || String::from_utf8_lossy(&maps()).lines().any(is_its_map)
    })
}

/// A path by which the daemon reaches something that it has open.
pub(super) fn path_to(file: &File) -> PathBuf {
    format!("/proc/self/fd/{}", file.as_raw_fd()).into()
}
