//! Seeing a session's changes, taking them back, and checking them again.

use std::path::Path;
use std::sync::Arc;

use coderd_history::{History, Picked};
use coderd_protocol::api::*;
use coderd_protocol::event::{Check, Input, Landing, OnAsk, SessionRewound, TurnQueued};
use coderd_protocol::{EventData, InputId, Problem, ProblemKind, SessionId, SessionStatus, TurnId};

use super::validity::settle_checks;
use super::{Command, check_env, known, receipt};
use crate::session::Session;
use crate::writer::{Batch, Writer};
use crate::{Agent, random_id, unblock};

/// What to take back, and how.
struct Order {
    picked: Picked,
    redoes: Option<u64>,
    /// The first `seq` that leaves the conversation.
    rewinds_from: Option<u64>,
    is_dry: bool,
    is_confirmed: bool,
}

impl Agent {
    /// `workspace/diff`
    pub async fn diff(self: &Arc<Self>, request: GetDiff) -> Result<WorkspaceDiff, Problem> {
        let session = self.session(&request.session_id).await?;
        let (selection, root) = (resolved(request.selection).await, session.summary().await?.workspace);
        let (picked, contents) = (pick(&session.history().await?, &selection)?, self.contents.clone());
        Ok(unblock(move || coderd_history::patch(&picked, root.as_ref(), &contents)).await?)
    }

    /// `workspace/undo`
    pub async fn undo(
        self: &Arc<Self>,
        request: Undo,
        command: Option<&Command>,
    ) -> Result<UndoReport, Problem> {
        let session = self.session(&request.session_id).await?;
        let (mut writer, history, mut selection) =
            (idle(&session).await?, session.history().await?, resolved(request.selection).await);
        if selection == Selection::new() && !request.all {
            let last = writer.ledger.state.last_turn.as_ref().map(|(turn, _)| turn.clone());
            selection.turn_id = history.latest(&selection).map(|(turn, _)| turn).or(last);
        }
        let order = Order {
            picked: pick(&history, &selection)?,
            redoes: None,
            rewinds_from: None,
            is_dry: request.dry_run,
            is_confirmed: request.confirm,
        };
        take_back(&session, &mut writer, order, command).await
    }

    /// `workspace/revert`
    pub async fn revert(
        self: &Arc<Self>,
        request: RevertHunk,
        command: Option<&Command>,
    ) -> Result<UndoReport, Problem> {
        let session = self.session(&request.session_id).await?;
        let (mut writer, selection) =
            (idle(&session).await?, resolved(Selection::new().path(request.path)).await);
        let (whole, contents, id) =
            (session.history().await?.pick(&selection, 0), self.contents.clone(), session.id.to_string());
        let picked = unblock(move || whole.hunk(&request.hunk, &id, &contents)).await?.ok_or_else(|| {
            ProblemKind::NotFound
                .because("that hunk is not among the session's changes to a UTF-8 file")
                .advise("Get the diff again, or undo the whole file.")
        })?;
        let order = Order { picked, redoes: None, rewinds_from: None, is_dry: false, is_confirmed: true };
        take_back(&session, &mut writer, order, command).await
    }

    /// `workspace/redo`
    pub async fn redo(
        self: &Arc<Self>,
        request: Redo,
        command: Option<&Command>,
    ) -> Result<UndoReport, Problem> {
        let session = self.session(&request.session_id).await?;
        let (mut writer, (redoes, picked)) =
            (idle(&session).await?, session.history().await?.redoable().unzip());
        let order = Order {
            picked: picked.unwrap_or_default(),
            redoes,
            rewinds_from: None,
            is_dry: request.dry_run,
            is_confirmed: true,
        };
        take_back(&session, &mut writer, order, command).await
    }

    /// `session/rewind`
    pub async fn rewind(
        self: &Arc<Self>,
        request: RewindSession,
        command: Option<&Command>,
    ) -> Result<UndoReport, Problem> {
        known("what", Some(request.what), Rewind::ALL)?;
        let session = self.session(&request.session_id).await?;
        let (mut writer, mut cursor, mut from) = (idle(&session).await?, 0, None);
        while let events @ [.., last] = &session.events_after(cursor).await?[..] {
            cursor = last.seq;
            for event in events.iter().filter(|event| event.turn_id.as_ref() == Some(&request.turn_id)) {
                match event.data {
                    EventData::TurnStarted(_) => from = Some(event.seq),
                    EventData::TurnEnded(_) if !request.before => from = from.map(|_| event.seq + 1),
                    _ => {}
                }
            }
        }
        let from = from
            .filter(|from| {
                request.what == Rewind::Files
                    || writer.ledger.extent.holds(*from - u64::from(!request.before))
            })
            .ok_or_else(|| {
                ProblemKind::NotFound
                    .because("the conversation has no such turn")
                    .advise(format!("`coder sessions show {}` lists its turns.", session.id))
            })?;
        let picked = if request.what == Rewind::Conversation {
            Picked::default()
        } else {
            session.history().await?.pick(&Selection::new(), from - 1)
        };
        let rewinds_from = (request.what != Rewind::Files).then_some(from);
        take_back(
            &session,
            &mut writer,
            Order {
                picked,
                redoes: None,
                rewinds_from,
                is_dry: request.dry_run,
                is_confirmed: request.confirm,
            },
            command,
        )
        .await
    }

