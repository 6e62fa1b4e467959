//! The check of one running sandbox. Everything here blocks.

use std::collections::BTreeMap;
use std::io;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock, Weak};
use std::time::{Instant, SystemTime};

use parking_lot::Mutex;

use super::exposure::{Exposed, Exposure, is_held_open};
use super::made::Maker;
use super::slumber::Slumber;
use super::withholding::Withholding;
use super::{Halt, Lookout, POLL};
use crate::intercept::{Inquiry, Question};
use crate::sandbox::guards::Guards;
use crate::sandbox::{Relocation, Setup};

/// Every sentry of this daemon, since several sandboxes may share a workspace.
static ALL: Mutex<Vec<Weak<Sentry>>> = Mutex::new(Vec::new());

/// Keeps one sandbox's commands from the hidden files that appear while they run.
pub(crate) struct Sentry {
    /// Held weakly, since they keep the sandbox's mounts in use.
    guards: Weak<Guards>,
    supervisor: Inquiry,
    exposure: Exposure,
    relocation: Option<Relocation>,
    /// Locked for the whole of a check, so that no second one passes between a mount and its verdict.
    duty: Mutex<Duty>,
    halt: OnceLock<Halt>,
    /// Set before the first process is killed.
    is_halting: AtomicBool,
}

struct Duty {
    /// Those of the jobs that are alive.
    lookouts: BTreeMap<u64, Arc<dyn Lookout>>,
    /// No command had read a hidden file by this time.
    clear_at: SystemTime,
    /// From before that time, if no process was awake then.
    slumber: Option<Slumber>,
    /// When that was taken, and the supervisor was told to forget the files that are no longer being written.
    sampled_at: Instant,
}

impl Sentry {
    /// `questions` leads to the sandbox's supervisor.
    pub(crate) fn new(guards: &Arc<Guards>, setup: &Setup, questions: UnixStream) -> io::Result<Arc<Self>> {
        let duty = Duty {
            lookouts: BTreeMap::new(),
            clear_at: SystemTime::now(),
            slumber: None,
            sampled_at: Instant::now(),
        };
        let sentry = Arc::new(Self {
            supervisor: Inquiry::over(questions)?,
            guards: Arc::downgrade(guards),
            exposure: Exposure::new(guards.root(), setup),
            relocation: setup.profile.relocation.clone(),
            duty: Mutex::new(duty),
            halt: OnceLock::new(),
            is_halting: false.into(),
        });
        let mut all = ALL.lock();
        all.retain(|it| it.strong_count() > 0);
        all.push(Arc::downgrade(&sentry));
        Ok(sentry)
    }

    /// Takes on a job that is about to start. If it is the only one, nobody can have read what is exposed now.
    pub(crate) fn admit(&self, job: u64, lookout: Arc<dyn Lookout>) {
        let mut duty = self.duty.lock();
        if duty.lookouts.is_empty()
            && let Some(guards) = self.guards.upgrade()
        {
            let sighting = lookout.look();
            duty.clear_at = sighting.time;
            // If this fails, so does the job's first check.
            let _ = self.cover(&guards, &sighting.paths);
        }
        // The job could start, read and end between two samples that are alike.
        duty.slumber = None;
        duty.sampled_at = Instant::now();
        duty.lookouts.insert(job, lookout);
    }

    /// Lets go of a job that has no process left.
    pub(crate) fn dismiss(&self, job: u64) {
        self.duty.lock().lookouts.remove(&job);
    }

