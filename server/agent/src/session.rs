//! One session in memory: a small handle for as long as anything holds it, and its loaded state only
//! while it is written to.

use std::fs::{File, TryLockError};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use coderd_exec::{Shell, Spool, os};
use coderd_protocol::{Event, Problem, ProblemKind, SessionId, SessionStatus, SessionSummary};
use coderd_store::Store;
use coderd_tools::Machine;
use tokio::sync::{Mutex, Notify};
use tokio_util::sync::CancellationToken;

use crate::access::SessionConfig;
use crate::live::Live;
use crate::recorder::{Recorder, Recording};
use crate::writer::Writer;
use crate::{Agent, random_id, storage, unblock};
use coderd_engine::SessionFold;

/// A daemon that was just killed may take a moment to lose its locks.
const CLAIM_WAIT: Duration = Duration::from_millis(500);
const FOLD_PAGE_BYTES: usize = 256 << 10;

pub(crate) struct Session {
    pub(crate) id: SessionId,
    pub(crate) agent: Arc<Agent>,
    /// The home's store, or one in memory.
    pub(crate) store: Store,
    pub(crate) is_ephemeral: bool,
    /// Holds its environment, shell state and spooled output.
    pub(crate) dir: PathBuf,
    pub(crate) live: Live,
    /// Tells the driver that a request has changed something.
    pub(crate) wake: Notify,
    pub(crate) loaded: Mutex<Option<Box<Loaded>>>,
    /// Held while a message is submitted, so that messages are queued in the order in which they came.
    pub(crate) submitting: Mutex<()>,
    /// Its hooks as of its latest turn, if it has any.
    pub(crate) hooks: parking_lot::Mutex<Option<Arc<crate::hooks::Hooks>>>,
}

pub(crate) struct Loaded {
    pub(crate) fold: SessionFold,
    /// Whether the ledger may differ from the log, because a commit failed.
    pub(crate) is_stale: bool,
    pub(crate) backend: Arc<Machine>,
    pub(crate) config: Option<Arc<SessionConfig>>,
    /// The secret values that its latest turn has met, beside its client's variables and those of its guard.
    pub(crate) secrets: Vec<String>,
    pub(crate) recorder: Option<Arc<Recorder>>,
    /// The recordings of commands that have left processes running.
    pub(crate) jobs: Vec<Arc<Recording>>,
    pub(crate) has_driver: bool,
    /// Stops the running turn's request or calls.
    pub(crate) cancel: CancellationToken,
    _claim: Option<Claim>,
}

/// The lock that keeps the home's daemon and a private one from both writing a session.
/// A private daemon's lock is not empty, which shows whether it died holding it.
pub(crate) struct Claim {
    file: File,
    is_abandoned: bool,
}

impl Claim {
    fn new(file: File, is_private: bool) -> std::io::Result<Self> {
        let was_private = file.metadata()?.len() > 0;
        if is_private {
            file.set_len(1)?;
        }
        Ok(Self { file, is_abandoned: was_private && !is_private })
    }
}

impl Drop for Claim {
    /// Closing is not enough while a child that is being spawned still shares the descriptor.
    fn drop(&mut self) {
        let _ = (self.file.set_len(0), self.file.unlock());
    }
}

pub(crate) fn no_such_session(id: &SessionId) -> Problem {
    let id = coderd_protocol::text::one_line(id.as_str(), 40);
    ProblemKind::NotFound
        .because(format!("there is no session `{id}`"))
        .advise("`coder sessions list --all` shows them.")
}

impl Agent {
    pub(crate) async fn session(self: &Arc<Self>, id: &SessionId) -> Result<Arc<Session>, Problem> {
        if let Some(session) = self.find(id) {
            return Ok(session);
        }
        self.setup.store.summary(id).await?.ok_or_else(|| no_such_session(id))?;
        Ok(self.register(id.clone(), None))
    }

