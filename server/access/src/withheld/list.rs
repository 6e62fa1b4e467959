//! The list of withheld files, as it is stored. Lines are only ever added, and the last for a path is the one that holds.
//! Everything here blocks.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use coderd_exec::{Entry, os};
use serde::{Deserialize, Serialize};

use super::marks::Marks;

/// One line of the list.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Listed {
    pub(super) path: PathBuf,
    /// It is `None` once that very file has been given its committed contents.
    pub(super) identity: Option<Identity>,
    /// Of its contents at the halt. They are `None` until the halt is over.
    pub(super) marks: Option<Marks>,
    /// When those contents were written.
    pub(super) written: SystemTime,
    /// When it was found to be no longer at its path.
    pub(super) left: Option<SystemTime>,
    /// Whether it has been gone for so long that it is forgotten.
    pub(super) is_given_up: bool,
}

/// What tells a file under another name.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Identity {
    inode: u64,
    /// A later file with the same inode has another. On a drive that does not keep it, it is the time of the last write.
    born: Option<SystemTime>,
}

impl Identity {
    pub(super) fn at(path: &Path) -> Option<Self> {
        Entry::at(path).map(|entry| Self { inode: entry.inode(), born: entry.born })
    }
}

impl Listed {
    /// Whether this very file is at a path.
    pub(super) fn is_at(&self, path: &Path) -> bool {
        self.identity.is_some() && Identity::at(path) == self.identity
    }

    /// The same, as the file that is at a path now.
    pub(super) fn moved_to(&self, path: &Path) -> Self {
        Self { path: path.to_owned(), identity: Identity::at(path), left: None, ..self.clone() }
    }

    pub(super) fn append_to(&self, folder: &Path) -> io::Result<()> {
        let line = serde_json::to_string(self)? + "\n";
        os::private_dir(folder)?;
        let mut list = std::fs::File::options().append(true).create(true).open(list_in(folder))?;
        list.write_all(line.as_bytes())?;
        list.sync_all()
    }
}

/// The list, in the folder for withheld files.
pub(crate) fn list_in(folder: &Path) -> PathBuf {
    folder.join("left-in-place.jsonl")
}

/// The lines that hold.
pub(super) fn read(folder: &Path) -> Vec<Listed> {
    let text = std::fs::read_to_string(list_in(folder)).unwrap_or_default();
    let listed = text.lines().filter_map(|line| serde_json::from_str::<Listed>(line).ok());
    let latest: BTreeMap<PathBuf, Listed> = listed.map(|it| (it.path.clone(), it)).collect();
    latest.into_values().filter(|file| !file.is_given_up).collect()
}
