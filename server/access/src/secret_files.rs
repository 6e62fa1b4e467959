//! The secrets in credential files that may be written at any time. A running command can read a file that is made or replaced
//! after its sandbox began, so its output must be masked with what the file says now.

use std::collections::HashMap;
use std::path::PathBuf;

use coderd_workspace::Reads;

use crate::config::{Stamp, stamp_of};
use crate::quick_scan::{MAX_SECRETS, secrets_at};

/// Each is looked at whenever a command prints.
const MAX_FILES: usize = 400;

#[derive(Default)]
pub(crate) struct SecretFiles {
    /// The time and size of each file when it was last read.
    stamps: HashMap<PathBuf, Stamp>,
    /// All that they have been seen to hold.
    pub(crate) secrets: Vec<String>,
}

impl SecretFiles {
    /// Reads those that are new, or have changed. `reads` is told that the reader is no command. Blocks.
    pub(crate) fn read(&mut self, paths: impl Iterator<Item = PathBuf>, reads: Option<&Reads>) {
        for path in paths.take(MAX_FILES) {
            let stamp = stamp_of(&path);
            if stamp.is_none() || self.stamps.insert(path.clone(), stamp) == Some(stamp) {
                continue;
            }
            let secrets = match reads {
                Some(reads) => reads.excuse(&path, || secrets_at(&path)),
                None => secrets_at(&path),
            };
            for secret in secrets.into_iter().take(MAX_SECRETS) {
                if !self.secrets.contains(&secret) {
                    self.secrets.push(secret);
                }
            }
        }
    }
}
