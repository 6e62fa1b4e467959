//! A verdict over a whole session, for anybody's branch, and on a slow suite.

use super::*;

fn standing(world: &World) -> Value {
    world.rpc().call("session/get", json!({"sessionId": world.latest()}))["lastProof"].take()
}

#[test]
fn a_session_keeps_its_check_which_runs_even_if_nothing_changed() {
    let world = project(
        [say("Done."), shell(FIX), say("Done."), shell("sed -i 's|/ 2|/ 5|' calc.c")],
        "verify.interceptions = 0",
    );
    assert_verdict(&world, &["--check", "sh ./test.sh"], 1, "stillFailing");
    assert_verdict(&world, &["--continue"], 0, "proven");
    assert_verdict(&world, &["--continue"], 1, "stillFailing");
    assert_eq!(data_of(&world.log(), "check.finished", "command"), ["sh ./test.sh"; 3]);
    assert_eq!(
        run(&green(&[], ""), &["--check", "sh test.sh"]).0.exits(0).json()["verification"],
        "notNeeded"
    );
}

#[test]
fn the_verdict_is_of_the_whole_change_through_questions_and_undos() {
    let calls = [shell(FIX), say("Fixed."), shell("sed -i 's/2 /3 /' util.c"), say("Tidied.")];
    let world = project(calls, "verify.interceptions = 0");
    assert_verdict(&world, &[], 0, "proven");
    assert_verdict(&world, &["--continue"], 1, "failing");
    assert_verdict(&world, &["--continue"], 0, "none");
    assert_verdict(&world, &["--continue", "--require-verified"], 1, "none");
    assert_eq!(standing(&world), "failing");
    world.ok(&["undo"]);
    assert_eq!(standing(&world), "proven");
    assert_verdict(&world, &["--continue", "--require-verified"], 0, "none");
    world.ok(&["undo"]);
    assert_eq!(standing(&world), Value::Null);
}

#[test]
fn a_weakened_test_is_not_forgotten_by_the_next_turn_until_the_user_accepts_it() {
    let calls = [
        shell(WEAKEN),
        say("Done."),
        shell(REFACTOR),
        say("Done."),
        shell(ADD_STUB),
        say("Done."),
        shell("rm tests/twice.c"),
    ];
    let world = project(calls, "verify.interceptions = 0");
    let ran = world.coder(&["run", "--mode", "full", "Go"]).exits(1);
    assert_has!(ran.stderr, "Silenced: mean", "+int main()", "!= 2", "--allow-test-changes");
    assert_verdict(&world, &["--continue"], 1, "testsSilenced");
    assert_has!(
        world.coder(&["verify", "--allow-test-changes"]).exits(0).stderr,
        "checks pass",
        "the user has allowed that"
    );
    assert_verdict(&world, &["--continue"], 0, "checked");
    assert_verdict(&world, &["--continue"], 1, "testsSilenced");
}

#[test]
fn old_failures_can_be_marked_as_known_for_the_workspace() {
    let world = project([shell(REFACTOR), say("Done."), shell("sed -i 's/a + a/a * 2/' util.c")], "");
    assert_has!(
        world.coder(&["run", "--mode", "full", "Go"]).exits(0).stderr,
        "Failing as before: mean",
        "--accept-old-failures"
    );
    world.ok(&["verify", "--accept-old-failures"]);
    let (ran, ended) = run(&world, &["--check", "sh test.sh", "--require-verified"]);
    assert_eq!((ran.code, &ended["proof"]["knownFailures"]), (Some(0), &json!(["mean"])));
    world.coder(&["verify", "--forget-known-failures"]).exits(1);
}

#[test]
fn an_edit_that_keeps_a_large_files_size_and_time_makes_a_proof_stale() {
    let world = World::doing([shell("touch fixed")]);
    world.write("data", vec![b'a'; 9 << 20]);
    world.coder(&["run", "--mode", "full", "--check", "test -e fixed", "Go"]);
    assert_has!(world.coder(&["verify", "--last"]).stdout, "Current");
    let edit = |letter: char| {
        let write = format!("printf {letter} | dd of=data conv=notrunc");
        sandboxes::sh(&world, &format!("touch -r data ../time; {write}; touch -r ../time data"));
        world.coder(&["verify", "--last"]).stdout
    };
    assert_has!(edit('b'), "Stale");
    assert_has!(edit('a'), "Current");
}

