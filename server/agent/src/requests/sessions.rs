//! Creating, changing and deleting sessions.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use coderd_protocol::api::{
    CreateSession, DeleteSession, Done, PruneSessions, Pruned, Setting, UpdateSession,
};
use coderd_protocol::event::{Mode, PermissionSet, SandboxKind, SessionCreated, SessionUpdated};
use coderd_protocol::{
    CloseReason, Closed, Env, Event, Problem, ProblemKind, SessionId, SessionState, SessionStatus,
    SessionSummary, text,
};
use coderd_store::{CommandRecord, Filter, Store};

use super::{Command, MAX_LIST, at_most, check_env, command_record, invalid, known, locate, within};
use crate::session::Session;
use crate::writer::{Batch, Writer};
use crate::{Agent, now, random_id, relocation, unblock, upkeep, worktrees};
use coderd_engine::SessionFold;

const MAX_TITLE_BYTES: usize = 400;
const MAX_GOAL_BYTES: usize = 4000;
const MAX_TAG_BYTES: usize = 64;
const MAX_TAGS: usize = 32;
const MAX_ADD_DIRS: usize = 64;
/// How long an ephemeral session lasts with no turn and no client.
const EPHEMERAL_GRACE: Duration = Duration::from_secs(10);

impl Agent {
    /// `session/create`
    pub async fn create(
        self: &Arc<Self>,
        request: CreateSession,
        command: Option<&Command>,
    ) -> Result<SessionSummary, Problem> {
        check_env(request.env.as_ref())?;
        known("permissions", request.permissions, PermissionSet::ALL)?;
        known("sandbox", request.sandbox, SandboxKind::ALL)?;
        let settings = self.settings(&request.env.clone().unwrap_or_default()).await?;
        super::validity::check_model(request.model.as_ref(), &settings)?;
        let mode = known("mode", request.mode, Mode::ALL)?.unwrap_or(settings.mode);
        let (cwd, workspace) = locate(&request.cwd).await?;
        let add_dirs = add_folders(Vec::new(), &request.add_dirs).await?;
        let (id, created) = (SessionId::from(random_id()), SessionCreated::new(&cwd, workspace, mode));
        let created = created.add_dirs(add_dirs).ephemeral(request.ephemeral).model(request.model);
        let mut created = created.permissions(request.permissions).sandbox(request.sandbox);
        let mut _making = None;
        if request.worktree {
            let here =
                self.preview(Setting::new().cwd(cwd).env(request.env.clone()).trust(request.trust)).await?;
            _making = Some(self.branch_off(&id, &mut created, &here.config, &here.client).await?);
        }
        Ok(self.open(id, created, None, request.env.as_ref(), command).await?.1)
    }

    /// Begins a new session's log.
    pub(crate) async fn open(
        self: &Arc<Self>,
        id: SessionId,
        created: SessionCreated,
        updated: Option<SessionUpdated>,
        env: Option<&Env>,
        command: Option<&Command>,
    ) -> Result<(Arc<Session>, SessionSummary), Problem> {
        let memory = if created.ephemeral { Some(unblock(Store::in_memory).await?) } else { None };
        let session = self.register(id, memory);
        let claim = session.claim().await?;
        if let Some(env) = env {
            session.replace_environment(env).await?;
        }
        let mut slot = session.loaded.lock().await;
        *slot = Some(session.load(SessionFold::new(session.id.clone()), claim));
        let batch = updated.into_iter().fold(Batch::new(None).with(created), Batch::with);
        let summary = Writer::new(&session, slot).commit_for_summary(Vec::new(), batch, command).await?;
        if session.is_ephemeral {
            tokio::spawn(session.clone().expire_when_unused());
        }
        Ok((session, summary))
    }

