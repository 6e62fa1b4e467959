//! A profile as the arguments of `podman run` or `docker run`.
//!
//! The container has no network. Its supervisor connects to a socket that is mounted in it, and over that gives the daemon
//! sockets of its own loopback, so the proxy works as it does under bubblewrap.

use std::fs::{self, File};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::process::Command;

use rustix::process::{getgid, getuid};

use super::mounts::{Layer, clear_links, layers, pins, stand_in};
use super::{Entry, Launcher, Profile, Substitute};
use crate::os;

/// The supervisor's way to the daemon, inside.
pub(crate) const CHANNEL: &str = "/.coderd/run/channel";
const PROGRAM: &str = "/.coderd/coderd";
/// With no log, since a command's output has not been masked yet.
const OPTIONS: &str = "run --rm --interactive --pull never --log-driver none --network none --cap-drop ALL \
                       --security-opt no-new-privileges --security-opt label=disable --env HOME=/tmp --workdir /";

/// A command that starts a supervisor in a new container.
pub(crate) struct Wrapped {
    pub(crate) command: Command,
    pub(crate) mounts: Vec<(Entry, bool)>,
    listener: UnixListener,
    socket: PathBuf,
}

/// Blocks.
pub(crate) fn wrap(
    engine: &Launcher,
    image: &str,
    supervisor: &Path,
    profile: &Profile,
) -> io::Result<Wrapped> {
    let mut command = engine.bare_command();
    command.args(OPTIONS.split_whitespace());
    if getuid().is_root() {
        command.args(["--user", "0:0", "--cap-add", "DAC_OVERRIDE"]);
    } else if engine.words[0].ends_with("podman") {
        command.args(["--userns", "keep-id"]);
    } else {
        command.arg(format!("--user={}:{}", getuid().as_raw(), getgid().as_raw()));
    }
    let folder = profile.private.join("run");
    let layers = layers(profile, false);
    let mut mounts = Vec::new();
    let mut mount = |from: &Path, to: &Path, mode: &str| {
        let [from, to] = [from, to].map(|path| path.to_str().filter(|it| !it.contains(':')).ok_or(path));
        let refusal =
            |path: &Path| io::Error::other(format!("{} can't be mounted: rename it", path.display()));
        command.arg(format!("--volume={}:{}:{mode}", from.map_err(refusal)?, to.map_err(refusal)?));
        io::Result::Ok(())
    };
    for (nth, (entry, layer)) in layers.iter().enumerate() {
        let path = &entry.path;
        clear_links(path, &profile.temp);
        match layer {
            Layer::Runtime | Layer::Overlay => {}
            Layer::Temp => mount(&profile.temp, path, "rw")?,
            _ if layers.get(nth + 1).is_some_and(|(next, _)| next.path == *path) => continue,
            Layer::Hidden | Layer::Sealed if let Some(stand_in) = profile.stand_ins.get(path) => {
                mount(stand_in, path, "ro")?
            }
            Layer::Hidden | Layer::Sealed if entry.is_dir => {
                mount(&shell_of(path, &layers, &profile.private.join(format!("empty-{nth}")))?, path, "ro")?
            }
            Layer::Hidden | Layer::Sealed => mount(&stand_in(&profile.private, entry)?, path, "ro")?,
            Layer::Substitute => match profile.substitutes.get(path) {
                Some(Substitute::Writable(other)) => mount(other, path, "rw")?,
                Some(Substitute::ReadOnly(other)) => mount(other, path, "ro")?,
                _ => return Err(io::Error::other("a container can't have an overlay")),
            },
            Layer::Readable | Layer::Protected => mount(path, path, "ro")?,
            Layer::Writable => {
                let is_open = |pin: &&Path| {
                    let above = layers.iter().rfind(|(it, _)| pin.starts_with(&it.path));
                    above.is_some_and(|(it, _)| it.path == *path)
                };
                let pins = pins(path, &layers).into_iter().filter(is_open);
                [path.as_path()].into_iter().chain(pins).try_for_each(|it| mount(it, it, "rw"))?
            }
        }
        if layer.is_guard() {
            mounts.push((entry.clone(), *layer == Layer::Protected));
        }
    }
    mount(&supervisor.canonicalize()?, PROGRAM.as_ref(), "ro")?;
    mount(&folder, &Path::new(CHANNEL).with_file_name(""), "ro")?;
    command.args(&engine.words[1..]).args(["--entrypoint", PROGRAM, "--", image]);

    let socket = folder.join("channel");
    let _ = fs::remove_file(&socket);
    // By descriptor, since the folder's path may be too long for a socket.
    let opened = os::private_dir(&folder).and_then(|()| File::open(&folder))?;
    let listener = UnixListener::bind(format!("/proc/self/fd/{}/channel", opened.as_raw_fd()))?;
    Ok(Wrapped { command, mounts, listener, socket })
}

/// An empty folder to put over a hidden one, with a place for each mount under that.
fn shell_of(hidden: &Path, layers: &[(Entry, Layer)], folder: &Path) -> io::Result<PathBuf> {
    os::private_dir(folder)?;
    for (entry, _) in layers.iter().filter(|(it, _)| it.path != hidden) {
        match entry.path.strip_prefix(hidden).map(|relative| folder.join(relative)) {
            Ok(place) if entry.is_dir => os::private_dir(&place)?,
            Ok(place) => {
                drop(os::private_dir(&place.with_file_name("")).and_then(|()| os::private_file(&place))?)
            }
            Err(_) => {}
        }
    }
    Ok(folder.to_owned())
}

impl Wrapped {
    /// The connection that the supervisor made before it said that it was ready. No command can make another.
    pub(crate) fn channel(self) -> io::Result<UnixStream> {
        self.listener.set_nonblocking(true)?;
        fs::remove_file(&self.socket)?;
        Ok(self.listener.accept()?.0)
    }
}
