//! Messages to a busy session, retries, and the limit on concurrent turns.

use coderd_proto_tests::*;
use serde_json::json;

/// A world whose first turn is under way, and held until the gate opens.
fn busy(rest: impl IntoIterator<Item = Reply>) -> (World, Rpc, String, Gate) {
    let gate = Gate::default();
    let world = World::new(
        [say("Working on it").and("glob", json!({"pattern": "*"})).held(&gate)].into_iter().chain(rest),
    );
    let (mut rpc, id) = world.session("ask");
    rpc.submit(&id, "First", json!({}));
    rpc.next("delta");
    (world, rpc, id, gate)
}

#[test]
fn a_queued_message_gets_its_own_turn_and_its_own_reply() {
    let (world, mut rpc, _, gate) = busy([say("One"), say("Two")]);
    let run = world.spawn(&["run", "-c", "Second"]);
    rpc.next("turn.queued");
    gate.open();
    assert_eq!(run.wait().exits(0).stdout, "Two\n");
    let prompts: Vec<_> = world.model.requests().iter().map(|request| request.prompts().len()).collect();
    assert_eq!(prompts, [1, 1, 2]);
}

#[test]
fn a_steering_message_is_seen_at_the_next_step() {
    let (world, mut rpc, _, gate) = busy([say("Both")]);
    let run = world.spawn(&["run", "-c", "--when-busy", "steer", "Also this"]);
    rpc.next("turn.steered");
    gate.open();
    assert_eq!(run.wait().exits(0).stdout, "Both\n");
    assert_eq!(world.model.last().prompts(), ["First", "Also this"]);
    assert_eq!(data_of(&world.log(), "turn.ended", "state"), ["completed"]);
}

#[test]
fn a_rejected_or_withdrawn_message_never_reaches_the_model() {
    let (world, mut rpc, id, gate) = busy([say("One")]);
    assert_has!(
        world.coder(&["run", "-c", "--when-busy", "reject", "No"]).exits(1).stderr,
        "has an open turn"
    );
    for how in ["queue", "steer"] {
        let submitted = rpc.submit(&id, "Never mind", json!({"whenBusy": how}));
        let input = submitted["inputId"].as_str().unwrap();
        assert_has!(world.ok(&["queue"]), format!("{input}  {how}  Never mind"));
        world.ok(&["withdraw", input]);
        world.coder(&["withdraw", input]).exits(2);
    }
    gate.open();
    assert_eq!(world.ok(&["wait"]), "One");
    assert_eq!(world.model.last().prompts(), ["First"]);
}

#[test]
fn a_command_id_makes_a_retry_safe_even_after_a_crash() {
    let world = World::new([say("Once")]);
    let (mut rpc, id) = world.session("ask");
    let first = rpc.submit(&id, "Go", json!({"commandId": "c1"}));
    assert_eq!(rpc.submit(&id, "Go", json!({"commandId": "c1"})), first);
    rpc.next("turn.ended");
    world.kill_daemon();
    let mut rpc = world.rpc();
    assert_eq!(rpc.submit(&id, "Go", json!({"commandId": "c1"})), first);
    let other = json!({"sessionId": id, "input": [{"type": "text", "text": "Other"}], "commandId": "c1"});
    assert_eq!(rpc.refusal("turn/submit", other), "commandReused");
    assert_eq!(data_of(&world.log(), "turn.queued", "inputId"), [first["inputId"].clone()]);
    for _ in 0..2 {
        rpc.call("session/delete", json!({"sessionId": id, "commandId": "c2"}));
    }
}

#[test]
fn turns_over_the_limit_queue_and_the_queue_survives_a_crash() {
    let gate = Gate::default();
    let world = World::on(Api::Chat, Model::by_position([say("Slow reply").held(&gate)]));
    world.settings("limits.concurrent_turns = 1");
    let ids = ["A", "B", "C"].map(|prompt| world.ok(&["run", "--detach", prompt]));
    eventually("the first is under way", || !world.model.requests().is_empty());
    let status = |id| world.rpc().call("session/get", json!({"sessionId": id}))["status"].clone();
    assert_eq!(ids.each_ref().map(status), ["running", "queued", "queued"]);
    world.kill_daemon();
    gate.open();
    assert_eq!(ids.map(|id| world.ok(&["wait", &id])), ["Slow reply"; 3]);
}

