//! A session's one way to files and processes.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use coderd_exec::{Launcher, Shell};
use coderd_protocol::CallId;
use coderd_protocol::event::FileKind;
use coderd_workspace::{Replacement, SaveError};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::remote::{Bytes, Op, Remote};

/// The session's files and its shell. The functions on files block.
pub struct Machine {
    /// Runs the session's commands.
    pub shell: Arc<Shell>,
    /// Where commands start when the shell's own folder has gone.
    pub start_dir: PathBuf,
    pub(crate) interpreter: tokio::sync::Mutex<Option<crate::python::Interpreter>>,
    /// The rename that a call has worked out, and has yet to be allowed.
    pub(crate) rename: Mutex<Option<(CallId, crate::lsp::Proposal)>>,
    /// The URL that was fetched last, and its text, for the rest of that.
    pub(crate) page: Mutex<Option<(String, Arc<str>)>>,
    /// What is kept of the commands that have gone on as jobs.
    pub(crate) jobs: Mutex<BTreeMap<u64, crate::jobs::Started>>,
    /// The notebooks whose cells have been given new numbers, each with the reply and the call that did it.
    pub(crate) renumbered: Mutex<BTreeMap<PathBuf, (usize, CallId)>>,
    remote: Mutex<Option<Arc<Remote>>>,
}

impl Machine {
    /// A machine that uses local files, and has no interpreter running.
    pub fn new(shell: Arc<Shell>, start_dir: PathBuf) -> Arc<Self> {
        Arc::new(Self {
            shell,
            start_dir,
            interpreter: Default::default(),
            rename: Mutex::default(),
            page: Mutex::default(),
            jobs: Mutex::default(),
            renumbered: Mutex::default(),
            remote: Mutex::default(),
        })
    }

    /// From now on the files are those of the place that a launcher leads to or, with none, this machine's.
    pub fn reach(&self, launcher: Option<Launcher>, folder: PathBuf) {
        let mut remote = self.remote.lock();
        if remote.as_ref().map(|it| &it.launcher) != launcher.as_ref() {
            *remote = launcher.map(|it| Arc::new(Remote::new(it, folder)));
        }
    }

    pub(crate) fn remote(&self) -> Option<Arc<Remote>> {
        self.remote.lock().clone()
    }

    fn either<T: DeserializeOwned>(
        &self,
        path: &Path,
        op: Op,
        here: impl FnOnce(&Path) -> io::Result<T>,
    ) -> io::Result<T> {
        self.remote().map_or_else(|| here(path), |remote| remote.ask(path, op))
    }

    /// What is at a path, without following it if it is a link.
    pub(crate) fn stat(&self, path: &Path) -> io::Result<Stat> {
        self.either(path, Op::Stat, Stat::of)
    }

    /// The permission bits of that.
    pub(crate) fn mode(&self, path: &Path) -> io::Result<u32> {
        self.stat(path).map(|it| it.mode)
    }

    pub(crate) fn read_link(&self, path: &Path) -> io::Result<PathBuf> {
        self.either(path, Op::ReadLink, Path::read_link)
    }

    pub(crate) fn replace(&self, path: &Path, replacement: Replacement<'_>) -> io::Result<()> {
        match self.remote() {
            Some(remote) => remote.ask(path, replacement.into()),
            None => coderd_workspace::replace_entry(path, replacement),
        }
    }

    pub(crate) fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        self.either(from, Op::Rename(to.to_owned()), |from| coderd_workspace::rename(from, to))
    }

    pub(crate) fn resolve(&self, path: &Path) -> io::Result<PathBuf> {
        self.either(path, Op::Resolve, coderd_workspace::resolve)
    }

    pub(crate) fn is_dir(&self, path: &Path) -> bool {
        self.either(path, Op::IsDir, |it| Ok(it.is_dir())).unwrap_or(false)
    }

    pub(crate) fn exists(&self, path: &Path) -> bool {
        self.stat(path).is_ok()
    }

    fn is_link(&self, path: &Path) -> bool {
        self.stat(path).is_ok_and(|it| it.kind == FileKind::Link)
    }

    /// Whether a path leads to a folder, and through no link.
    pub(crate) fn is_real_dir(&self, path: &Path) -> bool {
        self.is_dir(path) && !path.ancestors().any(|it| self.is_link(it))
    }

    /// The path of a link itself, with the folders above it resolved. `None` if it is no link.
    pub(crate) fn link_at(&self, path: &Path) -> Option<PathBuf> {
        let folder = path.parent()?;
        if !self.is_link(path) {
            return None;
        }
        Some(self.resolve(folder).ok()?.join(path.file_name()?))
    }

    pub(crate) fn git_signs_commits(&self, folder: &Path, env: &BTreeMap<String, String>) -> bool {
        let git = coderd_workspace::git::Git::at(folder, env).within(std::time::Duration::from_secs(2));
        git.run(&["config", "--bool", "commit.gpgsign"]).is_ok_and(|output| output == "true")
    }

    pub(crate) fn list(&self, path: &Path) -> io::Result<Vec<String>> {
        self.either(path, Op::List, names_in)
    }

    pub(crate) fn load(&self, path: &Path) -> io::Result<Vec<u8>> {
        self.either(path, Op::Load, |it| coderd_workspace::load(it).map(Bytes)).map(|it| it.0)
    }

    pub(crate) fn save(&self, path: &Path, bytes: &[u8], expected: Option<&str>) -> Result<(), SaveError> {
        let Some(remote) = self.remote() else {
            return coderd_workspace::save(path, bytes, expected);
        };
        let is_saved: bool = remote.ask(path, Op::Save(Bytes(bytes.into()), expected.map(str::to_owned)))?;
        is_saved.then_some(()).ok_or(SaveError::Changed)
    }

    /// Cleans up after a write that a crash cut off.
    pub fn recover(&self, path: &Path) -> io::Result<()> {
        coderd_workspace::recover(path)
    }
}

/// What is at a path.
#[derive(Serialize, Deserialize)]
pub(crate) struct Stat {
    /// `Unknown` for a device, socket or pipe.
    pub(crate) kind: FileKind,
    pub(crate) bytes: u64,
    pub(crate) mode: u32,
    pub(crate) modified: SystemTime,
}

impl Stat {
    pub(crate) fn of(path: &Path) -> io::Result<Self> {
        let it = path.symlink_metadata()?;
        let kinds = [
            (it.is_file(), FileKind::File),
            (it.is_dir(), FileKind::Folder),
            (it.is_symlink(), FileKind::Link),
        ];
        let kind = kinds.into_iter().find_map(|(is, kind)| is.then_some(kind)).unwrap_or(FileKind::Unknown);
        #[cfg(unix)]
        let mode = std::os::unix::fs::MetadataExt::mode(&it) & 0o7777;
        #[cfg(not(unix))]
        let mode = if it.permissions().readonly() { 0o444 } else { 0o644 };
        Ok(Self { kind, bytes: it.len(), mode, modified: it.modified()?.max(SystemTime::UNIX_EPOCH) })
    }
}

/// The name of each entry of a folder, with `/` after those of folders.
pub(crate) fn names_in(path: &Path) -> io::Result<Vec<String>> {
    let name = |(name, is_dir): (std::ffi::OsString, bool)| {
        format!("{}{}", name.to_string_lossy(), if is_dir { "/" } else { "" })
    };
    Ok(coderd_workspace::list(path)?.into_iter().map(name).collect())
}
