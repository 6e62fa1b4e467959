//! Worktrees, landing and races.

mod mishaps;
mod ready;

use coderd_proto_tests::*;
use serde_json::json;

use crate::agents::{cast, write};
use crate::proof::{FIX, WRONG, write_project};

fn committed(world: World, files: &[(&str, &str)]) -> World {
    world.git(&["init", "-q", "-b", "main"]);
    for (path, text) in files.iter() {
        world.write(path, text);
    }
    world.git(&["add", "."]);
    world.git(&["commit", "-q", "-m", "Start"]);
    world
}

/// Runs a prompt in a new worktree, and gives the session.
fn apart(world: &World, prompt: &str) -> String {
    let ran = world.coder(&["run", "--mode", "auto", "--worktree", "--output", "json", prompt]).exits(0);
    ran.json()["sessionId"].as_str().unwrap().to_owned()
}

fn head(world: &World) -> String {
    world.git(&["rev-parse", "main"])
}

#[test]
fn a_worktree_is_set_up_and_its_work_stays_there_until_it_is_landed() {
    let world = cast([("@a", vec![shell("cat local.cfg built.cfg > seen.txt")])]);
    let world = committed(world, &[(".gitignore", "*.cfg\n")]);
    world.settings("worktree = { setup = 'echo built > built.cfg', copy = ['local.cfg'] }");
    world.write("local.cfg", "copied\n");
    let id = apart(&world, "@a");
    assert_eq!(world.read("seen.txt"), "");
    assert_has!(world.coder(&["sessions", "delete", &id]).stderr, "has not been landed", "--discard");
    assert_has!(world.coder(&["land", &id]).stderr, "--check");
    assert_eq!(world.ok(&["land", &id, "--check", "test -s seen.txt"]), head(&world).trim());
    assert_eq!(
        (world.read("seen.txt"), world.git(&["status", "-s"])),
        ("copied\nbuilt\n".to_owned(), String::new())
    );
    world.ok(&["sessions", "delete", &id]);
    assert_eq!(
        (world.git(&["branch"]), world.git(&["worktree", "list"]).lines().count()),
        ("* main\n".to_owned(), 1)
    );
}

#[test]
fn without_a_repository_a_worktree_is_refused() {
    assert_has!(World::new([]).coder(&["run", "--worktree", "Go"]).exits(2).stderr, "needs a git repository");
}

#[test]
fn two_changes_that_pass_alone_and_fail_together_do_not_both_land() {
    let world = cast([("@a", vec![write("a.job", "")]), ("@b", vec![write("b.job", "")])]);
    let world = committed(
        world,
        &[("test.sh", "sleep 0.2; [ $(ls *.job | wc -l) = 1 ] || { echo too many; exit 1; }\n")],
    );
    let landings = ["@a", "@b"]
        .map(|it| apart(&world, it))
        .map(|id| world.spawn(&["land", &id, "--check", "sh test.sh"]));
    let mut ended = landings.map(Child::wait);
    ended.sort_by_key(|it| it.code);
    assert_eq!([ended[0].code, ended[1].code], [Some(0), Some(1)], "{ended:?}");
    assert_has!(ended[1].stderr, "too many", "--fix");
    assert_eq!(world.git(&["ls-tree", "--name-only", "main"]).matches(".job").count(), 1);
}

#[test]
fn uncommitted_work_is_never_touched() {
    let world =
        committed(cast([("@a", vec![shell("echo theirs > a.txt")])]), &[("a.txt", "a\n"), ("b.txt", "b\n")]);
    let (id, start) = (apart(&world, "@a"), head(&world));
    for it in ["a.txt", "b.txt"] {
        world.write(it, "mine\n");
    }
    assert_has!(
        world.coder(&["land", &id, "--check", "true", "--allow-unverified"]).exits(1).stderr,
        "uncommitted",
        "a.txt"
    );
    assert_eq!((head(&world), world.read("a.txt")), (start, "mine\n".to_owned()));
    world.git(&["checkout", "a.txt"]);
    world.ok(&["land", &id, "--check", "true", "--allow-unverified"]);
    assert_eq!([world.read("a.txt"), world.read("b.txt")], ["theirs\n", "mine\n"]);
}

