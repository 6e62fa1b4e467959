//! Knowing when git has left a worktree where nobody means it to land from: half way through something, off its branch, or on
//! commits that the target has dropped.

use std::collections::HashSet;

use super::{Checkout, Error, Snapshot};

/// What git keeps in a worktree's own folder while it has more commits to apply, and the command that it belongs to.
const UNFINISHED: &[(&str, &str)] = &[
    ("rebase-merge", "a rebase"),
    ("rebase-apply", "a rebase or a `git am`"),
    ("sequencer", "a cherry-pick or a revert"),
];

/// Fails if git has commits that it has yet to apply.
pub(super) fn check_finished(checkout: &Checkout) -> Result<(), Error> {
    match UNFINISHED.iter().find(|(name, _)| checkout.own_folder().join(name).exists()) {
        Some((_, what)) => Err(Error(format!(
            "git is half way through {what} in {}. Continue or abort it there",
            checkout.path.display()
        ))),
        None => Ok(()),
    }
}

/// Fails if git has put the files on other commits than the branch's. To commit them would revert some, or bring others along.
pub(super) fn check_head(checkout: &Checkout, snapshot: &Snapshot) -> Result<(), Error> {
    let git = checkout.bare();
    let name = format!("worktrees/{}/HEAD", checkout.path.file_name().unwrap_or_default().display());
    let Some(head) = git.commit_of(&name).filter(|head| *head != snapshot.tip) else { return Ok(()) };
    // With no sandbox, the work may be in commits on a new branch that began at the session's.
    let last_switch = ["log", "-g", "-1", "--format=%H", "--grep-reflog=^checkout: ", &name, "--"];
    let began_at = git.run(&last_switch).unwrap_or_default();
    if git.contains(&head, &snapshot.tip) && (began_at.is_empty() || began_at == snapshot.tip) {
        return Ok(());
    }
    Err(Error(format!(
        "the worktree has left its branch for {head:.10}, so its files are those of other commits. Run `git switch {}` in {}, and merge there what is to land",
        checkout.branch,
        checkout.path.display()
    )))
}

/// Fails if the work would bring back a commit that the target once had, and that has been amended or dropped. The session's
/// own work may land again.
pub(super) fn check_dropped(checkout: &Checkout, target: &str, snapshot: &Snapshot) -> Result<(), Error> {
    let git = checkout.bare();
    let name = format!("refs/heads/{target}");
    let brought = git.run(&["rev-list", &snapshot.tip, "--not", &name, "--"])?;
    let brought: HashSet<&str> = brought.lines().collect();
    let log_of = |name: &str| git.run(&["log", "-g", "--format=%H %gs", name, "--"]).unwrap_or_default();
    let (targets_log, own_log) = (log_of(&name), log_of(&checkout.reference()));
    let moves = || targets_log.lines().filter_map(|line| line.split_once(' '));
    let is_own = |commit: &str| {
        let is_landing = |reason: &str| reason.starts_with("coder land") || reason.contains(&checkout.branch);
        own_log.contains(commit) && moves().any(|(to, reason)| to == commit && is_landing(reason))
    };
    let Some((former, _)) = moves().find(|(commit, _)| brought.contains(commit) && !is_own(commit)) else {
        return Ok(());
    };
    // A commit that has only been rebased is marked with a minus.
    let commits = git.run(&["cherry", &name, former])?;
    match commits.lines().filter_map(|line| line.strip_prefix("+ ")).next_back() {
        Some(dropped) => Err(Error(format!(
            "{target} no longer has the commit {dropped:.10}, which the work would bring back. Have the session commit, and run `git rebase --onto {target} {former:.10}`"
        ))),
        None => Ok(()),
    }
}
