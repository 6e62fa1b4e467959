//! A workspace that another machine writes to. The drive is a FUSE mirror of a folder, and a write to that folder is as
//! unknown to the drive's watches as a server's own write is to an NFS client's.

use std::path::{Path, PathBuf};
use std::process::Command;

use coderd_proto_tests::*;
use serde_json::json;

/// A mount, for as long as this is held.
struct Drive {
    server: tempfile::TempDir,
    mounted: PathBuf,
}

impl Drive {
    fn at(mounted: &Path) -> Self {
        let server = tempfile::tempdir_in("/opt").unwrap();
        std::fs::create_dir_all(mounted).unwrap();
        let options = ["-o", "attr_timeout=0,entry_timeout=0"];
        assert!(
            Command::new("bindfs").args(options).arg(server.path()).arg(mounted).status().unwrap().success()
        );
        Self { server, mounted: mounted.to_owned() }
    }

    fn write_on_server(&self, name: &str, contents: &str) {
        std::fs::write(self.server.path().join(name), contents).unwrap();
    }
}

impl Drop for Drive {
    fn drop(&mut self) {
        let _ = Command::new("umount").arg("--lazy").arg(&self.mounted).status();
    }
}

/// Runs two commands. The other machine does its work between them. The drive is at a path in the workspace.
fn run_around(sandbox: &str, place: &str, second: &str, work: impl Fn(&Drive)) -> (Drive, World) {
    let gate = Gate::default();
    let script = [shell("touch first"), shell(second).held(&gate), say("Done.")];
    let world = World::within("/opt".as_ref(), Api::Chat, Model::by_position(script));
    let drive = Drive::at(&world.work.join(place));
    drive.write_on_server("notes", "old\n");
    let run = world.spawn(&["run", "--mode", "full", "--sandbox", sandbox, "Go"]);
    eventually("the first command has ended", || world.model.requests().len() == 2);
    work(&drive);
    gate.open();
    run.wait().exits(0);
    (drive, world)
}

#[test]
fn a_credential_that_another_machine_adds_is_hidden_from_the_next_command() {
    for place in [".", "share"] {
        let command = sandboxes::blind(&format!("cat {place}/notes; rev {place}/.env"));
        let (_drive, world) =
            run_around("bubblewrap", place, &command, |drive| drive.write_on_server(".env", "drawkcab\n"));
        let result = &world.last_results()[1];
        assert!(result.contains("old") && !result.contains("backward"), "{result}");
    }
}

#[test]
fn undo_keeps_what_another_machine_saved_between_two_commands() {
    for place in [".", "share"] {
        let command = format!("echo agent >> {place}/notes");
        let (_drive, world) =
            run_around("none", place, &command, |drive| drive.write_on_server("notes", "saved\n"));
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
        let gate = Gate::default();
        let script = [call("python", json!({"code": "1"})), second.held(&gate), say("Done.")];
        let world = World::within("/opt".as_ref(), Api::Chat, Model::by_position(script));
        let drive = Drive::at(&world.work);
        drive.write_on_server("notes", "old\n");
        drive.write_on_server(".env", "drawkcab\n");
        let run = world.spawn(&["run", "--mode", "full", "--sandbox", "bubblewrap", "Go"]);
        eventually("the first call has ended", || world.model.requests().len() == 2);
        let [here, away] = [".env", "away"].map(|name| drive.server.path().join(name));
        std::fs::rename(&here, &away).unwrap();
        assert!(!world.work.join(".env").exists());
        std::fs::rename(&away, &here).unwrap();
        gate.open();
        run.wait().exits(0);
        let result = &world.last_results()[1];
        assert!(result.contains("old") && !result.contains("backward"), "{result}");
        assert_eq!(world.read(".env"), "drawkcab\n");
    }
}

#[test]
fn a_repository_that_a_person_makes_keeps_its_settings_and_a_commands_does_not() {
    let make = |name| format!("git init -q {name}; git -C {name} config core.editor vim");
    let (_drive, world) = run_around("bubblewrap", ".", &sandboxes::blind(&make("its")), |drive| {
        let mut person = Command::new("sh");
        assert!(person.args(["-ec", &make("theirs")]).current_dir(&drive.server).status().unwrap().success());
    });
    assert_eq!(
        ["theirs", "its"].map(|it| world.read(format!("{it}/.git/config")).contains("vim")),
        [true, false]
    );
}
