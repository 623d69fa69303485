//! Receives the shim's messages.

use std::io::IoSliceMut;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::time::{Duration, Instant};

use fabwrap_record::handshake::{MAX_MESSAGE, UNSEEN};
use nix::errno::Errno;
use nix::sys::socket::{self, ControlMessageOwned, MsgFlags, SockFlag, sockopt};

/// A process that connects and stays silent must not keep the agent alive.
const IDLE_TIMEOUT: Duration = Duration::from_secs(10);

pub struct Inbox {
    listener: OwnedFd,
    callers: Vec<Caller>,
}

/// A process that waits for the agent's answer.
pub struct Caller {
    socket: OwnedFd,
    /// According to the kernel. One outside the agent's pid namespace has zero, and is turned away.
    pub pid: u32,
    since: Instant,
}

pub struct Delivery {
    pub caller: Caller,
    pub message: Vec<u8>,
    pub attachment: Option<OwnedFd>,
}

impl Caller {
    pub fn answer(self) {
        self.send(std::process::id());
    }

    fn send(self, word: u32) {
        let flags = MsgFlags::MSG_NOSIGNAL;
        let _ = socket::send(self.socket.as_raw_fd(), &word.to_ne_bytes(), flags);
    }

    fn read(&self) -> Result<(Vec<u8>, Option<OwnedFd>), Errno> {
        let mut message = vec![0; MAX_MESSAGE];
        let mut control = nix::cmsg_space!(RawFd);
        let mut buffers = [IoSliceMut::new(&mut message)];
        let (fd, flags) = (self.socket.as_raw_fd(), MsgFlags::MSG_CMSG_CLOEXEC);
        let received = socket::recvmsg::<()>(fd, &mut buffers, Some(&mut control), flags)?;
        let mut attachment = None;
        for control in received.cmsgs().into_iter().flatten() {
            if let ControlMessageOwned::ScmRights(descriptors) = control {
                for fd in descriptors {
                    // SAFETY: the kernel has just made this descriptor for this process.
                    attachment = Some(unsafe { OwnedFd::from_raw_fd(fd) });
                }
            }
        }
        let length = received.bytes;
        message.truncate(length);
        Ok((message, attachment))
    }
}

impl Inbox {
    pub fn new(listener: OwnedFd) -> Self {
        Self {
            listener,
            callers: Vec::new(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.callers.is_empty()
    }

    pub fn descriptors(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        let callers = self.callers.iter().map(|caller| caller.socket.as_fd());
        callers.chain([self.listener.as_fd()])
    }

    /// The messages that have arrived. Never blocks.
    pub fn receive(&mut self) -> Vec<Delivery> {
        self.accept();
        let mut deliveries = Vec::new();
        for caller in std::mem::take(&mut self.callers) {
            match caller.read() {
                Ok(_) if caller.pid == 0 => caller.send(UNSEEN),
                Ok((message, attachment)) if !message.is_empty() => deliveries.push(Delivery {
                    caller,
                    message,
                    attachment,
                }),
                Err(Errno::EAGAIN) if caller.since.elapsed() < IDLE_TIMEOUT => {
                    self.callers.push(caller)
                }
                _ => {}
            }
        }
        deliveries
    }

    fn accept(&mut self) {
        let flags = SockFlag::SOCK_CLOEXEC | SockFlag::SOCK_NONBLOCK;
        while let Ok(fd) = socket::accept4(self.listener.as_raw_fd(), flags) {
            // SAFETY: `accept4` has just made this descriptor.
            let socket = unsafe { OwnedFd::from_raw_fd(fd) };
            // An abstract socket has no permissions, so other users are turned away here.
            if let Ok(peer) = socket::getsockopt(&socket, sockopt::PeerCredentials)
                && peer.uid() == nix::unistd::geteuid().as_raw()
            {
                let (pid, since) = (peer.pid() as u32, Instant::now());
                self.callers.push(Caller { socket, pid, since });
            }
        }
    }
}
