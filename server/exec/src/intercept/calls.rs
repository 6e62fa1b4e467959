//! The system calls that change files, and what a stopped one is about to do.

use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

use super::Intent;
use super::kernel::{Stopped, read_memory};

pub(super) const WRITING_FLAGS: i32 = libc::O_WRONLY | libc::O_RDWR | libc::O_TRUNC | libc::O_CREAT;
/// The calls that start a program.
pub(super) const STARTS: &[libc::c_long] = &[libc::SYS_execve, libc::SYS_execveat];
/// The calls that set an extended attribute, each with the position of the attribute's name. The last is `setxattrat`.
pub(super) const ANNOTATIONS: &[(libc::c_long, usize)] =
    &[(libc::SYS_setxattr, 1), (libc::SYS_lsetxattr, 1), (libc::SYS_fsetxattr, 1), (463, 3)];
/// The same on every architecture. The `libc` crate does not name it for all of them.
const SYS_FCHMODAT2: libc::c_long = 452;
/// The kernel follows no more links than this in one path.
const MAX_LINKS: usize = 40;

/// Which of a call's arguments name a file.
#[derive(Clone, Copy)]
pub(super) enum Name {
    /// A path, from the working directory.
    #[cfg_attr(
        not(target_arch = "x86_64"),
        allow(dead_code, reason = "newer architectures have few such calls")
    )]
    Path(usize),
    /// A folder's descriptor, and then a path from that folder.
    At(usize),
    /// A descriptor of the file itself.
    Descriptor(usize),
}

/// What a call does, with the positions of its arguments.
#[derive(Clone, Copy)]
pub(super) enum Form {
    Open {
        name: Name,
        flags: usize,
    },
    /// `openat2`, whose flags are in a structure that a filter can't read.
    OpenHow,
    /// `creat`, which opens a file for writing. Not every processor has it.
    #[cfg_attr(not(target_arch = "x86_64"), expect(dead_code))]
    Creat(Name),
    Truncate(Name),
    Create(Name),
    Remove(Name),
    SetMode(Name),
    Rename {
        from: Name,
        to: Name,
        flags: Option<usize>,
    },
    Link {
        from: Name,
        to: Name,
    },
}

/// Calls on a descriptor that is open for writing are left out, since the file was kept when it was opened.
pub(super) const CALLS: &[(libc::c_long, Form)] = &[
    (libc::SYS_openat, Form::Open { name: Name::At(0), flags: 2 }),
    (libc::SYS_openat2, Form::OpenHow),
    (libc::SYS_truncate, Form::Truncate(Name::Path(0))),
    (libc::SYS_mkdirat, Form::Create(Name::At(0))),
    (libc::SYS_mknodat, Form::Create(Name::At(0))),
    (libc::SYS_symlinkat, Form::Create(Name::At(1))),
    (libc::SYS_unlinkat, Form::Remove(Name::At(0))),
    (libc::SYS_fchmod, Form::SetMode(Name::Descriptor(0))),
    (libc::SYS_fchmodat, Form::SetMode(Name::At(0))),
    (SYS_FCHMODAT2, Form::SetMode(Name::At(0))),
    (libc::SYS_renameat2, Form::Rename { from: Name::At(0), to: Name::At(2), flags: Some(4) }),
    (libc::SYS_linkat, Form::Link { from: Name::At(0), to: Name::At(2) }),
    #[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
    (SYS_RENAMEAT, Form::Rename { from: Name::At(0), to: Name::At(2), flags: None }),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_open, Form::Open { name: Name::Path(0), flags: 1 }),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_creat, Form::Creat(Name::Path(0))),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_mkdir, Form::Create(Name::Path(0))),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_mknod, Form::Create(Name::Path(0))),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_symlink, Form::Create(Name::Path(1))),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_unlink, Form::Remove(Name::Path(0))),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_rmdir, Form::Remove(Name::Path(0))),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_chmod, Form::SetMode(Name::Path(0))),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_rename, Form::Rename { from: Name::Path(0), to: Name::Path(1), flags: None }),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_link, Form::Link { from: Name::Path(0), to: Name::Path(1) }),
];

/// The `libc` crate does not name it for ARM.
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
const SYS_RENAMEAT: libc::c_long = if cfg!(target_arch = "x86_64") { 264 } else { 38 };

fn form_of(call: &Stopped) -> Option<Form> {
    let (_, form) = CALLS.iter().find(|(number, _)| *number == call.number)?;
    Some(*form)
}

