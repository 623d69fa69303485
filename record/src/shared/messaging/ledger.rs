//! The operations that a library has accepted and not yet completed.
//!
//! Each has the one cell that its key hashes to, so that noting it takes no lock. A later one may take
//! that cell, and less is then known. The shim reads the ledger only when the agent asks: to confirm that
//! operations outlast polls, while the process makes no progress, and to time a few large ones.

use core::sync::atomic::{AtomicU32, AtomicU64, Ordering::*};

const CELLS: usize = 2048;
const TIMERS: usize = 16;
const ALL_TIMERS: u32 = (1 << TIMERS) - 1;
const ASKED: u32 = 1 << TIMERS;
const SWEPT: usize = 64;
/// Bytes. Smaller messages are often copied aside, and then complete whatever the path.
const SMALLEST_TIMED: u64 = 64 << 10;
/// Milliseconds. After a longer pause in polling, an operation's wait may begin anew.
const PAUSE: u64 = 1500;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
#[cfg_attr(
    feature = "log",
    derive(serde::Serialize, serde::Deserialize),
    serde(rename_all = "snake_case")
)]
pub enum Role {
    /// With a tag. It may wait for a receive that matches.
    #[default]
    Send,
    Receive,
    /// A read or write, which needs no more of the peer than that it polls.
    OneSided,
    /// No operation: it stands for the worker `to`, and is confirmed when that is polled.
    Worker,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Operation {
    /// Its request or context. Never zero.
    pub key: u64,
    /// What is polled for its completion.
    pub queue: u64,
    pub role: Role,
    /// The receiving worker, and the only one that a receive accepts, or zero.
    pub to: u64,
    pub from: u64,
    pub tag: u64,
    /// The bits of a sender's tag that a receive does not compare.
    pub ignored: u64,
    pub bytes: u64,
}

/// The least and the most nanoseconds that an operation took.
pub struct Timing(pub Operation, pub [u64; 2]);

#[repr(C)]
pub struct Ledger {
    /// A bit for each timer that runs, and [`ASKED`]. While it is zero a poll costs this one load.
    attention: AtomicU32,
    /// A bit for each timer that may be started, and for each that has stopped.
    armed: AtomicU32,
    stopped: AtomicU32,
    /// The agent's time of asking, in milliseconds.
    asked_at: AtomicU64,
    /// Of the operations that have ended while attention was wanted. A long exchange shows its progress so.
    ended_bytes: AtomicU64,
    /// Each queue answers each question once.
    swept: [AtomicU64; SWEPT],
    timers: [Cell; TIMERS],
    /// Kept apart, since no operation may displace them.
    workers: [Cell; 64],
    cells: [Cell; CELLS],
}

#[repr(C)]
struct Cell {
    key: AtomicU64,
    /// The queue, mixed with the key. Two threads that write one cell at once thus leave an operation of no queue,
    /// and the library is never asked about a key that is not its own.
    seal: AtomicU64,
    /// Role, to, from, tag, ignored and bytes.
    details: [AtomicU64; 6],
    /// For an operation, the first and the last question that found it outstanding. For a timer, its start,
    /// its latest poll or its end, and the time for which it was polled.
    times: [AtomicU64; 3],
}

#[inline(always)]
fn spread(key: u64) -> usize {
    (key.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 40) as usize
}

impl Cell {
    #[inline(always)]
    fn set(&self, it: &Operation, start: u64) {
        let details = [it.role as u64, it.to, it.from, it.tag, it.ignored, it.bytes];
        (self.details.iter().zip(details)).for_each(|(cell, value)| cell.store(value, Relaxed));
        self.times[0].store(start, Relaxed);
        self.seal.store(it.queue ^ it.key, Relaxed);
        self.key.store(it.key, Release);
    }

    fn get(&self) -> Option<Operation> {
        let key = Some(self.key.load(Acquire)).filter(|&key| key != 0)?;
        let [role, to, from, tag, ignored, bytes] =
            self.details.each_ref().map(|it| it.load(Relaxed));
        let roles = [Role::Send, Role::Receive, Role::OneSided, Role::Worker];
        Some(Operation {
            key,
            queue: self.seal.load(Relaxed) ^ key,
            role: *roles.get(role as usize)?,
            to,
            from,
            tag,
            ignored,
            bytes,
        })
    }

