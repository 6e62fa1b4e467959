//! What subscribers wait on: the head of the log, and the text in flight.
//!
//! Nothing is queued for a subscriber. Each reads the log and this text at its own pace, so a slow one
//! costs no memory, holds nobody up, and gets fewer and larger deltas.

use std::collections::HashMap;
use std::sync::Arc;

use coderd_protocol::api::Attach;
use coderd_protocol::event::Role;
use coderd_protocol::{
    CloseReason, Closed, Delta, DeltaKind, Event, EventData, Frame, Problem, ProblemKind, SessionState,
    SessionStatus, Synced, text,
};
use tokio::sync::watch;

use crate::Agent;
use crate::session::{Session, no_such_session};

/// How much of a running command's output is kept for a subscriber that lags or comes late.
const OUTPUT_WINDOW: usize = 64 << 10;
const PAGE_EVENTS: u64 = 1024;
const PAGE_BYTES: usize = 128 << 10;

#[derive(Default)]
pub(crate) struct Snapshot {
    head: u64,
    items: Vec<Delta>,
    closed: Option<Closed>,
    pub(crate) attached: usize,
    has_open_turn: bool,
}

impl Snapshot {
    pub(crate) fn is_in_use(&self) -> bool {
        self.attached > 0 || self.has_open_turn
    }

    pub(crate) fn is_deleted(&self) -> bool {
        self.closed.as_ref().is_some_and(|closed| closed.reason == CloseReason::Deleted)
    }
}

#[derive(Clone, Default)]
pub(crate) struct Live(pub(crate) watch::Sender<Snapshot>);

impl Live {
    /// Shows subscribers what has been committed, and drops the text that it supersedes.
    pub(crate) fn publish(&self, state: &SessionState, events: &[Event]) {
        self.0.send_modify(|live| {
            live.head = state.summary.head;
            live.has_open_turn = state.summary.status != SessionStatus::Idle;
            live.closed.take_if(|closed| {
                (closed.error.is_some() || closed.reason == CloseReason::Deleted) && !events.is_empty()
            });
            for event in events {
                match &event.data {
                    EventData::Message(message) if message.role == Role::Assistant => live.items.clear(),
                    EventData::ModelRetrying(_) | EventData::TurnSuspended(_) => live.items.clear(),
                    EventData::TurnEnded(_) if state.running.is_none() => live.items.clear(),
                    EventData::ToolFinished(done) => live.items.retain(|it| it.item != done.call_id.as_str()),
                    _ => {}
                }
            }
        });
    }

    pub(crate) fn open(&self, item: &str, kind: DeltaKind) {
        self.0.send_if_modified(|live| {
            live.items.push(Delta::new(item, kind, 0u64, ""));
            false
        });
    }

    /// Adds to an item that is open.
    pub(crate) fn append(&self, item: &str, more: &str) {
        self.0.send_if_modified(|live| {
            let Some(open) = live.items.iter_mut().find(|open| open.item == item) else { return false };
            open.text.push_str(more);
            if open.kind == DeltaKind::Output && open.text.len() > OUTPUT_WINDOW {
                let dropped = open.text.len() - text::tail(&open.text, OUTPUT_WINDOW).len();
                open.text.drain(..dropped);
                open.offset += dropped as u64;
            }
            !more.is_empty()
        });
    }

    /// Opens an item for a command's output, which may split a character between two reads.
    pub(crate) fn output(&self, item: &str) -> coderd_exec::OnOutput {
        self.open(item, DeltaKind::Output);
        let (live, item, mut pending) = (self.clone(), item.to_owned(), Vec::new());
        Box::new(move |bytes| {
            pending.extend_from_slice(bytes);
            let unfinished = pending.utf8_chunks().last().map_or(0, |chunk| chunk.invalid().len());
            let whole = pending.len() - unfinished;
            live.append(&item, &String::from_utf8_lossy(&pending[..whole]));
            pending.drain(..whole);
        })
    }

    pub(crate) fn text_of(&self, item: &str) -> String {
        self.0
            .borrow()
            .items
            .iter()
            .find(|open| open.item == item)
            .map(|open| open.text.clone())
            .unwrap_or_default()
    }

