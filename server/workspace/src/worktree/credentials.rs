//! The credential files whose contents stay in a worktree when its work is committed.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use super::{Checkout, Error, Snapshot, pathspec};
use crate::git::Git;
use crate::git::commits::{Committed, changed_between, files_at};

/// How much is read of the old contents of the deleted files, and of the changed ones.
const MAX_OLD_BYTES: u64 = 16 << 20;

impl Checkout {
    /// The credential files that git does not ignore, and that do not land as they are.
    pub fn credentials(&self) -> Vec<String> {
        self.uncommitted_credentials(&self.on_files(&self.own_folder()), &self.reference())
            .unwrap_or_default()
    }

    /// Those that are new, and those that have been changed and may have a secret. Contents that have only been moved, copied or
    /// merged in are in git already. If one that has been moved stays, so does the deletion of its old path.
    pub(super) fn uncommitted_credentials(&self, git: &Git<'_>, tip: &str) -> Result<Vec<String>, Error> {
        let (merging, copied) = (self.merging(), self.copied());
        let is_credential =
            |name: &String| (self.is_credential)(&self.path.join(name)) && !copied.contains(name);
        let mut added = git.names(&["ls-files", "-z", "--others", "--exclude-standard"])?;
        added.retain(is_credential);
        let mut tracked = git.names(&["ls-files", "-z"])?;
        tracked.retain(is_credential);
        let mut changed = changed_among(git, &tracked)?;
        if added.is_empty() && changed.is_empty() {
            return Ok(Vec::new());
        }
        let deleted = git.names(&["ls-files", "-z", "--deleted"])?;
        changed.retain(|name| !deleted.contains(name));
        let deleted = files_at(git, tip, &deleted, MAX_OLD_BYTES)?;
        let before_change = files_at(git, tip, &changed, MAX_OLD_BYTES)?;

        let commits: Vec<_> = [tip].into_iter().chain(merging.as_deref()).collect();
        let mut staying = BTreeSet::new();
        for name in added.iter().chain(&changed) {
            let path = self.path.join(name);
            let contents = crate::load(&path).ok();
            if contents.as_ref().is_some_and(|it| git.has_committed(name, it, &commits)) {
                continue;
            }
            let old_name = if changed.contains(name) {
                Some(name)
            } else {
                moved_from(name, &contents.unwrap_or_default(), &deleted)
            };
            let was_credential = old_name.is_some_and(|old_name| tracked.contains(old_name));
            let before = match old_name.and_then(|it| before_change.get(it).or(deleted.get(it))) {
                Some(Committed::Blob { bytes, .. }) => &bytes[..],
                _ => &[],
            };
            if !was_credential || (!path.is_symlink() && (self.may_bring_secret)(&path, before)) {
                staying.extend([name].into_iter().chain(old_name).cloned());
            }
        }
        Ok(staying.into_iter().collect())
    }

    /// Fails if a credential file that stays in the worktree is among those in which two commits or trees differ.
    pub(super) fn check_credentials(&self, snapshot: &Snapshot, from: &str, to: &str) -> Result<(), Error> {
        if snapshot.credentials.is_empty() {
            return Ok(());
        }
        let changed = changed_between(&self.bare(), from, to)?;
        match snapshot.credentials.iter().find(|name| changed.contains(name)) {
            Some(name) => Err(Error(format!(
                "{} is a credential file, so it is not committed as it is, and the target has changed it too. Take your change out of it, or commit it there yourself",
                self.path.join(name).display()
            ))),
            None => Ok(()),
        }
    }
}

/// The deleted file that a new one was moved from. It had the same name, or else half of its lines are in the new one.
fn moved_from<'d>(
    name: &str,
    contents: &[u8],
    deleted: &'d BTreeMap<String, Committed>,
) -> Option<&'d String> {
    let new_lines = lines_of(contents);
    let is_much_the_same = |old_name: &&String| {
        let Some(Committed::Blob { bytes, .. }) = deleted.get(*old_name) else { return false };
        let old_lines = lines_of(bytes);
        !old_lines.is_empty() && 2 * old_lines.intersection(&new_lines).count() >= old_lines.len()
    };
    let has_same_name = |old_name: &&String| Path::new(old_name).file_name() == Path::new(name).file_name();
    deleted.keys().find(has_same_name).or_else(|| deleted.keys().find(is_much_the_same))
}

pub(super) fn lines_of(contents: &[u8]) -> BTreeSet<&[u8]> {
    contents.split(|byte| *byte == b'\n').map(<[u8]>::trim_ascii).filter(|line| !line.is_empty()).collect()
}

/// Those of some tracked files that have been changed or deleted.
fn changed_among(git: &Git<'_>, names: &[String]) -> Result<Vec<String>, Error> {
    if names.is_empty() {
        return Ok(Vec::new());
    }
    let specs: Vec<_> = names.iter().map(|name| pathspec("top", name)).collect();
    let mut arguments = vec!["ls-files", "-z", "--modified", "--"];
    arguments.extend(specs.iter().map(String::as_str));
    git.names(&arguments)
}
