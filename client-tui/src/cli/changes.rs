//! `coder diff`, `undo`, `redo` and `rewind`

use std::path::{Path, PathBuf};

use clap::Args;
use coderd_protocol::api::{self, FileAction, Selection, UndoOutcome, UndoReport};

use coderd_protocol::{CallId, Problem, ProblemKind, SessionSummary, TurnId};

use crate::console::Tone;
use crate::exit::Exit;
use crate::format;
use crate::invocation::Invocation;
use crate::options::one_of;

/// Some of a session's changes.
#[derive(Args)]
struct SelectionArgs {
    /// The session [default: this workspace's latest]
    id: Option<String>,
    /// Only the changes of this turn. `coder sessions show` lists the ids
    #[arg(long, value_name = "ID")]
    turn: Option<String>,
    /// Only the changes of this call. `coder sessions show` lists the ids
    #[arg(long, value_name = "ID")]
    call: Option<String>,
    /// Only the changes to this file, or under this folder
    #[arg(long, value_name = "PATH")]
    file: Option<PathBuf>,
}

impl SelectionArgs {
    async fn resolve(self, invocation: &Invocation) -> Result<(SessionSummary, Selection), Problem> {
        let selection =
            Selection::new().turn_id(self.turn.map(TurnId::from)).call_id(self.call.map(CallId::from));
        let session = invocation.session(self.id.as_deref()).await?;
        let path = self.file.map(|file| invocation.absolute(&file)).transpose()?;
        let path = path.map(|path| in_workspace(path, &session));
        Ok((session, selection.path(path)))
    }
}

/// For a session in a worktree, a path in the project stands for the same one in the worktree.
fn in_workspace(path: String, session: &SessionSummary) -> String {
    let Some(worktree) = &session.worktree else { return path };
    match Path::new(&path).strip_prefix(&worktree.project) {
        Ok(rest) if !Path::new(&path).starts_with(&session.workspace) => {
            Path::new(&session.workspace).join(rest).to_string_lossy().into_owned()
        }
        _ => path,
    }
}

#[derive(Args)]
struct ReportArgs {
    /// Only say what would happen
    #[arg(long)]
    dry_run: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(Args)]
pub(crate) struct Diff {
    #[command(flatten)]
    selection_args: SelectionArgs,
    /// For a session in a worktree, show what `coder land` would bring, whoever changed it
    #[arg(long, conflicts_with_all = ["turn", "call"])]
    unlanded: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Print how many lines of each file were added and removed
    #[arg(long, conflicts_with = "json")]
    stat: bool,
    /// Print only the names of the files
    #[arg(long, conflicts_with_all = ["json", "stat"])]
    name_only: bool,
}

/// A line for each file, and one for them all.
fn statistics(diff: &api::WorkspaceDiff, root: &str) -> String {
    let patches = crate::patch::parse(&diff.patch);
    let names: Vec<_> = diff.files.iter().map(|file| format::relative(&file.path, root)).collect();
    let width = names.iter().map(|name| name.chars().count()).max().unwrap_or(0);
    let sum = |name: Option<&str>| {
        let parts =
            patches.iter().filter(|it| name.is_none_or(|name| it.name == name.trim_start_matches('/')));
        parts.fold((0, 0), |(added, removed), it| (added + it.added, removed + it.removed))
    };
    let mut text = String::new();
    for (name, file) in names.iter().zip(&diff.files) {
        text += &match sum(Some(name)) {
            (0, 0) => format!(" {name:width$} | {}\n", file.action),
            (added, removed) => format!(" {name:width$} | +{added} -{removed}\n"),
        };
    }
    let (added, removed) = sum(None);
    format!("{text} {} changed, +{added} -{removed}\n", format::count(names.len() as u64, "file"))
}

impl Diff {
    pub(crate) async fn execute(self, invocation: &Invocation) -> Result<(), Problem> {
        let (session, selection) = self.selection_args.resolve(invocation).await?;
        if self.unlanded && session.worktree.is_none() {
            let reason = "this session has no worktree, so nothing of it lands. Leave out --unlanded";
            return Err(ProblemKind::InvalidParams.because(reason));
        }
        let request =
            api::GetDiff::new(session.session_id, selection).unlanded(self.unlanded.then_some(true));
        let diff = invocation.client.call(request).await?;
        if self.json {
            invocation.console.json(&diff)
        } else if self.name_only {
            diff.files.iter().try_for_each(|file| {
                invocation.console.line(format::relative(&file.path, &session.workspace))
            })
        } else if self.stat {
            invocation.console.text(&statistics(&diff, &session.workspace))
        } else if invocation.console.is_live {
            invocation.console.text(if diff.files.is_empty() { "No changes.\n" } else { &diff.patch })
        } else {
            // A patch that is piped must still apply, so its carriage returns are kept.
            invocation.console.raw(diff.patch.as_bytes()).map(drop)
        }
    }
}

#[derive(Args)]
pub(crate) struct Undo {
    #[command(flatten)]
    selection_args: SelectionArgs,
    /// Undo all the session's changes [default: the latest turn that changed anything]
    #[arg(long, conflicts_with_all = ["turn", "call", "file"])]
    all: bool,
    /// Reverse changes that may be someone else's too
    #[arg(short, long)]
    yes: bool,
    #[command(flatten)]
    report_args: ReportArgs,
}

