//! Files that a halted command may have copied a secret to, and that were left where they are. Each counts as a credential file
//! until it is deleted or restored from git, although it is edited, renamed, or moved away and back. Everything here blocks.

mod marks;

use std::cell::LazyCell;
use std::collections::BTreeMap;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use coderd_exec::{Entry, os};
use serde::{Deserialize, Serialize};
use walkdir::{DirEntry, WalkDir};

use self::marks::Marks;
use crate::hiding::is_searched;

/// How long the workspace is searched for a file that has left it. Each search looks at every file's times.
const SEARCH_PERIOD: Duration = Duration::from_hours(30 * 24);
/// Some drives round a file's times by this much.
const TICK: Duration = Duration::from_secs(2);

/// One line of the list. The last for a path is the one that holds.
#[derive(Clone, Serialize, Deserialize)]
struct Listed {
    path: PathBuf,
    /// It is `None` once that very file has been given its committed contents.
    identity: Option<Identity>,
    /// Of its contents at the halt.
    marks: Marks,
    /// When those were written.
    written: SystemTime,
    /// When it was found to be no longer at its path.
    left: Option<SystemTime>,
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
    /// Whether a file is this one or was made from it. One that was written after this had left needs all of its marks, since a
    /// command that is run again writes much the same.
    fn is(
        &self,
        identity: Option<&Identity>,
        modified: SystemTime,
        marks: &LazyCell<Marks, impl FnOnce() -> Marks>,
    ) -> bool {
        if identity.is_some() && identity == self.identity.as_ref() {
            true
        } else if modified + TICK < self.written {
            false
        } else if self.left.is_some_and(|left| modified > left) {
            self.marks.are_all_in(marks)
        } else {
            self.marks.are_half_in(marks)
        }
    }

    /// Where it is under a root, if that is its project and has been renamed.
    fn place_under(&self, root: &Path) -> Option<PathBuf> {
        self.identity.as_ref()?;
        let ends = self.path.ancestors().skip(1).filter_map(|folder| self.path.strip_prefix(folder).ok());
        ends.map(|end| root.join(end)).find(|path| Identity::at(path) == self.identity)
    }

    /// The same, as the file that is at a path now.
    fn moved_to(&self, path: &Path) -> Self {
        Self { path: path.to_owned(), identity: Identity::at(path), left: None, ..self.clone() }
    }

    fn append_to(&self, folder: &Path) -> io::Result<()> {
        let line = serde_json::to_string(self)? + "\n";
        os::private_dir(folder)?;
        let mut list = std::fs::File::options().append(true).create(true).open(list_in(folder))?;
        list.write_all(line.as_bytes())?;
        list.sync_all()
    }
}

/// Which of some listed files, if any, the file at a path is or was made from.
fn origin_of<'l>(path: &Path, listed: &[&'l Listed]) -> Option<&'l Listed> {
    let modified = path.symlink_metadata().ok().filter(|it| it.is_file())?.modified().ok()?;
    let identity = Identity::at(path);
    let marks = LazyCell::new(|| Marks::found_in(path));
    listed.iter().copied().find(|file| file.is(identity.as_ref(), modified, &marks))
}

/// The list, in the folder for withheld files.
pub(crate) fn list_in(folder: &Path) -> PathBuf {
    folder.join("left-in-place.jsonl")
}

/// Adds a file to the list.
pub(crate) fn add(folder: &Path, path: &Path) -> io::Result<()> {
    let written = path.metadata()?.modified()?;
    Listed {
        path: path.to_owned(),
        identity: Identity::at(path),
        marks: Marks::of(path),
        written,
        left: None,
    }
    .append_to(folder)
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
        let mut missing = Vec::new();
        let note = |file: Listed| drop(file.append_to(folder));
        for (path, file) in &latest {
            if !roots.iter().any(|root| path.starts_with(root)) {
                let is_away = file.left.is_none() && Identity::at(path) != file.identity;
                if is_away && let Some(moved) = file.place_under(&roots[0]) {
                    note(Listed { left: Some(SystemTime::now()), ..file.clone() });
                    note(file.moved_to(&moved));
                    withheld.hidden.push(moved);
                }
                continue;
            }
            let now = Identity::at(path);
            // Until it has left, any new file at its path counts, since that is how editors save.
            let is_there = now.is_some() && (file.left.is_none() || origin_of(path, &[file]).is_some());
            let is_same = now.is_some() && now == file.identity;
            if is_there && !is_committed(path) {
                if !is_same || file.left.is_some() {
                    note(file.moved_to(path));
                }
                withheld.hidden.push(path.clone());
            } else {
                if file.left.is_none() {
                    let identity = if is_same { None } else { file.identity.clone() };
                    note(Listed { identity, left: Some(SystemTime::now()), ..file.clone() });
                }
                withheld.gone.push(path.clone());
            }
            let is_given_up = file.left.is_some_and(|left| left.elapsed().is_ok_and(|it| it > SEARCH_PERIOD));
            if !is_same && !is_given_up {
                missing.push(file);
            }
        }
        if !missing.is_empty() {
            for path in files_under(roots) {
                if !withheld.hidden.contains(&path)
                    && let Some(file) = origin_of(&path, &missing)
                    && !is_committed(&path)
                {
                    note(file.moved_to(&path));
                    withheld.hidden.push(path);
                }
            }
        }
        withheld
    }
}

