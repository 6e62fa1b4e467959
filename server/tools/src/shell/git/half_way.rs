//! Keeps git from beginning what would stop half way, at a file that it can't replace in the sandbox. A command's text is checked
//! before it runs, and each run of git again as it begins, since a script may have started that. Everything here blocks.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use coderd_exec::{Entry, GIT_CHECKOUTS, GIT_UPDATES, GitCall, GitCheck, GitWords, Profile};
use coderd_workspace::git::top_of;
use parking_lot::Mutex;

use crate::{GuardedRepository, Sandbox};

const MAX_NAMED: usize = 10;
/// With one of these, `git merge` and `git pull` begin no merge that could fail.
const NEVER_RESETTING: &[&str] = &["--ff-only", "--continue", "--abort", "--quit"];

impl Sandbox {
    /// What judges each run of git by one command. `root` is the workspace.
    pub fn git_check(&self, root: &Path) -> Option<GitCheck> {
        let all = self.repository.clone()?;
        let (profile, root) = (self.profile.clone(), root.to_owned());
        let begun: Mutex<HashSet<GitCall>> = Mutex::default();
        let has_backup = AtomicBool::new(false);
        Some(Arc::new(move |mut call: GitCall| {
            let git = &call.words();
            if !git.is(GIT_UPDATES) || !begun.lock().insert(call.clone()) {
                return None;
            }
            call.folder = profile.outside(&call.folder);
            let repository = &*all.around(std::slice::from_ref(&call.folder));
            let inspection = Inspection { git, repository, profile: &profile, root: &root };
            if call.arguments.ends_with(&["stash", "create"].map(String::from)) {
                has_backup.store(true, Relaxed);
            }
            let why = inspection.check_running(&call, has_backup.load(Relaxed)).err()?;
            Some(format!("The sandbox stopped `git {}` before it changed any file: {why}", git.command))
        }))
    }
}

/// A run of git, and what is in its way. The error of each check says why it may not run.
pub(super) struct Inspection<'a> {
    pub(super) git: &'a GitWords,
    pub(super) repository: &'a dyn GuardedRepository,
    pub(super) profile: &'a Profile,
    /// Files are named from here.
    pub(super) root: &'a Path,
}

