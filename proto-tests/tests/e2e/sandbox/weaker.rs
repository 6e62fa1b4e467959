//! Landlock, which a machine falls back to when bubblewrap does not start.

use std::os::unix::fs::PermissionsExt;

use super::*;

pub(super) fn landlocks() -> impl Iterator<Item = Case> {
    cases().filter(|case| !case.is_bubblewrap())
}

/// A world in which `auto` has to fall back.
pub(super) fn fallen_back(case: Case, commands: &[&str]) -> World {
    let world = case.running(commands);
    let blocked = world
        .write("../bwrap", "#!/bin/sh\necho 'bwrap: No permissions to create a new namespace' >&2; exit 1\n");
    std::fs::set_permissions(&blocked, PermissionsExt::from_mode(0o755)).unwrap();
    world.settings(&format!("sandbox.bubblewrap = {blocked:?}"));
    world
}

#[test]
fn a_run_says_once_that_it_fell_back_and_the_report_says_why() {
    for case in landlocks() {
        let world = fallen_back(case, &["echo a > inside", &blind("echo b > ../outside")]);
        let said = world.coder(&["run", "--mode", "auto", "Go"]).exits(0).stderr;
        assert_eq!(said.matches("the weaker sandbox").count(), 1, "{said}");
        assert_eq!((world.read("inside"), world.root.join("outside").exists()), ("a\n".into(), false));
        assert_has!(world.ok(&["status"]), "sandbox landlock", "Can't use bubblewrap: bwrap: No permissions");
    }
}

#[test]
fn a_socket_that_goes_while_bubblewrap_starts_is_no_reason_to_fall_back() {
    const REMOVES_ONE: &str = r#"#!/bin/sh
        for socket in "${0%/*}"/*.sock; do
            case "$*" in *"/${socket##*/}"*) rm "$socket"; break ;; esac
        done
        exec bwrap "$@""#;
    for case in kinds().filter(|case| case.is_bubblewrap()) {
        let world = fallen_back(case, &["touch made"]);
        let wrapper = world.write("../bwrap", REMOVES_ONE);
        world.settings(&format!("sandbox.bubblewrap = {wrapper:?}\nsandbox.landlock_abi = 4"));
        let sockets = ["a.sock", "b.sock"].map(|name| world.root.join(name));
        let _listeners = sockets.each_ref().map(|path| std::os::unix::net::UnixListener::bind(path).unwrap());
        world.ok(&["run", "--mode", "auto", "--no-verify", "Go"]);
        assert!(sockets.iter().all(|path| !path.exists()) && world.work.join("made").exists());
        assert_has!(world.ok(&["status"]), "sandbox bubblewrap");
    }
}

#[test]
fn the_doctor_prints_the_commands_that_give_the_full_sandbox() {
    let world = World::new([]);
    world.settings(&format!("sandbox.bubblewrap = '{}/absent'", world.root.display()));
    assert_has!(
        world.coder(&["doctor", "--offline"]).stdout,
        "For the full sandbox, run:",
        "  sudo ",
        " bubblewrap\n"
    );
}

#[test]
fn credentials_that_it_can_t_hide_are_asked_about_once_for_a_workspace_unless_it_is_named() {
    for case in landlocks() {
        let world = fallen_back(case, &["sh -c 'touch one'", "sh -c 'touch two'"]);
        world.write(".env", "TOKEN=a-private-value\n");
        world.coder(&["run", "--mode", "auto", "Go"]).exits(4);
        assert!(!world.work.join("one").exists());
        world.ok(&["run", "--mode", "auto", "--sandbox", "landlock", "Go"]);
        world.ok(&["run", "--detach", "--mode", "auto", "Go"]);
        assert_has!(answer(&world, &["approve"])["reason"], ".env");
        world.ok(&["wait", "--timeout", "60"]);
        succeed(&world);
    }
}

#[test]
fn credential_files_and_gits_controls_outlast_a_command() {
    const DAMAGE: &str = "git clean -fdx; rm -f .env; echo x > deploy.key; echo x > .git/hooks/pre-commit; git config core.pager x; true";
    for case in landlocks() {
        let world = case.running(&[&blind(DAMAGE)]);
        sh(&world, "git init -q; echo A=1 > .env; echo key > deploy.key; touch junk");
        let config = world.read(".git/config");
        world.coder(&["run", "--mode", "auto", "Go"]);
        assert_eq!(sh(&world, "ls -A; cat .env deploy.key"), ".env\n.git\ndeploy.key\nA=1\nkey\n");
        assert!(world.read(".git/config") == config && !world.work.join(".git/hooks/pre-commit").exists());
    }
}

#[test]
fn a_test_can_use_its_own_port_a_terminal_and_tmp() {
    for case in cases() {
        let world = case
            .running(&["./probe own; file=$(mktemp -p /tmp) && echo temp > $file && cat $file && rm $file"]);
        build_probe(&world.work);
        assert_eq!(succeed(&world), ["port 1, terminal 1\ntemp\n"]);
    }
}

#[test]
fn the_user_is_told_of_what_is_put_back_and_keeps_harmless_settings() {
    for case in kinds().filter(|case| !case.is_bubblewrap()) {
        let world = case.running(&["touch began; until [ -e saved ]; do sleep 0.02; done"]);
        sh(&world, "git init -q");
        let run = world.spawn(&["run", "--mode", "auto", "Go"]);
        eventually("it has begun", || world.work.join("began").exists());
        sh(
            &world,
            "git remote add origin ../remote; git config core.fsmonitor ./watch; echo mine > .git/hooks/pre-commit; touch saved",
        );
        assert_has!(
            run.wait().stderr,
            "core.fsmonitor was set",
            "pre-commit is protected",
            "What was there is in"
        );
        assert_eq!(sh(&world, "git remote; git config core.fsmonitor || true"), "origin\n");
    }
}
