//! A shell command, taken apart: each simple command in it, however deep in pipes, substitutions or wrappers.
//!
//! Where the grammar and bash might read the text differently, the script counts as not parsed.

mod catastrophes;
mod git;
mod programs;
mod reader;
mod word;
mod wrappers;

use std::path::{Path, PathBuf};

use coderd_encoding::sha256_hex;
use coderd_protocol::event::{Access, VcsChange};

pub use self::git::may_move_refs_back;
pub(crate) use self::word::{Form, Word};

const MAX_PARTS: usize = 2000;
#[rustfmt::skip]
const INTERPRETERS: &[&str] = &[
    "sh", "bash", "zsh", "dash", "fish", "pwsh", "python", "node", "deno", "bun", "tsx", "ts-node", "ruby", "perl", "php", "lua",
    "Rscript", "julia", "psql", "mysql", "sqlite", "duckdb", "osascript",
];
const SHELLS: &[&str] = &["sh", "bash", "zsh", "dash", "ksh", "fish", "shell", "$SHELL"];
const CODE_OPTIONS: &[&str] = &["-c", "-e", "-E", "-r", "--eval", "--command", "--call", "eval"];

/// What a command's text shows.
#[derive(Debug, Default)]
pub struct Script {
    pub(crate) parts: Vec<Part>,
    /// Why some of it could not be understood.
    pub(crate) unparsed: Option<String>,
    /// What is catastrophic about it.
    pub(crate) catastrophe: Option<&'static str>,
    /// The words of each simple command that is written out in full, with the folder that it runs in.
    pub commands: Vec<(Vec<String>, PathBuf)>,
    /// Whether it has a here-document or a here-string, and whether it has a pipe.
    has_document: bool,
    has_pipe: bool,
    /// What it is seen to do. It may do more.
    pub effects: Vec<Effect>,
}

/// Something that a command's text shows it to do. Paths are absolute, and their links are not resolved.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Effect {
    /// It reads a file, or what is under a folder.
    Read(PathBuf),
    /// It changes to a folder, which must exist for the other paths to be right.
    Enter(PathBuf),
    /// It writes a file.
    Write(PathBuf),
    /// It deletes a file, or what is under a folder.
    Delete(PathBuf),
    /// It fetches from a host.
    Fetch(String, u16),
    /// It changes a repository, with this command.
    Vcs(VcsChange, String),
    /// It expands a variable.
    Variable(String),
}

/// How harmless a simple command is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum CommandClass {
    /// It changes nothing, and reads only what it names.
    Plain,
    /// It changes nothing, and may show files that it does not name.
    Sweeping,
    /// It could do anything.
    #[default]
    Other,
}

/// One simple command.
#[derive(Debug, Default)]
pub(crate) struct Part {
    /// Its assignments, but for harmless ones.
    pub(crate) variables: Vec<String>,
    /// Its program and arguments. Git's own options are left out.
    pub(crate) words: Vec<Word>,
    pub(crate) class: CommandClass,
    /// Whether it is the shell's own doing, such as an assignment or a redirection, and starts no program.
    pub(crate) is_shell: bool,
    /// Names the whole script, if that may give it code on its input. A grant for it then covers no other.
    pub(crate) input: Option<String>,
}

impl Part {
    /// The program's name, without its folder.
    pub(crate) fn program(&self) -> &str {
        self.words.first().and_then(|word| word.text.rsplit('/').next()).unwrap_or_default()
    }

    /// Whether it is, or starts, a program that runs whatever it is given.
    fn has_interpreter(&self) -> bool {
        self.words.iter().any(|word| word.text == "-" || is_interpreter(&word.text))
    }

    /// Whether its code is in its own words, or on its input.
    pub(crate) fn is_given_code(&self) -> bool {
        let has_code = self.words.iter().any(|word| CODE_OPTIONS.contains(&word.text.as_str()));
        let starts_another =
            self.words.iter().any(|word| ["exec", "run", "dlx"].contains(&word.text.as_str()));
        self.input.is_some() || (has_code && (starts_another || self.has_interpreter()))
    }

    pub(crate) fn text(&self) -> String {
        let words = self.variables.iter().chain(self.words.iter().map(|word| &word.text));
        words.map(|word| quote(word)).collect::<Vec<_>>().join(" ")
    }
}

