//! Paths: which hold credentials, which make programs run, and which a rule names.

use std::path::{Path, PathBuf};

use glob::{MatchOptions, Pattern};
use serde::{Deserialize, Serialize};

use crate::is_credential_name;

/// Credentials under a home folder.
#[rustfmt::skip]
pub const HOME_CREDENTIALS: &[&str] = &[
    ".ssh", ".gnupg", ".aws", ".azure", ".kube", ".docker", ".password-store", ".1password", ".netrc",
    ".pypirc", ".pgpass", ".my.cnf", ".git-credentials", ".vault-token", ".env", ".Xauthority", ".bash_history",
    ".zsh_history", ".cargo/credentials", ".cargo/credentials.toml", ".gem/credentials", ".m2/settings-security.xml",
    ".local/share/uv/credentials", ".stack/upload", ".terraform.d/credentials.tfrc.json", ".cache/huggingface/token",
    ".config/gh", ".config/gcloud", ".config/git/credentials", ".config/op", ".config/rclone",
    ".config/github-copilot", ".config/google-chrome", ".config/chromium", ".mozilla", ".local/share/keyrings",
    ".claude/.credentials.json", ".claude.json", ".codex/auth.json", ".gemini", ".local/share/opencode/auth.json",
    "Library/Keychains", "Library/Cookies", "Library/Application Support/Google/Chrome", "Library/Application Support/Chromium",
    "Library/Application Support/Firefox", "AppData/Local/Google/Chrome", "AppData/Local/Microsoft/Edge",
    "AppData/Roaming/Mozilla", "AppData/Roaming/GitHub CLI", "AppData/Roaming/gcloud", "AppData/Roaming/Microsoft/Credentials",
];
/// Under a home folder, what the user's own shell and tools run or obey.
#[rustfmt::skip]
pub const HOME_CONTROLS: &[&str] = &[
    ".bashrc", ".bash_profile", ".profile", ".zshrc", ".zshenv", ".zprofile", ".gitconfig", ".config", ".local",
    ".cargo", ".rustup", ".npm", ".cache", "Library",
];
/// At the root of a workspace, the files of coderd's own that need trust.
pub const PROJECT_CONTROLS: &[&str] = &[".coderd", ".mcp.json", ".claude", ".agents"];

/// Whether a rule's pattern is for all of something that git or a build needs. Such a rule of Claude Code's only saves it tokens.
pub(crate) fn is_needed_by_tools(pattern: &str) -> bool {
    #[rustfmt::skip]
    const FOLDERS: &[&str] = &[
        ".git", "node_modules", "vendor", "target", "dist", "build", "out", "bin", "obj", "coverage", ".next", ".nuxt", ".venv",
        "venv", "__pycache__", ".cache", ".gradle", ".turbo", ".yarn",
    ];
    const ENDINGS: &[&str] =
        &[".lock", ".lockb", "-lock.json", "-lock.yaml", "go.sum", ".min.js", ".map", ".pyc", ".log"];
    let parts: Vec<_> = pattern.trim_end_matches(['*', '/']).split('/').collect();
    let last = parts.last().copied().unwrap_or_default();
    let is_inside_one = parts.contains(&".git") || parts.contains(&"node_modules");
    is_inside_one || FOLDERS.contains(&last) || ENDINGS.iter().any(|ending| last.ends_with(ending))
}

/// The Windows path that Git Bash means by one such as `/c/work`.
pub fn from_git_bash(path: &str) -> Option<String> {
    let rest = path.strip_prefix('/')?;
    let (drive, rest) = rest.split_once('/').unwrap_or((rest, ""));
    let is_drive = drive.len() == 1 && drive.starts_with(|it: char| it.is_ascii_alphabetic());
    is_drive.then(|| format!("{}:\\{}", drive.to_uppercase(), rest.replace('/', "\\")))
}

/// `starts_with` for resolved paths, without parsing them: a search asks this of every file.
fn is_within(path: &Path, folder: &Path) -> bool {
    let rest = path.as_os_str().as_encoded_bytes().strip_prefix(folder.as_os_str().as_encoded_bytes());
    rest.is_some_and(|rest| rest.first().is_none_or(|next| std::path::is_separator(char::from(*next))))
}

/// Whether a path has the plain text between a pattern's wildcards. Few do, so a search compiles the pattern for few files.
fn has_plain_parts(pattern: &str, path: &Path) -> bool {
    let path = path.to_string_lossy().to_ascii_lowercase();
    let before_classes = pattern.split('[').next().unwrap_or_default().to_ascii_lowercase();
    before_classes.split(['/', '\\', '*', '?']).all(|part| matches!(part, "~" | ".") || path.contains(part))
}

/// The folders that policy reasons about, with their links resolved.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Layout {
    /// The workspace, then any added folders.
    pub roots: Vec<PathBuf>,
    /// The session's own temporary folder.
    pub temp: PathBuf,
    /// The user's home.
    pub home: PathBuf,
    /// The credential files and folders under that home.
    pub credentials: Vec<PathBuf>,
    /// The files in the workspace that hold credentials, although their names don't say so.
    pub secret_files: Vec<PathBuf>,
    /// Those whose names do, but that were committed before the session began as a part of the project.
    pub fixtures: std::collections::BTreeSet<PathBuf>,
    /// The folders in the workspace from which git runs hooks.
    pub hook_folders: Vec<PathBuf>,
    /// The toolchains, their caches and the project's dependencies, which anything may read.
    pub toolchains: Vec<PathBuf>,
    /// coderd's state and settings, which nothing opens to a tool.
    pub own: Vec<PathBuf>,
    /// The variables that the settings send to a provider, which nothing opens to a tool either.
    pub provider_variables: Vec<String>,
    /// For a worktree, the checkout that it stands for. A path in that means the same path in the worktree.
    pub project: Option<PathBuf>,
    /// That checkout's dependency and build folders.
    pub borrowed: Vec<Borrowed>,
}

