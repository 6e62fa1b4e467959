//! The supervisor's part: it starts a command under the filter, and puts the calls that matter to the daemon.

use std::collections::{HashMap, HashSet};
use std::io;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::sync::mpsc::{self, SyncSender};
use std::sync::{Arc, OnceLock, Weak};
use std::thread::JoinHandle;

use parking_lot::Mutex;
use rustix::io::Errno;

use super::barrier::Barrier;
use super::calls::{self, Action, Reading};
use super::concealment::{Concealment, Outcome};
use super::kernel::{self, Listener, Stopped};
use super::{Answer, Broker, Intent};
use crate::sandbox::{HidingRules, Relocation, Setup};
use crate::wire::{Report, Reports, Run};

/// Serves all the commands of one supervisor.
pub(crate) struct Interceptor {
    /// The folders that the daemon wants to hear of.
    watched: Vec<PathBuf>,
    /// The places in those where commands see other files, whose changes are not the workspace's.
    substituted: HashSet<PathBuf>,
    barrier: Barrier,
    concealment: Concealment,
    relocation: Option<Relocation>,
    broker: Option<Broker>,
    reports: Arc<Reports>,
    jobs: Mutex<HashMap<u64, Weak<Job>>>,
    /// Made between two commands, since the kernel takes a while to install a filter.
    spare: Mutex<Option<Starter>>,
}

/// A thread that has a seccomp filter, and waits to start one command. A filter can't be removed, so the thread is not used again.
struct Starter {
    job: Arc<Job>,
    command: SyncSender<Command>,
    thread: JoinHandle<io::Result<Child>>,
}

/// One command, with everything that it starts.
#[derive(Default)]
struct Job {
    /// Set as soon as the filter is installed.
    listener: OnceLock<Option<Arc<Listener>>>,
    /// The number under which the daemon hears of its changes, if it does.
    reported_as: OnceLock<u64>,
    /// The folders that the daemon has said it need not hear of.
    skipped: Mutex<HashSet<PathBuf>>,
}

impl Interceptor {
    pub(crate) fn new(
        setup: &Setup,
        rules: Option<Box<dyn HidingRules>>,
        broker: Option<Broker>,
        reports: Arc<Reports>,
    ) -> io::Result<Arc<Self>> {
        let profile = &setup.profile;
        let watched: Vec<_> = profile.writable.iter().map(|entry| entry.path.clone()).collect();
        let substituted = profile.substitutes.keys().filter(|path| {
            setup.overlays.contains(&profile.inside(path)) && watched.iter().any(|it| path.starts_with(it))
        });
        Ok(Arc::new(Self {
            substituted: substituted.cloned().collect(),
            watched,
            barrier: Barrier::of(setup),
            concealment: Concealment::new(setup, rules)?,
            relocation: profile.relocation.clone(),
            broker,
            reports,
            jobs: Mutex::default(),
            spare: Mutex::default(),
        }))
    }

    /// Starts a command with a filter of its own, by which its calls are told from those of other commands.
    pub(crate) fn spawn(self: &Arc<Self>, run: &Run, command: &mut Command) -> io::Result<Child> {
        let spare = self.spare.lock().take();
        let starter = spare.map_or_else(|| self.new_starter(), Ok)?;
        if run.is_intercepted {
            starter.job.reported_as.get_or_init(|| run.id);
            let mut jobs = self.jobs.lock();
            jobs.retain(|_, job| job.strong_count() > 0);
            jobs.insert(run.id, Arc::downgrade(&starter.job));
        }
        // If the thread has ended already, its result says why.
        let _ = starter.command.send(std::mem::replace(command, Command::new("")));
        starter.thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }

