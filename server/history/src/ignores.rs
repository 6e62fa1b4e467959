//! Which paths are not tracked. The rules are read once, in the first scan, so that a turn can't take its own
//! changes out of sight by adding to them.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use ignore::gitignore::{Gitignore, GitignoreBuilder};

/// Left out with or without an ignore file: version control, and what tools fill.
#[rustfmt::skip]
const ALWAYS: &[&str] = &[
    ".git", ".hg", ".jj", ".svn", "node_modules", "__pycache__", ".venv", ".tox", ".pytest_cache", ".mypy_cache",
    ".ruff_cache", ".hypothesis", ".gradle", ".coverage", ".DS_Store",
];
/// `target` is left out beside one of these.
const MANIFESTS: &[&str] = &["Cargo.toml", "pom.xml"];

pub(crate) struct Ignores {
    /// The daemon's own folders, which may be inside a workspace.
    own: Vec<PathBuf>,
    by_folder: HashMap<PathBuf, Gitignore>,
    is_frozen: bool,
}

impl Ignores {
    pub(crate) fn new(own: Vec<PathBuf>) -> Self {
        Self { own, by_folder: HashMap::new(), is_frozen: false }
    }

    /// Reads a folder's own rules, during the first scan.
    pub(crate) fn enter(&mut self, folder: &Path, names: &[String]) {
        let files = [(".git", ".git/info/exclude"), (".gitignore", ".gitignore")];
        let present = files.iter().filter(|(name, _)| !self.is_frozen && names.iter().any(|it| it == name));
        let mut rules = GitignoreBuilder::new(folder);
        for bytes in present.filter_map(|(_, file)| coderd_workspace::load(&folder.join(file)).ok()) {
            String::from_utf8_lossy(&bytes)
                .trim_start_matches('\u{feff}')
                .lines()
                .for_each(|line| drop(rules.add_line(None, line)));
        }
        self.by_folder.extend(
            rules.build().ok().filter(|rules| !rules.is_empty()).map(|rules| (folder.to_owned(), rules)),
        );
    }

    pub(crate) fn freeze(&mut self) {
        self.is_frozen = true;
    }

    /// Whether a path is left out, given that the folder above it is not.
    pub(crate) fn excludes(&self, path: &Path, is_dir: bool) -> bool {
        let name = path.file_name().unwrap_or_default();
        let is_built =
            name == "target" && MANIFESTS.iter().any(|manifest| path.with_file_name(manifest).exists());
        let mut verdicts = path
            .ancestors()
            .skip(1)
            .filter_map(|folder| self.by_folder.get(folder))
            .map(|rules| rules.matched(path, is_dir));
        is_built
            || (is_dir && self.own.iter().any(|own| own == path))
            || ALWAYS.iter().any(|it| name == *it)
            || verdicts.find(|it| !it.is_none()).is_some_and(|it| it.is_ignore())
    }
}
