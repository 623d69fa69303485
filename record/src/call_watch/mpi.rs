//! Reads what a process has lately done with MPI, and how it has failed.

use std::sync::atomic::Ordering::{Acquire, Relaxed};

use super::{CallWatch, communicator_id, ordinal};
use crate::log::{
    Abort, CallKind, Exchange, HandlerStack, LastCalls, Messages, MpiCollective, MpiHistory,
    ProcessId, Rank,
};
use crate::shared::Segment;
use crate::shared::calls::{CallBoard, CommunicatorCell, FailedCall};
use crate::shared::mpi::{self, PeerCell};

/// After an error a program makes no more calls than this to clean up.
const MOST_CLEANUP_CALLS: u32 = 8;

/// The last `count` of a ring's cells that have been written, oldest first.
fn latest<T>(ring: &[T], count: u64) -> impl Iterator<Item = &T> {
    let kept = count.saturating_sub(ring.len() as u64)..count;
    kept.map(|index| &ring[index as usize % ring.len()])
}

impl CallWatch {
    /// `None` unless MPI was up at the latest sample.
    pub fn mpi_history(&self, process: ProcessId, segment: Segment) -> Option<MpiHistory> {
        self.world()?;
        let (board, cells) = (&segment.head.mpi, &segment.head.calls.communicators);
        let mut ids = Vec::new();
        let collectives = latest(&board.recent, board.entered.load(Acquire)).map(|cell| {
            let count = u32::try_from(cell.count.load(Relaxed)).ok();
            MpiCollective {
                communicator: ordinal(&mut ids, cell.communicator.load(Acquire)),
                number: cell.number.load(Relaxed),
                name: self.name(cell.function.load(Relaxed)),
                root: cell.root.load(Relaxed).try_into().ok(),
                size: count.map(|count| (count, cell.bytes.load(Relaxed))),
            }
        });
        let collectives = collectives.collect();
        let mut windows = |is_such: fn(&CommunicatorCell) -> bool| {
            let such = self
                .communicators
                .iter()
                .zip(cells)
                .filter(|it| is_such(it.1));
            such.filter_map(|(it, _)| Some(ordinal(&mut ids, it.as_ref()?.id)))
                .collect()
        };
        let locked = windows(|it| it.locks.load(Relaxed) > 0);
        let exclusive = windows(|it| it.is_exclusive.load(Relaxed) != 0);

        let mut messages = |cells: &mpi::Messages| {
            let count = cells.count.load(Relaxed);
            let all = latest(&cells.latest, count).map(|cell| {
                let word = cell.load(Relaxed);
                let on = self.communicators.get((word >> 32) as usize).copied();
                (word as i32, on.flatten().map(|it| ordinal(&mut ids, it.id)))
            });
            let latest = all.collect();
            Messages {
                count,
                tags: cells.tags.load(Relaxed),
                latest,
            }
        };
        let from_anyone = messages(&board.from_anyone);
        let peers = board.peers.iter().filter_map(|cell| {
            let owner = Some(cell.owner.load(Relaxed)).filter(|&it| it != PeerCell::SHARED)?;
            let rank = Rank(owner.checked_sub(1)?);
            let (sent, received) = (messages(&cell.sent), messages(&cell.received));
            Some((rank, Exchange { sent, received }))
        });
        let mut peers = Vec::from_iter(peers);
        // The shim notes a send only when it returns.
        let sends = self
            .current()
            .filter(|it| it.kind == CallKind::Send && it.name.starts_with("MPI_"));
        for (call, &peer) in sends.filter_map(|it| Some((it, it.peers.first()?))) {
            let mut all = self.communicators.iter().flatten();
            let on = all.find(|it| Some(communicator_id(it.id)) == call.communicator);
            let (tag, on) = (
                call.tag.unwrap_or(-1),
                on.map(|it| ordinal(&mut ids, it.id)),
            );
            let place = peers.iter().position(|it| it.0 == peer).unwrap_or_else(|| {
                peers.push((peer, Exchange::default()));
                peers.len() - 1
            });
            let sent = &mut peers[place].1.sent;
            (sent.count, sent.tags) = (
                sent.count.wrapping_add(1),
                sent.tags.wrapping_add(tag as u32),
            );
            sent.latest.push((tag, on));
        }
        Some(MpiHistory {
            process,
            peers,
            communicators: ids.into_iter().map(communicator_id).collect(),
            collectives,
            from_anyone,
            locked,
            exclusive,
            lacks_peers: board
                .peers
                .iter()
                .any(|it| it.owner.load(Relaxed) == PeerCell::SHARED),
        })
    }

    /// Whether it mostly sends messages and receives next to none, or the other way round.
    pub fn is_one_way(&self, segment: Segment) -> bool {
        let board = &segment.head.mpi;
        let sum = |of: fn(&PeerCell) -> &mpi::Messages| {
            let counts = board.peers.iter().map(|it| of(it).count.load(Relaxed));
            counts.fold(0, u64::saturating_add)
        };
        self.world().is_some() && {
            let sent = sum(|it| &it.sent);
            let received =
                sum(|it| &it.received).saturating_add(board.from_anyone.count.load(Relaxed));
            let calls = self
                .threads
                .iter()
                .map(|it| it.done)
                .fold(0, u64::saturating_add);
            sent.min(received) < sent.max(received) / 16 && sent.max(received) > calls / 4
        }
    }

    /// As of the latest sample. `None` for a process that has made no call.
    pub fn last_calls(&self, process: ProcessId, segment: Segment) -> Option<LastCalls> {
        let (board, mut calls) = (&segment.head.calls, self.calls()?);
        let used = calls.current.iter().chain(&calls.last);
        let used = Vec::from_iter(used.filter_map(|it| it.communicator.clone()));
        calls.communicators.retain(|it| used.contains(&it.id));

        let failed = FailedCall::unpack(board.failed.load(Relaxed));
        let is_recent = |it: &FailedCall| {
            let mut counts = self.threads.iter().map(|thread| thread.done as u16);
            counts.any(|done| u32::from(done.wrapping_sub(it.after)) <= MOST_CLEANUP_CALLS)
        };
        Some(LastCalls {
            process,
            calls,
            done: self
                .threads
                .iter()
                .map(|it| it.done)
                .fold(0, u64::saturating_add),
            abort: board.abort().map(|(by, code)| Abort {
                code,
                by_program: by == CallBoard::PROGRAM,
            }),
            failed: failed
                .filter(is_recent)
                .map(|it| (self.name(it.function), it.code)),
            open: board.open_in_mpi.load(Relaxed).max(0) as u32,
            handler: match board.handler_stack.load(Relaxed) {
                0 => None,
                CallBoard::OWN_STACK => Some(HandlerStack::Own),
                CallBoard::NOT_RUN => Some(HandlerStack::NotRun),
                _ => Some(HandlerStack::Alternate),
            },
        })
    }
}
