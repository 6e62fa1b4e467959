//! Which files a run of git is going to replace or delete, worked out before it begins. Everything here blocks.

#[cfg(test)]
#[cfg(unix)]
mod tests;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use coderd_exec::{GIT_CHECKOUTS, GitCall, GitWords};

use crate::tracked::Repository;

type Files = BTreeSet<PathBuf>;

const DIFF: &[&str] = &["diff", "--name-only", "--no-renames", "--no-ext-diff", "--ignore-submodules=dirty"];
const LOG: &[&str] = &["log", "--format=", "--name-only", "--no-renames", "--full-history"];
const FORCING: &[&str] = &["-f", "--force", "--discard-changes", "--hard", "--reset"];
/// With none of these, git does not rebase a branch that is on its base already.
const REPLAYING: &[&str] =
    &["-i", "--interactive", "-f", "--force-rebase", "--no-ff", "-x", "--exec", "--autosquash", "--signoff"];

/// One run of git, and some paths of interest in its repository.
pub(crate) struct Update<'a> {
    repository: &'a Repository,
    paths: &'a [PathBuf],
    call: &'a GitCall,
    git: GitWords,
}

impl<'a> Update<'a> {
    pub(crate) fn new(repository: &'a Repository, paths: &'a [PathBuf], call: &'a GitCall) -> Self {
        Self { repository, paths, call, git: call.words() }
    }

    /// The files at or under the paths that it replaces or deletes. A pull and a bisection have another git do that.
    pub(crate) fn replaced(&self) -> Files {
        let git = &self.git;
        let operand = git.operands.first().map(String::as_str);
        match git.command.as_str() {
            _ if self.paths.is_empty() => Files::new(),
            "switch" if git.has(&["--orphan"]) => self.repository.tracked(self.paths),
            "switch" | "checkout" => self.by_checkout(),
            "restore" if git.has(&["-W", "--worktree"]) || !git.has(&["-S", "--staged"]) => self.by_restore(),
            "reset" if git.has(&["--hard", "--merge"]) => self.by_reset(operand.unwrap_or("HEAD")),
            "reset" if git.has(&["--keep"]) => self.by_switch(operand.unwrap_or("HEAD")),
            "read-tree" if git.has(&["-u"]) => {
                self.by_reset(git.operands.last().map_or("HEAD", String::as_str))
            }
            "rebase" | "cherry-pick" | "revert" if git.has(&["--continue", "--skip"]) => self.by_rest(),
            "rebase" if git.has(&["--abort"]) => {
                self.by_reset(&self.listed("rebase-merge/orig-head").concat())
            }
            _ if git.has(&["--continue", "--abort", "--quit", "--edit-todo", "--show-current-patch"]) => {
                Files::new()
            }
            "merge" => self.by_merge(),
            "rebase" => self.by_rebase(),
            // Which commits it will read can't be known.
            "cherry-pick" | "revert" if git.has(&["--stdin"]) => self.log(&["--all"]),
            "cherry-pick" | "revert" => self.by_picks(&git.operands),
            "stash" if matches!(operand, Some("pop" | "apply" | "branch")) => self.by_stash(),
            _ => Files::new(),
        }
    }

    /// The submodules among the paths whose files it goes on to update.
    pub(crate) fn entered(&self) -> Files {
        let git = &self.git;
        let is_set = || self.repository.own_switch("submodule.recurse");
        let recurses = !self.paths.is_empty()
            && git.is(GIT_CHECKOUTS)
            && !git.has(&["--no-recurse-submodules"])
            && (git.has(&["--recurse-submodules"]) || is_set());
        if !recurses {
            return Files::new();
        }
        if git.has(FORCING) { self.repository.tracked(self.paths) } else { self.replaced() }
    }

    /// Those of some files that some pathspecs match, whether or not git tracks them. `commit` may have more of them.
    pub(crate) fn matching(&self, mut files: Files, pathspecs: &[String], commit: &str) -> Files {
        if files.is_empty() || self.git.has(&["--pathspec-from-file"]) {
            return files;
        }
        let prefix = self.call.folder.strip_prefix(&self.repository.workspace).unwrap_or(Path::new(""));
        let pathspecs: Vec<String> = pathspecs.iter().map(|it| from_top(it, prefix)).collect();
        let with_tree = format!("--with-tree={commit}");
        let mut listing = vec!["ls-files", "-z", "--cached", "--others", &with_tree, "--"];
        listing.extend(pathspecs.iter().map(String::as_str));
        let names = self.repository.git().names(&listing).unwrap_or_default();
        files.retain(|file| names.iter().any(|name| self.repository.workspace.join(name) == *file));
        files
    }