/// What a call is about to do. `None` if it changes no file, or is bound to fail.
pub(super) fn intent_of(call: &Stopped) -> Option<Intent> {
    let form = form_of(call)?;
    match decode(call, form) {
        Ok(intent) => intent,
        Err(Failure::Hopeless) => None,
        Err(Failure::Unreadable) => Some(Intent::Unknown),
    }
}

/// Whether a call may set an attribute that holds any text. Tools set the others, for permissions, on every file that they copy.
pub(super) fn annotates(call: &Stopped) -> bool {
    let Some((_, name)) = ANNOTATIONS.iter().find(|(number, _)| *number == call.number) else { return false };
    !text_at(call, *name).is_ok_and(|name| name.as_os_str().as_bytes().starts_with(b"system."))
}

/// The program that a call starts, if it names that by a path alone.
pub(super) fn program_started_by(call: &Stopped) -> Option<PathBuf> {
    if call.number == libc::SYS_execve { text_at(call, 0).ok() } else { None }
}

/// Whether a call that creates a file also leaves it open.
pub(super) fn opens(call: &Stopped) -> bool {
    matches!(form_of(call), Some(Form::Open { .. } | Form::OpenHow | Form::Creat(_)))
}

/// The entry that a call opens, which may be a link.
pub(super) fn entry_opened_by(call: &Stopped) -> Option<PathBuf> {
    let (Form::Open { name, .. } | Form::Creat(name)) = form_of(call)? else {
        return None;
    };
    locate(call, &written_path(call, name).ok()?, false).ok()
}

/// An intent with only paths that are text, as the daemon must be told it. `None` if nothing is then at risk.
pub(super) fn in_text(intent: Intent) -> Option<Intent> {
    if intent.paths().iter().all(|path| path.to_str().is_some()) {
        return Some(intent);
    }
    let endangered = match &intent {
        Intent::Overwrite(path) | Intent::Truncate(path) | Intent::Remove(path) => path,
        Intent::Rename { to, .. } if exists(to) => to,
        // What is moved is kept under its old name.
        Intent::Rename { from, .. } if from.to_str().is_some() => {
            return Some(Intent::Rename { from: from.clone(), to: from.clone(), swaps: false });
        }
        _ => return None,
    };
    match endangered.ancestors().find(|folder| folder.to_str().is_some())? {
        path if path == endangered => Some(Intent::Remove(path.to_owned())),
        folder => Some(Intent::Unnamed(folder.to_owned())),
    }
}

/// The number of the pseudo-terminal that a call opens by its name, and the flags.
pub(super) fn terminal_opened_by(call: &Stopped) -> Option<(u32, i32)> {
    let Form::Open { name, flags } = form_of(call)? else {
        return None;
    };
    let path = written_path(call, name).ok()?;
    Some((path.to_str()?.strip_prefix("/dev/pts/")?.parse().ok()?, call.arguments[flags] as i32))
}

/// Why a call's path is not known.
enum Failure {
    /// The kernel will not find it either.
    Hopeless,
    /// The process does not let others look into it.
    Unreadable,
}

impl Failure {
    fn of_inspection(error: io::Error) -> Self {
        if error.kind() == io::ErrorKind::PermissionDenied { Self::Unreadable } else { Self::Hopeless }
    }
}

fn exists(path: &Path) -> bool {
    path.symlink_metadata().is_ok()
}

fn decode(call: &Stopped, form: Form) -> Result<Option<Intent>, Failure> {
    let entry = |name: Name| locate(call, &written_path(call, name)?, false);
    Ok(match form {
        Form::Open { name, flags } => {
            opening(call, &written_path(call, name)?, call.arguments[flags] as i32)?
        }
        Form::Creat(name) => opening(call, &written_path(call, name)?, libc::O_WRONLY | libc::O_CREAT)?,
        Form::Truncate(name) => Some(locate(call, &written_path(call, name)?, true)?)
            .filter(|it| it.is_file())
            .map(Intent::Truncate),
        Form::OpenHow => {
            let mut how = [0; 24];
            read_memory(call.pid, call.arguments[2], &mut how).map_err(Failure::of_inspection)?;
            let (words, _) = how.as_chunks::<8>();
            let flags = u64::from_ne_bytes(words[0]) as i32;
            if flags & WRITING_FLAGS == 0 {
                return Ok(None);
            }
            let mut path = text_at(call, 1)?;
            // With this flag, the folder stands for the root.
            if u64::from_ne_bytes(words[2]) & libc::RESOLVE_IN_ROOT != 0 {
                path = path.strip_prefix("/").unwrap_or(&path).to_owned();
            }
            opening(call, &anchored(call, call.arguments[0] as i32, path)?, flags)?
        }
        Form::Create(name) => {
            let path = entry(name)?;
            if exists(&path) { None } else { Some(Intent::Create(path)) }
        }
        Form::Remove(name) => {
            let path = entry(name)?;
            if exists(&path) { Some(Intent::Remove(path)) } else { None }
        }
        Form::SetMode(name) => {
            let path = locate(call, &written_path(call, name)?, true)?;
            if exists(&path) { Some(Intent::SetMode(path)) } else { None }
        }
        Form::Rename { from, to, flags } => {
            let flags = flags.map_or(0, |position| call.arguments[position] as u32);
            let from = entry(from)?;
            let to = entry(to)?;
            if from == to || !exists(&from) || (flags & libc::RENAME_NOREPLACE != 0 && exists(&to)) {
                return Ok(None);
            }
            Some(Intent::Rename { from, to, swaps: flags & libc::RENAME_EXCHANGE != 0 })
        }
        Form::Link { from, to } => match (entry(from), entry(to)?) {
            (_, to) if exists(&to) => None,
            (Ok(from), to) => Some(Intent::Link { from, to }),
            // A file from `O_TMPFILE` has no name yet.
            (Err(_), to) => Some(Intent::Create(to)),
        },
    })
}

