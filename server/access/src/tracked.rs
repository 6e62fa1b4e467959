//! Hidden and protected files that git tracks. Git must go on seeing them, and be able to update them, or the next commit
//! would revert someone's work. Everything here blocks.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use coderd_exec::{Entry, Guarded, Profile, os, programs};
use coderd_tools::GuardedRepository;
use coderd_workspace::git::{Git, RuleFiles};
use coderd_workspace::load;

const PATIENCE: Duration = Duration::from_secs(30);
/// Other refs, such as the stash, have work that nobody chose to commit.
const BRANCHES: &[&str] = &["--branches", "--remotes", "--tags", "HEAD"];

/// The values of a file's `filter` attribute with which git's own copy is as readable as the file.
const NO_FILTER: &[&str] = &["unspecified", "unset", "set", "lfs"];

/// What git knows of some hidden and protected files.
#[derive(Default)]
pub(crate) struct Tracking {
    /// Those that it tracks.
    pub(crate) files: BTreeSet<PathBuf>,
    /// The repository's own filters for any of them: the command that cleans a file, by the filter's name.
    pub(crate) filters: BTreeMap<String, String>,
}

/// A workspace's repository.
#[derive(Clone)]
pub(crate) struct Repository {
    pub(crate) workspace: PathBuf,
    pub(crate) env: BTreeMap<String, String>,
}

impl Repository {
    pub(crate) fn git(&self) -> Git<'_> {
        Git::at(&self.workspace, &self.env).within(PATIENCE)
    }

    /// The files of ignore rules and of attributes that git reads outside the workspace. One that a command may have made a link
    /// of is left out.
    pub(crate) fn rule_files_outside(&self) -> Vec<PathBuf> {
        let RuleFiles { ignore, attributes } = RuleFiles::at(&self.workspace, &self.env);
        let named = ignore.into_iter().chain(attributes).map(|path| coderd_policy::tidy(&path));
        let outside = named.filter(|path| !path.starts_with(&self.workspace) && !programs::is_writable(path));
        outside.filter_map(|path| path.canonicalize().ok()).filter(|path| path.is_file()).collect()
    }

    /// Whether some branch has committed just these contents, unencrypted, which are those of a file at `path`.
    pub(crate) fn has_committed(&self, path: &Path, contents: &[u8]) -> bool {
        let name = path.strip_prefix(&self.workspace).ok().and_then(Path::to_str);
        let git = self.git();
        name.is_some_and(|name| {
            git.has_committed(name, contents, BRANCHES) && git.has_in_clear(name, contents)
        })
    }

    /// What git lists for the files at or under some paths. `None` if it fails.
    fn lines(&self, command: &[&str], paths: &[PathBuf]) -> Option<Vec<String>> {
        let names = paths.iter().filter_map(|path| path.strip_prefix(&self.workspace).ok()?.to_str());
        let specs: Vec<_> = names.map(|name| format!(":(literal){name}")).collect();
        if specs.is_empty() || !self.workspace.join(".git").exists() {
            return Some(Vec::new());
        }
        let arguments: Vec<_> =
            command.iter().copied().chain(["-z", "--"]).chain(specs.iter().map(String::as_str)).collect();
        self.git().names(&arguments).ok()
    }

    /// The files in those lines, each of which starts with some other bytes.
    fn list(&self, command: &[&str], paths: &[PathBuf], skipped: usize) -> Option<BTreeSet<PathBuf>> {
        let lines = self.lines(command, paths)?;
        Some(lines.iter().filter_map(|line| Some(self.workspace.join(line.get(skipped..)?))).collect())
    }

    /// The files with changes that the user has told git to overlook. `tags` has the letters by which `git ls-files -v` marks them.
    fn overlooked_changes(&self, paths: &[PathBuf], tags: &str) -> Vec<PathBuf> {
        let lines = self.lines(&["ls-files", "-v"], paths).unwrap_or_default();
        let marked =
            lines.iter().filter_map(|line| line.split_once(' ')).filter(|(tag, _)| tags.contains(tag));
        let has_changes = |path: &PathBuf| load(path).is_ok_and(|it| it != self.committed_contents(path));
        marked.map(|(_, name)| self.workspace.join(name)).filter(has_changes).collect()
    }

    /// The filter that the repository has for each of some files, such as git-crypt's. Any file that has none, or LFS, is left out.
    fn filters_of(&self, files: &BTreeSet<PathBuf>) -> BTreeMap<PathBuf, String> {
        let names = files.iter().filter_map(|path| path.strip_prefix(&self.workspace).ok()?.to_str());
        let input: String = names.flat_map(|name| [name, "\0"]).collect();
        if input.is_empty() {
            return BTreeMap::new();
        }
        let output = self.git().bytes(&["check-attr", "-z", "--stdin", "filter"], input.as_bytes());
        let output = String::from_utf8_lossy(&output.unwrap_or_default()).into_owned();
        let fields: Vec<_> = output.split('\0').collect();
        let filtered = fields.as_chunks().0.iter().filter(|[_, _, filter]| !NO_FILTER.contains(filter));
        filtered.map(|[name, _, filter]| (self.workspace.join(name), (*filter).to_owned())).collect()
    }

    /// What git knows of the files at or under some paths.
    pub(crate) fn tracking(&self, paths: &[PathBuf]) -> Tracking {
        let files = self.tracked(paths);
        let filters = self.filters_of(&files.iter().chain(paths).cloned().collect());
        let with_command = |name: String| {
            let command = self.git().run(&["config", "--get", &format!("filter.{name}.clean")]);
            (name, command.unwrap_or_else(|_| "cat".to_owned()))
        };
        let filters = BTreeSet::from_iter(filters.into_values()).into_iter().map(with_command).collect();
        Tracking { files, filters }
    }

    fn tracked(&self, paths: &[PathBuf]) -> BTreeSet<PathBuf> {
        self.list(&["ls-files"], paths, 0).unwrap_or_default()
    }

    /// Those of some paths that hold nothing but what the latest commit has, which any command could get from git.
    pub(crate) fn committed(&self, paths: &[PathBuf]) -> Vec<PathBuf> {
        let status = [
            "status",
            "--porcelain",
            "--no-renames",
            "--ignored",
            "--untracked-files=all",
            "--ignore-submodules",
        ];
        let Some(mut changed) = self.list(&status, paths, "?? ".len()) else { return Vec::new() };
        changed.extend(self.overlooked_changes(paths, "hsS"));
        let tracked = self.tracked(paths);
        let is_committed = |path: &&PathBuf| has_any_under(&tracked, path) && !has_any_under(&changed, path);
        paths.iter().filter(is_committed).cloned().collect()
    }

    /// What the latest commit has at a path, or nothing.
    pub(crate) fn committed_contents(&self, path: &Path) -> Vec<u8> {
        let Ok(name) = path.strip_prefix(&self.workspace) else { return Vec::new() };
        self.git()
            .bytes(&["cat-file", "blob", &format!("HEAD:./{}", name.display())], &[])
            .unwrap_or_default()
    }

    /// Whether a path is among its files, rather than git's own.
    pub(crate) fn holds(&self, path: &Path) -> bool {
        path.strip_prefix(&self.workspace)
            .is_ok_and(|rest| rest.iter().next().is_some() && rest.iter().all(|part| part != ".git"))
    }
}

