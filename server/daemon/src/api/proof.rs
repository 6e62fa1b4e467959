//! Checking a session's work, and landing it.

use std::path::PathBuf;

use coderd_history::Scrutiny;
use coderd_protocol::api::{GetReceipts, Land, Receipts, Submitted, Verify};
use coderd_protocol::event::{Check, Landing, ProofOptions, TurnEnded};
use coderd_protocol::{Env, Problem, ProblemKind, SessionSummary};
use coderd_store::Consent;
use coderd_workspace::git::{Git, commits};

use coderd_access::{ConfigInputs, Earlier, SessionConfig, build_config, project};
use coderd_agent::validation::{check_model, check_proof_options, settle_checks};

use super::changes::check_idle;
use super::routes::Call;
use super::routes::Routes;
use super::turns::queue_without_model;
use coderd_agent::keeping;
use coderd_agent::validation::check_env;
use coderd_agent::validation::invalid;
use coderd_agent::validation::within;
use coderd_agent::worktrees;
use coderd_engine::SessionFold;
use coderd_tools::unblock;

pub(super) fn register(routes: &mut Routes) {
    routes.add(verify);
    routes.add(receipts);
    routes.add(land);
}

/// `workspace/verify`
async fn verify(api: Call, request: Verify) -> Result<Submitted, Problem> {
    check_env(request.env.as_ref())?;
    let session = api.sessions.load(&request.session_id).await?.reserve().await;
    check_idle(&session).await?;
    let fold = session.read(SessionFold::clone).await?;
    let env = match &request.env {
        Some(env) => env.clone(),
        None => session.environment.get().await.client,
    };
    let mut config = session.config().await?;
    let mut trusted = Vec::new();
    if request.trust {
        trusted =
            project::hashes(&api.services.setup, fold.state.summary.project(), &config.inputs.start, &env)
                .await;
        let inputs = ConfigInputs { trusted: trusted.clone(), ..config.inputs.clone() };
        config = build_config(&api.services.configs, inputs, &env, Earlier::default()).await?.into();
    }
    let (checks, are_named) = checks_for(request.checks, &fold, &config)?;
    let mut options = request.proof;
    check_proof_options(options.as_ref())?;
    check_model(request.model.as_ref(), &config.settings)?;
    if let Some(base) = options.as_mut().and_then(|it| it.base.as_mut()) {
        *base = branch_point(&fold.state.summary, base.clone(), &env).await?;
    }
    if request.forget_known_failures {
        let consents = api.services.setup.store.consents();
        let known = consents.list(config.project_root(), Consent::KnownFailure).await?;
        consents.change(config.project_root(), Consent::KnownFailure, known, Vec::new()).await?;
    }
    queue_without_model(&api, &session, request.env.as_ref(), |mut turn| {
        turn.model = request.model.unwrap_or(turn.model);
        turn.trusted = trusted;
        turn.checks(checks).has_named_checks(are_named).checks_only(true).verifies(true).proof(options)
    })
    .await
}

/// The checks that were asked for, else the session's, else the settings'. It also says whether they are named ones.
fn checks_for(
    asked: Vec<Check>,
    fold: &SessionFold,
    config: &SessionConfig,
) -> Result<(Vec<Check>, bool), Problem> {
    let named = if asked.is_empty() { fold.named_checks.clone() } else { asked };
    let are_named = !named.is_empty();
    Ok((settle_checks(if are_named { named } else { config.checks() }, &fold.state.summary.cwd)?, are_named))
}

async fn branch_point(session: &SessionSummary, revision: String, env: &Env) -> Result<String, Problem> {
    if session.worktree.is_some() {
        return Err(invalid("a session in a worktree is proven against the branch that it lands on")
            .advise("Leave out --base."));
    }
    let workspace = PathBuf::from(&session.workspace);
    let env = coderd_access::variables::for_commands(env);
    unblock(move || commits::branch_point(&Git::at(&workspace, &env), &revision)).await.map_err(|error| {
        ProblemKind::NotFound
            .because(error.to_string())
            .advise("Name a branch or a commit. A shallow clone must fetch its history first.")
    })
}

/// `workspace/receipts`
async fn receipts(api: Call, request: GetReceipts) -> Result<Receipts, Problem> {
    let session = api.sessions.load(&request.session_id).await?;
    let (Some(latest), earlier) =
        session.read(|fold| (fold.last_proven.clone(), fold.earlier_proven.clone())).await?
    else {
        return Ok(Receipts::new([], false));
    };
    let tree = keeping::tree(&session, Scrutiny::Contents).await?;
    let holds = |ended: &&TurnEnded| {
        let receipts = &ended.summary.receipts;
        tree.is_some() && !receipts.is_empty() && receipts.iter().all(|receipt| receipt.tree == tree)
    };
    let current = earlier.iter().map(|it| &**it).chain([&latest]).rfind(holds).cloned();
    let is_stale = current.is_none() && !latest.summary.receipts.is_empty();
    let ended = current.unwrap_or(latest);
    Ok(Receipts::new(ended.summary.receipts, is_stale).proof(ended.proof).review(ended.review))
}

/// `workspace/land`
async fn land(api: Call, request: Land) -> Result<Submitted, Problem> {
    check_env(request.env.as_ref()).and(within(
        "the message",
        request.message.as_ref().map_or(0, String::len),
        64 << 10,
    ))?;
    let session = api.sessions.load(&request.session_id).await?.reserve().await;
    check_idle(&session).await?;
    if let Some(env) = &request.env {
        session.environment.replace(env).await?;
    }
    let config = session.config().await?;
    let fold = session.read(SessionFold::clone).await?;
    let summary = &fold.state.summary;
    let (worktree, checkout) = summary
        .worktree
        .as_ref()
        .zip(worktrees::checkout(summary, &session.environment.get().await.client))
        .ok_or_else(|| {
            let problem = invalid(format!("the session {} has no worktree", session.id));
            problem.advise("Name the session or the subagent that has one: `coder sessions list` shows them.")
        })?;
    let target = request.target.or(worktree.target.clone());
    let target = target.ok_or_else(|| {
        invalid("no branch was checked out when its worktree was made").advise("Name one with --onto.")
    })?;
    let onto = request.onto;
    let find = move || match onto {
        Some(revision) => checkout.bare().find_commit(&revision).map(|commit| (target, Some(commit))),
        None => checkout.tip_of(&target).map(|_| (target, None)),
    };
    let (target, onto) = unblock(find).await.map_err(|error| {
        ProblemKind::NotFound.because(error.to_string()).advise("Name another with --onto.")
    })?;

    let verifies = request.verify != Some(false);
    let (checks, are_named) = checks_for(request.checks, &fold, &config)?;
    let is_described = request.message.as_ref().is_none_or(|it| it.trim().is_empty());
    let message =
        [request.message.unwrap_or_default(), summary.title.clone(), format!("The work of {}", session.id)];
    let message = message.into_iter().find(|it| !it.trim().is_empty()).unwrap_or_default();
    let landing = Landing::new(target, message, request.keep_conflict)
        .allows_unverified(request.allow_unverified)
        .is_described(is_described)
        .squashes(request.squash)
        .onto(onto);
    let options = ProofOptions::new().allow_test_changes(request.allow_test_changes);
    queue_without_model(&api, &session, None, |turn| {
        turn.checks(checks)
            .has_named_checks(are_named)
            .checks_only(true)
            .verifies(verifies)
            .proof(options)
            .landing(landing)
            .budgets(Some(request.budgets).filter(|it| !it.is_empty()))
    })
    .await
}
