//! A session's one way to files and processes.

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
    /// A folder that searches never enter: the daemon's state.
    pub hidden: PathBuf,
}

impl Backend {
    pub(crate) fn resolve(&self, path: &Path) -> io::Result<PathBuf> {
        coderd_workspace::resolve(path)
    }

    pub(crate) fn is_dir(&self, path: &Path) -> bool {
        path.is_dir()
    }

    /// The name of each entry of a folder, with `/` after those of folders.
    pub(crate) fn list(&self, path: &Path) -> io::Result<Vec<String>> {
        let name = |entry: std::fs::DirEntry| {
            format!("{}{}", entry.file_name().to_string_lossy(), if entry.path().is_dir() { "/" } else { "" })
        };
        path.read_dir()?.map(|entry| entry.map(name)).collect()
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
