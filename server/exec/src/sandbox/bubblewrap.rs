//! A profile as the arguments of `bwrap`: a read-only root, with layers on it from the shallowest down.

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use rustix::process::{getgid, getuid};

use super::{Entry, Profile};
use crate::os;

/// Where sockets and other sessions' files are. Each is replaced by an empty folder.
const RUNTIME: &[&str] = &["/run", "/var/tmp"];
/// What some systems keep programs in, under those.
const KEPT: &[&str] = &["/run/current-system", "/run/booted-system", "/run/wrappers", "/run/opengl-driver"];
const NOTICE: &str = "# Hidden by the sandbox. Only the user can open this file to commands.\n";
const MAX_STAND_IN: u64 = 1 << 20;

/// At one path, a later one goes on top.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Layer {
    Runtime,
    Temp,
    Overlay,
    Hidden,
    Readable,
    Writable,
    Protected,
    /// Hidden, although the same path is also readable or writable.
    Sealed,
}

impl Layer {
    fn shows_host(self) -> bool {
        !matches!(self, Self::Runtime | Self::Temp | Self::Hidden | Self::Sealed)
    }
}

/// A command that starts a supervisor in a new sandbox.
pub(crate) struct Wrapped {
    pub(crate) command: Command,
    pub(crate) mounts: Vec<(Entry, bool)>,
    pub(crate) overlays: Vec<PathBuf>,
    /// Held for as long as the overlays are mounted.
    pub(crate) lock: Option<File>,
}

/// `network` is a namespace to join. Blocks.
pub(crate) fn wrap(
    bwrap: &Path,
    supervisor: &Path,
    profile: &Profile,
    network: Option<OwnedFd>,
    with_overlays: bool,
) -> io::Result<Wrapped> {
    let mut arguments = Arguments::default();
    arguments
        .words("--ro-bind / / --dev /dev --proc /proc --unshare-pid --as-pid-1 --unshare-ipc --unshare-uts");
    arguments.words("--unshare-cgroup-try --cap-drop ALL --chdir /");
    arguments.words(if network.is_some() { "" } else { "--unshare-net" });
    // Root keeps the one capability that lets it work on another user's checkout. The mounts still hold it.
    let identity = format!("--unshare-user --uid {} --gid {}", getuid().as_raw(), getgid().as_raw());
    arguments.words(if getuid().is_root() {
        "--cap-add CAP_DAC_OVERRIDE --cap-add CAP_SETPCAP"
    } else {
        &identity
    });

    let layers = layers(profile, with_overlays);
    let upper =
        layers.iter().any(|(_, layer)| *layer == Layer::Overlay).then_some(profile.caches.as_ref()).flatten();
    let upper = upper.map(super::Caches::claim_overlays).transpose()?;
    let (mut mounts, mut overlays) = (Vec::new(), Vec::new());
    for (entry, layer) in &layers {
        let path = &entry.path;
        clear_links(path, &profile.temp);
        match layer {
            Layer::Temp => arguments.add("--bind", [&profile.temp, path]),
            Layer::Runtime => arguments.add("--tmpfs", [path]),
            Layer::Hidden | Layer::Sealed if entry.is_dir => arguments.add("--tmpfs", [path]),
            Layer::Hidden | Layer::Sealed => {
                arguments.add("--ro-bind", [&stand_in(&profile.private, entry.size)?, path])
            }
            Layer::Readable | Layer::Protected => arguments.add("--ro-bind", [path, path]),
            Layer::Writable => arguments.writable(path, &layers),
            Layer::Overlay => {
                let name = path.to_string_lossy().replace(|it: char| !it.is_alphanumeric(), "_");
                let [changes, work] = ["upper", "work"].map(|it| {
                    upper.as_ref().map(|(folder, _)| folder.join(&name).join(it)).unwrap_or_default()
                });
                os::private_dir(&changes).and_then(|()| os::private_dir(&work))?;
                arguments.add("--overlay-src", [path]);
                arguments.add("--overlay", [&changes, &work, path]);
                overlays.push(path.clone());
            }
        }
        if matches!(layer, Layer::Hidden | Layer::Sealed | Layer::Protected) {
            mounts.push((entry.clone(), *layer == Layer::Protected));
        }
    }
    KEPT.iter().for_each(|path| arguments.add("--ro-bind-try", [path, path]));
    mounts
        .iter()
        .filter(|(entry, shown)| entry.is_dir && !shown)
        .for_each(|(entry, _)| arguments.add("--remount-ro", [&entry.path]));

    // By descriptor, since the program's path may be hidden, or be another program's after an upgrade.
    let program = File::open(supervisor)?;
    let mut command = Command::new(bwrap);
    command.args(arguments.0).arg("--").arg(format!("/proc/self/fd/{}", program.as_raw_fd()));
    #[allow(unsafe_code)]
    // SAFETY: the closure makes only system calls, on descriptors that it owns, and allocates nothing.
    unsafe {
        command.pre_exec(move || {
            rustix::io::fcntl_setfd(&program, rustix::io::FdFlags::empty())?;
            network.as_ref().map_or(Ok(()), os::join_network)
        })
    };
    Ok(Wrapped { command, mounts, overlays, lock: upper.map(|(_, lock)| lock) })
}

