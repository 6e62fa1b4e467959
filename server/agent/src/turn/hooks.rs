//! Running the hooks that the engine says are due. What they answer is logged, and then folded like anything else.

use std::sync::Arc;

use coderd_engine::hooks::DueHook;
use coderd_engine::{Concurrency, notes};
use coderd_protocol::event::{HooksStarted, Message};
use coderd_protocol::{EventData, Problem, ProblemKind};
use coderd_store::Durability;

use super::{Turn, TurnResources};
use crate::hooks::{HookInput, Hooks};
use crate::recorder::{Call, Recording};
use crate::unblock;
use crate::writer::Writer;

impl Turn {
    /// If the settings are broken, the turn ends without its hooks.
    pub(super) async fn load_hooks(&mut self, writer: &mut Writer<'_>) {
        self.hooks = Some(None);
        let Ok(config) = self.session.config(writer).await else { return };
        let environment = self.session.environment().await;
        let secrets: Vec<_> = self.session.agent.secrets(&environment.client).collect();
        self.hooks = Some(self.session.hooks(&writer.fold.state.summary, &config, &environment, &secrets));
    }

    pub(super) async fn run_due_hooks(
        &mut self,
        due: DueHook,
        resources: Option<&TurnResources>,
    ) -> Result<(), Problem> {
        let Some(hooks) = self.hooks().cloned() else { return Ok(()) };
        let session = self.session.clone();
        let input = match due {
            DueHook::SessionStart(source) => HookInput::start(source),
            DueHook::Prompt(seq) => HookInput::prompt(seq, &self.message_at(seq).await?.text),
            DueHook::BeforeRequest => HookInput::before_request(&session.writer().await?.fold),
            DueHook::AfterReply(seq) => {
                let reply = self.message_at(seq).await?;
                HookInput::after_reply(&reply, &session.writer().await?.fold)
            }
            DueHook::Stop(event) => {
                let writer = session.writer().await?;
                HookInput::stop(event, writer.fold.turn.hooks.refused_stops > 0, &writer.fold.state)
            }
            DueHook::BeforeCall(id) => {
                let open = session.writer().await?.fold.turn.call(&id).cloned();
                let Some((open, resources)) = open.zip(resources) else { return Ok(()) };
                // An MCP tool's exact name is known only once its server has listed it.
                if self.unless_stopped(resources.servers.await_for(&open.call)).await.is_none() {
                    return Ok(());
                }
                let Some(input) = hooks.before_call(&open, &resources.servers, &resources.shell) else {
                    return Ok(());
                };
                input
            }
        };
        self.run_hooks(&hooks, input).await
    }

    async fn message_at(&self, seq: u64) -> Result<Message, Problem> {
        match self.session.event(seq).await?.map(|event| event.data) {
            Some(EventData::Message(message)) => Ok(message),
            _ => Err(ProblemKind::Storage
                .because(format!("the message {seq} of the session {} is missing", self.session.id))),
        }
    }

    /// Their start is logged first, since a hook may have an effect that must not be repeated after a crash.
    async fn run_hooks(&mut self, hooks: &Hooks, input: HookInput) -> Result<(), Problem> {
        let session = self.session.clone();
        let recording = self.record_hooks(&input).await?;
        let mut batch = self.batch().with(
            HooksStarted::new(input.event).call_id(input.call_id.clone()).message_seq(input.message_seq),
        );
        batch.durability = Durability::Synced;
        self.commit(&mut session.writer().await?, batch).await?;
        let output = hooks.run(input, &self.cancel).await;
        if let Some(recording) = recording {
            recording.conclude(&mut session.writer().await?).await?;
        }
        let Some(output) = output else { return Ok(()) };
        let mut batch = self.batch();
        let mut writer = session.writer().await?;
        let note = output.note(&writer.fold.turn.hooks);
        output.log(&mut batch);
        if let Some(text) = note {
            batch.push(notes::note(&text));
        }
        self.commit(&mut writer, batch).await
    }

    /// What hooks change is recorded with the call that they come before, if that may change files, and otherwise with the
    /// turn's last call that did. A formatter's work would look like a person's later edit if it were not. `None` if there
    /// is no such call.
    async fn record_hooks(&mut self, hook_input: &HookInput) -> Result<Option<Arc<Recording>>, Problem> {
        let session = self.session.clone();
        let mut writer = session.writer().await?;
        let turn = &writer.fold.turn;
        let next = turn.calls.iter().map(|open| &open.call).find(|call| {
            hook_input.call_id.as_ref() == Some(&call.call_id)
                && coderd_tools::concurrency(call) != Concurrency::WithReads
        });
        let Some(id) = next.map(|call| &call.call_id).or(turn.changing_call.as_ref()) else {
            return Ok(None);
        };
        let call = Call::beside(id.clone(), writer.fold.state.summary.head, &turn.changed_files);
        let call = Call { is_for_hooks: true, ..call };
        let recorder = session.recorder(&mut writer).await;
        drop(writer);
        // The user's own hooks run even if the store has failed.
        Ok(self.unless_stopped(unblock(move || Recording::begin(recorder, call))).await.and_then(Result::ok))
    }

    /// Runs the hooks around a compaction, if there are any.
    pub(super) async fn run_hooks_for(&mut self, input: HookInput) -> Result<(), Problem> {
        match self.hooks().cloned() {
            Some(hooks) if hooks.wants(input.event, &input.subjects) => self.run_hooks(&hooks, input).await,
            _ => Ok(()),
        }
    }
}
