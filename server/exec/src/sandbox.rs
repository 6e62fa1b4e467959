//! Sandboxes for a session's commands. A [`Profile`] says what they may touch. Each backend enforces as much of that as it
//! can, around the supervisor that starts them.

#[cfg(target_os = "linux")]
pub(crate) mod bubblewrap;
mod caches;
#[cfg(target_os = "linux")]
pub(crate) mod container;
pub(crate) mod guards;
mod hiding;
#[cfg(target_os = "linux")]
mod landlock;
pub(crate) mod launcher;
#[cfg(target_os = "linux")]
mod mounts;
mod notice;
mod places;
pub(crate) mod seatbelt;
#[cfg(target_os = "linux")]
mod seccomp;

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

pub use caches::Caches;
pub use hiding::{Hiding, HidingRules, NamePattern, ReadHiding};
pub use launcher::Launcher;
pub use notice::{NOTICE_START, has_notice, stand_in_text};
pub use places::{Relocation, Substitute, move_paths};
use serde::{Deserialize, Serialize};

/// A way to hold commands.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum SandboxBackend {
    /// Namespaces, with this version of Landlock on top. It is 0 if there is none.
    Bubblewrap {
        /// The `bwrap` program.
        program: PathBuf,
        /// From 9 on, it keeps commands from every socket outside.
        landlock: u8,
    },
    /// This version of Landlock, and seccomp.
    Landlock(u8),
    /// macOS's `sandbox-exec`.
    Seatbelt,
    /// A job object, which holds processes alone.
    Job,
    /// A container that Podman or Docker runs.
    Container(Box<Container>),
    /// Wherever a launcher leads. Nothing is enforced there.
    Launched(Box<Launcher>),
}

/// How to start a container.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Container {
    /// Podman or Docker, and further options for its `run`.
    pub engine: Launcher,
    /// The image that the container runs.
    pub image: String,
}

impl SandboxBackend {
    /// The kernel's version of Landlock, or 0.
    pub fn landlock_version() -> u8 {
        #[cfg(target_os = "linux")]
        return landlock::version();
        #[cfg(not(target_os = "linux"))]
        0
    }

    /// Whether commands have a loopback of their own.
    pub fn has_own_network(&self) -> bool {
        matches!(self, Self::Bubblewrap { .. } | Self::Container(_))
    }

    /// Whether commands can be stopped before each change to a file. Blocks the first time.
    pub fn can_intercept(&self) -> bool {
        matches!(self, Self::Bubblewrap { .. } | Self::Landlock(_)) && crate::intercept::is_available()
    }

    /// Whether its supervisor can stop them so, although perhaps not for undo. Blocks the first time.
    pub fn can_refuse_changes(&self) -> bool {
        self.can_intercept() || (matches!(self, Self::Container(_)) && crate::intercept::is_available())
    }

    /// Whether their connections go through the proxy.
    pub fn has_proxy(&self) -> bool {
        !matches!(self, Self::Job | Self::Launched(_))
    }

    /// The program that leads to them, if they have other programs and variables than this machine's.
    pub fn launcher(&self) -> Option<&Launcher> {
        match self {
            Self::Container(container) => Some(&container.engine),
            Self::Launched(launcher) => Some(launcher),
            _ => None,
        }
    }
}

/// A file or folder as it is now. A mount is lost when its file is replaced, so another file is another entry.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Entry {
    /// Its path, with links resolved.
    pub path: PathBuf,
    /// When the file was created, which tells it from another that has replaced it.
    pub born: Option<SystemTime>,
    /// Whether it is a folder.
    pub is_dir: bool,
    /// The size of its stand-in, if that matters.
    pub size: Option<u64>,
    /// Whether git must never trust its index about that stand-in, since the file has changes.
    pub is_doubted: bool,
    inode: u64,
}

impl Entry {
    /// `None` if there is nothing there, or if the path has come to lead through a link. Blocks.
    pub fn at(path: &Path) -> Option<Self> {
        let metadata = path.symlink_metadata().ok()?;
        if !is_free_of_links(path) {
            return None;
        }
        #[cfg(unix)]
        let inode = std::os::unix::fs::MetadataExt::ino(&metadata);
        #[cfg(not(unix))]
        let inode = 0;
        let born = match metadata.created() {
            Err(_) if metadata.is_file() => metadata.modified().ok(),
            created => created.ok(),
        };
        Some(Self {
            path: path.to_owned(),
            born,
            is_dir: metadata.is_dir(),
            size: None,
            is_doubted: false,
            inode,
        })
    }

