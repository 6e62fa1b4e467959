//! Hidden and protected files that a person saves while a command is running.

use super::*;

pub(super) const KEY: &str = "API_KEY=saved-meanwhile-0123456789";
/// `rev` gets a value past masking, so it is the sandbox that is tested.
pub(super) const REVERSED: &str = "elihwnaem-devas";
pub(super) const WAIT: &str = "touch began; until [ -e saved ]; do sleep 0.02; done";

/// Only bubblewrap can hide a file in the workspace.
pub(super) fn bubblewraps() -> impl Iterator<Item = Case> {
    cases().filter(|case| case.is_bubblewrap())
}

/// A world whose one command runs `before`, waits for the person, and runs `after`.
pub(super) fn waiting(case: Case, before: &str, after: &str) -> World {
    case.running(&[&blind(&format!("{before}\n{WAIT}\n{after}\ntrue"))])
}

/// Runs the turn, with a person's script in the middle of its command. It gives that command's output.
pub(super) fn run_around(world: &World, script: &str) -> String {
    let run = world.spawn(&["run", "--mode", "full", "--no-verify", "Go"]);
    eventually("it has begun", || world.work.join("began").exists());
    sh(world, &format!("{script}; touch saved"));
    run.wait().exits(0);
    world.last_results().concat()
}

#[test]
fn a_credential_that_is_made_or_replaced_can_be_read_in_no_way() {
    const WAYS: &str = "for file in .env deep/er/.env.local deep/id_rsa; do
        rev $file; rev < $PWD/deep/../$file; rev /proc/self/cwd/$file; rev <> $file
        ln -s $PWD/$file soft; rev soft; ln $file hard; rev hard; cp $file copy; rev copy; mv $file moved; rev moved
        rm -f soft hard copy moved
    done 2>/dev/null
    mkdir node_modules; mv deep node_modules; mv deep $TMPDIR; rev $TMPDIR/deep/id_rsa
    grep -rh . . 2>/dev/null | rev";
    for case in bubblewraps() {
        for is_replaced in [false, true] {
            let world = waiting(case, "", WAYS);
            sh(&world, "mkdir -p deep/er");
            if is_replaced {
                sh(&world, "echo A=1 | tee .env deep/er/.env.local deep/id_rsa");
            }
            let saves = format!(
                "echo notes > notes
                for file in .env deep/er/.env.local deep/id_rsa; do echo {KEY} > draft; mv draft $file; done"
            );
            let output = run_around(&world, &saves);
            assert!(output.contains("seton") && !output.contains(REVERSED), "{output}");
            assert_eq!(sh(&world, "cat .env deep/er/.env.local deep/id_rsa"), format!("{KEY}\n").repeat(3));
        }
    }
}

#[test]
fn a_program_that_is_running_already_loses_sight_of_it_too() {
    // These are all built into bash, so no program starts.
    let script = "echo > began; until [ -e saved ] && [ -c deep/.env ]; do :; done; read -r line < deep/.env; echo [$line]";
    for case in bubblewraps() {
        let world = case.running(&[&blind(script)]);
        sh(&world, "mkdir deep");
        assert_has!(run_around(&world, &format!("echo {KEY} > deep/.env")), "[]");
    }
}

#[test]
fn a_command_that_holds_it_open_is_killed() {
    for case in bubblewraps() {
        for opening in ["<", "<>"] {
            let world = case.running(&[&blind(&format!("echo A=1 > .env; ({WAIT}; rev) {opening} .env"))]);
            let output = run_around(&world, &format!("echo {KEY} >> .env"));
            assert!(output.contains("Killed by the sandbox") && !output.contains(REVERSED), "{output}");
            assert_eq!(world.read(".env"), format!("A=1\n{KEY}\n"));
        }
    }
}

#[test]
fn a_name_that_is_not_text_is_hidden_too() {
    for case in bubblewraps() {
        let world = waiting(case, "", r"rev $'caf\xe9.env'; echo went on");
        assert_eq!(
            run_around(&world, &format!(r"echo {KEY} > $'caf\xe9.env'")).lines().next(),
            Some("went on")
        );
    }
}

#[test]
fn the_model_is_told_why_git_fails_on_a_file_that_was_hidden_meanwhile() {
    for case in bubblewraps() {
        let world = waiting(case, "", "git add -A");
        sh(&world, "git init -q");
        assert_has!(run_around(&world, &format!("echo {KEY} > .env")), "so run it again");
        assert_eq!(sh(&world, "git ls-files .env"), "");
    }
}

#[test]
fn a_link_that_a_person_makes_hides_and_protects_what_it_leads_to() {
    for case in cases() {
        let world = waiting(case, "", "rev local; echo lost > .env || echo refused");
        let output = run_around(&world, &format!("echo {KEY} > local; ln -s local .env"));
        assert_has!(output, "refused");
        assert_eq!(world.read("local"), format!("{KEY}\n"));
        assert_eq!(output.contains(REVERSED), !case.is_bubblewrap());
    }
}

