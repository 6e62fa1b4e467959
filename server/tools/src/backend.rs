//! A session's one way to files and processes.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use coderd_exec::Shell;
use coderd_workspace::SaveError;

/// This machine's files, and the session's shell. The functions on files block.
pub struct Backend {
    /// Runs the session's commands.
    pub shell: Arc<Shell>,
    /// Where commands start when the shell's own folder has gone.
    pub start_dir: PathBuf,
}

impl Backend {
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
