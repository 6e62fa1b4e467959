//! Reading and naming the files that the scans look at.

use std::path::{Path, PathBuf};

use coderd_workspace::{Text, load, resolve};

const MAX_FILE_BYTES: u64 = 1 << 20;

/// What tools fill, with test keys among much else. They are known by name alone, since a command could
/// forge any marker.
pub(crate) const BULK: &[&str] =
    &["node_modules", "target", ".venv", "venv", "site-packages", "__pycache__", ".tox"];

/// A small file's text. Blocks.
pub(crate) fn text_of(path: &Path) -> Option<String> {
    path.metadata().ok().filter(|metadata| metadata.is_file() && metadata.len() <= MAX_FILE_BYTES)?;
    text_in(&load(&resolve(path).ok()?).ok()?)
}

/// The same, for a file's contents.
pub(crate) fn text_in(contents: &[u8]) -> Option<String> {
    if contents.len() as u64 > MAX_FILE_BYTES {
        return None;
    }
    Some(Text::decode(contents)?.content)
}

/// Whether a file has in it what commands find in a hidden one. Blocks.
pub(crate) fn is_copied_notice(path: &Path) -> bool {
    text_of(path).is_some_and(|text| coderd_exec::has_notice(text.as_bytes()))
}

/// An absolute pattern as the path that it starts with, and the rest.
pub(crate) fn split_pattern(pattern: &str) -> (PathBuf, String) {
    let unescaped = |part: &str| {
        ["[", "]", "*", "?"].iter().fold(part.to_owned(), |part, it| part.replace(&format!("[{it}]"), it))
    };
    let is_fixed = |part: &&str| glob::Pattern::escape(&unescaped(part)) == *part;
    let fixed: Vec<_> = pattern.split('/').take_while(is_fixed).collect();
    let rest: String = pattern.split('/').skip(fixed.len()).flat_map(|part| ["/", part]).collect();
    (Path::new("/").join(unescaped(&fixed.join("/"))), rest)
}
