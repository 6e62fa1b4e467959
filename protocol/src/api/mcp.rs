//! Methods about MCP servers. Each names a server as the settings do, or a remote one by its URL.

use serde_json::Value;

use super::{Origin, Setting};
use crate::Problem;

open_enums! {
    /// Where the daemon stands with a server.
    pub enum McpState {
        /// It is not running, and starts when it is needed.
        Stopped = "stopped",
        /// It is starting.
        Starting = "starting",
        /// It is connected.
        Ready = "ready",
        /// It could not be started, or it died.
        Failed = "failed",
        /// It wants a login.
        NeedsLogin = "needsLogin",
        /// A login waits for the user.
        LoggingIn = "loggingIn",
        /// The user has disconnected it.
        Disconnected = "disconnected",
        /// Its settings turn it off.
        Disabled = "disabled",
    }

    /// What is done to a server. It holds for every session that shares the server.
    pub enum McpAction {
        /// Start it, unless it is running.
        Connect = "connect",
        /// Stop it, and leave it so until it is connected or the daemon restarts.
        Disconnect = "disconnect",
        /// Stop it and start it.
        Reconnect = "reconnect",
        /// Forget its tokens.
        Logout = "logout",
    }
}

records! {
    /// Lists the MCP servers that a session has.
    pub struct ListMcpServers {
        /// Which session.
        #[serde(flatten)]
        setting: Setting,
    } defaulted {
        /// Start them, and wait for each until it is ready or has failed.
        connect: bool,
    } optional {
        /// Only this one.
        server: String,
    }

    /// A tool of a server, if its filters let it through.
    pub struct McpTool {
        /// Its name for the model and in rules: `mcp__SERVER__TOOL`.
        name: String,
        /// The server's name for it.
        own_name: String,
        /// What the server says of it.
        description: String,
        /// The JSON Schema of its arguments.
        input_schema: Value,
        /// Whether policy takes it to change nothing.
        read_only: bool,
    }

    /// A server.
    pub struct McpServer {
        /// Its name.
        name: String,
        /// Whose it is.
        origin: Origin,
        /// Its command or URL, with no variable expanded.
        target: String,
        /// Where it stands.
        state: McpState,
        /// Whether the user has marked it as trusted.
        is_trusted: bool,
        /// Its tools, if it is ready.
        tools: Vec<McpTool>,
    } defaulted {
        /// Why it has failed, and what is being left out.
        notes: Vec<String>,
    }

    /// The servers.
    pub struct McpServers {
        /// The servers.
        servers: Vec<McpServer>,
        /// What is being ignored.
        warnings: Vec<Problem>,
    }

    /// Connects, disconnects or logs out of a server. It does not wait for a start.
    pub struct ControlMcpServer {
        /// Of which session.
        #[serde(flatten)]
        setting: Setting,
        /// The server.
        server: String,
        /// What to do.
        action: McpAction,
    } optional {
        /// Makes a retry safe.
        command_id: String,
    }

    /// Begins an OAuth login. The server's state is `loggingIn` until that ends, within ten minutes.
    pub struct LogInToMcpServer {
        /// Of which session.
        #[serde(flatten)]
        setting: Setting,
        /// The server.
        server: String,
    } defaulted {
        /// Use a code that is typed on any device, instead of a redirect to the daemon's machine.
        device: bool,
    }

    /// What the user is to do.
    pub struct McpLogin {
        /// The page to open.
        url: String,
    } optional {
        /// The code to type there.
        user_code: String,
    }

    /// Sends a server one request of the user's own, which policy does not judge, and gives its result.
    /// Nothing of it is stored, so no retry is safe, and the Rust client makes none.
    pub struct SendMcpRequest {
        /// Of which session.
        #[serde(flatten)]
        setting: Setting,
        /// The server.
        server: String,
        /// `tools/call`, or a method of `resources/` or `prompts/`. The pages of a list are joined.
        method: String,
    } defaulted {
        /// Answer a form from the server with its defaults. Otherwise it is declined.
        accept_defaults: bool,
    } optional {
        /// The method's params.
        params: Value,
    }

    /// Adds a server to a `.mcp.json`, or removes one. The rest of the file stays as it is.
    pub struct SetMcpServer {
        /// Its name.
        server: String,
    } optional {
        /// A folder of the project whose file is changed. Without it the user's is.
        project: String,
        /// Its entry, as the file has it. Without it the server is removed.
        definition: Value,
        /// Makes a retry safe.
        command_id: String,
    }

    /// What was changed.
    pub struct Written {
        /// The file or folder.
        path: String,
    }
}
