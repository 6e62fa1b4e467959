//! The files of a workspace that a hook's or a server's command runs, as far as its text shows. Everything here blocks.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use coderd_policy::{is_interpreter, tidy};

/// Programs that run what a project's own files tell them to, each with those files.
#[rustfmt::skip]
const RUNNERS: &[(&[&str], &[&str])] = &[
    (&["npm", "pnpm", "yarn", "bun", "deno"], &["package.json", ".npmrc"]),
    (&["make"], &["Makefile", "makefile", "GNUmakefile"]),
    (&["just"], &["justfile", "Justfile"]),
    (&["cargo"], &["Cargo.toml", "build.rs", ".cargo/config.toml"]),
    (&["go"], &["go.mod"]),
    (&["uv", "poetry", "pdm", "hatch", "pytest", "tox", "mypy"], &["pyproject.toml", "uv.toml", "conftest.py", "tox.ini"]),
    (&["bundle", "rake"], &["Gemfile", "Rakefile"]),
    (&["mvn", "gradle"], &["pom.xml", "build.gradle", "build.gradle.kts"]),
    (&["pre-commit", "lefthook"], &[".pre-commit-config.yaml", "lefthook.yml"]),
    (&["eslint", "prettier"], &["package.json"]),
    (&[
        "npx", "bunx", "jest", "vitest", "mocha", "stylelint", "lint-staged", "turbo", "nx", "pip", "pipenv", "nox", "pylint", "flake8",
        "rspec", "rubocop", "rails", "composer", "phpunit", "phpstan", "mix", "dotnet", "swift", "sbt", "cmake", "ctest", "ninja", "meson",
        "bazel", "task", "mise", "direnv", "terraform", "dart", "flutter", "zig", "stack", "cabal",
    ], &[]),
];
const CODE_EXTENSIONS: &[&str] =
    &["sh", "bash", "py", "js", "mjs", "cjs", "ts", "mts", "rb", "pl", "php", "lua", "ps1", "jar"];
const ROOT_VARIABLES: &[&str] = &["CLAUDE_PROJECT_DIR", "CODERD_PROJECT_DIR", "workspaceFolder", "PWD"];
/// How a script in another language than the shell's starts a program.
const STARTERS: &[&str] = &["subprocess", "system", "exec", "spawn"];
const MAX_FILES: usize = 500;
const MAX_FOLLOWED: usize = 50;

/// What one command runs.
#[derive(Default)]
pub struct Scripts {
    root: PathBuf,
    home: PathBuf,
    /// The scripts that it names, and those that these name in turn.
    pub files: BTreeSet<PathBuf>,
    /// The other code beside those, which they may load.
    beside: BTreeSet<PathBuf>,
    /// The files that tell a program such as `npm` or `make` what to run.
    pub manifests: BTreeSet<PathBuf>,
    /// Whether it starts such a program, which may run anything in the project.
    pub runs_project: bool,
    /// The scripts outside the workspace that it runs.
    pub elsewhere: BTreeSet<PathBuf>,
    /// The programs that it may look for on the `PATH`.
    pub programs: Vec<String>,
    followed: BTreeSet<PathBuf>,
}

impl Scripts {
    /// For a command that starts in `cwd`, in the workspace `root`.
    pub fn of(command: &str, cwd: &Path, root: &Path) -> Self {
        Self::with_home(command, cwd, root, Path::new("/nonexistent"))
    }

    /// The same, following the scripts that it names under the user's home too.
    pub fn with_home(command: &str, cwd: &Path, root: &Path, home: &Path) -> Self {
        let mut this = Self { root: root.to_owned(), home: home.to_owned(), ..Self::default() };
        this.add_text(command, cwd, cwd);
        this
    }

    /// For a program and its arguments, which no shell reads.
    pub fn of_words(words: &[String], cwd: &Path, root: &Path) -> Self {
        let is_plain = |word: &str| !word.contains(char::is_whitespace) || cwd.join(word).exists();
        let quoted = words.iter().map(|word| if is_plain(word) { format!("'{word}'") } else { word.clone() });
        Self::of(&quoted.collect::<Vec<_>>().join(" "), cwd, root)
    }

    /// For one script that is run from the top of the workspace, as git's hooks are. It is among the files.
    pub fn of_file(script: &Path, root: &Path) -> Self {
        let mut this = Self { root: root.to_owned(), ..Self::default() };
        this.add_script(script, root);
        this
    }

    /// `folder` is that of the script which the text is from.
    fn add_text(&mut self, text: &str, cwd: &Path, folder: &Path) {
        let mut text = text.replace("$(git rev-parse --show-toplevel)", "$PWD");
        for own in ["\"$0\"", "$0", "-- \"$0\"", "\"${BASH_SOURCE[0]}\""] {
            text = text.replace(&format!("$(dirname {own})"), "$FOLDER");
        }
        let mut cwd = cwd.to_owned();
        for part in text.split(|it| ";|&\n()`".contains(it)) {
            let loosely = || part.replace(['"', '\''], " ").split_whitespace().map(str::to_owned).collect();
            let words = shlex::split(part).unwrap_or_else(loosely);
            let words: Vec<_> = words.iter().map(|word| self.filled_in(word, folder)).collect();
            match &words[..] {
                [first, folder] if first == "cd" => cwd = tidy(&cwd.join(folder)),
                _ => self.add_words(&words, &cwd),
            }
        }
    }

