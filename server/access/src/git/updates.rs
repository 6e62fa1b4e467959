//! Which files a command of git's is going to replace or delete, worked out before it begins. Everything here blocks.

#[cfg(test)]
#[cfg(unix)]
mod tests;

use std::collections::BTreeSet;
use std::path::PathBuf;

use crate::tracked::{DIFF, Repository};

type Files = BTreeSet<PathBuf>;

const LOG: &[&str] = &["log", "--format=", "--name-only", "--no-renames", "--full-history"];
/// The options whose value is the name of a new branch, a message or the like, and so no commit.
#[rustfmt::skip]
const NAMING: &[&str] = &["-b", "-B", "-c", "-C", "--create", "--force-create", "--orphan", "--exec", "--message"];
/// The options whose value, after a `=`, is a commit.
const POINTING: &[&str] = &["--source=", "--onto="];
const FORCING: &[&str] = &["-f", "--force", "--discard-changes"];
/// No command names more commits than this, short of a mistake.
const MAX_COMMITS: usize = 200;

/// One run of git, and some paths of interest in its repository.
pub(crate) struct Update<'a> {
    pub(crate) repository: &'a Repository,
    pub(crate) paths: &'a [PathBuf],
    /// Those after the command's name.
    pub(crate) words: &'a [&'a str],
}

