//! The supervisor's part: it starts a command under the filter, and puts the calls that matter to the daemon.

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, SyncSender};
use std::sync::{Arc, OnceLock, Weak};
use std::thread::JoinHandle;

use parking_lot::Mutex;
use rustix::io::Errno;
use rustix::process::Signal;

use super::barrier::Barrier;
use super::calls::{self, STARTS};
use super::gits::{self, Gits};
use super::kernel::{self, Listener, Stopped};
use super::objects::{self, is_in_repository};
use super::patches::Reversal;
use super::{Answer, Broker, Informant, Intent};
use crate::sandbox::{Relocation, Setup};
use crate::wire::{Report, Reports, Run};
use crate::{GIT_UPDATES, Look};

/// Serves all the commands of one supervisor.
pub(crate) struct Interceptor {
    /// The folders that the daemon wants to hear of.
    watched: Vec<PathBuf>,
    /// The places in those where commands see other files, whose changes are not the workspace's.
    substituted: HashSet<PathBuf>,
    barrier: Barrier,
    /// Whether commands find a notice in the place of any file.
    shows_notices: bool,
    /// Present if files are hidden by rules.
    informant: Option<Arc<Informant>>,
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
    /// Its id, and whether the daemon hears of its changes.
    run: OnceLock<(u64, bool)>,
    /// Whether its bash has been started. The daemon has only just looked at the workspace then.
    has_begun: AtomicBool,
    /// The calls that wait for the daemon's answer. The paths are as the command sees them.
    waiting: Mutex<HashMap<u64, Waiting>>,
    gits: Gits,
    /// The folders that the daemon has said it need not hear of.
    skipped: Mutex<HashSet<PathBuf>>,
}

/// What a stopped call waits for.
enum Waiting {
    /// Leave to make a change.
    Change(Change),
    /// Leave for a git to go on, which is locking its index.
    Update(Stopped, Intent),
    /// The next step in taking back git's patch.
    Reversal(Reversal),
}

struct Change {
    intent: Intent,
    /// Whether it opens the file.
    is_open: bool,
    /// The process that makes it.
    pid: u32,
    /// The objects of git's for whose check it has waited.
    checked: Option<Vec<PathBuf>>,
    /// Whether it has waited for the daemon to look for a new secret in a fixture.
    has_waited_for_fixture: bool,
}

impl Interceptor {
    pub(crate) fn new(
        setup: &Setup,
        informant: Option<Arc<Informant>>,
        broker: Option<Broker>,
        reports: Arc<Reports>,
    ) -> Arc<Self> {
        let profile = &setup.profile;
        let watched: Vec<_> = profile.writable.iter().map(|entry| entry.path.clone()).collect();
        let substituted = profile.substitutes.keys().filter(|path| {
            setup.overlays.contains(&profile.inside(path)) && watched.iter().any(|it| path.starts_with(it))
        });
        Arc::new(Self {
            substituted: substituted.cloned().collect(),
            watched,
            barrier: Barrier::of(setup),
            shows_notices: profile.backend.has_own_network() && profile.hidden.iter().any(|it| !it.is_dir),
            informant,
            relocation: profile.relocation.clone(),
            broker,
            reports,
            jobs: Mutex::default(),
            spare: Mutex::default(),
        })
    }

    /// Starts a command with a filter of its own, by which its calls are told from those of other commands.
    pub(crate) fn spawn(self: &Arc<Self>, run: &Run, command: &mut Command) -> io::Result<Child> {
        let spare = self.spare.lock().take();
        let starter = spare.map_or_else(|| self.new_starter(), Ok)?;
        starter.job.run.get_or_init(|| (run.id, run.is_intercepted));
        {
            let mut jobs = self.jobs.lock();
            jobs.retain(|_, job| job.strong_count() > 0);
            jobs.insert(run.id, Arc::downgrade(&starter.job));
        }
        // If the thread has ended already, its result says why.
        let _ = starter.command.send(std::mem::replace(command, Command::new("")));
        starter.thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }

