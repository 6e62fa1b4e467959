//! A repository's refs and stash: listing them, saying how they changed, and setting them. Git itself does the reading and
//! writing, so it makes no difference whether they are loose, packed or in a reftable.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::Path;

use coderd_protocol::event::{RefChange, StashEntry};
use coderd_store::{Contents, Holder};
use coderd_workspace::git::{Error, Git};
use serde::{Deserialize, Serialize};

use super::Env;

pub(crate) const STASH: &str = "refs/stash";
const SYMBOLIC: &str = "ref: ";
/// What `HEAD` holds when the refs are in a reftable.
const REFTABLE_HEAD: &str = "ref: refs/heads/.invalid";
const REASON: &str = "coder undo";
/// The objects that only a lost ref led to are left to git if they take more than this.
const MAX_PACK_BYTES: u64 = 64 << 20;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Refs {
    /// Each name, with an object's id or another ref.
    targets: BTreeMap<String, String>,
    /// Each entry's commit and description, the oldest first.
    stash: Vec<(String, String)>,
}

impl Refs {
    /// `None` if git can't read the repository. A linked worktree has only its `HEAD`.
    pub(crate) fn list(git_dir: &Path, env: &Env) -> Option<Self> {
        let git = super::on(git_dir, env);
        let mut head =
            String::from_utf8(coderd_workspace::load(&git_dir.join("HEAD")).ok()?).ok()?.trim().to_owned();
        if head == REFTABLE_HEAD {
            let symbolic =
                git.run(&["symbolic-ref", "--quiet", "HEAD"]).map(|name| format!("{SYMBOLIC}{name}"));
            head = symbolic.or_else(|_| git.run(&["rev-parse", "--verify", "HEAD"])).ok()?;
        }
        let mut refs = Self { targets: [("HEAD".to_owned(), head)].into(), stash: Vec::new() };
        if git_dir.join("commondir").exists() {
            return Some(refs);
        }
        for line in git.run(&["for-each-ref", "--format=%(refname) %(objectname) %(symref)"]).ok()?.lines() {
            let (name, target) = line.split_once(' ')?;
            let target = match target.split_once(' ')? {
                (object, "") => object.to_owned(),
                (_, other) => format!("{SYMBOLIC}{other}"),
            };
            refs.targets.insert(name.to_owned(), target);
        }
        if refs.targets.remove(STASH).is_some() {
            refs.stash = stash(&git).ok()?;
        }
        Some(refs)
    }

    /// Leaves `HEAD` out of a comparison with other refs.
    pub(crate) fn take_head_of(&mut self, other: &Self) {
        self.targets.extend(other.targets.get("HEAD").map(|target| ("HEAD".to_owned(), target.clone())));
    }

    /// Where a ref is now. For an entry of the stash, that is its commit if the stash has it.
    pub(crate) fn target_of(&self, change: &RefChange) -> Option<String> {
        if change.stash.is_none() {
            return self.targets.get(&change.name).cloned();
        }
        let commit = change.before.as_ref().or(change.after.as_ref())?;
        self.stash.iter().any(|(other, _)| other == commit).then(|| commit.clone())
    }

    /// Whether another ref keeps one of this name from being made, as `a/b` does `a`.
    pub(crate) fn is_in_the_way_of(&self, name: &str) -> bool {
        let is_under =
            |inner: &str, outer: &str| inner.strip_prefix(outer).is_some_and(|rest| rest.starts_with('/'));
        self.targets.keys().any(|other| is_under(other, name) || is_under(name, other))
    }

    /// How they have changed. `now` is `None` if the repository can no longer be read.
    pub(crate) fn changes_to(&self, now: Option<&Self>, git_dir: &Path, env: &Env) -> Vec<RefChange> {
        let git = super::on(git_dir, env);
        let none = Self::default();
        let now = now.unwrap_or(&none);
        let named =
            |name: &str, is_forward: bool| RefChange::new(git_dir.to_string_lossy(), name, is_forward);
        let mut changes = Vec::new();
        for name in self.targets.keys().chain(now.targets.keys()).collect::<BTreeSet<_>>() {
            let [before, after] = [self, now].map(|refs| refs.targets.get(name));
            let is_forward = match (before, after) {
                _ if before == after => continue,
                (Some(old), Some(new)) => {
                    // A tag that is moved has been replaced, wherever it goes.
                    is_object(old)
                        && is_object(new)
                        && !name.starts_with("refs/tags/")
                        && git.contains(new, old)
                }
                _ => before.is_none(),
            };
            changes.push(named(name, is_forward).before(before.cloned()).after(after.cloned()));
        }
        for (ours, theirs, is_dropped) in [(self, now, true), (now, self, false)] {
            for (position, (commit, message)) in ours.stash.iter().enumerate() {
                if theirs.stash.iter().all(|(other, _)| other != commit) {
                    let entry = named(STASH, false).stash(StashEntry::new(message, position as u32));
                    changes.push(if is_dropped {
                        entry.before(commit.clone())
                    } else {
                        entry.after(commit.clone())
                    });
                }
            }
        }
        changes
    }
}

fn is_object(target: &str) -> bool {
    target.bytes().all(|byte| byte.is_ascii_hexdigit())
}

fn stash(git: &Git<'_>) -> Result<Vec<(String, String)>, Error> {
    let log = git.run(&[
        "log",
        "--walk-reflogs",
        "--no-show-signature",
        "--no-patch",
        "--format=%H %gs",
        STASH,
        "--",
    ])?;
    let entries = log.lines().rev().filter_map(|line| line.split_once(' '));
    Ok(entries.map(|(commit, message)| (commit.to_owned(), message.to_owned())).collect())
}

