//! `[permissions]` and `[sandbox]`. Each list of paths or commands is read as the rules that it stands for.

use std::num::NonZeroU32;
use std::path::PathBuf;
use std::time::Duration;

use coderd_protocol::event::{PermissionSet, SandboxKind};
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize, de};

use crate::values::{known, positive, seconds};
use crate::{ContainerSettings, LauncherSettings, Rule, RuleKind, SshSettings};

/// `[permissions]`
#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct Permissions {
    /// The most that a session may do.
    #[serde(deserialize_with = "known")]
    pub set: PermissionSet,
    /// What needs no approval.
    #[serde(deserialize_with = "allowances")]
    pub allow: Vec<Rule>,
    /// What needs an approval, in every mode but `full`.
    #[serde(deserialize_with = "restrictions")]
    pub ask: Vec<Rule>,
    /// What is refused.
    #[serde(deserialize_with = "restrictions")]
    pub deny: Vec<Rule>,
    /// Commands that are refused.
    #[serde(deserialize_with = "commands")]
    pub blocked_commands: Vec<Rule>,
    /// If present, any other program asks.
    pub allowed_programs: Option<Vec<String>>,
    /// Seconds after which an approval is denied.
    #[serde(deserialize_with = "some_seconds")]
    #[schemars(with = "Option<f64>")]
    pub approval_timeout: Option<Duration>,
}

/// `[sandbox]`
#[derive(Clone, Debug, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct Sandbox {
    /// The backend.
    #[serde(deserialize_with = "known")]
    pub kind: SandboxKind,
    /// Whether any host can be allowed.
    pub network: bool,
    /// Further places that may be written.
    #[serde(deserialize_with = "writes")]
    pub allow_write: Vec<Rule>,
    /// Places that may not be written.
    #[serde(deserialize_with = "writes")]
    pub deny_write: Vec<Rule>,
    /// Places that may not be read.
    #[serde(deserialize_with = "reads")]
    pub deny_read: Vec<Rule>,
    /// More of your home that commands may read, and holes in `deny_read` and in the list of credential files.
    #[serde(deserialize_with = "reads")]
    pub allow_read: Vec<Rule>,
    /// Variables that sandboxed commands don't get. `*` stands for any text.
    pub deny_env: Vec<String>,
    /// The most processes of one command.
    #[serde(deserialize_with = "positive")]
    pub max_processes: u32,
    /// The most memory of one command, in MiB.
    pub max_memory: Option<NonZeroU32>,
    /// The most that a session's temporary folder may hold, in MiB.
    #[serde(deserialize_with = "positive")]
    pub max_temp: u32,
    /// The `bwrap` program, if it is not in a usual place.
    pub bubblewrap: Option<PathBuf>,
    /// Use no newer version of Landlock than this.
    pub landlock_abi: Option<u8>,
    /// The only variables of yours that commands get in a container, over ssh or through a launcher.
    pub pass_env: Vec<String>,
    /// For `container`.
    pub container: ContainerSettings,
    /// For `ssh`.
    pub ssh: SshSettings,
    /// For `launcher`.
    pub launcher: LauncherSettings,
}

impl Default for Sandbox {
    fn default() -> Self {
        Self {
            kind: SandboxKind::Auto,
            network: true,
            allow_write: Vec::new(),
            deny_write: Vec::new(),
            deny_read: Vec::new(),
            allow_read: Vec::new(),
            deny_env: Vec::new(),
            max_processes: 2048,
            max_memory: None,
            max_temp: 8 << 10,
            bubblewrap: None,
            landlock_abi: None,
            pass_env: Vec::new(),
            container: ContainerSettings::default(),
            ssh: SshSettings::default(),
            launcher: LauncherSettings::default(),
        }
    }
}

fn some_seconds<'de, D: Deserializer<'de>>(value: D) -> Result<Option<Duration>, D::Error> {
    seconds(value).map(Some)
}

fn allowances<'de, D: Deserializer<'de>>(value: D) -> Result<Vec<Rule>, D::Error> {
    let rules = Vec::<Rule>::deserialize(value)?;
    match rules.iter().find(|rule| rule.kind == RuleKind::Matching) {
        Some(rule) => {
            Err(de::Error::custom(format!("`{rule}` can only deny or ask: allow a command(…) instead")))
        }
        None => Ok(rules),
    }
}

fn restrictions<'de, D: Deserializer<'de>>(value: D) -> Result<Vec<Rule>, D::Error> {
    let rules = Vec::<Rule>::deserialize(value)?;
    match rules
        .iter()
        .find(|rule| matches!(rule.kind, RuleKind::Credential | RuleKind::Port | RuleKind::Socket))
    {
        Some(rule) => Err(de::Error::custom(format!("`{rule}` can only be allowed: it is denied already"))),
        None => Ok(rules),
    }
}

fn rules_of<'de, D: Deserializer<'de>>(kind: RuleKind, value: D) -> Result<Vec<Rule>, D::Error> {
    Vec::<String>::deserialize(value)?
        .iter()
        .map(|pattern| Rule::new(kind, pattern).map_err(de::Error::custom))
        .collect()
}

fn commands<'de, D: Deserializer<'de>>(value: D) -> Result<Vec<Rule>, D::Error> {
    rules_of(RuleKind::Command, value)
}

fn reads<'de, D: Deserializer<'de>>(value: D) -> Result<Vec<Rule>, D::Error> {
    rules_of(RuleKind::Read, value)
}

fn writes<'de, D: Deserializer<'de>>(value: D) -> Result<Vec<Rule>, D::Error> {
    rules_of(RuleKind::Write, value)
}
