//! What guards a session: policy, built from the settings, the trusted project and a person's grants, and the
//! sandbox that enforces it. It is built again when any of those changes.

pub(crate) mod additions;
mod backends;
pub(crate) mod git;
mod launchers;
mod personas;
mod profile;
mod project;
mod report;
mod survey;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::SystemTime;

use coderd_config::{CheckSettings, Project, Rule, RuleKind, Settings};
use coderd_library::{Cast, Library, Persona};
use coderd_policy::{HOME_CREDENTIALS, Layer, Layout, Policy};
use coderd_protocol::event::{Check, Decider, Mode, PermissionSet, SandboxKind, Worktree};
use coderd_protocol::{Env, Problem, ProblemKind, SessionSummary};
use coderd_store::Consent;
use coderd_workspace::resolve;
use parking_lot::Mutex;
use tokio::sync::OnceCell;

use self::additions::Additions;
pub(crate) use self::backends::Held;
use self::project::Heeded;
pub(crate) use self::project::ProjectFile;
use self::survey::Survey;
use crate::session::Session;
use crate::writer::Writer;
use crate::{Agent, unblock};

/// These hold settings that builds need, and count as credentials only if they look to hold one.
const MIXED_FILES: &[&str] = &[".npmrc", ".m2/settings.xml", ".gradle/gradle.properties"];

/// Whom a guard is for.
#[derive(Clone, PartialEq)]
pub(crate) struct Charge {
    /// The workspace, then any added folders.
    pub(crate) roots: Vec<String>,
    pub(crate) permissions: Option<PermissionSet>,
    pub(crate) sandbox: Option<SandboxKind>,
    pub(crate) worktree: Option<Worktree>,
    /// The agents of the sessions above it, and then its own.
    pub(crate) agents: Vec<String>,
    /// The hashes of project files that are trusted for now alone.
    pub(crate) trusted: Vec<String>,
    /// Holds its temporary files.
    pub(crate) folder: PathBuf,
}

impl Charge {
    pub(crate) fn of(session: &SessionSummary, folder: PathBuf) -> Self {
        let roots = [&session.workspace].into_iter().chain(&session.add_dirs).cloned().collect();
        Self {
            roots,
            permissions: session.permissions,
            sandbox: session.sandbox,
            worktree: session.worktree.clone(),
            agents: agents_over(session),
            trusted: Vec::new(),
            folder,
        }
    }
}

/// The agents of the sessions above a session, and then its own.
pub(crate) fn agents_over(session: &SessionSummary) -> Vec<String> {
    session.parent.iter().flat_map(|it| &it.agents).chain(&session.agent).cloned().collect()
}

pub(crate) struct Guard {
    charge: Charge,
    /// What it was built from: the count of changes to consents, and the settings file's time and size.
    version: (u64, Option<(SystemTime, u64)>),
    /// The user's, narrowed by the project's.
    pub(crate) settings: Arc<Settings>,
    pub(crate) policy: Arc<Policy>,
    project: Vec<ProjectFile>,
    /// The project's settings, if they are trusted.
    pub(crate) heeded: Option<Project>,
    pub(crate) additions: Additions,
    pub(crate) library: Arc<Library>,
    pub(crate) cast: Cast,
    /// The agents whose limits hold.
    pub(crate) acting: Vec<Persona>,
    /// What is being ignored, for the user.
    pub(crate) warnings: Vec<Problem>,
    /// The secret values in the workspace's own `.env` files.
    pub(crate) secrets: Vec<String>,
    /// The files that those link to, which hold credentials whatever they are called.
    pub(crate) linked_credentials: Vec<PathBuf>,
    /// Holds the project's caches.
    caches: PathBuf,
    /// Where `bwrap` is looked for.
    path: String,
    choice: OnceCell<backends::Choice>,
    survey: Mutex<Option<Survey>>,
}

impl Agent {
    async fn guard_version(&self) -> (u64, Option<(SystemTime, u64)>) {
        let (changes, path) =
            (self.consent_changes.load(Ordering::Acquire), self.setup.places.settings_file());
        (
            changes,
            unblock(move || path.metadata().ok().and_then(|it| Some((it.modified().ok()?, it.len())))).await,
        )
    }

