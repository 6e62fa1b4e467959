//! Methods that reach past the socket: the HTTP gateway, and the team store.

use crate::{SessionId, SessionSummary};

records! {
    /// Serves this API and the web page on the loopback, from now on and after restarts.
    pub struct OpenGateway {} defaulted {
        /// Replace the token, and cut off whoever has the old one.
        new_token: bool,
    } optional {
        /// Makes a retry safe. The result is not stored, since it is secret.
        command_id: String,
    }

    /// A gateway that is open.
    pub struct Gateway {
        /// Its address, with no slash at the end.
        url: String,
        /// What each request must bear. Whoever has it has all of the user's rights.
        token: String,
        /// What the page can trade for the token: once, within two minutes. It is safe on a command line.
        ticket: String,
    } defaulted {
        /// The other names that it answers to.
        allowed_hosts: Vec<String>,
    }

    /// Stops serving, and forgets the token.
    pub struct CloseGateway {} optional {
        /// Makes a retry safe.
        command_id: String,
    }

    /// Lists the team store's sessions, the most recently active first, once this machine's have been sent.
    pub struct ListTeamSessions {} optional {
        /// Only those of the project that this folder is a checkout of.
        cwd: String,
        /// How many at most: 50 by default, and never more than 1,000.
        limit: u32,
    }

    /// A session in the team store.
    pub struct TeamSession {
        /// As its holder last sent it.
        session: SessionSummary,
        /// The machine that may add to it.
        holder: String,
        /// The database user there.
        user: String,
        /// Whether that is this machine.
        is_held_here: bool,
        /// Whether it is at work there, so that it can be taken only by force.
        is_leased: bool,
    }

    /// The team store's sessions.
    pub struct TeamSessions {
        /// The sessions.
        sessions: Vec<TeamSession>,
    }

    /// Brings a session here from the team store, to go on with it. No file is moved.
    pub struct TakeSession {
        /// The session.
        session_id: SessionId,
        /// The folder that it continues in.
        cwd: String,
    } defaulted {
        /// Take it even if its holder is at work on it.
        force: bool,
    } optional {
        /// Makes a retry safe.
        command_id: String,
    }

    /// A session that is now this machine's.
    pub struct Taken {
        /// The session.
        session: SessionSummary,
    } optional {
        /// If this machine had gone on with it apart from the team, the new session that holds that.
        set_aside: SessionId,
    }
}
