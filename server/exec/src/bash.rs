//! One fresh bash for each command, which reports its folder and exported variables as it exits.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde::{Deserialize, Serialize};

use crate::MARKER;
use crate::wire::Run;

/// All that bash has as arguments. Its code comes in variables, so that `pgrep -f` finds none of its words here.
const SCRIPT: &str =
    r#"eval "$__coderd_a"; eval "$__coderd_b"; { __coderd=$?; eval "$__coderd_c"; } 2>/dev/null"#;
/// Bash starts with the supervisor's tripwire, or what it is told, as standard input and the state pipe as standard error, and
/// moves both out of the way. It saves its state twice over, in case the command replaces the trap.
const OPENING: &str = concat!(
    r#"exec 98<&0 </dev/null 99>&2 2>&1; export -n __coderd_a __coderd_b __coderd_c; "#,
    r#"__coderd_save() { __coderd_save() { :; }; "#,
    r#"builtin printf '\n%s\0' "$PWD"; builtin export -p; builtin printf '\0'; } >&99; "#,
    r#"trap '{ __coderd_save; } 2>/dev/null' EXIT; "#,
);
const CLOSING: &str = "set +x; __coderd_save; exit $__coderd";

/// Windows takes 32,767 characters in one variable.
const MAX_VARIABLE_BYTES: usize = if cfg!(windows) { 30_000 } else { usize::MAX };

/// Variables that bash or the supervisor set afresh for each command.
const TRANSIENT: &[&str] = &["_", "PWD", "OLDPWD", "SHLVL", MARKER];

/// Larger exports are not carried over, since no later command could be started with them.
const MAX_VALUE_BYTES: usize = 64 << 10;
const MAX_ENV_BYTES: usize = 512 << 10;

/// What carries over from one command to the next.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ShellState {
    /// The working directory.
    pub cwd: PathBuf,
    /// The exported variables.
    pub env: BTreeMap<String, String>,
}

impl ShellState {
    /// Whether bash lists this variable, so that its absence from `env` means that it was unset.
    pub fn tracks(name: &str) -> bool {
        !TRANSIENT.contains(&name) && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
    }
}

/// Bash from a `PATH`, else from the usual places. On Windows that is Git Bash, never WSL's launcher.
pub fn find_bash(path: Option<&str>) -> Option<PathBuf> {
    let folders = std::env::split_paths(path.unwrap_or_default()).filter(|folder| folder.is_absolute());
    if cfg!(windows) {
        let beside_git = folders.filter(|folder| folder.join("git.exe").is_file()).flat_map(|folder| {
            folder
                .ancestors()
                .skip(1)
                .take(2)
                .map(|root| root.join("bin").join("bash.exe"))
                .collect::<Vec<_>>()
        });
        beside_git.chain([r"C:\Program Files\Git\bin\bash.exe".into()]).find(|bash| bash.is_file())
    } else {
        let folders = folders.chain(["/bin", "/usr/bin", "/usr/local/bin"].map(PathBuf::from));
        folders.map(|folder| folder.join("bash")).find(|bash| bash.is_file())
    }
}

/// The variable that may be fixed to a folder whose programs a command finds before any other.
pub const WRAPPERS: &str = "CODERD_WRAPPERS";

/// What goes before a command's `PATH`, and is no part of the shell's state.
fn start_of_path(run: &Run) -> Option<String> {
    Some(format!("{}:", run.fixed.get(WRAPPERS)?.as_ref()?))
}

