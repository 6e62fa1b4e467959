//! The rules by which a supervisor knows a hidden file that appears while a command runs. They pick out the same files as the
//! scan for credentials, one path at a time.

use std::io;
use std::path::{Path, PathBuf};

use coderd_config::{Rule, RuleKind};
use coderd_exec::{Hiding, HidingRules, NamePattern, Profile, SandboxBackend};
use coderd_policy::{Layout, Policy, credential_ignore_rules, credential_patterns, glob_as_regex};

use crate::files::BULK;
use crate::quick_scan::has_token;
use crate::tracked::has_any_under;

/// What a sandbox needs in order to know such files. `elsewhere` are further folders that it shows.
pub(crate) fn for_profile(policy: &Policy, profile: &Profile, elsewhere: &[PathBuf]) -> io::Result<Hiding> {
    let layout = &policy.layout;
    let mut hiding = Hiding {
        rules: write_rules(policy)?,
        searched: [&layout.roots[..], elsewhere].concat(),
        exceptions: Vec::new(),
        names: Vec::new(),
        shown: Vec::new(),
    };
    if profile.backend == SandboxBackend::Seatbelt {
        let patterns = credential_patterns().into_iter();
        hiding.names = patterns.map(|(matching, unless)| NamePattern { matching, unless }).collect();
        let unsearched = hiding.searched.iter().flat_map(|top| {
            let top = glob::Pattern::escape(&top.to_string_lossy());
            BULK.iter().chain(&[".git"]).map(move |name| format!("{top}/**/{name}"))
        });
        hiding.shown = opened(policy).chain(unsearched).map(|pattern| glob_as_regex(&pattern)).collect();
        let toolchains = layout.toolchains.iter().filter(|path| !elsewhere.contains(path));
        hiding.exceptions =
            layout.fixtures.iter().chain(toolchains).cloned().chain(profile.own_folders()).collect();
    }
    Ok(hiding)
}

/// Rules with which git ignores the credential files that it does not track, but for those that the user has opened.
pub(crate) fn ignore_rules(policy: &Policy) -> String {
    credential_ignore_rules().join("\n") + "\n" + &as_ignore_rules(policy, opened(policy), "!")
}

/// Rules in the same form for all the names that a new file would be hidden by, those that the user denies among them.
pub(crate) fn hidden_names(policy: &Policy) -> String {
    let denials = policy.layers.iter().flat_map(|layer| &layer.deny);
    let denied = denials.filter(|it| it.kind == RuleKind::Read).map(|it| policy.layout.anchor(&it.pattern));
    let unsearched: String = BULK.iter().map(|name| format!("!**/{name}/**\n")).collect();
    ignore_rules(policy) + &as_ignore_rules(policy, denied, "") + &unsearched
}

/// Git's rules for those of some absolute patterns that are in the workspace. `sign` is `!` to make exceptions of them.
fn as_ignore_rules(policy: &Policy, patterns: impl Iterator<Item = String>, sign: &str) -> String {
    let root = glob::Pattern::escape(&policy.layout.roots[0].to_string_lossy());
    let rules = |pattern: String| {
        let rest = pattern.strip_prefix(&root).filter(|rest| rest.is_empty() || rest.starts_with('/'))?;
        Some(format!("{sign}{rest}\n{sign}{rest}/**\n"))
    };
    patterns.filter_map(rules).collect()
}

/// Absolute patterns for the credential files that the user has opened.
fn opened(policy: &Policy) -> impl Iterator<Item = String> {
    let holes = policy.allow_read.iter().map(|rule| rule.pattern.as_str());
    holes.chain(policy.allowed(RuleKind::Credential)).map(|pattern| policy.layout.anchor(pattern))
}