    /// Also starts the thread that answers its calls. That comes first, since starting a command is itself stopped.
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
            let (id, _) = job.run.get().copied().unwrap_or_default();
            if STARTS.contains(&call.number) {
                job.gits.note_start(call.pid, calls::program_started_by(&call).as_deref());
            }
            // Where there is a broker there are no mounts to add first.
            let starts_program = STARTS.contains(&call.number)
                && self.broker.is_none()
                && job.has_begun.swap(true, Ordering::Relaxed);
            if starts_program || calls::annotates(&call) {
                let look = if starts_program { Look::Quick } else { Look::Thorough };
                self.reports.send(&Report::Waits { look, id, call: call.id }, &[]);
                continue;
            }
            if job.gits.ends_rewrite(call.pid, || calls::entry_opened_by(&call))
                && let Ok(nowhere) = File::create("/dev/null")
                && listener.finish_with_file(call.id, &nowhere.into(), libc::O_CLOEXEC).is_ok()
            {
                continue;
            }
            let Some(seen) = calls::intent_of(&call) else {
                listener.release(call.id);
                continue;
            };
            if matches!(&seen, Intent::Create(path) if gits::is_index_lock(path))
                && let Some(mut git) = self.barrier.git_call(call.pid)
                && git.words().is(GIT_UPDATES)
            {
                git.is_nested = self.barrier.is_started_by_git(call.pid);
                git.spares_edits = git.is_nested && self.broker.is_none();
                let report = Report::Updates { id, call: call.id, git: job.gits.locate(git) };
                job.waiting.lock().insert(call.id, Waiting::Update(call, seen));
                self.reports.send(&report, &[]);
                continue;
            }
            self.judge(&call, seen, job, listener);
        }
        let mut spare = self.spare.lock();
        if spare.is_none() {
            *spare = self.new_starter().ok();
        }
    }

    /// Refuses a change, puts it to the daemon or lets it go on.
    fn judge(&self, call: &Stopped, seen: Intent, job: &Job, listener: &Listener) {
        let (id, is_reported) = job.run.get().copied().unwrap_or_default();
        let intent = self.for_daemon(seen.clone());
        let change = Change {
            intent: seen,
            is_open: calls::opens(call),
            pid: call.pid,
            checked: None,
            has_waited_for_fixture: false,
        };
        match (self.refusal(call, &change, intent.as_ref()), intent) {
            (Some(errno), _) => self.refuse(&change, call.id, errno, job, listener),
            (None, Some(intent)) if is_reported && self.matters(&intent, job) => {
                job.waiting.lock().insert(call.id, Waiting::Change(change));
                self.reports.send(&Report::Intends { id, call: call.id, intent }, &[]);
            }
            (None, _) => self.let_change(change, call.id, job, listener),
        }
    }

    /// Fails a call, unless git is only writing a stand-in again. If git is applying a patch, it is ended and the patch is taken back.
    fn refuse(&self, change: &Change, call: u64, errno: Errno, job: &Job, listener: &Listener) {
        if let (Intent::Remove(path), Errno::BUSY | Errno::ROFS) = (&change.intent, errno)
            && job.gits.begins_rewrite(change.pid, path)
        {
            return listener.finish(call, Ok(()));
        }
        match job.gits.reversal(change.pid, &change.intent) {
            Some(reversal) => self.take_back(reversal, call, job, listener),
            None => listener.finish(call, Err(errno)),
        }
    }

    /// Goes on with a reversal while git waits in its call. The daemon hears of each step first, as of a command's own change, or
    /// undo would take it for somebody else's.
    fn take_back(&self, mut reversal: Reversal, call: u64, job: &Job, listener: &Listener) {
        let (id, is_reported) = job.run.get().copied().unwrap_or_default();
        while let Some(change) = reversal.next_change() {
            if let Some(intent) = self.for_daemon(change).filter(|it| is_reported && self.matters(it, job)) {
                job.waiting.lock().insert(call, Waiting::Reversal(reversal));
                return self.reports.send(&Report::Intends { id, call, intent }, &[]);
            }
            reversal.take_step();
        }
        let outcome = reversal.outcome();
        self.reports.send(&Report::Output { id, bytes: outcome.len() }, outcome.as_bytes());
        terminate(reversal.pid);
        listener.finish(call, Err(Errno::ACCESS));
    }

    /// A change by its real paths, as the daemon is told it.
    fn for_daemon(&self, seen: Intent) -> Option<Intent> {
        let intent = calls::in_text(seen)?;
        Some(match &self.relocation {
            Some(relocation) => intent.with_paths(|path| relocation.outside(path)),
            None => intent,
        })
    }

    /// `outside` is the change by its real paths.
    fn refusal(&self, call: &Stopped, change: &Change, outside: Option<&Intent>) -> Option<Errno> {
        if let Some(errno) = outside.and_then(|intent| self.barrier.refusal(intent, call.pid)) {
            return Some(errno);
        }
        if self.shows_notices && objects::stores_notice(&change.intent, call.pid) {
            // Nothing else gives git this error, so the daemon knows what to tell the model.
            return Some(Errno::BADMSG);
        }
        let concealment = &self.informant.as_ref()?.concealment;
        if concealment.links_across(&change.intent) {
            // On this error, a tool makes a copy instead.
            return Some(Errno::XDEV);
        }
        let mut is_refused = concealment.refuses(&change.intent);
        if let Intent::Overwrite(path) = &change.intent {
            // The name may be a credential's although it links to an ordinary one. That then has the null device over it.
            is_refused |= is_covered(path)
                || calls::entry_opened_by(call).is_some_and(|it| concealment.is_anothers(&it));
        }
        is_refused.then_some(Errno::ACCESS)
    }

    fn let_change(&self, mut change: Change, call: u64, job: &Job, listener: &Listener) {
        job.gits.note_change(change.pid, &change.intent);
        let Some(Informant { concealment, written, .. }) = self.informant.as_deref() else {
            return listener.release(call);
        };
        let wait_for_check = |change: Change, look: Look| {
            job.waiting.lock().insert(call, Waiting::Change(change));
            let (id, _) = job.run.get().copied().unwrap_or_default();
            self.reports.send(&Report::Waits { id, call, look }, &[]);
        };
        if written.is_some() && !change.has_waited_for_fixture && concealment.takes_fixture(&change.intent) {
            change.has_waited_for_fixture = true;
            return wait_for_check(change, Look::Quick);
        }
        if change.has_waited_for_fixture
            && matches!(&change.intent, Intent::Overwrite(path) if is_covered(path))
        {
            return listener.finish(call, Err(Errno::ACCESS));
        }
        match written {
            Some(written) if self.is_gits_own(&change) => {
                if let Some(objects) = &change.checked {
                    written.note_as_checked(objects);
                } else if let objects @ [_, ..] = &written.objects_used_by(&change.intent)[..] {
                    change.checked = Some(objects.to_vec());
                    return wait_for_check(change, Look::Thorough);
                }
                written.note_gits(&change.intent);
            }
            Some(written) => written.note(&change.intent),
            None => {}
        }
        concealment.expect(&change.intent, change.is_open);
        listener.release(call);
    }

    /// Whether git is changing its repository.
    fn is_gits_own(&self, change: &Change) -> bool {
        change.intent.paths().into_iter().any(is_in_repository) && self.barrier.is_git(change.pid)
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

    /// Lets a stopped call go on, or fail.
    pub(crate) fn answer(&self, id: u64, call: u64, answer: Answer) {
        let Some(job) = self.jobs.lock().get(&id).and_then(Weak::upgrade) else { return };
        let Some(Some(listener)) = job.listener.get() else { return };
        let waiting = job.waiting.lock().remove(&call);
        if let Answer::ProceedUnder(folder) = &answer {
            job.skipped.lock().insert(folder.clone());
        }
        let is_refused = answer == Answer::Refuse;
        match waiting {
            Some(Waiting::Change(change)) if is_refused => {
                self.refuse(&change, call, Errno::ACCESS, &job, listener)
            }
            Some(Waiting::Change(change)) => self.let_change(change, call, &job, listener),
            Some(Waiting::Update(stopped, _)) if is_refused => {
                // Some of git's commands carry on without the lock, and a merge then resets every file. The others are left to
                // fail by themselves, since a tool such as lint-staged takes a git that has no exit code for one that worked.
                if !gits::fails_without_lock(stopped.pid) {
                    terminate(stopped.pid);
                }
                listener.finish(call, Err(Errno::ACCESS));
            }
            Some(Waiting::Update(stopped, seen)) => {
                job.gits.note_as_cleared(stopped.pid);
                self.judge(&stopped, seen, &job, listener);
            }
            Some(Waiting::Reversal(mut reversal)) => {
                reversal.take_step();
                self.take_back(reversal, call, &job, listener);
            }
            None if is_refused => listener.finish(call, Err(Errno::ACCESS)),
            None => listener.release(call),
        }
    }
}

/// On this signal, git removes its locks.
fn terminate(git: u32) {
    crate::table::signal(&HashSet::from([git.cast_signed()]), Signal::TERM);
}

/// Whether a file has the null device mounted over it.
fn is_covered(path: &Path) -> bool {
    !path.starts_with("/dev") && path.exists() && !path.is_file()
}
