//! For benchmarks alone: no test measures time.

use std::time::{Duration, Instant};

/// The median time of some runs.
pub fn median(runs: usize, mut work: impl FnMut()) -> Duration {
    let time = |_| {
        let start = Instant::now();
        work();
        start.elapsed()
    };
    middle((0..runs).map(time))
}

/// The median of some times.
pub fn middle(times: impl Iterator<Item = Duration>) -> Duration {
    let mut times: Vec<_> = times.collect();
    times.sort();
    times[times.len() / 2]
}

/// Prints a time as a ratio to a baseline from the same run.
pub fn compare(what: &str, time: Duration, baseline: &str, base: Duration) {
    println!("  {what}: {time:.2?}, {:.2}x {baseline} ({base:.2?})", time.div_duration_f64(base));
}
