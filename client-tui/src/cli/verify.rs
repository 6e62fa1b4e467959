//! `coder verify` and `coder review`

use clap::Args;
use coderd_protocol::api::{self, CreateSession, DeleteSession, GetDiff, Selection};
use coderd_protocol::event::{Check, CheckOutcome, ProofResult, TurnEnded, Verification};
use coderd_protocol::{Problem, SessionId, SessionSummary, text};

use super::follow::follow;
use super::report::{Output, Reporter};
use crate::console::Tone;
use crate::exit::Exit;
use crate::format::Card;
use crate::invocation::Invocation;
use crate::options::{ModelArgs, ProofArgs};

/// How much of a change to the tests is shown before the user is asked to accept it.
const MAX_SHOWN_FILES: usize = 5;
const MAX_SHOWN_BYTES: usize = 3000;

#[derive(Args)]
pub(crate) struct Verify {
    /// The session [default: this workspace's latest]
    id: Option<String>,
    /// Prove this checkout's changes since it branched from REF. No session is needed
    #[arg(long, value_name = "REF", conflicts_with_all = ["id", "last"])]
    base: Option<String>,
    /// Run this command, instead of the checks in the session, the settings or the project
    #[arg(long, value_name = "CMD")]
    check: Vec<String>,
    /// Run nothing: show the latest proof, and whether it is stale
    #[arg(long, conflicts_with_all = ["check", "accept_old_failures", "forget_known_failures", "ProofArgs"])]
    last: bool,
    /// Record the tests that were already failing as known failures of this workspace
    #[arg(long)]
    accept_old_failures: bool,
    /// Forget which failures are known in this workspace
    #[arg(long)]
    forget_known_failures: bool,
    /// With --base, exit 1 if the change is unverified. Without --base, it always does
    #[arg(long)]
    require_verified: bool,
    /// With --base, use the checks in the project's settings as they are now
    #[arg(long, requires = "base")]
    trust: bool,
    /// What goes to standard output
    #[arg(long, value_enum, default_value_t)]
    output: Output,
    /// The same as --output json
    #[arg(long, conflicts_with = "output")]
    json: bool,
    /// Print the proof card as Markdown
    #[arg(long, conflicts_with_all = ["output", "json"])]
    markdown: bool,
    #[command(flatten)]
    proof: ProofArgs,
}

#[derive(Args)]
pub(crate) struct Review {
    #[command(flatten)]
    verify: Verify,
    #[command(flatten)]
    model: ModelArgs,
}

impl Review {
    pub(crate) async fn execute(self, invocation: &Invocation) -> Result<Exit, Problem> {
        self.verify.run(invocation, Some(self.model)).await
    }
}

impl Verify {
    pub(crate) async fn execute(self, invocation: &Invocation) -> Result<Exit, Problem> {
        self.run(invocation, None).await
    }

    /// `reviewer` is there for a review.
    async fn run(mut self, invocation: &Invocation, reviewer: Option<ModelArgs>) -> Result<Exit, Problem> {
        if self.json {
            self.output = Output::Json;
        }
        if self.base.is_none() {
            let session = invocation.session(self.id.as_deref()).await?;
            return if self.last {
                self.show_last(invocation, &session).await
            } else {
                self.prove(invocation, &session.session_id, reviewer).await
            };
        }
        // The daemon runs commands only in a session, so one is made that keeps nothing.
        let create = CreateSession::new(invocation.cwd()?).env(invocation.env.clone()).ephemeral(true);
        let id = invocation.daemon().await?.call(create).await?.session_id;
        let exit = self.prove(invocation, &id, reviewer).await;
        let _ = invocation.client.call(DeleteSession::new(&id)).await;
        exit
    }

