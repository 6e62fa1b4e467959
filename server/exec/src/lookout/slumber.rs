//! Whether a sandbox's processes have slept through a stretch of time, and so have read nothing in it.

use std::path::{Path, PathBuf};

use super::exposure::path_to;
use crate::sandbox::guards::Guards;

/// The threads of a sandbox in which none was running, each with how often it had left a processor. If two are equal, no thread
/// ran in between: it would still be running, have left a processor again, or have gone.
#[derive(Clone, PartialEq)]
pub(super) struct Slumber(Vec<(PathBuf, Vec<u64>)>);

impl Slumber {
    /// `None` if a thread is awake, or the sandbox has no `/proc` of its own. Blocks.
    pub(super) fn of(guards: &Guards) -> Option<Self> {
        guards.namespace()?;
        let mut threads = Vec::new();
        for process in path_to(guards.root()).join("proc").read_dir().ok()?.flatten() {
            let pid = process.file_name().to_str().and_then(|name| name.parse::<u32>().ok());
            // The first process is the supervisor.
            if pid.is_some_and(|pid| pid > 1) {
                for thread in process.path().join("task").read_dir().ok()? {
                    let folder = thread.ok()?.path();
                    let switches = switches_if_asleep(&folder)?;
                    threads.push((folder, switches));
                }
            }
        }
        (!threads.is_empty()).then_some(Self(threads))
    }
}

fn switches_if_asleep(thread: &Path) -> Option<Vec<u64>> {
    let status = std::fs::read(thread.join("status")).ok()?;
    let status = String::from_utf8_lossy(&status);
    let state = status.lines().find_map(|line| line.strip_prefix("State:"))?;
    let counts = status.lines().filter_map(|line| line.split_once("_ctxt_switches:")?.1.trim().parse().ok());
    let counts: Vec<u64> = counts.collect();
    (state.trim().starts_with(['S', 'T', 'Z']) && !counts.is_empty()).then_some(counts)
}
