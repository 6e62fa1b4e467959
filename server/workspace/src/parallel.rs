//! Spreading work on many files over the processor's cores.

use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering};

/// How many items a thread takes at a time. No thread is started for fewer than twice this.
const SHARE: usize = 16;
const MAX_THREADS: usize = 8;

/// Maps some items, and keeps their order. The threads end with the call, so an idle daemon has none.
pub fn in_parallel<T: Sync, R: Send>(items: &[T], work: impl Fn(&T) -> R + Sync) -> Vec<R> {
    static CORES: LazyLock<usize> =
        LazyLock::new(|| std::thread::available_parallelism().map_or(1, usize::from));
    if items.len() < 2 * SHARE {
        return items.iter().map(work).collect();
    }
    let next = AtomicUsize::new(0);
    let take_shares = || {
        let mut shares = Vec::new();
        loop {
            let nth = next.fetch_add(1, Ordering::Relaxed);
            let Some(share) = items.chunks(SHARE).nth(nth) else { return shares };
            shares.push((nth, share.iter().map(&work).collect::<Vec<_>>()));
        }
    };
    let mut shares = std::thread::scope(|scope| {
        let count = CORES.min(MAX_THREADS).min(items.len() / SHARE);
        // If the system has no thread to spare, this one does the rest.
        let helpers: Vec<_> =
            (1..count).flat_map(|_| std::thread::Builder::new().spawn_scoped(scope, take_shares)).collect();
        let mut shares = take_shares();
        for helper in helpers {
            shares.extend(helper.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
        }
        shares
    });
    shares.sort_unstable_by_key(|(nth, _)| *nth);
    shares.into_iter().flat_map(|(_, results)| results).collect()
}
