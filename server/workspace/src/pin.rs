//! Opening a path as it was judged. A sandboxed job could swap a folder for a link between policy's answer
//! and the daemon's act, and the daemon has no sandbox. On Linux no link is followed; elsewhere the path is
//! only resolved again.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

/// A path that leads into the very folder that it did when it was pinned.
pub struct Pinned {
    /// The path to use in its place, for as long as this is held.
    pub path: PathBuf,
    _folder: Option<File>,
}

fn swapped() -> io::Error {
    io::Error::other("its path has come to lead through a link")
}

/// Opens a resolved path for reading, without waiting for a pipe's writer.
pub fn open(path: &Path) -> io::Result<File> {
    // In one call, since a search opens every file.
    #[cfg(target_os = "linux")]
    {
        use rustix::fs::{CWD, Mode, OFlags, ResolveFlags};
        use rustix::io::Errno;

        let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
        match rustix::fs::openat2(CWD, path, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS) {
            Err(Errno::NOSYS | Errno::PERM) => {}
            Err(Errno::LOOP) => return Err(swapped()),
            opened => return Ok(opened?.into()),
        }
    }
    options().read(true).open(&pin(path, false)?.path)
}

/// Options that follow no link in the last place.
pub(crate) fn options() -> std::fs::OpenOptions {
    #[cfg_attr(not(unix), allow(unused_mut))]
    let mut options = File::options();
    #[cfg(unix)]
    {
        use rustix::fs::OFlags;
        std::os::unix::fs::OpenOptionsExt::custom_flags(
            &mut options,
            (OFlags::NOFOLLOW | OFlags::NONBLOCK).bits() as i32,
        );
    }
    options
}

/// Pins a resolved path, first making its folders if asked to.
pub fn pin(path: &Path, creates_folders: bool) -> io::Result<Pinned> {
    let Some((folder, name)) = path.parent().zip(path.file_name()) else {
        return Ok(Pinned { path: path.to_owned(), _folder: None });
    };
    if creates_folders && !folder.exists() {
        match std::fs::create_dir(&pin(folder, true)?.path) {
            Err(error) if error.kind() != io::ErrorKind::AlreadyExists => return Err(error),
            _ => {}
        }
    }
    #[cfg(target_os = "linux")]
    {
        use std::os::fd::AsRawFd;

        use rustix::fs::{CWD, Mode, OFlags, ResolveFlags};
        use rustix::io::Errno;

        static HAS_PROC: std::sync::LazyLock<bool> =
            std::sync::LazyLock::new(|| Path::new("/proc/self/fd").is_dir());
        match rustix::fs::openat2(
            CWD,
            folder,
            OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC,
            Mode::empty(),
            ResolveFlags::NO_SYMLINKS,
        ) {
            Ok(opened) if *HAS_PROC => {
                let path = Path::new("/proc/self/fd").join(opened.as_raw_fd().to_string()).join(name);
                return Ok(Pinned { path, _folder: Some(opened.into()) });
            }
            Ok(_) | Err(Errno::NOSYS | Errno::PERM) => {}
            Err(Errno::LOOP) => return Err(swapped()),
            Err(error) => return Err(error.into()),
        }
    }
    if crate::resolve(folder)? == folder {
        Ok(Pinned { path: folder.join(name), _folder: None })
    } else {
        Err(swapped())
    }
}

#[cfg(test)]
#[cfg(unix)]
mod tests {
    use std::os::unix::fs::symlink;

    #[test]
    fn a_link_that_appears_after_judgement_is_not_followed() {
        let dir = tempfile::tempdir().unwrap();
        let root = dir.path().canonicalize().unwrap();
        crate::save(&root.join("outside/secret"), b"s", None).unwrap();
        symlink("outside", root.join("folder")).unwrap();
        symlink("outside/secret", root.join("file")).unwrap();
        for path in ["folder/secret", "file"].map(|path| root.join(path)) {
            assert!(
                crate::load(&path).is_err() && crate::save(&path, b"x", Some(&crate::hash(b"s"))).is_err()
            );
        }
        assert!(crate::save(&root.join("folder/new/file"), b"x", None).is_err());
        assert_eq!(root.join("outside").read_dir().unwrap().count(), 1);
    }
}
