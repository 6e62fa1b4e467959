//! What guardrails decided. No event quotes what they found.

use super::{ModelChoice, Usage};
use crate::CallId;

open_enums! {
    /// What a guardrail looks at.
    pub enum Screened {
        /// What the user sends.
        Input = "input",
        /// What a call brings in from the web or from an MCP server.
        Content = "content",
        /// What the model says.
        Reply = "reply",
    }

    /// What a guardrail did with a text.
    pub enum GuardrailOutcome {
        /// It let it through.
        Passed = "passed",
        /// It let it through, and says what it found.
        Warned = "warned",
        /// It took out what it found.
        Redacted = "redacted",
        /// It let none of it through.
        Blocked = "blocked",
    }
}

records! {
    /// One rule has judged one text.
    pub struct GuardrailDecided {
        /// Its place among the rules, from 1.
        rule: u32,
        /// What it looked at.
        on: Screened,
        /// Its backend.
        backend: String,
        /// What it did.
        outcome: GuardrailOutcome,
    } defaulted {
        /// The kinds of thing that it found.
        found: Vec<String>,
    } optional {
        /// The refusal, if it blocked.
        message: String,
        /// Why the backend gave no answer.
        failure: String,
        /// The call whose result it was.
        call_id: CallId,
        /// The model that judged.
        model: ModelChoice,
        /// Its tokens.
        usage: Usage,
        /// Its cost in dollars.
        cost_usd: f64,
    }
}