    /// The store that holds a session, if it exists.
    pub(crate) fn store_of(&self, id: &SessionId) -> Store {
        self.find(id).map_or_else(|| self.setup.store.clone(), |session| session.store.clone())
    }

    /// Has this daemon look at the open turns among these that it is not running. They are a private daemon's,
    /// and are ended if that has died.
    pub(crate) fn check_on(self: &Arc<Self>, sessions: &[SessionSummary]) {
        let is_elsewhere =
            |it: &&SessionSummary| it.status != SessionStatus::Idle && self.find(&it.session_id).is_none();
        for summary in sessions.iter().filter(is_elsewhere).filter(|_| !self.setup.is_private) {
            let session = self.register(summary.session_id.clone(), None);
            tokio::spawn(async move { session.writer().await.map(drop) });
        }
    }

    pub(crate) fn is_watched(&self, id: &SessionId) -> bool {
        self.find(id).is_some_and(|session| session.live.0.borrow().attached > 0)
    }

    fn find(&self, id: &SessionId) -> Option<Arc<Session>> {
        self.sessions.lock().get(id)?.upgrade()
    }

    /// `id` must be one that this program made, since it names a folder.
    pub(crate) fn register(self: &Arc<Self>, id: SessionId, memory: Option<Store>) -> Arc<Session> {
        let mut sessions = self.sessions.lock();
        if let Some(session) = sessions.get(&id).and_then(std::sync::Weak::upgrade) {
            return session;
        }
        let parent = if memory.is_some() { &self.setup.scratch_dir } else { &self.setup.state_dir };
        let session = Arc::new(Session {
            dir: parent.join("sessions").join(id.as_str()),
            id: id.clone(),
            agent: self.clone(),
            is_ephemeral: memory.is_some(),
            store: memory.unwrap_or_else(|| self.setup.store.clone()),
            live: Live::default(),
            wake: Notify::new(),
            loaded: Mutex::default(),
            submitting: Mutex::default(),
            hooks: parking_lot::Mutex::default(),
        });
        sessions.insert(id, Arc::downgrade(&session));
        session
    }
}

impl Session {
    pub(crate) async fn summary(&self) -> Result<SessionSummary, Problem> {
        self.store.summary(&self.id).await?.ok_or_else(|| no_such_session(&self.id))
    }

    pub(crate) fn is_loaded(&self) -> bool {
        self.loaded.try_lock().map_or(true, |loaded| loaded.is_some())
    }

    /// Holds its temporary folder.
    pub(crate) fn sandbox_folder(&self) -> PathBuf {
        let parent = if self.is_ephemeral {
            self.agent.setup.passing_sandbox_dir()
        } else {
            self.agent.setup.sandbox_dir.join("sessions")
        };
        parent.join(self.id.as_str())
    }

    pub(crate) fn spool(&self) -> Spool {
        Spool::new(self.dir.join("output"))
    }

