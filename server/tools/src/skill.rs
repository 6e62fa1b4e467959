//! `skill`: loads a skill's instructions or one of its files, or searches for a skill.

use coderd_protocol::event::ToolErrorCode;
use coderd_protocol::text;
use serde::Deserialize;

use crate::call::Tool;
use crate::deferred::score;
use crate::{Action, Context, Failure, Outcome, Plan};

const MAX_MATCHES: usize = 10;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Skill {
    #[serde(alias = "skill")]
    name: Option<String>,
    file: Option<String>,
    query: Option<String>,
}

impl Tool for Skill {
    const NAME: &str = "skill";
    const DESCRIPTION: &str = "Load a skill by name, or a file of it. Or search skills.";
    const PARAMETERS: &str = concat!(
        r#"{"type":"object","properties":{"name":{"type":"string"},"file":{"type":"string"},"#,
        r#""query":{"type":"string"}},"required":[]}"#,
    );
    const READS_ONLY: bool = true;
    type Arguments = Self;

    fn plan(Self { name, file, query }: Self, context: &Context) -> Result<Plan, Failure> {
        let (name, file) = (name.filter(|it| !it.is_empty()), file.filter(|it| !it.is_empty()));
        let Some(name) = name else {
            let query = query.unwrap_or_default();
            return Ok(Plan::Act(Action::report(&query, Outcome::text(search(&query, context)))));
        };
        // The files of a skill that only the user may start are needed once they have.
        let skill =
            context.library.skills.iter().find(|it| it.name == name && (it.is_offered() || file.is_some()));
        let missing = |why: String| Failure::new(ToolErrorCode::NotFound, why);
        let skill = skill.ok_or_else(|| {
            missing(format!("There is no skill `{name}` for you. {}", search(&name, context)))
        })?;
        let (title, output) = match file {
            Some(file) => {
                let read = skill
                    .file(&file, &context.policy)
                    .map_err(|why| missing(format!("Can't read {file}: {why}.")));
                (format!("{name} {file}"), read?)
            }
            None => (name, skill.body()),
        };
        Ok(Plan::Act(Action::report(title, Outcome::text(output))))
    }
}

fn search(query: &str, context: &Context) -> String {
    let offered = context.library.skills.iter().filter(|it| it.is_offered());
    let mut matches: Vec<_> = offered.map(|it| (score(query, &it.name, &it.description), it)).collect();
    matches.sort_by_key(|(score, _)| std::cmp::Reverse(*score));
    let best = matches.iter().take(MAX_MATCHES).filter(|(score, _)| *score > 0);
    match best.map(|(_, it)| format!("\n- {}: {}", it.name, it.description)).collect::<String>() {
        found if found.is_empty() => {
            let names: Vec<_> = matches.iter().map(|(_, it)| it.name.as_str()).collect();
            format!("The skills are: {}", text::one_line(&names.join(", "), 4000))
        }
        found => format!("These match:{found}"),
    }
}