    #[inline(always)]
    fn key_on(&self, queue: u64) -> Option<u64> {
        let key = self.key.load(Acquire);
        (key != 0 && self.seal.load(Relaxed) ^ key == queue).then_some(key)
    }

    fn confirm(&self, now: u64) {
        let [first, last, _] = self.times.each_ref().map(|it| it.load(Relaxed));
        if first == 0 || now.saturating_sub(last) > PAUSE.max(last.saturating_sub(first)) {
            self.times[0].store(now, Relaxed);
        }
        self.times[1].store(now, Relaxed);
    }

    /// A library moves data only while it is polled, so a rank that polls seldom makes any transfer long. Each gap
    /// therefore counts for at most an eighth of the time before it. That leaves a spinning rank nearly all of its
    /// time, even if it loses its CPU for a while, and one that computes between polls next to none.
    fn count_poll(&self, now: u64) {
        let [_, last, polled] = self.times.each_ref().map(|it| it.load(Relaxed));
        let gap = now.saturating_sub(last).min(polled / 8 + 1000);
        self.times[1].store(now, Relaxed);
        self.times[2].store(polled.wrapping_add(gap), Relaxed);
    }
}

/// The shim's side. `now` gives nanoseconds of `CLOCK_MONOTONIC`.
impl Ledger {
    #[inline(always)]
    fn cell(&self, key: u64) -> &Cell {
        &self.cells[spread(key) % CELLS]
    }

    fn timers_in(&self, bits: u32) -> impl Iterator<Item = (u32, &Cell)> {
        let all = (0..)
            .map(|index| 1u32.wrapping_shl(index))
            .zip(&self.timers);
        all.filter(move |(bit, _)| bits & bit != 0)
    }

    #[inline(always)]
    pub fn wants_polls(&self) -> bool {
        self.attention.load(Relaxed) != 0
    }

    /// The start for [`Self::begin`], or zero if an operation of this size is not to be timed.
    #[inline(always)]
    pub fn start_time(&self, bytes: u64, now: impl FnOnce() -> u64) -> u64 {
        match bytes >= SMALLEST_TIMED && self.armed.load(Relaxed) != 0 {
            true => now(),
            false => 0,
        }
    }

    #[inline(always)]
    pub fn begin(&self, operation: &Operation, start: u64) {
        self.cell(operation.key).set(operation, 0);
        if start != 0 {
            self.start_timer(*operation, start);
        }
    }

    #[cold]
    fn start_timer(&self, operation: Operation, start: u64) -> Option<()> {
        let take_lowest = |armed: u32| Some(armed & armed.checked_sub(1)?);
        let armed = self.armed.fetch_update(Acquire, Relaxed, take_lowest);
        let (bit, timer) = self.timers_in(armed.ok()?).next()?;
        timer.times[1].store(start, Relaxed);
        timer.times[2].store(0, Relaxed);
        timer.set(&operation, start);
        self.attention.fetch_or(bit, Release);
        Some(())
    }

    pub fn add_worker(&self, address: u64, queue: u64) {
        let claim = |it: &&Cell| (it.key.compare_exchange(0, address, Relaxed, Relaxed)).is_ok();
        let worker = Operation {
            key: address,
            queue,
            role: Role::Worker,
            to: address,
            ..Operation::default()
        };
        if let Some(cell) = self.workers.iter().find(claim) {
            cell.set(&worker, 0);
        }
    }

    pub fn remove_worker(&self, address: u64) {
        for cell in &self.workers {
            let _ = cell.key.compare_exchange(address, 0, Relaxed, Relaxed);
        }
    }

    #[inline(always)]
    pub fn has(&self, key: u64, queue: u64) -> bool {
        self.cell(key).key_on(queue) == Some(key)
    }

