//! The one road to an effect: a call is planned, policy judges its accesses, its start is committed, and
//! only then does it act.
//!
//! A call that has to ask is not kept waiting in memory. It is planned again once it has its answer, so it
//! sees the files as they are then, whether a second or a restart has passed.

use std::sync::Arc;

use coderd_exec::ShellState;
use coderd_protocol::event::{
    Access, Answerer, ApprovalRequested, ApprovalResolved, Check, Decision, OnAsk, ToolErrorCode, TurnWarned,
    Verdict,
};
use coderd_protocol::{CallId, Problem, ProblemKind, text};
use coderd_tools::{Action, Context, Failure, Handle, Plan, Prepared};
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;

use coderd_engine::{OpenCall, SessionFold};

use super::admission::{Acted, Admission, Admitted, Ended, MAX_TITLE_BYTES, Readied};
use super::check::PlannedCheck;
use super::resources::TurnResources;
use super::screening::screen_result;
use super::stand_in::StandIn;
use super::state::Turn;
use super::{revert, survey};
use crate::batch::Batch;
use crate::delegation::Delegator;
use crate::outcomes::finish;
use crate::recorder::Method;
use crate::services::locks::Resource;
use crate::{changes, keeping, recall, runtime_access};
use coderd_access::{ConfigInputs, SandboxStatus, SessionConfig, SessionSandbox};
use coderd_tools::unblock;

