//! Asks the kernel about queue pairs over RDMA netlink, as `rdma res show qp` does. Needs no root.

use std::collections::HashMap;

use fabwrap_record::log::{Local, Psn, QpKind, QpNumber, QpState};
use netlink_packet_core::NLM_F_DUMP;
use nix::sys::socket::SockProtocol;

use crate::netlink::{self, Socket, attribute, attributes};

// From <rdma/rdma_netlink.h>.
const NLDEV: u16 = 5 << 10;
const GET_DEVICE: u16 = NLDEV + 1;
const GET_SYSTEM: u16 = NLDEV + 6;
const GET_QUEUE_PAIR: u16 = NLDEV + 10;
const DEVICE_INDEX: u16 = 1;
const DEVICE_NAME: u16 = 2;
const PORT_INDEX: u16 = 3;
const QUEUE_PAIRS: u16 = 19;
const LOCAL_NUMBER: u16 = 21;
const REMOTE_NUMBER: u16 = 22;
const RECEIVE_PSN: u16 = 23;
const SEND_PSN: u16 = 24;
const TYPE: u16 = 26;
const STATE: u16 = 27;
const CREATOR: u16 = 28;
const COPY_ON_FORK: u16 = 93;

/// A program's queue pair, as the kernel lists it.
pub struct Listed {
    pub port: Option<u8>,
    pub number: QpNumber,
    pub kind: QpKind,
    pub state: QpState,
    /// The thread that made it.
    pub creator: u32,
    pub send: Psn,
    /// Of a connection: the peer's number, and that of the next packet expected from it.
    pub peer: Option<(QpNumber, Psn)>,
}

impl Listed {
    fn parse(entry: &[u8]) -> Option<Self> {
        use QpState::*;
        let byte = |kind| attribute(entry, kind)?.first().copied();
        let peer = word(entry, REMOTE_NUMBER).zip(word(entry, RECEIVE_PSN));
        Some(Self {
            port: word(entry, PORT_INDEX).and_then(|it| it.try_into().ok()),
            number: QpNumber(word(entry, LOCAL_NUMBER)?),
            kind: match byte(TYPE)? {
                2 => QpKind::Rc,
                3 => QpKind::Uc,
                4 => QpKind::Ud,
                9 | 10 => QpKind::Xrc,
                _ => QpKind::Other,
            },
            state: *[Reset, Init, Rtr, Rts, Sqd, Sqe, Err].get(usize::from(byte(STATE)?))?,
            creator: word(entry, CREATOR)?,
            send: Psn(word(entry, SEND_PSN)?),
            peer: peer.map(|(number, expected)| (QpNumber(number), Psn(expected))),
        })
    }
}

#[derive(Default)]
pub struct Netlink {
    socket: Option<Socket>,
    /// `None` for a device that the kernel does not know.
    device_indexes: HashMap<String, Option<u32>>,
}

impl Netlink {
    /// The numbers of the next packet to be sent, and of the next one expected.
    pub fn sequence_numbers(&mut self, local: &Local, number: QpNumber) -> Option<(Psn, Psn)> {
        let (device, port) = (self.device_index(&local.device)?, local.port?.into());
        let request = [
            (DEVICE_INDEX, device),
            (PORT_INDEX, port),
            (LOCAL_NUMBER, number.0),
        ];
        let reply = self.ask(GET_QUEUE_PAIR, 0, &request)?.pop()?;
        let psn = |kind| word(&reply, kind).map(Psn);
        psn(SEND_PSN).zip(psn(RECEIVE_PSN))
    }

    /// Those made through DEVX are not listed. Each entry can cost a firmware command.
    pub fn queue_pairs(&mut self, device: &str) -> Option<Vec<Listed>> {
        let request = [(DEVICE_INDEX, self.device_index(device)?)];
        let replies = self.ask(GET_QUEUE_PAIR, NLM_F_DUMP, &request)?;
        let tables = replies.iter().filter_map(|it| attribute(it, QUEUE_PAIRS));
        let entries = tables.flat_map(attributes);
        Some(entries.filter_map(|it| Listed::parse(it.1)).collect())
    }

    /// Whether a `fork` leaves pinned pages with the parent. Kernels that do so say it.
    pub fn copies_on_fork(&mut self) -> Option<bool> {
        // Before Linux 5.2 the question itself is unknown, and has no reply.
        self.socket()?;
        let replies = self.ask(GET_SYSTEM, 0, &[]).unwrap_or_default();
        Some(
            replies
                .iter()
                .any(|it| attribute(it, COPY_ON_FORK) == Some(&[1])),
        )
    }

    fn device_index(&mut self, device: &str) -> Option<u32> {
        if let Some(&known) = self.device_indexes.get(device) {
            return known;
        }
        let replies = self.ask(GET_DEVICE, NLM_F_DUMP, &[]).unwrap_or_default();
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

    fn socket(&mut self) -> Option<&Socket> {
        if self.socket.is_none() {
            self.socket = Socket::open(SockProtocol::NetlinkRDMA).ok();
        }
        self.socket.as_ref()
    }

    fn ask(&mut self, kind: u16, flags: u16, attributes: &[(u16, u32)]) -> Option<Vec<Vec<u8>>> {
        let payload: Vec<_> = attributes
            .iter()
            .flat_map(|&(kind, value)| netlink::pack(kind, &value.to_ne_bytes()))
            .collect();
        self.socket()?.ask(kind, flags, &payload)
    }
}

fn word(bytes: &[u8], wanted: u16) -> Option<u32> {
    Some(u32::from_ne_bytes(
        *attribute(bytes, wanted)?.first_chunk()?,
    ))
}