    /// `workspace/receipts`
    pub async fn receipts(self: &Arc<Self>, request: GetReceipts) -> Result<Receipts, Problem> {
        let session = self.session(&request.session_id).await?;
        let mut writer = session.writer().await?;
        let (recorder, receipts) = (session.recorder(&mut writer).await, writer.ledger.receipts.clone());
        drop(writer);
        let tree = unblock(move || recorder.tree()).await?;
        let is_stale = receipts.iter().any(|receipt| receipt.tree.is_none() || receipt.tree != tree);
        Ok(Receipts::new(receipts, is_stale))
    }

    /// `workspace/verify`
    pub async fn verify(
        self: &Arc<Self>,
        request: Verify,
        command: Option<&Command>,
    ) -> Result<Submitted, Problem> {
        check_env(request.env.as_ref())?;
        let session = self.session(&request.session_id).await?;
        let mut writer = idle(&session).await?;
        let (guard, ledger) = (session.guard(&mut writer).await?, &writer.ledger);
        let again = ledger.receipts.iter().map(|it| {
            let known = ledger.checks.iter().find(|check| check.command == it.command).cloned();
            known.unwrap_or_else(|| Check::new(&it.command).cwd(it.cwd.clone()).chosen_by(it.chosen_by))
        });
        let sources = [request.checks, again.collect(), ledger.checks.clone(), guard.checks()];
        let checks = settle_checks(
            sources.into_iter().find(|checks| !checks.is_empty()).unwrap_or_default(),
            &ledger.state.summary.cwd,
        )?;
        if checks.is_empty() {
            return Err(ProblemKind::NotFound
                .because("the session has run no check, and the settings name none")
                .advise("Name one: coder verify --check CMD"));
        } else if let Some(env) = &request.env {
            session.replace_environment(env).await?;
        }
        queue_checks(&session, &mut writer, checks, None, command).await
    }

    /// Erases the contents that only some deleted sessions needed, and the baselines of folders that none has now.
    pub(super) async fn release_contents(
        &self,
        sessions: Vec<SessionId>,
        mut roots: Vec<String>,
    ) -> Result<(), Problem> {
        let used = self.setup.store.folders().await?;
        roots
            .retain(|root| !used.contains(root) && self.live_trackers(std::slice::from_ref(root)).is_empty());
        let (contents, sessions) =
            (self.contents.clone(), sessions.iter().map(ToString::to_string).collect::<Vec<_>>());
        Ok(unblock(move || contents.release(&sessions, &roots)).await?)
    }
}

/// Queues a turn with no model, which runs checks and may then land the work.
pub(super) async fn queue_checks(
    session: &Session,
    writer: &mut Writer<'_>,
    checks: Vec<Check>,
    landing: Option<Landing>,
    command: Option<&Command>,
) -> Result<Submitted, Problem> {
    let submitted = Submitted::new(TurnId::from(random_id()), InputId::from(random_id()));
    let model = writer.ledger.state.summary.model.clone().unwrap_or_default();
    let queued =
        TurnQueued::new(&submitted.input_id, Vec::<Input>::new(), OnAsk::Deny, model, 1u32, u32::MAX)
            .checks(checks)
            .checks_only(true)
            .landing(landing);
    writer
        .commit(Batch::new(Some(&submitted.turn_id)).with(queued).answering(receipt(command, &submitted)))
        .await?;
    session.wake.notify_one();
    Ok(submitted)
}

pub(super) async fn idle(session: &Arc<Session>) -> Result<Writer<'_>, Problem> {
    let mut writer = session.writer().await?;
    session.record_strays(&mut writer).await?;
    if writer.ledger.state.summary.status != SessionStatus::Idle {
        let problem = ProblemKind::Busy.because(format!("the session {} has an open turn", session.id));
        return Err(problem.advise(format!("Wait for it, or stop it: coder interrupt {}", session.id)));
    }
    Ok(writer)
}

/// The folders above the path are resolved, and the path itself is not, since it may be a link that changed.
async fn resolved(mut selection: Selection) -> Selection {
    let real = |path: &str| {
        Some(
            coderd_workspace::resolve(Path::new(path).parent()?)
                .ok()?
                .join(Path::new(path).file_name()?)
                .to_str()?
                .to_owned(),
        )
    };
    selection.path = unblock(move || selection.path.map(|path| real(&path).unwrap_or(path))).await;
    selection
}

fn pick(history: &History, selection: &Selection) -> Result<Picked, Problem> {
    if !history.knows(selection) {
        return Err(ProblemKind::NotFound
            .because("the session has no such turn or call")
            .advise("`coder sessions show` lists them."));
    }
    Ok(history.pick(selection, 0))
}

async fn take_back(
    session: &Session,
    writer: &mut Writer<'_>,
    order: Order,
    command: Option<&Command>,
) -> Result<UndoReport, Problem> {
    let (reversal, mut report) = session.reverse(order.picked, order.is_confirmed).await?;
    let has_files = report.outcome == UndoOutcome::Possible
        || (report.outcome == UndoOutcome::Nothing && order.redoes.is_some());
    if has_files || (report.outcome == UndoOutcome::Nothing && order.rewinds_from.is_some()) {
        report.outcome = if order.is_dry { UndoOutcome::Possible } else { UndoOutcome::Applied };
    }
    if report.outcome == UndoOutcome::Applied {
        let mut then = Batch::new(None).answering(receipt(command, &report));
        order.rewinds_from.into_iter().for_each(|from| then.push(SessionRewound::new(from)));
        if has_files {
            session.carry_out(writer, reversal, order.redoes, then).await?
        } else {
            drop(writer.commit(then).await?)
        }
    }
    Ok(report)
}