/// Takes the first `count` open calls as far as they can go.
pub(super) async fn run_calls(
    turn: &mut Turn,
    resources: &mut TurnResources,
    count: usize,
) -> Result<(), Problem> {
    let session = turn.session.clone();
    if session.latest_config().is_some_and(|config| config.seeks_withheld()) {
        // Until then, what a job has written may be taken for that file.
        changes::record_jobs(&session).await?;
    }
    let sandbox = session.sandbox_for_call().await?;
    let config = sandbox.config.clone();
    let look = |fold: &SessionFold| {
        (fold.state.summary.mode, fold.turn.calls.iter().take(count).cloned().collect::<Vec<_>>())
    };
    let (mode, calls) = session.read(look).await?;
    // The calls of servers run alone. The hooks before one may need its tool's name too.
    if let [only] = &calls[..]
        && turn.unless_stopped(resources.servers.await_for(&only.call)).await.is_none()
    {
        return Ok(());
    }
    let hooks = if turn.open.request.has_model() { turn.hooks().cloned() } else { None };
    // With its exact name a call may match a hook after all, which the engine then finds due.
    if let Some(hooks) = &hooks
        && calls.iter().any(|open| hooks.before_call(open, &resources.servers, &resources.shell).is_some())
    {
        return Ok(());
    }
    let after: Vec<_> = calls
        .iter()
        .filter_map(|open| hooks.as_ref()?.after_call(open, &resources.servers, &resources.shell))
        .collect();
    let sandbox_status =
        if calls.iter().any(|open| coderd_tools::runs_command(&open.call) && !is_refused(open)) {
            sandbox.ensure(&turn.backend.shell, mode, &resources.client_env).await?
        } else {
            sandbox.assumed_status()
        };
    let warning = sandbox_status.warning();
    let is_sandboxed = sandbox_status.sandbox.is_some();
    let check = calls.first().and_then(|open| open.check.clone());
    learn_secrets(turn, resources, &sandbox).await;
    let context =
        session.read(|fold| context(turn, resources, &sandbox, sandbox_status, check.as_ref(), fold)).await?;
    let limits = if turn.open.request.has_model() { Some(config.clone()) } else { None };
    let watchers = hooks.clone();
    let for_planning = config.clone();
    let users_checks = turn.open.request.checks.clone();
    let mut planned_check = check.clone().map(|check| PlannedCheck {
        session: session.clone(),
        config: config.clone(),
        masker: context.masker.clone(),
        request: turn.open.request.clone(),
        call_id: calls[0].call.call_id.clone(),
        check,
        baselines_folder: survey::baselines_folder(turn, &config),
        stand_in: turn.stand_in.clone(),
    });
    let (mut plans, context) = unblock(move || {
        coderd_access::select_filesystem(&for_planning, &context.backend, &context.client_env)?;
        let mut plan = |open: &OpenCall| {
            if !is_refused(open)
                && let Some(check) = planned_check.take()
            {
                return coderd_tools::plan_check(&open.call, &context, |allowed, handle| {
                    check.run(allowed, handle)
                });
            }
            let mut prepared = plan(open, &context, limits.as_deref())?;
            if let Plan::Act(action) = &mut prepared.plan {
                action.is_check |= users_checks.iter().any(|check| check.command == action.title.trim());
            }
            watchers.iter().try_for_each(|hooks| hooks.check_stand_in(&prepared)).map(|()| prepared)
        };
        Ok::<_, Problem>((calls.into_iter().map(|open| (plan(&open), open)).collect::<Vec<_>>(), context))
    })
    .await?;
    plan_tasks(turn, &mut plans, resources, &config).await?;
    let would_ask = plans.iter().find_map(|(plan, open)| {
        let Ok(Prepared { name, plan: Plan::Act(action) }) = plan else { return None };
        let input = hooks.as_ref()?.before_asking(open, &resources.servers, &resources.shell)?;
        (super::admission::judge(&context, open, name, action).ruling.verdict == Verdict::Ask)
            .then_some(input)
    });
    if let (Some(hooks), Some(input)) = (&hooks, would_ask) {
        // The calls are planned again once these have answered.
        return super::hooks::run_hooks(turn, hooks, input).await;
    }
    let mut recorder = None;
    if let Some((plan, open)) = plans.first_mut() {
        if let Ok(Prepared { name, plan: Plan::Undo(scope, selection) }) = plan {
            let name = name.clone();
            let reversal =
                revert::plan(session.clone(), turn.open.turn_id.clone(), *scope, selection.clone()).await;
            *plan = reversal.map(|action| Prepared { name, plan: Plan::Act(action) });
        } else if let Ok(Prepared { name, plan: Plan::Recall(wanted) }) = plan {
            let action = recall::action(
                turn.sessions.clone(),
                session.handle.clone(),
                session.read(|fold| fold.context_range.clone()).await?,
                wanted.clone(),
            );
            *plan = Ok(Prepared { name: name.clone(), plan: Plan::Act(action) });
        } else if let Ok(Prepared { name, plan: Plan::Act(action) }) = plan
            && (action.is_check || action.accesses.iter().any(Access::mutates))
            && context.judge(name, action).ruling.verdict != Verdict::Deny
        {
            let has_hooks = after.iter().any(|it| it.call_id.as_ref() == Some(&open.call.call_id));
            let Some(ready) = ready_recorder(turn, action, &context, has_hooks).await? else {
                return Ok(());
            };
            recorder = Some(ready);
        }
    }

    // Rights may have been narrowed while the calls were planned. They are then planned again.
    if !Arc::ptr_eq(&sandbox, &session.sandbox().await?) {
        return Ok(());
    }
    let admit = |fold: &SessionFold, batch: &mut Batch| {
        let summary = &fold.state.summary;
        let inputs = ConfigInputs {
            trusted: config.inputs.trusted.clone(),
            ..ConfigInputs::of(summary, session.sandbox_folder())
        };
        let has_same_rights =
            summary.mode == mode && fold.grants == context.situation.grants && inputs == config.inputs;
        let Some(running) = &fold.state.running else { return Ok(Vec::new()) };
        if fold.turn.interrupting || !has_same_rights {
            return Ok(Vec::new());
        }
        if let Some(warning) = warning
            && !fold.turn.warnings.contains(&warning)
        {
            batch.push(TurnWarned::new(warning));
        }
        let keeping = recorder.as_ref().and_then(|it| it.method.keeping());
        let mut admission =
            Admission { context: &context, config: &config, fold, request: &running.request, keeping, batch };
        Ok(plans.into_iter().filter_map(|(plan, open)| admission.admit(open, plan)).collect())
    };
    let admitted: Vec<Admitted> = turn.commit(admit).await?;

    let workspace = config.policy.layout.roots[0].to_string_lossy();
    let shared = admitted.iter().flat_map(|it| Resource::of(&it.action.accesses, &workspace)).collect();
    // If it is stopped while it waits, the call still starts, and finds that out at once.
    let _locks = turn.cancel.run_until_cancelled(session.services.workspaces.locks.take(shared)).await;
    if admitted.iter().any(|it| matches!(it.action.accesses[..], [Access::Agent { .. }])) {
        // Its subagents need the slot, and it may wait long.
        turn.ticket = None;
        turn.conversation = None;
    }
    if admitted.iter().any(|it| it.action.only_waits) {
        turn.ticket = None;
    }
    let start = |admitted: Admitted| {
        let Admitted { call_id, name, id, action } = &admitted;
        let request_access = runtime_access::for_call(
            &session,
            call_id,
            name,
            text::head(&action.title, MAX_TITLE_BYTES),
            &action.accesses,
        );
        let handle = Handle {
            id: *id,
            cancel: turn.cancel.clone(),
            on_output: session.live.output(call_id.as_str()),
            request_access,
            before_change: None,
            ask: runtime_access::questions(&session, call_id),
        };
        let after = hooks.clone().zip(after.iter().find(|it| it.call_id.as_ref() == Some(call_id)).cloned());
        admitted.act(
            handle,
            recorder.clone(),
            context.backend.shell.clone(),
            sandbox.config.clone(),
            if is_sandboxed { Some(sandbox.clone()) } else { None },
            after,
        )
    };
    // `find_tools` returns descriptions written by MCP servers, so guardrails treat its output as outside content.
    let describes = |it: &&Admitted| it.name == "find_tools" && resources.servers.iter().next().is_some();
    let describing: Vec<_> = admitted.iter().filter(describes).map(|it| it.call_id.clone()).collect();
    let may_stand_in = check.is_none() && !context.backend.shell.is_occupied();
    if check.is_none() && admitted.iter().any(|it| it.action.accesses.iter().any(Access::mutates)) {
        turn.stand_in = None;
    }
    let mut running: FuturesUnordered<_> = admitted.into_iter().map(start).collect();
    while let Some(mut acted) = running.next().await {
        if acted.outcome.is_pending {
            continue;
        }
        super::pictures::fit(turn, &mut acted.outcome).await;
        if acted.recorded.is_some() || context.backend.shell.is_occupied() {
            learn_secrets(turn, resources, &sandbox).await;
        }
        acted.outcome.output = resources.masker(&config).mask(&acted.outcome.output).into_owned();
        let mut batch = turn.batch();
        if acted.outcome.source.is_some() || describing.contains(&acted.call_id) {
            screen_result(turn, resources, &mut acted).await.log(&mut batch);
        }
        if may_stand_in && let Some(stand_in) = stand_in(&acted, &context).await {
            turn.stand_in = Some(stand_in);
        }
        conclude(turn, resources, acted, check.as_ref(), batch).await?;
    }
    Ok(())
}

