//! One turn: the loop that asks `decide` what is next, and does it.

mod admission;
mod calls;
mod compact;
mod ending;
mod hooks;
mod land;
mod model;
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
use coderd_protocol::event::{CheckQueued, EndReason, GateRaised, TurnSuspended, TurnWarned};
use coderd_protocol::{EventData, OpenTurn, Problem};
use coderd_tools::Machine;
use tokio_util::sync::CancellationToken;

pub(crate) use self::ending::{abandon, close_copied, end, end_unstarted, resume};
use crate::access::SessionConfig;
use crate::context::Conversation;
use crate::decide::{self, Next};
use crate::environment::Environment;
use crate::recorder::Recorder;
use crate::session::Session;
use crate::slots::Ticket;
use crate::writer::{Batch, Writer};
use crate::{approval, now, prompt, relocation};

const MAX_WARNINGS_AT_ONCE: usize = 20;

pub(crate) struct Turn {
    session: Arc<Session>,
    open: OpenTurn,
    backend: Arc<Machine>,
    cancel: CancellationToken,
    ticket: Option<Ticket>,
    anchor: relocation::Anchor,
    /// Built from the log before the first request, and extended with each commit after that.
    conversation: Option<Conversation>,
    /// The paths that calls have reached since the last request, which may have instructions of their own.
    touched: Vec<std::path::PathBuf>,
    /// The head of its repository's queue, once a landing has got there.
    landing_lock: Option<crate::neighbours::HeldLocks>,
}

/// What a turn needs before it can call a model or a tool.
struct TurnResources {
    /// A turn that only runs checks can do without.
    endpoint: Result<Arc<Endpoint>, Problem>,
    /// As it was when the turn began, for the settings about models.
    config: Arc<SessionConfig>,
    environment: Environment,
    servers: coderd_tools::Servers,
    hooks: Option<Arc<crate::hooks::Hooks>>,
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
            touched: Vec::new(),
            landing_lock: None,
        })
    }

    /// Runs until the turn has ended or been suspended. After an error it is still open.
    pub(crate) async fn run(mut self) -> Result<(), Problem> {
        let session = self.session.clone();
        let mut resources = None;

        loop {
            let mut writer = session.writer().await?;
            let next = decide::next(&writer.fold, &self.open.request);
            let mut batch = self.batch();
            if let Some((hooks, hook_input)) = self.due_hooks(&mut writer, &next, resources.as_ref()).await? {
                drop(writer);
                self.run_hooks(&hooks, hook_input).await?;
                continue;
            }
            match (next, &mut resources) {
                (Next::End(reason), _) if !writer.fold.open_tasks().is_empty() => {
                    drop(writer);
                    session.recall_children().await?;
                    return end(&session, &mut session.writer().await?, reason, None).await;
                }
                (Next::End(EndReason::Done), Some(resources))
                    if self.is_to_reflect(&writer.fold, resources) =>
                {
                    drop(writer);
                    self.reflect(resources).await?;
                }
                (Next::End(reason), _) => return end(&session, &mut writer, reason, None).await,
                _ if session.agent.stopping.is_cancelled() => {
                    return self.commit(&mut writer, batch.with(TurnSuspended::new())).await;
                }
                (Next::Deliver, _) => {
                    ending::deliver_steering(&writer.fold, &mut batch);
                    self.commit(&mut writer, batch).await?;
                }
                (Next::Remind(text), _) => self.commit(&mut writer, batch.with(prompt::note(&text))).await?,
                (Next::Raise(gate, text), _) => {
                    self.commit(&mut writer, batch.with(GateRaised::new(gate)).with(prompt::note(&text)))
                        .await?
                }
                (Next::Check(check), _) => {
                    let queued = CheckQueued::new(format!("check_{}", writer.next_seq(&batch)), check);
                    self.commit(&mut writer, batch.with(queued)).await?;
                }
                (Next::Observe, _) => {
                    self.anchor.check(&writer.fold.state.summary).await?;
                    drop(writer);
                    self.observe().await?;
                }
                (Next::Wait, _) if writer.fold.state.awaited_secrets.is_empty() => self.wait(writer).await?,
                (_, None) | (Next::Wait, _) => resources = self.load_resources(writer).await?,
                (Next::AskModel, _)
                    if let Some(news) = session.agent.neighbours.news(&session.id, &writer.fold.seen) =>
                {
                    self.commit(&mut writer, batch.with(prompt::note(&news))).await?
                }
                (next, Some(resources)) => {
                    let summary = writer.fold.state.summary.clone();
                    let parent = summary.parent_id().cloned();
                    drop(writer);
                    self.anchor.check(&summary).await?;
                    if !self.has_slot().await {
                        continue;
                    } else if let Next::RunCalls(count) = next {
                        self.run_calls(resources, count).await?;
                    } else if next == Next::Compact {
                        self.compact_on_request(resources).await?;
                    } else if next == Next::Land {
                        self.land(resources).await?;
                    } else if let Some(reason) = session.limit_above(parent).await? {
                        return end(&session, &mut session.writer().await?, reason, None).await;
                    } else if let Some(problem) = self.ask_model(resources).await? {
                        let mut writer = session.writer().await?;
                        return end(&session, &mut writer, EndReason::ContextOverflow, Some(problem)).await;
                    }
                }
            }
        }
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
            EventData::HooksFinished(hooks) => crate::hooks::refused_message(hooks).is_some(),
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
