//! The fold from a log to the changes that can still be undone, and the undos that can be redone.

use std::collections::{BTreeSet, HashSet};
use std::path::Path;

use coderd_protocol::api::Selection;
use coderd_protocol::event::{Access, Attribution, Change, FileState, Span, Verdict, WorkspaceChanged};
use coderd_protocol::{CallId, Event, EventData, TurnId, text};

use crate::Plan;

const MAX_NOT_COVERED: usize = 40;

/// One session's changes.
#[derive(Default)]
pub struct History {
    records: Vec<(u64, Option<TurnId>, WorkspaceChanged)>,
    /// What calls did that is no change to a tracked file.
    effects: Vec<(u64, Option<TurnId>, CallId, String)>,
    /// Each by its record's `seq` and its path.
    undone: HashSet<(u64, String)>,
    /// The undos that have not been redone, each with the `seq` of its start.
    redoable: Vec<(u64, Plan)>,
    unfinished: Option<(u64, Option<u64>, Plan)>,
    roots: Vec<String>,
    /// Those of its turns and calls.
    ids: HashSet<String>,
}

/// Some changes, the oldest first.
#[derive(Default)]
pub struct Picked {
    /// Each with the `seq` of its record.
    pub changes: Vec<(u64, Attribution, Change)>,
    /// What else their calls did.
    pub not_covered: Vec<String>,
    /// The turn that was asked for.
    pub turn_id: Option<TurnId>,
    /// Whether its one change is the last part of a recorded one, whose first part is to stay.
    pub(crate) is_part: bool,
}

impl Picked {
    /// For each path, one change from its first state to its last.
    pub fn net(&self) -> Vec<Change> {
        let whole = |all: Vec<&(u64, Attribution, Change)>| {
            Some(all.first()?.2.clone().after(all.last()?.2.after.clone()))
        };
        crate::reversal::by_path(self)
            .into_values()
            .filter_map(whole)
            .filter(|it| it.before != it.after)
            .collect()
    }

    /// Subagents' commands that ran at once have each seen the others' changes. The first record of a path then
    /// takes in those that overlap it, and they are left with nothing to reverse.
    fn join_overlapping(&mut self, spans: &[Option<Span>]) {
        let mut by_start: Vec<_> = spans
            .iter()
            .enumerate()
            .filter_map(|(nth, it)| Some((self.changes[nth].2.path.clone(), (*it)?, nth)))
            .collect();
        by_start.sort_by(|a, b| (&a.0, a.1.from_us).cmp(&(&b.0, b.1.from_us)));
        let mut rest = &by_start[..];
        while let [(path, span, earliest), later @ ..] = rest {
            let (mut end, mut latest, mut members) = (span.to_us, *earliest, vec![*earliest]);
            for (other, span, nth) in later {
                if other != path || span.from_us >= end {
                    break;
                } else if span.to_us > end {
                    (end, latest) = (span.to_us, *nth);
                }
                members.push(*nth);
            }
            rest = &rest[members.len()..];
            members.sort_unstable();
            let (mut before, after) =
                (self.changes[*earliest].2.before.clone(), self.changes[latest].2.after.clone());
            for member in members {
                let it = &mut self.changes[member].2;
                (it.before, it.after) = (std::mem::replace(&mut before, after.clone()), after.clone());
            }
        }
    }
}

