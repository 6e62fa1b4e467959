//! A session's own git worktree: making it, committing what is in it, and removing it.
//!
//! Commands can write its `HEAD`, its index and its branch, so none of those is followed, or believed about what a file holds. Everything blocks.

mod credentials;
mod generated;
mod land;
mod mishaps;
mod pending;
mod reverts;
mod staged;
mod submodules;

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

pub use land::{Merged, Merging, Moved, Onto};
pub use pending::Pending;

pub use crate::git::Error;
use crate::git::Git;
use crate::git::commits::{self, Committed, Merge};

/// In a worktree's own folder of the repository: the names of the ignored files that it was given.
const COPIED: &str = "copied";
/// Each is a mount in every sandbox.
const MAX_BORROWED: usize = 100;

/// A worktree.
#[derive(Clone)]
pub struct Checkout {
    /// Its folder, whose name is that of its own folder in the repository too.
    pub path: PathBuf,
    /// The repository's git folder.
    pub repository: PathBuf,
    /// Its branch, which is alone in a folder of branches, so that a sandbox can open just that.
    pub branch: String,
    /// The environment for git.
    pub env: BTreeMap<String, String>,
    /// Picks credential files. A new one is never committed here.
    pub is_credential: fn(&Path) -> bool,
    /// Picks those among them whose changes are never committed either. It is given their old contents too.
    pub may_bring_secret: fn(&Path, &[u8]) -> bool,
}

/// Where a new worktree starts from.
pub struct Origin {
    /// The commit.
    pub base: String,
    /// The branch that is checked out there, if any is.
    pub branch: Option<String>,
    /// Its dependency and build folders that git ignores.
    pub rebuilt: Vec<String>,
}

/// The files of a worktree, as git has them.
struct Snapshot {
    /// Its branch's commit.
    tip: String,
    /// What git made of the merge that is under way, if one is.
    merge: Option<Merge>,
    tree: String,
    /// The folders that are repositories of their own, of which the tree names only a commit.
    nested: Vec<String>,
    /// The credential files that the tree lacks, or has without their changes.
    credentials: Vec<String>,
    /// Holds an index of the files.
    folder: tempfile::TempDir,
}

/// The pathspec that leaves out a file which git has listed.
fn excluding(name: &str) -> String {
    pathspec("top,exclude", name)
}

/// A pathspec for a file that git has listed. Any part of its name that is not text is matched by a wildcard.
fn pathspec(magic: &str, name: &str) -> String {
    let as_pattern = |it: char| match it {
        char::REPLACEMENT_CHARACTER => "*".to_owned(),
        '*' | '?' | '[' | '\\' => format!("\\{it}"),
        _ => it.to_string(),
    };
    if name.contains(char::REPLACEMENT_CHARACTER) {
        format!(":({magic}){}", name.chars().map(as_pattern).collect::<String>())
    } else {
        format!(":({magic},literal){name}")
    }
}

/// The places in a repository that git writes when it commits in a worktree.
pub fn writable(repository: &Path, worktree: &Path, branch: &str) -> [PathBuf; 5] {
    let branches = Path::new("refs/heads").join(branch).with_file_name("").components().collect::<PathBuf>();
    let own = repository.join("worktrees").join(worktree.file_name().unwrap_or_default());
    let logs = repository.join("logs").join(&branches);
    [own, repository.join("objects"), repository.join(branches), logs, repository.join("lfs")]
}

/// Readies the places from [`writable`] for a command.
pub fn prepare([own, _, branches, logs, large_files]: &[PathBuf; 5], worktree: &Path) {
    if !own.join("reftable").exists() {
        // Git removes the folder of a branch that it has packed.
        let _ = [branches, logs].map(fs::create_dir_all);
    }
    let attributes = crate::load(&worktree.join(".gitattributes")).unwrap_or_default();
    if String::from_utf8_lossy(&attributes).contains("filter=lfs") {
        let _ = fs::create_dir(large_files);
    }
    // To delete these, git would have to lock the list of all branches, which no sandbox lets it.
    if !["MERGE_MSG", "rebase-merge", "rebase-apply"].iter().any(|it| own.join(it).exists()) {
        let _ = ["CHERRY_PICK_HEAD", "REVERT_HEAD", "REBASE_HEAD", "AUTO_MERGE"]
            .map(|it| fs::remove_file(own.join(it)));
    }
}

/// The folder beside a worktree that holds what commands write in the folders that it borrows.
pub fn borrowings(worktree: &Path) -> PathBuf {
    worktree.with_extension("borrowed")
}