    /// Its number on its drive. It is 0 on Windows.
    pub fn inode(&self) -> u64 {
        self.inode
    }
}

/// It is asked of some fifty paths before each command, so on Linux it takes one system call and not one for each folder.
fn is_free_of_links(path: &Path) -> bool {
    #[cfg(target_os = "linux")]
    {
        use rustix::fs::{CWD, Mode, OFlags, ResolveFlags, openat2};
        let is_plain = path.is_absolute() && path.iter().all(|part| part != "..");
        if is_plain
            && openat2(CWD, path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty(), ResolveFlags::NO_SYMLINKS)
                .is_ok()
        {
            return true;
        }
    }
    !cfg!(unix) || path.canonicalize().is_ok_and(|real| real == path)
}

/// A path that commands are stopped from changing, one system call at a time. It need not exist.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Guarded {
    /// The file or folder.
    pub path: PathBuf,
    /// Whether git may bring it to what a commit has.
    pub git_may_update: bool,
}

/// What commands may touch. All else is readable and not writable. When it changes, the sandbox is renewed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Profile {
    /// The backend that enforces the profile.
    pub backend: SandboxBackend,
    /// What may be written, beside `temp` and the caches.
    pub writable: Vec<Entry>,
    /// What may be read, although it is under something hidden.
    pub readable: Vec<Entry>,
    /// What may not be written, although it is under something writable.
    pub protected: Vec<Entry>,
    /// Protected paths that a mount can't protect. The backend must be one that can intercept system calls.
    pub guarded: Vec<Guarded>,
    /// The links in a hidden folder that lead to something readable, each with what it says.
    pub links: BTreeMap<PathBuf, PathBuf>,
    /// What is shown in the place of some hidden files and folders, instead of a notice or nothing.
    pub stand_ins: BTreeMap<PathBuf, PathBuf>,
    /// What is shown in the place of some other paths.
    pub substitutes: BTreeMap<PathBuf, Substitute>,
    /// Present if the workspace is a worktree that is shown at its project's path. Every other path here is the real one.
    pub relocation: Option<Relocation>,
    /// The git folder of a worktree in which git can make no branch.
    pub without_branches: Option<PathBuf>,
    /// Whether commands may make files of their own in the machine's /tmp. It is for Landlock and Seatbelt, which can't give them another.
    pub shares_tmp: bool,
    /// What may not be read, where the backend can see to that.
    pub hidden: Vec<Entry>,
    /// What may not be read, even if that costs the right to create files beside it.
    pub sealed: Vec<Entry>,
    /// What else may not be read, if it appears.
    pub hiding: Option<Hiding>,
    /// The likeliest such files, which are looked for even where no watch tells of them. Seatbelt refuses them by their paths.
    pub awaited: Vec<PathBuf>,
    /// Whether a [`crate::Lookout`] watches for such files, which needs Linux and `hiding`.
    pub has_lookout: bool,
    /// Sockets outside that may be connected to.
    pub sockets: Vec<Entry>,
    /// Ports of the machine's loopback that may be connected to.
    pub ports: BTreeSet<u16>,
    /// The session's temporary folder.
    pub temp: PathBuf,
    /// A folder that commands can't write, for the stand-ins of hidden files.
    pub private: PathBuf,
    /// The package caches.
    pub caches: Option<Caches>,
    /// The most processes of one command.
    pub max_processes: u32,
    /// The most memory of one command, in MiB.
    pub max_memory: Option<u32>,
    /// The most that `temp` may hold, in MiB.
    pub max_temp: u32,
}

impl Profile {
    /// A profile in which only `temp` is writable.
    pub fn bare(backend: SandboxBackend, temp: PathBuf, private: PathBuf) -> Self {
        Self {
            backend,
            writable: Default::default(),
            readable: Default::default(),
            protected: Default::default(),
            guarded: Vec::new(),
            links: BTreeMap::new(),
            stand_ins: BTreeMap::new(),
            substitutes: BTreeMap::new(),
            relocation: None,
            without_branches: None,
            shares_tmp: false,
            hidden: Default::default(),
            sealed: Default::default(),
            hiding: None,
            awaited: Vec::new(),
            has_lookout: false,
            sockets: Default::default(),
            ports: Default::default(),
            temp,
            private,
            caches: None,
            max_processes: u32::MAX,
            max_memory: None,
            max_temp: u32::MAX,
        }
    }

