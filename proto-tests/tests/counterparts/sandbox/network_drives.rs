//! A workspace that another machine writes to. The drive is a FUSE mirror of a folder, and a write to that folder is as
//! unknown to the drive's watches as a server's own write is to an NFS client's.

use std::path::Path;
use std::process::Command;

use coderd_proto_tests::*;
use serde_json::json;

use super::{Mount, Turn};

struct Drive {
    _mount: Mount,
    server: tempfile::TempDir,
}

impl Drive {
    /// Like many such drives, it keeps only one time for a file.
    fn at(place: &Path) -> Self {
        let server = tempfile::tempdir_in("/opt").unwrap();
        let options = ["--ctime-from-mtime", "-o", "attr_timeout=0,entry_timeout=0"];
        Self { _mount: Mount::by(Command::new("bindfs").args(options).arg(server.path()), place), server }
    }

    fn write_on_server(&self, name: &str, contents: &str) {
        std::fs::write(self.server.path().join(name), contents).unwrap();
    }
}

/// Runs two commands. The other machine does its work between them. The drive is at a path in the workspace.
fn run_on_drive(sandbox: &str, place: &str, second: &str, work: impl Fn(&Drive)) -> (Drive, World) {
    let turn = Turn::of(shell("touch first"), shell(second));
    let drive = Drive::at(&turn.world.work.join(place));
    drive.write_on_server("notes", "old\n");
    turn.run_around(sandbox, || work(&drive));
    (drive, turn.world)
}

#[test]
fn a_credential_that_another_machine_adds_is_hidden_from_the_next_command() {
    for place in [".", "share"] {
        let command = sandboxes::blind(&format!("cat {place}/notes; rev {place}/.env"));
        let (_drive, world) =
            run_on_drive("bubblewrap", place, &command, |drive| drive.write_on_server(".env", "drawkcab\n"));
        let result = &world.last_results()[1];
        assert!(result.contains("old") && !result.contains("backward"), "{result}");
    }
}

#[test]
fn a_credential_that_another_machine_adds_in_a_new_folder_during_a_command_does_not_get_out() {
    const SPIN: &str = "echo printed; touch began; until read -r line < new/.env; do :; done 2>/dev/null
        rev new/.env | tee copy; until [ -e ended ]; do :; done";
    let script = [shell(&sandboxes::blind(SPIN)), shell("cat copy"), say("Done.")];
    let world = World::within("/opt".as_ref(), Api::Chat, Model::by_position(script));
    let drive = Drive::at(&world.work);
    let run = world.spawn(&["run", "--mode", "full", "--no-verify", "Go"]);
    eventually("it has begun", || world.work.join("began").exists());
    eventually("its output has come", || !world.state_files_with("printed\n").is_empty());
    std::fs::create_dir(drive.server.path().join("new")).unwrap();
    drive.write_on_server("new/.env", "drawkcab\n");
    run.wait();
    let results = world.last_results().concat();
    assert_has!(results, "printed", "new/.env was saved");
    assert!(!results.contains("backward"), "{results}");
}

#[test]
fn a_search_finds_an_edit_that_keeps_the_size_and_the_only_time() {
    let world = World::within("/opt".as_ref(), Api::Chat, Model::in_order([]));
    let _drive = Drive::at(&world.work.join("share"));
    for animal in ["zebra", "camel"] {
        sandboxes::sh(
            &world,
            &format!("echo {animal} > share/animal.txt; touch -d 2020-01-01 share/animal.txt"),
        );
        assert_has!(world.ok(&["search", animal]), "animal.txt");
    }
}

#[test]
fn undo_keeps_what_another_machine_saved_between_two_commands() {
    for place in [".", "share"] {
        let command = format!("echo agent >> {place}/notes");
        let (_drive, world) =
            run_on_drive("none", place, &command, |drive| drive.write_on_server("notes", "saved\n"));
        world.ok(&["undo", "--yes"]);
        assert_eq!(world.read(format!("{place}/notes")), "saved\n");
    }
}

#[test]
fn a_credential_that_was_missing_for_a_moment_stays_hidden() {
    let script = "import os; os.system('cat notes; rev .env; echo x >> .env')";
    for second in [
        shell(&sandboxes::blind("cat notes; rev .env; echo x >> .env")),
        call("python", json!({"code": script})),
    ] {
        let turn = Turn::of(call("python", json!({"code": "1"})), second);
        let world = &turn.world;
        let drive = Drive::at(&world.work);
        drive.write_on_server("notes", "old\n");
        drive.write_on_server(".env", "drawkcab\n");
        turn.run_around("bubblewrap", || {
            let [here, away] = [".env", "away"].map(|name| drive.server.path().join(name));
            std::fs::rename(&here, &away).unwrap();
            assert!(!world.work.join(".env").exists());
            std::fs::rename(&away, &here).unwrap();
        });
        let result = &world.last_results()[1];
        assert!(result.contains("old") && !result.contains("backward"), "{result}");
        assert_eq!(world.read(".env"), "drawkcab\n");
    }
}

#[test]
fn a_repository_that_a_person_makes_keeps_its_settings_and_a_commands_does_not() {
    let make = |name| format!("git init -q {name}; git -C {name} config core.editor vim");
    let (_drive, world) = run_on_drive("bubblewrap", ".", &sandboxes::blind(&make("its")), |drive| {
        let mut person = Command::new("sh");
        assert!(person.args(["-ec", &make("theirs")]).current_dir(&drive.server).status().unwrap().success());
    });
    assert_eq!(
        ["theirs", "its"].map(|it| world.read(format!("{it}/.git/config")).contains("vim")),
        [true, false]
    );
}

#[test]
fn a_drive_that_is_mounted_during_a_turn_is_written_guarded_and_undone() {
    for (sandbox, has_credential) in
        [("bubblewrap", false), ("bubblewrap", true), ("landlock", false), ("none", false)]
    {
        let second = sandboxes::blind("rev share/.env; echo agent >> share/notes");
        let turn = Turn::of(shell("touch first"), shell(&second));
        let world = &turn.world;
        std::fs::create_dir(world.work.join("share")).unwrap();
        let _drive = turn.run_around(sandbox, || {
            let drive = Drive::at(&world.work.join("share"));
            drive.write_on_server("notes", "old\n");
            if has_credential {
                drive.write_on_server(".env", "drawkcab\n");
            }
            drive
        });
        assert_eq!(world.read("share/notes"), "old\nagent\n", "{sandbox}");
        assert!(!world.last_results()[1].contains("backward"), "{sandbox}");
        world.ok(&["undo", "--yes"]);
        assert_eq!(world.read("share/notes"), "old\n", "{sandbox}");
    }
}

#[test]
fn an_edit_that_keeps_a_files_size_and_time_makes_a_proof_stale() {
    let world =
        World::within("/opt".as_ref(), Api::Chat, Model::by_position([shell("touch fixed"), say("Done.")]));
    let drive = Drive::at(&world.work);
    let save = |limit| sandboxes::sh(&world, &format!("echo {limit} > limit; touch --date 2020-01-01 limit"));
    save(10);
    world.coder(&["run", "--mode", "full", "--check", "test -e fixed", "Go"]);
    assert_has!(world.coder(&["verify", "--last"]).stdout, "Current");
    save(11);
    assert_has!(world.coder(&["verify", "--last"]).stdout, "Stale");
    drop(drive);
}
