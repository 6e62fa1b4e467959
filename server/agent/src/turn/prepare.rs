//! Getting the conversation ready to be sent: under the right prefix, with pinned files shown, and within the window.

use coderd_engine::notes;
use std::path::PathBuf;
use std::sync::Arc;

use coderd_library::Section;
use coderd_models::ToolSpec;
use coderd_protocol::Problem;
use coderd_protocol::event::{ContextStarted, InstructionsLoaded, NoteKind};

use super::{Turn, TurnResources};
use crate::context::{Conversation, pins};
use crate::writer::{Batch, Writer};
use crate::{prompt, unblock};

impl Turn {
    pub(super) async fn show_new_pins(
        &mut self,
        paths: Vec<String>,
        resources: &TurnResources,
    ) -> Result<(), Problem> {
        let Some(conversation) = &self.conversation else { return Ok(()) };
        let shown = self.show_pins(resources, paths.clone(), conversation.outline.pin_room()).await;
        let session = self.session.clone();
        let mut writer = session.writer().await?;
        // If the pins have changed meanwhile, they are read again.
        if writer.fold.unshown_pins != paths {
            return Ok(());
        }
        self.commit(&mut writer, self.batch().with(notes::note(&shown).note_kind(NoteKind::Pins))).await
    }

    /// `head` is the `seq` up to which calls reached those paths.
    pub(super) async fn load_instructions(
        &mut self,
        paths: Vec<String>,
        head: u64,
        resources: &mut TurnResources,
    ) -> Result<(), Problem> {
        let mut paths: Vec<_> = paths.into_iter().map(PathBuf::from).collect();
        if resources.shell.cwd != resources.checked_folder {
            paths.push(resources.shell.cwd.clone());
        }
        resources.instructions_checked_through = head;
        resources.checked_folder = resources.shell.cwd.clone();
        let config = resources.config.clone();
        let cwd = self.backend.start_dir.clone();
        let mut sections =
            unblock(move || config.library.later_instructions(&cwd, &paths, &config.policy)).await;
        let name = |section: &Section| section.path.to_string_lossy().into_owned();
        let session = self.session.clone();
        let mut writer = session.writer().await?;
        sections.retain(|section| !writer.fold.late_instructions.contains(&name(section)));
        if sections.is_empty() {
            return Ok(());
        }
        let is_small = writer.fold.context_range.started.as_ref().is_some_and(|started| started.is_small);
        let loaded = InstructionsLoaded::new(sections.iter().map(name).collect::<Vec<_>>());
        self.commit(
            &mut writer,
            self.batch().with(loaded).with(prompt::later_instructions(&sections, is_small)),
        )
        .await
    }

    pub(super) async fn show_pins(
        &self,
        resources: &TurnResources,
        paths: Vec<String>,
        room: usize,
    ) -> String {
        let (policy, masker) = (resources.config.policy.clone(), resources.masker(&resources.config));
        unblock(move || pins::show(&paths, room, &policy, &masker)).await
    }

    pub(super) async fn ask_for_facts(
        &mut self,
        resources: &mut TurnResources,
        is_needed: bool,
    ) -> Result<(), Problem> {
        let endpoint = Arc::make_mut(resources.endpoint.as_mut().map_err(|problem| problem.clone())?);
        let before = endpoint.facts.clone();
        self.unless_stopped(self.session.agent.http.complete(endpoint, is_needed)).await;
        self.conversation.take_if(|_| endpoint.facts != before);
        resources.has_asked_facts = Some(is_needed);
        Ok(())
    }

