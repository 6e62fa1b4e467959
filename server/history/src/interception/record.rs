//! What one intercepted call has touched and changed so far, and keeping each file before the call changes it.

mod conclusion;

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use coderd_exec::{Answer, Intent, Mounts};
use coderd_protocol::event::{Attribution, FileKind};

use super::links::Links;
use super::pending::{FIRST_WAIT, Pending, longer};
use super::repositories::{self, Repositories};
use crate::areas::{Area, Place};
use crate::changes::{Changes, now_us};
use crate::git::Role;
use crate::keeper::{Obstacle, Threat};
use crate::originals::keep_result;
use crate::state::{Stamp, is_older_than, look};
use crate::writers::{Created, Writers};
use crate::{Gap, Owner, Scope, databases};

/// The state of one intercepted call: the paths that it is still changing, and the changes that are complete.
pub(super) struct Record {
    scope: Arc<Scope>,
    owner: Owner,
    attribution: Attribution,
    opened_at: SystemTime,
    first_mounts: Mounts,
    pending: BTreeMap<PathBuf, Pending>,
    in_hand: InHand,
    /// No pending path or repository is due before this.
    next_look: Option<Instant>,
    /// How long each path that has been finished with waited last, so that one in a loop is not stored at every turn.
    waits: HashMap<PathBuf, Duration>,
    repositories: Repositories,
    links: Links,
    waived: Vec<PathBuf>,
    changes: Changes,
    has_notes: bool,
}

/// The system call that is being prepared.
#[derive(Default)]
struct InHand {
    /// Whether a command is opening a file for writing.
    is_opening: bool,
    /// Where something has been mounted or unmounted since the call began.
    changed_mounts: Vec<PathBuf>,
    /// Each path that it may change, with the writers if they are followed from this call on.
    paths: Vec<(PathBuf, Option<Writers>)>,
}

impl Record {
    pub(super) fn new(scope: Arc<Scope>, owner: Owner, attribution: Attribution) -> Self {
        Self {
            scope,
            owner,
            attribution,
            opened_at: SystemTime::now(),
            first_mounts: Mounts::now(),
            pending: BTreeMap::new(),
            in_hand: InHand::default(),
            next_look: None,
            waits: HashMap::new(),
            repositories: Repositories::default(),
            links: Links::default(),
            waived: Vec::new(),
            changes: Changes::default(),
            has_notes: false,
        }
    }

    pub(super) fn waive(&mut self, path: PathBuf) {
        self.waived.push(path);
    }

    /// `is_contested` says that another session's call is still writing one of the paths.
    pub(super) fn prepare(&mut self, intent: &Intent, is_contested: bool) -> Result<Answer, Gap> {
        // A file tool checks for itself that nobody else has saved the file.
        let is_command = self.attribution != Attribution::Exact;
        self.in_hand.is_opening = is_command && matches!(intent, Intent::Overwrite(_));
        self.in_hand.changed_mounts = Mounts::now().changed_since(&self.first_mounts);
        let answer = self.keep_for(intent);
        // Keeping a large folder takes long, and the system call is let through only now.
        for (path, writers) in std::mem::take(&mut self.in_hand).paths {
            if let Some(pending) = self.pending.get_mut(&path) {
                pending.let_through(&path, intent, writers);
                if is_command
                    && matches!(intent, Intent::Create(new) if *new == path)
                    && pending.created.is_none()
                {
                    pending.created = Created::follow(&path);
                }
                if let Intent::Rename { from, to, swaps: false } = intent
                    && *to == path
                    && self.scope.holds(from)
                {
                    pending.writers = Some(Writers::follow_rename(from, to));
                }
                pending.is_doubtful |= is_contested;
                self.next_look = self.next_look.into_iter().chain(pending.due).min();
            }
        }
        answer
    }

