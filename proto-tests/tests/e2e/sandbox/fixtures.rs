//! Committed files that are named like credentials. They stay open until a person puts a secret in one.

use super::meanwhile::{KEY, REVERSED, WAIT, bubblewraps, run_around, waiting};
use super::weaker::{fallen_back, landlocks};
use super::*;

const FIXTURES: &str =
    "git init -q; mkdir keys; echo MODE=test > .env.test; echo fixture > keys/test.key; touch notes
    git add .; git commit -qm First";

#[test]
fn a_fixture_is_hidden_once_somebody_else_has_put_a_secret_in_it() {
    for case in kinds().filter(|case| case.is_bubblewrap()) {
        let add = blind("echo API_KEY=sti-nwo-0123456789 >> .env.test; echo yek-nwo > test.key");
        let read = blind("rev .env.test test.key; echo work >> f; git commit -qam Work");
        let turns = [add, read.clone(), read].into_iter().flat_map(|command| [shell(&command), say("Done.")]);
        let world = case.world(Model::by_position(turns));
        sh(
            &world,
            "git init -q; echo MODE=test > .env.test; echo fixture > test.key; touch f; git add .; git commit -qm First",
        );
        world.ok(&["run", "--mode", "full", "--no-verify", "Add"]);
        let read_after = |script: &str| {
            sh(&world, script);
            world.ok(&["run", "--continue", "--mode", "full", "--no-verify", "Read"]);
            world.last_results().pop().unwrap()
        };
        assert_has!(read_after("echo PORT=1 >> .env.test"), "own-its", "own-key");
        let result = read_after("echo TOKEN=sresu-0123456789 >> .env.test; echo sresu > test.key");
        assert!(!result.contains("users"), "{result}");
        let history = sh(&world, "git log -p");
        assert!(history.matches("+work").count() == 2 && !history.contains("sresu"), "{history}");
    }
}

#[test]
fn a_secret_that_is_added_to_a_fixture_is_not_taken_for_the_commands_own() {
    for case in kinds().filter(|case| case.is_bubblewrap()) {
        for is_intercepted in [true, false] {
            let add = blind(&format!("echo TOKEN=its-own-0123456789 >> .env.test; {WAIT}; rev .env.test"));
            let world = case.running(&[&add, &blind("rev .env.test")]);
            sh(&world, FIXTURES);
            if !is_intercepted {
                start_without_interception(&world);
            }
            let output = run_around(&world, &format!("echo {KEY} >> .env.test"));
            assert!(output.contains("xobdnas eht yb") && !output.contains(REVERSED), "{output}");
        }
    }
}

#[test]
fn a_secret_that_is_added_to_a_fixture_is_kept_from_the_running_command_and_from_git() {
    const AFTER: &str =
        "rev .env.test keys/test.key linked; echo more > notes; git commit -qam Work; echo went on";
    for case in kinds().filter(|case| case.is_bubblewrap()) {
        for is_intercepted in [true, false] {
            let world = if is_intercepted {
                waiting(case, "ln .env.test linked", AFTER)
            } else {
                // No program waits for the check here, so one that read too early would be killed.
                waiting(
                    case,
                    "",
                    &format!("until [ -c .env.test ] && [ -c keys/test.key ]; do :; done; {AFTER}"),
                )
            };
            sh(&world, FIXTURES);
            if !is_intercepted {
                start_without_interception(&world);
            }
            let saves = format!("echo {KEY} >> .env.test; echo {KEY} > draft; mv draft keys/test.key");
            let output = run_around(&world, &saves);
            assert!(output.contains("went on") && !output.contains(REVERSED), "{output}");
            assert_eq!(sh(&world, "git show HEAD:.env.test HEAD:keys/test.key"), "MODE=test\nfixture\n");
            assert_eq!(world.read(".env.test"), format!("MODE=test\n{KEY}\n"));
        }
    }
}

