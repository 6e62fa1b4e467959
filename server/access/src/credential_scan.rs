//! Finds the files in a workspace that a sandbox must hide or protect, and keeps up with new ones.

use std::collections::{BTreeMap, BTreeSet};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

use coderd_exec::{Look, Sighting};
use coderd_policy::Policy;
use coderd_workspace::{Interest, Reads, Watch, in_parallel};

use crate::files::BULK;
use crate::hiding::has_unknown_token;
use crate::quick_scan::SETTINGS_FILES;
use crate::tracked::{Repository, Tracking};

pub(crate) const MAX_FOLDERS: usize = 30_000;

/// A watch for reads slows each of them a little, so only this many folders get one, besides those that have a hidden file.
const MAX_READ_FOLDERS: usize = 512;

const MIN_REST: Duration = Duration::from_millis(250);

pub(crate) struct CredentialScan {
    pub(crate) watch: Watch,
    /// Present where a sandbox may have a lookout.
    pub(crate) reads: Option<Reads>,
    /// The folders outside the workspace that commands are shown.
    pub(crate) elsewhere: Vec<PathBuf>,
    pub(crate) hidden: BTreeSet<PathBuf>,
    pub(crate) protected: BTreeSet<PathBuf>,
    /// Tools' settings, which may be given a password at any time.
    pub(crate) settings_files: BTreeSet<PathBuf>,
    /// The `.git` of each repository that was there at first. One that a command makes is the command's.
    pub(crate) repositories: Vec<PathBuf>,
    /// Those that have appeared since.
    later_repositories: BTreeSet<PathBuf>,
    /// What [`Self::take_news`] has yet to tell of those, and what it last knew of the files.
    untold_repositories: Vec<PathBuf>,
    told_hidden: BTreeSet<PathBuf>,
    told_protected: BTreeSet<PathBuf>,
    /// How many updates in a row have had to scan everything.
    whole_scans: u32,
    /// When the next such update is worth its time.
    rested_at: Instant,
    /// Whatever was saved before this time has been found.
    updated_at: SystemTime,
    /// Whether it has looked in every folder.
    pub(crate) is_whole: bool,
    /// What git last said in each repository, and to which question.
    tracked: BTreeMap<PathBuf, (Question, Tracking)>,
}

/// The paths that git was asked about, and the time of its index then.
type Question = (Vec<PathBuf>, Option<SystemTime>);

/// What has appeared in a workspace.
pub(crate) struct News {
    pub(crate) hidden: Vec<PathBuf>,
    pub(crate) protected: Vec<PathBuf>,
    /// The `.git` of each.
    pub(crate) repositories: Vec<PathBuf>,
}

impl CredentialScan {
    /// `elsewhere` are further folders that commands are shown. Blocks.
    pub(crate) fn new(policy: &Policy, elsewhere: &[PathBuf], follows_reads: bool) -> Self {
        let mut credential_scan = Self {
            updated_at: SystemTime::now(),
            watch: Watch::new(&policy.layout.roots[0], Interest::Names),
            reads: if follows_reads { Reads::of(&policy.layout.roots[0]) } else { None },
            elsewhere: elsewhere.to_vec(),
            hidden: BTreeSet::new(),
            protected: BTreeSet::new(),
            settings_files: BTreeSet::new(),
            repositories: Vec::new(),
            later_repositories: BTreeSet::new(),
            untold_repositories: Vec::new(),
            told_hidden: BTreeSet::new(),
            told_protected: BTreeSet::new(),
            whole_scans: 0,
            rested_at: Instant::now(),
            is_whole: true,
            tracked: BTreeMap::new(),
        };
        credential_scan.repositories = credential_scan.scan(policy, policy.layout.roots.iter().cloned());
        credential_scan.scan(policy, elsewhere.iter().cloned());
        credential_scan.follow_reads(policy.layout.credentials.iter().filter_map(|path| path.parent()));
        credential_scan.follow_reads(policy.layout.fixtures.iter().filter_map(|path| path.parent()));
        credential_scan.hide_tokens(policy);
        credential_scan.note_as_told();
        credential_scan
    }

    /// The files that git tracks at or under some paths. Git is asked again only if those or its index have changed. Blocks.
    pub(crate) fn tracked(&mut self, repository: &Repository, paths: Vec<PathBuf>) -> &Tracking {
        let question =
            (paths, repository.git_dir().join("index").metadata().and_then(|it| it.modified()).ok());
        let top = &repository.workspace;
        if self.tracked.get(top).is_none_or(|(asked, _)| *asked != question) {
            let tracking = repository.tracking(&question.0);
            self.tracked.insert(top.clone(), (question, tracking));
        }
        &self.tracked[top].1
    }

    /// Brings it up to date, and says what has appeared since this was last asked. Blocks.
    pub(crate) fn take_news(&mut self, policy: &Policy) -> News {
        self.update(policy);
        self.hide_tokens(policy);
        let news = News {
            hidden: self.hidden.difference(&self.told_hidden).cloned().collect(),
            protected: self.protected.difference(&self.told_protected).cloned().collect(),
            repositories: std::mem::take(&mut self.untold_repositories),
        };
        self.note_as_told();
        news
    }

