//! A command in the sandbox: its connections, and telling the model what was in its way.

use std::collections::BTreeMap;
use std::sync::Arc;

use coderd_config::RuleKind;
use coderd_exec::Confinement;
use coderd_protocol::event::Access;

use super::git::ONE_BRANCH;
use crate::traffic::NetworkAccess;
use crate::{Context, Sandbox};

const MAX_SHOWN: usize = 100;
/// How programs report what a sandbox does to them. Git reports these, and still exits with 0.
const SURE_SYMPTOMS: &[&str] =
    &["read-only file system", "device or resource busy", "could not write config"];
/// How git and cp report a file that was hidden while they ran.
const COVERED_SYMPTOMS: &[&str] =
    &["can only add regular files", "unsupported file type", "cannot create special file"];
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
        gate: &Arc<NetworkAccess>,
        expose: Option<u16>,
        context: &Context,
    ) -> Confinement {
        let egress =
            gate.egress(context).on_behalf(self.logins.clone(), self.signer.clone(), self.gh.clone());
        Confinement {
            profile: self.profile.clone(),
            egress: egress.checking_git(self.git_check(context.root()).map(|check| gate.noting(check))),
            expose,
            on_intent: gate.on_intent(),
            lookout: self.lookout.clone(),
        }
    }
}

/// The session's sandbox, as it is for one command once its accesses have been allowed. Blocks.
pub(crate) fn for_command(accesses: &[Access], context: &Context) -> Option<Sandbox> {
    let mut sandbox = context.sandbox.clone()?;
    for grant in
        context.situation.grants.iter().filter(|it| matches!(it.kind, RuleKind::Read | RuleKind::Credential))
    {
        let pattern = context.policy.layout.anchor(&grant.pattern);
        let paths = glob::glob(&pattern).into_iter().flatten().flatten().take(MAX_SHOWN);
        for path in paths {
            match grant.kind {
                RuleKind::Credential => sandbox.show_credential(&path),
                _ => sandbox.show(&path, &context.policy),
            }
        }
    }
    for access in accesses.iter().take(MAX_SHOWN) {
        match access {
            Access::FileRead { path } => sandbox.show(path.as_ref(), &context.policy),
            Access::Credential { path } => sandbox.show_credential(path.as_ref()),
            Access::GitHubRead => sandbox.gh = Some(super::gh::errand(context.clone())),
            _ => {}
        }
    }
    Some(sandbox)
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
    let is_denied = output.contains("read-only file system") || output.contains("permission denied");
    let wants_branch = output.contains("cannot lock ref 'refs/") && !output.contains("packed-refs.lock");
    if is_denied && wants_branch {
        let check = "If this was a switch, git may have changed the files already. Check `git status`, and put them back.";
        return vec![format!("{ONE_BRANCH} {check}")];
    }
    if is_denied
        && refusals.is_empty()
        && output.contains("index.lock")
        && sandbox.profile.without_branches.is_some()
    {
        return vec![ONE_BRANCH.to_owned()];
    }
    if output.contains("could not reset --hard") && output.contains("created autostash: ") {
        return vec![
            "Git's automatic stash stopped at a file that the sandbox protects. The uncommitted work is now only in the commit after \"Created autostash\". Keep it with `git stash store COMMIT` before anything else, and tell the user.".to_owned(),
        ];
    }
    if output.contains("unable to write file '") && !sandbox.profile.backend.can_refuse_changes() {
        return vec![
            "If git was applying a patch, it has stopped half way and may have deleted the patch's other files. Check `git status`, and tell the user, who can get them back with `coder undo`.".to_owned(),
        ];
    }
    if output.contains("unable to unlink") && output.contains("device or resource busy") {
        return vec![
            "Git could not update a file that the sandbox protects. If a script ran git, send the git command itself. Otherwise the file has changes of the user's, so leave it out or tell the user.".to_owned(),
        ];
    }
    if output.contains("objects/") && output.contains(": bad message") {
        return vec![
            "Git may not store that file, which has in it the notice that stands for a hidden file. Put it right, or leave it out.".to_owned(),
        ];
    }
    if sandbox.lookout.is_some() && COVERED_SYMPTOMS.iter().any(|symptom| output.contains(symptom)) {
        return vec![
            "A credential file may have been saved while this ran. It is then hidden behind a device until the command ends, so run it again.".to_owned(),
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
        false => "a server that the user is to reach needs its port in `expose`",
    };
    vec![format!(
        "The sandbox may be the cause. It lets commands write only in the workspace (not git's hooks or config) and $TMPDIR, \
         hides credentials and the home folder, and passes only HTTP(S), through a proxy; {servers}. If this command must have more, send it \
         alone with \"unsandboxed\":true, which asks the user."
    )]
}

/// Gives git some settings for one command, after any that the environment gives it.
pub fn configure_git(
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
