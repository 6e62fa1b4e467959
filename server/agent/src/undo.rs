//! Taking changes back. The plan is logged before a file is written, so a crash leaves all of it or none.

use std::path::PathBuf;
use std::sync::Arc;

use coderd_history::{Keeper, Picked, Plan, Requested, Reversal};
use coderd_protocol::api::{FileAction, UndoOutcome, UndoReport};
use coderd_protocol::event::{SessionRewound, UndoFinished, UndoStarted};
use coderd_protocol::{Problem, ProblemKind, TurnId};
use coderd_store::{CommandRecord, Durability};

use crate::batch::Batch;
use crate::folder_identity::{self, Anchor};
use crate::session::{Reservation, Session};
use crate::{history, keeping};
use coderd_tools::unblock;

const MAX_LOGGED_CHANGES: usize = 500;
const MAX_NAMED: usize = 5;

/// A reversal that has been worked out, and has written nothing yet.
pub struct Prepared {
    reversal: Reversal,
    keeper: Arc<Keeper>,
    /// Its outcome is `possible` if it may go ahead.
    pub report: UndoReport,
}

impl Prepared {
    /// The git folders that it would change.
    pub fn git_dirs(&self) -> impl Iterator<Item = &String> {
        let Plan { steps, refs, .. } = &self.reversal.plan;
        steps.iter().filter_map(|step| step.git_dir.as_ref()).chain(refs.iter().map(|step| &step.git_dir))
    }
}

/// Works out a reversal, and whether it may go ahead.
pub async fn reverse(session: &Session, mut picked: Picked, is_confirmed: bool) -> Result<Prepared, Problem> {
    if session.is_ephemeral {
        return Err(ProblemKind::InvalidParams
            .because("an ephemeral session keeps no history, and so has nothing to undo"));
    }
    let summary = session.summary().await?;
    let keeper = Arc::new(keeping::keeper(session).await);
    let shared = keeper.clone();
    let roots = keeping::folders(&summary);
    let work_out = move || {
        coderd_history::check_drives(&mut picked, &roots, is_confirmed)?;
        Ok::<_, Problem>((Reversal::of(&picked, &shared, is_confirmed)?, picked))
    };
    let (mut reversal, picked) = unblock(work_out).await?;
    if folder_identity::is_replaced(session, &summary).await? {
        reversal.needs_confirmation = true;
        reversal.left.push(format!(
            "the folder that the session worked in, since {} is another now. If it was moved, undo there",
            summary.project()
        ));
    }
    if !reversal.expired.is_empty() {
        let damage = session.services.workspaces.contents.take_damage();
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
pub async fn carry_out(
    session: &Reservation,
    prepared: Prepared,
    redoes: Option<u64>,
    requested: Requested,
    turn: Option<&TurnId>,
) -> Result<(), Problem> {
    let Prepared { mut reversal, keeper, .. } = prepared;
    let shared = keeper.clone();
    let mut plan = unblock(move || reversal.secure(&shared).map(|()| reversal.plan)).await?;
    plan.requested = requested;
    log_start(session, &plan, redoes, turn).await?;
    write_plan(session, plan, keeper, turn).await?
}

/// Finishes the undo that the log has begun, if there is one. The inner error is why it was taken back instead.
pub async fn finish(session: &Reservation) -> Result<Result<(), Problem>, Problem> {
    let (undoing, summary) =
        session.read(|fold| (fold.state.undoing.clone(), fold.state.summary.clone())).await?;
    let Some(started) = undoing else { return Ok(Ok(())) };
    let summary = &summary;
    if Anchor::default().check(summary).await.is_err()
        || folder_identity::is_replaced(session, summary).await?
    {
        let problem = ProblemKind::NotFound.because("an undo is unfinished, and its workspace has moved");
        session.append(Batch::new(None).with(UndoFinished::new(false).stranded(true))).await?;
        return Ok(Err(problem));
    }
    let plan = history::plan(session, &started.plan).await.unwrap_or_default();
    let keeper = Arc::new(keeping::keeper(session).await);
    write_plan(session, plan, keeper, None).await
}

/// Finishes an undo that could not be finished because the workspace had moved.
pub async fn finish_stranded(session: &Reservation) -> Result<(), Problem> {
    if let Some((redoes, plan)) = history::of(session).await?.into_unfinished() {
        log_start(session, &plan, redoes, None).await?;
    }
    finish(session).await?
}

async fn write_plan(
    session: &Reservation,
    plan: Plan,
    keeper: Arc<Keeper>,
    turn: Option<&TurnId>,
) -> Result<Result<(), Problem>, Problem> {
    let Requested { rewinds_from, receipt: command_record } = plan.requested.clone();
    let trackers = session.services.workspaces.trackers.clone();
    let write = move || {
        // So that no other session's command takes these writes for its own.
        let _claim = trackers.claim(plan.steps.iter().map(|step| PathBuf::from(&step.path)));
        plan.carry_out(&keeper)
    };
    let written = unblock(write).await;
    let mut batch = Batch::new(turn).with(UndoFinished::new(written.is_ok()));
    if written.is_ok() {
        batch.answer(command_record.map(|[id, fingerprint, result]| CommandRecord {
            id,
            fingerprint,
            result,
        }));
        if let Some(from) = rewinds_from {
            batch.push(SessionRewound::new(from));
        }
    }
    batch.durability = Durability::SyncedWithReserve;
    session.append(batch).await?;
    Ok(written.map_err(|error| {
        ProblemKind::Storage
            .because(format!("nothing was written: {error}"))
            .advise("Fix that, and try again.")
    }))
}

async fn log_start(
    session: &Reservation,
    plan: &Plan,
    redoes: Option<u64>,
    turn: Option<&TurnId>,
) -> Result<(), Problem> {
    let mut batch = Batch::new(turn);
    batch.durability = Durability::SyncedWithReserve;
    let blob = batch.exact_blob(serde_json::to_string(plan).map_err(coderd_store::Error::from)?);
    let in_patch = plan.steps.iter().filter(|step| step.is_source());
    let changes: Vec<_> = in_patch.take(MAX_LOGGED_CHANGES).cloned().collect();
    session.append(batch.with(UndoStarted::new(changes, blob).redoes(redoes))).await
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
