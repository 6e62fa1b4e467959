//! The deferred tools with real programs, in the real sandbox.

mod browser;
mod languages;

use coderd_proto_tests::*;
use serde_json::{Value, json};

fn sandboxed(model: Model) -> World {
    let world = World::on(Api::Chat, model);
    world.settings("sandbox.kind = 'bubblewrap'");
    world
}

#[test]
fn git_works_around_hidden_files_when_python_runs_it() {
    let code = "import os; os.system('git add -A && git commit -qm Work; git switch other')";
    let world = sandboxed(Model::in_order([call("python", json!({"code": code})), say("Done.")]));
    sandboxes::sh(
        &world,
        "git init -qb main; git config user.name T; git config user.email t@example.test
        echo A_KEY=first-value > prod.env; git add .; git commit -qm First
        git switch -qc other; echo B_KEY=their-value >> prod.env; git commit -qam Theirs; git switch -q main
        echo C_KEY=the-users-own > .env; touch work",
    );
    world.ok(&["run", "--mode", "auto", "--no-verify", "Go"]);
    assert_has!(world.last_results()[0], "would replace prod.env");
    let left = sandboxes::sh(&world, "git branch --show-current; git show --format= --name-only");
    assert_eq!(left, "main\nwork\n");
}

#[test]
fn python_keeps_its_state_through_errors_timeouts_and_turns() {
    let python = |code: &str| call("python", json!({"code": code}));
    let world = sandboxed(Model::in_order([
        python("import os\nx = 20\nprint('a', end='')\nx + 1"),
        python("def f():\n    return 1 / 0\nf()"),
        call("python", json!({"code": "while True: x = 40", "timeout": 1})),
        python("input()"),
        say("Later."),
        python("open('made', 'w').write(str(x + 2)); print('y' * 100_000); open('/usr/no', 'w')"),
        python("os._exit(1)"),
        python("x"),
        say("Done."),
    ]));
    world.ok(&["run", "--mode", "auto", "Go"]);
    world.ok(&["run", "--mode", "auto", "--continue", "Go on"]);
    let results = world.last_results();
    assert_eq!(results[0], "a21\n[This is a new interpreter.]");
    assert!(results[1].contains("return 1 / 0") && !results[1].contains("<string>"), "{}", results[1]);
    assert_has!(
        results[2..].join("|"),
        "KeyboardInterrupt\n[Timed out after 1 s.]",
        "EOFError",
        "bytes cut",
        "Read-only file system",
        "variables are gone",
        "NameError"
    );
    assert_eq!(world.read("made"), "42");
    world.ok(&["undo"]);
    assert!(!world.work.join("made").exists());
    let interpreters = || {
        process::all()
            .iter()
            .filter(|it| {
                it.command.contains("The interpreter behind")
                    && world.read(format!("/proc/{}/environ", it.pid)).contains(world.root.to_str().unwrap())
            })
            .count()
    };
    assert_eq!(interpreters(), 1);
    world.kill_daemon();
    eventually("the interpreter has gone", || interpreters() == 0);
}

