//! Answers to approvals and questions. The session's one writer makes the first answer win.

use std::sync::Arc;

use coderd_protocol::api::{AnswerQuestion, ListApprovals, ResolveApproval, Settled};
use coderd_protocol::event::{Answerer, ApprovalResolved, Decision, QuestionAnswered, Scope};
use coderd_protocol::{EventData, Inbox, Problem, ProblemKind, SessionState, text};

use super::{Command, invalid, known, receipt, within};
use crate::Agent;
use crate::writer::Batch;

const MAX_ANSWER_BYTES: usize = 64 << 10;

impl Agent {
    /// `approval/list`
    pub async fn inbox(self: &Arc<Self>, request: ListApprovals) -> Result<Inbox, Problem> {
        if let Some(id) = &request.session_id {
            self.session(id).await?;
        }
        Ok(self.board.inbox(request.session_id.as_ref()))
    }

    /// `approval/resolve`
    pub async fn resolve(
        self: &Arc<Self>,
        request: ResolveApproval,
        command: Option<&Command>,
    ) -> Result<Settled, Problem> {
        known("decision", Some(request.decision), Decision::ALL)?;
        let scope = known("scope", request.scope, Scope::ALL)?.unwrap_or_default();
        within("the message", request.message.as_ref().map_or(0, String::len), MAX_ANSWER_BYTES)?;
        let id = &request.approval_id;
        let resolved =
            ApprovalResolved::new(id, request.decision, Answerer::User).scope(scope).message(request.message);
        let is_pending =
            |state: &SessionState| Ok(state.approvals.iter().any(|it| it.request.approval_id == *id));
        self.settle("approval", id.as_str(), is_pending, resolved.into(), command).await
    }

    /// `question/answer`
    pub async fn answer(
        self: &Arc<Self>,
        request: AnswerQuestion,
        command: Option<&Command>,
    ) -> Result<Settled, Problem> {
        within(
            "the answers",
            request.answers.iter().flatten().map(|it| it.len() + 1).sum(),
            MAX_ANSWER_BYTES,
        )?;
        let (id, count) = (&request.question_id, request.answers.len());
        let is_pending =
            |state: &SessionState| match state.questions.iter().find(|it| it.request.question_id == *id) {
                Some(it) if it.request.questions.len() != count => Err(invalid(format!(
                    "give one answer for each question: {} were asked",
                    it.request.questions.len()
                ))),
                found => Ok(found.is_some()),
            };
        let answered = QuestionAnswered::new(id, Answerer::User).answers(request.answers);
        self.settle("question", id.as_str(), is_pending, answered.into(), command).await
    }

    /// `id` is a session's id and the `seq` of the event that asked.
    async fn settle(
        self: &Arc<Self>,
        what: &str,
        id: &str,
        is_pending: impl FnOnce(&SessionState) -> Result<bool, Problem>,
        answer: EventData,
        command: Option<&Command>,
    ) -> Result<Settled, Problem> {
        let unknown = || {
            let message = format!("there is no {what} `{}`", text::one_line(id, 40));
            ProblemKind::NotFound.because(message).advise("`coder approvals` lists what is waiting.")
        };
        let (session_id, seq) = id.split_once('-').ok_or_else(unknown)?;
        let session = self.session(&session_id.into()).await.map_err(|_| unknown())?;
        let mut writer = session.writer().await?;
        let state = &writer.ledger.state;
        if !is_pending(state)? {
            let after = seq.parse::<u64>().map_err(|_| unknown())?.saturating_sub(1);
            let asked = session.events_after(after).await?.first().is_some_and(|event| match &event.data {
                EventData::ApprovalRequested(it) => what == "approval" && it.approval_id.as_str() == id,
                EventData::QuestionAsked(it) => what == "question" && it.question_id.as_str() == id,
                _ => false,
            });
            let settled = format!("the {what} {id} has been answered already, or its turn has ended");
            return Err(if asked { ProblemKind::AlreadySettled.because(settled) } else { unknown() });
        }
        let (batch, settled) =
            (Batch::new(state.running.as_ref().map(|turn| &turn.turn_id)), Settled::new(&session.id));
        writer.commit(batch.with(answer).answering(receipt(command, &settled))).await?;
        session.wake.notify_one();
        Ok(settled)
    }
}
