//! Git in the sandbox: which of its files decide what the host runs, and keeping it from committing stand-ins.
//! Everything here blocks.

use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};

use coderd_exec::{Entry, os, stand_in_text};

use crate::tracked::Repository;

const CONTROLS: &[&str] = &["hooks", "config", "config.worktree", "commondir", "gitdir"];
/// Each filter's name, and its script.
const FILTERS: &[(&str, &str)] =
    &[("coderd", include_str!("git/as_staged.sh")), ("coderd-copy", include_str!("git/unless_copied.sh"))];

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

/// Settings with which git ignores hidden files that it does not track, and takes those that it does for
/// unchanged. They are written to `folder`, and hold for this repository alone.
pub(crate) fn overlook(
    hidden: &[PathBuf],
    repository: &Repository,
    folder: &Path,
    moved_git_dir: Option<PathBuf>,
) -> io::Result<(String, String)> {
    let workspace = &repository.workspace;
    let patterns: Vec<_> =
        hidden.iter().filter_map(|path| path.strip_prefix(workspace).ok()?.to_str()).map(pattern).collect();
    let listed = folder.join("hidden");
    // A session can outlast an upgrade.
    let list = format!("{}\n{}", env!("CARGO_PKG_VERSION"), patterns.join("\n"));
    if read(&listed).as_ref() != Some(&list) {
        os::private_dir(folder)?;
        let mut config = write_filters(folder)? + "[core]\n";
        let ignored: String = patterns.iter().map(|pattern| format!("\n{pattern}")).collect();
        let filtered: String = patterns.iter().map(|pattern| format!("\n{pattern} filter=coderd")).collect();
        // A copied folder has stand-ins under the same names, and a copied file is often named like `.env.example`.
        // These lines come first, so that any other wins.
        let names: BTreeSet<_> =
            patterns.iter().filter_map(|it| it.rsplit('/').next()).filter(|it| *it != "**").collect();
        let copies: String = names.iter().map(|name| format!("**/{name}* filter=coderd-copy\n")).collect();
        for (setting, name, before, after) in
            [("excludesFile", "ignore", "", &ignored), ("attributesFile", "attributes", &*copies, &filtered)]
        {
            let users = users_own(setting, name, repository).unwrap_or_default();
            os::replace_private(&folder.join(name), format!("{before}{users}{after}").as_bytes())?;
            config += &format!("{setting} = {:?}\n", folder.join(name));
        }
        os::replace_private(&folder.join("config"), config.as_bytes())?;
        os::replace_private(&listed, list.as_bytes())?;
    }
    let git = moved_git_dir.or_else(|| own_folder(workspace));
    let git = glob::Pattern::escape(&git.unwrap_or_else(|| workspace.join(".git")).to_string_lossy());
    Ok((format!("includeIf.gitdir:{git}.path"), folder.join("config").to_string_lossy().into_owned()))
}

/// Writes the filters' scripts to a folder, and gives their settings.
fn write_filters(folder: &Path) -> io::Result<String> {
    os::replace_private(&folder.join("notice"), &stand_in_text(None))?;
    let mut config = String::new();
    for (name, script) in FILTERS {
        let path = folder.join(name);
        os::replace_private(&path, script.as_bytes())?;
        let quoted = shlex::try_quote(&path.to_string_lossy()).map_err(io::Error::other)?.replace('%', "%%");
        let clean = format!("sh {quoted} %f");
        config += &format!("[filter {name:?}]\nclean = {clean:?}\nsmudge = cat\nrequired = true\n");
    }
    Ok(config)
}

/// One pattern that is right in both kinds of file. `?` stands in for whatever either would need escaped.
fn pattern(relative: &str) -> String {
    let (path, all_under) = relative.strip_suffix("/**").map_or((relative, ""), |folder| (folder, "/**"));
    format!(
        "/{}{all_under}",
        path.replace(|it: char| it.is_ascii_whitespace() || "[]*\\\"".contains(it), "?")
    )
}

/// The user's own global file, which ours takes the place of.
fn users_own(setting: &str, name: &str, repository: &Repository) -> Option<String> {
    let chosen = repository
        .git()
        .run(&["config", "--global", "--path", &format!("core.{setting}")])
        .map(PathBuf::from);
    let env = &repository.env;
    let config = env
        .get("XDG_CONFIG_HOME")
        .map(PathBuf::from)
        .or_else(|| Some(Path::new(env.get("HOME")?).join(".config")))?;
    read(&chosen.unwrap_or_else(|_| config.join("git").join(name)).canonicalize().ok()?)
}
