//! Copying sessions to the team's database. A commit only marks its session, and one task does the rest, so no turn
//! waits for the database. Where each copy stands is asked of the database, so nothing here has to survive a crash.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use coderd_config::{Settings, TeamSettings};
use coderd_exec::os;
use coderd_protocol::api::Archive;
use coderd_protocol::event::TurnWarned;
use coderd_protocol::{Problem, ProblemKind, SessionId, SessionStatus};
use coderd_store::Filter;
use coderd_team::{Database, Holding, Machine, Sent};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, timeout};

use crate::session::Session;
use crate::writer::Batch;
use crate::{Agent, random_id, storage, unblock};

/// How long a message waits to hear whether its session is still this machine's.
const CHECK_PATIENCE: Duration = Duration::from_secs(1);
/// Commits that come this close together go in one batch.
const GATHER: Duration = Duration::from_millis(50);
const MAX_PAUSE: Duration = Duration::from_secs(30);
const BATCH_BYTES: usize = 1 << 20;
/// In a session's folder, it holds the name of the machine that has the session now.
const MOVED: &str = "moved";

/// A database's URL, and the settings that it was opened with.
type Address = (String, TeamSettings);

#[derive(Default)]
pub(crate) struct Team {
    current: Mutex<Option<(Address, Arc<Database>)>>,
    /// The sessions with commits that have not been sent.
    marked: Mutex<HashSet<SessionId>>,
    wake: Notify,
    /// Held for each round of sending, and while a session is taken.
    pub(crate) progress: tokio::sync::Mutex<TurnProgress>,
}

#[derive(Default)]
pub(crate) struct TurnProgress {
    /// The database that has been compared with the whole store.
    pub(crate) compared: Option<Arc<Database>>,
    /// The sessions that are at work, and how far each has been sent.
    leased: HashMap<SessionId, u64>,
}

impl Team {
    pub(crate) fn database(&self) -> Option<Arc<Database>> {
        self.current.lock().as_ref().map(|(_, database)| database.clone())
    }
}

impl Agent {
    fn team_folder(&self) -> PathBuf {
        self.setup.state_dir.join("team")
    }

    /// Follows a change in the settings.
    pub(crate) async fn join_team(&self, settings: &Settings) -> Result<(), Problem> {
        let wanted = settings.database_url.clone().map(|url| (url, settings.team.clone()));
        if self.team.current.lock().as_ref().map(|it| &it.0) == wanted.as_ref() {
            return Ok(());
        }
        let folder = self.team_folder();
        let join = move |(url, team): (String, TeamSettings)| {
            let name = team.machine.clone().or_else(os::host_name).unwrap_or_default();
            let machine = Machine { id: machine_id(&folder)?, name, lease: team.lease };
            Ok(((url.clone(), team), Arc::new(Database::new(url, machine))))
        };
        let joined = unblock(move || wanted.map(join).transpose()).await;
        *self.team.current.lock() = joined.map_err(|error| storage("name this machine", &error))?;
        self.team.wake.notify_one();
        Ok(())
    }

    /// Runs for as long as the daemon does. It wakes only while there is something to send, or a lease to renew.
    pub async fn replicate(self: Arc<Self>) {
        let mut pause = Duration::ZERO;
        let _ = self.settings(&Default::default()).await;
        loop {
            let next = match self.send_all().await {
                Ok(renewal) => {
                    pause = Duration::ZERO;
                    renewal
                }
                Err(problem) => {
                    if pause.is_zero() {
                        tracing::warn!("{}", problem.message);
                    }
                    pause = (2 * pause).clamp(Duration::from_secs(1), MAX_PAUSE);
                    Some(pause)
                }
            };
            let _ = timeout(next.unwrap_or(Duration::MAX), self.team.wake.notified()).await;
            tokio::time::sleep(GATHER).await;
        }
    }

