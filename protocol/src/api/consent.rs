//! Methods that answer what waits for a person.

use crate::event::{Decision, Scope};
use crate::{ApprovalId, QuestionId, SessionId};

records! {
    /// Lists the approvals and questions that wait for an answer.
    pub struct ListApprovals {} optional {
        /// Only those of this session.
        session_id: SessionId,
    }

    /// Answers an approval. A second answer fails with `alreadySettled`.
    pub struct ResolveApproval {
        /// The approval.
        approval_id: ApprovalId,
        /// The answer.
        decision: Decision,
    } optional {
        /// How long an `allow` lasts: `once` by default.
        scope: Scope,
        /// Words for the model, to go with a denial.
        message: String,
        /// Makes a retry safe.
        command_id: String,
    }

    /// Answers the model's questions. A second answer fails with `alreadySettled`.
    pub struct AnswerQuestion {
        /// The questions.
        question_id: QuestionId,
        /// For each question, the options picked or the text typed.
        answers: Vec<Vec<String>>,
    } optional {
        /// Makes a retry safe.
        command_id: String,
    }

    /// An answer was stored.
    pub struct Settled {
        /// The session that goes on.
        session_id: SessionId,
    } defaulted {
        /// What was granted beyond this call.
        granted: Vec<String>,
    }
}
