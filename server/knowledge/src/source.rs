//! Listing and reading the files that are indexed.

use std::collections::BTreeMap;
use std::fs::Metadata;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::UNIX_EPOCH;

use coderd_policy::Policy;
use coderd_workspace::{Text, in_parallel};
use parking_lot::RwLock;

use crate::chunks::chunks;
use crate::index_store::IndexedFile;
use crate::{SessionKnowledge, fingerprint};

pub(crate) const MAX_FILES: usize = 200_000;
/// How many paths are shared out among threads at a time.
const STAMPED_AT_ONCE: usize = 8192;
/// A larger file of the workspace is taken to be data.
const MAX_CODE_BYTES: u64 = 1 << 20;
/// A file of the workspace whose lines are longer than this on average is taken to be generated.
const MAX_MEAN_LINE: usize = 1000;
const LOCK_FILES: [&str; 4] = [".lock", "-lock.json", "-lock.yaml", "go.sum"];

/// A folder of the workspace, or something that the user has added.
#[derive(Clone)]
pub(crate) struct Source {
    pub(crate) path: String,
    pub(crate) is_document: bool,
}

/// A file's path from its source, its stamp and its size.
pub(crate) type Listed = (String, i64, u64);

impl Source {
    /// Its files, up to the limit. Blocks.
    pub(crate) fn list(&self, policy: Arc<Policy>) -> Vec<Listed> {
        let root = Path::new(&self.path);
        if is_left_out(&policy, root, root.is_dir()) {
            return Vec::new();
        }
        // Files are judged later, on several threads.
        let walkers_policy = policy.clone();
        let is_closed = move |path: &Path, is_dir: bool| is_dir && is_left_out(&walkers_policy, path, true);
        let entries = coderd_workspace::walker(root, is_closed).build().flatten();
        let mut paths = entries.map(|entry| entry.into_path());
        let drives = Drives::default();
        let mut files = Vec::new();
        while files.len() < MAX_FILES {
            let batch: Vec<_> = paths.by_ref().take(STAMPED_AT_ONCE).collect();
            if batch.is_empty() {
                break;
            }
            files
                .extend(in_parallel(&batch, |path| self.stamp(path, &policy, &drives)).into_iter().flatten());
        }
        files.truncate(MAX_FILES);
        files
    }

    /// `None` for what is not a file to index. Where a file's times can't be relied on, the stamp covers its contents too. Blocks.
    fn stamp(&self, path: &Path, policy: &Policy, drives: &Drives) -> Option<Listed> {
        if is_left_out(policy, path, false) {
            return None;
        }
        let metadata = path.symlink_metadata().ok()?;
        if !metadata.is_file() || (!self.is_document && metadata.len() > MAX_CODE_BYTES) {
            return None;
        }
        let mut stamp = fingerprint(
            format!("{} {:?} {}", metadata.len(), changed_at(&metadata), self.is_document).as_bytes(),
        );
        if !drives.has_reliable_times(path, &metadata) {
            stamp ^= fingerprint(&coderd_workspace::load(path).unwrap_or_default());
        }
        Some((path.strip_prefix(&self.path).ok()?.to_str()?.to_owned(), stamp, metadata.len()))
    }

    /// The file, and what the user should hear of it. One that can't be read is filed with no passages. Blocks.
    pub(crate) fn read(
        &self,
        (path, stamp, _): Listed,
        session_knowledge: &SessionKnowledge,
    ) -> (IndexedFile, Option<String>) {
        let whole: PathBuf = Path::new(&self.path).join(&path).components().collect();
        // Under a stamp that matches no other, it is read again by the next search.
        let stamp = if could_change_unseen(&whole) { !stamp } else { stamp };
        let text = coderd_workspace::load(&whole).map_err(|error| error.to_string()).and_then(|bytes| {
            if coderd_convert::is_pdf(&bytes)
                || whole.extension().is_some_and(|it| it.eq_ignore_ascii_case("pdf"))
            {
                let convert = || {
                    tokio::runtime::Handle::current()
                        .block_on(session_knowledge.knowledge.converter.pdf(&bytes))
                };
                return if self.is_document { convert() } else { Ok(String::new()) };
            }
            let text = Text::decode(&bytes).ok_or("it is neither text nor a PDF")?;
            let is_wanted = self.is_document
                || bytes.len() <= MAX_MEAN_LINE * coderd_workspace::lines(&text.content).count();
            Ok(if is_wanted { text.format.show(&text.content).into_owned() } else { String::new() })
        });
        let warning = match &text {
            Err(why) if self.is_document => Some(format!("{} was left out: {why}", whole.display())),
            _ => None,
        };
        (
            IndexedFile {
                path,
                stamp: Some(stamp),
                chunks: chunks(&whole, &session_knowledge.masker.mask(&text.unwrap_or_default())),
            },
            warning,
        )
    }
}

/// Whether times can be relied on, for each drive that a listing has met.
#[derive(Default)]
struct Drives(RwLock<BTreeMap<u64, bool>>);

impl Drives {
    /// Blocks.
    fn has_reliable_times(&self, path: &Path, _metadata: &Metadata) -> bool {
        let drive: u64 = std::cfg_select! {
            unix => { std::os::unix::fs::MetadataExt::dev(_metadata) }
            _ => { 0 }
        };
        if let Some(known) = self.0.read().get(&drive) {
            return *known;
        }
        *self.0.write().entry(drive).or_insert_with(|| coderd_workspace::has_reliable_times(path))
    }
}

/// When a file last changed, in seconds since 1970 and nanoseconds.
fn changed_at(metadata: &Metadata) -> (i64, i64) {
    std::cfg_select! {
        unix => {
            use std::os::unix::fs::MetadataExt;
            (metadata.ctime(), metadata.ctime_nsec())
        }
        _ => {
            let since = metadata.modified().ok().and_then(|time| time.duration_since(UNIX_EPOCH).ok());
            since.map_or((0, 0), |since| (since.as_secs() as i64, since.subsec_nanos().into()))
        }
    }
}

/// Whether a file could be written from now on and keep its stamp. That takes a write within the same tick of the clock, or
/// one through a memory map, which holds the file open. Only Linux tells cheaply who has a file open. Blocks.
fn could_change_unseen(path: &Path) -> bool {
    let Ok(metadata) = path.symlink_metadata() else { return false };
    let (seconds, nanoseconds) = changed_at(&metadata);
    let written = seconds.saturating_mul(1_000_000_000).saturating_add(nanoseconds);
    let now = UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as i64;
    // A file from a machine whose clock is ahead would otherwise be read by every search.
    (coderd_workspace::is_same_tick(written, now) && coderd_workspace::is_same_tick(now, written))
        || (cfg!(target_os = "linux") && coderd_exec::os::is_open(path, true) == Some(true))
}

fn is_left_out(policy: &Policy, path: &Path, is_dir: bool) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let is_unwanted =
        coderd_policy::is_credential_name(&name) || LOCK_FILES.iter().any(|it| name.ends_with(it));
    (is_unwanted && !is_dir) || policy.hides(path, is_dir) || policy.asks_to_read(path)
}
