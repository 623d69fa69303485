//! Finds the TCP connections that lead from one rank to another. All others are storage and the like.
//! One is between ranks if another rank has its mirror image, or listens at its far end.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use fabwrap_record::log::{InterfaceAddress, SocketState, Time};

use super::ranks::Owners;
use super::{Job, Node, RankId};
use crate::logs::SocketLog;

/// For clocks that differ, and for sockets that were seen one reading late.
const LIFETIME_SLACK: Duration = Duration::from_secs(5);

/// A socket and its owner.
#[derive(Clone, Copy)]
pub struct TcpEnd<'a> {
    pub rank: RankId,
    pub node: Node<'a>,
    pub socket: &'a SocketLog,
}

/// One direction of a connection, or an attempt at one.
#[derive(Clone, Copy)]
pub struct TcpConnection<'a> {
    pub from: TcpEnd<'a>,
    /// The socket at the far end or, if none was seen, the listener.
    pub to: TcpEnd<'a>,
}

#[derive(Default)]
pub struct Tcp<'a> {
    /// Every socket of a rank.
    pub ends: Vec<TcpEnd<'a>>,
    pub connections: Vec<TcpConnection<'a>>,
    /// Connects to a rank's listener that were never seen to succeed.
    pub attempts: Vec<TcpConnection<'a>>,
}

/// All that one rank has sent from one address to one address of a peer.
pub struct TcpPair<'a> {
    /// Of its connections, the one that was counted last.
    pub connection: TcpConnection<'a>,
    pub bytes: u64,
    pub segments: u64,
    pub retransmits: u64,
    /// On connections that are still open.
    pub unacknowledged: u64,
    pub was_blocked: bool,
}

impl<'a> Node<'a> {
    /// Equal for nodes that share their addresses, loopback included.
    pub fn stack(&self) -> &'a str {
        self.log.tcp.network.stack.as_deref().unwrap_or(self.host)
    }

    pub fn addresses(&self) -> std::slice::Iter<'a, InterfaceAddress> {
        self.log.tcp.network.addresses.iter()
    }

    /// The interface that has this address.
    pub fn interface(&self, address: IpAddr) -> Option<&'a str> {
        let has = |own: IpAddr| own == address || (own.is_loopback() && address.is_loopback());
        Some(&self.addresses().find(|it| has(it.address))?.interface)
    }

    fn owns(&self, address: IpAddr) -> bool {
        address.is_loopback() || self.interface(address).is_some()
    }
}

impl TcpEnd<'_> {
    pub fn local(&self) -> SocketAddr {
        self.socket.description.local
    }

    pub fn remote(&self) -> SocketAddr {
        self.socket.description.remote
    }

    pub fn since(&self) -> Time {
        self.node.time(self.socket.description.since)
    }

    /// When it was closed, or its process ended.
    pub fn gone(&self) -> Option<Time> {
        self.node
            .gone(self.socket.closed, self.socket.description.process)
    }

    /// The latest that is known of it.
    pub fn until(&self) -> Time {
        self.gone().unwrap_or(self.node.last_heard())
    }

    /// Whether a connection from here could have ended at `other`. An own address never leaves the host.
    fn may_reach(&self, other: &Self) -> bool {
        let outlived = |one: &Self, other: &Self| {
            one.gone()
                .is_some_and(|gone| gone + LIFETIME_SLACK < other.since())
        };
        (!self.node.owns(self.remote().ip()) || self.node.stack() == other.node.stack())
            && !outlived(self, other)
            && !outlived(other, self)
    }
}

impl<'a> TcpConnection<'a> {
    pub fn hosts(&self) -> [&'a str; 2] {
        [self.from.node.host, self.to.node.host]
    }

    pub fn leaves_host(&self) -> bool {
        self.from.node.host != self.to.node.host
    }

    /// Either end may have had the later reading.
    pub fn bytes(&self) -> u64 {
        let (near, far) = (self.from.socket.counts, self.to.socket.counts);
        near.sent.max(far.received)
    }

    /// As NCCL's are. Gloo, MPI and servers answer on the same connection.
    pub fn is_one_way(&self) -> bool {
        self.from.socket.counts.received == 0 && self.to.socket.counts.sent == 0
    }

    /// As in `n1 eth0` for each end, with the address where the interface is unknown.
    pub fn places(&self) -> [String; 2] {
        let ends = [
            (self.from, self.from.local()),
            (self.to, self.from.remote()),
        ];
        ends.map(|(end, address)| match end.node.interface(address.ip()) {
            Some(interface) => format!("{} {interface}", end.node.host),
            None => format!("{} {}", end.node.host, address.ip()),
        })
    }

    /// A connect to a rank's listener that was never seen to succeed.
    pub fn is_attempt(&self) -> bool {
        self.from.socket.description.state == SocketState::Connecting
            && self.to.socket.is_listener()
    }
}

