//! Drives that are mounted inside a workspace. Once one comes or goes, a path under it names another file.

use std::path::{Path, PathBuf};

use coderd_exec::Mounts;
use coderd_protocol::{Problem, ProblemKind};

use crate::Picked;

/// The places inside some folders at which something is mounted now.
pub(crate) struct Drives(Vec<PathBuf>);

impl Drives {
    /// A mount that holds a whole folder does not count, since a container mounts what its host does not.
    pub(crate) fn inside(roots: &[PathBuf]) -> Self {
        let mut points = Mounts::now().points();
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

/// Refuses to go on with changes that were made under other mounts than the present ones. `roots` are the session's folders.
pub fn check_drives(picked: &Picked, roots: &[PathBuf]) -> Result<(), Problem> {
    let refusal = |why: String, remedy: &str| {
        let advice = format!("{remedy} it and try again, or undo the other files with --file.");
        Err(ProblemKind::InvalidParams.because(why).advise(advice))
    };
    let all_points = Mounts::now().points();
    let drives = Drives::inside(roots);
    for change in picked.by_path.values().flatten().map(|it| &it.change) {
        let path = &change.path;
        if let Some(then) = &change.drive
            && !all_points.contains(&PathBuf::from(then))
        {
            return refusal(
                format!("{path} was changed on a drive at {then}, which is not mounted now"),
                "Mount",
            );
        }
        // A record with no time says nothing of drives either.
        if change.at_us.is_some()
            && let Some(now) = drives.of(path)
            && !change.drive.as_ref().is_some_and(|then| Path::new(then).starts_with(&now))
        {
            return refusal(format!("{path} was changed before a drive was mounted at {now}"), "Unmount");
        }
    }
    Ok(())
}
