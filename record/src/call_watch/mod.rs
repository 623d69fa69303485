//! Follows a process's MPI, NCCL and Gloo calls from outside.
//!
//! The shim gives calls no times, so every time here is that of the sample that first saw something.

mod communicators;
mod enqueued;
mod glance;
mod mpi;

use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::time::Duration;

use crate::log::{Call, CallKind, CallTotals, Calls, ProcessId, Rank, Time};
use crate::shared::Segment;
use crate::shared::calls::{CallBoard, Kind, Summary, ThreadCalls};
use communicators::Membership;
pub use communicators::communicator_id;
pub use glance::{Found, Glance};

/// A thread that has not polled again for this long has turned to something else.
const POLL_PAUSE: Duration = Duration::from_secs(2);
/// Bounds the peers that are gathered from one polling loop.
const MAX_POLLED_PEERS: usize = 64;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct CallSample {
    /// A call has completed since the previous sample.
    pub progressed: bool,
    /// A thread is in a call, or has polled in vain since the previous sample.
    pub waiting: bool,
    /// A CUDA call has returned since the previous sample.
    pub used_gpu: bool,
    /// `ncclCommAbort` has been called since then.
    pub aborted: bool,
}

#[derive(Default)]
pub struct CallWatch {
    names: Vec<String>,
    threads: Vec<Thread>,
    /// By position on the board.
    communicators: Vec<Option<Membership>>,
    /// The latest NCCL communicators that were freed in good order.
    destroyed: Vec<Membership>,
    aborts: u32,
    failures: u32,
    /// The collectives that it had entered by its latest failure.
    failed_after: Option<u64>,
    uses_gloo: bool,
    gpu_used_at: Time,
    last: Option<Call>,
    mpi_running: bool,
    overflowed: bool,
    call_totals: CallTotals,
}

#[derive(Default)]
struct Thread {
    done: u64,
    done_within: u64,
    polls_in_vain: u64,
    polled_at: Time,
    current: Option<Call>,
    /// `current` was read while the thread made no progress, so it holds nothing of older calls.
    settled: bool,
    gpu_call: Option<Call>,
    gpu_calls_done: u64,
}

impl CallWatch {
    pub fn sample(&mut self, segment: Segment, now: Time) -> CallSample {
        let board = &segment.head.calls;
        let mut sample = CallSample::default();
        if board.open.load(Acquire) == 0 {
            return sample;
        }
        let aborts = board.aborts.load(Relaxed);
        sample.aborted = std::mem::replace(&mut self.aborts, aborts) != aborts;
        self.read_board(board);

        let used = board.threads_used.load(Acquire) as usize;
        let cells = board.threads.get(..used).unwrap_or(&board.threads);
        let mut threads = std::mem::take(&mut self.threads);
        threads.resize_with(cells.len(), Thread::default);
        for (thread, cell) in threads.iter_mut().zip(cells) {
            let seen = self.follow(thread, cell, now);
            sample.progressed |= seen.progressed;
            sample.waiting |= seen.waiting;
            sample.used_gpu |= self.follow_gpu(thread, cell, now);
        }
        self.threads = threads;
        if sample.used_gpu {
            self.gpu_used_at = now;
        }
        self.count_call_totals(cells);
        let failures = board.failures.load(Relaxed);
        if std::mem::replace(&mut self.failures, failures) != failures {
            self.failed_after = Some(self.call_totals.collectives);
        }
        sample
    }

    pub fn is_mpi_running(&self) -> bool {
        self.mpi_running
    }

    pub fn uses_gloo(&self) -> bool {
        self.uses_gloo
    }

    /// Whether its last collective has failed.
    pub fn lost_peer(&self) -> bool {
        self.failed_after == Some(self.call_totals.collectives)
    }

    /// As of the latest sample. `None` for a process that has made no MPI or NCCL call.
    pub fn calls(&self) -> Option<Calls> {
        let memberships = self.communicators.iter().flatten();
        let communicators = memberships.map(|it| self.communicator(it));
        (!self.names.is_empty()).then(|| Calls {
            mpi_running: self.mpi_running,
            world_rank: self.world().map(|it| Rank(it.rank)),
            current: self.current().cloned().collect(),
            last: self.last.clone(),
            communicators: communicators.collect(),
            gpu: self.gpu_call().cloned(),
        })
    }

    /// When a CUDA call last returned.
    pub fn gpu_used_at(&self) -> Time {
        self.gpu_used_at
    }

    /// Of the CUDA calls that threads are in, the one that has lasted longest.
    pub fn gpu_call(&self) -> Option<&Call> {
        let calls = self.threads.iter().filter_map(|it| it.gpu_call.as_ref());
        calls.min_by_key(|call| call.since)
    }

