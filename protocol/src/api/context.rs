//! Methods about what the model is sent, and what that costs.

use crate::event::Usage;
use crate::{Env, SessionId};

open_enums! {
    /// What spending is added up by.
    #[derive(Default)]
    pub enum Grouping {
        /// The day, in the daemon's time zone.
        #[default]
        Day = "day",
        /// The session.
        Session = "session",
        /// The turn.
        Turn = "turn",
        /// The model.
        Model = "model",
    }
}

records! {
    /// Summarises the older part of a conversation, in a turn of its own. That fails if it can't.
    pub struct CompactSession {
        /// The session.
        session_id: SessionId,
    } optional {
        /// What the summary should dwell on.
        focus: String,
        /// Replaces the session's environment, from this turn on.
        env: Env,
        /// Makes a retry safe.
        command_id: String,
    }

    /// Says what fills the model's context.
    pub struct GetContext {
        /// The session.
        session_id: SessionId,
    }

    /// One kind of thing in the context.
    pub struct ContextPart {
        /// `instructions`, `tools`, `summary`, `messages`, `calls`, `results` or `pictures`.
        name: String,
        /// Its estimated share of the tokens.
        tokens: u64,
    }

    /// What fills the context. The session's summary has the window's size.
    pub struct ContextReport {
        /// The parts.
        parts: Vec<ContextPart>,
    }

    /// Adds a line to the instructions at the root of a workspace. No model is involved.
    pub struct Remember {
        /// A folder of the workspace.
        cwd: String,
        /// The line.
        text: String,
    } optional {
        /// A session whose model is to be told now. Later sessions read the file.
        session_id: SessionId,
        /// Makes a retry safe.
        command_id: String,
    }

    /// A line was added.
    pub struct Remembered {
        /// The file.
        path: String,
    }

    /// Adds up what has been spent. Deleting a session leaves its spending; forking or importing one adds none.
    pub struct GetCost {} defaulted {
        /// By what.
        by: Grouping,
    } optional {
        /// Only this session's.
        session_id: SessionId,
        /// Only since this time, in milliseconds since the Unix epoch.
        since: u64,
    }

    /// What was spent on one day, session, turn or model.
    pub struct Spending {
        /// The date, id or name.
        key: String,
        /// How many requests there were.
        requests: u64,
        /// Their tokens.
        usage: Usage,
        /// What those with a known price cost.
        known_cost_usd: f64,
        /// How many have no known price.
        unpriced_requests: u64,
    }

    /// What has been spent.
    pub struct CostReport {
        /// The latest first: at most 1,000.
        rows: Vec<Spending>,
    }
}
