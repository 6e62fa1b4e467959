//! Which hidden files a command may touch: those that it has made itself, and no others. It goes by names, so it holds for a
//! file that appears while the command runs.

use std::borrow::Cow;
use std::path::Path;

use super::Intent;
use super::inquiry::Owner;
use super::own_files::OwnFiles;
use crate::sandbox::{HidingRules, Relocation};

/// Every path here is as commands see it.
pub(super) struct Concealment {
    rules: Box<dyn HidingRules>,
    relocation: Option<Relocation>,
    own: OwnFiles,
}

impl Concealment {
    pub(super) fn new(rules: Box<dyn HidingRules>, relocation: Option<Relocation>) -> Self {
        Self { rules, relocation, own: OwnFiles::default() }
    }

    /// Whose file is at a path that the daemon may have to hide. It asks about a fixture only if that has a new secret.
    pub(super) fn owner(&self, path: &Path) -> Owner {
        if !(self.is_hidden(path) || self.has_fixture(path)) || path.symlink_metadata().is_err() {
            Owner::Nobody
        } else if self.own.contains(path) {
            Owner::Commands
        } else {
            Owner::Another
        }
    }

    /// Whether there is a hidden file at a path that is not a command's own.
    pub(super) fn is_anothers(&self, path: &Path) -> bool {
        self.is_hidden(path) && self.owner(path) == Owner::Another
    }

    /// Whether a change would make a fixture a command's own, with any secret that somebody has just added.
    pub(super) fn takes_fixture(&self, intent: &Intent) -> bool {
        matches!(intent, Intent::Overwrite(_) | Intent::Rename { .. })
            && intent
                .paths()
                .into_iter()
                .any(|path| self.has_fixture(path) && self.owner(path) == Owner::Another)
    }

    /// Whether a change would overwrite, remove or give another name to such a file.
    pub(super) fn refuses(&self, intent: &Intent) -> bool {
        if let Intent::Rename { from, to, swaps } = intent
            && (self.move_reveals(from, to) || (*swaps && self.move_reveals(to, from)))
        {
            return true;
        }
        intent.paths().into_iter().any(|path| self.is_anothers(path))
    }

    /// Whether a change would give one file both a hidden name and an ordinary one, by which a secret that a person types into
    /// it later could be read.
    pub(super) fn links_across(&self, intent: &Intent) -> bool {
        let Intent::Link { from, to } = intent else { return false };
        self.is_hidden(from) != self.is_hidden(to) || self.has_fixture(from) || self.has_fixture(to)
    }

    /// Whether moving a folder would take one to where it is not hidden.
    fn move_reveals(&self, from: &Path, to: &Path) -> bool {
        if !self.rules.searches(&self.outside(from)) || !from.symlink_metadata().is_ok_and(|it| it.is_dir()) {
            return false;
        }
        from.read_dir().into_iter().flatten().flatten().any(|entry| {
            let (from, to) = (entry.path(), to.join(entry.file_name()));
            (self.is_anothers(&from) && !self.is_hidden(&to)) || self.move_reveals(&from, &to)
        })
    }

    /// Notes a change that is going ahead now. `is_open` says whether it opens the file for writing.
    pub(super) fn expect(&self, intent: &Intent, is_open: bool) {
        match intent {
            Intent::Create(path) if self.may_hide(path) => self.own.expect_arrival(path, is_open),
            Intent::Overwrite(path) if self.may_hide(path) => {
                // It may be about to get its first secret.
                if !self.is_hidden(path) {
                    self.own.claim(path);
                }
                self.own.expect_writer(path);
            }
            Intent::Truncate(path) if self.may_hide(path) => self.own.expect_truncation(path),
            Intent::Rename { from, to, .. } | Intent::Link { from, to } => {
                if self.may_hide(to) {
                    self.own.expect_arrival(to, crate::os::is_open(from, true) == Some(true));
                }
                self.claim_moved_in(from, to);
            }
            _ => {}
        }
    }

    /// A command keeps the files of a folder that it moves, if it could read them before. Such are those in its temporary folder,
    /// and a project's test fixtures.
    fn claim_moved_in(&self, from: &Path, to: &Path) {
        if !self.rules.searches(&self.outside(to)) || !from.symlink_metadata().is_ok_and(|it| it.is_dir()) {
            return;
        }
        for entry in from.read_dir().into_iter().flatten().flatten() {
            let (from, to) = (entry.path(), to.join(entry.file_name()));
            if self.may_hide(&to) && !self.is_hidden(&from) {
                self.own.claim(&from);
            }
            self.claim_moved_in(&from, &to);
        }
    }

    fn may_hide(&self, path: &Path) -> bool {
        self.rules.may_hide(&self.outside(path))
    }

    fn has_fixture(&self, path: &Path) -> bool {
        self.rules.has_fixture(&self.outside(path))
    }

    fn is_hidden(&self, path: &Path) -> bool {
        let outside = self.outside(path);
        // Few paths are hidden even as files, so the disk is seldom asked.
        self.rules.hides(&outside, false) && (self.rules.hides(&outside, true) || !path.is_dir())
    }

    fn outside<'p>(&self, path: &'p Path) -> Cow<'p, Path> {
        self.relocation.as_ref().map_or(path.into(), |it| it.outside(path).into())
    }
}
