//! A connection to a daemon on this machine.

#![cfg_attr(not(feature = "server"), allow(unreachable_pub, reason = "only the daemon is given the socket"))]

use std::io;

use interprocess::local_socket::tokio::prelude::*;
use interprocess::local_socket::{GenericFilePath, ToFsName};

/// Its socket, or on Windows its pipe.
pub type Socket = interprocess::local_socket::tokio::Stream;

/// Connects to a daemon's socket, provided that the same user runs it: requests carry keys.
pub async fn connect_to(socket: &str) -> io::Result<Socket> {
    let socket = Socket::connect(socket.to_fs_name::<GenericFilePath>()?).await?;
    if is_same_user(&socket)? {
        Ok(socket)
    } else {
        Err(io::Error::new(io::ErrorKind::PermissionDenied, "another user runs that daemon"))
    }
}

/// Whether the process at the other end belongs to this user. On Windows the pipe's ACL sees to that.
pub fn is_same_user(socket: &Socket) -> io::Result<bool> {
    let peer = socket.peer_creds()?;
    #[cfg(unix)]
    return Ok(peer.euid() == Some(rustix::process::geteuid().as_raw()));
    #[cfg(not(unix))]
    Ok(peer.pid().is_some())
}
