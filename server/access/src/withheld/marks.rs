//! Knowing a file by its contents, after an editor or a move has made a new file of it. Everything here blocks.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Read, Seek, SeekFrom};
use std::path::Path;

use serde::{Deserialize, Serialize};

/// How much of a file is looked at. It is the end, since that is where a command most likely wrote last.
const MAX_BYTES: u64 = 1 << 20;
/// How much of it is marked, if all of it would give too many marks.
const LAST_BYTES: u64 = 32 << 10;
const MAX_MARKS: usize = 2000;
const MIN_WORD_BYTES: usize = 8;
/// Two files can have less than this in common by chance.
const MIN_SHARED_BYTES: usize = 12;

/// The lines and the long words of a text. Each is there as its hash, with its length.
#[derive(Default)]
pub(super) struct Pieces {
    lengths: BTreeMap<String, usize>,
    /// How many bytes they were found in.
    pub(super) size: u64,
}

impl Pieces {
    pub(super) fn of(text: &[u8]) -> Self {
        let lines = text.split(|byte| *byte == b'\n').map(<[u8]>::trim_ascii).filter(|line| !line.is_empty());
        let words = text.split(|byte| byte.is_ascii_whitespace() || b"\0\"',;<>(){}[]".contains(byte));
        let pieces = lines.chain(words.filter(|word| word.len() >= MIN_WORD_BYTES));
        let lengths = pieces.map(|piece| (format!("{:.16}", coderd_workspace::hash(piece)), piece.len()));
        Self { lengths: lengths.collect(), size: text.len() as u64 }
    }

    /// There are none in a file that can't be read.
    pub(super) fn at(path: &Path) -> Self {
        Self::of(&end_of(path, MAX_BYTES).unwrap_or_default())
    }
}

fn end_of(path: &Path, length: u64) -> io::Result<Vec<u8>> {
    let mut file = coderd_workspace::open(path)?;
    file.seek(SeekFrom::Start(file.metadata()?.len().saturating_sub(length)))?;
    let mut end = Vec::new();
    file.take(length).read_to_end(&mut end)?;
    Ok(end)
}

/// The pieces of a file that may be the secret. One that is found where the secret can't be is cleared.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Marks {
    hashes: BTreeSet<String>,
    /// Whether the secret, if it is in the file, must be among them.
    are_all: bool,
}

impl Marks {
    pub(super) fn at(path: &Path) -> Self {
        let pieces = Pieces::at(path);
        Self { are_all: (1..MAX_BYTES).contains(&pieces.size), hashes: pieces.lengths.into_keys().collect() }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.hashes.is_empty()
    }

    /// Drops those that a text without the secret has too, and says whether there were any.
    pub(super) fn clear(&mut self, harmless: &Pieces) -> bool {
        harmless.lengths.keys().filter(|hash| self.hashes.remove(*hash)).count() > 0
    }

    /// Keeps few enough to be stored. `path` is their file's.
    pub(super) fn thin_out(&mut self, path: &Path) {
        if self.hashes.len() > MAX_MARKS {
            let last = Pieces::of(&end_of(path, LAST_BYTES).unwrap_or_default());
            self.hashes.retain(|hash| last.lengths.contains_key(hash));
            self.are_all = false;
        }
    }

    /// Whether a new version of their file may still have the secret.
    pub(super) fn may_remain_in(&self, pieces: &Pieces) -> bool {
        !self.are_all || pieces.size == MAX_BYTES || !self.lengths_in(pieces).is_empty()
    }

    /// Whether another file has half of them, or is half made of them.
    pub(super) fn fit(&self, pieces: &Pieces) -> bool {
        let shared = self.lengths_in(pieces);
        shared.iter().sum::<usize>() >= MIN_SHARED_BYTES
            && 2 * shared.len() >= self.hashes.len().min(pieces.lengths.len())
    }

    fn lengths_in(&self, pieces: &Pieces) -> Vec<usize> {
        self.hashes.iter().filter_map(|hash| pieces.lengths.get(hash).copied()).collect()
    }
}
