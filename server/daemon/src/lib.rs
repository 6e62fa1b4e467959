//! `coderd`: its life cycle, its transport, its API, and what follows the commits of sessions.
//!
//! There is one daemon for each home. Nothing that a client sends, or fails to read, affects another.

mod api;
mod connection;
mod dispatch;
mod door;
mod framing;
mod gateway;

mod home;
mod logging;
mod notify;
mod one_shot;
mod replication;
mod serve;
mod traces;

use std::ffi::OsString;
use std::io::Write;
use std::process::ExitCode;

use clap::{CommandFactory, Parser};
use coderd_exec::{keeper, supervisor};
use coderd_protocol::{CloseReason, Env, Places, ProblemKind};

const VERSION: &str = env!("CARGO_PKG_VERSION");
/// `EX_TEMPFAIL`, which a service manager answers with a new start.
const EXIT_TO_RESTART: u8 = 75;

/// The coderd daemon, in the foreground. `coder` starts it by itself when it is needed.
///
/// CODERD_HOME chooses the folder for settings and state. CODERD_LOG sets the level of the log: error,
/// warn, info (the default), debug or trace.
#[derive(Parser)]
#[command(name = "coderd", version)]
struct Flags {
    /// For a service manager: if a client has started a daemon, stand by and take over from it; exit 75
    /// when asked to restart
    #[arg(long, conflicts_with_all = ["on_demand", "private"])]
    service: bool,
    /// Detach, and print where the home's daemon listens, whether or not it is this one
    #[arg(long, hide = true)]
    on_demand: bool,
    /// Like --on-demand, but serve the parent process alone, and exit when standard input ends
    #[arg(long, hide = true, conflicts_with = "on_demand")]
    private: bool,
    /// Answer one request about settings, models or the sandbox, and exit: params on standard input
    #[arg(long, hide = true, value_name = "METHOD", exclusive = true)]
    once: Option<String>,
    /// Print the manual page
    #[arg(long, hide = true, exclusive = true)]
    man: bool,
}

/// Who started the daemon, and so what it owes them.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Role {
    Foreground,
    Service,
    OnDemand,
    Private,
}

impl Role {
    /// Whether a client started it, and waits to hear where it listens.
    fn has_parent(self) -> bool {
        matches!(self, Self::OnDemand | Self::Private)
    }
}

/// The whole program.
pub fn main(arguments: Vec<OsString>, env: Env) -> ExitCode {
    if let [_, flag, tag] = &arguments[..]
        && flag == supervisor::FLAG
    {
        let env = env.iter().map(|(name, value)| (name.to_owned(), value.to_owned())).collect();
        return supervisor::run(&tag.to_string_lossy(), env, coderd_access::read_hiding)
            .map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS);
    } else if let [_, flag, command @ ..] = &arguments[..]
        && flag == keeper::FLAG
    {
        return keeper::run(command);
    } else if let [_, flag, kind] = &arguments[..]
        && flag == coderd_convert::FLAG
    {
        return coderd_convert::run(&kind.to_string_lossy());
    }
    if arguments.get(1).is_some_and(|flag| flag == coderd_agent::FILES_FLAG) {
        return coderd_agent::serve_files(env.get("HOME"));
    }
    #[cfg(feature = "local-models")]
    if arguments.get(1).is_some_and(|flag| flag == coderd_inference::FLAG) {
        return coderd_inference::run();
    }
    let places = Places::locate(&env, &std::env::current_dir().unwrap_or_default());
    let role = match Flags::parse_from(arguments) {
        Flags { once: Some(method), .. } => {
            tell_parent(&places.and_then(|places| one_shot::run(&method, places, env)));
            return ExitCode::SUCCESS;
        }
        Flags { man: true, .. } => {
            let page = clap_mangen::Man::new(Flags::command()).render(&mut std::io::stdout());
            return page.map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS);
        }
        Flags { private: true, .. } => Role::Private,
        Flags { on_demand: true, .. } => Role::OnDemand,
        Flags { service: true, .. } => Role::Service,
        _ => Role::Foreground,
    };
    if role.has_parent() {
        coderd_exec::os::detach();
    }
    let problem = match places.and_then(|places| serve::run(role, places, env)) {
        Ok(CloseReason::Restarting) if role == Role::Service => return ExitCode::from(EXIT_TO_RESTART),
        Ok(_) => return ExitCode::SUCCESS,
        Err(problem) => problem,
    };
    if role.has_parent() {
        tracing::error!("{problem}");
        tell_parent(&problem);
    } else {
        let _ = writeln!(std::io::stderr(), "coderd: {problem}");
    }
    ExitCode::from(if problem.kind == ProblemKind::Settings { 3 } else { 5 })
}

/// The one line that the client that started this process waits for. It may have gone by now.
fn tell_parent(message: &impl serde::Serialize) {
    let _ = writeln!(std::io::stdout(), "{}", serde_json::to_string(message).unwrap_or_default());
}
