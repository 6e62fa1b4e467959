//! Hiding paths in a sandbox that is running, from outside it.

#![allow(unsafe_code)]

use std::ffi::{CStr, CString};
use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

/// A device can't be opened on such a mount. The other flags may be set already, and can't then be left out.
const LOCKED: libc::c_ulong = libc::MS_NODEV | libc::MS_RDONLY | libc::MS_NOSUID | libc::MS_NOEXEC;

/// Makes each path look empty in a mount namespace. One that has gone meanwhile is no failure. With `is_locked`, a file can't be
/// opened at all. That is for a sandbox in which nothing would refuse a write, which would then be lost. Blocks.
pub(super) fn cover<'p>(
    namespace: &File,
    paths: impl Iterator<Item = &'p Path>,
    is_locked: bool,
) -> io::Result<()> {
    let namespace = OwnedFd::from(namespace.try_clone()?);
    let paths: Vec<_> = paths.map(|it| CString::new(it.as_os_str().as_bytes())).collect::<Result<_, _>>()?;
    // Only a process with one thread can change namespaces. This one ends before it would run the program.
    let mut child = Command::new("/");
    // SAFETY: the closure makes only system calls, on what it owns, and allocates nothing.
    unsafe {
        child.pre_exec(move || {
            crate::os::join_namespace(&namespace, libc::CLONE_NEWNS)?;
            paths.iter().try_for_each(|path| mount_over(path, is_locked))?;
            libc::_exit(0)
        })
    };
    let status = child.status()?;
    if status.success() { Ok(()) } else { Err(io::Error::other(format!("it ended with {status}"))) }
}

/// A file gets the null device rather than a notice, which git has not been told to overlook and so could commit.
fn mount_over(path: &CStr, is_locked: bool) -> io::Result<()> {
    let mount = |source: &CStr, flags: libc::c_ulong| {
        // SAFETY: each string ends with a null, and there are no further options.
        let status = unsafe {
            libc::mount(source.as_ptr(), path.as_ptr(), c"tmpfs".as_ptr(), flags, std::ptr::null())
        };
        if status == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
    };
    let mounted = match mount(c"/dev/null", libc::MS_BIND) {
        // The path is a folder.
        Err(error) if error.kind() == io::ErrorKind::NotADirectory => mount(c"tmpfs", libc::MS_RDONLY),
        Ok(()) if is_locked => mount(c"none", libc::MS_REMOUNT | libc::MS_BIND | LOCKED),
        other => other,
    };
    match mounted {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        other => other,
    }
}
