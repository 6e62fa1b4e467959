//! Modes, approvals and questions.

use coderd_proto_tests::*;
use serde_json::{Value, json};

fn write(path: &str) -> Reply {
    call("write", json!({"path": path, "content": "new\n"}))
}

fn id_of<'v>(data: &'v Value, field: &str) -> &'v str {
    data[field].as_str().unwrap()
}

#[test]
fn each_mode_allows_what_it_says() {
    let step = call("read", json!({"path": "inside"}))
        .and("write", json!({"path": "made", "content": ""}))
        .and("shell", json!({"command": "touch ran"}))
        .and("read", json!({"path": "../outside"}));
    for (mode, allowed, code) in [("plan", 1, 4), ("ask", 1, 4), ("edit", 2, 0), ("full", 4, 0)] {
        let world = World::doing([step.clone()]);
        world.write("inside", "");
        world.write("../outside", "");
        world.coder(&["run", "--mode", mode, "Go"]).exits(code);
        let expected: Vec<_> =
            (0..4).map(|nth| if nth < allowed { Value::Null } else { json!("denied") }).collect();
        assert_eq!(data_of(&world.log(), "tool.finished", "error"), expected, "{mode}");
        assert_eq!(
            [world.work.join("made").exists(), world.work.join("ran").exists()],
            [allowed > 1, allowed > 2]
        );
    }
}

#[test]
fn a_blocked_run_names_the_flag_that_allows_it() {
    let world = World::new([write("f"), say("I can't."), write("f"), say("Done.")]);
    assert_has!(world.coder(&["run", "Go"]).exits(4).stderr, "a change was denied", "pass --mode edit");
    assert_has!(world.model.last().results()[0], "nobody is available");
    world.ok(&["run", "-c", "--mode", "edit", "Go on"]);
    assert_has!(world.model.last().prompts()[1], "The mode is now `edit`");
    assert_eq!(world.read("f"), "new\n");
}

#[test]
fn added_folders_count_as_the_workspace_and_links_out_of_it_do_not() {
    let world = World::new([write("link/f"), say("1"), write("link/f"), say("2")]);
    std::os::unix::fs::symlink(world.write("../other/x", "").with_file_name(""), world.work.join("link"))
        .unwrap();
    world.coder(&["run", "--mode", "edit", "Go"]).exits(4);
    world.ok(&["run", "-c", "--add-dir", "../other", "Again"]);
    assert_has!(world.model.last().prompts()[1], "Also in the workspace", "/other");
    assert_eq!(world.read("../other/f"), "new\n");
}

#[test]
fn a_detached_turn_waits_and_is_answered_from_the_command_line() {
    let world = World::doing([write("f"), shell("touch ran")]);
    let id = world.ok(&["run", "--detach", "Go"]);
    let (mut rpc, waiting) = (world.rpc(), world.spawn(&["wait"]));
    rpc.attach(&id);
    let first = rpc.next("approval.requested");
    let hint = format!("coder approve {}", id_of(&first, "approvalId"));
    assert_has!(world.ok(&["approvals"]), id, "│ +new", hint);
    waiting.await_stderr(&hint);
    world.coder(&["wait", "--timeout", "0.1"]).exits(124);
    world.ok(&["approve", id_of(&first, "approvalId")]);
    assert_has!(world.coder(&["deny", id_of(&first, "approvalId")]).exits(1).stderr, "answered already");

    let second = rpc.next("approval.requested");
    assert_eq!(world.coder(&["approvals", "--json"]).json()["approvals"][0]["title"], "touch ran");
    world.ok(&["deny", id_of(&second, "approvalId"), "-m", "Not today"]);
    assert_eq!(waiting.wait().exits(0).stdout, "Done.\n");
    assert_has!(world.model.last().results()[1], "Not today");
    assert_eq!((world.read("f"), world.work.join("ran").exists()), ("new\n".into(), false));
}

#[test]
fn a_grant_for_the_session_covers_the_same_command_alone() {
    let world = World::doing([shell("touch a"), shell("touch a"), shell("touch b")]);
    let (mut rpc, id) = world.session("ask");
    rpc.submit(&id, "Go", json!({}));
    world.ok(&["approve", "--scope", "session", id_of(&rpc.next("approval.requested"), "approvalId")]);
    assert_eq!(rpc.next("approval.requested")["title"], "touch b");
}

#[test]
fn questions_wait_for_an_answer_unless_nobody_is_there() {
    let ask = call("ask", json!({"questions": [{"text": "Which port?", "options": ["80", "8080"]}]}));
    let world = World::on(Api::Chat, Model::by_position([ask, say("Done.")]));
    assert_has!(world.results()[0], "Nobody is available");
    let (mut rpc, id) = world.session("ask");
    rpc.submit(&id, "Go", json!({}));
    let asked = rpc.next("question.asked");
    assert_has!(world.ok(&["approvals"]), "Which port?", "- 8080", "coder answer");
    assert_has!(
        world.coder(&["answer", id_of(&asked, "questionId"), "a", "b"]).exits(2).stderr,
        "one answer for each"
    );
    world.ok(&["answer", id_of(&asked, "questionId"), "443"]);
    rpc.next("turn.ended");
    assert_eq!(world.model.last().results(), ["Q: Which port?\nA: 443\n"]);
}

#[test]
fn one_watch_shows_every_session_and_one_inbox() {
    let world = World::on(Api::Chat, Model::by_position([write("f"), say("Done.")]));
    let (mut rpc, first) = world.session("ask");
    rpc.submit(&first, "One", json!({}));
    rpc.next("approval.requested");
    let mut watcher = world.rpc();
    watcher.call("daemon/watch", json!({}));
    let snapshot = watcher.next("snapshot");
    assert_eq!(
        (&snapshot["sessions"][0]["status"], &snapshot["inbox"]["approvals"][0]["sessionId"]),
        (&json!("waiting"), &json!(first))
    );

    let second = world.ok(&["run", "--detach", "Two"]);
    let frames = watcher.through("inbox");
    assert_eq!(data_of(&frames, "session", "title").pop().unwrap(), "Two");
    let waiting = &frames.last().unwrap()["data"]["approvals"];
    assert_eq!([&waiting[0]["sessionId"], &waiting[1]["sessionId"]], [&first, &second]);
    watcher.call("approval/resolve", json!({"approvalId": waiting[1]["approvalId"], "decision": "deny"}));
    assert_eq!(watcher.next("inbox")["approvals"], json!([waiting[0]]));
    world.coder(&["wait", &second]).exits(4);
    world.ok(&["sessions", "delete", &second]);
    assert_eq!(watcher.next("sessionDeleted"), second);
}
