//! The HTTP gateway. Its page is among the counterparts.

use std::io::{Read, Write};
use std::net::TcpStream;

use coderd_proto_tests::*;
use serde_json::{Value, json};

const STATUS: &str = r#"{"jsonrpc":"2.0","id":1,"method":"daemon/status"}"#;

struct Gateway {
    address: String,
    bearer: String,
    ticket: String,
}

fn open(world: &World, flags: &[&str]) -> Gateway {
    let it = world.coder(&[&["web", "--json"], flags].concat()).exits(0).json();
    let [url, token, ticket] = ["url", "token", "ticket"].map(|key| it[key].as_str().unwrap());
    let [bearer, ticket] = [token, ticket].map(|it| format!("authorization: Bearer {it}"));
    Gateway { address: url.replace("http://", ""), bearer, ticket }
}

impl Gateway {
    /// The whole response.
    fn send(&self, line: &str, headers: &[&str], body: &str) -> String {
        let host =
            headers.iter().all(|it| !it.starts_with("host")).then(|| format!("host: {}\r\n", self.address));
        let head =
            host.unwrap_or_default() + &headers.iter().map(|it| format!("{it}\r\n")).collect::<String>();
        let (mut stream, mut response) = (TcpStream::connect(&self.address).unwrap(), String::new());
        let _ = stream.write_all(
            format!(
                "{line} HTTP/1.1\r\n{head}connection: close\r\ncontent-length: {}\r\n\r\n{body}",
                body.len()
            )
            .as_bytes(),
        );
        let _ = stream.read_to_string(&mut response);
        response
    }

    fn status(&self, headers: &[&str]) -> String {
        self.send("POST /rpc", headers, STATUS).split(' ').nth(1).unwrap().to_owned()
    }

    fn call(&self, method: &str, params: Value) -> Value {
        let request = json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params});
        serde_json::from_str(
            self.send("POST /rpc", &[&self.bearer], &request.to_string()).split_once("\r\n\r\n").unwrap().1,
        )
        .unwrap()
    }
}

#[test]
fn only_the_token_from_its_own_site_gets_through() {
    let world = World::new([]);
    world.settings("gateway.allowed_hosts = ['phone.example']");
    let it = open(&world, &[]);
    let own = format!("origin: http://{}", it.address);
    for (headers, status) in [
        (&[&*it.bearer, &own][..], "200"),
        (&[&it.bearer, "host: phone.example", "origin: https://phone.example"], "200"),
        (&[&it.bearer, "host: localhost:9"], "200"),
        (&[], "401"),
        (&["authorization: Bearer "], "401"),
        (&[&it.ticket], "401"),
        (&[&it.bearer, "host: rebound.example"], "403"),
        (&[&it.bearer, "origin: http://127.0.0.1:9"], "403"),
        (&[&it.bearer, "origin: null"], "403"),
    ] {
        assert_eq!(it.status(headers), status, "{headers:?}");
    }
    let upgrade =
        ["upgrade: websocket", "connection: upgrade", "sec-websocket-protocol: coderd, bearer.wrong"];
    assert_has!(it.send("GET /rpc", &upgrade, ""), "401", "`coder web` gives the current one");
    assert_has!(it.send("GET /", &[], ""), "200 OK", "frame-ancestors 'none'");
    let token = it.bearer.rsplit(' ').next().unwrap();
    assert_eq!([0, 1].map(|_| it.send("POST /login", &[&it.ticket], "").contains(token)), [true, false]);
    assert_eq!(world.state_files_with(token), [world.places().state_dir().join("gateway.json")]);
}

#[test]
fn it_has_the_same_methods_and_the_same_limits() {
    let world = World::doing([]);
    let it = open(&world, &[]);
    let id = it.call("session/create", json!({"cwd": world.work, "env": world.env}))["result"]["sessionId"]
        .clone();
    it.call("turn/submit", json!({"sessionId": id, "input": [{"type": "text", "text": "Go"}]}));
    assert_eq!(world.ok(&["wait"]), "Done.");
    assert_has!(it.call("session/attach", json!({"sessionId": id})), "needs a WebSocket");
    assert_has!(it.send("POST /rpc", &[&it.bearer], "{"), "-32700");
    assert!(!it.send("POST /rpc", &[&it.bearer], &(" ".repeat(17 << 20) + STATUS)).contains("socket"));
    assert_eq!(it.status(&[&it.bearer]), "200");
}

#[test]
fn it_is_off_until_asked_for_and_then_on_until_stopped() {
    let world = World::new([]);
    world.ok(&["daemon", "start"]);
    assert!(!world.places().state_dir().join("gateway.json").exists());
    let first = open(&world, &[]);
    world.kill_daemon();
    world.ok(&["daemon", "start"]);
    eventually("it listens again", || TcpStream::connect(&first.address).is_ok());
    assert_eq!(first.status(&[&first.bearer]), "200");
    let second = open(&world, &["--new-token"]);
    assert_eq!([&first, &second].map(|it| second.status(&[&it.bearer])), ["401", "200"]);
    world.ok(&["web", "--stop"]);
    assert!(world.state_files_with(second.bearer.rsplit(' ').next().unwrap()).is_empty());
    let taken = Site::start();
    world.settings(&format!("gateway.port = {}", taken.port));
    assert_has!(world.coder(&["web"]).exits(5).stderr, "can't open on port", "gateway.port");
}
