//! What only the file system can tell a guard: where the credentials and the toolchains are, and where each path really
//! leads. Everything here blocks.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::{Path, PathBuf};

use coderd_config::{Rule, RuleKind};
use coderd_exec::{Caches, programs};
use coderd_policy::{HOME_CREDENTIALS, Policy};
use coderd_workspace::resolve;

use crate::files::split_pattern;
use crate::git_settings::GitSettings;
use crate::quick_scan::QuickScan;
use crate::settings_files::SettingsFile;
use crate::tracked::Repository;
use crate::user_home::HomeView;

pub(crate) struct Surroundings {
    /// The client's, and then the daemon's if that is another.
    pub(crate) homes: Vec<PathBuf>,
    pub(crate) view: HomeView,
    pub(crate) quick_scan: QuickScan,
    pub(crate) git: GitSettings,
    pub(crate) caches: Caches,
    pub(crate) repository: Repository,
    /// The packages outside the workspace that its manifests named when the session began.
    pub(crate) dependencies: BTreeSet<PathBuf>,
}

pub(crate) fn real(path: &Path) -> PathBuf {
    resolve(path).unwrap_or_else(|_| path.to_owned())
}

impl Surroundings {
    /// `project` is the workspace, or for a worktree the one that it was made from. `env` is the client's.
    pub(crate) fn of(
        roots: &[PathBuf],
        project: &Path,
        homes: [Option<PathBuf>; 2],
        caches: PathBuf,
        env: BTreeMap<String, String>,
    ) -> Self {
        let mut homes: Vec<_> = homes.iter().flatten().map(|home| real(home)).collect();
        homes.dedup();
        let kernel = std::fs::read_to_string("/proc/sys/kernel/osrelease").unwrap_or_default();
        if !homes.is_empty() && kernel.to_lowercase().contains("microsoft") {
            homes.extend(windows_homes(Path::new("/mnt")));
        }
        let home = homes.first().map_or(Path::new("/nonexistent"), PathBuf::as_path);
        let workspace = &roots[0];
        let git = GitSettings::of(workspace, home, &env);
        let mut quick_scan = QuickScan::at(workspace);
        if project != workspace {
            quick_scan.secrets.extend(QuickScan::at(project).secrets);
        }
        Self {
            view: HomeView::of(home, roots, &env, &git),
            caches: Caches::find(caches, workspace, home, &env),
            repository: Repository { workspace: workspace.clone(), env, is_inner: false },
            dependencies: BTreeSet::new(),
            homes,
            quick_scan,
            git,
        }
    }

    pub(crate) fn home(&self) -> &Path {
        self.homes.first().map_or(Path::new("/nonexistent"), PathBuf::as_path)
    }

    /// The home's and the workspace's.
    pub(crate) fn settings_files(&self) -> impl Iterator<Item = &SettingsFile> {
        self.view.settings_files.iter().chain(&self.quick_scan.settings_files)
    }

    /// The secret values in those, and in the workspace's credential files.
    pub(crate) fn secrets(&self) -> Vec<String> {
        let files = self.settings_files().filter(|file| file.has_secrets());
        files
            .flat_map(|file| coderd_config::secrets_in(&file.text))
            .chain(self.quick_scan.secrets.clone())
            .collect()
    }

    /// The files in which a new secret is likely to appear, as when the user logs in to a registry.
    pub(crate) fn secret_sources(&self) -> Vec<PathBuf> {
        let mut files = vec![
            self.home().join(".npmrc"),
            self.repository.workspace.join(".npmrc"),
            self.repository.workspace.join(".env"),
        ];
        files.extend(self.settings_files().map(|file| file.path.clone()));
        files.extend_from_slice(&self.quick_scan.sources);
        files.sort();
        files.dedup();
        files
    }

    /// The folders of the `PATH`.
    pub(crate) fn program_folders(&self) -> Vec<PathBuf> {
        std::env::split_paths(self.repository.env.get("PATH").map_or("", String::as_str)).collect()
    }

