//! The conversation as the provider receives it.
//!
//! Each message is encoded once and appended, so a step costs the same however long the history is, and
//! nothing that was sent can change. The encoding must stay the same across versions too, or an upgrade
//! would cost each session its prompt cache and its signed reasoning: golden requests hold it still.

use std::collections::HashSet;

use coderd_protocol::CallId;
use coderd_protocol::event::{Image, Message, ToolCall};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::{Api, Endpoint, chat, messages};

/// A picture costs about as many tokens as this much text.
const BYTES_FOR_AN_IMAGE: usize = 6000;

/// A tool, as the model is told of it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ToolSpec {
    /// Its name.
    pub name: String,
    /// What it does, and how to use it well.
    pub description: String,
    /// The JSON Schema of its arguments.
    pub parameters: Box<RawValue>,
}

/// What comes before the messages in every request.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Prefix {
    /// The system prompt.
    pub system: String,
    /// The tools.
    pub tools: Vec<ToolSpec>,
}

/// A call's result, as the model is told of it.
pub(crate) struct Answer {
    pub(crate) call_id: CallId,
    pub(crate) output: String,
    pub(crate) failed: bool,
}

/// The body of the next request. Whatever is pushed, every call is answered before anything else follows.
pub struct Transcript {
    api: Api,
    always_reasons: bool,
    /// The body up to the end of the latest message.
    bytes: Vec<u8>,
    /// Where the previous request ended, and where this one does: the places for cache marks.
    ends: [Option<usize>; 2],
    awaited: Vec<(CallId, Option<Answer>)>,
    used_ids: HashSet<CallId>,
    /// The bytes of pictures that stand for no tokens.
    image_bytes: usize,
}

impl Transcript {
    /// A conversation with no message yet.
    pub fn new(endpoint: &Endpoint, prefix: &Prefix) -> Self {
        let api = endpoint.preset.api;
        let opening = match api {
            Api::Chat => chat::opening(endpoint, prefix),
            Api::Messages => messages::opening(endpoint, prefix),
        };
        let always_reasons = endpoint.preset.name == "deepseek";
        let (bytes, awaited, used_ids) = (opening.into_bytes(), Vec::new(), HashSet::new());
        Self { api, always_reasons, bytes, ends: [None; 2], awaited, used_ids, image_bytes: 0 }
    }

    /// Adds a message from the user or the daemon, with any pictures in base64.
    pub fn push_user(&mut self, text: &str, images: &[&str]) {
        self.close_calls();
        self.image_bytes +=
            images.iter().map(|data| data.len().saturating_sub(BYTES_FOR_AN_IMAGE)).sum::<usize>();
        match self.api {
            _ if text.trim().is_empty() && images.is_empty() => {}
            Api::Chat => self.append(&chat::user(text, images)),
            Api::Messages => self.append_cacheable(&messages::user(text, images)),
        }
    }

    /// Adds a reply. One with neither text nor calls is left out, since providers reject it.
    pub fn push_assistant(&mut self, message: &Message, native: Option<&str>) {
        self.close_calls();
        if message.text.trim().is_empty() && message.calls.is_empty() {
            return;
        }
        self.append(&match self.api {
            Api::Chat => chat::assistant(message, native, self.always_reasons),
            Api::Messages => messages::assistant(message, native),
        });
        self.ends = [self.ends[1].or(self.ends[0]), None];
        self.used_ids.extend(message.calls.iter().map(|call| call.call_id.clone()));
        self.awaited = message.calls.iter().map(|call| (call.call_id.clone(), None)).collect();
    }

    /// Adds a result. Results are sent in the order of their calls, whatever order they come in.
    pub fn push_result(&mut self, call_id: &CallId, output: &str, failed: bool) {
        if let Some((_, answer)) = self.awaited.iter_mut().find(|(id, _)| id == call_id) {
            *answer = Some(Answer { call_id: call_id.clone(), output: output.to_owned(), failed });
        }
        if self.awaited.iter().all(|(_, answer)| answer.is_some()) {
            self.close_calls();
        }
    }

    /// Whether a provider's call id is new to the conversation, and one that every API accepts.
    pub fn accepts_call_id(&self, id: &str) -> bool {
        is_plain_name(id, 40) && !self.used_ids.contains(&id.into())
    }

    /// A guess at the size of the request, on the low side for most text.
    pub fn estimated_tokens(&self) -> u64 {
        (self.bytes.len() - self.image_bytes) as u64 / 5
    }

    pub(crate) fn body(&self) -> Vec<u8> {
        let mut body = Vec::with_capacity(self.bytes.len() + 2 * messages::CACHE_MARK.len() + 2);
        let mut copied = 0;
        for end in self.ends.into_iter().flatten() {
            body.extend_from_slice(&self.bytes[copied..end]);
            body.extend_from_slice(messages::CACHE_MARK.as_bytes());
            copied = end;
        }
        body.extend_from_slice(&self.bytes[copied..]);
        body.extend_from_slice(b"]}");
        body
    }

    fn close_calls(&mut self) {
        let lost = |call_id| Answer { call_id, output: "This call has no result.".to_owned(), failed: true };
        let answers: Vec<_> =
            self.awaited.drain(..).map(|(id, answer)| answer.unwrap_or_else(|| lost(id))).collect();
        match self.api {
            _ if answers.is_empty() => {}
            Api::Chat => answers.iter().for_each(|answer| self.append(&chat::result(answer))),
            Api::Messages => self.append_cacheable(&messages::results(&answers)),
        }
    }

    fn append(&mut self, message: &str) {
        if self.bytes.last() != Some(&b'[') {
            self.bytes.push(b',');
        }
        self.bytes.extend_from_slice(message.as_bytes());
    }

    fn append_cacheable(&mut self, message: &str) {
        self.append(message);
        self.ends[1] = Some(self.bytes.len() - messages::AFTER_LAST_BLOCK.len());
    }
}

pub(crate) fn media_type(data: &str) -> &'static str {
    Image::media_type(data).unwrap_or("image/png")
}

/// A JSON string.
pub(crate) fn quote(text: &str) -> String {
    serde_json::to_string(text).unwrap_or_default()
}

/// A call's name and arguments in a form that providers take back. The call's result says what was wrong.
pub(crate) fn acceptable(call: &ToolCall) -> (&str, &str) {
    let is_object = serde_json::from_str::<serde_json::Map<_, _>>(&call.arguments).is_ok();
    (
        if is_plain_name(&call.name, 64) { &call.name } else { "invalid_name" },
        if is_object { &call.arguments } else { "{}" },
    )
}

fn is_plain_name(name: &str, longest: usize) -> bool {
    (1..=longest).contains(&name.len())
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte))
}
