//! Bringing a worktree's work to another branch: first a merge in the worktree, and later a move of that branch.

use std::path::{Path, PathBuf};

use super::{Checkout, Error, Snapshot, mishaps, reverts};
use crate::git::Git;
use crate::git::commits::{self, Merge, changed_between};

/// What the work is merged with.
#[derive(Clone, Copy)]
pub enum Onto<'a> {
    /// A branch, which is to get the work.
    Branch(&'a str),
    /// A commit.
    Commit(&'a str),
}

/// How the work is committed and merged.
pub struct Merging<'a> {
    /// What it is merged with.
    pub onto: Onto<'a>,
    /// Whether anything has been undone since the work last landed.
    pub has_undone: bool,
    /// For what is not committed yet.
    pub message: &'a str,
    /// Whether a conflict is left in the files.
    pub keeps_conflict: bool,
    /// Whether all of the work becomes one commit.
    pub squashes: bool,
}

/// What came of merging the target into the work.
pub enum Merged {
    /// The worktree holds exactly `commit`, which has all of `base`.
    Ready {
        /// Where the target is.
        base: String,
        /// Where it may go.
        commit: String,
    },
    /// The target, which is at this commit, has all of the work.
    Nothing(String),
    /// These files conflict, or still have the markers of a conflict.
    Conflict(Vec<String>),
    /// These files have uncommitted changes where the target is checked out.
    Overlap(Vec<String>),
}

/// What came of moving the target.
pub enum Moved {
    /// It has the commit.
    Done,
    /// It is no longer where it was.
    Stale,
    /// These files have uncommitted changes where it is checked out.
    Overlap(Vec<String>),
}

impl Checkout {
    /// Where a branch is.
    pub fn tip_of(&self, target: &str) -> Result<String, Error> {
        let name = format!("refs/heads/{target}");
        let is_branch = self.bare().run(&["check-ref-format", &name]).is_ok() && target != self.branch;
        let commit = if is_branch { self.bare().commit_of(&name) } else { None };
        commit.ok_or_else(|| Error(format!("there is no branch `{target}` to land on")))
    }

    /// Whether a branch has a commit.
    pub fn has_landed(&self, target: &str, commit: &str) -> bool {
        self.tip_of(target).is_ok_and(|tip| self.bare().contains(&tip, commit))
    }

    /// Commits the work, and merges the target into it. A conflict changes no file, unless it is to be kept.
    pub fn merge(&self, merging: &Merging<'_>) -> Result<Merged, Error> {
        let Merging { onto, has_undone, message, keeps_conflict, squashes } = *merging;
        let git = self.bare();
        let base = match onto {
            Onto::Branch(target) => self.tip_of(target)?,
            Onto::Commit(commit) => commit.to_owned(),
        };
        let snapshot = self.snapshot()?;
        self.check_nested(&snapshot, &base)?;
        self.check_notices(&snapshot, &base)?;
        if let open @ [_, ..] = &self.unresolved(&snapshot, &base)?[..] {
            return Ok(Merged::Conflict(open.to_vec()));
        }
        mishaps::check_finished(self)?;
        reverts::check_merge(self, &snapshot)?;
        if let Onto::Branch(target) = onto {
            mishaps::check_dropped(self, target, &snapshot)?;
        }
        let mut commit = self.commit_snapshot(&snapshot, message)?;
        if git.contains(&base, &commit) {
            if let Onto::Commit(_) = onto {
                // Others have built on the work, and what follows is to build on theirs.
                self.update_files(&snapshot, &base)?;
                self.adopt(&base, &snapshot)?;
            }
            return Ok(Merged::Nothing(base));
        } else if !git.contains(&commit, &base) {
            if git.run(&["merge-base", &commit, &base]).is_err() {
                return Err(Error(format!("the work shares no commit with {base:.10}")));
            }
            let Merge { ref tree, is_clean, conflicts } = commits::merge(&git, &[&commit, &base])?;
            // One that leaves no markers, as in a deleted or a binary file, would pass for resolved.
            let marked = if keeps_conflict { self.marked(&base, tree)? } else { Vec::new() };
            let keeps_conflict = !conflicts.is_empty() && conflicts.iter().all(|it| marked.contains(it));
            // The files go first. After a crash between the two, merging again gives the same result.
            if is_clean || keeps_conflict {
                self.update_files(&snapshot, tree)?;
            }
            if !is_clean {
                keeps_conflict
                    .then(|| {
                        self.adopt(&commit, &snapshot)
                            .and_then(|()| self.note("MERGE_HEAD", &base, &snapshot))
                    })
                    .transpose()?;
                return Ok(Merged::Conflict(conflicts));
            }
            commit = git.commit(
                tree,
                &[&base, &commit],
                &format!("Merge: {}", message.lines().next().unwrap_or_default()),
            )?;
            self.adopt(&commit, &snapshot)?;
        }
        reverts::check_history(self, &base, &commit, has_undone)?;
        if squashes && git.run(&["rev-parse", &format!("{commit}^@")])? != base {
            commit = git.commit(&format!("{commit}^{{tree}}"), &[&base], message)?;
            self.adopt(&commit, &snapshot)?;
        }
        let Onto::Branch(target) = onto else { return Ok(Merged::Ready { base, commit }) };
        let overlap =
            self.checked_out(target)?.map(|folder| self.overlap(&folder, &base, &commit)).transpose()?;
        Ok(overlap.filter(|it| !it.is_empty()).map_or(Merged::Ready { base, commit }, Merged::Overlap))
    }

