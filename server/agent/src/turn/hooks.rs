//! Where in a turn the user's hooks run. What they say is logged, and then folded like anything else.

use std::sync::Arc;

use coderd_protocol::event::{EndReason, HookEvent};
use coderd_protocol::{EventData, Problem};

use super::{Turn, TurnResources};
use crate::decide::Next;
use crate::hooks::{HookInput, Hooks};
use crate::recorder::{Call, Recording};
use crate::writer::Writer;
use crate::{prompt, unblock};

impl Turn {
    /// The hooks that come before what is next. Those around a call are found when it is run.
    pub(super) async fn due_hooks(
        &self,
        writer: &mut Writer<'_>,
        next: &Next,
        resources: Option<&TurnResources>,
    ) -> Result<Option<(Arc<Hooks>, HookInput)>, Problem> {
        use EndReason::{ChecksFailed, Denied, Done, OpenTodos};

        let is_stop = matches!(next, Next::End(Done | Denied | ChecksFailed | OpenTodos));
        let goes_on = !matches!(next, Next::Wait | Next::End(_));
        if !(is_stop || goes_on)
            || !self.open.request.has_model()
            || self.session.agent.stopping.is_cancelled()
        {
            return Ok(None);
        }
        let hooks = match resources {
            Some(resources) => resources.hooks.clone(),
            // A turn that is taken up after its last reply needs nothing else.
            None if is_stop && let Ok(config) = self.session.config(writer).await => {
                let environment = self.session.environment().await;
                let secrets: Vec<_> = self.session.agent.secrets(&environment.client).collect();
                self.session.hooks(&writer.fold.state.summary, &config, &environment, &secrets)
            }
            None => None,
        };
        let Some(hooks) = hooks else { return Ok(None) };
        let (fold, wants) = (&writer.fold, |event| hooks.wants(event, &[]));
        let (progress, summary) = (&fold.turn.hooks, &fold.state.summary);
        hooks.set_mode(summary.mode);
        let message = async |seq| match self.session.event(seq).await?.map(|event| event.data) {
            Some(EventData::Message(message)) => Ok::<_, Problem>(Some((seq, message))),
            _ => Ok(None),
        };
        // A subagent is no session of the user's, and its task no prompt of theirs.
        let is_own = summary.parent.is_none();
        let stop = if is_own { HookEvent::Stop } else { HookEvent::SubagentStop };
        let hook_input = if is_own && hooks.begin() && fold.turn.steps == 0 && !progress.has_started {
            Some(HookInput::start(if fold.requests.len() > 1 { "resume" } else { "startup" }))
        } else if let Some(seq) = progress.unseen_reply.filter(|_| wants(HookEvent::PostModelCall)) {
            message(seq).await?.map(|(_, reply)| HookInput::after_reply(&reply, fold))
        } else if is_stop {
            (!progress.has_stopped).then(|| HookInput::stop(stop, progress.refused_stops > 0, &fold.state))
        } else if let Some(seq) =
            fold.unhooked_prompts.first().filter(|_| is_own && wants(HookEvent::UserPromptSubmit))
        {
            message(*seq).await?.map(|(seq, message)| HookInput::prompt(seq, &message.text))
        } else {
            (*next == Next::AskModel && !progress.is_announced).then(|| HookInput::before_request(fold))
        };
        match hook_input {
            Some(it) if hooks.wants(it.event, &it.subjects) => Ok(Some((hooks, it))),
            // Something else may be due.
            Some(it) if it.event == HookEvent::SessionStart => {
                Box::pin(self.due_hooks(writer, next, resources)).await
            }
            _ => Ok(None),
        }
    }

    /// Hooks that are stopped with the turn leave no trace, and run again if it goes on.
    pub(super) async fn run_hooks(&mut self, hooks: &Hooks, hook_input: HookInput) -> Result<(), Problem> {
        let recording = self.record_hooks(&hook_input).await?;
        let hook_output = hooks.run(hook_input, &self.cancel).await;
        if let Some(recording) = recording {
            recording.conclude(&mut self.session.writer().await?).await?;
        }
        let Some(hook_output) = hook_output else { return Ok(()) };
        let (session, mut batch) = (self.session.clone(), self.batch());
        let mut writer = session.writer().await?;
        let note = hook_output.note(&writer.fold.turn.hooks);
        hook_output.log(&mut batch);
        note.into_iter().for_each(|text| batch.push(prompt::note(&text)));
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
            hook_input.call_id.as_ref() == Some(&call.call_id) && !coderd_tools::runs_alongside(call)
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

    /// Runs any hooks that there are for an occasion.
    pub(super) async fn run_hooks_for(
        &mut self,
        resources: &TurnResources,
        hook_input: HookInput,
    ) -> Result<(), Problem> {
        match resources.hooks.as_ref().filter(|hooks| hooks.wants(hook_input.event, &hook_input.subjects)) {
            Some(hooks) => self.run_hooks(hooks, hook_input).await,
            None => Ok(()),
        }
    }
}
