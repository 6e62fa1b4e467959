//! Real tools in both Linux sandboxes, as root and as an ordinary user. They must be run as root, and touch only files and
//! listeners that they have made.

mod network;
mod network_drives;
mod projects;
mod registries;
mod undo;

use coderd_proto_tests::sandboxes::*;
use coderd_proto_tests::*;

/// The tests that need no more than Rust leave out a sandbox that does not start. Here none may be left out.
#[test]
fn both_sandboxes_are_tested_for_both_users() {
    assert_eq!(cases().count(), 4);
}
