//! Hiding a file that appears while a command runs. The mounts that a sandbox starts with cover only what was there then, and the
//! kernel drops one when its file is replaced.
//!
//! 1. The daemon tells the supervisor which paths are hidden now. It does so whenever the workspace changes, and before any
//!    program starts.
//! 2. The supervisor reports those that commands can see and did not make themselves.
//! 3. The daemon mounts something over them, which the supervisor has no right to do.
//! 4. The supervisor kills any process that has one open, and lets the program start.

use std::sync::Arc;
use std::time::Duration;

use crate::listener::Answers;
use crate::shell::Jobs;
use crate::wire::Order;
use crate::{Lookout, unblock};

/// Some changes are not reported, such as those outside the workspace.
const POLL: Duration = Duration::from_millis(250);
/// A command that writes without end must not keep the daemon busy.
const REST: Duration = Duration::from_millis(1);

/// Keeps a supervisor told for as long as a job has a process.
pub(crate) async fn keep_told(lookout: Arc<dyn Lookout>, id: u64, jobs: Jobs, answers: Answers) {
    let tell = async {
        let asked = lookout.clone();
        let changes = unblock(move || asked.changes()).await.map(Changes::of).unwrap_or_default();
        loop {
            let has_changed = tokio::time::timeout(POLL, changes.next()).await.is_ok();
            let asked = lookout.clone();
            let paths = unblock(move || asked.hidden()).await;
            if !has_changed || !paths.is_empty() {
                answers.send(&Order::Hidden { paths, held: None });
            }
            tokio::time::sleep(REST).await;
        }
    };
    let mut jobs = jobs.subscribe();
    tokio::select! {
        biased;
        _ = jobs.wait_for(|jobs| jobs.get(&id).is_none_or(|job| !job.alive)) => {}
        () = tell => {}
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