#[test]
fn a_running_program_can_neither_read_such_a_secret_nor_make_the_fixture_its_own() {
    // These are all built into bash, so no program starts.
    const READ: &str = "while read -r line; do echo ${line//-/ }; done < .env.test";
    for case in kinds().filter(|case| case.is_bubblewrap()) {
        for change in [":", "echo A=1 >> .env.test"] {
            let script = format!("echo > began; until [ -e saved ]; do :; done; {change}; {READ}");
            let world = case.running(&[&blind(&script)]);
            sh(&world, FIXTURES);
            let output = run_around(&world, &format!("echo {KEY} >> .env.test"));
            assert!(!output.contains("saved meanwhile"), "{output}");
            assert_eq!(world.read(".env.test"), format!("MODE=test\n{KEY}\n"));
        }
    }
}

#[test]
fn a_fixture_stays_open_to_a_running_command_through_changes_that_bring_no_secret_of_the_users() {
    const ITS_OWN: &str = "head -c 18 /dev/urandom | base64 > keys/test.key; cp keys/test.key own";
    for case in kinds().filter(|case| case.is_bubblewrap()) {
        let world = waiting(
            case,
            "",
            &format!("cat .env.test keys/test.key; {ITS_OWN}; cmp own keys/test.key && echo same"),
        );
        sh(&world, FIXTURES);
        sh(
            &world,
            "git switch -qc other; echo other key > keys/test.key; git commit -qam Other; git switch -q -",
        );
        let output = run_around(&world, "echo PORT=1 >> .env.test; git restore --source other keys");
        assert_has!(output, "PORT=1", "other key", "same");
    }
}

#[test]
fn a_job_goes_on_reading_a_fixture_to_which_the_model_adds_a_value() {
    const FOLLOWS: &str =
        "touch busy; until [[ $(< .env) == *$'A=2\\n'*TOKEN*TOKEN* ]]; do :; done; rev .env > job";
    for case in bubblewraps() {
        let replies = [
            call("shell", json!({"command": blind(FOLLOWS), "background": true})),
            shell(&blind("until [ -e busy ]; do :; done")),
            call("read", json!({"path": ".env"})),
            call("edit", json!({"path": ".env", "old": "A=1", "new": "A=2\nTOKEN=tide-0123456789"})),
            shell(&blind(
                "echo OTHER_TOKEN=dnammoc-0123456789 >> .env; until [ -s job ]; do sleep 0.02; done; cat job",
            )),
            say("Done."),
        ];
        let world = case.world(Model::by_position(replies));
        sh(&world, "git init -q; echo A=1 > .env; git add .; git commit -qm First");
        assert_has!(world.results()[4], "-edit", "-command");
    }
}

#[test]
fn a_key_that_a_person_saves_over_one_that_the_command_had_changed_is_hidden() {
    for case in kinds().filter(|case| case.is_bubblewrap()) {
        for change in ["echo its own > keys/test.key", "chmod 600 keys/test.key"] {
            let after = blind("rev keys/test.key; echo more > notes; git commit -qam Work; echo went on");
            let world = case.running(&[&blind(&format!("{change}; {WAIT}")), &after]);
            sh(&world, FIXTURES);
            let output = run_around(&world, &format!("echo {KEY} > keys/test.key"));
            assert!(output.contains("went on") && !output.contains(REVERSED), "{output}");
            assert_eq!(sh(&world, "git show HEAD:keys/test.key"), "fixture\n");
        }
    }
}

#[test]
fn a_secret_is_known_however_it_is_written_down() {
    const ADDED: &[&str] = &[
        "DB_PASSWORD=saved-meanwhile-1\\nMYSQL_ROOT=saved-meanwhile-1",
        "SIGNING_KEY=\"\\nsaved-meanwhile\\n\"",
        "OPENAI=saved-meanwhile-4fJq81LmZx07TbWc93Kd",
        "ARGUMENTS=--password saved-meanwhile",
    ];
    for case in kinds().filter(|case| case.is_bubblewrap()) {
        for added in ADDED {
            let world = waiting(case, "", "rev .env.test; echo went on");
            sh(&world, FIXTURES);
            let output = run_around(&world, &format!("printf '{added}\\n' >> .env.test"));
            assert!(output.contains("went on") && !output.contains(REVERSED), "{added}: {output}");
        }
    }
}

