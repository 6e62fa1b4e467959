//! Anthropic Messages: writing requests.

mod reader;

use coderd_protocol::event::{Message, ToolCall};
pub(crate) use reader::Reader;
use serde_json::value::RawValue;

use crate::transcript::{Answer, acceptable, media_type, quote};
use crate::{Endpoint, Prefix};

/// Goes at the end of a block. A request marks its own end, and that of the request before, since the
/// provider looks only 20 blocks back from each mark.
pub(crate) const CACHE_MARK: &str = r#","cache_control":{"type":"ephemeral"}"#;
/// How every user message ends: the place for a mark is just before it.
pub(crate) const AFTER_LAST_BLOCK: &str = "}]}";

/// The version in a name such as `claude-opus-4-6` or `claude-3-5-haiku-20241022`.
fn claude_version(model: &str) -> Option<(u32, u32)> {
    let mut numbers = model.split_once("claude-")?.1.split(['-', '.']).filter_map(|part| part.parse().ok());
    Some((numbers.next()?, numbers.next().filter(|minor| *minor < 100).unwrap_or(0)))
}

pub(crate) fn opening(endpoint: &Endpoint, prefix: &Prefix) -> String {
    let version = claude_version(&endpoint.model).unwrap_or_default();
    let limit = endpoint.max_output_tokens.map_or(if version >= (3, 7) { 32_000 } else { 8192 }, u32::from);
    let thinking = if version >= (4, 6) && !endpoint.model.contains("haiku-4") {
        r#""thinking":{"type":"adaptive","display":"summarized"},"#
    } else {
        ""
    };
    let tools = prefix.tools.iter().map(|tool| {
        let (name, description, schema) = (quote(&tool.name), quote(&tool.description), &tool.parameters);
        format!(r#"{{"name":{name},"description":{description},"input_schema":{schema}}}"#)
    });
    format!(
        r#"{{"model":{},"stream":true,"max_tokens":{limit},{thinking}"tools":[{}],"system":[{{"type":"text","text":{}{CACHE_MARK}}}],"messages":["#,
        quote(&endpoint.model),
        tools.collect::<Vec<_>>().join(","),
        quote(&prefix.system),
    )
}

pub(crate) fn user(text: &str, images: &[&str]) -> String {
    let text = (!text.trim().is_empty()).then(|| text_block(text));
    message("user", images.iter().map(|data| image_block(data)).chain(text))
}

fn image_block(data: &str) -> String {
    let source = format!(r#"{{"type":"base64","media_type":"{}","data":{}}}"#, media_type(data), quote(data));
    format!(r#"{{"type":"image","source":{source}}}"#)
}

/// `native` is the reply's blocks in their order, with `null` in the place of each call.
pub(crate) fn assistant(reply: &Message, native: Option<&str>) -> String {
    let mut calls = reply.calls.iter().map(call_block);
    let mut blocks: Vec<String> =
        match native.and_then(|json| serde_json::from_str::<Vec<Option<&RawValue>>>(json).ok()) {
            Some(native) => native
                .iter()
                .filter_map(|block| block.map(ToString::to_string).or_else(|| calls.next()))
                .collect(),
            None if reply.text.trim().is_empty() => Vec::new(),
            None => vec![text_block(&reply.text)],
        };
    blocks.extend(calls);
    message("assistant", blocks)
}

pub(crate) fn results(answers: &[Answer]) -> String {
    let block = |answer: &Answer| {
        let (id, content) = (quote(answer.call_id.as_str()), quote(&answer.output));
        let failed = if answer.failed { r#","is_error":true"# } else { "" };
        format!(r#"{{"type":"tool_result","tool_use_id":{id},"content":{content}{failed}}}"#)
    };
    message("user", answers.iter().map(block))
}

fn message(role: &str, blocks: impl IntoIterator<Item = String>) -> String {
    format!(r#"{{"role":"{role}","content":[{}]}}"#, blocks.into_iter().collect::<Vec<_>>().join(","))
}

fn text_block(text: &str) -> String {
    format!(r#"{{"type":"text","text":{}}}"#, quote(text))
}

fn call_block(call: &ToolCall) -> String {
    let (name, input) = acceptable(call);
    format!(
        r#"{{"type":"tool_use","id":{},"name":{},"input":{input}}}"#,
        quote(call.call_id.as_str()),
        quote(name)
    )
}

#[cfg(test)]
mod tests {
    use super::claude_version;

    #[test]
    fn versions_are_read_from_each_style_of_name() {
        assert_eq!(claude_version("claude-opus-4-6"), Some((4, 6)));
        assert_eq!(claude_version("claude-sonnet-5"), Some((5, 0)));
        assert_eq!(claude_version("claude-sonnet-4-20250514"), Some((4, 0)));
        assert_eq!(claude_version("claude-3-5-haiku-20241022"), Some((3, 5)));
        assert_eq!(claude_version("glm-5"), None);
    }
}
