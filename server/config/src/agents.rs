//! `[agents]`: personas and subagents.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::values::positive;

/// `[agents]`
#[derive(Clone, Debug, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct AgentSettings {
    /// The agent that a new session acts as.
    pub default: Option<String>,
    /// Agents that can't be used.
    pub disabled: Vec<String>,
    /// How deep subagents may be nested. With 0 there are none.
    pub max_depth: u8,
    /// Subagents of one session that work at once. The rest wait.
    #[serde(deserialize_with = "positive")]
    pub max_parallel: u32,
    /// Tasks that one turn may hand out.
    #[serde(deserialize_with = "positive")]
    pub max_per_turn: u32,
}

impl Default for AgentSettings {
    fn default() -> Self {
        Self { default: None, disabled: Vec::new(), max_depth: 2, max_parallel: 8, max_per_turn: 50 }
    }
}
