//! Timelines, and the sending of traces. What is in one is checked among the counterparts.

use coderd_proto_tests::*;
use serde_json::json;

#[test]
fn a_timeline_has_each_request_wait_and_call() {
    let world = World::doing([shell("echo 'a:b #c' > f; false").counting(1200)]);
    let (mut rpc, id) = world.session("ask");
    rpc.submit(&id, "Go", json!({}));
    world.ok(&["approve", rpc.next("approval.requested")["approvalId"].as_str().unwrap()]);
    rpc.next("turn.ended");
    let timeline = world.coder(&["sessions", "timeline", &id, "--format", "json"]).json();
    let stretches = timeline["stretches"].as_array().unwrap();
    assert_eq!(
        stretches.iter().map(|it| &it["activity"]).collect::<Vec<_>>(),
        ["model", "waiting", "tool", "model"]
    );
    assert!(stretches.windows(2).all(|it| it[0]["to"].as_u64() <= it[1]["from"].as_u64()), "{timeline}");
    assert_has!(
        world.ok(&["sessions", "timeline"]),
        "1200",
        "waiting for you: shell echo",
        "(commandFailed)",
        ", tools "
    );
    assert_has!(
        world.ok(&["sessions", "timeline", "--format", "mermaid"]),
        "gantt\n",
        "3. shell echo  a b  c    f  false (commandFailed) :crit, s3, "
    );
    assert_has!(world.coder(&["sessions", "timeline", "--turn", "none"]).exits(2).stderr, "no such turn");
}

#[test]
fn a_collector_that_never_answers_holds_up_no_turn_and_no_stop() {
    let world = World::new([say("One."), say("Two."), say("Three.")]);
    let collector = Site::answering(|_| {
        loop {
            std::thread::park()
        }
    });
    world.ok(&["run", "Not sent"]);
    world.settings(&format!(
        "traces = {{ endpoint = '{}/v1/traces', headers = {{ x-api-key = 'sesame' }} }}",
        collector.url()
    ));
    assert_eq!([world.ok(&["run", "Go"]), world.ok(&["run", "-c", "Go on"])], ["Two.", "Three."]);
    eventually("both are being sent", || collector.requests().len() >= 2);
    world.ok(&["daemon", "stop"]);
    assert_has!(collector.requests()[0].head, "x-api-key: sesame", "application/x-protobuf");
    assert!(!world.ok(&["config", "show"]).contains("sesame"));
}