    /// `now` gives zero for an operation that failed, whose time means nothing.
    #[inline(always)]
    pub fn end(&self, key: u64, now: impl Fn() -> u64) {
        let cell = self.cell(key);
        if self.wants_polls() {
            self.note_end(key, now);
        }
        if cell.key.load(Relaxed) == key {
            cell.key.store(0, Relaxed);
        }
    }

    #[cold]
    fn note_end(&self, key: u64, now: impl Fn() -> u64) {
        if let Some(operation) = self.cell(key).get().filter(|it| it.key == key) {
            self.ended_bytes.fetch_add(operation.bytes, Relaxed);
        }
        self.stop_timers(|timer| timer.key.load(Relaxed) == key, now);
    }

    #[cold]
    fn stop_timers(&self, is_chosen: impl Fn(&Cell) -> bool, now: impl Fn() -> u64) {
        for (bit, timer) in self.timers_in(self.attention.load(Acquire)) {
            if is_chosen(timer) && self.attention.fetch_and(!bit, AcqRel) & bit != 0 {
                timer.times[1].store(now(), Relaxed);
                self.stopped.fetch_or(bit, Release);
            }
        }
    }

    /// Must come before the queue goes, with the requests in it.
    pub fn forget(&self, queue: u64) {
        self.stop_timers(|timer| timer.key_on(queue).is_some(), || 0);
        for cell in &self.cells {
            if cell.key_on(queue).is_some() {
                cell.key.store(0, Relaxed);
            }
        }
    }

    /// After a poll of `queue`. `is_done` is asked only about keys that began on it and have not ended.
    #[cold]
    pub fn polled(&self, queue: u64, now: impl Fn() -> u64, is_done: impl Fn(u64) -> bool) {
        let (attention, mut time) = (self.attention.load(Acquire), None);
        for (_, timer) in self.timers_in(attention) {
            if let Some(key) = timer.key_on(queue) {
                let time = *time.get_or_insert_with(&now);
                match is_done(key) {
                    true => self.end(key, || time),
                    false => timer.count_poll(time),
                }
            }
        }
        let asked_at = self.asked_at.load(Relaxed);
        let (swept, mark) = (&self.swept[spread(queue) % SWEPT], queue ^ (asked_at << 32));
        if attention & ASKED == 0 || swept.load(Relaxed) == mark {
            return;
        }
        swept.store(mark, Relaxed);
        let workers = self.workers.iter().filter(|it| it.key_on(queue).is_some());
        workers.for_each(|cell| cell.confirm(asked_at));
        for cell in &self.cells {
            match cell.key_on(queue) {
                Some(key) if is_done(key) => self.end(key, &now),
                Some(_) => cell.confirm(asked_at),
                None => {}
            }
        }
    }
}

/// The agent's side.
impl Ledger {
    /// With the time in milliseconds, or `None` to stop asking.
    pub fn ask(&self, now: Option<u64>) {
        if let Some(now) = now {
            self.asked_at.store(now, Relaxed);
            self.attention.fetch_or(ASKED, Release);
        } else if self.attention.load(Relaxed) & ASKED != 0 {
            self.attention.fetch_and(!ASKED, Relaxed);
        }
    }

    /// Each with the times of the first and the last question that found it outstanding after a poll.
    pub fn confirmed(&self) -> impl Iterator<Item = (Operation, [u64; 2])> {
        self.workers.iter().chain(&self.cells).filter_map(|cell| {
            let operation = cell.get()?;
            let [first, last, _] = cell.times.each_ref().map(|it| it.load(Relaxed));
            (first != 0).then_some((operation, [first, last]))
        })
    }

    pub fn ended_bytes(&self) -> u64 {
        self.ended_bytes.load(Relaxed)
    }

    pub fn arm_all(&self) {
        self.armed.store(ALL_TIMERS, Release);
    }

