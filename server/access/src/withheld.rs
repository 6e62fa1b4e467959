//! Files that a halted command may have copied a secret to, and that were left where they are. Each counts as a credential file
//! until it is deleted or restored from git, although it is edited, renamed, or moved away and back. Everything here blocks.

mod list;
mod marks;
#[cfg(test)]
#[cfg(unix)]
mod tests;

use std::cell::LazyCell;
use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use coderd_exec::os::has_changed_since;
use walkdir::{DirEntry, WalkDir};

pub(crate) use self::list::list_in;
use self::list::{Identity, Listed};
use self::marks::{Marks, Pieces};
use crate::hiding::is_searched;
use crate::quick_scan::is_credential_file;

/// How long the workspace is searched for a file that has left it. Each search looks at every file's times.
const SEARCH_PERIOD: Duration = Duration::from_hours(30 * 24);
/// Some drives round a file's times by this much.
const TICK: Duration = Duration::from_secs(2);
/// How much is read of files that can't have the secret, in order to clear marks.
const MAX_HARMLESS_BYTES: u64 = 64 << 20;

/// The withheld files of one workspace. If the list can't be brought up to date, that is tried again the next time.
#[derive(Clone)]
pub(crate) struct Withheld {
    /// It has the list, and the files that were moved instead.
    pub(crate) folder: PathBuf,
    pub(crate) roots: Vec<PathBuf>,
}

/// Where the listed files are.
#[derive(Default)]
pub(crate) struct Places {
    /// Those that count as credential files now.
    pub(crate) hidden: Vec<PathBuf>,
    /// The others, which may come back.
    pub(crate) gone: Vec<PathBuf>,
}

impl Withheld {
    /// Adds a file to the list.
    pub(crate) fn add(&self, path: &Path) -> io::Result<()> {
        let written = path.metadata()?.modified()?;
        Listed {
            path: path.to_owned(),
            identity: Identity::at(path),
            marks: None,
            written,
            left: None,
            is_given_up: false,
        }
        .append_to(&self.folder)
    }

    /// Marks the files of a halt, once all have been added. Each is known by what is neither in the version of it that `committed`
    /// gives, nor in any file that is older than `since`.
    pub(crate) fn mark(&self, since: SystemTime, committed: impl Fn(&Path) -> Vec<u8>) {
        let listed = self.listed();
        let mut unmarked: Vec<Listed> = listed.iter().filter(|file| file.marks.is_none()).cloned().collect();
        for file in &mut unmarked {
            file.marks.insert(Marks::at(&file.path)).clear(&Pieces::of(&committed(&file.path)));
        }
        // Another sandbox may have written the secret to a newer one, and be about to halt too.
        let is_older = |path: &PathBuf| path.metadata().is_ok_and(|it| !has_changed_since(&it, since));
        clear_marks(&mut unmarked, &listed, self.files().filter(is_older));
        for mut file in unmarked {
            if let Some(marks) = &mut file.marks {
                marks.thin_out(&file.path);
            }
            self.note(&file);
        }
    }

    /// Hears of files that a session has written, which can't have the secret. Otherwise a command that is run again would write what
    /// passes for the withheld file.
    pub(crate) fn note_harmless(&self, paths: impl Iterator<Item = PathBuf>) {
        let listed = self.listed();
        let mut sought: Vec<Listed> = listed.clone();
        for nth in clear_marks(&mut sought, &listed, paths) {
            self.note(&sought[nth]);
        }
    }

    /// It also brings the list up to date.
    pub(crate) fn find(&self, is_committed: impl Fn(&Path) -> bool) -> Places {
        self.follow_renamed_project();
        let listed = self.listed();
        let mut places = Places::default();
        let mut missing = Vec::new();
        for file in &listed {
            let is_same = file.is_at(&file.path);
            if file.left.is_none() && is_at_its_path(file) && !is_committed(&file.path) {
                if !is_same {
                    self.note(&file.moved_to(&file.path));
                }
                places.hidden.push(file.path.clone());
            } else {
                if file.left.is_none() {
                    let identity = if is_same { None } else { file.identity.clone() };
                    self.note(&Listed { identity, left: Some(SystemTime::now()), ..file.clone() });
                }
                places.gone.push(file.path.clone());
            }
            if !is_same || file.left.is_some() {
                missing.push(file);
            }
        }
        if !missing.is_empty() {
            self.search(&missing, &mut places.hidden, is_committed);
        }
        places
    }

