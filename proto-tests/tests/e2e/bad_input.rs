//! A mistake gets one message with the next step and the right exit code, and loses nothing.

use coderd_proto_tests::*;
use serde_json::json;

fn sessions(world: &World) -> usize {
    world.rpc().call("session/list", json!({}))["sessions"].as_array().unwrap().len()
}

#[test]
fn no_key() {
    let mut world = World::on(Api::Messages, Model::in_order([]));
    world.env.set("ANTHROPIC_API_KEY", "");
    assert_has!(world.coder(&["run", "Hi"]).exits(3).stderr, "no provider key", "set ANTHROPIC_API_KEY");
    assert_has!(
        world.coder(&["run", "--provider", "groq", "--model", "m", "Hi"]).exits(3).stderr,
        "Set GROQ_API_KEY"
    );
    assert_eq!(sessions(&world), 0);
}

#[test]
fn a_wrong_key_is_named_but_never_shown_and_the_prompt_is_kept() {
    for (api, variable) in [(Api::Chat, "CODERD_API_KEY"), (Api::Messages, "ANTHROPIC_API_KEY")] {
        let mut world = World::on(api, Model::in_order([say("Hello")]));
        world.env.set(variable, "sk-mistyped-key");
        let ran = world.coder(&["run", "First"]).exits(3);
        assert_has!(ran.stderr, format!("refused the key in {variable}"), "to a valid key");
        assert!(!ran.stderr.contains("mistyped") && world.state_files_with("mistyped").is_empty());
        world.env.set(variable, Model::KEY);
        world.ok(&["run", "--continue", "Second"]);
        assert_eq!(world.model.last().prompts(), ["First", "Second"]);
    }
}

#[test]
fn an_unknown_model_or_provider() {
    for api in Api::ALL {
        let world = World::on(api, Model::in_order([]));
        assert_has!(
            world.coder(&["run", "--model", "nope", "Hi"]).exits(3).stderr,
            "has no model `nope`",
            "--model"
        );
        assert_has!(
            world.coder(&["run", "--provider", "nope", "Hi"]).exits(3).stderr,
            "no provider `nope`",
            "anthropic"
        );
    }
}

#[test]
fn a_server_that_is_not_there_or_not_a_model() {
    let world = World::new([]);
    // Bound and not listening, so that the port is this test's own and refuses connections.
    let socket = RUNTIME.block_on(async { tokio::net::TcpSocket::new_v4() }).unwrap();
    socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let closed = format!("http://{}", socket.local_addr().unwrap());
    let ran = world.coder(&["run", "--base-url", &closed, "Hi"]).exits(5);
    assert_has!(ran.stderr, format!("coder: can't reach {closed}"), "Start the model server");
    assert_has!(
        world.coder(&["run", "--base-url", &world.model.url, "Hi"]).exits(3).stderr,
        "not a model API",
        "/v1"
    );
    assert_has!(
        world.coder(&["run", "--base-url", "localhost:1", "Hi"]).exits(3).stderr,
        "not an http or https URL"
    );
}

#[test]
fn a_missing_folder() {
    let world = World::new([say("Hello")]);
    assert_has!(
        world.coder(&["-C", "nope", "run", "Hi"]).exits(2).stderr,
        "there is no folder",
        "work/nope",
        "Create it"
    );
    assert_has!(world.coder(&["run", "--add-dir", "nope", "Hi"]).exits(2).stderr, "there is no folder");
    let folder = world.write("brief/file", "").with_file_name("");
    world.ok(&["-C", "brief", "run", "Hi"]);
    std::fs::remove_dir_all(folder).unwrap();
    assert_has!(
        world.coder(&["run", "--session", &world.latest(), "Again"]).exits(2).stderr,
        "there is no folder"
    );
    assert_has!(world.ok(&["sessions", "show", &world.latest()]), "Hello");
}

#[test]
fn a_broken_settings_file_is_named_with_its_line_and_needs_no_restart() {
    let world = World::new([say("Hello")]);
    world.settings("limits.max_step = 3");
    assert_has!(
        world.coder(&["run", "Hi"]).exits(3).stderr,
        "config.toml:4: unknown key `max_step`; did you mean `max_steps`?",
        "Fix that file"
    );
    world.settings("");
    assert_eq!(world.ok(&["run", "Hi"]), "Hello");
}

#[test]
fn mistakes_on_the_command_line() {
    let world = World::new([]);
    assert_has!(world.coder(&["run"]).exits(2).stderr, "there is no prompt");
    assert_has!(world.piping(b"caf\xe9", &["run"]).exits(2).stderr, "not UTF-8");
    assert_has!(
        world.piping("x".repeat(6 << 20), &["run"]).exits(2).stderr,
        "the limit is",
        "Put the text in a file"
    );
    assert_has!(world.coder(&["run", "--mode", "yolo", "Hi"]).exits(2).stderr, "plan, ask, edit, auto, full");
    assert_has!(world.coder(&["run", "--continue", "Hi"]).exits(2).stderr, "has no session yet");
    assert_has!(
        world.coder(&["run", "--session", "../x", "Hi"]).exits(2).stderr,
        "there is no session `../x`"
    );
    assert_has!(world.coder(&["approve", "nope"]).exits(2).stderr, "coder approvals");
    assert_eq!(sessions(&world), 0);
}
