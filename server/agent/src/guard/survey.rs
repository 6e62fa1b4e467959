//! Finds the files in a workspace that a sandbox must hide or protect, and keeps up with new ones.

use std::collections::{BTreeSet, VecDeque};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use coderd_policy::Policy;
use coderd_workspace::{Interest, Text, Watch, load, resolve};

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
        let mut survey =
            Self { watch: Watch::new(Interest::Names), hidden, protected, repositories, is_whole: true };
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
        let (mut folders, mut repositories) = (VecDeque::new(), Vec::new());
        let mut visit = |survey: &mut Self, folders: &mut VecDeque<PathBuf>, path: PathBuf, is_dir: bool| {
            let name = path.file_name().unwrap_or_default();
            if policy.hides(&path, is_dir) {
                survey.hidden.insert(path);
                return;
            } else if policy.protects(&path)
                && path
                    .parent()
                    .is_none_or(|parent| !policy.protects(parent) || policy.layout.roots.contains(&path))
            {
                survey.protected.insert(path.clone());
            }
            if name == ".git" {
                repositories.push(path);
            } else if is_dir && (BULK.iter().all(|bulk| name != *bulk) || policy.layout.roots.contains(&path))
            {
                folders.push_back(path);
            }
        };
        for (is_dir, path) in starts.filter_map(|path| Some((path.symlink_metadata().ok()?.is_dir(), path))) {
            visit(self, &mut folders, path, is_dir);
        }
        for _ in 0..MAX_FOLDERS {
            let Some(folder) = folders.pop_front() else { break };
            self.watch.add(&folder);
            match folder.join(Path::new(".")).read_dir() {
                Ok(entries) => entries.flatten().for_each(|entry| {
                    visit(
                        self,
                        &mut folders,
                        folder.join(entry.file_name()),
                        entry.file_type().is_ok_and(|kind| kind.is_dir()),
                    );
                }),
                // A command could lock a folder for the survey, and unlock it afterwards.
                Err(error) if error.kind() == ErrorKind::PermissionDenied => self.hidden.extend([folder]),
                Err(_) => {}
            }
        }
        self.is_whole &= folders.is_empty();
        repositories
    }
}

/// The secret values in the `.env` files of a workspace's top three levels. Blocks.
pub(super) fn dotenv_secrets(workspace: &Path) -> Vec<String> {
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
    texts
        .flat_map(|text| coderd_config::dotenv_secrets(&text.content).collect::<Vec<_>>())
        .take(200)
        .collect()
}
