//! Starting, finding, replacing and stopping the daemon.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixListener;

use coderd_proto_tests::process::Signal;
use coderd_proto_tests::*;
use coderd_protocol::api::Program;
use coderd_protocol::client::Handshake;
use serde_json::{Value, json};

#[test]
fn start_status_restart_logs_and_stop() {
    let world = World::new([]);
    assert_has!(world.coder(&["daemon", "status"]).exits(5).stderr, "not running", "coder daemon start");
    world.ok(&["daemon", "stop"]);
    world.ok(&["daemon", "start"]);
    let (first, status) = (world.daemon(), world.coder(&["daemon", "status", "--json"]).json());
    assert!(status["pid"] == first && status["version"].is_string());
    Rpc::connect(status["socket"].as_str().unwrap()).call("initialize", json!({}));
    world.ok(&["daemon", "restart"]);
    let second = world.daemon();
    assert_has!(world.ok(&["daemon", "logs", "-n", "1"]), "listening", format!("pid={second}"));
    world.ok(&["daemon", "stop"]);
    assert!(first != second && !process::is_running(first) && !process::is_running(second));
}

#[test]
fn twenty_clients_racing_get_one_daemon_with_or_without_a_stale_socket() {
    let world = World::new([]);
    for _ in 0..2 {
        let racers: Vec<_> = (0..20).map(|_| world.spawn(&["daemon", "start"])).collect();
        let mut answers: Vec<_> = racers.into_iter().map(|racer| racer.wait().exits(0).stdout).collect();
        answers.dedup();
        assert_eq!(answers.len(), 1, "{answers:?}");
        world.kill_daemon();
    }
    assert_eq!(world.read(world.places().log_file()).matches("listening").count(), 2);
}

#[test]
fn awkward_homes_work() {
    for home in ["with space/and 銀 $x'".to_owned(), "long".repeat(50), "relative".to_owned()] {
        let mut world = World::new([say("Hello")]);
        let path = if home == "relative" { home } else { format!("{}/{home}", world.root.display()) };
        world.env.set("CODERD_HOME", path);
        world.settings("");
        assert_eq!(world.ok(&["run", "Hi"]), "Hello");
        let socket = world.places().address().unwrap().socket;
        world.ok(&["daemon", "stop"]);
        assert!(!std::path::Path::new(&socket).exists());
    }
}

#[test]
fn without_coderd_home_the_usual_folders_are_used() {
    let mut world = World::new([say("Hello")]);
    world.env.set("CODERD_HOME", "");
    world.settings("");
    assert_eq!(world.ok(&["run", "Hi"]), "Hello");
    assert!(
        world.places().state_dir().starts_with(world.root.join("user"))
            && !world.state_files_with("Hello").is_empty()
    );
}

#[test]
fn a_home_that_cannot_be_used_is_named() {
    let mut world = World::new([]);
    let file = world.write("file", "");
    world.env.set("CODERD_HOME", file.to_str().unwrap());
    assert_has!(
        world.coder(&["run", "Hi"]).exits(5).stderr,
        "the daemon can't use",
        "work/file",
        "set CODERD_HOME"
    );
}

#[test]
fn all_state_is_owner_only() {
    let world = World::doing([shell("cd /; seq 100000")]);
    std::fs::create_dir_all(world.places().state_dir()).unwrap();
    world.results();
    let is_open =
        |path: &std::path::PathBuf| path.metadata().is_ok_and(|it| it.permissions().mode() & 0o077 != 0);
    let files = world.state_files();
    assert!(
        files.len() > 10 && !files.iter().any(is_open),
        "{:?}",
        files.iter().filter(|it| is_open(it)).collect::<Vec<_>>()
    );
}

#[test]
fn a_second_daemon_in_the_foreground_is_refused_and_sigterm_stops_the_first() {
    let world = World::new([]);
    let foreground = || Child::spawn(&mut world.command(world.program("coderd"), &[]));
    let first = foreground();
    first.await_stderr("listening");
    assert_has!(foreground().wait().exits(5).stderr, format!("already (pid {})", first.pid()));
    first.signal(Signal::TERM);
    first.wait().exits(0);
}

#[test]
fn a_stop_suspends_a_turn_and_a_restart_is_invisible_to_its_client() {
    let gate = Gate::default();
    let world = World::on(Api::Chat, Model::by_position([say("In the end").held(&gate)]));
    let await_request = |count| eventually("the model is asked", || world.model.requests().len() == count);
    let run = world.spawn(&["run", "Go"]);
    await_request(1);
    world.ok(&["daemon", "stop"]);
    assert_has!(run.wait().exits(5).stderr, "the daemon was stopped", "coder wait");
    world.coder(&["daemon", "status"]).exits(5);

    let wait = world.spawn(&["wait"]);
    await_request(2);
    world.ok(&["daemon", "restart"]);
    await_request(3);
    gate.open();
    assert_eq!(wait.wait().exits(0).stdout, "In the end\n");
    assert_eq!(data_of(&world.log(), "turn.resumed", "crashed"), [false, false]);
}

