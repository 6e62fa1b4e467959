//! Processes: a session's shell, the supervisor that owns its commands, and their spooled output.
//!
//! No process outlives the daemon. This crate holds all `unsafe` and platform code that deals with
//! processes, and depends on no C code and no other server crate, so that it cross-checks anywhere.

mod bash;
pub mod os;
mod shell;
mod spool;
pub mod supervisor;
#[cfg(unix)]
mod table;
mod wire;

pub use bash::{ShellState, find_bash};
pub use shell::{Ending, Finished, Job, Launch, MAX_COMMAND_BYTES, OnOutput, Running, Shell};
pub use spool::{Excerpt, Spool};
pub use wire::Status;

/// Every command has this variable, set to `TAG.JOB`, by which its strays are found.
const MARKER: &str = "CODERD_JOB";

/// Kills what is left of the commands of every [`Shell`] whose tag starts with `tag`. It is for when a
/// supervisor was itself killed, and works on Linux alone. Blocks.
pub fn sweep(tag: &str) {
    #[cfg(target_os = "linux")]
    table::kill_all(|table| table.family(|process| process.marker().is_some_and(|it| it.starts_with(tag))));
    #[cfg(not(target_os = "linux"))]
    let _ = tag;
}
