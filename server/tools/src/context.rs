//! What a call is planned against, and the way from a path that it names to the one that is judged.

use std::collections::{BTreeMap, HashMap};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use coderd_config::{Masker, Settings};
use coderd_exec::{Filter, ShellState};
use coderd_policy::{Containment, Judgement, Policy, Situation};
use coderd_protocol::event::{Access, SandboxKind, ToolErrorCode, Verdict};
use coderd_protocol::{CallId, SessionId};

use crate::Sandbox;
use crate::call::Needs;
use crate::{Action, Failure, Machine, worktree};
use coderd_workspace::{Format, Statements, look_alikes};

/// What a call is planned against.
#[derive(Clone)]
pub struct Context {
    /// The session that makes the call.
    pub session: SessionId,
    /// The id of the call that is being planned.
    pub call: CallId,
    /// What the daemon keeps for tools.
    pub toolbox: Arc<crate::Toolbox>,
    /// The session's index and facts.
    pub session_knowledge: coderd_knowledge::SessionKnowledge,
    /// The session's files and processes.
    pub backend: Arc<Machine>,
    /// The shell's folder, which relative paths start from, and its variables.
    pub shell: Arc<ShellState>,
    /// The variables as the client gave them, with nothing that a command has exported.
    pub client_env: Arc<BTreeMap<String, String>>,
    /// Each file as the model last saw it.
    pub seen: Arc<HashMap<String, coderd_engine::Seen>>,
    /// The files that an earlier call of the same reply has read. The model has not been sent those yet.
    pub just_read: Vec<String>,
    /// The same for all the calls of one reply, and for no others of the session.
    pub reply: usize,
    /// The files that are pinned.
    pub pins: Vec<String>,
    /// The settings, for timeouts and limits.
    pub settings: Arc<Settings>,
    /// The session's skills.
    pub library: Arc<coderd_library::Library>,
    /// The names and descriptions of the agents that it may hand work to.
    pub agents: Vec<(String, String)>,
    /// Its MCP servers.
    pub servers: crate::Servers,
    /// The rules that the call's accesses will be judged by.
    pub policy: Arc<Policy>,
    /// The mode, the grants and the other facts that those rules depend on.
    pub situation: Arc<Situation>,
    /// The sandbox, if there is one and a command is about to run.
    pub sandbox: Option<Sandbox>,
    /// Knows the session's secrets.
    pub masker: Arc<Masker>,
    /// Gives the values that the credential files have by then, and have had. The list only grows. It blocks.
    pub current_secrets: Arc<dyn Fn() -> Vec<String> + Send + Sync>,
    /// Whether anyone is there to answer an approval.
    pub can_ask: bool,
    /// Whether the user gave the call, rather than a model.
    pub is_users_own: bool,

    /// When the session began.
    pub began: std::time::SystemTime,
}

/// A path that a call names.
#[derive(Clone)]
pub(crate) struct Target {
    /// Absolute, with links resolved: what policy judges, and what is then opened.
    pub(crate) path: PathBuf,
    /// As the model and the user are shown it.
    pub(crate) shown: String,
    /// Its own name, if that is a link that is denied, wherever it leads.
    denied_link: Option<String>,
    /// Whether it is named like a credential file, but is open as a part of the project.
    pub(crate) is_fixture: bool,
}

impl Target {
    pub(crate) fn key(&self) -> String {
        self.path.to_string_lossy().into_owned()
    }

    pub(crate) fn strictest_key(&self) -> String {
        self.denied_link.clone().unwrap_or_else(|| self.key())
    }

    pub(crate) fn read_access(&self) -> Vec<Access> {
        self.denied_link
            .clone()
            .into_iter()
            .chain([self.key()])
            .map(|path| Access::FileRead { path })
            .collect()
    }

    pub(crate) fn write_access(&self) -> Vec<Access> {
        self.denied_link
            .clone()
            .into_iter()
            .chain([self.key()])
            .map(|path| Access::FileWrite { path })
            .collect()
    }

    pub(crate) fn failure(&self, error: &io::Error) -> Failure {
        Failure::io(&self.shown, error)
    }
}

impl Context {
    /// Policy's answer to an action of a tool.
    pub fn judge(&self, tool: &str, action: &Action) -> Judgement {
        self.policy.judge(&self.situation, tool, &action.accesses, action.script.as_ref())
    }

