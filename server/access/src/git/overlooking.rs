//! Settings with which git ignores the hidden files that it does not track, and takes those that it does for unchanged.
//! Everything here blocks.

use std::io;
use std::path::{Path, PathBuf};

use coderd_exec::{Entry, NOTICE_START, Profile, Substitute, os};
use coderd_workspace::git::RuleFiles;

use super::monitoring::CHECKING_PATCHES;
use super::{quoted, read};
use crate::tracked::{Repository, Tracking};

/// Each filter's name, and its script.
const FILTERS: &[(&str, &str)] = &[
    ("coderd", include_str!("as_staged.sh")),
    ("coderd-copy", include_str!("unless_copied.sh")),
    ("coderd-stash", include_str!("unless_stashed.sh")),
];

/// What git is to be told in one repository.
pub(crate) struct Overlooking<'a> {
    pub(crate) repository: &'a Repository,
    pub(crate) tracking: &'a Tracking,
    pub(crate) hidden: Vec<PathBuf>,
    /// The files that it can read and can't change, and so must neither patch nor stash.
    pub(crate) unchangeable: Vec<PathBuf>,
    /// Given where the supervisor can't refuse what git does. It has rules by which git ignores new credential files, and which any
    /// other overrides. Git then also looks for the notice in each file that it stages.
    pub(crate) new_credentials: Option<String>,
    /// Whether git's monitor must be asked about each patch, which could name a file that git may not write.
    pub(crate) checks_patches: bool,
}

impl Overlooking<'_> {
    pub(crate) fn is_empty(&self) -> bool {
        self.hidden.is_empty()
            && self.unchangeable.is_empty()
            && self.new_credentials.is_none()
            && !self.checks_patches
    }

    /// Writes the settings to a folder, and gives the one that brings them in for the repository whose git folder commands
    /// find at `git_dir`.
    pub(crate) fn write(
        &self,
        folder: &Path,
        git_dir: &Path,
        profile: &Profile,
    ) -> io::Result<(String, String)> {
        let first_rules = self.new_credentials.as_deref().unwrap_or_default();
        let ignored = self.lines(&self.hidden, "");
        let attributes = self.lines(&self.unchangeable, " filter=coderd-stash")
            + &self.lines(&self.hidden, " filter=coderd coderd-hidden");
        let drivers = self.around_drivers(folder, profile)?;
        let listed = folder.join("hidden");
        // It comes first, so that any other filter wins.
        let for_all = if self.new_credentials.is_some() && !self.hidden.is_empty() {
            "* filter=coderd-copy\n"
        } else if self.checks_patches {
            CHECKING_PATCHES
        } else {
            ""
        };
        // A session can outlast an upgrade.
        let list = format!("{}\n{for_all}{first_rules}{attributes}{drivers}", env!("CARGO_PKG_VERSION"));
        if read(&listed).as_ref() != Some(&list) {
            os::private_dir(folder)?;
            let mut config = write_filters(folder)? + &drivers + "[core]\n";
            let [users_ignored, users_attributes] = users_rules(self.repository, profile);
            for (setting, name, text) in [
                ("excludesFile", "ignore", format!("{first_rules}{users_ignored}{ignored}")),
                ("attributesFile", "attributes", format!("{for_all}{users_attributes}{attributes}")),
            ] {
                os::replace_private(&folder.join(name), text.as_bytes())?;
                config += &format!("{setting} = {:?}\n", folder.join(name));
            }
            os::replace_private(&folder.join("config"), config.as_bytes())?;
            os::replace_private(&listed, list.as_bytes())?;
        }
        let git_dir = glob::Pattern::escape(&git_dir.to_string_lossy());
        Ok((format!("includeIf.gitdir:{git_dir}.path"), folder.join("config").to_string_lossy().into_owned()))
    }

    /// Gives the hidden files that LFS stores to a filter of ours. Git lets no setting displace that of LFS, so commands are shown
    /// another file of attributes in the git folder, which outranks all others.
    pub(crate) fn outrank_lfs(&self, folder: &Path, git_dir: &Path, profile: &mut Profile) -> io::Result<()> {
        let large: Vec<_> = self.tracking.large.iter().filter(|path| profile.hides(path)).cloned().collect();
        if large.is_empty() || !profile.backend.has_own_network() {
            return Ok(());
        }
        let shared = git_dir.join(read(&git_dir.join("commondir")).unwrap_or_default().trim());
        let Some(info) = Entry::at(&coderd_policy::tidy(&shared).join("info")) else { return Ok(()) };
        let path = info.path.join("attributes");
        // What is not there can't be mounted over.
        let _ = std::fs::File::create_new(&path);
        if Entry::at(&path).is_some() {
            let text = read(&path).unwrap_or_default() + &self.lines(&large, " filter=coderd-lfs");
            let ours = folder.join(format!("attributes-{:.16}", coderd_workspace::hash(text.as_bytes())));
            if !ours.exists() {
                os::replace_private(&ours, text.as_bytes())?;
            }
            profile.substitutes.insert(path, Substitute::ReadOnly(ours));
        }
        Ok(())
    }

    /// A line for each path, with its pattern and then some words.
    fn lines(&self, paths: &[PathBuf], ending: &str) -> String {
        let names =
            paths.iter().filter_map(|path| path.strip_prefix(&self.repository.workspace).ok()?.to_str());
        names.map(|name| format!("\n{}{ending}", pattern(name))).collect()
    }

    /// Settings that keep the repository's own drivers, which outrank ours, from the hidden files. Those of git-crypt would
    /// otherwise store the notice in place of a secret, and show the secret in a diff.
    fn around_drivers(&self, folder: &Path, profile: &Profile) -> io::Result<String> {
        let hidden = self.tracking.filtered.iter().filter(|path| profile.hides(path));
        let names = hidden.filter_map(|path| shlex::try_quote(path.file_name()?.to_str()?).ok());
        // Git gives a converter a copy, whose name ends in the file's.
        let names: Vec<String> = names.map(|name| format!("*{name}")).collect();
        let mut config = String::new();
        if self.hidden.is_empty() || names.is_empty() {
            return Ok(config);
        }
        let ours = for_stand_ins(folder)?;
        for (name, theirs) in &self.tracking.cleaners {
            let clean = format!("{ours}; {theirs}");
            config += &format!("[filter {name:?}]\nclean = {clean:?}\n");
        }
        for (name, theirs) in &self.tracking.converters {
            let names = names.join("|");
            let convert = format!(
                "show() {{ case $1 in {names}) echo \"A hidden version: $1\" ;; *) {theirs} \"$1\" ;; esac; }}; show"
            );
            config += &format!("[diff {name:?}]\ntextconv = {convert:?}\ncachetextconv = false\n");
        }
        Ok(config)
    }
}