    /// Takes the results of the timers that have stopped, and arms those again.
    pub fn collect(&self, mut each: impl FnMut(Timing)) {
        let stopped = self.stopped.load(Acquire) & ALL_TIMERS;
        for (_, timer) in self.timers_in(stopped) {
            let [start, end, polled] = timer.times.each_ref().map(|it| it.load(Relaxed));
            if let Some((operation, elapsed)) = timer.get().zip(end.checked_sub(start)) {
                each(Timing(operation, [polled.min(elapsed), elapsed]));
            }
        }
        // Only written if need be, since the rank keeps this cache line busy.
        if stopped != 0 {
            self.stopped.fetch_and(!stopped, Relaxed);
            self.armed.fetch_or(stopped, Release);
        }
    }

    /// Stops the timers that are overdue by their start, without a result.
    pub fn abandon(&self, is_overdue: impl Fn(u64) -> bool) {
        self.stop_timers(|timer| is_overdue(timer.times[0].load(Relaxed)), || 0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const QUEUE: u64 = 64;
    const SEND: Operation = Operation {
        key: 4096,
        queue: QUEUE,
        role: Role::Send,
        to: 7,
        from: 0,
        tag: 9,
        ignored: 0,
        bytes: 1 << 20,
    };

    fn ledger() -> Box<Ledger> {
        // SAFETY: all zeroes is its empty state.
        Box::new(unsafe { core::mem::zeroed() })
    }

    fn timed(polls: impl Iterator<Item = u64>, end: u64) -> [u64; 2] {
        let (ledger, mut found) = (ledger(), Vec::new());
        ledger.arm_all();
        ledger.begin(&SEND, ledger.start_time(SEND.bytes, || 1));
        polls.for_each(|time| ledger.polled(QUEUE, || 1 + time, |_| false));
        ledger.polled(QUEUE, || 1 + end, |_| true);
        assert!(!ledger.wants_polls());
        ledger.collect(|Timing(operation, bounds)| found.push((operation, bounds)));
        assert_eq!((found.len(), found[0].0), (1, SEND));
        found[0].1
    }

    #[test]
    fn only_steady_polling_counts_for_the_least_time() {
        let spin = |times: core::ops::Range<u64>| times.step_by(500);
        assert_eq!(timed(spin(0..1_000_001), 1_000_100), [1_000_000, 1_000_100]);
        let preempted = spin(0..900_001).chain(spin(1_000_000..2_000_001));
        assert_eq!(timed(preempted, 2_000_000), [2_000_000; 2]);
        let [least, most] = timed((1..10).map(|poll| poll * 1_000_000), 10_000_000);
        assert!(least < 20_000 && most == 10_000_000, "{least}");
    }

    #[test]
    fn an_operation_is_confirmed_by_polls_of_its_own_queue_until_it_is_done() {
        let ledger = ledger();
        let after = |asked_at, queue, is_done| {
            ledger.ask(Some(asked_at));
            ledger.polled(queue, || 0, |_| is_done);
            Vec::from_iter(ledger.confirmed().map(|(_, times)| times))
        };
        ledger.begin(&SEND, 0);
        assert!(after(100, QUEUE + 8, true).is_empty());
        assert_eq!(after(350, QUEUE, false), [[350, 350]]);
        assert_eq!(after(600, QUEUE, false), [[350, 600]]);
        assert_eq!(after(9000, QUEUE, false), [[9000, 9000]], "after a pause");
        ledger.begin(&SEND, 0);
        assert_eq!(after(9250, QUEUE, false), [[9250, 9250]], "a reused key");
        assert!(after(9500, QUEUE, true).is_empty());
        assert_eq!(ledger.ended_bytes(), SEND.bytes);
    }

    #[test]
    fn the_library_is_not_asked_about_what_has_ended_or_gone_with_its_queue() {
        let ledger = ledger();
        ledger.arm_all();
        ledger.ask(Some(1));
        ledger.begin(&SEND, 5);
        ledger.end(SEND.key, || 0);
        ledger.begin(&Operation { key: 8192, ..SEND }, 5);
        ledger.forget(QUEUE);
        ledger.polled(QUEUE, || 9, |key| panic!("asked about {key}"));
        ledger.collect(|_| panic!("a failure was timed"));
    }
}
