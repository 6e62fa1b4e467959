//! The credential files whose contents stay in a worktree when its work is committed.

use std::collections::BTreeSet;
use std::path::Path;

use super::{Checkout, Error, Snapshot, pathspec};
use crate::git::Git;
use crate::git::commits::changed_between;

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
        let deleted = listed_as(git, "--deleted", &tracked)?;
        let mut changed = listed_as(git, "--modified", &tracked)?;
        changed.retain(|name| !deleted.contains(name));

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
                moved_from(git, name, &contents.unwrap_or_default(), &deleted)
            };
            if old_name.is_none() || (!path.is_symlink() && (self.may_have_secret)(&path)) {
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
fn moved_from<'d>(git: &Git<'_>, name: &str, contents: &[u8], deleted: &'d [String]) -> Option<&'d String> {
    let text = String::from_utf8_lossy(contents);
    let lines: BTreeSet<&str> = text.lines().collect();
    let is_much_the_same = |old_name: &&String| {
        let old = git.run(&["cat-file", "blob", &format!(":0:{old_name}")]).unwrap_or_default();
        !old.is_empty() && 2 * old.lines().filter(|line| lines.contains(line)).count() >= old.lines().count()
    };
    let has_same_name = |old_name: &&String| Path::new(old_name).file_name() == Path::new(name).file_name();
    deleted.iter().find(has_same_name).or_else(|| deleted.iter().find(is_much_the_same))
}

/// Those of some tracked files that `git ls-files` lists with an option.
fn listed_as(git: &Git<'_>, option: &str, names: &[String]) -> Result<Vec<String>, Error> {
    if names.is_empty() {
        return Ok(Vec::new());
    }
    let specs: Vec<_> = names.iter().map(|name| pathspec("top", name)).collect();
    git.names(
        &["ls-files", "-z", option, "--"]
            .into_iter()
            .chain(specs.iter().map(String::as_str))
            .collect::<Vec<_>>(),
    )
}
