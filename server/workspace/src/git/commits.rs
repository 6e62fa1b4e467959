//! Reading files from commits, and finding which differ. Everything blocks.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, BufRead};

use super::{Error, Git};

/// Has a diff show a submodule's new commit, whatever the settings say.
pub(crate) const ALL_SUBMODULES: &str = "--ignore-submodules=none";

/// With more paths than this, it is quicker to list a whole commit.
const MAX_NAMED: usize = 200;
pub(super) const LARGE_FILE_POINTER: &[u8] = b"version https://git-lfs";

/// What a commit has at a path.
pub enum Committed {
    /// A file or a link.
    Blob {
        /// As git has it: `100644`, `100755` or `120000`.
        mode: String,
        /// Its contents.
        bytes: Vec<u8>,
    },
    /// A submodule, or something too large to read.
    Other,
}

/// The commit at which the checkout branched from a revision.
pub fn branch_point(git: &Git<'_>, revision: &str) -> Result<String, Error> {
    let commit = git.find_commit(revision)?;
    git.run(&["merge-base", &commit, "HEAD"])
        .map_err(|_| Error(format!("`{revision}` has no history in common with HEAD")))
}

/// A commit that has all of two others, or `None` if they conflict.
pub fn join(git: &Git<'_>, first: &str, second: &str) -> Result<Option<String>, Error> {
    if git.contains(first, second) {
        return Ok(Some(first.to_owned()));
    } else if git.contains(second, first) {
        return Ok(Some(second.to_owned()));
    }
    let Some(tree) = merged_tree(git, first, second)? else { return Ok(None) };
    let subject = git.run(&["log", "-1", "--format=%s", second])?;
    git.commit(&tree, &[first, second], &format!("Merge: {subject}")).map(Some)
}

/// The tree that merging two commits gives, or `None` if they conflict.
pub fn merged_tree(git: &Git<'_>, first: &str, second: &str) -> Result<Option<String>, Error> {
    let Merge { tree, is_clean, .. } = merge(git, &[first, second])?;
    Ok(is_clean.then_some(tree))
}

/// What merging two commits gives.
pub(crate) struct Merge {
    /// It has the markers of any conflict.
    pub(crate) tree: String,
    /// Not every conflict is in a file.
    pub(crate) is_clean: bool,
    /// The files that conflict.
    pub(crate) conflicts: Vec<String>,
}

/// Merges two commits, which `words` has after any options. It touches no file or ref.
pub(crate) fn merge(git: &Git<'_>, words: &[&str]) -> Result<Merge, Error> {
    let start = ["merge-tree", "--write-tree", "-z", "--name-only", "--no-messages"];
    let (status, output, errors) = git.attempt(&[&start[..], words].concat())?;
    let mut parts = output.split('\0').filter(|it| !it.is_empty()).map(str::to_owned);
    match parts.next() {
        Some(tree) if status < 2 => Ok(Merge { tree, is_clean: status == 0, conflicts: parts.collect() }),
        _ => Err(Error(format!(
            "git merge-tree, which needs git 2.38, failed: {}",
            errors.lines().next().unwrap_or_default()
        ))),
    }
}

/// The paths in which two commits differ.
pub fn changed_between(git: &Git<'_>, from: &str, to: &str) -> Result<Vec<String>, Error> {
    git.names(&["diff-tree", "-r", "-z", "--name-only", ALL_SUBMODULES, from, to])
}

/// The paths in which a checkout's files may differ from a commit, less those that git ignores.
pub fn changed_since(git: &Git<'_>, commit: &str) -> Result<Vec<String>, Error> {
    let status =
        ["status", "--porcelain", "-z", "--no-renames", "--untracked-files=all", "--ignore-submodules"];
    let mut paths: BTreeSet<_> = changed_between(git, commit, "HEAD")?.into_iter().collect();
    paths.extend(git.names(&status)?.iter().filter_map(|line| line.get(3..)).map(str::to_owned));
    Ok(paths.into_iter().filter(|path| !path.ends_with('/')).collect())
}

/// What a commit has at some paths. No more than `room` bytes are read.
pub fn files_at(
    git: &Git<'_>,
    commit: &str,
    paths: &[String],
    mut room: u64,
) -> Result<BTreeMap<String, Committed>, Error> {
    let mut found = BTreeMap::new();
    if paths.is_empty() {
        return Ok(found);
    }
    let mut listing = vec!["ls-tree", "-r", "-z", "-l", "--full-tree", commit];
    if paths.len() <= MAX_NAMED {
        listing.push("--");
        listing.extend(paths.iter().map(String::as_str));
    }
    let wanted: BTreeSet<_> = paths.iter().map(String::as_str).collect();
    let mut ids = String::new();
    let mut blobs = Vec::new();
    for entry in git.clone().with("GIT_LITERAL_PATHSPECS", "1").names(&listing)? {
        let Some((facts, path)) = entry.split_once('\t').filter(|(_, path)| wanted.contains(path)) else {
            continue;
        };
        if let [mode, "blob", id, size] = facts.split_whitespace().collect::<Vec<_>>()[..]
            && let Some(size) =
                size.parse::<u64>().ok().filter(|size| *size <= room.min(crate::MAX_FILE_BYTES))
        {
            room -= size;
            ids += &format!("{id}\n");
            blobs.push((path.to_owned(), mode.to_owned(), size as usize));
        } else {
            found.insert(path.to_owned(), Committed::Other);
        }
    }
    let read = |output: &mut dyn BufRead| {
        for (path, mode, size) in blobs {
            let mut bytes = vec![0; size];
            output.skip_until(b'\n')?;
            output.read_exact(&mut bytes)?;
            output.skip_until(b'\n')?;
            let is_pointer = bytes.starts_with(LARGE_FILE_POINTER);
            found.insert(path, if is_pointer { Committed::Other } else { Committed::Blob { mode, bytes } });
        }
        io::Result::Ok(found)
    };
    let arguments = ["cat-file", "--batch"];
    git.exchange(&arguments, ids.as_bytes(), read)?.succeeded(&arguments)
}
