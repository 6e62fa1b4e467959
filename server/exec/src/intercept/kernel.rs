//! The kernel's side of seccomp user notification: the filter, its listener, and the memory of a stopped process.

#![allow(unsafe_code)]

use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::sync::LazyLock;

use libc::sock_filter;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::Errno;

use super::calls::{ANNOTATIONS, CALLS, Form, STARTS, WRITING_FLAGS};

/// On x86-64 each call has a second number, for the x32 ABI, which differs in this bit.
const X32_BIT: u32 = 0x4000_0000;
/// From Linux 6.6, the listener and the stopped process hand one processor back and forth, which is quicker.
const SYNC_WAKE_UP: libc::c_ulong = 1;
/// Where the filter finds a call's number, and its first argument.
const NUMBER_OFFSET: u32 = 0;
const ARGUMENTS_OFFSET: u32 = 16;

/// A system call that has been stopped.
pub(super) struct Stopped {
    pub(super) id: u64,
    pub(super) pid: u32,
    pub(super) number: libc::c_long,
    pub(super) arguments: [u64; 6],
}

/// Receives the calls that one filter stops.
pub(super) struct Listener(OwnedFd);

pub(super) fn is_available() -> bool {
    static ANSWER: LazyLock<bool> = LazyLock::new(|| {
        // From level 2, Yama keeps a process from reading the memory of its own children.
        let yama = std::fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope").unwrap_or_default();
        let own_byte = [0u8];
        let can_read_memory = !matches!(yama.trim(), "2" | "3")
            && read_memory(std::process::id(), own_byte.as_ptr() as u64, &mut [0]).is_ok();
        // A filter binds only the thread that installs it, so a short-lived thread can try one.
        let trial = std::thread::Builder::new().spawn(|| Listener::install(&program(false)).is_ok());
        can_read_memory && trial.is_ok_and(|trial| trial.join().unwrap_or(false))
    });
    *ANSWER
}

/// `has_broker` adds the calls that a broker may make on a command's behalf.
pub(super) fn program(has_broker: bool) -> Vec<sock_filter> {
    let instruction = |code: u32, k: u32, jf: u8| sock_filter { code: code as u16, jt: 0, jf, k };
    let load = |offset: u32| instruction(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, offset, 0);
    let skip_unless =
        |test: u32, k: u32, count: u8| instruction(libc::BPF_JMP | test | libc::BPF_K, k, count);
    let stop = instruction(libc::BPF_RET | libc::BPF_K, libc::SECCOMP_RET_USER_NOTIF, 0);
    let pass = instruction(libc::BPF_RET | libc::BPF_K, libc::SECCOMP_RET_ALLOW, 0);

    // The sandbox's own filter has already ended any process of another architecture.
    let mut program =
        vec![load(NUMBER_OFFSET), instruction(libc::BPF_ALU | libc::BPF_AND | libc::BPF_K, !X32_BIT, 0)];
    let low_half = if cfg!(target_endian = "big") { 4 } else { 0 };
    if has_broker {
        for number in [libc::SYS_bind, libc::SYS_connect] {
            program.extend([skip_unless(libc::BPF_JEQ, number as u32, 1), stop]);
        }
        program.extend([
            skip_unless(libc::BPF_JEQ, libc::SYS_ioctl as u32, 4),
            load(ARGUMENTS_OFFSET + 8 + low_half),
            skip_unless(libc::BPF_JEQ, libc::TIOCGPTPEER as u32, 1),
            stop,
            pass,
        ]);
    }
    for number in STARTS {
        program.extend([skip_unless(libc::BPF_JEQ, *number as u32, 1), stop]);
    }
    for (number, _) in ANNOTATIONS {
        program.extend([skip_unless(libc::BPF_JEQ, *number as u32, 1), stop]);
    }
    for (number, form) in CALLS {
        if let Form::Open { flags, .. } = form {
            program.extend([
                skip_unless(libc::BPF_JEQ, *number as u32, 4),
                load(ARGUMENTS_OFFSET + 8 * *flags as u32 + low_half),
                skip_unless(libc::BPF_JSET, WRITING_FLAGS as u32, 1),
                stop,
                pass,
            ]);
        } else {
            program.extend([skip_unless(libc::BPF_JEQ, *number as u32, 1), stop]);
        }
    }
    program.push(pass);
    program
}

