//! What models that were trained on other tools call ours, and their arguments.

use serde_json::Value;

#[rustfmt::skip]
const TOOLS: &[(&str, &[&str])] = &[
    ("read", &["read_file", "view_file", "open_file", "list_dir", "list_directory"]),
    ("write", &["write_file", "create_file"]),
    ("edit", &["edit_file", "str_replace", "multiedit"]),
    ("shell", &["bash", "sh", "run_command", "run_shell_command", "execute_command", "terminal"]),
    ("patch", &["apply_patch", "apply_diff"]),
    ("fetch", &["web_fetch", "fetch_url"]),
];

#[rustfmt::skip]
const ARGUMENTS: &[(&str, &[&str])] = &[
    ("path", &["file_path", "filepath", "file", "filename", "file_name", "dir", "directory", "folder"]),
    ("content", &["contents", "text", "file_text"]),
    ("old", &["old_string", "old_str", "old_text", "search"]),
    ("new", &["new_string", "new_str", "new_text", "replace", "replacement"]),
    ("all", &["replace_all"]),
    ("command", &["cmd"]),
    ("background", &["run_in_background", "is_background"]),
    ("pattern", &["query", "regex"]),
    ("glob", &["include"]),
    ("offset", &["start_line"]),
    ("items", &["todos"]),
    ("patch", &["input", "diff", "patch_text"]),
    ("text", &["content"]),
    ("arguments", &["args", "parameters"]),
];

/// Remarks for a reader, which change nothing about a call.
const REMARKS: &[&str] = &["description", "explanation", "justification"];

fn squeezed(name: &str) -> String {
    name.replace(['_', '-'], "").to_lowercase()
}

fn stands_for(table: &[(&str, &[&str])], ours: &str, theirs: &str) -> bool {
    let aliases = table.iter().filter(|(name, _)| *name == ours).flat_map(|(_, aliases)| *aliases);
    aliases.chain([&ours]).any(|name| squeezed(name) == squeezed(theirs))
}

pub(crate) fn names_tool(ours: &str, theirs: &str) -> bool {
    stands_for(TOOLS, ours, theirs)
}

/// Brings arguments into a schema's terms. Whatever is still wrong is left for the parser to explain.
pub(crate) fn normalise(value: &mut Value, schema: &Value) {
    let (kind, properties) = (schema["type"].as_str(), schema["properties"].as_object());
    if let Some(text) = value.as_str().filter(|_| kind.is_some_and(|kind| kind != "string"))
        && let Ok(parsed) = serde_json::from_str(text)
    {
        *value = parsed;
    }
    match (value, properties) {
        (Value::Array(items), _) => items.iter_mut().for_each(|item| normalise(item, &schema["items"])),
        (Value::Object(fields), Some(properties)) => {
            fields.retain(|name, _| properties.contains_key(name) || !REMARKS.contains(&name.as_str()));
            for (ours, schema) in properties {
                let is_alias =
                    |name: &&String| !properties.contains_key(*name) && stands_for(ARGUMENTS, ours, name);
                if let Some(alias) =
                    fields.keys().find(is_alias).filter(|_| !fields.contains_key(ours)).cloned()
                {
                    let value = fields.remove(&alias).unwrap_or_default();
                    fields.insert(ours.clone(), value);
                }
                fields.get_mut(ours).into_iter().for_each(|field| normalise(field, schema));
            }
        }
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::call::Tool;

    fn as_edit(mut arguments: Value) -> Value {
        normalise(&mut arguments, &serde_json::from_str(crate::edit::Edit::PARAMETERS).unwrap());
        arguments
    }

    #[test]
    fn other_names_and_quoted_values_are_understood_at_any_depth() {
        let edits = json!([{"oldString": "1", "new_str": "true", "replace_all": "true"}]).to_string();
        assert_eq!(
            as_edit(json!({"filePath": "a", "edits": edits, "description": "why"})),
            json!({"path": "a", "edits": [{"old": "1", "new": "true", "all": true}]})
        );
    }

    #[test]
    fn an_alias_never_replaces_the_real_argument() {
        assert_eq!(as_edit(json!({"path": "a", "file": "b"})), json!({"path": "a", "file": "b"}));
    }
}
