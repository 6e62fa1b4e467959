//! `[worktree]`: setting up a session's own worktree.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// `[worktree]`
#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct WorktreeSettings {
    /// A command that runs in a new worktree's sandbox before its first turn.
    pub setup: Option<String>,
    /// Ignored files and folders to copy to a new worktree, as globs from the root.
    pub copy: Vec<String>,
}
