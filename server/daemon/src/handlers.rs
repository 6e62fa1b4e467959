//! The methods. Each is a line or two that hands over to the agent.

mod once;
mod subscriptions;

use std::sync::Arc;

use coderd_agent::Agent;
use coderd_protocol::api::server::ApiServer;
use coderd_protocol::api::*;
use coderd_protocol::event::Fact;
use coderd_protocol::{
    Address, CloseReason, Inbox, MAX_REQUEST_BYTES, PROTOCOL_VERSION, Problem, ProblemKind, SessionSummary,
    openrpc,
};
use coderd_store::Store;
use jsonrpsee::PendingSubscriptionSink;
use jsonrpsee::core::{SubscriptionResult, async_trait};
use tokio::sync::mpsc;
use tokio_util::task::TaskTracker;

use self::once::Commands;
use crate::{VERSION, gateway};

pub(crate) struct Handlers {
    agent: Arc<Agent>,
    gateway: Arc<gateway::Gateway>,
    commands: Commands,
    address: Address,
    started_at: u64,
    stop: mpsc::Sender<CloseReason>,
    subscriptions: TaskTracker,
}

impl Handlers {
    pub(crate) fn new(
        agent: Arc<Agent>,
        gateway: Arc<gateway::Gateway>,
        store: Store,
        address: Address,
        stop: mpsc::Sender<CloseReason>,
        subscriptions: TaskTracker,
    ) -> Self {
        Self {
            agent,
            gateway,
            commands: Commands::new(store),
            address,
            started_at: coderd_agent::now(),
            stop,
            subscriptions,
        }
    }
}

/// Runs a method of the agent at most once for each `commandId`.
macro_rules! once {
    ($self:ident.$method:ident($params:ident)) => {{
        let mut params = $params;
        let attempt = $self.commands.begin(&mut params).await?;
        match attempt.earlier_result()? {
            Some(result) => Ok(result),
            None => attempt.finish($self.agent.$method(params, attempt.command()).await?).await,
        }
    }};
}

#[async_trait]
impl ApiServer for Handlers {
    async fn initialize(&self, params: Initialize) -> Result<Initialized, Problem> {
        if params.protocol_version == Some(0) {
            return Err(ProblemKind::UnsupportedVersion.because("protocol versions start at 1"));
        }
        tracing::debug!(client = ?params.client, "a client said hello");
        let methods: Vec<_> = METHODS.iter().map(|method| (*method).to_owned()).collect();
        let capabilities = Capabilities::new().methods(methods).max_request_bytes(MAX_REQUEST_BYTES as u64);
        Ok(Initialized::new(PROTOCOL_VERSION, Program::new("coderd", VERSION), capabilities))
    }

    async fn discover(&self, _: Discover) -> Result<serde_json::Value, Problem> {
        Ok(openrpc::document())
    }

    async fn daemon_status(&self, _: GetStatus) -> Result<DaemonStatus, Problem> {
        Ok(DaemonStatus::new(self.address.pid, &self.address.socket, VERSION)
            .started_at(self.started_at)
            .busy_sessions(self.agent.busy_sessions() as u32)
            .loaded_sessions(self.agent.loaded_sessions() as u32))
    }

    async fn daemon_stop(&self, mut params: StopDaemon) -> Result<Done, Problem> {
        let attempt = self.commands.begin(&mut params).await?;
        if let Some(done) = attempt.earlier_result()? {
            return Ok(done);
        }
        let busy = self.agent.busy_sessions();
        if params.if_idle && busy > 0 {
            return Err(
                ProblemKind::Busy.because(format!("the daemon has work under way in {busy} sessions"))
            );
        }
        let _ =
            self.stop.try_send(if params.restart { CloseReason::Restarting } else { CloseReason::Stopping });
        attempt.finish(Done::new()).await
    }

    async fn session_create(&self, params: CreateSession) -> Result<SessionSummary, Problem> {
        once!(self.create(params))
    }

    async fn session_get(&self, params: GetSession) -> Result<SessionSummary, Problem> {
        self.agent.get(params).await
    }

    async fn session_list(&self, params: ListSessions) -> Result<SessionList, Problem> {
        self.agent.list(params).await
    }

    async fn session_search(&self, params: SearchSessions) -> Result<SearchResults, Problem> {
        self.agent.search(params).await
    }

    async fn session_events(&self, params: ListEvents) -> Result<EventPage, Problem> {
        self.agent.events(params).await
    }

    async fn session_update(&self, params: UpdateSession) -> Result<SessionSummary, Problem> {
        once!(self.update(params))
    }

    async fn session_fork(&self, params: ForkSession) -> Result<SessionSummary, Problem> {
        once!(self.fork(params))
    }

    async fn session_import(&self, params: ImportSession) -> Result<SessionSummary, Problem> {
        once!(self.import(params))
    }

