//! `[traces]`: sending turns to an OpenTelemetry collector.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::values::http_url;

/// `[traces]`
#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct TraceSettings {
    /// Send each turn to this OTLP/HTTP address, which usually ends in `/v1/traces`.
    #[serde(deserialize_with = "http_url")]
    pub endpoint: Option<String>,
    /// Sent with each request.
    pub headers: BTreeMap<String, String>,
    /// Send prompts, replies, and tools' arguments and results too.
    pub content: bool,
}