/// Whether a program runs the code that it is given.
pub fn is_interpreter(program: &str) -> bool {
    let name = program.rsplit('/').next().unwrap_or_default();
    INTERPRETERS.contains(&name.trim_end_matches(|it: char| it.is_ascii_digit() || it == '.'))
}

pub(crate) fn quote(word: &str) -> String {
    if !word.is_empty() && word.chars().all(|it| it.is_alphanumeric() || "-_./=:,+@%*".contains(it)) {
        return word.to_owned();
    }
    format!("'{}'", word.replace('\'', r"'\''"))
}

impl Script {
    /// Takes apart a command that starts in `cwd`, for a user whose home is `home`.
    pub fn parse(command: &str, cwd: &Path, home: &Path) -> Self {
        let mut script = reader::read(command, cwd, home);
        for part in script.parts.iter_mut().filter(|part| part.class == CommandClass::Other && !part.is_shell)
        {
            let takes_message = ["git", "gh"].contains(&part.program());
            if (script.has_document && !takes_message) || (script.has_pipe && part.has_interpreter()) {
                part.input = Some(format!("input:{:.24}", sha256_hex(command.as_bytes())));
            }
        }
        script
    }

    /// The programs that it names.
    pub fn programs(&self) -> impl Iterator<Item = &str> {
        self.parts
            .iter()
            .filter(|part| !part.is_shell)
            .filter_map(|part| Some(part.words.first()?.text.as_str()))
    }

    /// The words after one of git's commands, each time that it runs that.
    pub fn git_arguments(&self, command: &str) -> Vec<Vec<&str>> {
        let is_it = |part: &&Part| {
            part.program() == "git" && part.words.get(1).is_some_and(|word| word.text == command)
        };
        self.parts
            .iter()
            .filter(is_it)
            .map(|part| part.words.iter().skip(2).map(|word| word.text.as_str()).collect())
            .collect()
    }

    /// Whether it runs git with some word among the arguments.
    pub fn gives_git(&self, word: &str) -> bool {
        self.parts.iter().any(|part| part.program() == "git" && part.words.iter().any(|it| it.text == word))
    }

    /// The commands of git's that it runs, such as `push`.
    pub fn git_commands(&self) -> impl Iterator<Item = &str> {
        self.parts
            .iter()
            .filter(|part| part.program() == "git")
            .filter_map(|part| Some(part.words.get(1)?.text.as_str()))
    }

    /// Whether every part plainly changes nothing.
    pub fn is_read_only(&self) -> bool {
        self.unparsed.is_none() && self.parts.iter().all(|part| part.class != CommandClass::Other)
    }

    /// Whether every part also reads only what it names.
    pub fn is_plain(&self) -> bool {
        self.unparsed.is_none() && self.parts.iter().all(|part| part.class == CommandClass::Plain)
    }

    /// What a call that runs it declares. `locate` resolves a path, and gives `None` for a read of nothing.
    pub fn accesses(
        &self,
        command: &str,
        locate: impl Fn(&Effect, &Path) -> Option<String>,
        is_secret: impl Fn(&str) -> bool,
    ) -> Vec<Access> {
        let mut accesses =
            vec![Access::Process { command: command.to_owned(), read_only: self.is_read_only() }];
        for effect in self.effects.iter().take(MAX_PARTS) {
            let access = match effect.clone() {
                Effect::Read(path) | Effect::Enter(path) => {
                    locate(effect, &path).map(|path| Access::FileRead { path })
                }
                Effect::Write(path) => locate(effect, &path).map(|path| Access::FileWrite { path }),
                Effect::Delete(path) => locate(effect, &path).map(|path| Access::FileDelete { path }),
                Effect::Fetch(host, port) => Some(Access::Network { host, port }),
                Effect::Vcs(change, command) => Some(Access::Vcs { change, command }),
                Effect::Variable(name) => is_secret(&name).then_some(Access::Secret { name }),
            };
            accesses.extend(access.filter(|access| !accesses.contains(access)));
        }
        accesses
    }

    /// Says that its paths may not be what its text shows.
    pub fn doubt(&mut self) {
        self.parts.push(Part {
            words: vec![Word::new("cd", Form::Computed)],
            is_shell: true,
            ..Part::default()
        });
    }

