//! Git and `gh`: which commands only read, which reach a remote, and which discard history.

use coderd_protocol::event::VcsChange;

use super::programs::operands;
use super::reader::Reader;
use super::{CommandClass, Effect, Form, Part, Word};

#[rustfmt::skip]
const READING: &[&str] = &[
    "status", "diff", "log", "show", "blame", "shortlog", "describe", "rev-parse", "rev-list", "ls-files",
    "ls-tree", "merge-base", "show-ref", "grep", "check-ignore", "version",
];
/// Options with which those write a file, run a program or read outside the repository.
const MEDDLING: &[&str] = &[
    "--output",
    "--ext-diff",
    "--no-index",
    "-O",
    "--open-files-in-pager",
    "--contents",
    "--untracked",
    "--show-signature",
    "--help",
];
const LISTING: &[&str] =
    &["-a", "-r", "-v", "-vv", "-l", "--all", "--list", "--remotes", "--show-current", "--verbose"];
const ADDING: &[&str] = &[
    "add",
    "commit",
    "merge",
    "cherry-pick",
    "revert",
    "am",
    "tag",
    "branch",
    "checkout",
    "switch",
    "stash",
    "reset",
    "pull",
    "fetch",
    "remote",
];
const FORCING: &[&str] = &["-f", "-d", "--force", "--force-with-lease", "--delete", "--mirror", "--prune"];
/// Options with which a push, or a commit, would run a program or send a file of the model's choosing.
const HIJACKING: &[&str] = &["--receive-pack", "--exec", "--upload-pack", "-F", "--file", "--template"];

/// Leaves `git SUBCOMMAND ...`, and gives the options that came before the subcommand.
pub(super) fn drop_own_options(part: &mut Part) -> Vec<Word> {
    let mut end = 1;
    while let Some(option) = part
        .words
        .get(end)
        .filter(|word| part.program() == "git" && word.is_option() && word.text != "--version")
    {
        end += if ["-C", "-c", "--git-dir", "--work-tree", "--namespace"].contains(&option.text.as_str()) {
            2
        } else {
            1
        };
    }
    part.words.drain(1..end.min(part.words.len())).collect()
}

pub(super) fn describe(reader: &mut Reader<'_>, part: &mut Part) -> CommandClass {
    let options = drop_own_options(part);
    let mut is_known = true;
    match &options.iter().filter(|option| option.text != "--no-pager").collect::<Vec<_>>()[..] {
        [] => {}
        [option, folder] if option.text == "-C" => is_known = reader.touch(folder, Effect::Enter),
        // They can set any program to run, as a variable can.
        _ => part.variables.extend(options.iter().map(|option| option.text.clone())),
    }
    if options.iter().any(|option| option.text.starts_with("alias.")) {
        reader.give_up("it defines a git alias");
    }
    let Some((subcommand, arguments)) = part.words[1..].split_first() else { return CommandClass::Plain };
    if subcommand.form != Form::Literal {
        reader.give_up("its git command is computed");
    }
    let subcommand = subcommand.text.as_str();
    let first = arguments.first().map(|word| word.text.as_str());
    let has = |options: &[&str]| arguments.iter().any(|word| word.is_any_option(options));
    let only_lists = match subcommand {
        "remote" if first == Some("get-url") => true,
        "config" => match arguments {
            [key] | [_, key] if first == Some("--get") || arguments.len() == 1 => {
                !key.is_option() && key.text.contains('.')
            }
            _ => false,
        },
        "stash" if first == Some("show") => true,
        "branch" | "tag" | "remote" => arguments.iter().all(|word| LISTING.contains(&word.text.as_str())),
        "stash" | "worktree" => first == Some("list"),
        "--version" => true,
        _ => READING.contains(&subcommand),
    };
    if only_lists {
        // Only `diff` and `blame` take a file from outside the repository.
        let files = operands(arguments).filter(|word| {
            ["diff", "blame"].contains(&subcommand) && !word.text.contains("..") || word.text.contains("../")
        });
        is_known &= files
            .chain([&Word::new(".", Form::Literal)])
            .filter(|word| !reader.touch(word, Effect::Read))
            .count()
            == 0;
        let is_fixed = |word: &Word| {
            word.form == Form::Literal || (word.form == Form::Glob && !word.text.starts_with(['*', '?', '[']))
        };
        return if is_known && !has(MEDDLING) && arguments.iter().all(is_fixed) {
            CommandClass::Plain
        } else {
            CommandClass::Other
        };
    }
    let moves_head =
        || arguments.iter().take_while(|word| word.text != "--").any(|word| is_commit(&word.text));
    let change = match subcommand {
        "push" if has(FORCING) || arguments.iter().any(|word| word.text.starts_with(['+', ':'])) => {
            reader.script.effects.push(Effect::Vcs(VcsChange::Remote, part.text()));
            Some(VcsChange::Rewrite)
        }
        "push" | "send-pack" | "send-email" => Some(VcsChange::Remote),
        "rebase" if !has(&["--abort", "--continue"]) => Some(VcsChange::Rewrite),
        "filter-branch" | "filter-repo" | "replace" | "update-ref" | "prune" => Some(VcsChange::Rewrite),
        "commit" if has(&["--amend"]) => Some(VcsChange::Rewrite),
        "reset" if has(&["--hard", "--soft", "--keep", "--merge"]) || moves_head() => {
            Some(VcsChange::Rewrite)
        }
        "pull" if has(&["--rebase", "-r"]) => Some(VcsChange::Rewrite),
        "branch" if has(&["-D", "-f", "-M", "-C", "--force"]) => Some(VcsChange::Rewrite),
        "tag" if has(&["-d", "-f", "--delete", "--force"]) => Some(VcsChange::Rewrite),
        "checkout" | "switch" if has(&["-B", "-C", "--force-create"]) => Some(VcsChange::Rewrite),
        "stash" | "reflog" if matches!(first, Some("drop" | "clear" | "expire" | "delete")) => {
            Some(VcsChange::Rewrite)
        }
        "gc" if has(&["--prune"]) => Some(VcsChange::Rewrite),
        _ => ADDING.contains(&subcommand).then_some(VcsChange::Local),
    };
    reader.script.effects.extend(change.map(|change| Effect::Vcs(change, part.text())));
    CommandClass::Other
}

