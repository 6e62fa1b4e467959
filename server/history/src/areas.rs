//! Which part of a workspace a path is in. A folder's ignore rules are read once, before anything in it changes, so that
//! a turn can't take its own changes out of the patch by adding to them.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use coderd_protocol::event::Change;
use coderd_workspace::git::RuleFiles;
use ignore::gitignore::{Gitignore, GitignoreBuilder};
use parking_lot::RwLock;
use serde::{Deserialize, Serialize};

use crate::databases::OTHER_REPOSITORIES;
use crate::git::{self, Repository, Role};
use crate::state::{Naming, shared_inode};

/// Folders that a tool rebuilds, whether or not git ignores them. docs/reference/undo.md lists these and `REBUILT_IF_IGNORED`.
#[rustfmt::skip]
const REBUILT: &[&str] = &[
    "node_modules", ".venv", "__pycache__", ".tox", ".nox", ".pytest_cache", ".mypy_cache", ".ruff_cache", ".hypothesis", ".gradle",
];
/// Folders that count as rebuilt only if git ignores them.
const REBUILT_IF_IGNORED: &[&str] = &["dist", "build", ".next", ".cache", ".turbo", ".parcel-cache"];
/// An ignored folder with one of these in it is a cache or a Python environment, whatever it is called.
const REBUILT_MARKS: &[&str] = &["CACHEDIR.TAG", "pyvenv.cfg"];
/// `target` is rebuilt if it is beside one of these.
const MANIFESTS: &[&str] = &["Cargo.toml", "pom.xml"];
/// Ignored with or without a rule.
const LITTER: &[&str] = &[".coverage", ".DS_Store"];

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Area {
    /// Kept, and part of the patch and of the tree's hash.
    Source,
    /// Kept, and part of neither.
    Ignored,
    /// A repository's own files.
    Git,
    /// Not kept, since a tool makes it again.
    Rebuilt,
    /// The daemon's own folders, which may be inside a workspace.
    Own,
}

/// Where a path that is kept belongs.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Place {
    pub(crate) is_ignored: bool,
    pub(crate) git_dir: Option<PathBuf>,
}

impl Place {
    pub(crate) fn naming(&self) -> Naming {
        if *self == Self::default() { Naming::ByContents } else { Naming::ByStamp }
    }

    /// What a path is to git, if it is one of git's own.
    pub(crate) fn role(&self, path: &Path) -> Option<Role> {
        self.git_dir.as_deref().map(|git_dir| Role::of(git_dir, path))
    }

    pub(crate) fn change(&self, path: &Path) -> Change {
        let git_dir = self.git_dir.as_ref().map(|it| it.to_string_lossy().into_owned());
        Change::new(path.to_string_lossy()).ignored(self.is_ignored.then_some(true)).git_dir(git_dir)
    }
}

/// The areas of one workspace.
pub(crate) struct Areas {
    pub(crate) root: PathBuf,
    own: Vec<PathBuf>,
    git_env: Arc<git::Env>,
    /// The user's own rules, for every repository.
    global_rules: OnceLock<RuleFiles>,
    folders: RwLock<HashMap<PathBuf, Arc<Folder>>>,
    /// Set once every folder has been read. Any other is new, and so are its rules.
    is_frozen: AtomicBool,
}

/// What decides the areas of one folder's entries.
pub(crate) struct Folder {
    /// The area of those that git does not track, unless a rule says otherwise.
    inherited: Area,
    /// Whether it holds something that git tracks, although it is ignored or rebuilt.
    has_tracked: bool,
    /// The nearest come first.
    rules: Vec<Arc<Gitignore>>,
    pub(crate) repository: Option<Arc<Repository>>,
    pub(crate) git_dir: Option<PathBuf>,
}

impl Areas {
    pub(crate) fn new(root: PathBuf, own: Vec<PathBuf>, git_env: Arc<git::Env>) -> Self {
        Self {
            root,
            own,
            git_env,
            global_rules: OnceLock::new(),
            folders: RwLock::default(),
            is_frozen: AtomicBool::new(false),
        }
    }

    pub(crate) fn freeze(&self) {
        self.is_frozen.store(true, Ordering::Relaxed);
    }

    /// The area of a path at or under the root.
    pub(crate) fn area(&self, path: &Path, is_dir: bool) -> Area {
        match path.parent() {
            Some(parent) if path != self.root => self.area_in(&self.folder(parent), path, is_dir),
            _ => self.folder(path).inherited,
        }
    }

    /// The same, for a caller that has the folder above it already.
    pub(crate) fn area_in(&self, above: &Folder, path: &Path, is_dir: bool) -> Area {
        if is_dir {
            let folder = self.folder(path);
            return if folder.has_tracked { Area::Source } else { folder.inherited };
        }
        match self.untracked_area(above, path, false) {
            Area::Ignored | Area::Rebuilt if above.may_track(path, false) => Area::Source,
            area => area,
        }
    }

    /// `None` if the path is not kept.
    pub(crate) fn place(&self, path: &Path, is_dir: bool) -> Option<Place> {
        self.place_as(self.area(path, is_dir), path, is_dir)
    }

    /// The same, for a path whose area is known.
    pub(crate) fn place_as(&self, area: Area, path: &Path, is_dir: bool) -> Option<Place> {
        match area {
            Area::Source => Some(Place::default()),
            Area::Ignored => Some(Place { is_ignored: true, git_dir: None }),
            Area::Git => {
                let folder = self.folder(if is_dir { path } else { path.parent()? });
                // In a worktree or a submodule, `.git` is a file.
                Some(Place {
                    is_ignored: false,
                    git_dir: Some(folder.git_dir.clone().unwrap_or(path.to_owned())),
                })
            }
            Area::Rebuilt | Area::Own => None,
        }
    }

