//! What a process is doing while it makes no progress.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{ProcessId, Rank, Time};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Quiet {
    pub process: ProcessId,
    /// Its last progress: a verbs request or completion, an MPI or NCCL call that got done, or TCP traffic.
    pub since: Time,
    pub doing: Doing,
    /// Since when it has been doing that.
    pub doing_since: Time,
    /// Where the kernel has its main thread wait.
    pub kernel_wait: Option<String>,
    pub calls: Option<Calls>,
    pub polls: Polls,
    /// With `--nccl-events`, for the communicators of which that is certain.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub kernels: Vec<super::KernelState>,
}

/// Whether it has polled a completion queue since its last progress. A call may also wait without polling, as for the launcher.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Polls {
    #[default]
    Unknown,
    No,
    Since(Time),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Doing {
    /// Stopped by a signal or a debugger.
    Stopped,
    /// In an uninterruptible wait, and its I/O does not advance.
    Blocked,
    /// Inside an MPI or NCCL call, or polling for completions or requests.
    Waiting,
    /// A thread that calls NCCL stays in one CUDA call.
    WaitingForGpu,
    /// Such a thread's CUDA calls return.
    UsingGpu,
    /// It or its children read or write files, pipes or local sockets.
    Io,
    /// It or its children use the CPU.
    Computing,
    /// Its main thread uses little CPU time, but wakes several times a second.
    Intermittent,
    #[default]
    #[serde(other)]
    Sleeping,
}

/// A process's MPI, NCCL and Gloo calls at one moment.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Calls {
    /// It has entered `MPI_Init` and not yet left `MPI_Finalize`.
    pub mpi_running: bool,
    /// Its rank in `MPI_COMM_WORLD`.
    pub world_rank: Option<Rank>,
    /// The calls that its threads are in, or keep repeating without success.
    pub current: Vec<Call>,
    /// The call that returned last.
    pub last: Option<Call>,
    pub communicators: Vec<Communicator>,
    /// The CUDA call that a thread is in, if its process uses NCCL.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub gpu: Option<Call>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Call {
    /// The C name, also for a Fortran caller.
    pub name: String,
    pub kind: CallKind,
    pub thread: u32,
    pub since: Time,
    /// A [`Communicator`]'s id.
    pub communicator: Option<String>,
    /// Whom it waits for, where known. For MPI these are ranks of `MPI_COMM_WORLD`, for NCCL
    /// ranks of the communicator.
    pub peers: Vec<Rank>,
    /// Any one of several ranks could end the wait, as with `MPI_ANY_SOURCE`.
    pub any_peer: bool,
    pub tag: Option<i32>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum CallKind {
    /// Counted in its communicator's `collectives`.
    Collective,
    Send,
    Receive,
    /// Starting or ending the library, which needs all ranks.
    SetUp,
    /// Any other call that can block, such as a wait for requests.
    #[default]
    #[serde(other)]
    Wait,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Communicator {
    /// The same on all its members and different for every other communicator of the job step.
    /// `MPI_COMM_WORLD` has that name; NCCL's start with `nccl-`, and Gloo's with `gloo-`.
    pub id: String,
    pub size: u32,
    /// This process's rank within it.
    pub rank: u32,
    /// Collectives entered, which every member must do in the same order.
    pub collectives: u64,
    pub last_collective: Option<String>,
}

impl Call {
    /// It may wait for a file system as well as for other ranks.
    pub fn is_on_file(&self) -> bool {
        self.name.starts_with("MPI_File_")
    }

    pub fn is_finalize(&self) -> bool {
        self.name == "MPI_Finalize"
    }

    pub fn is_start(&self) -> bool {
        self.kind == CallKind::SetUp && !self.is_finalize()
    }

    /// It runs on a thread of Gloo's own, for which the program waits or will wait.
    pub fn is_gloo(&self) -> bool {
        self.name.starts_with("gloo::")
    }
}

impl Communicator {
    pub fn is_nccl(&self) -> bool {
        self.id.starts_with("nccl-")
    }
}

/// A process's totals of calls.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct CallTotals {
    pub process: ProcessId,
    /// Collectives entered, on all communicators.
    pub collectives: u64,
    /// Only in logs without [`super::Times`]: samples a quarter of a second apart, and those in calls.
    #[serde(rename = "looks", default, skip_serializing_if = "is_zero")]
    pub samples: u64,
    #[serde(default, skip_serializing_if = "is_zero")]
    pub in_collective: u64,
    #[serde(default, skip_serializing_if = "is_zero")]
    pub in_other_call: u64,
    /// CUDA calls that have returned.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub gpu_calls: u64,
}

fn is_zero(count: &u64) -> bool {
    *count == 0
}
