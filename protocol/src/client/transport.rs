//! jsonrpsee's client over a socket, one message per line.

use std::io;
use std::time::Duration;

use jsonrpsee::core::client::{ClientBuilder, ReceivedMessage, TransportReceiverT, TransportSenderT};
use jsonrpsee::core::traits::ToRpcParams;
use serde::Serialize;
use serde_json::value::RawValue;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, ReadHalf, WriteHalf};

use super::{Connection, too_large, unreadable};
use crate::{MAX_REQUEST_BYTES, Problem};

pub(super) type Calls = jsonrpsee::core::client::Client;

/// Room for the fields around `params`.
const ENVELOPE_BYTES: usize = 256;
const CALL_TIMEOUT: Duration = Duration::from_secs(600);

pub(super) fn calls(socket: Connection) -> Calls {
    let (reader, writer) = tokio::io::split(socket);
    let receiver = Receiver(BufReader::new(reader));
    ClientBuilder::new().request_timeout(CALL_TIMEOUT).build_with_tokio(Sender(writer), receiver)
}

/// A params object that is known to fit in a request. The daemon answers a longer line with an error that
/// has no id, which jsonrpsee takes as the end of the connection.
#[derive(Clone)]
pub(super) struct Named(pub(super) Box<RawValue>);

impl Named {
    pub(super) fn new(params: &impl Serialize) -> Result<Self, Problem> {
        let json = serde_json::value::to_raw_value(params).map_err(|error| unreadable(&error))?;
        let bytes = json.get().len() + ENVELOPE_BYTES;
        if bytes > MAX_REQUEST_BYTES { Err(too_large(bytes)) } else { Ok(Self(json)) }
    }
}

impl ToRpcParams for Named {
    fn to_rpc_params(self) -> serde_json::Result<Option<Box<RawValue>>> {
        Ok(Some(self.0))
    }
}

struct Sender(WriteHalf<Connection>);

impl TransportSenderT for Sender {
    type Error = io::Error;

    async fn send(&mut self, mut message: String) -> io::Result<()> {
        message.push('\n');
        self.0.write_all(message.as_bytes()).await
    }
}

struct Receiver(BufReader<ReadHalf<Connection>>);

impl TransportReceiverT for Receiver {
    type Error = io::Error;

    async fn receive(&mut self) -> io::Result<ReceivedMessage> {
        let mut line = Vec::new();
        self.0.read_until(b'\n', &mut line).await?;
        match line.pop() {
            Some(b'\n') => Ok(ReceivedMessage::Bytes(line)),
            _ => Err(io::ErrorKind::UnexpectedEof.into()),
        }
    }
}