    /// Sends all that the database lacks, and gives the time after which leases must be renewed.
    pub(crate) async fn send_all(self: &Arc<Self>) -> Result<Option<Duration>, Problem> {
        let Some(database) = self.team.database().filter(|_| !self.setup.is_private) else { return Ok(None) };
        let (mut progress, started) = (self.team.progress.lock().await, Instant::now());
        if progress.compared.as_ref().is_none_or(|it| !Arc::ptr_eq(it, &database)) {
            self.compare(&database).await?;
            *progress = TurnProgress { compared: Some(database.clone()), ..TurnProgress::default() };
        }
        let deleted = self.team_folder().join("deleted");
        for entry in
            unblock(move || deleted.read_dir().into_iter().flatten().flatten().collect::<Vec<_>>()).await
        {
            database.delete(&entry.file_name().to_string_lossy()).await?;
            let _ = unblock(move || std::fs::remove_file(entry.path())).await;
        }
        let mut due = std::mem::take(&mut *self.team.marked.lock());
        due.extend(progress.leased.keys().cloned());
        let mut failure = None;
        for id in due {
            let Ok(session) = self.session(&id).await else {
                progress.leased.remove(&id);
                continue;
            };
            match session.send(&database, progress.leased.remove(&id).unwrap_or(0)).await {
                Ok(sent) => progress.leased.extend(sent.map(|head| (id, head))),
                Err(problem) => (failure, _) = (Some(problem), self.team.marked.lock().insert(id)),
            }
        }
        let renewal = (database.machine.lease / 3).saturating_sub(started.elapsed());
        failure.map_or(Ok((!progress.leased.is_empty()).then_some(renewal)), Err)
    }

    /// Marks each session whose copy is behind.
    async fn compare(&self, database: &Database) -> Result<(), Problem> {
        let mut before = None;
        loop {
            let filter = Filter { before: before.take(), limit: 1000, ..Filter::default() };
            let (positions, page): (Vec<_>, Vec<_>) =
                self.setup.store.list_with_positions(filter).await?.into_iter().unzip();
            let Some((position, last)) = positions.last().zip(page.last()) else { return Ok(()) };
            let held =
                database.holdings(&page.iter().map(|it| it.session_id.as_str()).collect::<Vec<_>>()).await?;
            let behind = page.iter().filter(|it| {
                it.status != SessionStatus::Idle
                    || held.get(&it.session_id).is_none_or(|copy| copy.head != it.head)
            });
            self.team.marked.lock().extend(behind.map(|it| it.session_id.clone()));
            before = Some((*position, last.session_id.clone()));
        }
    }
}

/// Blocks.
fn machine_id(folder: &Path) -> std::io::Result<String> {
    let path = folder.join("machine");
    let mut file = os::private_dir(folder).and_then(|()| os::private_options().open(&path))?;
    file.lock()?;
    if file.metadata()?.len() == 0 {
        std::io::Write::write_all(&mut file, (random_id() + &random_id()).as_bytes())
            .and_then(|()| file.sync_all())?;
    }
    std::io::Seek::rewind(&mut file).and_then(|()| std::io::read_to_string(file))
}

impl Session {
    /// Call it after each commit.
    pub(crate) fn replicate(&self) {
        if !self.is_ephemeral && self.agent.team.current.lock().is_some() {
            self.agent.team.marked.lock().insert(self.id.clone());
            self.agent.team.wake.notify_one();
        }
    }

    /// Call it once the session has been deleted. Its copy goes too, whenever the database is next reached.
    pub(crate) async fn withdraw_copy(&self) {
        let _ = self.agent.settings(&Default::default()).await;
        if !self.is_ephemeral && self.agent.team.database().is_some() {
            let note = self.agent.team_folder().join("deleted").join(self.id.as_str());
            let _ = unblock(move || {
                os::private_dir(&note.with_file_name("")).and_then(|()| os::private_file(&note))
            })
            .await;
            self.agent.team.wake.notify_one();
        }
    }