    /// The commit or the tree that a word names.
    fn resolve(&self, name: &str) -> Option<String> {
        let git = self.repository.git();
        let name = if name == "-" { "@{-1}" } else { name };
        if let Some((one, other)) = name.split_once("...") {
            let [one, other] = [one, other].map(|end| if end.is_empty() { "HEAD" } else { end });
            return git.run(&["merge-base", "--end-of-options", one, other]).ok();
        }
        git.run(&["rev-parse", "--verify", "--quiet", "--end-of-options", name]).ok()
    }

    /// The commits in a file that git keeps while it is part of the way through something. A line is a commit, or an order and
    /// then one.
    fn listed(&self, name: &str) -> Vec<String> {
        let text = super::read(&self.repository.git_dir().join(name)).unwrap_or_default();
        let mut commits = Vec::new();
        for line in text.lines() {
            if let [commit]
            | [
                "pick" | "p" | "revert" | "reword" | "r" | "edit" | "e" | "squash" | "s" | "fixup" | "f",
                commit,
                ..,
            ] = line.split(' ').collect::<Vec<_>>()[..]
                && commit.bytes().all(|byte| byte.is_ascii_hexdigit())
                && !commit.is_empty()
            {
                commits.push(commit.to_owned());
            }
        }
        commits
    }

    /// What `git diff` names. `None` if it fails, as it does where there is no commit yet.
    fn diff(&self, words: &[&str]) -> Option<Files> {
        self.repository.list(&[DIFF, words].concat(), self.paths, 0)
    }

    fn log(&self, words: &[&str]) -> Files {
        self.repository.list(&[LOG, words].concat(), self.paths, 0).unwrap_or_default()
    }

    fn unlike_index(&self, commit: &str) -> Files {
        self.diff(&["--cached", commit]).unwrap_or_default()
    }

    fn unstaged(&self) -> Files {
        if self.call.spares_edits {
            Files::new()
        } else if self.is_in_partial_commit() {
            Files::from_iter(self.repository.changed(self.paths))
        } else {
            Files::from_iter(self.repository.unstaged(self.paths))
        }
    }

    /// The hooks of `git commit FILE` work on an index of their own, in which no other file is staged.
    fn is_in_partial_commit(&self) -> bool {
        let mut entries = self.repository.git_dir().read_dir().into_iter().flatten().flatten();
        entries.any(|entry| entry.file_name().to_string_lossy().starts_with("next-index-"))
    }

    /// The files that are unlike the index in a commit, and that a diff names too.
    fn unlike_index_within(&self, commit: &str, diff: &[&str]) -> Files {
        let files = self.unlike_index(commit);
        if files.is_empty() {
            return files;
        }
        match self.diff(diff) {
            Some(named) => &files & &named,
            None => files,
        }
    }

    fn by_reset(&self, name: &str) -> Files {
        let files = self.resolve(name).map(|commit| self.unlike_index(&commit)).unwrap_or_default();
        if self.git.has(FORCING) { &files | &self.unstaged() } else { files }
    }

    /// A switch carries along a staged file that both commits have alike.
    fn by_switch(&self, name: &str) -> Files {
        self.resolve(name)
            .map(|commit| self.unlike_index_within(&commit, &["HEAD", &commit]))
            .unwrap_or_default()
    }

    fn by_checkout(&self) -> Files {
        let git = &self.git;
        // The name of a remote's branch is enough to make one like it.
        let remote = |name: &str| {
            let listing =
                ["for-each-ref", "--count=1", "--format=%(objectname)", &format!("refs/remotes/*/{name}")];
            self.repository.git().run(&listing).ok().filter(|commit| !commit.is_empty())
        };
        let commit = git.operands.first().and_then(|name| self.resolve(name).or_else(|| remote(name)));
        let pathspecs = [&git.operands[usize::from(commit.is_some())..], &git.pathspecs].concat();
        if !pathspecs.is_empty() || git.has(&["--pathspec-from-file"]) {
            return self.by_paths(commit.as_deref(), &pathspecs, git.has(&["--no-overlay"]));
        }
        let name = commit.as_deref().unwrap_or("HEAD");
        if git.has(FORCING) { self.by_reset(name) } else { self.by_switch(name) }
    }

    fn by_restore(&self) -> Files {
        let git = &self.git;
        let source = git.value(&["-s", "--source"]).or(git.has(&["-S", "--staged"]).then_some("HEAD"));
        let commit = source.and_then(|name| self.resolve(name));
        self.by_paths(
            commit.as_deref(),
            &[&git.operands[..], &git.pathspecs].concat(),
            !git.has(&["--overlay"]),
        )
    }

