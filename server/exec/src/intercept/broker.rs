//! What Landlock can only allow for everyone or for nobody, done on a command's behalf where it is harmless: serving on
//! the loopback, connecting to such a server, and opening the far end of a new pseudo-terminal.
//!
//! The broker is a thread that is started before the supervisor binds itself. It acts on its own copy of each argument, so
//! a command gains nothing by changing one afterwards. Whatever it declines is left to Landlock.

use std::collections::{BTreeSet, HashMap};
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::sync::mpsc::{self, Sender};

use rustix::io::Errno;
use rustix::net::{AddressFamily, sockopt};
use rustix::process::{Pid, PidfdFlags, PidfdGetfdFlags, pidfd_getfd, pidfd_open};

use super::calls::terminal_opened_by;
use super::kernel::{Listener, Stopped, open_terminal_peer, read_memory};
use crate::sandbox::Setup;

/// The state of a listening socket, as /proc/net/tcp writes it.
const LISTENING: &str = "0A";

pub(crate) struct Broker(Sender<(Stopped, Arc<Listener>)>);

struct Servers {
    /// The ports that Landlock has rules for.
    granted: BTreeSet<u16>,
    /// Where each socket that was bound here listens, by its inode.
    bound: HashMap<u64, SocketAddr>,
}

impl Broker {
    pub(crate) fn start(setup: &Setup) -> io::Result<Self> {
        let granted =
            setup.profile.ports.iter().chain(&setup.exposed).chain([&setup.proxy]).copied().collect();
        let max_processes = setup.profile.max_processes;
        let (sender, calls) = mpsc::channel::<(Stopped, Arc<Listener>)>();
        let serve = move || {
            let has_no_privileges = crate::os::give_up_privileges(max_processes).is_ok();
            let mut servers = Servers { granted, bound: HashMap::new() };
            for (call, listener) in calls {
                let is_answered = match call.number {
                    _ if !has_no_privileges => None,
                    libc::SYS_bind => servers.bind(&call, &listener),
                    libc::SYS_connect => servers.connect(&call, &listener),
                    _ => open_terminal(&call, &listener),
                };
                if is_answered.is_none() {
                    listener.release(call.id);
                }
            }
        };
        std::thread::Builder::new().spawn(serve)?;
        Ok(Self(sender))
    }

    pub(super) fn handles(call: &Stopped) -> bool {
        [libc::SYS_bind, libc::SYS_connect, libc::SYS_ioctl].contains(&call.number)
            || terminal_opened_by(call).is_some()
    }

    pub(super) fn pass(&self, call: Stopped, listener: &Arc<Listener>) {
        if let Err(mpsc::SendError((call, _))) = self.0.send((call, listener.clone())) {
            listener.release(call.id);
        }
    }
}

/// Each method returns `None` if it has not answered the system call.
impl Servers {
    /// A server that asks for every address gets the loopback alone.
    fn bind(&mut self, call: &Stopped, listener: &Listener) -> Option<()> {
        let mut address = self.local_address(call)?;
        let socket = descriptor(call, call.arguments[0] as i32)?;
        match address.ip() {
            ip if !ip.is_unspecified() => {}
            IpAddr::V4(_) => address.set_ip(Ipv4Addr::LOCALHOST.into()),
            IpAddr::V6(_) if sockopt::ipv6_v6only(&socket).ok()? => {
                address.set_ip(Ipv6Addr::LOCALHOST.into())
            }
            IpAddr::V6(_) => address.set_ip(Ipv4Addr::LOCALHOST.to_ipv6_mapped().into()),
        }
        let bound = rustix::net::bind(&socket, &address);
        if bound.is_ok() {
            let address = rustix::net::getsockname(&socket).ok()?.try_into().ok()?;
            self.bound.insert(rustix::fs::fstat(&socket).ok()?.st_ino, address);
        }
        listener.finish(call.id, bound);
        Some(())
    }

