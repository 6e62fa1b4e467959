//! Claude Code's `settings.json`: its hooks, and its permission rules in our terms.

use std::path::{Path, PathBuf};

use coderd_protocol::event::Verdict;
use coderd_protocol::{Env, Problem};
use jsonc_parser::ast::Value;
use jsonc_parser::common::Ranged;
use serde_json::json;

use crate::json::{Document, cause};
use crate::{Hook, Rule, RuleKind};

/// The user's home.
pub fn home(env: &Env) -> Option<PathBuf> {
    env.get("HOME").or(env.get("USERPROFILE")).map(PathBuf::from).filter(|home| home.is_absolute())
}

/// The user's `.claude`.
pub fn folder(env: &Env) -> Option<PathBuf> {
    let moved = env.get("CLAUDE_CONFIG_DIR").map(PathBuf::from).filter(|folder| folder.is_absolute());
    moved.or_else(|| Some(home(env)?.join(".claude")))
}

/// Whether a file turns off its own hooks and those of the files beside and below it.
pub fn disables_hooks(bytes: &[u8]) -> bool {
    let document = Document::new(Path::new(""), bytes);
    matches!(document.root(), Ok(Some(root)) if root.get_boolean("disableAllHooks").is_some_and(|it| it.value))
}

/// The hooks of a file. What can't be used is left out, with a warning.
pub fn hooks(path: &Path, bytes: &[u8], warnings: &mut Vec<Problem>) -> Vec<Hook> {
    let (document, mut hooks) = (Document::new(path, bytes), Vec::new());
    let Ok(Some(root)) = document.root().map_err(|problem| warnings.push(problem)) else { return hooks };
    let Some(events) = root.get("hooks") else {
        return hooks;
    };
    let mut skip =
        |at: &Value<'_>, cause: &str| warnings.push(document.skipping(at.start(), "a hook", cause));
    let Some(events) = events.value.as_object() else {
        skip(&events.value, "`hooks` must map events to lists");
        return hooks;
    };
    for event in &events.properties {
        let groups = event.value.as_array().map_or(std::slice::from_ref(&event.value), |it| &it.elements);
        for group in groups {
            let Some((group, entries)) = group.as_object().and_then(|it| Some((it, it.get_array("hooks")?)))
            else {
                skip(group, "expected an object with a list of `hooks`");
                continue;
            };
            let matcher = group.get("matcher").map(|it| serde_json::Value::from(it.value.clone()));
            for entry in &entries.elements {
                match hook(event.name.as_str(), matcher.as_ref(), &entry.clone().into()) {
                    Ok(hook) => hooks.push(hook),
                    Err(cause) => skip(entry, &cause),
                }
            }
        }
    }
    hooks
}

fn hook(event: &str, matcher: Option<&serde_json::Value>, entry: &serde_json::Value) -> Result<Hook, String> {
    if let Some(kind) = entry["type"].as_str().filter(|kind| *kind != "command") {
        return Err(format!("its type is `{kind}`, and only `command` is run"));
    } else if let Some(key) = ["if", "args"].iter().find(|key| !entry[key].is_null()) {
        return Err(format!("`{key}` is not supported"));
    }
    let command = entry["command"].as_str().ok_or("it has no `command`")?;
    let mut ours = json!({"event": event, "matcher": matcher, "command": command});
    if !entry["timeout"].is_null() {
        // Some files give milliseconds.
        ours["timeout"] = entry["timeout"].as_f64().map(|seconds| seconds.min(86_400.0)).into();
    }
    serde_json::from_value(ours).map_err(|error| cause(&error))
}

/// The permission rules of a file, as they are written.
pub fn rules(path: &Path, bytes: &[u8]) -> Result<Vec<(Verdict, String)>, Problem> {
    let root = Document::new(path, bytes).root()?.map(|root| serde_json::Value::from(Value::Object(root)));
    let root = root.unwrap_or_default();
    let of = |verdict: &Verdict| {
        let list = root["permissions"][verdict.as_str()].as_array().into_iter().flatten();
        list.map(|rule| (*verdict, rule.as_str().map_or_else(|| rule.to_string(), str::to_owned)))
            .collect::<Vec<_>>()
    };
    Ok(Verdict::ALL.iter().flat_map(of).collect())
}

/// One of those as a rule of ours. `folder` holds the file that it is from.
pub fn translate(verdict: Verdict, rule: &str, folder: &Path) -> Result<Rule, String> {
    let (tool, pattern) = rule.strip_suffix(')').and_then(|it| it.split_once('(')).unwrap_or((rule, "*"));
    let path = match pattern.strip_prefix('/') {
        Some(rest) if rest.starts_with('/') => rest.to_owned(),
        Some(rest) => format!("{}/{rest}", glob::Pattern::escape(&folder.to_string_lossy())),
        None if pattern == "*" => "/".to_owned(),
        None => pattern.to_owned(),
    };
    match tool {
        "Bash" if pattern == "*" => Rule::new(RuleKind::Tool, "shell"),
        "Bash" => match pattern.strip_suffix(":*").or(pattern.strip_suffix(" *")) {
            _ if pattern.contains(['|', '&', ';', '<', '>', '$', '`']) => {
                Err("commands are judged part by part, and it is not one plain command".to_owned())
            }
            Some(start) => Rule::new(RuleKind::Command, start),
            None if pattern.ends_with('*') => Rule::new(RuleKind::Command, pattern),
            None if !pattern.contains('*') => Rule::new(RuleKind::Exactly, pattern),
            None if verdict == Verdict::Allow => Err("it would allow more here".to_owned()),
            None => Rule::new(RuleKind::Command, pattern),
        },
        "Read" => Rule::new(RuleKind::Read, &path),
        "Edit" | "Write" | "MultiEdit" if pattern == "*" && verdict == Verdict::Allow => {
            Rule::new(RuleKind::Write, ".")
        }
        "Edit" | "Write" | "MultiEdit" => Rule::new(RuleKind::Write, &path),
        "Grep" | "Glob" | "Task" | "Skill" if pattern == "*" => {
            Rule::new(RuleKind::Tool, &tool.to_lowercase())
        }
        "WebFetch" if let Some(host) = pattern.strip_prefix("domain:").filter(|host| *host != "*") => {
            Rule::new(RuleKind::Host, host)
        }
        _ if tool.starts_with("mcp__") && pattern == "*" => {
            let is_server = tool.matches("__").count() == 1 && !tool.ends_with('*');
            Rule::new(RuleKind::Tool, &format!("{tool}{}", if is_server { "__*" } else { "" }))
        }
        _ => Err("no rule here means that".to_owned()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rules_keep_their_meaning_or_are_refused() {
        let ours =
            |rule| translate(Verdict::Allow, rule, Path::new("/h/.claude")).map(|it| it.to_string()).ok();
        for (theirs, expected) in [
            ("Bash(npm run test:*)", "command(npm run test)"),
            ("Bash(git log *)", "command(git log)"),
            ("Bash(make)", "exactly(make)"),
            ("Read(//etc/hosts)", "read(/etc/hosts)"),
            ("Edit(/notes/**)", "write(/h/.claude/notes/**)"),
            ("Edit", "write(.)"),
            ("WebFetch(domain:docs.rs)", "host(docs.rs)"),
            ("mcp__git", "tool(mcp__git__*)"),
        ] {
            assert_eq!(ours(theirs).as_deref(), Some(expected));
        }
        assert_eq!(["Bash(git * main)", "Bash(a && b)", "WebFetch"].map(ours), [None, None, None]);
    }
}
