//! Reversing what happened to a repository. Whatever was deleted comes back, the index is reversed entry by entry, and a ref
//! goes back if it was deleted or moved other than forward. New commits, objects and repositories stay, but for a merge in a
//! session's own worktree.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::Path;

use coderd_protocol::api::{AffectedFile, FileAction};
use coderd_protocol::event::{Attribution, Change, FileKind, FileState, RefChange};
use coderd_store::Contents;

use super::chain::{Outcome, Reversed, Rule};
use super::{Reversal, attribution_of};
use crate::changes::role_of;
use crate::git::Role;
use crate::git::index::Staged;
use crate::git::refs::Refs;
use crate::picked::Logged;
use crate::{Keeper, Picked, Result};

pub(super) fn add(reversal: &mut Reversal, picked: &Picked, keeper: &Keeper) -> Result<()> {
    let Some(contents) = keeper.contents() else { return Ok(()) };
    let committed_in = add_refs(reversal, picked, keeper);
    let mut restored: BTreeMap<&str, Attribution> = BTreeMap::new();
    let mut staying = BTreeSet::new();
    let deleted_again = delete_again(reversal, picked, contents)?;
    for (path, changes) in &picked.by_path {
        let Some((git_dir, role)) =
            changes.iter().find_map(|it| it.change.git_dir.as_deref().zip(role_of(&it.change)))
        else {
            continue;
        };
        if deleted_again.iter().any(|folder| Path::new(path).starts_with(folder)) {
            continue;
        }
        let mut member = Reversed::of(path, changes, Rule::OnlyIfUnchanged, contents)?;
        let is_deletion = matches!(member.outcome, Outcome::Becomes(None));
        if role == Role::Index
            && member.from.is_some()
            && (is_deletion || matches!(member.outcome, Outcome::Conflict))
        {
            member.outcome = reverse_index(&member, contents)?;
        }
        // A merge that was finished by a commit is not under way again, since that commit stays.
        let is_finished = role == Role::Progress && member.from.is_none() && committed_in.contains(git_dir);
        if picked.is_in_new_repository(git_dir)
            || is_finished
            || (is_deletion && !matches!(role, Role::Progress | Role::Index))
        {
            if picked.is_redo && is_deletion {
                staying.insert(git_dir);
            }
            member.outcome = Outcome::Unchanged;
        }
        match member.outcome {
            Outcome::Left(why) => reversal.left.push(format!("{why}: {path}")),
            Outcome::Expired => reversal.left.push(format!("its contents are no longer stored: {path}")),
            Outcome::Conflict if matches!(role, Role::Other | Role::Index) => {
                reversal.left.push(format!("left as it is, since it has changed since: {path}"));
            }
            _ => {
                reversal.needs_confirmation |= member.is_doubtful();
                // Thousands of objects are one line.
                let is_listed = member.from.is_some() && matches!(role, Role::Other | Role::Index);
                if !is_listed && matches!(member.outcome, Outcome::Becomes(_)) {
                    restored.insert(git_dir, member.attribution);
                }
                reversal.add(member, is_listed);
            }
        }
    }
    reversal
        .left
        .extend(staying.into_iter().map(|git_dir| format!("the history that came back stays: {git_dir}")));
    for (git_dir, attribution) in restored {
        let action = if Path::new(git_dir).exists() { FileAction::Modify } else { FileAction::Create };
        reversal.files.push(AffectedFile::new(git_dir, action, attribution));
    }
    Ok(())
}

/// For a redo: deletes each git folder that the undo brought back, whole. One that has been worked in since is a
/// conflict. Returns the folders that it has dealt with, either way.
fn delete_again<'p>(
    reversal: &mut Reversal,
    picked: &'p Picked,
    contents: &Contents,
) -> Result<Vec<&'p str>> {
    let mut folders: Vec<&str> = Vec::new();
    if !picked.is_redo {
        return Ok(folders);
    }
    for (folder, changes) in &picked.by_path {
        let is_brought_back =
            changes.iter().any(|it| it.change.git_dir.as_ref() == Some(folder) && it.change.before.is_none());
        if !is_brought_back || folders.iter().any(|outer| Path::new(folder).starts_with(outer)) {
            continue;
        }
        folders.push(folder);
        let mut members = Vec::new();
        let mut is_untouched = true;
        for entry in walkdir::WalkDir::new(folder).follow_root_links(false) {
            let recorded = entry.ok().and_then(|entry| picked.by_path.get_key_value(entry.path().to_str()?));
            let Some((path, changes)) = recorded else {
                is_untouched = false;
                break;
            };
            let mut member = Reversed::of(path, changes, Rule::OnlyIfUnchanged, contents)?;
            is_untouched &= member.is_own || has_same_entries(&member, contents)?;
            member.outcome = Outcome::Becomes(None);
            members.push(member);
        }
        if is_untouched {
            reversal.files.push(AffectedFile::new(folder, FileAction::Delete, Attribution::Exact));
            for member in members {
                reversal.add(member, false);
            }
        } else if Path::new(folder).exists() {
            reversal.files.push(AffectedFile::new(folder, FileAction::Conflict, Attribution::Exact));
        }
    }
    Ok(folders)
}

/// Whether a file is an index that has been written since, and stages what it did then.
fn has_same_entries(member: &Reversed<'_>, contents: &Contents) -> Result<bool> {
    let Some(change) = member.changes.last().map(|it| &it.change) else { return Ok(false) };
    let (Some(Role::Index), Some(state)) = (role_of(change), &change.after) else { return Ok(false) };
    let then = Staged::parse(contents.get(&state.hash)?.as_deref());
    let now = Staged::parse(Some(&crate::keeper::read(Path::new(&*member.path))?));
    Ok(then.zip(now).is_some_and(|(then, now)| then.is_same_as(&now)))
}

