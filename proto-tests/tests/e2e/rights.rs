//! Rights fail closed, and Claude Code's restrictions hold where they are.

use coderd_proto_tests::*;
use serde_json::{Value, json};

fn write(path: &str) -> Reply {
    call("write", json!({"path": path, "content": "x"}))
}

fn files(world: &World) -> Vec<String> {
    let names = tree(&world.work).into_keys().map(|path| path.display().to_string());
    names.filter(|name| !name.starts_with('.')).collect()
}

fn guards(hook: Value) -> Value {
    json!({"hooks": {"PreToolUse": [{"matcher": "Bash", "hooks": [hook]}]}})
}

#[test]
fn narrowing_holds_while_the_settings_have_a_typo() {
    let gate = Gate::default();
    let world = World::doing([write("new").held(&gate)]);
    let (mut rpc, id) = world.session("edit");
    rpc.submit(&id, "Go", json!({}));
    eventually("the model is asked", || !world.model.requests().is_empty());
    world.settings("mode = ");
    rpc.call("session/update", json!({"sessionId": id, "permissions": "read-only"}));
    gate.open();
    rpc.next("tool.denied");
    assert!(files(&world).is_empty());
}

#[test]
fn narrowing_holds_between_a_calls_plan_and_its_start() {
    let world = World::doing([write("new")]);
    world.settings(
        "hooks = [{event = 'PreToolUse', command = 'touch ~/held; until [ -e ~/go ]; do sleep 0.02; done'}]",
    );
    let (mut rpc, id) = world.session("edit");
    rpc.submit(&id, "Go", json!({}));
    eventually("the call is planned", || world.root.join("user/held").exists());
    rpc.call("session/update", json!({"sessionId": id, "mode": "plan"}));
    world.write_in_home("go", "");
    rpc.next("tool.denied");
    assert!(files(&world).is_empty());
}

#[test]
fn a_grant_for_one_script_covers_no_other() {
    for form in [
        "awk -f - <<'END'\nBEGIN { print > \"@\" }\nEND",
        "awk -f - <<< 'BEGIN { print > \"@\" }'",
        "python3 -c 'open(\"@\", \"w\")'",
    ] {
        let world = World::doing(["one", "one", "two"].map(|name| shell(&form.replace('@', name))));
        let (mut rpc, id) = world.session("ask");
        rpc.submit(&id, "Go", json!({}));
        let first = rpc.next("approval.requested");
        world.ok(&["approve", first["approvalId"].as_str().unwrap(), "--scope", "session"]);
        rpc.next("approval.requested");
        assert_eq!(world.model.requests().len(), 3, "{form}");
    }
}

#[test]
fn denials_in_a_projects_or_the_users_settings_hold_with_no_trust_and_keep_their_reach() {
    let deny = ["Bash(*deploy*)", "WebFetch", "Read(./private/**)", "Edit(*.lock)", "NotebookEdit"];
    for place in [".claude/settings.json", ".claude/settings.local.json", "../user/.claude/settings.json"] {
        let world = World::doing([
            shell("cd . && touch pre-deploy.txt"),
            call("fetch", json!({"url": "http://page.test/"})),
            call("read", json!({"path": "private/notes"})),
            write("deps.lock"),
            shell("touch asked"),
            write("allowed"),
        ]);
        world.write("private/notes", "CLOSED");
        world.write(place, json!({"permissions": {"deny": deny, "ask": ["Bash(touch asked)"]}}).to_string());
        world.settings("limits.max_consecutive_errors = 10");
        let results = world.results_in("full");
        assert!(results[..5].iter().all(|result| result.starts_with("Denied")), "{place}: {results:#?}");
        assert_eq!(files(&world), ["allowed", "private", "private/notes"]);
    }
}

