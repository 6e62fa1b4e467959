//! Answers to approvals and questions. The session's one writer makes the first answer win.

use std::sync::Arc;

use coderd_protocol::api::{AnswerQuestion, ListApprovals, ResolveApproval, Settled};
use coderd_protocol::event::{Answerer, ApprovalResolved, Decision, QuestionAnswered, Scope};
use coderd_protocol::{EventData, Inbox, Problem, ProblemKind, SessionState, text};

use super::{Command, command_record, invalid, known, within};
use crate::Agent;
use crate::writer::Batch;

const MAX_ANSWER_BYTES: usize = 64 << 10;

/// The session that an approval or a question belongs to.
fn session_of(id: &str) -> coderd_protocol::SessionId {
    id.split('-').next().unwrap_or_default().into()
}

impl Agent {
    /// `approval/list`
    pub async fn inbox(self: &Arc<Self>, request: ListApprovals) -> Result<Inbox, Problem> {
        if let Some(id) = &request.session_id {
            self.session(id).await?;
        }
        Ok(self.session_feed.inbox(request.session_id.as_ref()))
    }

    /// `approval/resolve`
    pub async fn resolve(
        self: &Arc<Self>,
        mut request: ResolveApproval,
        command: Option<&Command>,
    ) -> Result<Settled, Problem> {
        known("decision", Some(request.decision), Decision::ALL)?;
        let scope = known("scope", request.scope, Scope::ALL)?.unwrap_or_default();
        within("the message", request.message.as_ref().map_or(0, String::len), MAX_ANSWER_BYTES)?;
        let id = &request.approval_id;
        self.screen_words(&session_of(id.as_str()), request.message.iter_mut().collect()).await?;
        let answer = async |state: &SessionState| {
            let Some(pending) = state.approvals.iter().find(|it| it.request.approval_id == *id) else {
                return Ok(None);
            };
            let is_lasting = request.decision == Decision::Allow
                && scope != Scope::Once
                && !pending.request.subjects.is_empty();
            let (scope, granted) = if is_lasting {
                (scope, pending.request.subjects.clone())
            } else {
                (Scope::Once, Vec::new())
            };
            // A workspace is asked only once whether the weaker sandbox will do.
            let is_kept = |subject: &&String| scope == Scope::Always || subject.starts_with("sandbox(");
            let kept: Vec<_> = pending.request.subjects.iter().filter(is_kept).cloned().collect();
            if request.decision == Decision::Allow && !kept.is_empty() {
                self.keep_grants(state.summary.project(), kept).await?;
            }
            Ok(Some((
                ApprovalResolved::new(id, request.decision, Answerer::User)
                    .scope(scope)
                    .message(request.message)
                    .into(),
                granted,
            )))
        };
        self.settle("approval", id.as_str(), answer, command).await
    }

    /// `question/answer`
    pub async fn answer(
        self: &Arc<Self>,
        mut request: AnswerQuestion,
        command: Option<&Command>,
    ) -> Result<Settled, Problem> {
        within(
            "the answers",
            request.answers.iter().flatten().map(|it| it.len() + 1).sum(),
            MAX_ANSWER_BYTES,
        )?;
        let (id, count) = (&request.question_id, request.answers.len());
        self.screen_words(&session_of(id.as_str()), request.answers.iter_mut().flatten().collect()).await?;
        let answer = async |state: &SessionState| match state
            .questions
            .iter()
            .find(|it| it.request.question_id == *id)
        {
            Some(it) if it.request.questions.len() != count => Err(invalid(format!(
                "give one answer for each question: {} were asked",
                it.request.questions.len()
            ))),
            found => Ok(found.map(|_| {
                (QuestionAnswered::new(id, Answerer::User).answers(request.answers).into(), Vec::new())
            })),
        };
        self.settle("question", id.as_str(), answer, command).await
    }

    /// `id` is a session's id and the `seq` of the event that asked. If that is still pending, `answer` gives the event
    /// that settles it, and what it grants.
    async fn settle(
        self: &Arc<Self>,
        what: &str,
        id: &str,
        answer: impl AsyncFnOnce(&SessionState) -> Result<Option<(EventData, Vec<String>)>, Problem>,
        command: Option<&Command>,
    ) -> Result<Settled, Problem> {
        let unknown = || {
            let message = format!("there is no {what} `{}`", text::one_line(id, 40));
            ProblemKind::NotFound.because(message).advise("`coder approvals` lists what is waiting.")
        };
        let (session_id, seq) = id.split_once('-').ok_or_else(unknown)?;
        let session = self.session(&session_id.into()).await.map_err(|_| unknown())?;
        let mut writer = session.writer().await?;
        let state = &writer.fold.state;
        let Some((answer, granted)) = answer(state).await? else {
            let after = seq.parse::<u64>().map_err(|_| unknown())?.saturating_sub(1);
            let asked = session.events_after(after).await?.first().is_some_and(|event| match &event.data {
                EventData::ApprovalRequested(it) => what == "approval" && it.approval_id.as_str() == id,
                EventData::QuestionAsked(it) => what == "question" && it.question_id.as_str() == id,
                _ => false,
            });
            let settled = format!("the {what} {id} has been answered already, or its turn has ended");
            return Err(if asked { ProblemKind::AlreadySettled.because(settled) } else { unknown() });
        };
        let (batch, settled) = (
            Batch::new(state.running.as_ref().map(|turn| &turn.turn_id)),
            Settled::new(&session.id).granted(granted),
        );
        writer.commit(batch.with(answer).answering(command_record(command, &settled))).await?;
        session.wake.notify_one();
        Ok(settled)
    }
}