/// `wrapper` is the words that go before bash, if any do.
pub(crate) fn command(run: &Run, marker: &str, wrapper: &[String]) -> std::io::Result<Command> {
    let path = run.env.iter().find(|(name, _)| name.eq_ignore_ascii_case("PATH"));
    let bash =
        find_bash(run.safe_path.as_deref().or(path.map(|(_, path)| path.as_str()))).ok_or_else(|| {
            std::io::Error::other("bash is not installed (on Windows, install Git for Windows)")
        })?;
    let mut words = wrapper.iter().map(PathBuf::from).chain([bash]);
    let mut command = Command::new(words.next().unwrap_or_default());
    command.args(words);
    command.args(["--norc", "-c", SCRIPT, "bash"]).current_dir(&run.cwd);
    command.env_clear().envs(&run.env).env("PWD", &run.cwd).env(MARKER, marker);
    for (name, value) in &run.fixed {
        match value {
            Some(value) => command.env(name, value),
            None => command.env_remove(name),
        };
    }
    let own_path = run.fixed.get("PATH").map_or_else(|| run.env.get("PATH"), Option::as_ref);
    if let (Some(start), Some(path)) = (start_of_path(run), own_path) {
        command.env("PATH", start + path);
    }
    let input = match (run.has_terminal, cfg!(windows)) {
        (false, _) => "",
        (true, false) => "exec 0<&1; ",
        (true, true) => "exec 0<&98; ",
    };
    // Git Bash has names of its own for folders, such as /tmp for the user's temporary one.
    let opening =
        if cfg!(windows) { OPENING.replace("$PWD", "$(builtin pwd -W)") } else { OPENING.to_owned() };
    let joining = pass_text(&mut command, &run.command, MAX_VARIABLE_BYTES);
    command.env("__coderd_a", [&opening, &joining, input, &run.preamble].concat()).env("__coderd_c", CLOSING);
    Ok(command)
}

/// Puts a command's text in variables of at most some size, and gives the code that joins them.
fn pass_text(command: &mut Command, text: &str, most: usize) -> String {
    let (first, mut rest) = text.split_at(text.floor_char_boundary(most));
    command.env("__coderd_b", first);
    let mut joining = String::new();
    while !rest.is_empty() {
        let name = format!("__coderd_b{}", rest.len());
        let (piece, later) = rest.split_at(rest.floor_char_boundary(most));
        command.env(&name, piece);
        joining += &format!("__coderd_b+=${name}; unset {name}; ");
        rest = later;
    }
    joining
}

/// Whether the state pipe has said all that it will.
pub(crate) fn is_whole(report: &[u8]) -> bool {
    report.iter().filter(|byte| **byte == 0).count() >= 2
}

/// Reads what the script saved. A variable that was fixed, or whose value can't be carried, stays as it was.
pub(crate) fn parse_state(report: &[u8], run: &Run) -> Option<ShellState> {
    let sent = &run.env;
    let mut fields = report.split(|byte| *byte == 0);
    let cwd = fields.next()?;
    let mut exports = fields.next()?;
    // If there is no third field, the list of exports was cut short.
    fields.next()?;
    // Bash's own warnings at start-up, about a missing locale say, come before the folder.
    let cwd = std::str::from_utf8(cwd.rsplit(|byte| *byte == b'\n').next()?).ok()?;
    let mut env = BTreeMap::new();
    let mut room = MAX_ENV_BYTES;
    while !exports.is_empty() {
        let head = exports.iter().position(|byte| b"=\n".contains(byte))?;
        let name = std::str::from_utf8(&exports[..head]).ok()?.rsplit(' ').next()?;
        exports = &exports[head..];
        let value = exports.strip_prefix(b"=").map(|rest| {
            exports = rest;
            take_value(&mut exports)
        });
        exports = exports.splitn(2, |byte| *byte == b'\n').nth(1).unwrap_or_default();
        if let Some(value) = value
            && ShellState::tracks(name)
        {
            let value = value.filter(|value| value.len() <= room.min(MAX_VALUE_BYTES));
            room -= value.as_ref().map_or(0, String::len);
            env.extend(value.or_else(|| sent.get(name).cloned()).map(|value| (name.to_owned(), value)));
        }
    }
    if let (Some(start), Some(path)) = (start_of_path(run), env.get_mut("PATH")) {
        *path = path.replace(&start, "");
    }
    for (name, fixed) in &run.fixed {
        // If the command set a variable that was withheld from it, the value is its own and is kept.
        if fixed.is_some() || !env.contains_key(name) {
            match sent.get(name) {
                Some(value) => env.insert(name.clone(), value.clone()),
                None => env.remove(name),
            };
        }
    }
    Some(ShellState { cwd: Path::new(cwd).components().collect(), env })
}

