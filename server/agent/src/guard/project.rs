//! A project's own settings, hooks, MCP servers, skills and agents, which do nothing until their very bytes are trusted.

use std::path::{Path, PathBuf};

use coderd_config::mcp::{self, Definition};
use coderd_config::{Hook, Project, claude};
use coderd_library::{Cast, Folders, Shelf};
use coderd_protocol::{Env, Problem, ProblemKind, text};
use coderd_workspace::{hash, load, resolve};

use crate::{Agent, unblock};

#[derive(Clone)]
pub(crate) struct ProjectFile {
    pub(crate) path: PathBuf,
    pub(crate) hash: String,
    contents: Contents,
    /// What is broken in it.
    faults: Vec<Problem>,
}

#[derive(Clone)]
enum Contents {
    Settings(Box<Result<Project, Problem>>),
    Hooks(Vec<Hook>),
    Servers(Vec<Definition>),
    Skills(Shelf),
    Agents(Cast),
}

/// What a project's trusted files hold.
#[derive(Default)]
pub(super) struct Heeded {
    pub(super) settings: Option<Project>,
    pub(super) hooks: Vec<Hook>,
    pub(super) servers: Vec<Definition>,
    pub(super) skills: Vec<Shelf>,
    pub(super) agents: Vec<Cast>,
    /// What is being ignored.
    pub(super) warnings: Vec<Problem>,
    pub(super) faults: Vec<Problem>,
}

impl Agent {
    pub(crate) fn folders(&self, workspace: &str, env: &Env) -> impl FnOnce() -> Folders + use<> {
        let (root, own) = (PathBuf::from(workspace), self.setup.places.settings_file().with_file_name(""));
        let env = self.with_home(env);
        move || Folders::new(&root, &own, &env)
    }

    /// A client's environment, or the daemon's if that names no home.
    pub(crate) fn with_home(&self, env: &Env) -> Env {
        if claude::home(env).is_some() { env } else { &self.setup.service_env }.clone()
    }

    pub(crate) async fn project_files(&self, workspace: &str, env: &Env) -> Vec<ProjectFile> {
        let (folders, home) = (self.folders(workspace, env), claude::home(&self.with_home(env)));
        unblock(move || read(&folders(), home)).await
    }

    /// What trusts them all, as they are now.
    pub(crate) async fn project_hashes(&self, workspace: &str, env: &Env) -> Vec<String> {
        self.project_files(workspace, env).await.into_iter().map(|file| file.hash).collect()
    }
}

fn read(folders: &Folders, home: Option<PathBuf>) -> Vec<ProjectFile> {
    let file = |name: &str, parse: fn(&Path, &[u8], &mut Vec<Problem>) -> Contents| {
        let (path, mut faults) = (folders.root.join(name), Vec::new());
        let is_users = match path.parent().filter(|it| *it != folders.root) {
            Some(parent) => folders.project.iter().all(|it| it != parent),
            None => {
                path.exists()
                    && home
                        .iter()
                        .chain(&folders.user)
                        .any(|it| resolve(it).is_ok_and(|it| it == folders.root))
            }
        };
        let bytes = load(&resolve((!is_users).then_some(&path)?).ok()?).ok()?;
        Some(ProjectFile { contents: parse(&path, &bytes, &mut faults), hash: hash(&bytes), path, faults })
    };
    let is_off = |folder: &PathBuf| {
        let mut files = ["settings.json", "settings.local.json"]
            .into_iter()
            .filter_map(|name| load(&resolve(&folder.join(name)).ok()?).ok());
        folder.ends_with(".claude") && files.any(|bytes| claude::disables_hooks(&bytes))
    };
    let takes_hooks = !folders.user.iter().chain(&folders.project).any(is_off);
    let hooks = |name| {
        file(name, |path, bytes, faults| Contents::Hooks(claude::hooks(path, bytes, faults)))
            .filter(|_| takes_hooks)
    };
    let files = [
        file(Project::PATH, |path, bytes, _| Contents::Settings(Project::parse(path, bytes).into())),
        hooks(".claude/settings.json"),
        hooks(".claude/settings.local.json"),
        file(mcp::FILE, |path, bytes, faults| Contents::Servers(mcp::parse(path, bytes, None, faults))),
    ];
    let skills = Shelf::of_project(folders).into_iter().map(|mut shelf| {
        let (path, hash, faults) = (shelf.path.clone(), shelf.hash(), std::mem::take(&mut shelf.warnings));
        ProjectFile { path, hash, faults, contents: Contents::Skills(shelf) }
    });
    let agents = Cast::of_project(folders).into_iter().map(|mut cast| {
        let (path, hash, faults) = (cast.path.clone(), cast.hash(), std::mem::take(&mut cast.warnings));
        ProjectFile { path, hash, faults, contents: Contents::Agents(cast) }
    });
    files
        .into_iter()
        .flatten()
        .chain(skills)
        .chain(agents)
        .filter(|it| !(it.is_idle() && it.faults.is_empty()))
        .collect()
}

