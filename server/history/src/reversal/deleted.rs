//! Reversing a file that the session has deleted, after someone else wrote it. To go back past their writing could lose its only
//! copy, so the reversal stops there.

use coderd_protocol::event::Change;
use coderd_store::Contents;

use super::Recorded;
use super::chain::{Outcome, Reversed, Rule};
use crate::Result;
use crate::picked::Logged;
use crate::state::{is_folder, same};

/// Why some changes to a deleted file are not reversed.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Shortfall {
    /// Someone else saved it between two changes, and it comes back with that.
    Saved,
    /// Someone else may have written it during a change, and it comes back with that.
    Shared,
    /// The same for a file that the session made. That is most often its own scratch, so it comes back only if it is asked for.
    LeftDeleted,
}

impl Shortfall {
    /// `options` are those that ask for the file by name.
    pub(super) fn words(self, options: &str) -> String {
        match self {
            Self::Saved => {
                "changes from before someone else saved it, since it comes back with their save".to_owned()
            }
            Self::Shared => "changes from before its deletion, which may be someone else's \
                (with --file and --yes, they are reversed too)"
                .to_owned(),
            Self::LeftDeleted => {
                format!(
                    "left deleted, though someone else may have written it too (with {options}, it comes back)"
                )
            }
        }
    }
}

/// Reverses one path, whether or not it has been deleted. With `spares_shared`, what someone may have written during a change
/// is kept.
pub(super) fn reverse<'p>(
    (path, changes): Recorded<'p>,
    rule: Rule,
    contents: &Contents,
    spares_shared: bool,
    is_named: bool,
) -> Result<(Reversed<'p>, Option<Shortfall>)> {
    let back_to = |first: usize| Reversed::of(path, &changes[first..], rule, contents);
    if changes.last().is_none_or(|last| last.change.after.is_some()) {
        return Ok((back_to(0)?, None));
    }
    // The earlier changes can never be reversed after this, so they count as dealt with.
    let back_to_save = |first: usize| Ok((Reversed { changes, ..back_to(first)? }, Some(Shortfall::Saved)));
    let saved = after_last_save(changes);
    let shared = if spares_shared { after_last_shared(changes) } else { 0 };
    let is_made = changes[0].change.before.is_none();
    if is_made && saved > 0 {
        return back_to_save(saved.max(shared));
    }
    if is_made && shared > 0 {
        return Ok((back_to(shared)?, if is_named { None } else { Some(Shortfall::LeftDeleted) }));
    }
    // A save that can be merged is kept that way.
    let reversed = back_to(shared)?;
    if saved > shared && matches!(reversed.outcome, Outcome::Conflict) {
        return back_to_save(saved);
    }
    Ok((reversed, if shared > 0 { Some(Shortfall::Shared) } else { None }))
}

/// The position of the last change that found other contents than the one before it had left. It is 0 if there is none.
fn after_last_save(changes: &[Logged<Change>]) -> usize {
    let is_saved_between = |pair: &[Logged<Change>]| {
        let [left, found] = [pair[0].change.after.as_ref(), pair[1].change.before.as_ref()];
        found.is_some() && !is_folder(found) && !same(left, found)
    };
    changes.windows(2).rposition(is_saved_between).map_or(0, |nth| nth + 1)
}

/// The position after the last change during which someone else wrote the file too. It is 0 if there is none.
fn after_last_shared(changes: &[Logged<Change>]) -> usize {
    let is_shared = |it: &Logged<Change>| it.change.shared_since_us.is_some() && it.change.after.is_some();
    changes.iter().rposition(is_shared).map_or(0, |nth| nth + 1)
}
