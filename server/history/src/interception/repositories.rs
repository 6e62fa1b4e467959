//! The repositories whose files a call is changing, with their refs as they were before that.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use coderd_store::Contents;

use crate::git::refs::Refs;
use crate::{Keeper, Owner, Result};

/// A repository's refs are listed again once a command has left its files alone for this long.
pub(super) const QUIET: Duration = Duration::from_millis(200);

#[derive(Default)]
pub(super) struct Repositories {
    /// By git folder: the earlier refs, and the time of the latest change.
    changing: HashMap<PathBuf, (Option<Refs>, Instant)>,
    /// The git folders that the call has made. Undo leaves them as they are, so nothing in them is kept.
    made: Vec<PathBuf>,
}

impl Repositories {
    pub(super) fn note_made(&mut self, git_dir: &Path) {
        self.made.push(git_dir.to_owned());
    }

    /// The git folder of the call's making that a folder is, or is in.
    pub(super) fn made_around(&self, folder: &Path) -> Option<&PathBuf> {
        self.made.iter().find(|git_dir| folder.starts_with(git_dir))
    }

    /// Lists a repository's refs and writes them down, unless the call is changing it already.
    pub(super) fn touch(&mut self, git_dir: &Path, owner: &Owner, keeper: &Keeper) {
        let Some(contents) = keeper.contents() else { return };
        let (_, touched_at) = self.changing.entry(git_dir.to_owned()).or_insert_with(|| {
            let refs = Refs::list(git_dir, &keeper.git_env);
            if let Some(refs) = &refs {
                // The note is needed only after a crash, so a full disk does not stop the command.
                let _ = owner.note_refs(contents, git_dir, refs);
            }
            (refs, Instant::now())
        });
        *touched_at = Instant::now();
    }

    pub(super) fn is_empty(&self) -> bool {
        self.changing.is_empty()
    }

    /// Takes those that have been left alone for some time, each with its earlier refs.
    pub(super) fn take_quiet(
        &mut self,
        quiet: Duration,
        is_busy: impl Fn(&Path) -> bool,
    ) -> Vec<(PathBuf, Option<Refs>)> {
        let done = self.changing.extract_if(|git_dir, (_, at)| at.elapsed() >= quiet && !is_busy(git_dir));
        done.map(|(git_dir, (refs, _))| (git_dir, refs)).collect()
    }

    /// Writes the earlier refs down again, for another owner.
    pub(super) fn note_all(&self, owner: &Owner, contents: &Contents) -> Result<()> {
        for (git_dir, (refs, _)) in &self.changing {
            if let Some(refs) = refs {
                owner.note_refs(contents, git_dir, refs)?;
            }
        }
        Ok(())
    }
}