/// A world with rules of its own, whose command reads some files once a person has saved them. It gives that command's output.
fn saving_and_reading(case: Case, files: &str, text: &str) -> String {
    let world =
        waiting(case, "", &format!("for file in {files}; do rev $file; done 2>/dev/null; echo went on"));
    case.configure(
        &world,
        "sandbox.deny_read = ['private', '*.secret']\nsandbox.allow_read = ['open.env', '~/.cargo/x']",
    );
    sh(&world, "git init -q; echo fund=false > .npmrc; mkdir -p ~/.cargo/bin; ln -s production link");
    let saves = format!(
        "for file in {files}; do
            test $file != linked.env || mv link linked.env; mkdir -p $(dirname $file); echo {text} > $file
        done"
    );
    run_around(&world, &saves)
}

#[test]
fn rules_links_tokens_and_the_homes_credentials_count_too() {
    for case in bubblewraps() {
        for file in
            ["private/notes", "a.secret", ".npmrc", "linked.env", "~/.cargo/credentials.toml", "new/.env"]
        {
            let output = saving_and_reading(case, file, "//registry.test/:_authToken=saved-meanwhile");
            assert!(!output.contains(REVERSED), "{file}: {output}");
            // Of the others it can't always be known that nobody has read them.
            if ["a.secret", "~/.cargo/credentials.toml"].contains(&file) {
                assert_has!(output, "went on");
            }
        }
    }
}

#[test]
fn what_is_allowed_stays_readable() {
    const OPEN: &str =
        "open.env .env.example node_modules/dep/test.key .git/refs/heads/new.env venv.env/activate";
    for case in bubblewraps() {
        assert_eq!(saving_and_reading(case, OPEN, "shown").matches("nwohs").count(), 5);
    }
}

#[test]
fn a_command_can_use_the_credentials_that_it_makes() {
    const SCRIPT: &str = "set -e; mkdir new; echo one > new/a.key; echo two >> new/a.key; mv new keys; cat keys/a.key
        echo three > draft; mv draft .env; sed -i s/three/four/ .env; truncate -s 4 .env; cat .env
        for n in 1 2 3 4 5; do echo >> $n.env & echo >> $n.env & wait; test $(wc -l < $n.env) = 2; done
        exec 7> draft; mv draft open.env; echo >&7; exec 7>&-; test $(wc -l < open.env) = 1
        mkdir -p node_modules/app; echo 1 > node_modules/app/.env; mv node_modules/app app; echo 2 >> app/.env
        for n in 1 2; do echo //registry.test/:_authToken=own-value-$n >> app/.npmrc; done
        test $(cat app/.env app/.npmrc | wc -l) = 4; rm -r app
        ln .env b.env; ln -s .env c.env; cat b.env c.env; rm .env; echo five > .env; cat .env; rm -r keys *.env .env";
    for case in cases() {
        let world = case.running(&[&blind(SCRIPT)]);
        assert_eq!(succeed(&world), ["one\ntwo\nfourfourfourfive\n"]);
    }
}

#[test]
fn a_file_that_a_command_made_is_hidden_once_a_person_fills_it_in() {
    for case in bubblewraps() {
        for save in [format!("echo {KEY} >> .env"), format!("echo {KEY} > draft; mv draft .env")] {
            let world = waiting(
                case,
                "echo API_KEY= > .env; cat .env; ln .env twin",
                "rev .env twin; echo lost > .env",
            );
            let output = run_around(&world, &save);
            assert!(output.starts_with("API_KEY=\n") && !output.contains(REVERSED), "{output}");
            assert_has!(world.read(".env"), KEY);
        }
    }
}

#[test]
fn protected_and_credential_files_that_are_replaced_still_cannot_be_changed() {
    const FILES: &str = ".git/config .mcp.json .env new.env";
    for case in cases() {
        let damage =
            format!("for file in {FILES}; do echo '# lost' >> $file; rm $file; done; git config a.lost true");
        let world = waiting(case, "", &damage);
        sh(&world, "git init -q; echo {} > .mcp.json; echo A=1 > .env");
        let saves = "git config user.name Mine; for file in .mcp.json .env new.env; do echo {} > draft; mv draft $file; done";
        run_around(&world, saves);
        let files = sh(&world, &format!("cat {FILES}"));
        assert!(files.contains("Mine") && !files.contains("lost"), "{files}");
    }
}

#[test]
fn a_job_cannot_read_a_credential_that_is_saved_after_its_call_has_returned() {
    let job =
        json!({"command": blind(&format!("{WAIT}; rev .env > found; touch ended")), "background": true});
    for case in bubblewraps() {
        let replies =
            [call("shell", job.clone()), shell("until [ -e ended ]; do sleep 0.02; done; cat found")];
        let world = case.world(Model::by_position(replies.into_iter().chain([say("Done.")])));
        let output = run_around(&world, &format!("echo {KEY} > .env"));
        assert_eq!((world.read("found").as_str(), output.contains(REVERSED)), ("", false));
    }
}
