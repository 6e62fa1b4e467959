//! What a turn has spent, in tokens, money and time, and whether that ends it.

use coderd_protocol::event::{EndReason, TurnQueued, Usage};
use coderd_protocol::{Event, EventData, SessionStatus, SessionSummary};

#[derive(Clone, Default)]
pub struct Spent {
    pub usage: Usage,
    known_cost: Option<f64>,
    has_unknown_cost: bool,
    /// Without the time in which it waited for a person, or for a daemon.
    worked_ms: u64,
}

impl Spent {
    /// `before` is the session as it was before the event.
    pub fn apply(&mut self, event: &Event, before: &SessionSummary) {
        if let Some((usage, cost)) = event.data.spent() {
            self.usage += usage;
            self.has_unknown_cost |= cost.is_none();
            self.known_cost = Some(self.known_cost.unwrap_or(0.0) + cost.unwrap_or(0.0));
        }
        if before.status == SessionStatus::Running && !matches!(event.data, EventData::TurnResumed(_)) {
            self.worked_ms += event.at.saturating_sub(before.updated_at);
        }
    }

    /// `None` if it is unknown, or no model has been asked.
    pub fn cost(&self) -> Option<f64> {
        if self.has_unknown_cost { None } else { self.known_cost }
    }

    /// A limit on cost can't be kept once the cost is unknown, so that ends the turn too.
    pub fn exceeds(&self, request: &TurnQueued) -> Option<EndReason> {
        let is_too_dear = request
            .max_cost_usd
            .is_some_and(|most| self.has_unknown_cost || self.known_cost.is_some_and(|cost| cost >= most));
        let is_too_long = request.max_secs.is_some_and(|most| self.worked_ms >= u64::from(most) * 1000);
        if is_too_dear {
            Some(EndReason::CostLimit)
        } else if is_too_long {
            Some(EndReason::TimeLimit)
        } else {
            None
        }
    }
}