    /// `None` until the process has entered a collective.
    pub fn call_totals(&self, process: ProcessId) -> Option<CallTotals> {
        (self.call_totals.collectives > 0).then_some(CallTotals {
            process,
            ..self.call_totals
        })
    }

    /// Whether some threads or communicators were not recorded, to limit the log's size.
    pub fn overflowed(&self) -> bool {
        self.overflowed
    }

    /// The calls that its threads are in.
    pub fn current(&self) -> impl Iterator<Item = &Call> {
        self.threads.iter().filter_map(|it| it.current.as_ref())
    }

    fn read_board(&mut self, board: &CallBoard) {
        if self.names.is_empty() {
            let names = board.names.iter().map(|name| {
                let letters = name.iter().map(|byte| char::from(byte.load(Relaxed)));
                letters
                    .take_while(|&letter| letter.is_ascii_alphanumeric() || "_:".contains(letter))
                    .collect()
            });
            self.names = names.collect();
        }
        self.mpi_running = board.mpi_running.load(Relaxed) != 0;
        self.overflowed = board.overflow.load(Relaxed) != 0;
        self.read_communicators(board);
    }

    /// Says whether a CUDA call has returned.
    fn follow_gpu(&self, thread: &mut Thread, cell: &ThreadCalls, now: Time) -> bool {
        let done = cell.gpu_calls_done.load(Relaxed);
        let has_returned = std::mem::replace(&mut thread.gpu_calls_done, done) != done;
        let same = thread.gpu_call.take().filter(|_| !has_returned);
        let function = cell.gpu_call.load(Acquire).checked_sub(1);
        thread.gpu_call = function.map(|function| {
            same.unwrap_or_else(|| Call {
                name: self.name(function as u8),
                thread: cell.tid.load(Relaxed),
                since: now,
                ..Call::default()
            })
        });
        has_returned
    }

    fn follow(&mut self, thread: &mut Thread, cell: &ThreadCalls, now: Time) -> CallSample {
        let done = cell.done.load(Acquire);
        let state = cell.state.load(Acquire);
        let done_within = cell.done_within.load(Relaxed);
        let polls_in_vain = cell.polls_in_vain.load(Relaxed);
        let moved_on = done != thread.done;
        let progressed = moved_on || done_within != thread.done_within;
        let polled = polls_in_vain != thread.polls_in_vain;
        if polled {
            thread.polled_at = now;
        }

        let mut before = thread.current.take();
        if moved_on {
            let previous = done.wrapping_sub(1);
            let same = before.take().filter(|_| previous == thread.done);
            self.last = Some(self.read_call(cell, previous, same.map_or(now, |it| it.since)));
        }
        let inside = state > ThreadCalls::POLLED_IN_VAIN;
        let polling =
            state == ThreadCalls::POLLED_IN_VAIN && now.since(thread.polled_at) <= POLL_PAUSE;
        if inside || polling {
            let mut call = self.read_call(cell, done, now);
            if let Some(before) = before.filter(|before| before.name == call.name || polled) {
                call.since = before.since;
                if polled && thread.settled && call.name == before.name {
                    merge_polls(&mut call, before);
                }
            }
            thread.current = Some(call);
        }
        thread.settled = !moved_on;
        (thread.done, thread.done_within) = (done, done_within);
        thread.polls_in_vain = polls_in_vain;
        CallSample {
            progressed,
            waiting: inside || (polling && polled),
            ..CallSample::default()
        }
    }

    fn read_call(&self, thread: &ThreadCalls, done: u64, since: Time) -> Call {
        let cell = thread.call(done);
        let summary = Summary::unpack(cell.summary.load(Acquire));
        let peers = cell.peers.iter().take(summary.peer_count.into());
        let mut peers: Vec<_> = peers.map(|peer| Rank(peer.load(Relaxed))).collect();
        peers.sort();
        peers.dedup();
        let membership = summary
            .communicator
            .and_then(|index| *self.communicators.get(usize::from(index))?);
        Call {
            name: self.name(summary.function),
            kind: match summary.kind {
                Kind::Collective => CallKind::Collective,
                Kind::Send => CallKind::Send,
                Kind::Receive => CallKind::Receive,
                Kind::SetUp => CallKind::SetUp,
                Kind::Wait => CallKind::Wait,
            },
            thread: thread.tid.load(Relaxed),
            since,
            communicator: membership.map(|it| communicator_id(it.id)),
            peers,
            any_peer: summary.any_peer,
            tag: Some(cell.tag.load(Relaxed)).filter(|&tag| tag >= 0),
        }
    }