    /// `session/update`
    pub async fn update(
        self: &Arc<Self>,
        mut request: UpdateSession,
        command: Option<&Command>,
    ) -> Result<SessionSummary, Problem> {
        let title = request.title.as_deref().map(|title| text::one_line(title, MAX_TITLE_BYTES + 1));
        within("the title", title.as_ref().map_or(0, String::len), MAX_TITLE_BYTES)?;
        if title.as_ref().is_some_and(String::is_empty) {
            return Err(invalid("the title is empty"));
        }
        within("the goal", request.goal.as_ref().map_or(0, String::len), MAX_GOAL_BYTES)?;
        for (field, count, limit) in [
            ("addTags", request.add_tags.len(), MAX_TAGS),
            ("removeTags", request.remove_tags.len(), MAX_LIST),
            ("addPins", request.add_pins.len(), MAX_LIST),
            ("removePins", request.remove_pins.len(), MAX_LIST),
        ] {
            at_most(field, count, limit)?;
        }
        for tag in &request.add_tags {
            within("a tag", tag.len(), MAX_TAG_BYTES)?;
            if tag.is_empty() || tag.contains(|c: char| c.is_whitespace() || c.is_control()) {
                return Err(invalid(format!("the tag {tag:?} is not one word")));
            }
        }
        self.screen_words(&request.session_id, request.goal.iter_mut().collect()).await?;
        let session = self.session(&request.session_id).await?;
        if let Some(folder) = &request.moved_to {
            relocation::move_to(&session, &locate(folder).await?.1).await?;
        }
        let mut writer = session.writer().await?;
        let pins = session.pins_after(&mut writer, &request).await?;
        let goal = request.goal.as_deref().map(str::trim).filter(|goal| *goal != writer.fold.state.goal);
        let before = &writer.fold.state.summary;
        let tags: BTreeSet<_> = before.tags.iter().chain(&request.add_tags).cloned().collect();
        let tags: Vec<_> = tags.into_iter().filter(|tag| !request.remove_tags.contains(tag)).collect();
        if tags.len() > MAX_TAGS {
            return Err(ProblemKind::TooLarge.because(format!("a session can have at most {MAX_TAGS} tags")));
        }
        let add_dirs = add_folders(before.add_dirs.clone(), &request.add_dirs).await?;
        let updated = SessionUpdated::new()
            .title(title)
            .goal(goal.map(str::to_owned))
            .pins(pins)
            .mode(known("mode", request.mode, Mode::ALL)?.filter(|mode| *mode != before.mode))
            .permissions(known("permissions", request.permissions, PermissionSet::ALL)?)
            .tags(Some(tags).filter(|tags| *tags != before.tags))
            .add_dirs(Some(add_dirs).filter(|dirs| *dirs != before.add_dirs));
        if updated == SessionUpdated::new() {
            return Ok(before.clone());
        }
        let (mode, permissions) = (updated.mode, updated.permissions);
        let summary = writer.commit_for_summary(Vec::new(), Batch::new(None).with(updated), command).await?;
        let tasks = writer.fold.open_tasks();
        drop(writer);
        // Its subagents have its rights as they are now. One that is not there yet will get them as it starts.
        for task in tasks.into_iter().filter(|_| mode.is_some() || permissions.is_some()) {
            let _ = Box::pin(
                self.update(UpdateSession::new(task.session_id).mode(mode).permissions(permissions), None),
            )
            .await;
        }
        Ok(summary)
    }

    /// `session/delete`
    pub async fn delete(
        self: &Arc<Self>,
        request: DeleteSession,
        command: Option<&Command>,
    ) -> Result<Done, Problem> {
        let session = self.session(&request.session_id).await?;
        if let Some(parent) = session.summary().await?.parent_id()
            && self.session(parent).await.is_ok()
        {
            let problem = invalid(format!(
                "the session {} is a subagent, whose changes are in its parent's undo",
                session.id
            ));
            return Err(problem.advise(format!("It goes with its parent, {parent}.")));
        }
        let family = self.deletable_sessions(session, request.discard).await?;
        let (ids, folders) = delete_all(family, command_record(command, &Done::new())).await?;
        upkeep::erase_deleted(self, &ids, folders).await.map(|()| Done::new())
    }

    /// A session's subagents and then itself, unless one of them is at work, or has work that would be lost.
    async fn deletable_sessions(
        self: &Arc<Self>,
        session: Arc<Session>,
        discards: bool,
    ) -> Result<Vec<Arc<Session>>, Problem> {
        let under = Filter { under: Some(session.id.clone()), limit: u32::MAX, ..Filter::default() };
        let (mut all, mut family) = (self.setup.store.list(under).await?, Vec::new());
        all.sort_by_key(|it| std::cmp::Reverse(it.parent.as_ref().map(|parent| parent.depth)));
        for summary in all.into_iter().chain([session.summary().await?]) {
            let member = self.session(&summary.session_id).await?;
            if summary.status != SessionStatus::Idle && member.is_loaded() {
                return Err(at_work(&member.id));
            } else if !discards && summary.worktree.is_some() {
                worktrees::check_spare(&summary, &member.environment().await.client).await?;
            }
            family.push(member);
        }
        Ok(family)
    }

    /// `session/prune`. A session that is in use, or has work to land, is left alone, however old its last event.
    pub async fn prune(
        self: &Arc<Self>,
        request: PruneSessions,
        _: Option<&Command>,
    ) -> Result<Pruned, Problem> {
        let cutoff = now().saturating_sub(request.older_than_secs.saturating_mul(1000));
        let (mut pruned, mut folders) = (Vec::new(), Vec::new());
        for id in self.setup.store.stale(cutoff).await? {
            let Ok(session) = self.session(&id).await else { continue };
            if session.is_loaded() || session.live.0.borrow().attached > 0 {
                continue;
            }
            let Ok(family) = self.deletable_sessions(session, false).await else { continue };
            match if request.dry_run {
                Ok((family.iter().map(|it| it.id.clone()).collect(), Vec::new()))
            } else {
                delete_all(family, None).await
            } {
                Ok((ids, its)) => {
                    pruned.extend(ids);
                    folders.extend(its);
                }
                Err(problem) if problem.kind == ProblemKind::Storage => return Err(problem),
                Err(_) => {}
            }
        }
        if !request.dry_run {
            upkeep::erase_deleted(self, &pruned, folders).await?;
            upkeep::remove_orphans(self).await?;
        }
        Ok(Pruned::new(pruned))
    }
}

