//! What clients can ask for. Each request that changes something commits it, together with the receipt
//! for its `commandId`, before it returns.

mod agents;
mod changes;
mod commands;
mod consent;
mod context;
mod copies;
mod extensions;
mod images;
mod import;
pub(crate) mod input;
mod knowledge;
mod land;
mod mcp;
mod permissions;
mod preview;
mod reading;
mod sessions;
mod setup;
mod team;
mod trust;
mod validity;
mod voice;

use std::path::Path;

use coderd_protocol::{Env, Problem, ProblemKind, text};
use coderd_store::CommandRecord;
use serde::Serialize;

use crate::unblock;

const MAX_ENV_BYTES: usize = 1 << 20;

/// A request that carries a `commandId`.
pub struct Command {
    /// The id.
    pub id: String,
    /// A digest of the method and params.
    pub fingerprint: String,
}

impl Command {
    /// The record of its result.
    pub fn command_record(&self, result: &impl Serialize) -> CommandRecord {
        let result = serde_json::to_string(result).unwrap_or_default();
        CommandRecord { id: self.id.clone(), fingerprint: self.fingerprint.clone(), result }
    }
}

fn command_record(command: Option<&Command>, result: &impl Serialize) -> Option<CommandRecord> {
    command.map(|command| command.command_record(result))
}

fn invalid(message: impl Into<String>) -> Problem {
    ProblemKind::InvalidParams.because(message)
}

/// An open enum reads any string, but the daemon acts only on values that it knows.
fn known<T: PartialEq + ToString>(field: &str, value: Option<T>, all: &[T]) -> Result<Option<T>, Problem> {
    match value {
        Some(value) if !all.contains(&value) => {
            let all: Vec<_> = all.iter().map(ToString::to_string).collect();
            Err(invalid(format!("`{field}` must be one of: {}", all.join(", "))))
        }
        value => Ok(value),
    }
}

fn within(what: &str, size: usize, limit: usize) -> Result<(), Problem> {
    if size > limit {
        return Err(ProblemKind::TooLarge.because(format!("{what} has {size} bytes; the limit is {limit}")));
    }
    Ok(())
}

/// The most items in a list that has no lower limit of its own.
const MAX_LIST: usize = 256;

/// Refuses a list by its length, before anything is done with its items.
fn at_most(field: &str, count: usize, limit: usize) -> Result<(), Problem> {
    if count > limit {
        return Err(
            ProblemKind::TooLarge.because(format!("`{field}` has {count} items; the limit is {limit}"))
        );
    }
    Ok(())
}

fn check_path(path: Option<&str>) -> Result<(), Problem> {
    within("the path", path.map_or(0, str::len), coderd_workspace::MAX_PATH_BYTES)
}

fn check_env(env: Option<&Env>) -> Result<(), Problem> {
    let pairs = || env.into_iter().flat_map(Env::iter);
    within("`env`", pairs().map(|(name, value)| name.len() + value.len()).sum(), MAX_ENV_BYTES)?;
    match pairs().find(|(name, value)| name.is_empty() || name.contains('\0') || value.contains('\0')) {
        Some((name, _)) => {
            Err(invalid(format!("no process can have the variable {:?}", text::head(name, 80))))
        }
        None => Ok(()),
    }
}

/// A folder that exists, with its links resolved, and its workspace.
async fn locate(folder: &str) -> Result<(String, String), Problem> {
    check_path(Some(folder))?;
    let folder = folder.to_owned();
    unblock(move || {
        let shown = text::head(&folder, 400);
        if !Path::new(&folder).is_absolute() {
            return Err(invalid(format!("`{shown}` is not an absolute path")));
        }
        let resolved = coderd_workspace::resolve(Path::new(&folder)).ok().filter(|path| path.is_dir());
        let resolved = resolved.ok_or_else(|| {
            ProblemKind::NotFound
                .because(format!("there is no folder {shown}"))
                .advise("Create it, or use another.")
        })?;
        let names = resolved.to_str().zip(coderd_workspace::find_root(&resolved).to_str());
        let (folder, root) =
            names.ok_or_else(|| invalid(format!("the real path of {shown} is not Unicode")))?;
        Ok((folder.to_owned(), root.to_owned()))
    })
    .await
}