    /// Whether it calls `gh`, and needs the user's credentials for nothing but reading through that. Words that are computed are
    /// judged again once they are known.
    pub fn only_reads_github(&self, own_host: Option<&str>) -> bool {
        let is_gh = |part: &Part| !part.is_shell && part.words.first().is_some_and(|word| word.text == "gh");
        let is_fine = |part: &Part| {
            let arguments: Vec<&str> = part.words.iter().skip(1).map(|word| word.text.as_str()).collect();
            if is_gh(part) {
                part.variables.iter().all(|it| crate::gh::is_passed_on(it))
                    && crate::gh::only_reads(&arguments, own_host)
            } else {
                !git::needs_credentials(part, || false)
            }
        };
        self.unparsed.is_none() && self.parts.iter().any(is_gh) && self.parts.iter().all(is_fine)
    }

    /// Takes note that a command has a terminal. If it is a shell and no more, its script is what is typed, which is judged then.
    pub fn note_terminal(&mut self, command: &str) {
        let (before, last) =
            command.rsplit_once("&&").or(command.rsplit_once(';')).unwrap_or(("true", command));
        let is_plain = |word: &str| word.chars().all(|it| it.is_ascii_alphanumeric() || "_-=./".contains(it));
        let mut words = last.split_whitespace().skip_while(|word| word.contains('=') && is_plain(word));
        let is_option =
            |word: &str| word.starts_with('-') && word.chars().all(|it| it == '-' || it.is_ascii_lowercase());
        let is_understood = || Self::parse(before, Path::new("/"), Path::new("/")).unparsed.is_none();
        if words.next().is_some_and(|program| SHELLS.contains(&program) && program != "$SHELL")
            && words.all(is_option)
            && is_understood()
        {
            self.unparsed = None;
        }
    }

    /// Takes apart what is typed at the terminal of a running command. If that is no shell, the text may be in any language, so
    /// only the commands that it seems to hold count.
    pub fn parse_typed(typed: &str, running: &str, cwd: &Path, home: &Path) -> Self {
        let running = Self::parse(running, cwd, home);
        // `bash run.sh` runs a script, which reads what is typed in its own way.
        let is_shell = |part: &Part| {
            let last = part.words.iter().rfind(|word| !word.is_option());
            part.program() == "ssh"
                || last.is_some_and(|word| SHELLS.contains(&word.text.rsplit('/').next().unwrap_or_default()))
        };
        let mut script = Self::parse(
            &typed.replace("\r\n", "\n").replace(['\r', '\x03'], "\n").replace('\x04', ""),
            cwd,
            home,
        );
        if !running.parts.iter().any(is_shell) {
            script.unparsed = None;
            script.effects.retain(|effect| matches!(effect, Effect::Vcs(..)));
        } else if typed.contains(|it: char| it.is_control() && !"\r\n\x03\x04".contains(it)) {
            script.unparsed = Some("it has keys that edit the line".to_owned());
        }
        script.commands.clear();
        script.parts.push(Part {
            words: vec![Word::new("input", Form::Computed)],
            is_shell: true,
            ..Part::default()
        });
        script
    }

    /// Whether it needs the user's credentials, and does nothing else but read and keep git's books.
    /// `signs` says whether git is set to sign commits.
    pub fn only_needs_credentials(&self, signs: impl Fn() -> bool) -> bool {
        let is_tame = |part: &Part| {
            part.class == CommandClass::Plain
                || is_plain_jq(part)
                || git::is_bookkeeping(part)
                || git::needs_credentials(part, || false)
        };
        self.unparsed.is_none()
            && self.parts.iter().all(is_tame)
            && self.parts.iter().any(|part| git::needs_credentials(part, &signs))
    }
}

/// Whether a part is `jq` with one filter that reads only its input.
fn is_plain_jq(part: &Part) -> bool {
    let Some((program, arguments)) = part.words.split_first() else { return false };
    let is_harmless = |word: &&Word| {
        word.text
            .strip_prefix('-')
            .is_some_and(|it| !it.is_empty() && it.chars().all(|it| "rcejsSM".contains(it)))
    };
    let others: Vec<_> = arguments.iter().filter(|word| !is_harmless(word)).collect();
    let is_filter = |word: &&Word| {
        word.form == Form::Literal && !word.is_option() && !crate::gh::jq_reaches_out(&word.text)
    };
    program.text == "jq" && part.variables.is_empty() && others.len() <= 1 && others.iter().all(is_filter)
}