    /// Waits until the log has gone past an event, and says whether it did before the session closed.
    pub(crate) async fn passed(&self, seq: u64) -> bool {
        self.0
            .subscribe()
            .wait_for(|live| live.head > seq || live.closed.is_some())
            .await
            .is_ok_and(|live| live.head > seq)
    }

    pub(crate) fn close(&self, closed: Closed) {
        self.0.send_modify(|live| live.closed = Some(closed));
    }
}

/// What a subscriber sends next.
pub enum Update {
    /// Stored events, as JSON.
    Events(Vec<String>),
    /// Frames that are not stored.
    Frames(Vec<Frame>),
    /// The last frame.
    Closed(Closed),
}

/// One subscriber to a session.
pub struct Following {
    session: Arc<Session>,
    live: watch::Receiver<Snapshot>,
    cursor: u64,
    /// How far each item has been sent. `None` until the replay is over.
    sent: Option<HashMap<String, u64>>,
}

impl Agent {
    /// Follows a session from a cursor.
    pub async fn attach(self: &Arc<Self>, request: Attach) -> Result<Following, Problem> {
        let session = self.session(&request.session_id).await?;
        let summary = session.summary().await?;
        let cursor = request.after.unwrap_or(0);
        check_cursor(cursor, summary.head)?;
        session.live.0.send_modify(|live| {
            live.attached += 1;
            // A private daemon may have written to the log since this one last did.
            if !session.is_loaded() {
                live.head = live.head.max(summary.head);
            }
        });
        let following =
            Following { live: session.live.0.subscribe(), session: session.clone(), cursor, sent: None };
        if let Some(env) = request.env {
            session.offer_secrets(env).await;
        }
        if summary.status != SessionStatus::Idle && !session.is_loaded() {
            // Its turn was left by a private daemon that died. Loading it ends the turn.
            session.writer().await?;
        }
        Ok(following)
    }
}

pub(crate) fn check_cursor(cursor: u64, head: u64) -> Result<(), Problem> {
    if cursor <= head {
        return Ok(());
    }
    Err(ProblemKind::CursorAhead
        .because(format!("the cursor {cursor} is past the end of the log, which is at {head}"))
        .advise("Pass the `seq` of an event of this session, or 0."))
}

impl Following {
    /// Waits until there is something to send.
    pub async fn next(&mut self) -> Result<Update, Problem> {
        loop {
            let behind = {
                let live = self.live.borrow_and_update();
                if self.cursor == live.head {
                    let frames = unsent(&live, &mut self.sent);
                    if !frames.is_empty() {
                        return Ok(Update::Frames(frames));
                    }
                }
                match &live.closed {
                    Some(closed) if self.cursor >= live.head => return Ok(Update::Closed(closed.clone())),
                    _ => live.head.saturating_sub(self.cursor),
                }
            };
            if behind > 0 {
                let Session { store, id, .. } = &*self.session;
                let page = store.page(id, self.cursor, behind.min(PAGE_EVENTS) as u32, PAGE_BYTES).await?;
                let events =
                    page.filter(|page| !page.events.is_empty()).ok_or_else(|| no_such_session(id))?.events;
                self.cursor += events.len() as u64;
                return Ok(Update::Events(events));
            }
            let _ = self.live.changed().await;
        }
    }
}

fn unsent(live: &Snapshot, sent: &mut Option<HashMap<String, u64>>) -> Vec<Frame> {
    let end = |open: &Delta| open.offset + open.text.len() as u64;
    let before = sent.replace(live.items.iter().map(|open| (open.item.clone(), end(open))).collect());
    let deltas = live.items.iter().filter_map(|open| {
        let from = before
            .as_ref()
            .and_then(|sent| sent.get(&open.item))
            .map_or(open.offset, |sent| open.offset.max(*sent));
        let text = open.text.get((from - open.offset) as usize..).filter(|text| !text.is_empty())?;
        Some(Delta::new(&open.item, open.kind, from, text))
    });
    match before {
        Some(_) => deltas.map(Frame::Delta).collect(),
        None => vec![Frame::Synced(Synced::new(live.head, deltas.collect::<Vec<_>>()))],
    }
}

impl Drop for Following {
    fn drop(&mut self) {
        self.session.live.0.send_modify(|live| live.attached -= 1);
    }
}
