//! What the model must know of git among hidden and protected files. Everything here blocks.

use std::path::PathBuf;

use coderd_policy::Script;
use coderd_protocol::event::ToolErrorCode;

use crate::{Context, Failure, Sandbox};

const MAX_NAMED: usize = 10;

fn names(paths: &[PathBuf], context: &Context) -> Vec<String> {
    let name = |path: &PathBuf| path.strip_prefix(context.root()).unwrap_or(path).display().to_string();
    paths.iter().take(MAX_NAMED).map(name).collect()
}

/// Refuses a stash that would stop half way, with the work taken out of the tree, at a file that it may not change.
pub(super) fn check_stash(script: &Script, sandbox: &Sandbox, context: &Context) -> Result<(), Failure> {
    let Some(repository) = &sandbox.repository else { return Ok(()) };
    let changed = || repository.changed(&[&sandbox.profile.hidden[..], &sandbox.profile.protected].concat());
    let refuse = |blocked: &[PathBuf], advice: &str| {
        if blocked.is_empty() {
            return Ok(());
        }
        let left_out: String = names(blocked, context).iter().map(|name| format!(" ':!/{name}'")).collect();
        let message = format!(
            "Not run: the stash would stop half way, at files of the user's that the sandbox guards. \
             {advice} them out, by ending `git stash push` with: -- :/{left_out}"
        );
        Err(Failure::new(ToolErrorCode::InvalidArguments, message))
    };
    if script.gives_git("--autostash") {
        refuse(&changed(), "Do without --autostash. Stash first and leave")?;
    }
    for words in script.git_arguments("stash") {
        let saves = words.first().is_none_or(|word| word.starts_with('-') || ["push", "save"].contains(word));
        if !saves || words.contains(&"--") {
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
pub(super) fn unseen_changes(script: &Script, sandbox: &Sandbox, context: &Context) -> Option<String> {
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
