//! A profile as mounts, from the shallowest down, for the backends that have a file system of their own.

use std::collections::BTreeSet;
use std::fs;
use std::io::{self, Write};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use super::{Entry, Profile, SandboxBackend, Setup, Substitute, stand_in_text};
use crate::os;

/// Where sockets and other sessions' files are. Each is replaced by an empty folder.
const RUNTIME: &[&str] = &["/run", "/var/tmp"];

/// At one path, a later one goes on top.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Layer {
    Runtime,
    Temp,
    Overlay,
    Hidden,
    Readable,
    Writable,
    /// What the profile has in its place.
    Substitute,
    Protected,
    /// Hidden, although the same path is also readable or writable.
    Sealed,
}

impl Layer {
    pub(super) fn is_guard(self) -> bool {
        matches!(self, Self::Hidden | Self::Sealed | Self::Protected)
    }

    fn shows_host(self) -> bool {
        !matches!(self, Self::Runtime | Self::Temp | Self::Hidden | Self::Sealed)
    }
}

/// The layers that change something, given those beneath them.
pub(super) fn layers(profile: &Profile, with_overlays: bool) -> Vec<(Entry, Layer)> {
    let writable = profile.writable_paths();
    let is_apart = |host: &&PathBuf| {
        with_overlays && writable.iter().all(|it| !it.starts_with(host) && !host.starts_with(it))
    };
    let overlays = profile.caches.iter().flat_map(|caches| caches.hosts.values()).filter(is_apart);
    let open_sockets = if matches!(profile.backend, SandboxBackend::Bubblewrap { landlock: ..9, .. }) {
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
    let is_possible =
        |it: &Substitute| with_overlays || !matches!(it, Substitute::Overlay { is_needed: false, .. });
    let substitutes = profile.substitutes.iter().filter(|(_, it)| is_possible(it));
    want(Layer::Substitute, &mut substitutes.map(|(path, _)| path.as_path()));
    // The link to a relocated worktree is made on this.
    want(Layer::Runtime, &mut profile.relocation.iter().filter_map(|it| it.worktree.parent()));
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
    wanted.retain(|(entry, _)| profile.relocation.as_ref().is_none_or(|it| !it.covers(&entry.path)));
    wanted.sort_by(|(a, a_layer), (b, b_layer)| (&a.path, a_layer).cmp(&(&b.path, b_layer)));

    // A container has none of the machine's files but those that it is given.
    let floor =
        if let SandboxBackend::Container(_) = profile.backend { Layer::Hidden } else { Layer::Readable };
    let mut layers: Vec<(Entry, Layer)> = Vec::new();
    for (entry, layer) in wanted {
        let beneath = layers
            .iter()
            .rfind(|(above, _)| entry.path.starts_with(&above.path))
            .map_or(floor, |(_, layer)| *layer);
        let changes_something = match layer {
            Layer::Hidden | Layer::Sealed => {
                // A folder with holes in it needs a layer of its own, on which they are made.
                let has_holes = || readable.iter().any(|hole| hole.path.starts_with(&entry.path));
                let is_replaced = profile.stand_ins.contains_key(&entry.path);
                beneath.shows_host()
                    || is_replaced
                    || (floor != Layer::Hidden && beneath != Layer::Sealed && has_holes())
            }
            Layer::Readable => {
                !beneath.shows_host()
                    || profile.relocation.as_ref().is_some_and(|it| {
                        it.worktree == entry.path || it.repository.as_ref() == Some(&entry.path)
                    })
            }
            Layer::Protected => beneath == Layer::Writable,
            Layer::Writable => beneath != Layer::Writable,
            Layer::Runtime | Layer::Temp | Layer::Overlay | Layer::Substitute => true,
        };
        if changes_something {
            layers.push((entry, layer));
        }
    }
    if profile.relocation.is_some() {
        layers.sort_by_cached_key(|(entry, _)| profile.inside(&entry.path));
    }
    layers
}

/// The folders above a guarded entry, in a writable one. Renaming one would take the entry out from under its rule.
pub(super) fn pins<'l>(root: &Path, layers: &'l [(Entry, Layer)]) -> BTreeSet<&'l Path> {
    let guarded = layers.iter().filter(|(_, layer)| layer.is_guard());
    let above = guarded.flat_map(|(entry, _)| entry.path.ancestors().skip(1));
    above.filter(|folder| folder.starts_with(root) && *folder != root).collect()
}

/// A file that says why it is not the real one.
pub(super) fn stand_in(folder: &Path, entry: &Entry) -> io::Result<PathBuf> {
    let bytes = stand_in_text(entry.size);
    // Git doubts a file that is as new as its index, and asks our filter whether it has changed.
    let (name, time) = if entry.is_doubted {
        ("doubted", SystemTime::now() + Duration::from_hours(10 * 365 * 24))
    } else {
        ("stand-in", SystemTime::now() - Duration::from_secs(60))
    };
    let path = folder.join(format!("{name}-{}", bytes.len()));
    if !path.metadata().is_ok_and(|metadata| metadata.len() == bytes.len() as u64) {
        let mut file = os::private_dir(folder).and_then(|()| os::private_file(&path))?;
        file.write_all(&bytes)?;
        file.set_modified(time)?;
    }
    Ok(path)
}

/// A mount point under /tmp is made in the session's own folder, where a command may have left a link.
pub(super) fn clear_links(mount_point: &Path, temp: &Path) {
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
pub(super) fn verify(Setup { mounts, profile, .. }: &Setup) -> io::Result<()> {
    for (entry, shows_itself) in mounts {
        let path = profile.inside(&entry.path);
        let is_covered =
            *shows_itself && mounts.iter().any(|(other, shown)| !shown && other.path == entry.path);
        let is_read_only = rustix::fs::statvfs(&path)
            .is_ok_and(|it| it.f_flag.contains(rustix::fs::StatVfsMountFlags::RDONLY));
        let is_right = path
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
