//! Finding a setting by its key, and saying what it is, for `coder config` and for `/config`.

use coderd_protocol::Problem;
use coderd_protocol::api::{ConfigEntry, Origin};

use crate::exit::usage;

/// The entries for a key: one for each layer that holds.
pub(crate) fn find<'e>(entries: &'e [ConfigEntry], key: &str) -> Result<Vec<&'e ConfigEntry>, Problem> {
    let found: Vec<_> = entries.iter().filter(|entry| entry.key == key).collect();
    if !found.is_empty() {
        return Ok(found);
    }
    let likeness = |entry: &&ConfigEntry| strsim::normalized_damerau_levenshtein(&entry.key, key);
    let nearest =
        entries.iter().max_by(|a, b| likeness(a).total_cmp(&likeness(b))).filter(|it| likeness(it) > 0.55);
    let advice = nearest
        .map_or("`coder config show` lists them.".to_owned(), |it| format!("Did you mean `{}`?", it.key));
    Err(usage(format!("there is no setting `{key}`")).advise(advice))
}

/// A warning, if a value that the user has just set does not do all that it seems to.
pub(crate) fn caveat(entries: &[ConfigEntry], key: &str) -> Option<String> {
    let entry = entries
        .iter()
        .find(|entry| entry.key == key)
        .filter(|it| matches!(it.origin, Origin::Project | Origin::Environment))?;
    Some(format!(
        "It is saved, but here the {} sets {key} to {}, which wins.",
        entry.origin,
        entry.value.as_deref()?
    ))
}

/// A value as it would be typed.
pub(crate) fn unquoted(toml: &str) -> String {
    toml.parse::<toml::Value>()
        .ok()
        .and_then(|value| value.as_str().map(str::to_owned))
        .unwrap_or_else(|| toml.to_owned())
}