    /// Adds to `hidden` the files that are among some missing ones, or were made from them. The second kind is not listed, since it may
    /// yet turn out to be harmless.
    fn search(&self, missing: &[&Listed], hidden: &mut Vec<PathBuf>, is_committed: impl Fn(&Path) -> bool) {
        let mut found = BTreeSet::new();
        for path in self.files() {
            if !hidden.contains(&path)
                && let Some(file) = origin_of(&path, missing)
                && !is_committed(&path)
            {
                if file.is_at(&path) {
                    self.note(&file.moved_to(&path));
                }
                found.insert(&file.path);
                hidden.push(path);
            }
        }
        let is_long_ago = |time: SystemTime| time.elapsed().is_ok_and(|it| it > SEARCH_PERIOD);
        for file in
            missing.iter().filter(|file| file.left.is_some_and(is_long_ago) && !found.contains(&file.path))
        {
            self.note(&Listed { is_given_up: true, ..(*file).clone() });
        }
    }

    /// Lists the files anew that are in the workspace under its old name.
    fn follow_renamed_project(&self) {
        for file in list::read(&self.folder) {
            if self.holds(&file.path) || file.left.is_some() || file.is_at(&file.path) {
                continue;
            }
            let ends = file.path.ancestors().skip(1).filter_map(|folder| file.path.strip_prefix(folder).ok());
            if let Some(moved) = ends.map(|end| self.roots[0].join(end)).find(|path| file.is_at(path)) {
                self.note(&file.moved_to(&moved));
                self.note(&Listed { left: Some(SystemTime::now()), ..file.clone() });
            }
        }
    }

    fn holds(&self, path: &Path) -> bool {
        self.roots.iter().any(|root| path.starts_with(root))
    }

    fn listed(&self) -> Vec<Listed> {
        list::read(&self.folder).into_iter().filter(|file| self.holds(&file.path)).collect()
    }

    fn note(&self, file: &Listed) {
        let _ = file.append_to(&self.folder);
    }

    fn files(&self) -> impl Iterator<Item = PathBuf> {
        let walk = |root: &PathBuf| {
            WalkDir::new(root).into_iter().filter_entry(|it| is_searched(it.path(), &self.roots))
        };
        let entries = self.roots.iter().flat_map(walk).flatten();
        entries.filter(|entry| entry.file_type().is_file()).map(DirEntry::into_path)
    }
}

/// Whether what is at a listed file's path is that file, or a version of it that may still have the secret.
fn is_at_its_path(file: &Listed) -> bool {
    // Editors save by putting a new file in the place of the old.
    let may_remain = || file.marks.as_ref().is_none_or(|marks| marks.may_remain_in(&Pieces::at(&file.path)));
    file.is_at(&file.path) || (file.path.is_file() && may_remain())
}

/// Which of some listed files, if any, the file at a path is or was made from.
fn origin_of<'l>(path: &Path, listed: &[&'l Listed]) -> Option<&'l Listed> {
    let modified = path.symlink_metadata().ok().filter(|it| it.is_file())?.modified().ok()?;
    let identity = Identity::at(path)?;
    let pieces = LazyCell::new(|| Pieces::at(path));
    let is_made_from = |file: &Listed| {
        modified + TICK >= file.written
            && file.marks.as_ref().is_some_and(|marks| !marks.is_empty() && marks.fit(&pieces))
    };
    listed.iter().copied().find(|file| file.identity.as_ref() == Some(&identity) || is_made_from(file))
}

/// Clears the marks of some files by what is at some paths, but for credential files and any of `listed`. It gives the places of
/// those that have lost one.
fn clear_marks(
    files: &mut [Listed],
    listed: &[Listed],
    paths: impl Iterator<Item = PathBuf>,
) -> BTreeSet<usize> {
    let mut changed = BTreeSet::new();
    let mut size = 0;
    for path in paths {
        if size > MAX_HARMLESS_BYTES || files.iter().flat_map(|file| &file.marks).all(Marks::is_empty) {
            break;
        }
        let identity = Identity::at(&path);
        let is_listed =
            |file: &Listed| file.identity == identity || (file.left.is_none() && file.path == path);
        if identity.is_none() || listed.iter().any(is_listed) || is_credential_file(&path) {
            continue;
        }
        let harmless = Pieces::at(&path);
        size += harmless.size;
        for (nth, file) in files.iter_mut().enumerate() {
            if file.marks.as_mut().is_some_and(|marks| marks.clear(&harmless)) {
                changed.insert(nth);
            }
        }
    }
    changed
}
