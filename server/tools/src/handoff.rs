//! `handoff`: the turn pauses while a person does something that only they can.

use coderd_protocol::event::Question;
use serde::Deserialize;

use crate::ask::MAX_BYTES;
use crate::call::Tool;
use crate::{Asking, Context, Failure, Plan};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Handoff {
    message: String,
    timeout: Option<u32>,
}

impl Tool for Handoff {
    const NAME: &str = "handoff";
    const DESCRIPTION: &str = "Hand over to the user for something that only a person can do, such as logging in, and wait for their reply.";
    const PARAMETERS: &str = concat!(
        r#"{"type":"object","properties":{"message":{"type":"string","description":"What they are to do"},"#,
        r#""timeout":{"type":"integer","description":"Seconds to wait: for ever by default"}},"required":["message"]}"#,
    );
    const READS_ONLY: bool = false;
    type Arguments = Self;

    fn plan(Self { message, timeout }: Self, _: &Context) -> Result<Plan, Failure> {
        if message.trim().is_empty() || message.len() > MAX_BYTES {
            return Err(Failure::invalid(format!("Say what the user is to do, in under {MAX_BYTES} bytes.")));
        }
        let timeout_secs = timeout.filter(|seconds| *seconds > 0);
        Ok(Plan::Ask(Asking { questions: vec![Question::new(message)], is_handoff: true, timeout_secs }))
    }
}