/// Has the turn mask what has been put in credential files since it began.
async fn learn_secrets(turn: &Turn, resources: &TurnResources, sandbox: &Arc<SessionSandbox>) {
    let sandbox = sandbox.clone();
    let file_secrets = turn.session.services.file_secrets.clone();
    resources.note_secrets(&turn.session, unblock(move || file_secrets.learn(&sandbox)).await);
}

async fn plan_tasks(
    turn: &Turn,
    plans: &mut [(Result<Prepared, Failure>, OpenCall)],
    resources: &TurnResources,
    config: &Arc<SessionConfig>,
) -> Result<(), Problem> {
    let mut shared = None;
    for (plan, open) in plans {
        let Ok(Prepared { name, plan: Plan::Delegate(task) }) = plan else { continue };
        let summary = turn.session.read(|fold| fold.state.summary.clone()).await?;
        let delegator = shared.get_or_insert_with(|| {
            let permits = tokio::sync::Semaphore::new(config.settings.agents.max_parallel as usize);
            Arc::new(Delegator {
                sessions: turn.sessions.clone(),
                parent: turn.session.clone(),
                turn: turn.open.clone(),
                summary,
                config: config.clone(),
                env: resources.environment.client.clone(),
                permits,
            })
        });
        let name = name.clone();
        *plan =
            delegator.plan(open, task.clone()).await.map(|action| Prepared { name, plan: Plan::Act(action) });
    }
    Ok(())
}

