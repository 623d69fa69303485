//! Times one large send of a queue pair now and then.
//!
//! The agent arms a queue pair at each look, so the rank reads the clock a few times a second
//! however fast it sends. A completion is seen only when it is polled for. So the last poll that
//! found nothing gives the least that a send took, and the poll that found it the most.

use core::sync::atomic::{AtomicU32, AtomicU64, Ordering::*};

use super::{PollQuestions, QpSlot, flag};

/// Bytes. Smaller sends measure latency, and fit into any path's MTU.
pub const LARGE: u64 = 2048;
const CELLS: usize = 256;

/// Written by whoever has just taken `ARMED` or `TIMING` out of the slot's flags.
#[repr(C)]
pub struct Probe {
    /// Nanoseconds of `CLOCK_MONOTONIC`.
    began: AtomicU64,
    /// The count of completed sends at which it is done.
    ordinal: AtomicU64,
    bytes: AtomicU64,
    at_least: AtomicU64,
    at_most: AtomicU64,
    depth: AtomicU32,
    is_read: AtomicU32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sample {
    pub bytes: u64,
    /// Signalled sends that were outstanding with it, itself included.
    pub depth: u32,
    /// The data came from the peer.
    pub is_read: bool,
    /// Nanoseconds.
    pub at_least: u64,
    pub at_most: u64,
}

/// A process's share of the timing.
#[repr(C)]
pub struct Stopwatch {
    running: AtomicU32,
    /// Completion queues, each with the time of its last empty poll.
    empty_polls: [[AtomicU64; 2]; CELLS],
}

fn take(slot: &QpSlot, flag: u32) -> bool {
    slot.flags.fetch_and(!flag, AcqRel) & flag != 0
}

impl Stopwatch {
    #[inline(always)]
    pub fn is_running(&self) -> bool {
        self.running.load(Relaxed) != 0
    }

    fn cell(&self, queue: u64) -> &[AtomicU64; 2] {
        &self.empty_polls[PollQuestions::cell_of(queue) % CELLS]
    }

    pub fn polled_in_vain(&self, queue: u64, now: u64) {
        let [owner, time] = self.cell(queue);
        owner.store(queue, Relaxed);
        time.store(now, Relaxed);
    }

    /// For a signalled send that has been counted and is about to be posted.
    pub fn start(&self, slot: &QpSlot, bytes: u64, is_read: bool, now: u64) {
        if !take(slot, flag::ARMED) {
            return;
        }
        let ([.., signalled], [completed, _], probe) =
            (slot.posted.read(), slot.completed.read(), &slot.probe);
        probe.began.store(now, Relaxed);
        probe.ordinal.store(signalled, Relaxed);
        probe.bytes.store(bytes, Relaxed);
        probe
            .depth
            .store(signalled.wrapping_sub(completed) as u32, Relaxed);
        probe.is_read.store(is_read.into(), Relaxed);
        self.running.fetch_add(1, Relaxed);
        slot.flags.fetch_or(flag::TIMING, Release);
    }

    /// For a send's completion that has been counted.
    pub fn stop_if_done(&self, slot: &QpSlot, now: impl FnOnce() -> u64) {
        let ([completed, _], probe) = (slot.completed.read(), &slot.probe);
        if completed < probe.ordinal.load(Relaxed) || !take(slot, flag::TIMING) {
            return;
        }
        self.running.fetch_sub(1, Relaxed);
        let (began, queue) = (probe.began.load(Relaxed), slot.queues[0].load(Relaxed));
        let [owner, time] = self.cell(queue).each_ref().map(|word| word.load(Relaxed));
        probe.at_least.store(
            if owner == queue {
                time.saturating_sub(began)
            } else {
                0
            },
            Relaxed,
        );
        probe.at_most.store(now().saturating_sub(began), Relaxed);
        slot.flags.fetch_or(flag::TIMED, Release);
    }

    /// Gives up on the send that is being timed, if any, and waits for the next.
    pub fn cancel(&self, slot: &QpSlot) {
        if take(slot, flag::TIMING) {
            self.running.fetch_sub(1, Relaxed);
            Probe::arm(slot);
        }
    }
}

impl Probe {
    pub fn arm(slot: &QpSlot) {
        slot.flags.fetch_or(flag::ARMED, Release);
    }

    /// When the send that is being timed was posted.
    pub fn running_since(slot: &QpSlot) -> Option<u64> {
        (slot.flags.load(Acquire) & flag::TIMING != 0).then(|| slot.probe.began.load(Relaxed))
    }

    /// Takes a finished sample, and arms the queue pair again.
    pub fn collect(slot: &QpSlot) -> Option<Sample> {
        // Only read unless there is one, since the rank keeps this cache line busy.
        if slot.flags.load(Relaxed) & flag::TIMED == 0 || !take(slot, flag::TIMED) {
            return None;
        }
        let probe = &slot.probe;
        let sample = Sample {
            bytes: probe.bytes.load(Relaxed),
            depth: probe.depth.load(Relaxed),
            is_read: probe.is_read.load(Relaxed) != 0,
            at_least: probe.at_least.load(Relaxed),
            at_most: probe.at_most.load(Relaxed),
        };
        Self::arm(slot);
        Some(sample)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Times the second of two sends, posted at 100, with empty polls at these times and its completion at 900.
    fn bounds(empty_polls: &[(u64, u64)]) -> (u64, u64) {
        // SAFETY: all zeroes is the empty state of both.
        let (watch, slot): (Stopwatch, QpSlot) = unsafe { core::mem::zeroed() };
        slot.queues[0].store(64, Relaxed);
        Probe::arm(&slot);
        slot.posted.add(1, [0, 2, 2]);
        watch.start(&slot, 4096, false, 100);
        empty_polls
            .iter()
            .for_each(|&(queue, time)| watch.polled_in_vain(queue, time));
        for (time, is_running) in [(500, true), (900, false)] {
            slot.completed.add(1, [1, 0]);
            watch.stop_if_done(&slot, || time);
            assert_eq!(watch.is_running(), is_running);
        }
        let sample = Probe::collect(&slot).unwrap();
        assert_eq!((sample.depth, Probe::collect(&slot)), (2, None));
        (sample.at_least, sample.at_most)
    }

    #[test]
    fn only_empty_polls_of_its_own_queue_prove_that_a_send_was_outstanding() {
        assert_eq!(bounds(&[(64, 200), (64, 850)]), (750, 800));
        assert_eq!(bounds(&[(64, 110), (128, 850)]), (10, 800));
        assert_eq!(bounds(&[(64, 50)]), (0, 800));
    }
}
