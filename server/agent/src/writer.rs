//! The one writer of a session: the only way that an event gets into its log.

use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use coderd_config::Masker;
use coderd_protocol::event::Diff;
use coderd_protocol::{BlobId, Event, EventData, Problem, SessionStatus, TurnId, text};
use coderd_store::{CommandRecord, Commit, Durability};
use tokio::sync::MutexGuard;

use crate::session::{Loaded, Session};
use crate::{Notice, driver, masking, now};

/// A longer diff goes in a blob.
const MAX_INLINE_DIFF: usize = 32 << 10;

/// Events that are committed together.
pub(crate) struct Batch {
    /// The turn of the events that are pushed from here on.
    pub(crate) turn_id: Option<TurnId>,
    pub(crate) at: u64,
    pub(crate) events: Vec<(Option<TurnId>, EventData)>,
    pub(crate) blobs: Vec<(BlobId, String)>,
    pub(crate) durability: Durability,
    command_record: Option<CommandRecord>,
    /// The blobs that must stay exactly as they are.
    exact_blobs: Vec<BlobId>,
    is_masked: bool,
}

impl Batch {
    pub(crate) fn new(turn_id: Option<&TurnId>) -> Self {
        let (turn_id, durability) = (turn_id.cloned(), Durability::Buffered);
        Self {
            turn_id,
            at: now(),
            events: Vec::new(),
            blobs: Vec::new(),
            durability,
            command_record: None,
            exact_blobs: Vec::new(),
            is_masked: false,
        }
    }

    pub(crate) fn push(&mut self, data: impl Into<EventData>) {
        self.events.push((self.turn_id.clone(), data.into()));
    }

    pub(crate) fn extend(&mut self, events: impl IntoIterator<Item = EventData>) {
        for data in events {
            self.push(data);
        }
    }

    pub(crate) fn with(mut self, data: impl Into<EventData>) -> Self {
        self.push(data);
        self
    }

    /// Marks the batch as the effect of a request, which is about to be acknowledged.
    pub(crate) fn answering(self, command_record: Option<CommandRecord>) -> Self {
        Self { command_record, durability: Durability::Synced, ..self }
    }

    pub(crate) fn blob(&mut self, text: String) -> BlobId {
        let id = BlobId::from(coderd_store::digest(text.as_bytes()));
        self.blobs.push((id.clone(), text));
        id
    }

    /// One that is not masked, since it is no text for a model to read: a picture, a plan, or a provider's own form of a reply.
    pub(crate) fn exact_blob(&mut self, text: String) -> BlobId {
        let id = self.blob(text);
        self.exact_blobs.push(id.clone());
        id
    }

    pub(crate) fn diff(&mut self, text: String) -> Diff {
        if text.len() <= MAX_INLINE_DIFF {
            return Diff::new(text);
        }
        Diff::new(text::head(&text, MAX_INLINE_DIFF)).whole(self.blob(text))
    }
}

/// A loaded session, held exclusively. When it is let go, a session with an open turn gets a driver, and
/// one with nothing to do leaves memory.
pub(crate) struct Writer<'s> {
    session: &'s Arc<Session>,
    slot: MutexGuard<'s, Option<Box<Loaded>>>,
}

impl<'s> Writer<'s> {
    /// `slot` must be full.
    pub(crate) fn new(session: &'s Arc<Session>, slot: MutexGuard<'s, Option<Box<Loaded>>>) -> Self {
        Self { session, slot }
    }

    /// The `seq` that the next event pushed to `batch` will have.
    pub(crate) fn next_seq(&self, batch: &Batch) -> u64 {
        self.fold.state.summary.head + batch.events.len() as u64 + 1
    }

    /// Names the next event, in a way that leads back to it.
    pub(crate) fn next_id(&self, batch: &Batch) -> String {
        format!("{}-{}", self.session.id, self.next_seq(batch))
    }

    /// Masks the session's secrets in a batch. Every batch is masked before it is stored.
    pub(crate) fn mask(&self, batch: &mut Batch) {
        let is_exact = batch.blobs.len() == batch.exact_blobs.len()
            && batch.events.iter().all(|(_, it)| masking::is_exact(it));
        if std::mem::replace(&mut batch.is_masked, true) || is_exact {
            return;
        }
        let of_config = self.config.iter().flat_map(|config| &config.secrets);
        let of_client = self.session.agent.secret_store.secrets(&self.session.id);
        let masker = Masker::new(self.secrets.iter().chain(of_config).cloned().chain(of_client));
        for (_, data) in &mut batch.events {
            masking::mask_event(data, &masker);
        }
        for (_, text) in batch.blobs.iter_mut().filter(|(id, _)| !batch.exact_blobs.contains(id)) {
            masking::mask_blob(text, &masker);
        }
    }

