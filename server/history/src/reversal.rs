//! Reversing changes on the files as they are now, and writing the result all or nothing.

use std::collections::{BTreeMap, HashSet};
use std::io;
use std::path::Path;

use coderd_protocol::api::{AffectedFile, FileAction};
use coderd_protocol::event::{Attribution, Change, FileKind, FileState};
use coderd_store::{Contents, Deposit};
use coderd_workspace::{MAX_FILE_BYTES, Replacement, hash};
use serde::{Deserialize, Serialize};

use crate::capture::look;
use crate::history::is_kept;
use crate::{Picked, Result};

/// All that an undo writes. It is logged first, so that it can be finished after a crash.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Plan {
    /// Each path, from what it is to what it will be, in order of path.
    pub steps: Vec<Change>,
    /// The changes that it reverses, each by its record's `seq` and its path.
    pub reverses: Vec<(u64, String)>,
    /// The part of a change that it reverses instead, by its record's `seq`.
    #[serde(default)]
    pub shortens: Option<(u64, Change)>,
}

/// A plan, and what it means for each file.
#[derive(Default)]
pub struct Reversal {
    /// The plan. It must not be carried out if any file conflicts.
    pub plan: Plan,
    /// The files.
    pub files: Vec<AffectedFile>,
    /// A line for each of some things that keep a folder from going.
    pub leftovers: Vec<String>,
    /// The contents that it needs stored: those that it replaces, and those that it has merged.
    fresh: Vec<(String, Vec<u8>)>,
}

/// The least sure of some attributions.
pub(crate) fn least_sure(all: impl Iterator<Item = Attribution>) -> Attribution {
    all.max_by_key(|it| (*it == Attribution::Ambiguous, *it == Attribution::Observed))
        .unwrap_or(Attribution::Exact)
}

pub(crate) fn by_path(picked: &Picked) -> BTreeMap<&str, Vec<&(u64, Attribution, Change)>> {
    let mut grouped: BTreeMap<_, Vec<_>> = BTreeMap::new();
    picked.changes.iter().for_each(|it| grouped.entry(it.2.path.as_str()).or_default().push(it));
    grouped
}

pub(crate) fn action(from: Option<&FileState>, to: Option<&FileState>) -> FileAction {
    match (from, to) {
        (None, _) => FileAction::Create,
        (_, None) => FileAction::Delete,
        _ => FileAction::Modify,
    }
}

pub(crate) fn is_folder(state: Option<&FileState>) -> bool {
    state.is_some_and(|state| state.kind == FileKind::Folder)
}

/// A path under a link names nothing of its own.
fn current(path: &str) -> io::Result<Option<(FileState, Vec<u8>)>> {
    let is_direct = Path::new(path)
        .parent()
        .is_some_and(|folder| coderd_workspace::resolve(folder).is_ok_and(|real| real == folder));
    if is_direct { look(Path::new(path), MAX_FILE_BYTES) } else { Ok(None) }
}

