//! Turning the paths that a call has finished with into changes.

use std::path::Path;
use std::time::{Duration, Instant};

use coderd_exec::Intent;
use coderd_protocol::event::Attribution;

use super::Record;
use crate::Owner;
use crate::changes::{Changes, matters_to_git, now_us};
use crate::git::refs::Refs;
use crate::interception::pending::{Pending, Progress};
use crate::interception::repositories;
use crate::originals::keep_result;
use crate::state::{Naming, Stamp, current, naming_of, same};

impl Record {
    /// Ends what this call has done at or under a path, since another is about to change it. Says whether this one may
    /// still be writing there. With `is_stranger`, the other is another session's.
    pub(crate) fn hand_over(&mut self, path: &Path, is_stranger: bool) -> bool {
        let under = self
            .pending
            .range(path.to_owned()..)
            .map(|(other, _)| other)
            .take_while(|it| it.starts_with(path));
        let mut is_writing = false;
        for path in under.cloned().collect::<Vec<_>>() {
            is_writing |= self.conclude_or_renew(&path, is_stranger);
        }
        is_writing
    }

    pub(crate) fn next_look(&self) -> Option<Instant> {
        self.next_look
    }

    /// Records the paths and repositories that the call has finished with.
    pub(crate) fn look_at_due(&mut self) {
        let now = Instant::now();
        let mut finished = Vec::new();
        for (path, pending) in &mut self.pending {
            if pending.due.is_some_and(|due| due <= now) && pending.look(path) {
                finished.push(path.clone());
            }
        }
        for path in finished {
            self.conclude(&path);
        }
        self.conclude_repositories(repositories::QUIET);
        let for_repositories =
            if self.repositories.is_empty() { None } else { Some(now + repositories::QUIET) };
        self.next_look = self.pending.values().filter_map(|it| it.due).chain(for_repositories).min();
    }

    /// Records how a pending path has changed.
    fn conclude(&mut self, path: &Path) -> Option<Pending> {
        let pending = self.pending.remove(path)?;
        self.waits.insert(path.to_owned(), pending.wait);
        let keeper = &self.scope.keeper;
        let mut place = pending.place.clone();
        if Stamp::at(path).is_some_and(|stamp| stamp.is_folder()) && pending.before.is_none() {
            // Only now is it known to be a folder, which some rules ask.
            place = self.place_of(path, true)?;
        }
        let naming =
            if pending.is_moved_in && pending.before.is_none() { Naming::ByStamp } else { place.naming() };
        let mut found = current(path, naming).ok()?;
        let mut change = place.change(path).before(pending.before.clone()).at_us(now_us());
        if !pending.differs_from(found.as_ref()) {
            change.after = pending.before.clone();
            self.release_unchanged(&pending);
        } else if let Some(found) = &mut found {
            keep_result(keeper, path, &place, found, pending.is_credential || keeper.is_credential(path));
            change = change.after(found.state.clone()).moved_in(pending.is_moved_in.then_some(true));
        }
        let sizes =
            [pending.first_stamp, found.map(|it| it.stamp)].map(|stamp| stamp.map_or(0, |it| it.size));
        if self.changes.has(&change.path) || matters_to_git(&change, sizes, keeper) {
            if pending.is_doubtful || pending.has_other_writer(path) {
                self.changes.push(Attribution::Ambiguous, change.shared_since_us(pending.first_us));
            } else {
                self.changes.push(self.attribution, change);
            }
        }
        Some(pending)
    }

    /// Before a file loses its name, stores it if someone else may have written it too.
    pub(super) fn conclude_if_shared(&mut self, path: &Path) -> Option<Pending> {
        if self.pending.get(path)?.is_shared(path) { self.conclude(path) } else { None }
    }

    /// Deletes the link or the credential's copy that was made for a change that did not happen.
    fn release_unchanged(&self, pending: &Pending) {
        let Some((holder, before)) = self.scope.keeper.holder.as_ref().zip(pending.before.as_ref()) else {
            return;
        };
        if pending.is_newly_held && (pending.is_credential || !pending.was_opened) {
            let _ = holder.unhold(&before.hash);
        }
    }

