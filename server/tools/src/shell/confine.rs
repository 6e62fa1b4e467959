//! A command in the sandbox: its connections, and telling the model what was in its way.

use std::collections::BTreeMap;
use std::time::Duration;

use coderd_exec::{Confinement, Egress};
use coderd_protocol::event::Access;
use tokio::sync::watch;
use tokio::time::Instant;

use crate::{Context, Further, Sandbox};

const MAX_REFUSALS: usize = 5;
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

/// What has come of a command's connections.
#[derive(Default)]
pub(super) struct Traffic {
    waiting: usize,
    refusals: Vec<String>,
}

pub(super) fn confinement(
    sandbox: &Sandbox,
    expose: Option<u16>,
    further: Further,
    context: &Context,
) -> (Confinement, watch::Receiver<Traffic>) {
    let (traffic, observed) = watch::channel(Traffic::default());
    let password = uuid::Uuid::new_v4().simple().to_string();
    let egress =
        Egress::new(password, &context.client_env, move |host, port| {
            let (traffic, answer) = (traffic.clone(), further(Access::Network { host: host.clone(), port }));
            Box::pin(async move {
                traffic.send_modify(|traffic| traffic.waiting += 1);
                let answer = answer.await;
                traffic.send_modify(|traffic| {
                    traffic.waiting -= 1;
                    let refusal = answer
                        .as_ref()
                        .err()
                        .map(|reason| format!("The sandbox blocked {host}:{port}: {reason}."));
                    traffic.refusals.extend(refusal.filter(|it| {
                        traffic.refusals.len() < MAX_REFUSALS && !traffic.refusals.contains(it)
                    }));
                });
                answer
            })
        });
    (Confinement { profile: sandbox.profile.clone(), egress, expose }, observed)
}

/// Sleeps, not counting the time in which a connection waits for a person.
pub(super) async fn countdown(mut left: Duration, traffic: Option<watch::Receiver<Traffic>>) {
    if let Some(mut traffic) = traffic {
        while traffic.wait_for(|traffic| traffic.waiting == 0).await.is_ok() {
            let start = Instant::now();
            if tokio::time::timeout(left, traffic.wait_for(|traffic| traffic.waiting > 0)).await.is_err() {
                return;
            }
            left = left.saturating_sub(start.elapsed());
        }
    }
    tokio::time::sleep(left).await;
}

/// What the model is told of the sandbox, after a command that it may have got in the way of.
pub(super) fn remarks(sandbox: &Sandbox, traffic: &Traffic, output: &str, has_failed: bool) -> Vec<String> {
    let output = output.to_ascii_lowercase();
    if !has_failed && traffic.refusals.is_empty() && output.contains("packed-refs.lock") {
        return vec![
            "The error about packed-refs.lock is harmless: git may move only this worktree's own branch."
                .to_owned(),
        ];
    }
    let mut symptoms = SURE_SYMPTOMS.iter().chain(if has_failed { SYMPTOMS } else { &[] });
    if !traffic.refusals.is_empty() || !symptoms.any(|symptom| output.contains(symptom)) {
        return traffic.refusals.clone();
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
pub(super) fn configure_git(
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
