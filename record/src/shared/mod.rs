//! The memory that one rank shares with its agent.
//!
//! Every field is an atomic integer and all zeroes is the empty state. Any bit pattern is
//! therefore safe to read, and the agent need not trust the rank.

mod batch;
pub mod calls;
mod datagram;
mod direct;
mod events;
pub mod kernels;
pub mod messaging;
pub mod mpi;
mod queue_pair;
mod registrations;
mod tally;
mod timing;

use core::sync::atomic::{AtomicI32, AtomicU32, AtomicU64, Ordering::*};

pub use batch::{Batch, Share};
pub use datagram::{Flow, FlowKey};
pub use direct::{DirectCell, KIND_DC, Question, mark};
pub use events::{EventKey, Events};
pub use queue_pair::{Life, Path, PathCell, QpSlot, Source, SourceCell, flag};
pub use registrations::Registrations;
pub use tally::Tally;
pub use timing::{LARGE, Probe, Sample, Stopwatch};

pub const MAX_QUEUE_PAIRS: usize = 65_536;
pub const MAX_SOURCES: usize = 512;
const POLL_QUESTIONS: usize = 4096;

/// The start of the shared memory; queue-pair slots follow it.
#[repr(C, align(4096))]
pub struct Head {
    pub status: Status,
    pub polls: PollQuestions,
    /// The local ends that queue pairs and datagrams leave from.
    pub sources: Table<SourceCell, MAX_SOURCES>,
    /// Where datagrams are sent.
    pub destinations: Table<PathCell, 32_768>,
    pub flows: Table<Flow, 65_536>,
    pub calls: calls::CallBoard,
    pub trail: calls::CallSignatures,
    pub mpi: mpi::MpiBoard,
    pub kernels: kernels::KernelBoard,
    pub messaging: messaging::MessagingBoard,
}

/// The part of [`Head`] that has memory behind it from the start, together with `polls`.
#[repr(C)]
pub struct Status {
    /// Slots below this index have been handed out at some time.
    pub slots_used: AtomicU32,
    /// Set when something were not recorded, to limit the log's size.
    overflow: AtomicU32,
    /// Verbs devices opened so far.
    pub devices_opened: AtomicU32,
    /// Failures of the calls that belong to no queue pair, indexed by [`Call`].
    pub failures: [Failure; Call::ALL.len()],
    pub events: Events,
    pub registrations: Registrations,
    pub stopwatch: Stopwatch,
    /// Not zero while some slot may have an open [`Question`].
    pub has_questions: AtomicU32,
    /// As the process exits, aborts or crashes.
    pub last_errno: AtomicI32,
}

impl Status {
    pub fn note_overflow(&self) {
        self.overflow.store(1, Relaxed);
    }

    pub fn overflowed(&self) -> bool {
        self.overflow.load(Relaxed) != 0
    }
}

/// Verbs calls whose failure leaves no queue pair to note it on.
#[derive(Clone, Copy)]
pub enum Call {
    OpenDevice,
    CreateCq,
    CreateQp,
    CreateAh,
    RegisterMemory,
    CreateDevxQp,
    RegisterDevxMemory,
}

impl Call {
    pub const ALL: [(Call, &str); 7] = [
        (Call::OpenDevice, "ibv_open_device"),
        (Call::CreateCq, "ibv_create_cq"),
        (Call::CreateQp, "ibv_create_qp"),
        (Call::CreateAh, "ibv_create_ah"),
        (Call::RegisterMemory, "ibv_reg_mr"),
        (Call::CreateDevxQp, "mlx5dv_devx_obj_create"),
        (Call::RegisterDevxMemory, "mlx5dv_devx_umem_reg"),
    ];
}

/// How often a call failed, and its latest errno.
#[repr(C)]
pub struct Failure {
    pub count: AtomicU32,
    pub errno: AtomicU32,
}

impl Failure {
    pub fn note(&self, errno: i32) {
        // Some providers return the errno negated.
        self.errno.store(errno.unsigned_abs(), Relaxed);
        self.count.fetch_add(1, Release);
    }
}

/// Lets the agent learn whether a completion queue is polled, at the cost of one load per poll.
///
/// The agent writes the queue's address into the queue's cell. The next poll of that queue that
/// finds nothing turns it into an answer.
#[repr(C)]
pub struct PollQuestions([AtomicU64; POLL_QUESTIONS]);

impl PollQuestions {
    /// Queues whose cells are the same must be asked about in turns.
    #[inline(always)]
    pub fn cell_of(queue: u64) -> usize {
        (queue.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - POLL_QUESTIONS.ilog2())) as usize
    }

    pub fn ask(&self, queue: u64) {
        self.0[Self::cell_of(queue)].store(queue, Relaxed);
    }

    #[inline(always)]
    pub fn polled_in_vain(&self, queue: u64) {
        let cell = &self.0[Self::cell_of(queue)];
        if cell.load(Relaxed) == queue {
            cell.store(!queue, Relaxed);
        }
    }

    pub fn answered(&self, queue: u64) -> bool {
        self.0[Self::cell_of(queue)].load(Relaxed) == !queue
    }
}

/// An array that only grows. An entry counts once its own content says that it is complete.
#[repr(C)]
pub struct Table<T, const N: usize> {
    used: AtomicU32,
    /// Entries below this index have memory behind them.
    backed: AtomicU32,
    entries: [T; N],
}

impl<T, const N: usize> Table<T, N> {
    pub fn used(&self) -> &[T] {
        self.entries
            .get(..self.used.load(Acquire) as usize)
            .unwrap_or(&self.entries)
    }

    /// Makes sure of room for `count` more entries, with `back` putting memory behind them.
    pub fn reserve(&self, count: usize, back: impl FnOnce(&[T]) -> bool) {
        let backed = self.backed.load(Acquire) as usize;
        let wanted = (self.used().len() + count).min(N);
        if self.entries.get(backed..wanted).is_some_and(back) {
            self.backed.fetch_max(wanted as u32, Release);
        }
    }

    /// Hands out the next reserved entry.
    pub fn push(&self) -> Option<(u32, &T)> {
        let next = |used| (used < self.backed.load(Acquire)).then(|| used + 1);
        let index = self.used.fetch_update(AcqRel, Acquire, next).ok()?;
        Some((index, self.entries.get(index as usize)?))
    }

    /// The counters, which must have memory behind them before any other method is called.
    pub fn header(&self) -> &[AtomicU32; 1] {
        core::array::from_ref(&self.used)
    }
}

/// A view of one mapping.
#[derive(Clone, Copy)]
pub struct Segment<'a> {
    pub head: &'a Head,
    pub slots: &'a [QpSlot],
}

impl Segment<'_> {
    pub const fn size_for(queue_pairs: usize) -> usize {
        size_of::<Head>() + queue_pairs * size_of::<QpSlot>()
    }

    /// # Safety
    /// `start` must be page-aligned and valid for `size` bytes for as long as the view is used.
    pub unsafe fn view(start: *const u8, size: usize) -> Option<Self> {
        let slots =
            (size.checked_sub(size_of::<Head>())? / size_of::<QpSlot>()).min(MAX_QUEUE_PAIRS);
        // SAFETY: the sizes were checked, and both types consist of atomic integers alone.
        unsafe {
            Some(Self {
                head: &*start.cast(),
                slots: core::slice::from_raw_parts(start.add(size_of::<Head>()).cast(), slots),
            })
        }
    }
}
