//! From a command's text to its [`Script`], by way of its syntax tree.

use std::path::{Path, PathBuf};

use tree_sitter::{Node, Parser};

use super::wrappers::{self, Inner};
use super::{CommandClass, Effect, Form, MAX_PARTS, Part, Script, Word, catastrophes, git, word};

const MAX_DEPTH: usize = 100;
/// Variables that don't change which code a program runs.
const HARMLESS_VARIABLES: &[&str] = &[
    "LANG",
    "LC_ALL",
    "TZ",
    "CI",
    "DEBUG",
    "NO_COLOR",
    "FORCE_COLOR",
    "NODE_ENV",
    "RUST_LOG",
    "RUST_BACKTRACE",
];
const DEVICES: &[&str] =
    &["/dev/null", "/dev/stdin", "/dev/stdout", "/dev/stderr", "/dev/zero", "/dev/urandom", "-"];

pub(super) fn read(command: &str, cwd: &Path, home: &Path) -> Script {
    let mut reader =
        Reader { script: Script::default(), home, cwd: Some(cwd.to_owned()), depth: 0, nested: 0 };
    reader.source(command, &[]);
    if reader.script.effects.len() > MAX_PARTS {
        reader.give_up("it is too large");
    }
    if reader.script.unparsed.is_some() {
        reader.skim(command);
        reader.skim(&without_redirections(command));
    }
    reader.script
}

fn without_redirections(command: &str) -> String {
    let mut pieces = command.split(['<', '>']);
    let first = pieces.next().unwrap_or_default().to_owned();
    pieces.fold(first, |text, piece| {
        text + piece.trim_start().trim_start_matches(|it: char| !it.is_whitespace() && !";|()".contains(it))
    })
}

/// Walks a command's syntax tree and builds its `Script`, following the folder that each part runs in.
pub(super) struct Reader<'a> {
    pub(super) script: Script,
    home: &'a Path,
    /// `None` once it depends on how the script runs.
    pub(super) cwd: Option<PathBuf>,
    depth: usize,
    /// How many sources deep it is. Places in any but the outermost are not places in the command.
    nested: usize,
}

