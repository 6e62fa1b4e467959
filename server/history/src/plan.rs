//! Writing an undo, all or nothing.

use std::collections::BTreeSet;
use std::io;
use std::path::Path;

use coderd_protocol::event::{Change, FileKind, FileState, RefChange, SessionMoved};
use coderd_store::Contents;
use coderd_workspace::{Replacement, Source, in_parallel};
use serde::{Deserialize, Serialize};

use crate::changes::follow;
use crate::git::refs;
use crate::state::{Found, Naming, Stamp, current, is_folder, naming_of, same, same_contents, time_of};
use crate::{Keeper, Result};

/// A held file of this size is linked back into place rather than copied.
const LINK_FROM_BYTES: u64 = 1 << 20;

/// All that an undo writes. It is logged first, so that it can be finished after a crash.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Plan {
    /// Each path, from what it is to what it will be, in order of path.
    pub steps: Vec<Change>,
    /// The refs to move. One that `is_forward` is set wherever it points now, since its repository is being restored with
    /// it.
    #[serde(default)]
    pub refs: Vec<RefChange>,
    /// The read-only folders that it writes in, and leaves as they are. They are opened for as long as that takes.
    #[serde(default)]
    pub locked_folders: Vec<Change>,
    /// The changes that it reverses, each by its record's `seq` and its path.
    pub reverses: Vec<(u64, String)>,
    /// The records that it deals with as a whole, even if it leaves some of their changes.
    #[serde(default)]
    pub passes: Vec<u64>,
    /// The part of a change that it reverses instead, by its record's `seq`.
    #[serde(default)]
    pub shortens: Option<(u64, Change)>,
    /// What is committed with its success, by whichever daemon finishes it.
    #[serde(default)]
    pub requested: Requested,
}

/// The rest of the request that an undo serves.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Requested {
    /// For a rewind, the first `seq` that leaves the conversation.
    pub rewinds_from: Option<u64>,
    /// Its `commandId`, the fingerprint of that, and its result.
    pub receipt: Option<[String; 3]>,
}

#[derive(Clone, Copy)]
struct Step<'a> {
    path: &'a str,
    from: Option<&'a FileState>,
    to: Option<&'a FileState>,
}

impl Plan {
    /// Finds the read-only folders among those that its steps write in.
    pub(crate) fn note_locked_folders(&mut self) {
        let mut folders: BTreeSet<_> =
            self.steps.iter().filter_map(|step| Path::new(&step.path).parent()).collect();
        for step in &self.steps {
            folders.remove(Path::new(&step.path));
        }
        for folder in folders {
            if let Some(stamp) = Stamp::at(folder)
                && stamp.is_folder()
                && stamp.mode & 0o200 == 0
            {
                let unchanged =
                    Change::new(folder.to_string_lossy()).before(stamp.state()).after(stamp.state());
                self.locked_folders.push(unchanged);
            }
        }
    }

    /// Rewrites every path, after the workspace has been renamed.
    pub(crate) fn follow(&mut self, moved: &SessionMoved) {
        let shortened = self.shortens.iter_mut().map(|(_, part)| part);
        follow(moved, self.steps.iter_mut().chain(&mut self.locked_folders).chain(shortened), &mut self.refs);
        for (_, path) in &mut self.reverses {
            moved.update(path);
        }
    }

