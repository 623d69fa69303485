//! What NCCL's profiler interface has told of a process's operations on its GPU.
//!
//! An operation is enqueued by the program's thread. NCCL's proxy thread then reports its start and
//! its end on each channel, with the GPU's own clock. A communicator's kernels run in order.

use core::sync::atomic::{AtomicU8, AtomicU16, AtomicU32, AtomicU64, Ordering::*};

pub const MAX_QUEUES: usize = 256;
/// NCCL's 64 channels, each of which can work on a receive beside something else.
const LANES: usize = 128;
const RECENT: usize = 256;

/// As NCCL names them to a profiler. Any other has the number after the last.
pub const FUNCTIONS: [&str; 7] = [
    "Send",
    "Recv",
    "AllReduce",
    "AllGather",
    "ReduceScatter",
    "Broadcast",
    "Reduce",
];
const RECEIVE: u8 = 1;

/// Whether NCCL's events can be used. It only ever changes to a later variant.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
#[cfg_attr(
    feature = "log",
    derive(serde::Serialize, serde::Deserialize),
    serde(rename_all = "snake_case")
)]
pub enum EventTrust {
    #[default]
    NotLoaded,
    OtherPlugin,
    /// NCCL has opened the plugin. If it stays so, NCCL knows neither of its interfaces.
    Offered,
    Trusted,
    NoRoom,
    SendToSelf,
    GroupedBroadcasts,
    Graphs,
    #[cfg_attr(feature = "log", serde(other))]
    Unknown,
}

/// The totals have memory behind them once NCCL has looked for a plugin.
#[repr(C)]
pub struct KernelBoard {
    pub totals: KernelTotals,
    pub queues: [Queue; MAX_QUEUES],
}

/// Of all communicators. Times are in nanoseconds.
#[repr(C)]
pub struct KernelTotals {
    trust: AtomicU8,
    /// Queues below this index have memory behind them.
    pub queues_used: AtomicU32,
    pub collectives_enqueued: AtomicU64,
    pub finished: AtomicU64,
    /// How long the GPU was in collectives, and in sends and receives.
    pub in_collectives: AtomicU64,
    pub in_transfers: AtomicU64,
    /// From the end of each operation until the next was enqueued, where that came later.
    pub unfed: AtomicU64,
    /// By the CPU's clock.
    last_finish: AtomicU64,
}

/// One communicator's operations, which are numbered from 1 in the order of enqueueing.
#[repr(C, align(64))]
pub struct Queue {
    /// The communicator's cell on the call board, plus one, or zero if it has none.
    pub communicator: AtomicU32,
    enqueued: AtomicU64,
    collectives: AtomicU64,
    /// For each function, the lowest number that NCCL has not yet given to one.
    next_numbers: [AtomicU64; FUNCTIONS.len() + 1],
    recent: [Recent; RECENT],

    /// The highest that has started on some channel, and finished on some.
    started: AtomicU64,
    finished: AtomicU64,
    /// [`EventHandle::unseen`] of that which started last.
    unseen_behind: AtomicU16,
    /// NCCL has reported an end without a start, so an operation may have come and gone unseen.
    has_lost_one: AtomicU8,
    /// By the GPU's clock.
    counted_until: AtomicU64,
    lanes: [Lane; LANES],
}

#[repr(C)]
struct Recent {
    /// The function, and above it the number.
    name: AtomicU64,
    enqueued_at: AtomicU64,
}

#[repr(C)]
struct Lane {
    /// Zero while it runs none.
    operation: AtomicU64,
    since: AtomicU64,
}

/// All that is needed of an operation later. It fits NCCL's handle, so there is nothing to free.
#[derive(Clone, Copy)]
pub struct EventHandle(pub u64);

impl EventHandle {
    fn new(operation: u64, function: u8, rest: u16) -> Self {
        Self(operation << 20 | u64::from(function) << 16 | u64::from(rest))
    }

    fn operation(self) -> u64 {
        self.0 >> 20
    }

