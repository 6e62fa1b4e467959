//! A folder's files as they were last seen, brought up to date at a cost that follows the change.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::ops::Bound;
use std::path::{MAIN_SEPARATOR, Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, SystemTime};

use coderd_protocol::event::{Change, FileKind, FileState};
use coderd_store::{Contents, Deposit};
use coderd_workspace::{Interest, Watch};

use crate::Result;
use crate::capture::{UNSURE, identity, look, stamp};
use crate::ignores::Ignores;

/// A larger file is tracked by its size and time, and can't be brought back.
const MAX_KEPT_BYTES: u64 = 8 << 20;
/// Nor can the files that a scan meets after it has read this much.
const MAX_SCAN_BYTES: u64 = 2 << 30;
/// A folder with more than this is not tracked at all.
const MAX_PATHS: usize = 500_000;

/// How far the times of files may lag behind the clock.
const CLOCK_LAG: Duration = Duration::from_millis(20);

pub(crate) struct Tree {
    root: PathBuf,
    /// `None` if nothing is to be stored.
    contents: Option<Arc<Contents>>,
    /// By path from the root.
    seen: BTreeMap<String, (FileState, i64)>,
    /// The sum of a digest of each file, so that one file's change costs one digest.
    sum: u128,
    /// Of every file that it has seen. One that is not among them, and older than the last refresh, was moved in.
    identities: HashSet<u64>,
    refreshed_at: Option<SystemTime>,
    ignores: Ignores,
    watch: Watch,
    abandoned: Arc<AtomicBool>,
    /// Whether a scan was cut short, so that the next must look at everything.
    is_behind: bool,
    /// Whether it was seen before, so that a file that is new to it is new.
    has_baseline: bool,
    pub(crate) is_too_large: bool,
}

/// What a refresh found.
#[derive(Default)]
pub(crate) struct News {
    pub(crate) changes: Vec<Change>,
    pub(crate) ignored: Vec<String>,
    /// What has yet to be stored.
    pub(crate) deposit: Deposit,
    read: u64,
}

fn digest(path: &str, state: &FileState) -> u128 {
    let hex = coderd_workspace::hash(
        format!("{path}\0{}\0{:o}\0{}", state.kind, state.mode, state.hash).as_bytes(),
    );
    hex.get(..32)
        .filter(|_| state.kind != FileKind::Folder)
        .and_then(|half| u128::from_str_radix(half, 16).ok())
        .unwrap_or(0)
}

impl Tree {
    pub(crate) fn load(
        root: PathBuf,
        ignores: Ignores,
        contents: Option<Arc<Contents>>,
        abandoned: Arc<AtomicBool>,
    ) -> Result<Self> {
        let (mut seen, mut sum) = (BTreeMap::new(), 0u128);
        if let Some(contents) = &contents {
            contents.files(&root.to_string_lossy(), |path, state, stamp| {
                sum = sum.wrapping_add(digest(&path, &state));
                seen.insert(path, (state, stamp));
            })?;
        }
        let (watch, has_baseline) = (Watch::new(Interest::Contents), !seen.is_empty());
        Ok(Self {
            root,
            contents,
            seen,
            sum,
            identities: HashSet::new(),
            refreshed_at: None,
            ignores,
            watch,
            abandoned,
            is_behind: true,
            has_baseline,
            is_too_large: false,
        })
    }

    pub(crate) fn sum(&self) -> u128 {
        self.sum
    }

    pub(crate) fn state_of(&self, path: &str) -> Option<FileState> {
        self.seen
            .get(Path::new(path).strip_prefix(&self.root).ok()?.to_str()?)
            .map(|(state, _)| state.clone())
    }

    /// Looks at what the watch reports, or at everything if it can't say.
    pub(crate) fn refresh(&mut self) -> Result<News> {
        let (reported, mut news) = (self.watch.drain().filter(|_| !self.is_behind), News::default());
        let (is_reported, started_at) = (reported.is_some(), SystemTime::now().checked_sub(CLOCK_LAG));
        let starts = reported.unwrap_or_else(|| BTreeSet::from([self.root.clone()]));
        self.is_behind = true;
        for start in
            starts.iter().filter(|path| !path.ancestors().skip(1).any(|above| starts.contains(above)))
        {
            let Some(relative) = start.strip_prefix(&self.root).ok().and_then(Path::to_str) else {
                news.ignored.push(start.to_string_lossy().into_owned());
                continue;
            };
            // Saving a file stages a copy beside it.
            let is_ours = start
                .file_name()
                .is_some_and(|name| name == ".git" || name.as_encoded_bytes().starts_with(b".coderd-"));
            if !self.scan(relative, &mut news)? && is_reported && !is_ours {
                news.ignored.push(start.to_string_lossy().into_owned());
            }
        }
        self.ignores.freeze();
        (self.is_behind, self.has_baseline, self.refreshed_at) = (false, true, started_at);
        Ok(news)
    }