    /// Whether all that commands have done until now may be passed on. Once it has failed, it always fails.
    pub(crate) fn check(&self) -> Result<(), Halt> {
        let mut duty = self.duty.lock();
        if let Some(halt) = self.halt.get() {
            return Err(halt.clone());
        }
        let Some(lookout) = duty.lookouts.values().next_back().cloned() else { return Ok(()) };
        let Some(guards) = self.guards.upgrade() else { return Err(Halt("it was closed.".to_owned())) };
        let cause = match self.find_read(&guards, &mut duty, &*lookout) {
            Ok(None) => return Ok(()),
            Ok(Some(path)) => {
                format!("{} was saved, and may have been read before it could be hidden", path.display())
            }
            Err(error) => format!("it could not keep the hidden files from a running command ({error})"),
        };
        self.is_halting.store(true, Ordering::SeqCst);
        guards.outdate();
        // A supervisor that does not answer is killed with its commands, by whoever reads its reports.
        let written = self.supervisor.ask(&Question::Halt).unwrap_or_default();
        let mut withholding = Withholding::new(guards.root(), &*lookout, duty.clear_at);
        // They are sorted, so what is in a folder is taken before the folder.
        for path in written.iter().rev() {
            withholding.take(path, &self.outside(path));
        }
        let words = format!("{cause}. The last output is left out.{}", withholding.describe());
        lookout.on_halt(&words);
        Err(self.halt.get_or_init(|| Halt(words)).clone())
    }

    /// This does not block.
    pub(crate) fn has_halted(&self) -> bool {
        self.is_halting.load(Ordering::SeqCst)
    }

    /// Whether its sandbox has been closed. This does not block.
    pub(crate) fn is_relieved(&self) -> bool {
        self.guards.strong_count() == 0
    }

    /// Covers what is exposed, and gives a path that a command may have read first.
    fn find_read(
        &self,
        guards: &Guards,
        duty: &mut Duty,
        lookout: &dyn Lookout,
    ) -> io::Result<Option<PathBuf>> {
        let mut new_sample = None;
        if duty.sampled_at.elapsed() >= POLL {
            self.supervisor.ask(&Question::Forget)?;
            new_sample = Some(Slumber::of(guards.root()));
            duty.sampled_at = Instant::now();
        }
        let sighting = lookout.look();
        for exposed in self.cover(guards, &sighting.paths)? {
            let real = self.outside(&exposed.path);
            let has_slept = || duty.slumber.is_some() && duty.slumber == Slumber::of(guards.root());
            let is_safe =
                || !exposed.has_contents() || lookout.is_unread(&real, duty.clear_at) || has_slept();
            // In this order, a reader is found even if it closes the file between two of the questions.
            if (is_held_open(guards.root(), &exposed) || !is_safe())
                && !self.is_made_elsewhere(&exposed, &real)
            {
                return Ok(Some(real));
            }
        }
        duty.clear_at = sighting.time;
        if let Some(sample) = new_sample {
            duty.slumber = sample;
        }
        Ok(None)
    }

    /// `hidden` are real paths. It gives what it has covered.
    fn cover(&self, guards: &Guards, hidden: &[PathBuf]) -> io::Result<Vec<Exposed>> {
        let hidden: Vec<_> = hidden.iter().map(|path| self.inside(path)).collect();
        let exposed = self.exposure.find(guards.root(), &hidden, &self.supervisor)?;
        if !exposed.is_empty() {
            guards.outdate();
            super::cover::cover(guards.namespace()?, exposed.iter().map(|it| it.path.as_path()))?;
        }
        Ok(exposed)
    }

    /// Whether a file is the work of a command in another sandbox, such as a key for a test, and so no secret of the user's. This
    /// sandbox's own record does not count, since its supervisor has since found the file to be somebody else's.
    fn is_made_elsewhere(&self, exposed: &Exposed, real: &Path) -> bool {
        let all = ALL.lock().clone();
        // In this order, the file is known even if it is renamed or removed between the two questions.
        all.iter().filter_map(Weak::upgrade).any(|sentry| sentry.has_made(exposed, real))
            || Maker::of(exposed).is_some_and(|maker| maker != self.exposure.maker)
    }

    fn has_made(&self, exposed: &Exposed, real: &Path) -> bool {
        let path = self.inside(real);
        self.guards.upgrade().is_some_and(|guards| exposed.is_at(guards.root(), &path))
            && self.supervisor.ask(&Question::Own(path.into())).is_ok_and(|own| !own.is_empty())
    }

    fn inside(&self, path: &Path) -> PathBuf {
        self.relocation.as_ref().map_or_else(|| path.to_owned(), |it| it.inside(path))
    }

    fn outside(&self, path: &Path) -> PathBuf {
        self.relocation.as_ref().map_or_else(|| path.to_owned(), |it| it.outside(path))
    }
}