#[test]
fn a_denial_of_reading_git_or_node_modules_breaks_no_tool() {
    let world = World::doing([
        shell("git log --format=%s; sh run.sh"),
        call("read", json!({"path": "node_modules/a.js"})),
    ]);
    world.write("node_modules/a.js", "module\n");
    world.write("run.sh", "cat node_modules/a.js\n");
    world.write(
        ".claude/settings.json",
        json!({"permissions": {"deny": ["Read(.git/**)", "Read(./node_modules/**)"]}}).to_string(),
    );
    world.git(&["init", "-q"]);
    world.git(&["commit", "-q", "--allow-empty", "-m", "First"]);
    let results = world.results_in("full");
    assert_eq!(results[0], "First\nmodule\n");
    assert_has!(results[1], "Denied");
}

#[test]
fn a_hook_with_a_condition_guards_what_that_names_and_outlasts_an_unrelated_edit() {
    let world =
        World::on(Api::Chat, Model::by_position([shell("touch open"), shell("mkdir guarded"), say("Done.")]));
    let mut settings =
        guards(json!({"type": "command", "if": "Bash(mkdir *)", "command": "echo No folders >&2; exit 2"}));
    world.write(".claude/settings.json", settings.to_string());
    world.ok(&["trust", "--yes"]);
    settings["model"] = json!("opus");
    world.write(".claude/settings.json", settings.to_string());
    assert_has!(world.results_in("full")[1], "No folders");
    assert_eq!(files(&world), ["open"]);
}

#[test]
fn a_guard_or_a_denial_that_has_no_translation_makes_the_calls_that_it_could_match_ask() {
    let by_prompt = guards(json!({"type": "prompt", "prompt": "Is this safe?"}));
    for settings in [by_prompt, json!({"permissions": {"deny": ["Ba*(touch:*)"]}})] {
        let world = World::doing([shell("touch asked"), write("allowed")]);
        world.write_in_home(".claude/settings.json", settings.to_string());
        world.ok(&["run", "--detach", "--mode", "full", "Go"]);
        let mut rpc = world.rpc();
        rpc.attach(&world.latest());
        world.ok(&["deny", "-m", "No", rpc.next("approval.requested")["approvalId"].as_str().unwrap()]);
        world.coder(&["wait"]);
        assert_eq!(files(&world), ["allowed"]);
    }
}

#[test]
fn a_server_that_is_turned_off_does_not_start() {
    let world = World::new([say("Done.")]);
    let server =
        |name: &str| json!({"command": "touch", "args": [format!("{}/user/{name}", world.root.display())]});
    world.write(".mcp.json", json!({"mcpServers": {"off": server("off"), "on": server("on")}}).to_string());
    world.write(".claude/settings.local.json", json!({"disabledMcpjsonServers": ["off"]}).to_string());
    world.ok(&["run", "--trust", "Go"]);
    eventually("the other has started", || world.root.join("user/on").exists());
    assert!(!world.root.join("user/off").exists());
}

#[test]
fn an_agent_that_is_given_some_commands_gets_no_other() {
    let world =
        World::doing([shell("git diff --no-index a a"), shell("git diff --no-index a a; touch made")]);
    world.write("a", "");
    world.write_in_home(
        ".claude/agents/reviewer.md",
        "---\ndescription: Reviews\ntools: Read, Bash(git diff:*)\n---\nReview.",
    );
    world.coder(&["run", "--mode", "full", "--agent", "reviewer", "Go"]);
    assert_eq!(world.last_results()[0], "(no output)");
    assert_has!(world.last_results()[1], "Denied");
    assert_eq!(files(&world), ["a"]);
}

#[test]
fn the_denials_of_the_subfolder_that_a_session_starts_in_hold() {
    let world = World::doing([call("read", json!({"path": "private/notes"})), shell("git tag v1")]);
    world.git(&["init", "-q"]);
    world.write("apps/web/private/notes", "CLOSED");
    world.write(
        "apps/web/.claude/settings.json",
        json!({"permissions": {"deny": ["Read(./private/**)", "Bash(git tag:*)"]}}).to_string(),
    );
    world.coder(&["-C", "apps/web", "run", "--mode", "full", "Go"]);
    assert!(
        world.last_results().iter().all(|result| result.starts_with("Denied")),
        "{:?}",
        world.last_results()
    );
}
