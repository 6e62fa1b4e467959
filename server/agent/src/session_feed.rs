//! What crosses sessions: the inbox, the stream of summaries, and notices for when nobody is looking.

use std::collections::HashMap;
use std::sync::Arc;

use coderd_protocol::{
    Closed, Inbox, PendingSecrets, Problem, SessionId, SessionState, SessionSummary, TurnId, WatchFrame,
    WatchSnapshot,
};
use coderd_store::Filter;
use parking_lot::Mutex;
use serde::Serialize;
use tokio::sync::broadcast::{self, error::RecvError};

use crate::Agent;

/// A watcher that falls further behind than this gets a new snapshot instead.
const BACKLOG: usize = 256;
const RECENT_SESSIONS: u32 = 100;

/// A turn waits or has ended, and no client is attached to its session.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Notice {
    /// `waiting` or `ended`.
    pub event: &'static str,
    /// The session.
    pub session_id: SessionId,
    /// The turn.
    pub turn_id: TurnId,
    /// The session's title.
    pub title: String,
    /// What has happened, in a line.
    pub text: String,
}

impl Notice {
    pub(crate) fn waiting(state: &SessionState) -> Option<Self> {
        let text = match (state.approvals.last(), state.questions.last()) {
            (Some(it), _) => format!("Needs approval: {} {}", it.request.name, it.request.title),
            (_, Some(it)) => format!("Asks: {}", it.request.questions.first()?.text),
            _ if state.awaited_secrets.is_empty() => return None,
            _ => format!("Needs secrets: {}", state.awaited_secrets.join(", ")),
        };
        Some(Self::new("waiting", &state.summary, &state.running.as_ref()?.turn_id, &text))
    }

    pub(crate) fn ended(state: &SessionState) -> Option<Self> {
        let (turn_id, ended) = state.last_turn.as_ref()?;
        let detail = ended.error.as_ref().map_or(&state.reply, |problem| &problem.message);
        Some(Self::new("ended", &state.summary, turn_id, &format!("Turn {}: {detail}", ended.state)))
    }

    fn new(event: &'static str, summary: &SessionSummary, turn_id: &TurnId, text: &str) -> Self {
        let (session_id, turn_id, title) =
            (summary.session_id.clone(), turn_id.clone(), summary.title.clone());
        Self { event, session_id, turn_id, title, text: coderd_protocol::text::one_line(text, 200) }
    }
}

pub(crate) struct SessionFeed {
    inboxes: Mutex<HashMap<SessionId, Inbox>>,
    changes: broadcast::Sender<Change>,
}

#[derive(Clone)]
enum Change {
    Frame(Arc<WatchFrame>),
    /// Watchers fetch the inbox themselves, so that a backlog holds no copies of it.
    Inbox,
}

impl Default for SessionFeed {
    fn default() -> Self {
        Self { inboxes: Mutex::default(), changes: broadcast::channel(BACKLOG).0 }
    }
}

impl SessionFeed {
    pub(crate) fn publish(&self, state: &SessionState) {
        let id = &state.summary.session_id;
        if self.changes.receiver_count() > 0 {
            self.send(WatchFrame::Session(state.summary.clone()));
        }
        let mut inboxes = self.inboxes.lock();
        let before = inboxes.remove(id).unwrap_or_default();
        let mut now = Inbox::new().approvals(&*state.approvals).questions(&*state.questions);
        now.secrets.extend(
            (!state.awaited_secrets.is_empty()).then(|| PendingSecrets::new(id, &*state.awaited_secrets)),
        );
        if before != now {
            let _ = self.changes.send(Change::Inbox);
        }
        if now != Inbox::new() {
            inboxes.insert(id.clone(), now);
        }
    }

    pub(crate) fn inbox(&self, only: Option<&SessionId>) -> Inbox {
        let mut all = Inbox::new();
        for (_, inbox) in self.inboxes.lock().iter().filter(|(id, _)| only.is_none_or(|only| only == *id)) {
            all.approvals.extend_from_slice(&inbox.approvals);
            all.questions.extend_from_slice(&inbox.questions);
            all.secrets.extend_from_slice(&inbox.secrets);
        }
        all.approvals.sort_by_key(|pending| (pending.at, pending.session_id.clone()));
        all.questions.sort_by_key(|pending| (pending.at, pending.session_id.clone()));
        all
    }

    pub(crate) fn forget(&self, id: &SessionId) {
        self.send(WatchFrame::SessionDeleted(id.clone()));
    }

    pub(crate) fn close(&self, closed: Closed) {
        self.send(WatchFrame::Closed(closed));
    }

    fn send(&self, frame: WatchFrame) {
        let _ = self.changes.send(Change::Frame(Arc::new(frame)));
    }
}

/// One subscriber to `daemon/watch`.
pub struct Watching {
    agent: Arc<Agent>,
    changes: broadcast::Receiver<Change>,
    is_behind: bool,
}

impl Agent {
    /// Follows every session's summary, and the inbox.
    pub fn watch(self: &Arc<Self>) -> Watching {
        Watching { agent: self.clone(), changes: self.session_feed.changes.subscribe(), is_behind: true }
    }
}

impl Watching {
    /// The next frame. The first is a snapshot.
    pub async fn next(&mut self) -> Result<Arc<WatchFrame>, Problem> {
        if !std::mem::take(&mut self.is_behind) {
            match self.changes.recv().await {
                Ok(Change::Frame(frame)) => return Ok(frame),
                Ok(Change::Inbox) => {
                    return Ok(Arc::new(WatchFrame::Inbox(self.agent.session_feed.inbox(None))));
                }
                Err(RecvError::Lagged(_) | RecvError::Closed) => self.changes = self.changes.resubscribe(),
            }
        }
        let store = &self.agent.setup.store;
        let mut sessions = store.list(Filter { limit: RECENT_SESSIONS, ..Filter::default() }).await?;
        let mut open = store.unfinished().await?;
        open.retain(|open| sessions.iter().all(|recent| recent.session_id != open.session_id));
        sessions.append(&mut open);
        Ok(Arc::new(WatchFrame::Snapshot(WatchSnapshot::new(sessions, self.agent.session_feed.inbox(None)))))
    }
}
