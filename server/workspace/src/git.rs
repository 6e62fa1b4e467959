//! Running git outside any sandbox, so that it runs nothing in turn that a command could have chosen.

pub mod commits;
mod programs;
pub mod remote;

mod rule_files;

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::mpsc;
use std::time::Duration;

pub use self::rule_files::RuleFiles;

/// How much is kept of git's standard error, which a repository's hooks and filters can write to.
const MAX_ERROR_BYTES: u64 = 1 << 20;

/// A key that asks for its passphrase may find nobody there.
const SIGNING_TIMEOUT: Duration = Duration::from_secs(120);

pub use self::programs::runs_program;

#[rustfmt::skip]
const SETTINGS: &[&str] = &[
    "core.hooksPath=/dev/null", "core.fsmonitor=false", "core.sparseCheckout=false", "core.splitIndex=false",
    "submodule.recurse=false", "gc.auto=0", "maintenance.auto=false", "core.safecrlf=false", "merge.verifySignatures=false",
    "log.showSignature=false",
];
/// The commands that may run a filter or a merge driver.
#[rustfmt::skip]
const FILTERING: &[&str] = &[
    "worktree", "add", "status", "merge", "merge-tree", "read-tree", "checkout", "checkout-index", "reset", "update-index",
    "diff", "diff-files", "hash-object",
];
/// The variables of git's own that say who the user is and where their settings are. Any other could point it elsewhere.
const KEPT: &[&str] = &["GIT_AUTHOR_", "GIT_COMMITTER_", "GIT_CONFIG_"];

/// What went wrong, in a sentence.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Error(pub(crate) String);

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        Self(error.to_string())
    }
}

/// How one run of git ended.
pub struct Exchange<T> {
    status: i32,
    output: T,
    errors: String,
}

impl<T> Exchange<T> {
    /// The output, unless git failed. The first of `arguments` names the command in the error.
    pub fn succeeded(self, arguments: &[&str]) -> Result<T, Error> {
        if self.status == 0 {
            return Ok(self.output);
        }
        let errors: Vec<_> = self.errors.lines().take(5).collect();
        Err(Error(format!("git {} failed: {}", arguments[0], errors.join(" "))))
    }
}

fn read_all(output: &mut dyn BufRead) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    output.read_to_end(&mut bytes)?;
    Ok(bytes)
}

fn text(output: &[u8]) -> String {
    String::from_utf8_lossy(output).trim_end_matches('\n').to_owned()
}

/// The top folder of the innermost repository that has a path. Blocks.
pub fn top_of(path: &Path) -> Option<&Path> {
    path.ancestors().find(|folder| folder.join(".git").exists())
}

/// Git, in one folder. Its functions block.
#[derive(Clone)]
pub struct Git<'a> {
    folder: &'a Path,
    env: &'a BTreeMap<String, String>,
    own: Vec<(&'static str, std::ffi::OsString)>,
    patience: Duration,
    trusts_own_settings: bool,
}

impl<'a> Git<'a> {
    /// `env` is the user's. No program is taken from a folder of its `PATH` that a session could write.
    pub fn at(folder: &'a Path, env: &'a BTreeMap<String, String>) -> Self {
        Self { folder, env, own: Vec::new(), patience: Duration::MAX, trusts_own_settings: true }
    }

    /// The same, with one more variable.
    #[must_use]
    pub fn with(mut self, name: &'static str, value: impl AsRef<OsStr>) -> Self {
        self.own.push((name, value.as_ref().to_owned()));
        self
    }

    /// The same, killed after a time. A command could have left a pipe where git expects a file.
    #[must_use]
    pub fn within(self, patience: Duration) -> Self {
        Self { patience, ..self }
    }

    /// The same, for a repository whose own settings a command may have written. Of the filters that those name, it runs only LFS and git-crypt.
    #[must_use]
    pub fn distrusting(self) -> Self {
        Self { trusts_own_settings: false, ..self }
    }

