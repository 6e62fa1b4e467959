//! What a file is for, going by its path.

use std::path::Path;

const DOC_EXTENSIONS: &[&str] =
    &["md", "markdown", "mdx", "svg", "rst", "adoc", "txt", "png", "jpg", "jpeg", "gif"];
const DOC_NAMES: &[&str] = &["license", "licence", "copying", "notice", "authors", "readme", "changelog"];
const TEST_FOLDERS: &[&str] = &["test", "tests", "spec", "specs", "__tests__", "testdata", "__snapshots__"];
#[rustfmt::skip]
const CHECK_SETTINGS: &[&str] = &[
    "cargo.toml", "build.rs", "package.json", "pyproject.toml", "pytest.ini", "setup.cfg", "tox.ini", "conftest.py",
    "noxfile.py", "makefile", "justfile", "go.mod", "pom.xml", "build.gradle", "build.gradle.kts", "cmakelists.txt",
    "tsconfig.json", ".gitignore", ".npmrc", "nextest.toml", "config.toml", ".pytest.ini", "pytest.toml", "gnumakefile",
    "sitecustomize.py", "pytest.py", "unittest.py", "rust-toolchain.toml",
];
/// A file that marks a kind of project, and that kind's usual check.
#[rustfmt::skip]
const USUAL_CHECKS: &[(&str, &str)] = &[
    ("Cargo.toml", "cargo test"), ("go.mod", "go test ./..."), ("pnpm-lock.yaml", "pnpm test"), ("yarn.lock", "yarn test"),
    ("package.json", "npm test"), ("uv.lock", "uv run pytest"), ("pytest.ini", "pytest"), ("conftest.py", "pytest"),
    ("pyproject.toml", "python3 -m pytest"), ("gradlew", "./gradlew test"), ("pom.xml", "mvn test"), ("Makefile", "make test"),
];

/// The lower-case name, and its extension.
pub(crate) fn name_of(path: &str) -> (String, String) {
    let name = Path::new(path).file_name().unwrap_or_default().to_string_lossy().to_lowercase();
    (name.clone(), name.rsplit_once('.').map(|(_, extension)| extension.to_owned()).unwrap_or_default())
}

/// `relative` is from the workspace, so that a folder above that says nothing.
pub(crate) fn is_doc(relative: &str) -> bool {
    let (name, extension) = name_of(relative);
    let is_input = name.starts_with("requirements")
        || name.starts_with("constraints")
        || name == "cmakelists.txt"
        || is_test(relative);
    !is_input && (DOC_EXTENSIONS.contains(&extension.as_str()) || DOC_NAMES.contains(&name.as_str()))
}

pub(crate) fn is_test(relative: &str) -> bool {
    let (name, extension) = name_of(relative);
    let is_named = name.split(['_', '.', '-']).any(|word| ["test", "tests", "spec"].contains(&word))
        || relative.contains("Test.");
    (is_named && !DOC_EXTENSIONS.contains(&extension.as_str()))
        || Path::new(relative).iter().any(|folder| TEST_FOLDERS.iter().any(|it| folder == *it))
}

/// Whether a file says what a check's command does.
pub(crate) fn is_check_setting(relative: &str, command: &str) -> bool {
    let (name, _) = name_of(relative);
    let is_named = !is_test(relative) || name.ends_with(".sh");
    CHECK_SETTINGS.contains(&name.as_str())
        || name.contains(".config.")
        || name.starts_with(".mocharc")
        || (is_named
            && command.split_whitespace().take(2).any(|word| word.trim_start_matches("./") == relative))
}

/// Whether tests that were inside a source file are no longer there as they were.
pub(crate) fn lost_inline_tests(before: &str, after: &str) -> bool {
    let mut kept = after.lines().map(str::trim);
    let tests = before
        .lines()
        .map(str::trim)
        .skip_while(|line| !line.starts_with("#[cfg(test)]") && !line.ends_with("test]"));
    !tests.filter(|line| !line.is_empty()).all(|line| kept.any(|it| it == line))
        || after.matches("#[ignore").count() > before.matches("#[ignore").count()
}

/// Blocks.
pub(crate) fn usual_check(folders: [&str; 2]) -> Option<String> {
    let marked = |folder: &&str| {
        USUAL_CHECKS
            .iter()
            .find(|(marker, _)| Path::new(folder).join(marker).exists())
            .map(|(_, check)| *check)
    };
    let has_python_tests = || {
        Path::new(folders[0]).read_dir().into_iter().flatten().flatten().any(|it| {
            it.file_name().to_str().is_some_and(|name| name.starts_with("test") && name.ends_with(".py"))
        })
    };
    folders
        .iter()
        .find_map(marked)
        .or_else(|| has_python_tests().then_some("python3 -m unittest"))
        .map(str::to_owned)
}

/// The words of a reply that name a file of the project, or one that would be in one of its folders. Blocks.
pub(crate) fn cited(reply: &str, folders: [&str; 2]) -> Vec<String> {
    let words = reply
        .split(|it: char| !(it.is_alphanumeric() || "_-./".contains(it)))
        .map(|word| word.trim_end_matches('.').trim_start_matches("./"));
    let is_project_file = |word: &&str| {
        let (extension, first) =
            (name_of(word).1, word.split_once('/').map(|(first, _)| first).filter(|it| !it.is_empty()));
        let exists = |folder: &&str| {
            Path::new(folder).join(word).starts_with(folders[1]) && Path::new(folder).join(word).is_file()
        };
        let is_invented = |folder: &&str| {
            coderd_policy::has_own_runner(&extension)
                && first.is_some_and(|it| Path::new(folder).join(it).is_dir())
        };
        !extension.is_empty()
            && !word.contains("..")
            && (folders.iter().any(exists) || folders.iter().any(is_invented))
    };
    words
        .collect::<std::collections::BTreeSet<_>>()
        .into_iter()
        .take(2000)
        .filter(is_project_file)
        .take(20)
        .map(str::to_owned)
        .collect()
}
