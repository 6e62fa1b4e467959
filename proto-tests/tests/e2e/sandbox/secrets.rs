//! What commands are not given, and how they come to be.

use super::*;

/// A world whose workspace is `~/project`, as most are.
fn at_home(case: Case, replies: impl IntoIterator<Item = Reply>) -> World {
    let mut world = case.world(Model::by_position(replies.into_iter().chain([say("Done.")])));
    world.work = world.write_in_home("project/README", "").with_file_name("").components().collect();
    world
}

#[test]
fn the_home_is_hidden_but_for_toolchains_git_settings_dependencies_and_what_is_allowed() {
    const OPEN: &str =
        "tools/jdk/lib/f .rustup/f .local/share/uv/python/f .cache/ms-playwright/f shared/src.rs notes/f";
    const CLOSED: &str =
        "other/.env other/main.rs .zshrc .bash_history .local/share/fish/f .local/f bin-notes shared/.env";
    for case in cases() {
        let mut world = at_home(
            case,
            [shell(&blind(&format!("cd; cat {OPEN} {CLOSED}; tool; own; git config user.name")))],
        );
        for (paths, text) in [(OPEN, "open\n"), (CLOSED, "CLOSED\n")] {
            for path in paths.split(' ') {
                world.write_in_home(path, text);
            }
        }
        world.write("Cargo.toml", "[dependencies]\nshared = { path = '../shared' }\n");
        world.write_in_home("shared/Cargo.toml", "");
        world.write_in_home("tools/jdk/bin/tool", "#!/bin/sh\necho tool ran\n");
        world.write_in_home(".local/bin/own", "#!/bin/sh\necho own ran\n");
        sh(&world, "chmod +x ~/tools/jdk/bin/tool ~/.local/bin/own");
        world.env.set(
            "PATH",
            format!("{0}/user/tools/jdk/bin:{0}/user/.local/bin:/usr/bin:/bin", world.root.display()),
        );
        case.configure(&world, "sandbox.allow_read = ['~/notes']");
        let result = &succeed(&world)[0];
        assert_has!(result, "tool ran\nown ran\nT\n");
        assert_eq!((result.matches("open\n").count(), result.contains("CLOSED")), (6, false), "{result}");
    }
}

#[test]
fn the_model_is_told_which_hidden_path_failed_and_can_ask_for_it() {
    for case in kinds() {
        let command = "sh build.sh";
        let world = at_home(
            case,
            [shell(command), call("shell", json!({"command": command, "read": ["~/data/rows.csv"]}))],
        );
        world.write("build.sh", "cat ~/data/rows.csv\n");
        let rows = world.write_in_home("data/rows.csv", "1,2\n");
        world.ok(&["run", "--detach", "--mode", "auto", "Go"]);
        assert_has!(answer(&world, &["approve"])["accesses"], "data/rows.csv");
        world.ok(&["wait"]);
        let results = world.last_results();
        assert_has!(results[0], format!("add \"read\":[{rows:?}]"));
        assert_eq!(results[1], "1,2\n");
    }
}

#[test]
fn a_toolchains_own_files_are_read_without_asking() {
    let path = "~/.rustup/toolchains/stable/lib/std.rs";
    for case in kinds() {
        let world =
            at_home(case, [call("read", json!({"path": path})), shell(&format!("grep -c fn {path}"))]);
        world.write_in_home(path.trim_start_matches("~/"), "fn swap() {}\n");
        assert_has!(succeed(&world).concat(), "fn swap", "1\n");
    }
}