    /// Brings the files, and the snapshot's index, to what a tree or a commit has.
    fn update_files(&self, snapshot: &Snapshot, tree: &str) -> Result<(), Error> {
        self.check_credentials(snapshot, &snapshot.tree, tree)?;
        self.on_files(snapshot.folder.path()).run(&["read-tree", "-m", "-u", &snapshot.tree, tree]).map(drop)
    }

    /// Refuses a new repository inside the worktree, whose files would be left behind.
    fn check_nested(&self, snapshot: &Snapshot, base: &str) -> Result<(), Error> {
        let git = self.bare();
        let modules = format!("{}:.gitmodules", snapshot.tree);
        for name in &snapshot.nested {
            let declared = git
                .names(&["config", "-z", "--blob", &modules, "--get-regexp", r"\.path$"])
                .unwrap_or_default();
            let is_old = git.run(&["rev-parse", "--verify", "--quiet", &format!("{base}:{name}")]).is_ok();
            if !is_old && !declared.iter().any(|it| it.ends_with(&format!("\n{name}"))) {
                let folder = self.path.join(name);
                return Err(Error(format!(
                    "{} is a git repository of its own, so its files would not land. Delete its .git (and `git rm --cached` it), or have git ignore it",
                    folder.display()
                )));
            }
        }
        Ok(())
    }

    /// Fails if a file that the work brings to `base` has in it what a sandbox shows for a hidden one.
    fn check_notices(&self, snapshot: &Snapshot, base: &str) -> Result<(), Error> {
        let since = self.shared_with(base).unwrap_or_else(|| snapshot.tip.clone());
        let changed = changed_between(&self.bare(), &since, &snapshot.tree)?;
        let is_notice =
            |name: &&String| crate::open(&self.path.join(name)).is_ok_and(coderd_exec::has_notice);
        match changed.iter().find(is_notice) {
            Some(name) => Err(Error(format!(
                "{} has in it the notice that stands for a hidden file. Put it right, or delete it",
                self.path.join(name).display()
            ))),
            None => Ok(()),
        }
    }

    /// The files that have gained the markers of a conflict.
    fn marked(&self, base: &str, tree: &str) -> Result<Vec<String>, Error> {
        self.bare().names(&[
            "diff-tree",
            "-r",
            "-z",
            "--name-only",
            "--diff-filter=AM",
            "-G^<{7} ",
            base,
            tree,
        ])
    }

    /// What is left of the conflicts of an earlier merge, cherry-pick or the like, whoever began it.
    fn unresolved(&self, snapshot: &Snapshot, base: &str) -> Result<Vec<String>, Error> {
        // Git leaves a message ready whenever it stops at a conflict.
        let may_have_markers = self.merging().is_some()
            || self.own_folder().join("MERGE_MSG").exists()
            || self.bare().commit_of(&format!("{}^2", snapshot.tip)).is_some();
        let marked = if may_have_markers { self.marked(base, &snapshot.tree)? } else { Vec::new() };
        let unmerged =
            self.on_files(&self.own_folder()).names(&["ls-files", "-z", "--unmerged"]).unwrap_or_default();
        let unmerged = unmerged.iter().filter_map(|it| Some(it.split_once('\t')?.1.to_owned()));
        Ok(unmerged.chain(marked).collect::<std::collections::BTreeSet<_>>().into_iter().collect())
    }

