//! The part of a profile that keeps git working among hidden and protected files, and lets it sign.

use std::collections::BTreeSet;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use coderd_exec::{Entry, Guarded, Profile, SandboxBackend};
use coderd_tools::Sandbox;

use crate::config::SessionConfig;
use crate::credential_scan::CredentialScan;
use crate::git::Overlooking;
use crate::repositories::Repositories;
use crate::tracked::{Tracking, blank_copy, has_any_under};
use crate::{git, hiding, signing};

/// `can_hide` says whether the backend can hide a file in the workspace. Blocks.
pub(super) fn add(
    config: &SessionConfig,
    profile: &mut Profile,
    sandbox: &mut Sandbox,
    credential_scan: &mut CredentialScan,
    can_hide: bool,
    moved_git_dir: Option<PathBuf>,
) -> io::Result<()> {
    let repository = &config.surroundings.repository;
    let folder = config.inputs.folder.join("git");
    // Git would go on tidying up in the background after a commit, and in a worktree it can't write all that it needs.
    sandbox.git.push(("gc.auto".to_owned(), "0".to_owned()));
    sandbox.git.push(("maintenance.auto".to_owned(), "false".to_owned()));
    if profile.without_branches.is_some() {
        // For the name of a remote's branch, git would update the files and then fail to make one like it.
        sandbox.git.push(("checkout.guess".to_owned(), "false".to_owned()));
    }
    if config.surroundings.git.signs_with_ssh && profile.backend.has_proxy() {
        let helper = signing::write_helper(&folder)?;
        sandbox.git.push(("gpg.ssh.program".to_owned(), helper.display().to_string()));
        sandbox.signer = Some(signing::signer(repository.clone(), profile.private.clone()));
    }
    // Nothing would keep a git that is running from staging a credential file that is saved just then.
    let is_git_unchecked = profile.has_lookout && !profile.backend.can_refuse_changes();
    let all = Repositories::new(repository, &credential_scan.repositories);
    // Without interception, only its file monitor can ask whether git would end half way at a guarded file.
    let needs_monitor = profile.backend.has_proxy() && !profile.backend.can_refuse_changes();
    let guards_loose_files = needs_monitor && guards_outside(&all, &config.policy.layout.roots, profile);
    if guards_loose_files {
        let [_, attributes] = git::users_rules(repository, profile);
        sandbox.git.push(git::check_patches_anywhere(&folder, &attributes)?);
    }
    let mut guarded = Vec::new();
    for (repository, paths) in all.divide(profile.hidden.iter().chain(&profile.protected).map(|it| &it.path))
    {
        if paths.is_empty() && (repository.is_inner || !is_git_unchecked) {
            // Its submodules are in git's way too.
            if !repository.is_inner && all.0.len() > 1 {
                guarded.push(repository.clone());
            }
            continue;
        }
        let tracking = credential_scan.tracked(repository, paths.clone());
        let tracked = &tracking.files;
        let overlooking = Overlooking {
            repository,
            tracking,
            hidden: if can_hide { shape_stand_ins(profile, &paths, tracking)? } else { Vec::new() },
            unchangeable: unchangeable(profile, tracked, can_hide),
            new_credentials: is_git_unchecked.then(|| hiding::ignore_rules(&config.policy)),
            checks_patches: needs_monitor && !paths.is_empty(),
        };
        if !overlooking.is_empty() {
            let git_dir = repository.git_dir();
            let (folder, inside) = if repository.is_inner {
                let name = format!(
                    "{:.16}",
                    coderd_workspace::hash(repository.workspace.as_os_str().as_encoded_bytes())
                );
                (folder.join(name), profile.inside(&git_dir))
            } else {
                (folder.clone(), moved_git_dir.clone().unwrap_or_else(|| git_dir.clone()))
            };
            sandbox.git.push(overlooking.write(&folder, &inside, profile)?);
            overlooking.outrank_lfs(&folder, &git_dir, profile)?;
        }
        if profile.backend.can_intercept() {
            let is_tracked = |entry: &mut Entry| has_any_under(tracked, &entry.path);
            let moved = profile.protected.extract_if(.., is_tracked);
            profile.guarded.extend(moved.map(|entry| Guarded { path: entry.path, git_may_update: true }));
        }
        guarded.push(repository.clone());
    }
    if is_git_unchecked || guards_loose_files || (needs_monitor && !guarded.is_empty()) {
        // The lookout halts a command that makes a hidden file, and Seatbelt refuses the file.
        let stops_at_new_files = profile.has_lookout || profile.backend == SandboxBackend::Seatbelt;
        let hidden_names = stops_at_new_files.then(|| hiding::hidden_names(&config.policy));
        git::add_monitor(&folder, &hidden_names.unwrap_or_default(), sandbox)?;
    }
    if !guarded.is_empty() {
        sandbox.repository = Some(Arc::new(Repositories(guarded)));
    }
    profile.readable.extend(Entry::at(&folder));
    Ok(())
}

/// Whether something is hidden or protected under some folders, and in none of the repositories.
fn guards_outside(all: &Repositories, roots: &[PathBuf], profile: &Profile) -> bool {
    profile.hidden.iter().chain(&profile.protected).any(|Entry { path, .. }| {
        roots.iter().any(|root| path.starts_with(root))
            && !all.0.iter().any(|it| path.starts_with(&it.workspace))
    })
}

/// The tracked files that git can read, and can't take the user's changes out of.
fn unchangeable(profile: &Profile, tracked: &BTreeSet<PathBuf>, can_hide: bool) -> Vec<PathBuf> {
    let hidden = profile.hidden.iter().filter(|_| !can_hide);
    let protected = profile.protected.iter().filter(|_| !profile.backend.can_intercept());
    let entries: Vec<_> = hidden.chain(protected).filter(|_| profile.backend.has_proxy()).collect();
    tracked.iter().filter(|path| entries.iter().any(|it| path.starts_with(&it.path))).cloned().collect()
}

/// Gives what stands in for the hidden files and folders among `paths` the sizes that git expects. It returns the paths that git
/// must overlook.
fn shape_stand_ins(
    profile: &mut Profile,
    paths: &[PathBuf],
    tracking: &Tracking,
) -> io::Result<Vec<PathBuf>> {
    let tracked = &tracking.files;
    let mut overlooked = Vec::new();
    for entry in profile.hidden.iter_mut().filter(|entry| paths.contains(&entry.path)) {
        if !entry.is_dir {
            entry.is_doubted = tracking.staged.contains(&entry.path);
            entry.size = entry.path.metadata().ok().map(|metadata| metadata.len());
        } else if has_any_under(tracked, &entry.path) {
            profile.stand_ins.insert(entry.path.clone(), blank_copy(&entry.path, tracked, &profile.private)?);
            overlooked.push(entry.path.join("**"));
        }
        overlooked.push(entry.path.clone());
    }
    Ok(overlooked)
}
