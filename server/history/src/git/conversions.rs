//! The ways in which git stores other bytes than a file has.

use std::collections::HashSet;
use std::io::{self, Read};
use std::path::Path;

use sha2::{Digest, Sha256};

use super::Repository;
use super::index::{BlobId, blob_id};

/// Few enough names for one command line on any system.
const NAMES_AT_ONCE: usize = 100;
/// The attributes of a file that git stores as it is, but for its line endings.
const PLAIN: &str = "!filter !ident !working-tree-encoding";

/// The tracked files that a filter, `ident` or an encoding makes differ from their blobs, perhaps at the same size. Blocks.
pub(crate) fn converted_files(repository: &Repository) -> Option<HashSet<String>> {
    files_without(repository, &[PLAIN])
}

/// The same, less those in LFS. Blocks.
pub(super) fn filtered_files(repository: &Repository) -> Option<HashSet<String>> {
    files_without(repository, &[PLAIN, "filter=lfs"])
}

/// The tracked files that fit none of some lists of attributes.
fn files_without(repository: &Repository, attributes: &[&str]) -> Option<HashSet<String>> {
    let git = super::on(&repository.git_dir, &repository.env).with("GIT_WORK_TREE", &repository.work_tree);
    let excluded: Vec<_> = attributes.iter().map(|it| format!(":(exclude,attr:{it})")).collect();
    let mut arguments = vec!["-C", repository.work_tree.to_str()?, "ls-files", "-z", "--", "."];
    arguments.extend(excluded.iter().map(String::as_str));
    Some(git.names(&arguments).ok()?.into_iter().collect())
}

/// The name of the blob that git would make of each file, in hexadecimal. This runs the repository's filters. There is no name
/// for a file whose filter fails or may not be run, nor for the others in its batch. Blocks.
pub(crate) fn as_git_would_store(repository: &Repository, paths: &[&Path]) -> Vec<Option<String>> {
    let git = super::on(&repository.work_tree, &repository.env).with("GIT_DIR", &repository.git_dir);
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
