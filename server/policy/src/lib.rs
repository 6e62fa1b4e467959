//! Decides whether a call is allowed, asked about or denied, and says why.
//!
//! Pure: it touches no file, clock or process. The paths that it is given have their links resolved. Layers
//! compose by intersection: only the user's own settings and a person's grants ever allow anything.

mod commands;
mod credential_names;
pub mod gh;
mod hosts;
mod judge;
mod paths;
mod script;
#[cfg(test)]
mod tests;

use std::path::Path;

use coderd_config::claude::Restrictions;
use coderd_config::{Rule, RuleKind, Settings};
use coderd_protocol::event::{Decider, Mode, PermissionSet, Ruling, Verdict};
pub use credential_names::{
    credential_ignore_rules, credential_patterns, glob_as_regex, is_credential_name, is_key_name,
};
pub use hosts::{is_private, matches as host_matches, subject as host_subject};
pub use paths::{Borrowed, HOME_CONTROLS, HOME_CREDENTIALS, Layout, PROJECT_CONTROLS, from_git_bash, tidy};
pub use script::{Effect, Script, is_interpreter, may_move_refs_back};
use serde::{Deserialize, Serialize};

/// What holds from one call to the next, until the settings, trust or a workspace's grants change.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Policy {
    /// The workspace, the home, and the other folders that rules refer to.
    pub layout: Layout,
    /// What restricts. The first is the user's.
    pub layers: Vec<Layer>,
    /// What the user's settings allow.
    pub allow: Vec<Rule>,
    /// Further places that may be written.
    pub allow_write: Vec<Rule>,
    /// Holes in the user's own denials of reads, and in the list of credential files.
    pub allow_read: Vec<Rule>,
    /// What a person has granted in this workspace.
    pub grants: Vec<Rule>,
    /// Whether every change asks after an untrusted MCP server has answered, even one that is sandboxed and can be undone.
    pub asks_for_every_change: bool,
}

/// One source of restrictions.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Layer {
    /// The source that a denial by this layer is attributed to.
    pub by: Decider,
    /// The most that it lets a session do.
    pub set: PermissionSet,
    /// What it asks about.
    pub ask: Vec<Rule>,
    /// What it denies.
    pub deny: Vec<Rule>,
    /// The only commands, files or hosts that it lets through, for each kind of which it has any.
    pub only: Vec<Rule>,
    /// Whether it is Claude Code's. Such a layer asks in every mode, and does not keep git and builds from their files.
    pub is_claude_codes: bool,
    /// If present, any other program asks.
    pub allowed_programs: Option<Vec<String>>,
    /// Whether it lets any host be allowed.
    pub network: bool,
}

impl Layer {
    /// The restrictions in some settings.
    pub fn of(by: Decider, settings: &Settings) -> Self {
        let Settings { permissions, sandbox, .. } = settings;
        let deny =
            [&permissions.deny, &permissions.blocked_commands, &sandbox.deny_read, &sandbox.deny_write];
        Self {
            by,
            set: permissions.set,
            ask: permissions.ask.clone(),
            deny: deny.into_iter().flatten().cloned().collect(),
            only: Vec::new(),
            is_claude_codes: false,
            allowed_programs: permissions.allowed_programs.clone(),
            network: sandbox.network,
        }
    }

    /// Those in Claude Code's settings.
    pub fn of_claude_code(by: Decider, restrictions: Restrictions) -> Self {
        let Restrictions { deny, ask } = restrictions;
        let set = PermissionSet::default();
        Self {
            by,
            set,
            ask,
            deny,
            only: Vec::new(),
            is_claude_codes: true,
            allowed_programs: None,
            network: true,
        }
    }
}

/// What may differ from one call to the next.
#[derive(Clone, Debug, Default)]
pub struct Situation {
    /// The session's mode.
    pub mode: Mode,
    /// What a person has granted for the session.
    pub grants: Vec<Rule>,
    /// Whether commands run in a sandbox.
    pub containment: Containment,
    /// What the turn has taken in.
    pub exposure: Exposure,
}

/// Whether a session's commands run in a sandbox.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum Containment {
    /// The user has turned the sandbox off.
    #[default]
    Off,
    /// A sandbox is wanted. None has been tried, since no command is about to run.
    Untried,
    /// No sandbox works on this machine, for this reason.
    Missing(String),
    /// The operating system enforces a sandbox.
    Enforced {
        /// Whether they can't see any credential file of the workspace.
        hides_credentials: bool,
    },
}

/// What a turn has taken in from outside, which may have given the model orders.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Exposure {
    /// Web or MCP content.
    pub outside_content: bool,
    /// Output of an MCP server that the user has not marked as trusted.
    pub untrusted_mcp: bool,
    /// The hosts for which grants hold all the same: those granted afterwards, and those that a command fetched from.
    pub reaffirmed: Vec<Rule>,
}

/// The answer to a call.
#[derive(Clone, Debug, PartialEq)]
pub struct Judgement {
    /// The strictest answer.
    pub ruling: Ruling,
    /// The answer to each access.
    pub rulings: Vec<Ruling>,
    /// The least mode that would allow it, if any would.
    pub needs: Option<Mode>,
    /// The grants that would answer it another time.
    pub subjects: Vec<Rule>,
}

