//! Working out how to reverse some changes on the files as they are now. Nothing here writes in the workspace.
//!
//! Each kind of path has its own rule. A later edit to a source file is merged, or else stops the whole undo. An ignored
//! file never stops one: it is restored if that is safe, and otherwise named. Git's files follow [`repository`].

mod chain;
mod deleted;
mod repository;

use std::collections::{BTreeMap, HashSet};
use std::io;
use std::path::Path;

use coderd_protocol::api::{AffectedFile, FileAction};
use coderd_protocol::event::{Attribution, Change, FileKind, FileState};
use coderd_store::Contents;
use coderd_workspace::in_parallel;

use self::chain::{Outcome, Reversed};
use self::deleted::Shortfall;
use crate::changes::least_sure;
use crate::history::shortened;
use crate::keeper::Threat;
use crate::picked::Logged;
use crate::state::{Naming, Stamp, current, is_folder, naming_of, same_contents};
use crate::{Keeper, Picked, Plan, Result, databases};

const MAX_LEFTOVERS: usize = 10;

/// A path, and the changes to it.
type Recorded<'p> = (&'p str, &'p [Logged<Change>]);

/// A plan, and what it means for each file.
#[derive(Default)]
pub struct Reversal {
    /// The plan. It must not be carried out if any file conflicts, or has expired.
    pub plan: Plan,
    /// The files and refs.
    pub files: Vec<AffectedFile>,
    /// A line for each thing that it leaves, and why.
    pub left: Vec<String>,
    /// The source files whose earlier contents are no longer stored.
    pub expired: Vec<String>,
    /// Whether it would delete or change something that a person may have written.
    pub needs_confirmation: bool,
    /// Contents that it has merged.
    merged: Vec<(String, FileState, Vec<u8>)>,
    /// Files that the store has links to, by their names there, as they are now.
    written_since: Vec<(String, Stamp)>,
    /// The paths whose present contents are not just the session's, and so must be kept before they are replaced.
    precious: HashSet<String>,
}

pub(crate) fn action(from: Option<&FileState>, to: Option<&FileState>) -> FileAction {
    match (from, to) {
        (None, _) => FileAction::Create,
        (_, None) => FileAction::Delete,
        _ => FileAction::Modify,
    }
}

impl Reversal {
    /// With `is_confirmed`, ignored files that someone else may have written are reversed too.
    pub fn of(picked: &Picked, keeper: &Keeper, is_confirmed: bool) -> Result<Self> {
        let mut reversal = Self::default();
        let Some(contents) = keeper.contents() else { return Ok(reversal) };
        let mut units: BTreeMap<&str, Vec<Recorded<'_>>> = BTreeMap::new();
        for (path, changes) in &picked.by_path {
            if changes.iter().all(|it| it.change.git_dir.is_none()) {
                units.entry(databases::unit_of(path)).or_default().push((path, changes));
            }
        }
        let units: Vec<_> = units.into_values().collect();
        for unit in in_parallel(&units, |members| Unit::of(members, picked, contents, is_confirmed)) {
            let unit = unit?;
            if let Some((shortfall, member)) = unit.shortfall.zip(unit.members.first()) {
                reversal.left.push(format!("{}: {}", shortfall.words(&naming_options(picked)), member.path));
            }
            if unit.shortfall == Some(Shortfall::LeftDeleted) {
                continue;
            }
            if unit.is_source {
                reversal.add_source(unit);
            } else {
                reversal.add_ignored(unit, picked, is_confirmed);
            }
        }
        repository::add(&mut reversal, picked, keeper)?;
        reversal.plan.steps.sort_by(|a, b| a.path.cmp(&b.path));
        reversal.files.sort_by(|a, b| a.path.cmp(&b.path));
        reversal.plan.note_locked_folders();
        reversal.note_leftovers();
        reversal.left = shortened(std::mem::take(&mut reversal.left));
        reversal.plan.passes.clone_from(&picked.whole_records);
        if picked.is_part {
            reversal.plan.reverses.clear();
            reversal.plan.shortens =
                picked.by_path.values().flatten().next().map(|it| (it.seq, it.change.clone()));
        }
        Ok(reversal)
    }

