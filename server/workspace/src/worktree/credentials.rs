//! The credential files whose contents stay in a worktree when its work is committed.

use std::collections::BTreeSet;
use std::path::Path;

use super::{Checkout, Error, pathspec};
use crate::git::Git;
use crate::git::commits::changed_between;

impl Checkout {
    /// The credential files that git does not ignore, and that do not land as they are.
    pub fn credentials(&self) -> Vec<String> {
        self.uncommitted_credentials(&self.on_files(&self.own_folder()), &self.reference())
            .unwrap_or_default()
    }

    /// Those that are new, and those that have been changed and may have a secret. Contents that have only been moved, copied or
    /// merged in are in git already.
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
        if !changed.is_empty()
            && let Some(other) = &merging
        {
            // To leave one out of a merge would revert the other side's change.
            let merged = changed_between(git, tip, other)?;
            changed.retain(|name| !merged.contains(name));
        }

        let is_moved =
            |name: &String| deleted.iter().any(|it| Path::new(it).file_name() == Path::new(name).file_name());
        let (moved, mut names): (BTreeSet<String>, BTreeSet<String>) = added.into_iter().partition(is_moved);
        for name in moved.into_iter().chain(changed) {
            let path = self.path.join(&name);
            if !path.is_symlink() && (self.may_have_secret)(&path) {
                names.insert(name);
            }
        }
        let commits: Vec<_> = [tip].into_iter().chain(merging.as_deref()).collect();
        names.retain(|name| {
            !crate::load(&self.path.join(name)).is_ok_and(|it| git.has_committed(name, &it, &commits))
        });
        Ok(names.into_iter().collect())
    }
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
