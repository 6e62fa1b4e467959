//! `history`: the model looks up what it is no longer sent. The agent carries it out, since that takes the log.

use schemars::JsonSchema;
use serde::Deserialize;

use crate::call::{ClaudeNames, Concurrency, Needs, Tool, ToolKind, Traits};
use crate::{Context, Failure, Plan};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct History {
    query: Option<String>,
    id: Option<u64>,
    /// First byte.
    #[serde(default)]
    offset: usize,
    task: Option<String>,
}

/// What the model looks up.
#[derive(Clone)]
pub enum Recall {
    /// The entries that hold all of some words.
    Search(String),
    /// The entry with this `seq`, from this byte on.
    Read(u64, usize),
    /// All of the entries, each cut short.
    Outline,
    /// One of those, in the log of the subagent with this id.
    Task(String, Box<Recall>),
}

impl Tool for History {
    const NAME: &str = "history";
    const DESCRIPTION: &str = "Search this session's whole log (earlier messages, calls and results, those cut from your context too) for words, or read one entry by id. With `task`, a subagent's log instead, or alone its whole transcript.";
    const TRAITS: Traits = Traits {
        // The agent carries out only the first of the calls that run together.
        concurrency: Concurrency::Alone,
        runs_commands: false,
        needs: Needs::Nothing,
        kind: ToolKind::Other,
        aliases: &[],
        claude_names: ClaudeNames::NONE,
        does_work_of: &[],
    };

    fn plan(Self { query, id, offset, task }: Self, _: &Context) -> Result<Plan, Failure> {
        let task = task.filter(|it| !it.is_empty());
        let recall = match (id.filter(|id| *id > 0), query.filter(|query| !query.trim().is_empty())) {
            (Some(id), _) => Recall::Read(id, offset),
            (_, Some(query)) => Recall::Search(query),
            _ if task.is_some() => Recall::Outline,
            _ => return Err(Failure::invalid("Give `query` to search, or `id` to read an entry.")),
        };
        Ok(Plan::Recall(task.into_iter().fold(recall, |recall, id| Recall::Task(id, recall.into()))))
    }
}
