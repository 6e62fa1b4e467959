//! What file tools have lately saved in a project's open fixtures. The model wrote that, so it is no secret of the user's,
//! which a running sandbox must know from the instant of the save.

use std::collections::VecDeque;
use std::path::{Path, PathBuf};

use parking_lot::Mutex;

use crate::context::Target;

const MAX_KEPT: usize = 32;
const MAX_BYTES: usize = 1 << 20;

/// Those of every session, since several may share a workspace. The newest is last.
static SAVED: Mutex<VecDeque<(PathBuf, Vec<u8>)>> = Mutex::new(VecDeque::new());

/// Hears of a save that is about to happen.
pub(crate) fn note(target: &Target, bytes: &[u8]) {
    if !target.is_fixture || bytes.len() > MAX_BYTES {
        return;
    }
    let mut saved = SAVED.lock();
    if saved.len() == MAX_KEPT {
        saved.pop_front();
    }
    saved.push_back((target.path.clone(), bytes.to_vec()));
}

/// The contents of each recent save by a file tool, while the file was an open fixture.
pub fn saved_by_tools(path: &Path) -> Vec<Vec<u8>> {
    SAVED.lock().iter().filter(|(saved, _)| saved == path).map(|(_, bytes)| bytes.clone()).collect()
}
