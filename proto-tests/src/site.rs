//! A small HTTP server. As a world's proxy it stands for the whole web, so that no name is ever looked up.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixListener;
use std::path::Path;
use std::sync::{Arc, Mutex};

/// A running server.
#[derive(Clone)]
pub struct Site {
    /// Its port on the loopback.
    pub port: u16,
    visits: Arc<Mutex<Vec<Visit>>>,
    answer: Arc<Answer>,
}

type Answer = dyn Fn(&Visit) -> Vec<u8> + Send + Sync;

/// One request.
#[derive(Clone, Debug)]
pub struct Visit {
    /// Its method and target.
    pub line: String,
    /// Its headers, in lower case.
    pub head: String,
    /// Its body.
    pub body: Vec<u8>,
}

/// A response. `head` is its status, and any headers after line breaks.
pub fn respond(head: &str, body: impl AsRef<[u8]>) -> Vec<u8> {
    let (head, body) = (head.replace('\n', "\r\n"), body.as_ref());
    [
        format!("HTTP/1.1 {head}\r\nconnection: close\r\ncontent-length: {}\r\n\r\n", body.len()).as_bytes(),
        body,
    ]
    .concat()
}

impl Visit {
    /// Its body as JSON.
    pub fn json(&self) -> serde_json::Value {
        serde_json::from_slice(&self.body).unwrap()
    }
}

impl Site {
    /// One that says `reached` to anything.
    pub fn start() -> Self {
        Self::answering(|_| respond("200 OK", "reached\n"))
    }

    /// Listens on the loopback.
    pub fn answering(answer: impl Fn(&Visit) -> Vec<u8> + Send + Sync + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let site = Self {
            port: listener.local_addr().unwrap().port(),
            visits: Arc::default(),
            answer: Arc::new(answer),
        };
        let serving = site.clone();
        std::thread::spawn(move || listener.incoming().flatten().for_each(|client| serving.serve(client)));
        site
    }

    /// Listens on a socket too, which anyone may use.
    pub fn also_at(&self, path: &Path) {
        let (listener, serving) = (UnixListener::bind(path).unwrap(), self.clone());
        std::fs::set_permissions(path, PermissionsExt::from_mode(0o777)).unwrap();
        std::thread::spawn(move || listener.incoming().flatten().for_each(|client| serving.serve(client)));
    }

    /// Its address.
    pub fn url(&self) -> String {
        format!("http://127.0.0.1:{}", self.port)
    }

    /// The method and target of each request so far.
    pub fn visits(&self) -> Vec<String> {
        self.requests().into_iter().map(|it| it.line).collect()
    }

    /// Each request so far.
    pub fn requests(&self) -> Vec<Visit> {
        self.visits.lock().unwrap().clone()
    }

    fn serve(&self, client: impl Read + Write + Send + 'static) {
        let (site, mut client) = (self.clone(), BufReader::new(client));
        std::thread::spawn(move || {
            let lines: Vec<_> =
                client.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
            let (line, head) = lines
                .split_first()
                .map(|(line, head)| (line.replace(" HTTP/1.1", ""), head.join("\n").to_lowercase()))?;
            let mut body = vec![
                0;
                head.lines()
                    .find_map(|it| it.strip_prefix("content-length: ")?.parse().ok())
                    .unwrap_or(0)
            ];
            client.read_exact(&mut body).ok()?;
            let visit = Visit { line, head, body };
            site.visits.lock().unwrap().push(visit.clone());
            client.get_mut().write_all(&(site.answer)(&visit)).ok()
        });
    }
}
