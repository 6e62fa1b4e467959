//! A throwaway view of a tree: the workspace with some files swapped, in which whatever a check writes is discarded.
//!
//! A check may have left links anywhere in a view, so nothing here follows one.

mod copy;
#[cfg(target_os = "linux")]
mod overlay;

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use coderd_exec::{Profile, Substitute, os};
use coderd_workspace::is_rebuilt;
use walkdir::WalkDir;

use crate::{Contents, Tree};

const MAX_REPORTS: usize = 5000;

/// What a session's sandbox can do for a view.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Support {
    /// It can lay an overlay on the workspace.
    Overlay,
    /// It can show a copy at the workspace's own path.
    Mount,
    /// It can hold a check to a copy, which is used where it is.
    Rules,
    /// There is no sandbox.
    Nothing,
}

/// Shows one tree after another. Builds are kept from each to the next.
pub struct View {
    root: PathBuf,
    folder: PathBuf,
    support: Support,
    /// Credentials and the like, which are never copied.
    hidden: Vec<PathBuf>,
    /// The folders that are too large to copy, and are shown read-only instead.
    linked: Vec<PathBuf>,
    /// The hidden files for which the view has a file of its own, or none. A check may replace those, as one that makes a key does.
    replaced: Vec<PathBuf>,
    /// How many trees it has shown.
    count: u64,
}

impl View {
    /// `root` is the workspace. `folder` is for the view alone, and is removed with it.
    pub fn new(root: PathBuf, folder: PathBuf, mut support: Support, hidden: Vec<PathBuf>) -> Self {
        if support == Support::Overlay && !can_underlie(&root, &folder) {
            support = Support::Mount;
        }
        Self { root, folder, support, hidden, linked: Vec::new(), replaced: Vec::new(), count: 0 }
    }

    /// Has the next tree shown as a copy. It says whether that is a change.
    pub fn give_up_overlay(&mut self) -> bool {
        let had_overlay = self.support == Support::Overlay;
        if had_overlay {
            self.support = Support::Mount;
        }
        had_overlay
    }

    /// The overlay's upper layer, or the copy.
    fn files(&self) -> PathBuf {
        let name = if self.support == Support::Overlay {
            format!("upper-{}", self.count)
        } else {
            "copy".to_owned()
        };
        self.folder.join(name).join(self.root.file_name().unwrap_or("root".as_ref()))
    }

    /// Where a check finds the workspace's files.
    pub fn place(&self) -> PathBuf {
        if matches!(self.support, Support::Rules | Support::Nothing) {
            self.files()
        } else {
            self.root.clone()
        }
    }

    /// The check's own temporary folder.
    pub fn temp(&self) -> PathBuf {
        self.folder.join("tmp")
    }

    /// Shows a tree. No sandbox may be using the view.
    pub fn show(&mut self, tree: &Tree) -> io::Result<()> {
        let earlier = self.files();
        self.count += 1;
        os::remove_tree(&self.temp());
        os::private_dir(&self.temp())?;
        os::private_dir(&self.files().with_file_name(""))?;
        // Python takes a source for unchanged if it has the same size and was written in the same second.
        let python_time = SystemTime::now() + Duration::from_secs(self.count);
        let removed = removed_paths(&self.root, tree);
        match self.support {
            #[cfg(target_os = "linux")]
            Support::Overlay => overlay::begin(&self.root, &self.files(), &removed)?,
            _ => {
                let plan = copy::Plan { hidden: &self.hidden, own: &self.folder, support: self.support };
                copy::sync(&self.root, &self.files(), &plan, &mut self.linked)?;
                for path in &removed {
                    remove(&self.make_folders(path)?);
                }
            }
        }
        // Each is written anew, since a build may be newer than it and yet be of another tree.
        for (path, contents) in tree {
            let Some(contents) = contents else { continue };
            let time = if path.ends_with(".py") { Some(python_time) } else { None };
            write(&self.make_folders(path.as_ref())?, contents, time)?;
        }
        if matches!(self.support, Support::Overlay | Support::Mount) {
            self.replace_hidden(&removed)?;
        }
        if earlier != self.files() && earlier.exists() {
            self.carry_builds(&earlier)?;
        }
        Ok(())
    }

