//! Files that a halted command may have copied a secret to, and that were left where they are. Each counts as a credential file
//! until it is deleted, however it is edited or renamed. Everything here blocks.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use coderd_exec::{Entry, os};
use serde::{Deserialize, Serialize};
use walkdir::WalkDir;

use crate::hiding::is_searched;

/// One line of the list. The last for a path is the one that holds.
#[derive(Serialize, Deserialize)]
struct Listed {
    path: PathBuf,
    identity: Identity,
    /// Of its contents, which `coder redo` puts in a new file. It is `None` if the file is too large.
    hash: Option<String>,
    /// Whether the path has been found empty since.
    is_gone: bool,
}

/// What tells a file under another name.
#[derive(PartialEq, Serialize, Deserialize)]
struct Identity {
    inode: u64,
    /// A later file with the same inode has another. On a drive that does not keep it, it is the time of the last write.
    born: Option<SystemTime>,
}

impl Identity {
    fn at(path: &Path) -> Option<Self> {
        Entry::at(path).map(|entry| Self { inode: entry.inode(), born: entry.born })
    }
}

impl Listed {
    /// Where it has been moved to under some roots.
    fn new_place(&self, roots: &[PathBuf]) -> Option<PathBuf> {
        let walk =
            |root: &PathBuf| WalkDir::new(root).into_iter().filter_entry(|it| is_searched(it.path(), roots));
        let files = roots.iter().flat_map(walk).flatten().filter(|entry| entry.file_type().is_file());
        files
            .map(walkdir::DirEntry::into_path)
            .find(|path| Identity::at(path).as_ref() == Some(&self.identity))
    }

    fn append_to(&self, folder: &Path) -> io::Result<()> {
        let line = serde_json::to_string(self)? + "\n";
        os::private_dir(folder)?;
        let mut list = std::fs::File::options().append(true).create(true).open(list_in(folder))?;
        list.write_all(line.as_bytes())?;
        list.sync_all()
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
    let identity = Identity::at(path).ok_or(io::ErrorKind::NotFound)?;
    Listed { path: path.to_owned(), identity, hash: hash_at(path), is_gone: false }.append_to(folder)
}

/// The listed files under some roots.
#[derive(Default)]
pub(crate) struct Withheld {
    /// Those that count as credential files now.
    pub(crate) hidden: Vec<PathBuf>,
    /// The others, which may come back.
    pub(crate) gone: Vec<PathBuf>,
}

impl Withheld {
    /// It also brings the list up to date. If that fails, it is tried again the next time.
    pub(crate) fn under(folder: &Path, roots: &[PathBuf]) -> Self {
        let text = std::fs::read_to_string(list_in(folder)).unwrap_or_default();
        let listed = text.lines().filter_map(|line| serde_json::from_str::<Listed>(line).ok());
        let in_roots = listed.filter(|it| roots.iter().any(|root| it.path.starts_with(root)));
        let latest: BTreeMap<_, _> = in_roots.map(|it| (it.path.clone(), it)).collect();
        let mut withheld = Self::default();
        for (path, file) in latest {
            let now = Identity::at(&path);
            let is_unchanged = !file.is_gone && now.as_ref() == Some(&file.identity);
            // An editor may have moved it aside, and put a new file in its place.
            if !file.is_gone
                && !is_unchanged
                && let Some(moved) = file.new_place(roots)
                && add(folder, &moved).is_ok()
            {
                withheld.hidden.push(moved);
            }
            if now.is_some() && (!file.is_gone || (file.hash.is_some() && hash_at(&path) == file.hash)) {
                if !is_unchanged {
                    let _ = add(folder, &path);
                }
                withheld.hidden.push(path);
            } else {
                if !file.is_gone {
                    let _ = Listed { is_gone: true, ..file }.append_to(folder);
                }
                withheld.gone.push(path);
            }
        }
        withheld
    }
}

#[cfg(test)]
#[cfg(unix)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn a_file_is_withheld_through_edits_and_renames_until_it_is_deleted() {
        let (state, work) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
        let root = work.path().canonicalize().unwrap();
        let [notes, draft, moved] = ["notes", "draft", "moved"].map(|name| root.join(name));
        let hidden = || Withheld::under(state.path(), std::slice::from_ref(&root)).hidden;
        fs::write(&notes, "secret").unwrap();
        add(state.path(), &notes).unwrap();
        fs::write(&draft, "secret, and more").and_then(|()| fs::rename(&draft, &notes)).unwrap();
        assert_eq!(hidden(), [&*notes]);
        fs::rename(&notes, &moved).unwrap();
        assert_eq!([hidden(), hidden()], [[&*moved], [&*moved]]);
        fs::remove_file(&moved).unwrap();
        assert!(hidden().is_empty());
        fs::write(&notes, "other").and_then(|()| fs::write(&moved, "secret, and more")).unwrap();
        assert_eq!(hidden(), [&*moved]);
    }
}
