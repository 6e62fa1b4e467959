//! Records what each mutating call of a turn changes, so that it can be undone.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use coderd_config::Settings;
use coderd_history::{Gap, Interceptions, Scope, Scrutiny, Sources};
use coderd_protocol::event::{Access, Keeping, SandboxKind};
use coderd_protocol::{CallId, Problem};
use coderd_store::{Contents, Limits};
use coderd_tools::Sandbox;
use parking_lot::Mutex;

/// What one turn of a session records its calls with. Its functions block.
pub(crate) struct Recorder {
    pub(crate) session: String,
    /// The workspace, and any added folders that are not inside it.
    pub(crate) roots: Vec<PathBuf>,
    /// The git folder of the workspace's own checkout, if that is a linked worktree.
    pub(crate) own_git_dir: Option<PathBuf>,
    pub(crate) scope: Arc<Scope>,
    pub(crate) interceptions: Arc<Interceptions>,
    /// `None` for a session that keeps no history.
    pub(crate) contents: Option<Arc<Contents>>,
    /// Whether the session's files are another host's.
    pub(crate) is_remote: bool,
    pub(crate) has_looked_ahead: AtomicBool,
    /// The latest call that a snapshot served.
    pub(crate) last_observed: Mutex<Option<CallId>>,
}

/// How a call's changes are found.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Method {
    /// A file tool has declared the paths.
    Declared,
    /// The command is stopped before each change.
    Intercepted,
    /// The workspace is compared with a snapshot.
    Snapshot,
}

impl Method {
    /// `sandbox` is the one that holds the session's commands. It blocks the first time.
    pub(crate) fn of(accesses: &[Access], sandbox: Option<&Sandbox>) -> Self {
        let has = |wanted: fn(&Access) -> bool| accesses.iter().any(wanted);
        if has(|it| matches!(it, Access::Mcp { .. } | Access::Unsandboxed { .. })) {
            Self::Snapshot
        } else if !has(|it| matches!(it, Access::Process { .. })) {
            Self::Declared
        } else if sandbox.is_some_and(|sandbox| sandbox.profile.backend.can_intercept()) {
            Self::Intercepted
        } else {
            Self::Snapshot
        }
    }

    /// As the log says it.
    pub(crate) fn keeping(self) -> Option<Keeping> {
        match self {
            Self::Declared => None,
            Self::Intercepted => Some(Keeping::Intercepted),
            Self::Snapshot => Some(Keeping::Snapshot),
        }
    }
}

/// What a person is asked to allow, where a change could not be undone.
pub(crate) fn irreversible(gap: Gap) -> Access {
    Access::Irreversible { path: gap.path.to_string_lossy().into_owned(), why: gap.why }
}

pub(crate) fn limits(settings: &Settings) -> Limits {
    let mebibytes = |count: u32| u64::from(count) << 20;
    Limits {
        max_age: Duration::from_hours(24 * u64::from(settings.undo.max_age)),
        max_size: mebibytes(settings.undo.max_size),
        min_free: mebibytes(settings.undo.min_free),
        max_file_size: mebibytes(settings.undo.max_file_size),
    }
}

impl Recorder {
    /// Begins the reading that the turn's first change will need, while the model is at work. It does not block.
    pub(crate) fn start(&self, sandbox: SandboxKind) {
        let may_intercept = cfg!(target_os = "linux")
            && matches!(sandbox, SandboxKind::Auto | SandboxKind::Bubblewrap | SandboxKind::Landlock);
        if !self.is_remote {
            self.has_looked_ahead.store(!may_intercept, Ordering::Relaxed);
            self.scope.look_ahead(!may_intercept, !may_intercept);
        }
    }

    /// A turn that has changed something needs the workspace's hash before it ends. It does not block.
    pub(crate) fn expect_hash(&self) {
        if !self.is_remote && !self.has_looked_ahead.swap(true, Ordering::Relaxed) {
            self.scope.look_ahead(true, false);
        }
    }

    /// The workspace's source files as they are now. `None` if any of it is not walked.
    pub(crate) fn sources(&self, scrutiny: Scrutiny) -> Result<Option<Sources>, Problem> {
        if self.is_remote {
            return Ok(None);
        }
        // What a snapshot has missed must be found by `record_unreported`, which logs it.
        if scrutiny != Scrutiny::Reports && self.last_observed.lock().is_some() {
            return Ok(self.scope.sources_apart(scrutiny)?);
        }
        Ok(self.scope.sources(scrutiny)?)
    }

    /// The workspace's hash, unless a source file has been edited since an earlier look.
    pub(crate) fn hash_if_unedited(&self, earlier: Option<&Sources>) -> Option<String> {
        let now = self.sources(Scrutiny::Reports).ok()??;
        if earlier == Some(&now) { Some(now.hash) } else { None }
    }

    /// Brings the snapshot up to date if a call needs one, and says what the call could destroy that is not kept.
    pub(crate) fn gaps(
        &self,
        method: Method,
        accesses: &[Access],
        has_hooks: bool,
    ) -> Result<Vec<Access>, Problem> {
        if self.is_remote {
            let may_change = |it: &Access| {
                it.mutates()
                    && matches!(
                        it,
                        Access::Process { .. } | Access::FileWrite { .. } | Access::FileDelete { .. }
                    )
            };
            let gap = Gap { path: self.roots[0].clone(), why: "its files are on another host".to_owned() };
            let is_gap = self.contents.is_some() && accesses.iter().any(may_change);
            return Ok(if is_gap { vec![irreversible(gap)] } else { Vec::new() });
        }
        if method != Method::Snapshot && !has_hooks {
            return Ok(Vec::new());
        }
        Ok(self.scope.snapshot()?.into_iter().map(irreversible).collect())
    }
}
