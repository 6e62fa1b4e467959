//! One turn: the loop that asks the engine for the next step, and takes it.

mod admission;
mod calls;
mod compact;
mod ending;
mod hooks;
mod land;
mod model;
mod observation;
mod prepare;
mod proof;
mod reflect;
mod resources;
mod revert;
mod screening;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use coderd_config::Masker;
use coderd_exec::ShellState;
use coderd_models::Endpoint;
use coderd_protocol::event::{EndReason, TurnSuspended, TurnWarned};
use coderd_protocol::{EventData, OpenTurn, Problem, ProblemKind, SessionSummary};
use coderd_tools::Machine;
use tokio_util::sync::CancellationToken;

pub(crate) use self::ending::{abandon, close_copied, end, end_unstarted, resume};
use crate::access::SessionConfig;
use crate::context::Conversation;
use crate::environment::Environment;
use crate::hooks::Hooks;
use crate::recorder::Recorder;
use crate::session::Session;
use crate::slots::Ticket;
use crate::writer::{Batch, Writer};
use crate::{approval, now, relocation};
use coderd_engine::context::Cause;
use coderd_engine::hooks::HookFacts;
use coderd_engine::recovery::Attempts;
use coderd_engine::{ContextFacts, Facts, OpenCall, ResourceFacts, SessionFold, Step};

const MAX_WARNINGS_AT_ONCE: usize = 20;

/// What a running turn holds beside its log. All of it can be loaded again, so a restart loses nothing.
pub(crate) struct Turn {
    session: Arc<Session>,
    open: OpenTurn,
    backend: Arc<Machine>,
    cancel: CancellationToken,
    ticket: Option<Ticket>,
    anchor: relocation::Anchor,
    /// Built from the log before the first request, and extended with each commit after that.
    conversation: Option<Conversation>,
    /// `None` until they are loaded, and `Some(None)` if the session has none.
    hooks: Option<Option<Arc<Hooks>>>,
    attempts: Attempts,
    /// The head of its repository's queue, once a landing has got there.
    landing_lock: Option<crate::neighbours::HeldLocks>,
}

/// Why a turn ends, and what the user is told of that.
type Ending = (EndReason, Option<Problem>);

/// What a turn needs before it can call a model or a tool.
struct TurnResources {
    /// A turn that only runs checks can do without.
    endpoint: Result<Arc<Endpoint>, Problem>,
    /// As it was when the turn began, for the settings about models.
    config: Arc<SessionConfig>,
    environment: Environment,
    servers: coderd_tools::Servers,
    /// The paths that calls reached up to this `seq`, and this folder, have been checked for instructions.
    instructions_checked_through: u64,
    checked_folder: std::path::PathBuf,
    shell: Arc<ShellState>,
    /// The variables of commands, before any export.
    client_env: Arc<BTreeMap<String, String>>,
    /// The values of the client's secrets, and of the daemon's own keys.
    secrets: Vec<String>,
    has_reached_provider: bool,
    has_checked_truncation: bool,
    /// How far the provider has been asked about the model: `Some(true)` once its answer was needed.
    has_asked_facts: Option<bool>,
}

impl TurnResources {
    fn masker(&self, config: &SessionConfig) -> Masker {
        Masker::new(self.secrets.iter().chain(&config.secrets).cloned())
    }
}

impl Turn {
    /// Takes up the session's running turn.
    pub(crate) fn new(
        session: Arc<Session>,
        writer: &mut Writer<'_>,
        ticket: Option<Ticket>,
    ) -> Option<Self> {
        writer.config = None;
        writer.cancel = session.agent.abort.child_token();
        let (open, backend, cancel) =
            (writer.fold.state.running.clone()?, writer.backend.clone(), writer.cancel.clone());
        Some(Self {
            session,
            open,
            backend,
            cancel,
            ticket,
            anchor: relocation::Anchor::default(),
            conversation: None,
            hooks: None,
            attempts: Attempts::default(),
            landing_lock: None,
        })
    }