    fn connect(&self, call: &Stopped, listener: &Arc<Listener>) -> Option<()> {
        let asked = self.local_address(call)?;
        let listening = listening_on(asked.port())?;
        let own: Vec<_> = listening.iter().filter_map(|inode| self.bound.get(inode)).collect();
        if own.len() < listening.len() {
            return None;
        }
        let socket = descriptor(call, call.arguments[0] as i32)?;
        let is_ipv6 = sockopt::socket_domain(&socket).ok()? == AddressFamily::INET6;
        let reachable = own.iter().find_map(|server| match server.ip().to_canonical() {
            IpAddr::V4(ip) if is_ipv6 => Some(IpAddr::from(ip.to_ipv6_mapped())),
            IpAddr::V6(_) if !is_ipv6 => None,
            ip => Some(ip),
        });
        let Some(ip) = reachable else {
            listener.finish(call.id, Err(Errno::CONNREFUSED));
            return Some(());
        };
        // It waits if the server's queue is full.
        let id = call.id;
        let listener = listener.clone();
        let connect =
            move || listener.finish(id, rustix::net::connect(&socket, &SocketAddr::new(ip, asked.port())));
        std::thread::Builder::new().spawn(connect).ok().map(drop)
    }

    /// The address that a call names, if it is this machine's and Landlock has no rule for its port.
    fn local_address(&self, call: &Stopped) -> Option<SocketAddr> {
        let mut bytes = [0; size_of::<libc::sockaddr_in6>()];
        let length = bytes.len().min(call.arguments[2] as usize);
        read_memory(call.pid, call.arguments[1], &mut bytes[..length]).ok()?;
        let ip = match i32::from(u16::from_ne_bytes([bytes[0], bytes[1]])) {
            libc::AF_INET => IpAddr::from(<[u8; 4]>::try_from(&bytes[4..8]).ok()?),
            libc::AF_INET6 => IpAddr::from(<[u8; 16]>::try_from(&bytes[8..24]).ok()?),
            _ => return None,
        };
        let port = u16::from_be_bytes([bytes[2], bytes[3]]);
        let is_local = ip.to_canonical().is_loopback() || ip.is_unspecified();
        if is_local && !self.granted.contains(&port) { Some(SocketAddr::new(ip, port)) } else { None }
    }
}

/// The inodes of the machine's sockets that listen on a port.
fn listening_on(port: u16) -> Option<Vec<u64>> {
    let tables = std::fs::read_to_string("/proc/net/tcp").ok()?
        + &std::fs::read_to_string("/proc/net/tcp6").unwrap_or_default();
    let suffix = format!(":{port:04X}");
    let mut inodes = Vec::new();
    for line in tables.lines() {
        let fields: Vec<_> = line.split_whitespace().collect();
        if let [_, local, _, LISTENING, _, _, _, _, _, inode, ..] = fields[..]
            && local.ends_with(&suffix)
        {
            inodes.push(inode.parse().ok()?);
        }
    }
    Some(inodes)
}

/// A command that holds one end of a pseudo-terminal may have the other. It can't open the user's own.
fn open_terminal(call: &Stopped, listener: &Listener) -> Option<()> {
    let (near_end, flags) = match terminal_opened_by(call) {
        Some((index, flags)) => (near_end_of(index, call.pid)?, flags),
        None => (call.arguments[0] as i32, call.arguments[2] as i32),
    };
    let peer = open_terminal_peer(&descriptor(call, near_end)?, flags).ok()?;
    listener.finish_with_file(call.id, &peer, flags & libc::O_CLOEXEC).ok()
}

/// The descriptor by which a process holds a pseudo-terminal.
fn near_end_of(index: u32, pid: u32) -> Option<i32> {
    let line = format!("tty-index:\t{index}\n");
    let mut descriptors = std::fs::read_dir(format!("/proc/{pid}/fdinfo")).ok()?.flatten();
    let found =
        descriptors.find(|entry| std::fs::read_to_string(entry.path()).is_ok_and(|it| it.contains(&line)))?;
    found.file_name().to_str()?.parse().ok()
}

/// A copy of one of the caller's descriptors. Docker's default rules don't allow taking one.
fn descriptor(call: &Stopped, number: i32) -> Option<OwnedFd> {
    let status = std::fs::read_to_string(format!("/proc/{}/status", call.pid)).ok()?;
    let process = status.lines().find_map(|line| line.strip_prefix("Tgid:"))?.trim().parse().ok()?;
    let process = pidfd_open(Pid::from_raw(process)?, PidfdFlags::empty()).ok()?;
    pidfd_getfd(process, number, PidfdGetfdFlags::empty()).ok()
}
