//! Files that a halted command may have copied a secret to, and that were left where they are. Each counts as a credential file
//! for as long as it is the same file, or has the same contents. Everything here blocks.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use coderd_exec::os;
use serde::{Deserialize, Serialize};

/// One line of the list.
#[derive(Serialize, Deserialize)]
struct Listed {
    path: PathBuf,
    /// A later file at the same path has another. It is `None` on a drive that does not keep it.
    born: Option<std::time::SystemTime>,
    /// Of its contents, which `coder redo` puts in a new file. It is `None` if the file is too large.
    hash: Option<String>,
}

impl Listed {
    fn at(path: &Path) -> io::Result<Self> {
        Ok(Self { path: path.to_owned(), born: path.symlink_metadata()?.created().ok(), hash: hash_at(path) })
    }

    fn still_holds(&self) -> bool {
        let Ok(metadata) = self.path.symlink_metadata() else { return false };
        metadata.created().ok() == self.born || (self.hash.is_some() && hash_at(&self.path) == self.hash)
    }
}

fn hash_at(path: &Path) -> Option<String> {
    Some(coderd_workspace::hash(&coderd_workspace::load(path).ok()?))
}

/// The list, in the folder for withheld files.
pub(crate) fn list_in(folder: &Path) -> PathBuf {
    folder.join("left-in-place.jsonl")
}

/// Adds a file to the list.
pub(crate) fn add(folder: &Path, path: &Path) -> io::Result<()> {
    let line = serde_json::to_string(&Listed::at(path)?)? + "\n";
    os::private_dir(folder)?;
    let mut list = std::fs::File::options().append(true).create(true).open(list_in(folder))?;
    list.write_all(line.as_bytes())?;
    list.sync_all()
}

/// The listed files under some roots.
pub(crate) struct Withheld {
    /// Those that count as credential files now.
    pub(crate) hidden: Vec<PathBuf>,
    /// The others, which may come back.
    pub(crate) replaced: Vec<PathBuf>,
}

impl Withheld {
    pub(crate) fn under(folder: &Path, roots: &[String]) -> Self {
        let text = std::fs::read_to_string(list_in(folder)).unwrap_or_default();
        let listed = text.lines().filter_map(|line| serde_json::from_str::<Listed>(line).ok());
        let in_roots = listed.filter(|it| roots.iter().any(|root| it.path.starts_with(root)));
        let (hidden, replaced): (Vec<_>, Vec<_>) = in_roots.partition(Listed::still_holds);
        let paths = |files: Vec<Listed>| files.into_iter().map(|it| it.path).collect();
        Self { hidden: paths(hidden), replaced: paths(replaced) }
    }
}
