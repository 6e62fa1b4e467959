//! Keeping one file, in the cheapest way that is safe from what is about to happen to it.

use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use coderd_protocol::event::{FileKind, FileState};
use coderd_store::{Contents, Holder};

use crate::git;
use crate::state::{Found, Naming, Stamp, naming_of};

/// A file of this size is kept by a link where that will do. A smaller one is copied, and so compressed.
const LINK_FROM_BYTES: u64 = 1 << 20;
/// A file of up to this size is quick enough to copy, or to read again, in order to be sure of it.
const QUICK_BYTES: u64 = 32 << 20;

/// What is about to happen to a file.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Threat {
    /// Its bytes may change, so only a copy keeps it.
    Overwrite,
    /// It loses this name and keeps another.
    Move,
    /// It loses this name.
    Remove,
}

/// Why something can't be kept.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Obstacle {
    /// It is over this many bytes.
    TooLarge(u64),
    NoRoom,
    /// A snapshot copies no more than this many bytes.
    OverBudget(u64),
    TooManyFiles(usize),
    HomeFolder,
    OddName,
    Failed(String),
}

impl<E: std::error::Error> From<E> for Obstacle {
    fn from(error: E) -> Self {
        Self::Failed(error.to_string())
    }
}

/// A file or folder in which a change could not be undone.
#[derive(Clone, Debug, PartialEq)]
pub struct Gap {
    /// The file or folder that can't be kept.
    pub path: PathBuf,
    /// Why, in words that follow "since".
    pub why: String,
}

impl Obstacle {
    /// The gap for a path of a workspace. Where the obstacle is not that one file's, the gap is the folder at the top of
    /// the workspace that holds it, so that a person is not asked about each of thousands.
    pub(crate) fn at(&self, path: &Path, root: &Path) -> Gap {
        let why = match self {
            Self::TooLarge(limit) => format!("it is over {} MiB (undo.max_file_size)", limit >> 20),
            Self::NoRoom => "there is no room to keep it (undo.max_size, undo.min_free)".to_owned(),
            Self::OverBudget(limit) => format!("a snapshot copies at most {} MiB", limit >> 20),
            Self::TooManyFiles(limit) => format!("a snapshot covers at most {limit} files"),
            Self::HomeFolder => "no snapshot is taken of a home folder".to_owned(),
            Self::OddName => "it holds a name that is not UTF-8".to_owned(),
            Self::Failed(cause) => format!("it could not be kept: {cause}"),
        };
        let top = path.ancestors().find(|above| above.parent() == Some(root)).unwrap_or(path);
        let path = if matches!(self, Self::TooLarge(_) | Self::OddName) { path } else { top };
        Gap { path: path.to_owned(), why }
    }
}

/// Keeps files for one holder.
pub struct Keeper {
    /// `None` for a session that keeps no history.
    pub(crate) holder: Option<Holder>,
    pub(crate) git_env: Arc<git::Env>,
    /// The user's home folders, with their links resolved.
    pub(crate) homes: Vec<PathBuf>,
}

impl Keeper {
    /// `git_env` is the environment for git.
    pub fn new(holder: Option<Holder>, git_env: git::Env, homes: Vec<PathBuf>) -> Self {
        Self { holder, git_env: Arc::new(git_env), homes }
    }

    /// A keeper with the same rules, for another holder.
    pub(crate) fn for_holder(&self, holder: impl FnOnce(&Arc<Contents>) -> Holder) -> Self {
        Self { holder: self.contents().map(holder), git_env: self.git_env.clone(), homes: self.homes.clone() }
    }

    /// One that keeps nothing.
    pub(crate) fn for_nobody(&self) -> Self {
        Self { holder: None, git_env: self.git_env.clone(), homes: self.homes.clone() }
    }

    pub(crate) fn contents(&self) -> Option<&Arc<Contents>> {
        self.holder.as_ref().map(Holder::contents)
    }

