//! The MPI, NCCL and Gloo calls of a process.

use core::sync::atomic::{AtomicI32, AtomicU8, AtomicU16, AtomicU32, AtomicU64, Ordering::Acquire};

pub const MAX_THREADS: usize = 512;
pub const MAX_COMMUNICATORS: usize = 1024;
pub const MAX_PEERS: usize = 12;
pub const MAX_FUNCTIONS: usize = 224;
pub const NAME_BYTES: usize = 32;
/// How many NCCL collectives are kept. CUDA queues about a thousand launches, so a CPU is seldom more
/// collectives than this ahead of its GPU.
pub const RECENT: usize = 128;
/// How many call signatures are kept.
pub const TRAIL: usize = 1024;

/// The id of `MPI_COMM_WORLD`. Others are hashes.
pub const WORLD: u64 = 1;
/// Set in the ids of NCCL's communicators, and in no others.
pub const NCCL: u64 = 1 << 63;
/// The same for Gloo's contexts.
pub const GLOO: u64 = 1 << 62;

#[repr(C)]
pub struct CallBoard {
    /// Set once `names` is filled.
    pub open: AtomicU32,
    /// Set when a thread or a communicator found no room.
    pub overflow: AtomicU32,
    pub mpi_running: AtomicU32,
    /// Entries below these indexes have memory behind them, and have been handed out.
    pub threads_used: AtomicU32,
    pub communicators_used: AtomicU32,
    /// Calls of `ncclCommAbort`.
    pub aborts: AtomicU32,
    /// Collectives of Gloo that have ended in an exception.
    pub failures: AtomicU32,
    /// Set by the first NCCL collective with a root, and the first send or receive.
    pub has_rooted: AtomicU32,
    pub has_transfers: AtomicU32,
    /// Who has aborted the job, or zero.
    pub aborted_by: AtomicU32,
    pub abort_code: AtomicI32,
    /// Where a handler for SIGSEGV has run; or that one is installed and has not; or zero.
    pub handler_stack: AtomicU32,
    /// MPI's communicators, files and windows that were made, less those that were freed.
    pub open_in_mpi: AtomicI32,
    /// A packed [`FailedCall`].
    pub failed: AtomicU64,
    /// NCCL collectives so far. Each takes the next cell of `recent`, which has memory behind it by then.
    pub enqueued: AtomicU64,
    /// By function number, padded with zeroes. So only the shim needs a list of functions.
    pub names: [[AtomicU8; NAME_BYTES]; MAX_FUNCTIONS],
    pub threads: [ThreadCalls; MAX_THREADS],
    pub communicators: [CommunicatorCell; MAX_COMMUNICATORS],
    pub recent: [CollectiveCell; RECENT],
}

impl CallBoard {
    pub const PROGRAM: u32 = 1;
    pub const LIBRARY: u32 = 2;
    pub const OWN_STACK: u32 = 1;
    pub const ALTERNATE_STACK: u32 = 2;
    pub const NOT_RUN: u32 = 3;

    /// By whom, and with which code.
    pub fn abort(&self) -> Option<(u32, i32)> {
        let by = self.aborted_by.load(Acquire);
        (by != 0).then(|| (by, self.abort_code.load(Acquire)))
    }
}

/// The latest calls of all threads, by which the agent finds the program's steps.
///
/// A send is noted when it returns and any other call when it begins, so that no message waits for that.
/// Calls whose number depends on timing, such as polls, are left out. Threads that race can lose one.
#[repr(C, align(64))]
pub struct CallSignatures {
    pub count: AtomicU64,
    /// What sends and collectives were given.
    pub elements: AtomicU64,
    /// A ring. Equal for calls of one function from one place, with the same peer or size.
    pub signatures: [AtomicU16; TRAIL],
}

impl CallSignatures {
    /// Set in the signatures of calls that wait for other ranks.
    pub const WAITS: u16 = 1;
}

/// The latest call that returned an error.
#[derive(Clone, Copy)]
pub struct FailedCall {
    pub function: u8,
    /// Never zero.
    pub code: i32,
    /// The low bits of its thread's `done`.
    pub after: u16,
}

impl FailedCall {
    #[inline(always)]
    pub fn pack(self) -> u64 {
        u64::from(self.code as u32) | u64::from(self.after) << 32 | u64::from(self.function) << 48
    }

    pub fn unpack(bits: u64) -> Option<Self> {
        (bits != 0).then_some(Self {
            function: (bits >> 48) as u8,
            code: bits as i32,
            after: (bits >> 32) as u16,
        })
    }
}

