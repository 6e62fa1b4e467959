//! Git in the sandbox: which of its files decide what the host runs, and keeping it from committing stand-ins.
//! Everything here blocks.

mod monitoring;
mod overlooking;
mod updates;

use std::io;
use std::path::{Path, PathBuf};

use coderd_exec::Entry;

pub(crate) use self::monitoring::{add_monitor, check_patches_anywhere};
pub(crate) use self::overlooking::{Overlooking, users_rules};
pub(crate) use self::updates::Update;

const CONTROLS: &[&str] = &["hooks", "config", "config.worktree", "commondir", "gitdir"];

/// A path as one word of a shell's command.
fn quoted(path: &Path) -> io::Result<String> {
    Ok(shlex::try_quote(&path.to_string_lossy()).map_err(io::Error::other)?.into_owned())
}

pub(crate) fn read(path: &Path) -> Option<String> {
    String::from_utf8(coderd_workspace::load(path).ok()?).ok()
}

/// The git folder that the `.git` file of a worktree or a submodule names.
pub fn own_folder(workspace: &Path) -> Option<PathBuf> {
    workspace.join(read(&workspace.join(".git"))?.strip_prefix("gitdir:")?.trim()).canonicalize().ok()
}

/// The folder outside a worktree or submodule that git needs to write. It must name this workspace in turn,
/// since a command could have written the `.git` file that points to it.
pub fn folder_elsewhere(workspace: &Path) -> Option<PathBuf> {
    let own = own_folder(workspace)?;
    let leads_to =
        |text: &str, expected: &Path| own.join(text.trim()).canonicalize().is_ok_and(|path| path == expected);
    if read(&own.join("gitdir")).is_some_and(|back| leads_to(&back, &workspace.join(".git"))) {
        return Some(own.parent().filter(|parent| parent.ends_with("worktrees"))?.parent()?.to_owned());
    }
    let config = read(&own.join("config"))?;
    config
        .lines()
        .filter_map(|line| line.trim().strip_prefix("worktree = "))
        .any(|back| leads_to(back, workspace))
        .then_some(own)
}

/// The controls of a repository, its worktrees and its submodules.
pub(crate) fn controls(git: &Path, found: &mut Vec<PathBuf>) {
    if git.symlink_metadata().is_ok_and(|metadata| !metadata.is_dir()) {
        return found.push(git.to_owned());
    } else if git.join("objects").is_dir() && Entry::at(git).is_some() {
        // What is not there can't be mounted over.
        let _ = std::fs::create_dir(git.join("hooks"));
    }
    found.extend(CONTROLS.iter().map(|name| git.join(name)));
    let mut folders = vec![git.join("worktrees"), git.join("modules")];
    while found.len() < 2000
        && let Some(folder) = folders.pop()
    {
        for entry in folder
            .read_dir()
            .into_iter()
            .flatten()
            .flatten()
            .filter(|it| it.file_type().is_ok_and(|kind| kind.is_dir()))
        {
            if entry.path().join("HEAD").exists() {
                controls(&entry.path(), found)
            } else {
                folders.push(entry.path())
            }
        }
    }
}

/// A `commondir` in a repository's own `.git` would have the host's git obey another folder's hooks. It can't be
/// kept from being made, so it is removed. Says whether there was one.
pub(crate) fn remove_redirection(workspace: &Path) -> bool {
    let path = workspace.join(".git/commondir");
    path.symlink_metadata().is_ok()
        && Entry::at(&workspace.join(".git")).is_some()
        && std::fs::remove_file(path).is_ok()
}
