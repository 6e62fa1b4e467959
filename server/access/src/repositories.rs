//! A workspace's repository together with those inside it, such as submodules. Each tracks its own hidden and protected files.
//! Everything here blocks.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use coderd_exec::{Entry, GitCall, Guarded, Profile, SandboxBackend};
use coderd_tools::GuardedRepository;
use coderd_workspace::git::top_of;

use crate::git::Update;
use crate::tracked::Repository;

/// Each comes before those inside it.
pub(crate) struct Repositories(pub(crate) Vec<Repository>);

impl Repositories {
    /// `met` has the `.git` of each repository that a scan has found.
    pub(crate) fn new(own: &Repository, met: &[PathBuf]) -> Self {
        let tops = met.iter().filter_map(|dot_git| dot_git.parent()).filter(|top| *top != own.workspace);
        let inner = tops.map(|top| Repository { workspace: top.to_owned(), is_inner: true, ..own.clone() });
        let own = own.workspace.join(".git").exists().then(|| own.clone());
        let mut all: Vec<_> = own.into_iter().chain(inner).collect();
        all.sort_by(|a, b| a.workspace.cmp(&b.workspace));
        Self(all)
    }

    /// Each repository, with those of some paths that are in it and in none further in.
    pub(crate) fn divide<'p>(
        &self,
        paths: impl Iterator<Item = &'p PathBuf>,
    ) -> Vec<(&Repository, Vec<PathBuf>)> {
        let mut shares: Vec<_> = self.0.iter().map(|repository| (repository, Vec::new())).collect();
        for path in paths {
            if let Some((_, share)) = shares.iter_mut().rfind(|(repository, _)| repository.holds(path)) {
                share.push(path.clone());
            }
        }
        shares
    }

    /// Asks each repository about its share of some entries.
    fn ask(
        &self,
        entries: &[Entry],
        question: impl Fn(&Repository, &[PathBuf]) -> Vec<PathBuf>,
    ) -> Vec<PathBuf> {
        let shares = self.divide(entries.iter().map(|entry| &entry.path));
        shares.into_iter().flat_map(|(repository, paths)| question(repository, &paths)).collect()
    }
}

impl GuardedRepository for Repositories {
    fn around(&self, folders: &[PathBuf]) -> Arc<dyn GuardedRepository> {
        let tops: Vec<&Path> = folders.iter().filter_map(|folder| top_of(folder)).collect();
        Arc::new(Self(self.0.iter().filter(|it| tops.contains(&it.workspace.as_path())).cloned().collect()))
    }

    fn open_to_git(&self, profile: &Profile) -> Profile {
        let mut opened = profile.clone();
        if matches!(profile.backend, SandboxBackend::Landlock(_)) && !profile.backend.can_intercept() {
            // Whatever changes among these files is put back afterwards.
            return opened;
        }
        let shown = self.ask(&profile.hidden, Repository::committed);
        for path in &shown {
            opened.reveal(path);
        }
        let edited = self.ask(&opened.hidden, Repository::unstaged);
        for entry in opened.hidden.iter_mut().filter(|entry| edited.contains(&entry.path)) {
            entry.is_doubted = true;
        }
        let protected = if profile.backend.can_intercept() {
            let protected = self.ask(&profile.protected, |_, paths| paths.to_vec());
            let paths = protected.iter().chain(&shown);
            opened.guarded.extend(paths.map(|path| Guarded { path: path.clone(), git_may_update: true }));
            protected
        } else {
            self.ask(&profile.protected, Repository::committed)
        };
        opened.protected.retain(|entry| !protected.contains(&entry.path));
        opened
    }

    fn changed(&self, entries: &[Entry]) -> Vec<PathBuf> {
        self.ask(entries, Repository::changed)
    }

    fn staged(&self, entries: &[Entry]) -> Vec<PathBuf> {
        self.ask(entries, Repository::staged)
    }

    fn edited(&self, entries: &[Entry]) -> Vec<PathBuf> {
        self.ask(entries, Repository::edited)
    }

    fn replaced(&self, entries: &[Entry], call: &GitCall) -> Vec<PathBuf> {
        self.ask(entries, |repository, paths| Vec::from_iter(Update::new(repository, paths, call).replaced()))
    }

    fn entered(&self, profile: &Profile, call: &GitCall) -> Vec<PathBuf> {
        let pointers = profile.protected.iter().filter(|entry| !entry.is_dir && entry.path.ends_with(".git"));
        let submodules: Vec<Entry> = pointers.filter_map(|entry| Entry::at(entry.path.parent()?)).collect();
        self.ask(&submodules, |repository, paths| {
            Vec::from_iter(Update::new(repository, paths, call).entered())
        })
    }

    fn matching(&self, files: &[PathBuf], call: &GitCall) -> Vec<PathBuf> {
        let mut matched = Vec::new();
        for (repository, paths) in self.divide(files.iter()) {
            let update = Update::new(repository, &paths, call);
            matched.extend(update.matching(paths.iter().cloned().collect(), &call.words().pathspecs, "HEAD"));
        }
        matched
    }

    fn encrypted(&self, entries: &[Entry]) -> Vec<PathBuf> {
        self.ask(entries, Repository::filtered)
    }

    fn alias(&self, name: &str) -> Option<String> {
        self.0.first()?.setting(&format!("alias.{name}"))
    }

    fn untracked(&self, profile: &Profile, with_ignored: bool) -> Vec<PathBuf> {
        // Where there are mounts, git is told to ignore hidden files.
        let hidden = profile.hidden.iter().filter(|_| with_ignored || !profile.backend.has_own_network());
        let paths = profile.protected.iter().chain(hidden).map(|entry| &entry.path);
        let shares = self.divide(paths.chain(profile.guarded.iter().map(|guarded| &guarded.path)));
        shares
            .into_iter()
            .flat_map(|(repository, paths)| repository.untracked(&paths, with_ignored))
            .collect()
    }
}
