//! A quick look at the top levels of a workspace, for what must be known before the first request: its secrets, and
//! its manifests.

use std::collections::{BTreeMap, VecDeque};
use std::path::{Path, PathBuf};

use coderd_config::secrets_in;
use coderd_workspace::{Reads, resolve};

use crate::dependencies::is_manifest;
use crate::files::{BULK, text_of};
use crate::settings_files::SettingsFile;

const MAX_ENTRIES: usize = 5000;
const MAX_LEVELS: usize = 6;
const MAX_FILES: usize = 64;
pub(crate) const MAX_SECRETS: usize = 200;

/// Hidden folders in which tools keep a project's credentials.
const HIDDEN_FOLDERS: &[&str] = &[".streamlit", ".dlt", ".devcontainer", ".envs", ".github"];
/// These hold settings that builds need, and may hold a password too.
pub(crate) const SETTINGS_FILES: &[&str] = &[".npmrc", ".yarnrc.yml"];
/// Tools need these as they are, and they are often harmless. Any secret in one is only masked.
#[rustfmt::skip]
const MIXED_FILES: &[&str] = &[
    ".git/config", ".mcp.json", ".claude/settings.json", ".claude/settings.local.json", ".bundle/config", "mise.local.toml",
    ".mise.local.toml", "auth.json", "token.json",
];

#[derive(Default)]
pub(crate) struct QuickScan {
    /// The secret values in its credential files.
    pub(crate) secrets: Vec<String>,
    /// The file that sets each variable, among those.
    pub(crate) variables: BTreeMap<String, PathBuf>,
    /// The files that those link to, which hold credentials whatever they are called.
    pub(crate) linked: Vec<PathBuf>,
    pub(crate) settings_files: Vec<SettingsFile>,
    pub(crate) manifests: Vec<PathBuf>,
    /// The files that the secrets were read from.
    pub(crate) sources: Vec<PathBuf>,
}

impl QuickScan {
    /// Blocks.
    pub(crate) fn at(workspace: &Path) -> Self {
        let mut this = Self::default();
        let mut credentials = Vec::new();
        let mut folders = VecDeque::from([(workspace.to_owned(), 1)]);
        let mut seen = 0;
        while seen < MAX_ENTRIES
            && let Some((folder, level)) = folders.pop_front()
        {
            for entry in folder.read_dir().into_iter().flatten().flatten() {
                seen += 1;
                let name = entry.file_name().into_string().unwrap_or_default();
                let is_own = !name.starts_with('.') || HIDDEN_FOLDERS.contains(&name.as_str());
                if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                    if level < MAX_LEVELS && is_own && !BULK.contains(&name.as_str()) {
                        folders.push_back((entry.path(), level + 1));
                    }
                } else if coderd_policy::is_credential_name(&name) {
                    credentials.push(entry.path());
                } else if SETTINGS_FILES.contains(&name.as_str()) {
                    this.settings_files.extend(SettingsFile::read(&entry.path(), None));
                } else if is_manifest(&name) {
                    this.manifests.push(entry.path());
                }
            }
        }
        for path in credentials.into_iter().take(MAX_FILES) {
            this.sources.push(path.clone());
            this.read_credentials(path);
        }
        for path in mixed_files(workspace) {
            this.secrets.extend(secrets_at(&path));
        }
        this.secrets.truncate(MAX_SECRETS);
        this
    }

    fn read_credentials(&mut self, path: PathBuf) {
        let Some(text) = Reads::excuse_anywhere(&path, || text_of(&path)) else { return };
        if path.is_symlink() {
            self.linked.extend(resolve(&path));
        }
        self.secrets.extend(secrets_of(&path, &text));
        if is_key(&path) {
            return;
        }
        for (name, _) in coderd_config::settings_in(&text).into_iter().take(MAX_SECRETS) {
            if name.contains('_') && name == name.to_uppercase() {
                self.variables.entry(name.to_owned()).or_insert_with(|| path.clone());
            }
        }
    }
}

pub(crate) fn is_key(path: &Path) -> bool {
    coderd_policy::is_key_name(&path.file_name().unwrap_or_default().to_string_lossy().to_lowercase())
}

/// The files in a workspace whose secrets are only masked. They need not exist.
pub(crate) fn mixed_files(workspace: &Path) -> impl Iterator<Item = PathBuf> {
    MIXED_FILES.iter().map(|name| workspace.join(name))
}

/// Whether a file is a credential's by its name, or is an `.npmrc` with a token. Blocks.
pub fn is_credential_file(path: &Path) -> bool {
    is_credential(path) || (path.ends_with(".npmrc") && has_token(path))
}

/// Whether a tool's settings file has a secret in it. Blocks.
pub(crate) fn has_token(path: &Path) -> bool {
    SettingsFile::read(path, None).is_some_and(|it| it.has_secrets())
}

/// The secret values in a credential file, a mixed one, or a tool's settings. Blocks.
pub(crate) fn secrets_at(path: &Path) -> Vec<String> {
    let Some(text) = text_of(path) else { return Vec::new() };
    if MIXED_FILES.iter().any(|name| path.ends_with(name)) {
        let mut secrets = secrets_in(&text);
        secrets.retain(|secret| secret.len() >= 8 && !secret.contains(" -"));
        return secrets;
    }
    let has_secrets =
        is_credential(path) || SettingsFile::read(path, None).is_some_and(|it| it.has_secrets());
    if has_secrets { secrets_of(path, &text) } else { Vec::new() }
}

pub(crate) fn is_credential(path: &Path) -> bool {
    coderd_policy::is_credential_name(&path.file_name().unwrap_or_default().to_string_lossy())
}

/// The secret values in a credential file's text.
fn secrets_of(path: &Path, text: &str) -> Vec<String> {
    if !is_key(path) {
        return secrets_in(text);
    }
    // A key in several lines is known by its shape.
    let is_one_word = text.trim().lines().count() == 1 && !text.trim().contains(' ');
    if is_one_word && text.len() >= 16 { vec![text.to_owned()] } else { Vec::new() }
}