/// The layers that change something, given those beneath them.
fn layers(profile: &Profile, with_overlays: bool) -> Vec<(Entry, Layer)> {
    let writable = profile.writable_paths();
    let is_apart = |host: &&PathBuf| {
        with_overlays && writable.iter().all(|it| !it.starts_with(host) && !host.starts_with(it))
    };
    let overlays = profile.caches.iter().flat_map(|caches| caches.hosts.values()).filter(is_apart);
    let open_sockets = if matches!(profile.backend, super::Backend::Bubblewrap { landlock: ..9, .. }) {
        bound_sockets()
    } else {
        Vec::new()
    };
    let is_foreign = |socket: &&PathBuf| {
        writable.iter().chain(profile.sockets.iter().map(|it| &it.path)).all(|it| !socket.starts_with(it))
    };

    let mut wanted: Vec<(Entry, Layer)> = Vec::new();
    let mut want = |layer, paths: &mut dyn Iterator<Item = &Path>| {
        wanted.extend(paths.filter_map(Entry::at).map(|entry| (entry, layer)))
    };
    want(Layer::Runtime, &mut RUNTIME.iter().map(Path::new));
    want(Layer::Temp, &mut [Path::new("/tmp")].into_iter());
    want(Layer::Overlay, &mut overlays.map(PathBuf::as_path));
    want(Layer::Hidden, &mut open_sockets.iter().filter(is_foreign).map(PathBuf::as_path));
    want(Layer::Writable, &mut writable.iter().map(PathBuf::as_path));
    let Profile { hidden, sealed, readable, sockets, protected, .. } = profile;
    for (entries, layer) in [
        (hidden, Layer::Sealed),
        (sealed, Layer::Sealed),
        (readable, Layer::Readable),
        (sockets, Layer::Readable),
        (protected, Layer::Protected),
    ] {
        wanted.extend(entries.iter().map(|entry| (entry.clone(), layer)));
    }
    wanted.sort_by(|(a, a_layer), (b, b_layer)| (&a.path, a_layer).cmp(&(&b.path, b_layer)));

    let mut layers: Vec<(Entry, Layer)> = Vec::new();
    for (entry, layer) in wanted {
        let beneath = layers
            .iter()
            .rfind(|(above, _)| entry.path.starts_with(&above.path))
            .map_or(Layer::Readable, |(_, layer)| *layer);
        let changes_something = match layer {
            Layer::Hidden | Layer::Sealed => beneath.shows_host(),
            Layer::Readable => !beneath.shows_host(),
            Layer::Protected => beneath == Layer::Writable,
            Layer::Writable => beneath != Layer::Writable,
            Layer::Runtime | Layer::Temp | Layer::Overlay => true,
        };
        layers.extend(changes_something.then_some((entry, layer)));
    }
    layers
}

