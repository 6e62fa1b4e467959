//! The check of one running sandbox. Everything here blocks.

use std::collections::BTreeMap;
use std::io;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::{Instant, SystemTime};

use parking_lot::Mutex;

use super::exposure::{Exposed, is_held_open};
use super::origin::Origins;
use super::slumber::Slumber;
use super::withholding::Withholding;
use super::{Halt, Look, Lookout, POLL};
use crate::sandbox::Setup;
use crate::sandbox::guards::Guards;

/// Keeps one sandbox's commands from the hidden files that appear while they run.
pub(crate) struct Sentry {
    origins: Arc<Origins>,
    /// Whether the supervisor is sure to know the files that commands make, and to refuse a write to one that is covered.
    is_intercepted: bool,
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
    /// When the check began that found this.
    cleared_at: Instant,
    /// From before that time, if no process was awake then.
    slumber: Option<Slumber>,
    /// A later sample, which takes that one's place at the next check that is clear.
    next_slumber: Option<Slumber>,
    /// When that was taken, and the supervisor was told to forget the files that are no longer being written.
    sampled_at: Instant,
}

/// What a check has found.
enum Finding {
    /// No command has read a hidden file.
    Clear,
    /// None had at an earlier time, and the lookout has not looked since.
    Stale,
    /// This file has been covered too late.
    Read(PathBuf),
    /// These could not be covered.
    Uncovered(Vec<PathBuf>),
}

impl Sentry {
    /// `questions` leads to the sandbox's supervisor.
    pub(crate) fn new(guards: &Arc<Guards>, setup: &Setup, questions: UnixStream) -> io::Result<Arc<Self>> {
        let duty = Duty {
            lookouts: BTreeMap::new(),
            clear_at: SystemTime::now(),
            cleared_at: Instant::now(),
            slumber: None,
            next_slumber: None,
            sampled_at: Instant::now(),
        };
        Ok(Arc::new(Self {
            origins: Origins::new(guards, setup, questions)?,
            is_intercepted: setup.profile.backend.can_intercept(),
            duty: Mutex::new(duty),
            halt: OnceLock::new(),
            is_halting: false.into(),
        }))
    }

    /// Takes on a job that is about to start. If it is the only one, nobody can have read what is exposed now.
    pub(crate) fn admit(&self, job: u64, lookout: Arc<dyn Lookout>) {
        let mut duty = self.duty.lock();
        if duty.lookouts.is_empty()
            && let Some(guards) = self.origins.guards.upgrade()
        {
            let sighting = lookout.look(Look::Quick);
            duty.clear_at = sighting.time;
            // If this fails, so does the job's first check.
            if let Ok(exposed) = self.origins.exposed(&guards, &*lookout, &sighting.paths) {
                self.cover(&guards, &exposed);
            }
        }
        // The job could start, read and end between two samples that are alike.
        duty.slumber = None;
        duty.next_slumber = None;
        duty.sampled_at = Instant::now();
        duty.lookouts.insert(job, lookout);
    }

    /// Lets go of a job that has no process left.
    pub(crate) fn dismiss(&self, job: u64) {
        self.duty.lock().lookouts.remove(&job);
    }

