//! Running git outside any sandbox, so that it runs nothing in turn that a command could have chosen.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::path::Path;
use std::process::{Command, Stdio};

use super::Error;

#[rustfmt::skip]
const SETTINGS: &[&str] = &[
    "core.hooksPath=/dev/null", "core.fsmonitor=false", "core.sparseCheckout=false", "core.splitIndex=false",
    "submodule.recurse=false", "gc.auto=0", "maintenance.auto=false", "core.safecrlf=false",
];
/// The variables of git's own that say who the user is and where their settings are. Any other could point it elsewhere.
const KEPT: &[&str] = &["GIT_AUTHOR_", "GIT_COMMITTER_", "GIT_CONFIG_"];

/// Git, in one folder.
#[derive(Clone)]
pub(super) struct Git<'a> {
    folder: &'a Path,
    env: &'a BTreeMap<String, String>,
    own: Vec<(&'static str, std::ffi::OsString)>,
}

impl<'a> Git<'a> {
    pub(super) fn at(folder: &'a Path, env: &'a BTreeMap<String, String>) -> Self {
        Self { folder, env, own: Vec::new() }
    }

    pub(super) fn with(mut self, name: &'static str, value: impl AsRef<OsStr>) -> Self {
        self.own.push((name, value.as_ref().to_owned()));
        self
    }

    /// Its exit status and output. If the daemon dies meanwhile, git finishes what it has begun.
    pub(super) fn attempt(&self, arguments: &[&str]) -> Result<(i32, String, String), Error> {
        let env = self
            .env
            .iter()
            .filter(|(name, _)| !name.starts_with("GIT_") || KEPT.iter().any(|it| name.starts_with(it)));
        let mut git = Command::new("git");
        git.args(SETTINGS.iter().flat_map(|it| ["-c", it]))
            .args(arguments)
            .current_dir(self.folder)
            .stdin(Stdio::null());
        git.env_clear()
            .envs(env)
            .envs(self.own.iter().cloned())
            .envs([("LC_ALL", "C"), ("GIT_OPTIONAL_LOCKS", "0")]);
        let output = git
            .output()
            .map_err(|error| Error(format!("can't run git in {}: {error}", self.folder.display())))?;
        let [out, errors] = [output.stdout, output.stderr]
            .map(|it| String::from_utf8_lossy(&it).trim_end_matches('\n').to_owned());
        Ok((output.status.code().unwrap_or(-1), out, errors))
    }

    pub(super) fn run(&self, arguments: &[&str]) -> Result<String, Error> {
        match self.attempt(arguments)? {
            (0, output, _) => Ok(output),
            (.., errors) => Err(Error(format!(
                "git {} failed: {}",
                arguments[0],
                errors.lines().take(5).collect::<Vec<_>>().join(" ")
            ))),
        }
    }

    /// The names that a command with `-z` lists.
    pub(super) fn names(&self, arguments: &[&str]) -> Result<Vec<String>, Error> {
        Ok(self.run(arguments)?.split('\0').filter(|it| !it.is_empty()).map(str::to_owned).collect())
    }

    /// The submodules and other repositories in its index.
    pub(super) fn nested(&self) -> Result<Vec<String>, Error> {
        let entries = self.names(&["ls-files", "-z", "--stage"])?;
        Ok(entries
            .iter()
            .filter_map(|it| Some(it.strip_prefix("160000")?.split_once('\t')?.1.to_owned()))
            .collect())
    }

    pub(super) fn commit_of(&self, name: &str) -> Option<String> {
        self.run(&["rev-parse", "--verify", "--quiet", "--end-of-options", &format!("{name}^{{commit}}")])
            .ok()
    }

    pub(super) fn contains(&self, commit: &str, ancestor: &str) -> bool {
        self.run(&["merge-base", "--is-ancestor", ancestor, commit]).is_ok()
    }

    /// A new commit, by the user if git knows who that is.
    pub(super) fn commit(&self, tree: &str, parents: &[&str], message: &str) -> Result<String, Error> {
        let mut git = self.clone();
        for [ident, name, email] in [
            ["GIT_AUTHOR_IDENT", "GIT_AUTHOR_NAME", "GIT_AUTHOR_EMAIL"],
            ["GIT_COMMITTER_IDENT", "GIT_COMMITTER_NAME", "GIT_COMMITTER_EMAIL"],
        ] {
            if self.run(&["var", ident]).is_err() {
                git = git.with(name, "coder").with(email, "coder@localhost");
            }
        }
        let parents = parents.iter().flat_map(|it| ["-p", it]);
        git.run(&["commit-tree", tree, "-m", message].into_iter().chain(parents).collect::<Vec<_>>())
    }
}
