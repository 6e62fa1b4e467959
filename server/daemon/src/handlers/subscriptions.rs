//! Pumps frames to a subscriber, no faster than it reads them.

use std::sync::Arc;

use coderd_agent::{Agent, Update};
use coderd_protocol::api::Attach;
use coderd_protocol::{CloseReason, Closed, Frame, Problem, WatchFrame};
use jsonrpsee::{PendingSubscriptionSink, SubscriptionSink};
use serde::Serialize;
use serde_json::value::{RawValue, to_raw_value};

/// Both end with `None` when the subscriber has gone.
pub(super) async fn attach(
    agent: &Arc<Agent>,
    pending: PendingSubscriptionSink,
    request: Attach,
) -> Option<()> {
    let mut following = match agent.attach(request).await {
        Ok(following) => following,
        Err(problem) => {
            pending.reject(problem).await;
            return None;
        }
    };
    let sink = pending.accept().await.ok()?;
    loop {
        match while_open(&sink, following.next())
            .await?
            .unwrap_or_else(|problem| Update::Closed(failed(problem)))
        {
            Update::Events(events) => {
                for json in events {
                    sink.send(RawValue::from_string(json).ok()?).await.ok()?;
                }
            }
            Update::Frames(frames) => {
                for frame in frames {
                    send(&sink, &frame).await?;
                }
            }
            Update::Closed(closed) => return send(&sink, &Frame::Closed(closed)).await,
        }
    }
}

pub(super) async fn watch(agent: &Arc<Agent>, pending: PendingSubscriptionSink) -> Option<()> {
    let (mut watching, sink) = (agent.watch(), pending.accept().await.ok()?);
    loop {
        let next = while_open(&sink, watching.next()).await?;
        let frame = next.unwrap_or_else(|problem| Arc::new(WatchFrame::Closed(failed(problem))));
        send(&sink, &*frame).await?;
        if let WatchFrame::Closed(_) = *frame {
            return Some(());
        }
    }
}

async fn while_open<T>(sink: &SubscriptionSink, work: impl Future<Output = T>) -> Option<T> {
    tokio::select! {
        value = work => Some(value),
        () = sink.closed() => None,
    }
}

async fn send(sink: &SubscriptionSink, frame: &impl Serialize) -> Option<()> {
    sink.send(to_raw_value(frame).ok()?).await.ok()
}

fn failed(problem: Problem) -> Closed {
    Closed::new(CloseReason::Error).error(problem)
}
