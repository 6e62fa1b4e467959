//! What a daemon needs of the operating system: owner-only files, a life of its own, and signals.

use std::fs::{DirBuilder, File, Metadata};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

/// Creates a folder, and any missing above it, that only its owner can enter.
pub fn private_dir(path: &Path) -> io::Result<()> {
    let mut builder = DirBuilder::new();
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
    builder.recursive(true).create(path)
}

/// Like [`private_dir`], and makes sure that a folder that was there already is this user's alone.
pub fn claim_dir(path: &Path) -> io::Result<()> {
    private_dir(path)?;
    #[cfg(unix)]
    {
        use std::os::unix::fs::{MetadataExt, PermissionsExt};

        let metadata = path.metadata()?;
        if metadata.uid() != rustix::process::geteuid().as_raw() {
            return Err(io::Error::new(io::ErrorKind::PermissionDenied, "it belongs to another user"));
        } else if metadata.mode() & 0o077 != 0 {
            std::fs::set_permissions(path, PermissionsExt::from_mode(0o700))?;
        }
    }
    Ok(())
}

/// Options that create a missing file for its owner alone.
pub fn private_options() -> std::fs::OpenOptions {
    let mut options = File::options();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    options.read(true).write(true).create(true).truncate(false);
    options
}

/// Creates or empties a file that only its owner can read.
pub fn private_file(path: &Path) -> io::Result<File> {
    private_options().truncate(true).open(path)
}

/// Replaces an owner-only file in one step. Only one process may do so at a time.
pub fn replace_private(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let staged = path.with_extension("new");
    private_file(&staged)?.write_all(bytes)?;
    std::fs::rename(staged, path)
}

/// Deletes as much of a folder as it can, although tools have made parts of it read-only. It follows no link. Blocks.
pub fn remove_tree(folder: &Path) {
    if std::fs::remove_dir_all(folder).is_ok() {
        return;
    }
    #[cfg(unix)]
    {
        let mut folders = vec![folder.to_owned()];
        while let Some(folder) = folders.pop() {
            if folder.symlink_metadata().is_ok_and(|metadata| metadata.is_dir()) {
                let _ =
                    std::fs::set_permissions(&folder, std::os::unix::fs::PermissionsExt::from_mode(0o700));
                folders.extend(folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path()));
            }
        }
        let _ = std::fs::remove_dir_all(folder);
    }
}

/// A path that runs this very program, on Linux even after an upgrade has replaced its file.
pub fn own_program() -> io::Result<PathBuf> {
    let alias = Path::new("/proc/self/exe");
    if cfg!(target_os = "linux") && alias.exists() { Ok(alias.to_owned()) } else { std::env::current_exe() }
}

/// Cuts every tie to the client that started this process: its terminal, folder and descriptors. Call it
/// first, before any thread is started or file opened.
pub fn detach() {
    #[cfg(unix)]
    {
        let _ = rustix::process::setsid();
        let _ = std::env::set_current_dir("/");
    }
    #[cfg(windows)]
    keep_streams_from_children();
    close_inherited();
}

/// Keeps the standard streams from children that are not given them. Windows would hand them to the daemon, and whoever reads
/// this program's output would then wait until the daemon exits.
#[cfg(windows)]
#[allow(unsafe_code)]
pub fn keep_streams_from_children() {
    use std::os::windows::io::{AsRawHandle, RawHandle};

    const HANDLE_FLAG_INHERIT: u32 = 1;
    #[link(name = "kernel32")]
    unsafe extern "system" {
        fn SetHandleInformation(handle: RawHandle, mask: u32, flags: u32) -> i32;
    }
    for handle in [io::stdin().as_raw_handle(), io::stdout().as_raw_handle(), io::stderr().as_raw_handle()] {
        // SAFETY: it changes only a flag of the handle, and fails if there is none.
        unsafe { SetHandleInformation(handle, HANDLE_FLAG_INHERIT, 0) };
    }
}

