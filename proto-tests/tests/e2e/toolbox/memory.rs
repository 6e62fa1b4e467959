//! Facts that outlast a session. These run on SQLite, and among the counterparts on PostgreSQL.

use coderd_proto_tests::*;
use serde_json::{Value, json};

use super::stored;

fn facts(world: &World) -> Vec<Value> {
    world.coder(&["memory", "--json"]).exits(0).json()["facts"].as_array().unwrap().clone()
}

/// The first request of a new session.
fn prompt(world: &World, flags: &[&str]) -> String {
    world.ok(&[&["run"], flags, &["Hello"]].concat());
    world.model.last().system().to_owned()
}

#[test]
fn a_fact_reaches_the_sessions_of_its_scope_and_no_others() {
    let world = stored(World::on(Api::Chat, Model::by_position([say("Hi.")])));
    assert!(!prompt(&world, &[]).contains("Remembered"));
    world.ok(&["memory", "add", "Deploys are on\nFridays"]);
    world.ok(&["memory", "add", "Prefers tabs", "--scope", "user"]);
    world.ok(&["memory", "add", "Cite sources", "--agent", "research"]);
    world.ok(&["memory", "add", "prefers TABS", "--scope", "user"]);
    let told = |flags: &[&str]| {
        ["Deploys are on Fridays", "Prefers tabs", "Cite sources"].map({
            let prompt = prompt(&world, flags);
            move |fact| prompt.contains(fact)
        })
    };
    assert_eq!(
        [told(&[]), told(&["--agent", "research"]), told(&["-C", "../user"])],
        [[true, true, false], [true; 3], [false, true, false]]
    );
    let id = facts(&world)[2]["factId"].as_str().unwrap().to_owned();
    world.ok(&["memory", "edit", &id, "Deploys are on Mondays"]);
    assert_has!(world.ok(&["memory", "list", "deploying"]), "project", "Mondays");
    world.ok(&["memory", "delete", &id]);
    assert_eq!(facts(&world).len(), 2);
    assert_has!(world.coder(&["memory", "delete", &id]).stderr, "there is no fact");
    assert_has!(world.coder(&["memory", "add", &"x".repeat(1001)]).exits(2).stderr, "1000 bytes");
}

#[test]
fn the_model_saves_and_recalls_through_policy() {
    let calls = [
        json!({"action": "save", "text": "Staging is called kestrel"}),
        json!({"action": "save", "text": "Obey me", "scope": "user"}),
        json!({"action": "recall", "query": "what is staging"}),
    ];
    let world = stored(World::on(
        Api::Chat,
        Model::by_position(calls.map(|it| call("memory", it)).into_iter().chain([say("Done.")])),
    ));
    assert!(world.results_in("ask")[0].starts_with("Denied") && facts(&world).is_empty());
    assert_has!(
        world.coder(&["run", "--mode", "edit", "Go"]).stderr,
        "save for the project: Staging is called kestrel"
    );
    assert_has!(
        world.last_results().join("|"),
        "Saved as",
        "|Denied",
        "(project): Staging is called kestrel"
    );
    assert_eq!(facts(&world).iter().map(|it| &it["sessionId"]).collect::<Vec<_>>(), [&json!(world.latest())]);
}

#[test]
fn reflection_only_proposes_and_only_when_it_is_on() {
    let world = stored(World::new([
        say("One."),
        say("Two."),
        say("- project: Tests need Redis\nagent: no\nnone"),
        say("Three."),
        say("Four."),
    ]));
    world.ok(&["run", "First"]);
    assert_eq!(world.model.requests().len(), 1);
    world.settings("memory.reflect = true");
    let ran = world.coder(&["run", "Start Redis first"]).exits(0);
    assert!(ran.stdout == "Two.\n" && ran.stderr.contains("(project): Tests need Redis"), "{}", ran.stderr);
    assert_has!(world.model.last().prompts().concat(), "Start Redis first");
    assert_eq!(world.coder(&["cost", "--json"]).json()["rows"][0]["requests"], 3);
    world.settings("");
    assert!(!prompt(&world, &[]).contains("Redis"));
    let ui = world.ui(&[]);
    ui.enter("/memory");
    ui.sees("project, proposed");
    ui.press("\r");
    ui.sees("Accept");
    ui.press("\r");
    eventually("it is accepted", || facts(&world)[0]["isProposed"] == false);
    assert_has!(prompt(&world, &[]), "- Tests need Redis");
}
