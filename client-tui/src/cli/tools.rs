//! `coder tools` and `coder tasks`

use clap::Args;
use coderd_protocol::api::{ListMcpServers, ListTodos, ListTools, OpenTodo, ToolInfo};
use coderd_protocol::{Problem, text};

use crate::console::Tone;
use crate::format;
use crate::invocation::Invocation;

#[derive(Args)]
pub(crate) struct Tools {
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl Tools {
    pub(crate) async fn execute(self, invocation: &Invocation) -> Result<(), Problem> {
        let client = invocation.daemon().await?;
        let mut list = client.call(ListTools::new()).await?;
        let servers = client.call(ListMcpServers::new(invocation.setting()?).connect(true)).await?;
        invocation.console.warn(&servers.warnings);
        for server in servers.servers {
            if server.tools.is_empty() {
                invocation.console.tell(
                    Tone::Quiet,
                    &format!(
                        "The MCP server {} has no tools now: {}",
                        server.name,
                        format::server_state(&server)
                    ),
                );
            }
            list.tools
                .extend(server.tools.into_iter().map(|it| ToolInfo::new(it.name, it.description, true)));
        }
        let row = |it: &ToolInfo| {
            [
                it.name.clone(),
                if it.is_deferred { "on demand" } else { "always" }.to_owned(),
                text::one_line(&it.description, 90),
            ]
        };
        if self.json {
            invocation.console.json(&list)
        } else {
            invocation
                .console
                .table(["TOOL", "OFFERED", "FOR"], &list.tools.iter().map(row).collect::<Vec<_>>())
        }
    }
}

#[derive(Args)]
pub(crate) struct Tasks {
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl Tasks {
    pub(crate) async fn execute(self, invocation: &Invocation) -> Result<(), Problem> {
        let list = invocation.daemon().await?.call(ListTodos::new(invocation.cwd()?)).await?;
        let row = |OpenTodo { session_id, todo, .. }: &OpenTodo| {
            [
                todo.priority.unwrap_or_default().to_string(),
                todo.status.to_string(),
                session_id.to_string(),
                text::one_line(&todo.text, 200),
            ]
        };
        match &list.todos[..] {
            _ if self.json => invocation.console.json(&list),
            [] => invocation.console.line("No session of this project has anything left on its checklist."),
            todos => invocation
                .console
                .table(["PRIORITY", "STATUS", "SESSION", "TASK"], &todos.iter().map(row).collect::<Vec<_>>()),
        }
    }
}