    /// Runs until the turn has ended or been suspended. After an error it is still open.
    pub(crate) async fn run(mut self) -> Result<(), Problem> {
        let session = self.session.clone();
        let mut resources = None;
        loop {
            let mut writer = session.writer().await?;
            match self.next_step(&writer.fold, resources.as_ref()) {
                Step::End(reason) => return end(&session, &mut writer, reason, None).await,
                Step::Suspend => {
                    return self.commit(&mut writer, self.batch().with(TurnSuspended::new())).await;
                }
                Step::Record(record) => {
                    let mut batch = self.batch();
                    batch.extend(record.events(&writer.fold));
                    self.commit(&mut writer, batch).await?;
                }
                Step::Wait => self.wait(writer).await?,
                Step::LoadResources => resources = Box::pin(self.load_resources(writer)).await?,
                Step::LoadHooks => Box::pin(self.load_hooks(&mut writer)).await,
                step => {
                    let summary = writer.fold.state.summary.clone();
                    drop(writer);
                    if let Some((reason, error)) =
                        Box::pin(self.take(step, &summary, resources.as_mut())).await?
                    {
                        return end(&session, &mut session.writer().await?, reason, error).await;
                    }
                }
            }
        }
    }

    /// Tells the engine what the log can't, and asks it.
    fn next_step(&self, fold: &SessionFold, resources: Option<&TurnResources>) -> Step {
        let hooks = self.hooks();
        let wants = |event, subject: Option<&str>| {
            hooks.is_some_and(|hooks| hooks.wants(event, subject.map(str::to_owned).as_slice()))
        };
        let guards = |open: &OpenCall| {
            hooks
                .zip(resources)
                .is_some_and(|(hooks, it)| hooks.before_call(open, &it.servers, &it.shell).is_some())
        };
        let hook_facts = HookFacts {
            wants: &wants,
            guards: &guards,
            is_session_new: hooks.is_some_and(|it| it.is_session_new()),
        };
        let facts = Facts {
            concurrency: coderd_tools::concurrency,
            is_stopping: self.session.agent.stopping.is_cancelled(),
            hooks: if self.hooks.is_some() { Some(hook_facts) } else { None },
            resources: resources.map(|resources| ResourceFacts {
                reflects: resources.config.settings.memory.reflect && !self.session.is_ephemeral,
                instructions_checked_through: resources.instructions_checked_through,
                is_in_new_folder: resources.shell.cwd != resources.checked_folder,
                has_asked_window: resources.has_asked_facts == Some(true),
            }),
            context: self
                .conversation
                .as_ref()
                .map(|it| ContextFacts { outline: &it.outline, tokens: it.transcript.estimated_tokens() }),
        };
        let step = coderd_engine::next(fold, &self.open.request, &facts);
        if let Some(hooks) = hooks
            && self.open.request.has_model()
        {
            hooks.set_mode(fold.state.summary.mode);
            if fold.state.summary.parent.is_none() && step != Step::Wait {
                hooks.note_session_begun();
            }
        }
        step
    }

    /// Takes a step that may be slow, with the session's lock released. It gives the turn's end, if the step brings that about.
    async fn take(
        &mut self,
        step: Step,
        summary: &SessionSummary,
        resources: Option<&mut TurnResources>,
    ) -> Result<Option<Ending>, Problem> {
        if matches!(step, Step::Observe | Step::RunCalls(_) | Step::Land | Step::AskModel | Step::LoadContext)
        {
            self.anchor.check(summary).await?;
        }
        let needs_slot = matches!(
            step,
            Step::RunCalls(_) | Step::Land | Step::AskModel | Step::LoadContext | Step::Compact(_)
        );
        if needs_slot && !self.has_slot().await {
            return Ok(None);
        }
        // A subagent spends the budget of the turns above it, which are in other logs.
        if matches!(step, Step::AskModel | Step::Compact(Cause::Size))
            && let Some(reason) = self.session.limit_above(summary.parent_id().cloned()).await?
        {
            return Ok(Some((reason, None)));
        }
        match (step, resources) {
            (Step::StopSubagents(reason), _) => {
                return self.session.recall_children().await.map(|()| Some((reason, None)));
            }
            (Step::Observe, _) => self.observe().await?,
            (Step::RunHooks(due), resources) => self.run_due_hooks(due, resources.as_deref()).await?,
            (Step::LoadContext, Some(resources)) => self.load_context(resources).await?,
            (Step::LoadInstructions(paths), Some(resources)) => {
                self.load_instructions(paths, summary.head, resources).await?
            }
            (Step::ShowPins(paths), Some(resources)) => self.show_new_pins(paths, resources).await?,
            (Step::LearnWindow, Some(resources)) => self.ask_for_facts(resources, true).await?,
            (Step::Compact(cause), Some(resources)) => self.compact_as_planned(cause, resources).await?,
            (Step::AskModel, Some(resources)) => return self.ask_model(resources).await,
            (Step::RunCalls(count), Some(resources)) => self.run_calls(resources, count).await?,
            (Step::Land, Some(resources)) => self.land(resources).await?,
            (Step::Reflect, Some(resources)) => self.reflect(resources).await?,
            (step, _) => {
                return Err(
                    ProblemKind::Internal.because(format!("the step {step:?} came before what it needs"))
                );
            }
        }
        Ok(None)
    }

