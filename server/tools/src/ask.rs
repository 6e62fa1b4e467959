//! `ask`: questions to the user.

use coderd_protocol::event::{Answerer, Question, QuestionAnswered};
use serde::Deserialize;

use crate::call::Tool;
use crate::{Asking, Context, Failure, Outcome, Plan};

const MAX_QUESTIONS: usize = 4;
pub(crate) const MAX_BYTES: usize = 8 << 10;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Ask {
    questions: Vec<Question>,
}

impl Tool for Ask {
    const NAME: &str = "ask";
    const DESCRIPTION: &str = "Ask the user one to four questions, when only they can know the answer.";
    const PARAMETERS: &str = concat!(
        r#"{"type":"object","properties":{"questions":{"type":"array","items":{"type":"object","properties":{"text":{"type":"string"},"#,
        r#""options":{"type":"array","items":{"type":"string"}},"multiple":{"type":"boolean"}},"required":["text"]}}},"required":["questions"]}"#,
    );
    const READS_ONLY: bool = false;
    type Arguments = Self;

    fn plan(Self { questions }: Self, _: &Context) -> Result<Plan, Failure> {
        let bytes: usize =
            questions.iter().flat_map(|it| it.options.iter().chain([&it.text])).map(|it| it.len() + 1).sum();
        if !(1..=MAX_QUESTIONS).contains(&questions.len()) || bytes > MAX_BYTES {
            return Err(Failure::invalid(format!(
                "Ask 1 to {MAX_QUESTIONS} questions, in under {MAX_BYTES} bytes."
            )));
        }
        Ok(Plan::Ask(Asking { questions, is_handoff: false, timeout_secs: None }))
    }
}

/// The result of an `ask` call.
pub fn answered(questions: &[Question], reply: &QuestionAnswered) -> Outcome {
    if reply.by == Answerer::Nobody {
        return Outcome::text("Nobody is available to answer. Choose sensibly, and say what you assumed.");
    } else if reply.by == Answerer::Timeout {
        return Outcome::text("The user did not reply in time. Go on without them, and say what is left.");
    } else if reply.answers.iter().all(Vec::is_empty) {
        return Outcome::text("The user chose not to answer. Choose sensibly, and say what you assumed.");
    }
    let pair = |(question, answer): (&Question, &Vec<String>)| {
        format!("Q: {}\nA: {}\n", question.text, answer.join("; "))
    };
    Outcome::text(questions.iter().zip(&reply.answers).map(pair).collect::<String>())
}