    async fn session_delete(&self, params: DeleteSession) -> Result<Done, Problem> {
        once!(self.delete(params))
    }

    async fn session_prune(&self, params: PruneSessions) -> Result<Pruned, Problem> {
        once!(self.prune(params))
    }

    async fn team_list(&self, params: ListTeamSessions) -> Result<TeamSessions, Problem> {
        self.agent.team_sessions(params).await
    }

    async fn team_take(&self, params: TakeSession) -> Result<Taken, Problem> {
        once!(self.take(params))
    }

    async fn gateway_open(&self, params: OpenGateway) -> Result<Gateway, Problem> {
        self.gateway.open(params).await
    }

    async fn gateway_close(&self, _: CloseGateway) -> Result<Done, Problem> {
        self.gateway.close().await.map(|()| Done::new())
    }

    async fn blob_get(&self, params: GetBlob) -> Result<Blob, Problem> {
        self.agent.blob(params).await
    }

    async fn turn_submit(&self, params: SubmitTurn) -> Result<Submitted, Problem> {
        once!(self.submit(params))
    }

    async fn turn_command(&self, params: RunCommand) -> Result<Submitted, Problem> {
        once!(self.run_command(params))
    }

    async fn turn_withdraw(&self, params: WithdrawInput) -> Result<Done, Problem> {
        once!(self.withdraw(params))
    }

    async fn turn_interrupt(&self, params: InterruptTurn) -> Result<Interrupted, Problem> {
        once!(self.interrupt(params))
    }

    async fn approval_list(&self, params: ListApprovals) -> Result<Inbox, Problem> {
        self.agent.inbox(params).await
    }

    async fn approval_resolve(&self, params: ResolveApproval) -> Result<Settled, Problem> {
        once!(self.resolve(params))
    }

    async fn question_answer(&self, params: AnswerQuestion) -> Result<Settled, Problem> {
        once!(self.answer(params))
    }

    async fn workspace_diff(&self, params: GetDiff) -> Result<WorkspaceDiff, Problem> {
        self.agent.diff(params).await
    }

    async fn workspace_undo(&self, params: Undo) -> Result<UndoReport, Problem> {
        once!(self.undo(params))
    }

    async fn workspace_redo(&self, params: Redo) -> Result<UndoReport, Problem> {
        once!(self.redo(params))
    }

    async fn workspace_revert(&self, params: RevertHunk) -> Result<UndoReport, Problem> {
        once!(self.revert(params))
    }

    async fn workspace_files(&self, params: ListFiles) -> Result<FileList, Problem> {
        self.agent.files(params).await
    }

    async fn session_rewind(&self, params: RewindSession) -> Result<UndoReport, Problem> {
        once!(self.rewind(params))
    }

    async fn workspace_verify(&self, params: Verify) -> Result<Submitted, Problem> {
        once!(self.verify(params))
    }

    async fn workspace_land(&self, params: Land) -> Result<Submitted, Problem> {
        once!(self.land(params))
    }

    async fn agent_list(&self, params: ListAgents) -> Result<AgentList, Problem> {
        self.agent.agents(params).await
    }

    async fn agent_set(&self, params: SetAgent) -> Result<Written, Problem> {
        once!(self.set_agent(params))
    }

    async fn workspace_receipts(&self, params: GetReceipts) -> Result<Receipts, Problem> {
        self.agent.receipts(params).await
    }

    async fn session_compact(&self, params: CompactSession) -> Result<Submitted, Problem> {
        once!(self.compact(params))
    }

    async fn session_context(&self, params: GetContext) -> Result<ContextReport, Problem> {
        self.agent.context(params).await
    }

    async fn workspace_remember(&self, params: Remember) -> Result<Remembered, Problem> {
        once!(self.remember(params))
    }

    async fn model_list(&self, params: ListModels) -> Result<ModelList, Problem> {
        self.agent.list_models(params).await
    }

    async fn model_test(&self, params: TestModel) -> Result<ModelInfo, Problem> {
        self.agent.test_model(params).await
    }

    async fn auth_set(&self, params: SetKey) -> Result<Done, Problem> {
        once!(self.set_key(params))
    }

    async fn config_get(&self, params: GetConfig) -> Result<Config, Problem> {
        self.agent.config(params).await
    }

    async fn config_set(&self, params: SetConfig) -> Result<Done, Problem> {
        once!(self.set_config(params))
    }

    async fn config_schema(&self, _: GetConfigSchema) -> Result<serde_json::Value, Problem> {
        Ok(self.agent.config_schema())
    }

    async fn cost_get(&self, params: GetCost) -> Result<CostReport, Problem> {
        self.agent.cost(params).await
    }

    async fn tool_list(&self, _: ListTools) -> Result<ToolList, Problem> {
        Ok(self.agent.tools())
    }

