//! The user's own commands, and the jobs that commands leave running.

use std::sync::Arc;

use coderd_protocol::api::*;
use coderd_protocol::event::{Input, OnAsk, TurnQueued};
use coderd_protocol::{InputId, Problem, TurnId};

use super::input::{check_room, keep_environment};
use super::{Command, check_env, command_record, invalid, locate, within};
use crate::writer::Batch;
use crate::{Agent, random_id, unblock};

const MAX_FILES: usize = 50_000;

impl Agent {
    /// `turn/command`
    pub async fn run_command(
        self: &Arc<Self>,
        request: RunCommand,
        command: Option<&Command>,
    ) -> Result<Submitted, Problem> {
        check_env(request.env.as_ref())?;
        within("the command", request.command.len(), coderd_exec::MAX_COMMAND_BYTES)?;
        if request.command.trim().is_empty() {
            return Err(invalid("the command is empty"));
        }
        let session = self.session(&request.session_id).await?;
        let mut writer = session.writer().await?;
        let (state, submitted) =
            (&writer.fold.state, Submitted::new(TurnId::from(random_id()), InputId::from(random_id())));
        check_room(state)?;
        keep_environment(&session, state, &submitted.input_id, request.env.as_ref()).await?;
        let model = state.queue.back().map(|turn| &turn.request.model).or(state.summary.model.as_ref());
        let queued = TurnQueued::new(
            &submitted.input_id,
            Vec::<Input>::new(),
            OnAsk::Wait,
            model.cloned().unwrap_or_default(),
            1u32,
            u32::MAX,
        );
        let batch = Batch::new(Some(&submitted.turn_id)).with(queued.command(request.command));
        writer.commit(batch.answering(command_record(command, &submitted))).await?;
        session.wake.notify_one();
        Ok(submitted)
    }

    /// `job/list`
    pub async fn jobs(self: &Arc<Self>, request: ListJobs) -> Result<JobList, Problem> {
        let session = self.session(&request.session_id).await?;
        let loaded = session.loaded.lock().await;
        let Some(loaded) = &*loaded else { return Ok(JobList::new([])) };
        let is_open =
            |id| loaded.fold.turn.calls.iter().flat_map(|it| &it.started).any(|(seq, _)| *seq == id);
        let jobs = loaded.backend.shell.jobs().into_iter().filter(|(id, job)| job.alive && !is_open(*id));
        Ok(JobList::new(jobs.map(|(id, job)| JobInfo::new(id, job.command)).collect::<Vec<_>>()))
    }

    /// `job/kill`
    pub async fn kill_job(self: &Arc<Self>, request: KillJob, _: Option<&Command>) -> Result<Done, Problem> {
        let session = self.session(&request.session_id).await?;
        let shell = session.loaded.lock().await.as_ref().map(|loaded| loaded.backend.shell.clone());
        if let Some(shell) = shell {
            shell.kill(request.job_id).await;
        }
        Ok(Done::new())
    }

    /// `tool/list`
    pub fn tools(&self) -> ToolList {
        ToolList::new(coderd_tools::catalogue())
    }

    /// `workspace/files`
    pub async fn files(&self, request: ListFiles) -> Result<FileList, Problem> {
        let (cwd, _) = locate(&request.cwd).await?;
        let mut files: Vec<_> =
            unblock(move || coderd_tools::files(cwd.as_ref()).take(MAX_FILES).collect()).await;
        files.sort();
        let is_whole = files.len() < MAX_FILES;
        Ok(FileList::new(files, is_whole))
    }
}
