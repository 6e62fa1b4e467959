//! `coder mcp`

mod add;

use std::time::Duration;

use clap::{Args, Subcommand};
use coderd_protocol::api::*;
use coderd_protocol::{Problem, ProblemKind, text};
use serde_json::{Value, json};

use crate::console::Tone;
use crate::exit::{Exit, usage};
use crate::invocation::Invocation;
use crate::{browser, format};

/// A server may want one login to connect, and another, with more scopes, for a call.
const MAX_LOGINS: usize = 2;
const LOGIN_POLL: Duration = Duration::from_millis(150);

#[derive(Subcommand)]
pub(crate) enum McpCommand {
    /// Add a server, as in: coder mcp add git -- uvx mcp-server-git
    Add(add::Add),
    /// Remove a server
    Remove {
        /// The server's name
        name: String,
        /// From this project's .mcp.json instead of your own
        #[arg(long)]
        project: bool,
    },
    /// Connect to the servers, and list them
    List {
        /// List this server's tools
        server: Option<String>,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Log in to a server with OAuth
    Login {
        /// The server's name or URL
        server: String,
        /// Type a code on another device, for a machine with no browser
        #[arg(long)]
        device: bool,
    },
    /// Forget a server's tokens
    Logout {
        /// The server's name or URL
        server: String,
    },
    /// List a server's resources, or read one
    Resources {
        #[command(flatten)]
        target: Target,
        /// The resource to read
        uri: Option<String>,
    },
    /// List a server's prompts
    Prompts(Target),
    /// Call a tool yourself. Permission rules don't apply
    Call {
        #[command(flatten)]
        target: Target,
        /// The server's name for the tool
        tool: String,
        /// A JSON object
        arguments: Option<String>,
        /// If the server sends a form, accept its defaults instead of declining it
        #[arg(long)]
        accept_defaults: bool,
    },
}

#[derive(Args)]
pub(crate) struct Target {
    /// The server's name or URL
    server: String,
    /// Log in if the server asks for that
    #[arg(long)]
    login: bool,
    /// Print the server's result as it is
    #[arg(long)]
    json: bool,
}

impl McpCommand {
    pub(crate) async fn execute(self, invocation: &Invocation) -> Result<Exit, Problem> {
        let client = invocation.daemon().await?;
        let console = invocation.console;
        let set = |name: &str, in_project: bool| {
            Ok::<_, Problem>(
                SetMcpServer::new(name).project(in_project.then(|| invocation.cwd()).transpose()?),
            )
        };
        match self {
            Self::Add(add) => {
                let path =
                    client.call(set(&add.name, add.project)?.definition(add.definition()?)).await?.path;
                console
                    .tell(Tone::Plain, &format!("Added {} to {path}. `coder mcp list` tries it.", add.name));
            }
            Self::Remove { name, project } => {
                let path = client.call(set(&name, project)?).await?.path;
                console.tell(Tone::Plain, &format!("Removed {name} from {path}."));
            }
            Self::List { server, json } => list(invocation, server, json).await?,
            Self::Login { server, device } => log_in(invocation, &server, device).await?,
            Self::Logout { server } => {
                client.call(ControlMcpServer::new(invocation.setting()?, &server, McpAction::Logout)).await?;
                console.tell(Tone::Plain, &format!("Logged out of {server}."));
            }
            Self::Resources { target, uri: Some(uri) } => {
                let reply = target.ask(invocation, "resources/read", json!({"uri": uri}), false).await?;
                target.show(invocation, &reply, || blocks(&reply["contents"]))?;
            }
            Self::Resources { target, uri: None } => {
                let mut reply = target.ask(invocation, "resources/list", json!({}), false).await?;
                let templates = target
                    .ask(invocation, "resources/templates/list", json!({}), false)
                    .await
                    .unwrap_or_default();
                reply["resourceTemplates"] = templates.get("resourceTemplates").cloned().unwrap_or(json!([]));
                target.show(invocation, &reply, || {
                    lines(&reply["resources"], "uri") + &lines(&reply["resourceTemplates"], "uriTemplate")
                })?;
            }
            Self::Prompts(target) => {
                let reply = target.ask(invocation, "prompts/list", json!({}), false).await?;
                target.show(invocation, &reply, || lines(&reply["prompts"], "name"))?;
            }
            Self::Call { target, tool, arguments, accept_defaults } => {
                let arguments =
                    serde_json::from_str::<serde_json::Map<_, _>>(arguments.as_deref().unwrap_or("{}"));
                let arguments = arguments.map_err(|error| {
                    usage(format!("the arguments are not a JSON object: {error}"))
                        .advise(r#"As in: '{"path": "a.txt"}'"#)
                })?;
                let reply = target
                    .ask(
                        invocation,
                        "tools/call",
                        json!({"name": tool, "arguments": arguments}),
                        accept_defaults,
                    )
                    .await?;
                target.show(invocation, &reply, || {
                    let words = blocks(&reply["content"]);
                    match reply.get("structuredContent") {
                        Some(structured) if words.is_empty() => format!("{structured}\n"),
                        _ => words,
                    }
                })?;
                return Ok(if reply["isError"] == true { Exit::Incomplete } else { Exit::Done });
            }
        }
        Ok(Exit::Done)
    }
}

impl Target {
    async fn ask(
        &self,
        invocation: &Invocation,
        method: &str,
        params: Value,
        accepts_defaults: bool,
    ) -> Result<Value, Problem> {
        let request = SendMcpRequest::new(invocation.setting()?, &self.server, method)
            .params(params)
            .accept_defaults(accepts_defaults);
        let logins = if self.login { MAX_LOGINS } else { 0 };
        for _ in 0..logins {
            match invocation.client.call(request.clone()).await {
                Err(problem) if problem.kind == ProblemKind::LoginRequired => {
                    log_in(invocation, &self.server, false).await?
                }
                answer => return answer,
            }
        }
        invocation.client.call(request).await
    }