pub(super) fn children(node: Node<'_>) -> Vec<Node<'_>> {
    node.named_children(&mut node.walk()).collect()
}

pub(super) fn text_of<'s>(node: Node<'_>, source: &'s str) -> &'s str {
    source.get(node.byte_range()).unwrap_or_default()
}

impl Reader<'_> {
    pub(super) fn give_up(&mut self, why: &str) {
        self.script.unparsed.get_or_insert_with(|| why.to_owned());
    }

    fn source(&mut self, source: &str, variables: &[String]) {
        let mut parser = Parser::new();
        let tree = parser
            .set_language(&tree_sitter_bash::LANGUAGE.into())
            .ok()
            .and_then(|()| parser.parse(source, None));
        let Some(tree) = tree.filter(|tree| !tree.root_node().has_error()) else {
            return self.give_up("its syntax is unusual");
        };
        let splits_word = |(at, _)| {
            let is_filled = |at: Option<usize>| {
                at.and_then(|at| source.as_bytes().get(at)).is_some_and(|it| !it.is_ascii_whitespace())
            };
            is_filled(usize::checked_sub(at, 1)) && is_filled(Some(at + 2))
        };
        if source.match_indices("\\\n").any(splits_word) || source.contains(['\r', '\x0b', '\x0c']) {
            self.give_up("it has an unusual line break");
        }
        if !variables.is_empty() {
            self.shell_part(&variables.join(" "));
        }
        self.nested += 1;
        self.node(tree.root_node(), source);
        self.nested -= 1;
    }

    /// The fallback for text that can't be parsed: every run of words is treated as a command, so that denials still apply.
    fn skim(&mut self, source: &str) {
        let source = source
            .replace("\\\n", "")
            .replace("${HOME}", "~")
            .replace("$HOME", "~")
            .replace(['"', '\'', '\\'], "");
        for run in source.split(|it| ";&|()`{}\n\r<>".contains(it)).take(MAX_PARTS) {
            let words: Vec<_> = run.split_whitespace().map(|word| Word::bare(word, self.home)).collect();
            for start in 0..words.len().min(8) {
                let mut part = Part { words: words[start..].to_vec(), ..Part::default() };
                git::drop_own_options(&mut part);
                self.script.catastrophe =
                    self.script.catastrophe.or(catastrophes::find(&part, self.cwd.as_deref(), self.home));
                self.script.parts.push(part);
            }
        }
    }

    fn node(&mut self, node: Node<'_>, source: &str) {
        self.depth += 1;
        if self.depth > MAX_DEPTH || self.script.parts.len().max(self.script.effects.len()) > MAX_PARTS {
            self.give_up("it is too large");
        } else {
            self.visit(node, source);
        }
        self.depth -= 1;
    }

    fn within(&mut self, node: Node<'_>, source: &str) {
        let text = text_of(node, source);
        if node.named_child_count() == 0 && word::hides_substitution(text) {
            self.give_up("it has a command in an unusual place");
        }
        for child in children(node) {
            self.node(child, source);
        }
    }

    fn visit(&mut self, node: Node<'_>, source: &str) {
        let text = text_of(node, source);
        let before = self.cwd.clone();
        self.script.has_document |= matches!(node.kind(), "heredoc_redirect" | "herestring_redirect");
        self.script.has_pipe |= node.kind() == "pipeline";
        match node.kind() {
            "comment" | "raw_string" | "ansi_c_string" => {}
            "command" => self.command(node, source),
            "redirected_statement" | "file_redirect" | "heredoc_redirect" => self.redirected(node, source),
            "program" | "list" => self.sequence(node, source),
            "pipeline" => {
                for stage in children(node) {
                    self.node(stage, source);
                    self.cwd.clone_from(&before);
                }
            }
            "subshell" | "command_substitution" | "process_substitution" => {
                if text.starts_with('`') && text.contains('\\') {
                    self.give_up("it has escapes between backquotes");
                }
                self.sequence(node, source);
                self.cwd = before;
            }
            "simple_expansion" | "expansion" if word::variable_name(text).is_some() => {
                self.script
                    .effects
                    .extend(word::variable_name(text).map(|name| Effect::Variable(name.to_owned())));
            }
            "word"
            | "number"
            | "string"
            | "string_content"
            | "concatenation"
            | "command_name"
            | "herestring_redirect"
            | "file_descriptor"
            | "variable_name"
            | "special_variable_name"
            | "simple_expansion"
            | "brace_expression"
            | "test_operator"
            | "unary_expression"
            | "binary_expression"
            | "regex"
            | "extglob_pattern"
            | "heredoc_content" => self.within(node, source),
            kind => {
                let is_inert = match kind {
                    "if_statement" | "elif_clause" | "else_clause" | "while_statement" | "do_group"
                    | "negated_command" => true,
                    "compound_statement" => text.starts_with('{'),
                    // A subscript is arithmetic, and arithmetic runs the commands that it finds in values.
                    "test_command" => text.starts_with("[ ") && !text.contains("-v") && !text.contains('$'),
                    _ => false,
                };
                if !is_inert {
                    self.shell_part(text.lines().next().unwrap_or_default());
                }
                if kind == "function_definition" && catastrophes::is_fork_bomb(node, source) {
                    self.script.catastrophe = Some("it is a fork bomb");
                }
                self.within(node, source);
                if self.cwd != before {
                    self.cwd = None;
                }
            }
        }
    }

    /// A `cd` that may not have run, or ran in the background, leaves the folder unknown.
    fn sequence(&mut self, node: Node<'_>, source: &str) {
        let is_list = node.kind() == "list";
        for child in children(node) {
            let before = self.cwd.clone();
            self.node(child, source);
            let next = child.next_sibling().map(|next| next.kind());

            let is_conditional = match child.kind() {
                "command" => child.prev_sibling().is_some_and(|it| it.kind() == "||"),
                _ => !is_list,
            };
            if self.cwd != before && (is_conditional || matches!(next, Some("&" | "||"))) {
                self.cwd = None;
            }
        }
    }

    fn shell_part(&mut self, text: &str) {
        let words = text.split_whitespace().map(|word| Word::new(word, Form::Literal)).collect();
        self.script.parts.push(Part { words, is_shell: true, ..Part::default() });
    }

    fn redirected(&mut self, node: Node<'_>, source: &str) {
        let text = text_of(node, source);
        let all = children(node);
        match node.kind() {
            "heredoc_redirect" => {
                let is_quoted = all.iter().any(|it| {
                    it.kind() == "heredoc_start" && text_of(*it, source).contains(['\'', '"', '\\'])
                });
                if node.child_by_field_name("argument").is_some() {
                    self.give_up("it has arguments after a redirection");
                }
                for child in
                    all.into_iter().filter(|it| !matches!(it.kind(), "heredoc_start" | "heredoc_end"))
                {
                    match child.kind() {
                        "heredoc_body" if is_quoted => {}
                        "heredoc_body" if text_of(child, source).contains('`') => {
                            self.give_up("it has a command in a here-document")
                        }
                        "heredoc_body" => self.within(child, source),
                        _ => self.node(child, source),
                    }
                }
            }
            "file_redirect" => {
                let targets: Vec<_> = all.iter().filter(|it| it.kind() != "file_descriptor").collect();
                if targets.len() > 1 {
                    self.give_up("it has arguments after a redirection");
                }
                let operator = text.trim_start_matches(|it: char| it.is_ascii_digit());
                if let Some(target) = targets.first().filter(|it| it.kind() != "process_substitution") {
                    let word = Word::read(**target, source, self.home);
                    let writes = !operator.starts_with('<') || operator.starts_with("<>");
                    let is_descriptor =
                        operator.get(1..2) == Some("&") && word.text.bytes().all(|it| it.is_ascii_digit());
                    let is_known =
                        is_descriptor || self.touch(&word, if writes { Effect::Write } else { Effect::Read });
                    if writes && self.script.catastrophe.is_none() {
                        self.script.catastrophe = catastrophes::writes_disk(&word.text);
                    }
                    let is_file = !is_descriptor && !DEVICES.contains(&word.text.as_str());
                    if !is_known
                        || (writes && is_file)
                        || word.text.starts_with("/dev/tcp")
                        || word.text.starts_with("/dev/udp")
                    {
                        self.shell_part(text);
                    }
                }
                self.within(node, source);
            }
            _ => self.sequence(node, source),
        }
    }

    /// Notes what is done to a path, and says whether the path is known.
    pub(super) fn touch(&mut self, word: &Word, effect: fn(PathBuf) -> Effect) -> bool {
        if DEVICES.contains(&word.text.as_str()) {
            return true;
        }
        let path = word.path(self.cwd.as_deref());
        self.script.effects.extend(path.clone().map(effect));
        path.is_some()
    }

    fn command(&mut self, node: Node<'_>, source: &str) {
        let mut variables = Vec::new();
        let mut words = Vec::new();
        for child in children(node) {
            match child.kind() {
                "variable_assignment" => {
                    variables.push(text_of(child, source).to_owned());
                    for inner in children(child) {
                        self.node(inner, source);
                    }
                    continue;
                }
                kind if kind.ends_with("_redirect") => {}
                _ => words.push(Word::read(child, source, self.home)),
            }
            self.node(child, source);
        }
        if let Some(cwd) = &self.cwd
            && self.nested == 1
            && words.iter().all(|word| word.form != Form::Computed)
        {
            self.script.commands.push((words.iter().map(|word| word.text.clone()).collect(), cwd.clone()));
        }
        self.simple(variables, words, 0);
    }

    fn simple(&mut self, mut variables: Vec<String>, words: Vec<Word>, wrapped: usize) {
        variables.retain(|assignment| {
            !assignment.split_once('=').is_some_and(|(name, _)| HARMLESS_VARIABLES.contains(&name))
        });
        let mut part = Part { variables, words, ..Part::default() };
        match part.words.first() {
            None => return,
            Some(program) if program.form != Form::Literal => {
                self.give_up("the name of its program is computed")
            }
            Some(_) if wrapped > 8 => return self.give_up("it is wrapped too deeply"),
            Some(_) => {}
        }
        let (is_transparent, inner) = wrappers::unwrap(&part).unwrap_or_default();
        let own = self.describe(&mut part, wrapped > 0);
        let folder = part.words[0].text.rsplit_once('/').map(|(folder, _)| folder);
        if part.variables.is_empty() && folder.is_none_or(|folder| ["/bin", "/usr/bin"].contains(&folder)) {
            part.class = if is_transparent { CommandClass::Plain } else { own };
        }
        self.script.catastrophe =
            self.script.catastrophe.or(catastrophes::find(&part, self.cwd.as_deref(), self.home));
        let inherited = part.variables.clone();
        let before = self.cwd.clone();
        self.script.parts.push(part);
        for inner in inner {
            match inner {
                Inner::Words(more, words) => {
                    self.simple([inherited.clone(), more].concat(), words, wrapped + 1)
                }
                Inner::Source(source) => self.source(&source, &inherited),
                Inner::Unknown(why) => self.give_up(why),
            }
            if self.cwd != before {
                self.cwd = None;
            }
        }
    }
}
