//! What all sessions share. Each service owns its state, can be built alone, and knows of no session's log.

pub mod budgets;
pub mod feed;
mod file_secrets;
pub(crate) mod fold_cache;
pub(crate) mod foreign_changes;
mod holds;
pub(crate) mod locks;
pub mod models;
pub(crate) mod secrets;
mod shutdown;
pub(crate) mod slots;
mod team;
pub mod tool_host;
mod workspaces;

use std::sync::Arc;

use coderd_access::{Configs, Setup};
use coderd_config::Settings;
use coderd_protocol::{Env, Problem};

use self::budgets::Budgets;
use self::feed::SessionFeed;
use self::file_secrets::FileSecrets;
use self::fold_cache::FoldCache;
use self::holds::Holds;
use self::models::Models;
use self::secrets::SecretStore;
use self::shutdown::Shutdown;
use self::slots::Slots;
use self::team::Team;
use self::tool_host::ToolHost;
use self::workspaces::Workspaces;

/// The services of one daemon.
pub struct Services {
    pub setup: Arc<Setup>,
    pub configs: Configs,
    pub models: Arc<Models>,
    pub tools: ToolHost,
    pub workspaces: Workspaces,
    pub team: Team,
    pub feed: SessionFeed,
    pub shutdown: Shutdown,
    pub(crate) secrets: Arc<SecretStore>,
    pub(crate) file_secrets: Arc<FileSecrets>,
    pub(crate) slots: Slots,
    pub(crate) holds: Holds,
    pub(crate) budgets: Arc<Budgets>,
    pub(crate) folds: FoldCache,
}

impl Services {
    /// Nothing is started or opened until it is used.
    pub fn new(setup: Setup) -> Arc<Self> {
        let own = [setup.sandbox_dir.clone(), setup.places.worktrees_dir().to_owned()];
        coderd_exec::programs::set_up(setup.state_dir.join("writable-places"), own);
        let setup = Arc::new(setup);
        Arc::new(Self {
            configs: Configs::new(setup.clone()),
            models: Arc::new(Models::new(&setup)),
            tools: ToolHost::new(&setup),
            workspaces: Workspaces::new(&setup),
            team: Team::new(setup.state_dir.join("team")),
            feed: SessionFeed::default(),
            shutdown: Shutdown::default(),
            secrets: Arc::default(),
            file_secrets: Arc::default(),
            slots: Slots::new(coderd_config::Limits::default().concurrent_turns),
            holds: Holds::default(),
            budgets: Arc::default(),
            folds: FoldCache::new(&setup.supervisor),
            setup,
        })
    }
}

/// Reads the settings, and puts into effect those that hold for the whole daemon: the limit on concurrent turns, and the
/// team's database.
pub async fn apply_settings(services: &Services, client: &Env) -> Result<Settings, Problem> {
    let settings = services.configs.settings(client).await?;
    services.slots.resize(settings.limits.concurrent_turns);
    services.team.join(&settings).await?;
    Ok(settings)
}