    /// The topmost folder at or above a path under which nothing is kept.
    pub(crate) fn unkept_folder<'p>(&self, folder: &'p Path) -> Option<&'p Path> {
        let inside = folder.ancestors().take_while(|above| *above != self.root);
        inside.take_while(|above| matches!(self.area(above, true), Area::Rebuilt | Area::Own)).last()
    }

    /// The names of each kept file that has several, by its inode. It walks the whole workspace.
    pub(crate) fn linked_files(&self, max_paths: usize) -> HashMap<u64, Vec<PathBuf>> {
        let is_wanted = |entry: &walkdir::DirEntry| {
            matches!(self.area(entry.path(), entry.file_type().is_dir()), Area::Source | Area::Ignored)
        };
        let mut linked: HashMap<_, Vec<_>> = HashMap::new();
        for entry in
            walkdir::WalkDir::new(&self.root).into_iter().filter_entry(is_wanted).flatten().take(max_paths)
        {
            if let Some(inode) = entry.metadata().ok().as_ref().and_then(shared_inode) {
                linked.entry(inode).or_default().push(entry.into_path());
            }
        }
        linked
    }

    pub(crate) fn folder(&self, path: &Path) -> Arc<Folder> {
        if let Some(known) = self.folders.read().get(path) {
            return known.clone();
        }
        let folder = Arc::new(self.read_folder(path));
        self.folders.write().entry(path.to_owned()).or_insert(folder).clone()
    }

    fn read_folder(&self, path: &Path) -> Folder {
        let mut folder = Folder {
            inherited: Area::Source,
            has_tracked: false,
            rules: Vec::new(),
            repository: None,
            git_dir: None,
        };
        if path == self.root {
            if git::is_git_dir(path) {
                folder.inherited = Area::Git;
            }
        } else if let Some(parent) = path.parent() {
            let above = self.folder(parent);
            folder.inherited = self.untracked_area(&above, path, true);
            folder.has_tracked =
                matches!(folder.inherited, Area::Ignored | Area::Rebuilt) && above.may_track(path, true);
            folder.rules.clone_from(&above.rules);
            folder.repository.clone_from(&above.repository);
            folder.git_dir.clone_from(&above.git_dir);
        }
        if folder.inherited == Area::Git {
            if folder.git_dir.as_deref().is_none_or(|outer| git::is_inner_git_dir(outer, path)) {
                folder.git_dir = Some(path.to_owned());
            }
        } else if folder.inherited == Area::Source && !self.is_frozen.load(Ordering::Relaxed) {
            if let Some(mut repository) = Repository::at(path, self.git_env.clone()) {
                // Git applies no rule from above inside another repository.
                let global = self.global_rules.get_or_init(|| RuleFiles::global(&self.git_env));
                repository.global_attributes.clone_from(&global.attributes);
                let files = [Some(repository.common_dir.join("info/exclude")), global.ignore.clone()];
                folder.rules = files.iter().flatten().filter_map(|file| read_rules(path, file)).collect();
                folder.repository = Some(Arc::new(repository));
            }
            folder.rules.splice(..0, read_rules(path, &path.join(".gitignore")));
        }
        folder
    }

    /// The area that a path is in if git does not track it.
    fn untracked_area(&self, above: &Folder, path: &Path, is_dir: bool) -> Area {
        let name = path.file_name().and_then(|name| name.to_str()).unwrap_or_default();
        let has = |names: &[&str], folder: &Path| names.iter().any(|name| folder.join(name).exists());
        if !matches!(above.inherited, Area::Source | Area::Ignored) {
            return above.inherited;
        }
        if coderd_workspace::is_staged(name) || (is_dir && self.own.iter().any(|own| own == path)) {
            return Area::Own;
        }
        if name == ".git" {
            return Area::Git;
        }
        if is_dir
            && (REBUILT.contains(&name) || (name == "target" && has(MANIFESTS, &path.with_file_name(""))))
        {
            return Area::Rebuilt;
        }
        let mut verdicts = above.rules.iter().map(|rules| rules.matched(path, is_dir));
        let is_ignored = above.inherited == Area::Ignored
            || LITTER.contains(&name)
            || OTHER_REPOSITORIES.contains(&name)
            || verdicts.find(|verdict| !verdict.is_none()).is_some_and(|verdict| verdict.is_ignore());
        // Only the folder that a rule names counts: `build` in an ignored folder of notes is the user's.
        let is_named = above.inherited == Area::Source && REBUILT_IF_IGNORED.contains(&name);
        if !is_ignored {
            Area::Source
        } else if is_dir && (is_named || has(REBUILT_MARKS, path)) {
            Area::Rebuilt
        } else {
            Area::Ignored
        }
    }
}

impl Folder {
    /// Whether git tracks one of its entries, or anything under one.
    fn may_track(&self, path: &Path, is_dir: bool) -> bool {
        (self.inherited == Area::Source || self.has_tracked)
            && self.repository.as_ref().is_some_and(|repository| repository.tracks(path, is_dir))
    }
}

fn read_rules(folder: &Path, file: &Path) -> Option<Arc<Gitignore>> {
    if !file.is_file() {
        return None;
    }
    let bytes = coderd_workspace::load(&coderd_workspace::resolve(file).ok()?).ok()?;
    let mut rules = GitignoreBuilder::new(folder);
    for line in coderd_encoding::without_bom(&String::from_utf8_lossy(&bytes)).lines() {
        // Git skips a line that it can't read, too.
        let _ = rules.add_line(None, line);
    }
    rules.build().ok().filter(|rules| !rules.is_empty()).map(Arc::new)
}
