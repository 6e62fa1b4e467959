//! Real tools in both Linux sandboxes, as root and as an ordinary user. They must be run as root, and touch only files and
//! listeners that they have made.

mod mounts;
mod network;
mod network_drives;
mod projects;
mod registries;
mod undo;

use std::path::{Path, PathBuf};
use std::process::Command;

use coderd_proto_tests::sandboxes::*;
use coderd_proto_tests::*;

/// A mount, for as long as this is held.
struct Mount(PathBuf);

impl Mount {
    /// The command lacks only its last argument, which is the place.
    fn by(command: &mut Command, place: &Path) -> Self {
        if !place.exists() {
            std::fs::create_dir_all(place).unwrap();
        }
        assert!(command.arg(place).status().unwrap().success());
        Self(place.to_owned())
    }
}

impl Drop for Mount {
    fn drop(&mut self) {
        let _ = Command::new("umount").arg("--lazy").arg(&self.0).status();
        let _ = std::fs::remove_dir(&self.0);
    }
}

/// A turn with two calls.
struct Turn {
    world: World,
    gate: Gate,
}

impl Turn {
    fn of(first: Reply, second: Reply) -> Self {
        let gate = Gate::default();
        let script = [first, second.held(&gate), say("Done.")];
        Self { world: World::within("/opt".as_ref(), Api::Chat, Model::by_position(script)), gate }
    }

    /// Runs it, and does some work between the calls.
    fn run_around<T>(&self, sandbox: &str, work: impl FnOnce() -> T) -> T {
        let run = self.world.spawn(&["run", "--mode", "full", "--sandbox", sandbox, "Go"]);
        eventually("the first call has ended", || self.world.model.requests().len() == 2);
        let result = work();
        self.gate.open();
        run.wait().exits(0);
        result
    }
}

/// The tests that need no more than Rust leave out a sandbox that does not start. Here none may be left out.
#[test]
fn both_sandboxes_are_tested_for_both_users() {
    assert_eq!(cases().count(), 4);
}