    /// Whether all that commands have done until now may be passed on. Only a quick look can leave that open. An error says that
    /// it never may, and every later check gives the same.
    pub(crate) fn check(&self, look: Look) -> Result<bool, Halt> {
        let asked_at = Instant::now();
        let mut duty = self.duty.lock();
        if let Some(halt) = self.halt.get() {
            return Err(halt.clone());
        }
        let Some(lookout) = duty.lookouts.values().next_back().cloned() else { return Ok(true) };
        if duty.cleared_at > asked_at {
            return Ok(true);
        }
        let Some(guards) = self.origins.guards.upgrade() else {
            return Err(Halt("it was closed.".to_owned()));
        };
        let (cause, uncovered) = match self.find(&guards, &mut duty, &*lookout, look) {
            Ok(Finding::Clear) => return Ok(true),
            Ok(Finding::Stale) => return Ok(false),
            Ok(Finding::Read(path)) => (
                format!("{} was saved, and may have been read before it could be hidden", path.display()),
                None,
            ),
            Ok(Finding::Uncovered(paths)) => {
                let cause = format!(
                    "{} was saved, and this sandbox can't hide it from a running command",
                    paths[0].display()
                );
                (cause, Some(paths))
            }
            Err(error) => {
                (format!("it could not keep the hidden files from a running command ({error})"), None)
            }
        };
        self.is_halting.store(true, Ordering::SeqCst);
        guards.outdate();
        // A supervisor that does not answer is killed with its commands, by whoever reads its reports.
        let written = self.origins.supervisor.halt(duty.clear_at).unwrap_or_default();
        let mut withholding = Withholding::new(guards.root(), &*lookout, duty.clear_at);
        if !uncovered.is_some_and(|paths| paths.iter().all(|path| lookout.is_unread(path, duty.clear_at))) {
            // They are sorted, so what is in a folder is taken before the folder.
            for path in written.iter().rev() {
                withholding.take(path, &self.origins.outside(path));
            }
        }
        let mut words = format!("{cause}. The last output is left out.{}", withholding.describe());
        if !crate::intercept::is_available() {
            words += " On this system a file that a command makes counts too, so keys for tests belong in $TMPDIR.";
        }
        lookout.on_halt(&words, duty.clear_at);
        Err(self.halt.get_or_init(|| Halt(words)).clone())
    }

    /// This does not block.
    pub(crate) fn has_halted(&self) -> bool {
        self.is_halting.load(Ordering::SeqCst)
    }

    /// Whether its sandbox has been closed. This does not block.
    pub(crate) fn is_relieved(&self) -> bool {
        self.origins.guards.strong_count() == 0
    }

    /// Covers what is exposed, and says whether that was in time.
    fn find(
        &self,
        guards: &Guards,
        duty: &mut Duty,
        lookout: &dyn Lookout,
        look: Look,
    ) -> io::Result<Finding> {
        // What has been written since the last clear check must not be forgotten.
        if duty.sampled_at.elapsed() >= POLL && duty.cleared_at >= duty.sampled_at {
            self.origins.supervisor.forget()?;
            duty.next_slumber = Slumber::of(guards);
            duty.sampled_at = Instant::now();
        }
        let began = Instant::now();
        let sighting = lookout.look(look);
        let exposed = self.origins.exposed(guards, lookout, &sighting.paths)?;
        let is_covered = self.cover(guards, &exposed);
        let mut uncovered = Vec::new();
        for file in exposed {
            let real = self.origins.outside(&file.path);
            let is_secret = || {
                !self.origins.is_made_elsewhere(&file, &real) && !self.origins.is_committed(&file, lookout)
            };
            if !is_covered {
                if file.has_contents() && is_secret() {
                    uncovered.push(real);
                }
                continue;
            }
            let has_slept = || duty.slumber.is_some() && duty.slumber == Slumber::of(guards);
            let is_safe = || !file.has_contents() || lookout.is_unread(&real, duty.clear_at) || has_slept();
            // In this order, a reader is found even if it closes the file between two of the questions.
            if (is_held_open(guards.root(), &file) || !is_safe()) && is_secret() {
                return Ok(Finding::Read(real));
            }
        }
        if !uncovered.is_empty() {
            return Ok(Finding::Uncovered(uncovered));
        } else if !sighting.is_current {
            return Ok(Finding::Stale);
        }
        duty.clear_at = sighting.time;
        duty.cleared_at = began;
        duty.slumber.clone_from(&duty.next_slumber);
        Ok(Finding::Clear)
    }

    /// Says whether it could. Landlock has no mounts, and those of a container may be root's.
    fn cover(&self, guards: &Guards, exposed: &[Exposed]) -> bool {
        if exposed.is_empty() {
            return true;
        }
        guards.outdate();
        let paths = exposed.iter().map(|it| it.path.as_path());
        guards.namespace().is_some_and(|it| super::cover::cover(it, paths, !self.is_intercepted).is_ok())
    }
}
