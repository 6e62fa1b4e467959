//! Undo, where folders and files are mounted inside the workspace.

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
