//! What `write` and `edit` share: the file as the model saw it, and the plan to replace it.

use std::io::ErrorKind;

use coderd_protocol::event::{SeenFile, ToolErrorCode, Verdict};
use coderd_protocol::text;
use coderd_workspace::{Format, SaveError, Text, diff, hash};

use crate::context::Target;
use crate::diagnostics::Watch;
use crate::{Action, Context, Failure, Outcome, Plan};

/// The model wrote the change itself, so it is shown only enough to see that it landed well.
pub(crate) const MAX_SHOWN_DIFF: usize = 4 << 10;

/// A file that is about to be changed.
pub(crate) struct Original {
    /// `None` if it is binary.
    pub(crate) text: Option<Text>,
    hash: String,
    /// Whether the model has seen any of it.
    pub(crate) is_seen: bool,
    /// Whether the model has seen all of it.
    pub(crate) is_seen_whole: bool,
}

/// If policy refuses a change to a file outright, an action that only declares it, so that nothing of the
/// file is looked at.
pub(crate) fn refused(target: &Target, tool: &str, context: &Context) -> Option<Plan> {
    let accesses = target.write_access();
    (context.verdict(tool, &accesses) == Verdict::Deny)
        .then(|| Plan::Act(Action::refused(&target.shown, accesses)))
}

/// The file, provided that the model has seen it as it is now. `None` if there is no such file.
pub(crate) fn original(target: &Target, context: &Context) -> Result<Option<Original>, Failure> {
    match unless_stale(target, context)? {
        Some(original) if !original.is_seen => Err(unread(target, "")),
        original => Ok(original),
    }
}

/// The file, unless the model has seen it as something else.
pub(crate) fn unless_stale(target: &Target, context: &Context) -> Result<Option<Original>, Failure> {
    let bytes = match context.backend.load(&target.path) {
        Ok(bytes) => bytes,
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        Err(error) => return Err(target.failure(&error)),
    };
    let hash = hash(&bytes);
    let seen = context.seen.get(&target.key());
    if seen.is_some_and(|seen| seen.hash != hash) {
        return Err(changed(target));
    }
    let text = Text::decode_stated(&bytes, context.stated_format(&target.path));
    Ok(Some(Original {
        text,
        hash,
        is_seen: seen.is_some(),
        is_seen_whole: seen.is_some_and(|seen| seen.is_whole),
    }))
}

pub(crate) fn unread(target: &Target, more: &str) -> Failure {
    Failure::new(
        ToolErrorCode::StaleRead,
        format!("{} exists and you have not read it{more}. Read it, then try again.", target.shown),
    )
}

pub(crate) fn changed(target: &Target) -> Failure {
    let message =
        format!("{} has changed since you read it, so nothing was written. Read it again.", target.shown);
    Failure::new(ToolErrorCode::StaleRead, message)
}

/// Plans to give a file new contents, in the format that it has. `remark` goes before the diff.
pub(crate) fn plan(
    target: Target,
    original: Option<Original>,
    content: &str,
    remark: &str,
    context: &Context,
) -> Result<Plan, Failure> {
    let old = original.as_ref().and_then(|original| original.text.as_ref());
    let format =
        old.map_or_else(|| context.stated_format(&target.path).unwrap_or_default(), |text| text.format);
    let bytes = encode(&target, format, content)?;
    let patch = masked_diff(&target, old, content, context);
    let watch = Watch::over([(&target, old.map(|it| &*it.content), Some(content))], context);
    let output = match &original {
        None => format!("Created {} ({} lines).", target.shown, content.lines().count()),
        Some(_) if patch.is_empty() => format!("{} already had this content.", target.shown),
        Some(_) if crate::notebook::is_one(&target.path) => format!("Changed {}.{remark}", target.shown),
        Some(_) => format!("Changed {}.{remark}\n{}", target.shown, shortened(&patch, MAX_SHOWN_DIFF)),
    };
    let patch = if patch.is_empty() { None } else { Some(patch) };
    let is_known_whole = original.as_ref().is_none_or(|original| original.is_seen_whole);
    let seen = SeenFile::new(target.key(), hash(&bytes)).whole(is_known_whole.then_some(true));
    let expected = original.map(|original| original.hash);
    let is_same = expected.as_ref() == Some(&seen.hash);
    let outcome = Outcome { diff: patch.clone(), seen: Some(seen), ..Outcome::text(output) };
    let backend = context.backend.clone();
    let accesses = target.write_access();
    let mut action = Action::blocking(target.shown.clone(), accesses, move |_| {
        crate::saved::note(&target, &bytes);
        match if is_same { Ok(()) } else { backend.save(&target.path, &bytes, expected.as_deref()) } {
            Ok(()) => Ok(outcome),
            Err(SaveError::Changed) => Err(changed(&target)),
            Err(SaveError::Io(error)) => Err(target.failure(&error)),
        }
    });
    action.diff = patch;
    Ok(Plan::Act(watch.report_on(action)))
}

pub(crate) fn encode(target: &Target, format: Format, content: &str) -> Result<Vec<u8>, Failure> {
    format.encode(content).map_err(|character| {
        let shown = &target.shown;
        let encoding = format.name();
        Failure::unsupported(format!(
            "{shown} is in {encoding}, which has no `{character}`. Use an escape or another character."
        ))
    })
}

pub(crate) fn masked_diff(target: &Target, old: Option<&Text>, content: &str, context: &Context) -> String {
    // Each side is masked whole, since a few lines of a key don't look like one.
    let before = old.map(|text| context.masker.mask(&text.content));
    let after = context.masker.mask(content);
    old.map_or_else(Format::default, |text| text.format)
        .show(&diff(&target.shown, before.as_deref(), &after))
        .into_owned()
}

/// A diff as the model is shown it.
pub(crate) fn shortened(diff: &str, bytes: usize) -> String {
    text::head(diff, bytes).replace('\r', "") + if diff.len() > bytes { "\n[diff cut]" } else { "" }
}
