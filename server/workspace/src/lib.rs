//! Files as the agent sees them: where a path really leads, and edits that change only the intended bytes.
//!
//! Never saves a lossy decode, and never overwrites contents other than those that the caller has seen.
//! Every function here blocks.

mod edit;
mod file_system;
pub mod git;
pub mod look_alikes;
mod parallel;
pub mod patch;
mod paths;
mod pin;
mod reads;
mod rebuilt;
mod restore;
mod save;
mod stated;
mod walk;
mod watch;
pub mod worktree;
mod writes;

use std::io::{self, Read};
use std::path::Path;
use std::time::Duration;

pub use coderd_encoding::{Format, Text, hex, lines, sha256_hex as hash};
pub use edit::{EditError, Edited, replace, rewrite};
pub use file_system::has_reliable_times;
pub use parallel::in_parallel;
pub use paths::{MAX_PATH_BYTES, find_root, resolve};
pub use pin::{Pinned, open, pin};
pub use reads::Reads;
pub use rebuilt::{is_installed, is_rebuilt};
pub use restore::{Source, flush, restore};
pub use save::{Replacement, SaveError, is_staged, recover, rename, replace_entry, save};
pub use stated::Statements;
pub use walk::walker;
pub use watch::{Interest, Watch};
pub use writes::Writes;

/// The largest file that is read whole.
pub const MAX_FILE_BYTES: u64 = 32 << 20;

/// Reads a regular file of at most [`MAX_FILE_BYTES`]. A pipe or device would block or never end. The path must have its
/// links resolved.
pub fn load(path: &Path) -> io::Result<Vec<u8>> {
    read(&pin::pin(path, false)?.path)
}

/// The name of each entry of a folder, and whether it leads to a folder. The path must have its links resolved.
pub fn list(folder: &Path) -> io::Result<Vec<(std::ffi::OsString, bool)>> {
    let pinned = pin::pin(&folder.join("entry"), false)?;
    let entries = pinned.path.with_file_name("").read_dir()?;
    entries.map(|entry| entry.map(|entry| (entry.file_name(), entry.path().is_dir()))).collect()
}

fn read(path: &Path) -> io::Result<Vec<u8>> {
    let metadata = std::fs::symlink_metadata(path)?;
    if metadata.is_dir() {
        return Err(io::Error::new(io::ErrorKind::IsADirectory, "it is a folder"));
    } else if !metadata.is_file() {
        return Err(io::Error::new(io::ErrorKind::Unsupported, "it is not a regular file"));
    }
    let mut bytes = Vec::new();
    if metadata.len() <= MAX_FILE_BYTES {
        pin::options().read(true).open(path)?.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)?;
    }
    if metadata.len().max(bytes.len() as u64) > MAX_FILE_BYTES {
        let message = format!("it is over the limit of {} MiB", MAX_FILE_BYTES >> 20);
        return Err(io::Error::new(io::ErrorKind::FileTooLarge, message));
    }
    Ok(bytes)
}

/// Whether a file that was written at one time could be given the same time if it is written at another. Both are in
/// nanoseconds since 1970.
pub fn is_same_tick(written: i64, later: i64) -> bool {
    let has_coarse_clock = written % 10_000_000 == 0;
    let tick = if has_coarse_clock { Duration::from_secs(2) } else { Duration::from_millis(20) };
    later.saturating_sub(written) < tick.as_nanos() as i64
}

/// A unified diff of one file. `old` is `None` if the file is new.
pub fn diff(name: &str, old: Option<&str>, new: &str) -> String {
    let before = if old.is_some() { format!("a/{name}") } else { "/dev/null".to_owned() };
    let diff =
        similar::TextDiff::configure().timeout(Duration::from_secs(2)).diff_lines(old.unwrap_or(""), new);
    diff.unified_diff().header(&before, &format!("b/{name}")).to_string()
}