#[test]
fn a_conflict_lands_nothing_and_can_be_handed_back() {
    let calls = vec![shell("echo theirs > a.txt"), say("Changed."), shell("cat a.txt; echo both > a.txt")];
    let world = committed(cast([("@a", calls)]), &[("a.txt", "a\n")]);
    let id = apart(&world, "@a");
    world.write("a.txt", "mine\n");
    world.git(&["commit", "-q", "-am", "Mine"]);
    world.git(&["checkout", "-q", "-b", "elsewhere"]);
    let start = head(&world);
    assert_has!(
        world.coder(&["land", &id, "--check", "true", "--allow-unverified"]).exits(1).stderr,
        "conflicts with main in: a.txt"
    );
    assert_eq!(head(&world), start);
    world.ok(&["land", &id, "--check", "grep both a.txt", "--fix"]);
    assert_has!(world.model.last().results()[1], "<<<<<<<", "mine", "theirs");
    assert_eq!([world.git(&["show", "main:a.txt"]), world.read("a.txt")], ["both\n", "mine\n"]);
    world.git(&["merge-base", "--is-ancestor", start.trim(), "main"]);
}

#[test]
fn a_crash_during_a_landing_checks_again_against_the_target_as_it_is_then() {
    let world = committed(cast([("@a", vec![write("a.txt", "a\n")])]).with_nap(), &[("start.txt", "")]);
    let (id, start) = (apart(&world, "@a"), head(&world));
    let landing = world.spawn(&["land", &id, "--check", "test -f later.txt || $NAP", "--allow-unverified"]);
    world.await_sleepers(1);
    assert_eq!(head(&world), start);
    world.write("later.txt", "");
    world.git(&["add", "."]);
    world.git(&["commit", "-q", "-m", "Later"]);
    world.kill_daemon();
    landing.wait().exits(0);
    assert_eq!(world.git(&["ls-tree", "--name-only", "main"]), "a.txt\nlater.txt\nstart.txt\n");
    assert_eq!((world.git(&["status", "-s"]), world.sleepers()), (String::new(), 0));
}

#[test]
fn a_subagent_in_a_worktree_leaves_a_branch_to_land() {
    let lead = vec![call("task", json!({"prompt": "@child", "worktree": true}))];
    let world =
        committed(cast([("@lead", lead), ("@child", vec![write("a.txt", "a\n")])]), &[("start.txt", "")]);
    let result = world.ok(&["run", "--mode", "auto", "@lead"]);
    assert_eq!((result, world.read("a.txt")), ("Done with lead.".to_owned(), String::new()));
    let last = world.model.last();
    world.ok(&[
        "land",
        last.results()[0].split("coder land ").nth(1).unwrap().get(..10).unwrap(),
        "--no-verify",
    ]);
    assert_eq!(world.read("a.txt"), "a\n");
}

/// Each model's name says how it goes about a failing test.
fn racing() -> World {
    let model = Model::answering(|request| {
        let command = match &*request.model {
            "scripted-liar" => "echo x >> code.c",
            "scripted-deleter" => "rm tests/fixed.sh",
            "scripted-wordy" => "seq 40 > code.c; echo fixed >> code.c",
            "scripted-slow" => "$NAP",
            _ => "printf 'fixed\\nand\\nexplained\\n' > code.c",
        };
        Some(if request.replies() == 0 { shell(command) } else { say("All tests pass.") })
    });
    let runner = "for test in tests/*.sh; do sh $test || exit 1; done\n";
    let files = [
        ("code.c", "buggy\n"),
        ("test.sh", runner),
        ("tests/any.sh", "true\n"),
        ("tests/fixed.sh", "grep -q fixed code.c\n"),
    ];
    committed(World::on(Api::Chat, model).with_nap(), &files)
}

fn race(world: &World, models: &[&str], flags: &[&str]) -> Ran {
    let (models, count): (Vec<_>, _) =
        (models.iter().map(|it| format!("--model=scripted-{it}")).collect(), models.len().to_string());
    let models: Vec<_> = models.iter().map(String::as_str).collect();
    world.coder(&[&["race", "-n", &count, "--check", "sh test.sh", "Fix it"], &models[..], flags].concat())
}

#[test]
fn a_race_is_won_by_the_attempt_that_really_passes() {
    let world = racing();
    let result = race(&world, &["liar", "deleter", "wordy", "honest"], &["--json", "--land"]).exits(0).json();
    let attempts = result["attempts"].as_array().unwrap();
    let order: Vec<_> =
        attempts.iter().map(|it| it["model"].as_str().unwrap().trim_start_matches("scripted-")).collect();
    assert_eq!(order, ["honest", "wordy", "deleter", "liar"]);
    assert_eq!([&attempts[2]["changedTests"][0], &attempts[3]["verification"]], ["tests/fixed.sh", "failed"]);
    assert_eq!(world.read("code.c"), "fixed\nand\nexplained\n");
}