    fn hooks(&self) -> Option<&Arc<Hooks>> {
        self.hooks.as_ref()?.as_ref()
    }

    /// Whether the turn has been interrupted, or the daemon is stopping.
    fn is_cancelled(&self) -> bool {
        self.cancel.is_cancelled() || self.session.agent.stopping.is_cancelled()
    }

    fn session_knowledge(
        &self,
        resources: &TurnResources,
        config: &SessionConfig,
        masker: Arc<Masker>,
    ) -> coderd_knowledge::SessionKnowledge {
        self.session.agent.session_knowledge(
            config,
            &resources.environment.client,
            Some(&self.open.request.model),
            masker,
        )
    }

    fn batch(&self) -> Batch {
        Batch::new(Some(&self.open.turn_id))
    }

    async fn commit(&mut self, writer: &mut Writer<'_>, mut batch: Batch) -> Result<(), Problem> {
        writer.mask(&mut batch);
        // A picture's blob was stored with its submission, so the transcript is built again from the store.
        let needs_rebuild = |data: &EventData| match data {
            EventData::Message(message) => message.images.is_some(),
            EventData::HooksFinished(hooks) => coderd_engine::hooks::refused_message(hooks).is_some(),
            _ => matches!(data, EventData::ContextStarted(_) | EventData::ContextCompacted(_)),
        };
        self.conversation.take_if(|_| batch.events.iter().any(|(_, data)| needs_rebuild(data)));
        if let Some(conversation) = &mut self.conversation {
            let numbered = batch.events.iter().zip(writer.fold.state.summary.head + 1..);
            numbered.for_each(|((_, data), seq)| conversation.absorb(seq, data, &batch.blobs));
        }
        writer.commit(batch).await.map(drop)
    }

    async fn recorder(&self) -> Result<Arc<Recorder>, Problem> {
        Ok(self.session.recorder(&mut self.session.writer().await?).await)
    }

    async fn commit_one(&mut self, data: impl Into<EventData>) -> Result<(), Problem> {
        let session = self.session.clone();
        self.commit(&mut session.writer().await?, self.batch().with(data)).await
    }

    /// Tells the user of what the session has not been warned of yet.
    async fn warn_once(
        &mut self,
        writer: &mut Writer<'_>,
        mut problems: Vec<Problem>,
    ) -> Result<(), Problem> {
        let mut batch = self.batch();
        problems.retain(|it| !writer.fold.warned.contains(&it.message));
        problems.into_iter().take(MAX_WARNINGS_AT_ONCE).for_each(|it| batch.push(TurnWarned::new(it)));
        if batch.events.is_empty() { Ok(()) } else { self.commit(writer, batch).await }
    }

    /// Waits for a request to change something. That may take days, so it holds no slot, transcript or idle sandbox.
    async fn wait(&mut self, mut writer: Writer<'_>) -> Result<(), Problem> {
        let deadline = approval::expire(&mut writer).await?;
        drop(writer);
        (self.ticket, self.conversation) = (None, None);
        if !self.backend.shell.is_occupied() {
            self.backend.shell.close().await;
        }
        let wait =
            deadline.map_or(Duration::MAX, |deadline| Duration::from_millis(deadline.saturating_sub(now())));
        self.unless_stopped(tokio::time::timeout(wait, self.session.wake.notified())).await;
        Ok(())
    }

    /// Whether the turn holds a slot. If it had to wait for one, things may have changed, and it says no.
    async fn has_slot(&mut self) -> bool {
        let mut ticket = self.ticket.take().unwrap_or_else(|| self.session.agent.slots.ticket());
        let is_ready = futures_util::FutureExt::now_or_never(ticket.ready()).is_some();
        if !is_ready {
            self.unless_stopped(ticket.ready()).await;
        }
        self.ticket = Some(ticket);
        is_ready
    }

    /// Runs work that can be dropped at any moment, until the turn is interrupted or the daemon stops.
    async fn unless_stopped<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        tokio::select! {
            biased;
            () = self.cancel.cancelled() => None,
            () = self.session.agent.stopping.cancelled() => None,
            value = work => Some(value),
        }
    }
}
