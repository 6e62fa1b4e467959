//! Descriptors from inside a sandbox: its network, sockets on that, and its file system. The supervisor has a Unix
//! socket to the daemon: for each byte that the daemon sends there, it sends a descriptor back.

use std::fs::File;
use std::io::{self, IoSlice, IoSliceMut, Read, Write};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use rustix::fs::{Mode, OFlags};
use rustix::net::{
    AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, SocketFlags, SocketType,
};
use tokio::net::TcpSocket;

const NAMESPACE: u8 = b'n';
const ROOT: u8 = b'/';
const MOUNTS: u8 = b'm';
const QUESTIONS: u8 = b'?';
const IPV4: u8 = b'4';
const IPV6: u8 = b'6';

/// A sandbox's network namespace, which lasts for as long as this does.
pub(crate) struct Inside {
    pub(crate) namespace: OwnedFd,
    /// The sockets to the supervisors in the namespace, the newest last. Some may have gone.
    channels: Mutex<Vec<UnixStream>>,
}

impl Inside {
    /// Blocks.
    pub(crate) fn new(channel: UnixStream) -> io::Result<Self> {
        Ok(Self { namespace: request(&channel, NAMESPACE)?, channels: Mutex::new(vec![channel]) })
    }

    /// Blocks.
    pub(crate) fn renew(&self, channel: UnixStream) {
        let mut channels = self.channels.lock();
        channels.retain(|it| request(it, NAMESPACE).is_ok());
        channels.push(channel);
    }

    pub(super) async fn socket(self: Arc<Self>, is_ipv6: bool) -> io::Result<TcpSocket> {
        let ask = move || {
            let channels = self.channels.lock();
            let answer =
                channels.iter().rev().find_map(|it| request(it, if is_ipv6 { IPV6 } else { IPV4 }).ok());
            answer.ok_or_else(|| io::Error::other("the sandbox gave no socket"))
        };
        Ok(TcpSocket::from_std_stream(tokio::task::spawn_blocking(ask).await??.into()))
    }
}

/// The root of the file system that a supervisor sees. Blocks.
pub(crate) fn root_of(channel: &UnixStream) -> io::Result<OwnedFd> {
    request(channel, ROOT)
}

/// The mount namespace of a supervisor. Blocks.
pub(crate) fn mounts_of(channel: &UnixStream) -> io::Result<OwnedFd> {
    request(channel, MOUNTS)
}

/// The socket over which a supervisor answers its sentry. It is given only once. Blocks.
pub(crate) fn questions_of(channel: &UnixStream) -> io::Result<UnixStream> {
    request(channel, QUESTIONS).map(UnixStream::from)
}

fn request(mut channel: &UnixStream, what: u8) -> io::Result<OwnedFd> {
    channel.set_read_timeout(Some(Duration::from_secs(10)))?;
    channel.write_all(&[what])?;
    loop {
        let mut byte = [1];
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        let received = rustix::net::recvmsg(
            channel,
            &mut [IoSliceMut::new(&mut byte)],
            &mut control,
            RecvFlags::CMSG_CLOEXEC,
        )?;
        // Any other byte is part of a warning from bubblewrap.
        if received.bytes == 0 || byte == [0] {
            let descriptor = control.drain().find_map(|it| {
                if let RecvAncillaryMessage::ScmRights(mut all) = it { all.next() } else { None }
            });
            return descriptor.ok_or_else(|| io::Error::other("the sandbox did not answer"));
        }
    }
}

/// The supervisor's side. It runs until the daemon stops asking.
pub(crate) fn serve(
    namespace: &File,
    mut questions: Option<UnixStream>,
    mut channel: UnixStream,
) -> io::Result<()> {
    let mut what = [0];
    loop {
        channel.read_exact(&mut what)?;
        let socket = |family| {
            rustix::net::socket_with(
                family,
                SocketType::STREAM,
                SocketFlags::CLOEXEC | SocketFlags::NONBLOCK,
                None,
            )
            .ok()
        };
        let descriptor = match what {
            [NAMESPACE] => namespace.try_clone().ok().map(OwnedFd::from),
            [ROOT] => rustix::fs::open("/", OFlags::PATH | OFlags::CLOEXEC, Mode::empty()).ok(),
            [MOUNTS] => File::open("/proc/self/ns/mnt").ok().map(OwnedFd::from),
            [QUESTIONS] => questions.take().map(OwnedFd::from),
            [IPV6] => socket(AddressFamily::INET6),
            _ => socket(AddressFamily::INET),
        };
        let descriptors: Vec<_> = descriptor.iter().map(AsFd::as_fd).collect();
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut control = SendAncillaryBuffer::new(&mut space);
        control.push(SendAncillaryMessage::ScmRights(&descriptors));
        rustix::net::sendmsg(&channel, &[IoSlice::new(&[0])], &mut control, SendFlags::NOSIGNAL)?;
    }
}
