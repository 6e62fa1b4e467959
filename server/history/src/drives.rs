//! Drives that are mounted inside a workspace. Once one comes or goes, a path under it names another file.

use std::path::{Path, PathBuf};

use coderd_exec::Mounts;
use coderd_protocol::event::{Change, Drive};
use coderd_protocol::{Problem, ProblemKind};

use crate::Picked;

/// What is mounted inside some folders.
pub(crate) struct Drives<'m> {
    mounts: &'m Mounts,
    points: Vec<PathBuf>,
}

impl<'m> Drives<'m> {
    /// A mount that holds a whole folder does not count, since a container mounts what its host does not.
    pub(crate) fn inside(roots: &[PathBuf], mounts: &'m Mounts) -> Self {
        let mut points = mounts.points();
        points.retain(|point| roots.iter().any(|root| point.starts_with(root)));
        points.retain(|point| !roots.iter().any(|root| root.starts_with(point)));
        Self { mounts, points }
    }

    /// The one that holds a path.
    pub(crate) fn of(&self, path: &str) -> Option<Drive> {
        self.at(self.points.iter().filter(|point| Path::new(path).starts_with(point)).max()?)
    }

    fn at(&self, point: &Path) -> Option<Drive> {
        // The source of a network drive may have a password in it.
        let id = coderd_workspace::hash(self.mounts.source_at(point)?.as_bytes());
        Some(Drive::new(point.to_string_lossy(), id))
    }

    /// Says how a change's path has come to lead to another drive, and what to do about it. With `trusts_drive`, whatever is
    /// mounted at the same place counts as the same.
    fn mismatch(&self, change: &Change, trusts_drive: bool) -> Option<(String, &'static str)> {
        if let Some(then) = &change.drive {
            let path = &then.path;
            let Some(now) = self.at(path.as_ref()) else {
                return Some((
                    format!("on a drive at {path}, which is not mounted now"),
                    "Mount it and try again",
                ));
            };
            if now.id != then.id && !trusts_drive {
                let remedy = "Mount that one and try again, pass --yes if it is the same";
                return Some((format!("on another drive than the one that is now at {path}"), remedy));
            }
        }
        // A record with no time says nothing of drives either.
        let now = change.at_us.and_then(|_| self.of(&change.path))?.path;
        if change.drive.as_ref().is_some_and(|then| Path::new(&then.path).starts_with(&now)) {
            return None;
        }
        Some((format!("before a drive was mounted at {now}"), "Unmount it and try again"))
    }
}

/// Refuses to go on with changes that were made under other mounts than the present ones. An ignored file never stops an
/// undo, and is left out instead. `roots` are the session's folders.
pub fn check_drives(picked: &mut Picked, roots: &[PathBuf], is_confirmed: bool) -> Result<(), Problem> {
    let mounts = Mounts::reread();
    let drives = Drives::inside(roots, &mounts);
    let mut left_out = Vec::new();
    for (path, changes) in &picked.by_path {
        let mismatch = changes.iter().find_map(|it| drives.mismatch(&it.change, is_confirmed));
        let Some((when, remedy)) = mismatch else { continue };
        if changes.iter().any(|it| it.change.ignored.is_none()) {
            return Err(ProblemKind::InvalidParams
                .because(format!("{path} was changed {when}"))
                .advise(format!("{remedy}, or undo the other files with --file.")));
        }
        let line = format!("ignored files that were changed {when}");
        if !picked.not_covered.contains(&line) {
            picked.not_covered.push(line);
        }
        left_out.push(path.clone());
    }
    for path in left_out {
        picked.by_path.remove(&path);
    }
    Ok(())
}