impl History {
    /// Folds in the next event. `plan` is the blob of an `undo.started`.
    pub fn apply(&mut self, event: &Event, plan: Option<Plan>) {
        if let EventData::TurnQueued(_) | EventData::ToolFinished(_) = &event.data {
            self.ids.extend(event.turn_id.iter().map(TurnId::to_string));
        }
        let mut effect = |call: &CallId, what: String| {
            self.effects.push((event.seq, event.turn_id.clone(), call.clone(), what))
        };
        match &event.data {
            EventData::SessionCreated(created) => {
                self.roots = [&created.workspace].into_iter().chain(&created.add_dirs).cloned().collect()
            }
            EventData::SessionUpdated(updated) => {
                self.roots.extend(updated.add_dirs.iter().flatten().cloned())
            }
            // The changes before these are another session's.
            EventData::SessionForked(_) => {
                *self = Self { roots: std::mem::take(&mut self.roots), ..Self::default() }
            }
            EventData::SessionImported(imported) => {
                *self = Self { roots: vec![imported.workspace.clone()], ..Self::default() }
            }
            EventData::ToolFinished(finished) => self.ids.extend([finished.call_id.to_string()]),
            EventData::ToolStarted(started) => {
                started
                    .accesses
                    .iter()
                    .filter_map(|access| beyond_undo(access, &self.roots))
                    .for_each(|it| effect(&started.call_id, it));
            }
            EventData::AccessDecided(it) if it.ruling.verdict == Verdict::Allow => {
                beyond_undo(&it.access, &[]).into_iter().for_each(|what| effect(&it.call_id, what))
            }
            EventData::ApprovalRequested(it) => {
                if let [Access::Network { host, .. }] = &it.accesses[..] {
                    effect(&it.call_id, format!("anything sent to {host}"));
                }
            }
            EventData::WorkspaceChanged(changed) => {
                changed
                    .ignored
                    .iter()
                    .for_each(|path| effect(&changed.call_id, format!("ignored, or not tracked: {path}")));
                self.records.push((event.seq, event.turn_id.clone(), changed.clone()));
            }
            EventData::UndoStarted(started) => {
                self.unfinished = plan.map(|plan| (event.seq, started.redoes, plan))
            }
            EventData::UndoFinished(finished) => match self.unfinished.take().filter(|_| finished.applied) {
                Some((seq, None, plan)) => {
                    self.undone.extend(plan.reverses.iter().cloned());
                    plan.shortens.iter().for_each(|(seq, part)| self.amend(*seq, &part.path, &part.before));
                    self.redoable.push((seq, plan));
                }
                Some((_, Some(redone), _)) => {
                    for (_, plan) in
                        self.redoable.extract_if(.., |(seq, _)| *seq == redone).collect::<Vec<_>>()
                    {
                        plan.reverses.iter().for_each(|it| drop(self.undone.take(it)));
                        plan.shortens
                            .iter()
                            .for_each(|(seq, part)| self.amend(*seq, &part.path, &part.after));
                    }
                }
                None => {}
            },
            _ => {}
        }
    }

    /// Makes a recorded change end in another state.
    fn amend(&mut self, seq: u64, path: &str, after: &Option<FileState>) {
        let changes = self.records.iter_mut().filter(|it| it.0 == seq).flat_map(|it| &mut it.2.changes);
        changes.filter(|change| change.path == path).for_each(|change| change.after.clone_from(after));
    }

    /// The latest turn and call that have a change left to undo, under the selection's path.
    pub fn latest(&self, selection: &Selection) -> Option<(TurnId, CallId)> {
        let is_left = |seq: u64, change: &Change| {
            !self.undone.contains(&(seq, change.path.clone()))
                && is_kept(change)
                && is_under(change, selection)
        };
        let (_, turn, record) = self.records.iter().rfind(|(seq, turn, record)| {
            turn.is_some() && record.changes.iter().any(|it| is_left(*seq, it))
        })?;
        Some((turn.clone()?, record.call_id.clone()))
    }

    /// Whether the session has the turn and the call that a selection names.
    pub fn knows(&self, selection: &Selection) -> bool {
        selection
            .turn_id
            .iter()
            .map(TurnId::as_str)
            .chain(selection.call_id.iter().map(CallId::as_str))
            .all(|id| self.ids.contains(id))
    }

