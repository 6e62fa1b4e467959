//! Real Chromium.

use coderd_proto_tests::*;
use serde_json::{Value, json};

const SERVER: &str = r#"
import http.server
FORM = b"""<!doctype html><title>Order</title><form method=post>
<label>Name <input name=name value=old></label><label>Size <select name=size><option>S<option value=l>Large</select></label>
<label><input type=checkbox name=gift onclick="confirm('Sure?')"> Gift</label><button>Send</button></form>
<script>console.error('oops', 1); setTimeout(() => document.body.append('Ready now'), 500)</script>"""
class Handler(http.server.BaseHTTPRequestHandler):
    def reply(self, body):
        self.send_response(200); self.send_header("content-type", "text/html"); self.end_headers(); self.wfile.write(body)
    def do_GET(self): self.reply(FORM)
    def do_POST(self):
        open("order", "wb").write(self.rfile.read(int(self.headers["content-length"])))
        self.reply(b"<h1>Thanks</h1>")
http.server.ThreadingHTTPServer(("127.0.0.1", 8123), Handler).serve_forever()
"#;

/// A model that makes these calls of the browser. It looks each `ref` up, by its line, in the latest snapshot that has one.
fn browsing(first: Option<Reply>, calls: Vec<Value>) -> Model {
    Model::answering(move |request| {
        let Some(nth) = request.replies().checked_sub(usize::from(first.is_some())) else {
            return first.clone();
        };
        let Some(mut arguments) = calls.get(nth).cloned() else { return Some(say("Done.")) };
        let (results, wanted) = (request.results(), arguments["ref"].as_str().unwrap_or("\0").to_owned());
        if let Some(line) = results.iter().rev().flat_map(|it| it.lines()).find(|it| it.contains(&wanted)) {
            arguments["ref"] = line.rsplit(' ').next().into();
        }
        Some(call("browser", arguments))
    })
}

fn browsers(world: &World) -> usize {
    process::all()
        .iter()
        .filter(|it| it.command.contains(&format!("--user-data-dir={}", world.root.display())))
        .count()
}

#[test]
fn chromium_fills_in_a_form_that_is_served_from_inside_the_sandbox() {
    let serve = call("shell", json!({"command": "python3 server.py", "background": true}));
    let world = super::sandboxed(browsing(
        Some(serve),
        vec![
            json!({"action": "navigate", "url": "localhost:8123"}),
            json!({"action": "wait", "text": "Ready now"}),
            json!({"action": "type", "ref": "textbox \"Name\"", "text": "Zoë '); //"}),
            json!({"action": "select", "ref": "combobox \"Size\"", "text": "Huge"}),
            json!({"action": "select", "ref": "combobox \"Size\"", "text": "Large"}),
            json!({"action": "click", "ref": "checkbox \"Gift\""}),
            json!({"action": "console"}),
            json!({"action": "evaluate", "script": "Promise.resolve({n: document.forms.length})"}),
            json!({"action": "screenshot"}),
            json!({"action": "click", "ref": "button \"Send\""}),
            json!({"action": "click", "ref": "button \"Send\""}),
            json!({"action": "content"}),
            json!({"action": "close"}),
        ],
    ));
    world.write("server.py", SERVER);
    let results = world.results_in("auto");
    assert_eq!(world.read("order"), "name=Zo%EB+%27%29%3B+%2F%2F&size=l&gift=on", "{results:#?}");
    assert_has!(results[1], "Order (http://localhost:8123/)");
    assert_has!(
        results[2..].join("|"),
        "Ready now",
        "Its options are: S, Large",
        "[checked]",
        "Accepted a dialog: Sure?",
        "|oops 1|",
        r#"{"n":1}"#,
        "is not on this page",
        "|# Thanks|"
    );
    assert_eq!(world.model.last().pictures(), 1);
    // Nothing but the form was asked for, and the machine's own port was never open.
    assert!(
        data_of(&world.log(), "access.decided", "access").is_empty()
            && !types(&world.log()).contains(&"approval.requested")
    );
    eventually("the browser has gone", || browsers(&world) == 0);
}

#[test]
fn it_reaches_only_the_hosts_that_are_listed_and_goes_when_the_daemon_does() {
    let inner = Site::start();
    let page = format!(
        "<h1>Hello</h1><img src=http://ads.test/a><img src={}/b><a href=/next target=_blank>Next</a>",
        inner.url()
    );
    let web = Site::answering(move |visit| {
        respond(
            "200 OK\ncontent-type: text/html",
            if visit.line.ends_with("next") { "Second tab" } else { &page },
        )
    });
    let go = |url: &str| json!({"action": "navigate", "url": url});
    let calls = vec![
        go("http://web.test/"),
        json!({"action": "click", "ref": "link \"Next\""}),
        go("http://ads.test/"),
        go("file:///etc/passwd"),
        go(&inner.url()),
    ];
    let mut world = super::sandboxed(browsing(None, calls));
    world.env.set("http_proxy", web.url());
    world.settings("browser.hosts = ['web.test', '127.0.0.1']");
    let results = world.results_in("full");
    assert_has!(
        results[0],
        "heading \"Hello\"",
        "blocked ads.test:80: it is not in browser.hosts",
        format!("blocked 127.0.0.1:{}", inner.port)
    );
    assert_has!(results[1..].join("|"), "Second tab", "ads.test is not in the user's list", "not an http");
    assert!(results[4].starts_with("Policy blocked 127.0.0.1"), "{}", results[4]);
    assert!(
        inner.visits().is_empty() && web.visits().iter().all(|it| it.starts_with("GET http://web.test/")),
        "{:?}",
        web.visits()
    );
    assert!(browsers(&world) > 0);
    world.kill_daemon();
    eventually("the browser has gone", || browsers(&world) == 0);
}
