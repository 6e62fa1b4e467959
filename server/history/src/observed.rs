//! The changes that a snapshot has found while one call ran, and how sure it is that they are the call's.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use coderd_protocol::event::{Attribution, Change};
use parking_lot::Mutex;

use crate::changes::role_of;
use crate::git::Role;
use crate::git::refs::Refs;
use crate::tree::Tree;
use crate::{Changes, Keeper, Owner, Result};

/// What a call's text says that it changes. Anything else that changes while it runs may be a person's doing.
#[derive(Clone, Default)]
pub struct Declared {
    /// Files and folders.
    pub paths: Vec<PathBuf>,
    /// Whether it runs git to change a repository.
    pub changes_git: bool,
    /// Whether that may delete a ref, or move one other than forward.
    pub rewrites_refs: bool,
    /// The git folder of its own checkout, if that is a linked worktree.
    pub own_git_dir: Option<PathBuf>,
}

/// What one observer has seen.
pub(crate) struct Observed {
    pub(crate) owner: Owner,
    pub(crate) declared: Declared,
    pub(crate) keeper: Arc<Keeper>,
    pub(crate) opened_us: u64,
    pub(crate) changes: Changes,
    /// Set if some changes could not be recorded. They are worked out from the saved tree once the store works again.
    pub(crate) has_failed: bool,
}

/// A session records each change once: under its call that is running, or else under its latest job.
pub(crate) fn recording(observers: &[Arc<Mutex<Observed>>]) -> Vec<&Arc<Mutex<Observed>>> {
    /// Whether it is a call rather than a job, and its `seq`.
    type Rank = (bool, u64);
    let mut by_session: HashMap<String, (Rank, &Arc<Mutex<Observed>>)> = HashMap::new();
    for observer in observers {
        let Owner { session, call, is_job } = observer.lock().owner.clone();
        let rank = (!is_job, call);
        if by_session.get(&session).is_none_or(|(best, _)| *best < rank) {
            by_session.insert(session, (rank, observer));
        }
    }
    by_session.into_values().map(|(_, observer)| observer).collect()
}

impl Observed {
    pub(crate) fn take_in(
        &mut self,
        changes: &[Change],
        refs: &[(PathBuf, Option<Refs>)],
        tree: &Tree,
    ) -> Result<()> {
        let Declared { paths, changes_git, rewrites_refs, own_git_dir } = &self.declared;
        // The index and the `HEAD` of another checkout of the repository are someone else's at work.
        let is_another_checkout = |git_dir: &Path| {
            let is_linked = git_dir.parent().is_some_and(|parent| parent.ends_with("worktrees"));
            (is_linked || git_dir == tree.areas.root) && own_git_dir.as_deref() != Some(git_dir)
        };
        let attribution =
            |is_declared: bool| if is_declared { Attribution::Observed } else { Attribution::Ambiguous };
        for change in changes {
            if change.git_dir.as_ref().is_some_and(|it| is_another_checkout(it.as_ref()))
                && (change.after.is_some() || role_of(change) == Some(Role::Progress))
                && matches!(role_of(change), Some(Role::Index | Role::Progress))
            {
                continue;
            }
            let mut change = change.clone();
            for state in change.before.iter_mut().chain(&mut change.after) {
                state.kept = self.keeper.share(state)?;
            }
            let is_named = paths.iter().any(|path| Path::new(&change.path).starts_with(path));
            self.changes.push(attribution(is_named || (*changes_git && change.git_dir.is_some())), change);
        }
        for (git_dir, before) in refs {
            let now = tree.refs.get(git_dir).and_then(Option::as_ref);
            let mut before = before.clone();
            if let Some((before, now)) = before.as_mut().zip(now).filter(|_| is_another_checkout(git_dir)) {
                before.take_head_of(now);
            }
            self.changes.push_refs(
                attribution(*rewrites_refs),
                git_dir,
                [before.as_ref(), now],
                &self.keeper,
            );
        }
        Ok(())
    }
}
