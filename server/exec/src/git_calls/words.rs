//! Git's command line, divided as git divides it.

/// Git's own options that take the next word as their value.
const OWN_WITH_VALUE: &[&str] = &["-C", "-c", "--git-dir", "--work-tree", "--namespace", "--config-env"];
/// The long options that do so, among the commands that update files.
#[rustfmt::skip]
const LONG_WITH_VALUE: &[&str] = &[
    "--create", "--force-create", "--orphan", "--conflict", "--source", "--onto", "--exec", "--message", "--file", "--into-name",
    "--strategy", "--strategy-option", "--mainline", "--cleanup", "--pathspec-from-file",
];

/// The words of one run of git.
#[derive(Debug, Default, PartialEq)]
pub struct GitWords {
    /// The folders that it moves to in turn, with `-C`.
    pub moves: Vec<String>,
    /// Such as `switch`.
    pub command: String,
    /// The words after that, as they were given.
    pub(crate) rest: Vec<String>,
    /// The other words before any `--`. They are commits, paths, or a further command such as `pop`.
    pub operands: Vec<String>,
    /// The words after `--`.
    pub pathspecs: Vec<String>,
    /// Each has its dashes, and perhaps a value. Letters that were joined, as in `-qf`, are apart.
    options: Vec<(String, Option<String>)>,
}

impl GitWords {
    /// Reads the words after the program's name.
    pub fn parse<'w>(arguments: impl IntoIterator<Item = &'w str>) -> Self {
        let mut words = arguments.into_iter().map(str::to_owned);
        let mut git = Self::default();
        while let Some(word) = words.next() {
            if word == "-C" {
                git.moves.extend(words.next());
            } else if OWN_WITH_VALUE.contains(&word.as_str()) {
                words.next();
            } else if !word.starts_with('-') {
                git.command = word;
                break;
            }
        }
        git.rest = words.collect();
        let mut words = git.rest.clone().into_iter();
        while let Some(word) = words.next() {
            if word == "--" {
                git.pathspecs.extend(&mut words);
            } else if word == "-" || !word.starts_with('-') {
                git.operands.push(word);
            } else if !word.starts_with("--") {
                git.add_letters(&word, &mut words);
            } else if let Some((name, value)) = word.split_once('=') {
                git.options.push((name.to_owned(), Some(value.to_owned())));
            } else {
                let value = if LONG_WITH_VALUE.contains(&word.as_str()) { words.next() } else { None };
                git.options.push((word, value));
            }
        }
        git
    }

    /// A letter's value is the rest of its word, or else the next word.
    fn add_letters(&mut self, word: &str, later: &mut impl Iterator<Item = String>) {
        let with_value = match self.command.as_str() {
            "switch" => "cC",
            "checkout" => "bB",
            "restore" => "s",
            "merge" => "msXF",
            "rebase" => "sXxC",
            "cherry-pick" | "revert" => "mX",
            "stash" => "m",
            _ => "",
        };
        let mut letters = word.trim_start_matches('-').chars();
        while let Some(letter) = letters.next() {
            let mut value = None;
            if with_value.contains(letter) {
                let rest: String = letters.by_ref().collect();
                value = if rest.is_empty() { later.next() } else { Some(rest) };
            }
            self.options.push((format!("-{letter}"), value));
        }
    }

    /// Git takes the start of a long option for all of it.
    fn find(&self, names: &[&str]) -> Option<&(String, Option<String>)> {
        let is_meant =
            |given: &str, name: &str| given == name || (given.len() > 3 && name.starts_with(given));
        self.options.iter().rfind(|(given, _)| names.iter().any(|name| is_meant(given, name)))
    }

    /// Whether it has any of some options.
    pub fn has(&self, names: &[&str]) -> bool {
        self.find(names).is_some()
    }

    /// The last value of an option that has these names.
    pub fn value(&self, names: &[&str]) -> Option<&str> {
        self.find(names)?.1.as_deref()
    }

    /// Whether it is one of some commands.
    pub fn is(&self, commands: &[&str]) -> bool {
        commands.contains(&self.command.as_str())
    }

    /// Whether it switches to a new branch. Git updates the files first, and leaves them so if it can't make that.
    pub fn switches_to_new_branch(&self) -> bool {
        self.is(&["switch", "checkout"])
            && self.has(&["-b", "-B", "-c", "-C", "-t", "--create", "--track", "--orphan"])
            || (self.is(&["switch"]) && self.value(&["--force-create"]).is_some())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn parse(line: &str) -> GitWords {
        GitWords::parse(line.split(' '))
    }

    #[test]
    fn an_option_means_the_same_however_it_is_written() {
        for line in ["-q -s old", "-qs old", "-qsold", "--source old", "--source=old", "--sou=old"] {
            let git = parse(&format!("-C a -c b=c --no-pager restore {line} d -- -e"));
            assert_eq!(git.value(&["-s", "--source"]), Some("old"), "{line}");
            assert_eq!([git.moves, git.operands, git.pathspecs], [["a"], ["d"], ["-e"]], "{line}");
        }
    }

    #[test]
    fn only_a_switch_that_makes_a_branch_is_taken_for_one() {
        let lines = [
            "switch -qc new",
            "checkout -B new",
            "switch --force-create new",
            "switch --force old",
            "rebase -C1",
        ];
        assert_eq!(lines.map(|line| parse(line).switches_to_new_branch()), [true, true, true, false, false]);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn a_message_is_never_read_as_options_or_operands(message in "[-au=é ]{1,6}", is_joined: bool) {
            let joined = format!("-m{message}");
            let option = if is_joined { vec![joined.as_str()] } else { vec!["-m", &message] };
            let git = GitWords::parse([&["stash", "push"], &option[..]].concat());
            prop_assert_eq!(git.value(&["-m"]), Some(message.as_str()));
            prop_assert!(!git.has(&["-a", "-u"]) && git.operands == ["push"]);
        }
    }
}