/// Takes one value as `export -p` quotes it. `None` for an array, or for bytes that are not UTF-8.
fn take_value(input: &mut &[u8]) -> Option<String> {
    let (quote, rest) = match *input {
        [b'"', rest @ ..] => (b'"', rest),
        [b'$', b'\'', rest @ ..] => (b'\'', rest),
        _ => return None,
    };
    *input = rest;
    let mut value = Vec::new();
    loop {
        match *input.split_off_first()? {
            byte if byte == quote => return String::from_utf8(value).ok(),
            b'\\' if quote == b'"' => value.push(*input.split_off_first()?),
            b'\\' => value.push(match *input.split_off_first()? {
                b'a' => 7,
                b'b' => 8,
                b't' => b'\t',
                b'n' => b'\n',
                b'v' => 11,
                b'f' => 12,
                b'r' => b'\r',
                b'E' | b'e' => 27,
                first @ b'0'..=b'3' => {
                    input.split_off(..2)?.iter().fold(first & 7, |sum, digit| sum * 8 + (digit & 7))
                }
                other => other,
            }),
            byte => value.push(byte),
        }
    }
}

#[cfg(test)]
#[cfg(unix)]
mod tests {
    use super::*;

    fn run(command: &str) -> (String, Option<i32>, Option<ShellState>) {
        let env = BTreeMap::from([("KEPT".to_owned(), "1".to_owned()), ("GONE".to_owned(), "2".to_owned())]);
        let run = Run {
            id: 1,
            command: command.to_owned(),
            cwd: "/".into(),
            env,
            fixed: [("FIXED".to_owned(), Some("3".to_owned()))].into(),
            listens: false,
            has_terminal: false,
            preamble: String::new(),
            is_intercepted: false,
            safe_path: None,
        };
        let output = super::command(&run, "test.1", &[]).unwrap().output().unwrap();
        let printed = String::from_utf8(output.stdout).unwrap();
        (printed, output.status.code(), parse_state(&output.stderr, &run))
    }

    #[test]
    fn awkward_values_come_back_as_they_were() {
        let (_, _, state) =
            run(r#"cd /usr; unset GONE; declare -ax LIST=(a b); export BARE BIG=$(printf %200000s)
            export A=$'two\nlines\t\e\'' B='"$x` \' C=銀 D= KEPT=$'\xff'"#);
        let expected = [("A", "two\nlines\t\x1b'"), ("B", "\"$x` \\"), ("C", "銀"), ("D", ""), ("KEPT", "1")];
        let env = expected.map(|(name, value)| (name.to_owned(), value.to_owned())).into();
        assert_eq!(state, Some(ShellState { cwd: "/usr".into(), env }));
    }

    #[test]
    fn a_command_that_is_passed_in_pieces_is_whole_again() {
        let mut bash = Command::new("bash");
        let joining = pass_text(&mut bash, "echo '銀 $x 銀'; env | grep -c ^__coderd_b[0-9]", 7);
        let output = bash.args(["-c", &format!("{joining}eval \"$__coderd_b\"")]).output().unwrap();
        assert_eq!(String::from_utf8(output.stdout).unwrap(), "銀 $x 銀\n0\n");
    }

    #[test]
    fn the_state_is_saved_however_the_command_ends() {
        for (command, printed, code) in [
            ("cd /usr; echo $# >&2; exit 3", "0\n", 3),
            ("cd /usr; set -e; false; echo no", "", 1),
            ("cd /usr; trap 'echo bye' EXIT; (exit 4)", "bye\n", 4),
            ("cd /usr; set -x; true", "++ true\n", 0),
        ] {
            let (output, status, state) = run(command);
            assert_eq!((output.as_str(), status, state.unwrap().cwd), (printed, Some(code), "/usr".into()));
        }
    }
}
