//! Building a session's configuration from the settings, the project's files, a person's consents, and what the session remembers.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use coderd_config::claude::{self, Restrictions, SETTINGS_FILES};
use coderd_config::mcp::Reach;
use coderd_config::{Rule, Settings};
use coderd_library::{AgentSet, Library, Plugins};
use coderd_policy::{Layer, Layout, Policy};
use coderd_protocol::api::Origin;
use coderd_protocol::event::Decider;
use coderd_protocol::{Env, Problem, ProblemKind};
use coderd_store::Consent;

use crate::baseline::Baseline;
use crate::config::{ConfigInputs, SessionConfig, Version};
use crate::configs::Configs;
use crate::extensions::{self, Extensions};
use crate::fixtures::Fixtures;
use crate::project::{ProjectFile, TrustedProject};
use crate::safeguards::{InForce, Safeguard};
use crate::surroundings::Surroundings;
use crate::withheld::Withheld;
use crate::{dependencies, personas, project, subfolders, variables};

use coderd_store::storage_problem;
use coderd_tools::unblock;

/// What a session brings to its next configuration.
#[derive(Default)]
pub struct Earlier {
    /// The project's files as they were when the turn began.
    files: Vec<ProjectFile>,
    /// The user's settings as they were last read, which serve while their file is broken.
    settings: Option<Settings>,
    /// The file that holds what it remembers.
    baseline: Option<PathBuf>,
}

impl Earlier {
    /// For a session's first configuration. `baseline` is the file that holds what the session remembers.
    pub fn first(baseline: PathBuf) -> Self {
        Self { baseline: Some(baseline), ..Self::default() }
    }

    pub fn after(last: &SessionConfig) -> Self {
        Self {
            files: last.project.clone(),
            settings: Some(last.users_settings.clone()),
            baseline: last.baseline.clone(),
        }
    }
}