impl Update<'_> {
    /// The files at or under the paths that a command replaces or deletes. A pull and a bisection have another git do that.
    pub(crate) fn replaced(&self, command: &str) -> Files {
        if self.paths.is_empty() {
            return Files::new();
        }
        match command {
            "switch" if self.has(&["--orphan"]) => self.repository.tracked(self.paths),
            "switch" | "checkout" => self.by_checkout(),
            "restore" if self.has(&["-W", "--worktree"]) || !self.has(&["-S", "--staged"]) => {
                self.by_restore()
            }
            "reset" if self.has(&["--hard", "--merge"]) => self.by_force(&self.commits_or("HEAD")),
            "reset" if self.has(&["--keep"]) => self.by_switch(&self.commits_or("HEAD")),
            "read-tree" if self.has(&["-u"]) => {
                self.commits().last().map(|it| self.unlike_index(it)).unwrap_or_default()
            }
            "merge" | "rebase" | "cherry-pick" | "revert" if self.has(&["--continue", "--skip"]) => {
                self.by_rest()
            }
            "rebase" if self.has(&["--abort"]) => self.by_force(&self.listed("rebase-merge/orig-head")),
            _ if self.has(&["--abort", "--quit", "--edit-todo", "--show-current-patch"]) => Files::new(),
            "merge" => self.by_merge(),
            "rebase" => self.by_rebase(),
            "cherry-pick" | "revert" => self.by_picks(&self.ranges()),
            "stash" if matches!(self.words, ["pop" | "apply" | "branch", ..]) => self.by_stash(),
            _ => Files::new(),
        }
    }

    fn has(&self, options: &[&str]) -> bool {
        let has_letter = |word: &str, option: &str| {
            option.len() == 2
                && word.starts_with('-')
                && !word.starts_with("--")
                && word.contains(option.trim_start_matches('-'))
        };
        let mut words = self.words.iter().take_while(|word| **word != "--");
        words.any(|word| options.iter().any(|option| word == option || has_letter(word, option)))
    }

    /// The words before any `--` that may name a commit or a path.
    fn operands(&self) -> Vec<&str> {
        let mut operands = Vec::new();
        let mut words = self.words.iter().copied().take_while(|word| *word != "--");
        while let Some(word) = words.next() {
            // Options of one letter can be joined, as in `-qb NAME`.
            let last_letter =
                word.chars().last().filter(|_| word.starts_with('-') && !word.starts_with("--"));
            let option = last_letter.map_or_else(|| word.to_owned(), |letter| format!("-{letter}"));
            if word == "-" {
                operands.push("@{-1}");
            } else if NAMING.contains(&option.as_str()) {
                words.next();
            } else if let Some(value) = POINTING.iter().find_map(|option| word.strip_prefix(option)) {
                operands.push(value);
            } else if !word.starts_with('-') {
                operands.push(word);
            }
        }
        operands
    }

    fn commit(&self, name: &str) -> Option<String> {
        self.repository.git().find_commit(name).ok()
    }

    fn commits(&self) -> Vec<String> {
        self.operands().into_iter().take(MAX_COMMITS).filter_map(|name| self.commit(name)).collect()
    }

    fn commits_or(&self, default: &str) -> Vec<String> {
        let commits = self.commits();
        if commits.is_empty() { Vec::from_iter(self.commit(default)) } else { commits }
    }

    /// The operands that are commits or ranges of them.
    fn ranges(&self) -> Vec<String> {
        let is_range = |word: &&str| word.split("..").all(|end| end.is_empty() || self.commit(end).is_some());
        self.operands().into_iter().take(MAX_COMMITS).filter(is_range).map(str::to_owned).collect()
    }

    /// The commits in a file that git keeps while it is part of the way through something. A line is a commit, or an order and then one.
    fn listed(&self, name: &str) -> Vec<String> {
        let top = &self.repository.workspace;
        let folder = super::own_folder(top).unwrap_or_else(|| top.join(".git"));
        let text = super::read(&folder.join(name)).unwrap_or_default();
        let is_commit = |word: &&str| word.len() >= 4 && word.bytes().all(|byte| byte.is_ascii_hexdigit());
        let orders = text.lines().filter(|line| !line.starts_with(['#', 'd']) || !line.contains(' '));
        orders.filter_map(|line| line.split(' ').take(2).find(is_commit)).map(str::to_owned).collect()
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

    /// Those of the files that are unlike the index in a commit, and that a diff names too.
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

    fn by_force(&self, commits: &[String]) -> Files {
        commits.iter().flat_map(|commit| self.unlike_index(commit)).collect()
    }

    /// A switch carries along a staged file that both commits have alike.
    fn by_switch(&self, commits: &[String]) -> Files {
        commits.iter().flat_map(|commit| self.unlike_index_within(commit, &["HEAD", commit])).collect()
    }

    fn by_checkout(&self) -> Files {
        let operands = self.operands();
        let name = operands.first().copied().unwrap_or("HEAD");
        // The name of a remote's branch is enough to make one like it.
        let remote = || {
            let pattern = format!("refs/remotes/*/{name}");
            let found =
                self.repository.git().run(&["for-each-ref", "--count=1", "--format=%(objectname)", &pattern]);
            found.ok().filter(|commit| !commit.is_empty())
        };
        let Some(commit) = self.commit(name).or_else(remote) else { return Files::new() };
        let pathspecs = self.pathspecs(operands.iter().skip(1).copied());
        if !pathspecs.is_empty() && operands.is_empty() {
            // The files come from the index.
            return Files::new();
        }
        if !pathspecs.is_empty() {
            // It deletes no file that the commit lacks.
            return self.among(&pathspecs, &["--diff-filter=a", &commit]);
        }
        if self.has(FORCING) { self.by_force(&[commit]) } else { self.by_switch(&[commit]) }
    }

    fn by_restore(&self) -> Files {
        let has_source = self.has(&["-s"]) || self.words.iter().any(|word| word.starts_with("--source"));
        let (commits, others): (Vec<&str>, Vec<&str>) =
            self.operands().into_iter().partition(|word| has_source && self.commit(word).is_some());
        match commits.first() {
            Some(commit) => self.among(&self.pathspecs(others.into_iter()), &[commit]),
            None => Files::new(),
        }
    }

    /// Some operands, and then the words after `--`.
    fn pathspecs<'w>(&'w self, operands: impl Iterator<Item = &'w str>) -> Vec<&'w str> {
        operands.chain(self.words.iter().copied().skip_while(|word| *word != "--").skip(1)).collect()
    }

    /// The files of interest that some pathspecs match, and that differ from the index. Git has moved to the repository's top by
    /// now, so the pathspecs are read as from there.
    fn among(&self, pathspecs: &[&str], diff: &[&str]) -> Files {
        let diff = [&["--cached"], diff].concat();
        let mut files = self.diff(&diff).unwrap_or_default();
        if !files.is_empty() {
            let names = self
                .repository
                .git()
                .names(&[DIFF, &diff, &["-z", "--"], pathspecs].concat())
                .unwrap_or_default();
            files.retain(|file| names.iter().any(|name| self.repository.workspace.join(name) == *file));
        }
        files
    }

    fn by_merge(&self) -> Files {
        if self.has(&["--strategy=ours"]) || self.words.windows(2).any(|pair| pair == ["-s", "ours"]) {
            return Files::new();
        }
        let theirs = |commit: &String| self.unlike_index_within(commit, &[&format!("HEAD...{commit}")]);
        self.commits_or("@{upstream}").iter().flat_map(theirs).collect()
    }

    /// A rebase switches to the new base, and then picks each commit.
    fn by_rebase(&self) -> Files {
        let bases = self.commits_or("@{upstream}");
        let mut files = self.by_switch(&bases);
        for base in &bases {
            files.extend(self.log(&[&format!("{base}..HEAD")]));
        }
        if self.has(&["--root"]) {
            files.extend(self.log(&["HEAD"]));
        }
        files
    }

    fn by_picks(&self, ranges: &[String]) -> Files {
        if ranges.is_empty() {
            return Files::new();
        }
        let ranges: Vec<&str> = ranges.iter().map(String::as_str).collect();
        self.log(&[&["--no-walk", "-m", "--first-parent"], &ranges[..]].concat())
    }

    /// The list of a cherry-pick or a revert begins with the commit at which it has stopped.
    fn by_rest(&self) -> Files {
        let mut commits = self.listed("rebase-merge/git-rebase-todo");
        commits.extend(self.listed("sequencer/todo").into_iter().skip(1));
        self.by_picks(&commits)
    }

    fn by_stash(&self) -> Files {
        let skipped = if self.words.first() == Some(&"branch") { 2 } else { 1 };
        let stash = match self.operands().get(skipped) {
            Some(number) if number.parse::<u32>().is_ok() => self.commit(&format!("stash@{{{number}}}")),
            name => self.commit(name.unwrap_or(&"refs/stash")),
        };
        stash.and_then(|stash| self.diff(&[&format!("{stash}^"), &stash])).unwrap_or_default()
    }
}
