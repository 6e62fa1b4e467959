//! The sandbox that a session's next command runs in, and the ways in which one command's may differ.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use coderd_exec::{Entry, Errand, GitCall, Login, Lookout, Profile};
use coderd_policy::Policy;

/// How much of a folder that is shown to one command is searched for credential files.
const MAX_SEARCHED: usize = 20_000;
const MAX_HIDDEN: usize = 100;

/// What git knows of the files that a profile hides or protects. Each method blocks.
pub trait GuardedRepository: Send + Sync {
    /// The same, for only the repositories that git uses when it runs in some folders.
    fn around(&self, folders: &[PathBuf]) -> Arc<dyn GuardedRepository>;
    /// The profile for a command that has git bring files to what a commit has. No mount is in its way where none is needed.
    fn open_to_git(&self, profile: &Profile) -> Profile;
    /// The files at or under some entries that git tracks, and that have changes which are not committed.
    fn changed(&self, entries: &[Entry]) -> Vec<PathBuf>;
    /// Those of the same whose changes are staged, or in conflict.
    fn staged(&self, entries: &[Entry]) -> Vec<PathBuf>;
    /// Those of the same that have changes which are not staged, and are not a conflict as git wrote it.
    fn edited(&self, entries: &[Entry]) -> Vec<PathBuf>;
    /// The files at or under some entries that a run of git would replace or delete. Its folder is the real one.
    fn replaced(&self, entries: &[Entry], call: &GitCall) -> Vec<PathBuf>;
    /// The submodules whose files it would go on to update.
    fn entered(&self, profile: &Profile, call: &GitCall) -> Vec<PathBuf>;
    /// Those of some files that its pathspecs match.
    fn matching(&self, files: &[PathBuf], call: &GitCall) -> Vec<PathBuf>;
    /// The files at or under some entries that git tracks through a filter, and so may have only in encrypted form.
    fn encrypted(&self, entries: &[Entry]) -> Vec<PathBuf>;
    /// What one of git's aliases stands for.
    fn alias(&self, name: &str) -> Option<String>;
    /// The files that commands can't remove, and that git does not track.
    fn untracked(&self, profile: &Profile, with_ignored: bool) -> Vec<PathBuf>;
}

/// The sandbox of one command, with the variables and settings that go with it.
#[derive(Clone)]
pub struct Sandbox {
    /// What commands may touch.
    pub profile: Arc<Profile>,
    /// Present if a command is kept from a hidden file that appears while it runs.
    pub lookout: Option<Arc<dyn Lookout>>,
    /// Variables that they get, or don't.
    pub env: BTreeMap<String, Option<String>>,
    /// Settings that git gets.
    pub git: Vec<(String, String)>,
    /// Present if a mount could be in git's way.
    pub repository: Option<Arc<dyn GuardedRepository>>,
    /// The variables that the settings of package managers refer to. Some tools stop if one is not set at all.
    pub referenced: Vec<String>,
    /// The user's passwords for registries.
    pub logins: Arc<[Login]>,
    /// Present if commits are signed with an SSH key.
    pub signer: Option<Errand>,
    /// Present for a command that may read from GitHub.
    pub gh: Option<Errand>,
    /// Some of the credential files that it can't hide, if the user has yet to accept that.
    pub unhidden: Vec<String>,
    /// The credential file that sets each variable.
    pub variable_files: Arc<BTreeMap<String, PathBuf>>,
}

impl Sandbox {
    /// A sandbox with this profile, and no variables or settings of its own.
    pub fn new(profile: Profile) -> Self {
        Self {
            profile: Arc::new(profile),
            lookout: None,
            env: BTreeMap::new(),
            git: Vec::new(),
            repository: None,
            referenced: Vec::new(),
            logins: Arc::new([]),
            signer: None,
            gh: None,
            unhidden: Vec::new(),
            variable_files: Arc::default(),
        }
    }

    /// Shows a hidden path that the command has been allowed to read, but for the credentials under it. Blocks.
    pub fn show(&mut self, path: &Path, policy: &Policy) {
        let is_all_of_home = policy.layout.home.starts_with(path);
        if is_all_of_home || !self.profile.hides(path) || policy.hides_from_commands(path, path.is_dir()) {
            return;
        }
        let profile = Arc::make_mut(&mut self.profile);
        profile.hidden.retain(|entry| entry.path != path);
        profile.readable.extend(Entry::at(path));
        let mut hidden = Vec::new();
        let is_open = |entry: &walkdir::DirEntry| {
            let is_hidden = policy.hides_from_commands(entry.path(), entry.file_type().is_dir());
            if is_hidden {
                hidden.extend(Entry::at(entry.path()));
            }
            !is_hidden
                && ![".git", "node_modules", "target", ".venv"].iter().any(|name| entry.file_name() == *name)
        };
        let searched =
            walkdir::WalkDir::new(path).into_iter().filter_entry(is_open).take(MAX_SEARCHED).count();
        if searched == MAX_SEARCHED || hidden.len() > MAX_HIDDEN {
            // What can't be searched whole is not shown.
            profile.readable.retain(|entry| entry.path != path);
            profile.hidden.extend(Entry::at(path));
        } else {
            profile.hidden.extend(hidden);
            if let Some(hiding) = &mut profile.hiding {
                hiding.searched.push(path.to_owned());
            }
        }
    }

    /// Shows a credential file or folder as it is. Blocks.
    pub(crate) fn show_credential(&mut self, path: &Path) {
        let profile = Arc::make_mut(&mut self.profile);
        profile.reveal(path);
        profile.readable.extend(Entry::at(path));
        if let Some(copy) = profile.stand_ins.remove(path) {
            let copy = copy.to_string_lossy();
            self.env.retain(|_, value| !value.as_ref().is_some_and(|value| value.ends_with(&*copy)));
        }
    }
}
