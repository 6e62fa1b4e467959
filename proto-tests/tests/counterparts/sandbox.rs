//! Real tools in both Linux sandboxes, as root and as an ordinary user. They must be run as root, and touch only files and
//! listeners that they have made.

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
        std::fs::create_dir_all(place).unwrap();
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

/// The tests that need no more than Rust leave out a sandbox that does not start. Here none may be left out.
#[test]
fn both_sandboxes_are_tested_for_both_users() {
    assert_eq!(cases().count(), 4);
}
