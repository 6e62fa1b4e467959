//! `find_tools` and `call_tool`, through which the other tools cost nothing until they are needed.

use std::fmt::Display;

use coderd_protocol::api::McpState;
use coderd_protocol::text;
use serde::Deserialize;
use serde_json::Value;

use crate::call::Tool;
use crate::registry::DEFERRED;
use crate::{Action, Context, Failure, Outcome, Plan, Servers, deferred_summary, unblock};

const MAX_MATCHES: usize = 5;
const MAX_NAMED: usize = 40;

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

    fn plan(Self { query }: Self, context: &Context) -> Result<Plan, Failure> {
        let servers = context.servers.clone();
        Ok(Plan::Act(Action::new(query.clone(), Vec::new(), async move |handle| {
            handle
                .cancel
                .run_until_cancelled(servers.settle_briefly())
                .await
                .ok_or_else(Failure::cancelled)?;
            Ok(Outcome::text(unblock(move || search(&query, &servers)).await))
        })))
    }
}

/// How well a name and a text fit a query. A whole name counts most, and then words of the name.
pub(crate) fn score(query: &str, name: &str, text: &str) -> usize {
    let (query, name, text) = (query.to_lowercase(), name.to_lowercase(), text.to_lowercase());
    let is_named = |word: &str| !word.is_empty() && (name == word || name.ends_with(&format!("__{word}")));
    let words =
        query.split(|it: char| !it.is_alphanumeric()).filter(|word| !word.is_empty() && *word != "mcp");
    let weigh = |word: &str| {
        let is_long = word.len() > 2;
        let in_name = name.split(['_', '-']).any(|part| part == word) || (is_long && name.contains(word));
        3 * usize::from(in_name) + usize::from(is_long && text.contains(word))
    };
    words.map(weigh).sum::<usize>() + 100 * usize::from(query.split([' ', ',', ':']).any(is_named))
}

fn search(query: &str, servers: &Servers) -> String {
    let describe =
        |name: &str, about: &str, schema: &dyn Display| format!("{name}: {about}\nArguments: {schema}\n");
    let own = DEFERRED.iter().map(|(it, topic)| {
        let score = score(query, it.name, &format!("{topic} {}", it.description));
        (score, it.name.to_owned(), describe(it.name, it.description, &it.parameters))
    });
    let tools = servers.iter().flat_map(|server| server.tools());
    let scored =
        tools.map(|it| (score(query, &it.name, &it.description), it)).filter(|(score, _)| *score > 0);
    let theirs =
        scored.map(|(score, it)| (score, it.name.clone(), describe(&it.name, &it.description, &it.schema)));
    let mut matches: Vec<_> = own.filter(|(score, ..)| *score > 0).chain(theirs).collect();
    matches.sort_by_key(|(score, ..)| std::cmp::Reverse(*score));
    let (shown, rest) = matches.split_at(matches.len().min(MAX_MATCHES));
    let mut output: String = shown.iter().map(|(.., text)| text.as_str()).collect();
    if !rest.is_empty() {
        let names: Vec<_> = rest.iter().take(MAX_NAMED).map(|(_, name, _)| name.as_str()).collect();
        output += &format!("{} more match, such as: {}\n", rest.len(), names.join(", "));
    }
    for server in servers.iter() {
        let is_shown = shown.iter().any(|(_, name, _)| name.starts_with(&server.prefix()));
        let advice = server.instructions().filter(|_| is_shown);
        output.extend(
            advice.map(|it| format!("The server {} says: {}\n", server.name(), text::one_line(&it, 1000))),
        );
        let obstacle = server.obstacle().filter(|_| server.state() != McpState::Disabled);
        output.extend(
            obstacle.map(|why| format!("The MCP server {} was not searched: {why}\n", server.name())),
        );
    }
    match shown {
        [] => format!("{output}No tool matches. There are: {}.{}", deferred_summary(), servers.summary()),
        _ => output + "Run one with call_tool.",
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
