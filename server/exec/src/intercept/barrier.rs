//! Refusing changes that the sandbox's own rules can't: to a path that is not there yet, to one that git alone may update
//! and, under Landlock, to any that is protected inside a writable folder. The kernel drops a mount when its file is replaced
//! outside, so a change to a path with a mount is refused here too.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use rustix::io::Errno;

use super::Intent;
use crate::sandbox::{Guarded, SandboxBackend, Setup};
use crate::{GIT_UPDATES, GitCall, table};

const TMP: &str = "/tmp";

/// The paths of one sandbox that intercepted system calls may not change.
pub(super) struct Barrier {
    guarded: Vec<Guarded>,
    /// Where the sandbox has a mount that hides or protects something in a writable folder.
    mounted_over: HashSet<PathBuf>,
    writable: Vec<PathBuf>,
    /// Whether nothing else protects those paths, so that a change which can't be seen is refused too.
    is_alone: bool,
    /// If commands share the machine's /tmp, the folder with an empty file for each name that they have made there.
    made_in_tmp: Option<PathBuf>,
    /// What git locks before it updates the files of a worktree in which it can make no branch.
    index_lock: Option<PathBuf>,
}

impl Barrier {
    pub(super) fn of(Setup { profile, mounts, .. }: &Setup) -> Self {
        let is_in_writable =
            |path: &PathBuf| profile.writable.iter().any(|root| path.starts_with(&root.path));
        let mounted_over =
            mounts.iter().map(|(entry, _)| entry.path.clone()).filter(is_in_writable).collect();
        let mut writable = profile.writable_paths();
        // Programs are named as commands see them.
        writable.extend(profile.relocation.iter().map(|it| it.project.clone()));
        let is_alone = matches!(profile.backend, SandboxBackend::Landlock(_));
        let mut guarded = profile.guarded.clone();
        if is_alone {
            for entry in profile.protected.iter().chain(&profile.hidden) {
                if writable.iter().any(|root| entry.path.starts_with(root)) {
                    guarded.push(Guarded { path: entry.path.clone(), git_may_update: false });
                }
            }
        }
        let made_in_tmp = if profile.shares_tmp { Some(profile.temp.join(".made-in-tmp")) } else { None };
        let index_lock = profile.without_branches.as_ref().map(|folder| folder.join("index.lock"));
        Self { guarded, mounted_over, writable, is_alone, made_in_tmp, index_lock }
    }

    /// The error with which a change must fail, if it must. `pid` is the process that has asked.
    pub(super) fn refusal(&self, intent: &Intent, pid: u32) -> Option<Errno> {
        if self.is_guarded(intent, pid) || self.begins_doomed_switch(intent, pid) {
            return Some(Errno::ACCESS);
        }
        // These are the errors that the mount itself gives.
        let path = intent.paths().into_iter().find(|path| self.is_mounted_over(path))?;
        Some(match intent {
            Intent::Remove(_) | Intent::Rename { .. } if self.mounted_over.contains(path) => Errno::BUSY,
            Intent::Link { from, .. } if from == path => Errno::XDEV,
            _ => Errno::ROFS,
        })
    }

    /// A writable folder may be mounted inside a protected one.
    fn is_mounted_over(&self, path: &Path) -> bool {
        let is_mount =
            |above: &&Path| self.mounted_over.contains(*above) || self.writable.iter().any(|it| it == above);
        !self.mounted_over.is_empty()
            && path.ancestors().find(is_mount).is_some_and(|it| self.mounted_over.contains(it))
    }

    fn is_guarded(&self, intent: &Intent, pid: u32) -> bool {
        if *intent == Intent::Unknown {
            return self.is_alone;
        }
        let is_hit = |guarded: &&Guarded| {
            // Moving a folder takes along what is in it.
            let is_carried = match intent {
                Intent::Rename { from, to, .. } => {
                    guarded.path.starts_with(to) || (guarded.path.starts_with(from) && guarded.path.exists())
                }
                _ => false,
            };
            is_carried || intent.paths().iter().any(|path| path.starts_with(&guarded.path))
        };
        let is_refused = |guarded: &Guarded| !(guarded.git_may_update && self.is_git_updating(pid));
        self.guarded.iter().filter(is_hit).any(is_refused) || self.is_anothers_in_tmp(intent)
    }

    /// Whether a process runs a git that no command could have written.
    pub(super) fn is_git(&self, pid: u32) -> bool {
        let Ok(program) = std::fs::read_link(format!("/proc/{pid}/exe")) else { return false };
        program.ends_with("git") && !self.writable.iter().any(|root| program.starts_with(root))
    }

    /// What a process is doing, if it is such a git.
    pub(super) fn git_call(&self, pid: u32) -> Option<GitCall> {
        if self.is_git(pid) { GitCall::of(pid) } else { None }
    }

    /// A stash, and a hook that sets the unstaged changes aside, have another git write the files.
    fn is_git_updating(&self, pid: u32) -> bool {
        let Some(git) = self.git_call(pid).map(|call| call.words()) else { return false };
        git.is(GIT_UPDATES) || (git.is(&["apply", "checkout-index"]) && self.is_started_by_git(pid))
    }

    pub(super) fn is_started_by_git(&self, pid: u32) -> bool {
        table::starters_of(pid.cast_signed()).any(|it| self.is_git(it.cast_unsigned()))
    }

    /// Whether git is about to update the files for a branch that it will fail to make.
    fn begins_doomed_switch(&self, intent: &Intent, pid: u32) -> bool {
        matches!(intent, Intent::Create(path) if Some(path) == self.index_lock.as_ref())
            && GitCall::of(pid).is_some_and(|call| call.words().switches_to_new_branch())
    }

    /// Commands may make new things in a shared /tmp, and change only those.
    fn is_anothers_in_tmp(&self, intent: &Intent) -> bool {
        let Some(made) = &self.made_in_tmp else { return false };
        for path in intent.paths() {
            let Some(name) = path.strip_prefix(TMP).ok().and_then(|rest| rest.iter().next()) else {
                continue;
            };
            if Path::new(TMP).join(name).symlink_metadata().is_err() {
                let _ = std::fs::create_dir_all(made).and_then(|()| std::fs::write(made.join(name), ""));
            } else if !made.join(name).exists() {
                return true;
            }
        }
        false
    }
}
