//! Messages to a session, and taking them back.

use std::sync::Arc;

use coderd_protocol::api::{
    Done, InterruptTurn, Interrupted, SubmitTurn, Submitted, WhenBusy, WithdrawInput,
};
use coderd_protocol::event::{
    EndReason, Input, InputWithdrawn, ModelChoice, Screened, TurnInterrupting, TurnQueued, TurnSteered, Usage,
};
use coderd_protocol::{Env, InputId, Problem, ProblemKind, SessionState, SessionStatus, TurnId};

use super::validity::{check_input, check_model, check_steering, settle_checks};
use super::{Command, command_record, known, locate};
use crate::access::{ConfigInputs, Earlier};
use crate::environment::Environment;
use crate::guardrails::{GuardrailResult, Guardrails, refused};
use crate::session::Session;
use crate::writer::{Batch, Writer};
use crate::{Agent, random_id, turn};

const MAX_WAITING_INPUTS: usize = 64;

/// A turn that is ready to be queued.
pub(crate) struct Accepted {
    turn: TurnQueued,
    /// The command that its worktree needs first.
    setup: Option<String>,
    warnings: Vec<Problem>,
    /// The guardrails on its input.
    screen: Option<Guardrails>,
    env: Option<Env>,
    /// The secrets in its workspace, which its own message must not bring into the log.
    secrets: Vec<String>,
}

/// What accepting a turn needs to know of its session, so that the session need not stay locked.
pub(crate) struct Snapshot {
    state: SessionState,
    has_requests: bool,
}

impl Snapshot {
    pub(crate) fn of(fold: &coderd_engine::SessionFold) -> Self {
        Self { state: fold.state.clone(), has_requests: !fold.requests.is_empty() }
    }
}

/// How a message joins a session.
enum Way {
    Steer(TurnId),
    Queue(Box<Accepted>),
}

impl Accepted {
    /// Must come right before the turn is committed.
    pub(crate) async fn keep_environment(
        &mut self,
        session: &Session,
        writer: &mut Writer<'_>,
    ) -> Result<(), Problem> {
        writer.secrets.append(&mut self.secrets);
        keep_environment(session, &writer.fold.state, &self.turn.input_id, self.env.as_ref()).await
    }

    pub(crate) fn queue(mut self, turn_id: &TurnId, batch: &mut Batch, adjust: impl FnOnce(&mut TurnQueued)) {
        adjust(&mut self.turn);
        if let Some(command) = self.setup {
            // It has the turn's rights, before any agent narrows them.
            let mut setup = self.turn.clone().command(command).is_setup(true).checks([]).agent(None);
            (setup.input_id, setup.input) = (random_id().into(), Vec::new());
            batch.turn_id = Some(random_id().into());
            batch.push(setup);
        }
        batch.turn_id = Some(turn_id.clone());
        batch.push(self.turn);
    }
}

impl Agent {
    /// `turn/submit`
    pub async fn submit(
        self: &Arc<Self>,
        mut request: SubmitTurn,
        command: Option<&Command>,
    ) -> Result<Submitted, Problem> {
        check_input(&request)?;
        let when_busy = known("whenBusy", request.when_busy, WhenBusy::ALL)?.unwrap_or_default();
        let session = self.session(&request.session_id).await?;
        let (input_id, mut batch, mut ruling) =
            (InputId::from(random_id()), Batch::new(None), None::<GuardrailResult>);
        let mut input = std::mem::take(&mut request.input);
        super::images::set_aside(&mut input, &mut batch)?;
        let _in_order = session.submitting.lock().await;
        let mut accepted = None;
        // Accepting a turn and running guardrails may be slow, so both are done without the writer, and the session is then
        // looked at again.
        let (mut writer, way) = loop {
            let mut writer = session.writer().await?;
            let state = &writer.fold.state;
            if when_busy == WhenBusy::Reject && state.summary.status != SessionStatus::Idle {
                return Err(ProblemKind::Busy
                    .because(format!("the session {} has an open turn", session.id))
                    .advise("Wait for it to end, or send the message to queue or steer."));
            }
            check_room(state)?;
            // A turn that is being interrupted takes no more steps, so the message gets a turn of its own, as one that is blocked does.
            let may_steer =
                when_busy == WhenBusy::Steer && ruling.as_ref().is_none_or(|it| it.refusal().is_none());
            let steered = state
                .running
                .as_ref()
                .filter(|it| may_steer && it.request.has_model() && !writer.fold.turn.interrupting);
            let (way, screen) = match (steered, accepted.take()) {
                (Some(turn), _) => {
                    check_steering(&request, turn, &state.summary)?;
                    (Way::Steer(turn.turn_id.clone()), session.input_screen(&mut writer).await?)
                }
                (None, None) => {
                    let snapshot = Snapshot::of(&writer.fold);
                    drop(writer);
                    accepted = Some(Box::new(
                        self.accept(&session, snapshot, request.clone(), &input_id, Vec::new()).await?,
                    ));
                    continue;
                }
                (None, Some(mut turn)) => {
                    let screen = turn.screen.take();
                    (Way::Queue(turn), screen)
                }
            };
            let (Some(screen), None) = (screen, &ruling) else { break (writer, way) };
            if let Way::Queue(turn) = way {
                accepted = Some(turn);
            }
            drop(writer);
            let texts = input
                .iter_mut()
                .filter_map(|it| if let Input::Text { text } = it { Some(text) } else { None });
            ruling = Some(screen.apply(texts.collect()).await);
        };
        let (refusal, ruling) =
            (ruling.as_ref().and_then(GuardrailResult::refusal), ruling.unwrap_or_default());
        if refusal.is_some() {
            (input, batch) = (Vec::new(), Batch::new(None));
        }
        batch.at = crate::now();
        let submitted = match way {
            Way::Steer(turn_id) => {
                batch.turn_id = Some(turn_id.clone());
                batch.push(TurnSteered::new(&input_id, input));
                Submitted::new(turn_id, input_id)
            }
            Way::Queue(mut accepted) => {
                accepted.keep_environment(&session, &mut writer).await?;
                let submitted =
                    Submitted::new(random_id(), input_id).warnings(std::mem::take(&mut accepted.warnings));
                accepted.queue(&submitted.turn_id, &mut batch, |turn| turn.input = input);
                submitted
            }
        };
        let submitted = submitted.refusal(refusal.clone());
        ruling.log(&mut batch);
        if let Some(refusal) = refusal {
            turn::end_unstarted(&mut batch, &submitted.turn_id, EndReason::Blocked, Some(refused(&refusal)));
        }
        writer.commit(batch.answering(command_record(command, &submitted))).await?;
        session.wake.notify_one();
        Ok(submitted)
    }

