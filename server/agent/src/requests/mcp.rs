//! The user's own dealings with MCP servers.

use std::path::Path;
use std::sync::Arc;

use coderd_config::mcp::{self, Definition, Reach, Remote};
use coderd_mcp::{Answers, Caller, Lease};
use coderd_protocol::api::*;
use coderd_protocol::{Problem, ProblemKind, text};
use futures_util::future::join_all;
use serde_json::{Value, json};

use super::preview::SessionPreview;
use super::{Command, invalid, known, locate};
use crate::{Agent, random_id, unblock};

const METHODS: &[&str] = &[
    "tools/call",
    "resources/list",
    "resources/templates/list",
    "resources/read",
    "prompts/list",
    "prompts/get",
];

impl Agent {
    /// A session's server of some name, or the server at a URL.
    fn server(
        &self,
        SessionPreview { config, client, session, .. }: &SessionPreview,
        name: &str,
    ) -> Result<Arc<Lease>, Problem> {
        let (servers, warnings) = self.servers(config, client, session);
        if let Some(server) = servers.iter().find(|it| it.name() == name) {
            return Ok(server.clone());
        } else if name.contains("://") {
            let definition =
                Definition::new(name, Reach::Remote(Remote { url: name.to_owned(), ..Remote::default() }));
            return Ok(Arc::new(self.mcp.lease(config.spec(definition, Origin::User, client, session))));
        }
        let doubts: String =
            config.all_warnings().iter().chain(&warnings).map(|it| format!("\nWarning: {it}")).collect();
        let missing = ProblemKind::NotFound
            .because(format!("there is no MCP server `{}` here", text::one_line(name, 80)));
        Err(missing.advise(format!("`coder mcp list` shows those that there are.{doubts}")))
    }

    /// `mcp/list`
    pub async fn mcp_servers(self: &Arc<Self>, request: ListMcpServers) -> Result<McpServers, Problem> {
        let preview = self.preview(request.setting).await?;
        let (servers, warnings) = self.servers(&preview.config, &preview.client, &preview.session);
        let servers = match &request.server {
            Some(name) => vec![self.server(&preview, name)?],
            None => servers.iter().cloned().collect(),
        };
        join_all(servers.iter().filter(|_| request.connect).map(|it| it.settle(None))).await;
        let infos: Vec<_> = servers.iter().map(|it| it.info()).collect();
        Ok(McpServers::new(infos, [preview.config.all_warnings(), warnings].concat()))
    }

    /// `mcp/control`
    pub async fn control_server(
        self: &Arc<Self>,
        request: ControlMcpServer,
        _: Option<&Command>,
    ) -> Result<Done, Problem> {
        known("action", Some(request.action), McpAction::ALL)?;
        let server = self.server(&self.preview(request.setting).await?, &request.server)?;
        server.control(request.action).await.map(|()| Done::new()).map_err(|error| server.problem(&error))
    }

    /// `mcp/login`
    pub async fn log_in(self: &Arc<Self>, request: LogInToMcpServer) -> Result<McpLogin, Problem> {
        let server = self.server(&self.preview(request.setting).await?, &request.server)?;
        server.log_in(request.device).await.map_err(|error| server.problem(&error).hint(None))
    }

    /// `mcp/request`
    pub async fn ask_server(self: &Arc<Self>, request: SendMcpRequest) -> Result<Value, Problem> {
        let params = request.params.unwrap_or(json!({}));
        if !METHODS.contains(&request.method.as_str()) || !params.is_object() {
            return Err(invalid(format!(
                "`params` must be an object, and `method` one of: {}",
                METHODS.join(", ")
            )));
        }
        let server = self.server(&self.preview(request.setting).await?, &request.server)?;
        let answers = if request.accept_defaults { Answers::Defaults } else { Answers::Nobody };
        let caller = Caller { answers, ..self.own_caller() };
        server.request(&request.method, params, caller).await.map_err(|error| server.problem(&error))
    }

    /// For a request that is no session's.
    pub(super) fn own_caller(&self) -> Caller {
        Caller { session: random_id(), cancel: self.stopping.clone(), ..Caller::unattended() }
    }

    /// `mcp/set`
    pub async fn set_server(&self, request: SetMcpServer, _: Option<&Command>) -> Result<Written, Problem> {
        if let Some(definition) = request.definition.clone() {
            let (_, unknown) = Definition::parse(&request.server, definition)
                .map_err(|why| invalid(format!("that server: {why}")))?;
            unknown.first().map_or(Ok(()), |key| Err(invalid(format!("a server has no key `{key}`"))))?;
        }
        let (_editing, entry) =
            (self.editing.lock().await, (None, request.server, request.definition.unwrap_or_default()));
        let Some(cwd) = request.project else {
            let path = self.setup.places.settings_file().with_file_name(mcp::FILE);
            return unblock(move || mcp::set(&path, &entry).map(|()| Written::new(path.to_string_lossy())))
                .await;
        };
        let workspace = locate(&cwd).await?.1;
        let path = Path::new(&workspace).join(mcp::FILE);
        let target = path.clone();
        self.keeping_trust(&workspace, &path, move || mcp::set(&target, &entry)).await?;
        Ok(Written::new(path.to_string_lossy()))
    }
}
