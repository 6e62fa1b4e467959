//! Anthropic Messages: its rules for a request, and its stream. Thinking is signed, and bound to its prefix.

use std::collections::HashSet;

use serde_json::{Value, json};

use super::{Reply, Request, Stream, check_tool, is_name, list, only_keys, pieces, require};

pub(super) fn check(request: &Request, version: &str) -> Result<(), String> {
    let body = &*request.body;
    require(version >= "2023-06-01", "anthropic-version: header is required")?;
    only_keys(
        body,
        &[
            "model",
            "messages",
            "system",
            "tools",
            "stream",
            "max_tokens",
            "thinking",
            "temperature",
            "output_config",
        ],
    )?;
    require(body["max_tokens"].is_u64(), "max_tokens is required")?;
    require(
        request.raw.matches(r#""cache_control":{"#).count() <= 4,
        "at most 4 blocks may have cache_control",
    )?;
    list(&body["tools"]).iter().try_for_each(|tool| check_tool(&tool["name"], &tool["input_schema"]))?;
    let messages = request.messages();
    let is_user = |message: Option<&Value>| message.is_some_and(|message| message["role"] == "user");
    require(
        is_user(messages.first()) && is_user(messages.last()),
        "the first and last messages must be the user's",
    )?;
    let (mut awaited, mut used) = (HashSet::new(), HashSet::new());
    for (nth, message) in messages.iter().enumerate() {
        let blocks = list(&message["content"]);
        require(!blocks.is_empty(), format!("messages.{nth}: content must not be empty"))?;
        let results = blocks.iter().take_while(|block| block["type"] == "tool_result").count();
        let answered: HashSet<_> = blocks[..results].iter().map(|block| &block["tool_use_id"]).collect();
        let is_paired = answered == std::mem::take(&mut awaited) && answered.len() == results;
        require(is_paired, format!("messages.{nth}: each tool_use needs one tool_result immediately after"))?;
        for block in &blocks[results..] {
            match (block["type"].as_str(), message["role"].as_str()) {
                (Some("text"), Some("user" | "assistant")) => {
                    require(
                        block["text"].as_str().is_some_and(|text| !text.trim().is_empty()),
                        "text must not be blank",
                    )?;
                }
                (Some("image"), Some("user")) => {
                    let source = &block["source"];
                    require(
                        source["type"] == "base64" && source["media_type"].is_string(),
                        "an image is malformed",
                    )?;
                }
                (Some("tool_use"), Some("assistant")) => {
                    require(
                        is_name(&block["name"]) && block["input"].is_object(),
                        "a tool_use is malformed",
                    )?;
                    require(
                        is_name(&block["id"]) && used.insert(&block["id"]),
                        "tool_use ids must be unique",
                    )?;
                    awaited.insert(&block["id"]);
                }
                (Some("thinking"), Some("assistant")) => {
                    let expected = signature(request, nth, block["thinking"].as_str().unwrap_or_default());
                    require(
                        block["signature"] == expected,
                        "a thinking block is bound to a different conversation",
                    )?;
                }
                _ => return Err(format!("messages.{nth}: unexpected block {block}")),
            }
        }
    }
    Ok(())
}

fn signature(request: &Request, position: usize, thinking: &str) -> String {
    format!("sig{:016x}x{}", request.digest(position), thinking.len())
}

fn event(kind: &str, mut data: Value) -> String {
    data["type"] = kind.into();
    format!("event: {kind}\ndata: {data}\n\n")
}

pub(super) fn stream(request: &Request, reply: &Reply, id: u64) -> Stream {
    let usage = json!({"input_tokens": reply.prompt_tokens(request) - reply.cached, "cache_read_input_tokens": reply.cached, "output_tokens": 1});
    let mut whole = json!({
        "id": format!("msg_{id}"), "type": "message", "role": "assistant", "model": request.body["model"],
        "content": [], "stop_reason": null, "stop_sequence": null, "usage": usage,
    });
    let deltas = |kind: &str, field: &str, text: &str| -> Vec<Value> {
        pieces(text).into_iter().map(|piece| json!({"type": kind, field: piece})).collect()
    };
    let (mut blocks, mut content) = (Vec::new(), Vec::new());
    if !reply.reasoning.is_empty() {
        let mut parts = deltas("thinking_delta", "thinking", &reply.reasoning);
        let signature = signature(request, request.messages().len(), &reply.reasoning);
        parts.push(json!({"type": "signature_delta", "signature": signature}));
        blocks.push((json!({"type": "thinking", "thinking": "", "signature": ""}), parts));
        content.push(json!({"type": "thinking", "thinking": reply.reasoning, "signature": signature}));
    }
    if !reply.text.is_empty() {
        blocks.push((json!({"type": "text", "text": ""}), deltas("text_delta", "text", &reply.text)));
        content.push(json!({"type": "text", "text": reply.text}));
    }
    for (nth, (name, arguments)) in reply.calls.iter().enumerate() {
        let block = json!({"type": "tool_use", "id": format!("toolu_{id}_{nth}"), "name": name, "input": {}});
        content.push(json!({"type": "tool_use", "id": block["id"], "name": name, "input": serde_json::from_str::<Value>(arguments).ok()}));
        blocks.push((block, deltas("input_json_delta", "partial_json", arguments)));
    }
    let mut events = vec![event("message_start", json!({"message": whole}))];
    for (index, (block, deltas)) in blocks.into_iter().enumerate() {
        events.push(event("content_block_start", json!({"index": index, "content_block": block})));
        events.extend(
            deltas.iter().map(|delta| event("content_block_delta", json!({"index": index, "delta": delta}))),
        );
        events.push(event("content_block_stop", json!({"index": index})));
    }
    let reason = match &reply.calls[..] {
        _ if reply.hits_limit => "max_tokens",
        [] => "end_turn",
        _ => "tool_use",
    };
    let stop =
        json!({"delta": {"stop_reason": reason, "stop_sequence": null}, "usage": {"output_tokens": 10}});
    let first_text = events.iter().position(|it| it.contains("text_delta")).unwrap_or(0);
    events.push(event("message_delta", stop) + &event("message_stop", json!({})));
    (whole["content"], whole["stop_reason"]) = (content.into(), reason.into());
    whole["usage"]["output_tokens"] = 10.into();
    Stream::of(events, first_text, whole)
}
