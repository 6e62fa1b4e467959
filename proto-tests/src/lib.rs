//! What black-box tests and benchmarks of the real binaries are built from.
//!
//! Each [`World`] has a home, a workspace and a scripted [`Model`] of its own on loopback, and leaves no
//! daemon behind. Set `CODERD_BIN` to test another `coderd` than the one that cargo built.

#![cfg(unix)]
#![allow(clippy::unwrap_used, reason = "a harness fails by panicking")]

mod child;
pub mod drill;
mod mcp;
pub mod measure;
mod model;
pub mod process;
mod pty;
mod rpc;
mod site;
mod world;

use std::path::Path;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

pub use child::{Child, Ran};
pub use mcp::Mcp;
pub use model::{Api, Fault, Gate, Model, Reply, Request, call, say, shell};
pub use pty::{Pty, key};
pub use rpc::{Rpc, data_of, types};
pub use site::Site;
pub use world::World;

/// How long anything may take before a test fails rather than hang. No test measures time.
pub const PATIENCE: Duration = Duration::from_secs(90);

/// The runtime of the scripted models, and of tests that use the Rust client.
pub static RUNTIME: LazyLock<tokio::runtime::Runtime> = LazyLock::new(|| {
    tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build().unwrap()
});

/// Waits for something that sends no event, such as the end of a process.
#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + PATIENCE;
    while !holds() {
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(5));
    }
}

/// Compares text with a committed file, named from the repository's root. `CODERD_BLESS=1` rewrites the file.
#[track_caller]
pub fn golden(path: &str, actual: &str) {
    let file = Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(path);
    if std::env::var_os("CODERD_BLESS").is_some() {
        std::fs::write(&file, actual).unwrap();
    }
    let expected = std::fs::read_to_string(&file).unwrap_or_default();
    let difference = expected.lines().zip(actual.lines()).find(|(expected, actual)| expected != actual);
    assert!(expected == actual, "{path} has drifted; if that is meant, set CODERD_BLESS=1\n{difference:#?}");
}

/// Asserts that a text holds each of some parts.
#[macro_export]
macro_rules! assert_has {
    ($text:expr, $($part:expr),+ $(,)?) => {{
        let text = $text.to_string();
        $(assert!(text.contains(&*$part), "expected {:?} in:\n{text}", $part);)+
    }};
}
