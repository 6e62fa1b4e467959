//! The daemon, as the page uses it.

use std::sync::Arc;

use coderd_agent::keeping;
use coderd_agent::services::Services;
use coderd_agent::session::Sessions;
use coderd_agent::validation::invalid;
use coderd_backlog::Backlogs;
use coderd_history::Scrutiny;
use coderd_protocol::api::{Request, server};
use coderd_protocol::event::ModelChoice;
use coderd_protocol::{Env, Problem, SessionId, SessionSummary};
use coderd_store::Filter;
use jsonrpsee::Methods;

/// What all of a gateway's pages share.
pub struct Daemon {
    pub(crate) services: Arc<Services>,
    pub(crate) sessions: Arc<Sessions>,
    pub(crate) backlogs: Arc<Backlogs>,
    methods: Arc<Methods>,
}

/// What new work in a project takes from the work before it, since a browser has no shell of its own.
#[derive(Default)]
pub(crate) struct Precedent {
    pub(crate) env: Env,
    pub(crate) model: Option<ModelChoice>,
    /// The variables with models' keys that it had, and that a restart has lost.
    pub(crate) lost_keys: Vec<String>,
}

impl Daemon {
    /// `methods` are the daemon's own.
    pub fn new(sessions: Arc<Sessions>, backlogs: Arc<Backlogs>, methods: Arc<Methods>) -> Self {
        Self { services: sessions.services.clone(), sessions, backlogs, methods }
    }

    pub(crate) async fn call<R: Request>(&self, request: R) -> Result<R::Response, Problem> {
        server::call(&self.methods, request).await
    }

    pub(crate) async fn summary(&self, id: &SessionId) -> Result<Option<SessionSummary>, Problem> {
        Ok(self.sessions.store_of(id).sessions().summary(id).await?)
    }

    /// Names the state of a session's files, whoever has changed them. It is empty where that can't be known.
    pub(crate) async fn tree(&self, id: &SessionId, scrutiny: Scrutiny) -> Result<String, Problem> {
        Ok(keeping::tree(&*self.sessions.load(id).await?, scrutiny).await.ok().flatten().unwrap_or_default())
    }

    /// A project's folder's name or, if another project has the same, its whole path.
    pub(crate) async fn name_of<'p>(&self, project: &'p str) -> Result<&'p str, Problem> {
        Ok(crate::screens::home::name_of(project, &self.projects().await?))
    }

    /// The projects that have sessions or a backlog, the most recently active first.
    pub(crate) async fn projects(&self) -> Result<Vec<String>, Problem> {
        let mut projects = self.services.setup.store.sessions().projects().await?;
        for project in self.backlogs.projects().await? {
            if !projects.contains(&project) {
                projects.push(project);
            }
        }
        Ok(projects)
    }

    /// An address from anywhere may name any folder.
    pub(crate) async fn check_known(&self, project: &str) -> Result<(), Problem> {
        if self.projects().await?.iter().any(|it| it == project) {
            return Ok(());
        }
        Err(invalid("that is not a known project").advise("Run coder once in its folder."))
    }

    /// The variables with models' keys that a session had, and that a restart has lost.
    pub(crate) async fn lost_keys(&self, id: &SessionId) -> Result<Vec<String>, Problem> {
        let missing = self.sessions.get(id).await?.environment.get().await.missing;
        Ok(missing.into_iter().filter(|name| coderd_models::key_variables().any(|key| key == name)).collect())
    }

    pub(crate) async fn precedent(&self, project: &str) -> Result<Precedent, Problem> {
        let filter =
            Filter { workspace: Some(project.to_owned()), top_level: true, limit: 1, ..Filter::default() };
        let mut precedent = Precedent::default();
        if let Some(latest) = self.services.setup.store.sessions().list(filter).await?.pop() {
            precedent.env = self.sessions.get(&latest.session_id).await?.environment.get().await.client;
            precedent.lost_keys = self.lost_keys(&latest.session_id).await?;
            precedent.model = latest.model;
        }
        // A backlog's run also has the forge's token, which its sessions lack.
        let of_run = self.backlogs.env_of(project);
        precedent.env = of_run.iter().chain(precedent.env.iter()).collect();
        precedent.lost_keys.retain(|name| precedent.env.get(name).is_none());
        if precedent.env.is_empty() {
            precedent.env = self.services.setup.service_env.clone();
        }
        Ok(precedent)
    }
}