    /// The right to write, with the session loaded. Whatever it has left to do is set going.
    pub(crate) async fn writer(self: &Arc<Self>) -> Result<Writer<'_>, Problem> {
        let mut slot = self.loaded.lock().await;
        match slot.as_deref_mut() {
            Some(loaded) if loaded.is_stale => {
                loaded.fold = self.take_fold().await?;
                loaded.is_stale = false;
            }
            Some(_) => {}
            None => {
                self.summary().await?;
                let claim = self.claim().await?;
                let fold = self.take_fold().await?;
                self.live.publish(&fold.state, &[]);
                self.agent.session_feed.publish(&fold.state);
                let is_abandoned = claim.as_ref().is_some_and(|claim| claim.is_abandoned);
                *slot = Some(self.load(fold, claim));
                if is_abandoned {
                    let mut writer = Writer::new(self, slot);
                    writer.commit(crate::turn::abandon(&writer.fold)).await?;
                    return Ok(writer);
                }
            }
        }
        Ok(Writer::new(self, slot))
    }

    pub(crate) fn load(&self, fold: SessionFold, claim: Option<Claim>) -> Box<Loaded> {
        let setup = &self.agent.setup;
        let tag = format!("{}.{}", setup.run_tag, random_id());
        let shell = Shell::new(setup.supervisor.clone(), tag, self.spool());
        let (backend, cancel) =
            (Machine::new(shell, fold.state.summary.cwd.clone().into()), CancellationToken::new());
        Box::new(Loaded {
            fold,
            is_stale: false,
            backend,
            config: None,
            secrets: Vec::new(),
            recorder: None,
            jobs: Vec::new(),
            has_driver: false,
            cancel,
            _claim: claim,
        })
    }

    pub(crate) async fn claim(&self) -> Result<Option<Claim>, Problem> {
        if self.is_ephemeral {
            return Ok(None);
        }
        let (dir, deadline) = (self.dir.clone(), Instant::now() + CLAIM_WAIT);
        let is_private = self.agent.setup.is_private;
        let attempt = move || {
            os::private_dir(&dir).map_err(TryLockError::Error)?;
            let file = os::private_options().open(dir.join("lock")).map_err(TryLockError::Error)?;
            loop {
                match file.try_lock() {
                    Err(TryLockError::WouldBlock) if Instant::now() < deadline => {
                        std::thread::sleep(CLAIM_WAIT / 50)
                    }
                    locked => {
                        return locked.and_then(|()| {
                            Claim::new(file, is_private).map(Some).map_err(TryLockError::Error)
                        });
                    }
                }
            }
        };
        unblock(attempt).await.map_err(|error| match error {
            TryLockError::Error(error) => storage("open the session's folder", &error),
            TryLockError::WouldBlock => ProblemKind::Busy
                .because(format!("another daemon is working on the session {}", self.id))
                .advise("Wait for that run to end."),
        })
    }

    /// The log after a cursor, a page at a time. Empty at its end.
    pub(crate) async fn events_after(&self, cursor: u64) -> Result<Vec<Event>, Problem> {
        let page = self.store.page(&self.id, cursor, u32::MAX, FOLD_PAGE_BYTES).await?;
        Ok(page.ok_or_else(|| no_such_session(&self.id))?.parse()?)
    }

    /// The log after one `seq` and through another.
    pub(crate) async fn events_between(&self, after: u64, through: u64) -> Result<Vec<Event>, Problem> {
        let mut events = Vec::new();
        while let cursor = after + events.len() as u64
            && cursor < through
            && let page @ [_, ..] = &self.events_after(cursor).await?[..]
        {
            events.extend(page.iter().filter(|it| it.seq <= through).cloned());
        }
        Ok(events)
    }

    pub(crate) async fn event(&self, seq: u64) -> Result<Option<Event>, Problem> {
        let page = self.store.page(&self.id, seq.saturating_sub(1), 1, FOLD_PAGE_BYTES).await?;
        Ok(page.ok_or_else(|| no_such_session(&self.id))?.parse()?.pop())
    }

    /// A copy of its fold, for a request that only reads.
    pub(crate) async fn read_fold(&self) -> Result<SessionFold, Problem> {
        let fold = self.take_fold().await?;
        self.put_fold(fold.clone());
        Ok(fold)
    }

    async fn take_fold(&self) -> Result<SessionFold, Problem> {
        self.agent.folds.take(&self.store, &self.id).await
    }

    /// Nothing of an ephemeral session outlasts it.
    pub(crate) fn put_fold(&self, fold: SessionFold) {
        if !self.is_ephemeral {
            self.agent.folds.put(fold);
        }
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.leave();
        self.agent.mcp.release(self.id.as_str());
        let mut sessions = self.agent.sessions.lock();
        if sessions.get(&self.id).is_some_and(|session| session.strong_count() == 0) {
            sessions.remove(&self.id);
        }
    }
}
