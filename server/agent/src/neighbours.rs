//! Sessions that share a folder: taking turns at a file or at git, and hearing of each other's changes.

use coderd_engine::notes;
use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::{Arc, Weak};

use coderd_engine::Seen;
use coderd_protocol::event::Access;
use coderd_protocol::{Event, EventData, SessionId};
use parking_lot::Mutex;
use tokio::sync::OwnedMutexGuard;

/// Past this many paths, the changes so far are forgotten. An edit of a file that has changed is refused all the same.
const MAX_REMEMBERED: usize = 20_000;
const MAX_NAMED: usize = 20;

/// What only one may be at.
#[derive(Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) enum Resource {
    /// A repository's queue of landings.
    Landing(String),
    /// A workspace's index and branch.
    Git(String),
    File(String),
}

impl Resource {
    /// A command's own writes can't be known beforehand, so it waits only for git.
    pub(crate) fn of(accesses: &[Access], workspace: &str) -> Vec<Self> {
        let is_command = accesses.iter().any(|it| matches!(it, Access::Process { .. }));
        let resource = |access: &Access| match access {
            Access::Vcs { .. } => Some(Self::Git(workspace.to_owned())),
            Access::FileWrite { path } | Access::FileDelete { path } if !is_command => {
                Some(Self::File(path.clone()))
            }
            _ => None,
        };
        accesses.iter().filter_map(resource).collect()
    }
}

pub(crate) type HeldLocks = Vec<OwnedMutexGuard<()>>;

/// Stands for a path, a session or some contents in a record that outlasts its session, and so must be small.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct NameHash(u64);

impl NameHash {
    fn of(name: &str) -> Self {
        let mut hasher = DefaultHasher::new();
        name.hash(&mut hasher);
        Self(hasher.finish())
    }
}

struct Latest {
    /// `None` if the file has gone.
    contents: Option<NameHash>,
    by: NameHash,
    told: Vec<NameHash>,
}

impl Latest {
    /// Whether this is news to a session that has seen some contents. It is so only once.
    fn tell(&mut self, session: NameHash, seen: NameHash) -> bool {
        let is_news = self.by != session && self.contents != Some(seen) && !self.told.contains(&session);
        self.told.extend(is_news.then_some(session));
        is_news
    }
}

#[derive(Default)]
pub(crate) struct Neighbours {
    locks: Mutex<HashMap<Resource, Weak<tokio::sync::Mutex<()>>>>,
    changes: Mutex<HashMap<NameHash, Latest>>,
}

impl Neighbours {
    /// Waits for some resources. Those who ask first get them first.
    pub(crate) async fn take(&self, mut resources: Vec<Resource>) -> HeldLocks {
        resources.sort();
        resources.dedup();
        let mut held = Vec::new();
        for resource in resources {
            let mutex = {
                let mut locks = self.locks.lock();
                locks.retain(|_, it| it.strong_count() > 0);
                let mutex = locks.get(&resource).and_then(Weak::upgrade).unwrap_or_default();
                locks.insert(resource, Arc::downgrade(&mutex));
                mutex
            };
            held.push(mutex.lock_owned().await);
        }
        held
    }

    /// Takes note of a session's commit. What it only reports of a subagent has been noted already.
    pub(crate) fn note(&self, by: &SessionId, events: &[Event]) {
        if events.iter().any(|it| matches!(it.data, EventData::TaskFollowed(_))) {
            return;
        }
        for event in events {
            let changes = match &event.data {
                EventData::WorkspaceChanged(it) => &it.changes,
                EventData::UndoStarted(it) => &it.changes,
                _ => continue,
            };
            let mut known = self.changes.lock();
            if known.len() > MAX_REMEMBERED {
                known.clear();
            }
            for change in changes {
                let (contents, by) =
                    (change.after.as_ref().map(|it| NameHash::of(&it.hash)), NameHash::of(by.as_str()));
                known.insert(NameHash::of(&change.path), Latest { contents, by, told: Vec::new() });
            }
        }
    }

    /// What a session has yet to be told of the files that it has seen.
    pub(crate) fn news(&self, session: &SessionId, seen: &HashMap<String, Seen>) -> Option<String> {
        let (mut known, session) = (self.changes.lock(), NameHash::of(session.as_str()));
        let mut is_news = |(path, seen): &(&String, &Seen)| {
            known
                .get_mut(&NameHash::of(path))
                .is_some_and(|latest| latest.tell(session, NameHash::of(&seen.hash)))
        };
        let mut paths: Vec<_> = seen.iter().filter(&mut is_news).map(|(path, _)| path.as_str()).collect();
        paths.sort_unstable();
        let (more, named) = (
            if paths.len() > MAX_NAMED { ", and more" } else { "" },
            paths[..paths.len().min(MAX_NAMED)].join(", "),
        );
        let note = format!(
            "Another session has changed files since you read them: {named}{more}. Read them again before you rely on them."
        );
        (!paths.is_empty()).then(|| notes::quoted(&note))
    }
}
