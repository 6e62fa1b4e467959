//! The methods. One table yields the typed requests, the daemon's trait and the OpenRPC document.

mod consent;
mod context;
mod daemon;
mod extension;
mod knowledge;
mod mcp;
mod permission;
mod session;
mod setup;
mod sharing;
mod team;
mod tool;
mod turn;
mod voice;
mod workspace;

pub use consent::*;
pub use context::*;
pub use daemon::*;
pub use extension::*;
pub use knowledge::*;
pub use mcp::*;
pub use permission::*;
use serde::Serialize;
use serde::de::DeserializeOwned;
pub use session::*;
pub use setup::*;
pub use sharing::*;
pub use team::*;
pub use tool::*;
pub use turn::*;
pub use voice::*;
pub use workspace::*;

use crate::event::Fact;
use crate::openrpc::Document;
use crate::{Frame, Inbox, SessionSummary, WatchFrame};

/// The params of one method.
pub trait Request: Serialize + sealed::Sealed {
    /// The method's name.
    const METHOD: &str;
    /// Its result.
    type Response: Serialize + DeserializeOwned;

    /// The `commandId` of a method that changes something.
    fn command_id_mut(&mut self) -> Option<&mut Option<String>> {
        None
    }
}

mod sealed {
    pub trait Sealed {}
}

records! {
    /// The result of a method that has nothing to report.
    pub struct Done {}
}

impl Attach {
    /// The method's name.
    pub const METHOD: &str = "session/attach";
}

impl Watch {
    /// The method's name.
    pub const METHOD: &str = "daemon/watch";
}

macro_rules! methods {
    ($($wire:literal => $handler:ident($params:ident $(, $command_id:ident)?) -> $result:ty;)*) => {
        $(
            impl sealed::Sealed for $params {}

            impl Request for $params {
                const METHOD: &str = $wire;
                type Response = $result;
                $(fn command_id_mut(&mut self) -> Option<&mut Option<String>> {
                    Some(&mut self.$command_id)
                })?
            }
        )*

        /// The name of every method.
        pub const METHODS: &[&str] = &[$($wire,)* Attach::METHOD, "session/detach", Watch::METHOD, "daemon/unwatch"];

        pub(crate) fn describe(document: &mut Document) {
            $(document.method::<$params, $result>($wire);)*
            document.subscription::<Attach, Frame>(Attach::METHOD, "session/event", "session/detach");
            document.subscription::<Watch, WatchFrame>(Watch::METHOD, "daemon/event", "daemon/unwatch");
        }

        /// The daemon's side. Each handler takes its params object as its one positional argument.
        #[cfg(feature = "server")]
        #[doc(hidden)]
        pub mod server {
            use jsonrpsee::core::SubscriptionResult;

            use super::*;
            use crate::Problem;

            #[jsonrpsee::proc_macros::rpc(server)]
            pub trait Api {
                $(
                    #[method(name = $wire)]
                    async fn $handler(&self, params: $params) -> Result<$result, Problem>;
                )*

                #[subscription(name = "session/attach" => "session/event", unsubscribe = "session/detach", item = Frame)]
                async fn session_attach(&self, params: Attach) -> SubscriptionResult;

                #[subscription(name = "daemon/watch" => "daemon/event", unsubscribe = "daemon/unwatch", item = WatchFrame)]
                async fn daemon_watch(&self, params: Watch) -> SubscriptionResult;
            }

            /// What is wrong with a method's params, and where in them.
            pub fn explain_params(method: &str, params: &str) -> Option<String> {
                let json = &mut serde_json::Deserializer::from_str(params);
                let error = match method {
                    $($wire => serde_path_to_error::deserialize::<_, $params>(json).err(),)*
                    Attach::METHOD => serde_path_to_error::deserialize::<_, Attach>(json).err(),
                    _ => None,
                };
                error.map(|error| error.to_string())
            }
        }
    };
}