/// `env` is the client's.
pub async fn build_config(
    configs: &Configs,
    inputs: ConfigInputs,
    env: &Env,
    earlier: Earlier,
) -> Result<SessionConfig, Problem> {
    let setup = &configs.setup;
    let origin = inputs.project().to_owned();
    let env_with_home = setup.with_home(env);
    let users_claude: Vec<_> = claude::folder(&env_with_home)
        .iter()
        .flat_map(|it| SETTINGS_FILES.map(|name| it.join(name)))
        .collect();
    let projects_claude = SETTINGS_FILES.map(|name| Path::new(&origin).join(".claude").join(name));
    let nested_folders: Vec<_> = inputs
        .start
        .ancestors()
        .filter(|it| it.parent().is_some())
        .map(|it| Path::new(&inputs.roots[0]).join(it))
        .collect();
    let nested_claude: Vec<_> = nested_folders
        .iter()
        .flat_map(|it| SETTINGS_FILES.map(|name| it.join(".claude").join(name)))
        .collect();
    let withheld_folder = setup.state_dir.join("withheld");
    let own_sources = [setup.places.settings_file(), crate::withheld::list_in(&withheld_folder)];
    let sources = [&own_sources[..], &users_claude[..], &projects_claude, &nested_claude].concat();
    let mut version = Version::now(configs, sources).await;
    let users_settings = configs.settings(env).await.or_else(|problem| earlier.settings.ok_or(problem))?;
    let mut settings = users_settings.clone();

    let stored_trust = setup.store.consents().list(&origin, Consent::Trust).await?;
    let trusted = [subfolders::marks_for(&stored_trust, &inputs.start), inputs.trusted.clone()].concat();
    // A turn can't shed the project's files by changing them. Claude Code's have safeguards of their own.
    let mut project = earlier.files;
    project.retain(|file| {
        trusted.contains(&file.hash) && !SETTINGS_FILES.iter().any(|name| file.path.ends_with(name))
    });
    for file in project::files(setup, &origin, &inputs.start, env).await {
        if project.iter().all(|kept| kept.path != file.path) {
            project.push(file);
        }
    }
    let mut trusted_project = TrustedProject::of(&project, &trusted, settings.claude.hooks)?;
    let mut warnings = std::mem::take(&mut trusted_project.warnings);
    let stored = setup.store.consents().list(&origin, Consent::Safeguard).await?;
    let (surroundings, baseline) =
        look_around(configs, &inputs, env, earlier.baseline.clone(), &trusted_project.safeguards).await?;
    let is_held = |it: &Safeguard| {
        baseline.safeguards.contains(&it.stored()) && !trusted_project.safeguards.contains(it)
    };
    let held: Vec<_> = stored.iter().filter_map(|it| Safeguard::read(it)).filter(is_held).collect();
    if !held.is_empty() {
        let message = "the project's files have lost a denial or a guard, which still holds in this session";
        warnings.push(
            ProblemKind::Settings.because(message).advise("`coder trust` shows it, and accepts its removal."),
        );
    }
    version.files.extend(Version::now(configs, surroundings.secret_sources()).await.files);
    let mut in_force = InForce::of(&trusted_project.safeguards, &held);
    let files = nested_claude.clone();
    let nested = unblock(move || read_nested_claude(&files)).await;
    in_force.restrictions.deny.extend(nested.deny);
    in_force.restrictions.ask.extend(nested.ask);
    trusted_project.hold_hooks(in_force.hooks);

    settings.permissions.set = inputs.permissions.unwrap_or(settings.permissions.set);
    settings.sandbox.kind = inputs.sandbox.unwrap_or(settings.sandbox.kind);
    let mut layers = vec![Layer::of(Decider::UserRule, &settings)];
    let own = trusted_project.settings.take();
    if let Some(own) = &own {
        own.narrow(&mut settings);
    }
    for project in own.iter().chain(&in_force.settings) {
        settings.sandbox.deny_env.extend_from_slice(&project.settings.sandbox.deny_env);
        layers.push(Layer::of(Decider::ProjectRule, &project.settings));
    }
    settings.sandbox.deny_env.dedup();
    let folders = setup.folders(&origin, &inputs.start, env);
    let agents = std::mem::take(&mut trusted_project.agents);
    let plugin_folder = claude::folder(&env_with_home).filter(|_| settings.claude.plugins);
    let read_users = move || {
        let mut folders = folders();
        folders.plugins =
            plugin_folder.map(|folder| Plugins::find(&folder, &folders.root)).unwrap_or_default();
        (AgentSet::all(agents, &folders), folders.plugins, read_users_claude(&users_claude))
    };
    let (agent_set, plugins, (users_rules, disabled)) = unblock(read_users).await;
    trusted_project.disabled_servers.extend(disabled);
    for (by, restrictions) in
        [(Decider::UserRule, users_rules), (Decider::ProjectRule, in_force.restrictions)]
    {
        if restrictions != Restrictions::default() {
            layers.push(Layer::of_claude_code(by, restrictions));
        }
    }
    let active_agents = personas::apply_agents(&inputs.agents, &agent_set, &mut settings, &mut layers)?;

    let mut policy = base_policy(configs, &inputs, &settings, layers, env).await?;
    let fixtures =
        Fixtures { repository: surroundings.repository.clone(), record: setup.fixtures_of(&origin) };
    if let Some(names) = baseline.fixtures.as_ref().filter(|names| !names.is_empty()) {
        let paths: Vec<_> = names.iter().map(|name| policy.layout.roots[0].join(name)).collect();
        version.files.extend(Version::now(configs, paths.clone()).await.files);
        let fixtures = fixtures.clone();
        policy.layout.fixtures = unblock(move || fixtures.still_open(&paths)).await;
    }
    let settings = Arc::new(settings);
    let mut safeguards = std::mem::take(&mut trusted_project.safeguards);
    let untrusted = std::mem::take(&mut trusted_project.untrusted);
    let folders = setup.folders(&inputs.roots[0], &inputs.start, env);
    let chosen = settings.clone();
    let file = setup.places.settings_file();
    let root = origin.clone();
    let worktree = inputs.worktree.clone();
    let withheld = Withheld { folder: withheld_folder, roots: policy.layout.roots.clone() };
    let repository = surroundings.repository.clone();
    let is_committed =
        move |path: &Path| coderd_workspace::load(path).is_ok_and(|it| repository.has_committed(path, &it));
    let sought = withheld.clone();
    let withheld_places = unblock(move || sought.find(is_committed)).await;
    let secret_files = withheld_places.hidden.clone();
    version
        .files
        .extend(Version::now(configs, [&secret_files[..], &withheld_places.gone].concat()).await.files);
    let gather = move || {
        surroundings.resolve_policy_paths(&mut policy);
        policy.layout.secret_files.extend(secret_files);
        if let Some(worktree) = &worktree {
            crate::worktree::stand_for_project(&mut policy.layout, worktree);
        }
        policy.layout.hook_folders.extend(nested_claude.into_iter().filter(|file| file.exists()));
        let extensions =
            Extensions::gather(&chosen, &file, &env_with_home, &root, &trusted_project, &plugins);
        let mut folders = folders();
        folders.plugins = plugins;
        folders.checkout = root.into();
        let library = Library::load(folders, trusted_project.skills, &policy, &chosen.skills);
        (surroundings, Arc::new(policy), extensions, Arc::new(library))
    };
    let (surroundings, policy, mut extensions, library) = unblock(gather).await;
    let is_had = |name: &String| {
        active_agents.iter().all(|it| it.servers.as_ref().is_none_or(|only| only.contains(name)))
    };
    extensions.servers.retain(|server| is_had(&server.definition.name));
    for agent in &active_agents {
        extensions.hooks.extend(agent.hooks.iter().map(|hook| (agent.origin, hook.clone())));
    }
    warnings.extend(hold_users_servers(&mut extensions, &stored, &mut safeguards));
    warnings.extend(personas::missing(&settings, &agent_set, &active_agents, &library));
    let new: Vec<_> = safeguards.iter().map(Safeguard::stored).filter(|it| !stored.contains(it)).collect();
    if earlier.baseline.is_some() && !new.is_empty() {
        setup.store.consents().change(&origin, Consent::Safeguard, Vec::new(), new).await?;
    }
    Ok(SessionConfig {
        inputs,
        version,
        users_settings,
        settings,
        policy,
        project,
        trusted_project: own,
        extensions,
        library,
        agent_set,
        active_agents,
        warnings,
        untrusted,
        secrets: surroundings.secrets(),
        variable_files: Arc::new(surroundings.quick_scan.variables.clone()),
        surroundings,
        baseline: earlier.baseline,
        withheld,
        withheld_places,
        halts: configs.halts.clone(),
        fixtures,
        knows_fixtures: baseline.fixtures.is_some().into(),
        path: setup.service_env.get("PATH").unwrap_or_default().to_owned(),
    })
}

