//! Looking back over a finished turn for facts. They are only proposed: no model is told one until a person accepts it.

use std::sync::Arc;

use coderd_knowledge::Draft;
use coderd_protocol::event::{MemoryProposed, MemoryScope, TurnWarned};
use coderd_protocol::{Problem, text};

use super::compact::section;
use super::{Turn, TurnResources};
use crate::context::recall;
use coderd_engine::SessionFold;

const REFLECT: &str = include_str!("../../prompts/reflect.md");
const MAX_PROPOSED: usize = 3;
const LOG_BYTES: usize = 12 << 10;
const KNOWN_BYTES: usize = 4 << 10;

impl Turn {
    /// If it fails or is stopped, the turn still ends as it would have.
    pub(super) async fn reflect(&mut self, resources: &TurnResources) -> Result<(), Problem> {
        let (mut proposed, mut batch) = (MemoryProposed::new([]), self.batch());
        if let Some(Err(problem)) = self.unless_stopped(self.propose(resources, &mut proposed)).await {
            batch.push(TurnWarned::new(
                problem.kind.because(format!("no facts were proposed, since {}", problem.message)),
            ));
        }
        self.commit(&mut self.session.clone().writer().await?, batch.with(proposed)).await
    }

    async fn propose(&self, resources: &TurnResources, proposed: &mut MemoryProposed) -> Result<(), Problem> {
        let writer = self.session.writer().await?;
        let SessionFold { context_range, requests, state, .. } = &writer.fold;
        let first = requests
            .iter()
            .find(|(_, turn)| turn.as_ref() == Some(&self.open.turn_id))
            .map_or(state.summary.head, |(seq, _)| *seq);
        let (context_range, stretch) = (context_range.clone(), first..state.summary.head + 1);
        drop(writer);
        let (session_knowledge, endpoint) = (
            self.session_knowledge(
                resources,
                &resources.config,
                Arc::new(resources.masker(&resources.config)),
            ),
            self.summariser(resources).await?,
        );
        let known = session_knowledge.all_facts().await?;
        let texts = known.iter().map(|it| it.text.as_str()).collect::<Vec<_>>().join("\n");
        let request = section("known", text::head(&texts, KNOWN_BYTES))
            + &section("log", &recall::digest(&self.session, &context_range, stretch, LOG_BYTES).await?);
        let mut reply = self
            .ask_aside(resources, &endpoint, REFLECT, &request)
            .await
            .map_err(|failure| failure.problem)?;
        (proposed.model, proposed.usage) = (Some(endpoint.choice.clone()), reply.usage);
        proposed.cost_usd = reply.cost.or(endpoint.facts.cost(reply.usage));
        self.screen_aside(resources, &mut reply.text).await?;
        let line = |line: &str| {
            let (scope, text) = line.split_once(':')?;
            let scope = scope
                .trim_matches(|it: char| !it.is_alphabetic())
                .to_lowercase()
                .parse()
                .ok()
                .filter(|it| *it != MemoryScope::Agent)?;
            let session = Some(self.session.id.clone());
            Some(Draft {
                text: Some(text::one_line(text, 240)),
                scope: Some(scope),
                is_proposed: true,
                session,
                ..Draft::default()
            })
        };
        for draft in reply.text.lines().filter_map(line).take(MAX_PROPOSED).collect::<Vec<_>>() {
            proposed
                .facts
                .extend(Some(session_knowledge.save_fact(draft).await?).filter(|it| !known.contains(it)));
        }
        Ok(())
    }
}
