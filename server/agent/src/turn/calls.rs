//! The one road to an effect: a call is planned, policy judges its accesses, its start is committed, and
//! only then does it act.
//!
//! A call that has to ask is not kept waiting in memory. It is planned again once it has its answer, so it
//! sees the files as they are then, whether a second or a restart has passed.

use std::sync::Arc;

use coderd_exec::ShellState;
use coderd_protocol::event::{
    Access, Answerer, ApprovalRequested, ApprovalResolved, Check, Chooser, Decision, OnAsk, SessionUpdated,
    TodosUpdated, ToolErrorCode, ToolFinished, TurnWarned, Verdict,
};
use coderd_protocol::{CallId, Problem, ProblemKind, text};
use coderd_tools::{Action, Context, Failure, Handle, Outcome, Plan, Prepared};
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;

use super::admission::{Acted, Admission, Admitted, Ended, MAX_TITLE_BYTES, Readied};
use super::proof::Ran;
use super::{Turn, TurnResources, revert};
use crate::access::{SandboxStatus, SessionConfig};
use crate::context::recall;
use crate::delegation::Delegator;
use crate::neighbours::Resource;
use crate::recorder::Method;
use crate::writer::Batch;
use crate::{runtime_access, unblock};
use coderd_engine::{OpenCall, SessionFold};