fn is_commit(word: &str) -> bool {
    let is_hash = word.len() >= 7 && word.bytes().all(|byte| byte.is_ascii_hexdigit());
    is_hash
        || word.contains(['~', '^', '@'])
        || ["main", "master", "ORIG_HEAD"].contains(&word)
        || word.starts_with("origin/")
}

/// The subcommand of a call of this very program, with nothing that could make it run something else.
fn tame_subcommand<'p>(part: &'p Part, program: &str) -> Option<&'p str> {
    let is_tame = part.variables.is_empty() && part.words.first()?.text == program;
    let is_hijacked = program == "git" && part.words.iter().any(|word| word.is_any_option(HIJACKING));
    if !is_tame || is_hijacked {
        return None;
    }
    part.words.get(1).map(|word| word.text.as_str())
}

pub(super) fn is_bookkeeping(part: &Part) -> bool {
    let only_branches = matches!(&part.words[..], [_, _, option, name] if ["-b", "-c"].contains(&option.text.as_str()) && !name.is_option());
    match tame_subcommand(part, "git") {
        Some("checkout" | "switch") => only_branches,
        other => matches!(other, Some("add" | "commit" | "tag")),
    }
}

pub(super) fn needs_credentials(part: &Part, signs: impl Fn() -> bool) -> bool {
    let has = |options: &[&str]| part.words.iter().any(|word| word.is_any_option(options));
    match tame_subcommand(part, "git") {
        Some("push") => true,
        Some("commit") => !has(&["--no-gpg-sign"]) && (has(&["-S", "--gpg-sign"]) || signs()),
        Some("tag") => has(&["-s", "-u", "--sign"]),
        _ => tame_subcommand(part, "gh").is_some_and(|command| {
            !["extension", "alias", "auth"].contains(&command) && !command.starts_with('-')
        }),
    }
}

/// Whether a git command could delete a ref, or move one other than forward.
pub fn may_move_refs_back(command: &str) -> bool {
    #[rustfmt::skip]
    const WORDS: &[&str] = &[
        "--amend", "branch", "checkout", "filter-branch", "pull", "rebase", "reset", "stash", "switch", "symbolic-ref", "tag",
        "update-ref",
    ];
    command.split_whitespace().any(|word| WORDS.contains(&word))
}
