//! Output that waits for a thorough look at the workspace. On a network drive that takes a whole scan, which can't be made for
//! each line that a build prints.

use std::time::Duration;

const MAX_BYTES: usize = 4 << 20;
const MIN_PAUSE: Duration = Duration::from_millis(20);
/// Commands wait during a look, so the pause between two is this many times as long as one.
const PAUSE_RATIO: u32 = 3;

/// One supervisor's output, in the order in which it came.
#[derive(Default)]
pub(crate) struct HeldOutput {
    /// Each piece is with the id of its job.
    pieces: Vec<(u64, Vec<u8>)>,
    bytes: usize,
    /// How long the last look took that released any.
    look_time: Duration,
}

impl HeldOutput {
    /// Adds a piece. For the first, it says when to look.
    pub(crate) fn keep(&mut self, job: u64, output: &[u8]) -> Option<Duration> {
        self.pieces.push((job, output.to_vec()));
        self.bytes += output.len();
        (self.pieces.len() == 1).then(|| MIN_PAUSE.max(self.look_time * PAUSE_RATIO))
    }

    pub(crate) fn is_full(&self) -> bool {
        self.bytes >= MAX_BYTES
    }

    /// Takes every piece, after a look that took some time.
    pub(crate) fn release(&mut self, look_time: Duration) -> Vec<(u64, Vec<u8>)> {
        if !self.pieces.is_empty() {
            self.look_time = look_time;
        }
        self.bytes = 0;
        std::mem::take(&mut self.pieces)
    }
}