    fn add_source(&mut self, unit: Unit<'_>) {
        for member in unit.members {
            let path = member.path.to_string();
            match member.outcome {
                Outcome::Left(why) => self.left.push(format!("{why}: {path}")),
                Outcome::Expired => self.expired.push(path),
                Outcome::Conflict => {
                    self.files.push(AffectedFile::new(path, FileAction::Conflict, member.attribution))
                }
                Outcome::Unchanged
                | Outcome::Becomes(_)
                | Outcome::Merged(..)
                | Outcome::WrittenSince { .. } => {
                    self.needs_confirmation |= member.is_doubtful();
                    self.add(member, true);
                }
            }
        }
    }

    fn add_ignored(&mut self, unit: Unit<'_>, picked: &Picked, is_confirmed: bool) {
        let objection = |member: &Reversed<'_>| match member.outcome {
            Outcome::Left(why) => Some((why, false)),
            Outcome::Expired => Some(("its contents are no longer stored", false)),
            Outcome::Conflict => Some(("it has changed since", true)),
            _ if member.is_doubtful() && !is_confirmed && !unit.is_named => {
                Some(("someone else may have changed it", true))
            }
            _ => None,
        };
        let has_step = unit.members.iter().any(|it| !matches!(it.outcome, Outcome::Unchanged));
        let mut objection = unit.members.iter().find_map(objection);
        if objection.is_none() && has_step && !unit.is_named && unit.members.iter().any(Reversed::may_be_open)
        {
            objection = Some(("a program has it open", true));
        }
        let Some((why, can_be_named)) = objection else {
            for member in unit.members {
                self.add(member, true);
            }
            return;
        };
        let Some(first) = unit.members.first() else { return };
        let path = databases::unit_of(&first.path);
        let advice = if can_be_named && !picked.is_redo {
            format!(" (with {}, it is restored all the same)", naming_options(picked))
        } else {
            String::new()
        };
        self.left.push(format!("left as it is, since {why}{advice}: {path}"));
    }

    /// Adds a path that is reversed.
    fn add(&mut self, member: Reversed<'_>, is_listed: bool) {
        let Reversed { path, changes, from, outcome, attribution, is_own } = member;
        let path = &*path;
        self.plan.reverses.extend(changes.iter().map(|it| (it.seq, path.to_owned())));
        let (to, action) = match outcome {
            Outcome::Becomes(to) => (to.clone(), action(from.as_ref(), to.as_ref())),
            Outcome::Merged(to, bytes) => {
                self.merged.extend(bytes.map(|bytes| (path.to_owned(), to.clone(), bytes)));
                (Some(to), FileAction::Merge)
            }
            Outcome::WrittenSince { held, now } => {
                self.written_since.push((held, now));
                (Some(FileState::new(now.kind, now.mode, now.state().hash, true)), FileAction::Merge)
            }
            _ => return,
        };
        if is_listed && from.iter().chain(&to).any(|state| state.kind != FileKind::Folder) {
            self.files.push(AffectedFile::new(path, action, attribution));
        }
        if !is_own {
            self.precious.insert(path.to_owned());
        }
        let mut step = Change::new(path).before(from).after(to);
        step.drive = changes.first().and_then(|it| it.change.drive.clone());
        if changes.iter().all(|it| !it.change.is_source()) {
            step.git_dir = changes.first().and_then(|it| it.change.git_dir.clone());
            step.ignored = step.git_dir.is_none().then_some(true);
        }
        self.plan.steps.push(step);
    }

    /// Names what keeps a folder from going.
    fn note_leftovers(&mut self) {
        let removed = self.plan.steps.iter().filter(|step| step.after.is_none());
        let gone: HashSet<_> = removed.clone().map(|step| Path::new(&step.path)).collect();
        let folders = removed.filter(|step| is_folder(step.before.as_ref()));
        let entries =
            folders.flat_map(|step| std::fs::read_dir(&step.path)).flatten().flatten().map(|it| it.path());
        let staying = entries.filter(|path| !gone.contains(path.as_path())).take(MAX_LEFTOVERS);
        self.left.extend(staying.map(|path| format!("left in a new folder: {}", path.display())));
    }

    /// Stores all that the plan, and a redo of it, will need.
    pub fn secure(&mut self, keeper: &Keeper) -> Result<()> {
        let refusal = |path: &str, obstacle: crate::keeper::Obstacle| {
            let gap = obstacle.at(path.as_ref(), path.as_ref());
            io::Error::other(format!("{path} has later changes, which can't be kept since {}", gap.why))
                .into()
        };
        let Some(contents) = keeper.contents() else { return Ok(()) };
        for (path, state, bytes) in &mut self.merged {
            keeper
                .keep_bytes(state, bytes, keeper.is_credential(path.as_ref()))
                .map_err(|it| refusal(path, it))?;
        }
        for (earlier, now) in &self.written_since {
            if let Some((holder, held)) = keeper.holder.as_ref().zip(contents.held(earlier)) {
                holder.link(&now.state().hash, &held, now.inode, 0)?;
            }
        }
        // Nothing that the plan needs can expire now, to make room for what it replaces.
        let mut is_stored = Vec::new();
        let shared = contents.batch(|| {
            is_stored.clear();
            for step in &self.plan.steps {
                step.after.iter().try_for_each(|after| keeper.share(after).map(drop))?;
                let changes_only_mode =
                    step.after.iter().zip(&step.before).any(|(a, b)| a.mode != b.mode && same_contents(a, b));
                let before = if changes_only_mode { None } else { step.before.as_ref() };
                is_stored.push(before.map_or(Ok(true), |it| {
                    keeper.share(&FileState::new(it.kind, it.mode, &it.hash, true))
                })?);
            }
            Ok(())
        });
        if shared.is_err() {
            is_stored.clear();
        }
        for (nth, step) in self.plan.steps.iter_mut().enumerate() {
            let Some(before) = &mut step.before else { continue };
            before.kept = is_stored.get(nth) == Some(&true);
            if before.kept {
                continue;
            }
            let Some(mut found) = current(&step.path, naming_of(before))? else { continue };
            let path = Path::new(&step.path);
            let threat = if found.has_other_names { Threat::Overwrite } else { Threat::Remove };
            match keeper.keep(path, &mut found, threat, keeper.is_credential(path)) {
                Ok(()) => before.kept = found.state.hash == before.hash,
                Err(obstacle) if self.precious.contains(&step.path) => {
                    return Err(refusal(&step.path, obstacle));
                }
                // The session's own work can't be redone then, which is no reason to keep a full disk full.
                Err(_) => {}
            }
        }
        let _ = contents.flush();
        Ok(())
    }
}

