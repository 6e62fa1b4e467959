//! The fold from a log to what the model is sent.

use std::ops::Range;

use coderd_models::{Endpoint, Prefix, Transcript};
use coderd_protocol::event::{ContextStarted, Message, Role};
use coderd_protocol::{BlobId, EventData, Problem, ProblemKind};

use crate::session::Session;

/// Adds one event, with those of its blobs that are to be sent.
pub(crate) fn absorb(transcript: &mut Transcript, data: &EventData, blobs: &[(BlobId, String)]) {
    let find =
        |id: &Option<BlobId>| blobs.iter().find(|it| Some(&it.0) == id.as_ref()).map(|it| it.1.as_str());
    match data {
        EventData::Message(message) if message.role == Role::Assistant => {
            transcript.push_assistant(message, find(&message.native))
        }
        EventData::Message(message) => {
            let images: Vec<_> =
                message.images.iter().flatten().filter_map(|image| find(&image.blob)).collect();
            transcript.push_user(&message.text, &images);
        }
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
            let mut blobs = Vec::new();
            if let EventData::Message(Message { native, images, .. }) = &event.data {
                let images = images.iter().flatten().filter_map(|image| image.blob.clone());
                for id in images.chain(native.clone().filter(|_| event.seq > *since)).collect::<Vec<_>>() {
                    let text = blob(session, &id).await?;
                    blobs.push((id, text));
                }
            }
            absorb(&mut transcript, &event.data, &blobs);
        }
    }
}

pub(crate) async fn blob(session: &Session, id: &BlobId) -> Result<String, Problem> {
    let missing =
        || ProblemKind::Storage.because(format!("the blob {id} of the session {} is missing", session.id));
    session.store.blob(&session.id, id).await?.ok_or_else(missing)
}
