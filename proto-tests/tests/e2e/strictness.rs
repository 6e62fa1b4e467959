//! The scripted model is only worth something if it really refuses what the real APIs refuse.

use std::io::{Read, Write};

use coderd_proto_tests::*;
use serde_json::{Value, json};

/// Posts some messages, and gives the reason if they were rejected.
fn rejection(model: &Model, api: Api, messages: Value) -> Option<String> {
    let body =
        json!({"model": "scripted", "stream": true, "max_tokens": 9, "messages": messages}).to_string();
    let (key, length, path) =
        (Model::KEY, body.len(), if api == Api::Chat { "chat/completions" } else { "messages" });
    let mut socket = std::net::TcpStream::connect(model.url.trim_start_matches("http://")).unwrap();
    let headers = format!(
        "authorization: Bearer {key}\r\nx-api-key: {key}\r\nanthropic-version: 2023-06-01\r\nconnection: close"
    );
    write!(
        socket,
        "POST /v1/{path} HTTP/1.1\r\nhost: x\r\n{headers}\r\ncontent-length: {length}\r\n\r\n{body}"
    )
    .unwrap();
    let mut response = String::new();
    socket.read_to_string(&mut response).unwrap();
    model.take_rejections().pop().inspect(|_| assert!(response.starts_with("HTTP/1.1 400")))
}

fn text(api: Api, role: &str, text: &str) -> Value {
    json!({"role": role, "content": if api == Api::Chat { json!(text) } else { json!([{"type": "text", "text": text}]) }})
}

#[test]
fn a_changed_prefix_is_rejected() {
    for api in [Api::Chat, Api::Messages] {
        let model = Model::answering(|_| Some(say("Hi")));
        let after = |first| {
            json!([text(api, "user", first), text(api, "assistant", "Hi"), text(api, "user", "More")])
        };
        assert_eq!(rejection(&model, api, json!([text(api, "user", "One")])), None);
        assert_eq!(rejection(&model, api, after("One")), None);
        assert_has!(rejection(&model, api, after("One ")).unwrap(), "prefix");
    }
}

#[test]
fn an_unpaired_call_and_a_forged_signature_are_rejected() {
    let model = Model::answering(|_| Some(say("Hi")));
    let around = |api, reply: Value| {
        rejection(&model, api, json!([text(api, "user", "Go"), reply, text(api, "user", "More")])).unwrap()
    };
    let function = json!({"id": "c", "type": "function", "function": {"name": "read", "arguments": "{}"}});
    assert_has!(
        around(Api::Chat, json!({"role": "assistant", "tool_calls": [function]})),
        "have no response"
    );
    assert_has!(
        around(Api::Chat, json!({"role": "tool", "tool_call_id": "c", "content": ""})),
        "must answer"
    );
    let block = |block: Value| around(Api::Messages, json!({"role": "assistant", "content": [block]}));
    assert_has!(block(json!({"type": "tool_use", "id": "c", "name": "read", "input": {}})), "tool_result");
    assert_has!(
        block(json!({"type": "thinking", "thinking": "Hm", "signature": ""})),
        "different conversation"
    );
}
