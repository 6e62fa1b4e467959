//! Records what each mutating call of a turn changes, so that it can be undone.

mod recording;
pub(crate) mod unlogged;

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use coderd_config::Settings;
use coderd_history::{Gap, Interceptions, Keeper, Scope};
use coderd_protocol::event::{Access, Keeping, SandboxKind};
use coderd_protocol::{CallId, Problem};
use coderd_store::{Contents, Limits};
use coderd_tools::Sandbox;
use parking_lot::Mutex;

pub(crate) use self::recording::{Call, Recorded, Recording};
use crate::session::Session;
use crate::writer::{Batch, Writer};
use crate::{access, unblock};

/// What one turn of a session records its calls with. Its functions block.
pub(crate) struct Recorder {
    session: String,
    /// The workspace, and any added folders that are not inside it.
    roots: Vec<PathBuf>,
    /// The git folder of the workspace's own checkout, if that is a linked worktree.
    own_git_dir: Option<PathBuf>,
    scope: Arc<Scope>,
    interceptions: Arc<Interceptions>,
    /// `None` for a session that keeps no history.
    contents: Option<Arc<Contents>>,
    /// Whether the session's files are another host's.
    is_remote: bool,
    has_looked_ahead: AtomicBool,
    /// The latest call that a snapshot served.
    last_observed: Mutex<Option<CallId>>,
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
fn irreversible(gap: Gap) -> Access {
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

impl Session {
    /// The recorder of the turn. Making one reads nothing of the workspace's but where its repository is.
    pub(crate) async fn recorder(&self, writer: &mut Writer<'_>) -> Arc<Recorder> {
        if let Some(recorder) = &writer.recorder {
            return recorder.clone();
        }
        let config = self.config(writer).await.ok();
        if let Some(config) = &config {
            self.agent.contents.set_limits(limits(&config.settings));
        }
        let summary = &writer.fold.state.summary;
        let keeper = self.keeper().await;
        for path in config.iter().flat_map(|config| config.secret_files()) {
            keeper.note_credential_path(path);
        }
        let workspace = PathBuf::from(&summary.workspace);
        let repository = summary.worktree.as_ref().map(|worktree| PathBuf::from(&worktree.repository));
        let (outer_git_dir, own_git_dir) = unblock(move || {
            let outer = repository.or_else(|| access::git::folder_elsewhere(&workspace));
            (outer, access::git::own_folder(&workspace))
        })
        .await;
        let folders: Vec<_> =
            [&summary.workspace].into_iter().chain(&summary.add_dirs).map(PathBuf::from).collect();
        // A worktree's refs and objects are outside it, and its commands can change them all the same.
        let tracked = outermost(folders.iter().cloned().chain(outer_git_dir).collect());
        let recorder = Recorder {
            session: self.id.to_string(),
            roots: outermost(folders),
            own_git_dir,
            scope: self.agent.trackers.scope(&tracked, keeper),
            interceptions: self.agent.interceptions.clone(),
            contents: if self.is_ephemeral { None } else { Some(self.agent.contents.clone()) },
            is_remote: config.is_some_and(|config| config.remote_root().is_some()),
            has_looked_ahead: AtomicBool::new(false),
            last_observed: Mutex::default(),
        };
        writer.recorder.insert(Arc::new(recorder)).clone()
    }

    /// What keeps files for one turn, or for one undo.
    pub(crate) async fn keeper(&self) -> Keeper {
        let setup = &self.agent.setup;
        let environment = self.environment().await;
        let home_of = |env: &coderd_protocol::Env| {
            PathBuf::from(env.get("HOME").or(env.get("USERPROFILE")).unwrap_or("/"))
        };
        let homes = [&environment.client, &setup.service_env].map(home_of);
        let homes = unblock(move || homes.map(|home| coderd_workspace::resolve(&home).unwrap_or(home))).await;

        let mut git_env = environment.for_commands();
        git_env.retain(|name, _| GIT_VARIABLES.iter().any(|wanted| name.eq_ignore_ascii_case(wanted)));

        let holder =
            if self.is_ephemeral { None } else { Some(self.agent.contents.holder(self.id.as_str())) };
        Keeper::new(holder, git_env, homes.into())
    }

    /// Logs what background jobs have changed, and forgets those that have ended.
    pub(crate) async fn record_jobs(&self, writer: &mut Writer<'_>) -> Result<(), Problem> {
        if writer.jobs.is_empty() {
            return Ok(());
        }
        let alive = writer.backend.shell.jobs();
        let jobs: Vec<_> = writer
            .jobs
            .iter()
            .map(|job| (job.clone(), alive.get(&job.job()).is_some_and(|it| it.alive)))
            .collect();
        let read = move || {
            let recorded: Vec<_> = jobs.iter().map(|(job, goes_on)| job.read(*goes_on)).collect();
            (jobs, recorded)
        };
        let (jobs, recorded) = unblock(read).await;
        // Between turns, what a job changes is part of none.
        let mut batch = Batch::new(writer.fold.state.running.as_ref().map(|turn| &turn.turn_id));
        for recorded in &recorded {
            recorded.log(&mut batch);
        }
        writer.jobs = jobs.iter().filter(|(_, goes_on)| *goes_on).map(|(job, _)| job.clone()).collect();
        if !batch.events.is_empty() {
            writer.commit(batch).await?;
        }
        unblock(move || {
            for (job, goes_on) in jobs {
                job.forget_logged(goes_on);
            }
        })
        .await;
        Ok(())
    }

    /// Between turns, logs what jobs have changed, and whatever a crash or a full disk kept out of the log.
    pub(crate) async fn record_job_changes(&self, writer: &mut Writer<'_>) -> Result<(), Problem> {
        if writer.fold.state.running.is_some() {
            return Ok(());
        }
        self.record_jobs(writer).await?;
        if let Err(problem) = unlogged::recover(self, writer).await {
            tracing::warn!("some changes are still not recorded: {}", problem.message);
        }
        Ok(())
    }
}

/// Before a turn ends, logs whatever its snapshots have missed. After each call they look only where the system reports a
/// change, and it does not report one that is made through a hard link elsewhere.
pub(crate) async fn record_unreported(writer: &mut Writer<'_>) -> Result<(), Problem> {
    let Some(recorder) = writer.recorder.clone() else { return Ok(()) };
    let Some(id) = recorder.last_observed.lock().take() else { return Ok(()) };
    let call = Call::beside(id, writer.fold.state.summary.head, &Default::default());
    let begin = move || {
        let recording = Recording::begin(recorder.clone(), call);
        recorder.scope.distrust_watches();
        recording
    };
    unblock(begin).await?.conclude(writer).await
}

/// What git needs in order to find the user's settings.
const GIT_VARIABLES: &[&str] =
    &["PATH", "HOME", "USERPROFILE", "XDG_CONFIG_HOME", "GIT_CONFIG_GLOBAL", "SYSTEMROOT"];

/// The folders that are not inside another.
fn outermost(folders: Vec<PathBuf>) -> Vec<PathBuf> {
    let mut kept = Vec::new();
    for folder in &folders {
        let is_inner = folders.iter().any(|other| other != folder && folder.starts_with(other));
        if !is_inner && !kept.contains(folder) {
            kept.push(folder.clone());
        }
    }
    kept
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
    fn expect_hash(&self) {
        if !self.is_remote && !self.has_looked_ahead.swap(true, Ordering::Relaxed) {
            self.scope.look_ahead(true, false);
        }
    }

    /// The hash of the workspace. `None` if any of it is not walked.
    pub(crate) fn tree(&self) -> Result<Option<String>, Problem> {
        if self.is_remote { Ok(None) } else { Ok(self.scope.hash()?) }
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
