//! `[desktop]`: control of macOS applications.

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// `[desktop]`
#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct DesktopSettings {
    /// Give the model the `desktop` tool, on macOS.
    pub enabled: bool,
    /// The program, if that is not `/usr/bin/osascript`.
    pub program: Option<PathBuf>,
}