impl Reversal {
    /// Works out how to reverse some changes, writing nothing.
    pub fn of(picked: &Picked, contents: &Contents) -> Result<Self> {
        let mut reversal = Self::default();
        for (path, changes) in
            by_path(picked).into_iter().filter(|(_, changes)| changes.iter().all(|it| is_kept(&it.2)))
        {
            let (from, bytes) = current(path)?.unzip();
            let (mut to, mut merged, mut conflicts) =
                (from.clone(), bytes.clone().map(|bytes| (false, bytes)), false);
            for (.., Change { before, after, .. }) in changes.iter().rev() {
                match (&mut to, after, before) {
                    (now, ..) if now == after || now == before => (to, merged) = (before.clone(), None),
                    (Some(now), Some(after), Some(before))
                        if now.kept && now.kind == after.kind && now.kind == before.kind =>
                    {
                        let ours = match merged.take() {
                            Some((_, bytes)) => bytes,
                            None => stored(contents, now)?,
                        };
                        let result = merge(&stored(contents, after)?, ours, stored(contents, before)?)
                            .filter(|_| now.kind != FileKind::Link);
                        conflicts |= result.is_none();
                        (now.mode, now.hash) = (
                            if now.mode == after.mode { before.mode } else { now.mode },
                            hash(result.as_deref().unwrap_or_default()),
                        );
                        merged = Some((true, result.unwrap_or_default()));
                    }
                    // A folder that someone has since changed is theirs to keep.
                    (now, after, None) if is_folder(now.as_ref()) && is_folder(after.as_ref()) => {}
                    _ => conflicts = true,
                }
            }
            let action = match &merged {
                _ if conflicts => FileAction::Conflict,
                Some((true, _)) => FileAction::Merge,
                _ => action(from.as_ref(), to.as_ref()),
            };
            let is_only_folder = from.iter().chain(&to).all(|state| state.kind == FileKind::Folder);
            if conflicts || (from != to && !is_only_folder) {
                reversal.files.push(AffectedFile::new(
                    path,
                    action,
                    least_sure(changes.iter().map(|it| it.1)),
                ));
            }
            reversal.plan.reverses.extend(changes.iter().map(|(seq, ..)| (*seq, path.to_owned())));
            if from != to {
                let is_known = |state: &FileState| {
                    changes.iter().any(|it| it.2.after.as_ref().is_some_and(|after| after.hash == state.hash))
                };
                reversal.fresh.extend(
                    from.as_ref().filter(|state| !is_known(state)).map(|state| state.hash.clone()).zip(bytes),
                );
                reversal
                    .fresh
                    .extend(to.as_ref().map(|state| state.hash.clone()).zip(merged.map(|(_, bytes)| bytes)));
                reversal.plan.steps.push(Change::new(path).before(from).after(to));
            }
        }
        let removed = reversal.plan.steps.iter().filter(|step| step.after.is_none());
        let gone: HashSet<_> = removed.clone().map(|step| Path::new(&step.path)).collect();
        let entries = removed
            .filter(|step| is_folder(step.before.as_ref()))
            .flat_map(|step| std::fs::read_dir(&step.path));
        let left =
            entries.flatten().flatten().map(|it| it.path()).filter(|path| !gone.contains(path.as_path()));
        reversal.leftovers =
            left.take(10).map(|path| format!("left in a new folder: {}", path.display())).collect();
        if picked.is_part {
            reversal.plan.reverses.clear();
            reversal.plan.shortens = picked.changes.first().map(|(seq, _, part)| (*seq, part.clone()));
        }
        Ok(reversal)
    }

    /// Stores all that the plan, and a redo of it, will need.
    pub fn secure(&self, session: &str, contents: &Contents) -> Result<()> {
        let mut deposit = Deposit::default();
        self.fresh.iter().for_each(|(hash, bytes)| deposit.add(hash, bytes));
        deposit.uses.extend(self.fresh.iter().map(|(hash, _)| (session.to_owned(), hash.clone())));
        contents.store(deposit)
    }
}

fn stored(contents: &Contents, state: &FileState) -> Result<Vec<u8>> {
    let missing = || io::Error::other(format!("the contents {:.12} are no longer stored", state.hash)).into();
    if state.kind == FileKind::Folder {
        Ok(Vec::new())
    } else {
        contents.get(&state.hash)?.ok_or_else(missing)
    }
}

/// What `theirs` changed from `base`, applied to `ours`.
fn merge(base: &[u8], ours: Vec<u8>, theirs: Vec<u8>) -> Option<Vec<u8>> {
    match () {
        () if ours == base || ours == theirs => Some(theirs),
        () if theirs == base => Some(ours),
        () if [base, &ours, &theirs].iter().any(|bytes| bytes.contains(&0)) => None,
        () => diffy::merge_bytes(base, &ours, &theirs).ok(),
    }
}

