//! Finds the exit status of a process that is not the agent's child and sent no goodbye.
//!
//! No one way works on all kernels, so three are tried, and the answer may be none.

use std::collections::HashMap;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::time::Duration;

use fabwrap_node::{netlink, processes};
use fabwrap_record::log::Status;
use netlink_packet_core::NLMSG_DONE;
use nix::sys::socket::{self, MsgFlags, NetlinkAddr};

pub struct ExitWatcher {
    /// The kernel's announcements of exits, open to ordinary users from Linux 6.6.
    events: Option<OwnedFd>,
    announced: HashMap<u32, Status>,
}

impl ExitWatcher {
    // From <linux/cn_proc.h>.
    const PROCESS_EVENTS: u32 = 1;
    const LISTEN: u32 = 1;
    const EXIT: u32 = 0x8000_0000;

    pub fn new() -> Self {
        Self {
            events: Self::subscribe(),
            announced: HashMap::new(),
        }
    }

    fn subscribe() -> Option<OwnedFd> {
        // nix has no name for NETLINK_CONNECTOR.
        // SAFETY: plain integers, and a result that is not negative is a new descriptor.
        let socket = unsafe {
            let kind = libc::SOCK_DGRAM | libc::SOCK_CLOEXEC | libc::SOCK_NONBLOCK;
            let fd = libc::socket(libc::AF_NETLINK, kind, libc::NETLINK_CONNECTOR);
            (fd >= 0).then(|| OwnedFd::from_raw_fd(fd))?
        };
        let group = NetlinkAddr::new(0, Self::PROCESS_EVENTS);
        socket::bind(socket.as_raw_fd(), &group).ok()?;
        // A `cn_msg` with 8 bytes of data: listen, and to exits only.
        let words = [Self::PROCESS_EVENTS, 1, 0, 0, 8, Self::LISTEN, Self::EXIT];
        let words = words.map(u32::to_ne_bytes);
        let request = netlink::message(NLMSG_DONE, 0, words.as_flattened());
        socket::send(socket.as_raw_fd(), &request, MsgFlags::empty()).ok()?;
        Some(socket)
    }

    /// Takes in the announcements so far, keeping those about watched processes.
    pub fn listen(&mut self, is_watched: impl Fn(u32) -> bool) {
        // A process that has said goodbye is never asked about, and its pid may be used again.
        self.announced.retain(|&pid, _| is_watched(pid));
        let Some(events) = &self.events else { return };
        let mut buffer = [0; 256];
        while let Ok(length) = socket::recv(events.as_raw_fd(), &mut buffer, MsgFlags::empty()) {
            for (_, payload) in netlink::messages(&buffer[..length]) {
                let words = payload.as_chunks().0.iter().copied();
                let words = Vec::from_iter(words.map(u32::from_ne_bytes));
                // After the `cn_msg`: the kind, CPU and time, then thread, process and status.
                if let [_, _, _, _, _, Self::EXIT, _, _, _, _, pid, status, ..] = words[..]
                    && is_watched(pid)
                {
                    // The last thread to end has the process's status.
                    self.announced.insert(pid, Status::from_wait(status as i32));
                }
            }
        }
    }

    /// For a process that has ended.
    pub fn status_of(
        &mut self,
        pid: u32,
        pidfd: Option<&OwnedFd>,
        is_watched: impl Fn(u32) -> bool,
    ) -> Option<Status> {
        let zombie = processes::stat(pid)
            .filter(processes::has_ended)
            .and_then(|stat| stat.exit_code);
        let known = zombie
            .or_else(|| pidfd.and_then(status_after_reaping))
            .map(Status::from_wait);
        if known.is_none() && self.events.is_some() {
            // The announcement follows the wake-up by a moment.
            std::thread::sleep(Duration::from_millis(2));
            self.listen(|other| other == pid || is_watched(other));
        }
        let announced = self.announced.remove(&pid);
        known.or(announced)
    }
}

/// `PIDFD_GET_INFO`, which knows the status from Linux 6.15.
fn status_after_reaping(pidfd: &OwnedFd) -> Option<i32> {
    const GET_INFO: libc::Ioctl = 0xc040_ff0b;
    const INFO_EXIT: u32 = 1 << 3;
    let mut info = [0u32; 16];
    info[0] = INFO_EXIT;
    // SAFETY: the request's number states the 64 bytes that `info` has.
    let result = unsafe { libc::ioctl(pidfd.as_raw_fd(), GET_INFO, info.as_mut_ptr()) };
    (result == 0 && info[0] & INFO_EXIT != 0).then_some(info[15] as i32)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_threads_status_does_not_outlast_its_process() {
        let mut watcher = ExitWatcher {
            events: None,
            announced: [(7, Status::Code(0)), (8, Status::Code(1))].into(),
        };
        watcher.listen(|pid| pid == 8);
        assert_eq!(watcher.announced, [(8, Status::Code(1))].into());
    }
}
