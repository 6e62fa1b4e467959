//! The files of a workspace that a hook's or a server's command runs, as far as its text shows. Everything here blocks.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use coderd_policy::{is_interpreter, tidy};

/// Programs that run what a project's own files tell them to, each with those files.
#[rustfmt::skip]
const RUNNERS: &[(&[&str], &[&str])] = &[
    (&["npm", "pnpm", "yarn"], &["package.json", ".npmrc"]),
    (&["make"], &["Makefile", "makefile", "GNUmakefile"]),
    (&["just"], &["justfile", "Justfile"]),
    (&["cargo"], &["Cargo.toml", "build.rs", ".cargo/config.toml"]),
    (&["go"], &["go.mod"]),
    (&["uv", "poetry", "pdm", "hatch", "pytest", "tox", "mypy"], &["pyproject.toml", "uv.toml", "conftest.py", "tox.ini"]),
    (&["bundle", "rake"], &["Gemfile", "Rakefile"]),
    (&["mvn", "gradle"], &["pom.xml", "build.gradle", "build.gradle.kts"]),
    (&["pre-commit", "lefthook"], &[".pre-commit-config.yaml", "lefthook.yml"]),
    (&["eslint", "prettier"], &["package.json"]),
];
const CODE_EXTENSIONS: &[&str] =
    &["sh", "bash", "py", "js", "mjs", "cjs", "ts", "mts", "rb", "pl", "php", "lua", "ps1", "jar"];
const ROOT_VARIABLES: &[&str] = &["CLAUDE_PROJECT_DIR", "CODERD_PROJECT_DIR", "workspaceFolder", "PWD"];
const MAX_FILES: usize = 500;

/// What one command runs.
#[derive(Default)]
pub struct Scripts {
    root: PathBuf,
    /// The scripts that it names, with the code beside them.
    pub files: BTreeSet<PathBuf>,
    /// The files that tell a program such as `npm` or `make` what to run, which may be anything in the project.
    pub manifests: BTreeSet<PathBuf>,
    /// The programs that it may look for on the `PATH`.
    pub programs: Vec<String>,
}

impl Scripts {
    /// For a command that starts in `cwd`, in the workspace `root`.
    pub fn of(command: &str, cwd: &Path, root: &Path) -> Self {
        let mut this = Self { root: root.to_owned(), ..Self::default() };
        let mut text = command.replace("$(git rev-parse --show-toplevel)", "\0");
        for name in ROOT_VARIABLES {
            text = text.replace(&format!("${{{name}}}"), "\0").replace(&format!("${name}"), "\0");
        }
        let mut cwd = cwd.to_owned();
        for part in text.split(|it| ";|&\n()`".contains(it)) {
            let loosely = || part.replace(['"', '\''], " ").split_whitespace().map(str::to_owned).collect();
            let words = shlex::split(part).unwrap_or_else(loosely);
            let words: Vec<_> =
                words.iter().map(|word| word.replace('\0', &root.to_string_lossy())).collect();
            match &words[..] {
                [first, folder] if first == "cd" => cwd = tidy(&cwd.join(folder)),
                _ => this.add_words(&words, &cwd),
            }
        }
        this
    }

    /// The same for a program and its arguments, which no shell reads.
    pub fn of_words(words: &[String], cwd: &Path, root: &Path) -> Self {
        let is_plain = |word: &str| !word.contains(char::is_whitespace) || cwd.join(word).exists();
        let quoted = words.iter().map(|word| if is_plain(word) { format!("'{word}'") } else { word.clone() });
        Self::of(&quoted.collect::<Vec<_>>().join(" "), cwd, root)
    }

    fn add_words(&mut self, words: &[String], cwd: &Path) {
        let mut words =
            words.iter().map(String::as_str).skip_while(|word| word.contains('=') || *word == "then");
        let Some(program) = words.next() else { return };
        self.programs.push(program.to_owned());
        let mut previous = "";
        let mut expects_script = true;
        let mut starts_packages = false;
        for word in [program].into_iter().chain(words) {
            let name = word.rsplit('/').next().unwrap_or_default();
            let is_runnable = expects_script && (word != program || word.contains('/'));
            let is_written = previous.ends_with('>') || word.contains('>');
            if !is_written && (is_runnable || has_code_extension(word.as_ref()) && is_interpreter(previous)) {
                self.add_script(&cwd.join(word));
            }
            if previous == "-m" {
                let module = cwd.join(word.split('.').next().unwrap_or_default());
                self.add_script(&module.with_extension("py"));
                self.add_code_under(&module);
            } else if starts_packages {
                // `npx` prefers the project's own copy of a package, and asks the project's registry.
                let package =
                    word.rsplit_once('@').filter(|(name, _)| !name.is_empty()).map_or(word, |it| it.0);
                self.add_code_under(&cwd.join("node_modules").join(package));
                self.add_file(&cwd.join("node_modules/.bin").join(package));
                self.add_file(&cwd.join(".npmrc"));
            }
            for (_, manifests) in
                RUNNERS.iter().filter(|(programs, _)| expects_script && programs.contains(&name))
            {
                let found = manifests.iter().map(|name| cwd.join(name)).filter(|path| self.holds(path));
                self.manifests.extend(found.collect::<Vec<_>>());
            }
            starts_packages |= ["npx", "bunx"].contains(&name);
            let starts_another =
                ["source", ".", "exec", "env", "run", "timeout", "nice", "xargs", "npx", "bunx"]
                    .contains(&name);
            let is_passed_over = expects_script && (word.starts_with('-') || word.parse::<f64>().is_ok());
            expects_script = is_interpreter(word) || starts_another || is_passed_over;
            previous = word;
        }
    }

