//! Files that a person saves between two of the session's changes, the second of which deletes them.

use coderd_proto_tests::*;

/// The person saves `name` between two turns. The second deletes it, and changes another file.
fn save_between(first: &str, name: &str) -> World {
    let second = format!("rm {name}; touch other");
    let replies = [shell(first), say("Done."), shell(&second), say("Done.")];
    let world = World::new(replies);
    world.write(".gitignore", "*.log\n");
    world.write("source", "old\n");
    world.ok(&["run", "--mode", "full", "--no-verify", "Go"]);
    world.write(name, "mine\n");
    world.ok(&["run", "--continue", "--mode", "full", "--no-verify", "Go"]);
    world
}

#[test]
fn it_comes_back_as_the_person_saved_it() {
    for name in ["plan.md", "source", "notes.log"] {
        let world = save_between(&format!("echo its > {name}"), name);
        let undone = world.coder(&["undo", "--all", "--yes"]).exits(0);
        assert_has!(undone.stderr, "it comes back with their save");
        assert_eq!(world.read(name), "mine\n");
        assert!(!world.work.join("other").exists());
        assert_has!(world.coder(&["undo", "--file", name]).stderr, "nothing to undo");
        world.ok(&["redo"]);
        assert!(!world.work.join(name).exists());
    }
}

#[test]
fn one_that_the_session_made_also_comes_back_when_it_is_named() {
    for name in ["plan.md", "notes.log"] {
        let world = save_between(&format!("echo its > {name}"), name);
        world.ok(&["undo", "--file", name]);
        assert_eq!(world.read(name), "mine\n");
    }
}
