//! Taking changes back. The plan is logged before a file is written, so a crash leaves all of it or none.

use std::sync::Arc;

use coderd_history::{History, Owner, Picked, Plan, Reversal};
use coderd_protocol::api::{FileAction, UndoOutcome, UndoReport};
use coderd_protocol::event::{Attribution, UndoFinished, UndoStarted};
use coderd_protocol::{BlobId, EventData, Problem, ProblemKind};

use crate::session::Session;
use crate::writer::{Batch, Writer};
use crate::{context, unblock};

const MAX_LOGGED_CHANGES: usize = 500;

impl Session {
    pub(crate) async fn history(&self) -> Result<History, Problem> {
        let (mut history, mut cursor) = (History::default(), 0);
        while let events @ [.., last] = &self.events_after(cursor).await?[..] {
            cursor = last.seq;
            for event in events {
                let plan = if let EventData::UndoStarted(started) = &event.data {
                    self.plan(&started.plan).await.ok()
                } else {
                    None
                };
                history.apply(event, plan);
            }
        }
        Ok(history)
    }

    async fn plan(&self, id: &BlobId) -> Result<Plan, Problem> {
        Ok(serde_json::from_str(&context::blob(self, id).await?).map_err(coderd_store::Error::from)?)
    }

    /// Works out a reversal, and whether it may go ahead. Its outcome is `possible` if so.
    pub(crate) async fn reverse(
        &self,
        picked: Picked,
        is_confirmed: bool,
    ) -> Result<(Reversal, UndoReport), Problem> {
        if self.is_ephemeral {
            return Err(ProblemKind::InvalidParams
                .because("an ephemeral session keeps no history, and so has nothing to undo"));
        }
        let contents = self.agent.contents.clone();
        let (reversal, picked) = unblock(move || (Reversal::of(&picked, &contents), picked)).await;
        let reversal = reversal?;
        let outcome = match &reversal.files {
            files if files.iter().any(|file| file.action == FileAction::Conflict) => UndoOutcome::Conflict,
            files if !is_confirmed && files.iter().any(|file| file.attribution == Attribution::Ambiguous) => {
                UndoOutcome::NeedsConfirmation
            }
            _ if reversal.plan.reverses.is_empty() && reversal.plan.steps.is_empty() => UndoOutcome::Nothing,
            _ => UndoOutcome::Possible,
        };
        let not_covered = [picked.not_covered, reversal.leftovers.clone()].concat();
        let report = UndoReport::new(outcome, reversal.files.clone(), not_covered).turn_id(picked.turn_id);
        Ok((reversal, report))
    }

    /// Logs a reversal, and writes it. `then` is committed with its success.
    pub(crate) async fn carry_out(
        &self,
        writer: &mut Writer<'_>,
        reversal: Reversal,
        redoes: Option<u64>,
        then: Batch,
    ) -> Result<(), Problem> {
        let (id, contents) = (self.id.to_string(), self.agent.contents.clone());
        let reversal = unblock(move || reversal.secure(&id, &contents).map(|()| reversal)).await?;
        let mut batch = Batch::new(then.turn_id.as_ref()).answering(None);
        let plan = batch.blob(serde_json::to_string(&reversal.plan).map_err(coderd_store::Error::from)?);
        let changes: Vec<_> = reversal.plan.steps.iter().take(MAX_LOGGED_CHANGES).cloned().collect();
        writer.commit(batch.with(UndoStarted::new(changes, plan).redoes(redoes))).await?;
        self.finish_undo(writer, then).await?
    }

    /// Finishes the undo that the log has begun. The inner error is why it was taken back instead.
    pub(crate) async fn finish_undo(
        &self,
        writer: &mut Writer<'_>,
        mut then: Batch,
    ) -> Result<Result<(), Problem>, Problem> {
        let Some(started) = &writer.ledger.state.undoing else { return Ok(Ok(())) };
        let (plan, contents) =
            (self.plan(&started.plan).await.unwrap_or_default(), Arc::clone(&self.agent.contents));
        let paths: Vec<_> = plan.steps.iter().map(|step| step.path.clone()).collect();
        let (trackers, owner) =
            (self.agent.live_trackers(&paths), Owner { session: self.id.to_string(), call: 0 });
        let write = move || {
            // So that no other session's command takes these writes for its own.
            let windows: Vec<_> = trackers
                .iter()
                .filter_map(|tracker| tracker.open(owner.clone(), Some(paths.clone())).ok())
                .collect();
            let written = plan.carry_out(&contents);
            windows.iter().for_each(|window| drop(window.read()));
            written
        };
        let written = unblock(write).await;
        if written.is_err() {
            then = Batch::new(then.turn_id.as_ref());
        }
        then.events.insert(0, (then.turn_id.clone(), UndoFinished::new(written.is_ok()).into()));
        then.durability = coderd_store::Durability::FullDisk;
        writer.commit(then).await?;
        Ok(written.map_err(|error| {
            ProblemKind::Storage
                .because(format!("nothing was written: {error}"))
                .advise("Fix that, and try again.")
        }))
    }
}
