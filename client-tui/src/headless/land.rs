//! `coder land`

use clap::Args;
use coderd_protocol::api::{self, SubmitTurn};
use coderd_protocol::event::{Check, Input, LandingFinished, LandingOutcome, OnAsk, TurnState};
use coderd_protocol::{Problem, SessionId};

use super::report::{Output, Reporter};
use crate::console::Tone;
use crate::exit::Exit;
use crate::invocation::Invocation;

/// A conflict may hide a failing check, so one round may not be enough.
const MAX_FIXES: u32 = 2;

#[derive(Args, Default)]
pub(crate) struct Land {
    /// The session [default: this workspace's latest]
    id: Option<String>,
    /// Run this on the merged tree [default: the session's checks]
    #[arg(long, value_name = "CMD")]
    check: Vec<String>,
    /// Run no check
    #[arg(long, conflicts_with = "check")]
    no_verify: bool,
    /// The branch [default: the one that the worktree was made from]
    #[arg(long, value_name = "BRANCH")]
    onto: Option<String>,
    /// The message for what is not committed yet [default: the session's title]
    #[arg(short, long, value_name = "TEXT")]
    message: Option<String>,
    /// Hand a conflict or a failing check back to the session, and then try again
    #[arg(long)]
    fix: bool,
    /// What goes to standard output
    #[arg(long, value_enum, default_value_t)]
    output: Output,
    /// Whether standard output is another command's.
    #[arg(skip)]
    is_part: bool,
}

impl Land {
    pub(super) fn of(id: &SessionId) -> Self {
        Self { id: Some(id.to_string()), is_part: true, ..Self::default() }
    }

    pub(crate) async fn execute(self, here: &Invocation) -> Result<Exit, Problem> {
        let id = &here.session(self.id.as_deref()).await?.session_id;
        let checks: Vec<_> = self.check.iter().map(Check::new).collect();
        let request = api::Land::new(id)
            .checks(checks.clone())
            .verify(!self.no_verify)
            .target(self.onto)
            .message(self.message);
        let mut fixes = if self.fix { MAX_FIXES } else { 0 };
        loop {
            let mut reporter = Reporter::new(here.console, self.output, id);
            let turn = here
                .follow(
                    id,
                    request.clone().keep_conflict(fixes > 0).env(here.env.clone()),
                    Some(&mut reporter),
                )
                .await?;
            let problem = turn.landing.as_ref().and_then(task);
            let Some(problem) = problem.as_ref().filter(|_| fixes > 0) else {
                let exit = reporter.finish(
                    &turn.id,
                    &turn.ended,
                    &turn.landing.and_then(|it| it.commit).filter(|_| !self.is_part).unwrap_or_default(),
                )?;
                problem.filter(|_| !self.fix).inspect(|_| {
                    here.console.tell(
                        Tone::Plain,
                        &format!("To hand that back to the session: coder land {id} --fix"),
                    )
                });
                return Ok(exit);
            };
            here.console.tell(
                Tone::Urgent,
                &format!("Back to the session: {}", problem.lines().next().unwrap_or_default()),
            );
            let fix = SubmitTurn::new(id, Input::text(problem)).on_ask(OnAsk::Deny).env(here.env.clone());
            let turn = here
                .follow(id, fix.checks(Some(checks.clone()).filter(|it| !it.is_empty())), Some(&mut reporter))
                .await?;
            if turn.ended.state != TurnState::Completed {
                return reporter.finish(&turn.id, &turn.ended, &turn.reply);
            }
            fixes -= 1;
        }
    }
}

/// What the model is asked, if it can help.
fn task(landing: &LandingFinished) -> Option<String> {
    let advice = match landing.outcome {
        LandingOutcome::Conflict => {
            "Those files now have conflict markers. Resolve each so that both sides keep their purpose, and run the tests."
        }
        LandingOutcome::ChecksFailed => {
            "Your files now hold that merge. Fix the cause without weakening the check or undoing the others' work."
        }
        _ => return None,
    };
    Some(format!("Your work could not be landed: {}\n\n{advice} You need not commit.", landing.detail))
}
