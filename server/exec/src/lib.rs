//! Processes: a session's shell, the supervisor that owns its commands, the sandbox around that, its
//! proxy, and the commands' spooled output.
//!
//! No process outlives the daemon. This crate holds all `unsafe` and platform code that deals with
//! processes, and depends on no C code and no other server crate, so that it cross-checks anywhere.

mod bash;
mod blocking;
mod excerpt;
mod git_calls;
mod held;
mod intercept;
pub mod keeper;
mod links;
mod listener;
mod lookout;
mod mounts;
mod network;
pub mod os;
mod pipe;
pub mod programs;
pub mod rpc;
mod sandbox;
pub mod screen;
mod shell;
mod spawn;
mod spool;
pub mod supervisor;
#[cfg(unix)]
mod table;
mod wire;

pub use bash::{ShellState, WRAPPERS, find_bash};
pub use blocking::unblock;
pub use excerpt::Excerpt;
pub use git_calls::{GIT_CHECKOUTS, GIT_UPDATES, GitCall, GitCheck, GitWords};
pub use intercept::{Answer, Intent, OnIntent, Reply};
pub use lookout::{Look, Lookout, Sighting, is_commands_own};
pub use mounts::Mounts;
pub use network::{Admission, Egress, Errand, GH_HOST, Login, PolicyProxy, SIGNER_HOST};
pub use pipe::{Head, read_head};
pub use sandbox::launcher::{Mapping, Opened, READY};
pub use sandbox::{
    Caches, Container, Entry, Guarded, Hiding, HidingRules, Launcher, NOTICE_START, NamePattern, Profile,
    ReadHiding, Relocation, SandboxBackend, Substitute, has_notice, move_paths, stand_in_text,
};
pub use shell::{
    Confinement, Ending, Filter, Finished, Job, Launch, MAX_COMMAND_BYTES, OnOutput, Running, Shell,
};
pub use spool::Spool;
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

/// Whether a process is one of the commands of this daemon's sessions. It is known on Linux alone. Blocks.
pub fn is_own_command(pid: u32) -> bool {
    #[cfg(target_os = "linux")]
    return table::is_supervised(pid.cast_signed());
    #[cfg(not(target_os = "linux"))]
    {
        let _ = pid;
        false
    }
}
