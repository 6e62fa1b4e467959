//! The supervisor's end of an [inquiry](super::inquiry). Without interception it knows less: no file is a command's own, and any
//! that has changed may be one that they wrote.

use std::ffi::OsString;
use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use rustix::fs::Access;
use rustix::io::Errno;
use rustix::process::Signal;
use walkdir::WalkDir;

use super::concealment::Concealment;
use super::inquiry::Question;
use super::objects::is_in_repository;
use super::written::Written;
use crate::os::has_changed_since;
use crate::sandbox::{HidingRules, Setup};
use crate::table::{self, Table};
use crate::wire;

/// How long git gets to remove its lock files, where the supervisor does not know which they are.
const GRACE: Duration = Duration::from_millis(100);

/// Knows what one sandbox's commands have done to files. Every path here is as they see it.
pub(crate) struct Informant {
    pub(super) concealment: Concealment,
    /// Present if commands are intercepted, and the sandbox has a sentry.
    pub(super) written: Option<Written>,
    writable: Vec<PathBuf>,
}

impl Informant {
    pub(crate) fn new(setup: &Setup, rules: Box<dyn HidingRules>) -> Arc<Self> {
        let profile = &setup.profile;
        let mut writable: Vec<_> = profile.writable_paths().iter().map(|path| profile.inside(path)).collect();
        writable.extend_from_slice(&setup.overlays);
        if profile.backend.has_own_network() {
            writable.extend(["/tmp", "/var/tmp", "/run", "/dev/shm"].map(PathBuf::from));
        } else if profile.shares_tmp {
            writable.push("/tmp".into());
        }
        Arc::new(Self {
            concealment: Concealment::new(rules, profile.relocation.clone()),
            written: (setup.can_intercept && profile.has_lookout).then(Written::default),
            writable,
        })
    }

    /// Starts the thread that answers the sentry, until that stops asking.
    pub(crate) fn serve(self: Arc<Self>, socket: UnixStream) -> io::Result<()> {
        let answer_all = move || {
            for line in BufReader::new(&socket).lines() {
                (&socket).write_all(&self.answer(serde_json::from_str(&line?)?)?)?;
            }
            io::Result::Ok(())
        };
        std::thread::Builder::new().spawn(answer_all).map(drop)
    }

    fn answer(&self, question: Question) -> io::Result<Vec<u8>> {
        match question {
            Question::Owners(paths) => {
                let owners: Vec<_> = paths.iter().map(|path| self.concealment.owner(path.as_ref())).collect();
                wire::line(&owners)
            }
            Question::Forget => {
                if let Some(written) = &self.written {
                    written.forget();
                }
                wire::line(&())
            }
            Question::Halt(since) => {
                let mut paths = self.halt(since);
                // A person may have saved a credential over one of them.
                paths.retain(|path| !self.concealment.is_anothers(path));
                wire::line(&paths.into_iter().map(OsString::from).collect::<Vec<_>>())
            }
        }
    }

    fn halt(&self, since: SystemTime) -> Vec<PathBuf> {
        let own = std::process::id().cast_signed();
        let commands = |table: &Table| table.family(|process| process.parent == own);
        let Some(written) = &self.written else {
            table::signal(&commands(&Table::read()), Signal::TERM);
            std::thread::sleep(GRACE);
            table::kill_all(commands);
            return self.changed_since(since);
        };
        table::kill_all(commands);
        written.remove_gits_scratch();
        let mut paths = written.paths();
        // A call is noted before Landlock judges it.
        paths.retain(|path| self.writable.iter().any(|folder| path.starts_with(folder)));
        paths
    }

    /// It leaves out git's own files. Git is told instead to ignore credentials, and to wait for a check.
    fn changed_since(&self, since: SystemTime) -> Vec<PathBuf> {
        let is_read_only = |path: &Path| rustix::fs::access(path, Access::WRITE_OK) == Err(Errno::ROFS);
        let walk =
            |top: &PathBuf| WalkDir::new(top).into_iter().filter_entry(|it| !is_in_repository(it.path()));
        let mut paths = Vec::new();
        for entry in self.writable.iter().flat_map(walk).flatten() {
            if !entry.file_type().is_dir()
                && entry.metadata().is_ok_and(|it| has_changed_since(&it, since))
                && !is_read_only(entry.path())
            {
                paths.push(entry.into_path());
            }
        }
        paths.sort();
        paths.dedup();
        paths
    }
}
