//! What `--nccl-events` shows of a process's operations on its GPU.

use serde::{Deserialize, Serialize};

use super::{ProcessId, Rank};
pub use crate::shared::kernels::EventTrust;

/// Totals since its first operation finished. The times are in milliseconds. All but `span` leave
/// out their few largest steps, so that a pause for a checkpoint or an evaluation does not count.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct KernelTimes {
    pub process: ProcessId,
    pub trust: EventTrust,
    pub finished: u64,
    /// Collective calls that gave no event, such as broadcasts and MPI's.
    pub untimed: u64,
    /// Until the last one finished.
    pub span: u64,
    pub in_collectives: u64,
    /// In sends and receives.
    pub in_transfers: u64,
    /// With no operation enqueued.
    pub unfed: u64,
}

/// How far a GPU has got with one communicator's operations.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct KernelState {
    /// A [`super::Communicator`]'s id. One without is listed only while it runs an operation.
    pub communicator: Option<String>,
    pub state: Kernel,
    /// The oldest that has not finished, unless hundreds have been enqueued since.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub operation: Option<Operation>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kernel {
    /// An operation has started on the GPU and not finished.
    Running,
    /// One is enqueued and has not started, and none is running.
    Queued,
    /// All have finished.
    Idle,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Operation {
    /// A function, and which of its calls on the communicator it is, from 1.
    Collective(String, u64),
    /// With the peer's rank in the communicator.
    Send(Rank),
    Receive(Rank),
}
