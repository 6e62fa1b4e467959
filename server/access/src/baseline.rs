//! What a session and its subagents remember, so that no command can widen their rights: how the project was when they
//! began, and the safeguards that they have seen. Everything here blocks.

use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};

use coderd_exec::os;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

pub const FILE: &str = "guard.json";

#[derive(Clone, Default, Deserialize, PartialEq, Serialize)]
#[serde(default)]
pub(crate) struct Baseline {
    /// The packages outside the workspace that its manifests named, and the files of rules that its repository did.
    /// `None` until they have been read.
    pub(crate) dependencies: Option<BTreeSet<PathBuf>>,
    /// The credential files that were part of the project, from the top of the workspace. `None` until the first call.
    pub(crate) fixtures: Option<BTreeSet<PathBuf>>,
    /// Each as it is stored for the workspace.
    pub(crate) safeguards: BTreeSet<String>,
}

impl Baseline {
    /// What is in a file, or else nothing.
    fn read(file: Option<&Path>) -> Self {
        let bytes = file.and_then(|file| std::fs::read(file).ok());
        bytes.and_then(|bytes| serde_json::from_slice(&bytes).ok()).unwrap_or_default()
    }

    /// Adds to what is in a file, and gives the whole. With no file, nothing is remembered.
    pub(crate) fn update(file: Option<&Path>, add: impl FnOnce(&mut Self)) -> io::Result<Self> {
        // Subagents share their parent's.
        static ALONE: Mutex<()> = Mutex::new(());
        let before = Self::read(file);
        let mut baseline = before.clone();
        add(&mut baseline);
        if baseline != before
            && let Some(file) = file
        {
            let _alone = ALONE.lock();
            let latest = Self::read(Some(file));
            baseline.dependencies = latest.dependencies.or(baseline.dependencies);
            baseline.fixtures = latest.fixtures.or(baseline.fixtures);
            baseline.safeguards.extend(latest.safeguards);
            os::private_dir(&file.with_file_name(""))?;
            os::replace_private(file, &serde_json::to_vec(&baseline)?)?;
        }
        Ok(baseline)
    }
}
