//! Keeps git from beginning what would stop half way, at a file that it can't replace in the sandbox. A command's text is checked
//! before it runs, and each run of git again as it begins, since a script may have started that. Everything here blocks.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use coderd_exec::{Entry, GitCall, GitCheck, Profile};
use coderd_policy::{Layout, Script};
use coderd_workspace::git::top_of;
use parking_lot::Mutex;

use crate::{GuardedRepository, Sandbox};

const MAX_NAMED: usize = 10;
/// With one of these, `git merge` and `git pull` begin no merge that could fail.
const NEVER_RESETTING: &[&str] = &["--ff-only", "--continue", "--abort", "--quit"];

impl Sandbox {
    /// What judges each run of git by one command.
    pub fn git_check(&self, layout: &Layout) -> Option<GitCheck> {
        let all = self.repository.clone()?;
        let (profile, root, home) = (self.profile.clone(), layout.roots[0].clone(), layout.home.clone());
        let begun: Mutex<HashSet<GitCall>> = Mutex::default();
        Some(Arc::new(move |git: GitCall| {
            if !git.may_update() || !begun.lock().insert(git.clone()) {
                return None;
            }
            let folder = profile.outside(&git.folder);
            let words = shlex::try_join(git.arguments.iter().map(String::as_str)).ok()?;
            let script = &Script::parse(&format!("git {words}"), &folder, &home);
            let command = script.git_commands().next()?;
            let inspection =
                Inspection { script, repository: &*all.around(&[folder]), profile: &profile, root: &root };
            let why = inspection.check().and_then(|()| inspection.check_replaced(command)).err()?;
            Some(format!("The sandbox stopped `git {command}` before it changed any file: {why}"))
        }))
    }
}

/// A command, and what is in its way. The error of each check says why it may not run.
pub(super) struct Inspection<'a> {
    pub(super) script: &'a Script,
    pub(super) repository: &'a dyn GuardedRepository,
    pub(super) profile: &'a Profile,
    /// Files are named from here.
    pub(super) root: &'a Path,
}

impl Inspection<'_> {
    /// Makes the checks that do not depend on which commits the command names.
    pub(super) fn check(&self) -> Result<(), String> {
        self.check_stash()?;
        self.check_abort()?;
        self.check_merge()?;
        self.check_reset()
    }

    /// What git can't replace in the sandbox.
    fn guarded(&self) -> Vec<Entry> {
        [&self.profile.hidden[..], &self.profile.protected].concat()
    }

    fn changed(&self) -> Vec<PathBuf> {
        self.repository.changed(&self.guarded())
    }

    /// Refuses to replace a guarded file with another commit's version.
    fn check_replaced(&self, command: &str) -> Result<(), String> {
        let replaced =
            self.repository.replaced(&self.guarded(), command, &self.script.git_arguments(command).concat());
        if replaced.is_empty() {
            return Ok(());
        }
        let opened = self.repository.open_to_git(self.profile);
        let is_users = |path: &PathBuf| {
            opened.hidden.iter().chain(&opened.protected).any(|it| path.starts_with(&it.path))
        };
        let advice = if replaced.iter().any(is_users) {
            "The user may have work there that is not committed, so tell them"
        } else {
            "Git can do that only if you send the git command itself, and not through a script"
        };
        Err(format!("it would replace {}, which the sandbox guards. {advice}.", names(&replaced, self.root)))
    }

    /// Refuses to abort a merge or the like if that would stop at a file that the user has changed since.
    fn check_abort(&self) -> Result<(), String> {
        if !self.script.gives_git("--abort") {
            return Ok(());
        }
        // Any other abort leaves alone the changes that are not staged.
        let is_rebase = self.script.git_commands().any(|it| it == "rebase");
        let blocked = if is_rebase { self.changed() } else { self.repository.staged(&self.guarded()) };
        if blocked.is_empty() {
            return Ok(());
        }
        Err(format!(
            "git would stop half way at {}, which the sandbox guards. Ask the user to abort.",
            names(&blocked, self.root)
        ))
    }

    /// Refuses a merge while a guarded file has staged changes. Git would reset every file as it gave up, and stop at that one.
    fn check_merge(&self) -> Result<(), String> {
        let merges = [self.script.git_arguments("merge"), self.script.git_arguments("pull")].concat();
        if merges.iter().all(|words| words.iter().any(|word| NEVER_RESETTING.contains(word))) {
            return Ok(());
        }
        let staged = self.repository.staged(&self.guarded());
        if staged.is_empty() {
            return Ok(());
        }
        Err(format!(
            "git can't merge while the user's changes to {} are staged. Pass --ff-only, or ask the user to commit them.",
            names(&staged, self.root)
        ))
    }

    /// Refuses a hard reset that would stop at a file that the user has changed.
    fn check_reset(&self) -> Result<(), String> {
        if !self.script.git_arguments("reset").iter().any(|words| words.contains(&"--hard")) {
            return Ok(());
        }
        let blocked = self.changed();
        if blocked.is_empty() {
            return Ok(());
        }
        Err(format!(
            "the reset would stop half way, at files of the user's that the sandbox guards. \
             Move the branch with `git reset --keep`. To discard the other changes, run: git restore --staged --worktree -- :/{}",
            excluding(&blocked)
        ))
    }

    /// Refuses a stash that would stop with the work taken out of the tree.
    fn check_stash(&self) -> Result<(), String> {
        let script = self.script;
        let refuse = |blocked: &[PathBuf], advice: &str| {
            if blocked.is_empty() {
                return Ok(());
            }
            Err(format!(
                "the stash would stop half way, at files of the user's that the sandbox guards. \
                 {advice} them out, by ending `git stash push` with: -- :/{}",
                excluding(blocked)
            ))
        };
        if script.gives_git("--autostash") {
            refuse(&self.changed(), "Do without --autostash. Stash first and leave")?;
        }
        let switches = [script.git_arguments("switch"), script.git_arguments("checkout")].concat();
        let merges = |word: &&str| ["-m", "--merge"].contains(word) || word.starts_with("--conflict");
        if switches.iter().any(|words| words.iter().any(merges) && !words.contains(&"--")) {
            refuse(
                &self.changed(),
                "Do without --merge, which works as a stash does. Stash first and leave",
            )?;
        }
        for words in script.git_arguments("stash") {
            let saves =
                words.first().is_none_or(|word| word.starts_with('-') || ["push", "save"].contains(word));
            let has_paths = words.contains(&"--") && words.last() != Some(&"--");
            if !saves || has_paths {
                continue;
            }
            let takes_untracked = words.iter().any(|word| {
                let is_short = word.starts_with('-') && !word.starts_with("--");
                ["--include-untracked", "--all"].contains(word) || (is_short && word.contains(['u', 'a']))
            });
            let mut blocked = self.changed();
            if takes_untracked {
                blocked.extend(self.repository.untracked(self.profile));
            }
            refuse(&blocked, "Leave")?;
        }
        Ok(())
    }
}

/// The first few of some files, by their paths from a folder.
pub(super) fn names(paths: &[PathBuf], root: &Path) -> String {
    let name = |path: &PathBuf| path.strip_prefix(root).unwrap_or(path).display().to_string();
    paths.iter().take(MAX_NAMED).map(name).collect::<Vec<_>>().join(", ")
}

/// The pathspecs that leave out some files, each in whichever repository has it.
fn excluding(paths: &[PathBuf]) -> String {
    let names = paths.iter().take(MAX_NAMED).filter_map(|path| path.strip_prefix(top_of(path)?).ok());
    names.map(|name| format!(" ':!/{}'", name.display())).collect()
}
