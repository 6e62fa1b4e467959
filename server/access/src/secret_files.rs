//! The secrets in credential files that may be written at any time. A running command can read a file that is made or replaced
//! after its sandbox began, so its output must be masked with what the file says now.

use std::collections::HashMap;
use std::path::PathBuf;
use std::time::SystemTime;

use crate::files::text_of;
use crate::quick_scan::{MAX_SECRETS, secrets_of};
use crate::settings_files::SettingsFile;

/// Each is looked at whenever a command prints.
const MAX_FILES: usize = 400;

#[derive(Default)]
pub(crate) struct SecretFiles {
    /// The time and size of each file when it was last read.
    stamps: HashMap<PathBuf, (Option<SystemTime>, u64)>,
    /// None is forgotten, since a program may still print what it read before.
    pub(crate) secrets: Vec<String>,
}

impl SecretFiles {
    /// Reads those that are new, or have changed. Blocks.
    pub(crate) fn read(&mut self, paths: impl Iterator<Item = PathBuf>) {
        for path in paths.take(MAX_FILES) {
            let Ok(metadata) = path.metadata() else { continue };
            let stamp = (metadata.modified().ok(), metadata.len());
            if self.stamps.insert(path.clone(), stamp) == Some(stamp) {
                continue;
            }
            let name = path.file_name().unwrap_or_default().to_string_lossy();
            let has_secrets = coderd_policy::is_credential_name(&name)
                || SettingsFile::read(&path, None).is_some_and(|settings| settings.has_secrets());
            if !has_secrets {
                continue;
            }
            let Some(text) = text_of(&path) else { continue };
            for secret in secrets_of(&path, &text).into_iter().take(MAX_SECRETS) {
                if !self.secrets.contains(&secret) {
                    self.secrets.push(secret);
                }
            }
        }
    }
}
