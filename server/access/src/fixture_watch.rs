//! Notices a secret that is added to an open [fixture](crate::fixtures) while a command runs. Everything here blocks.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use coderd_workspace::{Reads, load};

use crate::baseline::Baseline;
use crate::config::{SessionConfig, Stamp, stamp_of};
use crate::fixtures::secret_hashes_in;

pub(crate) struct FixtureWatch {
    /// The time and size of each open fixture when it was last judged.
    stamps: BTreeMap<PathBuf, Stamp>,
    /// Those that had a new secret then.
    with_secrets: BTreeSet<PathBuf>,
}

impl FixtureWatch {
    pub(crate) fn new(config: &SessionConfig) -> Self {
        let open =
            config.version.files.iter().filter(|(path, _)| config.policy.layout.fixtures.contains(path));
        Self { stamps: open.cloned().collect(), with_secrets: BTreeSet::new() }
    }

    /// The fixtures that have a secret which the session has not seen. A command may have written that itself, which only its
    /// supervisor knows. `reads` is told that the reader is no command.
    pub(crate) fn look(&mut self, config: &SessionConfig, reads: Option<&Reads>) -> &BTreeSet<PathBuf> {
        for (path, stamp) in &mut self.stamps {
            let latest = stamp_of(path);
            if std::mem::replace(stamp, latest) == latest {
                continue;
            }
            let read = || load(path);
            let contents = reads.map_or_else(read, |reads| reads.excuse(path, read));
            if !path.is_symlink() && contents.is_ok_and(|it| has_new_secret(config, path, &it)) {
                self.with_secrets.insert(path.clone());
            } else {
                self.with_secrets.remove(path);
            }
        }
        &self.with_secrets
    }
}

fn has_new_secret(config: &SessionConfig, path: &Path, contents: &[u8]) -> bool {
    let mut seen = Baseline::read(config.baseline.as_deref()).seen_in_fixtures;
    for saved in coderd_tools::saved_by_tools(path) {
        seen.extend(secret_hashes_in(path, &saved));
    }
    secret_hashes_in(path, contents).iter().any(|it| !seen.contains(it))
        && !config.surroundings.repository.has_committed(path, contents)
}
