//! What a worktree's next commit would hold, for whoever is to review it or write its message.

use std::io::{BufRead, Read};
use std::path::Path;

use super::{Checkout, Error, excluding};
use crate::git::commits::ALL_SUBMODULES;

const MAX_DIFF_BYTES: u64 = 48 << 10;
const MAX_PATCH_BYTES: u64 = 8 << 20;

/// What a landing has yet to commit.
pub enum Pending {
    /// The work is in commits that have their messages.
    Nothing {
        /// That of the latest.
        subject: String,
    },
    /// A change that needs a message.
    Change {
        /// A list of its files, and the start of its diff.
        diff: String,
        /// The latest messages of the history that it joins.
        examples: String,
    },
}

impl Checkout {
    /// All that a landing on `target` would bring to it, whoever made it: each file's name with git's letter for its change, and
    /// the patch of all or of one, cut at 8 MiB.
    pub fn unlanded(
        &self,
        target: &str,
        only: Option<&str>,
    ) -> Result<(Vec<(String, String)>, String), Error> {
        let git = self.bare();
        let tree = self.snapshot()?.tree;
        let since =
            self.shared_with(target).ok_or_else(|| Error(format!("it shares no commit with {target}")))?;
        let names = git.names(&["diff-tree", "-r", "-z", "--name-status", ALL_SUBMODULES, &since, &tree])?;
        let files = names.as_chunks().0.iter().map(|[letter, name]| (name.clone(), letter.clone())).collect();
        let path = format!(":(literal,top){}", only.unwrap_or_default());
        let mut arguments =
            vec!["diff-tree", "-p", "-M", "--no-ext-diff", "--no-textconv", ALL_SUBMODULES, &since, &tree];
        arguments.extend(only.map(|_| ["--", &path]).into_iter().flatten());
        let read = |output: &mut dyn BufRead| {
            let mut start = Vec::new();
            output.take(MAX_PATCH_BYTES).read_to_end(&mut start)?;
            let is_cut = std::io::copy(output, &mut std::io::sink())? > 0;
            Ok(String::from_utf8_lossy(&start).into_owned()
                + if is_cut { "\n[The patch is cut here. Ask for one file.]\n" } else { "" })
        };
        let git = git.with("GIT_CONFIG_PARAMETERS", "'core.quotepath=false'");
        Ok((files, git.exchange(&arguments, &[], read)?.succeeded(&arguments)?))
    }

    /// What a merge with `base` would commit. If that `squashes`, it is all of the work. The diff leaves out the files that
    /// `is_hidden` picks.
    pub fn pending(
        &self,
        base: &str,
        squashes: bool,
        is_hidden: impl Fn(&Path) -> bool,
    ) -> Result<Pending, Error> {
        let git = self.bare();
        let snapshot = self.snapshot()?;
        let merging = self.merging();
        let is_one_commit = git.run(&["rev-parse", &format!("{}^@", snapshot.tip)])? == base;
        let needs_squash = squashes && !is_one_commit && !git.contains(base, &snapshot.tip);
        if merging.is_none() && self.is_committed(&snapshot)? && !needs_squash {
            let subject = git.run(&["log", "-1", "--format=%s", &snapshot.tip])?;
            return Ok(Pending::Nothing { subject });
        }
        let since = match merging {
            Some(merged) => merged,
            None if squashes => git.run(&["merge-base", base, &snapshot.tip])?,
            None => snapshot.tip.clone(),
        };
        let names = git.names(&["diff-tree", "-r", "-z", "--name-only", &since, &snapshot.tree])?;
        let hidden = names.iter().filter(|name| is_hidden(&self.path.join(name)));
        let hidden: Vec<_> = hidden.map(|name| excluding(name)).collect();
        let mut arguments =
            vec!["diff-tree", "-p", "--stat", "--no-ext-diff", "--no-textconv", &since, &snapshot.tree, "--"];
        arguments.extend(hidden.iter().map(String::as_str));
        let read_start = |output: &mut dyn BufRead| {
            let mut start = Vec::new();
            output.take(MAX_DIFF_BYTES).read_to_end(&mut start)?;
            std::io::copy(output, &mut std::io::sink())?;
            Ok(String::from_utf8_lossy(&start).into_owned())
        };
        let diff = git.exchange(&arguments, &[], read_start)?.succeeded(&arguments)?;
        Ok(Pending::Change {
            diff,
            examples: git.run(&["log", "-10", "--no-merges", "--format=%B---", base])?,
        })
    }
}
