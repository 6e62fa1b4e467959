//! What a command that leaves the sandbox would run of the files that the session could have changed. Everything here blocks.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use coderd_exec::programs;
use coderd_library::Scripts;
use coderd_policy::Script;
use coderd_protocol::event::Access;

use crate::Context;

const MAX_NAMED: usize = 10;
/// The hooks that each of git's commands runs. Any other may run them all.
#[rustfmt::skip]
const HOOKS: &[(&str, &[&str])] = &[
    ("push", &["pre-push", "reference-transaction"]),
    ("commit", &["pre-commit", "prepare-commit-msg", "commit-msg", "post-commit", "post-rewrite", "reference-transaction", "post-index-change"]),
    ("add", &["post-index-change"]),
    ("tag", &["reference-transaction"]),
];

/// `has_safe_path` says that the command looks for no program where the session could have put one.
pub(super) fn changed_code(
    command: &str,
    script: &Script,
    has_safe_path: bool,
    context: &Context,
) -> Option<Access> {
    let root = context.root();
    let is_changed = |path: &&PathBuf| changed_at(path).is_some_and(|time| time >= context.began);
    let name = |path: &Path| path.strip_prefix(root).unwrap_or(path).display().to_string();
    let mut named = BTreeSet::new();
    for hook in hooks(script, context) {
        let scripts = Scripts::of_file(&hook, root);
        let others: Vec<_> =
            scripts.files.iter().chain(&scripts.manifests).filter(|path| **path != hook).collect();
        let changed: Vec<_> = others.iter().copied().filter(is_changed).collect();
        named.extend(changed.iter().map(|path| format!("{} (through {})", name(path), name(&hook))));
        // An earlier session may have changed what is not in git's own folder.
        let is_in_tree = hook.starts_with(root) && !hook.starts_with(root.join(".git"));
        if is_changed(&&hook) {
            named.insert(name(&hook));
        } else if changed.is_empty() && (is_in_tree || scripts.runs_project || !others.is_empty()) {
            named.insert(format!("the project's code (through {})", name(&hook)));
        }
    }
    let mut files = Scripts::of(command, &context.outside_view(&context.shell.cwd), root).files;
    if !has_safe_path {
        let path = context.client_env.get("PATH").map(String::as_str);
        let found = script.programs().filter_map(|program| programs::find_anywhere(program, path));
        files.extend(found.filter(|program| programs::is_writable(program)));
    }
    named.extend(files.iter().filter(is_changed).map(|path| name(path)));
    if named.is_empty() {
        None
    } else {
        Some(Access::ChangedCode { paths: named.into_iter().take(MAX_NAMED).collect() })
    }
}

/// The hooks in the workspace that a script may have git run.
fn hooks(script: &Script, context: &Context) -> Vec<PathBuf> {
    let mut commands: Vec<_> = script.git_commands().collect();
    if script.programs().any(|program| program == "gh") {
        commands.push("push");
    }
    let is_run = |name: &str| {
        let runs =
            |command: &&str| HOOKS.iter().find(|it| it.0 == *command).is_none_or(|it| it.1.contains(&name));
        !name.contains('.') && name.contains('-') && commands.iter().any(runs)
    };
    let mut folders = context.policy.layout.hook_folders.clone();
    // Husky's own hooks only start those in the folder above.
    folders
        .extend(folders.clone().iter().filter(|it| it.ends_with(".husky/_")).map(|it| it.with_file_name("")));
    for start in [context.root().to_owned(), context.outside_view(&context.shell.cwd)] {
        folders.push(coderd_workspace::find_root(&start).join(".git/hooks"));
    }
    let entries = folders.iter().flat_map(|folder| folder.read_dir().into_iter().flatten().flatten());
    entries.filter(|entry| is_run(&entry.file_name().to_string_lossy())).map(|entry| entry.path()).collect()
}

/// A command can set a file's time of modification, but not this.
fn changed_at(path: &Path) -> Option<SystemTime> {
    let metadata = path.metadata().ok()?;
    std::cfg_select! {
        unix => {{
            use std::os::unix::fs::MetadataExt;
            let time = std::time::Duration::new(metadata.ctime().try_into().ok()?, metadata.ctime_nsec().try_into().ok()?);
            Some(std::time::UNIX_EPOCH + time)
        }}
        _ => { metadata.modified().ok() }
    }
}
