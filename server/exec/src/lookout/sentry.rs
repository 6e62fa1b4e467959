//! The check of one running sandbox. Everything here blocks.

use std::collections::BTreeMap;
use std::io;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock, Weak};
use std::time::{Instant, SystemTime};

use parking_lot::Mutex;

use super::exposure::{Exposed, Exposure, is_held_open, owner_of};
use super::made::Maker;
use super::slumber::Slumber;
use super::withholding::Withholding;
use super::{Halt, Look, Lookout, POLL};
use crate::intercept::{Inquiry, Owner};
use crate::sandbox::guards::Guards;
use crate::sandbox::{Relocation, Setup, Substitute};

/// Every sentry of this daemon, since several sandboxes may share a workspace.
static ALL: Mutex<Vec<Weak<Sentry>>> = Mutex::new(Vec::new());

/// Keeps one sandbox's commands from the hidden files that appear while they run.
pub(crate) struct Sentry {
    /// Held weakly, since they keep the sandbox's mounts in use.
    guards: Weak<Guards>,
    supervisor: Inquiry,
    exposure: Exposure,
    relocation: Option<Relocation>,
    substitutes: BTreeMap<PathBuf, Substitute>,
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
        let sentry = Arc::new(Self {
            supervisor: Inquiry::over(questions)?,
            guards: Arc::downgrade(guards),
            exposure: Exposure::new(guards.root(), setup),
            relocation: setup.profile.relocation.clone(),
            substitutes: setup.profile.substitutes.clone(),
            is_intercepted: setup.profile.backend.can_intercept(),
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
            let sighting = lookout.look(Look::Quick);
            duty.clear_at = sighting.time;
            // If this fails, so does the job's first check.
            if let Ok(exposed) = self.exposed(&guards, &*lookout, &sighting.paths) {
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
        let Some(guards) = self.guards.upgrade() else { return Err(Halt("it was closed.".to_owned())) };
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
        let written = self.supervisor.halt(duty.clear_at).unwrap_or_default();
        let mut withholding = Withholding::new(guards.root(), &*lookout, duty.clear_at);
        if !uncovered.is_some_and(|paths| paths.iter().all(|path| lookout.is_unread(path, duty.clear_at))) {
            // They are sorted, so what is in a folder is taken before the folder.
            for path in written.iter().rev() {
                withholding.take(path, &self.outside(path));
            }
        }
        let mut words = format!("{cause}. The last output is left out.{}", withholding.describe());
        if !crate::intercept::is_available() {
            words += " On this system a file that a command makes counts too, so keys for tests belong in $TMPDIR.";
        }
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
            self.supervisor.forget()?;
            duty.next_slumber = Slumber::of(guards);
            duty.sampled_at = Instant::now();
        }
        let began = Instant::now();
        let sighting = lookout.look(look);
        let exposed = self.exposed(guards, lookout, &sighting.paths)?;
        let is_covered = self.cover(guards, &exposed);
        let mut uncovered = Vec::new();
        for file in exposed {
            let real = self.outside(&file.path);
            let is_secret = || !self.is_made_elsewhere(&file, &real) && !self.is_committed(&file, lookout);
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

    /// `hidden` are real paths.
    fn exposed(
        &self,
        guards: &Guards,
        lookout: &dyn Lookout,
        hidden: &[PathBuf],
    ) -> io::Result<Vec<Exposed>> {
        let hidden: Vec<_> = hidden.iter().map(|path| self.inside(path)).collect();
        let mut exposed = self.exposure.find(guards.root(), &hidden, &self.supervisor)?;
        if !crate::intercept::is_available() {
            // The supervisor can't tell, but a command may be copying a template, checking out a fixture or running in a proof.
            let is_harmless = |file: &Exposed| {
                !file.has_contents() || self.is_only_in_view(file) || self.is_committed(file, lookout)
            };
            exposed.retain(|file| !(file.metadata.is_file() && is_harmless(file)));
        }
        Ok(exposed)
    }

    /// Whether a file is in a folder that takes commands' writes in the workspace's place, and not in the workspace.
    fn is_only_in_view(&self, file: &Exposed) -> bool {
        let real = self.outside(&file.path);
        let has_it = |(place, substitute): (&PathBuf, &Substitute)| match substitute {
            Substitute::Overlay { upper: own, .. } | Substitute::Writable(own) => {
                real.strip_prefix(place).is_ok_and(|rest| own.join(rest).exists())
            }
            Substitute::ReadOnly(_) => false,
        };
        !real.exists() && self.substitutes.iter().any(has_it)
    }

    /// Git is asked only once about a file that is.
    fn is_committed(&self, file: &Exposed, lookout: &dyn Lookout) -> bool {
        if Maker::of(file) == Some(Maker::GIT) {
            return true;
        }
        let real = self.outside(&file.path);
        let is_committed = lookout.is_committed(&real) && real.metadata().is_ok_and(|it| file.is(&it));
        if is_committed {
            Maker::GIT.record(file);
        }
        is_committed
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
            && owner_of(exposed, &path, &self.supervisor).is_ok_and(|owner| owner == Owner::Commands)
    }

    fn inside(&self, path: &Path) -> PathBuf {
        self.relocation.as_ref().map_or_else(|| path.to_owned(), |it| it.inside(path))
    }

    fn outside(&self, path: &Path) -> PathBuf {
        self.relocation.as_ref().map_or_else(|| path.to_owned(), |it| it.outside(path))
    }
}
