//! The names by which other agents' files mean one of our tools.

/// One tool's names in Claude Code's hooks, agents and rules.
#[derive(Clone, Copy)]
pub struct ClaudeNames {
    /// What hooks are told that it is called. An agent's list or a rule with this name means it too.
    pub own: Option<&'static str>,
    /// Further names with which an agent's list of tools gives it or withholds it.
    pub in_lists: &'static [&'static str],
    /// Further names with which a rule denies it.
    pub in_rules: &'static [&'static str],
}

impl ClaudeNames {
    /// For a tool that Claude Code has nothing like.
    pub const NONE: Self = Self { own: None, in_lists: &[], in_rules: &[] };

    /// For a tool that has one plain counterpart.
    pub const fn only(own: &'static str) -> Self {
        Self { own: Some(own), ..Self::NONE }
    }
}
