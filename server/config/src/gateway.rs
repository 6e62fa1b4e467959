//! `[gateway]`: the web page and its HTTP API.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// `[gateway]`
#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct GatewaySettings {
    /// The port of the loopback on which `coder web` serves. The default is a free one, which is then kept.
    pub port: Option<std::num::NonZeroU16>,
    /// The names by which a tunnel reaches it, each with its port if that is not the usual one.
    pub allowed_hosts: Vec<String>,
}
