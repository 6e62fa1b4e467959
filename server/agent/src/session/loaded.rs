//! A session with its fold in memory: the only way that an event gets into a log.
//!
//! The lock on the fold is private to this file. Callers see the fold only inside closures that are not `async`, so none
//! of them can hold the lock across an await. Only the store's own write or read happens under it.

use std::ops::Deref;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use coderd_access::{SessionConfig, SessionSandbox};
use coderd_config::Masker;
use coderd_engine::SessionFold;
use coderd_exec::Shell;
use coderd_protocol::{EventData, Problem};
use coderd_store::random_id;
use coderd_tools::Machine;
use parking_lot::Mutex;
use tokio::sync::{OwnedMutexGuard, mpsc};
use tokio_util::sync::CancellationToken;
use tokio_util::task::task_tracker::TaskTrackerToken;

use super::claim::Claim;
use super::config_cache::ConfigCache;
use super::handle::Session;
use super::subscribers::{Committed, Subscribers};
use crate::batch::Batch;
use crate::recorder::Recorder;
use crate::recording::Recording;
use crate::validation::no_such_session;

/// Asks for a task to run a session's turns. A session has at most one such request or task at a time.
pub(crate) struct DriverRequest {
    pub(crate) session: Arc<LoadedSession>,
    /// Counts the session as busy from the moment of the request.
    pub(crate) busy: TaskTrackerToken,
}

/// What a session has only while a request or its driver holds it.
pub struct LoadedSession {
    pub handle: Arc<Session>,
    /// `None` once the session has been erased.
    log: tokio::sync::Mutex<Option<Log>>,
    config: ConfigCache,
    machine: Mutex<Arc<Machine>>,
    /// The secret values that its latest turn has met, beside those of its client and its configuration.
    pub(crate) secrets: Mutex<Vec<String>>,
    /// The running turn's.
    pub(crate) recorder: tokio::sync::Mutex<Option<Arc<Recorder>>>,
    /// The recordings of commands that have left processes running. It is held while their changes are logged.
    pub(crate) jobs: tokio::sync::Mutex<Vec<Arc<Recording>>>,
    /// Stops the running turn's request or calls.
    cancel: Mutex<CancellationToken>,
    has_driver: AtomicBool,
    subscribers: Arc<Subscribers>,
    drivers: mpsc::UnboundedSender<DriverRequest>,
}

struct Log {
    fold: SessionFold,
    /// Whether the fold may differ from the stored log, because a commit failed.
    is_stale: bool,
    _claim: Option<Claim>,
}

impl LoadedSession {
    pub(super) fn new(
        handle: Arc<Session>,
        fold: SessionFold,
        claim: Option<Claim>,
        subscribers: Arc<Subscribers>,
        drivers: mpsc::UnboundedSender<DriverRequest>,
    ) -> Self {
        let setup = &handle.services.setup;
        let shell = Shell::new(
            setup.supervisor.clone(),
            format!("{}.{}", setup.run_tag, random_id()),
            handle.spool(),
        );
        Self {
            machine: Mutex::new(Machine::new(shell, fold.state.summary.cwd.clone().into())),
            log: tokio::sync::Mutex::new(Some(Log { fold, is_stale: false, _claim: claim })),
            config: ConfigCache::default(),
            secrets: Mutex::default(),
            recorder: tokio::sync::Mutex::default(),
            jobs: tokio::sync::Mutex::default(),
            cancel: Mutex::default(),
            has_driver: AtomicBool::new(false),
            handle,
            subscribers,
            drivers,
        }
    }

    /// Looks at the fold of all that has been committed.
    pub async fn read<T>(&self, look: impl FnOnce(&SessionFold) -> T) -> Result<T, Problem> {
        let mut slot = self.log.lock().await;
        Ok(look(&self.refreshed(&mut slot).await?.fold))
    }

    /// Commits what `build` puts in a batch. Nothing else is committed in between, so it can rely on what it sees. If it
    /// fails or adds no event, nothing is stored.
    pub async fn commit<T>(
        &self,
        build: impl FnOnce(&SessionFold, &mut Batch) -> Result<T, Problem>,
    ) -> Result<T, Problem> {
        self.commit_inspected(build, |_, _| {}).await
    }

    /// Commits events that hold whatever the fold says.
    pub async fn append(&self, events: Batch) -> Result<(), Problem> {
        self.commit(|_, batch| {
            *batch = events;
            Ok(())
        })
        .await
    }

    /// Like `commit`. `inspect` sees the batch as it will be stored, with its secrets masked.
    pub(crate) async fn commit_inspected<T>(
        &self,
        build: impl FnOnce(&SessionFold, &mut Batch) -> Result<T, Problem>,
        inspect: impl FnOnce(&SessionFold, &Batch),
    ) -> Result<T, Problem> {
        let mut slot = self.log.lock().await;
        let log = self.refreshed(&mut slot).await?;
        let mut batch = Batch::new(None);
        let result = build(&log.fold, &mut batch)?;
        if !batch.is_empty() {
            batch.mask(|| self.masker());
            inspect(&log.fold, &batch);
            self.store_and_publish(log, batch).await?;
        }
        Ok(result)
    }

