//! Methods about the daemon itself.

records! {
    /// A program's name and version.
    pub struct Program {
        /// Its name.
        name: String,
        /// Its version.
        version: String,
    }

    /// Agrees on a protocol version. Optional: without it, version 1 is assumed.
    pub struct Initialize {} optional {
        /// The newest version that the client speaks.
        protocol_version: u32,
        /// The client, for the daemon's log.
        client: Program,
    }

    /// What a daemon can do.
    pub struct Capabilities {} defaulted {
        /// The methods that it has.
        methods: Vec<String>,
        /// The longest line that it reads.
        max_request_bytes: u64,
    }

    /// The daemon's half of the handshake.
    pub struct Initialized {
        /// The version that both sides speak.
        protocol_version: u32,
        /// The daemon.
        server: Program,
        /// What it can do.
        capabilities: Capabilities,
    }

    /// Returns the OpenRPC document of this API.
    pub struct Discover {}

    /// Describes the running daemon.
    pub struct GetStatus {}

    /// A running daemon.
    pub struct DaemonStatus {
        /// Its process id.
        pid: u32,
        /// The path of its socket, or the name of its pipe.
        socket: String,
        /// Its version.
        version: String,
    } defaulted {
        /// When it started, in milliseconds since the Unix epoch.
        started_at: u64,
        /// The number of sessions with an open turn or a live background process.
        busy_sessions: u32,
        /// The number of sessions whose state is in memory.
        loaded_sessions: u32,
    }

    /// Stops the daemon in good order. Open turns are suspended, and go on when it next starts.
    pub struct StopDaemon {} defaulted {
        /// Fail with `busy` rather than disturb any work.
        if_idle: bool,
        /// Tell attached clients to connect again, starting a new daemon if need be.
        restart: bool,
    } optional {
        /// Makes a retry safe.
        command_id: String,
    }

    /// Streams session summaries, and one inbox of approvals and questions for all sessions.
    pub struct Watch {}
}
