//! `undo`: the model takes back changes of its own. The agent carries it out, since that takes the log.

use coderd_protocol::api::Selection;
use serde::Deserialize;

use crate::call::Tool;
use crate::{Context, Failure, Plan};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Undo {
    scope: Scope,
    path: Option<String>,
}

/// Which changes the model takes back.
#[derive(Clone, Copy, Deserialize, PartialEq)]
#[serde(rename_all = "lowercase")]
pub enum Scope {
    /// Those of the latest call that has any left.
    Call,
    /// Those of the latest turn that has any left.
    Turn,
    /// All of the session's.
    Session,
}

impl Tool for Undo {
    const NAME: &str = "undo";
    const DESCRIPTION: &str = "Undo (revert) your changes to files, those made by commands too: the latest call's, the latest turn's or all. Other people's edits are kept.";
    const PARAMETERS: &str = concat!(
        r#"{"type":"object","properties":{"scope":{"type":"string","enum":["call","turn","session"]},"#,
        r#""path":{"type":"string","description":"Only this file or folder"}},"required":["scope"]}"#,
    );
    const READS_ONLY: bool = false;
    type Arguments = Self;

    fn plan(Self { scope, path }: Self, context: &Context) -> Result<Plan, Failure> {
        let path = path.map(|path| context.locate(&path)).transpose()?;
        Ok(Plan::Undo(scope, Selection::new().path(path.map(|target| target.key()))))
    }
}