impl TcpPair<'_> {
    /// Whether it is more than ranks exchange to find each other, which grows with their number.
    pub fn is_bulk(&self, job: &Job) -> bool {
        let ranks = job.members(job.step_of(self.connection.from.rank)).len() as u64;
        let socket = self.connection.from.socket;
        // Heartbeats add up too, but slowly.
        let seconds = socket.counted_at.since(socket.description.since).as_secs();
        let heartbeats = seconds.saturating_mul(4 << 10);
        self.bytes >= heartbeats.saturating_add((512 << 10) + ranks * (16 << 10))
            || self.segments >= 1000 + ranks * 64 + seconds * 50
    }
}

pub(super) fn join<'a>(owners: &[Owners<'a>]) -> Tcp<'a> {
    let mut tcp = Tcp::default();
    for &(node, ref ranks) in owners {
        for socket in node.log.tcp.sockets.values() {
            let owner = ranks.get(&socket.description.process);
            tcp.ends
                .extend(owner.map(|&rank| TcpEnd { rank, node, socket }));
        }
    }

    // A listener is filed under each address that it can be reached at.
    let mut directory = HashMap::<(SocketAddr, Option<SocketAddr>), Vec<TcpEnd>>::new();
    for &end in &tcp.ends {
        let remote = (!end.socket.is_listener()).then(|| end.remote());
        let mut addresses = vec![end.local().ip()];
        if end.local().ip().is_unspecified() {
            addresses.extend(end.node.addresses().map(|it| it.address));
        }
        for address in addresses {
            let local = SocketAddr::new(address, end.local().port());
            directory.entry((local, remote)).or_default().push(end);
        }
    }
    for &from in tcp.ends.iter().filter(|end| !end.socket.is_listener()) {
        let peer = [Some(from.local()), None].into_iter().find_map(|back| {
            let named = directory.get(&(from.remote(), back))?.iter();
            named
                .filter(|to| from.may_reach(to))
                .min_by_key(|to| to.since().0.abs_diff(from.since().0))
        });
        if let Some(&to) = peer.filter(|to| to.rank != from.rank) {
            tcp.connections.push(TcpConnection { from, to });
        }
    }
    tcp.attempts = tcp
        .connections
        .extract_if(.., |it| it.is_attempt())
        .collect();
    tcp
}

pub fn pairs<'a>(job: &Job<'a>) -> Vec<TcpPair<'a>> {
    let mut pairs = BTreeMap::new();
    for &connection in &job.tcp.connections {
        let TcpConnection { from, to } = connection;
        let key = (from.rank, to.rank, from.local().ip(), from.remote().ip());
        let pair = pairs.entry(key).or_insert(TcpPair {
            connection,
            bytes: 0,
            segments: 0,
            retransmits: 0,
            unacknowledged: 0,
            was_blocked: false,
        });
        let counts = from.socket.counts;
        pair.bytes = pair.bytes.saturating_add(connection.bytes());
        pair.segments = pair.segments.saturating_add(counts.segments);
        pair.retransmits = pair.retransmits.saturating_add(counts.retransmits);
        let blockage = from.socket.blockages.last();
        let waiting = match blockage {
            Some((blockage, None)) => blockage.bytes.max(counts.unacknowledged),
            _ if from.gone().is_none() => counts.unacknowledged,
            _ => 0,
        };
        pair.unacknowledged = pair.unacknowledged.saturating_add(waiting);
        pair.was_blocked |= blockage.is_some();
        if from.socket.counted_at > pair.connection.from.socket.counted_at {
            pair.connection = connection;
        }
    }
    pairs.into_values().collect()
}

/// Those that a report lists: all but the sockets over which two ranks set up their RDMA.
pub fn listed_pairs<'a>(job: &Job<'a>) -> Vec<TcpPair<'a>> {
    let mut pairs = pairs(job);
    let on_tcp = BTreeSet::from_iter(pairs.iter().map(|it| it.connection.from.rank));
    let connected = job.connections.iter();
    let with_rdma: BTreeSet<_> = connected
        .filter_map(|it| Some([it.from.rank, it.to?.rank]))
        .flat_map(|[one, other]| [[one, other], [other, one]])
        .filter(|[from, _]| on_tcp.contains(from))
        .collect();
    pairs.retain(|pair| {
        let TcpConnection { from, to } = pair.connection;
        pair.was_blocked || pair.is_bulk(job) || !with_rdma.contains(&[from.rank, to.rank])
    });
    pairs
}

/// The hosts, by step, whose ranks move data to or from other hosts by TCP.
pub fn bulk_hosts<'a>(job: &Job<'a>) -> BTreeSet<(usize, &'a str)> {
    let bulk = pairs(job).into_iter().filter(|it| it.is_bulk(job));
    bulk.map(|pair| pair.connection)
        .filter(TcpConnection::leaves_host)
        .flat_map(|it| [it.from, it.to].map(|end| (job[end.rank].step, end.node.host)))
        .collect()
}