methods! {
    "initialize" => initialize(Initialize) -> Initialized;
    "rpc.discover" => discover(Discover) -> serde_json::Value;
    "daemon/status" => daemon_status(GetStatus) -> DaemonStatus;
    "daemon/stop" => daemon_stop(StopDaemon, command_id) -> Done;
    "session/create" => session_create(CreateSession, command_id) -> SessionSummary;
    "session/get" => session_get(GetSession) -> SessionSummary;
    "session/list" => session_list(ListSessions) -> SessionList;
    "session/search" => session_search(SearchSessions) -> SearchResults;
    "session/events" => session_events(ListEvents) -> EventPage;
    "session/update" => session_update(UpdateSession, command_id) -> SessionSummary;
    "session/fork" => session_fork(ForkSession, command_id) -> SessionSummary;
    "session/import" => session_import(ImportSession, command_id) -> SessionSummary;
    "session/delete" => session_delete(DeleteSession, command_id) -> Done;
    "session/prune" => session_prune(PruneSessions, command_id) -> Pruned;
    "session/compact" => session_compact(CompactSession, command_id) -> Submitted;
    "session/context" => session_context(GetContext) -> ContextReport;
    "team/list" => team_list(ListTeamSessions) -> TeamSessions;
    "team/take" => team_take(TakeSession, command_id) -> Taken;
    "voice/status" => voice_status(GetVoice) -> VoiceStatus;
    "voice/setup" => voice_setup(SetUpVoice, command_id) -> Done;
    "voice/transcribe" => voice_transcribe(Transcribe) -> Transcription;
    "voice/speak" => voice_speak(Speak) -> Speech;
    "gateway/open" => gateway_open(OpenGateway, command_id) -> Gateway;
    "gateway/close" => gateway_close(CloseGateway, command_id) -> Done;
    "blob/get" => blob_get(GetBlob) -> Blob;
    "turn/submit" => turn_submit(SubmitTurn, command_id) -> Submitted;
    "turn/command" => turn_command(RunCommand, command_id) -> Submitted;
    "turn/withdraw" => turn_withdraw(WithdrawInput, command_id) -> Done;
    "turn/interrupt" => turn_interrupt(InterruptTurn, command_id) -> Interrupted;
    "approval/list" => approval_list(ListApprovals) -> Inbox;
    "approval/resolve" => approval_resolve(ResolveApproval, command_id) -> Settled;
    "question/answer" => question_answer(AnswerQuestion, command_id) -> Settled;
    "workspace/diff" => workspace_diff(GetDiff) -> WorkspaceDiff;
    "workspace/undo" => workspace_undo(Undo, command_id) -> UndoReport;
    "workspace/redo" => workspace_redo(Redo, command_id) -> UndoReport;
    "workspace/revert" => workspace_revert(RevertHunk, command_id) -> UndoReport;
    "workspace/files" => workspace_files(ListFiles) -> FileList;
    "workspace/remember" => workspace_remember(Remember, command_id) -> Remembered;
    "session/rewind" => session_rewind(RewindSession, command_id) -> UndoReport;
    "workspace/verify" => workspace_verify(Verify, command_id) -> Submitted;
    "workspace/land" => workspace_land(Land, command_id) -> Submitted;
    "agent/list" => agent_list(ListAgents) -> AgentList;
    "agent/set" => agent_set(SetAgent, command_id) -> Written;
    "workspace/receipts" => workspace_receipts(GetReceipts) -> Receipts;
    "model/list" => model_list(ListModels) -> ModelList;
    "model/test" => model_test(TestModel) -> ModelInfo;
    "auth/set" => auth_set(SetKey, command_id) -> Done;
    "config/get" => config_get(GetConfig) -> Config;
    "config/set" => config_set(SetConfig, command_id) -> Done;
    "config/schema" => config_schema(GetConfigSchema) -> serde_json::Value;
    "cost/get" => cost_get(GetCost) -> CostReport;
    "tool/list" => tool_list(ListTools) -> ToolList;
    "todo/list" => todo_list(ListTodos) -> TodoList;
    "index/update" => index_update(UpdateIndex, command_id) -> Done;
    "index/status" => index_status(GetIndex) -> IndexStatus;
    "index/search" => index_search(SearchIndex) -> Passages;
    "memory/list" => memory_list(ListFacts) -> FactList;
    "memory/save" => memory_save(SaveFact, command_id) -> Fact;
    "memory/delete" => memory_delete(DeleteFact, command_id) -> Fact;
    "job/list" => job_list(ListJobs) -> JobList;
    "job/kill" => job_kill(KillJob, command_id) -> Done;
    "permission/list" => permission_list(ListPermissions) -> Permissions;
    "permission/explain" => permission_explain(ExplainPermission) -> Explanation;
    "permission/grant" => permission_grant(GrantPermission, command_id) -> Done;
    "permission/revoke" => permission_revoke(RevokePermission, command_id) -> Done;
    "trust/get" => trust_get(GetTrust) -> Trust;
    "trust/set" => trust_set(SetTrust, command_id) -> Trust;
    "mcp/list" => mcp_list(ListMcpServers) -> McpServers;
    "mcp/control" => mcp_control(ControlMcpServer, command_id) -> Done;
    "mcp/login" => mcp_login(LogInToMcpServer) -> McpLogin;
    "mcp/request" => mcp_request(SendMcpRequest) -> serde_json::Value;
    "mcp/set" => mcp_set(SetMcpServer, command_id) -> Written;
    "hook/list" => hook_list(ListHooks) -> HookList;
    "skill/list" => skill_list(ListSkills) -> SkillList;
    "skill/install" => skill_install(InstallSkills, command_id) -> SkillList;
    "skill/remove" => skill_remove(RemoveSkill, command_id) -> Written;
    "command/list" => command_list(ListCommands) -> CommandList;
    "command/expand" => command_expand(ExpandCommand) -> Expansion;
    "config/import" => config_import(ImportConfig, command_id) -> ImportReport;
    "sandbox/status" => sandbox_status(GetSandbox) -> SandboxReport;
}
