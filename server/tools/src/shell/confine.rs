//! A command in the sandbox: its connections, and telling the model what was in its way.

use std::collections::BTreeMap;
use std::sync::Arc;

use coderd_exec::Confinement;

use crate::traffic::Gate;
use crate::{Context, Sandbox};

/// How programs report what a sandbox does to them. Git reports these, and still exits with 0.
const SURE_SYMPTOMS: &[&str] =
    &["read-only file system", "device or resource busy", "could not write config"];
/// These mean something only from a command that has failed.
#[rustfmt::skip]
const SYMPTOMS: &[&str] = &[
    "permission denied", "operation not permitted", "erofs",
    "eacces", "eperm", "network is unreachable", "could not resolve", "name resolution", "eai_again", "enotfound",
    "connection refused", "econnrefused", "couldn't connect", "failed to connect", "could not read username",
];

impl Sandbox {
    pub(crate) fn confinement(
        &self,
        gate: &Arc<Gate>,
        expose: Option<u16>,
        context: &Context,
    ) -> Confinement {
        Confinement {
            profile: self.profile.clone(),
            egress: gate.egress(context),
            expose,
            on_intent: gate.on_intent(),
        }
    }
}

/// What the model is told of the sandbox, after a command that it may have got in the way of.
pub(crate) fn remarks(
    sandbox: &Sandbox,
    refusals: Vec<String>,
    output: &str,
    has_failed: bool,
) -> Vec<String> {
    let output = output.to_ascii_lowercase();
    if !has_failed && refusals.is_empty() && output.contains("packed-refs.lock") {
        return vec![
            "The error about packed-refs.lock is harmless: git may move only this worktree's own branch."
                .to_owned(),
        ];
    }
    let mut symptoms = SURE_SYMPTOMS.iter().chain(if has_failed { SYMPTOMS } else { &[] });
    if !refusals.is_empty()
        || !sandbox.profile.backend.has_proxy()
        || !symptoms.any(|symptom| output.contains(symptom))
    {
        return refusals;
    }
    let servers = match sandbox.profile.backend.has_own_network() {
        true => "localhost is the sandbox's own",
        false => "a server needs its port in `expose`",
    };
    vec![format!(
        "The sandbox may be the cause. It lets commands write only in the workspace (not git's hooks or config) and $TMPDIR, \
         hides credentials, and passes only HTTP(S), through a proxy; {servers}. If this command must have more, send it \
         alone with \"unsandboxed\":true, which asks the user."
    )]
}

/// Gives git some settings for one command, after any that the environment gives it.
pub(crate) fn configure_git(
    settings: &[(String, String)],
    env: &BTreeMap<String, String>,
    fixed: &mut BTreeMap<String, Option<String>>,
) {
    let first = env.get("GIT_CONFIG_COUNT").and_then(|count| count.parse().ok()).unwrap_or(0usize).min(1000);
    for ((key, value), nth) in settings.iter().cloned().zip(first..) {
        let pairs = [
            (format!("GIT_CONFIG_KEY_{nth}"), key),
            (format!("GIT_CONFIG_VALUE_{nth}"), value),
            ("GIT_CONFIG_COUNT".to_owned(), (nth + 1).to_string()),
        ];
        fixed.extend(pairs.map(|(name, value)| (name, Some(value))));
    }
}
