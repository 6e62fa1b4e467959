//! Tests that need more than Rust: the examples, the providers' own SDKs, MCP and language servers, Chromium,
//! editors' clients, sshd, Podman, PostgreSQL, Gitea, ntfy, systemd and the sandboxes.
//! `.ci/run` installs what they need and runs them. A missing program fails its test.

#![cfg(unix)]
#![allow(clippy::unwrap_used, reason = "a test fails by panicking")]

#[cfg(target_os = "linux")]
mod backlog;
#[cfg(target_os = "linux")]
mod benchmarks;
mod clients;
mod clouds;
#[cfg(target_os = "linux")]
mod container;
#[cfg(target_os = "linux")]
mod habits;
#[cfg(target_os = "linux")]
mod installs;
#[cfg(target_os = "linux")]
mod mcp;
#[cfg(target_os = "linux")]
mod memory_maps;
mod page;
mod providers;
#[cfg(target_os = "linux")]
mod runners;
mod sandbox;
mod senses;
#[cfg(target_os = "linux")]
mod ssh;
#[cfg(target_os = "linux")]
mod team;
#[cfg(target_os = "linux")]
mod toolbox;
mod traces;

use std::path::Path;

use coderd_proto_tests::*;
use serde_json::json;

fn in_repository(path: &str) -> String {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path).display().to_string()
}

/// A Node program of these tests.
fn node(world: &World, script: &str, arguments: &[&str]) -> std::process::Command {
    let mut command = world.node(
        script,
        std::fs::read(in_repository(&format!("proto-tests/tests/counterparts/{script}"))).unwrap(),
    );
    command.args(arguments);
    command
}

/// Runs a program with `coder` on its PATH, and `y` as its input.
fn run(world: &World, program: &str, arguments: &[&str]) -> Ran {
    let path = format!("{}:{}", world.program("").display(), world.env.get("PATH").unwrap());
    let input = std::fs::File::open(world.write("../input", "y\n")).unwrap();
    Child::spawn(world.command(program, arguments).env("PATH", path).stdin(input)).wait().exits(0)
}

#[test]
fn the_shell_example_lists_sessions() {
    let world = World::doing([]);
    world.ok(&["run", "A title"]);
    assert_eq!(
        run(&world, &in_repository("examples/list.sh"), &[]).json()["result"]["sessions"][0]["title"],
        "A title"
    );
}

#[test]
fn the_python_example_runs_a_turn_and_answers_its_approval() {
    let world = World::doing([shell("touch ran")]);
    let ran = run(&world, "python3", &[&in_repository("examples/client.py"), "Go"]);
    assert_eq!(
        (&*ran.stdout, world.work.join("ran").exists()),
        ("Allow shell 'touch ran'? [y/N] 'Done.'\n", true)
    );
}

#[test]
fn the_node_example_runs_a_turn_through_the_bridge() {
    let world = World::doing([call("read", json!({"path": "."}))]);
    assert_eq!(run(&world, "node", &[&in_repository("examples/client.mjs"), "Go"]).stdout, "\"Done.\"\n");
}

#[test]
fn the_rust_example_runs_a_turn() {
    let world = World::doing([call("read", json!({"path": "."}))]);
    assert_eq!(
        run(&world, world.program("examples/client").to_str().unwrap(), &["Go"]).stdout,
        "\"Done.\"\n"
    );
}

#[test]
fn every_shipped_task_fails_as_it_is_and_is_solved_by_its_solution() {
    let tasks = in_repository("examples/tasks");
    for solves in [false, true] {
        let folders: Vec<_> =
            Path::new(&tasks).read_dir().unwrap().map(|entry| entry.unwrap().path()).collect();
        let model = Model::answering(move |request| {
            let is_it = |folder: &&std::path::PathBuf| {
                std::fs::read_to_string(folder.join("prompt.md")).unwrap().trim() == request.prompts()[0]
            };
            let files =
                folders.iter().find(is_it)?.join("solution").read_dir().unwrap().map(|entry| entry.unwrap());
            let read = |reply: Reply, file: std::fs::DirEntry| {
                reply.and("read", json!({"path": file.file_name().to_str()}))
            };
            let write = |reply: Reply, file: std::fs::DirEntry| {
                let content = std::fs::read_to_string(file.path()).unwrap();
                reply.and("write", json!({"path": file.file_name().to_str(), "content": content}))
            };
            Some(match request.replies() {
                0 if solves => files.fold(say(""), read),
                1 if solves => {
                    files.fold(say(""), write).and("shell", json!({"command": "python3 -m unittest"}))
                }
                _ => say("Done."),
            })
        });
        let report = World::on(Api::Chat, model).coder(&["eval", &tasks, "--json"]).exits(0).json();
        let verified =
            report["tasks"].as_array().unwrap().iter().filter(|it| it["verification"] == "verified").count();
        assert_eq!(
            json!([report["solved"], verified, report["falselyClaimed"]]),
            if solves { json!([10, 10, 0]) } else { json!([0, 0, 10]) }
        );
    }
}

#[test]
fn the_providers_own_sdks_read_the_scripted_model_as_coderd_does() {
    let reply = say("Looking at 銀.")
        .thinking("Hm")
        .and("read", json!({"path": "a b"}))
        .and("glob", json!({"pattern": "*"}));
    let world = World::on(Api::Chat, Model::by_position([reply]));
    let script = in_repository("proto-tests/tests/counterparts/sdks.py");
    let expected = json!({"text": "Looking at 銀.", "calls": [["read", {"path": "a b"}], ["glob", {"pattern": "*"}]], "outputTokens": 10});
    assert_eq!(
        run(&world, "python3", &[&script, &world.model.url, Model::KEY]).json_lines(),
        Api::ALL.map(|_| expected.clone())
    );
}

#[test]
fn real_frames_fit_the_schemas_of_the_openrpc_document() {
    let mut drill = drill::Drill::prepare(Api::Messages);
    drill.submit();
    let (log, world) = (drill.verify(), World::new([]));
    world.write("log.json", json!(log).to_string());
    let script = in_repository("proto-tests/tests/counterparts/schemas.py");
    let ran = run(&world, "python3", &[&script, &in_repository("docs/openrpc.json"), "log.json"]);
    assert_eq!(ran.stdout, format!("{} valid\n", log.len()));
}

#[test]
#[cfg(target_os = "linux")]
fn systemd_accepts_the_unit() {
    let mut world = World::new([]);
    world.env.set("CODERD_HOME", world.root.join("100% \"odd\"").to_str().unwrap());
    world.env.set("XDG_RUNTIME_DIR", world.root.to_str().unwrap());
    let unit = world.ok(&["daemon", "install"]);
    let ran = run(&world, "systemd-analyze", &["--user", "verify", &unit]);
    assert!(!ran.stderr.contains("coderd.service"), "{}", ran.stderr);
}
