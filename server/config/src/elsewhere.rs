//! The settings that reach past this machine: other places to run commands, the gateway, the team store and traces.

use std::collections::BTreeMap;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize, de};

use crate::values::{as_seconds, http_url, seconds};

/// `[sandbox.container]`
#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct ContainerSettings {
    /// The image, which you have pulled or built. It needs bash, and a C library that can run `coderd`.
    pub image: Option<String>,
    /// The program, if that is not `podman` or `docker` on the PATH.
    pub engine: Option<String>,
    /// Further options for its `run`.
    pub arguments: Vec<String>,
}

/// `[sandbox.ssh]`
#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct SshSettings {
    /// Where `ssh` goes, such as `me@builder`.
    pub host: Option<String>,
    /// The workspace's folder there, if its path is another.
    pub folder: Option<String>,
    /// `coderd` there, if it is not on the PATH of a login shell.
    pub program: Option<String>,
    /// Further options for `ssh`.
    pub arguments: Vec<String>,
    /// Your word that nothing there needs protecting, so that `auto` mode runs commands without asking.
    pub isolated: bool,
}

/// `[sandbox.launcher]`
#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct LauncherSettings {
    /// A command that ends by naming `coderd`, and passes its input and output on. It may hold `{workspace}` and `{coderd}`.
    pub command: Vec<String>,
    /// The workspace's folder there, if it has files of its own. File tools then go there too.
    pub folder: Option<String>,
    /// Your word that it holds commands, so that `auto` mode runs them without asking.
    pub isolated: bool,
}

/// `[gateway]`
#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct GatewaySettings {
    /// The port of the loopback on which `coder web` serves. The default is a free one, which is then kept.
    pub port: Option<std::num::NonZeroU16>,
    /// The names by which a tunnel reaches it, each with its port if that is not the usual one.
    pub allowed_hosts: Vec<String>,
}

/// `[team]`
#[derive(Clone, Debug, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct TeamSettings {
    /// What others see this machine as. The default is its host name.
    pub machine: Option<String>,
    /// Seconds for which a machine that was at work on a session keeps it, once it is no longer heard from.
    #[serde(deserialize_with = "seconds", serialize_with = "as_seconds")]
    #[schemars(with = "f64")]
    pub lease: Duration,
}

impl Default for TeamSettings {
    fn default() -> Self {
        Self { machine: None, lease: Duration::from_secs(60) }
    }
}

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

pub(crate) fn database_url<'de, D: Deserializer<'de>>(value: D) -> Result<Option<String>, D::Error> {
    match String::deserialize(value)? {
        url if url.starts_with("postgres://") || url.starts_with("postgresql://") => Ok(Some(url)),
        _ => Err(de::Error::custom("expected a URL that starts with postgres://")),
    }
}
