//! A worktree's submodules, which are copies of the project's. What is changed in them does not land.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::{Checkout, Error, pathspec};
use crate::git::Git;
use crate::git::commits::{ALL_SUBMODULES, Committed, files_at};

const MAX_EDITED_BYTES: u64 = 64 << 20;

/// The submodules of a commit, each with its own commit.
fn listed(git: &Git<'_>, commit: &str) -> Result<Vec<(String, String)>, Error> {
    let mut found = Vec::new();
    if git.run(&["cat-file", "-e", &format!("{commit}:.gitmodules")]).is_ok() {
        for entry in git.names(&["ls-tree", "-r", "-z", "--full-tree", commit])? {
            if let Some((id, path)) = entry.strip_prefix("160000 commit ").and_then(|it| it.split_once('\t'))
            {
                found.push((path.to_owned(), id.to_owned()));
            }
        }
    }
    Ok(found)
}

/// Gives a new checkout each submodule that `source` has checked out. Its objects are copied, since commands can write it.
pub(super) fn fill(
    source: &Path,
    checkout: &Path,
    commit: &str,
    env: &BTreeMap<String, String>,
) -> Result<(), Error> {
    for (path, commit) in listed(&Git::at(source, env), commit)? {
        let [from, to] = [source, checkout].map(|it| it.join(&path));
        if !from.join(".git").exists() || Git::at(&from, env).commit_of(&commit).is_none() {
            continue;
        }
        let places = [&from, &to].map(|it| it.to_string_lossy());
        Git::at(checkout, env).run(&[
            "clone",
            "--quiet",
            "--no-checkout",
            "--no-hardlinks",
            "--",
            &places[0],
            &places[1],
        ])?;
        Git::at(&to, env).run(&["checkout", "--quiet", "--detach", &commit])?;
        fill(&from, &to, &commit, env)?;
    }
    Ok(())
}

/// The files in submodules that are not as a commit has them, each with what it has there.
pub(super) fn edits(checkout: &Checkout, commit: &str) -> Result<BTreeMap<String, Option<Committed>>, Error> {
    let mut edits = BTreeMap::new();
    let mut unread = listed(&checkout.bare(), commit)?;
    while let Some((path, commit)) = unread.pop() {
        let folder = checkout.path.join(&path);
        if !folder.read_dir().is_ok_and(|mut it| it.next().is_some()) {
            continue;
        }
        let projects: PathBuf = checkout.repository.with_file_name("").join(&path).join(".git");
        let git_dir = if projects.exists() { projects } else { folder.join(".git") };
        let index = tempfile::tempdir_in(&checkout.repository)?;
        let git = Git::at(&folder, &checkout.env).with("GIT_DIR", git_dir).with("GIT_WORK_TREE", &folder);
        let git = git.with("GIT_INDEX_FILE", index.path().join("index"));
        if git.commit_of(&commit).is_none() {
            return Err(Error(format!(
                "the project's submodule {path} lacks the commit {commit:.10}. Fetch it there first, from {}",
                folder.display()
            )));
        }
        git.run(&["read-tree", &commit])?;
        git.attempt(&["update-index", "-q", "--ignore-submodules", "--refresh"])?;
        let mut names = git.names(&["diff-files", "-z", "--name-only", "--ignore-submodules"])?;
        names.extend(git.names(&["ls-files", "-z", "--others", "--exclude-standard"])?);
        let mut originals = files_at(&git, &commit, &names, MAX_EDITED_BYTES)?;
        edits.extend(names.iter().map(|name| (format!("{path}/{name}"), originals.remove(name))));
        unread.extend(
            listed(&git, &commit)?.into_iter().map(|(inner, commit)| (format!("{path}/{inner}"), commit)),
        );
    }
    Ok(edits)
}

/// Whether a submodule is still the copy that the worktree was given, with no commit or stash of its own.
pub(super) fn is_as_given(checkout: &Checkout, path: &str) -> bool {
    let git_dir = checkout.path.join(path).join(".git");
    let log = crate::load(&git_dir.join("logs/HEAD")).unwrap_or_default();
    let is_ours = |line: &str| line.contains("\tclone: ") || line.contains("\tcheckout: ");
    checkout.repository.with_file_name("").join(path).join(".git").exists()
        && git_dir.is_dir()
        && !git_dir.join("refs/stash").exists()
        && String::from_utf8_lossy(&log).lines().all(is_ours)
}

/// Whether a repository in the worktree is only what is left of a submodule that has been removed, since git leaves its folder.
/// `tip` is the branch's commit. If it still has the submodule, a merge that is under way removes that.
pub(super) fn was_removed(checkout: &Checkout, path: &str, tip: &str) -> bool {
    let arguments = ["log", "-1", "--raw", "--format=", ALL_SUBMODULES, tip, "--", &pathspec("top", path)];
    let last_change = checkout.bare().run(&arguments).unwrap_or_default();
    last_change.split(' ').take(2).any(|mode| mode.ends_with("160000"))
}