    /// Masks a command's output as it comes, and also the values of a credential file that is written while the command runs.
    pub(crate) fn output_filter(&self) -> Filter {
        let current_secrets = self.current_secrets.clone();
        let mut masker = Masker::clone(&self.masker);
        let mut known: usize = 0;
        Box::new(move |buffer: &mut Vec<u8>, is_end| {
            let secrets = if buffer.is_empty() { Vec::new() } else { current_secrets() };
            if secrets.len() > known {
                known = secrets.len();
                masker = masker.with(secrets);
            }
            masker.release(buffer, is_end)
        })
    }

    /// What a file tool would declare for a path. Blocks.
    pub fn accesses_of(&self, path: &str, writes: bool) -> Result<Vec<Access>, Failure> {
        self.locate(path).map(|target| if writes { target.write_access() } else { target.read_access() })
    }

    /// Policy's answer to some accesses, for a plan that must not look at what it may not.
    pub(crate) fn verdict(&self, tool: &str, accesses: &[Access]) -> Verdict {
        self.policy.judge(&self.situation, tool, accesses, None).ruling.verdict
    }

    /// Whether a tool needs this machine's files or programs, and the session has another's.
    pub(crate) fn lacks(&self, needs: Needs) -> bool {
        match needs {
            Needs::Nothing => false,
            Needs::LocalFiles => self.backend.remote().is_some(),
            Needs::LocalPrograms => {
                self.sandbox.as_ref().is_some_and(|it| it.profile.backend.launcher().is_some())
            }
        }
    }

    pub(crate) fn root(&self) -> &Path {
        &self.policy.layout.roots[0]
    }

    /// Like [`Self::locate`], but a link in the last place is meant itself.
    pub(crate) fn locate_entry(&self, path: &str) -> Result<Target, Failure> {
        if path == "~" {
            return self.locate(path);
        }
        let name = Path::new(path).file_name();
        let Some((name, folder)) = name.zip(Path::new(path).parent()) else { return self.locate(path) };
        let entry = self.locate(&folder.to_string_lossy())?.path.join(name);
        match self.backend.link_at(&entry) {
            Some(link) => Ok(self.target(link)),
            None => self.locate(path),
        }
    }

    /// A path that is known to lead through no link.
    pub(crate) fn target(&self, path: PathBuf) -> Target {
        let is_fixture = self.policy.layout.fixtures.contains(&path);
        Target { shown: self.show(&path), path, denied_link: None, is_fixture }
    }

    pub(crate) fn home(&self) -> &Path {
        self.shell.env.get("HOME").map_or(&self.policy.layout.home, Path::new)
    }

    pub(crate) fn locate(&self, path: &str) -> Result<Target, Failure> {
        let native = if cfg!(windows) { coderd_policy::from_git_bash(path) } else { None };
        let path = native.as_deref().unwrap_or(path);
        let in_home = path.strip_prefix("~/").or((path == "~").then_some(""));
        let joined = in_home
            .map_or_else(|| self.shell.cwd.join(path), |rest| self.shell.cwd.join(self.home()).join(rest));
        let find =
            |path: &Path| self.locate_absolute(path).map_err(|error| Failure::io(&self.show(path), &error));
        let layout = &self.policy.layout;
        let mut target =
            self.locate_absolute(&self.outside_view(&joined)).map_err(|error| Failure::io(path, &error))?;
        if let Some(real) = worktree::behind_overlay(&target.path, layout) {
            target = Target { shown: target.shown, ..find(&real)? };
        }
        // A link may lead to the project's path too, as those to the packages of a monorepo do.
        let is_borrowed = layout.borrowed.iter().any(|it| target.path.starts_with(&it.original));
        match worktree::in_worktree(&target.path, layout) {
            Some(own) if !is_borrowed => find(&own),
            _ => Ok(target),
        }
    }

    pub(crate) fn locate_absolute(&self, path: &Path) -> io::Result<Target> {
        let resolved = self.backend.resolve(path)?;
        let link = self
            .backend
            .link_at(path)
            .filter(|link| self.policy.hides(link, false) || self.policy.protects(link));
        Ok(Target {
            denied_link: link.map(|link| link.to_string_lossy().into_owned()),
            ..self.target(resolved)
        })
    }

