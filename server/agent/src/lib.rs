//! Sessions, and the turns that run in them.
//!
//! A session has one writer, and everything that it knows is a fold over its log. Each event is committed
//! before it is acknowledged, published or acted on, so a turn that is taken up after a crash runs the
//! same code as one that never stopped. No work belongs to a connection.

mod access;
mod approval;
mod context;
mod delegation;
mod driver;
mod environment;
mod fold_cache;
mod guardrails;
mod hooks;
mod knowledge;
mod live;
mod masking;
mod models;
mod neighbours;
mod prompt;
mod recorder;
mod relocation;
mod replication;
mod requests;
mod runtime_access;
mod servers;
mod session;
mod session_feed;
mod slots;
mod traces;
mod turn;
mod undo;
mod upkeep;
mod worktrees;
mod writer;

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, Weak};
use std::time::{Duration, SystemTime};

use coderd_config::Settings;
use coderd_exec::{Shell, ShellState, Spool};
use coderd_history::{Interceptions, Trackers};
use coderd_inference::Local;
use coderd_knowledge::Knowledge;
use coderd_models::Http;
use coderd_protocol::api::InterruptTurn;
use coderd_protocol::{CloseReason, Closed, Env, Places, Problem, ProblemKind, SessionId, SessionStatus};
use coderd_store::{Contents, Store};
pub use coderd_tools::{FILES_FLAG, serve_files};
use coderd_tools::{Toolbox, unblock};
pub use live::{Following, Update};
use parking_lot::Mutex;
pub use requests::Command;
pub use session_feed::{Notice, Watching};
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use self::environment::SecretStore;
use self::session::Session;
use self::session_feed::SessionFeed;
use self::slots::Slots;

/// How long a running call may take to finish when the daemon stops.
const STOP_GRACE: Duration = Duration::from_secs(3);
/// How long everything may then take to wind down.
const STOP_DEADLINE: Duration = Duration::from_secs(15);

/// How long a collector and the team's database then get to hear the last of it.
const FLUSH_TIMEOUT: Duration = Duration::from_millis(500);

/// What the agent is built from.
pub struct Setup {
    /// The home's folders.
    pub places: Places,
    /// The state folder, with its links resolved.
    pub state_dir: PathBuf,
    /// The folder for what sandboxes write, with its links resolved.
    pub sandbox_dir: PathBuf,
    /// The folder for the files that undo holds, with its links resolved.
    pub undo_dir: PathBuf,
    /// A folder of this daemon's own, which is gone when it is.
    pub scratch_dir: PathBuf,
    /// The home's store.
    pub store: Store,
    /// The daemon's own environment, for provider keys alone.
    pub service_env: Env,
    /// The program that supervises commands.
    pub supervisor: PathBuf,
    /// Marks this daemon's commands, and no other's.
    pub run_tag: String,
    /// Whether this daemon serves one run, whose work no other is to take up.
    pub is_private: bool,
    /// Hears of turns that wait or end with no client attached.
    pub notices: mpsc::Sender<Notice>,
}

impl Setup {
    /// Holds the sandbox folders that must not outlast this daemon.
    fn passing_sandbox_dir(&self) -> PathBuf {
        self.sandbox_dir.join(self.scratch_dir.file_name().unwrap_or_default())
    }
}

/// All of one daemon's sessions.
pub struct Agent {
    setup: Setup,
    http: Http,
    mcp: coderd_mcp::Pool,
    toolbox: Arc<Toolbox>,
    knowledge: Arc<Knowledge>,
    local: Local,
    voice: coderd_voice::Voice,
    slots: Slots,
    session_feed: SessionFeed,
    neighbours: neighbours::Neighbours,
    team: replication::Team,
    secret_store: SecretStore,
    contents: Arc<Contents>,
    trackers: Arc<Trackers>,
    interceptions: Arc<Interceptions>,
    /// Counts changes to grants and trust, so that a guard knows when it is out of date.
    consent_changes: AtomicU64,
    /// Held while the settings or the credentials are rewritten.
    editing: tokio::sync::Mutex<()>,
    /// A session is in memory only while something holds it: a request, a client or its driver.
    sessions: Mutex<HashMap<SessionId, Weak<Session>>>,
    folds: fold_cache::FoldCache,
    drivers: TaskTracker,
    /// Hooks that no turn waits for.
    background_tasks: TaskTracker,
    /// Traces that are being sent.
    exports: TaskTracker,
    /// Fires when the daemon begins to stop: nothing new starts.
    stopping: CancellationToken,
    /// Fires once the grace is over: running calls are cancelled.
    abort: CancellationToken,
}

