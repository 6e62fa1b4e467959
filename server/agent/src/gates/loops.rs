//! Notices the same call, or the same failure, recurring with nothing new between.

use std::collections::{HashMap, HashSet};
use std::hash::{DefaultHasher, Hash, Hasher};

use coderd_protocol::event::{EndReason, Gate, ToolCall, ToolFinished};

use crate::decide::Next;

const NUDGE_AT: u32 = 3;
/// How many more it takes, after the nudge, to stop the turn.
const MORE_TO_STOP: u32 = 3;

#[derive(Default)]
pub(crate) struct Loops {
    /// Everything that the turn has done or brought about.
    known: HashSet<u64>,
    /// How often each call and each failure has come since the last new thing.
    counts: HashMap<u64, u32>,
    nudged_at: Option<u32>,
}

fn key(thing: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    thing.hash(&mut hasher);
    hasher.finish()
}

impl Loops {
    /// Something has come about. If it is new, that is progress.
    pub(crate) fn happened(&mut self, thing: impl Hash) {
        if self.known.insert(key(thing)) {
            (self.counts, self.nudged_at) = Default::default();
        }
    }

    pub(crate) fn finished(&mut self, call: &ToolCall, result: &ToolFinished) {
        // Waiting for a job is meant to be repeated.
        if result.error.is_none()
            && (call.arguments.contains("\"wait\"") || call.arguments.contains("sleep "))
        {
            return;
        }
        // A failure's times and ids differ from one run to the next.
        let output = if result.error.is_some() {
            result.output.replace(|it: char| it.is_ascii_digit(), "")
        } else {
            let is_time =
                |word: &&str| word.contains('.') && word.trim_end_matches(['s', 'm']).parse::<f64>().is_ok();
            result.output.split_whitespace().filter(|word| !is_time(word)).collect::<Vec<_>>().join(" ")
        };
        let whole = (&call.name, &call.arguments, &output);
        if result.error.is_none() {
            self.happened(whole);
        }
        let failure = result
            .error
            .filter(|_| !result.output.starts_with("(no output)"))
            .map(|code| key((code, &output)));
        for key in [key(whole)].into_iter().chain(failure) {
            *self.counts.entry(key).or_default() += 1;
        }
    }

    pub(crate) fn nudged(&mut self) {
        self.nudged_at = self.counts.values().copied().max();
    }

    pub(crate) fn next(&self) -> Option<Next> {
        let note = "You keep making the same call, or meeting the same failure, and nothing changes. Try another way, or stop and say what blocks you.";
        match (self.counts.values().copied().max()?, self.nudged_at) {
            (count, None) => (count >= NUDGE_AT).then(|| Next::Raise(Gate::Loop, note.to_owned())),
            (count, Some(nudged_at)) => {
                (count >= nudged_at + MORE_TO_STOP).then_some(Next::End(EndReason::Looping))
            }
        }
    }
}
