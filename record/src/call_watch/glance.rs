//! The cheapest sample of a process, which is taken many times a second.

use std::sync::atomic::Ordering::{Acquire, Relaxed};

use super::CallWatch;
use crate::shared::Segment;
use crate::shared::calls::{Answer, Kind, Summary, TRAIL, ThreadCalls};

/// An MPI thread with this many times fewer calls than another only listens, beside the rank's work.
const LISTENER: u64 = 8;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Found {
    Outside,
    /// Its library is starting, is ending or is not up.
    Absent,
    /// This and all below carry a function's number.
    Waiting(u8),
    /// Between two polls that found nothing, or at work since the last.
    Polling(u8),
    /// These two are `Waiting` and `Polling` for a message from any rank.
    Serving(u8),
    Listening(u8),
    OnFile(u8),
    OnGpu(u8),
}

#[derive(Clone, Copy)]
pub struct Glance {
    pub found: Found,
    /// Calls that have returned, and how many of those left a signature.
    pub done: u64,
    pub position: u64,
    pub polls_in_vain: u64,
}

impl CallWatch {
    /// `None` until a [sample](Self::sample) has found calls. An MPI thread's state is that at the moment that the last
    /// glance asked for. This one asks for `next`, in nanoseconds of `CLOCK_MONOTONIC`.
    pub fn glance(&self, segment: Segment, next: u64) -> Option<Glance> {
        let board = &segment.head.calls;
        let threads = board.threads.get(..self.threads.len())?;
        let counts = threads.iter().map(|it| it.done.load(Relaxed));
        let most = counts.clone().max()?;
        let is_mpi = board.mpi_running.load(Relaxed) != 0;
        let is_up = is_mpi
            || self
                .communicators
                .iter()
                .any(|it| it.is_some_and(|it| !it.is_mpi()));

        let mut glance = Glance {
            found: if is_up { Found::Outside } else { Found::Absent },
            done: counts.fold(0, u64::wrapping_add),
            position: segment.head.trail.count.load(Acquire),
            polls_in_vain: 0,
        };
        for thread in threads {
            let present = Answer::of(thread);
            let is_inside = |it: Answer| u64::from(it.state) > ThreadCalls::POLLED_IN_VAIN;
            let is_listener = is_mpi && thread.done.load(Relaxed) < most / LISTENER;
            if is_inside(present)
                && !is_listener
                && Summary::unpack(present.call).kind != Kind::Send
            {
                glance.position = glance.position.saturating_sub(1);
            }
            // Without an answer it has neither entered nor left a call since then.
            let then = Answer::unpack(thread.answer.swap(0, Relaxed)).unwrap_or(present);
            thread.asked.store(if is_mpi { next } else { 0 }, Relaxed);
            let call = Summary::unpack(then.call);
            if let Some(function) = thread.gpu_call.load(Relaxed).checked_sub(1) {
                glance.found = Found::OnGpu(function as u8);
            } else if is_listener {
                continue;
            } else if is_inside(then) {
                glance.found = self.class_of(call);
            } else if u64::from(then.state) == ThreadCalls::POLLED_IN_VAIN
                && glance.found == Found::Outside
            {
                glance.found = match self.class_of(call) {
                    Found::Waiting(function) => Found::Polling(function),
                    Found::Serving(function) => Found::Listening(function),
                    _ => Found::Outside,
                };
            }
            glance.polls_in_vain =
                (glance.polls_in_vain).wrapping_add(thread.polls_in_vain.load(Relaxed));
        }
        Some(glance)
    }

    fn class_of(&self, call: Summary) -> Found {
        let name = self.names.get(usize::from(call.function));
        if call.kind == Kind::SetUp {
            Found::Absent
        } else if name.is_some_and(|it| it.starts_with("MPI_File_")) {
            Found::OnFile(call.function)
        } else if call.any_peer && call.peer_count == 0 {
            Found::Serving(call.function)
        } else {
            Found::Waiting(call.function)
        }
    }

    /// The signatures of the calls in `wanted`, or of as many of the last ones as the ring still holds.
    pub fn signatures(segment: Segment, wanted: std::ops::Range<u64>) -> Vec<u16> {
        let trail = &segment.head.trail;
        let oldest = || trail.count.load(Acquire).saturating_sub(TRAIL as u64 - 1);
        let first = oldest()
            .max(wanted.start)
            .max(wanted.end.saturating_sub(TRAIL as u64));
        let cell = |it: u64| trail.signatures[it as usize % TRAIL].load(Relaxed);
        let mut all = Vec::from_iter((first..wanted.end).map(cell));
        let overwritten = oldest().saturating_sub(first).min(all.len() as u64);
        all.split_off(overwritten as usize)
    }
}