/// Readies the recording of an action, and adds to its accesses what it could change with no undo. `None` if the
/// turn is stopped first.
async fn ready_recorder(
    turn: &mut Turn,
    action: &mut Action,
    context: &Context,
    has_hooks: bool,
) -> Result<Option<Readied>, Problem> {
    let recorder = keeping::recorder(&turn.session).await?;
    let shared = recorder.clone();
    let accesses = action.accesses.clone();
    let sandbox = context.sandbox.clone();
    let is_check = action.is_check;
    let prepare = move || {
        let method = Method::of(&accesses, sandbox.as_ref());
        if is_check {
            // The first walk of a large workspace takes a while, and here it can be interrupted.
            shared.sources(coderd_history::Scrutiny::Reports)?;
        }
        shared.gaps(method, &accesses, has_hooks).map(|gaps| (method, gaps))
    };
    let Some((method, gaps)) = turn.unless_stopped(unblock(prepare)).await.transpose()? else {
        return Ok(None);
    };
    let is_users_own = !turn.open.request.has_model();
    if !is_users_own {
        action.accesses.extend(gaps);
    }
    changes::record_jobs(&turn.session).await?;
    Ok(Some(Readied { recorder, method, is_users_own }))
}

/// A call as a run that may stand in for one of the daemon's.
async fn stand_in(acted: &Acted, context: &Context) -> Option<StandIn> {
    let Ended { recorded, goes_on: false, .. } = acted.recorded.as_ref()? else { return None };
    let tree = recorded.tree.clone()?;
    if acted.outcome.error.is_some() || !acted.hooked.is_empty() {
        return None;
    }
    let spool = context.backend.shell.spool().clone();
    let id = acted.id;
    Some(StandIn {
        command: acted.title.clone(),
        state: ShellState::clone(&context.shell),
        tree,
        output: unblock(move || String::from_utf8_lossy(&spool.read(id, 0, u64::MAX).1).into_owned()).await,
        duration_ms: acted.duration_ms,
    })
}

/// Commits what came of a call: its changes, any receipt and its result.
async fn conclude(
    turn: &mut Turn,
    resources: &mut TurnResources,
    acted: Acted,
    check: Option<&Check>,
    mut batch: Batch,
) -> Result<(), Problem> {
    let session = turn.session.clone();
    let Acted { call_id, id, mut outcome, duration_ms, recorded, hooked, warnings, .. } = acted;
    if let Some(state) = outcome.shell.take()
        && check.is_none()
    {
        session.environment.keep_shell_state(&mut resources.environment, state).await?;
        resources.shell = Arc::new(resources.environment.shell_state(&turn.backend.start_dir));
    }
    if outcome.error == Some(ToolErrorCode::Interrupted) && session.services.shutdown.abort.is_cancelled() {
        outcome.remark("The daemon was stopping; the user did not ask for this.");
    }
    let spool_is_spare = outcome.spool_is_spare;
    if let Some(Ended { recorded, .. }) = &recorded {
        recorded.log(&mut batch);
    }
    for output in hooked {
        batch.extend(output.into_events());
    }
    for warning in warnings {
        batch.push(TurnWarned::new(warning));
    }
    finish(&mut batch, &call_id, outcome, Some(duration_ms));
    if let Some(Ended { recording, goes_on: true, .. }) = &recorded {
        session.jobs.lock().await.push(recording.clone());
    }
    if let Some(aside) = session.services.workspaces.contents.take_damage() {
        batch.push(TurnWarned::new(damaged_contents(&aside)));
    }
    turn.append(batch).await?;
    if let Some(Ended { recording, goes_on, .. }) = recorded {
        unblock(move || recording.forget_logged(goes_on)).await;
    }
    if spool_is_spare {
        let spool = session.spool();
        tokio::task::spawn_blocking(move || spool.remove(id));
    }
    Ok(())
}