impl Undo {
    pub(crate) async fn execute(self, invocation: &Invocation) -> Result<Exit, Problem> {
        let (session, selection) = self.selection_args.resolve(invocation).await?;
        let undo = api::Undo::new(&session.session_id, selection)
            .all(self.all)
            .dry_run(self.report_args.dry_run)
            .confirm(self.yes);
        self.report_args.show(invocation, &session, &invocation.client.call(undo).await?, Action::Undo)
    }
}

#[derive(Args)]
pub(crate) struct Redo {
    /// The session [default: this workspace's latest]
    id: Option<String>,
    /// Only one file, or what is under one folder
    #[arg(long, value_name = "PATH")]
    file: Option<PathBuf>,
    #[command(flatten)]
    report_args: ReportArgs,
}

impl Redo {
    pub(crate) async fn execute(self, invocation: &Invocation) -> Result<Exit, Problem> {
        let session = invocation.session(self.id.as_deref()).await?;
        let path = self.file.map(|file| invocation.absolute(&file)).transpose()?;
        let redo = api::Redo::new(&session.session_id).path(path).dry_run(self.report_args.dry_run);
        let report = invocation.client.call(redo).await?;
        self.report_args.show(invocation, &session, &report, Action::Redo)
    }
}

#[derive(Args)]
#[command(group = clap::ArgGroup::new("turn").required(true))]
pub(crate) struct Rewind {
    /// The session [default: this workspace's latest]
    id: Option<String>,
    /// Go back to the end of this turn, from `coder sessions show`
    #[arg(long, value_name = "TURN", group = "turn")]
    to: Option<String>,
    /// Go back to the start of this turn
    #[arg(long, value_name = "TURN", group = "turn")]
    before: Option<String>,
    /// What is taken back
    #[arg(long, default_value = "both", value_parser = one_of(api::Rewind::ALL, api::Rewind::as_str))]
    what: api::Rewind,
    /// Reverse changes that may be someone else's too
    #[arg(short, long)]
    yes: bool,
    #[command(flatten)]
    report_args: ReportArgs,
}

impl Rewind {
    pub(crate) async fn execute(self, invocation: &Invocation) -> Result<Exit, Problem> {
        let session = invocation.session(self.id.as_deref()).await?;
        let is_before = self.before.is_some();
        let rewind =
            api::RewindSession::new(&session.session_id, self.to.or(self.before).unwrap_or_default())
                .before(is_before);
        let report = invocation
            .client
            .call(rewind.what(self.what).dry_run(self.report_args.dry_run).confirm(self.yes))
            .await?;
        self.report_args.show(invocation, &session, &report, Action::Rewind)
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Action {
    Undo,
    Redo,
    Rewind,
}

impl Action {
    fn verb(self) -> &'static str {
        match self {
            Self::Undo => "undo",
            Self::Redo => "redo",
            Self::Rewind => "rewind",
        }
    }
}

impl ReportArgs {
    fn show(
        &self,
        invocation: &Invocation,
        session: &SessionSummary,
        report: &UndoReport,
        action: Action,
    ) -> Result<Exit, Problem> {
        let whose = match &report.turn_id {
            Some(turn) => format!("the turn {turn} of the session {}", session.session_id),
            None => format!("the session {}", session.session_id),
        };
        let (exit, verdict) = match report.outcome {
            UndoOutcome::Applied if action == Action::Undo => (Exit::Done, format!("Undone, in {whose}. `coder redo` brings it back.")),
            UndoOutcome::Applied => (Exit::Done, "Done.".to_owned()),
            UndoOutcome::Possible => (Exit::Done, "A dry run: nothing was written.".to_owned()),
            UndoOutcome::Nothing => {
                let next = match &report.earlier_turn_id {
                    Some(turn) => format!("An earlier turn has changes left: {} undo {} --turn {turn}", invocation.console.program, session.session_id),
                    None => "`coder sessions list` shows the others.".to_owned(),
                };
                (Exit::Done, format!("There is nothing to {} in {whose}. {next}", action.verb()))
            }
            UndoOutcome::NeedsConfirmation => {
                (Exit::Blocked, "Nothing was written: the ambiguous changes may be someone else's. See `coder diff`, then pass --yes, or undo the others with --file.".to_owned())
            }
            _ => (Exit::Incomplete, "Nothing was written: later edits conflict. Settle those files, or undo the others with --file.".to_owned()),
        };
        if self.json {
            return invocation.console.json(report).map(|()| exit);
        }
        for file in report
            .files
            .iter()
            .filter(|file| report.outcome != UndoOutcome::Conflict || file.action == FileAction::Conflict)
        {
            invocation.console.line(&format::affected(file, &session.workspace))?;
        }
        for line in &report.not_covered {
            invocation.console.tell(Tone::Urgent, &format!("Not covered: {line}"));
        }
        invocation.console.tell(if exit == Exit::Done { Tone::Plain } else { Tone::Bad }, &verdict);
        Ok(exit)
    }
}