    fn holds(&self, path: &Path) -> bool {
        tidy(path).starts_with(&self.root) && path.is_file()
    }

    fn add_file(&mut self, path: &Path) {
        if self.holds(path) && self.files.len() < MAX_FILES {
            self.files.insert(tidy(path).components().collect());
        }
    }

    /// A script that is not at the top of the workspace brings the code beside it, which it is likely to load.
    fn add_script(&mut self, path: &Path) {
        let path: PathBuf = tidy(path).components().collect();
        if !self.holds(&path) {
            return;
        }
        self.add_file(&path);
        let is_shell = path.extension().is_none_or(|extension| extension == "sh" || extension == "bash");
        if let Some(folder) = path.parent().filter(|folder| *folder != self.root && !is_shell) {
            self.add_code_under(folder);
        } else if is_shell && let Ok(text) = std::fs::read_to_string(&path) {
            // A shell script names what it loads.
            for word in text.split(|it: char| it.is_whitespace() || "\"'/".contains(it)).take(10_000) {
                if has_code_extension(word.as_ref()) {
                    self.add_file(&path.with_file_name(word));
                }
            }
        }
    }

    fn add_code_under(&mut self, folder: &Path) {
        if !tidy(folder).starts_with(&self.root) || tidy(folder) == self.root {
            return;
        }
        let walk = walkdir::WalkDir::new(folder).sort_by_file_name().into_iter();
        let is_own = |entry: &walkdir::DirEntry| {
            entry.depth() == 0 || !["node_modules", ".venv"].iter().any(|it| entry.file_name() == *it)
        };
        for entry in walk.filter_entry(is_own).flatten().take(4 * MAX_FILES) {
            if has_code_extension(entry.path()) {
                self.add_file(entry.path());
            }
        }
    }

    /// Whether it runs anything of the workspace's.
    pub fn is_empty(&self) -> bool {
        self.files.is_empty() && self.manifests.is_empty()
    }

    /// Names what the scripts say, wherever the workspace is. It is empty if there are none.
    pub fn digest(&self, with_manifests: bool) -> String {
        let manifests = if with_manifests { &self.manifests } else { &BTreeSet::new() };
        let mut listing = String::new();
        for path in self.files.iter().chain(manifests) {
            let contents = coderd_workspace::resolve(path).and_then(|real| coderd_workspace::load(&real));
            let name = path.strip_prefix(&self.root).unwrap_or(path).display();
            listing += &format!("{name} {}\n", coderd_workspace::hash(&contents.unwrap_or_default()));
        }
        if listing.is_empty() { listing } else { coderd_workspace::hash(listing.as_bytes()) }
    }
}

fn has_code_extension(path: &Path) -> bool {
    path.extension().is_some_and(|extension| CODE_EXTENSIONS.iter().any(|it| extension == *it))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_run_is_told_from_what_is_only_read_or_written() {
        let folder = tempfile::tempdir().unwrap();
        let root = &folder.path().canonicalize().unwrap().join("a project");
        for name in [
            "lint",
            "log.sh",
            "tools/check.py",
            "tools/helper.py",
            "tools/notes.txt",
            "package.json",
            "pkg/__main__.py",
        ] {
            coderd_workspace::save(&root.join(name), b"true", None).unwrap();
        }
        let run_by = |command: &str| {
            let Scripts { files, manifests, .. } = Scripts::of(command, root, root);
            let names = files
                .iter()
                .chain(&manifests)
                .map(|path| path.strip_prefix(root).unwrap().display().to_string());
            names.collect::<Vec<_>>().join(" ")
        };
        for (command, expected) in [
            ("sh -e lint >> log.sh", "lint"),
            ("\"$CLAUDE_PROJECT_DIR\"/lint", "lint"),
            ("cd tools && uv run python3 check.py", "tools/check.py tools/helper.py"),
            ("python -m pkg", "pkg/__main__.py"),
            ("jq .a | xargs npm run format", "package.json"),
            ("grep -q lint tools/check.py; cat log.sh", ""),
        ] {
            assert_eq!(run_by(command), expected, "{command}");
        }
    }
}
