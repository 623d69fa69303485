//! The framing that all netlink families share.

use std::os::fd::{AsRawFd, OwnedFd};

use netlink_packet_core::{
    DefaultNla, Emitable, NLA_HEADER_SIZE, NLM_F_DUMP, NLM_F_REQUEST, NLMSG_DONE, NLMSG_ERROR,
    NetlinkBuffer, NlasIterator,
};
use nix::errno::Errno;
use nix::sys::socket::{self, AddressFamily, MsgFlags, SockFlag, SockProtocol, SockType};

pub struct Socket(OwnedFd);

impl Socket {
    pub fn open(family: SockProtocol) -> Result<Self, Errno> {
        let flags = SockFlag::SOCK_CLOEXEC | SockFlag::SOCK_NONBLOCK;
        socket::socket(AddressFamily::Netlink, SockType::Raw, flags, family).map(Self)
    }

    /// Passes on each reply's payload. The kernel makes them during the calls, so nothing is waited for.
    pub fn request(
        &self,
        kind: u16,
        flags: u16,
        payload: &[u8],
        mut each: impl FnMut(&[u8]),
    ) -> Result<(), Errno> {
        let request = message(kind, NLM_F_REQUEST | flags, payload);
        socket::send(self.0.as_raw_fd(), &request, MsgFlags::empty())?;
        let mut buffer = [0; 32 << 10];
        loop {
            let length = match socket::recv(self.0.as_raw_fd(), &mut buffer, MsgFlags::empty()) {
                // Only a dump ends with `NLMSG_DONE`, and without that it is incomplete.
                Err(Errno::EAGAIN) if flags & NLM_F_DUMP == 0 => return Ok(()),
                received => received?,
            };
            for (kind, payload) in messages(&buffer[..length]) {
                if let NLMSG_DONE | NLMSG_ERROR = kind {
                    return match payload.first_chunk().copied().map(i32::from_ne_bytes) {
                        Some(code @ ..0) => Err(Errno::from_raw(code.wrapping_neg())),
                        _ => Ok(()),
                    };
                }
                each(payload);
            }
        }
    }

    /// The payloads of the replies, or `None` if they were refused or cut off.
    pub fn ask(&self, kind: u16, flags: u16, payload: &[u8]) -> Option<Vec<Vec<u8>>> {
        let mut replies = Vec::new();
        let outcome = self.request(kind, flags, payload, |it| replies.push(it.to_vec()));
        outcome.is_ok().then_some(replies)
    }
}

pub fn message(kind: u16, flags: u16, payload: &[u8]) -> Vec<u8> {
    let mut message = NetlinkBuffer::new([&[0; size_of::<libc::nlmsghdr>()], payload].concat());
    message.set_length(message.buffer.len() as u32);
    message.set_message_type(kind);
    message.set_flags(flags);
    message.buffer
}

/// The kind and payload of each message in a datagram.
pub fn messages(mut bytes: &[u8]) -> impl Iterator<Item = (u16, &[u8])> {
    std::iter::from_fn(move || {
        // The crate would format an error message at the end of each datagram.
        let message = NetlinkBuffer::new_checked(Some(bytes).filter(|it| !it.is_empty())?).ok()?;
        let length = (message.length() as usize).next_multiple_of(4);
        bytes = bytes.get(length..).unwrap_or_default();
        Some((message.message_type(), message.payload()))
    })
}

/// One attribute.
pub fn pack(kind: u16, value: &[u8]) -> Vec<u8> {
    let attribute = DefaultNla::new(kind, value.into());
    let mut bytes = vec![0; attribute.buffer_len()];
    attribute.emit(&mut bytes);
    bytes
}

pub fn attributes(bytes: &[u8]) -> impl Iterator<Item = (u16, &[u8])> {
    let all = NlasIterator::new(bytes).map_while(Result::ok);
    all.map(|it| {
        (
            it.kind(),
            &it.into_inner()[NLA_HEADER_SIZE..it.length().into()],
        )
    })
}

pub fn attribute(bytes: &[u8], wanted: u16) -> Option<&[u8]> {
    attributes(bytes).find_map(|(kind, value)| (kind == wanted).then_some(value))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn netlink_framing_stays_within_its_input() {
        let payload = [pack(1, b"rxe0\0"), pack(2, &[7; 4])].concat();
        let datagram = message(20, 0, &payload).repeat(3);
        fabwrap_testing::fuzz::bytes(&[datagram, payload], |bytes| {
            let framed = |header: usize| move |(_, value): (u16, &[u8])| header + value.len();
            assert!(messages(bytes).map(framed(16)).sum::<usize>() <= bytes.len());
            assert!(attributes(bytes).map(framed(4)).sum::<usize>() <= bytes.len());
        });
    }

    /// The outcome and the number of replies, if the kernel's side has sent these messages.
    fn answered(flags: u16, messages: &[(u16, i32)]) -> (Result<(), Errno>, usize) {
        let (ours, kernel) = std::os::unix::net::UnixDatagram::pair().unwrap();
        ours.set_nonblocking(true).unwrap();
        for (kind, word) in messages {
            kernel
                .send(&message(*kind, 0, &word.to_ne_bytes()))
                .unwrap();
        }
        let mut replies = 0;
        let outcome = Socket(ours.into()).request(20, flags, &[], |_| replies += 1);
        (outcome, replies)
    }

    #[test]
    fn a_table_is_whole_only_with_its_end() {
        let (entry, end) = ((20, 7), (NLMSG_DONE, 0));
        assert_eq!(answered(0, &[entry]), (Ok(()), 1));
        assert_eq!(answered(NLM_F_DUMP, &[entry, entry, end]), (Ok(()), 2));
        assert_eq!(answered(NLM_F_DUMP, &[entry]), (Err(Errno::EAGAIN), 1));
        let refusal = (NLMSG_ERROR, -libc::ENOENT);
        assert_eq!(answered(NLM_F_DUMP, &[refusal]), (Err(Errno::ENOENT), 0));
    }
}