fn files_under(roots: &[PathBuf]) -> impl Iterator<Item = PathBuf> {
    let walk =
        |root: &PathBuf| WalkDir::new(root).into_iter().filter_entry(|it| is_searched(it.path(), roots));
    roots.iter().flat_map(walk).flatten().filter(|entry| entry.file_type().is_file()).map(DirEntry::into_path)
}

#[cfg(test)]
#[cfg(unix)]
mod tests {
    use std::fs;

    use super::*;

    const TEXT: &str = "the first line\nthe second line\nthe secret line\n";

    struct Project {
        folder: tempfile::TempDir,
    }

    impl Project {
        fn with_withheld(contents: &str) -> Self {
            let project = Self { folder: tempfile::tempdir().unwrap() };
            fs::create_dir(project.path("root")).unwrap();
            fs::write(project.path("root/notes"), contents).unwrap();
            add(&project.path("state"), &project.path("root/notes")).unwrap();
            project
        }

        fn path(&self, name: &str) -> PathBuf {
            self.folder.path().canonicalize().unwrap().join(name)
        }

        /// The names of the files that are hidden in `root` after a script has run there.
        fn after(&self, root: &str, script: &str) -> String {
            let root = self.path(root);
            let ran = std::process::Command::new("sh").args(["-ec", script]).current_dir(&root).status();
            assert!(ran.unwrap().success(), "{script}");
            let is_committed = |path: &Path| fs::read(path).is_ok_and(|it| it == b"committed\n");
            let hidden = Withheld::under(&self.path("state"), &[root], is_committed).hidden;
            let mut names: Vec<_> =
                hidden.iter().map(|it| it.file_name().unwrap().to_str().unwrap()).collect();
            names.sort();
            names.join(" ")
        }
    }

    #[test]
    fn a_file_is_withheld_through_edits_and_moves_until_it_is_deleted_or_restored() {
        let project = Project::with_withheld(TEXT);
        for (script, hidden) in [
            ("echo 'something else' > other", "notes"),
            ("sed s/first/top/ notes > draft; mv draft notes", "notes"),
            ("mv notes moved", "moved"),
            ("sed 's/$/\r/' moved > edited; rm moved", "edited"),
            ("mkdir target; mv edited target", ""),
            ("mv target/edited back", "back"),
            ("cp -p back ../away; rm back", ""),
            ("cp -p ../away copied", "copied"),
            ("echo committed > copied", ""),
            ("echo more >> copied", ""),
        ] {
            assert_eq!([project.after("root", script), project.after("root", "")], [hidden; 2], "{script}");
        }
    }

    #[test]
    fn a_later_file_is_withheld_only_if_it_has_all_that_the_deleted_one_had() {
        let one_long_line = "x".repeat(20_000);
        let many_lines: String = (0..5000).map(|n| format!("line number {n}\n")).collect();
        for text in [TEXT, "a\nb\n", &one_long_line, &(many_lines + TEXT)] {
            let project = Project::with_withheld(text);
            assert_eq!(project.after("root", "mv notes .."), "");
            assert_eq!(project.after("root", "sleep 0.02; sed '$d' ../notes > notes"), "");
            assert_eq!(project.after("root", "cat ../notes > again"), "again");
        }
    }

    #[test]
    fn a_file_is_withheld_in_a_project_that_has_been_renamed() {
        let project = Project::with_withheld(TEXT);
        fs::rename(project.path("root"), project.path("renamed")).unwrap();
        assert_eq!(
            [project.after("renamed", ""), project.after("renamed", "mv notes moved")],
            ["notes", "moved"]
        );
    }
}