    fn keep_for(&mut self, intent: &Intent) -> Result<Answer, Gap> {
        match intent {
            Intent::Create(path) => self.touch(path, None)?,
            Intent::SetMode(path) => {
                // What is in a folder may be out of sight afterwards.
                if path.is_dir() {
                    self.hand_over(path, false);
                }
                self.touch(path, None)?;
                for other in self.other_names(path) {
                    self.touch(&other, None)?;
                }
            }
            Intent::Remove(path) => {
                self.conclude_if_shared(path);
                self.touch(path, Some(Threat::Remove))?;
            }
            Intent::Overwrite(path) | Intent::Truncate(path) => {
                self.touch(path, Some(Threat::Overwrite))?;
                for other in self.other_names(path) {
                    self.touch(&other, Some(Threat::Overwrite))?;
                }
            }
            Intent::Link { from, to } => {
                self.links.expect(from, to);
                // Where nothing is kept, it could be written with no warning.
                let is_in_git = self.place_of(from, false).is_some_and(|place| place.git_dir.is_some());
                if self.place_of(to, false).is_none() && !is_in_git {
                    self.touch(from, Some(Threat::Overwrite))?;
                }
                self.touch(to, None)?;
            }
            Intent::Rename { from, to, swaps } => {
                self.touch(to, Some(if *swaps { Threat::Move } else { Threat::Remove }))?;
                self.touch_moved(from, to)?;
                if *swaps {
                    self.touch_moved(to, from)?;
                }
            }
            Intent::Unnamed(folder) => {
                if self.scope.areas_of(folder).is_some_and(|areas| areas.place(folder, true).is_some()) {
                    self.check_waived(&Obstacle::OddName, folder)?;
                    self.changes.note_unkept(folder);
                }
            }
            Intent::Unknown => {}
        }
        Ok(self.answer_to(intent))
    }

    /// Spares the command further questions about a folder in which nothing is kept.
    fn answer_to(&mut self, intent: &Intent) -> Answer {
        let Some(path) = intent.paths().pop() else { return Answer::Proceed };
        let folder = path.parent().unwrap_or(path);
        let Some(areas) = self.scope.areas_of(path) else {
            self.changes.note_unkept(folder);
            return Answer::Proceed;
        };
        if let Some(git_dir) = self.repositories.made_around(folder) {
            return Answer::ProceedUnder(git_dir.clone());
        }
        if self.attribution == Attribution::Exact {
            return Answer::Proceed;
        }
        let Some(unkept) = areas.unkept_folder(folder) else { return Answer::Proceed };
        if areas.area(unkept, true) == Area::Rebuilt {
            self.changes.note_unkept(unkept);
        }
        Answer::ProceedUnder(unkept.to_owned())
    }

    /// Keeps all that is about to be moved, and expects it at its new place.
    fn touch_moved(&mut self, from: &Path, to: &Path) -> Result<(), Gap> {
        let mut entries = vec![(from.to_owned(), to.to_owned())];
        while let Some((old, new)) = entries.pop() {
            let Some(stamp) = Stamp::at(&old) else { continue };
            // Undo does not bring back a file that the call made, so it must ask before deleting the one under the new name.
            let is_doubtful = self.conclude_if_shared(&old).is_some_and(|shared| shared.before.is_none());
            let is_expected = self.place_of(&new, stamp.is_folder()).is_some();
            // Where nothing is kept, it could be written with no warning.
            self.touch(&old, Some(if is_expected { Threat::Move } else { Threat::Overwrite }))?;
            if is_expected {
                self.touch(&new, None)?;
            }
            let source = self.pending.get(&old);
            let is_kept = source
                .is_some_and(|it| it.before.as_ref().is_none_or(|before| before.kept) && !it.is_moved_in);
            let is_credential = source.is_some_and(|it| it.is_credential);
            let is_watched = source.is_some();
            if let Some(arrival) = self.pending.get_mut(&new) {
                arrival.is_moved_in = !is_kept && !stamp.is_folder() && is_older_than(&old, self.opened_at);
                arrival.is_credential |= is_credential;
                arrival.is_doubtful |= is_doubtful;
                if is_credential {
                    self.scope.keeper.note_credential_path(&new);
                }
            }
            if stamp.is_folder() && (is_watched || is_expected) {
                let names = old.read_dir().into_iter().flatten().flatten().map(|entry| entry.file_name());
                entries.extend(
                    names
                        .filter(|name| name.to_str().is_some())
                        .map(|name| (old.join(&name), new.join(&name))),
                );
            }
        }
        Ok(())
    }