    fn function(self) -> u8 {
        (self.0 >> 16) as u8 & 15
    }

    /// Before its start: how many of the collective calls up to it gave no event.
    fn unseen(self) -> u16 {
        self.0 as u16
    }

    /// After its start.
    fn queue_and_lane(self) -> [usize; 2] {
        [(self.0 >> 8) as u8, self.0 as u8].map(usize::from)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Name {
    /// Index into [`FUNCTIONS`].
    pub function: u8,
    /// NCCL's count of that function's earlier operations, or the peer of a send or receive.
    pub number: u64,
}

impl Name {
    pub fn is_transfer(self) -> bool {
        self.function <= RECEIVE
    }
}

/// A name is absent if the program has enqueued too much since.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OldestKernel {
    Running(Option<Name>),
    Queued(Option<Name>),
    Idle,
}

impl KernelTotals {
    pub fn trust(&self) -> EventTrust {
        use EventTrust::*;
        const ALL: [EventTrust; 8] = [
            NotLoaded,
            OtherPlugin,
            Offered,
            Trusted,
            NoRoom,
            SendToSelf,
            GroupedBroadcasts,
            Graphs,
        ];
        let number = usize::from(self.trust.load(Relaxed));
        ALL.get(number).copied().unwrap_or(Unknown)
    }

    pub fn raise(&self, trust: EventTrust) {
        self.trust.fetch_max(trust as u8, Relaxed);
    }
}

/// For a counter that one thread alone writes.
fn increment(counter: &AtomicU64) -> u64 {
    let count = counter.load(Relaxed).wrapping_add(1);
    counter.store(count, Release);
    count
}

impl KernelBoard {
    pub fn used(&self) -> &[Queue] {
        let used = self.totals.queues_used.load(Acquire) as usize;
        self.queues.get(..used).unwrap_or(&self.queues)
    }

    /// `calls` counts the collective calls made on the communicator. `now` is by the CPU's clock.
    #[inline]
    pub fn enqueue(&self, queue: &Queue, name: Name, calls: u64, now: u64) -> Option<EventHandle> {
        if !name.is_transfer() {
            increment(&queue.collectives);
            self.totals.collectives_enqueued.fetch_add(1, Relaxed);
            let next = queue.next_numbers.get(usize::from(name.function))?;
            // Only a graph's replay repeats a number, and interface 4 has no other sign of one.
            if name.number < next.load(Relaxed) {
                self.totals.raise(EventTrust::Graphs);
            }
            next.store(name.number.wrapping_add(1), Relaxed);
        }
        let operation = increment(&queue.enqueued);
        let recent = queue.recent.get(operation as usize % RECENT)?;
        (recent.name).store(name.number << 8 | u64::from(name.function), Relaxed);
        recent.enqueued_at.store(now, Relaxed);
        Some(EventHandle::new(
            operation,
            name.function,
            queue.unseen(calls),
        ))
    }

    /// Gives the handle for [`Self::finish`].
    #[inline]
    pub fn start(
        &self,
        index: u8,
        event_handle: EventHandle,
        channel: u8,
        gpu_time: u64,
    ) -> Option<EventHandle> {
        let (queue, operation) = (
            self.used().get(usize::from(index))?,
            event_handle.operation(),
        );
        let position = usize::from(channel) * 2 + usize::from(event_handle.function() == RECEIVE);
        let lane = queue.lanes.get(position)?;
        lane.since.store(gpu_time, Relaxed);
        lane.operation.store(operation, Relaxed);
        if operation > queue.started.load(Relaxed) {
            queue.started.store(operation, Relaxed);
            queue.unseen_behind.store(event_handle.unseen(), Relaxed);
            queue.has_lost_one.store(0, Relaxed);
            let last_finish = self.totals.last_finish.load(Relaxed);
            if let Some(recent) = queue.recent(operation).filter(|_| last_finish != 0) {
                let unfed = recent.enqueued_at.load(Relaxed).saturating_sub(last_finish);
                self.totals.unfed.fetch_add(unfed, Relaxed);
            }
        }
        let place = u16::from(index) << 8 | position as u16;
        Some(EventHandle::new(operation, event_handle.function(), place))
    }

