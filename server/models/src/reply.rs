//! A model's reply, put together from its stream.

use coderd_protocol::event::{StopReason, Usage};

use crate::sse::Decoder;
use crate::{Api, Failure, chat, messages};

/// The most that one reply may hold.
const MAX_REPLY_BYTES: usize = 8 << 20;
pub(crate) const MAX_CALLS: usize = 256;

/// A tool call as it was streamed.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Call {
    /// The provider's id, which may be missing or used before.
    pub id: String,
    /// The tool's name.
    pub name: String,
    /// The arguments, which may not be JSON.
    pub arguments: String,
}

/// A whole reply.
#[derive(Clone, Debug, PartialEq)]
pub struct Reply {
    /// Its text.
    pub text: String,
    /// Its reasoning, as far as the provider shows it.
    pub reasoning: String,
    /// Its tool calls.
    pub calls: Vec<Call>,
    /// Why it ended.
    pub stop: StopReason,
    /// Its tokens, if the provider said.
    pub usage: Option<Usage>,
    /// JSON that must come back to the provider with this message.
    pub native: Option<String>,
}

/// What both APIs' readers fill in.
#[derive(Default)]
pub(crate) struct Draft {
    pub(crate) text: String,
    pub(crate) reasoning: String,
    pub(crate) calls: Vec<Call>,
    pub(crate) stop: Option<StopReason>,
    pub(crate) usage: Option<Usage>,
    /// The bytes of content that are in neither `text` nor `reasoning`.
    pub(crate) other_bytes: usize,
}

enum Dialect {
    Chat(chat::Reader),
    Messages(messages::Reader),
}

/// Turns the bytes of a response into a reply.
pub(crate) struct Assembler {
    decoder: Decoder,
    dialect: Dialect,
    pub(crate) draft: Draft,
}

impl Assembler {
    pub(crate) fn new(api: Api) -> Self {
        let dialect = match api {
            Api::Chat => Dialect::Chat(chat::Reader::default()),
            Api::Messages => Dialect::Messages(messages::Reader::default()),
        };
        Self { decoder: Decoder::default(), dialect, draft: Draft::default() }
    }

    pub(crate) fn feed(&mut self, bytes: &[u8]) -> Result<(), Failure> {
        self.decoder.feed(bytes, |data| match &mut self.dialect {
            Dialect::Chat(reader) => reader.read(data, &mut self.draft),
            Dialect::Messages(reader) => reader.read(data, &mut self.draft),
        })?;
        if self.size() > MAX_REPLY_BYTES || self.draft.calls.len() > MAX_CALLS {
            return Err(Failure::fatal(format!(
                "the model's reply is over the limit of {} MiB or {MAX_CALLS} tool calls",
                MAX_REPLY_BYTES >> 20
            )));
        }
        Ok(())
    }

    /// Grows with content, and not with keep-alives.
    pub(crate) fn size(&self) -> usize {
        self.draft.text.len() + self.draft.reasoning.len() + self.draft.other_bytes
    }

    /// The reply, if the provider said that it had ended.
    pub(crate) fn finish(mut self) -> Option<Reply> {
        // Some servers leave out the empty line after their last event.
        let _ = self.feed(b"\n\n");
        let Draft { text, reasoning, calls, stop, usage, .. } = self.draft;
        let native = match self.dialect {
            Dialect::Chat(reader) => reader.native(&reasoning),
            Dialect::Messages(reader) => reader.native(),
        };
        Some(Reply { text, reasoning, calls, stop: stop?, usage, native })
    }
}
