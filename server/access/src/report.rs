//! What is really enforced, derived from the backend that started.

use std::collections::BTreeMap;
use std::path::Path;

use coderd_config::RuleKind;
use coderd_exec::SandboxBackend;
use coderd_policy::{Containment, Situation};
use coderd_protocol::api::{Dimension, Level, SandboxReport};
use coderd_protocol::event::{Mode, SandboxKind};

use crate::config::SessionConfig;
use crate::launchers::finding_elsewhere;
use crate::remedy;
use crate::sandbox::{Obstacle, SandboxStatus};

/// What holds, and each way in which it does not.
fn finding(holds: &str, gaps: impl IntoIterator<Item = String>) -> (Level, String) {
    match gaps.into_iter().collect::<Vec<_>>().join("; ") {
        gaps if gaps.is_empty() => (Level::Enforced, format!("{holds}.")),
        gaps => (Level::Partial, format!("{holds}. But {gaps}.")),
    }
}

fn when(holds: bool, gap: &str) -> Option<String> {
    holds.then(|| gap.to_owned())
}

/// `env` is what commands would get.
pub fn report(
    config: &SessionConfig,
    sandbox_status: &SandboxStatus,
    mode: Mode,
    env: &BTreeMap<String, String>,
) -> SandboxReport {
    let backend = sandbox_status.sandbox.as_ref().map(|sandbox| &sandbox.profile.backend);
    let (kind, landlock) = match backend {
        Some(SandboxBackend::Bubblewrap { landlock, .. }) => (SandboxKind::Bubblewrap, *landlock),
        Some(SandboxBackend::Landlock(version)) => (SandboxKind::Landlock, *version),
        Some(SandboxBackend::Seatbelt) => (SandboxKind::Seatbelt, 0),
        Some(SandboxBackend::Job) => (SandboxKind::Job, 0),
        Some(SandboxBackend::Container(_) | SandboxBackend::Launched(_)) => (config.settings.sandbox.kind, 0),
        None => (SandboxKind::None, 0),
    };
    let is_landlock = kind == SandboxKind::Landlock;
    let is_bubblewrap = kind == SandboxKind::Bubblewrap;
    let covers_new_files = kind == SandboxKind::Seatbelt
        || sandbox_status.sandbox.as_ref().is_some_and(|sandbox| sandbox.profile.has_lookout);
    let is_sandboxed = matches!(sandbox_status.containment, Containment::Enforced { .. });
    let or_none = |found: (Level, String), otherwise: &str| {
        if is_sandboxed { found } else { (Level::None, otherwise.to_owned()) }
    };
    let may_write =
        sandbox_status.sandbox.as_ref().is_some_and(|sandbox| !sandbox.profile.writable.is_empty());

    let mut denials = config.policy.layers.iter().flat_map(|layer| &layer.deny);
    let denies_writes = may_write && denials.any(|rule| rule.kind == RuleKind::Write);
    let files = finding(
        if may_write {
            "Commands write only in the workspace and a temporary folder, and can read neither your home nor credentials"
        } else {
            "Commands write only in a temporary folder, and can read neither your home nor credentials"
        },
        [
            when(is_landlock && may_write, "they can read the workspace's credential files, such as .env"),
            when(!covers_new_files, "a command can read a credential file that you add while it runs"),
            when(is_landlock, "outside it they can list names, change modes and times, and write /dev/shm"),
            when(
                (is_bubblewrap || kind == SandboxKind::Container) && denies_writes,
                "a command can create a path that a denial names by a wildcard, if it does not exist yet",
            ),
            when(
                kind == SandboxKind::Seatbelt,
                "they can write what has been made in /tmp since the session began",
            ),
            sandbox_status.gap.clone(),
        ]
        .into_iter()
        .flatten(),
    );
    let network = finding(
        "Commands reach only the proxy, and the ports and sockets that were granted",
        [
            when(
                is_landlock && landlock >= 4,
                "those ports are open on any host, and a command can listen on a random one",
            ),
            when(
                kind == SandboxKind::Seatbelt,
                "a server that starts on this machine's loopback after the sandbox can be reached",
            ),
            when(is_landlock && landlock < 4, "on this kernel not even those: nothing can be allowed"),
            when(is_landlock && landlock < 9, "no Unix socket can be used, granted or not"),
            when(
                is_bubblewrap && landlock < 9,
                "a Unix socket made outside /run and /tmp after the sandbox started can be reached",
            ),
        ]
        .into_iter()
        .flatten(),
    );
    let privileges = finding(
        "Commands gain no rights, and can't trace or signal other processes. Limits on processes and memory are polled",
        when(is_landlock && landlock < 6, "on this kernel they can signal your other processes"),
    );
    let mut withheld = coderd_tools::withheld(env, &config.policy, &Situation::default());
    withheld.extend(sandbox_status.sandbox.iter().flat_map(|sandbox| sandbox.env.clone()));
    let is_passed = |(name, value): &(&String, &String)| {
        coderd_config::is_secret(name, value) && !withheld.contains_key(*name)
    };
    let passed = env.iter().filter(is_passed).map(|(name, _)| name.as_str()).collect::<Vec<_>>().join(", ");
    let environment = finding(
        "Commands never get a provider key, get other secret variables only once those are granted, and have secrets masked in \
         what they print",
        [
            when(!passed.is_empty(), &format!("they get {passed}")),
            when(!is_sandboxed, "they can read the environment of your other processes"),
        ]
        .into_iter()
        .flatten(),
    );
    let file_tools = finding(
        "Every path is resolved and judged, and credential files are refused",
        when(!cfg!(target_os = "linux"), "a running job could swap a link in between the check and the use"),
    );
    let hosts = finding(
        if config.policy.has_network() {
            "The proxy connects only to hosts that are allowed, by name"
        } else {
            "No host can be allowed"
        },
        when(is_landlock && landlock >= 4, "a command can reach any host on the proxy's port number"),
    );
    let mcp = match config.extensions.servers.len() {
        0 => "No MCP server is set up. One would run outside the sandbox.",
        _ => "Each call is judged, but servers run outside the sandbox, with your rights.",
    };
    let dimensions = [
        ("files", or_none(files, "Commands can read and write all that you can.")),
        ("network", or_none(network, "Commands can reach any host and socket.")),
        ("privileges", or_none(privileges, "Commands have all of your rights.")),
        ("environment", environment),
        ("fileTools", file_tools),
        ("hostAllowlist", or_none(hosts, "Only the URLs in a curl or wget command are judged.")),
        ("mcpEffects", (Level::None, mcp.to_owned())),
    ];
    let findings = dimensions.into_iter().map(|(name, usual)| (name, Some(usual))).chain([("undo", None)]);
    let dimension = |(name, usual)| {
        finding_elsewhere(config, name).or(usual).map(|(level, detail)| Dimension::new(name, level, detail))
    };
    let dimensions: Vec<_> = findings.filter_map(dimension).collect();
    let failures = sandbox_status.failures.iter().map(|failure| format!("Can't use {failure}"));
    let notes: Vec<_> =
        failures.chain(config.all_warnings().iter().map(|warning| format!("Warning: {warning}"))).collect();
    let mut report =
        SandboxReport::new(&config.inputs.roots[0], mode, config.policy.set(), kind, dimensions, notes);
    if let Some(failure) =
        sandbox_status.failures.iter().find(|failure| failure.kind == SandboxKind::Bubblewrap)
    {
        let daemon = std::env::current_exe().unwrap_or_default();
        report.remedy =
            Some(remedy::commands(Path::new("/"), &daemon, failure.obstacle != Obstacle::NoBubblewrap));
    }
    report
}
