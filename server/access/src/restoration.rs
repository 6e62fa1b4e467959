//! Taking back what a command has done that no rule of its sandbox could prevent, and that would have something run
//! outside it. Everything here blocks.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use coderd_exec::{Profile, SandboxBackend, os};
use coderd_workspace::git::runs_program;
use coderd_workspace::{Replacement, load, replace_entry};

use crate::git;
use crate::git_settings::RULE_FILES;
use crate::tracked::Repository;

const MAX_HELD_FILES: usize = 2000;

#[derive(Default)]
pub(crate) struct Restoration {
    /// The protected files and folders that the sandbox leaves open, and each file's contents and mode before the command.
    places: Vec<PathBuf>,
    held: BTreeMap<PathBuf, (Vec<u8>, u32)>,
    /// Whether commands are stopped before each change. What changes all the same is then most likely the user's doing.
    is_guarded: bool,
    /// The settings file of each repository that a command has made, as it was when it was last found harmless.
    made: BTreeMap<PathBuf, Vec<u8>>,
}

fn files_under(places: &[PathBuf]) -> BTreeMap<PathBuf, (Vec<u8>, u32)> {
    let entries = places.iter().flat_map(walkdir::WalkDir::new).flatten();
    let files = entries
        .filter(|it| !it.file_type().is_dir() && it.path().extension().is_none_or(|it| it != "sample"));
    let read = |entry: walkdir::DirEntry| {
        let mode = std::cfg_select! {
            unix => { std::os::unix::fs::MetadataExt::mode(&entry.metadata().ok()?) & 0o7777 }
            _ => { 0o644 }
        };
        let contents = load(entry.path()).unwrap_or_default();
        Some((entry.into_path(), (contents, mode)))
    };
    files.take(MAX_HELD_FILES).filter_map(read).collect()
}

/// The settings in a file that make git run something.
fn programs_in(file: &Path, repository: &Repository) -> BTreeSet<(String, String)> {
    let settings = repository.git().settings_in(file).unwrap_or_default();
    settings.into_iter().filter(|(key, value)| runs_program(key, value) || key == "core.hookspath").collect()
}

impl Restoration {
    /// Under Landlock, holds in memory what is protected inside a writable folder.
    pub(crate) fn before_command(&mut self, profile: &Profile) {
        self.places.clear();
        self.is_guarded = profile.backend.can_intercept();
        if let SandboxBackend::Landlock(_) = profile.backend {
            for entry in profile.protected.iter().chain(&profile.hidden) {
                let is_open = profile.writable.iter().any(|root| entry.path.starts_with(&root.path));
                // Stopping system calls is no sure barrier, so what git would run is looked at in any case.
                if is_open && (!self.is_guarded || entry.path.iter().any(|part| part == ".git")) {
                    self.places.push(entry.path.clone());
                }
            }
        }
        self.held = files_under(&self.places);
    }

    /// Puts back what has changed of that. `aside` gets what it finds there, in case that was the user's. Gives a remark for each file.
    pub(crate) fn put_back(&mut self, repository: &Repository, aside: &Path) -> Vec<String> {
        let mut now = files_under(&self.places);
        let paths: BTreeSet<_> = now.keys().chain(self.held.keys()).cloned().collect();
        let mut remarks = Vec::new();
        for path in paths {
            let found = now.remove(&path);
            let held = self.held.get(&path);
            if found.as_ref() == held || path.is_symlink() && held.is_some() {
                continue;
            }
            let copy = aside.join(format!(
                "{}-{}",
                coderd_store::random_id(),
                path.file_name().unwrap_or_default().display()
            ));
            let keep = |bytes: &[u8]| {
                os::private_dir(aside).and_then(|()| os::replace_private(&copy, bytes)).is_ok()
            };
            if self.is_guarded
                && path.ends_with("config")
                && let (Some((earlier, _)), Some((now, _))) = (held, &found)
                && keep(earlier)
            {
                // The other settings stay, since they are most likely the user's.
                let added: Vec<_> = programs_in(&path, repository)
                    .difference(&programs_in(&copy, repository))
                    .cloned()
                    .collect();
                keep(now);
                for (key, value) in added {
                    let _ = repository.git().run(&[
                        "config",
                        "--file",
                        &path.to_string_lossy(),
                        "--fixed-value",
                        "--unset-all",
                        &key,
                        &value,
                    ]);
                    remarks.push(format!("{key} was set in {} during a command, and has been removed. If the user set it, they must set it again.", path.display()));
                }
                continue;
            }
            let kept = match &found {
                Some((bytes, _)) if keep(bytes) => format!(" What was there is in {}.", copy.display()),
                _ => String::new(),
            };
            let earlier = held.map_or(Replacement::Nothing, |(bytes, mode)| Replacement::File(bytes, *mode));
            remarks.push(match replace_entry(&path, earlier) {
                Ok(()) => format!(
                    "{} is protected and changed during a command, and has been put back as it was.{kept}",
                    path.display()
                ),
                Err(error) => format!(
                    "{} is protected and has changed, and can't be put back: {error}. Tell the user.",
                    path.display()
                ),
            });
        }
        remarks
    }

    /// Takes out of the repositories that commands have made each setting that would have git run a program. `new` are
    /// the `.git` entries that have just appeared.
    pub(crate) fn disarm(&mut self, new: &[PathBuf], repository: &Repository) -> Vec<String> {
        for dot_git in new {
            let own = git::own_folder(&dot_git.with_file_name("")).unwrap_or(dot_git.clone());
            let shared =
                git::read(&own.join("commondir")).and_then(|it| own.join(it.trim()).canonicalize().ok());
            let files = [own.join("config"), own.join("config.worktree")]
                .into_iter()
                .chain(shared.map(|it| it.join("config")));
            // A worktree of the workspace's own repository has that one's settings, which are the user's.
            let is_users = |file: &PathBuf| {
                *dot_git != repository.workspace.join(".git")
                    && *file == repository.workspace.join(".git/config")
            };
            for file in files.filter(|file| file.starts_with(&repository.workspace) && !is_users(file)) {
                self.made.entry(file).or_default();
            }
        }
        let mut remarks = Vec::new();
        for (file, harmless) in &mut self.made {
            if load(file).is_ok_and(|now| now != *harmless) {
                for (key, _) in
                    programs_in(file, repository).iter().filter(|(key, _)| key != "core.hookspath")
                {
                    let _ = repository.git().run(&[
                        "config",
                        "--file",
                        &file.to_string_lossy(),
                        "--unset-all",
                        key,
                    ]);
                    remarks.push(format!(
                        "The sandbox removed {key} from {}, since git would run it outside.",
                        file.display()
                    ));
                }
                // A later session would show such a file to its commands.
                for name in RULE_FILES {
                    let (file, key) = (file.to_string_lossy(), format!("core.{name}"));
                    if repository
                        .git()
                        .run(&["config", "--file", &file, "--unset-all", &key, r"^[/~%:]|\.\."])
                        .is_ok()
                    {
                        remarks.push(format!(
                            "The sandbox removed {key} from {file}, since it names a file outside."
                        ));
                    }
                }
                *harmless = load(file).unwrap_or_default();
            }
        }
        remarks
    }
}
