//! Asks the kernel for its TCP sockets, as `ss -ti` does. Any user may.

use std::net::SocketAddr;
use std::time::Duration;

use fabwrap_node::{clock, netlink};
use fabwrap_record::log::{Blocked, SocketCounts, SocketState, Time};
use netlink_packet_core::{NLM_F_DUMP, Parseable};
use netlink_packet_sock_diag::constants::*;
use netlink_packet_sock_diag::inet::{InetResponseBuffer, InetResponseHeader, StateFlags};
use nix::errno::Errno;

/// Unlike its successor, the only request that the crate builds, this one covers IPv4 and IPv6 in
/// one walk of the kernel's table.
const TCPDIAG_GETSOCK: u16 = 18;
const HEADER: usize = size_of::<InetResponseBuffer>();

#[derive(Clone, Copy, Debug)]
pub struct Reading {
    /// Never reused.
    pub cookie: u64,
    /// Zero before it is accepted and after it is closed.
    pub inode: u32,
    pub user: u32,
    pub state: SocketState,
    pub local: SocketAddr,
    pub remote: SocketAddr,
    /// With `best_rate` and `queued` as of this one sample.
    pub counts: SocketCounts,
    /// What holds its data up at this moment, and how often it has retried.
    pub blocked: Option<(Blocked, u8)>,
    /// Bytes that have arrived and that the program has not read.
    pub unread: u32,
    /// When data last left or arrived, or later if the reading was held up.
    pub moved_at: Time,
}

pub fn read(socket: &netlink::Socket, mut each: impl FnMut(Reading)) -> Result<(), Errno> {
    let states =
        StateFlags::all() - StateFlags::SYN_RECV - StateFlags::TIME_WAIT - StateFlags::CLOSE;
    // A `struct inet_diag_req`.
    let mut request = [0; 60];
    request[3] = 1 << (INET_DIAG_INFO - 1);
    request[52..56].copy_from_slice(&states.bits().to_ne_bytes());
    socket.request(TCPDIAG_GETSOCK, NLM_F_DUMP, &request, |reply| {
        parse(reply).into_iter().for_each(&mut each)
    })
}

/// A `struct tcp_info`. Older kernels lack its later fields, and the crate reads only a whole one.
#[derive(Clone, Copy)]
struct TcpInfo<'a>(&'a [u8]);

impl TcpInfo<'_> {
    fn bytes<const N: usize>(self, offset: usize) -> Option<[u8; N]> {
        self.0.get(offset..)?.first_chunk().copied()
    }

    fn word(self, offset: usize) -> Option<u32> {
        self.bytes(offset).map(u32::from_ne_bytes)
    }

    fn long(self, offset: usize) -> Option<u64> {
        self.bytes(offset).map(u64::from_ne_bytes)
    }
}

fn parse(reply: &[u8]) -> Option<Reading> {
    let header = InetResponseHeader::parse(reply).ok()?;
    let info = TcpInfo(netlink::attribute(reply.get(HEADER..)?, INET_DIAG_INFO)?);
    let state = match header.state {
        // A listener's queues are its backlog and the most that it may be.
        TCP_LISTEN if header.recv_queue > header.send_queue => SocketState::Overflowing,
        TCP_LISTEN => SocketState::Listening,
        TCP_SYN_SENT => SocketState::Connecting,
        _ => SocketState::Open,
    };
    let (counts, blocked) = match state {
        SocketState::Open => traffic(info, header.state, header.send_queue)?,
        _ => Default::default(),
    };
    let id = header.socket_id;
    Some(Reading {
        cookie: u64::from_ne_bytes(id.cookie),
        inode: header.inode,
        user: header.uid,
        state,
        local: (id.source_address.to_canonical(), id.source_port).into(),
        remote: (id.destination_address.to_canonical(), id.destination_port).into(),
        counts,
        blocked,
        unread: header.recv_queue,
        moved_at: clock::now() - Duration::from_millis(info.word(44)?.min(info.word(52)?).into()),
    })
}

