//! What well-known programs do with their arguments.

use super::reader::Reader;
use super::{CommandClass, Effect, Form, Part, Word, git};

/// They take no file, whatever their arguments.
#[rustfmt::skip]
const FILELESS: &[&str] = &[
    "echo", "true", "false", ":", "pwd", "whoami", "id", "uname", "sleep", "seq", "basename", "dirname",
    "which", "type", "nproc", "tr",
];
/// Programs that show their files' contents, each with the options that make it do more.
#[rustfmt::skip]
const READERS: &[(&str, &[&str])] = &[
    ("cat", &[]), ("head", &[]), ("tail", &[]), ("nl", &[]), ("tac", &[]), ("rev", &[]), ("cut", &[]),
    ("paste", &[]), ("comm", &[]), ("cmp", &[]), ("od", &[]), ("column", &[]), ("fold", &[]), ("uniq", &[]),
    ("wc", &["--files0-from"]), ("md5sum", &["-c", "--check"]), ("sha256sum", &["-c", "--check"]),
    ("sort", &["-o", "-T", "--output", "--compress-program", "--files0-from", "--temporary-directory"]),
    ("diff", &["-r", "--recursive"]), ("sed", &["-i", "-f", "-e", "--in-place", "--file", "--expression"]),
    ("grep", &["-R", "-f", "-d", "--dereference-recursive", "--file", "--directories"]),
    ("egrep", &["-R", "-f", "-d", "--dereference-recursive", "--file", "--directories"]),
    ("rg", &["-L", "-z", "-f", "--follow", "--pre", "--hostname-bin", "--search-zip", "--file"]),
];
/// Programs that show names and sizes alone.
#[rustfmt::skip]
const LISTERS: &[(&str, &[&str])] = &[
    ("ls", &[]), ("stat", &[]), ("du", &["--files0-from"]), ("df", &[]), ("realpath", &[]), ("readlink", &[]),
    ("tree", &["-o", "-R"]), ("file", &["-C", "-f", "-m", "--compile", "--files-from", "--magic-file"]),
    ("find", &["-exec", "-execdir", "-ok", "-okdir", "-delete", "-fprint", "-fprint0", "-fprintf", "-fls", "-files0-from"]),
];

/// Programs that only print something when they are asked for their version or their help.
#[rustfmt::skip]
const TOOLCHAINS: &[&str] = &[
    "cargo", "rustc", "rustup", "go", "node", "npm", "npx", "pnpm", "yarn", "bun", "deno", "tsc", "python", "python3", "pip", "pip3", "uv",
    "poetry", "pytest", "ruff", "mypy", "java", "javac", "mvn", "gradle", "dotnet", "ruby", "gem", "bundle", "php", "composer", "perl", "cc",
    "gcc", "g++", "clang", "make", "cmake", "ninja", "just", "swift", "zig", "docker", "psql", "sqlite3", "jq", "git", "gh", "curl", "bash",
];

fn only_introduces_itself(part: &Part) -> bool {
    let words: Vec<&str> = part.words.iter().map(|word| word.text.as_str()).collect();
    let is_asked = matches!(
        words[..],
        [_, "--version"]
            | ["go" | "cargo" | "zig", "version"]
            | ["java" | "javac", "-version"]
            | ["node" | "npm" | "ruby" | "php", "-v"]
    ) || matches!(words[..], [program, "--help" | "-V"] if !["git", "make", "just"].contains(&program));
    is_asked && TOOLCHAINS.contains(&words[0])
}

