//! The recording of one call, and of any job that it leaves running.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Weak};

use coderd_access::SessionConfig;
use coderd_exec::{Answer, Intent, Reply};
use coderd_history::{Changes, Declared, Gap, Interception, Observer, Owner, Scrutiny, Sources};
use coderd_protocol::event::{Access, Attribution, WorkspaceChanged};
use coderd_protocol::{CallId, Problem};
use coderd_store::Durability;
use coderd_tools::{BeforeChange, RequestAccess};
use parking_lot::Mutex;

use crate::batch::Batch;
use crate::recorder::{Method, Recorder, irreversible};
use coderd_tools::unblock;

/// A call that is about to act.
#[derive(Clone)]
pub(crate) struct Call {
    pub(crate) id: CallId,
    /// The `seq` of its start.
    pub(crate) seq: u64,
    pub(crate) method: Method,
    pub(crate) accesses: Vec<Access>,
    pub(crate) is_check: bool,
    /// Whether the user gave the command, and so needs no asking about what can't be undone.
    pub(crate) is_users_own: bool,
    /// Whether it is not the call itself that runs, but hooks.
    pub(crate) is_for_hooks: bool,
}

impl Call {
    /// For what happens outside a call, and is recorded with it. `head` is the log's. A change to one of `files` is taken
    /// for the session's own.
    pub(crate) fn beside(id: CallId, head: u64, files: &BTreeSet<String>) -> Self {
        let accesses = files.iter().map(|path| Access::FileWrite { path: path.clone() }).collect();
        Self {
            id,
            seq: head,
            method: Method::Snapshot,
            accesses,
            is_check: false,
            is_users_own: true,
            is_for_hooks: false,
        }
    }

    /// The text of the command that it runs, if it runs one.
    fn command(&self) -> Option<&str> {
        self.accesses.iter().rev().find_map(|access| match access {
            Access::Process { command, .. } => Some(command.as_str()),
            _ => None,
        })
    }
}

/// Its functions block.
pub(crate) struct Recording {
    recorder: Arc<Recorder>,
    call: Call,
    /// The number of the job whose processes it follows.
    job: AtomicU64,
    /// For a check, the source files when it began.
    first_sources: Option<Sources>,
    interception: Option<Interception>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// They are opened at the start, or as soon as something may write that is not intercepted.
    observers: Option<Vec<Observer>>,
    /// Whether those were opened for its hooks, and so are not needed for its job.
    observes_hooks_alone: bool,
    /// The places that a person has allowed it to change with no undo.
    waived: Vec<PathBuf>,
    /// What it changed before its hooks ran.
    earlier: Vec<WorkspaceChanged>,
    has_ended: bool,
}

/// What a call changed.
#[derive(Default)]
pub(crate) struct Recorded {
    pub(crate) events: Vec<WorkspaceChanged>,
    /// For a check, the hash of the workspace, unless a file was edited while it ran.
    pub(crate) tree: Option<String>,
    /// Why some changes are missing. They are logged later, once the store works again.
    pub(crate) failure: Option<Problem>,
}

impl Recorded {
    pub(crate) fn log(&self, batch: &mut Batch) {
        for event in &self.events {
            batch.push(event.clone());
            batch.durability = batch.durability.max(Durability::BufferedWithReserve);
        }
    }
}

/// The files that an event names, but for git's own.
pub(crate) fn changed_files(event: &WorkspaceChanged) -> impl Iterator<Item = &Path> {
    event.all_changes().filter(|change| change.git_dir.is_none()).map(|change| change.path.as_ref())
}

impl Recording {
    /// Readies the recording of a call. A file tool must then [`Self::keep_declared`].
    pub(crate) fn begin(recorder: Arc<Recorder>, call: Call) -> Result<Arc<Self>, Problem> {
        let owner = Owner { session: recorder.session.clone(), call: call.seq, is_job: false };
        let intercept =
            |attribution| Interception::open(&recorder.interceptions, &recorder.scope, owner, attribution);
        let interception = match call.method {
            _ if recorder.is_remote => None,
            Method::Declared => Some(intercept(Attribution::Exact)),
            Method::Intercepted => Some(intercept(Attribution::Observed)),
            Method::Snapshot => None,
        };
        let first_sources = if call.is_check { recorder.sources(Scrutiny::Reports)? } else { None };
        let job = call.seq.into();
        let recording = Self { recorder, call, job, first_sources, interception, state: Mutex::default() };
        for access in &recording.call.accesses {
            if let Access::Irreversible { path, .. } = access {
                recording.waive(path.into());
            }
        }
        if recording.call.is_users_own {
            recording.waive(PathBuf::new());
        }
        if recording.call.method == Method::Snapshot {
            recording.observe(Vec::new())?;
        }
        Ok(Arc::new(recording))
    }

