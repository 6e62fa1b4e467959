//! The settings with which a repository makes git run programs.

use std::path::Path;

use coderd_exec::programs;

use super::{Error, Git};

/// The sections in which any setting may name a program, or bring in a file that does.
#[rustfmt::skip]
const SECTIONS: &[&str] = &[
    "filter", "diff", "difftool", "mergetool", "alias", "include", "includeif", "credential", "pager", "hook", "trailer",
    "uploadpack", "protocol", "url", "sendemail", "browser", "man", "interactive",
];
/// In any other section, the last parts of the names that do.
#[rustfmt::skip]
const NAMES: &[&str] = &[
    "fsmonitor", "sshcommand", "pager", "editor", "askpass", "gitproxy", "alternaterefscommand", "driver", "program",
    "defaultkeycommand", "uploadpack", "receivepack", "vcs", "update", "clean", "smudge", "path", "recentobjectshook",
];
/// Git LFS writes these itself.
const LFS: &[&str] = &["git-lfs clean -- %f", "git-lfs smudge -- %f", "git-lfs filter-process"];

/// Git-crypt writes these itself. They run no code of the repository's.
const GIT_CRYPT: &[&str] = &["\"git-crypt\" clean", "\"git-crypt\" smudge"];

/// Whether a setting can make git run a program. `key` is as git lists it.
pub fn runs_program(key: &str, value: &str) -> bool {
    let section = key.split('.').next().unwrap_or_default();
    let name = key.rsplit('.').next().unwrap_or_default();
    let is_plain = LFS.contains(&value) || ["", "true", "false"].contains(&value);
    (SECTIONS.contains(&section) || NAMES.contains(&name)) && !is_plain
}

/// Whether a command names a file that a session could have written. It starts in `folder`.
fn names_writable_file(command: &str, folder: &Path) -> bool {
    let words = command.split(|it: char| it.is_whitespace() || "\"';|&<>()".contains(it));
    words.map(|word| folder.join(word)).any(|path| path.is_file() && programs::is_writable(&path))
}

impl Git<'_> {
    /// The settings of one file, without those that it includes.
    pub fn settings_in(&self, file: &Path) -> Result<Vec<(String, String)>, Error> {
        let listed =
            self.names(&["config", "-z", "--no-includes", "--list", "--file", &file.to_string_lossy()])?;
        let pairs = listed.iter().map(|entry| entry.split_once('\n').unwrap_or((entry, "")));
        Ok(pairs.map(|(key, value)| (key.to_owned(), value.to_owned())).collect())
    }

    /// The settings, among those that a pattern matches, that run a program which a command could have chosen or changed.
    fn tainted(&self, pattern: &str) -> Vec<String> {
        let listed =
            self.names(&["config", "-z", "--show-origin", "--get-regexp", pattern]).unwrap_or_default();
        let mut keys = Vec::new();
        for [origin, setting] in listed.as_chunks().0 {
            let (key, command) = setting.split_once('\n').unwrap_or((setting, ""));
            let file = self.folder.join(origin.trim_start_matches("file:"));
            // A repository's own settings are protected, but not a file in the workspace that they include.
            let is_own = file.ends_with("config") && file.with_file_name("HEAD").exists();
            let is_included = origin.starts_with("file:") && !is_own && programs::is_writable(&file);
            let leads_elsewhere = key.starts_with("remote.") || key.starts_with("http.");
            let is_distrusted =
                is_included || (is_own && !self.trusts_own_settings && !GIT_CRYPT.contains(&command));
            let runs_writable =
                runs_program(key, command) && (is_distrusted || names_writable_file(command, self.folder));
            if runs_writable || (is_included && leads_elsewhere) {
                keys.push(key.to_owned());
            }
        }
        keys
    }

    /// Refuses if a command could have chosen or changed what any of these settings runs.
    pub(super) fn check_programs(&self, pattern: &str) -> Result<(), Error> {
        match self.tainted(pattern).first() {
            Some(key) => Err(Error(format!(
                "git's setting {key} comes from a file that a session could write, or runs one. Move that out of the workspace"
            ))),
            None => Ok(()),
        }
    }

    /// Settings that turn off each filter and merge driver that a command could have chosen or changed. A file that needs
    /// such a filter then fails, since it would be wrong without it.
    pub(super) fn overrides(&self) -> Vec<(String, &'static str)> {
        let mut overrides = Vec::new();
        for key in self.tainted(r"^(filter\..*\.(clean|smudge|process)|merge\..*\.driver)$") {
            match key.rsplit_once('.') {
                Some((_, "driver")) => overrides.push((key.to_owned(), "false")),
                Some((filter, _)) => {
                    overrides.extend([(key.to_owned(), ""), (format!("{filter}.required"), "true")])
                }
                None => {}
            }
        }
        overrides
    }
}
