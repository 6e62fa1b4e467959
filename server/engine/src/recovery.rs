//! What a turn does when a request to the model has failed: retry, mend the request, fall back or give up.

use std::time::Duration;

/// With another model to turn to, a failing one gets less patience.
const RETRIES_BEFORE_FALLBACK: u32 = 2;
const WAIT_BEFORE_FALLBACK: Duration = Duration::from_secs(20);

/// Why a request failed, as far as that changes the remedy.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    /// The conversation is larger than the window.
    Overflow,
    /// The provider no longer accepts the reasoning blocks that it sent earlier.
    StaleReasoning,
    /// The model takes no pictures, and was sent some.
    Pictures,
    Other,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Remedy {
    Retry(Duration),
    Compact,
    /// Start the same context again, which leaves out the reasoning blocks before it.
    RestartContext,
    LeaveOutPictures,
    /// Have the fallback model finish the turn.
    FallBack,
    /// End the turn, since the conversation has outgrown the window although it was compacted.
    EndInOverflow,
    Fail,
}

/// The failures of one request so far. A restart forgets them, and so gives the provider a fresh start.
#[derive(Default)]
pub struct Attempts {
    faults: Vec<Fault>,
}

impl Attempts {
    /// The number of the attempt that is under way, from 1.
    pub fn current(&self) -> u32 {
        self.faults.len() as u32 + 1
    }

    /// Counts a failure. `delay` is how long to wait, if waiting can help at all.
    pub fn remedy(&mut self, fault: Fault, delay: Option<Duration>, has_fallback: bool) -> Remedy {
        let attempt = self.current();
        let is_new = !self.faults.contains(&fault);
        self.faults.push(fault);
        if let Some(delay) = delay
            && (!has_fallback || (attempt <= RETRIES_BEFORE_FALLBACK && delay <= WAIT_BEFORE_FALLBACK))
        {
            return Remedy::Retry(delay);
        }
        match fault {
            Fault::Overflow if is_new => Remedy::Compact,
            Fault::Overflow => Remedy::EndInOverflow,
            Fault::StaleReasoning if is_new => Remedy::RestartContext,
            Fault::Pictures if is_new => Remedy::LeaveOutPictures,
            _ if has_fallback => Remedy::FallBack,
            _ => Remedy::Fail,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_way_of_mending_a_request_is_tried_once() {
        let mut attempts = Attempts::default();
        let faults = [Fault::Pictures, Fault::Overflow, Fault::Pictures, Fault::Overflow];
        let expected = [Remedy::LeaveOutPictures, Remedy::Compact, Remedy::Fail, Remedy::EndInOverflow];
        assert_eq!(faults.map(|fault| attempts.remedy(fault, None, false)), expected);
    }

    #[test]
    fn a_fallback_takes_over_after_two_retries_or_in_place_of_a_long_wait() {
        let second = Duration::from_secs(1);
        let mut attempts = Attempts::default();
        let remedies = [(); 3].map(|()| attempts.remedy(Fault::Other, Some(second), true));
        assert_eq!(remedies, [Remedy::Retry(second), Remedy::Retry(second), Remedy::FallBack]);
        assert_eq!(Attempts::default().remedy(Fault::Other, Some(60 * second), true), Remedy::FallBack);
        assert_eq!(
            Attempts::default().remedy(Fault::Other, Some(60 * second), false),
            Remedy::Retry(60 * second)
        );
    }
}