fn rebuilt_folders(ignored: &[String], root: &Path) -> Vec<String> {
    let mut folders: Vec<String> = Vec::new();
    for name in ignored {
        // An environment ignores itself by a rule inside it, so git may list only what it holds.
        let is_rebuilt = |it: &&Path| {
            it.file_name().is_some_and(crate::is_rebuilt) || root.join(it).join("pyvenv.cfg").exists()
        };
        let is_whole = |it: &&Path| *it == Path::new(&name) || root.join(it).join("pyvenv.cfg").exists();
        let folder = Path::new(&name).ancestors().filter(is_whole).filter(is_rebuilt).last();
        if let Some(folder) = folder.and_then(Path::to_str).map(|it| it.trim_end_matches('/'))
            && !folder.is_empty()
            && root.join(folder).symlink_metadata().is_ok_and(|it| it.is_dir())
            && !folders.iter().any(|above| Path::new(folder).starts_with(above))
            && folders.len() < MAX_BORROWED
        {
            folders.push(folder.to_owned());
        }
    }
    folders
}

impl Checkout {
    /// Makes it, from the commit `start` or else from what is checked out in `source`, and copies the ignored files that some globs name. It also copies
    /// generated source files, but for those that are `hidden` from the session.
    pub fn create(
        &self,
        source: &Path,
        start: Option<&str>,
        copied: &[String],
        is_hidden: &dyn Fn(&Path) -> bool,
    ) -> Result<Origin, Error> {
        let git = Git::at(source, &self.env);
        let base = match start {
            Some(revision) => git.find_commit(revision)?,
            None => {
                git.commit_of("HEAD").ok_or_else(|| Error("the repository has no commit yet".to_owned()))?
            }
        };
        let checked_out = git.current_branch();
        let listing = ["ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory"];
        let ignored = git.names(&listing).unwrap_or_default();
        let origin = Origin { base, branch: checked_out, rebuilt: rebuilt_folders(&ignored, source) };
        let mut generated = generated::sources(source, &ignored, &origin.rebuilt);
        generated.retain(|name| !is_hidden(&source.join(name)));
        // What a crash left of an earlier try has seen no work.
        self.remove()?;
        let start = if self.detached_head().is_some() { &origin.base } else { &self.branch };
        let made = git
            .run(&["branch", "--no-track", &self.branch, &origin.base])
            .and_then(|_| git.run(&["worktree", "add", "--quiet", &self.path.to_string_lossy(), start]));
        let made = made.and_then(|_| submodules::fill(source, &self.path, &origin.base, &self.env));
        if let Err(error) = made.and_then(|()| self.copy_ignored(&git, source, copied, generated)) {
            return self.remove().and(Err(error));
        }
        Ok(origin)
    }

    /// The git folder that a checkout shares with all of its worktrees.
    pub fn repository_of(checkout: &Path, env: &BTreeMap<String, String>) -> Result<PathBuf, Error> {
        let folder = Git::at(checkout, env).run(&["rev-parse", "--path-format=absolute", "--git-common-dir"]);
        let folder = folder.map_err(|it| Error(format!("it needs a git repository ({it})")))?;
        Ok(crate::resolve(folder.as_ref())?)
    }

    /// Has its `.git` file name the repository where that is now.
    pub fn reconnect(&self) -> Result<(), Error> {
        let line = format!("gitdir: {}\n", self.own_folder().display());
        Ok(crate::replace_entry(&self.path.join(".git"), crate::Replacement::File(line.as_bytes(), 0o644))?)
    }

    fn copy_ignored(
        &self,
        git: &Git<'_>,
        source: &Path,
        globs: &[String],
        mut names: Vec<String>,
    ) -> Result<(), Error> {
        let specs: Vec<_> = globs.iter().map(|it| format!(":(glob){}", it.trim_matches('/'))).collect();
        let listing = ["ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--"];
        let listing: Vec<_> = listing.into_iter().chain(specs.iter().map(String::as_str)).collect();
        if !globs.is_empty() {
            names.extend(git.names(&listing)?);
        }
        names.sort();
        names.dedup();
        fs::write(self.own_folder().join(COPIED), names.join("\0"))?;
        for name in names {
            let from = source.join(&name);
            let to = self.path.join(&name);
            // A link that the commit has must not lead a copy elsewhere.
            if crate::resolve(&to)? != to {
                continue;
            }
            fs::create_dir_all(to.with_file_name(""))?;
            match from.read_link() {
                #[cfg(unix)]
                Ok(target) => std::os::unix::fs::symlink(target, to)?,
                _ if from.is_file() => {
                    fs::copy(&from, &to)?;
                    // With a new time, a build would take it for newer than what it is made from.
                    let _ = crate::open(&to).and_then(|file| file.set_modified(from.metadata()?.modified()?));
                }
                _ => {}
            }
        }
        Ok(())
    }

    fn copied(&self) -> BTreeSet<String> {
        let names = crate::load(&self.own_folder().join(COPIED)).unwrap_or_default();
        String::from_utf8_lossy(&names).split_terminator('\0').map(str::to_owned).collect()
    }