impl Listener {
    /// Filters this thread, and every process that it starts from now on. Another thread must be listening before this one
    /// starts a program or changes a file.
    pub(super) fn install(instructions: &[sock_filter]) -> io::Result<Self> {
        rustix::thread::set_no_new_privs(true)?;
        let filter =
            libc::sock_fprog { len: instructions.len() as u16, filter: instructions.as_ptr().cast_mut() };
        // Without the second flag, any signal would make a waiting `open` fail with EINTR.
        let flags = libc::SECCOMP_FILTER_FLAG_NEW_LISTENER | libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV;
        // SAFETY: `filter` and the instructions that it points to outlive the call, which copies them.
        let descriptor = unsafe {
            libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, flags, &raw const filter)
        };
        if descriptor < 0 {
            return Err(io::Error::last_os_error());
        }
        // SAFETY: the call has just opened this descriptor, and nothing else owns it.
        let listener = unsafe { OwnedFd::from_raw_fd(descriptor as i32) };
        // SAFETY: this request takes an integer. An older kernel only refuses it.
        unsafe { libc::ioctl(listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SET_FLAGS, SYNC_WAKE_UP) };
        Ok(Self(listener))
    }

    /// Waits for the next call. `None` once no process has the filter.
    pub(super) fn next(&self) -> Option<Stopped> {
        loop {
            let mut waits = [PollFd::new(&self.0, PollFlags::IN)];
            match poll(&mut waits, None) {
                Ok(_) if waits[0].revents().contains(PollFlags::IN) => {}
                Ok(_) if waits[0].revents().contains(PollFlags::HUP) => return None,
                Ok(_) | Err(Errno::INTR) => continue,
                Err(_) => return None,
            }
            // SAFETY: the structure holds only integers, and the kernel wants them all to be zero.
            let mut notice: libc::seccomp_notif = unsafe { std::mem::zeroed() };
            // SAFETY: the request writes one `seccomp_notif`, and `notice` is one.
            let status =
                unsafe { libc::ioctl(self.0.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_RECV, &raw mut notice) };
            // It fails if the process was killed in the meantime.
            if status == 0 {
                return Some(Stopped {
                    id: notice.id,
                    pid: notice.pid,
                    number: (notice.data.nr as u32 & !X32_BIT).into(),
                    arguments: notice.data.args,
                });
            }
        }
    }

    /// Lets a stopped call go on.
    pub(super) fn release(&self, id: u64) {
        let flags = libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32;
        self.send(libc::seccomp_notif_resp { id, val: 0, error: 0, flags });
    }

    /// Ends a stopped call that is refused, or has been made on the process's behalf.
    pub(super) fn finish(&self, id: u64, result: Result<(), Errno>) {
        let error = result.err().map_or(0, |errno| -errno.raw_os_error());
        self.send(libc::seccomp_notif_resp { id, val: 0, error, flags: 0 });
    }

    /// The same for one that opens a file.
    pub(super) fn finish_with_file(&self, id: u64, file: &OwnedFd, flags: i32) -> io::Result<()> {
        let mut addition = libc::seccomp_notif_addfd {
            id,
            flags: libc::SECCOMP_ADDFD_FLAG_SEND as u32,
            srcfd: file.as_raw_fd() as u32,
            newfd: 0,
            newfd_flags: flags as u32,
        };
        // SAFETY: the request reads one `seccomp_notif_addfd`.
        let status =
            unsafe { libc::ioctl(self.0.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_ADDFD, &raw mut addition) };
        if status < 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
    }

    fn send(&self, mut response: libc::seccomp_notif_resp) {
        // SAFETY: the request reads one `seccomp_notif_resp`. It only fails if the process has gone.
        unsafe { libc::ioctl(self.0.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SEND, &raw mut response) };
    }
}

/// Opens the far end of a pseudo-terminal.
pub(super) fn open_terminal_peer(terminal: &OwnedFd, flags: i32) -> io::Result<OwnedFd> {
    // SAFETY: the request takes an integer.
    let peer = unsafe {
        libc::ioctl(terminal.as_raw_fd(), libc::TIOCGPTPEER, flags | libc::O_NOCTTY | libc::O_CLOEXEC)
    };
    if peer < 0 {
        return Err(io::Error::last_os_error());
    }
    // SAFETY: the call has just opened this descriptor, and nothing else owns it.
    Ok(unsafe { OwnedFd::from_raw_fd(peer) })
}

/// Copies from another process, up to the end of the buffer or of what is mapped there. Returns the count of bytes.
pub(super) fn read_memory(pid: u32, address: u64, buffer: &mut [u8]) -> io::Result<usize> {
    // A read stops only between two pieces, so the first piece ends where the next page may be missing.
    let page = rustix::param::page_size();
    let in_first_page = buffer.len().min(page - address as usize % page);
    let piece =
        |address: u64, iov_len: usize| libc::iovec { iov_base: address as *mut libc::c_void, iov_len };
    let theirs = [
        piece(address, in_first_page),
        piece(address.wrapping_add(in_first_page as u64), buffer.len() - in_first_page),
    ];
    let ours = libc::iovec { iov_base: buffer.as_mut_ptr().cast(), iov_len: buffer.len() };
    // SAFETY: the kernel writes only to `buffer`, within its length, and checks the other process's addresses itself.
    let count = unsafe { libc::process_vm_readv(pid as libc::pid_t, &ours, 1, theirs.as_ptr(), 2, 0) };
    usize::try_from(count).map_err(|_| io::Error::last_os_error())
}
