//! The few of git's settings that shape a sandbox. They are needed before the first request, too soon to run git, so the
//! files are only skimmed: an include counts whatever its condition is. Everything here blocks.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use crate::files::text_of;
use crate::git;

/// The settings that name a file or a folder which git reads.
const PLACES: &[&str] =
    &["excludesfile", "attributesfile", "template", "templatedir", "hookspath", "allowedsignersfile"];
/// Those of them that a repository's own settings may have shown to commands.
pub(crate) const RULE_FILES: &[&str] = &["excludesfile", "attributesfile"];
const MAX_FILES: usize = 32;

#[derive(Default)]
pub(crate) struct GitSettings {
    /// The user's own files of settings, and the other places that those name.
    pub(crate) files_of_user: Vec<PathBuf>,
    pub(crate) named_by_user: Vec<PathBuf>,
    /// Whether the repository's own settings may name a file of ignore rules or of attributes.
    pub(crate) names_rule_files: bool,
    /// The folders from which hooks may be run instead of the repository's own.
    pub(crate) hook_folders: Vec<PathBuf>,
    /// The files in the workspace that any of them includes.
    pub(crate) included: Vec<PathBuf>,
    pub(crate) signs_with_ssh: bool,
}

impl GitSettings {
    pub(crate) fn of(workspace: &Path, home: &Path, env: &BTreeMap<String, String>) -> Self {
        let mut this = Self::default();
        let config = env.get("XDG_CONFIG_HOME").map_or(home.join(".config"), PathBuf::from);
        let global = env.get("GIT_CONFIG_GLOBAL").map_or(home.join(".gitconfig"), PathBuf::from);
        let repository = git::folder_elsewhere(workspace).unwrap_or_else(|| workspace.join(".git"));
        let mut unread =
            vec![(global, true), (config.join("git/config"), true), (repository.join("config"), false)];
        for _ in 0..MAX_FILES {
            let Some((file, is_users)) = unread.pop() else { break };
            let Some(text) = text_of(&file) else { continue };
            for (name, value) in coderd_config::settings_in(&text) {
                let from = |folder: &Path| {
                    let path = value.strip_prefix("~/").map_or(folder.join(value), |rest| home.join(rest));
                    coderd_policy::tidy(&path).components().collect::<PathBuf>()
                };
                let name = name.to_lowercase();
                let is_absolute = value.starts_with(['~', '/']);
                if name == "path" {
                    let included = from(&file.with_file_name(""));
                    let is_inside = included.starts_with(workspace) && !home.starts_with(workspace);
                    if is_inside {
                        this.included.push(included.clone());
                    }
                    unread.push((included, is_users && !is_inside));
                } else if is_users && is_absolute && PLACES.contains(&name.as_str()) {
                    this.named_by_user.push(from(home));
                }
                this.names_rule_files |= !is_users && RULE_FILES.contains(&name.as_str());
                if name == "hookspath" && from(workspace) != workspace {
                    this.hook_folders.push(from(workspace));
                }
                this.signs_with_ssh |= name == "format" && value == "ssh";
            }
            if is_users {
                this.files_of_user.push(file);
            }
        }
        this
    }
}
