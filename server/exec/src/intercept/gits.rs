//! What the supervisor remembers of each git that one command is running.
//!
//! Git applies a patch by deleting every file in it, and then writing each anew. If it were refused one of those, it would leave
//! the others deleted. So what it has deleted is kept, and is put back then.
//!
//! A checkout also deletes and writes anew each file whose times are not those in the index, as a stand-in's seldom are. Once the
//! daemon has found that it would write the same version again, both calls seem to git to succeed.

use std::collections::HashMap;
use std::fs::{self, Permissions};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use parking_lot::Mutex;

use super::Intent;
use super::objects::is_in_repository;
use crate::GitCall;

/// The commands that write a file again although its version is the same.
const CHECKOUTS: &[&str] = &["checkout", "switch", "restore", "reset", "read-tree"];

/// By their processes. Paths are as commands see them.
#[derive(Default)]
pub(super) struct Gits(Mutex<HashMap<u32, Git>>);

struct Git {
    /// Where it was started. It moves to the top of its repository, but reads its pathspecs as from here.
    folder: PathBuf,
    /// Whether it applies patches. That is looked up at its first change.
    is_patching: Option<bool>,
    /// What was at each path that its latest patch has changed, in order.
    earlier: Vec<(PathBuf, Earlier)>,
    /// Whether it is a checkout that the daemon has let go on.
    is_cleared: bool,
    /// The stand-in that it believes it has just deleted.
    rewritten: Option<PathBuf>,
}

enum Earlier {
    Nothing,
    File(Vec<u8>, Permissions),
    Link(PathBuf),
}

impl Gits {
    /// A process is about to become some program.
    pub(super) fn note_start(&self, pid: u32, program: Option<&Path>) {
        let mut gits = self.0.lock();
        gits.remove(&pid);
        if program.is_some_and(|it| it.ends_with("git"))
            && let Ok(folder) = fs::read_link(format!("/proc/{pid}/cwd"))
        {
            gits.retain(|pid, _| Path::new(&format!("/proc/{pid}")).exists());
            gits.insert(
                pid,
                Git { folder, is_patching: None, earlier: Vec::new(), is_cleared: false, rewritten: None },
            );
        }
    }

    /// Gives a call the folder that its pathspecs start from.
    pub(super) fn locate(&self, mut call: GitCall) -> GitCall {
        if let Some(git) = self.0.lock().get(&call.pid) {
            let folder = call.words().moves.iter().fold(git.folder.clone(), |folder, next| folder.join(next));
            call.folder =
                folder.canonicalize().ok().filter(|it| it.to_str().is_some()).unwrap_or(call.folder);
        }
        call
    }

    /// The daemon has found that a git replaces no hidden file with another version.
    pub(super) fn note_as_cleared(&self, pid: u32) {
        if let Some(git) = self.0.lock().get_mut(&pid) {
            git.is_cleared = GitCall::of(pid).is_some_and(|call| call.words().is(CHECKOUTS));
        }
    }

    /// Whether a process that tries to delete a stand-in is to believe that it has.
    pub(super) fn begins_rewrite(&self, pid: u32, path: &Path) -> bool {
        let mut gits = self.0.lock();
        let Some(git) = gits.get_mut(&pid).filter(|git| git.is_cleared && path.is_file()) else {
            return false;
        };
        git.rewritten = Some(path.to_owned());
        true
    }

    /// Whether a process is opening that stand-in, in order to write it anew.
    pub(super) fn ends_rewrite(&self, pid: u32, opened: impl FnOnce() -> Option<PathBuf>) -> bool {
        let mut gits = self.0.lock();
        gits.get_mut(&pid)
            .is_some_and(|git| git.rewritten.take_if(|path| opened().as_ref() == Some(path)).is_some())
    }

    /// A process is about to make a change that it is allowed.
    pub(super) fn note_change(&self, pid: u32, intent: &Intent) {
        let mut gits = self.0.lock();
        let Some(git) = gits.get_mut(&pid) else { return };
        let is_patching = || GitCall::of(pid).is_some_and(|call| call.words().is(&["apply", "am"]));
        if !*git.is_patching.get_or_insert_with(is_patching) {
            return;
        }
        match intent {
            Intent::Rename { from, .. } if from.ends_with("index.lock") => git.earlier.clear(),
            Intent::Create(path) | Intent::Remove(path) if !is_in_repository(path) => {
                git.earlier.extend(Earlier::at(path).map(|earlier| (path.clone(), earlier)));
            }
            _ => {}
        }
    }

    /// A process has been refused a change. If that was part of a patch, this takes back the rest, and says what has come of it.
    pub(super) fn take_back_patch(&self, pid: u32, refused: &Intent) -> Option<String> {
        let (Intent::Create(path) | Intent::Remove(path)) = refused else { return None };
        self.note_change(pid, &Intent::Unknown);
        let mut gits = self.0.lock();
        let git =
            gits.get_mut(&pid).filter(|git| git.is_patching == Some(true) && !is_in_repository(path))?;
        let mut outcome = format!("The sandbox stopped git's patch at {}, which it guards.", path.display());
        let mut is_whole = true;
        for (path, earlier) in git.earlier.drain(..).rev() {
            if let Err(error) = earlier.put_at(&path) {
                outcome += &format!(" {} could not be put back: {error}. Tell the user.", path.display());
                is_whole = false;
            }
        }
        if is_whole {
            outcome += " None of the patch is applied. Leave that file out with --exclude, or tell the user.";
        }
        Some(outcome + "\n")
    }
}

impl Earlier {
    /// `None` for a folder, which comes back with its files.
    fn at(path: &Path) -> Option<Self> {
        let Ok(metadata) = path.symlink_metadata() else { return Some(Self::Nothing) };
        if metadata.is_symlink() {
            Some(Self::Link(path.read_link().ok()?))
        } else if metadata.is_file() {
            Some(Self::File(fs::read(path).ok()?, metadata.permissions()))
        } else {
            None
        }
    }

    /// It overwrites nothing, and goes through no link that has appeared meanwhile.
    fn put_at(self, path: &Path) -> io::Result<()> {
        let folder = path.parent().unwrap_or(path);
        let existing = folder.ancestors().find(|it| it.exists()).unwrap_or(folder);
        if existing.canonicalize()? != existing {
            return Err(io::Error::other("its folder has moved"));
        }
        match self {
            Self::Nothing if path.symlink_metadata().is_err() => Ok(()),
            Self::Nothing => fs::remove_file(path).or_else(|_| fs::remove_dir(path)),
            Self::Link(target) => {
                fs::create_dir_all(folder).and_then(|()| std::os::unix::fs::symlink(target, path))
            }
            Self::File(contents, permissions) => {
                fs::create_dir_all(folder)?;
                let mut file = fs::File::create_new(path)?;
                file.set_permissions(permissions)?;
                file.write_all(&contents)
            }
        }
    }
}
