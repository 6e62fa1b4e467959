//! The supervisor's part: it starts a command under the filter, and puts the calls that matter to the daemon.

use std::collections::{HashMap, HashSet};
use std::io;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use super::kernel::Listener;
use super::{Answer, Intent, calls};
use crate::wire::{Report, Reports};

/// Serves all the commands of one supervisor.
pub(crate) struct Interceptor {
    /// The folders that the daemon wants to hear of.
    watched: Vec<PathBuf>,
    /// What the sandbox's mounts keep commands from changing anyway.
    mounted_over: HashSet<PathBuf>,
    reports: Arc<Reports>,
    jobs: Mutex<HashMap<u64, Weak<Job>>>,
}

/// One command, with everything that it starts.
struct Job {
    listener: Listener,
    /// The folders that the daemon has said it need not hear of.
    skipped: Mutex<HashSet<PathBuf>>,
}

impl Interceptor {
    pub(crate) fn new(watched: Vec<PathBuf>, mounted_over: HashSet<PathBuf>, reports: Arc<Reports>) -> Self {
        Self { watched, mounted_over, reports, jobs: Mutex::default() }
    }

    /// Starts a command with a filter of its own, by which its calls are told from those of other commands.
    pub(crate) fn spawn(self: &Arc<Self>, id: u64, command: &mut Command) -> io::Result<Child> {
        // A thread can't shed a filter, so one is made for the purpose.
        let (listener, mut child) = std::thread::scope(|scope| {
            let start = || io::Result::Ok((Listener::install()?, command.spawn()?));
            let starter = std::thread::Builder::new().spawn_scoped(scope, start)?;
            starter.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        })?;
        let job = Arc::new(Job { listener, skipped: Mutex::default() });
        let mut jobs = self.jobs.lock();
        jobs.retain(|_, job| job.strong_count() > 0);
        jobs.insert(id, Arc::downgrade(&job));
        let interceptor = self.clone();
        if let Err(error) = std::thread::Builder::new().spawn(move || interceptor.serve(id, &job)) {
            let _ = child.kill();
            return Err(error);
        }
        Ok(child)
    }

    /// It never waits for an answer, since a call that has not been received yet can be cut short by a signal.
    fn serve(&self, id: u64, job: &Job) {
        while let Some(call) = job.listener.next() {
            match calls::intent_of(&call) {
                Some(intent) if self.matters(&intent, job) => {
                    self.reports.send(&Report::Intends { id, call: call.id, intent }, &[]);
                }
                _ => job.listener.release(call.id, true),
            }
        }
    }

    fn matters(&self, intent: &Intent, job: &Job) -> bool {
        let skipped = job.skipped.lock();
        let is_blocked = |path: &&Path| path.ancestors().any(|above| self.mounted_over.contains(above));
        let is_watched = |path: &&Path| {
            self.watched.iter().any(|folder| path.starts_with(folder))
                && !path.ancestors().skip(1).any(|above| skipped.contains(above))
        };
        let paths = intent.paths();
        paths.is_empty() || (paths.iter().any(is_watched) && !paths.iter().any(is_blocked))
    }

    /// Passes the daemon's answer on to a call that waits for it.
    pub(crate) fn answer(&self, id: u64, call: u64, answer: Answer) {
        let Some(job) = self.jobs.lock().get(&id).and_then(Weak::upgrade) else { return };
        let may_proceed = answer != Answer::Refuse;
        if let Answer::ProceedUnder(folder) = answer {
            job.skipped.lock().insert(folder);
        }
        job.listener.release(call, may_proceed);
    }
}