/// For an index that has been written since, which even `git status` does.
fn reverse_index(member: &Reversed<'_>, contents: &Contents) -> Result<Outcome> {
    let staged = |state: &Option<FileState>| -> Result<Option<Staged>> {
        Ok(match state {
            Some(state) => contents.get(&state.hash)?.and_then(|bytes| Staged::parse(Some(&bytes))),
            None => Staged::parse(None),
        })
    };
    let bytes = crate::keeper::read(Path::new(&*member.path))?;
    let (Some(now), Some(mut reversed)) = (Staged::parse(Some(&bytes)), Staged::parse(Some(&bytes))) else {
        return Ok(Outcome::Conflict);
    };
    for Change { before, after, .. } in member.changes.iter().rev().map(|it| &it.change) {
        let Some((before, after)) = staged(before)?.zip(staged(after)?) else { return Ok(Outcome::Conflict) };
        reversed = reversed.reverse(&before, &after);
    }
    if reversed.is_same_as(&now) {
        return Ok(Outcome::Unchanged);
    }
    let Some((bytes, from)) = reversed.into_bytes().zip(member.from.as_ref()) else {
        return Ok(Outcome::Conflict);
    };
    Ok(Outcome::Merged(
        FileState::new(FileKind::File, from.mode, coderd_workspace::hash(&bytes), true),
        Some(bytes),
    ))
}

/// Whether a session's own branch has moved forward over other branches' commits. If it stayed there while the files went back, a
/// landing would revert those commits.
fn takes_in_others(change: &RefChange, keeper: &Keeper) -> bool {
    let (Some(before), Some(after)) = (&change.before, &change.after) else { return false };
    if !change.name.starts_with("refs/heads/coder/") {
        return false;
    }
    let git = crate::git::on(change.git_dir.as_ref(), &keeper.git_env);
    let range = format!("{before}..{after}");
    let count = |more: &[&str]| git.run(&[&["rev-list", "--count", &range], more].concat()).ok();
    count(&[]) != count(&["--not", "--exclude=coder/*", "--branches", "--exclude=*/coder/*", "--remotes"])
}

/// Returns the repositories in which new commits stay.
fn add_refs<'p>(reversal: &mut Reversal, picked: &'p Picked, keeper: &Keeper) -> BTreeSet<&'p str> {
    let mut by_ref: BTreeMap<_, Vec<Logged<RefChange>>> = BTreeMap::new();
    for logged in &picked.refs {
        let RefChange { git_dir, name, stash, before, after, .. } = &logged.change;
        let entry = stash.as_ref().and(before.as_ref().or(after.as_ref()));
        by_ref.entry((git_dir.as_str(), name, entry)).or_default().push(logged.clone());
    }
    let mut listings: HashMap<&str, Option<Refs>> = HashMap::new();
    let mut committed_in = BTreeSet::new();
    for ((git_dir, name, _), changes) in by_ref {
        let first = &changes[0].change;
        let last = &changes[changes.len() - 1].change;
        let path = first.path();
        let is_new = (first.before.is_none() && first.is_forward) || picked.is_in_new_repository(git_dir);
        let goes_back =
            |change: &&RefChange| !is_new && (!change.is_forward || takes_in_others(change, keeper));
        let Some(undone) = changes.iter().map(|it| &it.change).find(goes_back) else {
            if last.after.is_some()
                && (name == "HEAD" || name.starts_with("refs/heads/"))
                && changes[0].attribution != Attribution::Exact
            {
                committed_in.insert(git_dir);
                reversal.left.push(format!("new commits and branches stay: {path}"));
            }
            reversal.plan.reverses.extend(changes.iter().map(|it| (it.seq, path.clone())));
            continue;
        };
        let refs = listings.entry(git_dir).or_insert_with(|| Refs::list(git_dir.as_ref(), &keeper.git_env));
        let now = refs.as_ref().and_then(|refs| refs.target_of(undone));
        let is_blocked = now.is_none() && refs.as_ref().is_some_and(|refs| refs.is_in_the_way_of(name));
        let comes_back = picked
            .by_path
            .range(git_dir.to_owned()..)
            .next()
            .is_some_and(|(path, _)| path.starts_with(git_dir));
        if now != undone.before
            && ((refs.is_some() && now != last.after) || is_blocked || (refs.is_none() && !comes_back))
        {
            let was = undone.before.as_deref().unwrap_or("nothing");
            reversal
                .left
                .push(format!("left as it is, since it has changed since (it was at {was}): {path}"));
            continue;
        }
        reversal.plan.reverses.extend(changes.iter().map(|it| (it.seq, path.clone())));
        if now == undone.before {
            continue;
        }
        let attribution = attribution_of(&changes);
        reversal.needs_confirmation |= attribution == Attribution::Ambiguous && now.is_some();
        if refs.is_some() {
            let action = match (&now, &undone.before) {
                (None, _) => FileAction::Create,
                (_, None) => FileAction::Delete,
                _ => FileAction::Modify,
            };
            reversal.files.push(AffectedFile::new(path, action, attribution));
        }
        let step = RefChange::new(git_dir, name, refs.is_none()).before(now).after(undone.before.clone());
        reversal.plan.refs.push(step.stash(undone.stash.clone()).pack(undone.pack.clone()));
    }
    committed_in
}
