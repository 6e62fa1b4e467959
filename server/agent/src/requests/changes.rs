//! Seeing a session's changes, taking them back, and checking them again.

use std::path::Path;
use std::sync::Arc;

use coderd_history::{History, Picked, Requested};
use coderd_protocol::api::*;
use coderd_protocol::event::{Check, Input, Landing, OnAsk, SessionRewound, TurnQueued};
use coderd_protocol::{EventData, InputId, Problem, ProblemKind, SessionStatus, TurnId};

use super::validity::settle_checks;
use super::{Command, check_env, check_path, command_record, known};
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
        let (selection, root) = (resolved(request.selection).await?, session.summary().await?.workspace);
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
        let mut writer = match ready(&session, command).await? {
            Ready::Now(writer) => writer,
            Ready::DoneAlready(report) => return Ok(report),
        };
        let history = session.history().await?;
        let mut selection = resolved(request.selection).await?;
        let is_plain = selection == Selection::new() && !request.all;
        let latest = if is_plain { history.latest(&selection).map(|(turn, _)| turn) } else { None };
        if is_plain {
            let last = writer.fold.state.last_turn.as_ref().map(|(turn, _)| turn.clone());
            selection.turn_id = latest.clone().or(last);
        }
        let mut picked = pick(&history, &selection)?;
        picked.not_covered.extend(latest.iter().flat_map(|turn| history.passed_over(turn)));
        let order = Order {
            picked,
            redoes: None,
            rewinds_from: None,
            is_dry: request.dry_run,
            is_confirmed: request.confirm,
        };
        let mut report = take_back(&session, &mut writer, order, command).await?;
        if report.outcome == UndoOutcome::Nothing {
            report.earlier_turn_id = latest.and_then(|turn| history.turn_before(&turn));
        }
        Ok(report)
    }

    /// `workspace/revert`
    pub async fn revert(
        self: &Arc<Self>,
        request: RevertHunk,
        command: Option<&Command>,
    ) -> Result<UndoReport, Problem> {
        let session = self.session(&request.session_id).await?;
        let mut writer = match ready(&session, command).await? {
            Ready::Now(writer) => writer,
            Ready::DoneAlready(report) => return Ok(report),
        };
        let selection = resolved(Selection::new().path(request.path)).await?;
        let whole = session.history().await?.pick(&selection, 0);
        let keeper = Arc::new(session.keeper().await);
        let shared = keeper.clone();
        let picked = unblock(move || whole.hunk(&request.hunk, &shared)).await?.ok_or_else(|| {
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
        let mut writer = match ready(&session, command).await? {
            Ready::Now(writer) => writer,
            Ready::DoneAlready(report) => return Ok(report),
        };
        let path = resolved(Selection::new().path(request.path)).await?.path;
        let (redoes, picked) = session.history().await?.redoable(path).unzip();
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
        let mut writer = match ready(&session, command).await? {
            Ready::Now(writer) => writer,
            Ready::DoneAlready(report) => return Ok(report),
        };
        let (mut cursor, mut from) = (0, None);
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
                    || writer.fold.context_range.holds(*from - u64::from(!request.before))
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
        let (recorder, receipts) = (session.recorder(&mut writer).await, writer.fold.receipts.clone());
        drop(writer);
        let tree = unblock(move || recorder.tree()).await?;
        let is_stale = receipts
            .iter()
            .any(|command_record| command_record.tree.is_none() || command_record.tree != tree);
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
        let (config, fold) = (session.config(&mut writer).await?, &writer.fold);
        let again = fold.receipts.iter().map(|it| {
            let known = fold.checks.iter().find(|check| check.command == it.command).cloned();
            known.unwrap_or_else(|| Check::new(&it.command).cwd(it.cwd.clone()).chosen_by(it.chosen_by))
        });
        let sources = [request.checks, again.collect(), fold.checks.clone(), config.checks()];
        let checks = settle_checks(
            sources.into_iter().find(|checks| !checks.is_empty()).unwrap_or_default(),
            &fold.state.summary.cwd,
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
    let model = writer.fold.state.summary.model.clone().unwrap_or_default();
    let queued =
        TurnQueued::new(&submitted.input_id, Vec::<Input>::new(), OnAsk::Deny, model, 1u32, u32::MAX)
            .checks(checks)
            .checks_only(true)
            .landing(landing);
    writer
        .commit(
            Batch::new(Some(&submitted.turn_id)).with(queued).answering(command_record(command, &submitted)),
        )
        .await?;
    session.wake.notify_one();
    Ok(submitted)
}

enum Ready<'s> {
    Now(Writer<'s>),
    /// The request is a retry of one that a crash or a restart cut short, and that has been finished since.
    DoneAlready(UndoReport),
}

/// Readies a session for an undo. Whatever undo its log has begun is finished first, since it may be this very request.
async fn ready<'s>(session: &'s Arc<Session>, command: Option<&Command>) -> Result<Ready<'s>, Problem> {
    let mut writer = session.writer().await?;
    if let Err(problem) = session.finish_undo(&mut writer).await? {
        tracing::warn!("{}", problem.message);
    }
    if let Some(command) = command
        && let Some(earlier) = session.store.command_record(command.id.clone()).await?
    {
        return Ok(Ready::DoneAlready(
            serde_json::from_str(&earlier.result).map_err(coderd_store::Error::from)?,
        ));
    }
    check_idle(session, writer).await.map(Ready::Now)
}

pub(super) async fn idle(session: &Arc<Session>) -> Result<Writer<'_>, Problem> {
    check_idle(session, session.writer().await?).await
}

async fn check_idle<'s>(session: &Session, mut writer: Writer<'s>) -> Result<Writer<'s>, Problem> {
    session.record_job_changes(&mut writer).await?;
    if writer.fold.state.summary.status != SessionStatus::Idle {
        let problem = ProblemKind::Busy.because(format!("the session {} has an open turn", session.id));
        return Err(problem.advise(format!("Wait for it, or stop it: coder interrupt {}", session.id)));
    }
    Ok(writer)
}

/// The folders above the path are resolved, and the path itself is not, since it may be a link that changed.
async fn resolved(mut selection: Selection) -> Result<Selection, Problem> {
    check_path(selection.path.as_deref())?;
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
    Ok(selection)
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
    let prepared = session.reverse(order.picked, order.is_confirmed).await?;
    let mut report = prepared.report.clone();
    let has_files = report.outcome == UndoOutcome::Possible
        || (report.outcome == UndoOutcome::Nothing
            && order.redoes.is_some()
            && report.not_covered.is_empty());
    if has_files || (report.outcome == UndoOutcome::Nothing && order.rewinds_from.is_some()) {
        report.outcome = if order.is_dry { UndoOutcome::Possible } else { UndoOutcome::Applied };
    }
    if report.outcome != UndoOutcome::Applied {
        return Ok(report);
    }
    let command_record = command_record(command, &report);
    if has_files {
        let command_record = command_record.map(|it| [it.id, it.fingerprint, it.result]);
        let requested = Requested { rewinds_from: order.rewinds_from, receipt: command_record };
        session.carry_out(writer, prepared, order.redoes, requested, None).await?;
    } else if let Some(from) = order.rewinds_from {
        writer.commit(Batch::new(None).answering(command_record).with(SessionRewound::new(from))).await?;
    }
    Ok(report)
}
