//! Taking back a patch that git has been refused part of.
//!
//! Git applies a patch by deleting every file in it, and then writing each anew. If it were refused one of those, it would leave
//! the others deleted. So what it has deleted is kept, and is put back then. Paths are as commands see them.

use std::fs::{self, Permissions};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use super::Intent;
use super::objects::is_in_repository;
use crate::GitCall;

/// What was at each path that a git's latest patch has changed, in order.
#[derive(Default)]
pub(super) struct Patch(Vec<(PathBuf, Earlier)>);

enum Earlier {
    Nothing,
    File(Vec<u8>, Permissions),
    Folder(Permissions),
    Link(PathBuf),
}

/// A patch that is being taken back, one path at a time.
pub(super) struct Reversal {
    /// The git that has applied it.
    pub(super) pid: u32,
    refused: PathBuf,
    rest: Patch,
    failures: Vec<String>,
}

impl Patch {
    /// Its git is about to make a change.
    pub(super) fn note(&mut self, intent: &Intent) {
        match intent {
            // `git am` goes on to its next patch.
            Intent::Rename { from, .. } if from.ends_with("index.lock") => self.0.clear(),
            Intent::Create(path) | Intent::Remove(path) if !is_in_repository(path) => {
                self.0.extend(Earlier::at(path).map(|earlier| (path.clone(), earlier)));
            }
            _ => {}
        }
    }

    /// Its git has been refused a change. `None` if that was no part of the patch.
    pub(super) fn reverse(&mut self, pid: u32, refused: &Intent) -> Option<Reversal> {
        let (Intent::Create(path) | Intent::Remove(path)) = refused else { return None };
        if is_in_repository(path) {
            return None;
        }
        Some(Reversal { pid, refused: path.clone(), rest: std::mem::take(self), failures: Vec::new() })
    }
}

impl Reversal {
    /// The change that the next step makes, if there is one.
    pub(super) fn next_change(&self) -> Option<Intent> {
        let (path, earlier) = self.rest.0.last()?;
        Some(if let Earlier::Nothing = earlier {
            Intent::Remove(path.clone())
        } else {
            Intent::Create(path.clone())
        })
    }

    pub(super) fn take_step(&mut self) {
        let Some((path, earlier)) = self.rest.0.pop() else { return };
        if let Err(error) = earlier.put_at(&path) {
            self.failures.push(format!("{} could not be put back: {error}.", path.display()));
        }
    }

    /// What the model is told at the end.
    pub(super) fn outcome(&self) -> String {
        let mut outcome =
            format!("The sandbox stopped git's patch at {}, which it guards. ", self.refused.display());
        if self.failures.is_empty() {
            outcome += "None of the patch is applied. Leave that file out with --exclude, or tell the user.";
        } else {
            outcome += &format!("{} Tell the user.", self.failures.join(" "));
        }
        if GitCall::of(self.pid).is_some_and(|call| call.words().is(&["am"])) {
            outcome += " Any earlier patch is committed, and `git am` waits for --skip or --abort.";
        }
        outcome + "\n"
    }
}

impl Earlier {
    /// `None` if it can't be kept. Git tries to delete each folder above a file, but only an empty one goes.
    fn at(path: &Path) -> Option<Self> {
        let Ok(metadata) = path.symlink_metadata() else { return Some(Self::Nothing) };
        if metadata.is_symlink() {
            Some(Self::Link(path.read_link().ok()?))
        } else if metadata.is_file() {
            Some(Self::File(fs::read(path).ok()?, metadata.permissions()))
        } else {
            path.read_dir().ok()?.next().is_none().then(|| Self::Folder(metadata.permissions()))
        }
    }

    /// It overwrites nothing, and goes through no link that has appeared meanwhile.
    fn put_at(self, path: &Path) -> io::Result<()> {
        let folder = path.parent().unwrap_or(path);
        if folder.canonicalize()? != folder {
            return Err(io::Error::other("its folder has moved"));
        }
        match self {
            Self::Nothing if path.symlink_metadata().is_err() => Ok(()),
            Self::Nothing => fs::remove_file(path).or_else(|_| fs::remove_dir(path)),
            Self::Link(target) => std::os::unix::fs::symlink(target, path),
            Self::Folder(_) if path.is_dir() => Ok(()),
            Self::Folder(permissions) => {
                fs::create_dir(path).and_then(|()| fs::set_permissions(path, permissions))
            }
            Self::File(contents, permissions) => {
                let mut file = fs::File::create_new(path)?;
                file.set_permissions(permissions)?;
                file.write_all(&contents)
            }
        }
    }
}
