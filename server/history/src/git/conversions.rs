//! The usual ways in which git stores other bytes than a file has. No filter is run.

use std::io::{self, Read};
use std::path::Path;

use sha2::{Digest, Sha256};

use super::index::{BlobId, blob_id};

/// Whether a blob is what git stores for a file that it checks out with Windows line endings, or keeps in LFS. Blocks.
pub(crate) fn is_stored_as(path: &Path, blob: BlobId) -> bool {
    with_bare_line_feeds(path) == Some(blob) || lfs_pointer(path).ok().flatten() == Some(blob)
}

fn with_bare_line_feeds(path: &Path) -> Option<BlobId> {
    let bytes = coderd_workspace::load(path).ok()?;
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