    /// `env` is the client's. `earlier` is the project's files as they were when the turn began.
    pub(crate) async fn guard(
        &self,
        charge: Charge,
        env: &Env,
        earlier: Vec<ProjectFile>,
    ) -> Result<Guard, Problem> {
        let (version, mut settings) = (self.guard_version().await, self.settings(env).await?);
        let (setup, workspace) = (&self.setup, &charge.roots[0]);
        let origin = charge.worktree.as_ref().map_or(workspace, |it| &it.project);
        let trusted = [setup.store.consents(origin, Consent::Trust).await?, charge.trusted.clone()].concat();
        let grants = setup.store.consents(origin, Consent::Grant).await?;
        // A turn can't shed the project's rules by changing the file that they came from.
        let mut project: Vec<_> = earlier.into_iter().filter(|file| trusted.contains(&file.hash)).collect();
        for file in self.project_files(origin, env).await {
            project.extend(project.iter().all(|kept| kept.path != file.path).then_some(file));
        }
        let mut heeded = Heeded::of(&project, &trusted, settings.claude.hooks)?;
        let (own, mut warnings) = (heeded.settings.take(), std::mem::take(&mut heeded.warnings));
        settings.permissions.set = charge.permissions.unwrap_or(settings.permissions.set);
        settings.sandbox.kind = charge.sandbox.unwrap_or(settings.sandbox.kind);
        let mut layers = vec![Layer::of(Decider::UserRule, &settings)];
        if let Some(own) = &own {
            own.narrow(&mut settings);
            layers.push(Layer::of(Decider::ProjectRule, &own.settings));
        }
        let (folders, trusted) = (self.folders(origin, env), std::mem::take(&mut heeded.agents));
        let cast = unblock(move || Cast::all(trusted, &folders())).await;
        let acting = personas::put_on(&charge.agents, &cast, &mut settings, &mut layers)?;
        let strangers =
            settings.guardrails.iter().flat_map(|it| &it.agents).filter(|it| cast.find(it).is_none());
        warnings.extend(strangers.map(|name| {
            ProblemKind::Settings
                .because(format!(
                    "a guardrail is for the agent `{name}`, and there is none of that name here"
                ))
                .advise("`coder agents list` shows them.")
        }));

        let homes = [env, &setup.service_env]
            .map(|env| env.get("HOME").or(env.get("USERPROFILE")).map(PathBuf::from));
        let key_files = settings.providers.values().filter_map(|provider| provider.key_file.as_ref());
        let key_files = key_files.map(|path| {
            path.strip_prefix("~")
                .ok()
                .zip(homes[0].as_ref())
                .map_or(path.clone(), |(rest, home)| home.join(rest))
        });
        let layout = Layout {
            roots: charge.roots.iter().map(PathBuf::from).collect(),
            temp: charge.folder.join("tmp"),
            own: [
                setup.state_dir.clone(),
                setup.sandbox_dir.clone(),
                setup.undo_dir.clone(),
                setup.places.settings_file(),
            ]
            .into_iter()
            .chain(key_files)
            .chain([setup.places.settings_file().with_file_name(coderd_config::mcp::FILE)])
            .collect(),
            ..Layout::default()
        };
        let policy = Policy {
            layout,
            layers,
            allow: settings.permissions.allow.clone(),
            allow_write: settings.sandbox.allow_write.clone(),
            allow_read: settings.sandbox.allow_read.clone(),
            grants: grants.iter().filter_map(|grant| grant.parse().ok()).collect(),
        };
        let (settings, folders, env) =
            (Arc::new(settings), self.folders(workspace, env), self.with_home(env));
        let (chosen, file, root) = (settings.clone(), setup.places.settings_file(), origin.clone());
        let ((secrets, linked_credentials), policy, mut additions, library) = unblock(move || {
            let (secrets, policy) =
                (survey::dotenv_secrets(root.as_ref()), Arc::new(grounded(policy, homes)));
            let additions = Additions::gather(&chosen, &file, &env, &root, &heeded);
            let library = Arc::new(Library::load(folders(), heeded.skills, &policy, &chosen.skills));
            (secrets, policy, additions, library)
        })
        .await;
        for persona in &acting {
            let missing =
                persona.skills.iter().filter(|name| library.skills.iter().all(|it| it.name != **name));
            warnings.extend(missing.map(|name| {
                ProblemKind::Settings
                    .because(format!(
                        "the agent {} lists the skill `{name}`, and there is none of that name here",
                        persona.name
                    ))
                    .advise("`coder skills list` shows them.")
            }));
        }
        let is_had = |name: &String| {
            acting.iter().all(|it| it.servers.as_ref().is_none_or(|only| only.contains(name)))
        };
        additions.servers.retain(|server| is_had(&server.definition.name));
        let caches = crate::upkeep::caches_of(&setup.sandbox_dir, origin);
        let (path, (choice, survey)) =
            (setup.service_env.get("PATH").unwrap_or_default().to_owned(), Default::default());
        Ok(Guard {
            charge,
            version,
            settings,
            policy,
            project,
            heeded: own,
            additions,
            library,
            cast,
            acting,
            warnings,
            secrets,
            linked_credentials,
            caches,
            path,
            choice,
            survey,
        })
    }
}

impl Guard {
    /// What is broken in the files of hooks, servers, skills, agents, commands and rules. A session is told once.
    pub(crate) fn faults(&self) -> impl Iterator<Item = &Problem> {
        self.additions.faults.iter().chain(&self.library.warnings).chain(&self.cast.warnings)
    }