impl ProjectFile {
    /// Whether it holds nothing that could be used.
    pub(crate) fn is_idle(&self) -> bool {
        match &self.contents {
            Contents::Settings(_) => false,
            Contents::Hooks(hooks) => hooks.is_empty(),
            Contents::Servers(servers) => servers.is_empty(),
            Contents::Skills(shelf) => shelf.skills.is_empty(),
            Contents::Agents(cast) => cast.personas.is_empty(),
        }
    }

    /// What it would do, and what it asks for in vain.
    pub(crate) fn effects(&self) -> Result<(Vec<String>, Vec<String>), Problem> {
        let mut effects: Vec<_> = match &self.contents {
            Contents::Settings(project) => return (**project).clone().map(|it| (it.effects, it.ignored)),
            Contents::Hooks(hooks) => hooks.iter().map(Hook::effect).collect(),
            Contents::Servers(servers) => servers.iter().map(Definition::effect).collect(),
            Contents::Agents(cast) => cast.personas.iter().map(coderd_library::Persona::effect).collect(),
            Contents::Skills(shelf) => {
                let skills = shelf.skills.iter().map(|it| (&it.name, text::one_line(&it.description, 200)));
                skills.map(|(name, about)| format!("Offers the skill {name}: {about}")).collect()
            }
        };
        effects.extend(self.faults.iter().map(|fault| format!("Warning: {fault}")));
        Ok((effects, Vec::new()))
    }
}

impl Heeded {
    pub(super) fn of(
        files: &[ProjectFile],
        trusted: &[String],
        takes_claude_hooks: bool,
    ) -> Result<Self, Problem> {
        let ignoring = |what: String| ProblemKind::Settings.because(format!("ignoring {what}"));
        let (mut this, is_stale) =
            (Self::default(), trusted.iter().any(|hash| files.iter().all(|it| it.hash != *hash)));
        for file in files.iter().filter(|it| takes_claude_hooks || !matches!(it.contents, Contents::Hooks(_)))
        {
            let path = file.path.display();
            this.faults.extend_from_slice(&file.faults);
            match file.contents.clone() {
                _ if file.is_idle() => {}
                _ if !trusted.contains(&file.hash) => {
                    let why = if is_stale { "has changed since it was trusted" } else { "is not trusted" };
                    this.warnings.push(
                        ignoring(format!("{path}, which {why}"))
                            .advise("`coder trust` shows what it would do."),
                    );
                }
                Contents::Settings(project) => {
                    let project = this.settings.insert((*project)?);
                    let widening = Some(project.ignored.join(", ")).filter(|keys| !keys.is_empty());
                    this.warnings.extend(
                        widening.map(|keys| ignoring(format!("{keys} in {path}: a project can only narrow"))),
                    );
                    this.hooks.extend_from_slice(&project.settings.hooks);
                }
                Contents::Hooks(hooks) => this.hooks.extend(hooks),
                Contents::Servers(servers) => this.servers = servers,
                Contents::Skills(shelf) => this.skills.push(shelf),
                Contents::Agents(cast) => this.agents.push(cast),
            }
        }
        Ok(this)
    }
}
