//! Committed files that are named like credentials, but are part of the project: keys, which are for its tests, and settings with no
//! secret in them. Such a file is open to a session until somebody else puts a secret in it. Everything here blocks.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use coderd_config::{Masker, secrets_in};
use coderd_workspace::{hash, load};

use crate::baseline::Baseline;
use crate::files::{text_in, text_of};
use crate::quick_scan::{is_credential, is_key};
use crate::tracked::Repository;

/// Between them these fit every name of a credential file.
#[rustfmt::skip]
const CANDIDATES: &[&str] = &[
    "*.key", "*.pem", "*.p12", "*.pfx", "*.jks", "*.keystore", "*.ppk", "*id_*sa", "*id_ed25519", "*.env*", "*.tfvars*",
    "*secrets.*", "*credentials.json",
];
const MAX_FIXTURES: usize = 1000;

/// Notes the fixtures that a workspace has now, unless that has been done.
pub(crate) fn learn(baseline: &mut Baseline, repository: &Repository) {
    if baseline.fixtures.is_some() {
        return;
    }
    let workspace = &repository.workspace;
    let mut candidates = Vec::new();
    if workspace.join(".git").exists() {
        let names = repository.git().names(&[&["ls-files", "-z", "--"], CANDIDATES].concat());
        let paths = names.unwrap_or_default().into_iter().map(|name| workspace.join(name));
        let is_fixture = |path: &PathBuf| is_credential(path) && (is_key(path) || !may_have_secret(path));
        candidates.extend(paths.filter(is_fixture).take(MAX_FIXTURES));
    }
    let committed = repository.committed(&candidates);
    baseline.seen_in_fixtures.extend(committed.iter().flat_map(|path| secret_hashes(path)));
    let names = committed.iter().filter_map(|path| Some(path.strip_prefix(workspace).ok()?.to_owned()));
    baseline.fixtures = Some(names.collect());
}

/// Those that have no secret in them but what the session has seen or written itself, or can get from git.
pub(crate) fn still_open(baseline: &Baseline, repository: &Repository) -> BTreeSet<PathBuf> {
    let paths = baseline.fixtures.iter().flatten().map(|name| repository.workspace.join(name));
    let is_seen =
        |path: &PathBuf| secret_hashes(path).iter().all(|it| baseline.seen_in_fixtures.contains(it));
    let (open, changed): (Vec<PathBuf>, Vec<PathBuf>) = paths.partition(is_seen);
    open.into_iter().chain(repository.committed(&changed)).collect()
}

/// The hash of each secret in a credential file, or else of the whole file.
fn secret_hashes(path: &Path) -> Vec<String> {
    if path.is_symlink() {
        return Vec::new();
    }
    load(path).map(|contents| secret_hashes_in(path, &contents)).unwrap_or_default()
}

/// The same, for some contents of that file.
pub(crate) fn secret_hashes_in(path: &Path, contents: &[u8]) -> Vec<String> {
    match text_in(contents).and_then(|text| secret_settings(path, &text)) {
        Some(values) => values.iter().map(|value| hash(value.as_bytes())).collect(),
        None => vec![hash(contents)],
    }
}

/// Those of them that a call has written. Somebody may add a value while a command runs, so only the values in its text count.
pub(crate) fn written_by(command: Option<&str>, path: &Path) -> Vec<String> {
    let Some(command) = command.filter(|_| !is_key(path)) else { return secret_hashes(path) };
    let values = text_of(path).and_then(|text| secret_settings(path, &text)).unwrap_or_default();
    values.iter().filter(|value| command.contains(*value)).map(|value| hash(value.as_bytes())).collect()
}

/// Whether a credential file is anything but settings with no secret among them.
pub fn may_have_secret(path: &Path) -> bool {
    text_of(path).and_then(|text| secret_settings(path, &text)).is_none_or(|values| !values.is_empty())
}

/// The secret values of a file of settings. It is `None` for a key, and for any other file with a secret that is no setting's value.
fn secret_settings(path: &Path, text: &str) -> Option<Vec<String>> {
    if is_key(path) {
        return None;
    }
    let masker = Masker::new(secrets_in(text));
    (masker.mask(text) == masker.mask_known(text)).then(|| masker.values().to_vec())
}