    /// A variable that is not known is taken for the script's own folder if that makes sense, and else for the workspace.
    fn filled_in(&self, word: &str, folder: &Path) -> String {
        let (start, rest) = word.split_once('/').unwrap_or((word, ""));
        let name = start.trim_matches(['$', '{', '}']);
        let base = if start == "~" || (start.starts_with('$') && name == "HOME") {
            &self.home
        } else if !start.starts_with('$') {
            return word.to_owned();
        } else if !ROOT_VARIABLES.contains(&name) && folder.join(rest).exists() {
            folder
        } else {
            &self.root
        };
        base.join(rest).to_string_lossy().into_owned()
    }

    fn add_words(&mut self, words: &[String], cwd: &Path) {
        let is_keyword =
            |word: &str| ["if", "then", "else", "do", "while", "!", "{", "time", "command"].contains(&word);
        let mut words =
            words.iter().map(String::as_str).skip_while(|word| word.contains('=') || is_keyword(word));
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
                self.add_script(&cwd.join(word), cwd);
            }
            if previous == "-m" {
                let module = cwd.join(word.split('.').next().unwrap_or_default());
                self.add_script(&module.with_extension("py"), cwd);
                self.files.extend(self.code_under(&module));
            } else if starts_packages {
                // `npx` prefers the project's own copy of a package, and asks the project's registry.
                let package =
                    word.rsplit_once('@').filter(|(name, _)| !name.is_empty()).map_or(word, |it| it.0);
                self.files.extend(self.code_under(&cwd.join("node_modules").join(package)));
                self.add_file(&cwd.join("node_modules/.bin").join(package));
                self.add_file(&cwd.join(".npmrc"));
            }
            if expects_script {
                self.add_runner(name, cwd);
            }
            if is_interpreter(previous) {
                // Python imports from the folder that it is in, unless it is given a script.
                let imports_here =
                    previous.contains("python") && ["-c", "-"].contains(&word) && has_modules(cwd);
                self.runs_project |= imports_here || ["-m", "--test"].contains(&word);
            } else if previous == "-c" && word.contains(' ') && ["sh", "bash", "zsh"].contains(&program) {
                self.add_text(word, cwd, cwd);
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

    fn add_runner(&mut self, program: &str, cwd: &Path) {
        for (_, manifests) in RUNNERS.iter().filter(|(programs, _)| programs.contains(&program)) {
            self.runs_project = true;
            let found: Vec<_> =
                manifests.iter().map(|name| cwd.join(name)).filter(|path| self.holds(path)).collect();
            self.manifests.extend(found);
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

    /// Adds a script, and what its text names. `cwd` is where it is run.
    fn add_script(&mut self, path: &Path, cwd: &Path) {
        let path: PathBuf = tidy(path).components().collect();
        let is_small = path.metadata().is_ok_and(|file| file.is_file() && file.len() < 1 << 20);
        self.add_file(&path);
        if !is_small || self.followed.len() >= MAX_FOLLOWED || !self.followed.insert(path.clone()) {
            return;
        }
        let Ok(text) = std::fs::read_to_string(&path) else { return };
        let folder = path.with_file_name("");
        let first_line = text.lines().next().unwrap_or_default();
        let is_shell = if first_line.starts_with("#!") {
            first_line.contains("sh")
        } else {
            path.extension().is_none_or(|extension| extension == "sh" || extension == "bash")
        };
        if !self.holds(&path) {
            self.elsewhere.insert(path.clone());
        }
        if is_shell {
            return self.add_text(&text, cwd, &folder);
        }
        if STARTERS.iter().any(|starter| text.contains(starter)) {
            for quoted in text.split(['"', '\'', '`']).skip(1) {
                self.add_runner(quoted.split(' ').next().unwrap_or_default(), cwd);
            }
        }
        let words: BTreeSet<_> = text.split(|it: char| !it.is_alphanumeric() && !"_-".contains(it)).collect();
        for other in self.code_under(&folder) {
            let top = other
                .strip_prefix(&folder)
                .ok()
                .and_then(|rest| Path::new(rest.iter().next()?).file_stem()?.to_str());
            if top.is_some_and(|name| words.contains(name)) {
                self.add_script(&other, cwd);
            } else {
                self.beside.insert(other);
            }
        }
    }

    /// The code in a folder of the workspace, other than its top.
    fn code_under(&self, folder: &Path) -> Vec<PathBuf> {
        let folder: PathBuf = tidy(folder).components().collect();
        if !folder.starts_with(&self.root) || folder == self.root {
            return Vec::new();
        }
        let is_own = |entry: &walkdir::DirEntry| {
            entry.depth() == 0 || !["node_modules", ".venv"].iter().any(|it| entry.file_name() == *it)
        };
        let entries = walkdir::WalkDir::new(folder).sort_by_file_name().into_iter().filter_entry(is_own);
        let paths = entries.flatten().take(4 * MAX_FILES).map(walkdir::DirEntry::into_path);
        paths.filter(|path| has_code_extension(path) && path.is_file()).take(MAX_FILES).collect()
    }

    /// Whether it runs nothing of the workspace's.
    pub fn is_empty(&self) -> bool {
        self.files.is_empty() && !self.runs_project
    }

    /// Names what the scripts say, wherever the workspace is. It is empty if there are none. `is_thorough` adds the manifests, and
    /// all the code beside the scripts.
    pub fn digest(&self, is_thorough: bool) -> String {
        let mut paths = self.files.clone();
        if is_thorough {
            paths.extend(self.manifests.iter().chain(&self.beside).cloned());
        }
        let name = |path: &Path| path.strip_prefix(&self.root).unwrap_or(path).display().to_string();
        let mut listing = String::new();
        for path in &paths {
            let contents = coderd_workspace::resolve(path).and_then(|real| coderd_workspace::load(&real));
            listing += &format!("{} {}\n", name(path), coderd_workspace::hash(&contents.unwrap_or_default()));
        }
        // A new module beside a Python script could take the place of one of Python's own.
        for path in self.beside.iter().filter(|path| path.extension().is_some_and(|it| it == "py")) {
            listing += &format!("{}\n", name(path));
        }
        if listing.is_empty() { listing } else { coderd_workspace::hash(listing.as_bytes()) }
    }
}

fn has_code_extension(path: &Path) -> bool {
    path.extension().is_some_and(|extension| CODE_EXTENSIONS.iter().any(|it| extension == *it))
}

/// Whether Python could import anything from a folder.
fn has_modules(folder: &Path) -> bool {
    let mut paths = folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
    paths.any(|path| {
        let is_module = path.extension().is_some_and(|it| it == "py" || it == "pyc" || it == "so");
        is_module || path.join("__init__.py").exists()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The files that a command runs, and then `*` if it may run anything in the project.
    fn run_by(command: &str) -> String {
        let folder = tempfile::tempdir().unwrap();
        let home = &folder.path().canonicalize().unwrap();
        let root = &home.join("a project");
        for (name, text) in [
            ("lint", "true"),
            ("log.sh", "true"),
            ("tools/check.py", "import helper"),
            ("tools/helper.py", ""),
            ("tools/report.py", ""),
            ("package.json", "{}"),
            ("pkg/__main__.py", ""),
            ("hooks/near", ". \"$(dirname \"$0\")/../log.sh\""),
            ("hooks/far", "TOP=$(git rev-parse --show-toplevel)\nif sh \"$TOP/lint\"; then npm test; fi"),
            ("../own/lint.sh", "#!/bin/sh\nmake lint"),
            ("../own/format.py", "subprocess.run(['npx', 'prettier'])"),
            ("../own/notify.py", "# Just make a sound.\nsubprocess.run(['afplay', 'done.wav'])"),
        ] {
            coderd_workspace::save(&tidy(&root.join(name)), text.as_bytes(), None).unwrap();
        }
        let Scripts { files, manifests, runs_project, .. } = Scripts::with_home(command, root, root, home);
        let names =
            files.iter().chain(&manifests).map(|path| path.strip_prefix(root).unwrap().display().to_string());
        names.collect::<Vec<_>>().join(" ") + if runs_project { "*" } else { "" }
    }

    #[test]
    fn what_is_run_is_told_from_what_is_only_read_or_written() {
        for (command, expected) in [
            ("sh -e lint >> log.sh", "lint"),
            ("\"$CLAUDE_PROJECT_DIR\"/lint", "lint"),
            ("cd tools && python3 check.py", "tools/check.py tools/helper.py"),
            ("python -m pkg", "pkg/__main__.py*"),
            ("jq .a | xargs npm run format", "package.json*"),
            ("grep -q lint tools/check.py; cat log.sh", ""),
            ("bash -c 'pytest -q'", "*"),
            ("node --test", "*"),
            ("python3 -c 'import json'", ""),
            ("cd tools; python3 -c 'import json'", "*"),
        ] {
            assert_eq!(run_by(command), expected, "{command}");
        }
    }

    #[test]
    fn a_script_is_followed_to_what_it_runs_wherever_it_is() {
        for (command, expected) in [
            ("hooks/near", "hooks/near log.sh"),
            ("hooks/far", "hooks/far lint package.json*"),
            ("~/own/lint.sh", "*"),
            ("python3 $HOME/own/format.py", "package.json*"),
            ("python3 ~/own/notify.py", ""),
        ] {
            assert_eq!(run_by(command), expected, "{command}");
        }
    }
}
