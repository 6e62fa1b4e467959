//! `find_tools` and `call_tool`, through which the other tools cost nothing until they are needed.

use serde::Deserialize;
use serde_json::Value;

use crate::call::Tool;
use crate::registry::{DEFERRED, Entry};
use crate::{Action, Context, Failure, Outcome, Plan, deferred_summary};

const MAX_MATCHES: usize = 5;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct FindTools {
    query: String,
}

impl Tool for FindTools {
    const NAME: &str = "find_tools";
    const DESCRIPTION: &str = "Get the schemas of further tools, by name or keywords.";
    const PARAMETERS: &str =
        r#"{"type":"object","properties":{"query":{"type":"string"}},"required":["query"]}"#;
    const READS_ONLY: bool = true;
    type Arguments = Self;

    fn plan(Self { query }: Self, _: &Context) -> Result<Plan, Failure> {
        let lower = query.to_lowercase();
        let score = |entry: &Entry, topic: &str| {
            let text = format!("{} {topic} {}", entry.name, entry.description).to_lowercase();
            lower
                .split(|c: char| !c.is_alphanumeric())
                .filter(|word| word.len() > 2 && text.contains(word))
                .count()
        };
        let mut matches: Vec<_> =
            DEFERRED.iter().map(|(entry, topic)| (score(entry, topic), entry)).collect();
        matches.retain(|(score, _)| *score > 0);
        matches.sort_by_key(|(score, _)| std::cmp::Reverse(*score));
        let describe = |(_, it): &(_, &Entry)| {
            format!("{}: {}\nArguments: {}\n", it.name, it.description, it.parameters)
        };
        let output = match matches.iter().take(MAX_MATCHES).map(describe).collect::<String>() {
            found if found.is_empty() => format!("No tool matches. There are: {}.", deferred_summary()),
            found => format!("{found}Run one with call_tool."),
        };
        Ok(Plan::Act(Action::report(query, Outcome::text(output))))
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct CallTool {
    pub(crate) name: String,
    pub(crate) arguments: Option<Value>,
}

impl Tool for CallTool {
    const NAME: &str = "call_tool";
    const DESCRIPTION: &str = "Run a tool from find_tools.";
    const PARAMETERS: &str = r#"{"type":"object","properties":{"name":{"type":"string"},"arguments":{"type":"object"}},"required":["name"]}"#;
    const READS_ONLY: bool = false;
    type Arguments = Self;

    /// The registry has taken off the outer `call_tool`, so this is one inside another.
    fn plan(_: Self, _: &Context) -> Result<Plan, Failure> {
        Err(Failure::invalid("call_tool can't call itself. Give it the name of the tool that you want."))
    }
}