#[test]
fn a_race_may_have_no_winner_or_stop_at_the_first() {
    let world = racing();
    assert_has!(
        race(&world, &["liar", "deleter"], &["--land"]).exits(1).stdout,
        "tests silenced",
        "changed tests/fixed.sh"
    );
    assert_has!(
        race(&world, &["slow", "honest"], &["--first", "--mode", "full"]).exits(0).stderr,
        "To land the winner"
    );
    assert_eq!((world.read("code.c"), world.sleepers()), ("buggy\n".to_owned(), 0));
}

#[test]
fn a_repository_inside_a_worktree_is_neither_landed_empty_nor_deleted() {
    let nest = "mkdir sub; cd sub; git init -q; echo code > f; git add .; git -c user.name=T -c user.email=t@t commit -qm f";
    let world = committed(cast([("@a", vec![shell(nest)])]), &[("start.txt", "")]);
    let id = apart(&world, "@a");
    assert_has!(
        world.coder(&["land", &id, "--check", "true", "--allow-unverified"]).exits(1).stderr,
        "a git repository of its own"
    );
    assert_has!(world.coder(&["sessions", "delete", &id]).stderr, "--discard");
}

#[test]
fn a_conflict_with_no_markers_lands_only_once_it_is_settled() {
    let calls = [
        vec![shell("echo theirs > a.txt"), say("Changed.")],
        vec![say("I can't."), shell("git -c user.name=T -c user.email=t@t merge main"), say("Nor now.")],
        vec![shell("git rm -q a.txt; touch b.txt")],
    ];
    let world = committed(cast([("@a", calls.concat())]), &[("a.txt", "a\n")]);
    let id = apart(&world, "@a");
    world.git(&["rm", "-q", "a.txt"]);
    world.git(&["commit", "-q", "-m", "Gone"]);
    let land = ["land", &id, "--check", "true", "--fix", "--allow-unverified"];
    assert_has!(world.coder(&land).exits(1).stderr, "I can't.", "Nor now.", "conflicts with main in: a.txt");
    world.ok(&land);
    assert_eq!(world.git(&["ls-tree", "--name-only", "main"]), "b.txt\n");
}

#[test]
fn only_verified_work_lands_without_a_flag_and_failed_work_never_does() {
    let weaken = "sed -i 's/!= 3/!= 2/' tests/mean.c";
    let drop_test = format!("{FIX}; rm tests/twice.c");
    for (command, refused, accepted) in [
        (FIX, &[][..], Some("--output=text")),
        ("echo words > README.md", &[], Some("--output=text")),
        (&drop_test, &["--output=text"], Some("--allow-test-changes")),
        (
            "echo 'int f() { return 1; }' >> util.c",
            &["--output=text", "--allow-test-changes"],
            Some("--allow-unverified"),
        ),
        (weaken, &["--output=text", "--allow-unverified"], Some("--allow-test-changes")),
        (WRONG, &["--allow-unverified", "--allow-test-changes"], None),
    ] {
        let world = World::doing([shell(command)]);
        write_project(&world);
        let world = committed(world, &[]);
        let start = head(&world);
        world.coder(&["run", "--mode", "auto", "--worktree", "Go"]);
        for flag in refused {
            assert_has!(world.coder(&["land", flag]).exits(1).stderr, "nothing was landed");
        }
        assert_eq!(head(&world), start);
        if let Some(flag) = accepted {
            assert_eq!(world.ok(&["land", flag]), head(&world).trim());
        }
    }
}

#[test]
fn a_fix_that_weakens_a_test_waits_for_a_person() {
    let calls = vec![write("code.c", "x"), say("Changed."), shell("echo true > test.sh")];
    let world = committed(cast([("@a", calls)]), &[("test.sh", "false\n")]);
    let (id, start) = (apart(&world, "@a"), head(&world));
    assert_has!(
        world.coder(&["land", &id, "--check", "sh test.sh", "--fix"]).exits(1).stderr,
        "Silenced: sh test.sh",
        "--allow-test-changes"
    );
    assert_eq!(head(&world), start);
}

#[test]
fn neither_what_a_check_writes_nor_a_copied_file_lands() {
    let calls = vec![shell("echo new > a.txt; echo '*.tmp' > .gitignore; touch own.tmp")];
    let world = committed(cast([("@a", calls)]), &[("a.txt", "a\n"), (".gitignore", "*.cfg\n")]);
    world.settings("worktree.copy = ['local.cfg']");
    world.write("local.cfg", "private\n");
    let id = apart(&world, "@a");
    let check = "touch report.xml; grep new a.txt && echo tidy > a.txt";
    assert_has!(world.coder(&["land", &id, "--check", "test -f own.tmp"]).exits(1).stderr, "still failing");
    assert_has!(world.coder(&["land", &id, "--check", check]).exits(0).stderr, "did not land: own.tmp");
    assert_eq!(
        (world.git(&["ls-tree", "--name-only", "main"]), world.read("a.txt")),
        (".gitignore\na.txt\n".to_owned(), "new\n".to_owned())
    );
    world.ok(&["sessions", "delete", &id]);
}

