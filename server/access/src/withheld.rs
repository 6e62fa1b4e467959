//! Files that a halted command may have copied a secret to, and that were left where they are. Each counts as a credential file
//! until it is deleted or restored from git, although it is edited or renamed. Everything here blocks.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use coderd_exec::{Entry, os};
use serde::{Deserialize, Serialize};
use walkdir::WalkDir;

use crate::hiding::is_searched;

/// One line of the list. The last for a path is the one that holds.
#[derive(Clone, Serialize, Deserialize)]
struct Listed {
    path: PathBuf,
    identity: Identity,
    /// Of its contents at the halt, which `coder redo` puts in a new file. It is `None` if the file is too large.
    hash: Option<String>,
    /// Whether it has been found deleted or restored since.
    is_gone: bool,
}

/// What tells a file under another name.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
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

    /// Where it is under a root, if that is its project and has been renamed.
    fn place_under(&self, root: &Path) -> Option<PathBuf> {
        let ends = self.path.ancestors().skip(1).filter_map(|folder| self.path.strip_prefix(folder).ok());
        ends.map(|end| root.join(end)).find(|path| Identity::at(path).as_ref() == Some(&self.identity))
    }

    /// Lists it as the file that is at a path now.
    fn follow_to(&self, path: &Path, folder: &Path) {
        if let Some(identity) = Identity::at(path) {
            let _ = Self { path: path.to_owned(), identity, hash: self.hash.clone(), is_gone: false }
                .append_to(folder);
        }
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
    pub(crate) fn under(folder: &Path, roots: &[PathBuf], is_committed: impl Fn(&Path) -> bool) -> Self {
        let text = std::fs::read_to_string(list_in(folder)).unwrap_or_default();
        let listed = text.lines().filter_map(|line| serde_json::from_str::<Listed>(line).ok());
        let latest: BTreeMap<_, _> = listed.map(|it| (it.path.clone(), it)).collect();
        let mut withheld = Self::default();
        for (path, file) in &latest {
            let now = Identity::at(path);
            let is_unchanged = !file.is_gone && now.as_ref() == Some(&file.identity);
            let is_in_roots = roots.iter().any(|root| path.starts_with(root));
            let mut moved = None;
            if !file.is_gone && !is_unchanged {
                moved = if is_in_roots { file.new_place(roots) } else { file.place_under(&roots[0]) };
            }
            let is_back = || file.hash.is_some() && hash_at(path) == file.hash;
            // A new file at its path counts too, since that is how editors save.
            let is_there =
                is_in_roots && now.is_some() && (!file.is_gone || is_back()) && !is_committed(path);
            if is_there {
                if !is_unchanged {
                    file.follow_to(path, folder);
                }
                withheld.hidden.push(path.clone());
            } else if is_in_roots || moved.is_some() {
                if !file.is_gone {
                    let _ = Listed { is_gone: true, ..file.clone() }.append_to(folder);
                }
                withheld.gone.push(path.clone());
            }
            if let Some(moved) = moved {
                file.follow_to(&moved, folder);
                withheld.hidden.push(moved);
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

    fn hidden(state: &Path, root: &Path) -> Vec<PathBuf> {
        let is_committed = |path: &Path| fs::read(path).is_ok_and(|it| it == b"committed");
        Withheld::under(state, &[root.to_owned()], is_committed).hidden
    }

    #[test]
    fn a_file_is_withheld_through_edits_and_renames_until_it_is_deleted_or_restored() {
        let folder = tempfile::tempdir().unwrap();
        let [state, first, root] =
            ["state", "first", "root"].map(|it| folder.path().canonicalize().unwrap().join(it));
        let [notes, draft, moved] = ["notes", "draft", "moved"].map(|name| root.join(name));
        fs::create_dir(&first).and_then(|()| fs::write(first.join("notes"), "secret")).unwrap();
        add(&state, &first.join("notes")).unwrap();
        fs::rename(&first, &root).unwrap();
        assert_eq!(hidden(&state, &root), [&*notes]);
        fs::write(&draft, "secret, and more").and_then(|()| fs::rename(&draft, &notes)).unwrap();
        assert_eq!(hidden(&state, &root), [&*notes]);
        fs::rename(&notes, &moved).unwrap();
        assert_eq!([hidden(&state, &root), hidden(&state, &root)], [[&*moved], [&*moved]]);
        fs::remove_file(&moved).unwrap();
        assert!(hidden(&state, &root).is_empty());
        fs::write(&notes, "other").and_then(|()| fs::write(&moved, "secret")).unwrap();
        assert_eq!(hidden(&state, &root), [&*moved]);
        fs::write(&moved, "committed").unwrap();
        assert!(hidden(&state, &root).is_empty());
        fs::write(&moved, "committed, and more").unwrap();
        assert!(hidden(&state, &root).is_empty());
    }
}