    /// The file's hard links, which change with it.
    fn other_names(&mut self, path: &Path) -> Vec<PathBuf> {
        self.scope.areas_of(path).map(|areas| self.links.other_names(path, areas)).unwrap_or_default()
    }

    /// `None` if the path is not kept. A file tool's changes are kept even in a folder that a tool rebuilds.
    fn place_of(&self, path: &Path, is_dir: bool) -> Option<Place> {
        let areas = self.scope.areas_of(path)?;
        match areas.area(path, is_dir) {
            Area::Rebuilt if self.attribution == Attribution::Exact => {
                Some(Place { is_ignored: true, git_dir: None })
            }
            area => areas.place_as(area, path, is_dir),
        }
    }

    /// Expects a change at a path. With a threat, its contents are kept, and so are those of the rest of its database.
    fn touch(&mut self, path: &Path, threat: Option<Threat>) -> Result<(), Gap> {
        let stamp = Stamp::at(path);
        // The sandbox still has the folder under its old name, where the daemon can no longer see it.
        if stamp.is_none()
            && let Some(areas) = self.scope.areas_of(path).filter(|areas| !areas.root.is_dir())
        {
            return self
                .check_waived(&Obstacle::Failed("the workspace has been moved".to_owned()), &areas.root);
        }
        let Some(place) = self.place_of(path, stamp.is_some_and(|it| it.is_folder())) else { return Ok(()) };
        // The same goes for what is beneath a drive that has been mounted since, and for one that has been unmounted.
        if self.in_hand.changed_mounts.iter().any(|point| path.starts_with(point)) {
            let why = "a drive has been mounted or unmounted there while the command ran";
            return self.check_waived(&Obstacle::Failed(why.to_owned()), path);
        }
        if let Some(git_dir) = &place.git_dir {
            let role = Role::of(git_dir, path);
            let is_known = self.pending.contains_key(path) || self.changes.has(&path.to_string_lossy());
            if path.parent().is_some_and(|folder| self.repositories.made_around(folder).is_some()) {
                return Ok(());
            }
            if path == git_dir && stamp.is_none() && !is_known {
                self.repositories.note_made(path);
            }
            if role == Role::Index {
                self.scope.read_indexes(git_dir);
            }
            // The refs are listed while the objects that they lead to are still there.
            if role != Role::Scratch && role != Role::Index && (stamp.is_some() || role == Role::RefStorage) {
                self.repositories.touch(git_dir, &self.owner, &self.scope.keeper);
                self.has_notes = true;
                self.next_look.get_or_insert(Instant::now() + repositories::QUIET);
            }
            let is_new_matter =
                stamp.is_none() && !matches!(role, Role::Index | Role::Progress) && path != git_dir;
            if role == Role::Scratch || (is_new_matter && !is_known) {
                return Ok(());
            }
        } else if let Some(name) = path.to_str()
            && !self.pending.contains_key(path)
            && (stamp.is_some_and(|it| it.kind == FileKind::File) || databases::main_file(name) != name)
        {
            for companion in databases::companions(name) {
                let companion = Path::new(&companion);
                if let Some(place) = self.place_of(companion, false) {
                    // The companion is not what is threatened, so it is no reason to ask.
                    let _ = self.touch_one(companion, place, Some(Threat::Overwrite));
                }
            }
        }
        self.touch_one(path, place, threat)
    }

