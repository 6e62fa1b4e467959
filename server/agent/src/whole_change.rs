//! A session's whole change, as the files in which the tree that its work began with differs from today's.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use coderd_access::SessionConfig;
use coderd_engine::SessionFold;
use coderd_proof::{Change, ChangedFile, Contents};
use coderd_protocol::api::Selection;
use coderd_protocol::event::{self, FileKind, FileState};
use coderd_protocol::{Problem, ProblemKind};
use coderd_tools::unblock;
use coderd_workspace::git::commits::{self, Committed};
use coderd_workspace::git::{Error, Git};
use coderd_workspace::worktree::Checkout;

use crate::session::LoadedSession;
use crate::{history, worktrees};

/// The most that is read of each of the two trees.
const MAX_BYTES: u64 = 256 << 20;
/// Where a file's old contents are looked for, in a session that keeps none.
const RECENT_COMMITS: &[&str] = &["HEAD", "HEAD@{1}", "HEAD@{2}", "HEAD@{3}", "HEAD@{4}"];
/// A check could pass on what the session built here, which does not land.
const OUTPUT_FOLDERS: &[&str] = &["build", "dist", ".next"];

/// What the starting tree has at each path that changed. The outer `None` is for contents that are not known.
type Originals = BTreeMap<String, Option<Option<Contents>>>;

/// The change in each of the session's folders, its workspace first.
pub(crate) async fn of(
    session: &LoadedSession,
    config: &Arc<SessionConfig>,
) -> Result<Vec<(PathBuf, Change)>, Problem> {
    let look = |fold: &SessionFold| {
        let base = fold.state.running.as_ref().and_then(|it| it.request.proof.as_ref()?.base.clone());
        let branch = fold.state.summary.worktree.as_ref().and_then(|it| it.target.as_ref());
        let target = fold.stand_in.clone().or(branch.map(|name| format!("refs/heads/{name}")));
        (fold.state.summary.clone(), base, target, fold.turn.landing.prepared.clone(), fold.set_up_seq)
    };
    let (summary, base, target, landing, set_up_seq) = session.read(look).await?;
    let history = history::of(session).await?;
    let environment = session.environment.get().await;
    let checkout = worktrees::checkout(&summary, &environment.client);
    let reader = Reader {
        config: config.clone(),
        store: session.services.workspaces.contents.clone(),
        env: environment.for_commands(),
    };
    let read = move || {
        let logged = history.pick(&Selection::new(), 0).net();
        let roots = &reader.config.policy.layout.roots;
        let mut changes = Vec::new();
        for root in roots.iter().filter(|root| !roots[1..].contains(root) || !root.starts_with(&roots[0])) {
            let mut originals = reader.logged(root, &logged);
            let mut replaced = BTreeMap::new();
            let checkout = if *root == roots[0] { checkout.clone() } else { None };
            if let Some((checkout, prepared)) = checkout.as_ref().zip(landing.as_ref()) {
                let paths = commits::changed_between(&checkout.bare(), &prepared.base, &prepared.commit)?;
                originals = committed(&checkout.bare(), &prepared.base, paths)?;
                let work = history.pick(&Selection::new(), set_up_seq);
                replaced = reader.left_behind(
                    checkout,
                    &prepared.commit,
                    &[work.net(), work.net_ignored()].concat(),
                )?;
            } else if let Some(base) = &base
                && *root == roots[0]
            {
                let git = Git::at(root, &reader.env);
                originals = committed(&git, base, commits::changed_since(&git, base)?)?;
            } else if let Some((checkout, worktree)) = checkout.as_ref().zip(worktrees::own(&summary))
                && let Some(shared) = target.as_ref().and_then(|it| checkout.shared_with(it))
                && shared != worktree.base
                && checkout.bare().contains(&shared, &worktree.base)
            {
                // What has landed, or was merged in from the target, is no longer this session's change.
                originals = committed(&checkout.bare(), &shared, originals.into_keys().collect())?;
            }
            changes.push((root.clone(), Change { replaced, ..reader.compare(root, originals) }));
        }
        Ok::<_, Error>(changes)
    };
    unblock(read)
        .await
        .map_err(|error| ProblemKind::InvalidParams.because(format!("can't tell what has changed: {error}")))
}

fn contents_of(committed: Option<Committed>) -> Option<Option<Contents>> {
    match committed {
        Some(Committed::Blob { mode, bytes }) => Some(Some(Contents {
            bytes: bytes.into(),
            is_link: mode == "120000",
            is_executable: mode == "100755",
        })),
        Some(Committed::Other) => None,
        None => Some(None),
    }
}