    /// Brings a path and all under it up to date. Says whether it is tracked.
    fn scan(&mut self, start: &str, news: &mut News) -> Result<bool> {
        let (mut stack, mut is_tracked) = (vec![start.to_owned()], true);
        while let Some(relative) = stack.pop().filter(|_| !self.is_too_large) {
            if self.abandoned.load(Ordering::Relaxed) {
                return Err(std::io::Error::from(std::io::ErrorKind::Interrupted).into());
            }
            let path = if relative.is_empty() { self.root.clone() } else { self.root.join(&relative) };
            let metadata = match path.symlink_metadata() {
                // What can't be examined is not known to have gone.
                Err(error) if error.kind() == std::io::ErrorKind::PermissionDenied => continue,
                metadata => metadata.ok(),
            };
            let is_dir = metadata.as_ref().is_some_and(std::fs::Metadata::is_dir);
            let is_excluded =
                !relative.is_empty() && self.ignores.excludes(&path, is_dir || metadata.is_none());
            is_tracked &= relative != start || !is_excluded;
            if !is_dir || is_excluded {
                self.below(&relative).into_iter().for_each(|gone| self.set(gone, None, !is_excluded, news));
            }
            let metadata = metadata.filter(|_| !is_excluded);
            let is_moved_in = metadata.as_ref().is_some_and(|it| {
                let is_old = || it.created().is_ok_and(|at| Some(at) < self.refreshed_at);
                !is_dir && self.identities.insert(identity(it)) && is_old()
            });
            match metadata.map(|metadata| stamp(&metadata)) {
                None => self.set(relative.clone(), None, !is_excluded || !path.exists(), news),
                Some(_) if relative.is_empty() => {}
                Some(stamp)
                    if stamp != UNSURE
                        && self.seen.get(&relative).is_some_and(|(_, known)| *known == stamp) => {}
                Some(stamp) => self.read(&relative, &path, stamp, news)?,
            }
            if let Some(change) =
                news.changes.last_mut().filter(|it| is_moved_in && Path::new(&it.path) == path)
            {
                change.moved_in = Some(true);
            }
            if is_dir && !is_excluded {
                stack.extend(self.enter(&relative, &path));
            }
            self.is_too_large = self.seen.len() > MAX_PATHS;
        }
        Ok(is_tracked)
    }

    fn read(&mut self, relative: &str, path: &Path, stamp: i64, news: &mut News) -> Result<()> {
        let found =
            look(path, if news.read < MAX_SCAN_BYTES { MAX_KEPT_BYTES } else { 0 }).unwrap_or_default();
        if let Some((state, bytes)) =
            found.as_ref().filter(|(state, _)| state.kept && self.contents.is_some())
            && self.seen.get(relative).is_none_or(|(known, _)| known.hash != state.hash)
        {
            news.read += bytes.len() as u64;
            news.deposit.add(&state.hash, bytes);
        }
        self.set(relative.to_owned(), found.map(|(state, _)| (state, stamp)), true, news);
        if let Some(contents) = self.contents.as_ref().filter(|_| news.deposit.is_full()) {
            let mut part = std::mem::take(&mut news.deposit);
            // After a crash, a later scan finds the changes again only if the old baseline is still there.
            news.deposit.files = if self.has_baseline { std::mem::take(&mut part.files) } else { Vec::new() };
            part.is_partial = true;
            contents.store(part)?;
        }
        Ok(())
    }

    /// Watches and lists a folder. Gives its entries, and those that it had and has no longer.
    fn enter(&mut self, relative: &str, path: &Path) -> BTreeSet<String> {
        self.watch.add(path);
        let Ok(entries) = path.read_dir() else { return BTreeSet::new() };
        let names: Vec<_> =
            entries.flatten().filter_map(|entry| entry.file_name().into_string().ok()).collect();
        self.ignores.enter(path, &names);
        let prefix = if relative.is_empty() { String::new() } else { format!("{relative}{MAIN_SEPARATOR}") };
        let mut children: BTreeSet<_> = names.iter().map(|name| format!("{prefix}{name}")).collect();
        let mut cursor = Bound::Included(prefix.clone());
        while let Some(rest) =
            self.seen.range((cursor, Bound::Unbounded)).next().and_then(|(key, _)| key.strip_prefix(&prefix))
        {
            // Skips all that is under a child, by going to the first key after its separator.
            let (name, skip) = rest
                .split_once(MAIN_SEPARATOR)
                .map_or((rest, None), |(name, _)| (name, char::from_u32(MAIN_SEPARATOR as u32 + 1)));
            let child = format!("{prefix}{name}");
            cursor = skip.map_or_else(
                || Bound::Excluded(child.clone()),
                |next| Bound::Included(format!("{child}{next}")),
            );
            children.insert(child);
        }
        children
    }

    fn below(&self, relative: &str) -> Vec<String> {
        let prefix = if relative.is_empty() { String::new() } else { format!("{relative}{MAIN_SEPARATOR}") };
        self.seen
            .range(prefix.clone()..)
            .map(|(key, _)| key)
            .take_while(|key| key.starts_with(&prefix))
            .cloned()
            .collect()
    }

    /// `is_news` is false for a path that has only come to be ignored.
    fn set(&mut self, relative: String, now: Option<(FileState, i64)>, is_news: bool, news: &mut News) {
        let old = match now.clone() {
            Some(now) => self.seen.insert(relative.clone(), now),
            None => self.seen.remove(&relative),
        };
        if old == now {
            return;
        }
        let (before, after) = (old.map(|(state, _)| state), now.as_ref().map(|(state, _)| state.clone()));
        let digest_of =
            |state: &Option<FileState>| state.as_ref().map_or(0, |state| digest(&relative, state));
        if before != after {
            self.sum = self.sum.wrapping_sub(digest_of(&before)).wrapping_add(digest_of(&after));
            news.changes.extend((is_news && self.has_baseline).then(|| {
                Change::new(self.root.join(&relative).to_string_lossy()).before(before).after(after)
            }));
        }
        news.deposit.files.push((self.root.to_string_lossy().into_owned(), relative, now));
    }
}
