//! Taking changes back. The plan is logged before a file is written, so a crash leaves all of it or none.

use std::path::PathBuf;
use std::sync::Arc;

use coderd_history::{History, Keeper, Picked, Plan, Requested, Reversal};
use coderd_protocol::api::{FileAction, UndoOutcome, UndoReport};
use coderd_protocol::event::{SessionRewound, UndoFinished, UndoStarted};
use coderd_protocol::{BlobId, EventData, Problem, ProblemKind, TurnId};
use coderd_store::{CommandRecord, Durability};

use crate::relocation::{self, Anchor};
use crate::session::Session;
use crate::writer::{Batch, Writer};
use crate::{context, unblock};

const MAX_LOGGED_CHANGES: usize = 500;
const MAX_NAMED: usize = 5;

/// A reversal that has been worked out, and has written nothing yet.
pub(crate) struct Prepared {
    reversal: Reversal,
    keeper: Arc<Keeper>,
    /// Its outcome is `possible` if it may go ahead.
    pub(crate) report: UndoReport,
}

impl Prepared {
    /// The git folders that it would change.
    pub(crate) fn git_dirs(&self) -> impl Iterator<Item = &String> {
        let Plan { steps, refs, .. } = &self.reversal.plan;
        steps.iter().filter_map(|step| step.git_dir.as_ref()).chain(refs.iter().map(|step| &step.git_dir))
    }
}