#[test]
fn each_toolchain_is_detected_and_its_failures_come_first() {
    let noise = |line: &str| line.repeat(40);
    let projects: [(&str, Vec<(&str, String)>, &str); 6] = [
        (
            "npm test",
            vec![
                ("package.json", r#"{"scripts": {"test": "node --test"}}"#.into()),
                (
                    "a.test.js",
                    format!(
                        "const t = require('node:test');\n{}t('sums', () => {{ throw Error('wrong') }})",
                        noise("t('fine', () => {});\n")
                    ),
                ),
            ],
            "sums",
        ),
        (
            "python3 -m unittest",
            vec![
                ("setup.py", String::new()),
                (
                    "test_a.py",
                    format!(
                        "import unittest\n{}class T(unittest.TestCase):\n  def test_sums(s): s.fail()",
                        noise("print('chatter ' * 5)\n")
                    ),
                ),
            ],
            "FAIL: test_sums",
        ),
        (
            "python3 -m pytest",
            vec![
                ("setup.py", String::new()),
                (
                    "tests/test_a.py",
                    format!("def test_sums():\n{}  assert 1 == 2", noise("  print('chatter')\n")),
                ),
            ],
            "test_sums",
        ),
        (
            "uv run python -m unittest",
            vec![
                ("uv.lock", "version = 1\nrequires-python = '>=3'".into()),
                ("pyproject.toml", "[project]\nname = 'p'\nversion = '1'\nrequires-python = '>=3'".into()),
                ("test_a.py", noise("print('chatter ' * 5)\n") + "1 / 0"),
            ],
            "ERROR: test_a",
        ),
        (
            "go test ./...",
            vec![
                ("go.mod", "module m".into()),
                (
                    "a_test.go",
                    format!(
                        "package m\nimport \"testing\"\nfunc TestSums(t *testing.T) {{\n{}t.Fail() }}",
                        noise("println(\"chatter\")\n")
                    ),
                ),
            ],
            "--- FAIL: TestSums",
        ),
        (
            "make check",
            vec![("Makefile", format!("check:\n{}\tfalse\n", noise("\techo chatter\n")))],
            "make: ***",
        ),
    ];
    for (command, files, failure) in projects {
        let world = sandboxed(Model::in_order([call("project", json!({"action": "test"})), say("Done.")]));
        for (path, text) in files.iter() {
            world.write(path, text);
        }
        let result = world.results_in("auto").remove(0);
        assert_has!(result, "Whole output:");
        assert_has!(
            result.split("Whole output:").next().unwrap(),
            format!("Ran: {command}\nFailures:"),
            failure
        );
        assert_eq!(data_of(&world.log(), "tool.started", "isCheck")[0], true, "{command}");
    }
}

#[test]
fn packages_are_added_listed_and_removed_and_code_is_formatted_and_linted() {
    let project = |toolchain, action, arguments: Value| {
        call("project", json!({"action": action, "args": arguments, "toolchain": toolchain}))
    };
    let world = sandboxed(Model::in_order([
        project("cargo", "add", json!(["--offline", "--path", "dep"])),
        project("cargo", "list", json!(["--offline"])),
        project("cargo", "remove", json!(["--offline", "dep"])),
        project("cargo", "format", json!([])),
        project("cargo", "lint", json!(["--offline"])),
        project("npm", "add", json!(["--offline", "./dep"])),
        project("npm", "list", json!([])),
        project("npm", "remove", json!(["--offline", "dep"])),
        say("Done."),
    ]))
    .with_rust();
    for (folder, name) in [(".", "own"), ("dep", "dep")] {
        world.write(
            format!("{folder}/Cargo.toml"),
            format!("[package]\nname = '{name}'\nversion = '1.2.3'\nedition = '2021'\n"),
        );
        world.write(format!("{folder}/package.json"), json!({"name": name, "version": "1.2.3"}).to_string());
        world.write(format!("{folder}/src/lib.rs"), "pub fn f()->u8{return 1;}");
    }
    world.write(".gitignore", "target\nnode_modules");
    assert_has!(world.results_in("auto").join("|"), "dep v1.2.3", "unneeded `return`", "dep@1.2.3");
    assert_has!(world.read("src/lib.rs"), "pub fn f() -> u8 {");
    assert!(!world.read("Cargo.toml").contains("dep =") && !world.read("package.json").contains("file:dep"));
}

/// The model comes from Hugging Face, as it would for a user.
#[test]
fn the_model_on_the_machine_finds_what_shares_no_word_with_the_question() {
    let world = World::new([]).with_hub();
    world.settings("search.embeddings = 'local'");
    for (path, text) in [
        ("a.md", "Puppies need walks and a kennel."),
        ("b.md", "Invoices are paid monthly."),
        ("c.md", "Compile with optimisations."),
    ] {
        world.write(path, text);
    }
    assert_has!(world.ok(&["index"]), "3 embedded");
    for (query, path) in [("dog care", "a.md"), ("billing", "b.md")] {
        assert!(
            world.ok(&["search", query]).starts_with(path)
                && world.ok(&["search", "--words", query]).is_empty(),
            "{query}"
        );
    }
}