    /// Puts a notice in the place of each hidden file. A key is left out instead, since a check may make one if there is none.
    fn replace_hidden(&mut self, removed: &[PathBuf]) -> io::Result<()> {
        self.replaced.clear();
        for hidden in &self.hidden {
            let Ok(relative) = hidden.strip_prefix(&self.root) else { continue };
            let Some(metadata) = hidden.symlink_metadata().ok().filter(|it| it.is_file()) else { continue };
            if self.linked.iter().any(|it| hidden.starts_with(it)) {
                continue;
            }
            self.replaced.push(hidden.clone());
            if removed.iter().any(|it| relative.starts_with(it)) {
                continue;
            }
            let path = self.make_folders(relative)?;
            remove(&path);
            let name = relative.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
            if !coderd_policy::is_key_name(&name) {
                std::fs::write(&path, coderd_exec::stand_in_text(Some(metadata.len())))?;
            } else if self.support == Support::Overlay {
                #[cfg(target_os = "linux")]
                overlay::mark_deleted(&path)?;
            }
        }
        Ok(())
    }

    /// Makes the folders above a path of the view, and gives that path.
    fn make_folders(&self, relative: &Path) -> io::Result<PathBuf> {
        make_folders(&self.root, &self.files(), relative)
    }

    /// Moves what has been built and installed from one upper layer to the next, and discards the rest.
    fn carry_builds(&self, earlier: &Path) -> io::Result<()> {
        let mut entries = WalkDir::new(earlier).min_depth(1).into_iter();
        while let Some(Ok(entry)) = entries.next() {
            if !entry.file_type().is_dir() || !is_rebuilt(entry.file_name()) {
                continue;
            }
            entries.skip_current_dir();
            let Ok(relative) = entry.path().strip_prefix(earlier) else { continue };
            // The tree may have removed the package that it was built for.
            let mut above = relative.ancestors().map(|it| self.files().join(it).symlink_metadata());
            if above.next().is_some_and(|it| it.is_err())
                && above.all(|it| it.is_err() || it.is_ok_and(|it| it.is_dir()))
            {
                std::fs::rename(entry.path(), self.make_folders(relative)?)?;
            }
        }
        os::remove_tree(&earlier.with_file_name(""));
        Ok(())
    }

    /// A session's profile, changed so that commands see this view and can write nothing else of the session's. `others` are
    /// its other folders. With `as_installed`, a worktree has the project's own dependencies, less what the session did to them.
    pub fn confine(&self, session: &Profile, others: &[PathBuf], as_installed: bool) -> Profile {
        let mut profile = session.clone();
        let is_sessions =
            |path: &Path| path.starts_with(&self.root) || others.iter().any(|it| path.starts_with(it));
        profile.writable.retain(|entry| !is_sessions(&entry.path));
        profile.temp = self.temp();
        // Nothing that is written here lasts, so nothing needs protecting.
        profile.guarded.retain(|it| !is_sessions(&it.path));
        profile.protected.retain(|it| !is_sessions(&it.path));
        for (nth, substitute) in profile.substitutes.values_mut().enumerate() {
            if let Substitute::Overlay { lower, upper, .. } = substitute {
                let sessions = std::mem::replace(upper, self.folder.join(format!("borrowed-{nth}")));
                if !as_installed && sessions.exists() {
                    lower.insert(0, sessions);
                }
            }
        }
        let own = match self.support {
            Support::Overlay => {
                Substitute::Overlay { lower: vec![self.root.clone()], upper: self.files(), is_needed: true }
            }
            Support::Mount => Substitute::Writable(self.files()),
            Support::Rules | Support::Nothing => {
                profile.writable.extend(coderd_exec::Entry::at(&self.files()));
                return profile;
            }
        };
        for path in &self.replaced {
            // Under another substitute, the view's own file is not what commands see.
            let is_covered = profile.substitutes.keys().any(|it| path.starts_with(it));
            if !is_covered && !profile.stand_ins.contains_key(path) {
                profile.reveal(path);
            }
        }
        profile.substitutes.insert(self.root.clone(), own);
        for path in &self.linked {
            profile.substitutes.entry(path.clone()).or_insert(Substitute::ReadOnly(path.clone()));
        }
        profile
    }

    /// The XML files that checks have written, each with its time. Some may be reports.
    pub fn xml_files(&self) -> BTreeMap<PathBuf, SystemTime> {
        let is_searched = |entry: &walkdir::DirEntry| {
            !["node_modules", ".git", ".venv", "incremental", "deps"]
                .iter()
                .any(|it| entry.file_name() == *it)
        };
        let borrowed = self.folder.read_dir().into_iter().flatten().flatten().map(|it| it.path());
        let borrowed = borrowed
            .filter(|it| it.file_name().is_some_and(|it| it.to_string_lossy().starts_with("borrowed-")));
        let entries = borrowed
            .chain([self.files()])
            .flat_map(|it| WalkDir::new(it).into_iter().filter_entry(is_searched));
        let files = entries
            .flatten()
            .filter(|it| it.file_type().is_file() && it.path().extension().is_some_and(|it| it == "xml"));
        files
            .filter_map(|it| Some((it.path().to_owned(), it.metadata().ok()?.modified().ok()?)))
            .take(MAX_REPORTS)
            .collect()
    }
}

