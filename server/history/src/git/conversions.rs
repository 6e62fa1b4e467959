//! The ways in which git stores other bytes than a file has.

use std::io::{self, Read};
use std::path::Path;

use sha2::{Digest, Sha256};

use super::index::{BlobId, blob_id};
use super::{Env, Repository};

/// Few enough names for one command line on any system.
const NAMES_AT_ONCE: usize = 100;

/// The name of the blob that git would make of each file, in hexadecimal. This runs the repository's filters. There is no name
/// for a file whose filter fails or may not be run, nor for the others in its batch. Blocks.
pub(crate) fn as_git_would_store(repository: &Repository, paths: &[&Path], env: &Env) -> Vec<Option<String>> {
    let git = super::on(&repository.work_tree, env).with("GIT_DIR", &repository.git_dir);
    let mut blobs = Vec::new();
    for batch in paths.chunks(NAMES_AT_ONCE) {
        let names: Vec<_> = batch.iter().map(|path| repository.name_of(path).unwrap_or_default()).collect();
        let arguments: Vec<_> =
            ["hash-object", "--"].into_iter().chain(names.iter().map(String::as_str)).collect();
        let output = git.run(&arguments).unwrap_or_default();
        let mut lines = output.lines().map(str::to_owned);
        blobs.extend(batch.iter().map(|_| lines.next()));
    }
    blobs
}

/// Whether a blob is what git stores for a file that it checks out with Windows line endings, or keeps in LFS. No
/// filter is run. Blocks.
pub(crate) fn is_stored_as(path: &Path, blob: BlobId) -> bool {
    with_bare_line_feeds(path) == Some(blob) || lfs_pointer(path).ok().flatten() == Some(blob)
}

fn with_bare_line_feeds(path: &Path) -> Option<BlobId> {
    let bytes = coderd_workspace::load(path).ok()?;
    // With some of each, the same blob and size could stand for other bytes.
    if bytes
        .split_inclusive(|byte| *byte == b'\n')
        .any(|line| line.ends_with(b"\n") && !line.ends_with(b"\r\n"))
    {
        return None;
    }
    let is_kept = |(nth, byte): &(usize, &u8)| **byte != b'\r' || bytes.get(nth + 1) != Some(&b'\n');
    blob_id(&bytes.iter().enumerate().filter(is_kept).map(|(_, byte)| *byte).collect::<Vec<u8>>())
}

fn lfs_pointer(path: &Path) -> io::Result<Option<BlobId>> {
    let file = coderd_workspace::open(path)?;
    let size = file.metadata()?.len();
    let mut contents = file.take(size);
    let mut digest = Sha256::new();
    let mut piece = vec![0; 64 << 10];
    while let length @ 1.. = contents.read(&mut piece)? {
        digest.update(&piece[..length]);
    }
    let oid = coderd_workspace::hex(&digest.finalize());
    let pointer = format!("version https://git-lfs.github.com/spec/v1\noid sha256:{oid}\nsize {size}\n");
    Ok(blob_id(pointer.as_bytes()))
}
