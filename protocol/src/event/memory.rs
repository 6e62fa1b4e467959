//! Facts that outlast a session.

use super::{ModelChoice, Usage};
use crate::SessionId;

open_enums! {
    /// Which sessions are told a fact.
    #[derive(Default)]
    pub enum MemoryScope {
        /// All of the user's.
        User = "user",
        /// Those in one project, and in its worktrees.
        #[default]
        Project = "project",
        /// Those that act as one agent.
        Agent = "agent",
    }
}

records! {
    /// Something that is remembered.
    pub struct Fact {
        /// Its id.
        fact_id: String,
        /// Which sessions are told it.
        scope: MemoryScope,
        /// The user, project or agent that it belongs to.
        owner: String,
        /// The fact.
        text: String,
        /// When it was last changed, in milliseconds since the Unix epoch.
        at: u64,
    } defaulted {
        /// Whether it waits for a person to accept it. Until then no model is told it.
        is_proposed: bool,
    } optional {
        /// The session whose model wrote it.
        session_id: SessionId,
    }

    /// A model looked back over the turn for facts that are worth remembering.
    pub struct MemoryProposed {
        /// What it found, which may be nothing.
        facts: Vec<Fact>,
    } optional {
        /// The model, if it answered.
        model: ModelChoice,
        /// Its tokens.
        usage: Usage,
        /// Its cost in dollars.
        cost_usd: f64,
    }
}
