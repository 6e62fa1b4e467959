//! Knowing when git has left a worktree where nobody means it to land from: half way through something, off its branch, or on
//! commits that the target has dropped.

use super::{Checkout, Error, Snapshot};

/// What git keeps in a worktree's own folder while it has more commits to apply, and the command that it belongs to.
const UNFINISHED: &[(&str, &str)] = &[
    ("rebase-merge", "a rebase"),
    ("rebase-apply", "a rebase or a `git am`"),
    ("sequencer", "a cherry-pick or a revert"),
];

impl Checkout {
    /// Fails if git has commits that it has yet to apply.
    pub(super) fn check_finished(&self) -> Result<(), Error> {
        match UNFINISHED.iter().find(|(name, _)| self.own_folder().join(name).exists()) {
            Some((_, what)) => Err(Error(format!(
                "git is half way through {what} in {}. Continue or abort it there",
                self.path.display()
            ))),
            None => Ok(()),
        }
    }

    /// Fails if git has put the files on other commits than the branch's. To commit them would revert some, or bring others along.
    pub(super) fn check_head(&self, snapshot: &Snapshot) -> Result<(), Error> {
        let git = self.bare();
        let name = format!("worktrees/{}/HEAD", self.path.file_name().unwrap_or_default().display());
        let Some(head) = git.commit_of(&name).filter(|head| *head != snapshot.tip) else { return Ok(()) };
        // With no sandbox, the work may be in commits on a new branch that began at the session's.
        let last_switch = ["log", "-g", "-1", "--format=%H", "--grep-reflog=^checkout: ", &name, "--"];
        let began_at = git.run(&last_switch).unwrap_or_default();
        if git.contains(&head, &snapshot.tip) && (began_at.is_empty() || began_at == snapshot.tip) {
            return Ok(());
        }
        Err(Error(format!(
            "the worktree has left its branch for {head:.10}, so its files are those of other commits. Run `git switch {}` in {}, and merge there what is to land",
            self.branch,
            self.path.display()
        )))
    }

    /// Fails if the work would bring back a commit that has been amended or dropped on the target since the worktree was made
    /// from `first`.
    pub(super) fn check_dropped(&self, first: &str, target: &str, snapshot: &Snapshot) -> Result<(), Error> {
        let git = self.bare();
        let name = format!("refs/heads/{target}");
        if git.contains(&name, first) || !git.contains(&snapshot.tip, first) {
            return Ok(());
        }
        let was_there =
            git.run(&["log", "-g", "--format=%H", &name, "--"]).is_ok_and(|it| it.contains(first));
        // A commit that has only been rebased is marked with a minus.
        let commits = git.run(&["cherry", &name, first]).unwrap_or_default();
        match commits.lines().find_map(|line| line.strip_prefix("+ ")) {
            Some(dropped) if was_there => Err(Error(format!(
                "{target} no longer has the commit {dropped:.10}, which the work would bring back. Have the session commit, and run `git rebase --onto {target} {first:.10}`"
            ))),
            _ => Ok(()),
        }
    }
}