/// Paths that are reversed together: a database and its journals, or else just one.
struct Unit<'p> {
    members: Vec<Reversed<'p>>,
    /// Whether it is a source file by itself.
    is_source: bool,
    /// Whether it was asked for by name.
    is_named: bool,
    shortfall: Option<Shortfall>,
}

impl<'p> Unit<'p> {
    fn of(
        recorded: &[Recorded<'p>],
        picked: &Picked,
        contents: &Contents,
        is_confirmed: bool,
    ) -> Result<Self> {
        let (first_path, first_changes) = recorded[0];
        let is_named = picked
            .named_file
            .as_deref()
            .is_some_and(|it| databases::unit_of(it) == databases::unit_of(first_path));
        // A journal that has appeared since belongs to the database as it is now, and would corrupt the earlier one.
        let mut strangers = databases::companions(first_path);
        strangers.retain(|name| recorded.iter().all(|(path, _)| path != name));
        let is_source = recorded.len() == 1
            && strangers.is_empty()
            && first_changes.iter().any(|it| it.change.is_source());
        let rule = match (is_source, is_named) {
            (true, _) => chain::Rule::Merge,
            (false, true) => chain::Rule::Force,
            (false, false) => chain::Rule::OnlyIfUnchanged,
        };
        let mut members = Vec::new();
        let mut shortfall = None;
        if recorded.len() == 1 && strangers.is_empty() {
            let spares_shared = is_source && !is_confirmed;
            let (member, why) = deleted::reverse(recorded[0], rule, contents, spares_shared, is_named)?;
            members.push(member);
            shortfall = why;
        } else {
            for (path, changes) in recorded {
                members.push(Reversed::of(path, changes, rule, contents)?);
            }
        }
        if databases::main_file(first_path) == first_path {
            for name in strangers {
                let from = current(&name, Naming::ByStamp)?.map(|found| found.state);
                let outcome = if is_named { Outcome::Becomes(None) } else { Outcome::Conflict };
                members.push(Reversed {
                    path: name.into(),
                    changes: &[],
                    from,
                    outcome,
                    attribution: Attribution::Exact,
                    is_own: false,
                });
            }
        }
        Ok(Self { members, is_source, is_named, shortfall })
    }
}

/// The options with which an undo asks for one of these files by name.
fn naming_options(picked: &Picked) -> String {
    match &picked.turn_id {
        Some(turn) => format!("--turn {turn} --file"),
        None => "--file".to_owned(),
    }
}

fn attribution_of<T>(changes: &[Logged<T>]) -> Attribution {
    least_sure(changes.iter().map(|it| it.attribution))
}