fn committed(git: &Git<'_>, commit: &str, paths: Vec<String>) -> Result<Originals, Error> {
    let mut files = commits::files_at(git, commit, &paths, MAX_BYTES)?;
    Ok(paths.into_iter().map(|path| (path.clone(), contents_of(files.remove(&path)))).collect())
}

/// Reads both sides of a change. Its functions block.
struct Reader {
    config: Arc<SessionConfig>,
    store: Arc<coderd_store::Contents>,
    env: BTreeMap<String, String>,
}

impl Reader {
    /// What was in a folder before some logged changes.
    fn logged(&self, root: &Path, changes: &[event::Change]) -> Originals {
        let mut originals = Originals::new();
        let mut unkept = BTreeMap::new();
        let mut room = MAX_BYTES;
        let is_file = |state: &&FileState| state.kind != FileKind::Folder;
        for change in changes.iter().filter(|it| it.before.iter().chain(&it.after).any(|it| is_file(&it))) {
            let Ok(relative) = Path::new(&change.path).strip_prefix(root) else { continue };
            let path = relative.to_string_lossy().replace(std::path::MAIN_SEPARATOR, "/");
            let Some(before) = change.before.as_ref().filter(is_file) else {
                originals.insert(path, Some(None));
                continue;
            };
            let bytes = if room > 0 { self.store.get(&before.hash).ok().flatten() } else { None };
            room = room.saturating_sub(bytes.as_ref().map_or(0, |it| it.len() as u64));
            if bytes.is_none() {
                unkept.insert(path.clone(), before.hash.clone());
            }
            let is_link = before.kind == FileKind::Link;
            let is_executable = !is_link && before.mode & 0o100 != 0;
            originals.insert(
                path,
                bytes.map(|bytes| Some(Contents { bytes: bytes.into(), is_link, is_executable })),
            );
        }
        for commit in RECENT_COMMITS {
            let found = committed(&Git::at(root, &self.env), commit, unkept.keys().cloned().collect());
            for (path, contents) in found.into_iter().flatten() {
                let hash = contents.iter().flatten().next().map(|it| coderd_workspace::hash(&it.bytes));
                if hash.is_some() && hash.as_ref() == unkept.get(&path) {
                    unkept.remove(&path);
                    originals.insert(path, contents);
                }
            }
        }
        originals
    }

    /// Sets each original against the file as it is now. A file that commands may not read is never read here.
    fn compare(&self, root: &Path, originals: Originals) -> Change {
        let mut change = Change::default();
        let mut room = MAX_BYTES;
        for (path, before) in originals {
            let absolute = root.join(&path);
            let is_readable = room > 0 && !self.config.policy.hides(&absolute, false);
            let after = if is_readable { Contents::at(&absolute).ok() } else { None };
            room = room.saturating_sub(after.iter().flatten().map(|it| it.bytes.len() as u64).sum());
            match before.zip(after) {
                Some((before, after)) if before == after => {}
                Some((before, after)) => change.files.push(ChangedFile::new(path, before, after)),
                None => change.unknown.push(path),
            }
        }
        change
    }

    /// What a worktree would have if it held only what lands: its ignored files and submodules as they were given to it, and its
    /// credential files as they are committed.
    fn left_behind(
        &self,
        checkout: &Checkout,
        commit: &str,
        work: &[event::Change],
    ) -> Result<coderd_proof::Tree, Error> {
        let ignored = checkout.ignored();
        let mut originals = self.logged(&checkout.path, work);
        originals.retain(|path, _| ignored.iter().any(|it| Path::new(path).starts_with(it)));
        originals
            .extend(checkout.submodule_edits(commit)?.into_iter().map(|(path, it)| (path, contents_of(it))));
        originals.extend(committed(&checkout.bare(), commit, checkout.credentials())?);
        let is_borrowed = |name: &String| {
            self.config.policy.layout.borrowed.iter().any(|it| it.path == checkout.path.join(name))
        };
        let is_output = |name: &String| OUTPUT_FOLDERS.iter().any(|it| Path::new(name).ends_with(it));
        if self.config.settings.worktree.setup.is_none() {
            let built = ignored
                .iter()
                .filter_map(|it| it.strip_suffix('/'))
                .map(str::to_owned)
                .filter(|it| is_output(it) && !is_borrowed(it));
            originals.extend(built.map(|folder| (folder, Some(None))));
        }
        Ok(originals.into_iter().map(|(path, contents)| (path, contents.flatten())).collect())
    }
}