impl Session {
    pub(crate) async fn history(&self) -> Result<History, Problem> {
        let mut history = History::default();
        let mut cursor = 0;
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

    /// Works out a reversal, and whether it may go ahead.
    pub(crate) async fn reverse(&self, picked: Picked, is_confirmed: bool) -> Result<Prepared, Problem> {
        if self.is_ephemeral {
            return Err(ProblemKind::InvalidParams
                .because("an ephemeral session keeps no history, and so has nothing to undo"));
        }
        let summary = self.summary().await?;
        let keeper = Arc::new(self.keeper().await);
        let shared = keeper.clone();
        let (reversal, picked) =
            unblock(move || (Reversal::of(&picked, &shared, is_confirmed), picked)).await;
        let mut reversal = reversal?;
        if relocation::is_replaced(self, &summary).await? {
            reversal.needs_confirmation = true;
            reversal.left.push(format!(
                "the folder that the session worked in, since {} is another now. If it was moved, undo there",
                summary.project()
            ));
        }
        if !reversal.expired.is_empty() {
            let damage = self.agent.contents.take_damage();
            return Err(expired(&reversal.expired, damage));
        }
        let Plan { steps, refs, reverses, .. } = &reversal.plan;
        let is_idle = steps.is_empty() && refs.is_empty();
        let outcome = if reversal.files.iter().any(|file| file.action == FileAction::Conflict) {
            UndoOutcome::Conflict
        } else if reversal.needs_confirmation && !is_confirmed {
            UndoOutcome::NeedsConfirmation
        } else if is_idle && (reverses.is_empty() || !reversal.left.is_empty()) {
            // If all that changed is left, the turn is not done with, and the next `undo` must not go on to an earlier one.
            UndoOutcome::Nothing
        } else {
            UndoOutcome::Possible
        };
        let not_covered = [reversal.left.clone(), picked.not_covered].concat();
        let report = UndoReport::new(outcome, reversal.files.clone(), not_covered).turn_id(picked.turn_id);
        Ok(Prepared { reversal, keeper, report })
    }

    /// Logs a reversal, and writes it. `turn` is the one whose call asked for it.
    pub(crate) async fn carry_out(
        &self,
        writer: &mut Writer<'_>,
        prepared: Prepared,
        redoes: Option<u64>,
        requested: Requested,
        turn: Option<&TurnId>,
    ) -> Result<(), Problem> {
        let Prepared { mut reversal, keeper, .. } = prepared;
        let shared = keeper.clone();
        let mut plan = unblock(move || reversal.secure(&shared).map(|()| reversal.plan)).await?;
        plan.requested = requested;
        log_start(writer, &plan, redoes, turn).await?;
        self.write_plan(writer, plan, keeper, turn).await?
    }

    /// Finishes the undo that the log has begun, if there is one. The inner error is why it was taken back instead.
    pub(crate) async fn finish_undo(&self, writer: &mut Writer<'_>) -> Result<Result<(), Problem>, Problem> {
        let Some(started) = &writer.fold.state.undoing else { return Ok(Ok(())) };
        let summary = &writer.fold.state.summary;
        if Anchor::default().check(summary).await.is_err() || relocation::is_replaced(self, summary).await? {
            let problem = ProblemKind::NotFound.because("an undo is unfinished, and its workspace has moved");
            writer.commit(Batch::new(None).with(UndoFinished::new(false).stranded(true))).await?;
            return Ok(Err(problem));
        }
        let plan = self.plan(&started.plan).await.unwrap_or_default();
        let keeper = Arc::new(self.keeper().await);
        self.write_plan(writer, plan, keeper, None).await
    }

    /// Finishes an undo that could not be finished because the workspace had moved.
    pub(crate) async fn finish_stranded_undo(&self, writer: &mut Writer<'_>) -> Result<(), Problem> {
        if let Some((redoes, plan)) = self.history().await?.into_unfinished() {
            log_start(writer, &plan, redoes, None).await?;
        }
        self.finish_undo(writer).await?
    }

    async fn write_plan(
        &self,
        writer: &mut Writer<'_>,
        plan: Plan,
        keeper: Arc<Keeper>,
        turn: Option<&TurnId>,
    ) -> Result<Result<(), Problem>, Problem> {
        let Requested { rewinds_from, receipt: command_record } = plan.requested.clone();
        let trackers = self.agent.trackers.clone();
        let write = move || {
            // So that no other session's command takes these writes for its own.
            let _claim = trackers.claim(plan.steps.iter().map(|step| PathBuf::from(&step.path)));
            plan.carry_out(&keeper)
        };
        let written = unblock(write).await;
        let mut batch = Batch::new(turn).with(UndoFinished::new(written.is_ok()));
        if written.is_ok() {
            batch = batch.answering(command_record.map(|[id, fingerprint, result]| CommandRecord {
                id,
                fingerprint,
                result,
            }));
            if let Some(from) = rewinds_from {
                batch.push(SessionRewound::new(from));
            }
        }
        batch.durability = Durability::SyncedWithReserve;
        writer.commit(batch).await?;
        Ok(written.map_err(|error| {
            ProblemKind::Storage
                .because(format!("nothing was written: {error}"))
                .advise("Fix that, and try again.")
        }))
    }
}

async fn log_start(
    writer: &mut Writer<'_>,
    plan: &Plan,
    redoes: Option<u64>,
    turn: Option<&TurnId>,
) -> Result<(), Problem> {
    let mut batch = Batch::new(turn);
    batch.durability = Durability::SyncedWithReserve;
    let blob = batch.exact_blob(serde_json::to_string(plan).map_err(coderd_store::Error::from)?);
    let in_patch = plan.steps.iter().filter(|step| step.is_source());
    let changes: Vec<_> = in_patch.take(MAX_LOGGED_CHANGES).cloned().collect();
    writer.commit(batch.with(UndoStarted::new(changes, blob).redoes(redoes))).await.map(drop)
}

/// To undo only the rest would leave the turn half done, with a renamed file under neither of its names.
fn expired(paths: &[String], damage: Option<PathBuf>) -> Problem {
    let named = paths[..paths.len().min(MAX_NAMED)].join(", ");
    let more = if paths.len() > MAX_NAMED { ", and more" } else { "" };
    let cause = match damage {
        Some(aside) => {
            format!("The store of undo data was damaged, and is set aside as {}.", aside.display())
        }
        None => "Undo data expires by the limits under [undo] in the settings.".to_owned(),
    };
    ProblemKind::Storage
        .because(format!(
            "nothing was written, since the earlier contents of these are no longer stored: {named}{more}"
        ))
        .advise(format!("{cause} Other files can be undone with --file."))
}
