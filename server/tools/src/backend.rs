//! A session's one way to files and processes.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use coderd_exec::Shell;
use coderd_protocol::CallId;
use coderd_workspace::{Replacement, SaveError};

/// This machine's files, and the session's shell. The functions on files block.
pub struct Backend {
    /// Runs the session's commands.
    pub shell: Arc<Shell>,
    /// Where commands start when the shell's own folder has gone.
    pub start_dir: PathBuf,
    pub(crate) interpreter: tokio::sync::Mutex<Option<crate::python::Interpreter>>,
    /// The rename that a call has worked out, and has yet to be allowed.
    pub(crate) rename: Mutex<Option<(CallId, crate::lsp::Proposal)>>,
    /// The URL that was fetched last, and its text, for the rest of that.
    pub(crate) page: Mutex<Option<(String, Arc<str>)>>,
}

impl Backend {
    /// One that has kept nothing yet.
    pub fn new(shell: Arc<Shell>, start_dir: PathBuf) -> Arc<Self> {
        let (interpreter, rename, page) = Default::default();
        Arc::new(Self { shell, start_dir, interpreter, rename, page })
    }

    /// What is at a path, without following it if it is a link.
    pub(crate) fn stat(&self, path: &Path) -> io::Result<std::fs::Metadata> {
        path.symlink_metadata()
    }

    /// The permission bits of that.
    pub(crate) fn mode(&self, path: &Path) -> io::Result<u32> {
        let permissions = self.stat(path)?.permissions();
        #[cfg(unix)]
        return Ok(std::os::unix::fs::PermissionsExt::mode(&permissions) & 0o7777);
        #[cfg(not(unix))]
        Ok(if permissions.readonly() { 0o444 } else { 0o644 })
    }

    pub(crate) fn read_link(&self, path: &Path) -> io::Result<PathBuf> {
        path.read_link()
    }

    pub(crate) fn replace(&self, path: &Path, replacement: Replacement<'_>) -> io::Result<()> {
        coderd_workspace::replace_entry(path, replacement)
    }

    pub(crate) fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        coderd_workspace::rename(from, to)
    }

    pub(crate) fn resolve(&self, path: &Path) -> io::Result<PathBuf> {
        coderd_workspace::resolve(path)
    }

    pub(crate) fn is_dir(&self, path: &Path) -> bool {
        path.is_dir()
    }

    pub(crate) fn exists(&self, path: &Path) -> bool {
        path.symlink_metadata().is_ok()
    }

    /// Whether a path leads to a folder, and through no link.
    pub(crate) fn is_real_dir(&self, path: &Path) -> bool {
        path.is_dir() && !path.ancestors().any(Path::is_symlink)
    }

    /// The path of a link itself, with the folders above it resolved. `None` if it is no link.
    pub(crate) fn link_at(&self, path: &Path) -> Option<PathBuf> {
        Some(self.resolve(path.parent().filter(|_| path.is_symlink())?).ok()?.join(path.file_name()?))
    }

    /// Reading git's settings runs nothing that they name.
    pub(crate) fn git_signs_commits(&self, folder: &Path, env: &BTreeMap<String, String>) -> bool {
        let mut git = std::process::Command::new("git");
        git.arg("--git-dir").arg(coderd_workspace::find_root(folder).join(".git")).args([
            "config",
            "--bool",
            "commit.gpgsign",
        ]);
        let home = ["HOME", "XDG_CONFIG_HOME", "GIT_CONFIG_GLOBAL"]
            .into_iter()
            .filter_map(|name| Some((name, env.get(name)?)));
        coderd_exec::os::output_soon(git.current_dir("/").envs(home))
            .is_some_and(|output| output.starts_with(b"true"))
    }

    /// The name of each entry of a folder, with `/` after those of folders.
    pub(crate) fn list(&self, path: &Path) -> io::Result<Vec<String>> {
        let name = |(name, is_dir): (std::ffi::OsString, bool)| {
            format!("{}{}", name.to_string_lossy(), if is_dir { "/" } else { "" })
        };
        Ok(coderd_workspace::list(path)?.into_iter().map(name).collect())
    }

    pub(crate) fn load(&self, path: &Path) -> io::Result<Vec<u8>> {
        coderd_workspace::load(path)
    }

    pub(crate) fn save(&self, path: &Path, bytes: &[u8], expected: Option<&str>) -> Result<(), SaveError> {
        coderd_workspace::save(path, bytes, expected)
    }

    /// Cleans up after a write that a crash cut off.
    pub fn recover(&self, path: &Path) -> io::Result<()> {
        coderd_workspace::recover(path)
    }
}
