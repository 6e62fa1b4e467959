//! Refusing a submission that could not be carried out as it asks.

use coderd_config::{Rule, RuleKind, Settings};
use coderd_protocol::api::SubmitTurn;
use coderd_protocol::event::{Check, Input, Mode, ModelChoice, OnAsk, PermissionSet, SandboxKind};
use coderd_protocol::{OpenTurn, Problem, ProblemKind, SessionSummary};

use super::{MAX_LIST, at_most, check_env, invalid, known, within};

const MAX_INPUT_BYTES: usize = 4 << 20;
const MAX_CHECKS: usize = 20;

/// A running turn can't be changed, and a choice that would be passed over is not accepted.
pub(super) fn check_steering(
    request: &SubmitTurn,
    turn: &OpenTurn,
    session: &SessionSummary,
) -> Result<(), Problem> {
    let (asked, running) = (request.model.clone().unwrap_or_default(), &turn.request.model);
    let parts = [
        (&asked.provider, &running.provider),
        (&asked.name, &running.name),
        (&asked.base_url, &running.base_url),
        (&asked.profile, &running.profile),
    ];
    let differences = [
        ("mode", request.mode.is_some_and(|asked| asked != session.mode)),
        ("permission set", request.permissions.is_some() && request.permissions != session.permissions),
        ("sandbox", request.sandbox.is_some() && request.sandbox != session.sandbox),
        (
            "checks",
            request.checks.as_ref().is_some_and(|asked| {
                asked.iter().map(|it| &it.command).ne(turn.request.checks.iter().map(|it| &it.command))
            }) || request.verify.is_some_and(|asked| asked != turn.request.verifies),
        ),
        (
            "agent",
            request.agent.as_ref().is_some_and(|asked| asked != session.agent.as_deref().unwrap_or_default()),
        ),
        ("trust", request.trust == Some(true) && turn.request.trusted.is_empty()),
        ("model", parts.iter().any(|(asked, running)| asked.is_some() && asked != running)),
        ("effort", asked.effort.is_some() && asked.effort != running.effort),
        (
            "limit on cost",
            request.max_cost_usd.is_some() && request.max_cost_usd != turn.request.max_cost_usd,
        ),
        ("limit on time", request.max_secs.is_some() && request.max_secs != turn.request.max_secs),
        ("limit on steps", request.max_steps.is_some_and(|asked| asked != turn.request.max_steps)),
    ];
    differences.iter().find(|(_, differs)| *differs).map_or(Ok(()), |(what, _)| {
        Err(invalid(format!("a message that steers can't change the running turn's {what}"))
            .advise("Queue it, or interrupt that turn first."))
    })
}

/// Gives each check its folder, and refuses any that could not be run.
pub(super) fn settle_checks(mut checks: Vec<Check>, cwd: &str) -> Result<Vec<Check>, Problem> {
    if checks.len() > MAX_CHECKS {
        return Err(ProblemKind::TooLarge.because(format!("a turn can have at most {MAX_CHECKS} checks")));
    }
    for check in &mut checks {
        within("a check", check.command.len(), 16 << 10)?;
        at_most("paths", check.paths.len(), MAX_LIST)?;
        check
            .paths
            .iter()
            .try_for_each(|path| Rule::new(RuleKind::Read, path).map(drop))
            .map_err(|why| invalid(format!("a check's path: {why}")))?;
        if check.command.trim().is_empty()
            || check.timeout_secs.is_some_and(|seconds| !(1..=3600).contains(&seconds))
        {
            return Err(invalid("a check needs a command, and any timeout must be from 1 to 3600 seconds"));
        }
        let folder = std::path::Path::new(cwd)
            .join(check.cwd.as_deref().unwrap_or_default())
            .components()
            .collect::<std::path::PathBuf>();
        (check.command, check.cwd) =
            (check.command.trim().to_owned(), Some(folder.to_string_lossy().into_owned()));
    }
    Ok(checks)
}

pub(super) fn check_input(request: &SubmitTurn) -> Result<(), Problem> {
    known("onAsk", request.on_ask, OnAsk::ALL)?;
    known("mode", request.mode, Mode::ALL)?;
    known("permissions", request.permissions, PermissionSet::ALL)?;
    known("sandbox", request.sandbox, SandboxKind::ALL)?;
    check_env(request.env.as_ref())?;
    let text = Input::join(&request.input);
    within("the message", text.len(), MAX_INPUT_BYTES)
        .map_err(|problem| problem.advise("Put the text in a file, and name that file in the message."))?;
    if request.input.contains(&Input::Unknown) {
        Err(invalid("each part of `input` must have the type `text` or `image`"))
    } else if text.trim().is_empty() && Input::images(&request.input).next().is_none() {
        Err(invalid("the message is empty"))
    } else if request.max_steps == Some(0) {
        Err(invalid("`maxSteps` must be at least 1"))
    } else if request.max_secs == Some(0) || request.max_cost_usd.is_some_and(|most| most <= 0.0) {
        Err(invalid("`maxSecs` and `maxCostUsd` must be above 0"))
    } else {
        Ok(())
    }
}

pub(super) fn check_model(model: Option<&ModelChoice>, settings: &Settings) -> Result<(), Problem> {
    let Some(model) = model else { return Ok(()) };
    within(
        "`model`",
        [&model.provider, &model.name, &model.base_url, &model.profile]
            .into_iter()
            .flatten()
            .map(String::len)
            .sum(),
        4096,
    )?;
    coderd_models::check(model, settings)
}