#[test]
fn what_an_agent_has_written_is_open_to_later_sessions_until_a_person_adds_a_secret() {
    const DRAWS: &str = "echo TOKEN=$(head -c 18 /dev/urandom | base64) >> .env.test; head -c 18 /dev/urandom | base64 > keys/test.key";
    for case in kinds().filter(|case| case.is_bubblewrap()) {
        let edit = json!({"path": "site.env", "old": "A=1", "new": "TOKEN=its-own-0123456789"});
        let first = [shell(&blind(DRAWS)), call("read", json!({"path": "site.env"})), call("edit", edit)];
        let read = || [shell(&blind("cat .env.test keys/test.key site.env > seen")), say("Done.")];
        let world = case.world(Model::in_order(first.into_iter().chain((0..5).flat_map(|_| read()))));
        sh(&world, &format!("echo A=1 > site.env; {FIXTURES}"));
        let sees_all_after = |script: &str| {
            sh(&world, script);
            world.ok(&["run", "--mode", "full", "--no-verify", "Go"]);
            world.ok(&["daemon", "stop"]);
            world.read("seen") == sh(&world, "cat .env.test keys/test.key site.env")
        };
        assert!(sees_all_after("true") && sees_all_after("true") && sees_all_after("git commit -qam Work"));
        assert!(sees_all_after("echo PORT=1 >> site.env"));
        assert!(!sees_all_after("echo OTHER=hunter2 >> site.env"));
    }
}

#[test]
fn a_job_and_a_later_sandbox_share_the_keys_that_either_makes() {
    const JOB: &str = "until [ -e go ]; do :; done; echo by the job > keys/test.key; touch made
        until [[ $(< keys/test.key) == *later ]]; do :; done; cat keys/test.key > found";
    for case in kinds().filter(|case| case.is_bubblewrap()) {
        let replies = [
            call("shell", json!({"command": blind(JOB), "background": true})),
            // The new credential file gives the next command another sandbox.
            shell(&blind("echo A=1 > .env; touch go; until [ -e made ]; do sleep 0.02; done")),
            shell(&blind("cat keys/test.key")),
            shell(&blind(
                "echo made later > keys/test.key; until [ -s found ]; do sleep 0.02; done; cat found",
            )),
            say("Done."),
        ];
        let world = case.world(Model::by_position(replies));
        sh(&world, FIXTURES);
        let results = world.results();
        assert_has!(results[2], "by the job");
        assert_has!(results[3], "made later");
    }
}

#[test]
fn the_values_of_the_latest_commit_are_no_secret_in_a_file_that_differs_from_it() {
    for case in kinds().filter(|case| case.is_bubblewrap()) {
        let world = waiting(case, "", "rev .env.test");
        sh(&world, FIXTURES);
        sh(
            &world,
            &format!("git switch -qc other; echo {KEY} >> .env.test; git commit -qam Other; git switch -q -"),
        );
        assert_has!(run_around(&world, "git switch -q other; echo PORT=1 >> .env.test"), REVERSED, "1=TROP");
    }
}

#[test]
fn a_stash_is_no_commit_and_both_sides_of_a_conflict_are() {
    for case in kinds().filter(|case| case.is_bubblewrap()) {
        let world = waiting(case, "", "rev .env.test; echo went on");
        sh(&world, FIXTURES);
        let output =
            run_around(&world, &format!("echo {KEY} >> .env.test; git stash -q; git stash apply -q"));
        assert!(!output.contains(REVERSED), "{output}");

        let turn = || [shell(&blind("rev .env.test")), say("Done.")];
        let world = case.world(Model::by_position(turn().into_iter().chain(turn())));
        sh(&world, FIXTURES);
        world.ok(&["run", "--mode", "full", "--no-verify", "Go"]);
        sh(
            &world,
            &format!("git switch -qc other; echo {KEY} >> .env.test; git commit -qam Other; git switch -q -"),
        );
        sh(&world, "echo PORT=1 >> .env.test; git commit -qam Port; ! git merge -q other");
        world.ok(&["run", "--continue", "--mode", "full", "--no-verify", "Go"]);
        assert_has!(world.last_results()[1], REVERSED, ">>>>>>>");
    }
}

