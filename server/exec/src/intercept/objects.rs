//! The objects that git stores, and keeping a copy of a hidden file's notice out of them.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::Path;

use flate2::read::ZlibDecoder;

use super::Intent;
use crate::sandbox::has_notice;
use crate::{GitCall, Relocation};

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
/// its real one. So does Git LFS, which does not compress it. `pid` is the process that has asked.
pub(super) fn stores_notice(intent: &Intent, pid: u32) -> bool {
    let (Intent::Link { from, to } | Intent::Rename { from, to, .. }) = intent else { return false };
    let is_gits = from.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"tmp_obj_"));
    let is_large = from.parent().is_some_and(|folder| folder.ends_with("lfs/tmp"));
    if !(is_gits || is_large) || !is_in_repository(to) || !is_object(to) || !from.is_file() {
        return false;
    }
    let Ok(file) = File::open(from) else { return false };
    if is_large {
        return has_notice(file);
    }
    let mut object = BufReader::new(ZlibDecoder::new(file));
    let is_blob = object.fill_buf().is_ok_and(|start| start.starts_with(b"blob "));
    // The contents follow a header.
    is_blob && object.skip_until(0).is_ok() && has_notice(object) && !is_fetching(pid)
}

/// What comes from another repository has been committed already.
fn is_fetching(pid: u32) -> bool {
    GitCall::of(pid).is_some_and(|call| call.words().is(&["unpack-objects"]))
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