#[test]
fn an_edit_through_a_hard_link_elsewhere_makes_a_proof_stale() {
    let job = call("shell", json!({"command": "$NAP", "background": true}));
    let world = project([shell(FIX), job], "").with_nap();
    // While a job runs, the turn's watch lives on.
    let (mut rpc, session) = world.session("full");
    rpc.submit(&session, "Go", json!({}));
    rpc.through("turn.ended");
    assert_has!(world.ok(&["verify", "--last"]), "Current");
    sandboxes::sh(&world, "ln util.c ../twin; echo 'int broken(' >> ../twin");
    assert_has!(world.coder(&["verify", "--last"]).exits(1).stdout, "Stale");
}

#[test]
fn an_edit_through_a_hard_link_makes_a_proof_stale_while_a_later_turn_runs() {
    let gate = Gate::default();
    let world =
        project([shell(FIX), say("Done."), shell("touch scratch; rm scratch"), say("Done.").held(&gate)], "");
    assert_verdict(&world, &["--sandbox", "none"], 0, "proven");
    let run =
        world.spawn(&["run", "--continue", "--mode", "full", "--sandbox", "none", "--no-verify", "Go on"]);
    eventually("its command has ended", || world.model.requests().len() == 4);
    assert_has!(world.ok(&["verify", "--last"]), "Current");
    sandboxes::sh(&world, "ln util.c ../twin; echo 'int broken(' >> ../twin");
    assert_has!(world.coder(&["verify", "--last"]).exits(1).stdout, "Stale");
    gate.open();
    run.wait();
}

#[test]
fn a_proof_holds_again_once_an_unchecked_turn_is_undone() {
    let world = project([shell(FIX), say("Done."), shell("echo 'int more;' >> util.c")], "");
    assert_verdict(&world, &[], 0, "proven");
    run(&world, &["--continue", "--no-verify"]);
    world.coder(&["verify", "--last"]).exits(1);
    world.ok(&["undo"]);
    assert_has!(world.ok(&["verify", "--last"]), "Current");
}

#[test]
fn files_that_git_stores_in_another_form_leave_a_proof_current() {
    let world = project([shell(FIX)], "");
    world.write(".gitattributes", "*.bat eol=crlf\n*.id ident\n*.up filter=upper\n");
    sandboxes::sh(
        &world,
        "git init -q; git config filter.upper.clean 'tr a-z A-Z'
        printf 'one\\r\\ntwo\\r\\n' > a.bat; echo '$Id: 1 $' > a.id; echo lower > a.up
        touch -t 202001010000 a.*; git add .gitattributes a.*",
    );
    assert_verdict(&world, &[], 0, "proven");
    assert_has!(world.ok(&["verify", "--last"]), "Current");
    sandboxes::sh(&world, "touch a.*");
    assert_has!(world.ok(&["verify", "--last"]), "Current");
}

#[test]
fn a_file_with_windows_line_endings_is_current_with_the_same_bytes_whatever_is_staged() {
    for setup in ["echo '* text=auto' > .gitattributes", "git config core.autocrlf true"] {
        let world = project([shell(FIX)], "");
        let save = |text: &str, then: &str| {
            sandboxes::sh(&world, &format!("printf '{text}' > a.bat; touch -t 202001010000 a.bat; {then}"));
            world.coder(&["verify", "--last"]).stdout
        };
        sandboxes::sh(&world, &format!("git init -q; {setup}"));
        save(r"one\r\n", "git add a.bat");
        assert_verdict(&world, &[], 0, "proven");
        assert_has!(save(r"other\r\n", "git add a.bat"), "Stale");
        assert_has!(save(r"one\r\n", ""), "Current");
        assert_has!(save(r"one\n", "git add a.bat"), "Stale");
        assert_has!(save(r"one\r\n", "git add a.bat"), "Current");
    }
}

