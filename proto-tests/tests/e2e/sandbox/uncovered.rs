//! A credential file that is saved during a command, where the sandbox has no mounts or can't intercept.

use rustix::process::Signal;

use super::first_reader::{commands, reading, run_with_daemon_stopped};
use super::meanwhile::{KEY, REVERSED, bubblewraps};
use super::weaker::{fallen_back, landlocks};
use super::*;

fn await_progress(world: &World, end: &str) {
    let progress = || std::fs::read_to_string(world.work.join("progress")).unwrap_or_default();
    eventually(end, || progress().ends_with(end));
}

#[test]
fn under_landlock_nothing_that_was_read_gets_out() {
    for (case, can_intercept) in landlocks().flat_map(|case| [(case, true), (case, false)]) {
        let [first, _] =
            commands("exec 7> notes 8> $TMPDIR/log", "echo $found; echo $found >&7; echo $found >&8");
        let world = fallen_back(case, &[&first]);
        if !can_intercept {
            start_without_interception(&world);
        }
        let run = world.spawn(&["run", "--mode", "auto", "--no-verify", "Go"]);
        await_progress(&world, "began\n");
        process::signal(world.daemon(), Signal::STOP);
        sh(&world, &format!("echo {KEY} > .env; touch saved"));
        await_progress(&world, "read\n");
        process::signal(world.daemon(), Signal::CONT);
        run.wait().exits(0);
        let result = &world.last_results()[0];
        assert_has!(result, ".env was saved, and this sandbox can't hide it", "work/notes", "1 temporary");
        assert!(!result.contains(REVERSED), "{result}");
        assert_eq!(world.read(".env"), format!("{KEY}\n"));
    }
}

#[test]
fn under_landlock_a_command_is_killed_before_it_reads_unless_the_user_has_accepted_that() {
    const WAIT: &str =
        "exec 7> notes; echo began > progress; until [ -e ended ]; do echo more >&7; sleep 0.01; done";
    for case in landlocks() {
        let world = fallen_back(case, &[&blind(WAIT)]);
        let run = world.spawn(&["run", "--mode", "auto", "--no-verify", "Go"]);
        await_progress(&world, "began\n");
        sh(&world, &format!("echo {KEY} > .env"));
        assert_has!(run.wait().exits(0).stderr, "the sandbox killed its commands");
        let result = &world.last_results()[0];
        assert!(!result.contains("credential files"), "{result}");

        sh(&world, "rm .env progress");
        let run = world.spawn(&["run", "--mode", "auto", "--sandbox", "landlock", "--no-verify", "Go"]);
        await_progress(&world, "began\n");
        sh(&world, &format!("echo {KEY} > .env; touch ended"));
        assert!(!run.wait().exits(0).stderr.contains("killed"));
    }
}

#[test]
fn under_landlock_a_command_still_uses_the_keys_that_it_makes() {
    for case in landlocks() {
        let world =
            fallen_back(case, &[&blind("echo made > test.key; sleep 0.3; cat test.key; rm test.key")]);
        assert_eq!(succeed(&world), ["made\n"]);
    }
}

#[test]
fn without_interception_nothing_that_was_read_gets_out() {
    for case in bubblewraps() {
        let world = reading(case, "", "echo $found; echo $found > notes; echo $found > /tmp/log");
        sh(&world, "git init -q");
        start_without_interception(&world);
        let results = run_with_daemon_stopped(&world, &format!("echo {KEY} > .env"));
        assert_has!(results[0], "may have been read", "work/notes", "belong in $TMPDIR");
        assert!(results[1].contains("searched") && !results.concat().contains(REVERSED), "{results:?}");
        assert_has!(world.read("notes"), REVERSED);
    }
}

#[test]
fn without_interception_a_covered_file_can_be_neither_read_nor_written() {
    const WAIT: &str = "echo began > progress; until [ -c .env ]; do sleep 0.01; done; rev .env; echo lost > .env; echo went on";
    for case in bubblewraps() {
        let world = case.running(&[&blind(WAIT)]);
        start_without_interception(&world);
        let run = world.spawn(&["run", "--mode", "full", "--no-verify", "Go"]);
        await_progress(&world, "began\n");
        sh(&world, &format!("echo {KEY} > .env"));
        run.wait().exits(0);
        let result = &world.last_results()[0];
        assert!(result.contains("went on") && result.matches("Permission denied").count() == 2, "{result}");
    }
}

#[test]
fn without_interception_a_command_can_use_what_is_committed_and_git_adds_no_credential() {
    const USE: &str =
        "git switch -q keys; sleep 0.3; cat keys/test.key; cp .env.example .env; sleep 0.3; cat .env";
    const ADD: &str =
        "touch new.key cert.pem .env.sample granted.env; git add -A; git diff --cached --name-only";
    for case in bubblewraps() {
        let world = case.running(&[&blind(&format!("{USE}; {ADD}"))]);
        sh(
            &world,
            "git init -q; echo A=1 > .env.example; git add .; git commit -qm First; git switch -qc keys
            mkdir keys; echo fixture > keys/test.key; git add .; git commit -qm Keys; git switch -q main",
        );
        start_without_interception(&world);
        world.ok(&["permissions", "grant", "credential(granted.env)"]);
        let result = &world.results()[0];
        assert!(result.starts_with("fixture\nA=1\n.env.sample\ncert.pem\ngranted.env\n"), "{result}");
    }
}

#[test]
fn without_interception_a_check_can_make_and_use_a_credential_file() {
    for case in kinds().filter(|case| case.is_bubblewrap()) {
        let world = case.running(&["touch fixed"]);
        world.write("check", "set -e; echo A=1 > .env; sleep 0.4; . ./.env; rm .env; test -e fixed");
        start_without_interception(&world);
        let ran = world.coder(&["run", "--mode", "full", "--check", "sh check", "Go"]);
        assert_has!(ran.stderr, "sh check: passes");
    }
}

#[test]
fn without_interception_git_stores_nothing_until_the_sandbox_has_been_checked() {
    for case in bubblewraps() {
        let world =
            reading(case, "git commit -qam Second", "echo $found > f; git commit -qam Third & sleep 1");
        sh(&world, "git init -q; touch f; git add f; git commit -qm First; echo work > f");
        start_without_interception(&world);
        run_with_daemon_stopped(&world, &format!("echo {KEY} > .env"));
        let stored =
            sh(&world, "git log --format=%s; git cat-file --batch-all-objects --batch | tr -cd '[:print:]'");
        assert!(stored.starts_with("Second\nFirst\n") && !stored.contains(REVERSED), "{stored}");
        sh(&world, "git commit -qam Mine");
    }
}
