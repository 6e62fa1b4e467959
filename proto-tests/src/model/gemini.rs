//! Gemini's own API: its rules for a request, and its stream. The first call of a reply is signed.

use serde_json::{Value, json};

use super::{Reply, Request, Stream, check_tool, is_name, list, only_keys, pieces, require};

const UNSIGNED: &str = "c2tpcF90aG91Z2h0X3NpZ25hdHVyZV92YWxpZGF0b3I=";

pub(super) fn check(request: &Request) -> Result<(), String> {
    let body = &*request.body;
    only_keys(body, &["contents", "systemInstruction", "tools", "generationConfig"])?;
    body.get("generationConfig")
        .map_or(Ok(()), |config| only_keys(config, &["maxOutputTokens", "temperature", "thinkingConfig"]))?;
    list(&body["tools"][0]["functionDeclarations"])
        .iter()
        .try_for_each(|tool| check_tool(&tool["name"], &tool["parametersJsonSchema"]))?;
    let (contents, mut awaited) = (request.messages(), Vec::new());
    require(
        [contents.first(), contents.last()].iter().all(|it| it.is_some_and(|it| it["role"] == "user")),
        "the first and last turns must be the user's",
    )?;
    for (nth, content) in contents.iter().enumerate() {
        let parts = list(&content["parts"]);
        let named = |kind: &str| {
            parts
                .iter()
                .filter_map(|part| part.get(kind))
                .map(|it| (&it["id"], &it["name"]))
                .collect::<Vec<_>>()
        };
        require(!parts.is_empty(), format!("contents[{nth}].parts must not be empty"))?;
        parts.iter().try_for_each(|part| {
            only_keys(part, &["text", "inlineData", "functionCall", "functionResponse", "thoughtSignature"])
        })?;
        require(
            named("functionResponse") == awaited,
            "the function response parts must match the function call parts of the turn before",
        )?;
        awaited = named("functionCall");
        let calls: Vec<_> = parts.iter().filter(|part| part.get("functionCall").is_some()).collect();
        require(
            calls
                .iter()
                .all(|it| is_name(&it["functionCall"]["name"]) && it["functionCall"]["args"].is_object()),
            "a function call is malformed",
        )?;
        let is_signed = |call: &&Value| {
            call["thoughtSignature"] == UNSIGNED || call["thoughtSignature"] == signature(request, nth)
        };
        require(calls.first().is_none_or(is_signed), "Function call is missing a valid thought signature")?;
    }
    Ok(())
}

/// Hexadecimal digits pass for base64.
fn signature(request: &Request, position: usize) -> String {
    format!("{:016x}", request.digest(position))
}

pub(super) fn stream(request: &Request, reply: &Reply, id: u64) -> Stream {
    let chunk = |parts: &[Value]| json!({"candidates": [{"content": {"role": "model", "parts": parts}, "index": 0}], "modelVersion": request.model, "responseId": format!("r{id}")});
    let mut parts: Vec<_> =
        pieces(&reply.reasoning).iter().map(|text| json!({"text": text, "thought": true})).collect();
    let first_text = parts.len();
    parts.extend(pieces(&reply.text).iter().map(|text| json!({"text": text})));
    for (nth, (name, arguments)) in reply.calls.iter().enumerate() {
        parts.push(json!({"functionCall": {"name": name, "args": serde_json::from_str(arguments).unwrap_or(json!(arguments))}}));
        if nth == 0 {
            parts.last_mut().unwrap()["thoughtSignature"] =
                signature(request, request.messages().len()).into();
        }
    }
    let ended = |parts: &[Value]| {
        let (mut chunk, prompt) = (chunk(parts), reply.prompt_tokens(request));
        chunk["candidates"][0]["finishReason"] = if reply.hits_limit { "MAX_TOKENS" } else { "STOP" }.into();
        chunk["usageMetadata"] = json!({"promptTokenCount": prompt, "cachedContentTokenCount": reply.cached, "candidatesTokenCount": 6, "thoughtsTokenCount": 4, "totalTokenCount": prompt + 10});
        chunk
    };
    let chunks = parts.chunks(1).map(chunk).chain([ended(&[json!({"text": ""})])]);
    Stream::of(chunks.map(|chunk| format!("data: {chunk}\r\n\r\n")).collect(), first_text, ended(&parts))
}
