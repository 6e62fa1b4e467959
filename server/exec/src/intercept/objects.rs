//! The objects that git stores, and keeping a copy of a hidden file's notice out of them.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use flate2::read::ZlibDecoder;

use super::Intent;
use crate::Relocation;
use crate::sandbox::has_notice;

/// How much of an object is searched.
const MAX_BYTES: u64 = 16 << 20;

/// Whether a path is in a git folder, as commands see it.
pub(super) fn is_in_repository(path: &Path) -> bool {
    path.iter().any(|name| name == ".git") || path.starts_with(Relocation::REPOSITORY)
}

/// For a path in a git folder, whether it is among the objects.
pub(super) fn is_object(path: &Path) -> bool {
    let folders: Vec<_> = path.iter().rev().take_while(|name| *name != ".git").skip(1).collect();
    let has = |name: &str| folders.iter().any(|it| *it == name);
    has("objects") && !has("refs")
}

/// Whether a change would store a file that has the notice in it. Git writes each object under a temporary name, and then gives it
/// its real one. `pid` is the process that has asked.
pub(super) fn stores_notice(intent: &Intent, pid: u32) -> bool {
    let (Intent::Link { from, .. } | Intent::Rename { from, .. }) = intent else { return false };
    let is_temporary = from.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"tmp_obj_"));
    is_temporary
        && is_in_repository(from)
        && blob_at(from).is_some_and(|contents| has_notice(&contents))
        && !is_fetching(pid)
}

/// The start of a file's contents, if that is what an object holds.
fn blob_at(path: &Path) -> Option<Vec<u8>> {
    if !path.is_file() {
        return None;
    }
    let mut object = Vec::new();
    ZlibDecoder::new(File::open(path).ok()?).take(MAX_BYTES).read_to_end(&mut object).ok()?;
    let header_end = object.iter().position(|byte| *byte == 0)?;
    object.starts_with(b"blob ").then(|| object.split_off(header_end + 1))
}

/// What comes from another repository has been committed already.
fn is_fetching(pid: u32) -> bool {
    let words = std::fs::read(format!("/proc/{pid}/cmdline")).unwrap_or_default();
    words.split(|byte| *byte == 0).any(|word| word == b"unpack-objects")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_object_is_known_whatever_the_folders_above_its_repository_are_called() {
        let paths = ["/refs/.git/objects/ab/cd", "/objects/.git/index", "/w/.git/refs/heads/objects/a"];
        assert_eq!(paths.map(|path| is_object(path.as_ref())), [true, false, false]);
    }
}
