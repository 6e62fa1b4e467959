//! Package caches. The host's are never writable, since the host runs what is in them. Where it can, the
//! sandbox lays an overlay over each, so that what is cached is there at its usual path. Otherwise the
//! tools are pointed at a cache of the project's own.

use std::collections::BTreeMap;
use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::os;

/// Each cache's name, its place under the home folder, and the variable that moves it.
const KNOWN: &[(&str, &str, Option<&str>)] = &[
    ("cargo", ".cargo", Some("CARGO_HOME")),
    ("npm", ".npm", Some("npm_config_cache")),
    ("cache", ".cache", Some("XDG_CACHE_HOME")),
    ("go", "go/pkg/mod", Some("GOMODCACHE")),
    ("gradle", ".gradle", Some("GRADLE_USER_HOME")),
    ("yarn", ".yarn/berry", Some("YARN_GLOBAL_FOLDER")),
    ("bun", ".bun/install/cache", Some("BUN_INSTALL_CACHE_DIR")),
    ("maven", ".m2/repository", None),
    ("pnpm", ".local/share/pnpm/store", None),
];

/// One project's caches.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Caches {
    folder: PathBuf,
    workspace: PathBuf,
    /// Those that the host has, by name.
    pub(crate) hosts: BTreeMap<String, PathBuf>,
}

impl Caches {
    /// Finds the host's caches from a client's variables. `folder` is the project's own. Blocks.
    pub fn find(folder: PathBuf, workspace: &Path, home: &Path, env: &BTreeMap<String, String>) -> Self {
        let locate = |(name, usual, variable): &(&str, &str, Option<&str>)| {
            let chosen = variable
                .and_then(|variable| env.get(variable))
                .map(PathBuf::from)
                .filter(|path| path.is_absolute());
            let path = Some(chosen.unwrap_or_else(|| home.join(usual))).filter(|it| it.exists())?;
            Some(((*name).to_owned(), path.canonicalize().ok()?))
        };
        Self { folder, workspace: workspace.to_owned(), hosts: KNOWN.iter().filter_map(locate).collect() }
    }

    /// The folder that commands may write.
    pub fn writable(&self) -> PathBuf {
        self.folder.join("cache")
    }

    /// A folder for upper layers that no other sandbox is using, and the lock that keeps it so.
    #[cfg(target_os = "linux")]
    pub(crate) fn claim_overlays(&self) -> io::Result<(PathBuf, fs::File)> {
        for slot in 0..64 {
            let folder = self.folder.join(format!("overlays-{slot}"));
            os::private_dir(&folder)?;
            let lock = os::private_options().open(folder.join("lock"))?;
            if lock.try_lock().is_ok() {
                return Ok((folder, lock));
            }
        }
        Err(io::Error::other("too many sandboxes use this project's caches"))
    }

    /// The variables that point tools at the project's caches, but for those that have an overlay. Blocks.
    pub(crate) fn redirect(&self, overlays: &[PathBuf]) -> io::Result<Vec<(String, String)>> {
        let is_overlaid = |name: &str| self.hosts.get(name).is_some_and(|host| overlays.contains(host));
        os::private_dir(&self.writable())?;
        if let Some(host) = self.hosts.get("cargo").filter(|_| !is_overlaid("cargo")) {
            // Without it, cargo only has more to download.
            let _ = self.seed_cargo(host);
        }
        let moved = KNOWN.iter().filter(|(name, ..)| !is_overlaid(name));
        let pair = |(name, _, variable): &(&str, &str, Option<&str>)| {
            Some(((*variable)?.to_owned(), self.writable().join(name).to_str()?.to_owned()))
        };
        Ok(moved.filter_map(pair).collect())
    }

    /// Gives a new cargo home the host's settings, and its copies of the crates in the lock file. It is built
    /// aside, since the daemon must not write where a command could have left a link.
    fn seed_cargo(&self, host: &Path) -> io::Result<()> {
        let (home, staged) =
            (self.writable().join("cargo"), self.folder.join(format!("cargo-{}", std::process::id())));
        if home.symlink_metadata().is_ok() {
            return Ok(());
        }
        fs::create_dir(&staged)?;
        let mut wanted = vec![PathBuf::from("config.toml"), "config".into()];
        let lock = self.workspace.join("Cargo.lock");
        let lock = if lock.is_file() { fs::read_to_string(lock).unwrap_or_default() } else { String::new() };
        let values = |key| {
            lock.lines()
                .filter_map(move |line| line.strip_prefix(key)?.strip_suffix('"'))
                .filter(|it| !it.contains(['/', '\\']))
        };
        for registry in
            host.join("registry/index").read_dir().into_iter().flatten().flatten().map(|it| it.file_name())
        {
            let (index, cache) =
                (Path::new("registry/index").join(&registry), Path::new("registry/cache").join(&registry));
            wanted.push(index.join("config.json"));
            for (name, version) in values("name = \"").zip(values("version = \"")) {
                wanted.extend([
                    cache.join(format!("{name}-{version}.crate")),
                    index.join(".cache").join(index_path(&name.to_lowercase())),
                ]);
            }
        }
        for relative in wanted.iter().filter(|relative| host.join(relative).is_file()) {
            let copy = staged.join(relative);
            let _ = fs::create_dir_all(copy.with_file_name(""))
                .and_then(|()| fs::copy(host.join(relative), copy));
        }
        fs::rename(&staged, home).or_else(|_| fs::remove_dir_all(staged))
    }
}

/// Where a registry's index keeps a crate.
fn index_path(name: &str) -> String {
    let letters = |skip, take| name.chars().skip(skip).take(take).filter(|it| *it != '.').collect::<String>();
    match name.len() {
        length @ ..3 => format!("{length}/{name}"),
        3 => format!("3/{}/{name}", letters(0, 1)),
        _ => format!("./{}/{}/{name}", letters(0, 2), letters(2, 2)),
    }
}
