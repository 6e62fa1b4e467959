//! How a rule or a grant is written: `kind(pattern)`.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Deserializer};

const MAX_BYTES: usize = 16 << 10;

/// What a rule is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum RuleKind {
    /// Reading a path.
    Read,
    /// Writing or deleting a path.
    Write,
    /// A command that starts with these words.
    Command,
    /// A command of exactly these words.
    Exactly,
    /// A command whose text fits a pattern, in which `*` stands for anything. It can only restrict.
    Matching,
    /// A host, or one of its ports.
    Host,
    /// A tool, by name.
    Tool,
    /// Exactly this command, outside the sandbox.
    Unsandboxed,
    /// A credential file, for commands and file tools.
    Credential,
    /// A port of this machine's loopback, for commands.
    Port,
    /// A Unix socket, for commands.
    Socket,
    /// A port on which a sandboxed server is shown to this machine.
    Expose,
    /// Changing a path that can't be kept for undo.
    Irreversible,
    /// A secret variable, for commands.
    Env,
    /// A sandbox that can't hide the workspace's credential files.
    Sandbox,
}

const NAMES: &[(&str, RuleKind)] = &[
    ("read", RuleKind::Read),
    ("write", RuleKind::Write),
    ("command", RuleKind::Command),
    ("exactly", RuleKind::Exactly),
    ("matching", RuleKind::Matching),
    ("host", RuleKind::Host),
    ("tool", RuleKind::Tool),
    ("unsandboxed", RuleKind::Unsandboxed),
    ("credential", RuleKind::Credential),
    ("port", RuleKind::Port),
    ("socket", RuleKind::Socket),
    ("expose", RuleKind::Expose),
    ("irreversible", RuleKind::Irreversible),
    ("env", RuleKind::Env),
    ("sandbox", RuleKind::Sandbox),
];

/// A rule in the settings, or the subject of a grant.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Rule {
    /// What it is about.
    pub kind: RuleKind,
    /// What it matches.
    pub pattern: String,
}

impl Rule {
    /// A rule, provided that its pattern is one of its kind.
    pub fn new(kind: RuleKind, pattern: &str) -> Result<Self, String> {
        use RuleKind::*;

        let pattern = pattern.trim();
        let is_glob = |text: &str| glob::Pattern::new(text).is_ok();
        let (is_sound, expected) = match kind {
            Read | Write | Credential | Irreversible => (
                is_glob(pattern) && !pattern.split('/').any(|part| part == ".."),
                "a path or a glob, without `..`",
            ),
            Command => (
                shlex::split(pattern)
                    .is_some_and(|words| !words.is_empty() && words.iter().all(|it| is_glob(it))),
                "the first words of a command",
            ),
            Exactly => (shlex::split(pattern).is_some_and(|words| !words.is_empty()), "a command"),
            Host => {
                (!pattern.contains(['/', ' ']), "a host such as docs.rs, *.github.com or example.com:8443")
            }
            Tool => (is_glob(pattern), "a tool's name, or a glob"),
            Port | Expose => (pattern.parse::<std::num::NonZeroU16>().is_ok(), "a port from 1 to 65535"),
            Socket => (pattern.starts_with('/') || pattern.starts_with("~/"), "an absolute path"),
            Unsandboxed | Matching => (true, "a command"),
            Env => (is_glob(pattern), "a variable's name, or a glob"),
            Sandbox => (pattern == "landlock", "`landlock`"),
        };
        let rule =
            Self { kind, pattern: if kind == Host { pattern.to_lowercase() } else { pattern.to_owned() } };
        if is_sound && (1..=MAX_BYTES).contains(&pattern.len()) {
            Ok(rule)
        } else {
            Err(format!("`{rule}` needs {expected}"))
        }
    }
}

impl FromStr for Rule {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let parts = text.trim().strip_suffix(')').and_then(|rest| rest.split_once('('));
        match parts
            .and_then(|(name, pattern)| Some((NAMES.iter().find(|(known, _)| *known == name)?.1, pattern)))
        {
            Some((kind, pattern)) => Self::new(kind, pattern),
            None => {
                let kinds: Vec<_> = NAMES.iter().map(|(name, _)| *name).collect();
                Err(format!(
                    "a rule is written KIND(PATTERN), as in command(npm test), with one of: {}",
                    kinds.join(", ")
                ))
            }
        }
    }
}

impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = NAMES.iter().find(|(_, kind)| *kind == self.kind).map_or("", |(name, _)| name);
        write!(f, "{name}({})", self.pattern)
    }
}

impl<'de> Deserialize<'de> for Rule {
    fn deserialize<D: Deserializer<'de>>(value: D) -> Result<Self, D::Error> {
        crate::values::known(value)
    }
}

impl serde::Serialize for Rule {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl schemars::JsonSchema for Rule {
    fn schema_name() -> std::borrow::Cow<'static, str> {
        "Rule".into()
    }

    fn json_schema(generator: &mut schemars::SchemaGenerator) -> schemars::Schema {
        String::json_schema(generator)
    }
}
