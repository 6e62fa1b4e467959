//! Taking a home: the lock that makes one daemon its owner, and the socket that clients reach it on.

use std::fs::{File, TryLockError};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use coderd_exec::os;
use coderd_protocol::client::{Socket, connect_to};
use coderd_protocol::{Address, CloseReason, Places};
use interprocess::local_socket::tokio::Listener;
use interprocess::local_socket::tokio::prelude::*;
use interprocess::local_socket::{GenericFilePath, ListenerOptions, ToFsName};

/// How long another daemon may take to start listening, or to finish stopping.
const CONTEST: Duration = Duration::from_secs(100);
/// The shortest limit on a socket's path among the platforms.
const MAX_SOCKET_PATH: usize = 103;

const STOPPED: &str = "(stopped)";
const REPLACED: &str = "(replaced)";

pub(crate) enum Contest {
    Won(Lock),
    /// Another daemon has the home, and listens here.
    Lost(Address),
}

/// The kernel's lock on a home, which ends with the process however that ends. The file names the run
/// that holds it, followed by its pid while it serves. A run that has cleaned up after itself leaves a word that says why it ended.
pub(crate) struct Lock(File);

pub(crate) async fn contest(places: &Places) -> io::Result<Contest> {
    let (file, deadline) = (os::private_options().open(places.lock_file())?, Instant::now() + CONTEST);
    loop {
        match file.try_lock() {
            Ok(()) => return Ok(Contest::Won(Lock(file))),
            Err(TryLockError::Error(error)) => return Err(error),
            Err(TryLockError::WouldBlock) => {}
        }
        if let Some(address) = places.address()
            && connect_to(&address.socket).await.is_ok()
        {
            return Ok(Contest::Lost(address));
        } else if Instant::now() > deadline {
            return Err(io::Error::other("another daemon holds its lock, and does not answer"));
        }
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
}

/// Takes the home as soon as it is free. `None` if the daemon that had it was told to stop.
pub(crate) async fn stand_by(places: &Places) -> io::Result<Option<Lock>> {
    if let Contest::Won(lock) = contest(places).await? {
        return Ok(Some(lock));
    }
    tracing::info!("another daemon has the home; standing by");
    let file = os::private_options().open(places.lock_file())?;
    let mut lock = Lock(tokio::task::spawn_blocking(move || file.lock().map(|()| file)).await??);
    Ok((lock.last_run()? != STOPPED).then_some(lock))
}

impl Lock {
    /// Kills and deletes whatever the last run left, and records this one.
    pub(crate) fn begin_run(&mut self, places: &Places, tag: &str) -> io::Result<()> {
        let last = self.last_run()?;
        let last = last.split(' ').next().unwrap_or_default();
        if !last.is_empty() && last.chars().all(|c| c.is_ascii_alphanumeric()) {
            tracing::warn!("the last daemon did not stop in good order");
            coderd_exec::sweep(&format!("{last}."));
            clean_up(places, last);
        }
        self.record(tag)
    }

    /// Says whether a client that can't connect should turn to this process. It is only a help, so a full disk
    /// does not stop the daemon here.
    pub(crate) fn set_serving(&mut self, tag: &str, is_serving: bool) {
        let _ = if is_serving {
            self.0
                .seek(SeekFrom::End(0))
                .and_then(|_| self.0.write_all(format!(" {}", std::process::id()).as_bytes()))
        } else {
            self.0.set_len(tag.len() as u64)
        };
    }

    pub(crate) fn end_run(mut self, places: &Places, reason: CloseReason) {
        let _ = std::fs::remove_file(places.address_file());
        let _ = self.record(if reason == CloseReason::Restarting { REPLACED } else { STOPPED });
    }

    fn last_run(&mut self) -> io::Result<String> {
        let mut bytes = Vec::new();
        self.0.rewind().and_then(|()| self.0.read_to_end(&mut bytes))?;
        Ok(String::from_utf8_lossy(&bytes).into_owned())
    }

    fn record(&mut self, text: &str) -> io::Result<()> {
        self.0.set_len(0)?;
        self.0.rewind()?;
        self.0.write_all(text.as_bytes())
    }
}

pub(crate) fn scratch_dir(places: &Places, tag: &str) -> PathBuf {
    places.state_dir().join(format!("run-{tag}"))
}

/// Removes all that one run kept for itself.
pub(crate) fn clean_up(places: &Places, tag: &str) {
    let _ =
        [scratch_dir(places, tag), spare_socket_dir(tag), places.sandbox_dir().join(format!("run-{tag}"))]
            .map(std::fs::remove_dir_all);
}

fn spare_socket_dir(tag: &str) -> PathBuf {
    Path::new("/tmp").join(format!("coderd-{tag}"))
}

/// Where clients come in: the socket, and for the home's own daemon the file that names it.
pub(crate) struct Door {
    listener: Listener,
    pub(crate) address: Address,
    folder: PathBuf,
    tag: String,
    /// Set once the address has been published.
    address_file: Option<PathBuf>,
    bell: os::Doorbell,
}

impl Door {
    pub(crate) fn open(folder: &Path, tag: &str) -> io::Result<Self> {
        let (listener, socket) = listen(folder, tag)?;
        Ok(Self {
            listener,
            address: Address::new(std::process::id(), socket),
            folder: folder.to_owned(),
            tag: tag.to_owned(),
            address_file: None,
            bell: os::Doorbell::new()?,
        })
    }

    /// Tells every client of the home where to connect.
    pub(crate) fn publish(&mut self, places: &Places) -> io::Result<()> {
        let file = self.address_file.insert(places.address_file());
        os::replace_private(file, &serde_json::to_vec(&self.address)?)
    }

    /// Waits for the next client.
    pub(crate) async fn accept(&mut self) -> io::Result<Socket> {
        loop {
            tokio::select! {
                socket = self.listener.accept() => return socket,
                () = self.bell.rung() => self.repair()?,
            }
        }
    }

    /// Makes again whatever someone has deleted, as a cleaner of temporary files does.
    fn repair(&mut self) -> io::Result<()> {
        let Some(file) = &self.address_file else { return Ok(()) };
        if cfg!(unix) && !Path::new(&self.address.socket).exists() {
            tracing::warn!("the socket was deleted; listening again");
            // Otherwise the old listener would delete the new one's file as it is dropped.
            self.listener.do_not_reclaim_name_on_drop();
            (self.listener, self.address.socket) = listen(&self.folder, &self.tag)?;
        }
        let wanted = serde_json::to_vec(&self.address)?;
        if std::fs::read(file).is_ok_and(|found| found == wanted) {
            return Ok(());
        }
        os::replace_private(file, &wanted)
    }
}

/// Listens in `folder`, which must be owner-only and this daemon's alone to use. A home whose path is too
/// long for a socket, or whose file system has none, gets a new folder in /tmp.
fn listen(folder: &Path, tag: &str) -> io::Result<(Listener, String)> {
    let bind = |path: &Path| {
        let name = path
            .to_str()
            .filter(|name| name.len() <= MAX_SOCKET_PATH)
            .ok_or(io::ErrorKind::InvalidFilename)?;
        let listener = ListenerOptions::new().name(name.to_fs_name::<GenericFilePath>()?).create_tokio()?;
        #[cfg(unix)]
        std::fs::set_permissions(path, std::os::unix::fs::PermissionsExt::from_mode(0o600))?;
        Ok((listener, name.to_owned()))
    };
    if cfg!(windows) {
        // The default ACL of a pipe lets only its owner write to it.
        return bind(Path::new(&format!(r"\\.\pipe\coderd-{tag}")));
    }
    let usual = folder.join("coderd.sock");
    let _ = std::fs::remove_file(&usual);
    bind(&usual).or_else(|_: io::Error| {
        let spare = spare_socket_dir(tag);
        os::claim_dir(&spare)?;
        bind(&spare.join("coderd.sock"))
    })
}
