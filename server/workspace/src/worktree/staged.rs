//! The changes that only a worktree's index shows, and not its files.

use std::collections::{BTreeMap, BTreeSet};

use super::{Checkout, Error};
use crate::git::Git;

/// Copies them to the index of `git`. They are a submodule's new commit, and the start or end of tracking a file that git would ignore.
pub(super) fn take(checkout: &Checkout, git: &Git<'_>, submodules: &[String]) -> Result<(), Error> {
    let entries =
        checkout.on_files(&checkout.own_folder()).names(&["ls-files", "-z", "--stage"]).unwrap_or_default();
    let staged: BTreeMap<&str, &str> = entries
        .iter()
        .filter_map(|entry| entry.split_once('\t'))
        .map(|(about, name)| (name, about))
        .collect();
    // An index that is lost says nothing.
    if staged.is_empty() {
        return Ok(());
    }
    let mut updates = String::new();
    for name in submodules {
        if let Some(about) =
            staged.get(name.as_str()).filter(|it| it.starts_with("160000 ") && it.ends_with(" 0"))
        {
            updates += &format!("{about}\t{name}\0");
        }
    }
    if !updates.is_empty() {
        git.bytes(&["update-index", "-z", "--index-info"], updates.as_bytes())?;
    }
    let listing = ["ls-files", "-z", "--cached", "--ignored", "--exclude-standard"];
    let ignored = BTreeSet::from_iter(git.names(&listing)?);
    let is_untracked =
        |name: &&String| !staged.contains_key(name.as_str()) && checkout.path.join(name).exists();
    let untracked: String = ignored.iter().filter(is_untracked).flat_map(|name| [name, "\0"]).collect();
    if !untracked.is_empty() {
        git.bytes(&["update-index", "--force-remove", "-z", "--stdin"], untracked.as_bytes())?;
    }
    let is_forced = |name: &&String| {
        let path = checkout.path.join(name);
        !ignored.contains(*name) && path.is_file() && !(checkout.is_credential)(&path)
    };
    let staged_ignored = checkout.on_files(&checkout.own_folder()).names(&listing).unwrap_or_default();
    let forced: String = staged_ignored.iter().filter(is_forced).flat_map(|name| [name, "\0"]).collect();
    if !forced.is_empty() {
        git.bytes(&["update-index", "--add", "--replace", "-z", "--stdin"], forced.as_bytes())?;
    }
    Ok(())
}
