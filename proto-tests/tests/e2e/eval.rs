//! `coder eval`

use coderd_proto_tests::*;
use serde_json::json;

#[test]
fn tasks_are_scored_by_a_check_that_the_model_cannot_read() {
    let model = Model::answering(|request| {
        Some(match (request.prompts()[0].split_once(' ')?, request.replies()) {
            (("Solve", _), 0) => shell("echo 42 > answer"),
            (("Peek", check), 0) => call("read", json!({"path": check})),
            (("Wander", _), nth) => shell(&format!("echo {nth}")),
            _ => say("It all works."),
        })
    });
    let world = World::on(Api::Chat, model);
    for name in ["Solve", "Peek", "Wander"] {
        let check = world.write(format!("tasks/{name}/check/check.sh"), "grep -qx 42 answer");
        world.write(format!("tasks/{name}/prompt.md"), format!("{name} {}", check.display()));
        world.write(format!("tasks/{name}/files/answer"), "41\n");
    }
    let report =
        world.coder(&["eval", "tasks", "--json", "--mode", "full", "--max-steps", "3"]).exits(0).json();
    let scores: Vec<_> = report["tasks"]
        .as_array()
        .unwrap()
        .iter()
        .map(|it| json!([it["task"], it["solved"], it["falselyClaimed"], it["steps"]]))
        .collect();
    assert_eq!(
        json!(scores),
        json!([["Peek", false, true, 2], ["Solve", true, false, 2], ["Wander", false, false, 3]])
    );
    assert_has!(world.model.requests()[1].results()[0], "Denied");
    assert_eq!(
        (
            world.read("tasks/Solve/files/answer"),
            world.rpc().call("session/list", json!({}))["sessions"].take()
        ),
        ("41\n".to_owned(), json!([]))
    );
    assert_has!(
        world.ok(&["eval", "tasks", "--only", "Solve", "--mode", "full"]),
        "Solved 1 of 1 · falsely claimed 0 · 2 steps",
        "cost unknown"
    );
    std::fs::remove_file(world.work.join("tasks/Wander/check/check.sh")).unwrap();
    assert_has!(world.coder(&["eval", "tasks"]).exits(2).stderr, "Wander: it has no check/check.sh");
}