    /// Also starts the thread that answers its calls. That comes first, since starting a command opens files too.
    fn new_starter(self: &Arc<Self>) -> io::Result<Starter> {
        let job = Arc::new(Job::default());
        let (interceptor, served) = (self.clone(), job.clone());
        std::thread::Builder::new().spawn(move || interceptor.serve(&served))?;

        let program = kernel::program(self.broker.is_some());
        let (command, given) = mpsc::sync_channel::<Command>(1);
        let filtered = job.clone();
        let start = move || {
            let installed = Listener::install(&program).map(Arc::new);
            filtered.listener.get_or_init(|| installed.as_ref().ok().cloned());
            installed?;
            given.recv().map_err(io::Error::other)?.spawn()
        };
        let thread = std::thread::Builder::new().spawn(start).inspect_err(|_| {
            job.listener.get_or_init(|| None);
        })?;
        Ok(Starter { job, command, thread })
    }

    /// It never waits for an answer, since a call that has not been received yet can be cut short by a signal.
    fn serve(self: &Arc<Self>, job: &Job) {
        let Some(listener) = job.listener.wait() else { return };
        while let Some(call) = listener.next() {
            if let Some(broker) = &self.broker
                && Broker::handles(&call)
            {
                broker.pass(call, listener);
                continue;
            }
            match calls::action_of(&call) {
                None => listener.release(call.id),
                Some(Action::Read(reading)) => self.on_read(&call, &reading, listener),
                Some(Action::Change { intent, is_open }) => {
                    self.on_change(&call, intent, is_open, job, listener)
                }
            }
        }
        let mut spare = self.spare.lock();
        if spare.is_none() {
            *spare = self.new_starter().ok();
        }
    }

    fn on_read(&self, call: &Stopped, reading: &Reading, listener: &Listener) {
        match self.concealment.on_read(reading) {
            Outcome::Proceed => listener.release(call.id),
            Outcome::Fail(errno) => listener.finish(call.id, Err(errno)),
            Outcome::Substitute(file) => {
                if let Err(error) = listener.finish_with_file(call.id, &file, reading.flags & libc::O_CLOEXEC)
                {
                    listener.finish(call.id, Err(Errno::from_io_error(&error).unwrap_or(Errno::ACCESS)));
                }
            }
        }
    }

    /// `seen` has the paths as the command sees them.
    fn on_change(&self, call: &Stopped, seen: Intent, is_open: bool, job: &Job, listener: &Listener) {
        let mut intent = calls::in_text(seen.clone());
        if let Some(relocation) = &self.relocation {
            intent = intent.map(|it| it.with_paths(|path| relocation.outside(path)));
        }
        if let Some(errno) = intent.as_ref().and_then(|it| self.barrier.refusal(it, call.pid)) {
            return listener.finish(call.id, Err(errno));
        }
        if self.concealment.refuses(&seen) {
            return listener.finish(call.id, Err(Errno::ACCESS));
        }
        self.concealment.expect(&seen, is_open);
        match (intent, job.reported_as.get()) {
            (Some(intent), Some(&id)) if self.matters(&intent, job) => {
                self.reports.send(&Report::Intends { id, call: call.id, intent }, &[]);
            }
            _ => listener.release(call.id),
        }
    }

    fn matters(&self, intent: &Intent, job: &Job) -> bool {
        let skipped = job.skipped.lock();
        let is_substituted = |path: &&Path| path.ancestors().any(|above| self.substituted.contains(above));
        let is_watched = |path: &&Path| {
            self.watched.iter().any(|folder| path.starts_with(folder))
                && !path.ancestors().skip(1).any(|above| skipped.contains(above))
        };
        let paths = intent.paths();
        paths.is_empty() || (paths.iter().any(is_watched) && !paths.iter().any(is_substituted))
    }

    /// Passes the daemon's answer on to a call that waits for it.
    pub(crate) fn answer(&self, id: u64, call: u64, answer: Answer) {
        let Some(job) = self.jobs.lock().get(&id).and_then(Weak::upgrade) else { return };
        let Some(Some(listener)) = job.listener.get() else { return };
        match answer {
            Answer::Refuse => return listener.finish(call, Err(Errno::ACCESS)),
            Answer::ProceedUnder(folder) => {
                job.skipped.lock().insert(folder);
            }
            Answer::Proceed => {}
        }
        listener.release(call);
    }
}
