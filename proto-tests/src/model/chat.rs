//! Chat Completions: its rules for a request, and its stream.

use std::collections::HashSet;

use serde_json::{Value, json};

use super::{Reply, Request, Stream, check_tool, is_name, list, only_keys, pieces, require};

pub(super) fn check(request: &Request) -> Result<(), String> {
    let body = &*request.body;
    only_keys(
        body,
        &[
            "model",
            "messages",
            "tools",
            "stream",
            "stream_options",
            "max_tokens",
            "max_completion_tokens",
            "temperature",
            "reasoning_effort",
        ],
    )?;
    require(request.streams || body.get("stream_options").is_none(), "stream_options needs stream")?;
    for tool in list(&body["tools"]) {
        require(tool["type"] == "function", "a tool's type must be 'function'")?;
        check_tool(&tool["function"]["name"], &tool["function"]["parameters"])?;
    }
    let (mut awaited, mut used) = (HashSet::new(), HashSet::new());
    for message in request.messages() {
        only_keys(message, &["role", "content", "tool_calls", "tool_call_id", "reasoning_content"])?;
        let calls = list(&message["tool_calls"]);
        require(
            message["content"].is_string() || !calls.is_empty() || has_parts(message),
            "a message needs content or tool_calls",
        )?;
        if message["role"] == "tool" {
            let is_awaited = awaited.remove(&message["tool_call_id"]);
            require(
                is_awaited,
                "a message with role 'tool' must answer a preceding message with 'tool_calls'",
            )?;
            continue;
        }
        require(awaited.is_empty(), format!("these tool_call_ids have no response: {awaited:?}"))?;
        require(["system", "user", "assistant"].iter().any(|role| message["role"] == *role), "unknown role")?;
        for call in calls {
            let arguments = call["function"]["arguments"].as_str().unwrap_or_default();
            require(
                serde_json::from_str::<Value>(arguments).is_ok(),
                "a call's arguments must be JSON text",
            )?;
            require(is_name(&call["function"]["name"]), "a call's name is malformed")?;
            require(is_name(&call["id"]) && used.insert(&call["id"]), "each call needs an id of its own")?;
            awaited.insert(&call["id"]);
        }
    }
    require(awaited.is_empty(), format!("these tool_call_ids have no response: {awaited:?}"))?;
    require(
        request.messages().last().is_some_and(|last| last["role"] != "assistant"),
        "there is nothing to answer",
    )
}

fn has_parts(message: &Value) -> bool {
    let is_part = |part: &Value| match part["type"].as_str() {
        Some("image_url") => {
            part["image_url"]["url"].as_str().is_some_and(|url| url.starts_with("data:image/"))
        }
        kind => kind == Some("text") && part["text"].is_string(),
    };
    message["role"] == "user"
        && message["content"][0].is_object()
        && list(&message["content"]).iter().all(is_part)
}

pub(super) fn stream(request: &Request, reply: &Reply, id: u64) -> Stream {
    let chunk = |choices: Value, usage: Value| {
        let (id, model) = (format!("chatcmpl-{id}"), &request.body["model"]);
        let chunk = json!({"id": id, "object": "chat.completion.chunk", "created": 1, "model": model, "choices": choices, "usage": usage});
        format!("data: {chunk}\n\n")
    };
    let delta =
        |delta: Value| chunk(json!([{"index": 0, "delta": delta, "finish_reason": null}]), Value::Null);
    let mut text = pieces(&reply.text).into_iter().map(|piece| delta(json!({"content": piece})));
    let mut opening = delta(json!({"role": "assistant", "content": ""}));
    opening.extend(pieces(&reply.reasoning).iter().map(|piece| delta(json!({"reasoning_content": piece}))));
    opening.extend(text.next());
    let mut middle: String = text.collect();
    for (index, (name, arguments)) in reply.calls.iter().enumerate() {
        let function = json!({"name": name, "arguments": ""});
        let call = json!({"index": index, "id": format!("call_{id}_{index}"), "type": "function", "function": function});
        middle += &delta(json!({"tool_calls": [call]}));
        let more = |piece| delta(json!({"tool_calls": [{"index": index, "function": {"arguments": piece}}]}));
        middle.extend(pieces(arguments).into_iter().map(more));
    }
    let reason = match &reply.calls[..] {
        _ if reply.hits_limit => "length",
        [] => "stop",
        _ => "tool_calls",
    };
    let mut ending = chunk(json!([{"index": 0, "delta": {}, "finish_reason": reason}]), Value::Null);
    let prompt = reply.prompt_tokens(request);
    let usage = json!({"prompt_tokens": prompt, "completion_tokens": 10, "total_tokens": prompt + 10, "prompt_tokens_details": {"cached_tokens": reply.cached}});
    if request.body["stream_options"]["include_usage"] == true {
        ending += &chunk(json!([]), usage.clone());
    }
    let call = |(nth, (name, arguments)): (usize, &(String, String))| json!({"id": format!("call_{id}_{nth}"), "type": "function", "function": {"name": name, "arguments": arguments}});
    let calls =
        (!reply.calls.is_empty()).then(|| reply.calls.iter().enumerate().map(call).collect::<Vec<_>>());
    let message = json!({"role": "assistant", "content": reply.text, "reasoning_content": reply.reasoning, "tool_calls": calls});
    let choices = json!([{"index": 0, "message": message, "finish_reason": reason}]);
    let whole = json!({"id": format!("chatcmpl-{id}"), "object": "chat.completion", "created": 1, "model": request.model, "choices": choices, "usage": usage});
    Stream { opening, middle, ending: ending + "data: [DONE]\n\n", whole }
}
