//! The search index. These run on SQLite, and among the counterparts on PostgreSQL.

use coderd_proto_tests::*;
use serde_json::{Value, json};

use super::{stored, using};

/// OpenAI's embeddings API, for a model that knows three topics.
pub(crate) fn embedder() -> Site {
    Site::answering(|visit| {
        let topics = [["retry", "again"], ["invoice", "bill"], ["chromium", "homepage"]];
        let vector = |text: &Value| {
            topics
                .map(|words| u8::from(words.iter().any(|it| text.to_string().to_lowercase().contains(it))))
                .into_iter()
                .map(f32::from)
                .chain([0.1])
                .collect::<Vec<_>>()
        };
        let data: Vec<_> = visit.json()["input"]
            .as_array()
            .unwrap()
            .iter()
            .enumerate()
            .rev()
            .map(|(index, it)| json!({"index": index, "embedding": vector(it)}))
            .collect();
        respond("200 OK\ncontent-type: application/json", json!({"object": "list", "data": data}).to_string())
    })
}

fn found(world: &World, words: &[&str]) -> Vec<String> {
    let lines = world.ok(&[&["search"], words].concat());
    lines.lines().step_by(2).map(str::to_owned).collect()
}

fn project(world: &World) {
    world.write(
        "src/net.rs",
        format!(
            "/// Backs off.\nfn retryRequest() {{\n{}}}\n\nfn parse_header() {{\n{0}}}\n",
            "    step();\n".repeat(80)
        ),
    );
    world.write("billing.py", "def send_invoice():\n    pass\n");
}

#[test]
fn the_index_follows_the_files_and_leaves_out_what_it_must() {
    let world = stored(using("search", [json!({"query": "where are requests retried?", "limit": 1})]));
    project(&world);
    let token = format!("ghp_{}", "a1B2".repeat(9));
    world.write("deploy.sh", format!("TOKEN={token} # zebra"));
    for path in ["ignored/a", ".env", "key.pem", "denied/b", "Cargo.lock"] {
        world.write(path, "zebra unicorn");
    }
    world.write(".gitignore", "ignored");
    world.settings("sandbox.deny_read = ['denied']");
    assert_eq!(world.ok(&["index"]), "4 files, 5 passages, searched by words. 4 files changed.");
    assert_eq!(found(&world, &["zebra"]), ["deploy.sh:1-1  "]);
    assert!(world.state_files_with("unicorn").is_empty());
    assert!(world.state_files_with(&token).is_empty());
    assert_eq!(found(&world, &["parsing", "headers"]), ["src/net.rs:85-166  parse_header"]);
    assert!(world.results_in("plan")[0].starts_with("src/net.rs:1-83 retryRequest\n/// Backs off."));
    assert_has!(world.ok(&["index"]), "0 files changed");
    std::fs::rename(world.work.join("billing.py"), world.work.join("src/pay.py")).unwrap();
    assert_eq!(found(&world, &["invoice\" OR (", "--path", "src"]), ["src/pay.py:1-2  send_invoice"]);
    assert!(found(&world, &["invoice", "--path", "sr"]).is_empty());
    assert_has!(world.coder(&["search", "?*"]).exits(2).stderr, "no word");
}

#[test]
fn a_value_that_becomes_secret_leaves_the_index() {
    let world = stored(World::new([]));
    world.write("deploy.sh", "login --with quokkawombat # zebra");
    world.write("other.sh", "true");
    assert_eq!(found(&world, &["quokkawombat"]), ["deploy.sh:1-1  "]);
    world.write(".env", "DB_PASSWORD=quokkawombat\n");
    assert_has!(world.ok(&["search", "zebra"]), "login --with [secret:");
    assert!(found(&world, &["quokkawombat"]).is_empty());
    assert_eq!(world.state_files_with("quokkawombat"), [] as [std::path::PathBuf; 0]);
    assert_has!(world.ok(&["index"]), "0 files changed");
}

#[test]
fn documents_are_added_and_a_corrupt_pdf_is_named() {
    let world =
        stored(using("read", ["docs/manual.pdf", "docs/broken.pdf"].map(|path| json!({"path": path}))));
    let manual = pdf(&["Welcome aboard", "Bleed the radiator"]);
    world.write("docs/broken.pdf", &manual[..200]);
    world.write("docs/manual.pdf", manual);
    let notes = world.write_in_home("notes.md", b"# Heating\r\n\r\nThe boiler's caf\xe9.\r\n");
    assert!(found(&world, &["radiator"]).is_empty());
    let added = world.coder(&["index", "--add", "docs", "--add", notes.to_str().unwrap()]).exits(0);
    assert_has!(added.stderr, "broken.pdf was left out: it is not a readable PDF");
    assert_eq!(found(&world, &["radiator"]), ["docs/manual.pdf:1-4  Page 1, Page 2"]);
    assert_eq!(found(&world, &["cafe"]), [format!("{}:1-3  Heating", notes.display())]);
    assert_has!(world.results().join("|"), "4\tBleed the radiator", "Can't read docs/broken.pdf");
    world.ok(&["index", "--remove", "docs"]);
    assert!(found(&world, &["radiator"]).is_empty());
    assert_has!(world.coder(&["index", "--add", "nowhere"]).stderr, "there is no file or folder");
}