    /// Gives git some input, and its output to `read`. If the daemon dies meanwhile, git finishes what it has begun.
    pub fn exchange<T: Send>(
        &self,
        arguments: &[&str],
        input: &[u8],
        read: impl FnOnce(&mut dyn BufRead) -> io::Result<T> + Send,
    ) -> Result<Exchange<T>, Error> {
        let env = self
            .env
            .iter()
            .filter(|(name, _)| !name.starts_with("GIT_") || KEPT.iter().any(|it| name.starts_with(it)));
        let path =
            self.env.iter().find(|(name, _)| name.eq_ignore_ascii_case("PATH")).map(|it| it.1.as_str());
        let program = coderd_exec::programs::find(&["git"], path);
        let mut git =
            Command::new(program.ok_or_else(|| Error("can't run git: it is not on the PATH".to_owned()))?);
        if arguments.first().is_some_and(|command| FILTERING.contains(command)) {
            // A filter's name may have a `=` in it, which `-c` would take for its end.
            for (key, value) in self.overrides() {
                git.arg(format!("--config-env={key}=CODERD_{}", value.to_uppercase()));
            }
        }
        git.args(SETTINGS.iter().flat_map(|it| ["-c", it])).args(arguments).current_dir(self.folder);
        git.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        git.env_clear()
            .envs(env)
            .envs(self.own.iter().cloned())
            .env("PATH", coderd_exec::programs::safe_path(path))
            .envs([("CODERD_", ""), ("CODERD_TRUE", "true"), ("CODERD_FALSE", "false")])
            .envs([("LC_ALL", "C"), ("GIT_OPTIONAL_LOCKS", "0")]);
        let mut child = git
            .spawn()
            .map_err(|error| Error(format!("can't run git in {}: {error}", self.folder.display())))?;
        let (Some(mut stdin), Some(stdout), Some(mut stderr)) =
            (child.stdin.take(), child.stdout.take(), child.stderr.take())
        else {
            return Err(io::Error::from(io::ErrorKind::BrokenPipe).into());
        };
        std::thread::scope(|scope| {
            if input.is_empty() {
                drop(stdin);
            } else {
                scope.spawn(move || stdin.write_all(input));
            }
            let output = scope.spawn(move || read(&mut BufReader::new(stdout)));
            let (sender, complaints) = mpsc::sync_channel(1);
            scope.spawn(move || {
                let mut bytes = Vec::new();
                let _ = (&mut stderr).take(MAX_ERROR_BYTES).read_to_end(&mut bytes);
                let _ = std::io::copy(&mut stderr, &mut std::io::sink());
                sender.send(String::from_utf8_lossy(&bytes).trim_end().to_owned())
            });
            let errors = complaints.recv_timeout(self.patience).unwrap_or_else(|_| {
                let _ = child.kill();
                "it took too long".to_owned()
            });
            let status = child.wait()?.code().unwrap_or(-1);
            let output = output.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?;
            Ok(Exchange { status, output, errors })
        })
    }

    /// Whether the commits that some arguments of `rev-list` name have, at any path, what git would store for a file.
    pub fn has_committed(&self, name: &str, contents: &[u8], commits: &[&str]) -> bool {
        let Ok(blob) = self.bytes(&["hash-object", "--stdin", "--path", name], contents) else {
            return false;
        };
        let blob = String::from_utf8_lossy(&blob);
        let blob = blob.trim();
        let listing = [&["rev-list", "--objects", "--no-object-names", "--no-walk"], commits].concat();
        self.run(&["cat-file", "-e", blob]).is_ok() && self.run(&listing).is_ok_and(|all| all.contains(blob))
    }