    /// Builds the conversation under the logged prefix, or under a new one if the model or the agent has changed.
    pub(super) async fn load_context(&mut self, resources: &mut TurnResources) -> Result<(), Problem> {
        if resources.has_asked_facts.is_none() {
            self.ask_for_facts(resources, self.open.request.max_cost_usd.is_some()).await?;
        }
        if self.is_cancelled() {
            return Ok(());
        }
        let (session, endpoint) = (self.session.clone(), resources.endpoint.clone()?);
        let Some(promoted) = self.promoted(resources).await? else { return Ok(()) };
        let (mut writer, mut batch) = (session.writer().await?, self.batch());
        let agent = writer.fold.state.summary.agent.clone();
        let is_same = |it: &ContextStarted| it.model.label() == endpoint.choice.label() && it.agent == agent;
        let logged = writer.fold.context_range.started.clone().filter(is_same);
        let is_small = endpoint
            .is_small()
            .or(logged
                .as_ref()
                .map(|it| it.is_small)
                .filter(|_| logged.iter().any(|it| it.model.profile == endpoint.choice.profile)))
            .unwrap_or(false);
        let started = match logged.clone().filter(|it| it.is_small == is_small) {
            Some(logged) => logged,
            None => self.new_context(&mut writer, &mut batch, resources, promoted, is_small).await?,
        };
        let is_blind = endpoint.facts.sees.map_or(started.is_blind, |sees| !sees);
        let window = endpoint.facts.window.or(started.window);
        let started = sized(started.is_blind(is_blind), window, resources);
        if logged.as_ref() != Some(&started) {
            self.commit(&mut writer, batch.with(started.clone())).await?;
        }
        let context_range = writer.fold.context_range.clone();
        drop(writer);
        self.conversation = Some(Conversation::rebuild(&session, &endpoint, &context_range, started).await?);
        Ok(())
    }

    /// The tools of MCP servers that a new prefix would list. `None` if the turn is stopped first.
    pub(super) async fn promoted(
        &mut self,
        resources: &TurnResources,
    ) -> Result<Option<Vec<ToolSpec>>, Problem> {
        let waiting = resources.servers.promoted(&resources.config.settings.tools.promote);
        let Some((tools, warnings)) = self.unless_stopped(waiting).await else { return Ok(None) };
        if !warnings.is_empty() {
            self.warn_once(&mut self.session.clone().writer().await?, warnings).await?;
        }
        Ok(Some(tools))
    }

    /// With a prefix from the project's instructions as they are now.
    pub(super) async fn new_context(
        &self,
        writer: &mut Writer<'_>,
        batch: &mut Batch,
        resources: &TurnResources,
        promoted: Vec<ToolSpec>,
        is_small: bool,
    ) -> Result<ContextStarted, Problem> {
        let (summary, servers) = (writer.fold.state.summary.clone(), resources.servers.clone());
        let config = self.session.config(writer).await?;
        let facts = self.session_knowledge(resources, &config, Arc::default()).facts().await?;
        let situation = writer.fold.situation(Default::default());
        let withheld = coderd_tools::withheld(&resources.client_env, &config.policy, &situation);
        let mut prefix =
            unblock(move || prompt::prefix(&summary, &config, &servers, &facts, promoted, is_small)).await;
        prefix.system += &prompt::withheld(withheld.keys());
        let prefix = serde_json::to_string(&prefix);
        Ok(ContextStarted::new(
            resources.endpoint.clone()?.choice.clone(),
            batch.blob(prefix.map_err(coderd_store::Error::from)?),
        )
        .is_small(is_small)
        .agent(writer.fold.state.summary.agent.clone()))
    }
}

/// A context with a window, and the size at which it is compacted. That leaves room for the longest reply.
pub(super) fn sized(
    started: ContextStarted,
    window: Option<u64>,
    resources: &TurnResources,
) -> ContextStarted {
    let reply = resources
        .endpoint
        .as_ref()
        .ok()
        .and_then(|it| it.tuning.max_output_tokens)
        .map_or(0, |most| most.get().into());
    let limit = |window: u64| {
        ((window as f64 * resources.config.settings.context.compact_at) as u64)
            .min(window.saturating_sub(reply).max(window / 2))
    };
    started.window(window).compact_at(window.map(limit))
}