    /// Writes every step, or takes back those that it has written. It can be run again after a crash.
    pub fn carry_out(&self, keeper: &Keeper) -> Result<()> {
        let Some(contents) = keeper.contents() else { return Ok(()) };
        let steps = self.steps.iter().chain(&self.locked_folders);
        let mut forward: Vec<_> = steps
            .map(|it| Step { path: &it.path, from: it.before.as_ref(), to: it.after.as_ref() })
            .collect();
        forward.sort_by_key(|step| step.path);
        let set_refs = |steps: &[RefChange]| {
            let by_repository = steps.chunk_by(|a, b| a.git_dir == b.git_dir);
            by_repository
                .map(|steps| refs::apply(steps, contents, &keeper.git_env))
                .fold(Ok(()), io::Result::and)
        };
        let mut written = write_all(&forward, contents, true);
        if written.is_ok() {
            written = set_refs(&self.refs);
            if written.is_err() {
                let reversed =
                    self.refs.iter().map(|it| it.clone().before(it.after.clone()).after(it.before.clone()));
                let _ = set_refs(&reversed.collect::<Vec<_>>());
            }
        }
        if written.is_err() {
            let backward: Vec<_> =
                forward.iter().map(|it| Step { from: it.to, to: it.from, ..*it }).collect();
            let _ = write_all(&backward, contents, false);
        }
        flush(&forward);
        Ok(written?)
    }
}

