//! Traces, read by OpenTelemetry's own classes.

use coderd_proto_tests::*;
use serde_json::Value;

fn spans(with_content: bool) -> Vec<Value> {
    let world = World::new([shell("echo zebra; false").counting(1200).caching(1000), say("A giraffe.")]);
    let collector = Site::answering(|_| respond("200 OK", ""));
    world.settings(&format!(
        "traces = {{ endpoint = '{}/v1/traces', content = {with_content} }}",
        collector.url()
    ));
    world.ok(&["run", "--mode", "full", "Find the okapi"]);
    eventually("the trace has come", || collector.requests().len() == 1);
    let body = std::fs::File::open(world.write("../body", &collector.requests()[0].body)).unwrap();
    let script = crate::in_repository("proto-tests/tests/counterparts/spans.py");
    Child::spawn(world.command("python3", &[&script]).stdin(body)).wait().exits(0).json_lines()
}

#[test]
fn a_turn_is_a_trace_with_nothing_that_anyone_wrote() {
    let spans = spans(false);
    let field = |key: &str| spans.iter().map(|it| &it[key]).collect::<Vec<_>>();
    assert_eq!(
        field("name"),
        ["chat scripted", "execute_tool shell", "chat scripted", "invoke_agent coderd"]
    );
    assert_eq!(field("parent"), [&spans[3]["id"], &spans[3]["id"], &spans[3]["id"], &"".into()]);
    assert_eq!(field("status"), [0, 2, 0, 0]);
    assert_eq!(
        [&spans[0]["gen_ai.usage.input_tokens"], &spans[0]["gen_ai.usage.cache_read.input_tokens"]],
        [1200, 1000]
    );
    let all = Value::from(spans).to_string();
    assert!(["okapi", "zebra", "giraffe", "/tmp"].iter().all(|it| !all.contains(it)), "{all}");
}

#[test]
fn with_content_each_request_has_what_was_new_to_it() {
    let spans = spans(true);
    assert_has!(spans[0]["gen_ai.input.messages"], "okapi");
    assert_has!(spans[1]["gen_ai.tool.call.arguments"], "echo zebra");
    assert_has!(spans[2]["gen_ai.input.messages"], "tool_call_response", "zebra");
    assert!(!spans[2]["gen_ai.input.messages"].to_string().contains("okapi"));
    assert_has!(spans[3]["gen_ai.output.messages"], "giraffe");
}
