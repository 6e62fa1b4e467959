//! The values that have been seen in each project's credential files. One that has since been replaced may still be in a log, or
//! in a program's memory, so it stays masked for as long as the daemon runs. They are never written down.

use std::collections::{BTreeSet, HashMap};

use coderd_access::SessionSandbox;
use parking_lot::Mutex;

#[derive(Default)]
pub(crate) struct FileSecrets(Mutex<HashMap<String, BTreeSet<String>>>);

impl FileSecrets {
    /// Reads the credential files that have changed, and gives all of the project's values. Blocks.
    pub(crate) fn learn(&self, sandbox: &SessionSandbox) -> Vec<String> {
        let project = sandbox.config.project_root();
        let current = sandbox.current_secrets();
        if !current.is_empty() {
            self.0.lock().entry(project.to_owned()).or_default().extend(current);
        }
        self.known(project)
    }

    pub(crate) fn known(&self, project: &str) -> Vec<String> {
        self.0.lock().get(project).into_iter().flatten().cloned().collect()
    }
}
