//! The look at the workspace that a turn's end is judged on.

use std::path::Path;

use coderd_engine::files::name_of;
use coderd_engine::{SessionFold, proof};
use coderd_history::Scrutiny;
use coderd_protocol::event::{Role, ToolErrorCode, WorkspaceObserved};
use coderd_protocol::{CallId, EventData, Problem};
use coderd_tools::unblock;

use super::state::Turn;
use super::survey;
use crate::{changes, keeping};

/// Looks at the workspace and at the reply, for the gates.
pub(super) async fn observe(turn: &mut Turn) -> Result<(), Problem> {
    let session = turn.session.clone();
    let recorder = keeping::recorder(&session).await?;
    changes::record_jobs(&session).await?;
    let has_scanned = changes::record_unreported(&session).await?;
    let scrutiny = if has_scanned { Scrutiny::Reports } else { Scrutiny::Stamps };
    let (state, seen) = session.read(|fold| (fold.state.clone(), fold.seen.clone())).await?;
    let look = move || {
        let folders = [state.summary.cwd.as_str(), state.summary.workspace.as_str()];
        let mut cited = cited(&state.reply, folders);
        cited.retain(|word| !seen.keys().any(|path| Path::new(path).ends_with(word)));
        let sources = recorder.sources(scrutiny);
        sources.map(|sources| WorkspaceObserved::new().tree(sources.map(|it| it.hash)).unseen(cited))
    };
    let Some(mut observed) = turn.unless_stopped(unblock(look)).await.transpose()? else { return Ok(()) };
    let is_tracked = observed.tree.is_some();
    let is_due = |fold: &SessionFold| proof::is_due(fold, &turn.open.request, is_tracked);
    if session.read(is_due).await? {
        let Some(plan) = turn.unless_stopped(survey::plan(turn)).await.transpose()? else { return Ok(()) };
        observed.usual_check = plan.packages.iter().find_map(|it| Some(it.checks.first()?.command.clone()));
        observed.plan = Some(plan);
    }
    let mut cursor = 0;
    let mut listings = Vec::new();
    while !observed.unseen.is_empty()
        && let events @ [.., last] = &session.events_after(cursor).await?[..]
    {
        cursor = last.seq;
        for event in events.iter() {
            observed.unseen.retain(|word| !mentions(&event.data, word, &mut listings));
        }
    }
    turn.append(turn.batch().with(observed)).await
}

/// Whether an event showed the model something of a file. A list of names shows nothing.
fn mentions(event: &EventData, path: &str, listings: &mut Vec<CallId>) -> bool {
    match event {
        EventData::Message(message) => message.role == Role::User && message.text.contains(path),
        EventData::ToolStarted(started) => {
            let lists = started.name == "glob"
                || ["ls", "find", "tree"].contains(&started.title.split(' ').next().unwrap_or_default());
            if lists {
                listings.push(started.call_id.clone());
            }
            !lists && started.name == "shell" && started.title.contains(path)
        }
        EventData::ToolFinished(done) => {
            let is_refusal = done.error.is_some_and(|code| code != ToolErrorCode::CommandFailed);
            !is_refusal
                && !listings.contains(&done.call_id)
                && done.output.lines().any(|line| line.contains(path) && line.trim() != path)
        }
        EventData::WorkspaceChanged(changed) => {
            changed.changes.iter().any(|change| Path::new(&change.path).ends_with(path))
        }
        _ => false,
    }
}

/// The words of a reply that name a file of the project, or one that would be in one of its folders. Blocks.
fn cited(reply: &str, folders: [&str; 2]) -> Vec<String> {
    let words = reply
        .split(|it: char| !(it.is_alphanumeric() || "_-./".contains(it)))
        .map(|word| word.trim_end_matches('.').trim_start_matches("./"));
    let is_project_file = |word: &&str| {
        let extension = name_of(word).1;
        let first = word.split_once('/').map(|(first, _)| first).filter(|it| !it.is_empty());
        let exists = |folder: &&str| {
            Path::new(folder).join(word).starts_with(folders[1]) && Path::new(folder).join(word).is_file()
        };
        let is_invented = |folder: &&str| {
            coderd_code::Language::of(word.as_ref()).is_some()
                && first.is_some_and(|it| Path::new(folder).join(it).is_dir())
        };
        !extension.is_empty()
            && !word.contains("..")
            && (folders.iter().any(exists) || folders.iter().any(is_invented))
    };
    words
        .collect::<std::collections::BTreeSet<_>>()
        .into_iter()
        .take(2000)
        .filter(is_project_file)
        .take(20)
        .map(str::to_owned)
        .collect()
}
