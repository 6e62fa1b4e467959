//! Approvals and questions: events that any client may answer. The first answer wins.

use super::{Access, Diff, Mode, Ruling};
use crate::{ApprovalId, CallId, QuestionId};

open_enums! {
    /// The answer to an approval.
    pub enum Decision {
        /// The call runs.
        Allow = "allow",
        /// The call fails, and the model is told why.
        Deny = "deny",
    }

    /// How long an `allow` lasts.
    #[derive(Default)]
    pub enum Scope {
        /// For this call.
        #[default]
        Once = "once",
        /// For the request's `subjects`, for the rest of the session.
        Session = "session",
        /// For the request's `subjects`, in every session of the workspace.
        Always = "always",
    }

    /// Who answered.
    pub enum Answerer {
        /// A client.
        User = "user",
        /// Nobody was available: the turn's `onAsk` is `deny`.
        Nobody = "nobody",
        /// Nobody answered in time.
        Timeout = "timeout",
    }
}

records! {
    /// A call needs a person's consent, to start or to go on. The request lapses when its call finishes.
    pub struct ApprovalRequested {
        /// The id to answer with.
        approval_id: ApprovalId,
        /// The call that waits.
        call_id: CallId,
        /// The tool that would run.
        name: String,
        /// A line for people: the path, pattern or command.
        title: String,
        /// All that it would do.
        accesses: Vec<Access>,
        /// Why the mode does not answer this.
        reason: String,
    } defaulted {
        /// Policy's answer to each access.
        rulings: Vec<Ruling>,
        /// What a `scope` beyond `once` would grant, such as `command(npm install)`. Empty if nothing can be.
        subjects: Vec<String>,
    } optional {
        /// When it is denied unless it has been answered, in milliseconds since the Unix epoch.
        expires_at: u64,
        /// The change that it would make to a file.
        diff: Diff,
        /// The least mode that would not have asked.
        needs_mode: Mode,
    }

    /// An approval was answered.
    pub struct ApprovalResolved {
        /// The approval.
        approval_id: ApprovalId,
        /// The answer.
        decision: Decision,
        /// Who gave it.
        by: Answerer,
    } defaulted {
        /// How long an `allow` lasts.
        scope: Scope,
    } optional {
        /// Words for the model.
        message: String,
    }

    /// One question to the user. Any answer may be free text.
    pub struct Question {
        /// The question.
        text: String,
    } defaulted {
        /// Suggested answers.
        options: Vec<String>,
        /// Whether several options may be picked.
        multiple: bool,
    }

    /// The model asks the user something. The questions lapse when their call finishes.
    pub struct QuestionAsked {
        /// The id to answer with.
        question_id: QuestionId,
        /// The call that waits.
        call_id: CallId,
        /// One to four questions.
        questions: Vec<Question>,
    } defaulted {
        /// Whether the model has handed over to the user: its one question says what they are to do.
        is_handoff: bool,
    } optional {
        /// When the turn goes on without an answer, in milliseconds since the Unix epoch.
        expires_at: u64,
    }

    /// Questions were answered.
    pub struct QuestionAnswered {
        /// The questions.
        question_id: QuestionId,
        /// Who answered.
        by: Answerer,
    } defaulted {
        /// For each question, the options picked or the text typed.
        answers: Vec<Vec<String>>,
    }
}