impl Policy {
    /// The narrowest permission set of any layer.
    pub fn set(&self) -> PermissionSet {
        let has = |set| self.layers.iter().any(|layer| layer.set == set);
        [PermissionSet::ReadOnly, PermissionSet::Review].into_iter().find(|set| has(*set)).unwrap_or_default()
    }

    /// Whether any host can be allowed. If not, tools that reach the web are off too.
    pub fn has_network(&self) -> bool {
        self.layers.iter().all(|layer| layer.network) && self.set() != PermissionSet::ReadOnly
    }

    /// Whether no tool and no sandboxed command may read a path. A folder is never hidden for its name alone.
    pub fn hides(&self, path: &Path, is_dir: bool) -> bool {
        self.read_denial(path, is_dir).is_some()
    }

    /// Whether the sandbox must hide a path.
    pub fn hides_from_commands(&self, path: &Path, is_dir: bool) -> bool {
        self.hides(path, is_dir)
            && (self.built_in_denial(path, is_dir).is_some() || self.binds_commands(RuleKind::Read, path))
    }

    /// Whether the sandbox must keep commands from writing a path.
    pub fn protects_from_commands(&self, path: &Path) -> bool {
        self.binds_commands(RuleKind::Write, path)
    }

    /// Whether the sandbox must enforce a denial on a path. Claude Code's never take away the whole workspace, or what tools need.
    fn binds_commands(&self, kind: RuleKind, path: &Path) -> bool {
        self.layers.iter().any(|layer| {
            let is_binding = |rule: &Rule| {
                rule.kind == kind
                    && !paths::is_needed_by_tools(&rule.pattern)
                    && self.layout.matches(&rule.pattern, path)
            };
            let holds_workspace = || self.layout.roots.iter().any(|root| root.starts_with(path));
            self.rule_against(layer, kind, path).is_some()
                && (!layer.is_claude_codes || (layer.deny.iter().any(is_binding) && !holds_workspace()))
        })
    }

    /// Whether a path holds credentials, which only a person can open.
    pub fn is_credential(&self, path: &Path, is_dir: bool) -> bool {
        self.layout.is_credential(path, is_dir)
    }

    /// Whether a rule asks before a path is read, so that a search of the folder above must leave it out.
    pub fn asks_to_read(&self, path: &Path) -> bool {
        self.layers
            .iter()
            .flat_map(|layer| &layer.ask)
            .any(|rule| rule.kind == RuleKind::Read && self.layout.matches(&rule.pattern, path))
    }

    /// Whether a rule denies writing a path.
    pub fn protects(&self, path: &Path) -> bool {
        self.path_denial(RuleKind::Write, path).is_some()
    }

    /// The patterns of one kind that the user's settings allow, or that a person has granted.
    pub fn allowed(&self, kind: RuleKind) -> impl Iterator<Item = &str> {
        self.allow
            .iter()
            .chain(&self.grants)
            .filter(move |rule| rule.kind == kind)
            .map(|rule| rule.pattern.as_str())
    }

    fn read_denial(&self, path: &Path, is_dir: bool) -> Option<Ruling> {
        self.built_in_denial(path, is_dir).or_else(|| self.path_denial(RuleKind::Read, path))
    }

    fn built_in_denial(&self, path: &Path, is_dir: bool) -> Option<Ruling> {
        let built_in = |reason: &str| Some(Ruling::new(Verdict::Deny, Decider::BuiltIn, reason));
        let is_granted = || {
            self.is_hole(path) || self.allowed(RuleKind::Credential).any(|it| self.layout.matches(it, path))
        };
        if self.layout.is_own(path) {
            built_in("coderd's own state and settings are closed to tools")
        } else if self.layout.is_credential(path, is_dir) && !is_granted() {
            let subject = script::quote(&format!("credential({})", path.display()));
            built_in(&format!(
                "it is a credential file. The user can open it with: coder permissions grant {subject}"
            ))
        } else {
            None
        }
    }

    fn is_hole(&self, path: &Path) -> bool {
        self.allow_read.iter().any(|rule| self.layout.matches(&rule.pattern, path))
    }

    fn path_denial(&self, kind: RuleKind, path: &Path) -> Option<Ruling> {
        self.layers.iter().find_map(|layer| {
            let rule = self.rule_against(layer, kind, path)?;
            Some(Ruling::new(Verdict::Deny, layer.by, format!("the rule {rule} denies it")))
        })
    }

    fn rule_against<'l>(&self, layer: &'l Layer, kind: RuleKind, path: &Path) -> Option<&'l Rule> {
        let rule =
            layer.deny.iter().find(|rule| rule.kind == kind && self.layout.matches(&rule.pattern, path))?;
        let has_hole = layer.by == Decider::UserRule && kind == RuleKind::Read && self.is_hole(path);
        if has_hole { None } else { Some(rule) }
    }
}

/// The more permissive of two modes.
pub fn wider(a: Mode, b: Mode) -> Mode {
    if rank(b) > rank(a) { b } else { a }
}

fn rank(mode: Mode) -> u8 {
    match mode {
        Mode::Ask => 1,
        Mode::Edit => 2,
        Mode::Auto => 3,
        Mode::Full => 4,
        _ => 0,
    }
}
