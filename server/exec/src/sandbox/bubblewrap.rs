//! A profile as the arguments of `bwrap`: a read-only root, with layers on it from the shallowest down.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use rustix::process::{getgid, getuid};

use super::mounts::{Layer, clear_links, layers, pins, stand_in};
use super::{Entry, Profile, Substitute};
use crate::os;

/// The folders in which some systems keep programs. They stay visible although they are under a hidden one.
const KEPT: &[&str] = &["/run/current-system", "/run/booted-system", "/run/wrappers", "/run/opengl-driver"];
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
    let mut mounts = Vec::new();
    let mut overlays = Vec::new();
    for (entry, layer) in &layers {
        let real = &entry.path;
        let path = &profile.inside(real);
        clear_links(path, &profile.temp);
        match layer {
            Layer::Temp => arguments.add("--bind", [&profile.temp, path]),
            Layer::Runtime => arguments.add("--tmpfs", [path]),
            Layer::Hidden | Layer::Sealed if let Some(stand_in) = profile.stand_ins.get(real) => {
                arguments.add("--ro-bind", [stand_in, path])
            }
            Layer::Hidden | Layer::Sealed if entry.is_dir => arguments.add("--tmpfs", [path]),
            Layer::Hidden | Layer::Sealed => {
                arguments.add("--ro-bind", [&stand_in(&profile.private, entry)?, path])
            }
            Layer::Readable => arguments.add("--ro-bind-try", [real, path]),
            Layer::Protected => arguments.add("--ro-bind", [real, path]),
            Layer::Writable => arguments.writable(real, &layers, profile),
            Layer::Substitute => {
                if let Some(substitute) = profile.substitutes.get(real) {
                    arguments.substitute(substitute, path)?;
                    overlays.push(path.clone());
                }
            }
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
        if layer.is_guard() {
            mounts.push((entry.clone(), *layer == Layer::Protected));
        }
    }
    for (link, target) in &profile.links {
        let beneath = layers.iter().rfind(|(above, _)| link.starts_with(&above.path));
        let is_covered = profile.relocation.as_ref().is_some_and(|it| it.covers(link));
        if !is_covered && beneath.is_some_and(|(above, layer)| *layer == Layer::Sealed && above.is_dir) {
            arguments.add("--symlink", [target, link]);
        }
    }
    if let Some(relocation) = &profile.relocation {
        arguments.add("--symlink", [&relocation.project, &relocation.worktree]);
    }
    for path in KEPT.iter() {
        arguments.add("--ro-bind-try", [path, path]);
    }
    for (entry, _) in mounts.iter().filter(|(entry, shown)| entry.is_dir && !shown) {
        arguments.add("--remount-ro", [&profile.inside(&entry.path)]);
    }

    // By descriptor, since the program's path may be hidden, or be another program's after an upgrade.
    let program = File::open(supervisor)?;
    let mut command = Command::new(bwrap);
    command.args(arguments.0).arg("--").arg(format!("/proc/self/fd/{}", program.as_raw_fd()));
    #[allow(unsafe_code)]
    // SAFETY: the closure makes only system calls, on descriptors that it owns, and allocates nothing.
    unsafe {
        command.pre_exec(move || {
            rustix::io::fcntl_setfd(&program, rustix::io::FdFlags::empty())?;
            network.as_ref().map_or(Ok(()), |it| os::join_namespace(it, libc::CLONE_NEWNET))
        })
    };
    Ok(Wrapped { command, mounts, overlays, lock: upper.map(|(_, lock)| lock) })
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

    /// A mount point can't be renamed, so each pinned folder gets a mount,
    /// on a layer that is then covered: files still move across it freely.
    fn writable(&mut self, root: &Path, layers: &[(Entry, Layer)], profile: &Profile) {
        let pins = pins(root, layers);
        let inside = profile.inside(root);
        if !pins.is_empty() {
            self.add("--ro-bind", [root, &inside]);
        }
        for folder in pins.into_iter().rev() {
            self.add("--tmpfs", [&profile.inside(folder)]);
        }
        self.add("--bind", [root, &inside]);
    }

    fn substitute(&mut self, substitute: &Substitute, path: &Path) -> io::Result<()> {
        match substitute {
            Substitute::Writable(other) => self.add("--bind", [other.as_path(), path]),
            Substitute::ReadOnly(other) => self.add("--ro-bind", [other.as_path(), path]),
            Substitute::Overlay { lower, upper, .. } => {
                std::fs::create_dir_all(upper)?;
                // Mounting an overlay empties its work folder, which an earlier sandbox may still be using.
                let work =
                    tempfile::Builder::new().prefix("work-").tempdir_in(upper.with_file_name(""))?.keep();
                for folder in lower.iter().rev() {
                    self.add("--overlay-src", [folder]);
                }
                self.add("--overlay", [upper.as_path(), &work, path]);
            }
        }
        Ok(())
    }
}
