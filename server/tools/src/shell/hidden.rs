//! Telling the model which hidden file or withheld variable a command may have failed for want of. Everything here blocks.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use coderd_policy::tidy;

use crate::{Context, Sandbox};

const MAX_NAMED: usize = 3;
const MAX_WORDS: usize = 5000;
/// How registries refuse someone who has not logged in.
const REFUSED_LOGIN: &[&str] = &[
    "401",
    "e403",
    "403 forbidden",
    "unauthorized",
    "eneedauth",
    "authentication",
    "no token",
    "credentials",
];

/// `text` is the command with its output, and `fixed` what was set and unset for it.
pub(super) fn remarks(
    text: &str,
    sandbox: Option<&Sandbox>,
    fixed: &BTreeMap<String, Option<String>>,
    cwd: &Path,
    context: &Context,
) -> Vec<String> {
    let words = text.split(|it: char| it.is_whitespace() || "\"'`‘’()<>[]{},:;=$".contains(it));
    let words: BTreeSet<_> =
        words.map(|word| word.trim_end_matches('.')).filter(|word| word.len() > 2).collect();
    let was_refused = REFUSED_LOGIN.iter().any(|sign| text.to_ascii_lowercase().contains(sign));
    let mut remarks = Vec::new();
    let is_wanted = |name: &&String| words.contains(name.as_str()) || (was_refused && is_for_packages(name));
    let names: Vec<_> =
        fixed.keys().filter(|name| context.has_secret(name)).filter(is_wanted).take(MAX_NAMED).collect();
    if !names.is_empty() {
        remarks.push(format!(
            "Secret variables were withheld. To ask the user for them, add \"env\":{names:?}."
        ));
    }
    if let Some(sandbox) = sandbox {
        let mut paths = hidden_paths(&words, sandbox, cwd, context.home());
        // No grant opens coderd's own files.
        paths.retain(|path| !context.policy.layout.own.iter().any(|own| path.starts_with(own)));
        if was_refused {
            let sealed = sandbox.profile.sealed.iter().map(|entry| &entry.path);
            let files = sandbox.profile.stand_ins.keys().chain(sealed);
            paths.extend(files.filter(|path| path.is_file() && is_read_by(path, text)).cloned());
        }
        let paths: Vec<_> = paths.into_iter().take(MAX_NAMED).collect();
        if !paths.is_empty() {
            remarks.push(format!(
                "The sandbox hides files that this may need. To ask the user for them, add \"read\":{paths:?}."
            ));
        }
    }
    remarks
}

fn is_for_packages(name: &str) -> bool {
    let name = name.to_ascii_uppercase();
    super::variables::names_registry(&name)
        || ["NPM", "NODE_AUTH", "MAVEN", "UV_", "POETRY"].iter().any(|it| name.contains(it))
}

/// Whether a command looks to run the tool whose settings a file holds.
fn is_read_by(path: &Path, text: &str) -> bool {
    let tools = [
        ("npmrc", "npm"),
        ("npmrc", "yarn"),
        ("yarn", "yarn"),
        ("pip", "pip"),
        ("uv", "uv"),
        (".m2", "mvn"),
        ("gradle", "gradle"),
        ("cargo", "cargo"),
        ("go/env", "go "),
    ];
    let place =
        path.iter().skip(path.iter().count().saturating_sub(2)).collect::<PathBuf>().display().to_string();
    tools.iter().any(|(name, program)| place.contains(name) && text.contains(program))
}

/// The hidden files that some words name, or that set a variable which they name.
fn hidden_paths(words: &BTreeSet<&str>, sandbox: &Sandbox, cwd: &Path, home: &Path) -> BTreeSet<PathBuf> {
    let mut paths = BTreeSet::new();
    for word in words.iter().take(MAX_WORDS) {
        let named = tidy(&word.strip_prefix("~/").map_or(cwd.join(word), |rest| home.join(rest)));
        let by_name = sandbox
            .profile
            .hidden
            .iter()
            .map(|entry| &entry.path)
            .find(|path| path.is_file() && path.ends_with(word));
        for path in [Some(&named), by_name, sandbox.variable_files.get(*word)].into_iter().flatten() {
            if !home.starts_with(path) && sandbox.profile.hides(path) && path.exists() {
                paths.insert(path.clone());
            }
        }
    }
    paths
}
