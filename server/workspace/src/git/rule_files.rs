//! The files of ignore rules and of attributes that git's settings name.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::Git;

/// They need not exist.
pub struct RuleFiles {
    /// What `core.excludesFile` names.
    pub ignore: Option<PathBuf>,
    /// What `core.attributesFile` names.
    pub attributes: Option<PathBuf>,
}

impl RuleFiles {
    /// The user's own, which hold in every repository that names no others. Blocks.
    pub fn global(env: &BTreeMap<String, String>) -> Self {
        Self::at(Path::new("/"), env)
    }

    /// Those that hold in a work tree. A command may have written the settings that name them. Blocks.
    pub fn at(work_tree: &Path, env: &BTreeMap<String, String>) -> Self {
        let git = Git::at(work_tree, env);
        let question = ["config", "--path", "-z", "--get-regexp", r"^core\.(excludes|attributes)file$"];
        let settings = git.names(&question).unwrap_or_default();
        let file = |key: &str, name: &str| {
            let chosen =
                settings.iter().rev().find_map(|setting| setting.strip_prefix(key)?.strip_prefix('\n'));
            chosen.map(|path| work_tree.join(path)).or_else(|| default_file(env, name))
        };
        Self {
            ignore: file("core.excludesfile", "ignore"),
            attributes: file("core.attributesfile", "attributes"),
        }
    }
}

fn default_file(env: &BTreeMap<String, String>, name: &str) -> Option<PathBuf> {
    let config = match env.get("XDG_CONFIG_HOME") {
        Some(folder) if !folder.is_empty() => PathBuf::from(folder),
        _ => Path::new(env.get("HOME").or(env.get("USERPROFILE"))?).join(".config"),
    };
    Some(config.join("git").join(name))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_global_file_is_the_last_that_the_users_settings_name_or_else_gits_default() {
        let home = tempfile::tempdir().unwrap();
        let settings = "[core]\nexcludesFile = /first\nexcludesFile = ~/my rules\n";
        std::fs::write(home.path().join(".gitconfig"), settings).unwrap();
        let variables =
            [("HOME", home.path().display().to_string()), ("PATH", std::env::var("PATH").unwrap())];
        let files = RuleFiles::global(&variables.map(|(name, value)| (name.to_owned(), value)).into());
        assert_eq!(files.ignore, Some(home.path().join("my rules")));
        assert_eq!(files.attributes, Some(home.path().join(".config/git/attributes")));
    }
}