    /// Stores a batch, and then publishes it.
    pub(crate) async fn commit(&mut self, batch: Batch) -> Result<Vec<Event>, Problem> {
        self.commit_after(Vec::new(), batch).await
    }

    /// Like `commit`, for a new session whose ledger has folded `copied` already.
    pub(crate) async fn commit_after(
        &mut self,
        copied: Vec<Event>,
        mut batch: Batch,
    ) -> Result<Vec<Event>, Problem> {
        self.mask(&mut batch);
        let Batch { at, events: drafts, blobs, durability, command_record, .. } = batch;
        let (session, mut events, mut spent) = (self.session, copied, Vec::new());
        let (was, is_copy) = (self.fold.state.summary.status, !events.is_empty());
        let was_running = self.fold.state.running.is_some();
        if self.fold.state.summary.turns > 0
            && drafts.iter().any(|(_, data)| matches!(data, EventData::TurnQueued(_)))
        {
            session.check_lease().await?;
        }
        // The summary is stored with the events, so the fold runs first and is redone if they don't land.
        self.is_stale = true;
        for (turn_id, data) in drafts {
            let event = Event::new(self.fold.state.summary.head + 1, at, turn_id, data);
            self.fold.apply(&event);
            let model = match &event.data {
                EventData::ContextCompacted(compacted) => compacted.model.as_ref(),
                EventData::MemoryProposed(proposed) => proposed.model.as_ref(),
                EventData::GuardrailDecided(decided) => decided.model.as_ref(),
                _ => self.fold.context_range.started.as_ref().map(|started| &started.model),
            };
            // A subagent's spending has rows of its own.
            let model = model.filter(|_| !matches!(event.data, EventData::TaskFollowed(_)));
            spent.extend(event.data.spent().and(model).map(|model| (event.seq, model.label())));
            events.push(event);
        }
        let summary = self.fold.state.summary.clone();
        let events = session
            .store
            .commit(Commit { summary, events, blobs, spent, command_record, durability })
            .await?;
        self.is_stale = false;

        let state = &self.fold.state;
        session.agent.session_feed.publish(state);
        session.replicate();
        if was_running && state.running.is_none() && !is_copy {
            session.trace(self);
        }
        session.agent.neighbours.note(&session.id, if is_copy { &[] } else { &events });
        let notice = match (was, state.summary.status) {
            _ if is_copy || session.live.0.borrow().attached > 0 => None,
            (_, now)
                if let Some(parent) = state.summary.parent_id()
                    && (now != SessionStatus::Waiting || session.agent.is_watched(parent)) =>
            {
                None
            }
            (SessionStatus::Running | SessionStatus::Waiting, _)
                if state.running.is_none() && events.iter().any(|it| it.turn_id.is_some()) =>
            {
                Notice::ended(state)
            }
            (SessionStatus::Running, SessionStatus::Waiting) => Notice::waiting(state),
            _ => None,
        };
        session.live.publish(state, &events);
        if (was, state.summary.status) == (SessionStatus::Running, SessionStatus::Waiting) {
            session.announce_wait(state);
        }
        if let Some(Err(error)) = notice.map(|notice| session.agent.setup.notices.try_send(notice)) {
            tracing::warn!(session = %session.id, "a notification was dropped: {error}");
        }
        Ok(events)
    }
}

impl Deref for Writer<'_> {
    type Target = Loaded;

    fn deref(&self) -> &Loaded {
        self.slot.as_ref().expect("a writer is only made for a loaded session")
    }
}

impl DerefMut for Writer<'_> {
    fn deref_mut(&mut self) -> &mut Loaded {
        self.slot.as_mut().expect("a writer is only made for a loaded session")
    }
}

impl Drop for Writer<'_> {
    fn drop(&mut self) {
        let has_work = self.fold.state.summary.status != SessionStatus::Idle;
        if self.has_driver {
            // It holds the session in memory.
        } else if has_work && !self.is_stale && !self.session.agent.stopping.is_cancelled() {
            self.has_driver = true;
            driver::spawn(self.session.clone());
        } else if let Some(loaded) = self.slot.take()
            && !loaded.is_stale
        {
            self.session.put_fold(loaded.fold);
        }
    }
}