    /// Has no program be taken from a place that the session can write. Where that is a whole home, its hidden folders and
    /// those of the `PATH` are protected instead, so that the user's toolchains are still found.
    pub(crate) fn note_writable(&self, place: &Path) -> io::Result<()> {
        if !self.home().starts_with(place) {
            return programs::note_writable(place);
        }
        let protected = self.program_folders();
        for entry in self.home().read_dir().into_iter().flatten().flatten() {
            let path = entry.path();
            let is_hidden = entry.file_name().to_string_lossy().starts_with('.');
            if !is_hidden && entry.file_type()?.is_dir() && !protected.iter().any(|it| it.starts_with(&path))
            {
                programs::note_writable(&path)?;
            }
        }
        Ok(())
    }

    /// Tells policy of all this.
    pub(crate) fn resolve_policy_paths(&self, policy: &mut Policy) {
        let with_secrets = |files: &[SettingsFile]| -> Vec<PathBuf> {
            files.iter().filter(|file| file.has_secrets()).map(|file| file.path.clone()).collect()
        };
        let layout = &mut policy.layout;
        layout.home = self.home().to_owned();
        layout.own = layout.own.iter().map(|path| real(path)).collect();
        layout.credentials = with_secrets(&self.view.settings_files);
        layout.credentials.extend_from_slice(&self.view.credentials);
        for home in &self.homes {
            layout.credentials.extend(HOME_CREDENTIALS.iter().map(|name| home.join(name)));
        }
        layout.secret_files = with_secrets(&self.quick_scan.settings_files);
        let linked = self.quick_scan.linked.iter().filter(|path| !layout.fixtures.contains(*path));
        layout.secret_files.extend(linked.cloned());
        layout.hook_folders = self.git.hook_folders.iter().chain(&self.git.included).cloned().collect();
        layout.toolchains =
            self.view.shown.iter().chain(self.caches.of_host()).chain(&self.dependencies).cloned().collect();
        add_real_paths(policy);
    }
}

/// Adds to each rule on a path a twin for where that path leads, and likewise to the credentials.
fn add_real_paths(policy: &mut Policy) {
    let layout = policy.layout.clone();
    let twin = |rule: &Rule, follows_inside: bool| {
        if !matches!(
            rule.kind,
            RuleKind::Read | RuleKind::Write | RuleKind::Credential | RuleKind::Irreversible
        ) {
            return None;
        }
        let (fixed, rest) = split_pattern(&layout.anchor(&rule.pattern));
        // A link in the workspace may be a command's doing, so what allows is never widened by one.
        let may_follow = follows_inside || layout.roots.iter().all(|root| !fixed.starts_with(root));
        let resolved = real(&fixed);
        if !may_follow || resolved == fixed {
            return None;
        }
        Rule::new(rule.kind, &(glob::Pattern::escape(resolved.to_str()?) + &rest)).ok()
    };
    let Policy { layers, allow, allow_write, allow_read, grants, .. } = policy;
    let restricting =
        layers.iter_mut().flat_map(|layer| [&mut layer.deny, &mut layer.ask]).map(|rules| (rules, true));
    for (rules, follows_inside) in
        restricting.chain([allow, allow_write, allow_read, grants].map(|rules| (rules, false)))
    {
        rules.extend(rules.iter().filter_map(|rule| twin(rule, follows_inside)).collect::<Vec<_>>());
    }
    let hidden = layout.credentials.iter().filter(|path| policy.hides(path, true));
    let linked: Vec<_> = hidden
        .filter_map(|path| path.canonicalize().ok().filter(|real| real != path && !real.starts_with("/dev")))
        .collect();
    policy.layout.credentials.extend(linked);
}

/// Under WSL, the users' folders on Windows's drives, which hold credentials as a home does.
fn windows_homes(drives: &Path) -> Vec<PathBuf> {
    let entries = |folder: &Path| folder.read_dir().into_iter().flatten().flatten();
    let drives = entries(drives).filter(|it| it.file_name().len() == 1);
    let users = drives.flat_map(|drive| entries(&drive.path().join("Users")));
    users.filter(|it| it.file_type().is_ok_and(|kind| kind.is_dir())).map(|it| it.path()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_homes_on_windows_drives_are_found() {
        let mnt = tempfile::tempdir().unwrap();
        for folder in ["c/Users/Ada L/.aws", "c/Windows", "data/Users/bob"] {
            std::fs::create_dir_all(mnt.path().join(folder)).unwrap();
        }
        assert_eq!(windows_homes(mnt.path()), [mnt.path().join("c/Users/Ada L")]);
    }
}
