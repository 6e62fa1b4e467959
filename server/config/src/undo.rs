//! The settings that limit what is kept for undo.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::values::positive;

/// `[undo]`
#[derive(Clone, Debug, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct UndoSettings {
    /// Days for which a turn can be undone.
    #[serde(deserialize_with = "positive")]
    pub max_age: u32,
    /// MiB that all undo data may take. The oldest goes first.
    #[serde(deserialize_with = "positive")]
    pub max_size: u32,
    /// MiB of the disk that undo data leaves free, or a fifth of the disk if that is less.
    pub min_free: u32,
    /// MiB of the largest file that is copied before it is overwritten. A larger one needs approval.
    #[serde(deserialize_with = "positive")]
    pub max_file_size: u32,
}

impl Default for UndoSettings {
    fn default() -> Self {
        Self { max_age: 30, max_size: 10 << 10, min_free: 1 << 10, max_file_size: 512 }
    }
}
