//! Model providers: which one is meant, the bytes of each request, and the reading of each reply.
//!
//! Each request extends the one before it, and a stream that was cut is never taken as complete. This
//! crate makes one attempt at a time and knows nothing of sessions: the caller logs, waits and retries.

mod chat;
mod demo;
mod endpoint;
mod failure;
mod http;
mod messages;
mod presets;
mod reply;
mod sse;
#[cfg(test)]
mod stream_tests;
mod transcript;

pub use endpoint::{Endpoint, check, choose};
pub use failure::{Failure, FailureKind};
pub use http::Http;
pub use presets::key_variables;
pub use reply::{Call, Reply};
pub use transcript::{Prefix, ToolSpec, Transcript};

/// A wire API.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Api {
    /// OpenAI's Chat Completions, and the many servers that copy it.
    Chat,
    /// Anthropic's Messages.
    Messages,
}
