//! A snapshot's own names for a workspace's git objects. They are hard links, so they take no room, and they outlast
//! `rm -rf .git`. A file that git has unchanged is read from here when it is needed, and so is never copied.

use std::collections::{BTreeSet, HashSet};
use std::fs;
use std::io::{self, BufRead, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::index::BlobId;
use super::{Env, Repository};

/// A bare repository with no refs and no settings, which holds the objects of all the repositories in a workspace.
pub(crate) struct Mirror {
    folder: PathBuf,
    env: Arc<Env>,
    /// The folders of objects outside the workspace, which are read where they are.
    borrowed: BTreeSet<PathBuf>,
}

impl Mirror {
    pub(crate) fn at(folder: PathBuf, env: Arc<Env>) -> Self {
        Self { folder, env, borrowed: BTreeSet::new() }
    }

    /// Where the mirror has one of a repository's objects or packs.
    pub(crate) fn path_of(&self, object: &Path) -> PathBuf {
        let mut path = self.folder.join("objects");
        path.extend(object.parent().and_then(Path::file_name));
        path.extend(object.file_name());
        path
    }

    /// Links an object or a pack. On another file system it is copied, if `may_copy` agrees.
    pub(crate) fn add(&self, object: &Path, may_copy: impl FnOnce() -> bool) -> io::Result<()> {
        let own = self.path_of(object);
        if own.exists() {
            return Ok(());
        }
        self.prepare()?;
        coderd_exec::os::private_dir(&own.with_file_name(""))?;
        match fs::hard_link(&coderd_workspace::pin(object, false)?.path, &own) {
            Err(_) if may_copy() => {
                let staged = self.folder.join("copy");
                io::copy(&mut coderd_workspace::open(object)?, &mut coderd_exec::os::private_file(&staged)?)?;
                fs::rename(staged, own)
            }
            linked => linked,
        }
    }

    /// Lets go of the objects that the workspace no longer has, and says whether there were none.
    pub(crate) fn retain(&self, wanted: &HashSet<PathBuf>) -> bool {
        let mut is_intact = true;
        let entries =
            |folder: PathBuf| folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
        for object in entries(self.folder.join("objects")).flat_map(entries) {
            if !wanted.contains(&object) {
                let _ = fs::remove_file(object);
                is_intact = false;
            }
        }
        is_intact
    }

    /// Makes a repository's objects readable without linking them.
    pub(crate) fn borrow(&mut self, repository: &Repository) -> io::Result<()> {
        if self.borrowed.insert(repository.common_dir.join("objects")) {
            self.prepare()?;
            let lines: String =
                self.borrowed.iter().map(|folder| format!("{}\n", folder.display())).collect();
            fs::write(self.folder.join("objects/info/alternates"), lines)?;
        }
        Ok(())
    }

    pub(crate) fn exists(&self) -> bool {
        self.folder.join("HEAD").exists()
    }

    fn prepare(&self) -> io::Result<()> {
        if !self.exists() {
            coderd_exec::os::private_dir(&self.folder.join("objects/info"))?;
            coderd_exec::os::private_dir(&self.folder.join("refs"))?;
            fs::write(self.folder.join("HEAD"), "ref: refs/heads/none\n")?;
        }
        Ok(())
    }

    /// The size of each blob, or `None` if it is not here.
    pub(crate) fn sizes(&self, blobs: &[BlobId]) -> Vec<Option<u64>> {
        let read = |output: &mut dyn BufRead| output.lines().map(|line| Ok(line?.parse().ok())).collect();
        let mut sizes: Vec<_> = self.ask("--batch-check=%(objectsize)", blobs, read).unwrap_or_default();
        sizes.resize(blobs.len(), None);
        sizes
    }

    /// Gives each blob that is here to a function, with its position.
    pub(crate) fn read(&self, blobs: &[BlobId], mut each: impl FnMut(usize, Vec<u8>) + Send) {
        let read = |output: &mut dyn BufRead| {
            for nth in 0..blobs.len() {
                let mut header = String::new();
                output.read_line(&mut header)?;
                let Ok(size) = header.trim_end().parse::<u64>() else { continue };
                let mut bytes = Vec::new();
                output.take(size + 1).read_to_end(&mut bytes)?;
                if bytes.len() as u64 == size + 1 {
                    bytes.pop();
                    each(nth, bytes);
                }
            }
            Ok(())
        };
        self.ask("--batch=%(objectsize)", blobs, read);
    }

    fn ask<T: Send>(
        &self,
        option: &str,
        blobs: &[BlobId],
        read: impl FnOnce(&mut dyn BufRead) -> io::Result<T> + Send,
    ) -> Option<T> {
        if blobs.is_empty() {
            return None;
        }
        let input: String = blobs.iter().map(|blob| coderd_workspace::hex(blob) + "\n").collect();
        let arguments = ["cat-file", option, "--buffer"];
        let git = super::on(&self.folder, &self.env).within(std::time::Duration::MAX);
        git.exchange(&arguments, input.as_bytes(), read).ok()?.succeeded(&arguments).ok()
    }
}
