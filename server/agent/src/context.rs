//! The fold from a log to what the model is sent.

pub(crate) mod cut;
mod outline;
pub(crate) mod pins;
pub(crate) mod recall;

use std::ops::Range;

use coderd_models::{Endpoint, Prefix, Transcript};
use coderd_protocol::event::{ContextCompacted, ContextStarted, Image};
use coderd_protocol::{BlobId, Event, EventData, Problem, ProblemKind};

pub(crate) use self::outline::Outline;
use self::outline::Shown;
use crate::session::Session;

/// Which of the log is in the conversation, and under what prefix.
#[derive(Clone, Default)]
pub(crate) struct ContextRange {
    /// The latest `context.started`.
    pub(crate) started: Option<ContextStarted>,
    /// Provider-private blocks and counts of tokens from before this `seq` belong to another context.
    since: u64,
    /// The `seq` of each compaction that no rewind has taken back.
    compactions: Vec<u64>,
    /// The stretches that a rewind or a hook took out.
    rewound: Vec<Range<u64>>,
}

impl ContextRange {
    pub(crate) fn apply(&mut self, event: &Event) {
        match &event.data {
            EventData::SessionImported(_) => self.started = None,
            EventData::ContextStarted(new) => {
                let is_only_resized = |old: &ContextStarted| {
                    old != new && old.clone().window(new.window).compact_at(new.compact_at) == *new
                };
                if !self.started.replace(new.clone()).as_ref().is_some_and(is_only_resized) {
                    self.since = event.seq;
                }
            }
            EventData::ContextCompacted(_) => {
                self.compactions.push(event.seq);
                self.since = event.seq;
            }
            EventData::HooksFinished(hooks) => {
                self.rewound.extend(crate::hooks::refused_message(hooks).map(|seq| seq..seq + 1))
            }
            EventData::SessionRewound(rewound) => {
                self.rewound.push(rewound.from..event.seq);
                self.compactions.retain(|seq| *seq < rewound.from);
                self.started = None;
            }
            _ => {}
        }
    }

    pub(crate) fn holds(&self, seq: u64) -> bool {
        !self.rewound.iter().any(|stretch| stretch.contains(&seq))
    }

    pub(crate) async fn compaction(&self, session: &Session) -> Result<Option<ContextCompacted>, Problem> {
        let Some(seq) = self.compactions.last() else { return Ok(None) };
        Ok(session.event(*seq).await?.and_then(|event| match event.data {
            EventData::ContextCompacted(compacted) => Some(compacted),
            _ => None,
        }))
    }

    /// The next page of the conversation after a cursor, which it moves on. `None` at the end of the log.
    pub(crate) async fn page(
        &self,
        session: &Session,
        cursor: &mut u64,
    ) -> Result<Option<Vec<Event>>, Problem> {
        let mut events = session.events_after(*cursor).await?;
        let Some(last) = events.last() else { return Ok(None) };
        *cursor = last.seq;
        events.retain(|event| self.holds(event.seq));
        Ok(Some(events))
    }
}

/// The next request, and what it is made of.
pub(crate) struct Conversation {
    pub(crate) transcript: Transcript,
    pub(crate) outline: Outline,
    since: u64,
}

impl Conversation {
    /// From the log, reading none of it that a compaction has cut off.
    pub(crate) async fn rebuild(
        session: &Session,
        endpoint: &Endpoint,
        context_range: &ContextRange,
        started: ContextStarted,
    ) -> Result<Self, Problem> {
        let (prefix, compaction) =
            (prefix(session, &started).await?, context_range.compaction(session).await?);
        let mut transcript = Transcript::new(endpoint, &prefix, session.id.as_str());
        compaction.iter().for_each(|it| transcript.push_user(&it.preamble, &[]));
        let outline = Outline::new(started, &prefix, compaction.as_ref());
        let (mut cursor, mut this) =
            (outline.kept_from.saturating_sub(1), Self { transcript, outline, since: context_range.since });
        while let Some(events) = context_range.page(session, &mut cursor).await? {
            for event in events {
                let native = match &event.data {
                    EventData::Message(message) => message.native.as_ref().filter(|_| event.seq > this.since),
                    _ => None,
                };
                let images = this
                    .outline
                    .pictures(event.seq, &event.data)
                    .iter()
                    .filter_map(|image| image.blob.as_ref());
                let mut blobs = Vec::new();
                for id in images.chain(native).collect::<Vec<_>>() {
                    blobs.push((id.clone(), blob(session, id).await?));
                }
                this.absorb(event.seq, &event.data, &blobs);
            }
        }
        Ok(this)
    }

    /// Adds one event, with those of its blobs that are to be sent.
    pub(crate) fn absorb(&mut self, seq: u64, data: &EventData, blobs: &[(BlobId, String)]) {
        let find =
            |id: &Option<BlobId>| blobs.iter().find(|it| Some(&it.0) == id.as_ref()).map(|it| it.1.as_str());
        let images: Vec<_> =
            self.outline.pictures(seq, data).iter().filter_map(|Image { blob, .. }| find(blob)).collect();
        let count = match (self.outline.take(seq, data), data) {
            (Some(Shown::Said(text)), _) => return self.transcript.push_user(&text, &images),
            (Some(Shown::Result(done, output)), _) => {
                return self.transcript.push_result(
                    &done.call_id,
                    &output,
                    done.error.is_some(),
                    images.first().copied(),
                );
            }
            (Some(Shown::Reply(message)), _) => {
                self.transcript.push_assistant(message, find(&message.native));
                message
                    .usage
                    .filter(|_| seq > self.since)
                    .map(|usage| usage.input_tokens.saturating_add(usage.output_tokens))
            }
            (_, EventData::ContextCompacted(compacted)) if seq + 1 >= self.since => {
                Some(compacted.tokens_after)
            }
            _ => None,
        };
        count.into_iter().for_each(|tokens| self.transcript.note_count(tokens));
    }
}

pub(crate) async fn prefix(session: &Session, started: &ContextStarted) -> Result<Prefix, Problem> {
    Ok(serde_json::from_str(&blob(session, &started.prefix).await?).map_err(coderd_store::Error::from)?)
}

pub(crate) async fn blob(session: &Session, id: &BlobId) -> Result<String, Problem> {
    let missing =
        || ProblemKind::Storage.because(format!("the blob {id} of the session {} is missing", session.id));
    session.store.blob(&session.id, id).await?.ok_or_else(missing)
}
