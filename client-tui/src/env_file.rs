//! `--env-file`: more variables for this command, as if they had been exported. A value is taken as it was typed. Only
//! `${NAME}` is filled in, and only between double quotes does a backslash mean anything.

use std::path::Path;

use coderd_protocol::{Env, Problem, ProblemKind};

const FORM: &str =
    "Write it as NAME=value, with single quotes around a value that is to stay exactly as it is.";

/// Adds a file's variables. One that is set already keeps its value.
pub(crate) fn load(path: &Path, env: &mut Env) -> Result<(), Problem> {
    let failed = |why: String| ProblemKind::Settings.because(format!("{}{why}", path.display()));
    let bytes =
        std::fs::read(path).map_err(|error| failed(format!(": {error}")).advise("Correct --env-file."))?;
    let (text, _, is_damaged) = encoding_rs::UTF_8.decode(&bytes);
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    if let Some(line) =
        text.lines().position(|line| (is_damaged && line.contains('\u{fffd}')) || line.contains('\0'))
    {
        return Err(
            failed(format!(":{}: this line is not UTF-8", line + 1)).advise("Save the file as UTF-8.")
        );
    }
    // No message quotes a line, which may hold a key.
    add_all(&text, env).map_err(|(line, why)| failed(format!(":{line}: {why}")).advise(FORM))
}

/// The error is a line's number, and what is wrong there.
fn add_all(text: &str, env: &mut Env) -> Result<(), (usize, String)> {
    let given = env.clone();
    let mut rest = text.trim_start();
    while !rest.is_empty() {
        let (line, later) = rest.split_once('\n').unwrap_or((rest, ""));
        let at = |why: String| (text.matches('\n').count() - rest.matches('\n').count() + 1, why);
        if line.starts_with('#') {
            rest = later.trim_start();
            continue;
        }
        let unreadable = || at("this line can't be read".to_owned());
        let (name, after) = rest.split_once('=').ok_or_else(unreadable)?;
        let name = name.strip_prefix("export ").unwrap_or(name).trim_matches([' ', '\t']);
        if name.is_empty() || !name.chars().all(|it| it.is_ascii_alphanumeric() || "_.-".contains(it)) {
            return Err(unreadable());
        }
        let (value, later) = value_of(after, env).map_err(at)?;
        if given.get(name).is_none() {
            env.set(name, value);
        }
        rest = later.trim_start();
    }
    Ok(())
}

/// The value at the start of a text, and the lines after it.
fn value_of<'t>(text: &'t str, env: &Env) -> Result<(String, &'t str), String> {
    let opened = text.trim_start_matches([' ', '\t']);
    let Some(quote) = opened.chars().next().filter(|it| ['"', '\''].contains(it)) else {
        let (line, later) = text.split_once('\n').unwrap_or((text, ""));
        let is_json = opened.starts_with(['{', '[']) && line.trim_end().ends_with(['}', ']']);
        let comment = [" #", "\t#"].iter().filter_map(|mark| line.find(mark)).min();
        let value = if is_json { line } else { line.split_at(comment.unwrap_or(line.len())).0 };
        return Ok((filled_in(value.trim(), env)?, later));
    };
    // The closing quote is the first that has nothing after it on its line, or only a comment.
    let inside = opened.strip_prefix(quote).unwrap_or_default();
    for (end, _) in inside.match_indices(quote) {
        let (value, after) = inside.split_at(end);
        let after = after.strip_prefix(quote).unwrap_or_default();
        let (tail, later) = after.split_once('\n').unwrap_or((after, ""));
        let is_last =
            tail.trim().is_empty() || (tail.starts_with([' ', '\t']) && tail.trim_start().starts_with('#'));
        if is_last {
            return Ok((
                if quote == '"' { filled_in(&unescaped(value)?, env)? } else { value.to_owned() },
                later,
            ));
        } else if quote == '\'' || !value.ends_with('\\') {
            break;
        }
    }
    Err("its quote is not closed at the end of the value".to_owned())
}

/// A value with any other backslash in it, or that starts with a drive, is a path or a pattern and stays as it is.
fn unescaped(value: &str) -> Result<String, String> {
    let mut plain = String::new();
    let mut characters = value.chars();
    if value.get(1..3) == Some(":\\") && value.get(3..4) != Some("\\") {
        return Ok(value.to_owned());
    }
    while let Some(character) = characters.next() {
        plain.push(match character {
            '\\' => match characters.next() {
                Some('n') => '\n',
                Some(escaped @ ('"' | '\\')) => escaped,
                _ => return Ok(value.to_owned()),
            },
            _ => character,
        });
    }
    // A key or JSON has escapes. Anything else may as well be a path, such as `dir\name`.
    if plain != value && !value.contains("-----BEGIN") && !value.contains("\\\"") {
        return Err("its backslash may be an escape or not; put the value between single quotes, with real line breaks".to_owned());
    }
    Ok(plain)
}

fn filled_in(value: &str, env: &Env) -> Result<String, String> {
    let mut parts = value.split("${");
    let mut whole = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        let known = part.split_once('}').and_then(|(name, rest)| Some([env.get(name)?, rest]));
        whole.extend(known.ok_or("it has a ${…} that names no variable which is set")?);
    }
    Ok(whole)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn value(text: &str) -> Result<String, usize> {
        let mut env: Env = [("BASE", "/b")].into_iter().collect();
        add_all(text, &mut env).map_err(|(line, _)| line)?;
        Ok(env.get("A").unwrap().to_owned())
    }

    #[test]
    fn a_value_stays_as_it_was_typed() {
        for (text, expected) in [
            ("A=pa$sword9", "pa$sword9"),
            (r"A=C:\Users\me", r"C:\Users\me"),
            (r#"A="C:\new\""#, r"C:\new\"),
            (r#"A="pa$sword9 \d""#, r"pa$sword9 \d"),
            ("# a note\n\nexport A = two words # a note\n", "two words"),
            (r#"A={"a":"b #c"}"#, r#"{"a":"b #c"}"#),
            ("A=it's#1", "it's#1"),
            ("A='${X}\nmore' # a note\nB=1", "${X}\nmore"),
            (r#"A="one\n\"two\" ${BASE}""#, "one\n\"two\" /b"),
        ] {
            assert_eq!(value(text).as_deref(), Ok(expected), "{text}");
        }
    }

    #[test]
    fn what_can_t_be_kept_is_refused_with_its_line() {
        for text in [
            "B=1\nA=${UNSET}",
            "\nA=\"open\nB=\"1\"",
            "B=1\njust words\nA=1",
            "B=1\nA='it's'",
            "\nA=\"dir\\name\"",
        ] {
            assert_eq!(value(text), Err(2), "{text}");
        }
    }
}