    /// With no commit, the files come from the index. `deletes` says whether those that the commit lacks are deleted.
    fn by_paths(&self, commit: Option<&str>, pathspecs: &[String], deletes: bool) -> Files {
        let mut files = self.unstaged();
        if let Some(commit) = commit {
            let kinds = if deletes { "--diff-filter=ADMTU" } else { "--diff-filter=DMTU" };
            files.extend(self.diff(&["--cached", kinds, commit]).unwrap_or_default());
        }
        self.matching(files, pathspecs, commit.unwrap_or("HEAD"))
    }

    fn by_merge(&self) -> Files {
        if self.git.value(&["-s", "--strategy"]) == Some("ours") {
            return Files::new();
        }
        let upstream = ["@{upstream}".to_owned()];
        let names = if self.git.operands.is_empty() { &upstream[..] } else { &self.git.operands };
        let commits = names.iter().filter_map(|name| self.resolve(name));
        commits.flat_map(|commit| self.unlike_index_within(&commit, &[&format!("HEAD...{commit}")])).collect()
    }

    /// A rebase switches to the new base, and then picks each commit.
    fn by_rebase(&self) -> Files {
        let git = &self.git;
        let operand = |nth: usize| git.operands.get(nth).map(String::as_str);
        if git.has(&["--root"]) {
            return self.log(&[&self.resolve(operand(0).unwrap_or("HEAD")).unwrap_or_default()]);
        }
        let upstream = self.resolve(operand(0).unwrap_or("@{upstream}"));
        let (Some(upstream), Some(tip)) = (upstream, self.resolve(operand(1).unwrap_or("HEAD"))) else {
            return Files::new();
        };
        let base =
            git.value(&["--onto"]).and_then(|name| self.resolve(name)).unwrap_or_else(|| upstream.clone());
        let picked = format!("{upstream}..{tip}");
        let is_linear = || {
            self.repository.git().run(&["rev-list", "--merges", "-1", &picked]).is_ok_and(|it| it.is_empty())
        };
        if base == upstream
            && !git.has(REPLAYING)
            && self.repository.git().contains(&tip, &base)
            && is_linear()
        {
            return self.by_switch(&tip);
        }
        &self.by_switch(&base) | &self.log(&[&picked])
    }

    /// Each name is a commit or a range of them.
    fn by_picks(&self, names: &[String]) -> Files {
        if names.is_empty() {
            return Files::new();
        }
        // Git cuts a word such as `main^!` in two as it reads it, so some words may be no commit.
        let mut words = vec!["--ignore-missing", "--no-walk", "-m", "--first-parent"];
        words.extend(names.iter().map(|name| if name == "-" { "@{-1}" } else { name }));
        self.log(&words)
    }

    /// The list of a cherry-pick or a revert begins with the commit at which it has stopped.
    fn by_rest(&self) -> Files {
        let mut commits = self.listed("rebase-merge/git-rebase-todo");
        commits.extend(self.listed("sequencer/todo").into_iter().skip(1));
        self.by_picks(&commits)
    }

    /// A stash's third parent has its untracked files.
    fn by_stash(&self) -> Files {
        let operands = &self.git.operands;
        let stash = match operands.get(if operands[0] == "branch" { 2 } else { 1 }) {
            Some(number) if number.parse::<u32>().is_ok() => self.resolve(&format!("stash@{{{number}}}")),
            name => self.resolve(name.map_or("refs/stash", String::as_str)),
        };
        let Some(stash) = stash else { return Files::new() };
        // A stash that leaves a file out still has the version of it that was staged.
        &self.unlike_index_within(&stash, &[&format!("{stash}^"), &stash])
            | &self.log(&["--root", &format!("{stash}^3")])
    }
}

/// A pathspec that was given in a folder, as it must be given at the top of the repository.
fn from_top(pathspec: &str, folder: &Path) -> String {
    let magic_bytes = match pathspec.strip_prefix(':') {
        Some(rest) if rest.starts_with('(') => pathspec.find(')').map_or(0, |end| end + 1),
        Some(rest) => pathspec.len() - rest.trim_start_matches(['!', '^', '/']).len(),
        None => 0,
    };
    let (magic, path) = pathspec.split_at(magic_bytes);
    if magic.contains('/') || magic.contains("top") {
        return pathspec.to_owned();
    }
    format!("{magic}{}", folder.join(path).display())
}