/// The command with which git runs one of our filters.
fn running(script: &Path) -> io::Result<String> {
    Ok(format!("exec sh {} %f", quoted(script)?.replace('%', "%%")))
}

/// The start of a command for another filter, which gives the stand-ins among its files to ours.
fn for_stand_ins(folder: &Path) -> io::Result<String> {
    let functions = quoted(&folder.join("caller"))?.replace('%', "%%");
    let is_hidden = "git check-attr coderd-hidden -- %f | grep -q ': set$'";
    Ok(format!(
        ". {functions}; if is_stand_in %f && {is_hidden}; then {}; fi",
        running(&folder.join("coderd"))?
    ))
}

/// Writes the filters' scripts to a folder, and gives their settings.
fn write_filters(folder: &Path) -> io::Result<String> {
    os::replace_private(&folder.join("notice"), NOTICE_START.as_bytes())?;
    os::replace_private(&folder.join("caller"), include_bytes!("caller.sh"))?;
    let mut config = String::new();
    for (name, script) in FILTERS {
        let path = folder.join(name);
        os::replace_private(&path, script.as_bytes())?;
        let clean = running(&path)?;
        config += &format!("[filter {name:?}]\nclean = {clean:?}\nsmudge = cat\nrequired = true\n");
    }
    let clean = format!("{}; git-lfs clean -- %f", for_stand_ins(folder)?);
    config += &format!(
        "[filter \"coderd-lfs\"]\nclean = {clean:?}\nsmudge = git-lfs smudge -- %f\nrequired = true\n"
    );
    Ok(config)
}

/// One pattern that is right in both kinds of file. `?` stands in for whatever either would need escaped.
fn pattern(relative: &str) -> String {
    let (path, all_under) = relative.strip_suffix("/**").map_or((relative, ""), |folder| (folder, "/**"));
    format!(
        "/{}{all_under}",
        path.replace(|it: char| it.is_ascii_whitespace() || "[]*\\\"".contains(it), "?")
    )
}

/// The texts of the files of ignore rules and of attributes that ours take the place of. A command may have written the
/// repository's settings, so a file that those name is taken only if commands are shown it.
pub(crate) fn users_rules(repository: &Repository, profile: &Profile) -> [String; 2] {
    let global = RuleFiles::global(&repository.env);
    let own = RuleFiles::at(&repository.workspace, &repository.env);
    let text = |own: Option<PathBuf>, global: Option<PathBuf>| {
        let own = own.and_then(|path| path.canonicalize().ok());
        let is_shown = |path: &PathBuf| profile.readable.iter().any(|entry| path.starts_with(&entry.path));
        let open = own.filter(|path| is_shown(path) && !profile.hides(path));
        read(&open.or_else(|| global?.canonicalize().ok())?)
    };
    [text(own.ignore, global.ignore), text(own.attributes, global.attributes)].map(Option::unwrap_or_default)
}
