//! How far a landing has come, folded from the log, and what it does next.

use coderd_protocol::EventData;
use coderd_protocol::event::{
    CheckOutcome, EndReason, LandingFinished, LandingOutcome, LandingPrepared, Receipt, TurnQueued,
    Verification,
};

use crate::decide::Next;

/// Starts the remark on a check that left files behind.
pub(crate) const LEFT_FILES: &str = "files changed while it ran";

#[derive(Default)]
pub(crate) struct LandingProgress {
    pub(crate) prepared: Option<LandingPrepared>,
    /// Whether the queue has been held ever since that.
    pub(crate) is_current: bool,
    pub(crate) attempts: u32,
    /// The checks of that commit: how many were queued, and the receipts of those that passed.
    queued: usize,
    pub(crate) passed: Vec<Receipt>,
    /// The receipt of the latest that did not, and the output of the latest that ended.
    pub(crate) failed: Option<Receipt>,
    pub(crate) output: String,
    /// The files that they have created, and the first of the commit's own that they have changed.
    pub(crate) created: Vec<String>,
    pub(crate) rewritten: Option<String>,
    pub(crate) finished: Option<LandingFinished>,
}

impl LandingProgress {
    pub(crate) fn apply(&mut self, data: &EventData) {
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
                    && it.outcome != CheckOutcome::Failed
                    && it.remarks.iter().all(|it| it.starts_with(LEFT_FILES)) =>
            {
                let mut receipt = it.clone();
                (receipt.outcome, receipt.remarks) = (CheckOutcome::Passed, Vec::new());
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

    pub(crate) fn next(&self, request: &TurnQueued) -> Next {
        match (&self.finished, request.checks.get(self.queued)) {
            (Some(it), _) if it.commit.is_some() => Next::End(EndReason::Done),
            (Some(_), _) => Next::End(EndReason::NotLanded),
            (_, Some(check)) if self.is_current && self.passed.len() == self.queued => {
                Next::Check(check.clone())
            }
            _ => Next::Land,
        }
    }

    pub(crate) fn verdict(&self, request: &TurnQueued) -> (Verification, Vec<&Receipt>) {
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
