//! How far a landing has come, folded from the log, and what it does next.

use coderd_protocol::EventData;
use coderd_protocol::event::{
    CheckOutcome, EndReason, LandingFinished, LandingOutcome, LandingPrepared, Receipt, TurnQueued,
    Verification,
};

use crate::{Record, Step};

/// The state of a turn that lands a worktree.
#[derive(Clone, Default)]
pub struct LandingProgress {
    pub prepared: Option<LandingPrepared>,
    /// Whether the queue has been held ever since that.
    pub is_current: bool,
    pub attempts: u32,
    /// The checks of that commit: how many were queued, and the receipts of those that passed.
    queued: usize,
    pub passed: Vec<Receipt>,
    /// The receipt of the latest that did not, and the output of the latest that ended.
    pub failed: Option<Receipt>,
    pub output: String,
    /// The files that they have created, and the first of the commit's own that they have changed.
    pub created: Vec<String>,
    pub rewritten: Option<String>,
    pub finished: Option<LandingFinished>,
}

impl LandingProgress {
    pub fn apply(&mut self, data: &EventData) {
        match data {
            EventData::LandingPrepared(it) => {
                *self = Self {
                    prepared: Some(it.clone()),
                    is_current: true,
                    attempts: self.attempts + 1,
                    ..Self::default()
                }
            }
            _ if self.prepared.is_none() && !matches!(data, EventData::LandingFinished(_)) => {}
            EventData::TurnResumed(_) => self.is_current = false,
            EventData::CheckQueued(_) => self.queued += 1,
            EventData::WorkspaceChanged(it) => {
                for change in &it.changes {
                    match change.before {
                        None => self.created.push(change.path.clone()),
                        _ if self.created.contains(&change.path) => {}
                        _ => self.rewritten = self.rewritten.take().or(Some(change.path.clone())),
                    }
                }
            }
            // It began on the very commit, and what it leaves behind is no part of that.
            EventData::Receipt(it)
                if self.rewritten.is_none()
                    && (it.outcome == CheckOutcome::Passed || it.only_changed_files == Some(true)) =>
            {
                let mut receipt = it.clone();
                receipt.outcome = CheckOutcome::Passed;
                receipt.remarks.clear();
                receipt.only_changed_files = None;
                self.passed.push(receipt);
            }
            EventData::Receipt(it) => self.failed = Some(it.clone()),
            EventData::ToolFinished(it) => {
                coderd_protocol::text::tail(&it.output, 4 << 10).clone_into(&mut self.output)
            }
            EventData::LandingFinished(it) => self.finished = Some(it.clone()),
            _ => {}
        }
    }

    pub fn next(&self, request: &TurnQueued) -> Step {
        match (&self.finished, request.checks.get(self.queued)) {
            (Some(it), _) if it.commit.is_some() => Step::End(EndReason::Done),
            (Some(_), _) => Step::End(EndReason::NotLanded),
            (_, Some(check)) if self.is_current && self.passed.len() == self.queued => {
                Step::Record(Record::Check(check.clone()))
            }
            _ => Step::Land,
        }
    }

    pub fn verdict(&self, request: &TurnQueued) -> (Verification, Vec<&Receipt>) {
        let verification = match self.finished.as_ref().map(|it| it.outcome) {
            Some(LandingOutcome::Landed) if self.passed.len() >= request.checks.len().max(1) => {
                Verification::Verified
            }
            Some(LandingOutcome::Landed) => Verification::Unverified,
            Some(LandingOutcome::ChecksFailed) => Verification::Failed,
            _ => Verification::NotNeeded,
        };
        (verification, self.passed.iter().chain(&self.failed).collect())
    }
}