/// Looks at the home and the workspace, and has the session remember what it must of them.
async fn look_around(
    configs: &Configs,
    inputs: &ConfigInputs,
    env: &Env,
    baseline: Option<PathBuf>,
    safeguards: &[Safeguard],
) -> Result<(Surroundings, Baseline), Problem> {
    let roots: Vec<_> = inputs.roots.iter().map(PathBuf::from).collect();
    let project = PathBuf::from(inputs.project());
    let homes = [env, &configs.setup.service_env].map(claude::home);
    let caches = configs.setup.caches_of(inputs.project());
    let env = variables::for_commands(env);
    let safeguards: Vec<_> = safeguards.iter().map(Safeguard::stored).collect();
    let look = move || {
        let mut surroundings = Surroundings::of(&roots, &project, homes, caches, env);
        let baseline = Baseline::update(baseline.as_deref(), |baseline| {
            let named = || {
                let manifests = &surroundings.quick_scan.manifests;
                let mut named = dependencies::named_by(manifests, &roots[0], surroundings.home());
                if surroundings.git.names_rule_files {
                    named.extend(surroundings.repository.rule_files_outside());
                }
                named
            };
            baseline.dependencies.get_or_insert_with(named);
            baseline.safeguards.extend(safeguards);
        })?;
        surroundings.dependencies = baseline.dependencies.clone().unwrap_or_default();
        Ok((surroundings, baseline))
    };
    unblock(look).await.map_err(|error| storage_problem("note what guards the session", &error))
}