fn traffic(info: TcpInfo, state: u8, queue: u32) -> Option<(SocketCounts, Option<(Blocked, u8)>)> {
    let [timeouts, probes] = info.bytes(2)?;
    let (segment_size, in_flight) = (info.word(16)?, info.word(24)?);
    let (since_sent, since_answered) = (info.word(44)?, info.word(56)?);
    // The end of a stream takes the place of one byte.
    let own_end = u32::from(matches!(state, TCP_FIN_WAIT1 | TCP_LAST_ACK | TCP_CLOSING));
    let peers_end = u64::from(matches!(state, TCP_CLOSE_WAIT | TCP_LAST_ACK | TCP_CLOSING));
    let unacknowledged = u64::from(queue.saturating_sub(own_end));
    let acknowledged = info.long(120).unwrap_or(0);
    let unsent = u64::from(info.word(144).unwrap_or(0).saturating_sub(own_end));
    let sent = match info.long(200).zip(info.long(208)) {
        Some((transmitted, again)) => transmitted.saturating_sub(again).saturating_add(unsent),
        None => acknowledged.saturating_add(unacknowledged),
    };

    // A receiver that is short of memory drops what it had offered room for, but it answers.
    let has_room = info.word(228).map(|window| window > 0);
    let is_ignored = has_room == Some(true) || since_answered > since_sent.saturating_add(1000);
    let blocked = match () {
        _ if unacknowledged == 0 => None,
        _ if probes >= 3 => Some((Blocked::Unanswered, probes)),
        _ if timeouts >= 2 && is_ignored => Some((Blocked::Unanswered, timeouts)),
        _ if in_flight == 0 || has_room == Some(false) => Some((Blocked::Unread, 0)),
        _ => None,
    };
    // A receiver may delay its acknowledgement of two segments.
    let is_queued = in_flight > 0 && unacknowledged > 2 * u64::from(segment_size);
    let (busy, without_room) = info.long(168).zip(info.long(176)).unwrap_or_default();
    let counts = SocketCounts {
        sent,
        received: info.long(128).unwrap_or(0).saturating_sub(peers_end),
        unacknowledged,
        segments: info.word(156).unwrap_or(0).into(),
        retransmits: info.word(100)?.into(),
        busy: busy.saturating_sub(without_room),
        best_rate: info.long(160).unwrap_or(0),
        queued: if is_queued { 100 } else { 0 },
    };
    Some((counts, blocked))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// With 5,000 bytes in flight, last sent 100 ms ago.
    fn blocked(size: usize, timeouts: u8, window: u32, since_answered: u32) -> Option<Blocked> {
        let mut info = [0; 232];
        info[2] = timeouts;
        for (offset, value) in [(24, 4), (44, 100), (56, since_answered), (228, window)] {
            info[offset..offset + 4].copy_from_slice(&u32::to_ne_bytes(value));
        }
        let (_, blocked) = traffic(TcpInfo(&info[..size]), TCP_ESTABLISHED, 5000).unwrap();
        blocked.map(|(why, _)| why)
    }

    #[test]
    fn retransmits_that_are_answered_with_no_room_are_no_loss() {
        assert_eq!(blocked(232, 4, 65536, 6000), Some(Blocked::Unanswered));
        assert_eq!(blocked(232, 4, 0, 100), Some(Blocked::Unread));
        assert_eq!(blocked(232, 1, 65536, 300), None);
    }

    #[test]
    fn a_kernel_that_does_not_give_the_window_is_judged_by_its_answers() {
        assert_eq!(blocked(104, 4, 0, 6000), Some(Blocked::Unanswered));
        assert_eq!(blocked(104, 4, 0, 100), None);
    }

    #[test]
    fn fuzz_any_reply_is_read_or_skipped() {
        let reply = |family: i32, fill: u8| {
            let mut reply = vec![fill; HEADER];
            reply[..2].copy_from_slice(&[family as u8, TCP_ESTABLISHED]);
            [reply, netlink::pack(INET_DIAG_INFO, &[fill; 232])].concat()
        };
        let samples = [reply(libc::AF_INET, 1), reply(libc::AF_INET6, 0xff)];
        assert!(samples.iter().all(|sample| parse(sample).is_some()));
        fabwrap_testing::fuzz::bytes(&samples, |reply| {
            assert!(parse(reply).is_none() || reply.len() > HEADER)
        });
    }
}
