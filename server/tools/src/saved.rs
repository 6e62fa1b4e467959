//! What file tools have lately saved in files that are named like credentials. The model wrote that, so it is no secret of the user's,
//! which a running sandbox must know from the instant of the save.

use std::collections::VecDeque;
use std::path::{Path, PathBuf};

use parking_lot::Mutex;

const MAX_KEPT: usize = 32;
const MAX_BYTES: usize = 64 * 1024;

/// Those of every session, since several may share a workspace. The newest is last.
static SAVED: Mutex<VecDeque<(PathBuf, Vec<u8>)>> = Mutex::new(VecDeque::new());

/// Hears of a save that is about to happen.
pub(crate) fn note(path: &Path, bytes: &[u8]) {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    if !coderd_policy::is_credential_name(&name) || bytes.len() > MAX_BYTES {
        return;
    }
    let mut saved = SAVED.lock();
    if saved.len() == MAX_KEPT {
        saved.pop_front();
    }
    saved.push_back((path.to_owned(), bytes.to_vec()));
}

/// The contents of each recent save by a file tool, if the path has a credential's name.
pub fn saved_by_tools(path: &Path) -> Vec<Vec<u8>> {
    SAVED.lock().iter().filter(|(saved, _)| saved == path).map(|(_, bytes)| bytes.clone()).collect()
}
