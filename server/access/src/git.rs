//! Git in the sandbox: which of its files decide what the host runs, and keeping it from committing stand-ins.
//! Everything here blocks.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};

use coderd_exec::{Entry, NOTICE_START, Profile, os};
use coderd_workspace::git::RuleFiles;

use crate::tracked::Repository;

const CONTROLS: &[&str] = &["hooks", "config", "config.worktree", "commondir", "gitdir"];
/// Each filter's name, and its script.
const FILTERS: &[(&str, &str)] = &[
    ("coderd", include_str!("git/as_staged.sh")),
    ("coderd-copy", include_str!("git/unless_copied.sh")),
    ("coderd-stash", include_str!("git/unless_stashed.sh")),
];

/// Settings with which git waits for the sandbox to be checked before it stages or commits, where nothing else makes it wait.
/// Git runs its file monitor before it trusts the index, and the proxy answers nothing until it has checked. The monitor then
/// fails, so git looks at every file as usual.
pub(crate) const AWAITING_CHECK: [(&str, &str); 2] = [
    (
        "core.fsmonitor",
        r#"bash -c 'exec 2>&- 3<>"/dev/tcp/127.0.0.1/${CODERD_PROXY##*:}"; printf "\r\n\r\n" >&3; read -r <&3; exit 1'"#,
    ),
    ("core.fsmonitorHookVersion", "2"),
];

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
/// unchanged. It stashes no file that is `unchangeable`. They are written to `folder`, and hold for this repository alone.
///
/// `new_credentials` is given where the supervisor can't refuse what git does. It has rules by which git ignores those, and which
/// any other overrides. Git then also looks for the notice in each file that it stages.
pub(crate) fn overlook(
    hidden: &[PathBuf],
    unchangeable: &[PathBuf],
    new_credentials: Option<&str>,
    profile: &Profile,
    repository: &Repository,
    folder: &Path,
    moved_git_dir: Option<PathBuf>,
) -> io::Result<(String, String)> {
    let workspace = &repository.workspace;
    let [patterns, unstashed] = [hidden, unchangeable].map(|paths| {
        paths
            .iter()
            .filter_map(|path| path.strip_prefix(workspace).ok()?.to_str())
            .map(pattern)
            .collect::<Vec<_>>()
    });
    let unstashed: String =
        unstashed.iter().map(|pattern| format!("\n{pattern} filter=coderd-stash")).collect();
    let first_rules = new_credentials.unwrap_or_default();
    let listed = folder.join("hidden");
    // A session can outlast an upgrade.
    let list = format!("{}\n{first_rules}{}{unstashed}", env!("CARGO_PKG_VERSION"), patterns.join("\n"));
    if read(&listed).as_ref() != Some(&list) {
        os::private_dir(folder)?;
        let mut config = write_filters(folder)? + "[core]\n";
        let ignored: String = patterns.iter().map(|pattern| format!("\n{pattern}")).collect();
        let filtered: String =
            patterns.iter().map(|pattern| format!("\n{pattern} filter=coderd coderd-hidden")).collect();
        // It comes first, so that any other filter wins.
        let copies =
            if new_credentials.is_some() && !hidden.is_empty() { "* filter=coderd-copy\n" } else { "" };
        let [users_ignored, users_attributes] = users_rules(repository, profile);
        for (setting, name, text) in [
            ("excludesFile", "ignore", format!("{first_rules}{users_ignored}{ignored}")),
            ("attributesFile", "attributes", format!("{copies}{users_attributes}{unstashed}{filtered}")),
        ] {
            os::replace_private(&folder.join(name), text.as_bytes())?;
            config += &format!("{setting} = {:?}\n", folder.join(name));
        }
        os::replace_private(&folder.join("config"), config.as_bytes())?;
        os::replace_private(&listed, list.as_bytes())?;
    }
    let git = moved_git_dir.or_else(|| own_folder(workspace));
    let git = glob::Pattern::escape(&git.unwrap_or_else(|| workspace.join(".git")).to_string_lossy());
    Ok((format!("includeIf.gitdir:{git}.path"), folder.join("config").to_string_lossy().into_owned()))
}

/// Settings with which a repository's own filters, which outrank ours, leave each stand-in to ours. Git-crypt's would otherwise
/// store the notice in place of the secret. `folder` is the one that [`overlook`] has written to.
pub(crate) fn around_filters(
    filters: &BTreeMap<String, String>,
    folder: &Path,
) -> io::Result<Vec<(String, String)>> {
    let ours = running(&folder.join("coderd"))?;
    let is_stand_in = "[ ! -w %f ] && git check-attr coderd-hidden -- %f | grep -q ': set$'";
    let around = |(name, theirs): (&String, &String)| {
        (format!("filter.{name}.clean"), format!("if {is_stand_in}; then {ours}; fi; {theirs}"))
    };
    Ok(filters.iter().map(around).collect())
}

/// The command with which git runs one of our filters.
fn running(script: &Path) -> io::Result<String> {
    let quoted = shlex::try_quote(&script.to_string_lossy()).map_err(io::Error::other)?.replace('%', "%%");
    Ok(format!("exec sh {quoted} %f"))
}

/// Writes the filters' scripts to a folder, and gives their settings.
fn write_filters(folder: &Path) -> io::Result<String> {
    os::replace_private(&folder.join("notice"), NOTICE_START.as_bytes())?;
    let mut config = String::new();
    for (name, script) in FILTERS {
        let path = folder.join(name);
        os::replace_private(&path, script.as_bytes())?;
        let clean = running(&path)?;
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

/// The texts of the files of ignore rules and of attributes that ours take the place of. A command may have written the
/// repository's settings, so a file that those name is taken only if commands are shown it.
fn users_rules(repository: &Repository, profile: &Profile) -> [String; 2] {
    let global = RuleFiles::global(&repository.env);
    let own = RuleFiles::at(&repository.workspace, &repository.env);
    let text = |own: Option<PathBuf>, global: Option<PathBuf>| {
        let own = own.and_then(|path| path.canonicalize().ok());
        let is_shown = |path: &PathBuf| profile.readable.iter().any(|entry| path.starts_with(&entry.path));
        let open = own.filter(|path| is_shown(path) && !profile.hides(path));
        read(&open.or_else(|| global?.canonicalize().ok())?)
    };
    [text(own.ignore, global.ignore), text(own.attributes, global.attributes)].map(Option::unwrap_or_default)
}