    /// Settles all that a new turn will need, so that a mistake is reported now and leaves no trace. `trusted` are the
    /// hashes of project files that it takes over from another turn.
    pub(crate) async fn accept(
        &self,
        session: &Session,
        Snapshot { state, has_requests }: Snapshot,
        request: SubmitTurn,
        input_id: &InputId,
        trusted: Vec<String>,
    ) -> Result<Accepted, Problem> {
        locate(&state.summary.cwd).await?;
        let env = match &request.env {
            Some(env) => env.clone(),
            None => {
                // The turn will wait for secrets that were lost in a restart, so they count as there.
                let stored = session.environment().await;
                stored
                    .client
                    .iter()
                    .chain(stored.missing.iter().map(|name| (name.as_str(), "awaited")))
                    .collect()
            }
        };
        let scratch = self.scratch(&state.summary.cwd);
        let is_first =
            !has_requests && !state.queue.iter().chain(&state.running).any(|it| it.request.has_model());
        let agent = match request.agent {
            None if is_first && state.summary.agent.is_none() => self.settings(&env).await?.agents.default,
            asked => asked,
        };
        let before = state
            .queue
            .iter()
            .rev()
            .find_map(|turn| turn.request.agent.clone())
            .or(state.summary.agent.clone());
        let active_agents = agent.clone().or(before.clone()).filter(|it| !it.is_empty());
        let mut inputs = ConfigInputs {
            trusted,
            ..ConfigInputs::of(&state.summary.clone().agent(active_agents.clone()), scratch.folder.clone())
        };
        inputs.sandbox = request
            .sandbox
            .or(state.queue.iter().rev().find_map(|turn| turn.request.sandbox))
            .or(inputs.sandbox);
        if request.trust == Some(true) {
            inputs.trusted = self.project_hashes(state.summary.project(), &env).await;
        }
        let (trusted, config) =
            (inputs.trusted.clone(), Arc::new(self.build_config(inputs, &env, Earlier::default()).await?));
        config
            .check_named(&scratch.backend.shell, &Arc::new(Environment::of(env.clone()).for_commands()))
            .await?;
        let settings = &config.settings;
        let verifies = request.verify != Some(false);
        let checks =
            if verifies { request.checks.clone().unwrap_or_else(|| config.checks()) } else { Vec::new() };
        let checks = settle_checks(checks, &state.summary.cwd)?;
        let latest = state.queue.back().map(|turn| &turn.request.model).or(state.summary.model.as_ref());
        check_model(request.model.as_ref(), settings)?;
        let models = self.models(settings, &env).await?;
        let choose = |own: Option<&ModelChoice>| {
            models.sources().choose(&request.model.iter().chain(own).chain(latest).collect::<Vec<_>>())
        };
        let named = config
            .active_agents
            .last()
            .filter(|_| active_agents.is_some() && active_agents != before)
            .and_then(|it| it.model.as_deref());
        let model = choose(
            named
                .and_then(|name| models.sources().for_agent(name, &choose(None).unwrap_or_default()))
                .as_ref(),
        )?;
        let (mut endpoint, max_cost) =
            (models.endpoint(&model).await?, request.max_cost_usd.or(settings.limits.max_cost));
        if max_cost.is_some() && endpoint.facts.cost(Some(Usage::new())).is_none() {
            self.http.complete(&mut endpoint, true).await;
            endpoint.facts.cost(Some(Usage::new())).ok_or_else(|| unpriced(&model))?;
        }
        let (on_ask, limits) = (request.on_ask.unwrap_or_default(), &settings.limits);
        let max_steps = request.max_steps.unwrap_or(limits.max_steps);
        let is_new = state.summary.turns == 0
            && state.queue.is_empty()
            && crate::worktrees::own(&state.summary).is_some();
        let turn =
            TurnQueued::new(input_id, request.input, on_ask, model, max_steps, limits.max_consecutive_errors)
                .agent(agent)
                .max_cost_usd(max_cost)
                .max_secs(request.max_secs.or(limits.max_time.map(u32::from)))
                .mode(request.mode)
                .permissions(request.permissions)
                .sandbox(request.sandbox)
                .trusted(trusted)
                .checks(checks)
                .verifies(verifies)
                .interceptions(settings.verify.interceptions);
        Ok(Accepted {
            screen: session.agent.screen(Screened::Input, &config, &env, Some(&turn.model)),
            turn,
            setup: settings.worktree.setup.clone().filter(|_| is_new),
            warnings: config.warnings.clone(),
            env: request.env,
            secrets: config.secrets.clone(),
        })
    }