    pub(crate) fn seq(&self) -> u64 {
        self.call.seq
    }

    pub(crate) fn job(&self) -> u64 {
        self.job.load(Ordering::Relaxed)
    }

    /// For a call whose processes are those of a job that an earlier call started. It does not block.
    pub(crate) fn follow(&self, job: u64) {
        self.job.store(job, Ordering::Relaxed);
    }

    /// Keeps the files that a file tool has declared, and asks about any that can't be kept. It does not block.
    pub(crate) async fn keep_declared(
        self: &Arc<Self>,
        request_access: &RequestAccess,
    ) -> Result<(), String> {
        if self.call.method != Method::Declared {
            return Ok(());
        }
        let keep = |recording: &Self| {
            let Some(interception) = &recording.interception else { return Ok(()) };
            for access in &recording.call.accesses {
                if let Access::FileWrite { path } | Access::FileDelete { path } = access
                    && recording.recorder.scope.holds(path.as_ref())
                {
                    interception.before_tool(path.as_ref(), matches!(access, Access::FileDelete { .. }))?;
                }
            }
            recording.flush();
            Ok(())
        };
        self.insist(request_access, None, keep).await
    }

    /// What an intercepted command's changes are put to. It does not block.
    pub(crate) fn before_change(self: &Arc<Self>) -> Option<BeforeChange> {
        if self.call.method != Method::Intercepted {
            return None;
        }
        let weak: Weak<Self> = Arc::downgrade(self);
        let runtime = tokio::runtime::Handle::current();
        Some(Arc::new(move |intent: Intent, reply: Reply, request_access: RequestAccess| {
            let Some(recording) = weak.upgrade() else { return reply(Answer::Refuse) };
            match recording.keep_for(&intent) {
                Ok(answer) => reply(answer),
                Err(gap) => {
                    runtime.spawn(async move {
                        let answer = recording
                            .insist(&request_access, Some(gap), move |it| it.keep_for(&intent))
                            .await;
                        reply(answer.unwrap_or(Answer::Refuse));
                        unblock(move || drop(recording)).await;
                    });
                }
            }
        }))
    }

