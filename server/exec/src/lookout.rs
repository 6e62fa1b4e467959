//! Hiding a file that appears while a command runs. The mounts that a sandbox starts with cover only what was there then, and the
//! kernel drops one when its file is replaced.
//!
//! No mount can be made in the very instant of a save, so a running program may read the file first. What it has read must then
//! not get out. A [`Sentry`] checks its sandbox whenever the workspace changes, before a program starts, and before output or a
//! network request is passed on:
//!
//! 1. It looks for hidden files that commands can see and did not make themselves, and mounts something over each.
//! 2. It asks whether anybody has read one since it was saved. The kernel reports a read before the reader gets the bytes.
//! 3. If so, or if that can't be known, it halts the sandbox, unless every process there was asleep. What was held is dropped, and
//!    what was being written is withheld.
//!
//! Where no mount can be added, as under Landlock, such a file always halts the sandbox.

#[cfg(target_os = "linux")]
mod cover;
#[cfg(target_os = "linux")]
mod exposure;
#[cfg(target_os = "linux")]
mod made;
#[cfg(target_os = "linux")]
mod origin;
#[cfg_attr(not(target_os = "linux"), path = "lookout/no_sentry.rs")]
mod sentry;
#[cfg(target_os = "linux")]
mod slumber;
#[cfg(target_os = "linux")]
mod withholding;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

pub(crate) use self::sentry::Sentry;
use crate::shell::Jobs;
use crate::unblock;

/// Some changes are not reported, such as those outside the workspace.
const POLL: Duration = Duration::from_millis(250);
/// A command that writes without end must not keep the daemon busy.
const REST: Duration = Duration::from_millis(1);

/// Knows the hidden files of a workspace.
pub trait Lookout: Send + Sync {
    /// What may have to be hidden now. Blocks.
    fn look(&self, look: Look) -> Sighting;
    /// Whether a file is known to have been saved since the time of a sighting, and not to have been read afterwards. Blocks.
    fn is_unread(&self, path: &Path, since: SystemTime) -> bool;
    /// Whether a file has just what some branch has committed, which commands can read anyway. It counts as no read. Blocks.
    fn is_committed(&self, path: &Path) -> bool;
    /// A descriptor that becomes readable when the workspace changes, if there is one. Blocks.
    fn changes(&self) -> Option<std::fs::File>;
    /// A folder that neither commands nor file tools can read, for files that may have a secret in them.
    fn withheld_folder(&self) -> PathBuf;
    /// Has a file count as a credential file from now on, and says whether it could. Blocks.
    fn hide_in_place(&self, path: &Path) -> bool;
    /// Hears why the sandbox was halted, which the user must be told. The files that it has written since a time have been withheld.
    /// Blocks.
    fn on_halt(&self, why: &str, since: SystemTime);
}

/// How hard a [`Lookout`] looks. The two differ only where changes are not reported, as on a network drive.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Look {
    /// It may give what it saw earlier.
    Quick,
    /// It scans the whole workspace if it must.
    Thorough,
}

/// What a [`Lookout`] has seen.
pub struct Sighting {
    /// The paths that may have to be hidden.
    pub paths: Vec<PathBuf>,
    /// Whatever was saved before this time is among them.
    pub time: SystemTime,
    /// Whether that is the time of this look, rather than of an earlier one.
    pub is_current: bool,
}

/// Whether the commands of some running sandbox have written a hidden file or a fixture, and nobody else has saved it since. Blocks.
pub fn is_commands_own(_path: &Path) -> bool {
    std::cfg_select! {
        target_os = "linux" => { origin::is_commands_own(_path) }
        _ => { false }
    }
}

/// Why every command of a sandbox was killed, in words for the model and the user.
#[derive(Clone)]
pub(crate) struct Halt(pub(crate) String);

/// Has a sandbox checked for as long as a job has a process.
pub(crate) async fn keep_checking(sentry: Arc<Sentry>, lookout: Arc<dyn Lookout>, id: u64, jobs: Jobs) {
    let check = async {
        let changes = unblock(move || lookout.changes()).await.map(Changes::of).unwrap_or_default();
        loop {
            let _ = tokio::time::timeout(POLL, changes.next()).await;
            let sentry = sentry.clone();
            // Whoever reads the supervisor's reports learns of a halt by its own check.
            let _ = unblock(move || sentry.check(Look::Quick)).await;
            tokio::time::sleep(REST).await;
        }
    };
    let mut jobs = jobs.subscribe();
    tokio::select! {
        biased;
        _ = jobs.wait_for(|jobs| jobs.get(&id).is_none_or(|job| !job.alive)) => {}
        () = check => {}
    }
}

#[derive(Default)]
struct Changes {
    #[cfg(unix)]
    descriptor: Option<tokio::io::unix::AsyncFd<std::fs::File>>,
}

impl Changes {
    fn of(_file: std::fs::File) -> Self {
        std::cfg_select! {
            unix => {
                use tokio::io::{Interest, unix::AsyncFd};

                #[allow(unsafe_code)]
                // SAFETY: a `File` owns its descriptor, and nothing else can reach this one.
                let descriptor = unsafe { AsyncFd::register_with_interest(_file, Interest::READABLE) };
                Self { descriptor: descriptor.ok() }
            }
            _ => { Self::default() }
        }
    }

    /// Without a descriptor it never returns.
    async fn next(&self) {
        #[cfg(unix)]
        if let Some(descriptor) = &self.descriptor
            && let Ok(mut readiness) = descriptor.readable().await
        {
            return readiness.clear_ready();
        }
        std::future::pending().await
    }
}