/// Flushes each file system that was written. A failure there is not the undo's, whose files are in place.
fn flush(steps: &[Step<'_>]) {
    let folders: BTreeSet<_> = steps.iter().filter_map(|step| Path::new(step.path).parent()).collect();
    let mut devices = BTreeSet::new();
    for folder in folders {
        let Ok(metadata) = folder.metadata() else { continue };
        let device = std::cfg_select! {
            unix => { std::os::unix::fs::MetadataExt::dev(&metadata) }
            _ => { u64::from(metadata.is_dir()) }
        };
        if devices.insert(device) {
            let _ = coderd_workspace::flush(folder);
        }
    }
}

/// Folders are kept open to their owner until all that is in them has been written.
fn write_all(steps: &[Step<'_>], contents: &Contents, stops_at_failure: bool) -> io::Result<()> {
    let open = |state: Option<&FileState>| {
        let mut state = state?.clone();
        if state.kind == FileKind::Folder && cfg!(unix) {
            state.mode |= 0o700;
        }
        Some(state)
    };
    let states: Vec<_> = steps.iter().map(|step| [open(step.from), open(step.to)]).collect();
    let opened: Vec<_> = steps
        .iter()
        .zip(&states)
        .map(|(step, [from, to])| Step { from: from.as_ref(), to: to.as_ref(), ..*step })
        .collect();
    for (step, open) in steps.iter().zip(&opened).filter(|(step, open)| step.from != open.from) {
        // After a crash it may have gone already. If it is still in the way, a later write says so.
        let _ = write(Step { to: open.from, ..*step }, open.from, contents);
    }
    write_in_order(&opened, contents, stops_at_failure)?;
    for (step, open) in steps.iter().zip(&opened).rev().filter(|(step, open)| step.to != open.to) {
        write(Step { from: open.to, ..*step }, step.to, contents)?;
    }
    Ok(())
}

/// Removes from the deepest up, makes folders from the top down, and then writes the files on several threads.
fn write_in_order(steps: &[Step<'_>], contents: &Contents, stops_at_failure: bool) -> io::Result<()> {
    let attempt = |step: Step<'_>, finally: Option<&FileState>| match write(step, finally, contents) {
        Err(error) if stops_at_failure => Err(io::Error::other(format!("{}: {error}", step.path))),
        _ => Ok(()),
    };
    let is_removed = |step: &Step<'_>| {
        step.from.is_some() && (step.to.is_none() || is_folder(step.from) != is_folder(step.to))
    };
    for step in steps.iter().rev().filter(|step| is_removed(step)) {
        attempt(Step { to: None, ..*step }, step.to)?;
    }
    let mut files = Vec::new();
    for step in steps.iter().filter(|step| step.to.is_some()) {
        let step = if is_removed(step) { Step { from: None, ..*step } } else { *step };
        if is_folder(step.to) {
            attempt(step, step.to)?;
        } else {
            files.push(step);
        }
    }
    in_parallel(&files, |step| attempt(*step, step.to)).into_iter().collect()
}

/// `finally` is what the path is to be when the whole plan has been written, which it may be already after a crash.
fn write(step: Step<'_>, finally: Option<&FileState>, contents: &Contents) -> io::Result<()> {
    let Step { from, to, .. } = step;
    let path = Path::new(step.path);
    let is_by_contents =
        [from, to, finally].into_iter().flatten().any(|it| naming_of(it) == Naming::ByContents);
    let naming = if is_by_contents { Naming::ByContents } else { Naming::ByStamp };
    let is_at = |found: &Option<Found>, state: Option<&FileState>| match found {
        Some(found) => same(Some(&found.state), state) || same(Some(&found.stamp.state()), state),
        None => state.is_none(),
    };
    let mut found = current(step.path, naming)?;
    if !is_at(&found, from) {
        // A crash may have cut this very step short.
        let _ = coderd_workspace::recover(path);
        found = current(step.path, naming)?;
    }
    let looks_unchanged = from.is_some() && !is_folder(from) && same(from, to);
    if !looks_unchanged && (is_at(&found, to) || is_at(&found, finally)) {
        return Ok(());
    }
    let is_now_folder = found.as_ref().is_some_and(|it| it.stamp.is_folder());
    let is_as_expected = is_at(&found, from) || (is_now_folder && is_folder(to));
    if !is_as_expected {
        return Err(io::Error::other("it changed while the undo was under way"));
    }
    let Some(to) = to else {
        return match coderd_workspace::replace_entry(path, Replacement::Nothing) {
            // What others have put in a folder keeps it there.
            Err(error) if error.kind() == io::ErrorKind::DirectoryNotEmpty && finally.is_none() => Ok(()),
            removed => removed,
        };
    };
    // A file with several names is written in place, unless one of them is the store's.
    let is_linked = found.is_some_and(|it| it.has_other_names)
        && from.is_some_and(|it| contents.held(&it.hash).is_none());
    match to.kind {
        FileKind::Folder => coderd_workspace::replace_entry(path, Replacement::Folder(to.mode)),
        FileKind::Link => coderd_workspace::replace_entry(path, Replacement::Link(&stored(contents, to)?)),
        _ if !looks_unchanged && from.is_some_and(|from| same_contents(from, to)) => {
            coderd_workspace::replace_entry(path, Replacement::Mode(to.mode))
        }
        _ if is_linked && naming_of(to) == Naming::ByContents => {
            coderd_workspace::replace_entry(path, Replacement::File(&stored(contents, to)?, to.mode))
        }
        _ => match restore(path, to, contents) {
            // The file is a mount point, as a single file in a container often is.
            Err(error) if error.kind() == io::ErrorKind::ResourceBusy => {
                coderd_workspace::replace_entry(path, Replacement::File(&stored(contents, to)?, to.mode))
            }
            restored => restored,
        },
    }
}

fn restore(path: &Path, state: &FileState, contents: &Contents) -> io::Result<()> {
    let is_large = |held: &Path| held.metadata().is_ok_and(|it| it.len() >= LINK_FROM_BYTES);
    if let Some(held) = contents.held(&state.hash)
        && (is_large(&held) || std::fs::File::open(&held).is_err())
        && naming_of(state) == Naming::ByStamp
        && contents.is_link(&state.hash).unwrap_or(false)
        && coderd_workspace::restore(path, Source::Link(&held), state.mode, time_of(state)).is_ok()
    {
        return Ok(());
    }
    let copy = |output: &mut dyn io::Write| {
        let is_whole = contents.copy_to(&state.hash, output).map_err(io::Error::other)?;
        if is_whole { Ok(()) } else { Err(missing()) }
    };
    coderd_workspace::restore(path, Source::Writer(&copy), state.mode, time_of(state))
}

fn missing() -> io::Error {
    io::Error::other("its contents are no longer stored")
}

pub(crate) fn stored(contents: &Contents, state: &FileState) -> io::Result<Vec<u8>> {
    contents.get(&state.hash).map_err(io::Error::other)?.ok_or_else(missing)
}