    /// Whether a file must stay out of the store. A repository's settings count, since they may have tokens in addresses.
    pub(crate) fn is_credential(&self, path: &Path) -> bool {
        let is_under = |home: &PathBuf| {
            let relative = path.strip_prefix(home);
            relative.is_ok_and(|relative| {
                coderd_policy::HOME_CREDENTIALS.iter().any(|name| relative.starts_with(name))
            })
        };
        let is_git_config = (path.ends_with("config") || path.ends_with("config.worktree"))
            && path.iter().any(|part| part == ".git");
        path.file_name().is_some_and(|name| coderd_policy::is_credential_name(&name.to_string_lossy()))
            || is_git_config
            || (path.ends_with(".npmrc") && has_token(path))
            || self.homes.iter().any(is_under)
            || self.contents().is_some_and(|contents| contents.is_credential_path(path))
    }

    /// Treats a file as a credential whatever it is called: one that was renamed, or that a credential's name links to.
    /// It does not block.
    pub fn note_credential_path(&self, path: &Path) {
        if let Some(contents) = self.contents()
            && !self.is_credential(path)
        {
            contents.note_credential_path(path);
        }
    }

    /// Keeps what was found at a path, and marks its state as kept.
    pub(crate) fn keep(
        &self,
        path: &Path,
        found: &mut Found,
        threat: Threat,
        is_credential: bool,
    ) -> Result<(), Obstacle> {
        if let Some(holder) = &self.holder
            && !found.stamp.is_folder()
        {
            if threat == Threat::Overwrite && found.has_other_names {
                self.unlink_held(holder, path, found, is_credential)?;
            }
            let hash = &found.state.hash;
            let is_stored = if found.stamp.size <= QUICK_BYTES {
                holder.reuse_if_whole(hash)?
            } else {
                holder.reuse(hash)?
            };
            if !is_stored {
                store(holder, path, found, threat, is_credential)?;
            }
        }
        found.state.kept = true;
        Ok(())
    }

    /// Stores some bytes as a state's contents, if there is room.
    pub(crate) fn keep_bytes(
        &self,
        state: &mut FileState,
        bytes: &[u8],
        is_credential: bool,
    ) -> Result<(), Obstacle> {
        if let Some(holder) = &self.holder
            && !holder.reuse(&state.hash)?
        {
            put(holder, &state.hash, bytes, is_credential)?;
        }
        state.kept = true;
        Ok(())
    }

    /// Has this holder keep a state that is stored already.
    pub(crate) fn share(&self, state: &FileState) -> crate::Result<bool> {
        match &self.holder {
            Some(holder) if state.kept && state.kind != FileKind::Folder => holder.reuse(&state.hash),
            _ => Ok(state.kept),
        }
    }

    /// A file that was moved, or brought back, may still be the very file that keeps its earlier state. That state is
    /// copied before the file changes.
    fn unlink_held(
        &self,
        holder: &Holder,
        path: &Path,
        found: &Found,
        is_credential: bool,
    ) -> Result<(), Obstacle> {
        for hash in holder.linked_to(found.stamp.inode)? {
            let held = holder.contents().held(&hash).and_then(|held| Stamp::at(&held));
            if held.is_some_and(|held| held.inode == found.stamp.inode && held.changed == found.stamp.changed)
            {
                check_size(holder, found.stamp.size)?;
                if is_credential {
                    holder.set_aside(&hash, &read(path)?)?;
                } else {
                    check_room(holder, found.stamp.size)?;
                    holder.put_stream(&hash, coderd_workspace::open(path)?)?;
                    holder.unhold(&hash)?;
                }
            }
        }
        Ok(())
    }
}