    pub fn name(&self, function: u8) -> String {
        let name = self.names.get(usize::from(function));
        name.cloned().unwrap_or_default()
    }

    fn count_call_totals(&mut self, threads: &[ThreadCalls]) {
        let counts = threads.iter().map(|it| it.collectives.load(Relaxed));
        self.call_totals.collectives = counts.fold(0, u64::wrapping_add);
        let returned = self.threads.iter().map(|it| it.gpu_calls_done);
        self.call_totals.gpu_calls = returned.fold(0, u64::wrapping_add);
    }
}

/// A loop may poll for several things in turn, of which each sample sees one.
fn merge_polls(call: &mut Call, before: Call) {
    call.peers.extend(before.peers);
    call.peers.sort();
    call.peers.dedup();
    call.peers.truncate(MAX_POLLED_PEERS);
    call.any_peer |= before.any_peer;
    call.tag.take_if(|tag| Some(*tag) != before.tag);
    call.communicator
        .take_if(|id| Some(&*id) != before.communicator.as_ref());
}

/// Numbers values in the order in which they come.
fn ordinal(seen: &mut Vec<u64>, value: u64) -> usize {
    seen.iter().position(|&it| it == value).unwrap_or_else(|| {
        seen.push(value);
        seen.len() - 1
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::shared::Head;

    fn filled_with(byte: u8) -> Box<Head> {
        let layout = std::alloc::Layout::new::<Head>();
        // SAFETY: any bit pattern is a valid `Head`.
        unsafe {
            let start = std::alloc::alloc(layout);
            start.write_bytes(byte, layout.size());
            Box::from_raw(start.cast())
        }
    }

    fn with_one_thread() -> Box<Head> {
        let head = filled_with(0);
        head.calls.open.store(1, Relaxed);
        head.calls.threads_used.store(1, Relaxed);
        head
    }

    fn sample(watch: &mut CallWatch, head: &Head, now: u64) -> (bool, bool) {
        let sample = watch.sample(Segment { head, slots: &[] }, Time(now));
        (sample.progressed, sample.waiting)
    }

    fn enter(thread: &ThreadCalls, kind: Kind, peer: u32) {
        let summary = Summary {
            function: 0,
            kind,
            communicator: None,
            peer_count: 1,
            any_peer: false,
        };
        let cell = thread.call(thread.done.load(Relaxed));
        cell.peers[0].store(peer, Relaxed);
        cell.summary.store(summary.pack(), Relaxed);
        thread.state.store(0x7000, Relaxed);
    }

    #[test]
    fn a_call_dates_from_the_sample_that_first_found_it() {
        let (head, mut watch) = (with_one_thread(), CallWatch::default());
        let thread = &head.calls.threads[0];
        enter(thread, Kind::Collective, 0);
        thread.collectives.store(1, Relaxed);
        assert_eq!(sample(&mut watch, &head, 10), (false, true));
        assert_eq!(sample(&mut watch, &head, 20), (false, true));
        assert_eq!(watch.calls().unwrap().current[0].since, Time(10));

        thread.done.store(1, Relaxed);
        enter(thread, Kind::Receive, 0);
        assert_eq!(sample(&mut watch, &head, 30), (true, true));
        let calls = watch.calls().unwrap();
        assert_eq!(calls.current[0].since, Time(30));
        assert_eq!(calls.last.unwrap().since, Time(10));
    }

    #[test]
    fn polling_is_waiting_for_as_long_as_it_goes_on() {
        let (head, mut watch) = (with_one_thread(), CallWatch::default());
        let thread = &head.calls.threads[0];
        for (now, peer) in [(10, 5), (20, 3)] {
            enter(thread, Kind::Wait, peer);
            thread.polls_in_vain.fetch_add(1, Relaxed);
            thread.state.store(ThreadCalls::POLLED_IN_VAIN, Relaxed);
            assert_eq!(sample(&mut watch, &head, now), (false, true));
        }
        let call = &watch.calls().unwrap().current[0];
        assert_eq!(call.peers, [Rank(3), Rank(5)]);
        assert_eq!(call.since, Time(10));
        assert_eq!(sample(&mut watch, &head, 60_000), (false, false));
        assert_eq!(watch.calls().unwrap().current, []);
    }

    #[test]
    fn overwritten_memory_gives_a_bounded_answer() {
        let mut watch = CallWatch::default();
        sample(&mut watch, &filled_with(0), 0);
        assert_eq!(watch.calls(), None);
        for byte in [0xff, 0x41, 0x01] {
            let head = filled_with(byte);
            sample(&mut watch, &head, 0);
            assert_eq!(
                watch.calls().unwrap().current.len(),
                head.calls.threads.len()
            );
        }
    }
}