/// A folder of the project's that a sandbox shows in a worktree, copy-on-write. Only commands can change it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Borrowed {
    /// Where it is shown.
    pub path: PathBuf,
    /// The project's own.
    pub original: PathBuf,
    /// What commands have written there.
    pub changes: PathBuf,
}

impl Layout {
    pub(crate) fn is_inside(&self, path: &Path) -> bool {
        self.roots.iter().chain([&self.temp]).any(|root| path.starts_with(root))
    }

    pub(crate) fn is_borrowed(&self, path: &Path) -> bool {
        self.borrowed.iter().any(|it| path.starts_with(&it.original) || path.starts_with(&it.changes))
    }

    pub(crate) fn is_own(&self, path: &Path) -> bool {
        self.own.iter().any(|own| is_within(path, own)) && !path.starts_with(&self.temp)
    }

    pub(crate) fn is_credential(&self, path: &Path, is_dir: bool) -> bool {
        let is_named =
            !is_dir && path.file_name().is_some_and(|name| is_credential_name(&name.to_string_lossy()));
        (is_named && !path.starts_with(&self.temp) && !self.fixtures.contains(path))
            || self.credentials.iter().chain(&self.secret_files).any(|it| is_within(path, it))
    }

    /// Whether writing a file decides what git, coderd or the user's shell will run.
    pub(crate) fn is_control(&self, path: &Path) -> bool {
        let is_under = |folder: &Path, names: &[&str]| {
            let first = path.strip_prefix(folder).ok().and_then(|relative| relative.iter().next());
            first.is_some_and(|first| names.iter().any(|name| first.eq_ignore_ascii_case(name)))
        };
        let is_in_root = |root: &PathBuf| {
            let is_git = path
                .strip_prefix(root)
                .is_ok_and(|relative| relative.iter().any(|it| it.eq_ignore_ascii_case(".git")));
            is_git
                || is_under(root, PROJECT_CONTROLS)
                || (self.home.starts_with(root) && is_under(&self.home, HOME_CONTROLS))
        };
        self.roots.iter().any(is_in_root) || self.hook_folders.iter().any(|folder| path.starts_with(folder))
    }

    /// A rule's pattern as an absolute one. One without a slash is a name at any depth of the workspace.
    pub fn anchor(&self, pattern: &str) -> String {
        let escaped = |folder: &Path| Pattern::escape(folder.to_string_lossy().trim_end_matches('/'));
        let root = self.roots.first().map(|root| escaped(root)).unwrap_or_default();
        let pattern = pattern.trim_end_matches("/**");
        let anchored = match pattern.strip_prefix('~').filter(|rest| rest.is_empty() || rest.starts_with('/'))
        {
            Some(rest) => escaped(&self.home) + rest,
            None if pattern.is_empty() || Path::new(pattern).is_absolute() => pattern.to_owned(),
            None if pattern == "." => root,
            None if pattern.contains('/') => format!("{root}/{}", pattern.trim_start_matches("./")),
            None => format!("{root}/**/{pattern}"),
        };
        match anchored.trim_end_matches('/') {
            "" => "/".to_owned(),
            trimmed => trimmed.to_owned(),
        }
    }

    /// Whether a rule's pattern names a path, or a folder above it.
    pub fn matches(&self, pattern: &str, path: &Path) -> bool {
        has_plain_parts(pattern, path) && self.matches_as_glob(pattern, path)
    }

    fn matches_as_glob(&self, pattern: &str, path: &Path) -> bool {
        let options = MatchOptions {
            require_literal_separator: true,
            case_sensitive: cfg!(target_os = "linux"),
            ..MatchOptions::new()
        };
        Pattern::new(&self.anchor(pattern))
            .is_ok_and(|pattern| path.ancestors().any(|it| pattern.matches_path_with(it, options)))
    }
}

/// Folds each `..` away, by the text alone.
pub fn tidy(path: &Path) -> PathBuf {
    let mut tidy = PathBuf::new();
    for component in path.components() {
        if component == std::path::Component::ParentDir {
            tidy.pop();
        } else {
            tidy.push(component);
        }
    }
    tidy
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sequences(parts: &[&str], length: usize) -> Vec<String> {
        (0..length).fold(vec![String::new()], |shorter, _| {
            shorter.iter().flat_map(|start| parts.iter().map(move |part| format!("{start}{part}"))).collect()
        })
    }

    #[test]
    fn the_look_for_plain_text_rules_out_no_match() {
        let layout = Layout { roots: vec!["/w".into()], home: "/h".into(), ..Layout::default() };
        let paths = ["/", "/w", "/h", "/w/a", "/h/a", "/w/B/a", "/w/a.B", "/h/a/~", "/w/é/x", "/a/x/B"];
        for pattern in sequences(&["", "a", "B", "é", ".", "~", "/", "*", "**", "?", "[aq]", "[!q]"], 4) {
            for path in paths.map(Path::new).into_iter().filter(|it| !has_plain_parts(&pattern, it)) {
                assert!(!layout.matches_as_glob(&pattern, path), "{pattern} names {}", path.display());
            }
        }
        assert!(layout.matches("~/Documents/*.key", Path::new("/h/Documents/a.key")));
        assert!(!has_plain_parts("~/Documents/*.key", Path::new("/h/Documents/a.txt")));
    }
}
