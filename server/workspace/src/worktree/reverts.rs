//! Knowing when work would revert other people's commits by accident. That happens when the branch's history takes in commits
//! whose changes the files then lack. No check need fail for it.

use std::collections::BTreeSet;

use super::credentials::lines_of;
use super::{Checkout, Error, Snapshot, pathspec};
use crate::git::Git;
use crate::git::commits::{self, ALL_SUBMODULES, Committed, Merge, changed_between, files_at};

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

/// Fails if a merge is under way, and files that it changed without a conflict have been put back.
pub(super) fn check_merge(checkout: &Checkout, snapshot: &Snapshot) -> Result<(), Error> {
    let (Some(other), Some(merge)) = (checkout.merging(), &snapshot.merge) else { return Ok(()) };
    let git = checkout.bare();
    let Ok(shared) = git.run(&["merge-base", &snapshot.tip, &other]) else { return Ok(()) };
    let mut names = due(&git, &shared, &snapshot.tip, &other, merge)?;
    let edited = changed(&git, &snapshot.tip, &snapshot.tree)?;
    names.retain(|name| !merge.conflicts.contains(name) && !edited.contains(name));
    refuse(names, "Have the session abort its merge, or commit that itself if this is meant")
}

/// Fails if `commit`, which has all of `base` in its history, lacks changes that the branch took in. A soft reset leaves the
/// files behind. So does an undo of a merge, which is looked for if the session `has_undone` anything.
pub(super) fn check_history(
    checkout: &Checkout,
    base: &str,
    commit: &str,
    has_undone: bool,
) -> Result<(), Error> {
    let git = checkout.bare();
    let moved = checkout.detached_head().unwrap_or_else(|| checkout.reference());
    let log =
        git.names(&["log", "-g", "-z", MAX_MOVES, "--format=%H%n%P%n%gs", &moved, "--"]).unwrap_or_default();
    let moves: Vec<Vec<&str>> = log.iter().map(|entry| entry.split('\n').collect()).collect();
    let mut names = submodules_moved_back(&git, base, commit)?;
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
        for other in taken_in.into_iter().filter(|it| !git.contains(before, it) && git.contains(commit, it)) {
            names.extend(lost(&git, Intake { before, other, after }, base, commit)?);
        }
    }
    refuse(
        names,
        &format!(
            "Have the session bring that back. If this is meant, run `git merge {}` yourself",
            checkout.branch
        ),
    )
}

/// The files in which `commit` lacks what an intake was to bring.
fn lost(git: &Git<'_>, intake: Intake<'_>, base: &str, commit: &str) -> Result<Vec<String>, Error> {
    let Intake { before, other, after } = intake;
    let Ok(shared) = git.run(&["merge-base", before, other]) else { return Ok(Vec::new()) };
    let mut names = due(git, &shared, before, other, &commits::merge(git, &[before, other])?)?;
    // A conflict may have been settled for the session's side, and the target may have gone back itself.
    let brought = changed(git, before, after)?;
    let landing = changed(git, base, commit)?;
    let is_targets = git.contains(base, other);
    names.retain(|name| brought.contains(name) && (!is_targets || landing.contains(name)));

    let edited = changed(git, before, commit)?;
    let read = |version: &str| files_at(git, version, &names, MAX_COMPARED_BYTES);
    let now = read(commit)?;
    let earlier = [read(&shared)?, read(before)?, read(other)?, read(after)?];
    let lacks_lines = |name: &String| {
        // A file that is gone has been moved or deleted on purpose.
        let Some(Committed::Blob { bytes, .. }) = now.get(name) else { return false };
        let lines = earlier.each_ref().map(|files| match files.get(name) {
            Some(Committed::Blob { bytes, .. }) => lines_of(bytes),
            _ => BTreeSet::new(),
        });
        lacks_most(&lines_of(bytes), lines)
    };
    names.retain(|name| !edited.contains(name) || lacks_lines(name));
    Ok(names)
}

/// The files that `other` has changed since `shared`, and that its `merge` changes in `before`.
fn due(git: &Git<'_>, shared: &str, before: &str, other: &str, merge: &Merge) -> Result<Vec<String>, Error> {
    let by_merge = changed(git, before, &merge.tree)?;
    Ok(changed(git, shared, other)?.intersection(&by_merge).cloned().collect())
}

fn changed(git: &Git<'_>, from: &str, to: &str) -> Result<BTreeSet<String>, Error> {
    changed_between(git, from, to).map(BTreeSet::from_iter)
}

/// The submodules that `commit` puts back where `base` had them earlier. A merge leaves a submodule's files as they were, so
/// the next `git add -A` does that.
fn submodules_moved_back(git: &Git<'_>, base: &str, commit: &str) -> Result<Vec<String>, Error> {
    let mut names = Vec::new();
    for [change, name] in git.names(&["diff-tree", "-r", "-z", ALL_SUBMODULES, base, commit])?.as_chunks().0 {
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

/// Whether a file now lacks most of what an intake did to its lines. It is also given the file's lines where the two sides parted,
/// and in the intake's three commits.
fn lacks_most(now: &BTreeSet<&[u8]>, [shared, before, other, after]: [BTreeSet<&[u8]>; 4]) -> bool {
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