impl Inspection<'_> {
    /// Makes the checks that depend neither on the commits that git names, nor on where it runs.
    pub(super) fn check(&self) -> Result<(), String> {
        self.check_stash()?;
        self.check_abort()?;
        self.check_merge()?;
        self.check_reset()
    }

    /// Makes all the checks, on a git that has begun. `has_backup` says whether its command has run `git stash create`.
    fn check_running(&self, call: &GitCall, has_backup: bool) -> Result<(), String> {
        if has_backup && self.git.is(&["checkout", "restore"]) && !self.git.pathspecs.is_empty() {
            self.check_way_back(call)?;
        }
        if !(call.spares_edits && self.git.is(&["reset"])) {
            self.check()?;
        }
        if self.saves_stash() && !self.git.pathspecs.is_empty() {
            let mut taken = self.changed();
            if self.profile.backend.has_own_network() {
                // Git sees a stand-in, and so none of the changes that are not staged.
                taken.retain(|path| !self.profile.hides(path));
                taken.extend(self.repository.staged(&self.profile.hidden));
            }
            taken.extend(self.stashed_untracked());
            refuse_stash(&self.repository.matching(&taken, call), "Leave")?;
        }
        // A tool that has a stash to go back to resets every file first.
        let returns_to_backup = has_backup && self.git.is(&["reset"]);
        if !call.is_nested && !returns_to_backup {
            self.check_discarded(call)?;
        }
        self.check_replaced(call)?;
        self.check_submodules(call)
    }

    /// What git can't replace in the sandbox.
    fn guarded(&self) -> Vec<Entry> {
        [&self.profile.hidden[..], &self.profile.protected].concat()
    }

    fn changed(&self) -> Vec<PathBuf> {
        self.repository.changed(&self.guarded())
    }

    /// A tool such as lint-staged makes a backup and sets changes aside. If its check then fails, it needs a hard reset to bring
    /// them back.
    fn check_way_back(&self, call: &GitCall) -> Result<(), String> {
        let blocked =
            if call.spares_edits { self.repository.staged(&self.guarded()) } else { self.changed() };
        if blocked.is_empty() {
            return Ok(());
        }
        Err(format!(
            "changes that are set aside now could not be brought back, since the user has changed {}, which the sandbox guards. Tell the user.",
            names(&blocked, self.root)
        ))
    }

    /// Git may bring a protected file to what a commit or a stash has, but only a hook's git may patch one. So a tool that saves
    /// the changes as a patch and then discards them, as pre-commit does, could bring back none of them.
    fn check_discarded(&self, call: &GitCall) -> Result<(), String> {
        let sets_aside = self.saves_stash() && self.git.has(&["-k", "--keep-index"]);
        if !sets_aside && !self.git.is(GIT_CHECKOUTS) {
            return Ok(());
        }
        let open = self.profile.guarded.iter().filter(|it| it.git_may_update);
        let entries: Vec<Entry> = open.filter_map(|it| Entry::at(&it.path)).collect();
        let mut discarded = self.repository.edited(&entries);
        if sets_aside {
            discarded = self.repository.matching(&discarded, call);
        } else if !discarded.is_empty() {
            let replaced = self.repository.replaced(&entries, call);
            discarded.retain(|path| replaced.contains(path));
        }
        if discarded.is_empty() {
            return Ok(());
        }
        Err(format!(
            "it would take out the user's changes to {}, which the sandbox guards. Leave that out, or tell the user.",
            names(&discarded, self.root)
        ))
    }

    fn check_replaced(&self, call: &GitCall) -> Result<(), String> {
        let replaced = self.repository.replaced(&self.guarded(), call);
        if replaced.is_empty() {
            return Ok(());
        }
        let opened = self.repository.open_to_git(self.profile);
        let stays_guarded = |path: &PathBuf| {
            opened.hidden.iter().chain(&opened.protected).any(|it| path.starts_with(&it.path))
        };
        let advice = if replaced.iter().any(stays_guarded) {
            "The user may have work there that is not committed, so leave it out or tell them"
        } else {
            "Git can do that only if you send the git command itself, and not through a script"
        };
        Err(format!("it would replace {}, which the sandbox guards. {advice}.", names(&replaced, self.root)))
    }

    /// To update a submodule, git rewrites the settings of that, which are protected.
    fn check_submodules(&self, call: &GitCall) -> Result<(), String> {
        let entered = self.repository.entered(self.profile, call);
        if entered.is_empty() {
            return Ok(());
        }
        Err(format!(
            "git can't update the submodule {} in the sandbox. Pass --no-recurse-submodules, or send the command with \"unsandboxed\":true.",
            names(&entered, self.root)
        ))
    }

    /// Refuses to abort a merge or the like if that would stop at a file that the user has changed since.
    fn check_abort(&self) -> Result<(), String> {
        if !self.git.has(&["--abort"]) {
            return Ok(());
        }
        // Any other abort leaves alone the changes that are not staged.
        let blocked =
            if self.git.is(&["rebase"]) { self.changed() } else { self.repository.staged(&self.guarded()) };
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
        if !self.git.is(&["merge", "pull"]) || self.git.has(NEVER_RESETTING) {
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
        if !self.git.is(&["reset"]) || !self.git.has(&["--hard"]) {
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
        let git = self.git;
        let is_automatic = git.is(&["stash"]) && git.operands == ["create", "autostash"];
        if is_automatic || git.has(&["--autostash"]) {
            refuse_stash(&self.changed(), "Do without --autostash. Stash first and leave")?;
        }
        if git.is(&["switch", "checkout"])
            && git.has(&["-m", "--merge", "--conflict"])
            && git.pathspecs.is_empty()
        {
            refuse_stash(
                &self.changed(),
                "Do without --merge, which works as a stash does. Stash first and leave",
            )?;
        }
        if self.saves_stash() && git.pathspecs.is_empty() {
            refuse_stash(&[self.changed(), self.stashed_untracked()].concat(), "Leave")?;
        }
        Ok(())
    }

    fn saves_stash(&self) -> bool {
        self.git.is(&["stash"])
            && self.git.operands.first().is_none_or(|word| word == "push" || word == "save")
    }

    /// The guarded files that git does not track, if a stash takes those too.
    fn stashed_untracked(&self) -> Vec<PathBuf> {
        let takes_ignored = self.git.has(&["-a", "--all"]);
        if takes_ignored || self.git.has(&["-u", "--include-untracked"]) {
            self.repository.untracked(self.profile, takes_ignored)
        } else {
            Vec::new()
        }
    }
}

fn refuse_stash(blocked: &[PathBuf], advice: &str) -> Result<(), String> {
    if blocked.is_empty() {
        return Ok(());
    }
    Err(format!(
        "the stash would stop half way, at files of the user's that the sandbox guards. \
         {advice} them out, by ending `git stash push` with: -- :/{}",
        excluding(blocked)
    ))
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
