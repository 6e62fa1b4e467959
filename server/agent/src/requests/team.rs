//! The team's sessions, and bringing one to this machine.

use std::sync::Arc;

use coderd_protocol::api::{Archive, ListTeamSessions, TakeSession, Taken, TeamSessions};
use coderd_protocol::event::{SessionForked, SessionImported};
use coderd_protocol::{Env, Event, Problem, ProblemKind, SessionId, SessionStatus};
use coderd_team::Database;

use super::copies::{blobs_of, check_log};
use super::sessions::at_work;
use super::{Command, invalid, locate};
use crate::session::Session;
use crate::writer::Batch;
use crate::{Agent, turn, unblock};

impl Agent {
    /// A person is waiting, so it is tried however lately it failed.
    async fn team_database(&self) -> Result<Arc<Database>, Problem> {
        self.settings(&Env::default()).await?;
        let missing = || {
            ProblemKind::Settings
                .because("there is no team store")
                .advise("Set database_url in the settings.")
        };
        self.team.database().inspect(|it| it.retry_now()).ok_or_else(missing)
    }

    /// `team/list`
    pub async fn team_sessions(self: &Arc<Self>, request: ListTeamSessions) -> Result<TeamSessions, Problem> {
        let database = self.team_database().await?;
        let root =
            futures_util::future::OptionFuture::from(request.cwd.as_deref().map(locate)).await.transpose()?;
        let project = unblock(move || root.map(|(_, root)| coderd_team::project_key(&root))).await;
        // A private daemon may have stored sessions since.
        self.team.progress.lock().await.compared = None;
        self.send_all().await?;
        Ok(TeamSessions::new(
            database.sessions(project.as_deref(), request.limit.unwrap_or(50).clamp(1, 1000)).await?,
        ))
    }

    /// `team/take`. Anyone in the team may have written the log, so it is trusted no more than an archive.
    pub async fn take(self: &Arc<Self>, request: TakeSession, _: Option<&Command>) -> Result<Taken, Problem> {
        let (database, (cwd, workspace), id) =
            (self.team_database().await?, locate(&request.cwd).await?, request.session_id);
        let own = self.session(&id).await.ok();
        // It will name a folder.
        if id.as_str().len() > 40 || !id.as_str().bytes().all(|it| it.is_ascii_alphanumeric()) {
            return Err(invalid("that is no session's id"));
        } else if self.setup.store.summary(&id).await?.is_some_and(|it| it.status != SessionStatus::Idle) {
            return Err(at_work(&id));
        }
        self.send_all().await?;
        let _alone = self.team.progress.lock().await;
        let log = database.take(&id, request.force).await?;
        let damaged = |cause: &dyn std::fmt::Display| {
            ProblemKind::Storage.because(format!("the team's copy of {id} can't be used: {cause}"))
        };
        let events = log
            .events
            .iter()
            .map(|it| serde_json::from_str(it))
            .collect::<Result<Vec<Event>, _>>()
            .map_err(|it| damaged(&it))?;
        let mut archive = Archive::new(Archive::FORMAT, Archive::VERSION, events)
            .blobs(log.blobs.into_iter().collect::<std::collections::BTreeMap<_, _>>());
        check_log(&archive).map_err(|it| damaged(&it))?;
        let imported = SessionImported::new(cwd, workspace, self.settings(&Env::default()).await?.mode);
        let set_aside = match &own {
            Some(own) => own.set_aside_unless(&archive.events).await?,
            None => None,
        };
        let Some(own) = own.filter(|_| set_aside.is_none()) else {
            let session =
                self.adopt(id.clone(), archive.events, archive.blobs, imported.into(), None, None).await?;
            return Ok(Taken::new(session).set_aside(set_aside));
        };
        let (mut writer, mut batch) = (own.writer().await?, Batch::new(None));
        own.forget_move().await;
        let before = writer.fold.state.summary.clone();
        let news = archive.events.split_off(archive.events.len().min(before.head as usize));
        if news.is_empty() {
            return Ok(Taken::new(before));
        } else if before.status != SessionStatus::Idle {
            return Err(at_work(&id));
        }
        news.iter().for_each(|event| writer.fold.apply(event));
        turn::close_copied(&writer.fold, &mut batch);
        batch.blobs.extend(archive.blobs);
        writer.commit_for_summary(news, batch.with(imported), None).await.map(Taken::new)
    }
}

impl Session {
    /// If its log has parted from the team's, moves it to a new session, and gives that.
    async fn set_aside_unless(self: &Arc<Self>, theirs: &[Event]) -> Result<Option<SessionId>, Problem> {
        let ours = self.events_between(0, u64::MAX).await?;
        if ours.iter().zip(theirs).all(|(ours, theirs)| ours == theirs) {
            return Ok(None);
        }
        let (blobs, forked) = (blobs_of(self, &ours).await?, SessionForked::new(&self.id));
        let copy =
            self.agent.adopt(crate::random_id().into(), ours, blobs, forked.into(), Some(self), None).await?;
        self.erase(None, false).await?;
        // The team's log takes this session's id next.
        self.store.purge().await?;
        Ok(Some(copy.session_id))
    }
}
