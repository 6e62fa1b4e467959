//! The ways in which git stores other bytes than a file has.

use std::collections::HashSet;
use std::io::BufRead;
use std::path::Path;

use super::Repository;
use super::index::{BlobId, blob_id};

/// The attributes of a file that git stores as it is, but for its line endings.
const PLAIN: &str = "!filter !ident !working-tree-encoding";

/// The tracked files that a filter, `ident` or an encoding makes differ from their blobs, perhaps at the same size. Blocks.
pub(crate) fn converted_files(repository: &Repository) -> Option<HashSet<String>> {
    let git = super::on(&repository.git_dir, &repository.env).with("GIT_WORK_TREE", &repository.work_tree);
    let excluded = format!(":(exclude,attr:{PLAIN})");
    let arguments = ["-C", repository.work_tree.to_str()?, "ls-files", "-z", "--", ".", &excluded];
    Some(git.names(&arguments).ok()?.into_iter().collect())
}

/// The tracked files whose blobs have another size than they had when git last looked, as with Windows line endings. Blocks.
pub(super) fn resized_files(repository: &Repository) -> Option<HashSet<String>> {
    let files: Vec<_> = repository.index()?.files().collect();
    let blobs: String = files.iter().map(|file| format!("{}\n", file.blob)).collect();
    let read = |output: &mut dyn BufRead| output.lines().map(|line| Ok(line?.parse().ok())).collect();
    let git = super::on(&repository.git_dir, &repository.env);
    let question = ["cat-file", "--batch-check=%(objectsize)", "--buffer"];
    let sizes: Vec<Option<u64>> =
        git.exchange(&question, blobs.as_bytes(), read).ok()?.succeeded(&question).ok()?;
    let resized = files.into_iter().zip(sizes).filter(|(file, size)| *size != Some(file.size));
    Some(resized.map(|(file, _)| file.name.to_owned()).collect())
}

/// Whether git's settings have it convert line endings although no attribute says so. Blocks.
pub(super) fn converts_by_setting(repository: &Repository) -> bool {
    let git = super::on(&repository.git_dir, &repository.env);
    git.run(&["config", "core.autocrlf"]).is_ok_and(|value| value != "false")
}

/// The blob that git stores for a file that it has checked out with Windows line endings. Blocks.
pub(crate) fn with_bare_line_feeds(path: &Path) -> Option<BlobId> {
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
