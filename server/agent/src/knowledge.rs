//! A session's view of the index and of memory, with the embedder that its settings name.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use coderd_config::{Masker, Settings};
use coderd_knowledge::{Embedder, SessionKnowledge};
use coderd_protocol::event::ModelChoice;
use coderd_protocol::{Env, Problem};

use crate::Agent;
use crate::access::SessionConfig;

const MINI_LM: &str = "sentence-transformers/all-MiniLM-L6-v2";
const MAX_RETRIES: u32 = 2;
const MAX_RETRY_DELAY: Duration = Duration::from_secs(60);

/// It finds its model each time, and so costs nothing until it is used.
struct Named {
    name: String,
    agent: Arc<Agent>,
    settings: Arc<Settings>,
    client: Env,
    model: Option<ModelChoice>,
}

impl Agent {
    /// `model` is the session's, whose provider and address an embedder's name may leave out.
    pub(crate) fn session_knowledge(
        self: &Arc<Self>,
        config: &SessionConfig,
        client: &Env,
        model: Option<&ModelChoice>,
        masker: Arc<Masker>,
    ) -> SessionKnowledge {
        let embedder = config.settings.search.embeddings.clone().filter(|it| !it.is_empty()).map(|name| {
            let (agent, settings, client, model) =
                (self.clone(), config.settings.clone(), client.clone(), model.cloned());
            Arc::new(Named { name, agent, settings, client, model }) as Arc<dyn Embedder>
        });
        let (project, agent) =
            (config.project_root().to_owned(), config.active_agents.last().map(|it| it.name.clone()));
        SessionKnowledge {
            knowledge: self.knowledge.clone(),
            project,
            agent,
            policy: config.policy.clone(),
            masker,
            embedder,
            database: self.team.database(),
        }
    }
}

#[async_trait]
impl Embedder for Named {
    fn name(&self) -> &str {
        &self.name
    }

    async fn embed(&self, texts: Vec<String>) -> Result<Vec<Vec<f32>>, Problem> {
        let Self { name, agent, settings, client, model } = self;
        if let Some(name) = name.strip_prefix("local:").or((name == "local").then_some(MINI_LM)) {
            let folder = agent.local.fetch(name, &agent.http.clients, &settings.requests, client).await?;
            return agent.local.embed(folder, texts).await;
        }
        let models = agent.models(settings, client).await?;
        let main = model.clone().or_else(|| models.sources().choose(&[]).ok()).unwrap_or_default();
        let endpoint = models.beside(name, &main).await?;
        let mut attempt = 0;
        loop {
            attempt += 1;
            match agent.http.embed(&endpoint, &texts).await {
                Ok(vectors) => return Ok(vectors),
                Err(failure) => {
                    let delay = failure.retry_delay(attempt, false, &settings.requests, fastrand::f64());
                    tokio::time::sleep(
                        delay
                            .filter(|it| attempt <= MAX_RETRIES && *it <= MAX_RETRY_DELAY)
                            .ok_or(failure.problem)?,
                    )
                    .await;
                }
            }
        }
    }
}