/// Stores the objects that no ref leads to since some changes, all in one repository, since `git gc` may delete them.
pub(crate) fn keep_lost_objects(changes: &mut [RefChange], holder: &Holder, env: &Env) {
    let is_lost = |change: &RefChange| !change.is_forward && change.before.as_deref().is_some_and(is_object);
    let Some(git_dir) = changes.iter().find(|change| is_lost(change)).map(|change| change.git_dir.clone())
    else {
        return;
    };
    let git = super::on(git_dir.as_ref(), env);
    let mut wanted: String = changes
        .iter()
        .filter(|it| is_lost(it))
        .flat_map(|it| it.before.clone())
        .map(|it| it + "\n")
        .collect();
    // A worktree's own listing has no branches, so git is asked for them all.
    let Ok(reachable) = git.run(&["for-each-ref", "--format=^%(objectname)"]) else { return };
    wanted.extend(reachable.lines().flat_map(|line| [line, "\n"]));
    let arguments = ["pack-objects", "--revs", "--stdout", "--quiet"];
    let read = |output: &mut dyn io::BufRead| {
        let mut pack = Vec::new();
        io::Read::read_to_end(&mut io::Read::take(output, MAX_PACK_BYTES), &mut pack).map(|_| pack)
    };
    let Ok(pack) = git.exchange(&arguments, wanted.as_bytes(), read).and_then(|it| it.succeeded(&arguments))
    else {
        return;
    };
    let hash = coderd_workspace::hash(&pack);
    let size = pack.len() as u64;
    if size < MAX_PACK_BYTES
        && holder.has_room(size, size).unwrap_or(false)
        && holder.put(&hash, &pack).is_ok()
    {
        for change in changes.iter_mut().filter(|it| is_lost(it)) {
            change.pack = Some(hash.clone());
        }
    }
}

/// Moves some refs of one repository from `before` to `after`. Running it again does no harm.
pub(crate) fn apply(steps: &[RefChange], contents: &Contents, env: &Env) -> io::Result<()> {
    let Some(git_dir) = steps.first().map(|step| Path::new(&step.git_dir)) else { return Ok(()) };
    let git = super::on(git_dir, env);
    // Deleted objects come first, since git does not list refs that lead to none.
    for hash in steps.iter().filter_map(|step| step.pack.as_ref()).collect::<BTreeSet<_>>() {
        if let Some(pack) = contents.get(hash).map_err(io::Error::other)? {
            git.bytes(&["unpack-objects", "-q"], &pack).map_err(io::Error::other)?;
        }
    }
    let now = Refs::list(git_dir, env)
        .ok_or_else(|| io::Error::other(format!("git can't read the repository {}", git_dir.display())))?;
    let mut updates = String::new();
    let mut others = Vec::new();
    for step in steps {
        let current = now.target_of(step);
        if current == step.after {
            continue;
        }
        if current != step.before && !step.is_forward {
            return Err(io::Error::other(format!("{} changed while the undo was under way", step.path())));
        }
        match &step.after {
            _ if step.stash.is_some() || step.name == "HEAD" => others.push(step),
            Some(target) if !is_object(target) => others.push(step),
            Some(target) => updates += &format!("option no-deref\nupdate {} {target}\n", step.name),
            None => updates += &format!("option no-deref\ndelete {}\n", step.name),
        }
    }
    if !updates.is_empty() {
        git.bytes(&["update-ref", "-m", REASON, "--stdin"], updates.as_bytes()).map_err(io::Error::other)?;
    }
    // The stash is emptied of what goes, and then filled from the bottom.
    others.sort_by_key(|step| (step.after.is_some(), step.stash.as_ref().map(|entry| entry.position)));
    others.into_iter().try_for_each(|step| apply_one(&git, step)).map_err(io::Error::other)
}

fn apply_one(git: &Git<'_>, step: &RefChange) -> Result<(), Error> {
    let name = step.name.as_str();
    match (&step.stash, &step.after) {
        (Some(entry), Some(commit)) => insert_in_stash(git, commit, entry)?,
        (Some(_), None) => {
            let entries = stash(git)?;
            if let Some(position) =
                entries.iter().position(|(commit, _)| Some(commit) == step.before.as_ref())
            {
                drop_from_stash(git, position, entries.len())?;
            }
        }
        (None, Some(target)) => {
            match target.strip_prefix(SYMBOLIC) {
                Some(other) => git.run(&["symbolic-ref", "-m", REASON, "--", name, other])?,
                None => git.run(&["update-ref", "-m", REASON, "--no-deref", "--", name, target])?,
            };
        }
        // A repository can't be without its `HEAD`.
        (None, None) => {}
    }
    Ok(())
}

/// Git can only push onto the stash, so the newer entries are pushed again. Each is in it at every moment.
fn insert_in_stash(git: &Git<'_>, commit: &str, entry: &StashEntry) -> Result<(), Error> {
    let push = |commit: &str, message: &str| {
        git.run(&["update-ref", "--create-reflog", "-m", message, STASH, commit])
    };
    let entries = stash(git).unwrap_or_default();
    let position = entry.position as usize;
    push(commit, &entry.message)?;
    for (newer, message) in entries.iter().skip(position) {
        push(newer, message)?;
        drop_from_stash(git, position, entries.len() + 2)?;
    }
    Ok(())
}

fn drop_from_stash(git: &Git<'_>, position: usize, count: usize) -> Result<(), Error> {
    if count == 1 {
        return git.run(&["update-ref", "-d", STASH]).map(drop);
    }
    let entry = format!("{STASH}@{{{}}}", count - 1 - position);
    git.run(&["reflog", "delete", "--updateref", "--rewrite", &entry]).map(drop)
}
