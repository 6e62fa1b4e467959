//! Drives that are mounted inside a workspace. Once one comes or goes, a path under it names another file.

use std::path::{Path, PathBuf};

use coderd_exec::Mounts;
use coderd_protocol::event::Change;
use coderd_protocol::{Problem, ProblemKind};

use crate::Picked;

/// The places inside some folders at which something is mounted.
pub(crate) struct Drives(Vec<PathBuf>);

impl Drives {
    /// A mount that holds a whole folder does not count, since a container mounts what its host does not.
    pub(crate) fn inside(roots: &[PathBuf], mounts: &Mounts) -> Self {
        let mut points = mounts.points();
        points.retain(|point| roots.iter().any(|root| point.starts_with(root)));
        points.retain(|point| !roots.iter().any(|root| root.starts_with(point)));
        Self(points)
    }

    /// The one that holds a path.
    pub(crate) fn of(&self, path: &str) -> Option<String> {
        let holders = self.0.iter().filter(|point| Path::new(path).starts_with(point));
        holders.max().map(|point| point.to_string_lossy().into_owned())
    }
}

/// Refuses to go on with changes that were made under other mounts than the present ones. An ignored file never stops an
/// undo, and is left out instead. `roots` are the session's folders.
pub fn check_drives(picked: &mut Picked, roots: &[PathBuf]) -> Result<(), Problem> {
    let mounts = Mounts::reread();
    let all_points = mounts.points();
    let drives = Drives::inside(roots, &mounts);
    let mismatch = |change: &Change| {
        if let Some(then) = &change.drive
            && !all_points.contains(&PathBuf::from(then))
        {
            return Some((format!("on a drive at {then}, which is not mounted now"), "Mount"));
        }
        // A record with no time says nothing of drives either.
        let now = change.at_us.and_then(|_| drives.of(&change.path))?;
        let is_same = change.drive.as_ref().is_some_and(|then| Path::new(then).starts_with(&now));
        if is_same { None } else { Some((format!("before a drive was mounted at {now}"), "Unmount")) }
    };
    let mut left_out = Vec::new();
    for (path, changes) in &picked.by_path {
        let Some((when, remedy)) = changes.iter().find_map(|it| mismatch(&it.change)) else { continue };
        if changes.iter().any(|it| it.change.ignored.is_none()) {
            let advice = format!("{remedy} it and try again, or undo the other files with --file.");
            return Err(ProblemKind::InvalidParams
                .because(format!("{path} was changed {when}"))
                .advise(advice));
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