    async fn show_last(&self, invocation: &Invocation, session: &SessionSummary) -> Result<Exit, Problem> {
        let last = invocation.client.call(api::GetReceipts::new(&session.session_id)).await?;
        let card =
            Card { proof: last.proof.as_ref(), receipts: &last.receipts, review: last.review.as_ref() };
        let standing = if last.stale {
            "Stale: the workspace has changed since."
        } else if last.receipts.is_empty() && last.proof.is_some() {
            "No check has run on these changes."
        } else if last.receipts.is_empty() {
            "No check has run."
        } else if session.worktree.is_some() {
            "Current. This is about the session's worktree, and not your checkout."
        } else {
            "Current."
        };
        match self.output {
            Output::Text if self.markdown => {
                invocation.console.line(&format!("{}\n\n{standing}", card.markdown()))?
            }
            Output::Text => invocation.console.line(format!("{}\n{standing}", card.text()).trim_start())?,
            _ => invocation.console.json(&last)?,
        }
        let is_sound = match &last.proof {
            Some(proof) => proof.result.verification() == Verification::Verified,
            None => {
                !last.receipts.is_empty() && last.receipts.iter().all(|it| it.outcome == CheckOutcome::Passed)
            }
        };
        Ok(if is_sound && !last.stale { Exit::Done } else { Exit::Incomplete })
    }

    async fn prove(
        &self,
        invocation: &Invocation,
        id: &SessionId,
        reviewer: Option<ModelArgs>,
    ) -> Result<Exit, Problem> {
        let options = self.proof.options(reviewer.is_some());
        let request = api::Verify::new(id)
            .checks(self.check.iter().map(Check::new).collect::<Vec<_>>())
            .proof(options.base(self.base.clone()).accept_old_failures(self.accept_old_failures))
            .forget_known_failures(self.forget_known_failures)
            .model(reviewer.as_ref().and_then(ModelArgs::choice))
            .trust(self.trust)
            .env(invocation.env.clone());
        let mut reporter = Reporter::new(invocation.console, self.output, id);
        reporter.has_session = self.base.is_none();
        let turn = follow(invocation, id, request, Some(&mut reporter)).await?;
        let ended = &turn.ended;
        let failures = ended.summary.receipts.iter().filter(|it| it.outcome == CheckOutcome::Failed);
        let mut printed = failures.map(|it| it.output.as_str()).collect::<Vec<_>>().join("\n");
        if self.markdown {
            printed = Card::of(ended).markdown();
        }
        let exit = reporter.finish(&turn.id, ended, &printed)?;
        if self.base.is_none() && self.output == Output::Text {
            offer_acceptance(invocation, id, ended).await;
        }
        let is_strict = self.require_verified || self.base.is_none();
        let is_unread = ended.review.as_ref().is_some_and(|it| it.failure.is_some());
        let falls_short = is_unread || (is_strict && ended.verification == Verification::Unverified);
        Ok(if exit == Exit::Done && falls_short { Exit::Incomplete } else { exit })
    }
}

/// Shows what keeps a change from being verified, where only the user can accept that, and says how to.
pub(super) async fn offer_acceptance(invocation: &Invocation, id: &SessionId, ended: &TurnEnded) {
    let Some(proof) = &ended.proof else { return };
    let console = invocation.console;
    if proof.result == ProofResult::OldFailures {
        console.tell(
            Tone::Plain,
            &format!("To mark those failures as known: coder verify {id} --accept-old-failures"),
        );
    }
    if !proof.changed_tests.is_empty() || !proof.silenced.is_empty() {
        let Ok(session) = invocation.session(Some(id.as_str())).await else { return };
        for file in proof.test_files.iter().take(MAX_SHOWN_FILES) {
            let selection = Selection::new().path(format!("{}/{}", session.workspace, file.path));
            if let Ok(diff) = invocation.client.call(GetDiff::new(id, selection)).await {
                console.tell(Tone::Plain, text::head(&diff.patch, MAX_SHOWN_BYTES).trim_end());
            }
        }
        let advice = format!(
            "`coder diff {id}` shows it all. If the tests are right so: coder verify {id} --allow-test-changes"
        );
        console.tell(Tone::Plain, &advice);
    }
}