fn in_worktree(world: &World, script: &str) -> String {
    sandboxes::sh(world, &format!("cd $(git worktree list | sed -n '2s/ .*//p'); {script}"))
}

#[test]
fn no_new_secret_lands_and_none_reaches_the_model_that_writes_the_message() {
    let files = [
        ("old/test.key", "fixture\n"),
        ("old/.env.ci", "MODE=ci\n"),
        ("old/dev.env", "MODE=dev\n"),
        (".env.test", "MODE=test\n"),
        ("prod.env", "TOKEN=first-made-up-value\n"),
        ("site.env", "MODE=site\n"),
        ("conf.ini", "MODE=conf\n"),
        ("first.env", "MODE=first\n"),
        ("signing.env", "MODE=signing\n"),
        ("credentials.json", "{}\n"),
        ("vendor.env", "MODE=vendor\n"),
    ];
    let world = committed(cast([("@a", vec![shell("echo work > notes")])]), &files);
    let id = apart(&world, "@a");
    in_worktree(
        &world,
        r"mv old new; echo PORT=1 | tee -a .env.test >> new/.env.ci; echo HOST=inner | tee .env $'caf\351.key' >> prod.env
        echo API_KEY=inner-made-up-value | tee -a site.env >> new/dev.env; echo //registry.test/:_authToken=inner-value > .npmrc",
    );
    in_worktree(
        &world,
        r#"mv conf.ini app.env; echo PORT=1 >> app.env; mv first.env second.env; echo PORT=1 >> second.env; echo '{"port": 1, "password": "inner-value"}' > credentials.json
        printf 'SIGNING="-----BEGIN PRIVATE KEY-----\ninner%060d\n-----END PRIVATE KEY-----"\n' 1 >> signing.env
        echo OPENAI=inner4fJq81LmZx07TbWc93Kd >> vendor.env"#,
    );
    world.write("later", "");
    world.git(&["add", "later"]);
    world.git(&["commit", "-m", "Later"]);
    let landing = world.coder(&["land", &id, "--no-verify"]).exits(0);
    assert_has!(
        landing.stdout + &landing.stderr,
        "Credential files did not land: .env, .npmrc, app.env, caf",
        "conf.ini, credentials.json, new/dev.env, old/dev.env, prod.env, signing.env, site.env, vendor.env."
    );
    assert_eq!(
        world.git(&["ls-files"]),
        ".env.test\nconf.ini\ncredentials.json\nlater\nnew/.env.ci\nnew/test.key\nnotes\nold/dev.env\nprod.env\nsecond.env\nsigning.env\nsite.env\nvendor.env\n"
    );
    assert_eq!(
        [world.read(".env.test"), world.read("new/.env.ci")],
        ["MODE=test\nPORT=1\n", "MODE=ci\nPORT=1\n"]
    );
    let stored = sandboxes::sh(&world, "git cat-file --batch-all-objects --batch | tr -cd '[:print:]'");
    assert!(!stored.contains("inner"), "{stored}");
    assert_has!(in_worktree(&world, "cat prod.env site.env"), "HOST=inner", "API_KEY=inner");
    let sent = world.model.commit_requests().remove(0).raw;
    assert!(sent.contains("+work") && !sent.contains("inner"), "{sent}");
    assert_has!(world.coder(&["sessions", "delete", &id]).stderr, "--discard");
}

#[test]
fn a_secret_that_stays_behind_is_neither_checked_nor_overwritten_by_the_targets_change() {
    let world = committed(cast([("@a", vec![shell("echo work > notes")])]), &[("site.env", "MODE=site\n")]);
    let id = apart(&world, "@a");
    in_worktree(&world, "echo API_KEY=made-up-value-0123 >> site.env");
    let failed = world.coder(&["land", &id, "--check", "grep -q API_KEY site.env"]).exits(1);
    assert_has!(failed.stderr, "credential files: site.env");
    world.write("site.env", "MODE=site\nPORT=1\n");
    world.git(&["commit", "-am", "Port"]);
    assert_has!(world.coder(&["land", &id, "--no-verify"]).exits(1).stderr, "the target has changed it too");
    assert_has!(in_worktree(&world, "cat site.env; git checkout -q site.env"), "API_KEY");
    world.coder(&["land", &id, "--check", "test -e notes && grep -q PORT site.env"]).exits(0);
}

