//! A server that says `reached` to any HTTP request. As a world's proxy it stands for the whole web, so that no
//! name is ever looked up.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixListener;
use std::path::Path;
use std::sync::{Arc, Mutex};

/// A running server.
pub struct Site {
    /// Its port on the loopback.
    pub port: u16,
    visits: Arc<Mutex<Vec<String>>>,
}

impl Site {
    /// Listens on the loopback.
    pub fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let site = Self { port: listener.local_addr().unwrap().port(), visits: Arc::default() };
        let visits = site.visits.clone();
        std::thread::spawn(move || listener.incoming().flatten().for_each(|client| answer(client, &visits)));
        site
    }

    /// Listens on a socket too, which anyone may use.
    pub fn also_at(&self, path: &Path) {
        let (listener, visits) = (UnixListener::bind(path).unwrap(), self.visits.clone());
        std::fs::set_permissions(path, PermissionsExt::from_mode(0o777)).unwrap();
        std::thread::spawn(move || listener.incoming().flatten().for_each(|client| answer(client, &visits)));
    }

    /// The method and target of each request so far.
    pub fn visits(&self) -> Vec<String> {
        self.visits.lock().unwrap().clone()
    }
}

fn answer(mut client: impl Read + Write, visits: &Mutex<Vec<String>>) {
    let head: Vec<_> = BufReader::new(&mut client)
        .lines()
        .map_while(Result::ok)
        .take_while(|line| !line.is_empty())
        .collect();
    visits.lock().unwrap().extend(head.first().map(|line| line.replace(" HTTP/1.1", "")));
    let _ = client.write_all(b"HTTP/1.1 200 OK\r\ncontent-length: 8\r\n\r\nreached\n");
}
