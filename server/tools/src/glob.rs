//! `glob`: files by name.

use std::path::Path;

use schemars::JsonSchema;
use serde::Deserialize;

use crate::call::{ClaudeNames, Concurrency, Needs, Tool, ToolKind, Traits};
use crate::walk::Survey;
use crate::{Context, Failure, Plan};

const MAX_FILES: usize = 500;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Glob {
    pattern: String,
    path: Option<String>,
}

impl Tool for Glob {
    const NAME: &str = "glob";
    const DESCRIPTION: &str =
        "List the files that match a glob: `*.rs` at any depth, or `src/**/*.{ts,tsx}`. Skips ignored files.";
    const TRAITS: Traits = Traits {
        concurrency: Concurrency::WithReads,
        runs_commands: false,
        needs: Needs::Nothing,
        kind: ToolKind::Search,
        aliases: &[],
        claude_names: ClaudeNames { own: Some("Glob"), in_lists: &[], in_rules: &["LS"] },
        does_work_of: &[],
    };

    fn plan(Self { pattern, path }: Self, context: &Context) -> Result<Plan, Failure> {
        let (folder, rest) = match split_outside(&pattern) {
            Some((folder, rest)) => {
                (Path::new(path.as_deref().unwrap_or("")).join(folder), format!("./{rest}"))
            }
            None => (path.unwrap_or_default().into(), pattern.clone()),
        };
        let survey = Survey { glob: Some(rest), scan: None, limit: context.settings.timeouts.glob };
        survey.plan(pattern, context.locate(&folder.to_string_lossy())?, MAX_FILES, context)
    }
}

/// Splits a pattern that starts outside the search's root into its fixed folder and the rest.
fn split_outside(pattern: &str) -> Option<(&str, &str)> {
    let fixed = pattern.split(['*', '?', '[', '{']).next()?;
    let leaves = Path::new(pattern).is_absolute() || pattern.starts_with("../") || pattern.starts_with("~/");
    leaves.then(|| Some(pattern.split_at(fixed.rfind('/')? + 1))).flatten()
}