impl Turn {
    /// Takes the first `count` open calls as far as they can go.
    pub(super) async fn run_calls(
        &mut self,
        resources: &mut TurnResources,
        count: usize,
    ) -> Result<(), Problem> {
        let session = self.session.clone();
        let mut writer = session.writer().await?;
        let config = session.config_for_call(&mut writer).await?;
        let mode = writer.fold.state.summary.mode;
        let calls: Vec<_> = writer.fold.turn.calls.iter().take(count).cloned().collect();
        drop(writer);
        // The calls of servers run alone. The hooks before one may need its tool's name too.
        if let [only] = &calls[..]
            && self.unless_stopped(resources.servers.await_for(&only.call)).await.is_none()
        {
            return Ok(());
        }
        let hooks = if self.open.request.has_model() { self.hooks().cloned() } else { None };
        // With its exact name a call may match a hook after all, which the engine then finds due.
        if let Some(hooks) = &hooks
            && calls
                .iter()
                .any(|open| hooks.before_call(open, &resources.servers, &resources.shell).is_some())
        {
            return Ok(());
        }
        let after: Vec<_> = calls
            .iter()
            .filter_map(|open| hooks.as_ref()?.after_call(open, &resources.servers, &resources.shell))
            .collect();
        let sandbox_status =
            match calls.iter().any(|open| coderd_tools::runs_command(&open.call) && !is_refused(open)) {
                true => config.ensure_sandbox(&self.backend.shell, mode, &resources.client_env).await?,
                false => config.assumed_status(),
            };
        let (warning, is_sandboxed, check) = (
            sandbox_status.warning(),
            sandbox_status.sandbox.is_some(),
            calls.first().and_then(|open| open.check.clone()),
        );
        let context =
            self.context(resources, &config, sandbox_status, check.as_ref(), &session.writer().await?.fold);
        let limits = Some(config.clone()).filter(|_| self.open.request.has_model());
        let watchers = hooks.clone();
        let for_planning = config.clone();
        let (mut plans, context) = unblock(move || {
            for_planning.select_filesystem(&context.backend, &context.client_env)?;
            let plan = |open: &OpenCall| {
                let prepared = plan(open, &context, limits.as_deref().filter(|_| open.check.is_none()))?;
                watchers.iter().try_for_each(|hooks| hooks.check_stand_in(&prepared)).map(|()| prepared)
            };
            Ok::<_, Problem>((calls.into_iter().map(|open| (plan(&open), open)).collect::<Vec<_>>(), context))
        })
        .await?;
        self.plan_tasks(&mut plans, resources, &config).await?;
        let mut batch = self.batch();
        let mut recorder = None;
        if let Some((plan, open)) = plans.first_mut() {
            if let Ok(Prepared { name, plan: Plan::Undo(scope, selection) }) = plan {
                let (name, reversal) = (
                    name.clone(),
                    revert::plan(session.clone(), self.open.turn_id.clone(), *scope, selection.clone()).await,
                );
                *plan = reversal.map(|action| Prepared { name, plan: Plan::Act(action) });
            } else if let Ok(Prepared { name, plan: Plan::Recall(wanted) }) = plan {
                let action = recall::action(
                    session.clone(),
                    session.writer().await?.fold.context_range.clone(),
                    wanted.clone(),
                );
                *plan = Ok(Prepared { name: name.clone(), plan: Plan::Act(action) });
            } else if let Ok(Prepared { name, plan: Plan::Act(action) }) = plan
                && (action.is_check || action.accesses.iter().any(Access::mutates))
                && context.judge(name, action).ruling.verdict != Verdict::Deny
            {
                let has_hooks = after.iter().any(|it| it.call_id.as_ref() == Some(&open.call.call_id));
                let Some(ready) = self.ready_recorder(action, &context, has_hooks).await? else {
                    return Ok(());
                };
                recorder = Some(ready);
            }
        }

        let mut writer = session.writer().await?;
        if writer.fold.turn.interrupting {
            return self.commit(&mut writer, batch).await;
        }
        // Rights may have been narrowed while the calls were planned. They are then planned again.
        let is_same =
            writer.fold.state.summary.mode == mode && writer.fold.grants == context.situation.grants;
        if !is_same || !Arc::ptr_eq(&config, &session.config(&mut writer).await?) {
            return Ok(());
        }
        warning
            .filter(|it| !writer.fold.turn.warnings.contains(it))
            .into_iter()
            .for_each(|it| batch.push(TurnWarned::new(it)));
        let mut gate = Admission {
            context: &context,
            config: &config,
            writer: &writer,
            request: &self.open.request,
            keeping: recorder.as_ref().and_then(|it| it.method.keeping()),
            batch,
        };
        let admitted: Vec<_> = plans.into_iter().filter_map(|(plan, open)| gate.admit(open, plan)).collect();
        let batch = gate.batch;
        self.commit(&mut writer, batch).await?;
        drop(writer);

        let workspace = config.policy.layout.roots[0].to_string_lossy();
        let shared = admitted.iter().flat_map(|it| Resource::of(&it.action.accesses, &workspace)).collect();
        // If it is stopped while it waits, the call still starts, and finds that out at once.
        let _locks = self.cancel.run_until_cancelled(session.agent.neighbours.take(shared)).await;
        if admitted.iter().any(|it| matches!(it.action.accesses[..], [Access::Agent { .. }])) {
            // Its subagents need the slot, and it may wait long.
            (self.ticket, self.conversation) = (None, None);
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
                cancel: self.cancel.clone(),
                on_output: session.live.output(call_id.as_str()),
                request_access,
                before_change: None,
                ask: runtime_access::questions(&session, call_id),
            };
            let after =
                hooks.clone().zip(after.iter().find(|it| it.call_id.as_ref() == Some(call_id)).cloned());
            admitted.act(
                handle,
                recorder.clone(),
                context.backend.shell.clone(),
                Some(config.clone()).filter(|_| is_sandboxed),
                after,
            )
        };
        // It gives what servers say of their tools.
        let describes = |it: &&Admitted| it.name == "find_tools" && resources.servers.iter().next().is_some();
        let describing: Vec<_> = admitted.iter().filter(describes).map(|it| it.call_id.clone()).collect();
        let mut running: FuturesUnordered<_> = admitted.into_iter().map(start).collect();
        while let Some(mut acted) = running.next().await {
            if acted.outcome.is_pending {
                continue;
            }
            acted.outcome.output = context.masker.mask(&acted.outcome.output).into_owned();
            let mut batch = self.batch();
            if acted.outcome.source.is_some() || describing.contains(&acted.call_id) {
                self.screen_result(resources, &mut acted).await.log(&mut batch);
            }
            self.conclude(resources, acted, check.as_ref(), batch).await?;
        }
        Ok(())
    }

    async fn plan_tasks(
        &self,
        plans: &mut [(Result<Prepared, Failure>, OpenCall)],
        resources: &TurnResources,
        config: &Arc<SessionConfig>,
    ) -> Result<(), Problem> {
        let mut shared = None;
        for (plan, open) in plans {
            let Ok(Prepared { name, plan: Plan::Delegate(task) }) = plan else { continue };
            let summary = self.session.writer().await?.fold.state.summary.clone();
            let delegator = shared.get_or_insert_with(|| {
                let (parent, turn, env) =
                    (self.session.clone(), self.open.clone(), resources.environment.client.clone());
                let permits = tokio::sync::Semaphore::new(config.settings.agents.max_parallel as usize);
                Arc::new(Delegator { parent, turn, summary, config: config.clone(), env, permits })
            });
            let name = name.clone();
            *plan = delegator
                .plan(open, task.clone())
                .await
                .map(|action| Prepared { name, plan: Plan::Act(action) });
        }
        Ok(())
    }

    /// Readies the recording of an action, and adds to its accesses what it could change with no undo. `None` if the
    /// turn is stopped first.
    async fn ready_recorder(
        &mut self,
        action: &mut Action,
        context: &Context,
        has_hooks: bool,
    ) -> Result<Option<Readied>, Problem> {
        let recorder = self.recorder().await?;
        let (shared, accesses, sandbox) =
            (recorder.clone(), action.accesses.clone(), context.sandbox.clone());
        let is_check = action.is_check;
        let prepare = move || {
            let method = Method::of(&accesses, sandbox.as_ref());
            if is_check {
                // The first walk of a large workspace takes a while, and here it can be interrupted.
                shared.tree()?;
            }
            shared.gaps(method, &accesses, has_hooks).map(|gaps| (method, gaps))
        };
        let Some((method, gaps)) = self.unless_stopped(unblock(prepare)).await.transpose()? else {
            return Ok(None);
        };
        let is_users_own = !self.open.request.has_model();
        if !is_users_own {
            action.accesses.extend(gaps);
        }
        let session = self.session.clone();
        session.record_jobs(&mut session.writer().await?).await?;
        Ok(Some(Readied { recorder, method, is_users_own }))
    }

    /// Commits what came of a call: its changes, its receipts and its result.
    async fn conclude(
        &mut self,
        resources: &mut TurnResources,
        acted: Acted,
        check: Option<&Check>,
        mut batch: Batch,
    ) -> Result<(), Problem> {
        let (session, Acted { call_id, id, mut outcome, duration_ms, recorded, hooked, warnings }) =
            (self.session.clone(), acted);
        if let Some(state) = outcome.shell.take().filter(|_| check.is_none()) {
            session.keep_shell_state(&mut resources.environment, state).await?;
            resources.shell = Arc::new(resources.environment.shell_state(&self.backend.start_dir));
        }
        if outcome.error == Some(ToolErrorCode::Interrupted) && session.agent.abort.is_cancelled() {
            outcome.remark("The daemon was stopping; the user did not ask for this.");
        }
        let spool_is_spare = outcome.spool_is_spare;
        if let Some(Ended { recorded, .. }) = &recorded {
            recorded.log(&mut batch);
            let ran = Ran { call_id: &call_id, check, recorded, duration_ms };
            self.receipts(ran, &mut outcome).await?.into_iter().for_each(|receipt| batch.push(receipt));
        }
        hooked.into_iter().for_each(|hook_output| hook_output.log(&mut batch));
        for warning in warnings {
            batch.push(coderd_protocol::event::TurnWarned::new(warning));
        }
        finish(&mut batch, &call_id, outcome, Some(duration_ms));
        let mut writer = session.writer().await?;
        if let Some(Ended { recording, goes_on: true, .. }) = &recorded {
            writer.jobs.push(recording.clone());
        }
        if let Some(aside) = session.agent.contents.take_damage() {
            batch.push(TurnWarned::new(damaged_contents(&aside)));
        }
        self.commit(&mut writer, batch).await?;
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
        &self,
        resources: &TurnResources,
        config: &SessionConfig,
        sandbox_status: SandboxStatus,
        check: Option<&Check>,
        fold: &SessionFold,
    ) -> Context {
        // The user's own checks get nothing that the model has exported.
        let for_check = |check: &Check| {
            let env =
                if check.chosen_by == Chooser::User { &*resources.client_env } else { &resources.shell.env };
            Arc::new(ShellState {
                cwd: check.cwd.as_ref().map_or(self.backend.start_dir.clone(), Into::into),
                env: env.clone(),
            })
        };
        let masker = Arc::new(resources.masker(config));
        Context {
            session: self.session.id.clone(),
            call: CallId::default(),
            toolbox: self.session.agent.toolbox.clone(),
            session_knowledge: self.session_knowledge(resources, config, masker.clone()),
            backend: self.backend.clone(),
            shell: check.map_or_else(|| resources.shell.clone(), for_check),
            is_check: check.is_some(),
            client_env: resources.client_env.clone(),
            seen: fold.seen.clone(),
            just_read: fold.just_read.clone(),
            pins: fold.state.pins.clone(),
            settings: config.settings.clone(),
            library: config.library.clone(),
            servers: resources.servers.clone(),
            policy: config.policy.clone(),
            situation: Arc::new(fold.situation(sandbox_status.containment)),
            sandbox: sandbox_status.sandbox,
            masker,
            began: std::time::UNIX_EPOCH + std::time::Duration::from_millis(fold.state.summary.created_at),
            can_ask: self.open.request.on_ask != OnAsk::Deny,
        }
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

pub(super) fn finish(batch: &mut Batch, call_id: &CallId, outcome: Outcome, duration_ms: Option<u64>) {
    if let Some(todos) = outcome.todos {
        batch.push(TodosUpdated::new(todos));
    }
    if let Some(pins) = outcome.pins {
        batch.push(SessionUpdated::new().pins(pins));
    }
    let image = outcome.image.map(|mut image| {
        image.blob = image.data.take().map(|data| batch.exact_blob(data));
        image
    });
    let flag = |is_set: bool| if is_set { Some(true) } else { None };
    let diff = outcome.diff.map(|diff| batch.diff(diff));
    let finished =
        ToolFinished::new(call_id, outcome.output).error(outcome.error).exit_code(outcome.exit_code);
    batch.push(
        finished
            .duration_ms(duration_ms)
            .diff(diff)
            .image(image)
            .seen(outcome.seen)
            .also_seen(Some(outcome.also_seen).filter(|it| !it.is_empty()))
            .source(outcome.source)
            .is_silent(flag(outcome.is_silent))
            .changed_jobs(flag(outcome.changed_jobs)),
    );
}