fn context(
    turn: &Turn,
    resources: &TurnResources,
    sandbox: &Arc<SessionSandbox>,
    sandbox_status: SandboxStatus,
    check: Option<&Check>,
    fold: &SessionFold,
) -> Context {
    // A check gets nothing that the model has exported.
    let for_check = |check: &Check| {
        let cwd = check.cwd.as_ref().unwrap_or(&fold.state.summary.workspace);
        Arc::new(ShellState { cwd: cwd.into(), env: resources.environment.before_exports() })
    };
    let config = &*sandbox.config;
    let masker = Arc::new(resources.masker(config));
    let file_secrets = turn.session.services.file_secrets.clone();
    let for_secrets = sandbox.clone();
    Context {
        session: turn.session.id.clone(),
        call: CallId::default(),
        toolbox: turn.session.services.tools.toolbox.clone(),
        session_knowledge: turn.session_knowledge(resources, config, masker.clone()),
        backend: turn.backend.clone(),
        shell: check.map_or_else(|| resources.shell.clone(), for_check),

        client_env: resources.client_env.clone(),
        seen: fold.seen.clone(),
        just_read: fold.just_read.clone(),
        reply: fold.call_ids.len(),
        pins: fold.state.pins.clone(),
        settings: config.settings.clone(),
        library: config.library.clone(),
        agents: config.subagent_list(),
        servers: resources.servers.clone(),
        policy: config.policy.clone(),
        situation: Arc::new(fold.situation(sandbox_status.containment)),
        sandbox: sandbox_status.sandbox,
        masker,
        current_secrets: Arc::new(move || file_secrets.learn(&for_secrets)),
        began: std::time::UNIX_EPOCH + std::time::Duration::from_millis(fold.state.summary.created_at),
        is_users_own: !turn.open.request.has_model(),
        can_ask: turn.open.request.on_ask != OnAsk::Deny,
    }
}

fn damaged_contents(aside: &std::path::Path) -> Problem {
    ProblemKind::Storage
        .because("contents.db, which holds undo data, was damaged and has been started again")
        .advise(format!(
            "Sessions are intact, but earlier turns can't be undone. The damaged file is now {}.",
            aside.display()
        ))
}

fn is_refused(open: &OpenCall) -> bool {
    matches!(&open.approval, Some((_, Some(answer))) if answer.decision != Decision::Allow)
}

/// `limits` has the agents whose lists of tools apply.
fn plan(open: &OpenCall, context: &Context, limits: Option<&SessionConfig>) -> Result<Prepared, Failure> {
    match &open.approval {
        Some((request, Some(answer))) if is_refused(open) => Err(refusal(request, answer)),
        _ if open.is_cut => Err(Failure::new(
            ToolErrorCode::InvalidArguments,
            "Not run: your reply hit the output limit during this call. Send it again, in smaller pieces.",
        )),
        _ if let Some(config) = limits.filter(|it| !it.active_agents.is_empty())
            && let Some((name, _)) = coderd_tools::identify(&open.call, &context.servers)
            && let Some(agent) = config.withholder_of(&name) =>
        {
            Err(Failure::new(
                ToolErrorCode::Denied,
                format!("Denied: the agent {agent} has no tool `{name}`."),
            ))
        }
        _ => coderd_tools::prepare(&open.call, context),
    }
}

fn refusal(request: &ApprovalRequested, answer: &ApprovalResolved) -> Failure {
    let message = match (answer.by, &answer.message) {
        (Answerer::Nobody | Answerer::Timeout, _) => format!(
            "Denied: this needs approval because {}, and nobody is available to give it. \
             Do what you can without it, and say what is left.",
            request.reason
        ),
        (_, Some(words)) => format!("The user denied this, and said: {words}"),
        (_, None) => "The user denied this. Don't try it another way.".to_owned(),
    };
    Failure::new(ToolErrorCode::Denied, message)
}