/// Closes every descriptor but the standard three. Call it before any thread is started or file opened.
pub(crate) fn close_inherited() {
    #[cfg(unix)]
    {
        let open = std::fs::read_dir("/dev/fd").into_iter().flatten().flatten();
        let open: Vec<i32> = open.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect();
        for inherited in open.into_iter().filter(|fd| *fd > 2) {
            #[allow(unsafe_code)]
            // SAFETY: nothing in this process owns a descriptor yet. That of the listing is closed already,
            // and closing it again only fails.
            unsafe {
                libc::close(inherited)
            };
        }
    }
}

/// Gives up for good all that could lift a sandbox, and keeps commands from tracing this process.
#[cfg(target_os = "linux")]
pub(crate) fn give_up_privileges(max_processes: u32) -> io::Result<()> {
    use rustix::process::{DumpableBehavior, Resource, Rlimit, getrlimit, setrlimit};
    use rustix::thread::{CapabilitySet, CapabilitySets};

    rustix::thread::set_no_new_privs(true)?;
    let kept = rustix::thread::capabilities(None)?.permitted & CapabilitySet::DAC_OVERRIDE;
    for capability in (0..64).map(|bit| CapabilitySet::from_bits_retain(1 << bit)).filter(|it| *it != kept) {
        // Only root may, and only root needs to.
        let _ = rustix::thread::remove_capability_from_bounding_set(capability);
    }
    rustix::thread::set_capabilities(
        None,
        CapabilitySets { effective: kept, permitted: kept, inheritable: CapabilitySet::empty() },
    )?;
    rustix::process::set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
    // This limit counts threads, and those that the user has already. It stops a fork bomb between two polls.
    let load = std::fs::read_to_string("/proc/loadavg").unwrap_or_default();
    let threads = load.split(['/', ' ']).nth(4).and_then(|count| count.parse::<u64>().ok());
    let most = threads
        .map(|threads| 2 * threads + 4 * u64::from(max_processes.max(1024)))
        .into_iter()
        .chain(getrlimit(Resource::Nproc).current)
        .min();
    Ok(setrlimit(Resource::Nproc, Rlimit { current: most, maximum: most })?)
}

/// Has the kernel pick this process's descendants before the daemon when memory runs out.
pub(crate) fn volunteer_for_oom_kill() {
    const SCORE: &str = "/proc/self/oom_score_adj";
    if cfg!(target_os = "linux")
        && let Ok(inherited) = std::fs::read_to_string(SCORE)
        && let Ok(inherited) = inherited.trim().parse::<i32>()
    {
        let _ = std::fs::write(SCORE, (inherited + 500).min(1000).to_string());
    }
}

/// Whether some process has a file open: at all or, with `for_writing`, so that it can change it. `None` if the system does
/// not say. Blocks.
pub fn is_open(path: &Path, for_writing: bool) -> Option<bool> {
    std::cfg_select! {
        target_os = "linux" => {
            is_open_at(path, rustix::fs::OFlags::NOFOLLOW, for_writing)
        }
        windows => {
            use std::os::windows::fs::OpenOptionsExt;

            const FILE_SHARE_READ: u32 = 1;
            const ERROR_SHARING_VIOLATION: i32 = 32;
            match File::options().read(true).share_mode(if for_writing { FILE_SHARE_READ } else { 0 }).open(path) {
                Ok(_) => Some(false),
                Err(error) => (error.raw_os_error() == Some(ERROR_SHARING_VIOLATION)).then_some(true),
            }
        }
        _ => {
            // It prints one line for each descriptor, with `r`, `w`, or `u` for both.
            let output = output_soon(std::process::Command::new("/usr/sbin/lsof").args(["-F", "a", "--"]).arg(path))?;
            let mut accesses = output.split(|byte| *byte == b'\n').filter(|line| line.starts_with(b"a"));
            Some(accesses.any(|access| !for_writing || access != b"ar"))
        }
    }
}