    /// `now` reads the CPU's clock.
    #[inline]
    pub fn finish(
        &self,
        event_handle: EventHandle,
        gpu_time: u64,
        now: impl FnOnce() -> u64,
    ) -> Option<()> {
        let ([index, position], operation) =
            (event_handle.queue_and_lane(), event_handle.operation());
        let (queue, totals) = (self.used().get(index)?, &self.totals);
        let lane = queue.lanes.get(position)?;
        // When an end overtakes its start, NCCL reports it with the handle of an earlier event.
        if lane.operation.load(Relaxed) != operation {
            queue.has_lost_one.store(1, Relaxed);
            return None;
        }
        lane.operation.store(0, Relaxed);
        // Channels work side by side, and each moment counts once.
        let since = (lane.since.load(Relaxed)).max(queue.counted_until.load(Relaxed));
        if gpu_time > since {
            queue.counted_until.store(gpu_time, Relaxed);
            let total = match event_handle.function() {
                ..=RECEIVE => &totals.in_transfers,
                _ => &totals.in_collectives,
            };
            total.fetch_add(gpu_time - since, Relaxed);
        }
        if operation > queue.finished.load(Relaxed) {
            queue.finished.store(operation, Relaxed);
            totals.last_finish.store(now(), Relaxed);
            totals.finished.fetch_add(1, Relaxed);
        }
        Some(())
    }
}

impl Queue {
    /// An aborted communicator leaves operations open. Closing it does not count as progress.
    pub fn close(&self) {
        self.communicator.store(0, Relaxed);
        for lane in &self.lanes {
            lane.operation.store(0, Relaxed);
        }
    }

    /// For a new communicator.
    pub fn clear(&self) {
        let counters = [&self.enqueued, &self.collectives, &self.started];
        for cell in counters.into_iter().chain(&self.next_numbers) {
            cell.store(0, Relaxed);
        }
        self.finished.store(0, Relaxed);
        self.counted_until.store(0, Relaxed);
        self.unseen_behind.store(0, Relaxed);
        self.has_lost_one.store(0, Relaxed);
    }

    /// Changes whenever the GPU starts or finishes an operation.
    pub fn steps(&self) -> u64 {
        (self.started.load(Relaxed)).wrapping_add(self.finished.load(Relaxed))
    }

    /// Where the GPU stands, if that is certain. Only for a queue that does not move.
    pub fn oldest(&self, calls: u64) -> Option<OldestKernel> {
        let name = |operation| {
            let bits = self.recent(operation)?.name.load(Relaxed);
            Some(Name {
                function: bits as u8,
                number: bits >> 8,
            })
        };
        let lanes = self.lanes.iter().map(|lane| lane.operation.load(Relaxed));
        if let Some(oldest) = lanes.filter(|&operation| operation != 0).min() {
            return Some(OldestKernel::Running(name(oldest)));
        }
        // The GPU may be in a collective that gives no events, such as a broadcast.
        if self.unseen(calls) != self.unseen_behind.load(Relaxed) {
            return None;
        }
        let started = self.started.load(Relaxed);
        if started >= self.enqueued.load(Relaxed) {
            return Some(OldestKernel::Idle);
        }
        (self.has_lost_one.load(Relaxed) == 0).then(|| OldestKernel::Queued(name(started + 1)))
    }

    /// How many of that many collective calls gave no event.
    fn unseen(&self, calls: u64) -> u16 {
        calls.wrapping_sub(self.collectives.load(Relaxed)) as u16
    }

    fn recent(&self, operation: u64) -> Option<&Recent> {
        let later = self.enqueued.load(Acquire).wrapping_sub(operation);
        (self.recent.get(operation as usize % RECENT)).filter(|_| later < RECENT as u64)
    }
}

#[cfg(test)]
mod tests;
