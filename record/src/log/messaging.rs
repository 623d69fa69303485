//! What a process sends through UCX or libfabric.
//!
//! A peer and a series of timed operations each have a [`QpId`], under which their counts and timings are logged
//! as those of queue pairs are.

use serde::{Deserialize, Serialize};

use super::{ProcessId, QpId, Time, WorkerAddress};
pub use crate::shared::messaging::Role;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum MessagingEvent {
    /// The process's own workers that have not been logged yet.
    Workers(Vec<WorkerAddress>),
    /// It has begun to send to these.
    Peers(Route, Vec<(QpId, WorkerAddress)>),
    Timed(QpId, Envelope),
    /// All that has outlasted `--stall` of polling. Repeated when it changes.
    Outstanding(Vec<Outstanding>),
    /// It sends to more peers than are logged.
    PeersLeftOut,
    /// It has sent datatypes whose size only the program knows.
    UnsizedSends,
}

/// How a peer is reached.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Route {
    /// `ucx` or `libfabric`.
    pub library: String,
    /// Each a transport or provider and its device, as in `dc_mlx5/mlx5_0:1`. Empty if the library does not say.
    pub lanes: Vec<String>,
    /// The RDMA ports among those devices.
    pub ports: Vec<(String, u8)>,
}

/// The fields by which a library matches a send with a receive.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Envelope {
    pub role: Role,
    pub to: WorkerAddress,
    /// The only sender that a receive accepts.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub from: Option<WorkerAddress>,
    pub tag: u64,
    /// The bits of a sender's tag that a receive does not compare.
    pub ignored: u64,
}

/// Operations with one envelope.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Outstanding {
    #[serde(flatten)]
    pub envelope: Envelope,
    pub since: Time,
    pub operations: u64,
    pub bytes: u64,
}

impl Envelope {
    /// Whether this, at the receiver, is all that `sent` needs to complete. It came from one of `senders`.
    pub fn takes(&self, sent: &Self, senders: &[WorkerAddress]) -> bool {
        self.to == sent.to
            && match (sent.role, self.role) {
                (Role::Send, Role::Receive) => {
                    (self.tag ^ sent.tag) & !self.ignored == 0
                        && self.from.is_none_or(|from| senders.contains(&from))
                }
                (Role::OneSided, Role::Worker) => true,
                _ => false,
            }
    }
}

impl MessagingEvent {
    pub fn of(self, process: ProcessId) -> super::NodeEvent {
        super::NodeEvent::Messaging(process, self)
    }
}