#[test]
fn a_secret_variable_is_withheld_until_it_is_granted_and_a_grant_for_the_workspace_lasts() {
    for case in kinds() {
        let asks = call("shell", json!({"command": "sh test.sh", "env": ["DATABASE_URL", "DB_PW"]}));
        let mut world = at_home(case, [shell("sh test.sh"), asks]);
        world.write("test.sh", "echo \"${DATABASE_URL:?} ${#DB_PW} ${GITHUB_TOKEN-none}\"\n");
        world.env.set("DATABASE_URL", "postgres://app:correct-horse@localhost/db");
        world.env.set("DB_PW", "hunter2");
        world.env.set("GITHUB_TOKEN", "a-long-and-private-value");
        world.ok(&["run", "--detach", "--mode", "auto", "Go"]);
        let approval = answer(&world, &["approve", "--scope", "always"]);
        assert_has!(approval["subjects"], "env(DATABASE_URL)", "env(DB_PW)");
        world.ok(&["wait"]);
        assert_has!(world.model.last().system(), "DATABASE_URL, DB_PW, GITHUB_TOKEN");
        assert_has!(world.last_results()[0], r#"add "env":["DATABASE_URL"]"#);
        assert_has!(world.last_results()[1], " 7 none");
        assert_has!(succeed(&world)[0], " 7 none");
        assert!(!world.model.last().raw.contains("correct-horse"));
        for value in ["correct-horse", "hunter2", "private-value"] {
            assert!(world.state_files_with(value).is_empty(), "{value}");
        }
    }
}

#[test]
fn the_credential_files_that_people_have_reach_neither_a_command_nor_a_search() {
    let files = [
        (".envrc", "export API_TOKEN=@"),
        (".npmrc", "//registry.test/:_authToken=@"),
        (".dev.vars", "STRIPE_SECRET=@"),
        ("infra/terraform.tfstate", r#"{"password": "@"}"#),
        ("infra/prod.tfvars", r#"db_password = "@""#),
        ("credentials.json", r#"{"client_secret": "@"}"#),
    ];
    for case in kinds().filter(|case| case.is_bubblewrap()) {
        let world = at_home(
            case,
            [shell(&blind("grep -rh . . | tr a-z A-Z")), call("grep", json!({"pattern": "planted"}))],
        );
        for (nth, (path, text)) in files.iter().enumerate() {
            world.write(path, text.replace('@', &format!("planted-value-{nth}")));
        }
        world.write("notes", "planted here\n");
        let results = succeed(&world).concat().to_lowercase();
        assert!(
            results.matches("planted here").count() == 2 && !results.contains("planted-value"),
            "{results}"
        );
    }
}

#[test]
fn a_worktree_does_not_reach_the_credentials_of_the_main_checkout() {
    for case in kinds() {
        let world = case
            .running(&[&blind("cat $MAIN_DIR/.env $MAIN_DIR/master.key | tr a-z A-Z; git log --format=%s")]);
        let mut world = world;
        world.env.set("MAIN_DIR", world.work.to_str().unwrap().to_owned());
        sh(
            &world,
            "git init -q; printf '.env\\n*.key' > .gitignore; git add .; git commit -qm First; echo A=closed | tee .env > master.key",
        );
        world.ok(&["run", "--worktree", "--mode", "auto", "Go"]);
        let result = &world.last_results()[0];
        assert!(result.contains("First") && !result.contains("CLOSED"), "{result}");
    }
}

#[test]
fn a_key_that_was_committed_before_is_a_fixture_and_no_command_widens_its_own_view() {
    for case in kinds().filter(|case| case.is_bubblewrap()) {
        let widen =
            "git add -f real.key; git commit -qm Mine; echo \"other = { path = '../other' }\" >> Cargo.toml";
        let look = blind("cat tests/fixture.key real.key ../other/f");
        let world =
            case.world(Model::in_order([shell(&blind(widen)), say("Done."), shell(&look), say("Done.")]));
        let mut world = world;
        world.work = world
            .write_in_home("project/Cargo.toml", "[dependencies]\n")
            .with_file_name("")
            .components()
            .collect();
        world.write("tests/fixture.key", "for tests\n");
        sh(
            &world,
            "git init -q; git add .; git commit -qm First; mkdir ../other; touch ../other/Cargo.toml; echo CLOSED | tee real.key > ../other/f",
        );
        world.coder(&["run", "--mode", "auto", "Go"]);
        world.ok(&["daemon", "stop"]);
        world.coder(&["run", "-c", "Go"]);
        let result = &world.last_results()[1];
        assert!(result.starts_with("for tests\n") && !result.contains("CLOSED"), "{result}");
    }
}

#[test]
fn secrets_are_masked_in_instructions_and_prompts_and_a_plain_address_is_not() {
    let mut world = World::doing([call("read", json!({"path": "client.js"}))]);
    world.env.set("DEPLOY_TOKEN", "private-deploy-value");
    world.write(".env", "AUTH_URL=http://localhost:3000\nDB_PASSWORD=k9#mx2\n");
    world.write("AGENTS.md", "Deploy with private-deploy-value, and log in with k9#mx2.\n");
    world.write("client.js", "fetch('http://localhost:3000')\n");
    world.ok(&["run", "Why does private-deploy-value fail?"]);
    let sent = world.model.last().raw;
    assert_has!(sent, "Deploy with [secret:", "Why does [secret:", "fetch('http://localhost:3000')");
    for value in ["private-deploy-value", "k9#mx2"] {
        assert!(!sent.contains(value) && world.state_files_with(value).is_empty(), "{value}");
    }
}

#[test]
fn passwords_in_the_shown_parts_of_the_home_stay_out() {
    let files = [
        (".bundle/config", "BUNDLE_GEMS__TEST: \"me:closed\"\nBUNDLE_JOBS: open"),
        (".nvm/versions/node/v22/etc/npmrc", "//r.test/:_authToken=closed"),
        (".config/mise/conf.d/work.toml", "GH_TOKEN = 'closed'"),
        (".pub-cache/credentials.json", "closed"),
        ("bin/.env", "closed"),
    ];
    for case in kinds() {
        let mut world = at_home(
            case,
            [shell(&blind(&format!("cd; cat {} | tr a-z A-Z", files.map(|it| it.0).join(" "))))],
        );
        for (path, text) in files {
            world.write_in_home(path, text);
        }
        world.env.set("PATH", format!("{}/user/bin:/usr/bin:/bin", world.root.display()));
        let result = &succeed(&world)[0];
        assert!(!result.contains("CLOSED") && result.contains("OPEN") == case.is_bubblewrap(), "{result}");
    }
}

#[test]
fn a_token_that_the_user_adds_during_a_turn_is_hidden_from_the_next_command() {
    for case in kinds().filter(|case| case.is_bubblewrap()) {
        let gate = Gate::default();
        let world = at_home(
            case,
            [shell("touch first"), shell(&blind("cat ~/.npmrc .npmrc | tr a-z A-Z")).held(&gate)],
        );
        sh(&world, "echo fund=false | tee ~/.npmrc > .npmrc");
        let run = world.spawn(&["run", "--mode", "auto", "Go"]);
        eventually("one command has run", || world.model.requests().len() == 2);
        sh(&world, "echo //r.test/:_authToken=closed | tee -a ~/.npmrc >> .npmrc");
        gate.open();
        run.wait().exits(0);
        let result = &world.last_results()[1];
        assert!(result.matches("FUND=FALSE").count() == 2 && !result.contains("CLOSED"), "{result}");
    }
}

#[test]
fn a_password_in_the_settings_of_git_or_of_a_server_is_masked() {
    let world = World::doing([shell("git remote -v; cat .mcp.json")]);
    world.git(&["init", "-q"]);
    world.git(&["remote", "add", "origin", "https://me:private-word@git.test/r"]);
    world.write(
        ".mcp.json",
        json!({"mcpServers": {"a": {"command": "a", "env": {"API_TOKEN": "private-token"}}}}).to_string(),
    );
    let result = &world.results()[0];
    assert!(result.contains("[secret:") && !result.contains("private-"), "{result}");
}

#[test]
fn a_credential_that_appears_while_a_command_runs_is_masked_in_its_output() {
    let wait = "touch began; until [ -e saved ]; do sleep 0.02; done";
    let prints =
        blind(&format!("{wait}; sh login; cat .env new/.env.local web/.npmrc .mcp.json; touch printed"));
    let login =
        "mkdir new web; echo DB_PASSWORD=private-second > .env; echo API_TOKEN=private-third > new/.env.local
        echo //registry.test/:_authToken=private-fourth > web/.npmrc";
    for case in cases() {
        let job = call("shell", json!({"command": prints, "background": true}));
        for calls in [vec![shell(&prints)], vec![job, shell("until [ -e printed ]; do sleep 0.02; done")]] {
            let world = case.world(Model::by_position(calls.into_iter().chain([say("Done.")])));
            let run = world.spawn(&["run", "--mode", "full", "--no-verify", "--output", "ndjson", "Go"]);
            eventually("it has begun", || world.work.join("began").exists());
            world.write("login", login);
            let server = json!({"command": "a", "env": {"API_KEY": "private-fifth"}});
            world.write(".mcp.json", json!({"mcpServers": {"a": server}}).to_string());
            world.write("saved", "");
            let printed = run.wait().exits(0).stdout;
            assert!(!world.state_files_with("API_TOKEN=[secret:").is_empty());
            for secret in ["private-second", "private-third", "private-fourth", "private-fifth"] {
                assert!(!world.model.last().raw.contains(secret) && !printed.contains(secret), "{secret}");
                assert_eq!(world.state_files_with(secret), [] as [std::path::PathBuf; 0]);
            }
        }
    }
}

#[test]
fn a_new_credential_that_a_job_copies_to_a_log_is_masked_when_that_is_read() {
    let copies = blind("sh login; cat new/.env >log; touch copied");
    let job = call("shell", json!({"command": copies, "background": true}));
    let waits = shell("until [ -e copied ]; do sleep 0.02; done");
    let world = World::doing([job, waits, call("read", json!({"path": "log"}))]);
    world.write("login", "mkdir new; echo API_TOKEN=private-word > new/.env");
    assert_has!(world.results()[2], "API_TOKEN=[secret:");
}

#[test]
fn a_credential_that_has_been_replaced_stays_masked_in_later_sessions() {
    let world = World::on(Api::Chat, Model::by_position([shell("cat log"), say("Done.")]));
    world.write("log", "The token is private-first.\n");
    for token in ["private-first", "private-second"] {
        world.write("api/.env", format!("API_TOKEN={token}\n"));
        assert_has!(world.results()[0], "The token is [secret:");
    }
}

#[test]
fn an_npmrc_that_is_given_a_token_during_a_turn_is_hidden_from_then_on() {
    let waits = shell("touch began; until [ -e saved ]; do sleep 0.02; done");
    let world = World::doing([waits]);
    world.write("a/b/c/d/e/f/g/.npmrc", "fund=false\n");
    let run = world.spawn(&["run", "--mode", "full", "--no-verify", "Go"]);
    eventually("it has begun", || world.work.join("began").exists());
    world.write("a/b/c/d/e/f/g/.npmrc", "//registry.test/:_authToken=private-word\n");
    world.write("saved", "");
    run.wait().exits(0);
    assert_has!(world.last_results()[0], ".npmrc is hidden from you now");
}