#[test]
fn with_embeddings_meaning_is_found_and_a_passage_is_embedded_once() {
    let (world, site) = (stored(using("find_tools", [json!({"query": "homepage"})])), embedder());
    project(&world);
    let settings = |url: &str| {
        world.settings(&format!(
            "search.embeddings = 'own:m'\nproviders.own = {{ api = 'chat', base_url = '{url}/v1' }}"
        ))
    };
    settings(&site.url());
    assert_has!(world.ok(&["index"]), "3 embedded");
    assert_eq!(site.visits(), ["POST /v1/embeddings"]);
    assert!(!site.requests()[0].head.contains(&Model::KEY.to_lowercase()));
    assert_eq!(found(&world, &["try", "again", "-n", "1"]), ["src/net.rs:1-83  retryRequest"]);
    assert!(found(&world, &["try", "again", "--words"]).is_empty());
    world.write("src/net.rs", world.read("src/net.rs").replace("parse_header", "parse_bill"));
    world.ok(&["index"]);
    assert_eq!(site.requests().last().unwrap().json()["input"].as_array().unwrap().len(), 1);
    assert!(world.results()[0].starts_with("browser:"));

    settings(
        &Site::answering(|_| respond("404 Not Found", r#"{"error":{"message":"no such model"}}"#)).url(),
    );
    let degraded = world.coder(&["search", "invoice"]).exits(0);
    assert!(
        degraded.stdout.starts_with("billing.py") && degraded.stderr.contains("only words were searched"),
        "{}",
        degraded.stderr
    );
}

#[test]
fn a_call_of_an_unknown_skill_reaches_the_embedder_only_once_it_is_allowed() {
    let script = [call("skill", json!({"name": "nope"})), say("Done.")];
    let world = World::on(Api::Chat, Model::by_position(script));
    let site = embedder();
    let url = site.url();
    let settings =
        format!("search.embeddings = 'own:m'\nproviders.own = {{ api = 'chat', base_url = '{url}/v1' }}");
    world.settings(&format!("{settings}\npermissions.ask = ['tool(skill)']"));
    let results = world.results_in("edit");
    assert_has!(results[0], "needs approval");
    assert!(site.visits().is_empty(), "{:?}", site.visits());

    world.settings(&settings);
    assert_has!(world.results_in("edit")[0], "There is no skill `nope`");
    assert!(!site.visits().is_empty());
}

#[test]
fn the_ui_searches_and_mentions_a_result() {
    let world = stored(World::new([]));
    project(&world);
    let ui = world.ui(&[]);
    ui.enter("/search invoices");
    ui.sees("billing.py:1-2");
    ui.press("\r");
    ui.sees("Mention this file");
    ui.press("\r");
    ui.sees("@billing.py");
}

#[test]
fn a_search_of_a_large_tree_finds_each_kind_of_change() {
    let world = stored(World::new([]));
    for nth in 0..2100 {
        world.write(format!("bulk{}/{nth}.txt", nth / 100), "");
    }
    world.git(&["init", "-q"]);
    world.write("src/a.txt", "zebra");
    let zebras = || {
        let passages = world.coder(&["search", "--json", "zebra"]).json()["passages"].take();
        let path = |it: &Value| it["path"].as_str().unwrap().split("/work/").last().unwrap().to_owned();
        let mut paths: Vec<_> = passages.as_array().unwrap().iter().map(path).collect();
        paths.sort();
        paths.join(" ")
    };
    world.ok(&["index"]);
    for (change, expected) in [
        ("true", "src/a.txt"),
        (
            "echo zebra > src.txt; mkdir -p new/deep; echo zebra > new/deep/b.txt",
            "new/deep/b.txt src.txt src/a.txt",
        ),
        ("mv src lib; echo horse > new/deep/b.txt", "lib/a.txt src.txt"),
        ("echo zebra > lib/c.txt; rm src.txt", "lib/a.txt lib/c.txt"),
        ("echo c.txt > lib/.gitignore", "lib/a.txt"),
        ("mkdir -p .git/info; echo a.txt > .git/info/exclude; rm lib/.gitignore", "lib/c.txt"),
        ("ln bulk0/0.txt ../twin; echo zebra > ../twin", "bulk0/0.txt lib/c.txt"),
        ("echo horse > ../twin", "lib/c.txt"),
        ("rm -r lib; echo zebra > lib", "lib"),
        // A team's index is in its database.
        ("grep -q database_url $CODERD_HOME/config.toml || rm -r $CODERD_HOME/*/index", "lib"),
    ] {
        sandboxes::sh(&world, change);
        assert_eq!(zebras(), expected, "{change}");
    }
    world.settings("sandbox.deny_read = ['lib']");
    assert_eq!(zebras(), "");
    world.settings("");
    assert_eq!(zebras(), "lib");
}