    fn touch_one(&mut self, path: &Path, place: Place, threat: Option<Threat>) -> Result<(), Gap> {
        let scope = self.scope.clone();
        let keeper = &scope.keeper;
        let claim = scope.claim([path.to_owned()]);
        let known = self.pending.get(path);
        // This comes before the file is read. A save between the two would be taken for the command's change.
        let writers = if self.in_hand.is_opening && known.is_none_or(Pending::is_at_rest) {
            Writers::follow_opening(path)
        } else {
            None
        };
        let is_credential = known.is_some_and(|it| it.is_credential) || keeper.is_credential(path);
        let is_unkept = known.is_none_or(|it| {
            let contents_are_first = Stamp::at(path).zip(it.first_stamp).is_some_and(|(now, first)| {
                (now.inode, now.size, now.modified) == (first.inode, first.size, first.modified)
            });
            contents_are_first && it.before.as_ref().is_some_and(|before| !before.kept)
        });
        // A file that has been moved here may be the very file that keeps its state at its old path.
        let is_shared_with_store =
            threat == Some(Threat::Overwrite) && known.is_some_and(|it| !it.was_opened);
        let mut before = known.and_then(|it| it.before.clone());
        let mut is_newly_held = false;
        if is_unkept || is_shared_with_store {
            let mut found = match look(path, place.naming()) {
                Ok(found) => found,
                Err(error) => return self.check_waived(&error.into(), path),
            };
            if let Some(found) = &mut found
                && (is_unkept || found.has_other_names)
            {
                let is_held =
                    |hash: &str| keeper.contents().is_some_and(|contents| contents.held(hash).is_some());
                // Contents that are named by their digest may be another file's too.
                let could_be_new = is_unkept && found.bytes.is_none() && !is_held(&found.state.hash);
                // A change of mode threatens nothing, but the patch needs the contents.
                match threat {
                    Some(threat) => keeper
                        .keep(path, found, threat, is_credential)
                        .or_else(|it| self.check_waived(&it, path))?,
                    None => keep_result(keeper, path, &place, found, is_credential),
                }
                is_newly_held = could_be_new && is_held(&found.state.hash);
            }
            if is_unkept {
                let mode = before.as_ref().map(|first| first.mode);
                before = found.map(|it| it.state);
                if let Some((before, mode)) = before.as_mut().zip(mode) {
                    before.mode = mode;
                }
                if let Some(contents) = keeper.contents() {
                    self.has_notes = true;
                    let noted = self.owner.note(contents, path, &place, before.as_ref());
                    // To create something destroys nothing, so a full disk does not stop it.
                    if let Err(error) = noted
                        && before.is_some()
                    {
                        self.check_waived(&error.into(), path)?;
                    }
                }
            }
        }
        let wait = self.waits.get(path).map_or(FIRST_WAIT, |last| longer(*last));
        let pending = self.pending.entry(path.to_owned()).or_insert_with(|| Pending {
            place,
            before: None,
            first_stamp: Stamp::at(path),
            first_us: now_us(),
            latest_stamp: None,
            latest_at: Instant::now(),
            due: None,
            wait,
            is_credential,
            was_opened: false,
            is_newly_held: false,
            is_doubtful: false,
            writers: None,
            created: None,
            is_moved_in: false,
            _claim: claim,
        });
        if pending.due.is_none() && Stamp::at(path) == pending.first_stamp {
            pending.is_doubtful = false;
        }
        pending.before = before;
        pending.is_newly_held |= is_newly_held;
        pending.was_opened |= threat == Some(Threat::Overwrite);
        self.in_hand.paths.push((path.to_owned(), writers));
        Ok(())
    }

    fn check_waived(&self, obstacle: &Obstacle, path: &Path) -> Result<(), Gap> {
        match self.scope.areas_of(path) {
            Some(areas) if !self.waived.iter().any(|waived| path.starts_with(waived)) => {
                Err(obstacle.at(path, &areas.root))
            }
            _ => Ok(()),
        }
    }
}
