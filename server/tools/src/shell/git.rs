//! Lets git work among hidden and protected files, and tells the model where it can't. Everything here blocks.

mod half_way;

use std::path::PathBuf;
use std::sync::Arc;

use coderd_exec::{GIT_UPDATES, GitWords, SandboxBackend};
use coderd_policy::Script;
use coderd_protocol::event::ToolErrorCode;
use coderd_workspace::git::top_of;

use self::half_way::{Inspection, names};
use crate::{Context, Failure, GuardedRepository, Sandbox};

pub(super) const ONE_BRANCH: &str = "In this worktree git can move only the branch that it is on, which was made for this work. Commit on that: the user lands it.";
/// No alias can have one of these names, so git need not be asked.
const COMMONEST: &[&str] = &["status", "diff", "log", "show", "add", "commit", "grep", "branch"];
/// The settings with which git stashes work by itself. That would stop half way at a hidden file that has changes.
const AUTOSTASH: [&str; 3] = ["merge.autoStash", "pull.autoStash", "rebase.autoStash"];
/// The setting that has our filter tell git of the changes to hidden files, so that git does not begin to replace one.
const SHOWS_CHANGES: &str = "coderd.showChanges";

/// Fits a sandbox to what a command has git do, or refuses the command. It gives what the model is to be told afterwards.
pub(super) fn prepare(
    command: &str,
    script: &Script,
    sandbox: &mut Sandbox,
    context: &Context,
) -> Result<Option<String>, Failure> {
    check_new_branch(script, sandbox, context)?;
    let Some(repository) = sandbox.repository.clone() else { return Ok(None) };
    let expanded = with_aliases(command, script, &*repository, context);
    let script = expanded.as_ref().unwrap_or(script);
    let repository = match git_folders(script, context) {
        Some(folders) => repository.around(&folders),
        None => repository,
    };
    if updates_files(script) {
        check_encrypted(script, &*repository, sandbox, context)?;
        sandbox.profile = Arc::new(repository.open_to_git(&sandbox.profile));
        sandbox.git.push((SHOWS_CHANGES.to_owned(), "true".to_owned()));
        if !repository.changed(&sandbox.profile.hidden).is_empty() {
            sandbox.git.extend(AUTOSTASH.map(|key| (key.to_owned(), "false".to_owned())));
        }
    }
    for git in &runs_of_git(script) {
        let inspection =
            Inspection { git, repository: &*repository, profile: &sandbox.profile, root: context.root() };
        inspection.check().or_else(|why| refusal(format!("Not run: {why}")))?;
    }
    Ok(unseen_changes(script, &*repository, sandbox, context))
}

/// The runs of git in a command that may update files.
fn runs_of_git(script: &Script) -> Vec<GitWords> {
    let mut runs = Vec::new();
    for command in GIT_UPDATES {
        let parse = |words: Vec<&str>| GitWords::parse([*command].into_iter().chain(words));
        runs.extend(script.git_arguments(command).into_iter().map(parse));
    }
    runs
}

/// The folders that a command runs git in, unless its text leaves that in doubt.
fn git_folders(script: &Script, context: &Context) -> Option<Vec<PathBuf>> {
    let mut folders = Vec::new();
    for (words, cwd) in &script.commands {
        let words: Vec<&str> = words.iter().map(String::as_str).collect();
        let folder = match words[..] {
            ["git", "-C", folder, command, ..] if !command.starts_with('-') => cwd.join(folder),
            ["git", command, ..] if !command.starts_with('-') => cwd.clone(),
            _ => continue,
        };
        folders.push(context.outside_view(&folder).canonicalize().ok()?);
    }
    (folders.len() == script.git_commands().count()).then_some(folders)
}

/// Refuses a switch to a new branch in a worktree. Git would change the files, and then fail to make the branch.
fn check_new_branch(script: &Script, sandbox: &Sandbox, context: &Context) -> Result<(), Failure> {
    if sandbox.profile.without_branches.is_none()
        || !runs_of_git(script).iter().any(GitWords::switches_to_new_branch)
    {
        return Ok(());
    }
    // A repository inside the worktree, or a new one elsewhere, has its own branches.
    let is_in_worktree = |folder: &PathBuf| top_of(folder) == Some(context.root());
    if !git_folders(script, context).is_some_and(|folders| folders.iter().all(is_in_worktree)) {
        return Ok(());
    }
    refusal(format!("Not run. {ONE_BRANCH}"))
}

fn updates_files(script: &Script) -> bool {
    let only_looks =
        script.git_arguments("stash").iter().all(|words| matches!(words[..], ["list" | "show", ..]));
    script.git_commands().any(|it| GIT_UPDATES.contains(&it) && (it != "stash" || !only_looks))
}

/// A command, followed by what each alias of git's in it stands for. `None` if it has none.
fn with_aliases(
    command: &str,
    script: &Script,
    repository: &dyn GuardedRepository,
    context: &Context,
) -> Option<Script> {
    let mut added = String::new();
    for name in script.git_commands().filter(|it| !COMMONEST.contains(it) && !GIT_UPDATES.contains(it)) {
        let Some(alias) = repository.alias(name) else { continue };
        let start = alias.strip_prefix('!').map_or_else(|| format!("git {alias}"), str::to_owned);
        for words in script.git_arguments(name) {
            added += &format!("\n{start} {}", shlex::try_join(words).unwrap_or_default());
        }
    }
    let (cwd, home) = (&context.shell.cwd, &context.policy.layout.home);
    (!added.is_empty()).then(|| Script::parse(&format!("{command}{added}"), cwd.as_ref(), home))
}

/// Refuses to show the files that git stores encrypted to a command that runs any program but git.
fn check_encrypted(
    script: &Script,
    repository: &dyn GuardedRepository,
    sandbox: &Sandbox,
    context: &Context,
) -> Result<(), Failure> {
    // A commit and a push often have hooks that run the project's code.
    let runs_hooks = script.git_commands().any(|it| ["commit", "push"].contains(&it));
    let is_git_alone = script.programs().all(|it| ["git", "cd", "echo"].contains(&it))
        && !runs_hooks
        && !["--exec", "-x", "run"].iter().any(|word| script.gives_git(word));
    if is_git_alone || matches!(sandbox.profile.backend, SandboxBackend::Landlock(_)) {
        return Ok(());
    }
    let encrypted = names(&repository.encrypted(&sandbox.profile.hidden), context.root());
    if encrypted.is_empty() {
        return Ok(());
    }
    refusal(format!(
        "Not run: to update files, git must see {encrypted}, which no other program may. Send the git command by itself."
    ))
}

fn refusal(message: String) -> Result<(), Failure> {
    Err(Failure::new(ToolErrorCode::InvalidArguments, message))
}

/// Says which of the user's changes git does not see, if a command would have shown or committed them.
fn unseen_changes(
    script: &Script,
    repository: &dyn GuardedRepository,
    sandbox: &Sandbox,
    context: &Context,
) -> Option<String> {
    if !sandbox.profile.backend.has_own_network()
        || !script.git_commands().any(|it| ["add", "commit", "diff"].contains(&it))
    {
        return None;
    }
    let changed = names(&repository.changed(&sandbox.profile.hidden), context.root());
    if changed.is_empty() {
        return None;
    }
    Some(format!(
        "Git here does not see the uncommitted changes to these hidden files. Tell the user: {changed}."
    ))
}