    /// `turn/withdraw`
    pub async fn withdraw(
        self: &Arc<Self>,
        request: WithdrawInput,
        command: Option<&Command>,
    ) -> Result<Done, Problem> {
        let session = self.session(&request.session_id).await?;
        let mut writer = session.writer().await?;
        let (state, input_id) = (&writer.fold.state, &request.input_id);
        let batch = if let Some(queued) = state.queue.iter().find(|turn| turn.request.input_id == *input_id) {
            withdrawal(&queued.turn_id, input_id)
        } else if state.steering.iter().any(|steer| steer.input_id == *input_id) {
            Batch::new(state.running.as_ref().map(|turn| &turn.turn_id)).with(InputWithdrawn::new(input_id))
        } else {
            return Err(ProblemKind::NotFound
                .because("no such message is waiting: the model may have seen it already")
                .advise("To stop its turn, interrupt it."));
        };
        writer.commit(batch.answering(command_record(command, &Done::new()))).await?;
        session.drop_spare_environments(&writer.fold.state).await;
        session.wake.notify_one();
        Ok(Done::new())
    }

    /// `turn/interrupt`
    pub async fn interrupt(
        self: &Arc<Self>,
        request: InterruptTurn,
        command: Option<&Command>,
    ) -> Result<Interrupted, Problem> {
        let session = self.session(&request.session_id).await?;
        let mut writer = session.writer().await?;
        let state = &writer.fold.state;
        let mut open = state.running.iter().chain(&state.queue);
        let Some(turn) = open.find(|turn| request.turn_id.as_ref().is_none_or(|id| *id == turn.turn_id))
        else {
            return Ok(Interrupted::new());
        };
        let result = Interrupted::new().turn_id(turn.turn_id.clone());
        let batch = if state.running.as_ref().is_none_or(|running| running.turn_id != turn.turn_id) {
            withdrawal(&turn.turn_id, &turn.request.input_id)
        } else if writer.fold.turn.interrupting {
            return Ok(result);
        } else {
            Batch::new(Some(&turn.turn_id)).with(TurnInterrupting::new())
        };
        let mut batch = batch.answering(command_record(command, &result));
        // A turn must be stoppable on a full disk too.
        batch.durability = coderd_store::Durability::SyncedWithReserve;
        writer.commit(batch).await?;
        if writer.fold.turn.interrupting {
            writer.cancel.cancel();
        }
        session.drop_spare_environments(&writer.fold.state).await;
        session.wake.notify_one();
        Ok(result)
    }
}

pub(super) fn check_room(state: &SessionState) -> Result<(), Problem> {
    if state.queue.len() + state.steering.len() < MAX_WAITING_INPUTS {
        return Ok(());
    }
    Err(ProblemKind::TooLarge
        .because(format!("{MAX_WAITING_INPUTS} messages are waiting in this session already"))
        .advise("Wait for some to be answered, or withdraw them."))
}

/// Makes an environment the session's, from the start of a new turn on.
pub(super) async fn keep_environment(
    session: &Session,
    state: &SessionState,
    input_id: &InputId,
    env: Option<&Env>,
) -> Result<(), Problem> {
    match env {
        Some(env) if state.summary.status == SessionStatus::Idle => session.replace_environment(env).await,
        Some(env) => session.queue_environment(input_id, env).await,
        None => Ok(()),
    }
}

fn withdrawal(turn_id: &TurnId, input_id: &InputId) -> Batch {
    let mut batch = Batch::new(Some(turn_id)).with(InputWithdrawn::new(input_id));
    turn::end_unstarted(&mut batch, turn_id, EndReason::Withdrawn, None);
    batch
}

fn unpriced(model: &ModelChoice) -> Problem {
    let key = format!("models.\"{}\"", model.name.as_deref().unwrap_or_default());
    ProblemKind::Settings.because(format!("a limit on cost can't be kept, since the price of {} is unknown", model.label())).advise(format!(
        "Give its dollars for a million tokens as `input` and `output` under [{key}] in the settings, or limit steps or time instead."
    ))
}
