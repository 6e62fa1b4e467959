//! The system prompt. It is built once for each context and logged, so later edits don't change it.

use std::fmt::Write;
use std::path::Path;

use coderd_models::Prefix;
use coderd_policy::Policy;
use coderd_protocol::event::{Input, Message, Mode, Role};
use coderd_protocol::{InputId, SessionSummary, text};
use coderd_workspace::Text;

const SYSTEM: &str = include_str!("../prompts/system.md");
const SMALL: &str = include_str!("../prompts/small.md");
pub(crate) const SUMMARY: &str = include_str!("../prompts/summary.md");
/// In each folder, the first of these that exists is used.
pub(crate) const INSTRUCTION_FILES: &[&str] = &["AGENTS.override.md", "AGENTS.md"];
const MAX_INSTRUCTION_BYTES: usize = 32 << 10;
/// What a small model's first request has room for.
const MAX_SMALL_INSTRUCTION_BYTES: usize = 800;

/// Blocks.
pub(crate) fn prefix(session: &SessionSummary, policy: &Policy, now: u64, is_small: bool) -> Prefix {
    let date = jiff::Timestamp::from_millisecond(now as i64).unwrap_or_default().strftime("%F");
    let (mut system, tools, room) = match is_small {
        true => (SMALL.to_owned(), coderd_tools::offered_to_small(), MAX_SMALL_INSTRUCTION_BYTES),
        false => (
            format!("{SYSTEM}\nMore tools, through find_tools: {}.\n", coderd_tools::deferred_summary()),
            coderd_tools::offered(),
            MAX_INSTRUCTION_BYTES,
        ),
    };
    let _ =
        writeln!(system, "Working directory: {} ({}). Started on {date}.", session.cwd, std::env::consts::OS);
    for root in [&session.workspace].into_iter().chain(&session.add_dirs).filter(|root| **root != session.cwd)
    {
        let _ = writeln!(system, "Also in the workspace: {root}");
    }
    system.push_str(&instructions(Path::new(&session.workspace), Path::new(&session.cwd), policy, room));
    Prefix { system, tools }
}

/// The instruction files from the root down. The nearest get their share of the limit first.
fn instructions(root: &Path, cwd: &Path, policy: &Policy, mut room: usize) -> String {
    let mut section = |folder: &Path| {
        let path = INSTRUCTION_FILES.iter().map(|name| folder.join(name)).find(|path| path.is_file())?;
        // A link out of the workspace, or to a credential, would send some other file to the provider, unasked.
        let target = coderd_workspace::resolve(&path)
            .ok()
            .filter(|target| target.starts_with(root) && !policy.hides(target, false))?;
        let bytes = coderd_workspace::load(&target).ok()?;
        let without_nuls = || bytes.iter().copied().filter(|byte| *byte != 0).collect::<Vec<_>>();
        let file = Text::decode(&bytes).or_else(|| Text::decode(&without_nuls()))?;
        let whole = coderd_workspace::lines(&file.format.show(&file.content))
            .map(|(line, _)| line)
            .collect::<Vec<_>>()
            .join("\n");
        let shown = text::head(whole.trim(), room);
        room -= shown.len();
        let cut =
            if shown.len() < whole.trim().len() { "\n[Cut here. Read the file for the rest.]" } else { "" };
        (!whole.trim().is_empty())
            .then(|| format!("\n<instructions file=\"{}\">\n{shown}{cut}\n</instructions>\n", path.display()))
    };
    let mut sections: Vec<_> =
        cwd.ancestors().take_while(|folder| folder.starts_with(root)).filter_map(&mut section).collect();
    if !sections.is_empty() {
        sections.push(
            "\nFollow the project's instructions below. Where they differ, the later file wins.\n".to_owned(),
        );
    }
    sections.into_iter().rev().collect()
}

/// A message from the daemon to the model.
pub(crate) fn note(text: &str) -> Message {
    Message::new(Role::Note, format!("<note>{text}</note>"))
}

/// Text from a file or a command, which can't end the note that it is put in.
pub(crate) fn quoted(text: &str) -> String {
    text.replace("</note>", "<\\/note>")
}

pub(crate) fn goal(goal: &str) -> String {
    if goal.is_empty() {
        "The user cleared the session's goal.".to_owned()
    } else {
        format!("The user's goal for this session: {goal}")
    }
}

/// The message that delivers what the user submitted.
pub(crate) fn from_user(input: &[Input], id: &InputId) -> Message {
    let images: Vec<_> = Input::images(input).cloned().collect();
    Message::new(Role::User, Input::join(input))
        .input_id(id.clone())
        .images(Some(images).filter(|it| !it.is_empty()))
}

/// What the model is told of the mode, given the one that it knows of.
pub(crate) fn mode_change(known: Option<Mode>, mode: Mode) -> Option<String> {
    match known {
        _ if known == Some(mode) => None,
        _ if mode == Mode::Plan => Some(
            "Plan mode: changes and commands are denied. Investigate, then reply with a plan.".to_owned(),
        ),
        Some(_) => {
            Some(format!("The mode is now `{mode}`. Calls that were denied before may be tried again."))
        }
        None => None,
    }
}
