//! Undo and hiding, where folders and files are mounted inside the workspace.

use std::process::Command;

use coderd_proto_tests::*;
use serde_json::json;

use super::{Mount, Turn};

/// Mounts what is at `../outside` at a path in the workspace.
fn mount_at(world: &World, place: &str) -> Mount {
    Mount::by(Command::new("mount").arg("--bind").arg(world.work.join("../outside")), &world.work.join(place))
}

#[test]
fn undo_refuses_while_a_changed_file_is_behind_another_mount() {
    let turn = Turn::of(shell("mkdir share; echo same > share/new"), shell("rm share/notes"));
    let world = &turn.world;
    world.write("../outside/new", "same\n");
    world.write("../outside/notes", "old\n");
    let mount = turn.run_around("bubblewrap", || mount_at(world, "share"));
    assert_has!(world.coder(&["undo"]).stderr, "was changed before a drive was mounted");
    drop(mount);
    assert_has!(world.coder(&["undo"]).stderr, "which is not mounted now");
    world.ok(&["undo", "--file", "share/new"]);
    let _mount = mount_at(world, "share");
    world.ok(&["undo", "--file", "share/notes"]);
    assert_eq!([world.read("share/new"), world.read("share/notes")], ["same\n", "old\n"]);
}

#[test]
fn undo_does_not_take_another_drive_at_the_same_place_for_the_one_that_was_changed() {
    let world = World::doing([shell("echo same > share/new")]);
    world.write("../outside/other", "");
    world.write("../second/new", "same\n");
    let mount = mount_at(&world, "share");
    world.results();
    drop(mount);
    let second = world.work.join("../second");
    let _mount = Mount::by(Command::new("mount").arg("--bind").arg(second), &world.work.join("share"));
    assert_has!(world.coder(&["undo"]).stderr, "on another drive than the one that is now at");
    assert_eq!(world.read("share/new"), "same\n");
    world.ok(&["undo", "--yes"]);
    assert!(!world.work.join("share/new").exists());
}

#[test]
fn a_job_cannot_write_unseen_beneath_a_new_mount() {
    let job = "until [ -e go ]; do sleep 0.02; done; echo lost > share/notes; touch ended";
    let job = call("shell", json!({"command": job, "background": true}));
    let turn = Turn::of(job, shell("touch go; until [ -e ended ]; do sleep 0.02; done"));
    let world = &turn.world;
    world.write("share/notes", "old\n");
    world.write("../outside/other", "");
    drop(turn.run_around("bubblewrap", || mount_at(world, "share")));
    assert_eq!(world.read("share/notes"), "old\n");
}

#[test]
fn a_file_that_is_itself_a_mount_is_undone() {
    let turn = Turn::of(shell("true"), shell("echo agent >> notes"));
    let world = &turn.world;
    world.write("../outside", "old\n");
    world.write("notes", "");
    let _mount = mount_at(world, "notes");
    turn.run_around("bubblewrap", || ());
    assert_eq!(world.read("notes"), "old\nagent\n");
    world.ok(&["undo"]);
    assert_eq!(world.read("notes"), "old\n");
}

#[test]
fn a_change_belongs_to_the_drive_that_was_there_when_its_command_began() {
    let command = "rm share/notes; touch began; until [ -e go ]; do sleep 0.02; done";
    let world = World::within("/opt".as_ref(), Api::Chat, Model::by_position([shell(command), say("Done.")]));
    world.write("../outside/notes", "old\n");
    let mount = mount_at(&world, "share");
    let run = world.spawn(&["run", "--mode", "full", "Go"]);
    eventually("it has deleted the file", || world.work.join("began").exists());
    drop(mount);
    world.write("go", "");
    run.wait().exits(0);
    let _mount = mount_at(&world, "share");
    world.ok(&["undo", "--yes"]);
    assert_eq!(world.read("share/notes"), "old\n");
}

#[test]
fn an_ignored_file_behind_a_mount_is_left_and_the_rest_is_undone() {
    let turn = Turn::of(shell("mkdir share; echo same > share/log"), shell("touch source"));
    let world = &turn.world;
    world.write(".gitignore", "share\n");
    world.write("../outside/log", "same\n");
    let _mount = turn.run_around("bubblewrap", || mount_at(world, "share"));
    assert_has!(world.coder(&["undo"]).exits(0).stderr, "ignored files that were changed before a drive");
    assert_eq!([world.work.join("source").exists(), world.work.join("share/log").exists()], [false, true]);
}

#[test]
fn a_drive_in_a_renamed_workspace_is_still_the_same() {
    let mut world = World::doing([shell("rm share/notes")]);
    world.write("../outside/notes", "old\n");
    let mut mount = mount_at(&world, "share");
    world.results();
    let renamed = world.root.join("renamed");
    std::fs::rename(&world.work, &renamed).unwrap();
    mount.0 = renamed.join("share");
    world.work = renamed;
    world.ok(&["undo"]);
    assert_eq!(world.read("share/notes"), "old\n");
}

#[test]
fn a_credential_on_a_drive_that_is_mounted_during_a_command_is_hidden_from_it() {
    for case in sandboxes::kinds().filter(|case| case.is_bubblewrap()) {
        let command = "touch began; until [ -e go ]; do sleep 0.02; done; cat share/* share/.env | rev";
        // The first is killed, unless it was asleep: reads on a new drive can't be known.
        let world = case.running(&[&sandboxes::blind(command), &sandboxes::blind(command)]);
        world.write("../outside/.env", "KEY=closed\n");
        world.write("../outside/notes", "open\n");
        // Only a mount under a shared one appears in a running sandbox.
        let mut share = Command::new("mount");
        let _shared = Mount::by(share.args(["--make-shared", "--bind"]).arg(&world.work), &world.work);
        let run = world.spawn(&["run", "--mode", "full", "Go"]);
        eventually("it has begun", || world.work.join("began").exists());
        let _mount = mount_at(&world, "share");
        world.write("go", "");
        run.wait().exits(0);
        let output = world.last_results().concat();
        assert!(output.contains("nepo") && !output.contains("desolc"), "{output}");
    }
}