/// The same, for a path that is opened with some more flags.
#[cfg(target_os = "linux")]
pub(crate) fn is_open_at(path: &Path, flags: rustix::fs::OFlags, for_writing: bool) -> Option<bool> {
    use std::os::fd::AsRawFd;

    use rustix::fs::{Mode, OFlags};

    const F_SETSIG: libc::c_int = 10;
    let flags = flags | OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
    let file = rustix::fs::open(path, flags, Mode::empty()).ok()?;
    // The kernel grants a lease only on a file that nobody else has open, in any container, even by a mapping.
    let lease = if for_writing { libc::F_RDLCK } else { libc::F_WRLCK };
    #[allow(unsafe_code)]
    // SAFETY: the descriptor is open, and these commands take integers. If someone opens the file in the instant
    // before it is closed, the kernel sends the signal that is chosen here, which is ignored.
    let status = unsafe {
        libc::fcntl(file.as_raw_fd(), F_SETSIG, libc::SIGWINCH);
        libc::fcntl(file.as_raw_fd(), libc::F_SETLEASE, lease)
    };
    if status == 0 {
        return Some(false);
    }
    (io::Error::last_os_error().kind() == io::ErrorKind::WouldBlock).then_some(true)
}

/// Whether a file may have changed since a time. Its clock ticks more slowly than the system's, and on some drives only every two
/// seconds.
pub fn has_changed_since(metadata: &Metadata, since: SystemTime) -> bool {
    #[cfg(unix)]
    let changed = {
        use std::os::unix::fs::MetadataExt;
        Duration::new(metadata.ctime().try_into().unwrap_or(0), metadata.ctime_nsec() as u32)
    };
    #[cfg(not(unix))]
    let changed =
        metadata.modified().unwrap_or(since).duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
    let tick = if changed.subsec_nanos() == 0 { Duration::from_secs(2) } else { Duration::from_millis(10) };
    SystemTime::UNIX_EPOCH + changed + tick >= since
}

/// The links to what a process has open, given its folder in /proc. Each link's own mode is that of the descriptor. Blocks.
pub(crate) fn descriptors_of(process: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    process.join("fd").read_dir().into_iter().flatten().flatten().map(|entry| entry.path())
}

/// Those of every process that this one may look at. There are none where there is no /proc. Blocks, for some milliseconds.
pub(crate) fn all_descriptors() -> impl Iterator<Item = PathBuf> {
    let entries = Path::new("/proc").read_dir().into_iter().flatten().flatten();
    let processes = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
    processes.flat_map(|process| descriptors_of(&process.path()))
}

/// Whether such a link is to something that is open for writing. It is `None` if that has been closed.
pub(crate) fn is_for_writing(descriptor: &Path) -> Option<bool> {
    Some(!descriptor.symlink_metadata().ok()?.permissions().readonly())
}

/// How many descriptors have a file open only for reading. Blocks, for some milliseconds.
pub fn count_readers(path: &Path) -> u64 {
    // A sandbox may show the file in another folder.
    let is_reader = |link: &PathBuf| {
        link.read_link().is_ok_and(|target| target.file_name() == path.file_name())
            && is_for_writing(link) == Some(false)
    };
    all_descriptors().filter(is_reader).count() as u64
}

/// Moves a process with one thread into a namespace, by way of the user namespace that owns it if need be.
#[cfg(target_os = "linux")]
#[allow(unsafe_code)]
pub(crate) fn join_namespace(namespace: &std::os::fd::OwnedFd, kind: libc::c_int) -> io::Result<()> {
    use std::os::fd::AsRawFd;

    const NS_GET_USERNS: libc::Ioctl = 0xb701;
    let namespace = namespace.as_raw_fd();
    // SAFETY: these calls take only integers. The owner's descriptor closes at the `exec` that follows.
    let has_joined = unsafe {
        libc::setns(namespace, kind) == 0
            || (libc::setns(libc::ioctl(namespace, NS_GET_USERNS), libc::CLONE_NEWUSER) == 0
                && libc::setns(namespace, kind) == 0)
    };
    if has_joined { Ok(()) } else { Err(io::Error::last_os_error()) }
}

/// The short output of a quick program. One that takes two seconds, as it would on a pipe that a command has
/// left in a file's place, is killed. Blocks.
#[cfg(not(target_os = "linux"))]
fn output_soon(command: &mut std::process::Command) -> Option<Vec<u8>> {
    use std::process::Stdio;

    let mut child = command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().ok()?;
    for _ in 0..2000 {
        if child.try_wait().ok()?.is_some() {
            break;
        }
        std::thread::sleep(std::time::Duration::from_millis(1));
    }
    let _ = child.kill();
    child.wait_with_output().ok().map(|output| output.stdout)
}

