//! Raising an approval, and settling what nobody has answered in time.

use coderd_policy::Judgement;
use coderd_protocol::event::{
    Access, Answerer, ApprovalRequested, ApprovalResolved, Decision, OnAsk, QuestionAnswered,
};
use coderd_protocol::{ApprovalId, CallId, Problem};

use crate::access::SessionConfig;
use crate::writer::{Batch, Writer};

/// What a person is asked about.
pub(crate) struct Request<'a> {
    pub(crate) call_id: &'a CallId,
    pub(crate) tool: &'a str,
    pub(crate) title: String,
    pub(crate) accesses: Vec<Access>,
    pub(crate) diff: Option<String>,
}

pub(crate) fn request(
    writer: &Writer<'_>,
    batch: &mut Batch,
    config: &SessionConfig,
    on_ask: OnAsk,
    request: Request<'_>,
    judgement: Judgement,
) -> ApprovalId {
    let (id, diff) = (ApprovalId::from(writer.next_id(batch)), request.diff.map(|diff| batch.diff(diff)));
    let expires_at =
        config.settings.permissions.approval_timeout.map(|timeout| batch.at + timeout.as_millis() as u64);
    let subjects: Vec<_> = judgement.subjects.iter().map(ToString::to_string).collect();
    let requested = ApprovalRequested::new(
        &id,
        request.call_id,
        request.tool,
        request.title,
        request.accesses,
        judgement.ruling.reason,
    );
    batch.push(
        requested
            .rulings(judgement.rulings)
            .subjects(subjects)
            .diff(diff)
            .needs_mode(judgement.needs)
            .expires_at(expires_at),
    );
    if on_ask == OnAsk::Deny {
        batch.push(ApprovalResolved::new(&id, Decision::Deny, Answerer::Nobody));
    }
    id
}

/// Settles what is overdue. Gives the time at which to look again, which is now if anything was.
pub(crate) async fn expire(writer: &mut Writer<'_>) -> Result<Option<u64>, Problem> {
    let state = &writer.fold.state;
    let mut batch = Batch::new(state.running.as_ref().map(|turn| &turn.turn_id));
    let deadlines = state.approvals.iter().map(|it| it.request.expires_at);
    let (now, next) =
        (batch.at, deadlines.chain(state.questions.iter().map(|it| it.request.expires_at)).flatten().min());
    for pending in state.questions.iter().filter(|it| it.request.expires_at.is_some_and(|at| at <= now)) {
        batch.push(QuestionAnswered::new(&pending.request.question_id, Answerer::Timeout));
    }
    for pending in
        state.approvals.iter().filter(|pending| pending.request.expires_at.is_some_and(|at| at <= now))
    {
        batch.push(ApprovalResolved::new(&pending.request.approval_id, Decision::Deny, Answerer::Timeout));
    }
    if !batch.events.is_empty() {
        writer.commit(batch).await?;
    }
    Ok(next)
}
