//! Asks the kernel about queue pairs over RDMA netlink, as `rdma res show qp` does. Needs no root.

use std::collections::HashMap;
use std::os::fd::{AsRawFd, OwnedFd};

use fabwrap_record::log::{Local, Psn, QpNumber};
use nix::sys::socket::{self, AddressFamily, MsgFlags, SockFlag, SockProtocol, SockType};

// From <rdma/rdma_netlink.h>.
const NLDEV: u16 = 5 << 10;
const GET_DEVICE: u16 = NLDEV + 1;
const GET_QUEUE_PAIR: u16 = NLDEV + 10;
const DEVICE_INDEX: u16 = 1;
const DEVICE_NAME: u16 = 2;
const PORT_INDEX: u16 = 3;
const LOCAL_NUMBER: u16 = 21;
const RECEIVE_PSN: u16 = 23;
const SEND_PSN: u16 = 24;

const HEADER: usize = 16;

#[derive(Default)]
pub struct Netlink {
    socket: Option<OwnedFd>,
    /// `None` for a device that the kernel does not know.
    device_indexes: HashMap<String, Option<u32>>,
}

impl Netlink {
    /// The numbers of the next packet to be sent, and of the next one expected.
    pub fn sequence_numbers(&mut self, local: &Local, number: QpNumber) -> Option<(Psn, Psn)> {
        let request = [
            (DEVICE_INDEX, self.device_index(&local.device)?),
            (PORT_INDEX, local.port?.into()),
            (LOCAL_NUMBER, number.0),
        ];
        let reply = self.ask(GET_QUEUE_PAIR, 0, &request)?.pop()?;
        Some((
            Psn(word(&reply, SEND_PSN)?),
            Psn(word(&reply, RECEIVE_PSN)?),
        ))
    }

    fn device_index(&mut self, device: &str) -> Option<u32> {
        if let Some(&known) = self.device_indexes.get(device) {
            return known;
        }
        let replies = self
            .ask(GET_DEVICE, libc::NLM_F_DUMP, &[])
            .unwrap_or_default();
        let named = |reply: &&Vec<u8>| {
            attribute(reply, DEVICE_NAME).and_then(|name| name.strip_suffix(b"\0"))
                == Some(device.as_bytes())
        };
        let index = replies
            .iter()
            .find(named)
            .and_then(|reply| word(reply, DEVICE_INDEX));
        self.device_indexes.insert(device.into(), index);
        index
    }

    /// The payloads of the replies. The kernel makes them during the calls, so nothing is waited for.
    fn ask(&mut self, kind: u16, flags: i32, attributes: &[(u16, u32)]) -> Option<Vec<Vec<u8>>> {
        if self.socket.is_none() {
            let flags = SockFlag::SOCK_CLOEXEC | SockFlag::SOCK_NONBLOCK;
            self.socket = socket::socket(
                AddressFamily::Netlink,
                SockType::Raw,
                flags,
                SockProtocol::NetlinkRDMA,
            )
            .ok();
        }
        let fd = self.socket.as_ref()?.as_raw_fd();
        let payload = attributes.iter().flat_map(|(kind, value)| {
            [
                &8u16.to_ne_bytes()[..],
                &kind.to_ne_bytes(),
                &value.to_ne_bytes(),
            ]
            .concat()
        });
        let request = message(
            kind,
            libc::NLM_F_REQUEST | flags,
            &payload.collect::<Vec<_>>(),
        );
        socket::send(fd, &request, MsgFlags::empty()).ok()?;

        let mut replies = Vec::new();
        let mut buffer = [0; 32 << 10];
        while let Ok(length) = socket::recv(fd, &mut buffer, MsgFlags::empty()) {
            let wanted = messages(&buffer[..length]).filter(|&(reply_kind, _)| reply_kind >= NLDEV);
            replies.extend(wanted.map(|(_, payload)| payload.to_vec()));
        }
        Some(replies)
    }
}

pub fn message(kind: u16, flags: i32, payload: &[u8]) -> Vec<u8> {
    let length = (HEADER + payload.len()) as u32;
    [
        &length.to_ne_bytes()[..],
        &kind.to_ne_bytes(),
        &(flags as u16).to_ne_bytes(),
        &[0; 8],
        payload,
    ]
    .concat()
}

/// The kind and payload of each message in a datagram.
pub fn messages(mut bytes: &[u8]) -> impl Iterator<Item = (u16, &[u8])> {
    std::iter::from_fn(move || {
        let length = u32::from_ne_bytes(*bytes.first_chunk()?) as usize;
        let (kind, payload) = (
            u16::from_ne_bytes(*bytes.get(4..)?.first_chunk()?),
            bytes.get(HEADER..length)?,
        );
        bytes = bytes.get(length.next_multiple_of(4)..).unwrap_or_default();
        Some((kind, payload))
    })
}

fn attribute(mut bytes: &[u8], wanted: u16) -> Option<&[u8]> {
    loop {
        let &[length0, length1, kind0, kind1] = bytes.first_chunk()?;
        let length = usize::from(u16::from_ne_bytes([length0, length1]));
        let value = bytes.get(4..length)?;
        if u16::from_ne_bytes([kind0, kind1]) == wanted {
            return Some(value);
        }
        bytes = bytes.get(length.next_multiple_of(4)..)?;
    }
}

fn word(bytes: &[u8], wanted: u16) -> Option<u32> {
    attribute(bytes, wanted)?
        .first_chunk()
        .copied()
        .map(u32::from_ne_bytes)
}
