//! `handoff`: the turn pauses while a person does something that only they can.

use coderd_protocol::event::Question;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::ask::MAX_BYTES;
use crate::call::{ClaudeNames, Concurrency, Needs, Tool, ToolKind, Traits};
use crate::{Asking, Context, Failure, Plan};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Handoff {
    /// What they are to do.
    message: String,
    /// Seconds to wait: for ever by default.
    timeout: Option<u32>,
}

impl Tool for Handoff {
    const NAME: &str = "handoff";
    const DESCRIPTION: &str = "Hand over to the user for something that only a person can do, such as logging in, and wait for their reply.";
    const TRAITS: Traits = Traits {
        concurrency: Concurrency::Alone,
        runs_commands: false,
        needs: Needs::Nothing,
        kind: ToolKind::Other,
        aliases: &[],
        claude_names: ClaudeNames::NONE,
        does_work_of: &[],
    };

    fn plan(Self { message, timeout }: Self, _: &Context) -> Result<Plan, Failure> {
        if message.trim().is_empty() || message.len() > MAX_BYTES {
            return Err(Failure::invalid(format!("Say what the user is to do, in under {MAX_BYTES} bytes.")));
        }
        let timeout_secs = timeout.filter(|seconds| *seconds > 0);
        Ok(Plan::Ask(Asking { questions: vec![Question::new(message)], is_handoff: true, timeout_secs }))
    }
}