    /// Sends the log after a cursor, which may be wrong. Gives how far it got, if the session is still at work.
    async fn send(self: &Arc<Self>, database: &Database, mut sent: u64) -> Result<Option<u64>, Problem> {
        let root = self.summary().await?.project().to_owned();
        let project = unblock(move || coderd_team::project_key(&root)).await;
        loop {
            let summary = self.summary().await?;
            // With the last event that was sent, by which the database knows that it has the same log.
            let last = self
                .store
                .page(&self.id, sent.saturating_sub(1), sent.min(1) as u32, 1)
                .await?
                .and_then(|mut it| it.events.pop());
            let Some(page) = self.store.page(&self.id, sent, u32::MAX, BATCH_BYTES).await? else {
                return Ok(None);
            };
            let (mut blobs, head) = (Vec::new(), sent + page.events.len() as u64);
            for id in page.parse()?.iter().flat_map(Archive::blobs_of).cloned().collect::<Vec<_>>() {
                blobs.extend(self.store.blob(&self.id, &id).await?.map(|text| (id, text)));
            }
            match database
                .extend(coderd_team::Batch {
                    summary: &summary,
                    project: &project,
                    after: (sent, last),
                    events: page.events,
                    blobs,
                })
                .await?
            {
                Sent::Extended if head < summary.head => sent = head,
                Sent::Extended => return Ok((summary.status != SessionStatus::Idle).then_some(head)),
                Sent::Refused(Holding { rival: None, head }) if head != sent && head <= page.head => {
                    sent = head
                }
                Sent::Refused(holding) => return self.give_up(holding).await.map(|()| None),
            }
        }
    }

    /// Stops work on a session that has gone on elsewhere. Nothing of it is deleted.
    async fn give_up(self: &Arc<Self>, holding: Holding) -> Result<(), Problem> {
        let problem = self.note_move(holding).await;
        if self.summary().await?.status != SessionStatus::Idle {
            let mut writer = self.writer().await?;
            if let Some(turn) =
                writer.fold.state.running.clone().filter(|_| !writer.fold.turn.warnings.contains(&problem))
            {
                writer.commit(Batch::new(Some(&turn.turn_id)).with(TurnWarned::new(problem))).await?;
            }
            drop(writer);
            self.agent.interrupt_whole(self).await;
        }
        Ok(())
    }

    async fn note_move(&self, holding: Holding) -> Problem {
        let (path, holder) =
            (self.dir.join(MOVED), holding.rival.unwrap_or_else(|| "another machine".to_owned()));
        let problem = self.moved(&holder);
        let _ = unblock(move || os::replace_private(&path, holder.as_bytes())).await;
        problem
    }

    pub(crate) async fn forget_move(&self) {
        let path = self.dir.join(MOVED);
        let _ = unblock(move || std::fs::remove_file(path)).await;
    }

    fn moved(&self, holder: &str) -> Problem {
        ProblemKind::Busy.because(format!("the session {} has been taken over by {holder}", self.id)).advise(format!(
            "`coder sessions take {0}` brings it back, and `coder sessions fork {0}` goes on apart. Either keeps what was done here.",
            self.id
        ))
    }

    /// Fails if the session has gone on elsewhere. If the database does not say at once, the last word stands.
    pub(crate) async fn check_lease(&self) -> Result<(), Problem> {
        let Some(database) = self.agent.team.database().filter(|_| !self.is_ephemeral) else { return Ok(()) };
        let patience = if database.is_down() { Duration::ZERO } else { CHECK_PATIENCE };
        let (path, head) = (self.dir.join(MOVED), self.summary().await?.head);
        match timeout(patience, database.lease(&self.id)).await {
            Ok(Ok(Some(holding))) if holding.rival.is_some() || holding.head > head => {
                Err(self.note_move(holding).await)
            }
            Ok(Ok(None)) => Ok(()),
            _ => unblock(move || std::fs::read_to_string(path))
                .await
                .map_or(Ok(()), |holder| Err(self.moved(&holder))),
        }
    }
}