/// Writes the part of a policy that says what is hidden. The rest is left out, so that a new grant of a host or a command
/// needs no new sandbox.
fn write_rules(policy: &Policy) -> io::Result<String> {
    let on_reading = |rules: &[Rule]| -> Vec<Rule> {
        rules.iter().filter(|it| matches!(it.kind, RuleKind::Read | RuleKind::Credential)).cloned().collect()
    };
    let mut layers = policy.layers.clone();
    for layer in &mut layers {
        layer.deny = on_reading(&layer.deny);
        layer.ask.clear();
        layer.only.clear();
    }
    let part = Policy {
        layout: Layout { toolchains: Vec::new(), borrowed: Vec::new(), ..policy.layout.clone() },
        layers,
        allow: on_reading(&policy.allow),
        grants: on_reading(&policy.grants),
        allow_read: policy.allow_read.clone(),
        ..Policy::default()
    };
    Ok(serde_json::to_string(&part)?)
}

/// The credential files that a person is likeliest to add: at the top of the workspace, and in the parts of the home that commands
/// are shown. Blocks.
pub(crate) fn awaited(policy: &Policy, profile: &Profile) -> Vec<PathBuf> {
    const NAMES: &[&str] =
        &[".env", ".env.local", ".env.development", ".env.production", ".envrc", ".dev.vars"];
    let at_top = policy.layout.roots.iter().flat_map(|root| NAMES.iter().map(|name| root.join(name)));
    let is_shown = |path: &&PathBuf| profile.readable.iter().any(|entry| path.starts_with(&entry.path));
    let in_home = policy.layout.credentials.iter().filter(is_shown).cloned();
    at_top.chain(in_home).filter(|path| policy.hides_from_commands(path, false) && !path.exists()).collect()
}

/// Reads those rules, in a supervisor.
pub fn read_hiding(hiding: Hiding) -> io::Result<Box<dyn HidingRules>> {
    let policy: Policy = serde_json::from_str(&hiding.rules)?;
    // The parts of coderd's state that commands are shown are meant for them.
    let exceptions = [hiding.exceptions, policy.layout.own.clone()].concat();
    Ok(Box::new(Rules { policy, searched: hiding.searched, exceptions }))
}

struct Rules {
    policy: Policy,
    searched: Vec<PathBuf>,
    exceptions: Vec<PathBuf>,
}

impl HidingRules for Rules {
    fn hides(&self, path: &Path, is_dir: bool) -> bool {
        let is_denied = self.policy.hides_from_commands(path, is_dir);
        let may_have_token = !is_dir && path.ends_with(".npmrc");
        let is_exception = |path: &Path| self.exceptions.iter().any(|it| path.starts_with(it));
        if !(is_denied || may_have_token)
            || is_exception(path)
            || path.canonicalize().is_ok_and(|it| is_exception(&it))
        {
            return false;
        }
        if !self.searched.iter().any(|it| path.starts_with(it) && path != it) {
            // Elsewhere a name means nothing, since toolchains are full of keys for their tests.
            return self.policy.hides_from_commands(path, true);
        }
        path.parent().is_some_and(|folder| self.searches(folder))
            && (is_denied || has_unknown_token(path, &self.policy))
    }

    fn may_hide(&self, path: &Path) -> bool {
        path.ends_with(".npmrc") || self.policy.layout.fixtures.contains(path) || self.hides(path, false)
    }

    fn has_fixture(&self, path: &Path) -> bool {
        has_any_under(&self.policy.layout.fixtures, path)
    }

    fn searches(&self, folder: &Path) -> bool {
        is_searched(folder, &self.searched)
    }
}

/// Whether the search for credential files reaches a folder from one of some others.
pub(crate) fn is_searched(folder: &Path, tops: &[PathBuf]) -> bool {
    let mut ways_there = tops.iter().filter_map(|top| folder.strip_prefix(top).ok());
    ways_there.any(|way| way.iter().all(|name| name != ".git" && BULK.iter().all(|bulk| name != *bulk)))
}

/// Whether an `.npmrc` has a token that policy does not know of. Blocks.
pub(crate) fn has_unknown_token(path: &Path, policy: &Policy) -> bool {
    !policy.layout.secret_files.iter().any(|known| known == path) && has_token(path)
}