    /// Whether git has a file's contents in a form that anyone can read, and not as a filter has encrypted them.
    pub fn has_in_clear(&self, name: &str, contents: &[u8]) -> bool {
        let blob = self.bytes(&["hash-object", "--stdin", "--path", name], contents);
        let stored = blob.and_then(|blob| self.bytes(&["cat-file", "blob", text(&blob).trim()], &[]));
        let is_kept = |byte: &&u8| **byte != b'\r';
        stored.is_ok_and(|stored| {
            stored.starts_with(commits::LARGE_FILE_POINTER)
                || stored.iter().filter(is_kept).eq(contents.iter().filter(is_kept))
        })
    }

    /// Its output for some input, provided that it succeeds.
    pub fn bytes(&self, arguments: &[&str], input: &[u8]) -> Result<Vec<u8>, Error> {
        self.exchange(arguments, input, read_all)?.succeeded(arguments)
    }

    /// Its exit status, output and errors.
    pub(crate) fn attempt(&self, arguments: &[&str]) -> Result<(i32, String, String), Error> {
        let Exchange { status, output, errors } = self.exchange(arguments, &[], read_all)?;
        Ok((status, text(&output), errors))
    }

    /// Its output, provided that it succeeds.
    pub fn run(&self, arguments: &[&str]) -> Result<String, Error> {
        Ok(text(&self.bytes(arguments, &[])?))
    }

    /// The names that a command with `-z` lists.
    pub fn names(&self, arguments: &[&str]) -> Result<Vec<String>, Error> {
        Ok(self.run(arguments)?.split('\0').filter(|it| !it.is_empty()).map(str::to_owned).collect())
    }

    /// The submodules and other repositories in its index.
    pub(crate) fn nested(&self) -> Result<Vec<String>, Error> {
        let entries = self.names(&["ls-files", "-z", "--stage"])?;
        Ok(entries
            .iter()
            .filter_map(|it| Some(it.strip_prefix("160000")?.split_once('\t')?.1.to_owned()))
            .collect())
    }

    pub(crate) fn commit_of(&self, name: &str) -> Option<String> {
        self.run(&["rev-parse", "--verify", "--quiet", "--end-of-options", &format!("{name}^{{commit}}")])
            .ok()
    }

    /// The commit that a revision names.
    pub fn find_commit(&self, revision: &str) -> Result<String, Error> {
        self.commit_of(revision).ok_or_else(|| Error(format!("git knows no commit `{revision}`")))
    }

    /// The branch that is checked out, if one is.
    pub fn current_branch(&self) -> Option<String> {
        let head = self.run(&["symbolic-ref", "--quiet", "HEAD"]).ok()?;
        head.strip_prefix("refs/heads/").map(str::to_owned)
    }

    /// Whether one commit has another in its history.
    pub fn contains(&self, commit: &str, ancestor: &str) -> bool {
        self.run(&["merge-base", "--is-ancestor", ancestor, commit]).is_ok()
    }

    /// A new commit, by the user if git knows who that is, and signed if they sign theirs.
    pub(crate) fn commit(&self, tree: &str, parents: &[&str], message: &str) -> Result<String, Error> {
        let mut git = self.clone();
        for [ident, name, email] in [
            ["GIT_AUTHOR_IDENT", "GIT_AUTHOR_NAME", "GIT_AUTHOR_EMAIL"],
            ["GIT_COMMITTER_IDENT", "GIT_COMMITTER_NAME", "GIT_COMMITTER_EMAIL"],
        ] {
            if self.run(&["var", ident]).is_err() {
                git = git.with(name, "coder").with(email, "coder@localhost");
            }
        }
        let mut arguments = vec!["commit-tree", tree, "-m", message];
        arguments.extend(parents.iter().flat_map(|it| ["-p", it]));
        if self.run(&["config", "--type=bool", "commit.gpgSign"]).is_ok_and(|it| it == "true") {
            self.check_programs(r"^gpg\.")?;
            arguments.push("-S");
        }
        git.within(SIGNING_TIMEOUT).run(&arguments)
    }
}
