//! Queuing the turn that lands a worktree's work.

use std::sync::Arc;

use coderd_protocol::api::{Land, Submitted};
use coderd_protocol::event::{Check, CheckOutcome, Landing, Receipt};
use coderd_protocol::{Problem, ProblemKind};

use super::changes::{idle, queue_checks};
use super::validity::settle_checks;
use super::{Command, check_env, invalid, within};
use crate::{Agent, unblock, worktrees};

impl Agent {
    /// `workspace/land`
    pub async fn land(
        self: &Arc<Self>,
        request: Land,
        command: Option<&Command>,
    ) -> Result<Submitted, Problem> {
        check_env(request.env.as_ref()).and(within(
            "the message",
            request.message.as_ref().map_or(0, String::len),
            64 << 10,
        ))?;
        let session = self.session(&request.session_id).await?;
        let mut writer = idle(&session).await?;
        if let Some(env) = &request.env {
            session.replace_environment(env).await?;
        }
        let (config, fold) = (session.config(&mut writer).await?, &writer.fold);
        let summary = &fold.state.summary;
        let (worktree, checkout) = summary
            .worktree
            .as_ref()
            .zip(worktrees::checkout(summary, &session.environment().await.client))
            .ok_or_else(|| {
                let problem = invalid(format!("the session {} has no worktree", session.id));
                problem.advise(
                    "Name the session or the subagent that has one: `coder sessions list` shows them.",
                )
            })?;
        let target = request.target.or(worktree.target.clone());
        let target = target.ok_or_else(|| {
            invalid("no branch was checked out when its worktree was made").advise("Name one with --onto.")
        })?;
        let target = unblock(move || checkout.tip_of(&target).map(|_| target)).await;
        let target = target.map_err(|error| {
            ProblemKind::NotFound.because(error.to_string()).advise("Name another with --onto.")
        })?;

        let again = |it: &Receipt| Check::new(&it.command).cwd(it.cwd.clone()).chosen_by(it.chosen_by);
        let ran = fold.receipts.iter().filter(|it| it.outcome != CheckOutcome::Void).map(again).collect();
        let verifies = request.verify != Some(false);
        let sources = [request.checks, fold.checks.clone(), config.checks(), ran];
        let checks = settle_checks(
            sources.into_iter().find(|it| verifies && !it.is_empty()).unwrap_or_default(),
            &summary.cwd,
        )?;
        if verifies && checks.is_empty() {
            let problem =
                ProblemKind::NotFound.because("the session has run no check, and the settings name none");
            return Err(problem.advise("Name one with --check CMD, or land it unchecked with --no-verify."));
        }
        let message = [
            request.message.unwrap_or_default(),
            summary.title.clone(),
            format!("The work of {}", session.id),
        ];
        let message = message.into_iter().find(|it| !it.trim().is_empty()).unwrap_or_default();
        let landing = Landing::new(target, message, request.keep_conflict);
        queue_checks(&session, &mut writer, checks, Some(landing), command).await
    }
}
