//! What a [sentry](crate::lookout) asks a supervisor, over a socket of its own. It waits for each answer. Paths are as commands see
//! them, and are sent as bytes, since they need not be text.

use std::ffi::OsString;
use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::wire;

const PATIENCE: Duration = Duration::from_secs(60);

/// Each is described at the method of [`Inquiry`] that asks it.
#[derive(Serialize, Deserialize)]
pub(super) enum Question {
    Owners(Vec<OsString>),
    Forget,
    Halt(SystemTime),
}

/// Whose hidden file is at a path.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) enum Owner {
    /// There is none.
    Nobody,
    /// The sandbox's commands have made it.
    Commands,
    /// Somebody else has saved it, or may have.
    Another,
}

/// The daemon's end. Each method blocks.
pub(crate) struct Inquiry(Mutex<BufReader<UnixStream>>);

impl Inquiry {
    pub(crate) fn over(socket: UnixStream) -> io::Result<Self> {
        socket.set_read_timeout(Some(PATIENCE))?;
        Ok(Self(Mutex::new(BufReader::new(socket))))
    }

    /// One owner for each path.
    pub(crate) fn owners<'p>(&self, paths: impl IntoIterator<Item = &'p Path>) -> io::Result<Vec<Owner>> {
        self.ask(&Question::Owners(paths.into_iter().map(OsString::from).collect()))
    }

    /// Has the supervisor forget the files that were no longer being written when this was last called.
    pub(crate) fn forget(&self) -> io::Result<()> {
        self.ask(&Question::Forget)
    }

    /// Has every command killed. It gives, in order, the files that they may have written since a time.
    pub(crate) fn halt(&self, since: SystemTime) -> io::Result<Vec<PathBuf>> {
        let paths: Vec<OsString> = self.ask(&Question::Halt(since))?;
        Ok(paths.into_iter().map(PathBuf::from).collect())
    }

    fn ask<T: DeserializeOwned>(&self, question: &Question) -> io::Result<T> {
        let mut socket = self.0.lock();
        socket.get_ref().write_all(&wire::line(question)?)?;
        let mut line = String::new();
        if socket.read_line(&mut line)? == 0 {
            return Err(io::Error::other("its supervisor died"));
        }
        Ok(serde_json::from_str(&line)?)
    }
}