#[test]
fn a_new_session_reads_a_fixture_of_any_name_that_is_in_conflict_or_plainly_changed() {
    for case in kinds().filter(|case| case.is_bubblewrap()) {
        let world = case.running(&["cat .env.test .flaskenv .env"]);
        sh(&world, &format!("echo APP=shop | tee .flaskenv .dev.vars; ln -s .dev.vars .env; {FIXTURES}"));
        sh(&world, "git switch -qc other; echo A=x!y >> .env.test; git commit -qam Other; git switch -q -");
        sh(
            &world,
            "echo A=2 >> .env.test; git commit -qam Two; ! git merge -q other; echo DEBUG=1 >> .flaskenv",
        );
        assert_has!(world.results()[0], "A=2\n=======\nA=x!y", "APP=shop\nDEBUG=1\nAPP=shop");
    }
}

#[test]
fn an_editors_copy_of_a_credential_file_is_neither_read_nor_added() {
    const COPIES: &str =
        "keys/test.key~ keys/test.key___jb_tmp___ '#.env#' .id_rsa.swp .npmrc.bak 'credentials (1).json'";
    for case in bubblewraps() {
        let world =
            case.running(&[&blind(&format!("rev {COPIES}; echo more > notes; git add -A; echo went on"))]);
        sh(&world, &format!("{FIXTURES}; echo {KEY} | tee {COPIES}"));
        let output = world.results().concat();
        assert!(output.contains("went on") && !output.contains(REVERSED), "{output}");
        assert_eq!(sh(&world, "git diff --cached --name-only"), "notes\n");
    }
}

/// It reads each file that is named like a fixture again and again, as a server that watches them does.
const WATCHES: &str = "echo > began; until [ -e saved ]; do cat .env.test* keys/*; done 2>/dev/null | sort -u | rev; echo went on";

#[test]
fn an_editors_save_halts_nothing_if_it_brings_no_secret() {
    const SAVES: &str = "for draft in .env.test.tmp .env.test___jb_tmp___ .env.test~ '#.env.test#'; do
            cat .env.test > $draft; echo PORT=1 >> $draft; sleep 0.3; mv $draft .env.test
        done; : > keys/test.key; sleep 0.3; echo fixture > keys/test.key";
    let worlds = bubblewraps().map(|case| case.running(&[&blind(WATCHES)]));
    for world in worlds.chain(landlocks().map(|case| fallen_back(case, &[&blind(WATCHES)]))) {
        sh(&world, FIXTURES);
        let run = world.spawn(&["run", "--mode", "auto", "--no-verify", "Go"]);
        eventually("it has begun", || world.work.join("began").exists());
        sh(&world, &format!("{SAVES}; touch saved"));
        run.wait().exits(0);
        assert_has!(world.last_results()[0], "1=TROP", "went on");
    }
}

#[test]
fn a_secret_in_an_editors_draft_does_not_get_out() {
    for case in bubblewraps() {
        let world = case.running(&[&blind(WATCHES)]);
        sh(&world, FIXTURES);
        let saves = format!("echo A=1 > .env.test.tmp; sleep 0.3; echo {KEY} >> .env.test.tmp; sleep 0.3");
        let output = run_around(&world, &saves);
        assert!(!output.contains(REVERSED), "{output}");
    }
}

#[test]
fn the_user_is_told_of_a_halt_for_a_fixture_by_a_command_that_only_reads() {
    for case in landlocks() {
        let world = fallen_back(case, &["cat pipe"]);
        sh(&world, &format!("{FIXTURES}; mkfifo pipe"));
        let run = world.spawn(&["run", "--mode", "auto", "--no-verify", "Go"]);
        // Opening the pipe waits for the command.
        sh(&world, &format!("exec 3> pipe; echo {KEY} >> .env.test"));
        assert_has!(run.wait().exits(0).stderr, "the sandbox killed its commands", ".env.test was saved");
    }
}
