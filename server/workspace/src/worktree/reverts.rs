//! Knowing when work would revert other people's commits by accident. That happens when the branch's history takes in commits
//! whose changes the files then lack. No check need fail for it.

use std::collections::BTreeSet;

use super::credentials::lines_of;
use super::{Checkout, Error, Snapshot, pathspec};
use crate::git::commits::{ALL_SUBMODULES, Committed, changed_between, files_at};

const MAX_NAMED: usize = 10;
const MAX_COMPARED_BYTES: u64 = 16 << 20;
/// How many of the branch's latest moves are looked at.
const MAX_MOVES: &str = "--max-count=500";
/// How git's log of a branch names the moves, beside merge commits, that bring other commits' files with them.
const UPDATES: &[&str] = &["merge ", "pull", "rebase"];

/// A move of the branch that brought the commit `other` into its history.
struct Intake<'a> {
    before: &'a str,
    other: &'a str,
    after: &'a str,
}

impl Checkout {
    /// Fails if a merge is under way, and files that it changed without a conflict have been put back.
    pub(super) fn check_merge(&self, snapshot: &Snapshot) -> Result<(), Error> {
        let Some(other) = self.merging() else { return Ok(()) };
        let mut names = self.due(&snapshot.tip, &other)?;
        let edited = self.changed(&snapshot.tip, &snapshot.tree)?;
        let conflicts = self.merge_trees(&snapshot.tip, &other)?.1.unwrap_or_default();
        names.retain(|name| !conflicts.contains(name) && !edited.contains(name));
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
                names.extend(self.lost(Intake { before, other, after }, base, commit)?);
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

    /// The files in which `commit` lacks what an intake was to bring.
    fn lost(
        &self,
        Intake { before, other, after }: Intake<'_>,
        base: &str,
        commit: &str,
    ) -> Result<Vec<String>, Error> {
        let git = self.bare();
        let Ok(shared) = git.run(&["merge-base", before, other]) else { return Ok(Vec::new()) };
        let mut due = self.due(before, other)?;
        // A conflict may have been settled for the session's side, and the target may have gone back itself.
        let (brought, landing) = (self.changed(before, after)?, self.changed(base, commit)?);
        let is_targets = git.contains(base, other);
        due.retain(|name| brought.contains(name) && (!is_targets || landing.contains(name)));

        let edited = self.changed(before, commit)?;
        let mut versions = Vec::new();
        for version in [&shared, before, other, after, commit] {
            versions.push(files_at(&git, version, &due, MAX_COMPARED_BYTES)?);
        }
        let lacks_lines = |name: &String| {
            let lines = std::array::from_fn(|nth| match versions[nth].get(name) {
                Some(Committed::Blob { bytes, .. }) => lines_of(bytes),
                _ => BTreeSet::new(),
            });
            // A file that is gone has been moved or deleted on purpose.
            matches!(versions[4].get(name), Some(Committed::Blob { .. })) && lacks_most(lines)
        };
        due.retain(|name| !edited.contains(name) || lacks_lines(name));
        Ok(due)
    }

    /// The files that `other` has changed, and that a merge of it would change in `before`.
    fn due(&self, before: &str, other: &str) -> Result<Vec<String>, Error> {
        let Ok(shared) = self.bare().run(&["merge-base", before, other]) else { return Ok(Vec::new()) };
        let by_merge = self.changed(before, &self.merge_trees(before, other)?.0)?;
        Ok(self.changed(&shared, other)?.intersection(&by_merge).cloned().collect())
    }

    fn changed(&self, from: &str, to: &str) -> Result<BTreeSet<String>, Error> {
        changed_between(&self.bare(), from, to).map(BTreeSet::from_iter)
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
                let search =
                    ["log", "-1", "--format=%H", "--no-patch", ALL_SUBMODULES, &object, base, "--", &path];
                if !git.run(&search)?.is_empty() {
                    names.push(name.clone());
                }
            }
        }
        Ok(names)
    }
}

/// Whether a file now lacks most of what an intake did to its lines. It is given the file's lines where the two sides parted, in
/// the intake's three commits, and now.
fn lacks_most([shared, before, other, after, now]: [BTreeSet<&[u8]>; 5]) -> bool {
    let added = other.intersection(&after).filter(|line| !shared.contains(*line) && !before.contains(*line));
    let removed =
        shared.intersection(&before).filter(|line| !other.contains(*line) && !after.contains(*line));
    let kept: Vec<bool> =
        added.map(|line| now.contains(line)).chain(removed.map(|line| !now.contains(line))).collect();
    2 * kept.iter().filter(|is_kept| **is_kept).count() < kept.len()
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
