//! A bare client of the socket, which shares no code with the daemon.

use std::collections::VecDeque;
use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;
use std::process::Command;

use serde_json::{Value, json};

use crate::{Child, PATIENCE};

/// One connection.
pub struct Rpc {
    socket: BufReader<UnixStream>,
    next_id: u64,
    frames: VecDeque<Value>,
}

impl Rpc {
    /// Connects to a socket.
    pub fn connect(path: &str) -> Self {
        Self::over(UnixStream::connect(path).unwrap())
    }

    /// Starts a program that takes and gives a message on each line.
    pub fn with_program(command: &mut Command) -> (Self, Child) {
        let (ours, theirs) = UnixStream::pair().unwrap();
        let child = Child::spawn_on(command, theirs);
        (Self::over(ours), child)
    }

    fn over(socket: UnixStream) -> Self {
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        Self { socket: BufReader::new(socket), next_id: 0, frames: VecDeque::new() }
    }

    /// Sends any bytes, and a newline.
    pub fn send(&mut self, line: impl AsRef<[u8]>) {
        self.socket.get_mut().write_all(&[line.as_ref(), b"\n"].concat()).unwrap();
    }

    /// The next line, unparsed.
    #[track_caller]
    pub fn line(&mut self) -> String {
        let mut line = String::new();
        assert!(self.socket.read_line(&mut line).unwrap() > 0, "the daemon closed the connection");
        line
    }

    /// The next message.
    #[track_caller]
    pub fn receive(&mut self) -> Value {
        serde_json::from_str(&self.line()).unwrap()
    }

    /// A call's result or error. Frames that come first are kept.
    #[track_caller]
    pub fn attempt(&mut self, method: &str, params: Value) -> Result<Value, Value> {
        self.next_id += 1;
        self.send(
            json!({"jsonrpc": "2.0", "id": self.next_id, "method": method, "params": params}).to_string(),
        );
        loop {
            let mut message = self.receive();
            match message.get("error") {
                Some(error) => return Err(error.clone()),
                None if message["id"] == self.next_id => return Ok(message["result"].take()),
                None => self.frames.push_back(message["params"]["result"].take()),
            }
        }
    }

    /// The result of a call that must work.
    #[track_caller]
    pub fn call(&mut self, method: &str, params: Value) -> Value {
        self.attempt(method, params).unwrap()
    }

    /// The `kind` of the error of a call that must fail.
    #[track_caller]
    pub fn refusal(&mut self, method: &str, params: Value) -> String {
        self.attempt(method, params).unwrap_err()["data"]["kind"].as_str().unwrap().to_owned()
    }

    /// Follows a session from its start.
    pub fn attach(&mut self, session: &str) {
        self.call("session/attach", json!({"sessionId": session}));
    }

    /// Sends a message, with any further params.
    #[track_caller]
    pub fn submit(&mut self, session: &str, text: &str, mut params: Value) -> Value {
        params["sessionId"] = session.into();
        params["input"] = json!([{"type": "text", "text": text}]);
        self.call("turn/submit", params)
    }

    /// The next frame of any subscription.
    #[track_caller]
    pub fn frame(&mut self) -> Value {
        self.frames.pop_front().unwrap_or_else(|| self.receive()["params"]["result"].take())
    }

    /// The frames up to and including the next one of a type.
    #[track_caller]
    pub fn through(&mut self, kind: &str) -> Vec<Value> {
        let mut frames = vec![self.frame()];
        while frames.last().is_some_and(|last| last["type"] != kind) {
            frames.push(self.frame());
        }
        frames
    }

    /// The `data` of the next frame of a type.
    #[track_caller]
    pub fn next(&mut self, kind: &str) -> Value {
        self.through(kind).pop().unwrap()["data"].take()
    }

    /// A session's whole log.
    pub fn events(&mut self, session: &str) -> Vec<Value> {
        let mut events = Vec::new();
        loop {
            let mut page = self.call("session/events", json!({"sessionId": session, "after": events.len()}));
            events.append(page["events"].as_array_mut().unwrap());
            if page["head"] == events.len() {
                return events;
            }
        }
    }
}

/// The type of each frame.
pub fn types(frames: &[Value]) -> Vec<&str> {
    frames.iter().map(|frame| frame["type"].as_str().unwrap()).collect()
}

/// One field of the `data` of each frame of a type.
pub fn data_of(frames: &[Value], kind: &str, field: &str) -> Vec<Value> {
    frames.iter().filter(|frame| frame["type"] == kind).map(|frame| frame["data"][field].clone()).collect()
}