    async fn refreshed<'l>(&self, slot: &'l mut Option<Log>) -> Result<&'l mut Log, Problem> {
        let log = slot.as_mut().ok_or_else(|| no_such_session(&self.id))?;
        if log.is_stale {
            log.fold = Box::pin(self.take_fold()).await?;
            log.is_stale = false;
        }
        Ok(log)
    }

    /// Knows all of the session's secrets.
    pub fn masker(&self) -> Masker {
        let mut secrets = self.secrets.lock().clone();
        if let Some(sandbox) = self.config.latest() {
            secrets.extend_from_slice(&sandbox.config.secrets);
        }
        secrets.extend(self.services.secrets.secrets(&self.id));
        Masker::new(secrets)
    }

    async fn store_and_publish(&self, log: &mut Log, batch: Batch) -> Result<(), Problem> {
        let status_before = log.fold.state.summary.status;
        let was_running = log.fold.state.running.is_some();
        let is_copy = !batch.copied.is_empty();
        // The summary is stored with the events, so they are folded first. If they are not stored, the fold is read again.
        log.is_stale = true;
        let commit = batch.fold_into(&mut log.fold);
        self.services.budgets.note(&commit.shares);
        let events = self.store.log().commit(commit).await?;
        log.is_stale = false;

        let state = &log.fold.state;
        if !is_copy && events.iter().any(|event| matches!(event.data, EventData::TurnInterrupting(_))) {
            self.cancel.lock().cancel();
        }
        self.follow_folder(state.summary.cwd.as_ref());
        // The inbox must be current by the time that a request is acknowledged.
        self.services.feed.publish(state);
        let sandbox = self.config.latest();
        self.subscribers.tell(&Committed {
            session: &self.handle,
            fold: &log.fold,
            events: &events,
            status_before,
            ends_turn: was_running && state.running.is_none(),
            is_copy,
            config: sandbox.as_ref().map(|sandbox| &*sandbox.config),
        });
        self.live.publish(state, &events);
        self.wake.notify_one();
        Ok(())
    }

    /// A session's folder changes when it is moved or imported.
    fn follow_folder(&self, cwd: &Path) {
        let mut machine = self.machine.lock();
        if machine.start_dir != cwd {
            *machine = Machine::new(machine.shell.clone(), cwd.to_owned());
        }
    }

    /// Its shell and its files.
    pub fn machine(&self) -> Arc<Machine> {
        self.machine.lock().clone()
    }

    /// Its configuration as things stand.
    pub async fn config(&self) -> Result<Arc<SessionConfig>, Problem> {
        Ok(self.sandbox().await?.config.clone())
    }

    /// The one that was built last, if there is one.
    pub(crate) fn latest_config(&self) -> Option<Arc<SessionConfig>> {
        Some(self.config.latest()?.config.clone())
    }

    /// The sandbox for its configuration as things stand.
    pub(crate) async fn sandbox(&self) -> Result<Arc<SessionSandbox>, Problem> {
        let look = |fold: &SessionFold| {
            let trusted = fold.state.running.as_ref().map(|turn| turn.request.trusted.clone());
            (fold.state.summary.clone(), trusted)
        };
        let (summary, trusted) = self.read(look).await?;
        self.config.current(self, &summary, trusted).await
    }

    /// The same for a call. Before the first, git is asked which credential files are only a part of the project.
    pub(crate) async fn sandbox_for_call(&self) -> Result<Arc<SessionSandbox>, Problem> {
        let sandbox = self.sandbox().await?;
        if !sandbox.config.learn_fixtures().await? {
            return Ok(sandbox);
        }
        self.config.clear().await;
        self.sandbox().await
    }

    /// Has the project's files read afresh for a turn, and gives the token that an interrupt of that turn cancels.
    pub(crate) async fn begin_turn(&self) -> CancellationToken {
        self.config.clear().await;
        let cancel = self.services.shutdown.abort.child_token();
        *self.cancel.lock() = cancel.clone();
        cancel
    }

    /// Waits until no other reservation is held.
    pub async fn reserve(self: &Arc<Self>) -> Reservation {
        Reservation { _alone: self.reserved.clone().lock_owned().await, session: self.clone() }
    }

    /// Asks for a driver, if there is work and none has been asked for.
    pub(super) fn ensure_driver(self: &Arc<Self>) {
        let shutdown = &self.services.shutdown;
        if self.live.has_open_turn()
            && !shutdown.stopping.is_cancelled()
            && !self.has_driver.swap(true, Ordering::AcqRel)
        {
            let _ =
                self.drivers.send(DriverRequest { session: self.clone(), busy: shutdown.drivers.token() });
        }
    }

    /// Makes every later read or commit fail, and gives up the claim.
    pub(super) async fn close(&self) {
        *self.log.lock().await = None;
    }
}

impl Deref for LoadedSession {
    type Target = Session;

    fn deref(&self) -> &Session {
        &self.handle
    }
}

impl Drop for LoadedSession {
    fn drop(&mut self) {
        if let Some(log) = self.log.get_mut().take()
            && !log.is_stale
        {
            self.handle.put_fold(log.fold);
        }
    }
}

/// The right to do what takes several steps, and must not overlap: queuing or starting a turn, undoing, and moving or
/// deleting the session. Reads, a running turn's commits and interrupts don't wait for it.
///
/// An idle session gets work only under a reservation, so its driver is started when that is dropped.
pub struct Reservation {
    session: Arc<LoadedSession>,
    _alone: OwnedMutexGuard<()>,
}

impl Reservation {
    /// For a driver that has nothing left to do.
    pub(crate) fn release_driver(self) {
        self.session.has_driver.store(false, Ordering::Release);
    }
}

impl Deref for Reservation {
    type Target = Arc<LoadedSession>;

    fn deref(&self) -> &Arc<LoadedSession> {
        &self.session
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.session.ensure_driver();
    }
}
