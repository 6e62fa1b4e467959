//! Keeping commands from hidden files that no mount covers: those that are made, replaced or mounted while a command runs and,
//! under Landlock, all that are in a writable folder.
//!
//! A call is judged by the name that it asks for, and is never let through to a hidden name that has no file yet. So it does not
//! matter at what moment a person saves the file.

use std::borrow::Cow;
use std::io;
use std::os::fd::OwnedFd;
use std::path::Path;

use parking_lot::Mutex;
use rustix::io::Errno;

use super::Intent;
use super::calls::Reading;
use super::own_files::OwnFiles;
use super::stand_ins::StandIns;
use crate::sandbox::{HidingRules, Relocation, Setup};

/// What happens to a call that opens a file for reading.
pub(super) enum Outcome {
    Proceed,
    Fail(Errno),
    /// It gets this file instead.
    Substitute(OwnedFd),
}

/// Every path here is as commands see it.
pub(super) struct Concealment {
    rules: Option<Box<dyn HidingRules>>,
    relocation: Option<Relocation>,
    stand_ins: StandIns,
    own: Mutex<OwnFiles>,
}

impl Concealment {
    pub(super) fn new(setup: &Setup, rules: Option<Box<dyn HidingRules>>) -> io::Result<Self> {
        let relocation = setup.profile.relocation.clone();
        Ok(Self { rules, relocation, stand_ins: StandIns::hold(setup)?, own: Mutex::default() })
    }

    pub(super) fn on_read(&self, Reading { entry, target, .. }: &Reading) -> Outcome {
        // The kernel's queue of reports is short, so they are read at every chance.
        self.own.lock().catch_up();
        if (self.stand_ins.has(target) || self.is_hidden(target))
            && let Some(stand_in) = self.stand_ins.open(target)
        {
            return Outcome::Substitute(stand_in);
        }
        for path in [entry, target] {
            if !self.is_hidden(path) {
                continue;
            }
            match path.symlink_metadata() {
                Err(error) => return Outcome::Fail(Errno::from_io_error(&error).unwrap_or(Errno::ACCESS)),
                Ok(found) if found.is_dir() || self.own.lock().contains(path) => {}
                Ok(_) => return Outcome::Fail(Errno::ACCESS),
            }
        }
        Outcome::Proceed
    }

    /// Whether a change would overwrite, remove or give another name to a hidden file that is not a command's own.
    pub(super) fn refuses(&self, intent: &Intent) -> bool {
        if let Intent::Rename { from, to, swaps } = intent
            && (self.move_reveals(from, to) || (*swaps && self.move_reveals(to, from)))
        {
            return true;
        }
        intent.paths().into_iter().any(|path| self.is_anothers(path))
    }

    fn is_anothers(&self, path: &Path) -> bool {
        self.is_hidden(path) && path.symlink_metadata().is_ok() && !self.own.lock().contains(path)
    }

    /// Whether moving a folder would take such a file to where it is not hidden.
    fn move_reveals(&self, from: &Path, to: &Path) -> bool {
        let is_folder = from.symlink_metadata().is_ok_and(|it| it.is_dir());
        if !is_folder || !self.rules.as_ref().is_some_and(|rules| rules.searches(&self.outside(from))) {
            return false;
        }
        from.read_dir().into_iter().flatten().flatten().any(|entry| {
            let (from, to) = (entry.path(), to.join(entry.file_name()));
            (self.is_anothers(&from) && !self.is_hidden(&to)) || self.move_reveals(&from, &to)
        })
    }

    /// Notes a change that is going ahead. `is_open` says whether it opens the file for writing.
    pub(super) fn expect(&self, intent: &Intent, is_open: bool) {
        let (Intent::Create(path)
        | Intent::Overwrite(path)
        | Intent::Truncate(path)
        | Intent::Rename { to: path, .. }
        | Intent::Link { to: path, .. }) = intent
        else {
            return;
        };
        if !self.is_hidden(path) {
            return;
        }
        let mut own = self.own.lock();
        // A call that is bound to fail must not claim the file that a person then saves there.
        let can_arrive = || rustix::fs::access(path.with_file_name(""), rustix::fs::Access::WRITE_OK).is_ok();
        match intent {
            Intent::Truncate(_) => own.expect_truncation(path),
            Intent::Overwrite(_) => {}
            _ if can_arrive() => own.expect_arrival(path),
            _ => return,
        }
        if is_open {
            own.expect_writer(path);
        }
    }

    fn is_hidden(&self, path: &Path) -> bool {
        let Some(rules) = &self.rules else { return false };
        let outside = self.outside(path);
        // Few paths are hidden even as files, so the disk is seldom asked.
        rules.hides(&outside, false) && (rules.hides(&outside, true) || !path.is_dir())
    }

    fn outside<'p>(&self, path: &'p Path) -> Cow<'p, Path> {
        self.relocation.as_ref().map_or(path.into(), |it| it.outside(path).into())
    }
}