/// Policy, as far as the settings and the store can say.
async fn base_policy(
    configs: &Configs,
    inputs: &ConfigInputs,
    settings: &Settings,
    layers: Vec<Layer>,
    env: &Env,
) -> Result<Policy, Problem> {
    let setup = &configs.setup;
    let settings_file = setup.places.settings_file();
    let mut own = vec![
        setup.state_dir.clone(),
        setup.sandbox_dir.clone(),
        setup.undo_dir.clone(),
        settings_file.clone(),
    ];
    if setup.places.all_state_dir() != setup.places.state_dir() {
        own.extend(setup.state_dir.ancestors().nth(2).map(Path::to_owned));
    }
    for path in settings.providers.values().filter_map(|provider| provider.key_file.as_ref()) {
        let in_home = path.strip_prefix("~").ok().zip(claude::home(env));
        own.push(in_home.map_or(path.clone(), |(rest, home)| home.join(rest)));
    }
    own.push(settings_file.with_file_name(coderd_config::mcp::FILE));
    let roots = inputs.roots.iter().map(PathBuf::from).collect();
    let grants = setup.store.consents().list(inputs.project(), Consent::Grant).await?;
    Ok(Policy {
        layout: Layout {
            roots,
            temp: inputs.folder.join("tmp"),
            own,
            provider_variables: coderd_models::provider_variables(settings),
            ..Layout::default()
        },
        layers,
        allow: settings.permissions.allow.clone(),
        asks_for_every_change: settings.mcp.ask_for_every_change,
        allow_write: settings.sandbox.allow_write.clone(),
        allow_read: settings.sandbox.allow_read.clone(),
        grants: grants.iter().filter_map(|grant| grant.parse::<Rule>().ok()).collect(),
    })
}

/// The rules in the user's own Claude Code settings, and the servers that those turn off. Blocks.
fn read_users_claude(files: &[PathBuf]) -> (Restrictions, Vec<String>) {
    let mut all = Restrictions::default();
    let mut disabled = Vec::new();
    for file in files {
        let bytes = extensions::read(file, &mut Vec::new());
        let Restrictions { deny, ask } = Restrictions::of(
            file,
            &bytes,
            &file.with_file_name("").components().collect::<PathBuf>(),
            &coderd_tools::claude_names(),
        );
        all.deny.extend(deny);
        all.ask.extend(ask);
        disabled.extend(claude::disabled_servers(&bytes));
    }
    (all, disabled)
}

/// The rules in the Claude Code settings of subfolders, whose paths start in those. Blocks.
fn read_nested_claude(files: &[PathBuf]) -> Restrictions {
    let mut all = Restrictions::default();
    for file in files {
        let Some(folder) = file.ancestors().nth(2) else { continue };
        let Restrictions { deny, ask } = Restrictions::of(
            file,
            &extensions::read(file, &mut Vec::new()),
            folder,
            &coderd_tools::claude_names(),
        )
        .within(folder);
        all.deny.extend(deny);
        all.ask.extend(ask);
    }
    all
}

/// Leaves out each of the user's own servers whose files in the workspace are not as they were first seen, and gives a
/// warning for it. The others become safeguards.
fn hold_users_servers(
    extensions: &mut Extensions,
    stored: &[String],
    safeguards: &mut Vec<Safeguard>,
) -> Vec<Problem> {
    let stored: Vec<_> = stored.iter().filter_map(|it| Safeguard::read(it)).collect();
    let mut warnings = Vec::new();
    extensions.servers.retain(|server| {
        let (Reach::Local { words, cwd, .. }, Origin::User) = (&server.definition.reach, server.origin)
        else {
            return true;
        };
        let now =
            Safeguard::Server { command: words.clone(), cwd: cwd.clone(), scripts: server.scripts.clone() };
        let is_stale = |it: &Safeguard| {
            matches!(it, Safeguard::Server { command, cwd: folder, .. } if command == words && folder == cwd)
                && *it != now
        };
        if stored.iter().any(is_stale) {
            let message = format!(
                "the MCP server {} is left out, since the files that it runs have changed",
                server.definition.name
            );
            warnings.push(ProblemKind::Settings.because(message).advise("`coder trust` accepts them."));
            return false;
        }
        safeguards.push(now);
        true
    });
    warnings
}
