//! What a [sentry](crate::lookout) asks a supervisor, over a socket of its own. It waits for each answer, which is a list of paths
//! as commands see them. A path is sent as bytes, since it need not be text.

use std::ffi::OsString;
use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::time::Duration;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::wire;

const PATIENCE: Duration = Duration::from_secs(60);

#[derive(Serialize, Deserialize)]
pub(crate) enum Question {
    /// Which of these are hidden, and not the commands' own?
    Anothers(Vec<OsString>),
    /// Is this one the commands' own? If so, it is the answer.
    Own(OsString),
    /// Forget the files that were no longer being written when this was last said.
    Forget,
    /// Kill every command. Which files were they writing?
    Halt,
}

/// The daemon's end.
pub(crate) struct Inquiry(Mutex<BufReader<UnixStream>>);

impl Inquiry {
    pub(crate) fn over(socket: UnixStream) -> io::Result<Self> {
        socket.set_read_timeout(Some(PATIENCE))?;
        Ok(Self(Mutex::new(BufReader::new(socket))))
    }

    /// Blocks.
    pub(crate) fn ask(&self, question: &Question) -> io::Result<Vec<PathBuf>> {
        let mut socket = self.0.lock();
        socket.get_ref().write_all(&wire::line(question)?)?;
        let mut line = String::new();
        if socket.read_line(&mut line)? == 0 {
            return Err(io::Error::other("its supervisor died"));
        }
        let paths: Vec<OsString> = serde_json::from_str(&line)?;
        Ok(paths.into_iter().map(PathBuf::from).collect())
    }
}

/// The supervisor's end. It runs until the daemon stops asking.
pub(super) fn serve(mut socket: &UnixStream, answer: impl Fn(Question) -> Vec<PathBuf>) -> io::Result<()> {
    for line in BufReader::new(socket).lines() {
        let paths = answer(serde_json::from_str(&line?)?);
        let paths: Vec<_> = paths.into_iter().map(PathBuf::into_os_string).collect();
        socket.write_all(&wire::line(&paths)?)?;
    }
    Ok(())
}