impl GuardedRepository for Repository {
    fn open_to_git(&self, profile: &Profile) -> Profile {
        let mut opened = profile.clone();
        let hidden: Vec<_> =
            profile.hidden.iter().map(|entry| entry.path.clone()).filter(|it| self.holds(it)).collect();
        let shown = self.committed(&hidden);
        for path in &shown {
            opened.reveal(path);
        }
        let protected = profile.protected.iter().map(|entry| entry.path.clone()).filter(|it| self.holds(it));
        let mut protected: Vec<_> = protected.collect();
        if profile.backend.can_intercept() {
            let paths = protected.iter().chain(&shown);
            opened.guarded.extend(paths.map(|path| Guarded { path: path.clone(), git_may_update: true }));
        } else {
            protected = self.committed(&protected);
        }
        opened.protected.retain(|entry| !protected.contains(&entry.path));
        opened
    }

    fn changed(&self, entries: &[Entry]) -> Vec<PathBuf> {
        let paths: Vec<_> =
            entries.iter().map(|entry| entry.path.clone()).filter(|it| self.holds(it)).collect();
        let changed = self.list(&["diff", "--name-only", "--no-renames", "--no-ext-diff", "HEAD"], &paths, 0);
        // Git does change a file that it is only to assume unchanged.
        changed.into_iter().flatten().chain(self.overlooked_changes(&paths, "h")).collect()
    }

    fn encrypted(&self, entries: &[Entry]) -> Vec<PathBuf> {
        let paths: Vec<_> =
            entries.iter().map(|entry| entry.path.clone()).filter(|it| self.holds(it)).collect();
        self.filters_of(&self.tracked(&paths)).into_keys().collect()
    }

    fn alias(&self, name: &str) -> Option<String> {
        self.git().run(&["config", "--get", &format!("alias.{name}")]).ok()
    }

    fn untracked(&self, profile: &Profile) -> Vec<PathBuf> {
        let mut paths: Vec<_> = profile.protected.iter().map(|entry| entry.path.clone()).collect();
        paths.extend(profile.guarded.iter().map(|guarded| guarded.path.clone()));
        // Where there are mounts, git is told to ignore hidden files.
        if !profile.backend.has_own_network() {
            paths.extend(profile.hidden.iter().map(|entry| entry.path.clone()));
        }
        paths.retain(|path| self.holds(path));
        self.list(&["ls-files", "--others", "--exclude-standard"], &paths, 0).into_iter().flatten().collect()
    }
}

pub(crate) fn has_any_under(files: &BTreeSet<PathBuf>, path: &Path) -> bool {
    files.range(path.to_owned()..).next().is_some_and(|first| first.starts_with(path))
}

/// Makes a folder with a blank file for each that git tracks in a hidden one. Git would take them for deleted otherwise.
pub(crate) fn blank_copy(hidden: &Path, tracked: &BTreeSet<PathBuf>, private: &Path) -> io::Result<PathBuf> {
    let files = tracked.range(hidden.to_owned()..).take_while(|path| path.starts_with(hidden));
    let files: Vec<_> = files.filter_map(|path| Some((path, path.symlink_metadata().ok()?))).collect();
    let listing: Vec<_> = files.iter().map(|(path, metadata)| (path, metadata.len())).collect();
    let copy =
        private.join(format!("blank-{:.16}", coderd_workspace::hash(format!("{listing:?}").as_bytes())));
    if copy.exists() {
        return Ok(copy);
    }
    for (path, metadata) in files {
        let blank = copy.join(path.strip_prefix(hidden).unwrap_or(path));
        os::private_dir(&blank.with_file_name(""))?;
        if metadata.is_symlink() {
            #[cfg(unix)]
            std::os::unix::fs::symlink(path.read_link()?, &blank)?;
        } else if metadata.is_dir() {
            os::private_dir(&blank)?;
        } else {
            let file = os::private_file(&blank)?;
            file.set_len(metadata.len())?;
            file.set_permissions(metadata.permissions())?;
        }
    }
    Ok(copy)
}
