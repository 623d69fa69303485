//! The ranks' TCP sockets, as the kernel's socket diagnostics give them.

use std::net::{IpAddr, SocketAddr};

use serde::{Deserialize, Serialize};

use super::units::array_conversions;
use super::{ProcessId, SocketId, Time};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TcpEvent {
    /// Before the first socket, and again if one has an address that is new.
    Network(Network),
    /// Repeated when its state changes.
    Socket(Socket),
    /// Totals so far, of the sockets that have changed.
    Counts(Vec<(SocketId, SocketCounts)>),
    /// None of its data has been acknowledged for `--stall`.
    Blocked(Blockage),
    Unblocked(SocketId),
    /// These are gone, and were last seen at these times.
    Closed(Vec<(SocketId, Time)>),
    /// Once for each MPI or NCCL process that uses TCP for more than its start-up.
    Access(RdmaAccess),
    /// The sockets of a quiet NCCL process on which data has only ever gone one way, as on NCCL's
    /// channels. Repeated when one has moved.
    Channels(ProcessId, Vec<Channel>),
}

/// Stored as an array in this order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(
    from = "(SocketId, u64, u64, Time)",
    into = "(SocketId, u64, u64, Time)"
)]
pub struct Channel {
    pub socket: SocketId,
    /// Zero at the sending end.
    pub received: u64,
    /// Bytes of those that the program has not read.
    pub unread: u64,
    /// When data last left or arrived, to the kernel's tick.
    pub moved_at: Time,
}

array_conversions!(Channel: (SocketId, u64, u64, Time) = (socket, received, unread, moved_at));

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Network {
    /// Equal for agents that share a kernel and a network namespace, and so their loopback.
    pub stack: Option<String>,
    /// Of interfaces that are up, without IPv6's link-local ones.
    pub addresses: Vec<InterfaceAddress>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct InterfaceAddress {
    pub interface: String,
    pub address: IpAddr,
    /// The leading bits that make its subnet.
    pub prefix: u8,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Socket {
    pub id: SocketId,
    /// Its owner, or the script whose descendant owns it.
    pub process: ProcessId,
    pub state: SocketState,
    /// When it was first seen.
    pub since: Time,
    pub local: SocketAddr,
    /// All zeroes for a listener.
    pub remote: SocketAddr,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SocketState {
    Listening,
    /// A listener whose backlog is full, so that the kernel drops further connects.
    Overflowing,
    Connecting,
    Open,
}

/// Stored as an array in this order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(from = "[u64; 8]", into = "[u64; 8]")]
pub struct SocketCounts {
    /// Bytes that the program has written.
    pub sent: u64,
    pub received: u64,
    /// Bytes of `sent` that the peer has yet to acknowledge.
    pub unacknowledged: u64,
    /// Sent with data.
    pub segments: u64,
    pub retransmits: u64,
    /// Microseconds with data on its way, less those in which the receiver had no room.
    pub busy: u64,
    /// Since its last counts: the kernel's best estimate of the path's bytes a second.
    pub best_rate: u64,
    /// Since its last counts: the percentage of samples that found data queued for the path.
    pub queued: u64,
}

array_conversions!(SocketCounts: [u64; 8] = [
    sent, received, unacknowledged, segments, retransmits, busy, best_rate, queued,
]);

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Blockage {
    pub socket: SocketId,
    pub why: Blocked,
    pub since: Time,
    /// Waiting to be acknowledged.
    pub bytes: u64,
    /// Retransmits or probes in a row that got no answer.
    pub attempts: u8,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Blocked {
    Unanswered,
    /// The peer's kernel answers that it has no room, because its program does not read.
    Unread,
}

/// What a process would need to use RDMA.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct RdmaAccess {
    pub process: ProcessId,
    /// Absent if sysfs cannot be read.
    pub devices: Option<Vec<RdmaDevice>>,
    /// The file names of the communication libraries that it has mapped by now.
    pub libraries: Vec<String>,
    /// The verbs providers among its mappings, as in `mlx5`.
    pub providers: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RdmaDevice {
    pub name: String,
    /// The kernel's, as in `mlx5_core`.
    pub driver: Option<String>,
    /// At least one of its ports is active.
    pub is_active: bool,
    pub node: DeviceNode,
}

/// A device's file in /dev/infiniband, with its path if it cannot be used.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum DeviceNode {
    Usable,
    Absent(String),
    Denied(String),
    /// The kernel offers none, as without the module `ib_uverbs`.
    NotOffered,
}