#[derive(Default)]
struct Arguments(Vec<OsString>);

impl Arguments {
    fn words(&mut self, words: &str) {
        self.0.extend(words.split_whitespace().map(OsString::from));
    }

    fn add<const N: usize>(&mut self, option: &str, paths: [&(impl AsRef<OsStr> + ?Sized); N]) {
        self.0.push(option.into());
        self.0.extend(paths.map(OsString::from));
    }

    /// Renaming a folder would take a protected file out from under its rule. A mount point can't be renamed,
    /// so each such folder gets a mount, on a layer that is then covered: files still move across it freely.
    fn writable(&mut self, root: &Path, layers: &[(Entry, Layer)]) {
        let guarded = layers
            .iter()
            .filter(|(_, layer)| matches!(layer, Layer::Hidden | Layer::Sealed | Layer::Protected));
        let above = guarded.flat_map(|(entry, _)| entry.path.ancestors().skip(1));
        let pins: BTreeSet<_> = above.filter(|folder| folder.starts_with(root) && *folder != root).collect();
        if !pins.is_empty() {
            self.add("--ro-bind", [root, root]);
        }
        pins.into_iter().rev().for_each(|folder| self.add("--tmpfs", [folder]));
        self.add("--bind", [root, root]);
    }
}

/// A file that says why it is not the real one. At the same size, git can be told that nothing has changed.
fn stand_in(folder: &Path, size: Option<u64>) -> io::Result<PathBuf> {
    let size = size.unwrap_or(NOTICE.len() as u64).min(MAX_STAND_IN);
    let path = folder.join(format!("stand-in-{size}"));
    if !path.metadata().is_ok_and(|metadata| metadata.len() == size) {
        let bytes: Vec<u8> = NOTICE.bytes().chain(std::iter::repeat(b'\n')).take(size as usize).collect();
        os::private_dir(folder).and_then(|()| os::private_file(&path))?.write_all(&bytes)?;
    }
    Ok(path)
}

/// A mount point under /tmp is made in the session's own folder, where a command may have left a link.
fn clear_links(mount_point: &Path, temp: &Path) {
    let Ok(relative) = mount_point.strip_prefix("/tmp") else { return };
    let mut path = temp.to_owned();
    for name in relative {
        path.push(name);
        if path.is_symlink() {
            let _ = fs::remove_file(&path);
        }
    }
}

/// The sockets that are listening at a path now. A read-only mount does not stop a connection to one.
fn bound_sockets() -> Vec<PathBuf> {
    let table = String::from_utf8_lossy(&fs::read("/proc/net/unix").unwrap_or_default()).into_owned();
    let paths: BTreeSet<_> = table.lines().filter_map(|line| line.get(line.find(" /")? + 1..)).collect();
    let is_socket = |path: &PathBuf| path.metadata().is_ok_and(|metadata| metadata.file_type().is_socket());
    paths.into_iter().filter_map(|path| Path::new(path).canonicalize().ok()).filter(is_socket).collect()
}

/// Run inside. A file that was swapped between the survey and its mount would otherwise be left open.
pub(super) fn verify(mounts: &[(Entry, bool)]) -> io::Result<()> {
    for (entry, shows_itself) in mounts {
        let is_covered = mounts
            .iter()
            .any(|(other, shown)| !shown && *shows_itself && entry.path.starts_with(&other.path));
        let is_read_only = rustix::fs::statvfs(&entry.path)
            .is_ok_and(|it| it.f_flag.contains(rustix::fs::StatVfsMountFlags::RDONLY));
        let is_right = entry
            .path
            .symlink_metadata()
            .is_ok_and(|it| !it.is_symlink() && (!shows_itself || it.ino() == entry.inode));
        if !(is_covered || (is_read_only && is_right)) {
            return Err(io::Error::other(format!(
                "{} changed while the sandbox was starting",
                entry.path.display()
            )));
        }
    }
    Ok(())
}
