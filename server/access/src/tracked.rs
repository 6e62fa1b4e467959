//! Hidden and protected files that git tracks. Git must go on seeing them, and be able to update them, or the next commit
//! would revert someone's work. Everything here blocks.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use coderd_exec::{os, programs};
use coderd_workspace::git::{Git, RuleFiles};
use coderd_workspace::load;

const PATIENCE: Duration = Duration::from_secs(30);
/// Other refs, such as the stash, have work that nobody chose to commit.
const BRANCHES: &[&str] = &["--branches", "--remotes", "--tags", "HEAD"];
/// The refs that git has while it is part of the way through a merge or the like.
const IN_PROGRESS: &[&str] = &["MERGE_HEAD", "REBASE_HEAD", "CHERRY_PICK_HEAD", "REVERT_HEAD"];
/// The values of a file's attribute that name no driver.
const NO_DRIVER: &[&str] = &["unspecified", "unset", "set"];
/// The filter of Git LFS, which hides nothing.
const LFS: &str = "lfs";
const DIFF: &[&str] = &["diff", "--name-only", "--no-renames", "--no-ext-diff", "--ignore-submodules"];

/// What git knows of some hidden and protected files.
pub(crate) struct Tracking {
    /// Those that it tracks.
    pub(crate) files: BTreeSet<PathBuf>,
    /// Those of them whose changes are staged.
    pub(crate) staged: Vec<PathBuf>,
    /// Those that LFS stores.
    pub(crate) large: Vec<PathBuf>,
    /// Those that the repository has another filter for, such as git-crypt's.
    pub(crate) filtered: BTreeSet<PathBuf>,
    /// The command with which each of those filters cleans a file, by the filter's name.
    pub(crate) cleaners: BTreeMap<String, String>,
    /// Likewise, the commands that turn those files into text for a diff.
    pub(crate) converters: BTreeMap<String, String>,
}

/// A workspace's repository, or one inside it.
#[derive(Clone)]
pub(crate) struct Repository {
    pub(crate) workspace: PathBuf,
    pub(crate) env: BTreeMap<String, String>,
    /// Whether it is a submodule, or some other that a command may have made.
    pub(crate) is_inner: bool,
}

