//! What a process has asked of NCCL. Its calls only enqueue, so this is not what its GPU has done.

use serde::{Deserialize, Serialize};

use super::units::array_conversions;
use super::{Communicator, ProcessId};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Enqueued {
    pub process: ProcessId,
    /// The open ones, and then the latest that it has destroyed.
    pub communicators: Vec<Communicator>,
    /// How many of those are open.
    pub open: usize,
    /// It has called a collective with a root, such as a broadcast.
    pub has_rooted: bool,
    /// It has called `ncclSend` or `ncclRecv`.
    pub has_transfers: bool,
    /// Oldest first. Only if the process was quiet.
    pub recent: Vec<Collective>,
}

/// Stored as an array in this order.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(from = "Fields", into = "Fields")]
pub struct Collective {
    /// Index into [`Enqueued::communicators`].
    pub communicator: usize,
    /// From one, on that communicator.
    pub number: u64,
    pub name: String,
    pub elements: u64,
    /// An `ncclDataType_t`.
    pub data_type: u8,
    pub root: Option<u32>,
    /// These two are equal for collectives of one stream, and of one NCCL group.
    pub stream: usize,
    pub group: usize,
}

type Fields = (usize, u64, String, u64, u8, Option<u32>, usize, usize);

array_conversions!(Collective: Fields = (
    communicator, number, name, elements, data_type, root, stream, group,
));
