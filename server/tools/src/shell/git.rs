//! Lets git work among hidden and protected files, and tells the model where it can't. Everything here blocks.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use coderd_exec::{Entry, GIT_UPDATES, SandboxBackend, switches_to_new_branch};
use coderd_policy::Script;
use coderd_protocol::event::ToolErrorCode;

use crate::{Context, Failure, GuardedRepository, Sandbox};

pub(super) const ONE_BRANCH: &str = "In this worktree git can move only the branch that it is on, which was made for this work. Commit on that: the user lands it.";
const MAX_NAMED: usize = 10;
/// No alias can have one of these names, so git need not be asked.
const COMMONEST: &[&str] = &["status", "diff", "log", "show", "add", "commit", "grep", "branch"];
/// With one of these, `git merge` and `git pull` begin no merge that could fail.
const NEVER_RESETTING: &[&str] = &["--ff-only", "--continue", "--abort", "--quit"];
/// The settings with which git stashes work by itself. That would stop half way at a hidden file that has changes.
const AUTOSTASH: [&str; 3] = ["merge.autoStash", "pull.autoStash", "rebase.autoStash"];
/// The setting that has our filter tell git of the changes to hidden files, so that git does not begin to replace one.
const SHOWS_CHANGES: &str = "coderd.emptyMeansChanged";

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
    sandbox.repository = Some(repository.clone());
    if updates_files(script) {
        check_encrypted(script, sandbox, context)?;
        sandbox.profile = Arc::new(repository.open_to_git(&sandbox.profile));
        sandbox.git.push((SHOWS_CHANGES.to_owned(), "true".to_owned()));
        if !repository.changed(&sandbox.profile.hidden).is_empty() {
            sandbox.git.extend(AUTOSTASH.map(|key| (key.to_owned(), "false".to_owned())));
        }
    }
    check_stash(script, sandbox)?;
    check_abort(script, sandbox, context)?;
    check_merge(script, sandbox, context)?;
    check_reset(script, sandbox)?;
    Ok(unseen_changes(script, sandbox, context))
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
    let switches = |command: &str| {
        script
            .git_arguments(command)
            .iter()
            .any(|words| switches_to_new_branch(&[&[command], &words[..]].concat()))
    };
    if sandbox.profile.without_branches.is_none() || !(switches("switch") || switches("checkout")) {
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
fn check_encrypted(script: &Script, sandbox: &Sandbox, context: &Context) -> Result<(), Failure> {
    let Some(repository) = &sandbox.repository else { return Ok(()) };
    // A commit and a push often have hooks that run the project's code.
    let runs_hooks = script.git_commands().any(|it| ["commit", "push"].contains(&it));
    let is_git_alone = script.programs().all(|it| ["git", "cd", "echo"].contains(&it))
        && !runs_hooks
        && !["--exec", "-x", "run"].iter().any(|word| script.gives_git(word));
    if is_git_alone || matches!(sandbox.profile.backend, SandboxBackend::Landlock(_)) {
        return Ok(());
    }
    let encrypted = names(&repository.encrypted(&sandbox.profile.hidden), context);
    if encrypted.is_empty() {
        return Ok(());
    }
    let message = format!(
        "Not run: to update files, git must see {}, which no other program may. Send the git command by itself.",
        encrypted.join(", ")
    );
    refusal(message)
}

fn names(paths: &[PathBuf], context: &Context) -> Vec<String> {
    let name = |path: &PathBuf| path.strip_prefix(context.root()).unwrap_or(path).display().to_string();
    paths.iter().take(MAX_NAMED).map(name).collect()
}

/// Refuses to abort a merge or the like if that would stop half way, at a file that the user has changed since.
fn check_abort(script: &Script, sandbox: &Sandbox, context: &Context) -> Result<(), Failure> {
    let Some(repository) = sandbox.repository.as_ref().filter(|_| script.gives_git("--abort")) else {
        return Ok(());
    };
    let guarded = guarded(sandbox);
    // Any other abort leaves alone the changes that are not staged.
    let is_rebase = script.git_commands().any(|it| it == "rebase");
    let blocked = if is_rebase { repository.changed(&guarded) } else { repository.staged(&guarded) };
    if blocked.is_empty() {
        return Ok(());
    }
    let message = format!(
        "Not run: git would stop half way at {}, which the sandbox guards. Ask the user to abort.",
        names(&blocked, context).join(", ")
    );
    refusal(message)
}

/// Refuses a merge while a guarded file has staged changes. Git would reset every file as it gave up, and stop half way at that one.
fn check_merge(script: &Script, sandbox: &Sandbox, context: &Context) -> Result<(), Failure> {
    let Some(repository) = &sandbox.repository else { return Ok(()) };
    let merges = [script.git_arguments("merge"), script.git_arguments("pull")].concat();
    if merges.iter().all(|words| words.iter().any(|word| NEVER_RESETTING.contains(word))) {
        return Ok(());
    }
    let staged = repository.staged(&guarded(sandbox));
    if staged.is_empty() {
        return Ok(());
    }
    let message = format!(
        "Not run: git can't merge while the user's changes to {} are staged. Pass --ff-only, or ask the user to commit them.",
        names(&staged, context).join(", ")
    );
    refusal(message)
}

/// Refuses a hard reset that would stop half way, at a file that the user has changed.
fn check_reset(script: &Script, sandbox: &Sandbox) -> Result<(), Failure> {
    let is_hard = script.git_arguments("reset").iter().any(|words| words.contains(&"--hard"));
    let Some(repository) = sandbox.repository.as_ref().filter(|_| is_hard) else { return Ok(()) };
    let blocked = repository.changed(&guarded(sandbox));
    if blocked.is_empty() {
        return Ok(());
    }
    let left_out = excluding(&blocked);
    let message = format!(
        "Not run: the reset would stop half way, at files of the user's that the sandbox guards. \
         Move the branch with `git reset --keep`. To discard the other changes, run: git restore --staged --worktree -- :/{left_out}"
    );
    refusal(message)
}

fn refusal(message: String) -> Result<(), Failure> {
    Err(Failure::new(ToolErrorCode::InvalidArguments, message))
}

/// What git can't replace in the sandbox.
fn guarded(sandbox: &Sandbox) -> Vec<Entry> {
    [&sandbox.profile.hidden[..], &sandbox.profile.protected].concat()
}

/// The top folder of the innermost repository that has a path.
fn top_of(path: &Path) -> Option<&Path> {
    path.ancestors().find(|folder| folder.join(".git").exists())
}

/// The pathspecs that leave out some files, each in whichever repository has it.
fn excluding(paths: &[PathBuf]) -> String {
    let names = paths.iter().take(MAX_NAMED).filter_map(|path| path.strip_prefix(top_of(path)?).ok());
    names.map(|name| format!(" ':!/{}'", name.display())).collect()
}

/// Refuses a stash that would stop half way, with the work taken out of the tree, at a file that it may not change.
fn check_stash(script: &Script, sandbox: &Sandbox) -> Result<(), Failure> {
    let Some(repository) = &sandbox.repository else { return Ok(()) };
    let changed = || repository.changed(&guarded(sandbox));
    let refuse = |blocked: &[PathBuf], advice: &str| {
        if blocked.is_empty() {
            return Ok(());
        }
        let left_out = excluding(blocked);
        let message = format!(
            "Not run: the stash would stop half way, at files of the user's that the sandbox guards. \
             {advice} them out, by ending `git stash push` with: -- :/{left_out}"
        );
        refusal(message)
    };
    if script.gives_git("--autostash") {
        refuse(&changed(), "Do without --autostash. Stash first and leave")?;
    }
    let switches = [script.git_arguments("switch"), script.git_arguments("checkout")].concat();
    let merges = |word: &&str| ["-m", "--merge"].contains(word) || word.starts_with("--conflict");
    if switches.iter().any(|words| words.iter().any(merges) && !words.contains(&"--")) {
        refuse(&changed(), "Do without --merge, which works as a stash does. Stash first and leave")?;
    }
    for words in script.git_arguments("stash") {
        let saves = words.first().is_none_or(|word| word.starts_with('-') || ["push", "save"].contains(word));
        let has_paths = words.contains(&"--") && words.last() != Some(&"--");
        if !saves || has_paths {
            continue;
        }
        let takes_untracked = words.iter().any(|word| {
            let is_short = word.starts_with('-') && !word.starts_with("--");
            ["--include-untracked", "--all"].contains(word) || (is_short && word.contains(['u', 'a']))
        });
        let mut blocked = changed();
        if takes_untracked {
            blocked.extend(repository.untracked(&sandbox.profile));
        }
        refuse(&blocked, "Leave")?;
    }
    Ok(())
}

/// Says which of the user's changes git does not see, if a command would have shown or committed them.
fn unseen_changes(script: &Script, sandbox: &Sandbox, context: &Context) -> Option<String> {
    if !sandbox.profile.backend.has_own_network()
        || !script.git_commands().any(|it| ["add", "commit", "diff"].contains(&it))
    {
        return None;
    }
    let changed = names(&sandbox.repository.as_ref()?.changed(&sandbox.profile.hidden), context);
    if changed.is_empty() {
        return None;
    }
    Some(format!(
        "Git here does not see the uncommitted changes to these hidden files. Tell the user: {}.",
        changed.join(", ")
    ))
}