impl Repository {
    pub(crate) fn git(&self) -> Git<'_> {
        let git = Git::at(&self.workspace, &self.env).within(PATIENCE);
        if self.is_inner { git.distrusting() } else { git }
    }

    /// The git folder that has its index.
    pub(crate) fn git_dir(&self) -> PathBuf {
        crate::git::own_folder(&self.workspace).unwrap_or_else(|| self.workspace.join(".git"))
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
    pub(crate) fn list(
        &self,
        command: &[&str],
        paths: &[PathBuf],
        skipped: usize,
    ) -> Option<BTreeSet<PathBuf>> {
        let lines = self.lines(command, paths)?;
        Some(lines.iter().filter_map(|line| Some(self.workspace.join(line.get(skipped..)?))).collect())
    }

    /// The files with changes that the user has told git to overlook. `tags` has the letters by which `git ls-files -v` marks them.
    fn overlooked_changes(&self, paths: &[PathBuf], tags: &str) -> Vec<PathBuf> {
        let lines = self.lines(&["ls-files", "-v"], paths).unwrap_or_default();
        let marked =
            lines.iter().filter_map(|line| line.split_once(' ')).filter(|(tag, _)| tags.contains(tag));
        let with_unix_lines = |bytes: Vec<u8>| bytes.into_iter().filter(|byte| *byte != b'\r');
        let has_changes = |path: &PathBuf| {
            load(path).is_ok_and(|it| with_unix_lines(it).ne(with_unix_lines(self.committed_contents(path))))
        };
        marked.map(|(_, name)| self.workspace.join(name)).filter(has_changes).collect()
    }

    /// The driver that an attribute names for each of some files. A file with none is left out.
    fn drivers(&self, attribute: &str, files: &BTreeSet<PathBuf>) -> BTreeMap<PathBuf, String> {
        let names = files.iter().filter_map(|path| path.strip_prefix(&self.workspace).ok()?.to_str());
        let input: String = names.flat_map(|name| [name, "\0"]).collect();
        if input.is_empty() {
            return BTreeMap::new();
        }
        let output = self.git().bytes(&["check-attr", "-z", "--stdin", attribute], input.as_bytes());
        let output = String::from_utf8_lossy(&output.unwrap_or_default()).into_owned();
        let fields: Vec<_> = output.split('\0').collect();
        let named = fields.as_chunks().0.iter().filter(|[_, _, driver]| !NO_DRIVER.contains(driver));
        named.map(|[name, _, driver]| (self.workspace.join(name), (*driver).to_owned())).collect()
    }

    /// The value of one of its settings.
    pub(crate) fn setting(&self, key: &str) -> Option<String> {
        self.git().run(&["config", "--get", key]).ok()
    }

    /// Whether a setting is on. The daemon's own git turns some off for itself, which does not count.
    pub(crate) fn own_switch(&self, key: &str) -> bool {
        let values =
            self.git().run(&["config", "--type=bool", "--show-scope", "--get-all", key]).unwrap_or_default();
        values.lines().rfind(|line| !line.starts_with("command")).is_some_and(|line| line.ends_with("true"))
    }

    /// What git knows of the files at or under some paths.
    pub(crate) fn tracking(&self, paths: &[PathBuf]) -> Tracking {
        let files = self.tracked(paths);
        let mut filters = self.drivers("filter", &files.iter().chain(paths).cloned().collect());
        let large = filters.extract_if(.., |_, name| name == LFS).map(|(path, _)| path);
        let large = large.filter(|path| files.contains(path)).collect();
        let (filtered, filters): (BTreeSet<_>, BTreeSet<_>) = filters.into_iter().unzip();
        let mut cleaners = BTreeMap::new();
        for name in filters {
            let command = self.setting(&format!("filter.{name}.clean"));
            cleaners.insert(name, command.unwrap_or_else(|| "cat".to_owned()));
        }
        let mut converters = BTreeMap::new();
        for name in BTreeSet::from_iter(self.drivers("diff", &filtered).into_values()) {
            converters.extend(self.setting(&format!("diff.{name}.textconv")).map(|command| (name, command)));
        }
        let staged = if files.is_empty() { Vec::new() } else { self.staged(paths) };
        Tracking { files, staged, large, filtered, cleaners, converters }
    }

    /// The tracked files at or under some paths that go through a filter other than LFS.
    pub(crate) fn filtered(&self, paths: &[PathBuf]) -> Vec<PathBuf> {
        let filters = self.drivers("filter", &self.tracked(paths));
        filters.into_iter().filter(|(_, name)| name != LFS).map(|(path, _)| path).collect()
    }

    /// The files at or under some paths whose changes are staged, or in conflict.
    pub(crate) fn staged(&self, paths: &[PathBuf]) -> Vec<PathBuf> {
        self.list(&[DIFF, &["--cached"]].concat(), paths, 0)
            .map_or_else(|| self.filtered(paths), Vec::from_iter)
    }

    /// The files at or under some paths that differ from the index. If git fails, as it does at a filter that may not be run,
    /// any file with a filter may differ.
    pub(crate) fn unstaged(&self, paths: &[PathBuf]) -> Vec<PathBuf> {
        // `git diff` would refresh the index, and git in the sandbox would then take each stand-in for touched.
        let status = ["status", "--porcelain", "--no-renames", "--untracked-files=no", "--ignore-submodules"];
        let Some(lines) = self.lines(&status, paths) else { return self.filtered(paths) };
        let edited = lines.iter().filter(|line| line.get(1..2) != Some(" "));
        edited.filter_map(|line| Some(self.workspace.join(line.get(3..)?))).collect()
    }

    /// The same, but for those in conflict that are still as git wrote them.
    pub(crate) fn edited(&self, paths: &[PathBuf]) -> Vec<PathBuf> {
        let mut files = self.unstaged(paths);
        let in_conflict = self.list(&[DIFF, &["--cached", "--diff-filter=U"]].concat(), &files, 0);
        let in_conflict = Vec::from_iter(in_conflict.unwrap_or_default());
        if let Some(touched) = self.list(&[DIFF, &["AUTO_MERGE"]].concat(), &in_conflict, 0) {
            files.retain(|file| touched.contains(file) || !in_conflict.contains(file));
        }
        files
    }

    /// The tracked files at or under some paths that have changes which a stash would take out.
    pub(crate) fn changed(&self, paths: &[PathBuf]) -> Vec<PathBuf> {
        let all = [self.staged(paths), self.unstaged(paths), self.overlooked_changes(paths, "h")].concat();
        Vec::from_iter(BTreeSet::from_iter(all))
    }

    /// The files at or under some paths that git does not track.
    pub(crate) fn untracked(&self, paths: &[PathBuf], with_ignored: bool) -> Vec<PathBuf> {
        let ignoring: &[&str] = if with_ignored { &[] } else { &["--exclude-standard"] };
        self.list(&[&["ls-files", "--others"], ignoring].concat(), paths, 0).into_iter().flatten().collect()
    }

    pub(crate) fn tracked(&self, paths: &[PathBuf]) -> BTreeSet<PathBuf> {
        self.list(&["ls-files"], paths, 0).unwrap_or_default()
    }

    /// Those of some paths that hold nothing but what the latest commit has, or what an unfinished merge has written, which any command could get from git.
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
        let tracked = self.tracked(paths);
        let is_merging = || IN_PROGRESS.iter().any(|name| self.git().find_commit(name).is_ok());
        if !changed.is_disjoint(&tracked)
            && is_merging()
            && let Some(edited) = self.list(&[DIFF, &["AUTO_MERGE"]].concat(), paths, 0)
        {
            changed.retain(|path| edited.contains(path) || !tracked.contains(path));
        }
        changed.extend(self.overlooked_changes(paths, "hsS"));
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
    os::private_dir(&copy)?;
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