impl Drop for View {
    fn drop(&mut self) {
        os::remove_tree(&self.folder);
    }
}

/// An overlay does not show what is mounted under its lower folder, and can't be kept inside that.
fn can_underlie(root: &Path, folder: &Path) -> bool {
    let points = coderd_exec::Mounts::now().points();
    cfg!(target_os = "linux")
        && !folder.starts_with(root)
        && !points.iter().any(|it| it != root && it.starts_with(root))
}

/// What a tree lacks of the workspace. A folder that is left with no file goes too, since tools find packages by their folders.
fn removed_paths(root: &Path, tree: &Tree) -> Vec<PathBuf> {
    let lacks = |path: &Path| {
        let relative = path.strip_prefix(root).unwrap_or(path).to_string_lossy().replace('\\', "/");
        tree.get(&relative).is_some_and(Option::is_none)
    };
    let is_emptied = |folder: &Path| {
        let mut entries =
            WalkDir::new(root.join(folder)).into_iter().filter_entry(|it| it.file_name() != "__pycache__");
        let is_refilled =
            tree.iter().any(|(path, contents)| contents.is_some() && Path::new(path).starts_with(folder));
        !is_refilled && entries.all(|it| it.is_ok_and(|it| it.file_type().is_dir() || lacks(it.path())))
    };
    let mut emptied = BTreeMap::new();
    let mut removed: Vec<PathBuf> = Vec::new();
    for path in tree.iter().filter(|(_, contents)| contents.is_none()).map(|(path, _)| Path::new(path)) {
        if root.join(path).symlink_metadata().is_err()
            || removed.last().is_some_and(|it| path.starts_with(it))
        {
            continue;
        }
        let folders = path.ancestors().skip(1).filter(|it| !it.as_os_str().is_empty());
        let topmost = folders.take_while(|it| *emptied.entry(*it).or_insert_with(|| is_emptied(it))).last();
        removed.push(topmost.unwrap_or(path).to_owned());
    }
    removed
}

fn make_folders(root: &Path, files: &Path, relative: &Path) -> io::Result<PathBuf> {
    let mut inner = PathBuf::new();
    for name in relative.parent().into_iter().flatten() {
        inner.push(name);
        let folder = files.join(&inner);
        if !folder.symlink_metadata().is_ok_and(|it| it.is_dir()) {
            remove(&folder);
            make_folder(&root.join(&inner), &folder)?;
        }
    }
    Ok(files.join(relative))
}

/// A folder with the permissions of the workspace's, if the daemon can then write it.
fn make_folder(like: &Path, folder: &Path) -> io::Result<()> {
    std::fs::create_dir(folder)?;
    #[cfg(unix)]
    if let Some(metadata) = like.symlink_metadata().ok().filter(|it| it.is_dir()) {
        use std::os::unix::fs::PermissionsExt;
        std::fs::set_permissions(folder, PermissionsExt::from_mode(metadata.permissions().mode() | 0o700))?;
    }
    #[cfg(not(unix))]
    let _ = like;
    Ok(())
}

fn remove(path: &Path) {
    if std::fs::remove_file(path).is_err() {
        os::remove_tree(path);
    }
}

fn link(target: &Path, path: &Path) -> io::Result<()> {
    #[cfg(unix)]
    return std::os::unix::fs::symlink(target, path);
    #[cfg(windows)]
    match path.with_file_name(target).is_dir() {
        true => std::os::windows::fs::symlink_dir(target, path),
        false => std::os::windows::fs::symlink_file(target, path),
    }
}

fn write(path: &Path, contents: &Contents, time: Option<SystemTime>) -> io::Result<()> {
    remove(path);
    if contents.is_link {
        return link(String::from_utf8_lossy(&contents.bytes).as_ref().as_ref(), path);
    }
    let mut options = std::fs::File::options();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, if contents.is_executable { 0o755 } else { 0o644 });
    let mut file = options.write(true).create_new(true).open(path)?;
    file.write_all(&contents.bytes)?;
    time.map_or(Ok(()), |time| file.set_modified(time))
}