    /// Hides each `.npmrc` with a token that policy does not know of. The watch does not report a write, so each is read.
    fn hide_tokens(&mut self, policy: &Policy) {
        for path in &self.settings_files {
            if path.ends_with(".npmrc") && !self.hidden.contains(path) && has_unknown_token(path, policy) {
                self.hidden.insert(path.clone());
            }
        }
    }

    fn note_as_told(&mut self) {
        self.told_hidden.clone_from(&self.hidden);
        self.told_protected.clone_from(&self.protected);
    }

    /// Brings it up to date if that can be done at once. It can't on a drive that reports no changes, nor on a system whose
    /// reports must be waited for. Blocks.
    pub(crate) fn update_if_quick(&mut self, policy: &Policy) {
        if cfg!(target_os = "linux") && self.whole_scans < 2 {
            self.update(policy);
        }
    }

    /// Brings it up to date for a running command. Where that takes a whole scan, quick looks rest for a while after each. Blocks.
    pub(crate) fn keep_up(&mut self, policy: &Policy, look: Look) -> Sighting {
        let began = Instant::now();
        let is_current = look == Look::Thorough || self.whole_scans < 2 || began >= self.rested_at;
        if is_current {
            self.update(policy);
            self.rested_at = began + MIN_REST.max(10 * began.elapsed());
        }
        // The supervisor looks for a token in each `.npmrc`.
        let settings = self.settings_files.iter().filter(|path| path.ends_with(".npmrc"));
        let paths = self.hidden.iter().chain(settings).cloned().collect();
        Sighting { paths, time: self.updated_at, is_current }
    }

    fn update(&mut self, policy: &Policy) {
        self.updated_at = self.reads.as_ref().map_or_else(SystemTime::now, Reads::now);
        let reported = self.watch.drain();
        let is_reported = reported.is_some();
        self.whole_scans = if is_reported { 0 } else { self.whole_scans.saturating_add(1) };
        let changed = reported.unwrap_or_else(|| policy.layout.roots.iter().cloned().collect());
        let is_unchanged = |path: &PathBuf| !path.ancestors().any(|above| changed.contains(above));
        self.hidden.retain(is_unchanged);
        self.protected.retain(is_unchanged);
        self.settings_files.retain(is_unchanged);
        let topmost =
            changed.iter().filter(|path| !path.ancestors().skip(1).any(|above| changed.contains(above)));
        let mut met = self.scan(policy, topmost.cloned());
        met.retain(|path| !self.repositories.contains(path));
        if is_reported {
            self.later_repositories.retain(is_unchanged);
            self.later_repositories.extend(met.iter().cloned());
        } else {
            // A whole scan meets them all again, and some are the user's.
            let known = std::mem::replace(&mut self.later_repositories, met.iter().cloned().collect());
            met.retain(|path| !known.contains(path));
            self.scan(policy, self.elsewhere.clone().into_iter());
        }
        self.untold_repositories.extend(met);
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
                self.follow_reads(found.hidden.first().and_then(|path| path.parent()));
                self.hidden.extend(found.hidden);
                self.protected.extend(found.protected);
                self.settings_files.extend(found.settings_files);
                repositories.extend(found.repositories);
                folders.extend(found.folders);
            }
            self.is_whole &= folders.len() <= room;
            folders.truncate(room);
            let scanned = MAX_FOLDERS - room;
            self.follow_reads(
                folders.iter().take(MAX_READ_FOLDERS.saturating_sub(scanned)).map(PathBuf::as_path),
            );
            room -= folders.len();
            level = in_parallel(&folders, |folder| {
                self.watch.add(folder);
                Found::within(policy, folder)
            });
        }
        repositories
    }

    fn follow_reads<'p>(&self, folders: impl IntoIterator<Item = &'p Path>) {
        if let Some(reads) = &self.reads {
            folders.into_iter().for_each(|folder| reads.add(folder));
        }
    }
}

/// What matters among some paths.
#[derive(Default)]
struct Found {
    hidden: Vec<PathBuf>,
    protected: Vec<PathBuf>,
    settings_files: Vec<PathBuf>,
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
        if policy.hides_from_commands(path, is_dir) {
            self.hidden.push(path.to_owned());
            return;
        }
        let is_root = || policy.layout.roots.iter().any(|root| root == path);
        let protects = |path: &Path| policy.protects_from_commands(path);
        if protects(path) && (is_root() || path.parent().is_none_or(|parent| !protects(parent))) {
            self.protected.push(path.to_owned());
        }
        let name = path.file_name().unwrap_or_default();
        if name == ".git" {
            self.repositories.push(path.to_owned());
        } else if !is_dir && SETTINGS_FILES.iter().any(|settings| name == *settings) {
            self.settings_files.push(path.to_owned());
        } else if is_dir && (BULK.iter().all(|bulk| name != *bulk) || is_root()) {
            self.folders.push(path.to_owned());
        }
    }
}
