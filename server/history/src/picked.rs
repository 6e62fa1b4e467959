//! Some of a session's changes, chosen for a diff or an undo.

use std::collections::BTreeMap;
use std::path::Path;

use coderd_protocol::TurnId;
use coderd_protocol::event::{Attribution, Change, RefChange, Span};

use crate::state::same;

/// A change as the log has it.
#[derive(Clone)]
pub(crate) struct Logged<T> {
    /// The `seq` of the event that recorded it.
    pub(crate) seq: u64,
    pub(crate) attribution: Attribution,
    pub(crate) change: T,
}

/// Some changes. Those to each path are in the order in which they happened.
#[derive(Default)]
pub struct Picked {
    pub(crate) by_path: BTreeMap<String, Vec<Logged<Change>>>,
    pub(crate) refs: Vec<Logged<RefChange>>,
    /// The records that were picked whole, which plain `undo` then passes over.
    pub(crate) whole_records: Vec<u64>,
    /// A file that was asked for by name, and so is restored even if it is ignored and has changed since.
    pub(crate) named_file: Option<String>,
    /// A redo can't be taken back, so it never replaces a later change.
    pub(crate) is_redo: bool,
    /// Whether its one change is the last part of a recorded one, whose first part is to stay.
    pub(crate) is_part: bool,
    /// What the calls of these changes did that undo does not cover.
    pub not_covered: Vec<String>,
    /// The turn that was asked for.
    pub turn_id: Option<TurnId>,
}

/// When and in which turn a picked change was recorded.
pub(crate) struct Timing<'a> {
    pub(crate) turn: Option<&'a TurnId>,
    pub(crate) span: Option<Span>,
}

impl Picked {
    /// For each path of the patch, one change from its first state to its last.
    pub fn net(&self) -> Vec<Change> {
        net_of(self.sources().map(|(_, all)| all))
    }

    /// The same for the files that git ignores.
    pub fn net_ignored(&self) -> Vec<Change> {
        net_of(
            self.by_path
                .values()
                .filter(|all| all.iter().all(|it| it.change.ignored.is_some()))
                .map(Vec::as_slice),
        )
    }

    /// The paths that are part of the patch.
    pub(crate) fn sources(&self) -> impl Iterator<Item = (&str, &[Logged<Change>])> {
        let all = self.by_path.iter().map(|(path, changes)| (path.as_str(), &changes[..]));
        all.filter(|(_, changes)| changes.iter().any(|it| it.change.is_source()))
    }

    /// The git folders that these changes created. Their history is new, and undo leaves it.
    pub(crate) fn is_in_new_repository(&self, git_dir: &str) -> bool {
        let is_created = |folder: &Path| {
            let first = folder.to_str().and_then(|folder| self.by_path.get(folder)?.first());
            first.is_some_and(|it| it.change.git_dir.is_some() && it.change.before.is_none())
        };
        Path::new(git_dir).ancestors().any(is_created)
    }

    /// Adds the changes to one path, as they were logged.
    pub(crate) fn insert(&mut self, path: String, mut changes: Vec<(Logged<Change>, Timing<'_>)>) {
        // Jobs and subagents log their changes when they end, which may be after later ones.
        for turn in changes.chunk_by_mut(|a, b| a.1.turn == b.1.turn) {
            if turn.iter().all(|(it, _)| it.change.at_us.is_some()) {
                turn.sort_by_key(|(it, _)| it.change.at_us);
            }
        }
        // Subagents' commands that a snapshot observed at once have each seen the others' changes.
        join_overlapping(&mut changes, |_, timing| timing.span);
        // So have a job and a later call that wrote one file at once.
        if changes.iter().any(|(it, _)| it.change.shared_since_us.is_some()) {
            join_overlapping(&mut changes, |change, _| {
                change.at_us.map(|at| Span::new(change.shared_since_us.unwrap_or(at), at))
            });
        }
        self.by_path.insert(path, changes.into_iter().map(|(logged, _)| logged).collect());
    }
}

fn net_of<'c>(paths: impl Iterator<Item = &'c [Logged<Change>]>) -> Vec<Change> {
    let whole =
        |all: &[Logged<Change>]| Some(all.first()?.change.clone().after(all.last()?.change.after.clone()));
    paths.filter_map(whole).filter(|change| !same(change.before.as_ref(), change.after.as_ref())).collect()
}

/// The first record of a path takes in those that overlap it in time, and they are left with nothing to reverse.
fn join_overlapping(
    changes: &mut [(Logged<Change>, Timing<'_>)],
    span_of: impl Fn(&Change, &Timing<'_>) -> Option<Span>,
) {
    let spanned = changes
        .iter()
        .enumerate()
        .filter_map(|(nth, (it, timing))| Some((span_of(&it.change, timing)?, nth)));
    let mut by_start: Vec<(Span, usize)> = spanned.collect();
    by_start.sort_by_key(|(span, _)| span.from_us);
    let mut rest = &by_start[..];
    while let [(first_span, earliest), later @ ..] = rest {
        let mut end = first_span.to_us;
        let mut latest = *earliest;
        let mut members = vec![*earliest];
        for (span, nth) in later {
            if span.from_us >= end {
                break;
            }
            if span.to_us >= end {
                end = span.to_us;
                latest = *nth;
            }
            members.push(*nth);
        }
        rest = &rest[members.len()..];
        members.sort_unstable();
        let mut before = changes[*earliest].0.change.before.clone();
        let after = changes[latest].0.change.after.clone();
        for member in members {
            let change = &mut changes[member].0.change;
            change.before = std::mem::replace(&mut before, after.clone());
            change.after.clone_from(&after);
        }
    }
}