#[test]
fn a_turn_that_waits_for_a_person_holds_no_slot() {
    let world = World::new([shell("touch x"), say("Other")]);
    world.settings("limits.concurrent_turns = 1");
    let (mut rpc, id) = world.session("ask");
    rpc.submit(&id, "Go", json!({}));
    rpc.next("approval.requested");
    assert_eq!(world.ok(&["run", "Hi"]), "Other");
}

#[test]
fn steering_that_would_change_the_turn_is_refused() {
    let (world, ..) = busy([]);
    let ran = world.coder(&["run", "-c", "--when-busy", "steer", "--mode", "plan", "Careful"]).exits(2);
    assert_has!(ran.stderr, "can't change the running turn's mode");
}

#[test]
fn each_queued_turn_keeps_its_own_environment_and_key_across_a_crash() {
    for crashes in [false, true] {
        let gate = Gate::default();
        let script = [
            say("The first").held(&gate),
            shell("echo $APP_ENV"),
            say("2"),
            shell("echo $APP_ENV"),
            say("3"),
        ];
        let mut world = World::on(Api::Chat, Model::by_position(script));
        let mut queue = |who: &str, key: &str, flags: &[&str]| {
            world.env.set("APP_ENV", who);
            world.env.set("CODERD_API_KEY", key);
            world
                .coder(&[&["run", "--detach", "--mode", "full", "--output", "json", who], flags].concat())
                .json()
        };
        queue("first", Model::KEY, &[]);
        queue("second", Model::KEY, &["-c"]);
        queue("third", Model::KEY, &["-c"]);
        let withdrawn = queue("withdrawn", "another-key", &["-c"]);
        world.env.set("CODERD_API_KEY", Model::KEY);
        world.ok(&["withdraw", withdrawn["inputId"].as_str().unwrap()]);
        if crashes {
            world.kill_daemon();
        }
        gate.open();
        assert_eq!(
            (world.ok(&["wait"]), world.model.last().results()),
            ("3".into(), vec!["second\n", "third\n"])
        );
    }
}

#[test]
fn a_queued_turn_waits_for_settings_that_broke_meanwhile() {
    let (world, mut rpc, id, gate) = busy([say("One"), say("Two")]);
    rpc.submit(&id, "Second", json!({}));
    world.settings("mode = ");
    gate.open();
    assert_has!(rpc.next("turn.warned")["problem"], "config.toml:", "waits until");
    world.settings("");
    assert_eq!(world.ok(&["wait"]), "Two");
}

#[test]
fn an_interrupt_does_not_wait_for_the_key_command_of_another_message() {
    let world = World::new([say("Never whole").held(&Gate::default())]);
    let command = "touch ~/asked; until [ -e ~/go ]; do sleep 0.02; done; echo a-key-0123456789";
    world.settings(&format!(
        "providers.slow = {{ api = 'chat', base_url = '{}/v1', key_command = '{command}' }}",
        world.model.url
    ));
    let (mut rpc, id) = world.session("ask");
    rpc.submit(&id, "Go", json!({}));
    eventually("the model is asked", || !world.model.requests().is_empty());
    let mut env = world.env.clone();
    env.set("CODERD_API_KEY", "");
    let next = json!({"sessionId": id, "env": env, "input": [{"type": "text", "text": "Next"}], "model": {"provider": "slow", "name": "m"}});
    let mut other = world.rpc();
    other.send(json!({"jsonrpc": "2.0", "id": 99, "method": "turn/submit", "params": next}).to_string());
    eventually("the command runs", || world.root.join("user/asked").exists());
    rpc.call("turn/interrupt", json!({"sessionId": id}));
    assert_eq!(rpc.next("turn.ended")["reason"], "interrupted");
    world.write_in_home("go", "");
}