    /// The changes in a selection that come after a `seq`, and have not been undone.
    pub fn pick(&self, selection: &Selection, after: u64) -> Picked {
        let is_selected = |seq: u64, turn: &Option<TurnId>, call: &CallId| {
            seq > after
                && (selection.turn_id.is_none() || selection.turn_id == *turn)
                && selection.call_id.as_ref().is_none_or(|it| it == call)
        };
        let mut spans = Vec::new();
        let mut picked = Picked { turn_id: selection.turn_id.clone(), ..Picked::default() };
        for (seq, _, record) in
            self.records.iter().filter(|(seq, turn, record)| is_selected(*seq, turn, &record.call_id))
        {
            let left = record
                .changes
                .iter()
                .filter(|change| is_under(change, selection))
                .filter(|change| !self.undone.contains(&(*seq, change.path.clone())));
            picked.changes.extend(left.map(|change| (*seq, record.attribution, change.clone())));
            spans.resize(picked.changes.len(), record.span);
        }
        picked.join_overlapping(&spans);
        let effects = self
            .effects
            .iter()
            .filter(|(seq, turn, call, _)| selection.path.is_none() && is_selected(*seq, turn, call));
        let lost = picked.changes.iter().filter(|(.., change)| !is_kept(change)).map(|(.., change)| {
            match change.moved_in {
                Some(_) => format!("moved here from an ignored place, and left: {}", change.path),
                None => format!("too large, or not readable: {}", change.path),
            }
        });
        let strays = self.records.iter().filter(|(seq, turn, record)| {
            let is_left = |change: &Change| !self.undone.contains(&(*seq, change.path.clone()));
            turn.is_none() && selection.turn_id.is_some() && record.changes.iter().any(is_left)
        });
        let lost = lost.chain(strays.map(|(.., it)| {
            format!("what changed between turns, while the job of the call {} ran", it.call_id)
        }));
        picked.not_covered =
            lost.chain(effects.map(|(.., what)| what.clone())).collect::<BTreeSet<_>>().into_iter().collect();
        if picked.not_covered.len() > MAX_NOT_COVERED {
            let more = picked.not_covered.split_off(MAX_NOT_COVERED).len();
            picked.not_covered.push(format!("{more} more things"));
        }
        picked
    }

    /// The latest undo that has not been redone: the `seq` of its start, and what it wrote.
    pub fn redoable(&self) -> Option<(u64, Picked)> {
        let (seq, plan) = self.redoable.last()?;
        Some((
            *seq,
            Picked {
                changes: plan.steps.iter().map(|step| (*seq, Attribution::Exact, step.clone())).collect(),
                ..Picked::default()
            },
        ))
    }
}

fn is_under(change: &Change, selection: &Selection) -> bool {
    selection.path.as_ref().is_none_or(|path| Path::new(&change.path).starts_with(path))
}

pub(crate) fn is_kept(change: &Change) -> bool {
    change.moved_in.is_none() && change.before.iter().chain(&change.after).all(|state| state.kept)
}

fn beyond_undo(access: &Access, roots: &[String]) -> Option<String> {
    Some(match access {
        Access::FileWrite { path } | Access::FileDelete { path }
            if !roots.iter().any(|root| Path::new(path).starts_with(root)) =>
        {
            format!("outside the workspace: {path}")
        }
        Access::Process { read_only: false, .. } => {
            "anything that commands did in ignored folders, or outside the workspace".to_owned()
        }
        Access::Unsandboxed { command, .. } => {
            format!("all that this did outside the sandbox: {}", text::one_line(command, 80))
        }
        Access::Vcs { command, .. } => {
            format!("git's index, commits and remotes: {}", text::one_line(command, 80))
        }
        Access::Network { host, .. } | Access::Submit { host } => format!("anything sent to {host}"),
        Access::Desktop { action } => format!("what this did on the desktop: {}", text::one_line(action, 80)),
        Access::Memory { .. } => "what was remembered or forgotten: see `coder memory`".to_owned(),
        Access::Mcp { server, tool, read_only: false } => {
            format!("all that {tool} did on the MCP server {server}")
        }
        _ => return None,
    })
}