    fn show(
        &self,
        invocation: &Invocation,
        reply: &Value,
        words: impl FnOnce() -> String,
    ) -> Result<(), Problem> {
        if self.json { invocation.console.json(reply) } else { invocation.console.text(&words()) }
    }
}

fn blocks(all: &Value) -> String {
    let block = |it: &Value| {
        let it = it.get("resource").unwrap_or(it);
        let kind = ["uri", "mimeType", "type"].iter().find_map(|key| it[key].as_str()).unwrap_or_default();
        it["text"]
            .as_str()
            .map_or(format!("[{kind}: see --json]"), |text| text.trim_end_matches('\n').to_owned())
            + "\n"
    };
    all.as_array().into_iter().flatten().map(block).collect()
}

fn lines(all: &Value, key: &str) -> String {
    let line = |it: &Value| {
        let fallback = if key == "name" { None } else { it["name"].as_str() };
        let about = it["description"].as_str().or(fallback).unwrap_or_default();
        let arguments = it["arguments"].as_array().into_iter().flatten().filter_map(|it| it["name"].as_str());
        let name = it[key].as_str().into_iter().chain(arguments).collect::<Vec<_>>().join(" ");
        format!("{}\t{}\n", text::one_line(&name, 2000), text::one_line(about, 100))
    };
    all.as_array().into_iter().flatten().map(line).collect()
}

async fn list(invocation: &Invocation, server: Option<String>, as_json: bool) -> Result<(), Problem> {
    let console = invocation.console;
    let is_one = server.is_some();
    let list = invocation
        .client
        .call(ListMcpServers::new(invocation.setting()?).server(server).connect(true))
        .await?;
    if as_json {
        return console.json(&list);
    }
    console.warn(&list.warnings);
    if list.servers.is_empty() {
        return console.line("No MCP server is set up here. `coder mcp add` adds one.");
    }
    let row = |it: &McpServer| {
        let name = text::one_line(&it.name, 40);
        let target = text::one_line(&it.target, 60);
        [
            name,
            format::server_state(it),
            it.tools.len().to_string(),
            format::owner(it.origin).to_owned(),
            target,
        ]
    };
    console.table(
        ["SERVER", "STATE", "TOOLS", "FROM", "TARGET"],
        &list.servers.iter().map(row).collect::<Vec<_>>(),
    )?;
    for server in &list.servers {
        for note in &server.notes {
            console.line(&format!("{}: {note}", server.name))?;
        }
        if server.state == McpState::NeedsLogin {
            console.line(&format!("{0}: run `coder mcp login {0}`", server.name))?;
        }
    }
    let row = |it: &McpTool| {
        [text::one_line(&it.own_name, 64), format::tool_facts(it), text::one_line(&it.description, 70)]
    };
    if !is_one {
        return Ok(());
    }
    let rows: Vec<_> = list.servers.iter().flat_map(|it| &it.tools).map(row).collect();
    if rows.is_empty() {
        return Ok(());
    }
    console.line("")?;
    console.table(["TOOL", "WHEN LOADED", "FOR"], &rows)
}

async fn log_in(invocation: &Invocation, server: &str, on_device: bool) -> Result<(), Problem> {
    let login = invocation
        .client
        .call(LogInToMcpServer::new(invocation.setting()?, server).device(on_device))
        .await?;
    invocation.console.tell(Tone::Plain, &format::login(&login));
    if !on_device {
        invocation.console.tell(Tone::Quiet, "If the browser is on another machine, use --device.");
        browser::open(&login.url, &invocation.local_env);
    }
    loop {
        let request = ListMcpServers::new(invocation.setting()?).server(server.to_owned()).connect(true);
        match invocation
            .client
            .call(request)
            .await?
            .servers
            .pop()
            .map(|it| (it.state, it.notes))
            .unwrap_or((McpState::Unknown, Vec::new()))
        {
            // The daemon waits for a server that is starting, unless its login ends just as it is asked.
            (McpState::LoggingIn | McpState::Starting, _) => tokio::time::sleep(LOGIN_POLL).await,
            (McpState::Ready, _) => break,
            (state, notes) => {
                let why = notes.into_iter().next().unwrap_or_else(|| format!("its state is {state}"));
                return Err(ProblemKind::Unavailable
                    .because(format!("the MCP server {server} is not connected: {why}")));
            }
        }
    }
    invocation.console.tell(Tone::Plain, &format!("Logged in to {server}."));
    Ok(())
}