    /// The paths that git ignores in it. A folder that is ignored whole ends in `/`.
    pub fn ignored(&self) -> Vec<String> {
        let listing = ["ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory"];
        self.on_files(&self.own_folder()).names(&listing).unwrap_or_default()
    }

    /// The ignored files that it was not given, less those in folders that are ignored whole.
    pub fn ignored_files(&self) -> Vec<String> {
        let copied = self.copied();
        self.ignored().into_iter().filter(|it| !it.ends_with('/') && !copied.contains(it)).collect()
    }

    /// Moves the target from one commit to a later one, with its files if it is checked out.
    pub fn advance(&self, target: &str, base: &str, commit: &str) -> Result<Moved, Error> {
        let moved = match self.checked_out(target)? {
            _ if self.tip_of(target)? != base => return Ok(Moved::Stale),
            None => self.bare().run(&[
                "update-ref",
                "-m",
                "coder land",
                &format!("refs/heads/{target}"),
                commit,
                base,
            ]),
            Some(folder) => match self.overlap(&folder, base, commit)? {
                files if !files.is_empty() => return Ok(Moved::Overlap(files)),
                _ => {
                    let forward = [
                        "merge",
                        "--quiet",
                        "--ff-only",
                        "--no-autostash",
                        "--no-overwrite-ignore",
                        "--no-squash",
                        commit,
                    ];
                    Git::at(&folder, &self.env).with("GIT_REFLOG_ACTION", "coder land").run(&forward)
                }
            },
        };
        match moved {
            Err(_) if self.tip_of(target)? != base => Ok(Moved::Stale),
            moved => moved.map(|_| Moved::Done),
        }
    }

    /// The folder in which a branch is checked out, if there is one.
    fn checked_out(&self, target: &str) -> Result<Option<PathBuf>, Error> {
        let name = format!("refs/heads/{target}");
        let others = self.repository.join("worktrees").read_dir();
        let mut folders =
            others.into_iter().flatten().flatten().map(|it| it.path()).chain([self.repository.clone()]);
        let names =
            |path: PathBuf| crate::load(&path).is_ok_and(|it| String::from_utf8_lossy(&it).trim() == name);
        if folders
            .any(|it| names(it.join("rebase-merge/head-name")) || names(it.join("rebase-apply/head-name")))
        {
            return Err(Error(format!("{target} is being rebased")));
        }
        let listing = self.bare().run(&["worktree", "list", "--porcelain", "-z"])?;
        let holding = listing
            .split("\0\0")
            .filter(|it| it.split('\0').any(|line| line.strip_prefix("branch ") == Some(&name)));
        let folders =
            holding.filter_map(|it| it.split('\0').next()?.strip_prefix("worktree ")).map(PathBuf::from);
        // Another session's worktree holds no branch but its own, whatever its `HEAD` says.
        let is_others = |it: &PathBuf| {
            it.parent() == self.path.parent()
                && it.file_name().is_none_or(|id| target.split('/').nth(1) != id.to_str())
        };
        Ok(folders.into_iter().find(|it| !is_others(it) && it.exists()))
    }

    /// The files that a move would change and that are modified, staged or untracked in a folder.
    fn overlap(&self, folder: &Path, base: &str, commit: &str) -> Result<Vec<String>, Error> {
        let git = Git::at(folder, &self.env);
        let status = git.names(&[
            "status",
            "--porcelain",
            "-z",
            "--no-renames",
            "--untracked-files=all",
            "--ignore-submodules",
        ])?;
        let dirty: std::collections::HashSet<_> = status.iter().filter_map(|line| line.get(3..)).collect();
        let mut changed = git.names(&["diff-tree", "-r", "-z", "--name-only", base, commit])?;
        changed.retain(|path| dirty.contains(path.as_str()));
        Ok(changed)
    }
}