    /// Those, and what is being ignored.
    pub(crate) fn all_warnings(&self) -> Vec<Problem> {
        self.warnings.iter().chain(self.faults()).cloned().collect()
    }

    /// The workspace, or for a worktree the one that it was made from.
    pub(crate) fn project_root(&self) -> &str {
        self.charge.worktree.as_ref().map_or(&self.charge.roots[0], |it| &it.project)
    }

    /// Whether a session in this mode may change its workspace.
    pub(crate) fn may_write(&self, mode: Mode) -> bool {
        mode != Mode::Plan && self.policy.set() == PermissionSet::Workspace
    }

    /// The checks in the settings.
    pub(crate) fn checks(&self) -> Vec<Check> {
        let check = |it: &CheckSettings| {
            Check::new(&it.command)
                .paths(it.paths.clone())
                .timeout_secs(it.timeout)
                .cwd(self.charge.roots[0].clone())
        };
        self.settings.verify.checks.iter().map(check).collect()
    }
}

impl Session {
    /// The guard as things stand. Settings that are broken for the moment leave the last one in place.
    pub(crate) async fn guard(&self, writer: &mut Writer<'_>) -> Result<Arc<Guard>, Problem> {
        let state = &writer.ledger.state;
        let trusted = state
            .running
            .as_ref()
            .map(|turn| &turn.request.trusted)
            .or(writer.guard.as_ref().map(|guard| &guard.charge.trusted));
        let charge = Charge {
            trusted: trusted.cloned().unwrap_or_default(),
            ..Charge::of(&state.summary, self.sandbox_folder())
        };
        let (last, version) = (writer.guard.clone(), self.agent.guard_version().await);
        if let Some(guard) = last.clone().filter(|guard| guard.charge == charge && guard.version == version) {
            return Ok(guard);
        }
        let earlier = last.as_ref().map(|guard| guard.project.clone()).unwrap_or_default();
        match self.agent.guard(charge, &self.environment().await.client, earlier).await {
            Ok(guard) => Ok(writer.guard.insert(Arc::new(guard)).clone()),
            Err(problem) => last.ok_or(problem),
        }
    }
}

/// Adds what only the file system can say: where the credentials are, and where each path really leads. Blocks.
fn grounded(mut policy: Policy, homes: [Option<PathBuf>; 2]) -> Policy {
    let real = |path: &Path| resolve(path).unwrap_or_else(|_| path.to_owned());
    let mut homes: Vec<_> =
        homes.into_iter().flatten().filter(|home| home.is_absolute()).map(|home| real(&home)).collect();
    homes.dedup();
    let is_secret = |name: &str, path: &Path| {
        let text = || String::from_utf8_lossy(&std::fs::read(path).unwrap_or_default()).to_lowercase();
        !MIXED_FILES.contains(&name)
            || ["auth", "password", "token", "secret"].iter().any(|word| text().contains(word))
    };
    let credentials =
        homes.iter().flat_map(|home| HOME_CREDENTIALS.iter().map(move |name| (*name, home.join(name))));
    policy.layout.credentials =
        credentials.filter(|(name, path)| is_secret(name, path)).map(|(_, path)| path).collect();
    policy.layout.home = homes.first().cloned().unwrap_or_else(|| "/nonexistent".into());
    policy.layout.own = policy.layout.own.iter().map(|path| real(path)).collect();

    let layout = policy.layout.clone();
    let twin = |rule: &Rule, follows_inside: bool| {
        let (fixed, rest) = profile::split_pattern(&layout.anchor(&rule.pattern));
        let is_path = matches!(
            rule.kind,
            RuleKind::Read | RuleKind::Write | RuleKind::Credential | RuleKind::Irreversible
        );
        // A link in the workspace may be a command's doing, so what allows is never widened by one.
        let may_follow = follows_inside || layout.roots.iter().all(|root| !fixed.starts_with(root));
        let resolved =
            Some(&fixed).filter(|_| is_path && may_follow).map(|it| real(it)).filter(|it| *it != fixed)?;
        Rule::new(rule.kind, &(glob::Pattern::escape(resolved.to_str()?) + &rest)).ok()
    };
    let Policy { layers, allow, allow_write, allow_read, grants, .. } = &mut policy;
    let restricting =
        layers.iter_mut().flat_map(|layer| [&mut layer.deny, &mut layer.ask]).map(|rules| (rules, true));
    for (rules, follows_inside) in
        restricting.chain([allow, allow_write, allow_read, grants].map(|rules| (rules, false)))
    {
        rules.extend(rules.iter().filter_map(|rule| twin(rule, follows_inside)).collect::<Vec<_>>());
    }
    let hidden = layout.credentials.iter().filter(|path| policy.hides(path, true));
    let linked: Vec<_> = hidden
        .filter_map(|path| path.canonicalize().ok().filter(|real| real != path && !real.starts_with("/dev")))
        .collect();
    policy.layout.credentials.extend(linked);
    policy
}
