//! `task`: hands work to a subagent. The agent carries it out, since that takes a session.

use serde::Deserialize;

use crate::call::Tool;
use crate::{Context, Failure, Plan};

/// What is handed over.
#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Task {
    /// All that the subagent is told.
    pub prompt: String,
    /// Which agent does it.
    #[serde(alias = "subagent_type")]
    pub agent: Option<String>,
    /// Whether it works in a worktree of its own.
    #[serde(default)]
    pub worktree: bool,
    /// An earlier subagent, which goes on where it stopped.
    pub id: Option<String>,
}

impl Tool for Task {
    const NAME: &str = "task";
    const DESCRIPTION: &str =
        "Hand a job to a subagent, which sees only your prompt. Tasks in one reply run in parallel.";
    const PARAMETERS: &str = concat!(
        r#"{"type":"object","properties":{"prompt":{"type":"string"},"agent":{"type":"string"},"#,
        r#""worktree":{"type":"boolean","description":"Own branch, from HEAD"},"id":{"type":"string"}},"required":["prompt"]}"#,
    );
    const READS_ONLY: bool = false;
    type Arguments = Self;

    fn plan(mut task: Self, _: &Context) -> Result<Plan, Failure> {
        if task.prompt.trim().is_empty() {
            return Err(Failure::invalid("`prompt` is empty. Say what to do, where, and what to report."));
        }
        [&mut task.agent, &mut task.id].into_iter().for_each(|it| drop(it.take_if(|it| it.is_empty())));
        Ok(Plan::Delegate(task))
    }
}