    /// Tries to keep something until it is kept, or a person has allowed each gap. The error is why one was not allowed.
    async fn insist<T: Send + 'static>(
        self: &Arc<Self>,
        request_access: &RequestAccess,
        mut gap: Option<Gap>,
        keep: impl Fn(&Self) -> Result<T, Gap> + Clone + Send + 'static,
    ) -> Result<T, String> {
        loop {
            if let Some(gap) = &gap {
                request_access(irreversible(gap.clone())).await?;
            }
            let recording = self.clone();
            let keep = keep.clone();
            let attempt = move || {
                if let Some(gap) = gap {
                    recording.waive(gap.path);
                }
                keep(&recording)
            };
            match unblock(attempt).await {
                Ok(value) => return Ok(value),
                Err(next) => gap = Some(next),
            }
        }
    }

    fn keep_for(&self, intent: &Intent) -> Result<Answer, Gap> {
        if *intent != Intent::Unknown {
            return self
                .interception
                .as_ref()
                .map_or(Ok(Answer::Refuse), |interception| interception.before(intent));
        }
        // From here on the call is not seen whole, so a snapshot serves as well.
        let state = self.state.lock();
        if state.observers.is_some() {
            return Ok(Answer::Proceed);
        }
        let waived = state.waived.clone();
        drop(state);
        let failed = |message: String| Gap { path: self.recorder.roots[0].clone(), why: message };
        let mut gaps = self.recorder.scope.snapshot().unwrap_or_else(|error| vec![failed(error.to_string())]);
        let is_allowed = |gap: &Gap| waived.iter().any(|path| gap.path.starts_with(path));
        gaps.retain(|gap| !is_allowed(gap));
        if gaps.is_empty()
            && let Err(problem) = self.observe(Vec::new())
        {
            gaps.extend(Some(failed(problem.message)).filter(|gap| !is_allowed(gap)));
        }
        gaps.pop().map_or(Ok(Answer::Proceed), Err)
    }

    fn waive(&self, path: PathBuf) {
        if let Some(interception) = &self.interception {
            interception.waive(path.clone());
        }
        self.state.lock().waived.push(path);
    }

    /// `paths` are known to be the call's own, beside those that its text names.
    fn observe(&self, mut paths: Vec<PathBuf>) -> Result<(), Problem> {
        let mut state = self.state.lock();
        if state.observers.is_some() || self.recorder.is_remote {
            return Ok(());
        }
        let mut changes_git = false;
        let mut rewrites_refs = false;
        for access in &self.call.accesses {
            match access {
                // All that a command does to a folder that it names is not known.
                Access::FileWrite { path } if !Path::new(path).is_dir() => paths.push(path.into()),
                Access::FileDelete { path } => paths.push(path.into()),
                Access::Vcs { command, .. } => {
                    changes_git = true;
                    rewrites_refs |= coderd_policy::may_move_refs_back(command);
                }
                _ => {}
            }
        }
        let owner =
            Owner { session: self.recorder.session.clone(), call: self.call.seq, is_job: state.has_ended };
        let is_for_hooks = self.call.is_for_hooks || state.observes_hooks_alone;
        let declared = Declared {
            paths,
            command: if is_for_hooks { None } else { self.call.command().map(str::to_owned) },
            is_for_hooks,
            changes_git,
            rewrites_refs,
            own_git_dir: self.recorder.own_git_dir.clone(),
        };
        state.observers = Some(self.recorder.scope.observe(&owner, &declared)?);
        *self.recorder.last_observed.lock() = Some(self.call.id.clone());
        self.flush();
        Ok(())
    }

    /// Hooks are not intercepted, so a snapshot shows what they change. What they do to the call's own files is the call's.
    pub(crate) fn before_hooks(&self, goes_on: bool) -> Result<(), Problem> {
        let events = self
            .interception
            .iter()
            .flat_map(|it| it.read(goes_on).into_events(&self.call.id, &self.recorder.roots));
        let events: Vec<_> = events.collect();
        let files = events.iter().flat_map(|it| it.all_changes()).map(|change| PathBuf::from(&change.path));
        let paths = files.filter(|path| !path.is_dir()).collect();
        let mut state = self.state.lock();
        state.earlier = events;
        state.observes_hooks_alone = state.observers.is_none();
        drop(state);
        self.observe(paths)
    }

    /// Takes what has changed since it began or was last read. `goes_on` says whether any of its processes is left.
    pub(crate) fn read(&self, goes_on: bool) -> Recorded {
        let mut all: Vec<Changes> = self.interception.iter().map(|it| it.read(goes_on)).collect();
        let mut state = self.state.lock();
        let mut recorded = Recorded { events: std::mem::take(&mut state.earlier), ..Recorded::default() };
        for observer in state.observers.iter().flatten() {
            match observer.read() {
                Ok(changes) => all.push(changes),
                Err(error) => recorded.failure = Some(error.into()),
            }
        }
        let is_first = !std::mem::replace(&mut state.has_ended, true);
        drop(state);
        if self.recorder.is_remote && is_first {
            let mut changes = Changes::default();
            changes.note_unkept(&self.recorder.roots[0]);
            all.push(changes);
        }
        recorded.events.extend(
            all.into_iter().flat_map(|changes| changes.into_events(&self.call.id, &self.recorder.roots)),
        );
        // A file tool's old contents were flushed before it wrote.
        if self.call.method != Method::Declared && !recorded.events.is_empty() {
            self.flush();
        }
        if is_first && self.first_sources.is_some() {
            recorded.tree = self.recorder.hash_if_unedited(self.first_sources.as_ref());
        }
        recorded
    }

    /// Tells a configuration of the files that have changed. `shows_credentials` says that none was hidden from the call.
    pub(crate) fn tell_written(&self, recorded: &Recorded, config: &SessionConfig, shows_credentials: bool) {
        for event in &recorded.events {
            let could_read_all = shows_credentials && event.attribution == Attribution::Observed;
            config.note_changed(
                changed_files(event),
                self.call.command().unwrap_or_default(),
                could_read_all,
            );
        }
        let own = recorded.events.iter().filter(|event| event.attribution != Attribution::Ambiguous);
        config.note_written(&own.flat_map(changed_files).collect::<Vec<_>>());
    }

    /// To be called once the log has what was read. If it fails, that is recognised later as logged already.
    pub(crate) fn forget_logged(&self, goes_on: bool) {
        let mut state = self.state.lock();
        let observes_on = goes_on && !state.observes_hooks_alone;
        for observer in state.observers.iter().flatten() {
            let _ = observer.forget_logged(observes_on);
        }
        if !observes_on {
            state.observers = None;
            state.observes_hooks_alone = false;
        }
        drop(state);
        if let Some(interception) = &self.interception {
            let _ = interception.forget_logged();
        }
        self.recorder.expect_hash();
    }

    fn flush(&self) {
        if let Some(contents) = &self.recorder.contents {
            // What is kept has outlasted the daemon since it was stored. This is only for a power cut.
            let _ = contents.flush();
        }
    }
}
