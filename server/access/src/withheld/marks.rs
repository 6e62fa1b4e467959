//! Knowing a file by its contents, after an editor or a move has made a new file of it. Everything here blocks.

use std::collections::BTreeSet;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::Path;

use serde::{Deserialize, Serialize};

/// How much of a file's end is marked, since that is where a command most likely wrote last.
const MARKED_BYTES: u64 = 8 << 10;
/// How much of another file's end is searched for those marks.
const SEARCHED_BYTES: u64 = 1 << 20;
/// Shorter lines are the same in many files.
const MIN_LINE_BYTES: usize = 8;

/// The hashes of a file's last lines.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Marks(BTreeSet<String>);

impl Marks {
    /// The few by which a file is to be known. One that has no line to mark is known by its whole end.
    pub(super) fn of(path: &Path) -> Self {
        let end = end_of(path, MARKED_BYTES).unwrap_or_default();
        // The first line may be cut.
        let cut = usize::from(end.len() as u64 == MARKED_BYTES);
        let mut marks: BTreeSet<String> = lines(&end).skip(cut).map(mark).collect();
        if marks.is_empty() && !end.is_empty() {
            marks.insert(mark(&end));
        }
        Self(marks)
    }

    /// Those of a file that may have been made from such a one.
    pub(super) fn found_in(path: &Path) -> Self {
        let end = end_of(path, SEARCHED_BYTES).unwrap_or_default();
        let whole_end = &end[end.len().saturating_sub(MARKED_BYTES as usize)..];
        Self(lines(&end).chain([whole_end]).map(mark).collect())
    }

    pub(super) fn are_all_in(&self, found: &Self) -> bool {
        !self.0.is_empty() && self.0.is_subset(&found.0)
    }

    pub(super) fn are_half_in(&self, found: &Self) -> bool {
        !self.0.is_empty() && 2 * self.0.intersection(&found.0).count() >= self.0.len()
    }
}

fn end_of(path: &Path, length: u64) -> io::Result<Vec<u8>> {
    let mut file = coderd_workspace::open(path)?;
    file.seek(SeekFrom::Start(file.metadata()?.len().saturating_sub(length)))?;
    let mut end = Vec::new();
    file.take(length).read_to_end(&mut end)?;
    Ok(end)
}

fn lines(bytes: &[u8]) -> impl Iterator<Item = &[u8]> {
    bytes.split(|byte| *byte == b'\n').map(<[u8]>::trim_ascii).filter(|line| line.len() >= MIN_LINE_BYTES)
}

fn mark(bytes: &[u8]) -> String {
    format!("{:.16}", coderd_workspace::hash(bytes))
}