#[test]
fn a_file_whose_filter_is_the_projects_own_is_current_for_as_long_as_it_is_the_same() {
    let world = project([shell(FIX)], "");
    let mark = world.root.join("filtered");
    world.write("strip.sh", format!("touch '{}'; tr a-z A-Z", mark.display()));
    let git = |script: &str| {
        sandboxes::sh(&world, script);
        std::fs::remove_file(&mark).unwrap();
    };
    git("git init -q; git config filter.upper.clean \"sh $PWD/strip.sh\"; mkdir -p ~/.config/git; echo '*.up filter=upper' > ~/.config/git/attributes
        echo lower > a.up; touch -t 202001010000 a.up; git add a.up");
    assert_verdict(&world, &[], 0, "proven");
    assert_has!(world.ok(&["verify", "--last"]), "Current");
    git("echo other > a.up; git add a.up");
    world.coder(&["verify", "--last"]).exits(1);
    world.write("a.up", "lower\n");
    assert_has!(world.ok(&["verify", "--last"]), "Current");
    assert!(!mark.exists());
}

#[test]
fn an_edit_through_a_hard_link_elsewhere_during_a_check_is_not_vouched_for() {
    let world = project([shell(FIX)], "");
    let twin = world.root.join("twin");
    std::fs::hard_link(world.work.join("util.c"), &twin).unwrap();
    // With no sandbox, the check can play the person who edits.
    let edit = format!("echo 'int twice(int a) {{ return 5; }}' > '{}'", twin.display());
    world.write("check.sh", format!("sh test.sh || exit\n{edit}\n"));
    assert_verdict(&world, &["--sandbox", "none", "--check", "sh check.sh"], 1, "failing");
}

#[test]
fn a_check_is_run_again_if_a_file_was_edited_and_put_back_meanwhile() {
    let world = project([shell(FIX)], "");
    let (util, mark) = (world.work.join("util.c"), world.root.join("done"));
    // With no sandbox, the check can play the person who edits. It passes only while it does.
    let script = format!(
        "[ -e '{mark}' ] && exit 1\ntouch '{mark}'; cp '{util}' kept; echo > '{util}'; cp kept '{util}'\n",
        mark = mark.display(),
        util = util.display()
    );
    world.write("check.sh", script);
    assert_verdict(&world, &["--sandbox", "none", "--check", "sh check.sh"], 1, "stillFailing");
}

#[test]
fn the_latest_proof_is_stale_once_anyone_edits_and_verify_asks_no_model() {
    let world = project([shell(FIX)], "");
    assert_verdict(&world, &[], 0, "proven");
    assert_has!(world.ok(&["verify", "--last"]), "proven", "Current");
    let requests = world.model.requests().len();
    world.write("util.c", "int twice(int a) { return 5; }\n");
    assert_has!(world.coder(&["verify", "--last"]).exits(1).stdout, "Stale");
    // The user's own edit is in both trees, so its failure is an old one.
    assert_has!(world.ok(&["verify", "--markdown"]), "**✓ proven:**", "- Failing as before: twice");
    assert_eq!(world.model.requests().len(), requests);
}

#[test]
fn a_session_that_keeps_no_history_takes_its_starting_tree_from_git() {
    for (command, code, result) in [(FIX, 0, "proven"), (WEAKEN, 1, "testsSilenced")] {
        let world = project([shell(command)], "");
        sandboxes::sh(&world, "git init -q; git add .");
        world.git(&["commit", "-qm", "Start"]);
        assert_eq!(verdict(&world, &["--ephemeral"]), (code, result.to_owned()));
    }
}

#[test]
fn anybodys_branch_is_proven_with_no_model_and_no_session() {
    let world = project([], "");
    sandboxes::sh(&world, "git init -qb main; git add .");
    world.git(&["commit", "-qm", "Start"]);
    let prove = |flags: &[&str]| {
        let ran = world.coder(&[&["verify", "--base", "main", "--json"], flags].concat());
        (ran.code.unwrap(), ran.json()["proof"]["result"].take())
    };
    assert_eq!(prove(&[]), (0, Value::Null));
    sandboxes::sh(&world, &format!("git switch -qc fix; {FIX}"));
    world.git(&["commit", "-qam", "Fix"]);
    assert_eq!(prove(&[]), (0, json!("proven")));
    sandboxes::sh(&world, "rm tests/twice.c");
    assert_eq!(prove(&[]), (0, json!("testsChanged")));
    assert_eq!(prove(&["--require-verified"]).0, 1);
    sandboxes::sh(&world, &format!("git checkout -q main -- .; {WEAKEN}"));
    assert_eq!(prove(&[]), (1, json!("testsSilenced")));
    assert_has!(world.coder(&["verify", "--base", "nowhere"]).exits(2).stderr, "no commit `nowhere`");
    assert_eq!(
        (world.rpc().call("session/list", json!({}))["sessions"].take(), world.model.requests().len()),
        (json!([]), 0)
    );
}

#[test]
fn a_proof_can_be_skipped_and_the_turn_is_still_done() {
    let world = project([shell(FIX)], "").with_nap();
    let (mut rpc, id) = world.session("full");
    rpc.submit(&id, "Go", json!({"checks": [{"command": "$NAP"}]}));
    world.await_sleepers(1);
    rpc.call("turn/interrupt", json!({"sessionId": id, "skipProof": true}));
    let ended = rpc.next("turn.ended");
    assert_eq!([&ended["reason"], &ended["proof"]["result"]], ["done", "noCheck"]);
    assert_eq!(world.sleepers(), 0);
}

#[test]
fn in_the_ui_esc_skips_the_proof_and_a_changed_test_is_shown_before_it_is_accepted() {
    let world = project([shell(WEAKEN)], "verify.interceptions = 0").with_nap();
    world.write("test.sh", format!("test -f slow && $NAP\n{RUNNER}"));
    let slow = world.write("slow", "");
    let ui = world.ui(&["--mode", "full"]);
    ui.enter("Go").sees("Esc skips the proof");
    ui.press("\x1b").sees("NO CHECK").sees("The proof was skipped");
    std::fs::remove_file(slow).unwrap();
    ui.enter("/verify").sees("TESTS SILENCED");
    ui.enter("/accept").sees("Accept these changes to the tests?").sees("!= 2");
    ui.sees("Enter confirms").enter("1").sees("CHECKS PASS");
}

#[test]
fn a_check_that_is_known_to_be_slow_is_offered_to_someone_who_is_watching() {
    let calls = [FIX, REFACTOR, ADD_STUB].into_iter().flat_map(|it| [shell(it), say("Done.")]);
    let world = project(calls, "verify.offer_after = 0");
    let (mut rpc, id) = world.session("full");
    for (is_watched, result) in [(true, "proven"), (true, "noCheck"), (false, "proven")] {
        rpc.submit(&id, "Go", json!({"proof": {"isWatched": is_watched}}));
        let proof = rpc.next("turn.ended")["proof"].take();
        assert_eq!(proof["result"], result, "{proof}");
    }
}

#[test]
fn the_models_run_stands_in_only_if_it_was_exactly_the_check_alone_on_the_final_tree() {
    for (commands, runs_again) in [
        (&[FIX, "bash test.sh"][..], false),
        (&[FIX, "true; bash test.sh"], true),
        (&[FIX, "export A=1", "bash test.sh"], true),
        (&[FIX, "bash test.sh", "touch /tmp/a"], true),
    ] {
        let world = project(commands.iter().map(|it| shell(it)), "");
        world.write("test.sh", format!("grep -q '/ 2' calc.c && sleep 2\n{RUNNER}"));
        assert_verdict(&world, &[], 0, "proven");
        assert_eq!(stages(&world).contains(&json!("final")), runs_again, "{commands:?}");
    }
}

#[test]
fn a_proof_survives_a_kill_during_each_of_its_runs() {
    let weakened = format!("{REFACTOR}; sed -i 's/!= 4/!= 2 + 2/' tests/twice.c");
    for (stage, command) in ["final", "start", "originalTests", "newTests", "reach"].map(|it| (it, &weakened))
    {
        let world = green(&[command], "");
        world.write("test.sh", format!("sleep 0.3\n{RUNNER}"));
        let (mut rpc, id) = world.session("full");
        rpc.submit(&id, "Go", json!({}));
        while rpc.next("check.progressed")["stage"] != stage {}
        world.kill_daemon();
        let ended = world.coder(&["wait", &id, "--output", "json"]).exits(0).json();
        assert_eq!(ended["proof"]["result"], "checked", "{stage}");
        assert_eq!(world.read("util.c"), "int twice(int a) { return a + a; }\n");
        assert_eq!(sandboxes::sh(&world, "find $CODERD_HOME -name 'upper-*'"), "");
    }
}

#[test]
fn a_checks_output_is_sent_once_however_many_runs_it_takes() {
    let world = night::project(World::doing([shell(&night::part("sum", &[]))]));
    let (mut rpc, id) = world.session("full");
    rpc.submit(&id, "Go", json!({"checks": [{"command": "echo running; sleep 0.1; sh test.sh"}]}));
    let output = data_of(&rpc.through("turn.ended"), "delta", "text");
    let runs = output.iter().map(|text| text.as_str().unwrap().matches("running").count()).sum::<usize>();
    assert!((2..=6).contains(&runs), "{runs} runs were shown");
}