fn store(
    holder: &Holder,
    path: &Path,
    found: &Found,
    threat: Threat,
    is_credential: bool,
) -> Result<(), Obstacle> {
    let Found { state, stamp, bytes, .. } = found;
    let link = || {
        // A file that keeps another name takes no room of the store's.
        let room = if threat == Threat::Move || found.has_other_names { 0 } else { stamp.size };
        if room > 0 && !holder.has_room(room, 0)? {
            return Err(Obstacle::NoRoom);
        }
        Ok(holder.link(&state.hash, &coderd_workspace::pin(path, false)?.path, stamp.inode, room)?)
    };
    let can_link = threat != Threat::Overwrite && stamp.kind == FileKind::File;
    let is_last_name = threat == Threat::Remove && !found.has_other_names;
    // One that keeps another name could be written there by a person, so it is copied unless that would take long.
    let prefers_link = if is_last_name {
        stamp.size >= LINK_FROM_BYTES
    } else {
        stamp.size > QUICK_BYTES && naming_of(state) == Naming::ByStamp
    };
    // A program that has the file open could go on writing it.
    let is_closed = || coderd_exec::os::is_open(path, true) != Some(true);
    if can_link && prefers_link && is_closed() && link().is_ok() {
        return Ok(());
    }
    let copied = match bytes {
        Some(bytes) => put(holder, &state.hash, bytes, is_credential),
        None => copy(holder, path, &state.hash, stamp.size, is_credential),
    };
    match copied {
        Err(obstacle) if can_link => link().or(Err(obstacle)),
        copied => copied,
    }
}

/// Keeps a large file as a copy that shares its blocks, where the file system can make one.
pub(crate) fn clone(holder: &Holder, path: &Path, hash: &str, size: u64) -> Result<(), Obstacle> {
    if !holder.has_room(size, 0)? {
        return Err(Obstacle::NoRoom);
    }
    // The clone is made from the open file, since the path could come to lead through a link.
    #[cfg(target_os = "linux")]
    let opened = coderd_workspace::open(path)?;
    #[cfg(target_os = "linux")]
    let path = &PathBuf::from(format!("/proc/self/fd/{}", std::os::fd::AsRawFd::as_raw_fd(&opened)));
    Ok(holder.clone_file(hash, path, size)?)
}

fn copy(holder: &Holder, path: &Path, hash: &str, size: u64, is_credential: bool) -> Result<(), Obstacle> {
    if size < LINK_FROM_BYTES || is_credential {
        check_size(holder, size)?;
        return put(holder, hash, &read(path)?, is_credential);
    }
    // A clone is instant but counts at its full size, so versions of a file are cheaper as chunks while those will do.
    if let Err(obstacle) = check_size(holder, size).and_then(|()| check_room(holder, size)) {
        return clone(holder, path, hash, size).or(Err(obstacle));
    }
    Ok(holder.put_stream(hash, coderd_workspace::open(path)?.take(size))?)
}

fn put(holder: &Holder, hash: &str, bytes: &[u8], is_credential: bool) -> Result<(), Obstacle> {
    check_size(holder, bytes.len() as u64)?;
    check_room(holder, bytes.len() as u64)?;
    if is_credential {
        holder.set_aside(hash, bytes)?;
    } else {
        holder.put(hash, bytes)?;
    }
    Ok(())
}

fn has_token(settings: &Path) -> bool {
    let text = coderd_workspace::load(settings).ok().and_then(|bytes| coderd_workspace::Text::decode(&bytes));
    text.is_some_and(|text| coderd_config::registries::without_secrets(&text.content).is_some())
}

pub(crate) fn read(path: &Path) -> std::io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    coderd_workspace::open(path)?.read_to_end(&mut bytes)?;
    Ok(bytes)
}

fn check_size(holder: &Holder, size: u64) -> Result<(), Obstacle> {
    let limit = holder.contents().limits().max_file_size;
    if size > limit { Err(Obstacle::TooLarge(limit)) } else { Ok(()) }
}

fn check_room(holder: &Holder, size: u64) -> Result<(), Obstacle> {
    if holder.has_room(size, size)? { Ok(()) } else { Err(Obstacle::NoRoom) }
}