/// Makes room for the descriptors of hundreds of sessions and clients.
pub fn raise_file_limit() {
    #[cfg(unix)]
    {
        use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

        let limit = getrlimit(Resource::Nofile);
        let wanted = limit.maximum.unwrap_or(u64::MAX).min(10_240);
        if limit.current.is_some_and(|current| current < wanted) {
            let _ = setrlimit(Resource::Nofile, Rlimit { current: Some(wanted), ..limit });
        }
    }
}

/// Has the system end this process if it takes more memory or processor time than this.
pub fn limit_self(bytes: u64, seconds: u64) {
    #[cfg(unix)]
    for (resource, most) in {
        use rustix::process::Resource;
        [(Resource::Data, bytes), (Resource::Cpu, seconds), (Resource::Core, 0)]
    } {
        let _ = rustix::process::setrlimit(
            resource,
            rustix::process::Rlimit { current: Some(most), maximum: Some(most) },
        );
    }
    #[cfg(not(unix))]
    let _ = (bytes, seconds);
}

/// Whether this process is the superuser's.
pub fn is_root() -> bool {
    #[cfg(unix)]
    return rustix::process::geteuid().is_root();
    #[cfg(not(unix))]
    false
}

/// Limits glibc's heaps, of which it would make eight for each core, each with spare memory of its own. Call it before any thread starts.
pub fn limit_heaps(count: u8) {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    #[allow(unsafe_code)]
    // SAFETY: it takes no pointer.
    unsafe {
        libc::mallopt(libc::M_ARENA_MAX, count.into())
    };
    let _ = count;
}

/// Hands freed memory back to the system, which glibc is slow to do by itself.
pub fn release_memory() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    #[allow(unsafe_code)]
    // SAFETY: it takes no pointer, and locks each arena as it goes.
    unsafe {
        libc::malloc_trim(0)
    };
}

/// Starts to listen for a request to stop, and gives the future that waits for one. From then on, going
/// over a limit on file size fails the write instead of killing the process.
pub fn stop_signal() -> io::Result<impl Future<Output = ()>> {
    #[cfg(unix)]
    {
        use tokio::signal::unix::{SignalKind, signal};

        drop(signal(SignalKind::from_raw(libc::SIGXFSZ))?);
        let mut terminate = signal(SignalKind::terminate())?;
        let mut interrupt = signal(SignalKind::interrupt())?;
        Ok(async move {
            tokio::select! {
                _ = terminate.recv() => {}
                _ = interrupt.recv() => {}
            }
        })
    }
    #[cfg(windows)]
    {
        let mut interrupt = tokio::signal::windows::ctrl_c()?;
        Ok(async move {
            interrupt.recv().await;
        })
    }
}

/// Tells when a client can't reach this daemon. On Unix the client sends `SIGURG`. Windows has no such signal, so
/// there this goes off every few seconds.
pub struct Doorbell {
    #[cfg(unix)]
    signal: tokio::signal::unix::Signal,
}

impl Doorbell {
    /// Starts listening for the signal.
    pub fn new() -> io::Result<Self> {
        Ok(Self {
            #[cfg(unix)]
            signal: tokio::signal::unix::signal(tokio::signal::unix::SignalKind::from_raw(libc::SIGURG))?,
        })
    }

    /// Waits for the next ring.
    pub async fn rung(&mut self) {
        #[cfg(unix)]
        self.signal.recv().await;
        #[cfg(not(unix))]
        tokio::time::sleep(std::time::Duration::from_secs(3)).await;
    }
}

/// This machine's name.
pub fn host_name() -> Option<String> {
    #[cfg(unix)]
    return rustix::system::uname().nodename().to_str().ok().map(str::to_owned);
    #[cfg(not(unix))]
    String::from_utf8(output_soon(&mut std::process::Command::new(crate::programs::find(
        &["hostname"],
        Some(r"C:\Windows\System32"),
    )?))?)
    .ok()
    .map(|it| it.trim().to_owned())
}
