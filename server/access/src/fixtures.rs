//! Committed files that are named like credentials, but are part of the project: keys, which are for its tests, and settings with no
//! secret in them. Such a file is open to a session until somebody else puts a secret in it. Everything here blocks.

mod edition;
mod record;
mod watch;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use coderd_workspace::git::commits::{Committed, files_at};
use coderd_workspace::{Reads, hash, load};

pub use self::edition::may_bring_secret;
use self::edition::{Edition, may_have_secret};
use self::record::Record;
pub(crate) use self::watch::FixtureWatch;
use crate::files::{text_in, text_of};
use crate::quick_scan::{is_credential, is_key};
use crate::tracked::Repository;

/// The commits whose values git puts in a file. In a conflict it has those of two.
const SIDES: &[&str] = &["HEAD", "MERGE_HEAD", "REBASE_HEAD", "CHERRY_PICK_HEAD"];
const MAX_FIXTURES: usize = 1000;
const MAX_COMMITTED_BYTES: u64 = 16 << 20;

/// Tells the secrets in a workspace's fixtures that are the user's from those that are not.
#[derive(Clone)]
pub(crate) struct Fixtures {
    pub(crate) repository: Repository,
    /// The file that holds the project's [`Record`].
    pub(crate) record: PathBuf,
}

/// A file to be judged, and the fixture whose contents it has or is about to give. Mostly they are the same.
#[derive(Clone, Copy)]
struct Candidate<'p> {
    path: &'p Path,
    fixture: &'p Path,
}

/// One with secrets that no agent is known to have written.
struct Doubt<'p> {
    candidate: Candidate<'p>,
    bytes: Vec<u8>,
    /// Their hashes.
    unknown: BTreeSet<String>,
}

impl Fixtures {
    /// The names of those that the latest commit has, or that an agent has written. Some may have a secret of the user's by now.
    pub(crate) fn learn(&self) -> BTreeSet<PathBuf> {
        let workspace = &self.repository.workspace;
        if !workspace.join(".git").exists() {
            return BTreeSet::new();
        }
        let git = self.repository.git();
        let tracked = git.names(&["ls-files", "-z"]).unwrap_or_default();
        let names = tracked.into_iter().filter(|name| is_credential(name.as_ref())).take(MAX_FIXTURES);
        let mut record = Record::read(&self.record);
        let is_recorded =
            |name: &String| read(&workspace.join(name)).is_some_and(|it| record.has(name, &hash(&it)));
        let (mut fixtures, unknown): (Vec<_>, Vec<_>) = names.partition(is_recorded);
        for (name, committed) in files_at(&git, "HEAD", &unknown, MAX_COMMITTED_BYTES).unwrap_or_default() {
            let path = workspace.join(&name);
            let is_fixture = match committed {
                Committed::Blob { bytes, .. } if let Ok(target) = path.read_link() => {
                    target.as_os_str().as_encoded_bytes() == bytes
                        && (is_key(&path) || !may_have_secret(&path, text_of(&path)))
                }
                Committed::Blob { bytes, .. } => {
                    let edition = Edition::of(&path, &bytes);
                    let is_fixture = is_key(&path)
                        || record.has(&name, &edition.whole)
                        || !may_have_secret(&path, text_in(&bytes));
                    if is_fixture {
                        record.add(&name, edition.hashes());
                    }
                    is_fixture
                }
                // Such as a key that LFS stores.
                Committed::Other => is_key(&path) && !path.is_symlink(),
            };
            fixtures.extend(is_fixture.then_some(name));
        }
        record.save();
        fixtures.into_iter().map(PathBuf::from).collect()
    }

    /// Those of some fixtures that have no secret of the user's in them.
    pub(crate) fn still_open(&self, paths: &[PathBuf]) -> BTreeSet<PathBuf> {
        let candidates: Vec<_> = paths.iter().map(|path| Candidate { path, fixture: path }).collect();
        let closed = self.with_users_secrets(&candidates);
        paths.iter().filter(|path| !closed.contains(path.as_path())).cloned().collect()
    }

    /// Hears of fixtures that have changed during a call. Somebody else may have saved one too, so of a command's changes only the
    /// values in its text count, unless `could_read_all` says that nothing was hidden from it.
    pub(crate) fn note_changed(&self, paths: &[&Path], command: &str, could_read_all: bool) {
        let mut record = Record::read(&self.record);
        for path in paths {
            let Some(bytes) = read(path) else { continue };
            let edition = Edition::of(path, &bytes);
            if could_read_all || coderd_tools::saved_by_tools(path).contains(&bytes) {
                record.add(&self.name_of(path), edition.hashes());
            } else {
                record.add(&self.name_of(path), edition.spelled_out_in(command));
            }
        }
        record.save();
    }

    /// Those with a secret that no agent has written, and that none can get from git.
    fn with_users_secrets<'p>(&self, candidates: &[Candidate<'p>]) -> BTreeSet<&'p Path> {
        let mut record = Record::read(&self.record);
        let mut doubts = Vec::new();
        for &Candidate { path, fixture } in candidates {
            let Some(bytes) = read(path) else { continue };
            let name = self.name_of(fixture);
            let edition = Edition::of(fixture, &bytes);
            if record.has(&name, &edition.whole) {
                continue;
            }
            if coderd_exec::is_commands_own(path) {
                // A command may be writing it still, and is then judged again.
                if read(path).as_ref() == Some(&bytes) {
                    record.add(&name, edition.hashes());
                }
                continue;
            }
            let mut unknown = record.unknown(&name, edition.secret_hashes());
            for saved in coderd_tools::saved_by_tools(fixture) {
                unknown = &unknown - &Edition::of(fixture, &saved).secret_hashes();
            }
            if !unknown.is_empty() {
                doubts.push(Doubt { candidate: Candidate { path, fixture }, bytes, unknown });
            }
        }
        record.save();
        self.clear_by_git(&mut doubts);
        doubts.iter().map(|it| it.candidate.path).collect()
    }

    /// Takes out those whose secrets are committed.
    fn clear_by_git(&self, doubts: &mut Vec<Doubt<'_>>) {
        for side in SIDES {
            let names: Vec<String> = doubts.iter().map(|it| self.name_of(it.candidate.fixture)).collect();
            let files =
                files_at(&self.repository.git(), side, &names, MAX_COMMITTED_BYTES).unwrap_or_default();
            for (doubt, name) in doubts.iter_mut().zip(names) {
                if let Some(Committed::Blob { bytes, .. }) = files.get(&name) {
                    doubt.unknown =
                        &doubt.unknown - &Edition::of(doubt.candidate.fixture, bytes).secret_hashes();
                }
            }
            doubts.retain(|it| !it.unknown.is_empty());
        }
        doubts.retain(|it| !self.repository.has_committed(it.candidate.fixture, &it.bytes));
    }

    /// A path as git names it.
    fn name_of(&self, path: &Path) -> String {
        let name = path.strip_prefix(&self.repository.workspace).unwrap_or(path);
        name.to_string_lossy().replace(std::path::MAIN_SEPARATOR, "/")
    }
}

/// A file's contents, which are `None` for a link. No sandbox takes this for a command's read.
fn read(path: &Path) -> Option<Vec<u8>> {
    if path.is_symlink() {
        return None;
    }
    Reads::excuse_anywhere(path, || load(path).ok())
}