    fn own_folder(&self) -> PathBuf {
        let [own, ..] = writable(&self.repository, &self.path, &self.branch);
        own
    }

    /// The name of its `HEAD`, if the repository keeps all its branches in one table. No sandbox could open just one of
    /// those, so commands commit on a detached `HEAD`, and the branch follows that.
    fn detached_head(&self) -> Option<String> {
        let name = self.path.file_name()?.display();
        self.repository.join("reftable").is_dir().then(|| format!("worktrees/{name}/HEAD"))
    }

    /// Git on the repository, with no files.
    pub fn bare(&self) -> Git<'_> {
        Git::at(&self.repository, &self.env).with("GIT_DIR", &self.repository)
    }

    /// Git on the worktree's files, with a snapshot's index.
    fn on_files(&self, folder: &Path) -> Git<'_> {
        let git = Git::at(&self.path, &self.env).with("GIT_DIR", &self.repository);
        git.with("GIT_WORK_TREE", &self.path).with("GIT_INDEX_FILE", folder.join("index"))
    }

    fn reference(&self) -> String {
        format!("refs/heads/{}", self.branch)
    }

    fn snapshot(&self) -> Result<Snapshot, Error> {
        if let Some(commit) = self.detached_head().and_then(|head| self.bare().commit_of(&head)) {
            self.bare().run(&["update-ref", "--no-deref", &self.reference(), &commit])?;
        }
        let tip = self
            .bare()
            .commit_of(&self.reference())
            .ok_or_else(|| Error(format!("the branch {} is gone", self.branch)))?;
        let folder = tempfile::tempdir_in(&self.repository)?;
        let git = self.on_files(folder.path());
        // The files alone don't show all that a merge brings, such as a submodule's new commit or a file that git would ignore.
        let merge = match self.merging() {
            Some(other) => {
                Some(commits::merge(&self.bare(), &["--allow-unrelated-histories", &tip, &other])?)
            }
            None => None,
        };
        let start = merge.as_ref().map_or(&tip, |it| &it.tree).clone();
        git.run(&["read-tree", &start])?;
        // Git would run `status` in a submodule, under settings that a command may have written.
        let nested = git.nested()?;
        staged::take(self, &git, &nested)?;
        let credentials = self.uncommitted_credentials(&git, &tip)?;
        let skipped: Vec<_> = nested.iter().chain(&credentials).map(|name| excluding(name)).collect();
        git.run(
            &["add", "--all", "--", "."]
                .into_iter()
                .chain(skipped.iter().map(String::as_str))
                .collect::<Vec<_>>(),
        )?;
        // They are the user's private files, whatever has become of the rules that ignored them.
        let copied = self.copied();
        if !copied.is_empty() {
            for name in git
                .names(&["diff-index", "--cached", "-z", "--name-only", "--diff-filter=A", &start])?
                .iter()
                .filter(|it| copied.contains(*it))
            {
                git.run(&["update-index", "--force-remove", "--", name])?;
            }
        }
        let (left_over, nested): (Vec<_>, Vec<_>) = git
            .nested()?
            .into_iter()
            .partition(|name| !nested.contains(name) && submodules::was_removed(self, name, &tip));
        for name in &left_over {
            git.run(&["update-index", "--force-remove", "--", name])?;
        }
        Ok(Snapshot { tip, merge, nested, credentials, tree: git.run(&["write-tree"])?, folder })
    }

    /// Makes a commit the branch's, and a snapshot's index the worktree's.
    fn adopt(&self, commit: &str, snapshot: &Snapshot) -> Result<(), Error> {
        let [own, _, _, logs, _] = writable(&self.repository, &self.path, &self.branch);
        // A link there would have git append to whatever it leads to.
        let log = logs.join(Path::new(&self.branch).file_name().unwrap_or_default());
        log.is_symlink().then(|| fs::remove_file(log)).transpose()?;
        // The index goes first. If a crash left it behind the branch, it would pass for having a revert staged.
        fs::copy(snapshot.folder.path().join("index"), snapshot.folder.path().join("copy"))?;
        fs::rename(snapshot.folder.path().join("copy"), own.join("index"))?;
        self.bare().run(&["update-ref", "--no-deref", &self.reference(), commit])?;
        let _ = fs::remove_file(own.join("MERGE_HEAD"));
        if self.detached_head().is_none() {
            return self.note("HEAD", &format!("ref: {}", self.reference()), snapshot);
        }
        // Given that `HEAD` by its long name from outside, git reports success and leaves it where it is.
        self.bare().with("GIT_DIR", &own).run(&["update-ref", "--no-deref", "HEAD", commit]).map(drop)
    }

    /// Replaces one of the worktree's own files in the repository.
    fn note(&self, name: &str, line: &str, snapshot: &Snapshot) -> Result<(), Error> {
        let staged = snapshot.folder.path().join(name);
        Ok(fs::write(&staged, format!("{line}\n"))
            .and_then(|()| fs::rename(staged, self.own_folder().join(name)))?)
    }

    /// The commit that is being merged in, if one is.
    fn merging(&self) -> Option<String> {
        let text = String::from_utf8(crate::load(&self.own_folder().join("MERGE_HEAD")).ok()?).ok()?;
        self.bare().commit_of(text.lines().next()?)
    }

    fn is_committed(&self, snapshot: &Snapshot) -> Result<bool, Error> {
        Ok(self.bare().run(&["rev-parse", &format!("{}^{{tree}}", snapshot.tip)])? == snapshot.tree)
    }

    fn commit_snapshot(&self, snapshot: &Snapshot, message: &str) -> Result<String, Error> {
        let commit = match self.merging() {
            None if self.is_committed(snapshot)? => snapshot.tip.clone(),
            other => {
                mishaps::check_head(self, snapshot)?;
                if let Some(other) = &other {
                    // To leave a file out of a merge would revert the other side's change to it.
                    self.check_credentials(
                        snapshot,
                        &self.bare().run(&["merge-base", &snapshot.tip, other])?,
                        other,
                    )?;
                }
                let parents: Vec<_> = [snapshot.tip.as_str()].into_iter().chain(other.as_deref()).collect();
                self.bare().commit(&snapshot.tree, &parents, message)?
            }
        };
        self.adopt(&commit, snapshot).map(|()| commit)
    }

    /// Commits whatever is not committed yet, and gives the branch's commit.
    pub fn commit(&self, message: &str) -> Result<String, Error> {
        self.commit_snapshot(&self.snapshot()?, message)
    }

    /// Whether it holds any file or commit that only its own branch has.
    pub fn has_unlanded_work(&self, base: &str) -> Result<bool, Error> {
        let git = self.bare();
        if !self.repository.exists() {
            return Ok(self.path.exists());
        } else if self.path.exists() {
            let snapshot = self.snapshot()?;
            let is_filled =
                |name: &&String| self.path.join(name).read_dir().is_ok_and(|mut it| it.next().is_some());
            if !self.is_committed(&snapshot)?
                || !snapshot.credentials.is_empty()
                || !snapshot.nested.iter().filter(is_filled).all(|name| submodules::is_as_given(self, name))
                || !self.uncommitted_in_submodules(base)?.is_empty()
            {
                return Ok(true);
            }
        }
        let detached = crate::load(&self.own_folder().join("HEAD"))
            .ok()
            .and_then(|it| git.commit_of(String::from_utf8_lossy(&it).trim()));
        for commit in git.commit_of(&self.reference()).into_iter().chain(detached).filter(|it| it != base) {
            let holders = git.run(&[
                "for-each-ref",
                "--format=%(refname)",
                "--contains",
                &commit,
                "refs/heads",
                "refs/remotes",
            ])?;
            if holders.lines().all(|it| it.starts_with("refs/heads/coder/")) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// The files in its submodules that are not as a commit has them, each with what that has there.
    pub fn submodule_edits(&self, commit: &str) -> Result<BTreeMap<String, Option<Committed>>, Error> {
        submodules::edits(self, commit)
    }

    /// The files in its submodules whose changes are not committed. A merge leaves them as the commit `first` had them, from which the
    /// worktree was made, and that is no change.
    pub fn uncommitted_in_submodules(&self, first: &str) -> Result<Vec<String>, Error> {
        let mut edits = self.submodule_edits(&self.reference())?;
        if !edits.is_empty()
            && self.bare().commit_of(first).is_some()
            && let Ok(since_first) = self.submodule_edits(first)
        {
            edits.retain(|name, _| since_first.contains_key(name));
        }
        Ok(edits.into_keys().collect())
    }

    /// Whether its files are exactly a commit's.
    pub fn holds(&self, commit: &str) -> Result<bool, Error> {
        let snapshot = self.snapshot()?;
        Ok(snapshot.tip == commit && self.is_committed(&snapshot)?)
    }

    /// The latest commit in the history of a revision that it has, counting a merge that is under way.
    pub fn shared_with(&self, revision: &str) -> Option<String> {
        let own = self.merging().unwrap_or_else(|| self.reference());
        self.bare().run(&["merge-base", revision, &own]).ok()
    }

    /// Deletes it and its branch, whatever they hold.
    pub fn remove(&self) -> Result<(), Error> {
        for folder in [self.path.clone(), self.own_folder()].into_iter().filter(|it| it.exists()) {
            fs::remove_dir_all(folder)?;
        }
        coderd_exec::os::remove_tree(&borrowings(&self.path));
        if self.repository.exists() {
            self.bare().run(&["update-ref", "--no-deref", "-d", &self.reference()])?;
        }
        Ok(())
    }
}
