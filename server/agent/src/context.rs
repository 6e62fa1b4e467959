//! The fold from a log to what the model is sent.

use std::ops::Range;

use coderd_models::{Endpoint, Prefix, Transcript};
use coderd_protocol::event::{ContextStarted, Message, Role};
use coderd_protocol::{BlobId, EventData, Problem, ProblemKind};

use crate::session::Session;

/// Adds one event. `native` is the blob of a message that has one.
pub(crate) fn absorb(transcript: &mut Transcript, data: &EventData, native: Option<&str>) {
    match data {
        EventData::Message(message) if message.role == Role::Assistant => {
            transcript.push_assistant(message, native)
        }
        EventData::Message(message) => transcript.push_user(&message.text),
        EventData::ToolFinished(done) => {
            transcript.push_result(&done.call_id, &done.output, done.error.is_some())
        }
        _ => {}
    }
}

/// The whole conversation, under the context that started at `since`, less the stretches that were rewound.
pub(crate) async fn rebuild(
    session: &Session,
    endpoint: &Endpoint,
    (since, context): &(u64, ContextStarted),
    rewound: &[Range<u64>],
) -> Result<Transcript, Problem> {
    let prefix: Prefix =
        serde_json::from_str(&blob(session, &context.prefix).await?).map_err(coderd_store::Error::from)?;
    let (mut transcript, mut cursor) = (Transcript::new(endpoint, &prefix), 0);
    loop {
        let events = session.events_after(cursor).await?;
        let Some(last) = events.last() else { return Ok(transcript) };
        cursor = last.seq;
        for event in events.iter().filter(|event| !rewound.iter().any(|stretch| stretch.contains(&event.seq)))
        {
            let native = match &event.data {
                EventData::Message(Message { native: Some(id), .. }) if event.seq > *since => {
                    Some(blob(session, id).await?)
                }
                _ => None,
            };
            absorb(&mut transcript, &event.data, native.as_deref());
        }
    }
}

pub(crate) async fn blob(session: &Session, id: &BlobId) -> Result<String, Problem> {
    let missing =
        || ProblemKind::Storage.because(format!("the blob {id} of the session {} is missing", session.id));
    session.store.blob(&session.id, id).await?.ok_or_else(missing)
}
