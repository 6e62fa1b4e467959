//! A request as the model got it, readable in the same way on either API.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

use super::list;

/// A wire API.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Api {
    /// Chat Completions.
    Chat,
    /// Anthropic Messages.
    Messages,
}

impl Api {
    /// Each of them.
    pub const ALL: [Self; 2] = [Self::Chat, Self::Messages];
}

/// One request.
#[derive(Clone, Debug)]
pub struct Request {
    /// The API that it came by.
    pub api: Api,
    /// Its bytes.
    pub raw: Arc<str>,
    /// The same, parsed.
    pub body: Arc<Value>,
    /// For each number of messages, a digest of the bytes up to there.
    digests: Vec<u64>,
}

#[derive(Default, Deserialize)]
struct Parts<'a> {
    #[serde(borrow)]
    system: Option<&'a RawValue>,
    tools: Option<&'a RawValue>,
    messages: Vec<&'a RawValue>,
}

impl Request {
    pub(super) fn new(api: Api, bytes: &[u8]) -> Self {
        let raw = std::str::from_utf8(bytes).unwrap_or_default();
        let unmarked = raw.replace(r#","cache_control":{"type":"ephemeral"}"#, "");
        let parts: Parts = serde_json::from_str(&unmarked).unwrap_or_default();
        let mut hasher = DefaultHasher::new();
        (parts.system.map(RawValue::get), parts.tools.map(RawValue::get)).hash(&mut hasher);
        let mut digests = vec![hasher.finish()];
        for message in parts.messages {
            message.get().hash(&mut hasher);
            digests.push(hasher.finish());
        }
        Self { api, raw: raw.into(), body: Arc::new(serde_json::from_str(raw).unwrap_or_default()), digests }
    }

    pub(super) fn digest(&self, messages: usize) -> u64 {
        self.digests[messages]
    }

    /// Its messages.
    pub fn messages(&self) -> &[Value] {
        list(&self.body["messages"])
    }

    /// How many replies the conversation has had.
    pub fn replies(&self) -> usize {
        self.messages().iter().filter(|message| message["role"] == "assistant").count()
    }

    /// The system prompt.
    pub fn system(&self) -> &str {
        self.body["system"][0]["text"].as_str().or(self.body["messages"][0]["content"].as_str()).unwrap()
    }

    /// The text of each user message.
    pub fn prompts(&self) -> Vec<&str> {
        self.texts("user", "text")
    }

    /// The text of each tool result.
    pub fn results(&self) -> Vec<&str> {
        self.texts(if self.api == Api::Chat { "tool" } else { "user" }, "content")
    }

    /// The end of the conversation, for messages.
    pub(super) fn latest_text(&self) -> String {
        self.messages().last().map(Value::to_string).unwrap_or_default()
    }

    fn texts(&self, role: &str, field: &str) -> Vec<&str> {
        let contents = self
            .messages()
            .iter()
            .filter(|message| message["role"] == role)
            .map(|message| &message["content"]);
        contents
            .flat_map(|it| list(it).iter().filter_map(|block| block[field].as_str()).chain(it.as_str()))
            .collect()
    }
}