    /// Records a path so far, and goes on expecting changes to it if the call may still be writing it. Says whether it may.
    fn conclude_or_renew(&mut self, path: &Path, becomes_doubtful: bool) -> bool {
        let Some(pending) = self.pending.get_mut(path) else { return false };
        let progress = pending.progress(path);
        if matches!(progress, Progress::Finished | Progress::LeftAlone) {
            self.conclude(path);
            return false;
        }
        pending.follow_writers(path);
        let is_doubtful = becomes_doubtful || pending.is_doubtful || progress == Progress::Unknown;
        if Stamp::at(path) != pending.first_stamp
            && let Some(ended) = self.conclude(path)
        {
            // Nothing can stop a process that has the file open, so what can't be kept is recorded as lost.
            self.waived.push(path.to_owned());
            let _ = self.prepare(&Intent::Overwrite(path.to_owned()), false);
            self.waived.pop();
            if let Some(renewed) = self.pending.get_mut(path) {
                renewed.writers = ended.writers;
                // What was written between the two readings would otherwise belong to no change.
                if let Some(recorded) = self.changes.latest_state(path)
                    && recorded.kept
                    && naming_of(recorded) == Naming::ByContents
                    && !same(Some(recorded), renewed.before.as_ref())
                {
                    renewed.before = Some(recorded.clone());
                    renewed.first_stamp = None;
                }
            }
        }
        if let Some(pending) = self.pending.get_mut(path) {
            pending.is_doubtful = is_doubtful;
        }
        true
    }

    /// Records the refs of the repositories that have been left alone for some time.
    fn conclude_repositories(&mut self, quiet: Duration) {
        let is_busy = |git_dir: &Path| {
            self.pending.iter().any(|(path, it)| path.starts_with(git_dir) && it.due.is_some())
        };
        for (git_dir, before) in self.repositories.take_quiet(quiet, is_busy) {
            let keeper = &self.scope.keeper;
            let now = before.as_ref().and_then(|_| Refs::list(&git_dir, &keeper.git_env));
            self.changes.push_refs(self.attribution, &git_dir, [before.as_ref(), now.as_ref()], keeper);
        }
    }

    pub(crate) fn take(&mut self, goes_on: bool) -> Changes {
        for path in self.pending.keys().cloned().collect::<Vec<_>>() {
            if goes_on {
                self.conclude_or_renew(&path, false);
            } else {
                // The call has no process left, so whoever is writing the file is someone else.
                if let Some(pending) = self.pending.get_mut(&path).filter(|it| it.writers.is_some()) {
                    pending.is_doubtful |= coderd_exec::os::is_open(&path, true) == Some(true);
                }
                self.conclude(&path);
            }
        }
        self.conclude_repositories(if goes_on { repositories::QUIET } else { Duration::ZERO });
        if !goes_on {
            self.next_look = None;
        }
        self.waits.retain(|path, _| self.pending.contains_key(path));
        self.changes.mounts = Some(self.first_mounts.clone());
        std::mem::take(&mut self.changes)
    }

    pub(crate) fn forget_logged(&mut self) -> crate::Result<()> {
        let job = Owner { is_job: true, ..self.owner.clone() };
        if self.has_notes
            && let Some(contents) = self.scope.keeper.contents()
        {
            contents.batch(|| {
                self.owner.clear(contents)?;
                for change in self.changes.firsts() {
                    job.note_change(contents, change)?;
                }
                for (path, pending) in &self.pending {
                    job.note(contents, path, &pending.place, pending.before.as_ref())?;
                }
                self.repositories.note_all(&job, contents)
            })?;
            self.has_notes = self.changes.firsts().next().is_some()
                || !self.pending.is_empty()
                || !self.repositories.is_empty();
        }
        self.owner = job;
        Ok(())
    }
}
