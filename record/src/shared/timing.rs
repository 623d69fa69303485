//! Times one large send of a queue pair now and then.
//!
//! The agent arms a queue pair at each sample, so the rank reads the clock a few times a second
//! however fast it sends. A completion is seen only when it is polled for. So the last poll that
//! found nothing gives the least that a send took, and the poll that found it the most.
//!
//! A send also waits for those ahead of it, which may be unsignalled: UCX signals one in 64. So the
//! few posts that followed pauses are kept. Each bounds the time per byte by the time and the bytes from it to the completion,
//! and the one that found the queue empty gives the tightest bound.

use core::sync::atomic::{AtomicU32, AtomicU64, Ordering::*};

use super::{PollQuestions, QpSlot, flag};

/// Bytes. Smaller sends measure latency, and fit into any path's MTU.
pub const LARGE: u64 = 2048;
const CELLS: usize = 256;
const POSTS: usize = 5;

/// Times are nanoseconds of `CLOCK_MONOTONIC`.
#[repr(C)]
pub struct Probe {
    /// Times, each with the bytes posted before it and the pause before it. The first is the start of the
    /// latest burst. They stand still unless `ARMED`.
    posts: [[AtomicU64; 3]; POSTS],
    /// Its time, and the pause before it.
    last_post: [AtomicU64; 2],
    /// The rest is written by whoever has just taken `ARMED` or `TIMING` out of the slot's flags.
    is_read: AtomicU32,
    began: AtomicU64,
    bytes: AtomicU64,
    /// Bytes posted up to its end.
    total: AtomicU64,
    /// The count of completed sends at which it is done, and how many were outstanding with it.
    ordinal: AtomicU64,
    depth: AtomicU64,
    /// When it was last found outstanding, and when it was found done.
    ends: [AtomicU64; 2],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sample {
    /// Of the burst that ended with the send. The fewer, the more of its time is latency.
    pub bytes: u64,
    /// The data came from the peer.
    pub is_read: bool,
    /// The least and the most picoseconds that a byte took.
    pub per_byte: [u64; 2],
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

    /// For a large post on an armed queue pair, which has been counted and is about to be made.
    pub fn note_post(&self, slot: &QpSlot, bytes: u64, signalled: u64, is_read: bool, now: u64) {
        let ([total, _, ordinal], [completed, _], probe) =
            (slot.posted.read(), slot.completed.read(), &slot.probe);
        let [last_time, last_pause] = probe.last_post.each_ref().map(|it| it.load(Relaxed));
        let pause = now.saturating_sub(last_time).max(1);
        let keep = |cells: &[AtomicU64; 3]| {
            let values = [now, total.wrapping_sub(bytes), pause];
            (cells.iter().zip(values)).for_each(|(cell, value)| cell.store(value, Relaxed));
        };
        let [latest, longest @ ..] = &probe.posts;
        if pause / 4 > last_pause {
            keep(latest);
        }
        let shortest = longest.iter().min_by_key(|it| it[2].load(Relaxed));
        if let Some(cells) = shortest.filter(|it| it[2].load(Relaxed) < pause) {
            keep(cells);
        }
        probe.last_post[0].store(now, Relaxed);
        probe.last_post[1].store(pause, Relaxed);
        let Some(bytes) = bytes
            .checked_div(signalled)
            .filter(|_| take(slot, flag::ARMED))
        else {
            return;
        };

        let values = [
            (&probe.began, now),
            (&probe.bytes, bytes),
            (&probe.total, total),
            (&probe.ordinal, ordinal),
            (&probe.depth, ordinal.wrapping_sub(completed)),
        ];
        values
            .into_iter()
            .for_each(|(cell, value)| cell.store(value, Relaxed));
        probe.is_read.store(is_read.into(), Relaxed);
        self.running.fetch_add(1, Relaxed);
        slot.flags.fetch_or(flag::TIMING, Release);
    }

    /// For a send's completion that has been counted.
    pub fn stop_if_done(&self, slot: &QpSlot, now: impl FnOnce() -> u64) {
        let ([completed, _], probe) = (slot.completed.read(), &slot.probe);
        if completed < probe.ordinal.load(Relaxed) || !self.abandon(slot) {
            return;
        }
        let queue = slot.queues[0].load(Relaxed);
        let [owner, time] = self.cell(queue).each_ref().map(|word| word.load(Relaxed));
        probe.ends[0].store(if owner == queue { time } else { 0 }, Relaxed);
        probe.ends[1].store(now(), Relaxed);
        slot.flags.fetch_or(flag::TIMED, Release);
    }

    /// Whether a send was being timed. No other will be until the queue pair is armed again.
    pub fn abandon(&self, slot: &QpSlot) -> bool {
        take(slot, flag::TIMING)
            .then(|| self.running.fetch_sub(1, Relaxed))
            .is_some()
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
        let [began, bytes, total, depth] =
            [&probe.began, &probe.bytes, &probe.total, &probe.depth].map(|cell| cell.load(Relaxed));
        let posts = probe.posts.each_ref().map(|[time, before, pause]| {
            pause.store(0, Relaxed);
            (
                time.swap(0, Relaxed),
                total.saturating_sub(before.load(Relaxed)),
            )
        });
        let [(at_least, _), (at_most, bytes)] = probe.ends.each_ref().map(|end| {
            let stretches = posts
                .into_iter()
                .filter(|&(time, _)| time != 0)
                .chain([(began, bytes.saturating_mul(depth))]);
            let picoseconds = |time| end.load(Relaxed).saturating_sub(time).saturating_mul(1000);
            stretches
                .filter_map(|(time, bytes)| Some((picoseconds(time).checked_div(bytes)?, bytes)))
                .min()
                .unwrap_or_default()
        });
        let per_byte = [at_least, at_most];
        let is_read = probe.is_read.load(Relaxed) != 0;
        Self::arm(slot);
        Some(Sample {
            bytes,
            is_read,
            per_byte,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const QUEUE: u64 = 64;

    /// Posts 1,000 bytes at each time, the last signalled, behind `ahead` older signalled sends.
    fn per_byte(ahead: u64, posts: &[u64], empty_polls: &[(u64, u64)], done: u64) -> [u64; 2] {
        // SAFETY: all zeroes is the empty state of both.
        let (watch, slot): (Stopwatch, QpSlot) = unsafe { core::mem::zeroed() };
        slot.queues[0].store(QUEUE, Relaxed);
        slot.posted.add(1, [ahead * 1000, ahead, ahead]);
        Probe::arm(&slot);
        for (index, &time) in posts.iter().enumerate() {
            let signalled = u64::from(index + 1 == posts.len());
            slot.posted.add(1, [1000, 1, signalled]);
            watch.note_post(&slot, 1000, signalled, false, time);
        }
        empty_polls
            .iter()
            .for_each(|&(queue, time)| watch.polled_in_vain(queue, time));
        for _ in 0..=ahead {
            assert!(watch.is_running());
            slot.completed.add(1, [1, 0]);
            watch.stop_if_done(&slot, || done);
        }
        let sample = Probe::collect(&slot).unwrap();
        assert_eq!((watch.is_running(), Probe::collect(&slot)), (false, None));
        sample.per_byte
    }

    #[test]
    fn only_empty_polls_of_its_own_queue_prove_that_a_send_was_outstanding() {
        assert_eq!(
            per_byte(0, &[100], &[(QUEUE, 200), (QUEUE, 850)], 900),
            [750, 800]
        );
        assert_eq!(
            per_byte(0, &[100], &[(QUEUE, 110), (128, 850)], 900),
            [10, 800]
        );
        assert_eq!(per_byte(0, &[100], &[(QUEUE, 50)], 900), [0, 800]);
    }

    #[test]
    fn neither_its_place_in_a_burst_nor_a_pause_before_it_changes_the_timing() {
        let most = |ahead, posts: &[u64], done| per_byte(ahead, posts, &[], done)[1];
        assert_eq!(most(0, &[100, 101, 102, 103], 500), 100);
        assert_eq!(most(0, &[100, 101, 5000, 5001], 5200), 100);
        assert_eq!(most(3, &[100], 500), 100);
        let two_bursts = Vec::from_iter((100..130).chain(9000..9030));
        assert_eq!(most(0, &two_bursts, 12_000), 100);
        let many = (1..=16).flat_map(|burst| (0..4).map(move |it| burst * (1000 - burst) + it));
        assert_eq!(most(0, &Vec::from_iter(many), 16 * 984 + 400), 100);
    }
}
