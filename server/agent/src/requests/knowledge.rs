//! The search index, memory, and what is left on checklists.

use std::path::Path;
use std::sync::Arc;

use coderd_config::Masker;
use coderd_knowledge::{Draft, Query, SessionKnowledge};
use coderd_protocol::api::*;
use coderd_protocol::event::{Fact, MemoryScope};
use coderd_protocol::{Problem, ProblemKind, text};
use coderd_store::Consent;

use super::preview::SessionPreview;
use super::{Command, at_most, invalid, known, locate};
use crate::access::SessionConfig;
use crate::{Agent, unblock};

const MAX_DOCUMENTS: usize = 200;

impl Agent {
    async fn desk_for(
        self: &Arc<Self>,
        setting: Setting,
    ) -> Result<(SessionKnowledge, Arc<SessionConfig>), Problem> {
        let SessionPreview { config, client, model, .. } = self.preview(setting).await?;
        let masker = Masker::new(self.secrets(&client).chain(config.secrets.iter().cloned()));
        Ok((self.session_knowledge(&config, &client, model.as_ref(), Arc::new(masker)), config))
    }

    /// `index/update`
    pub async fn update_index(
        self: &Arc<Self>,
        request: UpdateIndex,
        _: Option<&Command>,
    ) -> Result<Done, Problem> {
        at_most("remove", request.remove.len(), MAX_DOCUMENTS)?;
        let ((session_knowledge, _), UpdateIndex { add, remove, rebuild, .. }) =
            (self.desk_for(request.setting.clone()).await?, request);
        let (had, policy) = (
            self.setup.store.consents(&session_knowledge.project, Consent::Document).await?,
            session_knowledge.policy.clone(),
        );
        if had.len() + add.len() > MAX_DOCUMENTS {
            return Err(ProblemKind::TooLarge
                .because(format!("a project can have {MAX_DOCUMENTS} documents"))
                .advise("Add their folder instead."));
        }
        let check = move || {
            let added = add.iter().map(|path| match real(path)? {
                path if !Path::new(&path).exists() => {
                    Err(ProblemKind::NotFound.because(format!("there is no file or folder {path}")))
                }
                path if policy.hides(path.as_ref(), Path::new(&path).is_dir()) => {
                    Err(invalid(format!("{path} is a credential file, or a rule denies reading it")))
                }
                path => Ok(path),
            });
            let removed = remove.iter().map(|path| {
                let missing = || {
                    ProblemKind::NotFound
                        .because(format!("{path} is not one of the documents"))
                        .advise("`coder index` lists them.")
                };
                Some(real(path)?).filter(|it| had.contains(it)).ok_or_else(missing)
            });
            Ok::<_, Problem>((removed.collect::<Result<Vec<_>, _>>()?, added.collect::<Result<Vec<_>, _>>()?))
        };
        let (removed, added) = unblock(check).await?;
        self.setup
            .store
            .change_consents(&session_knowledge.project, Consent::Document, removed, added)
            .await?;
        session_knowledge.update(true, rebuild);
        Ok(Done::new())
    }

    /// `index/status`
    pub async fn index_status(self: &Arc<Self>, request: GetIndex) -> Result<IndexStatus, Problem> {
        self.desk_for(request.setting).await?.0.status().await
    }

    /// `index/search`
    pub async fn search_index(self: &Arc<Self>, request: SearchIndex) -> Result<Passages, Problem> {
        let ((mut session_knowledge, config), SearchIndex { query, path, limit, words_only, .. }) =
            (self.desk_for(request.setting.clone()).await?, request);
        session_knowledge.embedder.take_if(|_| words_only);
        let path = unblock(move || path.as_deref().map(real).transpose()).await?.map(Into::into);
        session_knowledge
            .search(Query {
                text: query,
                path,
                limit: limit.unwrap_or(10).clamp(1, 100),
                patience: config.settings.timeouts.index,
            })
            .await
    }

    /// `memory/list`
    pub async fn facts(self: &Arc<Self>, request: ListFacts) -> Result<FactList, Problem> {
        let (session_knowledge, _) = self.desk_for(request.setting).await?;
        let facts = session_knowledge.all_facts().await?;
        Ok(FactList::new(match request.query {
            Some(query) => session_knowledge.recall(&query, facts).await,
            None => facts,
        }))
    }

    /// `memory/save`
    pub async fn save_fact(
        self: &Arc<Self>,
        request: SaveFact,
        _: Option<&Command>,
    ) -> Result<Fact, Problem> {
        let ((session_knowledge, config), SaveFact { fact_id, text, scope, agent, .. }) =
            (self.desk_for(request.setting.clone()).await?, request);
        if let Some(name) = agent.as_ref().filter(|name| config.personas().all(|it| it.name != **name)) {
            return Err(ProblemKind::NotFound
                .because(format!("there is no agent `{}`", text::one_line(name, 80)))
                .advise("`coder agents list` shows them."));
        }
        session_knowledge
            .save_fact(Draft {
                id: fact_id,
                text,
                scope: known("scope", scope, MemoryScope::ALL)?,
                agent,
                ..Draft::default()
            })
            .await
    }

    /// `memory/delete`
    pub async fn delete_fact(
        self: &Arc<Self>,
        request: DeleteFact,
        _: Option<&Command>,
    ) -> Result<Fact, Problem> {
        self.desk_for(request.setting).await?.0.delete_fact(&request.fact_id).await
    }

    /// `todo/list`
    pub async fn todos(&self, request: ListTodos) -> Result<TodoList, Problem> {
        Ok(TodoList::new(self.setup.store.open_todos(locate(&request.cwd).await?.1).await?))
    }
}

/// An absolute path with its links resolved. Blocks.
fn real(path: &str) -> Result<String, Problem> {
    let resolved =
        Some(Path::new(path)).filter(|it| it.is_absolute()).and_then(|it| coderd_workspace::resolve(it).ok());
    resolved
        .and_then(|it| it.into_os_string().into_string().ok())
        .ok_or_else(|| invalid(format!("`{}` is not an absolute path", text::head(path, 400))))
}