    async fn todo_list(&self, params: ListTodos) -> Result<TodoList, Problem> {
        self.agent.todos(params).await
    }

    async fn index_update(&self, params: UpdateIndex) -> Result<Done, Problem> {
        once!(self.update_index(params))
    }

    async fn voice_status(&self, params: GetVoice) -> Result<VoiceStatus, Problem> {
        self.agent.voice_status(params).await
    }

    async fn voice_setup(&self, params: SetUpVoice) -> Result<Done, Problem> {
        once!(self.set_up_voice(params))
    }

    async fn voice_transcribe(&self, params: Transcribe) -> Result<Transcription, Problem> {
        self.agent.transcribe(params).await
    }

    async fn voice_speak(&self, params: Speak) -> Result<Speech, Problem> {
        self.agent.speak(params).await
    }

    async fn index_status(&self, params: GetIndex) -> Result<IndexStatus, Problem> {
        self.agent.index_status(params).await
    }

    async fn index_search(&self, params: SearchIndex) -> Result<Passages, Problem> {
        self.agent.search_index(params).await
    }

    async fn memory_list(&self, params: ListFacts) -> Result<FactList, Problem> {
        self.agent.facts(params).await
    }

    async fn memory_save(&self, params: SaveFact) -> Result<Fact, Problem> {
        once!(self.save_fact(params))
    }

    async fn memory_delete(&self, params: DeleteFact) -> Result<Fact, Problem> {
        once!(self.delete_fact(params))
    }

    async fn job_list(&self, params: ListJobs) -> Result<JobList, Problem> {
        self.agent.jobs(params).await
    }

    async fn job_kill(&self, params: KillJob) -> Result<Done, Problem> {
        once!(self.kill_job(params))
    }

    async fn permission_list(&self, params: ListPermissions) -> Result<Permissions, Problem> {
        self.agent.permissions(params).await
    }

    async fn permission_explain(&self, params: ExplainPermission) -> Result<Explanation, Problem> {
        self.agent.explain(params).await
    }

    async fn permission_grant(&self, params: GrantPermission) -> Result<Done, Problem> {
        once!(self.grant(params))
    }

    async fn permission_revoke(&self, params: RevokePermission) -> Result<Done, Problem> {
        once!(self.revoke(params))
    }

    async fn trust_get(&self, params: GetTrust) -> Result<Trust, Problem> {
        self.agent.trust(params).await
    }

    async fn trust_set(&self, params: SetTrust) -> Result<Trust, Problem> {
        once!(self.set_trust(params))
    }

    async fn sandbox_status(&self, params: GetSandbox) -> Result<SandboxReport, Problem> {
        self.agent.sandbox_status(params).await
    }

    async fn mcp_list(&self, params: ListMcpServers) -> Result<McpServers, Problem> {
        self.agent.mcp_servers(params).await
    }

    async fn mcp_control(&self, params: ControlMcpServer) -> Result<Done, Problem> {
        once!(self.control_server(params))
    }

    async fn mcp_login(&self, params: LogInToMcpServer) -> Result<McpLogin, Problem> {
        self.agent.log_in(params).await
    }

    async fn mcp_request(&self, params: SendMcpRequest) -> Result<serde_json::Value, Problem> {
        self.agent.ask_server(params).await
    }

    async fn mcp_set(&self, params: SetMcpServer) -> Result<Written, Problem> {
        once!(self.set_server(params))
    }

    async fn hook_list(&self, params: ListHooks) -> Result<HookList, Problem> {
        self.agent.hooks(params).await
    }

    async fn skill_list(&self, params: ListSkills) -> Result<SkillList, Problem> {
        self.agent.skills(params).await
    }

    async fn skill_install(&self, params: InstallSkills) -> Result<SkillList, Problem> {
        once!(self.install_skills(params))
    }

    async fn skill_remove(&self, params: RemoveSkill) -> Result<Written, Problem> {
        once!(self.remove_skill(params))
    }

    async fn command_list(&self, params: ListCommands) -> Result<CommandList, Problem> {
        self.agent.commands(params).await
    }

    async fn command_expand(&self, params: ExpandCommand) -> Result<Expansion, Problem> {
        self.agent.expand(params).await
    }

    async fn config_import(&self, params: ImportConfig) -> Result<ImportReport, Problem> {
        once!(self.import_config(params))
    }

    async fn session_attach(&self, pending: PendingSubscriptionSink, params: Attach) -> SubscriptionResult {
        self.subscriptions.track_future(subscriptions::attach(&self.agent, pending, params)).await;
        Ok(())
    }

    async fn daemon_watch(&self, pending: PendingSubscriptionSink, _: Watch) -> SubscriptionResult {
        self.subscriptions.track_future(subscriptions::watch(&self.agent, pending)).await;
        Ok(())
    }
}