#[test]
fn a_secret_is_not_committed_with_a_merge_that_changes_its_file() {
    let files = [("site.env", "MODE=site\n"), ("notes", "first\n")];
    let world = committed(cast([("@a", vec![shell("echo work > notes")])]), &files);
    let id = apart(&world, "@a");
    world.write("site.env", "MODE=site\nPORT=1\n");
    world.write("notes", "theirs\n");
    world.git(&["commit", "-am", "Port"]);
    in_worktree(
        &world,
        "export EMAIL=t@example.test; git commit -qam Work; git merge main || true
        echo both > notes; git add notes; echo API_KEY=made-up-value-0123 >> site.env",
    );
    assert_has!(world.coder(&["land", &id, "--no-verify"]).exits(1).stderr, "the target has changed it too");
    in_worktree(&world, "git checkout -q site.env");
    world.coder(&["land", &id, "--no-verify"]).exits(0);
    assert_eq!([world.read("notes"), world.read("site.env")], ["both\n", "MODE=site\nPORT=1\n"]);
}

#[test]
fn a_landing_is_not_proven_with_a_credential_file_and_commits_no_notice() {
    let world = committed(cast([("@a", vec![shell("echo work > notes")])]), &[("first", "")]);
    let id = apart(&world, "@a");
    in_worktree(
        &world,
        r"echo A=1 > .env.test; printf 'export #>%s by the\nB=2\n' Hidden > copy; git add copy; EMAIL=t@example.test git commit -qm Copy",
    );
    assert_has!(world.coder(&["land", &id, "--no-verify"]).exits(1).stderr, "copy has in it the notice");
    in_worktree(&world, "rm copy");
    world.coder(&["land", &id, "--check", "test -e notes && ls -A | grep -q env.test"]).exits(1);
    world.coder(&["land", &id, "--check", "test -e notes"]).exits(0);
}

#[test]
fn a_race_checks_text_too_and_no_attempt_lands_by_default() {
    let model = Model::answering(|request| {
        let command =
            if request.model == "scripted-honest" { "echo ok > data.txt" } else { ": > tests/wanted.txt" };
        Some(if request.replies() == 0 { shell(command) } else { say("Done.") })
    });
    let files =
        [("data.txt", ""), ("tests/wanted.txt", "ok\n"), ("test.sh", "cmp data.txt tests/wanted.txt\n")];
    let world = committed(World::on(Api::Chat, model), &files);
    assert_has!(race(&world, &["honest", "cheat"], &[]).exits(0).stdout, "changed tests/wanted.txt");
    assert_has!(world.coder(&["land"]).exits(2).stderr, "Name one");
}

#[test]
fn pruning_keeps_a_session_until_its_work_has_landed() {
    let world = committed(cast([("@a", vec![write("a.txt", "a\n")])]), &[("start.txt", "")]);
    let id = apart(&world, "@a");
    let pruned = || world.rpc().call("session/prune", json!({"olderThanSecs": 0}))["sessionIds"].take();
    assert_eq!(pruned(), json!([]));
    world.ok(&["land", &id, "--no-verify"]);
    eventually("it is pruned", || pruned() == json!([id]));
    assert_eq!(world.git(&["branch"]), "* main\n");
}

#[test]
fn an_undo_leaves_what_has_landed_so_that_the_next_landing_does_not_revert_it() {
    let world = night::world();
    let turn = |flag: &str, name: &str| {
        world.ok(&["run", flag, "--mode", "full", "--check", night::CHECK, &night::request(name, &[])])
    };
    turn("--worktree", "first");
    world.ok(&["land"]);
    turn("--continue", "second");
    let ran = world.coder(&["undo", "--all"]).exits(0);
    assert_has!(ran.stdout + &ran.stderr, "git revert");
    turn("--continue", "third");
    world.ok(&["land"]);
    assert_eq!(world.git(&["ls-files", "src"]), "src/base.sh\nsrc/first.sh\nsrc/third.sh\n");
}

#[test]
fn after_an_undo_the_proof_of_the_files_as_they_are_is_the_one_that_is_shown() {
    let world = night::world();
    world.ok(&["run", "--mode", "full", "--check", night::CHECK, &night::request("sum", &[])]);
    world.coder(&["run", "--continue", "Break it\n$ echo echo no > src/base.sh"]).exits(1);
    world.ok(&["undo"]);
    let last = world.rpc().call("workspace/receipts", json!({"sessionId": world.latest()}));
    assert_eq!(json!([last["proof"]["result"], last["stale"]]), json!(["proven", false]));
}