    /// Where commands see a path.
    pub fn inside(&self, path: &Path) -> PathBuf {
        self.relocation.as_ref().map_or_else(|| path.to_owned(), |it| it.inside(path))
    }

    /// Where a path that commands see really is.
    pub fn outside(&self, path: &Path) -> PathBuf {
        self.relocation.as_ref().map_or_else(|| path.to_owned(), |it| it.outside(path))
    }

    /// Whether commands are kept from reading a path.
    pub fn hides(&self, path: &Path) -> bool {
        let depth = |entries: &mut dyn Iterator<Item = &Entry>| {
            entries.filter(|entry| path.starts_with(&entry.path)).map(|entry| entry.path.iter().count()).max()
        };
        let hidden = depth(&mut self.hidden.iter().chain(&self.sealed));
        let is_own = self.caches.as_ref().is_some_and(|caches| path.starts_with(caches.writable()))
            || path.starts_with(&self.temp);
        hidden.is_some() && !is_own && hidden >= depth(&mut self.readable.iter().chain(&self.writable))
    }

    /// Stops hiding a path.
    pub fn reveal(&mut self, path: &Path) {
        self.hidden.retain(|entry| entry.path != path);
        self.sealed.retain(|entry| entry.path != path);
        self.awaited.retain(|awaited| awaited != path);
        if let Some(hiding) = &mut self.hiding {
            hiding.exceptions.push(path.to_owned());
        }
    }

    /// The temporary folder, and that of the caches.
    pub fn own_folders(&self) -> impl Iterator<Item = PathBuf> {
        [self.temp.clone()].into_iter().chain(self.caches.as_ref().map(Caches::writable))
    }

    /// Every folder that commands may write, by its path outside.
    pub(crate) fn writable_paths(&self) -> Vec<PathBuf> {
        self.writable.iter().map(|entry| entry.path.clone()).chain(self.own_folders()).collect()
    }
}

/// What a supervisor is told before any order, and does to itself before it starts a command.
#[derive(Serialize, Deserialize)]
pub(crate) struct Setup {
    pub(crate) profile: Profile,
    /// Whether commands can be stopped before each change.
    pub(crate) can_intercept: bool,
    /// The port of the proxy, where commands share the machine's loopback.
    pub(crate) proxy: u16,
    /// The ports that they may listen on there.
    pub(crate) exposed: BTreeSet<u16>,
    /// Mounts that must be in place, each with whether it shows the file itself rather than a stand-in.
    pub(crate) mounts: Vec<(Entry, bool)>,
    /// Further places in which commands may make sockets.
    pub(crate) overlays: Vec<PathBuf>,
}

impl Setup {
    /// Enters the sandbox, and gives the words that go before each command.
    pub(crate) fn enter(&self) -> io::Result<Vec<String>> {
        match &self.profile.backend {
            #[cfg(target_os = "linux")]
            backend @ (SandboxBackend::Bubblewrap { .. } | SandboxBackend::Landlock(_)) => {
                mounts::verify(self)?;
                crate::os::give_up_privileges(self.profile.max_processes)?;
                landlock::restrict(self)?;
                seccomp::restrict(backend).map(|()| Vec::new())
            }
            #[cfg(target_os = "linux")]
            backend @ SandboxBackend::Container(_) => {
                mounts::verify(self)?;
                crate::os::give_up_privileges(self.profile.max_processes)?;
                seccomp::restrict(backend).map(|()| Vec::new())
            }
            SandboxBackend::Launched(_) => Ok(Vec::new()),
            SandboxBackend::Seatbelt if cfg!(target_os = "macos") => {
                let policy = seatbelt::policy(self, &seatbelt::Neighbours::find(&self.profile));
                let words = ["/usr/bin/sandbox-exec".to_owned(), "-p".to_owned(), policy];
                let tried =
                    std::process::Command::new(&words[0]).args(&words[1..]).arg("/usr/bin/true").output()?;
                if tried.status.success() {
                    Ok(words.into())
                } else {
                    Err(io::Error::other(String::from_utf8_lossy(&tried.stderr)))
                }
            }
            SandboxBackend::Job if cfg!(windows) => Ok(Vec::new()),
            _ => Err(io::Error::other("it does not exist on this system")),
        }
    }
}
