//! Knowing when work would revert other people's commits by accident. That happens when the branch's history takes in commits
//! whose changes the files then lack. No check need fail for it.

use std::collections::BTreeSet;

use super::{Checkout, Error, Snapshot, pathspec};
use crate::git::commits::{ALL_SUBMODULES, changed_between};

const MAX_NAMED: usize = 10;
/// How many of the branch's latest moves are looked at.
const MAX_MOVES: &str = "--max-count=500";
/// How git's log of a branch names the moves, beside merge commits, that bring other commits' files with them.
const UPDATES: &[&str] = &["merge ", "pull", "rebase"];

impl Checkout {
    /// Fails if a merge is under way, and files that it changed without a conflict have been put back.
    pub(super) fn check_merge(&self, snapshot: &Snapshot) -> Result<(), Error> {
        let Some(other) = self.merging() else { return Ok(()) };
        let mut names = self.lacking(&snapshot.tip, &other, &snapshot.tree)?;
        let conflicts = self.merge_trees(&snapshot.tip, &other)?.1.unwrap_or_default();
        names.retain(|name| !conflicts.contains(name));
        refuse(names, "Have the session abort its merge, or commit that itself if this is meant")
    }

    /// Fails if `commit`, which has all of `base` in its history, lacks changes that the branch took in. A soft reset leaves the
    /// files behind. So does an undo of a merge, which is looked for if the session `has_undone` anything.
    pub(super) fn check_reverts(&self, base: &str, commit: &str, has_undone: bool) -> Result<(), Error> {
        let git = self.bare();
        let moved = self.detached_head().unwrap_or_else(|| self.reference());
        let log = git
            .names(&["log", "-g", "-z", MAX_MOVES, "--format=%H%n%P%n%gs", &moved, "--"])
            .unwrap_or_default();
        let moves: Vec<Vec<&str>> = log.iter().map(|entry| entry.split('\n').collect()).collect();
        let mut names = self.submodules_moved_back(base, commit)?;
        for pair in moves.windows(2) {
            let (&[after, parents, reason], &[before, ..]) = (&pair[0][..], &pair[1][..]) else { continue };
            let taken_in = if reason.starts_with("reset") {
                vec![after]
            } else if has_undone && parents.contains(' ') {
                parents.split(' ').collect()
            } else if has_undone && UPDATES.iter().any(|start| reason.starts_with(start)) {
                vec![after]
            } else {
                continue;
            };
            for other in
                taken_in.into_iter().filter(|it| !git.contains(before, it) && git.contains(commit, it))
            {
                let mut lacking = self.lacking(before, other, commit)?;
                // A conflict may have been settled for the session's side, and the target may have gone back itself.
                let brought = BTreeSet::from_iter(changed_between(&git, before, after)?);
                let landing = BTreeSet::from_iter(changed_between(&git, base, commit)?);
                let is_targets = git.contains(base, other);
                lacking.retain(|name| brought.contains(name) && (!is_targets || landing.contains(name)));
                names.extend(lacking);
            }
        }
        refuse(
            names,
            &format!(
                "Have the session bring that back. If this is meant, run `git merge {}` yourself",
                self.branch
            ),
        )
    }

    /// The files that a merge of `other` would change in `before`, and that `tree` still has just as `before` did.
    fn lacking(&self, before: &str, other: &str, tree: &str) -> Result<Vec<String>, Error> {
        let git = self.bare();
        let Ok(shared) = git.run(&["merge-base", before, other]) else { return Ok(Vec::new()) };
        let set = |from: &str, to: &str| changed_between(&git, from, to).map(BTreeSet::from_iter);
        let due = set(before, &self.merge_trees(before, other)?.0)?;
        let made = set(before, tree)?;
        let mut names = changed_between(&git, &shared, other)?;
        names.retain(|name| due.contains(name) && !made.contains(name));
        Ok(names)
    }

    /// The submodules that `commit` puts back where `base` had them earlier. A merge leaves a submodule's files as they were, so
    /// the next `git add -A` does that.
    fn submodules_moved_back(&self, base: &str, commit: &str) -> Result<Vec<String>, Error> {
        let git = self.bare();
        let mut names = Vec::new();
        for [change, name] in
            git.names(&["diff-tree", "-r", "-z", ALL_SUBMODULES, base, commit])?.as_chunks().0
        {
            if let [":160000", "160000", _, new, _] = change.split(' ').collect::<Vec<_>>()[..] {
                let (object, path) = (format!("--find-object={new}"), pathspec("top", name));
                if !git
                    .run(&[
                        "log",
                        "-1",
                        "--format=%H",
                        "--no-patch",
                        ALL_SUBMODULES,
                        &object,
                        base,
                        "--",
                        &path,
                    ])?
                    .is_empty()
                {
                    names.push(name.clone());
                }
            }
        }
        Ok(names)
    }
}

/// Fails if there are any names.
fn refuse(mut names: Vec<String>, advice: &str) -> Result<(), Error> {
    if names.is_empty() {
        return Ok(());
    }
    names.sort();
    names.dedup();
    names.truncate(MAX_NAMED);
    Err(Error(format!("the work reverts what others have committed, in {}. {advice}", names.join(", "))))
}