impl Plan {
    /// Writes every step, or takes back those that it has written. It can be run again after a crash.
    pub fn carry_out(&self, contents: &Contents) -> Result<()> {
        let forward: Vec<_> = self
            .steps
            .iter()
            .map(|step| (step.path.as_str(), step.before.as_ref(), step.after.as_ref()))
            .collect();
        write_all(&forward, contents, true).inspect_err(|_| {
            let _ = write_all(
                &forward.iter().map(|(path, from, to)| (*path, *to, *from)).collect::<Vec<_>>(),
                contents,
                false,
            );
        })
    }
}

type Step<'a> = (&'a str, Option<&'a FileState>, Option<&'a FileState>);

/// Folders are kept open to their owner until all that is in them has been written.
fn write_all(steps: &[Step<'_>], contents: &Contents, stops_at_failure: bool) -> Result<()> {
    let open = |state: Option<&FileState>| {
        let (mut state, bits) = (state?.clone(), if is_folder(state) && cfg!(unix) { 0o700 } else { 0 });
        state.mode |= bits;
        Some(state)
    };
    let opened: Vec<_> = steps.iter().map(|(path, from, to)| (*path, open(*from), open(*to))).collect();
    let opened: Vec<_> = opened.iter().map(|(path, from, to)| (*path, from.as_ref(), to.as_ref())).collect();
    for (step, open) in steps.iter().zip(&opened).filter(|(step, open)| step.1 != open.1) {
        // After a crash it may have gone already. If it is still in the way, a later write says so.
        let _ = write(step.0, step.1, open.1, open.1, contents);
    }
    write_in_order(&opened, contents, stops_at_failure)?;
    let closed = steps.iter().zip(&opened).rev().filter(|(step, open)| step.2 != open.2);
    closed.into_iter().try_for_each(|(step, open)| write(step.0, open.2, step.2, step.2, contents))
}

/// Removes from the deepest up, then writes from the top down.
fn write_in_order(steps: &[Step<'_>], contents: &Contents, stops_at_failure: bool) -> Result<()> {
    let leaves =
        |(_, from, to): &&Step<'_>| from.is_some() && (to.is_none() || is_folder(*from) != is_folder(*to));
    let removals = steps.iter().rev().filter(leaves).map(|(path, from, to)| (*path, *from, None, *to));
    let writes = steps
        .iter()
        .filter(|(.., to)| to.is_some())
        .map(|step| (step.0, step.1.filter(|_| !leaves(&step)), step.2, step.2));
    for (path, from, to, finally) in removals.chain(writes) {
        let written = write(path, from, to, finally, contents);
        written.or_else(|error| {
            if stops_at_failure { Err(io::Error::other(format!("{path}: {error}"))) } else { Ok(()) }
        })?;
    }
    Ok(())
}

fn write(
    path: &str,
    from: Option<&FileState>,
    to: Option<&FileState>,
    finally: Option<&FileState>,
    contents: &Contents,
) -> Result<()> {
    let _ = coderd_workspace::recover(Path::new(path));
    let now = current(path)?.map(|(state, _)| state);
    if now.as_ref() == to || now.as_ref() == finally {
        return Ok(());
    } else if now.as_ref() != from && !(is_folder(now.as_ref()) && is_folder(to)) {
        return Err(io::Error::other("it changed while the undo was under way").into());
    }
    let bytes = to.map(|state| stored(contents, state)).transpose()?.unwrap_or_default();
    let replacement = match to.map(|state| (state.kind, state.mode)) {
        None => Replacement::Nothing,
        Some((FileKind::Folder, mode)) => Replacement::Folder(mode),
        Some((FileKind::Link, _)) => Replacement::Link(&bytes),
        Some((_, mode)) => Replacement::File(&bytes, mode),
    };
    match coderd_workspace::replace_entry(Path::new(path), replacement) {
        // What others have put in a folder keeps it there.
        Err(error) if error.kind() == io::ErrorKind::DirectoryNotEmpty && finally.is_none() => Ok(()),
        result => Ok(result?),
    }
}
