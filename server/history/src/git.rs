//! Git's own files: where they are, and what each is for.

pub(crate) mod conversions;
pub(crate) mod index;
pub(crate) mod mirror;
pub(crate) mod refs;

use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use coderd_workspace::git::Git;

use self::index::Index;

/// How long any one run of git may take.
const PATIENCE: Duration = Duration::from_secs(120);

/// The files and folders that git has while a merge or a rebase is under way.
#[rustfmt::skip]
const PROGRESS: &[&str] = &[
    "MERGE_HEAD", "MERGE_MSG", "MERGE_MODE", "MERGE_AUTOSTASH", "SQUASH_MSG", "CHERRY_PICK_HEAD", "REVERT_HEAD", "REBASE_HEAD",
    "rebase-merge", "rebase-apply", "sequencer",
];
#[rustfmt::skip]
const REF_STORAGE: &[&str] = &[
    "HEAD", "refs", "packed-refs", "reftable", "ORIG_HEAD", "FETCH_HEAD", "AUTO_MERGE", "COMMIT_EDITMSG",
];

/// The environment in which git is run.
pub(crate) type Env = BTreeMap<String, String>;

/// What one of git's files is for, which decides how a change to it is undone.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Role {
    /// A lock or a temporary file. It is not kept.
    Scratch,
    /// An object or a pack, whose name stands for its contents. It comes back if it is deleted.
    Object,
    /// Says something about the objects. It comes back if it is deleted.
    ObjectInfo,
    /// It is undone entry by entry.
    Index,
    /// Refs are undone one by one, so these files matter only if the repository can't be read.
    RefStorage,
    /// A reflog. It comes back if it is deleted or cut short.
    Log,
    /// Part of a merge or a rebase that is under way.
    Progress,
    /// Settings, hooks and the like.
    Other,
}

impl Role {
    pub(crate) fn of(git_dir: &Path, path: &Path) -> Self {
        let relative = path.strip_prefix(git_dir).unwrap_or(Path::new(""));
        let parts: Vec<_> = relative.iter().map(|part| part.to_str().unwrap_or_default()).collect();
        let is_temporary = |name: &str| name.starts_with("tmp_") || name.starts_with(".tmp-");
        match parts[..] {
            [.., name] if name.ends_with(".lock") => Self::Scratch,
            ["objects", .., name] if is_temporary(name) => Self::Scratch,
            ["gc.pid" | "gc.log" | "packed-refs.new"] | ["lfs", "tmp", _, ..] => Self::Scratch,
            ["objects", "pack", name] if name.starts_with("pack-") => Self::Object,
            ["objects", fan, _] if fan.len() == 2 => Self::Object,
            ["lfs", "objects", _, _, _] => Self::Object,
            ["objects", ..] | ["shallow"] | ["info", "refs"] => Self::ObjectInfo,
            [name] if name.starts_with("sharedindex.") => Self::ObjectInfo,
            ["index"] => Self::Index,
            ["logs", "refs", "stash"] => Self::RefStorage,
            ["logs", ..] => Self::Log,
            [first, ..] if REF_STORAGE.contains(&first) => Self::RefStorage,
            [first, ..] if PROGRESS.contains(&first) => Self::Progress,
            _ => Self::Other,
        }
    }
}

/// A repository's files, as opposed to its git folder.
pub(crate) struct Repository {
    pub(crate) work_tree: PathBuf,
    pub(crate) git_dir: PathBuf,
    /// The git folder that it shares with other worktrees, which has the objects.
    pub(crate) common_dir: PathBuf,
    env: Arc<Env>,
    /// The user's own file of attributes.
    pub(crate) global_attributes: Option<PathBuf>,
    /// Each is as it was when it was first needed.
    index: OnceLock<Option<Index>>,
    converted: OnceLock<HashSet<String>>,
}

impl Repository {
    /// The repository whose top folder this is.
    pub(crate) fn at(folder: &Path, env: Arc<Env>) -> Option<Self> {
        let named_in = |file: &Path, prefix: &str| {
            let text = String::from_utf8(coderd_workspace::load(file).ok()?).ok()?;
            coderd_workspace::resolve(&file.parent()?.join(text.strip_prefix(prefix)?.trim())).ok()
        };
        let dot_git = folder.join(".git");
        let git_dir =
            if dot_git.metadata().ok()?.is_dir() { dot_git } else { named_in(&dot_git, "gitdir:")? };
        let common_dir = named_in(&git_dir.join("commondir"), "").unwrap_or(git_dir.clone());
        Some(Self {
            work_tree: folder.to_owned(),
            git_dir,
            common_dir,
            env,
            global_attributes: None,
            index: OnceLock::new(),
            converted: OnceLock::new(),
        })
    }

    pub(crate) fn index(&self) -> Option<&Index> {
        self.index.get_or_init(|| Index::read(&self.git_dir.join("index"))).as_ref()
    }

    /// Whether a tracked file's blob may have other bytes than the file. Blocks.
    pub(crate) fn converts(&self, name: &str) -> bool {
        let list = || {
            let mut converted = HashSet::new();
            let has_attributes = self.has_attributes();
            if has_attributes {
                converted.extend(conversions::converted_files(self).unwrap_or_default());
            }
            if has_attributes || conversions::converts_by_setting(self) {
                converted.extend(conversions::resized_files(self).unwrap_or_default());
            }
            converted
        };
        self.converted.get_or_init(list).contains(name)
    }

    /// Most repositories have none, and then git need not be asked.
    fn has_attributes(&self) -> bool {
        let own = [self.work_tree.join(".gitattributes"), self.common_dir.join("info/attributes")];
        own.iter().chain(&self.global_attributes).any(|file| file.exists())
            || self.index().is_some_and(Index::has_attributes)
    }

    /// A path as the index spells it.
    pub(crate) fn name_of(&self, path: &Path) -> Option<String> {
        let name = path.strip_prefix(&self.work_tree).ok()?.to_str()?;
        Some(if cfg!(windows) { name.replace('\\', "/") } else { name.to_owned() })
    }

    /// Whether the index has a file, or anything under a folder.
    pub(crate) fn tracks(&self, path: &Path, is_dir: bool) -> bool {
        self.index().zip(self.name_of(path)).is_some_and(|(index, name)| index.has(&name, is_dir))
    }
}

pub(crate) fn is_git_dir(folder: &Path) -> bool {
    folder.join("HEAD").is_file() && (folder.join("objects").is_dir() || folder.join("commondir").is_file())
}

/// Whether a folder under a git folder is that of a submodule or a worktree.
pub(crate) fn is_inner_git_dir(outer: &Path, folder: &Path) -> bool {
    ["modules", "worktrees"].iter().any(|name| folder.starts_with(outer.join(name))) && is_git_dir(folder)
}

/// Git on a git folder. It fetches nothing, since that would run programs that the repository's settings name.
pub(crate) fn on<'a>(git_dir: &'a Path, env: &'a Env) -> Git<'a> {
    let git = Git::at(git_dir, env).with("GIT_DIR", git_dir).with("GIT_WORK_TREE", git_dir);
    git.with("GIT_ALLOW_PROTOCOL", "none").with("GIT_NO_LAZY_FETCH", "1").within(PATIENCE)
}