impl Agent {
    /// An agent with no session loaded.
    pub fn new(setup: Setup) -> Arc<Self> {
        let Setup { supervisor, run_tag, scratch_dir, state_dir, store, .. } = &setup;
        let own = [setup.sandbox_dir.clone(), setup.places.worktrees_dir().to_owned()];
        coderd_exec::programs::set_up(state_dir.join("writable-places"), own);
        let toolbox = Toolbox::new(
            supervisor.clone(),
            run_tag.clone(),
            scratch_dir.clone(),
            setup.passing_sandbox_dir(),
        );
        Arc::new(Self {
            knowledge: Knowledge::new(state_dir.join("index"), store.clone(), toolbox.converter.clone()),
            voice: coderd_voice::Voice::new(state_dir.join("models").join("voice")),
            local: Local::new(supervisor.clone(), state_dir.join("models")),
            toolbox,
            contents: Contents::at(setup.state_dir.join("contents.db"), setup.undo_dir.clone()),
            mcp: coderd_mcp::Pool::new(
                setup.supervisor.clone(),
                setup.run_tag.clone(),
                setup.state_dir.join("mcp"),
            ),
            trackers: Trackers::new(vec![
                setup.state_dir.clone(),
                setup.sandbox_dir.clone(),
                setup.undo_dir.clone(),
            ]),
            interceptions: Arc::default(),
            setup,
            http: Http::default(),
            slots: Slots::new(coderd_config::Limits::default().concurrent_turns),
            session_feed: SessionFeed::default(),
            neighbours: Default::default(),
            team: Default::default(),
            secret_store: SecretStore::default(),
            consent_changes: AtomicU64::new(0),
            editing: tokio::sync::Mutex::default(),
            sessions: Mutex::default(),
            folds: Default::default(),
            drivers: TaskTracker::new(),
            background_tasks: TaskTracker::new(),
            exports: TaskTracker::new(),
            stopping: CancellationToken::new(),
            abort: CancellationToken::new(),
        })
    }

    /// The daemon's own `PATH`, less the folders that a session could write. Blocks.
    pub fn program_path(&self) -> String {
        coderd_exec::programs::safe_path(self.setup.service_env.get("PATH"))
    }

    /// The daemon's connection pools.
    pub fn http(&self) -> &Http {
        &self.http
    }

    /// A shell for a command from the user's own settings, and the daemon's environment less its keys.
    pub fn own_shell(&self) -> (Arc<Shell>, ShellState) {
        let Setup { supervisor, run_tag, scratch_dir, service_env, .. } = &self.setup;
        let name = random_id();
        let plain =
            service_env.iter().filter(|(name, _)| coderd_models::key_variables().all(|key| key != *name));
        let state = ShellState {
            cwd: scratch_dir.clone(),
            env: plain.map(|(name, value)| (name.to_owned(), value.to_owned())).collect(),
        };
        (
            Shell::new(supervisor.clone(), format!("{run_tag}.{name}"), Spool::new(scratch_dir.join(name))),
            state,
        )
    }

    /// The settings as they are now. They are read for each request, so that an edit needs no restart.
    pub async fn settings(&self, client: &Env) -> Result<Settings, Problem> {
        let (path, client) = (self.setup.places.settings_file(), client.clone());
        let settings = unblock(move || Settings::load(&path, &client)).await?;
        self.slots.resize(settings.limits.concurrent_turns);
        self.join_team(&settings).await?;
        Ok(settings)
    }