fn opening(call: &Stopped, written: &Path, flags: i32) -> Result<Option<Intent>, Failure> {
    // Nearly every command opens this.
    if written == Path::new("/dev/null") {
        return Ok(None);
    }
    let path = locate(call, written, flags & (libc::O_NOFOLLOW | libc::O_EXCL) == 0)?;
    let may_change = flags & (libc::O_WRONLY | libc::O_RDWR | libc::O_TRUNC) != 0;
    let must_be_new = flags & libc::O_CREAT != 0 && flags & libc::O_EXCL != 0;
    Ok(match path.symlink_metadata() {
        // A hidden file may have the null device over it.
        Ok(found)
            if (found.is_file() || found.file_type().is_char_device()) && may_change && !must_be_new =>
        {
            Some(Intent::Overwrite(path))
        }
        Err(_) if flags & libc::O_CREAT != 0 => Some(Intent::Create(path)),
        _ => None,
    })
}

/// The path that a call names, made absolute.
fn written_path(call: &Stopped, name: Name) -> Result<PathBuf, Failure> {
    match name {
        Name::Path(position) => anchored(call, libc::AT_FDCWD, text_at(call, position)?),
        Name::At(position) => anchored(call, call.arguments[position] as i32, text_at(call, position + 1)?),
        Name::Descriptor(position) => anchored(call, call.arguments[position] as i32, PathBuf::new()),
    }
}

fn text_at(call: &Stopped, position: usize) -> Result<PathBuf, Failure> {
    let mut buffer = [0; libc::PATH_MAX as usize];
    let count =
        read_memory(call.pid, call.arguments[position], &mut buffer).map_err(Failure::of_inspection)?;
    let end = buffer[..count].iter().position(|byte| *byte == 0).ok_or(Failure::Hopeless)?;
    Ok(OsStr::from_bytes(&buffer[..end]).into())
}

fn anchored(call: &Stopped, folder: i32, path: PathBuf) -> Result<PathBuf, Failure> {
    if path.is_absolute() {
        return Ok(path);
    }
    let link = match folder {
        libc::AT_FDCWD => format!("/proc/{}/cwd", call.pid),
        descriptor => format!("/proc/{}/fd/{descriptor}", call.pid),
    };
    let start = std::fs::read_link(link).map_err(Failure::of_inspection)?;
    Ok(if path.as_os_str().is_empty() { start } else { start.join(path) })
}

/// Resolves the links above a path and, if `follows` is set, the last one too, even where that leads to nothing yet.
fn locate(call: &Stopped, written: &Path, follows: bool) -> Result<PathBuf, Failure> {
    let mut path = written.to_owned();
    for _ in 0..MAX_LINKS {
        // These mean whichever process reads them, which must be the caller and not the supervisor.
        for (alias, meant) in [("/proc/self", ""), ("/proc/thread-self", ""), ("/dev/fd", "fd")] {
            if let Ok(rest) = path.strip_prefix(alias) {
                path = Path::new("/proc").join(call.pid.to_string()).join(meant).join(rest);
            }
        }
        let (Some(folder), Some(name)) = (path.parent(), path.file_name()) else {
            return path.canonicalize().map_err(|_| Failure::Hopeless);
        };
        let folder = folder.canonicalize().map_err(|_| Failure::Hopeless)?;
        let entry = folder.join(name);
        if !follows {
            return Ok(entry);
        }
        match entry.read_link() {
            Ok(target) => path = folder.join(target),
            Err(_) => return Ok(entry),
        }
    }
    Err(Failure::Hopeless)
}
