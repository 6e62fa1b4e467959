//! One word of a command, as the program will get it.

use std::path::{Path, PathBuf};

use tree_sitter::Node;

use super::reader::{children, text_of};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Form {
    Literal,
    /// The shell replaces it with the names of files.
    Glob,
    /// It is known only when the command runs. Its text is then its source.
    Computed,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Word {
    pub(crate) text: String,
    pub(crate) form: Form,
}

impl Word {
    pub(crate) fn new(text: &str, form: Form) -> Self {
        Self { text: text.to_owned(), form }
    }

    /// A word with no quotes in it.
    pub(super) fn bare(text: &str, home: &Path) -> Self {
        let mut word = Self::new("", Form::Literal);
        word.push_unquoted(text, true, home);
        word
    }

    pub(super) fn read(node: Node<'_>, source: &str, home: &Path) -> Self {
        let mut word = Self::new("", Form::Literal);
        let mut unquoted = String::new();
        word.push(node, source, home, &mut unquoted);
        if unquoted.contains('{') && (unquoted.contains(',') || unquoted.contains("..")) {
            word.form = Form::Computed;
        }
        word
    }

    fn push(&mut self, node: Node<'_>, source: &str, home: &Path, unquoted: &mut String) {
        let text = text_of(node, source);
        match node.kind() {
            "word" | "number" if node.named_child_count() == 0 => {
                self.push_unquoted(text, self.text.is_empty(), home);
                unquoted.push_str(text);
            }
            "raw_string" => self.text.push_str(text.get(1..text.len() - 1).unwrap_or_default()),
            "string" => {
                let mut done = node.start_byte() + 1;
                for inner in children(node).into_iter().filter(|inner| inner.kind() != "string_content") {
                    self.push_quoted(source.get(done..inner.start_byte()).unwrap_or_default());
                    self.push(inner, source, home, unquoted);
                    done = inner.end_byte();
                }
                self.push_quoted(source.get(done..node.end_byte() - 1).unwrap_or_default());
            }
            "concatenation" | "command_name" => {
                let mut done = node.start_byte();
                for inner in children(node) {
                    // The grammar leaves a `$` before a quote out of every piece.
                    self.form = if inner.start_byte() > done { Form::Computed } else { self.form };
                    self.push(inner, source, home, unquoted);
                    done = inner.end_byte();
                }
            }
            _ if variable_name(text) == Some("HOME") => self.text.push_str(&home.to_string_lossy()),
            _ => {
                self.text.push_str(text);
                self.form = Form::Computed;
            }
        }
    }

    fn push_unquoted(&mut self, mut text: &str, is_start: bool, home: &Path) {
        if is_start && let Some(rest) = text.strip_prefix('~') {
            if rest.is_empty() || rest.starts_with('/') {
                self.text.push_str(&home.to_string_lossy());
                text = rest;
            } else {
                self.form = Form::Computed;
            }
        }
        let mut characters = text.chars();
        while let Some(character) = characters.next() {
            if "*?[".contains(character) {
                self.form = self.form.max(Form::Glob);
            }
            self.text.extend(if character == '\\' { characters.next() } else { Some(character) });
        }
    }

    fn push_quoted(&mut self, text: &str) {
        let mut characters = text.chars().peekable();
        while let Some(character) = characters.next() {
            let escaped = characters.next_if(|next| character == '\\' && "$`\"\\\n".contains(*next));
            if escaped != Some('\n') {
                self.text.push(escaped.unwrap_or(character));
            }
        }
    }

    pub(crate) fn is_option(&self) -> bool {
        self.text.len() > 1 && self.text.starts_with('-')
    }

    /// Whether it is one of these options: in a cluster, with a value, or cut short as GNU programs allow.
    pub(crate) fn is_any_option(&self, options: &[&str]) -> bool {
        let name = self.text.split('=').next().unwrap_or_default();
        let matches = |option: &&str| match (option.strip_prefix("--"), name.strip_prefix("--")) {
            (Some(long), Some(given)) => !given.is_empty() && long.starts_with(given),
            (None, None) if option.len() == 2 => name.contains(option.trim_start_matches('-')),
            _ => name == *option,
        };
        self.is_option() && options.iter().any(matches)
    }

    /// The path that it names. For a glob, that is the folder which holds all that it can match.
    pub(super) fn path(&self, cwd: Option<&Path>) -> Option<PathBuf> {
        let fixed = match self.form {
            Form::Literal => &self.text,
            Form::Glob => {
                let (fixed, rest) = self.text.split_at(self.text.find(['*', '?', '['])?);
                let folder = fixed.split_at(fixed.rfind('/').map_or(0, |slash| slash + 1));
                let may_climb = rest.contains("..") || (folder.1.starts_with('.') && rest.contains('/'));
                (!may_climb).then_some(folder.0)?
            }
            Form::Computed => return None,
        };
        if cfg!(windows) && fixed.starts_with('/') && !fixed.starts_with("/dev/") {
            // Where any other path from Git Bash's root leads, such as /tmp, only that shell knows.
            return crate::from_git_bash(fixed).map(PathBuf::from);
        }
        let path = Path::new(fixed);
        if path.is_absolute() { Some(path.to_owned()) } else { Some(cwd?.join(path)) }
    }
}

/// The name in `$NAME` or `${NAME}`.
pub(super) fn variable_name(text: &str) -> Option<&str> {
    let name = text.trim_start().strip_prefix('$')?;
    let name = name.strip_prefix('{').and_then(|name| name.strip_suffix('}')).unwrap_or(name);
    (!name.is_empty() && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_'))
        .then_some(name)
}

/// Whether text that the grammar took for plain has a substitution in it.
pub(super) fn hides_substitution(text: &str) -> bool {
    let live = text.replace(r"\\", "").replace(r"\`", "").replace(r"\$", "");
    live.contains('`') || live.contains("$(") || live.contains("$[")
}