    /// Takes up every turn that an earlier daemon left open: those under way first, then the oldest.
    pub async fn recover(self: &Arc<Self>) -> Result<(), Problem> {
        // A crash may have cut a deletion short.
        let store = self.setup.store.clone();
        tokio::spawn(async move { store.purge().await });
        tokio::spawn(relocation::remember_all(self.setup.store.clone()));
        let mut unfinished = self.setup.store.unfinished().await?;
        unfinished.sort_by_key(|summary| (summary.status == SessionStatus::Queued, summary.updated_at));
        if !unfinished.is_empty() {
            // For the limit on concurrent turns. Each turn reports a broken file itself.
            let _ = self.settings(&Env::default()).await;
        }
        for summary in unfinished {
            let resume = async {
                let session = self.session(&summary.session_id).await?;
                recorder::unlogged::adopt_old_baseline(&session, &mut session.writer().await?).await
            };
            if let Err(problem) = resume.await {
                tracing::warn!(session = %summary.session_id, "not resumed: {problem}");
            }
        }
        Ok(())
    }

    /// The number of sessions with an open turn or a live process.
    pub fn busy_sessions(&self) -> usize {
        self.drivers.len()
    }

    /// The number of sessions whose state is in memory.
    pub fn loaded_sessions(&self) -> usize {
        self.present().iter().filter(|session| session.is_loaded()).count()
    }

    /// Interrupts every open turn, for a daemon whose work is not to be taken up again.
    pub async fn interrupt_all(self: &Arc<Self>) {
        for session in self.present().into_iter().filter(|session| session.is_loaded()) {
            self.interrupt_whole(&session).await;
        }
    }

    /// Interrupts a session's running turn, and withdraws those behind it.
    async fn interrupt_whole(self: &Arc<Self>, session: &Arc<Session>) {
        let Ok(writer) = session.writer().await else { return };
        let state = &writer.fold.state;
        let open: Vec<_> =
            state.queue.iter().chain(&state.running).map(|turn| turn.turn_id.clone()).collect();
        drop(writer);
        for turn_id in open {
            let _ = self.interrupt(InterruptTurn::new(&session.id).turn_id(turn_id), None).await;
        }
    }

    /// Suspends every turn, kills every process, and then ends every subscription.
    pub async fn stop(self: &Arc<Self>, reason: CloseReason) {
        self.stopping.cancel();
        self.drivers.close();
        let _ = tokio::time::timeout(STOP_GRACE, self.drivers.wait()).await;
        self.abort.cancel();
        if tokio::time::timeout(STOP_DEADLINE, self.drivers.wait()).await.is_err() {
            tracing::warn!("{} sessions did not stop in time", self.drivers.len());
        }
        self.present().iter().for_each(|session| session.leave());
        self.background_tasks.close();
        self.exports.close();
        let flush =
            tokio::time::timeout(FLUSH_TIMEOUT, async { tokio::join!(self.exports.wait(), self.send_all()) });
        let _ = tokio::join!(
            tokio::time::timeout(STOP_GRACE, self.background_tasks.wait()),
            self.mcp.stop(),
            flush
        );
        self.session_feed.close(Closed::new(reason));
        self.present().iter().for_each(|session| session.live.close(Closed::new(reason)));
    }

    /// Leaves each database whole in its one file, so that a copy of that is a backup.
    pub async fn close_stores(&self) {
        if let Err(error) = self.setup.store.checkpoint().await {
            tracing::warn!("the store still needs its journal: {error}");
        }
        let contents = self.contents.clone();
        let _ = tokio::time::timeout(STOP_GRACE, unblock(move || contents.upkeep().close())).await;
    }

    fn present(&self) -> Vec<Arc<Session>> {
        // Upgraded outside the lock, because dropping the last handle to a session takes it.
        let sessions: Vec<_> = self.sessions.lock().values().cloned().collect();
        sessions.iter().filter_map(Weak::upgrade).collect()
    }
}

/// Milliseconds since the Unix epoch.
pub fn now() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |time| time.as_millis() as u64)
}

/// Fifty random bits, short enough to type and without look-alike letters.
pub fn random_id() -> String {
    const ALPHABET: &[u8; 32] = b"0123456789abcdefghjkmnpqrstvwxyz";
    let bits = uuid::Uuid::new_v4().as_u128();
    (0..10).map(|nth| char::from(ALPHABET[(bits >> (5 * nth)) as usize % 32])).collect()
}

fn storage(what: &str, error: &std::io::Error) -> Problem {
    ProblemKind::Storage
        .because(format!("can't {what}: {error}"))
        .advise("Check that the disk with coderd's state is writable and not full.")
}
