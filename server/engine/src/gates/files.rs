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

/// The lower-case name, and its extension.
pub fn name_of(path: &str) -> (String, String) {
    let name = Path::new(path).file_name().unwrap_or_default().to_string_lossy().to_lowercase();
    (name.clone(), name.rsplit_once('.').map(|(_, extension)| extension.to_owned()).unwrap_or_default())
}

/// `relative` is from the workspace, so that a folder above that says nothing.
pub fn is_doc(relative: &str) -> bool {
    let (name, extension) = name_of(relative);
    let is_input = name.starts_with("requirements")
        || name.starts_with("constraints")
        || name == "cmakelists.txt"
        || is_test(relative);
    !is_input && (DOC_EXTENSIONS.contains(&extension.as_str()) || DOC_NAMES.contains(&name.as_str()))
}

pub fn is_test(relative: &str) -> bool {
    let (name, extension) = name_of(relative);
    let is_named = name.split(['_', '.', '-']).any(|word| ["test", "tests", "spec"].contains(&word))
        || relative.contains("Test.");
    (is_named && !DOC_EXTENSIONS.contains(&extension.as_str()))
        || Path::new(relative).iter().any(|folder| TEST_FOLDERS.iter().any(|it| folder == *it))
}

/// Whether a file says what a check's command does.
pub fn is_check_setting(relative: &str, command: &str) -> bool {
    let (name, _) = name_of(relative);
    let is_named = !is_test(relative) || name.ends_with(".sh");
    CHECK_SETTINGS.contains(&name.as_str())
        || name.contains(".config.")
        || name.starts_with(".mocharc")
        || (is_named
            && command.split_whitespace().take(2).any(|word| word.trim_start_matches("./") == relative))
}

/// Whether tests that were inside a source file are no longer there as they were.
pub fn lost_inline_tests(before: &str, after: &str) -> bool {
    let mut kept = after.lines().map(str::trim);
    let tests = before
        .lines()
        .map(str::trim)
        .skip_while(|line| !line.starts_with("#[cfg(test)]") && !line.ends_with("test]"));
    !tests.filter(|line| !line.is_empty()).all(|line| kept.any(|it| it == line))
        || after.matches("#[ignore").count() > before.matches("#[ignore").count()
}