/// Written by one thread alone, with plain stores.
///
/// A reader may get parts of two calls, which does no harm. Either the thread makes progress, and its
/// calls are of no interest, or it polls for several things in turn, and does wait for all of them.
#[repr(C, align(64))]
pub struct ThreadCalls {
    /// [`Self::OUTSIDE`], [`Self::POLLED_IN_VAIN`], or the stack address of the call it is in.
    pub state: AtomicU64,
    /// Calls that have returned, other than polls that found nothing.
    pub done: AtomicU64,
    pub polls_in_vain: AtomicU64,
    /// The one word that the agent writes: the moment, in nanoseconds of `CLOCK_MONOTONIC`, for which it wants an
    /// `answer`. MPI's first entry or return after that gives it, and sets this to zero.
    pub asked: AtomicU64,
    /// Calls that completed within another, made by a profiling tool, a callback or the library.
    /// Also launches of CUDA graphs.
    pub done_within: AtomicU64,
    pub collectives: AtomicU64,
    pub tid: AtomicU32,
    /// How many NCCL groups the thread has open.
    pub groups: AtomicU32,
    calls: [CallCell; 2],
    /// One more than the number of the CUDA function that it is in, or zero.
    pub gpu_call: AtomicU32,
    pub gpu_calls_done: AtomicU64,
    /// `done` at its latest NCCL call outside a group.
    pub group_began: AtomicU64,
    /// A packed [`Answer`], or zero.
    pub answer: AtomicU64,
}

impl ThreadCalls {
    pub const OUTSIDE: u64 = 0;
    pub const POLLED_IN_VAIN: u64 = 1;

    /// The call that follows `done` others. The cells take turns, which keeps the one before it.
    #[inline(always)]
    pub fn call(&self, done: u64) -> &CallCell {
        &self.calls[done as usize & 1]
    }
}

/// Where a thread is.
#[derive(Clone, Copy)]
pub struct Answer {
    /// As in [`ThreadCalls`], but at most two.
    pub state: u8,
    /// A packed [`Summary`].
    pub call: u64,
}

impl Answer {
    #[inline(always)]
    pub fn of(thread: &ThreadCalls) -> Self {
        let (done, state) = (thread.done.load(Acquire), thread.state.load(Acquire));
        Self {
            state: state.min(ThreadCalls::POLLED_IN_VAIN + 1) as u8,
            call: thread.call(done).summary.load(Acquire),
        }
    }

    #[inline(always)]
    pub fn pack(self) -> u64 {
        self.call | (u64::from(self.state) + 1) << 56
    }

    pub fn unpack(call: u64) -> Option<Self> {
        let state = ((call >> 56) as u8).checked_sub(1)?;
        Some(Self { state, call })
    }
}

#[repr(C)]
pub struct CallCell {
    /// A packed [`Summary`].
    pub summary: AtomicU64,
    /// Negative if there is none.
    pub tag: AtomicI32,
    pub peers: [AtomicU32; MAX_PEERS],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Collective,
    Send,
    Receive,
    SetUp,
    Wait,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Summary {
    pub function: u8,
    pub kind: Kind,
    /// Index into the board's communicators.
    pub communicator: Option<u16>,
    pub peer_count: u8,
    pub any_peer: bool,
}

impl Summary {
    #[inline(always)]
    pub fn pack(self) -> u64 {
        let communicator = self.communicator.map_or(0, |index| index.wrapping_add(1));
        u64::from(self.function)
            | (self.kind as u64) << 8
            | u64::from(communicator) << 16
            | u64::from(self.peer_count) << 32
            | u64::from(self.any_peer) << 40
    }

    pub fn unpack(bits: u64) -> Self {
        let kinds = [Kind::Collective, Kind::Send, Kind::Receive, Kind::SetUp];
        let kind = kinds
            .into_iter()
            .find(|&kind| kind as u8 == (bits >> 8) as u8);
        Self {
            function: bits as u8,
            kind: kind.unwrap_or(Kind::Wait),
            communicator: ((bits >> 16) as u16).checked_sub(1),
            peer_count: (bits >> 32) as u8,
            any_peer: bits >> 40 & 1 != 0,
        }
    }
}

#[repr(C)]
pub struct CommunicatorCell {
    /// Written last; zero while the cell is free.
    pub id: AtomicU64,
    pub collectives: AtomicU64,
    pub size: AtomicU32,
    pub rank: AtomicU32,
    /// Of a window: how many locks the process holds, and whether the latest that it asked for was exclusive.
    pub locks: AtomicI32,
    pub is_exclusive: AtomicU8,
    /// A function number, once `collectives` is above zero.
    pub last_collective: AtomicU8,
}

/// The arguments of an NCCL collective on which all members must agree, and its place in the order.
#[repr(C)]
pub struct CollectiveCell {
    /// An id. Written last.
    pub communicator: AtomicU64,
    /// From one, on that communicator.
    pub number: AtomicU64,
    pub elements: AtomicU64,
    pub stream: AtomicU64,
    /// Equal for those of one NCCL group.
    pub group: AtomicU64,
    /// Negative if there is none.
    pub root: AtomicI32,
    pub function: AtomicU8,
    pub data_type: AtomicU8,
}
