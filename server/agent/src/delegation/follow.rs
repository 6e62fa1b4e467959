//! What a parent's log says of its subagents as they work, and what reaches them from it.

use std::sync::Arc;
use std::time::Duration;

use coderd_protocol::event::{Attribution, EndReason, TaskFollowed, WorkspaceChanged};
use coderd_protocol::{EventData, Problem, SessionId, SessionStatus};

use crate::session::Session;
use crate::writer::Batch;

/// How long a parent's end waits for a subagent that has been interrupted.
const RECALL_WAIT: Duration = Duration::from_secs(20);

impl Session {
    /// Copies a subagent's new changes, receipts and spending to this log, as those of the call that waits for it.
    pub(crate) async fn follow(self: &Arc<Self>, child: &Session) -> Result<(), Problem> {
        let (workspace, mut writer) = (child.summary().await?.workspace, self.writer().await?);
        let mut tasks = writer.fold.turn.calls.iter().filter_map(|open| open.task.as_ref());
        let Some((task, through)) = tasks.find(|(it, _)| it.session_id == child.id) else { return Ok(()) };
        let (state, call_id) = (&writer.fold.state, &task.call_id);
        let mut batch = Batch::new(state.running.as_ref().map(|it| &it.turn_id));
        let mut followed = TaskFollowed::new(call_id, *through).cost_usd(0.0);
        while let events @ [.., last] = &child.events_after(followed.through).await?[..] {
            followed.through = last.seq;
            for event in events {
                if let Some((usage, cost)) = event.data.spent() {
                    (followed.requests, followed.cost_usd) =
                        (followed.requests + 1, followed.cost_usd.zip(cost).map(|(all, more)| all + more));
                    followed.usage += usage;
                }
                match event.data.clone() {
                    EventData::TurnEnded(it) if it.reason == EndReason::Denied => {
                        followed.needs_mode = it.needs_mode
                    }
                    _ if workspace != state.summary.workspace => {}
                    EventData::WorkspaceChanged(mut it) => {
                        it.call_id = call_id.clone();
                        batch.push(it);
                    }
                    EventData::Receipt(mut it) => {
                        it.call_id = call_id.clone();
                        batch.push(it);
                    }
                    EventData::UndoFinished(it) if it.applied => {
                        if let Some(EventData::UndoStarted(undo)) =
                            child.event(event.seq - 1).await?.map(|it| it.data)
                        {
                            batch.push(WorkspaceChanged::new(call_id, Attribution::Exact, undo.changes));
                        }
                    }
                    _ => {}
                }
            }
        }
        let has_news = followed.requests > 0 || followed.needs_mode.is_some() || !batch.events.is_empty();
        if has_news { writer.commit(batch.with(followed)).await.map(drop) } else { Ok(()) }
    }

    /// The budget of a session above this one that is used up, if one is.
    pub(crate) async fn limit_above(
        self: &Arc<Self>,
        mut parent: Option<SessionId>,
    ) -> Result<Option<EndReason>, Problem> {
        let mut child = self.clone();
        while let Some(id) = parent.take()
            && let Ok(above) = self.agent.session(&id).await
        {
            above.follow(&child).await?;
            let writer = above.writer().await?;
            let (fold, waits) =
                (&writer.fold, writer.fold.open_tasks().iter().any(|it| it.session_id == child.id));
            let Some(turn) = fold.state.running.as_ref().filter(|_| waits) else { break };
            if let reason @ Some(_) = fold.turn.spent.exceeds(&turn.request) {
                return Ok(reason);
            }
            parent = fold.state.summary.parent_id().cloned();
            drop(writer);
            child = above;
        }
        Ok(None)
    }

    /// Interrupts the subagents of a turn that is about to end, and takes in the last of what they did.
    pub(crate) async fn recall_children(self: &Arc<Self>) -> Result<(), Problem> {
        let (tasks, mut children) = (self.writer().await?.fold.open_tasks(), Vec::new());
        for task in tasks {
            if let Ok(child) = self.agent.session(&task.session_id).await {
                self.agent.interrupt_whole(&child).await;
                children.push(child);
            }
        }
        for child in children {
            let ended = async {
                while let Ok(summary) = child.summary().await
                    && summary.status != SessionStatus::Idle
                    && child.live.passed(summary.head).await
                {}
            };
            self.agent.abort.run_until_cancelled(tokio::time::timeout(RECALL_WAIT, ended)).await;
            child.dismiss().await?;
            self.follow(&child).await?;
        }
        Ok(())
    }

    /// Ends a subagent's jobs, whose changes nobody would follow any more.
    pub(super) async fn dismiss(self: &Arc<Self>) -> Result<(), Problem> {
        let mut writer = self.writer().await?;
        writer.backend.shell.close().await;
        self.record_job_changes(&mut writer).await
    }
}
