//! One path that a call has said it will change, until it is seen to have finished with it.

use std::path::Path;
use std::time::{Duration, Instant};

use coderd_exec::Intent;
use coderd_protocol::event::{FileKind, FileState};

use crate::Claim;
use crate::areas::Place;
use crate::state::{Found, Naming, Stamp, naming_of, same};
use crate::writers::{Created, Writers};

/// How soon a path is first looked at. The wait doubles, up to the second of these, while it stays open or keeps changing.
pub(super) const FIRST_WAIT: Duration = Duration::from_millis(10);
const LONGEST_WAIT: Duration = Duration::from_secs(2);
/// The least wait for a file whose writers are counted. On a busy machine the command may be slow to open it, and until it has, a
/// person's save would be counted as the command's write.
const COUNTED_WAIT: Duration = Duration::from_millis(250);
/// A system call that was let through has happened by this time, unless the machine is all but stuck.
const CALL_TIME: Duration = Duration::from_secs(1);

/// A path that a call is about to change or is changing: its earlier state, and when to look at it next.
pub(super) struct Pending {
    pub(super) place: Place,
    pub(super) before: Option<FileState>,
    /// As it was when `before` was taken, and that time.
    pub(super) first_stamp: Option<Stamp>,
    pub(super) first_us: u64,
    /// As it was when the latest system call on it was let through, and that time.
    pub(super) latest_stamp: Option<Stamp>,
    pub(super) latest_at: Instant,
    /// When to look at it next. `None` once it has been left alone unchanged.
    pub(super) due: Option<Instant>,
    pub(super) wait: Duration,
    pub(super) is_credential: bool,
    pub(super) was_opened: bool,
    /// Whether `before` is a file of the store's that was made for this path alone.
    pub(super) is_newly_held: bool,
    /// Whether a change to it may be someone else's.
    pub(super) is_doubtful: bool,
    /// Present once the call has been seen to take its time over the path.
    pub(super) writers: Option<Writers>,
    /// Present if a command has made it, and has only written it since.
    pub(super) created: Option<Created>,
    /// Whether what arrives here is the only copy of something that is not kept.
    pub(super) is_moved_in: bool,
    pub(super) _claim: Claim,
}

/// How far the call has come with a path.
#[derive(PartialEq)]
pub(super) enum Progress {
    /// It may still be writing.
    Writing,
    /// The system does not say whether anyone has the file open.
    Unknown,
    Finished,
    /// It has had its chance, and the path is as it was.
    LeftAlone,
}

pub(super) fn longer(wait: Duration) -> Duration {
    (wait * 2).min(LONGEST_WAIT)
}

impl Pending {
    /// Takes note of a system call on the path that is let through now. `new_writers` are those followed from this call on.
    pub(super) fn let_through(&mut self, path: &Path, intent: &Intent, new_writers: Option<Writers>) {
        match (&mut self.writers, intent) {
            (Some(writers), Intent::Overwrite(_)) => writers.expect_own_write(),
            (Some(_), Intent::SetMode(_) | Intent::Truncate(_)) => {}
            _ => {
                let earlier = std::mem::replace(&mut self.writers, new_writers);
                self.is_doubtful |= earlier.is_some_and(|writers| writers.include_another(path));
            }
        }
        match (&mut self.created, intent) {
            (Some(created), Intent::Create(_) | Intent::Overwrite(_)) => created.expect_own_write(),
            (Some(_), Intent::SetMode(_) | Intent::Truncate(_)) => {}
            _ => {
                self.is_doubtful |= self.created.take().is_some_and(|created| created.has_other_writer(path))
            }
        }
        if self.writers.is_some() && matches!(intent, Intent::Overwrite(_)) {
            self.wait = self.wait.max(COUNTED_WAIT);
        }
        self.latest_stamp = Stamp::at(path);
        self.latest_at = Instant::now();
        self.due = if self.writers.is_some() {
            Some(self.latest_at + self.wait)
        } else {
            self.due.into_iter().chain([self.latest_at + FIRST_WAIT]).min()
        };
    }

    /// Whether the call has left the path alone, so that nothing follows it any more.
    pub(super) fn is_at_rest(&self) -> bool {
        self.due.is_none() && self.writers.is_none() && self.is_doubtful
    }

    /// Looks at the path when that is due, and says whether the call has finished with it.
    pub(super) fn look(&mut self, path: &Path) -> bool {
        let resting_until = self.latest_at + self.wait;
        self.due = None;
        if Instant::now() < resting_until {
            self.due = Some(resting_until);
        } else {
            match self.progress(path) {
                Progress::Finished => return true,
                Progress::Writing => {
                    self.wait = longer(self.wait);
                    self.due = Some(Instant::now() + self.wait);
                }
                Progress::Unknown => {}
                // It stays, in case the system call is still to come, but a change is now likelier to be a person's.
                Progress::LeftAlone => {
                    self.is_doubtful = true;
                    self.writers = None;
                    return false;
                }
            }
        }
        self.follow_writers(path);
        false
    }

    /// Begins to look out for other writers, provided that the call's own system call is seen to have happened.
    pub(super) fn follow_writers(&mut self, path: &Path) {
        let is_open = || self.was_opened && coderd_exec::os::is_open(path, true) == Some(true);
        if self.writers.is_none() && (Stamp::at(path) != self.latest_stamp || is_open()) {
            self.writers = Some(Writers::follow(path));
        }
    }

    pub(super) fn has_other_writer(&self, path: &Path) -> bool {
        self.writers.as_ref().is_some_and(|writers| writers.include_another(path))
            || self.created.as_ref().is_some_and(|created| created.has_other_writer(path))
    }

    /// Whether it has changed, and someone else may have had a part in that.
    pub(super) fn is_shared(&self, path: &Path) -> bool {
        (self.is_doubtful || self.has_other_writer(path)) && Stamp::at(path) != self.first_stamp
    }

    pub(super) fn progress(&self, path: &Path) -> Progress {
        let stamp = Stamp::at(path);
        let has_changed = stamp != self.latest_stamp;
        if !has_changed && self.latest_at.elapsed() < CALL_TIME {
            return Progress::Writing;
        }
        if stamp.is_some_and(|stamp| stamp.kind == FileKind::File) {
            match coderd_exec::os::is_open(path, true) {
                Some(true) => return Progress::Writing,
                Some(false) => {}
                None => return Progress::Unknown,
            }
        }
        if stamp == self.first_stamp { Progress::LeftAlone } else { Progress::Finished }
    }

    /// Whether the path has changed. A file that is named by its stamp can be rewritten with its old size and time.
    pub(super) fn differs_from(&self, found: Option<&Found>) -> bool {
        if !same(self.before.as_ref(), found.map(|it| &it.state)) {
            return true;
        }
        let Some((first, found)) = self.first_stamp.zip(found) else { return false };
        let was_rewritten =
            first.inode != found.stamp.inode || (self.was_opened && first.changed != found.stamp.changed);
        naming_of(&found.state) == Naming::ByStamp && was_rewritten
    }
}