pub(super) fn at_work(id: &SessionId) -> Problem {
    ProblemKind::Busy
        .because(format!("the session {id} has an open turn"))
        .advise(format!("Stop it first: coder interrupt {id}"))
}

/// The receipt goes with the last. Gives their ids and folders.
async fn delete_all(
    family: Vec<Arc<Session>>,
    mut command_record: Option<CommandRecord>,
) -> Result<(Vec<SessionId>, Vec<String>), Problem> {
    let mut folders = Vec::new();
    for (nth, session) in family.iter().enumerate() {
        folders.extend(session.delete(command_record.take_if(|_| nth + 1 == family.len())).await?);
        session.agent.toolbox.forget(&session.id);
    }
    Ok((family.iter().map(|it| it.id.clone()).collect(), folders))
}

async fn add_folders(mut folders: Vec<String>, more: &[String]) -> Result<Vec<String>, Problem> {
    at_most("addDirs", more.len(), MAX_ADD_DIRS)?;
    for folder in more {
        let (folder, _) = locate(folder).await?;
        if !folders.contains(&folder) {
            folders.push(folder);
        }
        if folders.len() > MAX_ADD_DIRS {
            return Err(
                ProblemKind::TooLarge.because(format!("a session can add at most {MAX_ADD_DIRS} folders"))
            );
        }
    }
    Ok(folders)
}

impl Writer<'_> {
    /// Commits a request whose result is the session's summary after it.
    pub(super) async fn commit_for_summary(
        &mut self,
        copied: Vec<Event>,
        mut batch: Batch,
        command: Option<&Command>,
    ) -> Result<SessionSummary, Problem> {
        let mut state: SessionState = self.fold.state.clone();
        for (turn_id, data) in &batch.events {
            state.apply(&Event::new(state.summary.head + 1, batch.at, turn_id.clone(), data.clone()));
        }
        batch = batch.answering(command_record(command, &state.summary));
        self.commit_after(copied, batch).await?;
        Ok(state.summary)
    }
}

impl Session {
    /// Gives the folders that it had.
    async fn delete(&self, command_record: Option<CommandRecord>) -> Result<Vec<String>, Problem> {
        let summary = self.summary().await?;
        self.erase(command_record, true).await?;
        self.withdraw_copy().await;
        let repository = summary.worktree.map(|worktree| worktree.repository);
        Ok([summary.workspace].into_iter().chain(summary.add_dirs).chain(repository).collect())
    }

    /// Works without loading the session, so that even a damaged one can be deleted.
    pub(super) async fn erase(
        &self,
        command_record: Option<CommandRecord>,
        with_worktree: bool,
    ) -> Result<(), Problem> {
        let loaded = self.loaded.lock().await;
        let claim = if loaded.is_none() { self.claim().await? } else { None };
        let summary = self.summary().await?;
        if summary.status != SessionStatus::Idle && loaded.is_some() {
            return Err(at_work(&self.id));
        }
        if let Some(loaded) = &*loaded {
            loaded.backend.shell.close().await;
        }
        self.agent.folds.remove(&self.id);
        if with_worktree {
            worktrees::remove(&summary, &self.environment().await.client).await?;
        }
        self.store.delete(&self.id, command_record).await?;
        self.agent.secret_store.forget(&self.id);
        self.agent.session_feed.forget(&self.id);
        self.live.close(Closed::new(CloseReason::Deleted));
        // Its driver, if it has one, finds that the session has gone, and ends.
        drop(({ loaded }.take(), claim));
        let folders = [self.dir.clone(), self.sandbox_folder()];
        unblock(move || folders.map(|folder| coderd_exec::os::remove_tree(&folder))).await;
        Ok(())
    }

    /// Holds an ephemeral session, which nothing could load again, until nobody has a use for it.
    async fn expire_when_unused(self: Arc<Self>) {
        let mut live = self.live.0.subscribe();
        loop {
            let _ = live.wait_for(|live| live.is_deleted() || !live.is_in_use()).await;
            let needed = live.wait_for(|live| live.is_deleted() || live.is_in_use());
            match tokio::time::timeout(EPHEMERAL_GRACE, needed)
                .await
                .map(|live| live.is_ok_and(|it| it.is_deleted()))
            {
                Ok(true) => return,
                Ok(false) => {}
                Err(_) if self.delete(None).await.is_ok() => return,
                Err(_) => {}
            }
        }
    }
}
