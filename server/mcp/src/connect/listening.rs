//! A server may put a call's questions on the session's own stream, and drops them if that is not open yet. rmcp opens it in
//! the background, so the first call waits for it here.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::stream::BoxStream;
use http::{HeaderName, HeaderValue};
use rmcp::model::ClientJsonRpcMessage as Message;
use rmcp::transport::streamable_http_client::{
    SseError, StreamableHttpClient, StreamableHttpError, StreamableHttpPostResponse as Response,
    StreamableHttpResponseLimits as Limits,
};
use sse_stream::Sse;
use tokio_util::sync::CancellationToken;

/// Some servers don't answer for the stream until they have something to put on it.
const PATIENCE: Duration = Duration::from_secs(1);

type Headers = HashMap<HeaderName, HeaderValue>;
type Events = BoxStream<'static, Result<Sse, SseError>>;
type Outcome<T, C> = Result<T, StreamableHttpError<<C as StreamableHttpClient>::Error>>;

#[derive(Clone)]
pub(super) struct Listening<C> {
    client: C,
    settled: CancellationToken,
}

impl<C> Listening<C> {
    pub(super) fn new(client: C) -> Self {
        Self { client, settled: CancellationToken::new() }
    }
}

impl<C: StreamableHttpClient + Sync> StreamableHttpClient for Listening<C> {
    type Error = C::Error;

    async fn post_message(
        &self,
        uri: Arc<str>,
        message: Message,
        session: Option<Arc<str>>,
        auth: Option<String>,
        headers: Headers,
    ) -> Outcome<Response, C> {
        self.client.post_message(uri, message, session, auth, headers).await
    }

    async fn post_message_with_response_limits(
        &self,
        uri: Arc<str>,
        message: Message,
        session: Option<Arc<str>>,
        auth: Option<String>,
        headers: Headers,
        limits: Limits,
    ) -> Outcome<Response, C> {
        let is_call = matches!(&message, Message::Request(it) if it.request.method() == "tools/call");
        if is_call && session.is_some() {
            let _ = tokio::time::timeout(PATIENCE, self.settled.cancelled()).await;
            self.settled.cancel();
        }
        self.client.post_message_with_response_limits(uri, message, session, auth, headers, limits).await
    }

    async fn delete_session(
        &self,
        uri: Arc<str>,
        session: Arc<str>,
        auth: Option<String>,
        headers: Headers,
    ) -> Outcome<(), C> {
        self.client.delete_session(uri, session, auth, headers).await
    }

    async fn get_stream(
        &self,
        uri: Arc<str>,
        session: Option<Arc<str>>,
        last_event: Option<String>,
        auth: Option<String>,
        headers: Headers,
    ) -> Outcome<Events, C> {
        self.client.get_stream(uri, session, last_event, auth, headers).await
    }

    async fn get_stream_with_max_sse_event_size(
        &self,
        uri: Arc<str>,
        session: Option<Arc<str>>,
        last_event: Option<String>,
        auth: Option<String>,
        headers: Headers,
        max_bytes: usize,
    ) -> Outcome<Events, C> {
        let _settles = self.settled.drop_guard_ref();
        self.client
            .get_stream_with_max_sse_event_size(uri, session, last_event, auth, headers, max_bytes)
            .await
    }
}
