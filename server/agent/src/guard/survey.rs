//! Finds the files in a workspace that a sandbox must hide or protect, and keeps up with new ones.

use std::collections::{BTreeSet, VecDeque};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use coderd_policy::Policy;
use coderd_workspace::{Interest, Text, Watch, in_parallel, load, resolve};

/// What tools fill, with test keys among much else. They are known by name alone, since a command could
/// forge any marker.
const BULK: &[&str] = &["node_modules", "target", ".venv", "venv", "site-packages", "__pycache__", ".tox"];
pub(super) const MAX_FOLDERS: usize = 30_000;

pub(super) struct Survey {
    watch: Watch,
    pub(super) hidden: BTreeSet<PathBuf>,
    pub(super) protected: BTreeSet<PathBuf>,
    /// The `.git` of each repository that was there at first. One that a command makes is the command's.
    pub(super) repositories: Vec<PathBuf>,
    /// Whether it has looked in every folder.
    pub(super) is_whole: bool,
}

impl Survey {
    /// Blocks.
    pub(super) fn new(policy: &Policy) -> Self {
        let (hidden, protected, repositories) = Default::default();
        let mut survey = Self {
            watch: Watch::new(&policy.layout.roots[0], Interest::Names),
            hidden,
            protected,
            repositories,
            is_whole: true,
        };
        survey.repositories = survey.scan(policy, policy.layout.roots.iter().cloned());
        survey
    }

    /// Blocks.
    pub(super) fn update(&mut self, policy: &Policy) {
        let changed = self.watch.drain().unwrap_or_else(|| policy.layout.roots.iter().cloned().collect());
        let is_unchanged = |path: &PathBuf| !path.ancestors().any(|above| changed.contains(above));
        self.hidden.retain(is_unchanged);
        self.protected.retain(is_unchanged);
        let topmost =
            changed.iter().filter(|path| !path.ancestors().skip(1).any(|above| changed.contains(above)));
        self.scan(policy, topmost.cloned());
    }

    /// Goes breadth first, so that a limit leaves out the deepest. Gives the repositories that it met.
    fn scan(&mut self, policy: &Policy, starts: impl Iterator<Item = PathBuf>) -> Vec<PathBuf> {
        let mut first = Found::default();
        for path in starts {
            if let Ok(metadata) = path.symlink_metadata() {
                first.note(policy, &path, metadata.is_dir());
            }
        }
        let mut level = vec![first];
        let mut repositories = Vec::new();
        let mut room = MAX_FOLDERS;
        while !level.is_empty() {
            let mut folders = Vec::new();
            for found in level {
                self.hidden.extend(found.hidden);
                self.protected.extend(found.protected);
                repositories.extend(found.repositories);
                folders.extend(found.folders);
            }
            self.is_whole &= folders.len() <= room;
            folders.truncate(room);
            room -= folders.len();
            level = in_parallel(&folders, |folder| {
                self.watch.add(folder);
                Found::within(policy, folder)
            });
        }
        repositories
    }
}

/// What matters among some paths.
#[derive(Default)]
struct Found {
    hidden: Vec<PathBuf>,
    protected: Vec<PathBuf>,
    repositories: Vec<PathBuf>,
    /// Those that are still to be looked in.
    folders: Vec<PathBuf>,
}

impl Found {
    /// Among the entries of one folder.
    fn within(policy: &Policy, folder: &Path) -> Self {
        let mut found = Self::default();
        match folder.join(".").read_dir() {
            Ok(entries) => {
                let mut path = folder.to_owned();
                for entry in entries.flatten() {
                    path.as_mut_os_string().clear();
                    path.push(folder);
                    path.push(entry.file_name());
                    found.note(policy, &path, entry.file_type().is_ok_and(|kind| kind.is_dir()));
                }
            }
            // A command could lock a folder for the survey, and unlock it afterwards.
            Err(error) if error.kind() == ErrorKind::PermissionDenied => found.hidden.push(folder.to_owned()),
            Err(_) => {}
        }
        found
    }

    fn note(&mut self, policy: &Policy, path: &Path, is_dir: bool) {
        if policy.hides(path, is_dir) {
            self.hidden.push(path.to_owned());
            return;
        }
        let is_root = || policy.layout.roots.iter().any(|root| root == path);
        if policy.protects(path) && (is_root() || path.parent().is_none_or(|parent| !policy.protects(parent)))
        {
            self.protected.push(path.to_owned());
        }
        let name = path.file_name().unwrap_or_default();
        if name == ".git" {
            self.repositories.push(path.to_owned());
        } else if is_dir && (BULK.iter().all(|bulk| name != *bulk) || is_root()) {
            self.folders.push(path.to_owned());
        }
    }
}

/// The secret values in the `.env` files of a workspace's top three levels, and the files that any of those link to. Blocks.
pub(super) fn dotenv_secrets(workspace: &Path) -> (Vec<String>, Vec<PathBuf>) {
    let (mut folders, mut files, mut room) = (VecDeque::from([(workspace.to_owned(), 1)]), Vec::new(), 5000);
    while let Some((folder, level)) = folders.pop_front().filter(|_| room > 0) {
        for entry in folder.read_dir().into_iter().flatten().flatten() {
            let name = entry.file_name().into_string().unwrap_or_default();
            if name.contains(".env") && coderd_policy::is_credential_name(&name) {
                files.push(entry.path());
            } else if level < 3 && !name.starts_with('.') && !BULK.contains(&name.as_str()) {
                folders
                    .extend(entry.file_type().is_ok_and(|it| it.is_dir()).then(|| (entry.path(), level + 1)));
            }
            room -= 1;
        }
    }
    let texts = files.iter().take(64).filter_map(|path| Text::decode(&load(&resolve(path).ok()?).ok()?));
    let secrets = texts.flat_map(|text| coderd_config::dotenv_secrets(&text.content).collect::<Vec<_>>());
    let linked = files.iter().filter(|path| path.is_symlink()).filter_map(|path| resolve(path).ok());
    (secrets.take(200).collect(), linked.collect())
}