    /// Sandboxed commands have a /tmp of their own, and file tools must find the same files there. A name
    /// that only the machine's /tmp has is still the machine's. They also see a worktree at its project's path.
    pub(crate) fn outside_view(&self, path: &Path) -> PathBuf {
        let layout = &self.policy.layout;
        if let Some(own) = worktree::in_worktree(path, layout) {
            return own;
        }
        let has_own = cfg!(target_os = "linux")
            && self.situation.containment != Containment::Off
            && !matches!(self.settings.sandbox.kind, SandboxKind::Ssh | SandboxKind::Launcher);
        let relative = match path.strip_prefix("/tmp") {
            Ok(relative) if has_own => relative,
            _ => return path.to_owned(),
        };
        let first = relative.iter().next().unwrap_or_default();
        let machine = Path::new("/tmp").join(first);
        let own = layout.temp.join(first);
        let is_mounted = layout
            .roots
            .iter()
            .chain([&layout.temp, &layout.home])
            .any(|it| path.starts_with(it) || (it.starts_with(&machine) && !first.is_empty()));
        let is_own = first.is_empty() || self.backend.exists(&own) || !self.backend.exists(&machine);
        if is_own && !is_mounted { layout.temp.join(relative) } else { path.to_owned() }
    }

    /// A path as the model can pass it back.
    pub(crate) fn show(&self, path: &Path) -> String {
        match path.strip_prefix(&self.shell.cwd) {
            Ok(relative) if relative.as_os_str().is_empty() => ".".to_owned(),
            relative => relative.unwrap_or(path).to_string_lossy().into_owned(),
        }
    }

    /// The same, with relative paths starting from a folder that a call names. Blocks.
    pub(crate) fn in_folder(&self, folder: Option<&str>) -> Result<Self, Failure> {
        let Some(folder) = folder.filter(|it| !it.is_empty()) else { return Ok(self.clone()) };
        let target = self.locate(folder)?;
        if !self.backend.is_dir(&target.path) {
            let kind = if self.backend.exists(&target.path) {
                io::ErrorKind::NotADirectory
            } else {
                io::ErrorKind::NotFound
            };
            return Err(self.failure(&target, &kind.into()));
        }
        Ok(Self {
            shell: Arc::new(ShellState { cwd: target.path, env: self.shell.env.clone() }),
            ..self.clone()
        })
    }

    /// The format that the project states for a file. Blocks.
    pub(crate) fn stated_format(&self, path: &Path) -> Option<Format> {
        Statements::new(self.top_of(path), |file| self.backend.load(file).ok()).format_of(path)
    }

    /// The root of the workspace that holds a path, if one does.
    pub(crate) fn top_of<'p>(&'p self, path: &'p Path) -> &'p Path {
        self.policy.layout.roots.iter().find(|root| path.starts_with(root)).map_or(path, PathBuf::as_path)
    }

    /// Why a path could not be used. If a name in it only looks like one that is there, this says how. Blocks.
    pub(crate) fn failure(&self, target: &Target, error: &io::Error) -> Failure {
        let look_alike = || {
            let missing = target.path.ancestors().take_while(|it| !self.backend.exists(it)).last()?;
            let (folder, written) = (missing.parent()?, missing.file_name()?.to_str()?);
            self.backend.list(folder).ok()?.into_iter().find_map(|name| {
                let name = name.trim_end_matches('/');
                let difference = look_alikes::difference(&format!("/{name}/"), &format!("/{written}/"))?;
                Some(format!(
                    "{} does not exist, but {} does. Its name {difference}.",
                    target.shown,
                    self.show(&folder.join(name))
                ))
            })
        };
        if error.kind() == io::ErrorKind::NotFound
            && self.top_of(&target.path) != target.path
            && let Some(message) = look_alike()
        {
            return Failure::new(ToolErrorCode::NotFound, message);
        }
        target.failure(error)
    }

    /// Text from the model, with the secrets of `file` back in the place of their masks. It fails on any mark of ours
    /// that stands for text which the model has not seen.
    pub(crate) fn unmask(&self, text: &str, file: &str) -> Result<String, Failure> {
        if let Some(mark) = crate::read::cut_marks(text).find(|mark| !file.contains(mark)) {
            return Err(Failure::invalid(format!(
                "Not done: `{mark}` is not part of the file. It marks a line that was too long to show, and the rest of that \
                 line would be lost. Use edit, with an `old` from the part that you were shown."
            )));
        }
        self.masker.unmask(text, file).map(Into::into).map_err(|mask| {
            let message = format!("Not done: {mask} is a mask for a secret that you can't see. It can only be kept, with edit or write, in the file that has it.");
            Failure::new(ToolErrorCode::InvalidArguments, message)
        })
    }
}
