//! Which files a search sees.

use std::path::Path;

use ignore::WalkBuilder;

const VERSION_CONTROL: &[&str] = &[".git", ".hg", ".jj", ".svn"];

/// A walk that honours ignore files, and follows no link. `is_closed` gets each path, and whether it is a folder.
pub fn walker(root: &Path, is_closed: impl Fn(&Path, bool) -> bool + Send + Sync + 'static) -> WalkBuilder {
    let mut walk = WalkBuilder::new(root);
    walk.hidden(false).require_git(root.ancestors().any(|dir| dir.join(".git").exists())).filter_entry(
        move |entry| {
            VERSION_CONTROL.iter().all(|it| entry.file_name() != *it)
                && !is_closed(entry.path(), entry.file_type().is_some_and(|kind| kind.is_dir()))
        },
    );
    walk
}
