//! Where a hidden file came from, which tells whether it may be a secret of the user's. Everything here blocks.

use std::collections::BTreeMap;
use std::fs::Metadata;
use std::io;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use super::Lookout;
use super::exposure::{Exposed, Exposure, exposed_at, owner_of};
use super::made::Maker;
use crate::intercept::{Inquiry, Owner};
use crate::sandbox::guards::Guards;
use crate::sandbox::{Relocation, Setup, Substitute};

/// Those of every sandbox of this daemon, since several may share a workspace.
static ALL: Mutex<Vec<Weak<Origins>>> = Mutex::new(Vec::new());

/// What one sandbox knows of the files that its commands see.
pub(super) struct Origins {
    /// Held weakly, since they keep the sandbox's mounts in use.
    pub(super) guards: Weak<Guards>,
    pub(super) supervisor: Inquiry,
    exposure: Exposure,
    relocation: Option<Relocation>,
    substitutes: BTreeMap<PathBuf, Substitute>,
}

impl Origins {
    /// `questions` leads to the sandbox's supervisor.
    pub(super) fn new(guards: &Arc<Guards>, setup: &Setup, questions: UnixStream) -> io::Result<Arc<Self>> {
        let origins = Arc::new(Self {
            guards: Arc::downgrade(guards),
            supervisor: Inquiry::over(questions)?,
            exposure: Exposure::new(guards.root(), setup),
            relocation: setup.profile.relocation.clone(),
            substitutes: setup.profile.substitutes.clone(),
        });
        let mut all = ALL.lock();
        all.retain(|it| it.strong_count() > 0);
        all.push(Arc::downgrade(&origins));
        Ok(origins)
    }

    /// The hidden files that commands can see, and did not make themselves. `hidden` are real paths.
    pub(super) fn exposed(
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

    /// Whether a file has just what some branch has committed. Git is asked only once about one that has.
    pub(super) fn is_committed(&self, file: &Exposed, lookout: &dyn Lookout) -> bool {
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

    /// Whether a file is the work of a command in another sandbox, such as a key for a test, and so no secret of the user's. This
    /// sandbox's own record does not count, since its supervisor has since found the file to be somebody else's.
    pub(super) fn is_made_elsewhere(&self, exposed: &Exposed, real: &Path) -> bool {
        // In this order, the file is known even if it is renamed or removed between the two questions.
        has_any_made(&exposed.metadata, real)
            || Maker::of(exposed).is_some_and(|maker| maker != self.exposure.maker)
    }

    fn has_made(&self, file: &Metadata, real: &Path) -> bool {
        let path = self.inside(real);
        let seen = self.guards.upgrade().and_then(|guards| exposed_at(guards.root(), &path));
        seen.is_some_and(|seen| {
            seen.is(file) && owner_of(&seen, &path, &self.supervisor).is_ok_and(|it| it == Owner::Commands)
        })
    }

    fn inside(&self, path: &Path) -> PathBuf {
        self.relocation.as_ref().map_or_else(|| path.to_owned(), |it| it.inside(path))
    }

    pub(super) fn outside(&self, path: &Path) -> PathBuf {
        self.relocation.as_ref().map_or_else(|| path.to_owned(), |it| it.outside(path))
    }
}

pub(super) fn is_commands_own(real: &Path) -> bool {
    real.metadata().is_ok_and(|file| has_any_made(&file, real))
}

/// Whether the commands of any sandbox have made a file, which is still at its real path.
fn has_any_made(file: &Metadata, real: &Path) -> bool {
    let all = ALL.lock().clone();
    all.iter().filter_map(Weak::upgrade).any(|origins| origins.has_made(file, real))
}