impl Reader<'_> {
    /// Notes a command's effects, and says how harmless it is if its program is the usual one of that name.
    pub(super) fn describe(&mut self, part: &mut Part, is_wrapped: bool) -> CommandClass {
        // A launcher may still run something of the project's, so this is trusted only as far as the sandbox holds it to reading.
        if only_introduces_itself(part) {
            return CommandClass::Sweeping;
        }
        if part.program() == "git" {
            return git::describe(self, part);
        }
        let program = part.program();
        let arguments = &part.words[1..];
        let operands: Vec<_> = operands(arguments).collect();
        let listed = |table: &[(&str, &'static [&'static str])]| {
            table.iter().find(|(name, _)| *name == program).map(|(_, options)| *options)
        };
        let plain_if = |holds: bool| if holds { CommandClass::Plain } else { CommandClass::Other };
        match program {
            "cd" | "pushd" | "popd" => {
                let target = if let ([word], "cd", false) = (arguments, program, is_wrapped) {
                    Some(word)
                } else {
                    None
                };
                let target = target.filter(|it| it.form == Form::Literal && !it.text.starts_with('-'));
                self.cwd = target.and_then(|word| word.path(self.cwd.as_deref()));
                self.script.effects.extend(self.cwd.clone().map(Effect::Enter));
                plain_if(self.cwd.is_some())
            }
            "printf" => plain_if(arguments.first().is_some_and(|format| {
                format.form == Form::Literal && !format.is_option() && !format.text.contains("%n")
            })),
            "date" => plain_if(
                arguments
                    .iter()
                    .all(|it| it.form == Form::Literal && (it.text.starts_with('+') || it.text == "-u")),
            ),
            "rm" | "rmdir" | "unlink" | "tee" => {
                for word in operands {
                    self.touch(word, if program == "tee" { Effect::Write } else { Effect::Delete });
                }
                CommandClass::Other
            }
            "curl" | "wget" => {
                self.script.effects.extend(operands.into_iter().filter_map(fetch));
                CommandClass::Other
            }
            _ if FILELESS.contains(&program) => plain_if(
                operands
                    .into_iter()
                    .filter(|it| it.form == Form::Glob)
                    .all(|it| self.touch(it, Effect::Read)),
            ),
            _ => match (listed(READERS), listed(LISTERS)) {
                (Some(meddling), _) => self.reader(program, arguments, meddling),
                (_, Some(meddling)) => self.lister(program, arguments, meddling),
                _ => CommandClass::Other,
            },
        }
    }

    fn reader(&mut self, program: &str, arguments: &[Word], meddling: &[&str]) -> CommandClass {
        let has = |options: &[&str]| arguments.iter().any(|it| it.is_any_option(options));
        let option = [("cut", "-d"), ("sort", "-t")].into_iter().find(|(it, _)| *it == program);
        let delimiter =
            option.and_then(|(_, option)| arguments.windows(2).find(|pair| pair[0].text == option));
        let is_delimiter =
            |word: &Word| delimiter.is_some_and(|pair| std::ptr::eq(word, &pair[1]) && word.text == "/");
        let operands: Vec<_> = operands(arguments).filter(|word| !is_delimiter(word)).collect();
        let starts_with_pattern =
            ["grep", "egrep", "rg", "sed"].contains(&program) && !has(&["-e", "--regexp", "--files"]);
        let (pattern, files) = operands.split_at(usize::from(starts_with_pattern).min(operands.len()));
        let mut is_known = files.iter().filter(|file| !self.touch(file, Effect::Read)).count() == 0;
        let is_recursive = program == "rg" || (program.ends_with("grep") && has(&["-r", "--recursive"]));
        is_known &= !is_recursive || self.touch(&Word::new(".", Form::Literal), Effect::Read);
        let is_tame = match program {
            // Only the form that prints a range of lines.
            "sed" => pattern.iter().all(|it| {
                it.text
                    .strip_suffix('p')
                    .is_some_and(|range| range.chars().all(|it| "0123456789,$".contains(it)))
            }),
            "uniq" => files.len() < 2 && files.iter().all(|it| it.form == Form::Literal),
            _ => true,
        };
        // A file's name can be an option, and an option's value can be a file.
        let is_open_ended = |word: &Word| match word.form {
            Form::Literal => {
                word.is_option()
                    && word.text.contains('/')
                    && !word.text.starts_with("--glob=")
                    && program != "cut"
            }
            Form::Glob => !meddling.is_empty() && word.text.starts_with(['*', '?', '[']),
            Form::Computed => true,
        };
        match () {
            () if !is_known || !is_tame || has(meddling) || arguments.iter().any(is_open_ended) => {
                CommandClass::Other
            }
            () if is_recursive || program == "diff" || operands.iter().any(|it| it.form == Form::Glob) => {
                CommandClass::Sweeping
            }
            () => CommandClass::Plain,
        }
    }

    fn lister(&mut self, program: &str, arguments: &[Word], meddling: &[&str]) -> CommandClass {
        let is_find = program == "find";
        let mut places: Vec<_> = match is_find {
            true => arguments
                .iter()
                .skip_while(|it| ["-L", "-H", "-P"].contains(&it.text.as_str()))
                .take_while(|it| !it.is_option())
                .cloned()
                .collect(),
            false => operands(arguments).cloned().collect(),
        };
        if places.is_empty() {
            places.push(Word::new(".", Form::Literal));
        }
        for place in &mut places {
            // The name of a credential file is no secret.
            if place.text.rsplit('/').next().is_some_and(crate::is_credential_name) {
                place.text =
                    place.text.rsplit_once('/').map_or(".".to_owned(), |(folder, _)| format!("{folder}/"));
                place.form = if place.text.contains(['*', '?', '[']) { place.form } else { Form::Literal };
            }
        }
        let is_known = places.iter().filter(|place| !self.touch(place, Effect::Read)).count() == 0;
        let is_tame = |word: &Word| match word.form {
            Form::Computed => false,
            Form::Glob if !meddling.is_empty() => !word.text.starts_with(['*', '?', '[']),
            _ if is_find => !meddling.contains(&word.text.as_str()),
            _ => !word.is_any_option(meddling),
        };
        if is_known && arguments.iter().all(is_tame) { CommandClass::Plain } else { CommandClass::Other }
    }
}

pub(super) fn operands(arguments: &[Word]) -> impl Iterator<Item = &Word> {
    let end = arguments.iter().position(|word| word.text == "--").unwrap_or(arguments.len());
    arguments[..end].iter().filter(|word| !word.is_option()).chain(arguments.iter().skip(end + 1))
}

/// The host of a URL. The loopback is the sandbox's own, and so no fetch.
fn fetch(word: &Word) -> Option<Effect> {
    let (scheme, rest) =
        word.text.split_once("://").filter(|(scheme, _)| ["http", "https"].contains(scheme))?;
    let authority = rest.split(['/', '?', '#']).next()?.rsplit('@').next()?.to_lowercase();
    let (host, port) =
        authority.split_once(':').unwrap_or((&authority, if scheme == "http" { "80" } else { "443" }));
    let is_name =
        !host.is_empty() && host.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".-".contains(&byte));
    (is_name && !crate::hosts::is_local(host)).then_some(Effect::Fetch(host.to_owned(), port.parse().ok()?))
}