#[test]
fn a_newer_client_replaces_an_idle_daemon_and_leaves_a_busy_one() {
    let gate = Gate::default();
    let world = World::new([say("Taking my time").held(&gate)]);
    let (mut rpc, id) = world.session("ask");
    let (old, version) =
        (world.daemon(), rpc.call("daemon/status", json!({}))["version"].as_str().unwrap().to_owned());
    let hello =
        |version: &str| RUNTIME.block_on(world.client().handshake(Program::new("test", version))).unwrap();
    rpc.submit(&id, "Go", json!({}));
    assert_eq!(
        [hello("0.0.1"), hello("999.0.0")],
        [Handshake::Current, Handshake::Outdated(version.clone())]
    );
    gate.open();
    eventually("it is idle", || rpc.call("daemon/status", json!({}))["busySessions"] == 0);
    assert_eq!(hello("999.0.0"), Handshake::Replaced(version));
    assert_eq!(rpc.next("closed")["reason"], "restarting");
    assert!(!process::is_running(old));
    assert_eq!(world.ok(&["wait"]), "Taking my time");
}

#[test]
fn coder_warns_about_a_busy_older_daemon() {
    let world = World::new([]);
    let socket = world.root.join("old.sock");
    let listener = UnixListener::bind(&socket).unwrap();
    let address = world.write(world.places().address_file(), json!({"pid": 0, "socket": socket}).to_string());
    std::thread::spawn(move || {
        let mut client = listener.accept().unwrap().0;
        for request in BufReader::new(client.try_clone().unwrap()).lines().map_while(Result::ok) {
            let request: Value = request.parse().unwrap();
            let mut response = match request["method"].as_str().unwrap() {
                "initialize" => {
                    json!({"result": {"protocolVersion": 1, "server": {"name": "coderd", "version": "0.0.1"}, "capabilities": {}}})
                }
                "daemon/stop" => json!({"error": {"code": 1003, "message": "busy"}}),
                _ => json!({"result": {}}),
            };
            (response["jsonrpc"], response["id"]) = ("2.0".into(), request["id"].clone());
            writeln!(client, "{response}").unwrap();
        }
    });
    assert_has!(
        world.coder(&["approvals"]).exits(0).stderr,
        "version 0.0.1 and busy",
        "coder daemon restart"
    );
    std::fs::remove_file(address).unwrap();
}

#[test]
fn a_store_from_a_newer_version_is_refused_and_left_alone() {
    let world = World::new([say("Kept")]);
    world.ok(&["run", "Hi"]);
    world.ok(&["daemon", "stop"]);
    let store = rusqlite::Connection::open(world.places().state_dir().join("store.db")).unwrap();
    let format: u32 = store.pragma_query_value(None, "user_version", |row| row.get(0)).unwrap();
    store.pragma_update(None, "user_version", 999).unwrap();
    assert_has!(
        world.coder(&["run", "Hi"]).exits(5).stderr,
        "format 999, from a newer coderd",
        "Upgrade coderd"
    );
    store.pragma_update(None, "user_version", format).unwrap();
    assert_eq!(world.ok(&["wait"]), "Kept");
}

#[test]
fn install_writes_a_service_for_this_home_with_no_key_in_it() {
    let world = World::new([]);
    let path = world.ok(&["daemon", "install"]);
    assert!(path.starts_with(world.env.get("HOME").unwrap()));
    assert_has!(
        world.read(&path),
        world.program("coderd").canonicalize().unwrap().display().to_string(),
        "--service",
        world.env.get("CODERD_HOME").unwrap()
    );
    assert!(!world.read(&path).contains(Model::KEY));
}

#[test]
fn a_service_takes_over_from_a_daemon_that_dies_and_resumes_with_its_own_key() {
    let gate = Gate::default();
    let world = World::on(Api::Messages, Model::by_position([say("Unattended").held(&gate)]));
    let service = || Child::spawn(&mut world.command(world.program("coderd"), &["--service"]));
    let id = world.ok(&["run", "--detach", "Go"]);
    let standby = service();
    standby.await_stderr("standing by");
    world.kill_daemon();
    gate.open();
    standby.await_stderr("turn ended");
    assert_eq!((world.daemon(), world.ok(&["wait", &id])), (standby.pid(), "Unattended".into()));
    world.ok(&["daemon", "restart"]);
    standby.wait().exits(75);

    let standby = service();
    standby.await_stderr("standing by");
    world.ok(&["daemon", "stop"]);
    standby.wait().exits(0);
}

#[test]
fn a_daemon_whose_socket_or_address_was_deleted_makes_them_again() {
    let world = World::new([]);
    world.ok(&["daemon", "start"]);
    let (pid, socket) = (world.daemon(), world.places().address().unwrap().socket);
    for lost in [socket.clone().into(), world.places().address_file()] {
        std::fs::remove_file(lost).unwrap();
        assert_has!(world.ok(&["daemon", "status"]), format!("pid {pid}"));
    }
    for lost in [socket.clone().into(), world.places().address_file(), world.places().lock_file()] {
        std::fs::remove_file(lost).unwrap();
    }
    world.ok(&["sessions", "list"]);
    assert_eq!(world.daemon(), pid);
    std::fs::remove_file(socket).unwrap();
    world.ok(&["daemon", "stop"]);
    eventually("it has gone", || !process::is_alive(pid));
}

#[test]
fn a_frozen_daemon_is_reported_with_its_pid() {
    let world = World::new([]);
    world.ok(&["daemon", "start"]);
    let pid = world.daemon();
    process::signal(pid, process::Signal::STOP);
    let asked = [&["doctor"][..], &["daemon", "stop"], &["run", "Go"]].map(|command| world.spawn(command));
    let answers = asked.map(Child::wait);
    process::signal(pid, process::Signal::CONT);
    for answer in answers {
        let answer = answer.exits(1);
        assert_has!(answer.stdout + &answer.stderr, format!("pid {pid}, but does not answer"));
    }
}
