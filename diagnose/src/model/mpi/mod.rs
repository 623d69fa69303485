//! The mistake at the root of MPI's waits, where the ranks' calls show one.
//!
//! Those who wait in a collective for a rank that waits for a message are no part of it, so the wait graph
//! is asked only when none is found.

pub mod collectives;
pub mod errors;
mod messages;

use std::collections::{BTreeMap, BTreeSet};

use fabwrap_record::log::{Call, CallKind, Communicator, Exchange, MpiHistory, Rank};

use super::nccl::agreement::Disagreement;
use super::standstill::Standstill;
use crate::job::{Job, RankId};
pub use messages::Mismatch;

pub enum Mistake<'a> {
    Collective(Disagreement<'a>),
    Messages(Vec<Mismatch>),
    /// They hold a lock on a window that others wait for, and wait for something else themselves.
    Locked(BTreeSet<RankId>),
    /// They are in `MPI_Finalize`, and others wait for them in other calls.
    Left(BTreeSet<RankId>),
}

/// The ranks of a standstill in which all wait.
struct Waiters<'s, 'a> {
    standstill: &'s Standstill<'a>,
    by_number: BTreeMap<Rank, RankId>,
    /// Those that were logged during the standstill.
    histories: BTreeMap<RankId, &'a MpiHistory>,
}

impl<'a> Mistake<'a> {
    pub fn of(job: &Job<'a>, standstill: &Standstill<'a>) -> Option<Self> {
        let waiters = Waiters::new(job, standstill);
        let unless_empty = |ranks: BTreeSet<_>| Some(ranks).filter(|it| !it.is_empty());
        let mismatches = || Some(waiters.mismatches(job)).filter(|it| !it.is_empty());
        (waiters.disagreement().map(Self::Collective))
            .or_else(|| mismatches().map(Self::Messages))
            .or_else(|| unless_empty(waiters.lock_holders()).map(Self::Locked))
            .or_else(|| unless_empty(waiters.awaited_leavers()).map(Self::Left))
    }
}

/// Senders and receivers of the messages that have been posted, and are waited for in vain.
pub fn undelivered<'a>(job: &Job<'a>, standstill: &Standstill<'a>) -> BTreeSet<[RankId; 2]> {
    Waiters::new(job, standstill).undelivered()
}

/// For each of `ranks` that waits with a send for which its peer has posted no receive: that peer.
pub fn unreceived<'a>(
    job: &Job<'a>,
    standstill: &Standstill<'a>,
    ranks: &BTreeSet<RankId>,
) -> BTreeMap<RankId, RankId> {
    let waiters = Waiters::new(job, standstill);
    let calls = waiters.calls().filter(|it| ranks.contains(&it.0));
    let found = calls.filter_map(|(rank, call)| {
        let is_unreceived = |&peer: &RankId| {
            let posted = || {
                let known = waiters.histories.get(&peer).filter(|it| !it.lacks_peers)?;
                let own = waiters
                    .exchange(peer, rank)
                    .map_or(0, |it| it.received.count);
                Some(own.saturating_add(known.from_anyone.count))
            };
            let both = waiters.exchange(rank, peer).zip(posted());
            both.is_some_and(|(own, posted)| own.sent.count > posted)
        };
        let mut peers = call
            .peers
            .iter()
            .filter_map(|it| waiters.by_number.get(it).copied());
        Some((
            rank,
            peers
                .find(is_unreceived)
                .filter(|_| call.name.starts_with("MPI_"))?,
        ))
    });
    found.collect()
}

impl<'s, 'a> Waiters<'s, 'a> {
    fn new(job: &Job<'a>, standstill: &'s Standstill<'a>) -> Self {
        let all = || standstill.ranks.iter().map(|(&rank, still)| (rank, still));
        let histories = all().filter_map(|(rank, still)| {
            let (logged, history) = job[rank].process.mpi.as_ref()?;
            (job[rank].node.time(*logged) >= still.span.last_progress).then_some((rank, &**history))
        });
        let numbers = all().filter_map(|(rank, still)| Some((still.calls()?.world_rank?, rank)));
        Self {
            standstill,
            by_number: numbers.collect(),
            histories: histories.collect(),
        }
    }

    fn calls(&self) -> impl Iterator<Item = (RankId, &'a Call)> {
        let all = self.standstill.ranks.iter();
        all.flat_map(|(&rank, still)| still.blocking_calls().iter().map(move |it| (rank, it)))
    }

    /// What `own` has posted for `peer`, if that is known.
    fn exchange(&self, own: RankId, peer: RankId) -> Option<&'a Exchange> {
        let number = self.standstill.ranks[&peer].calls()?.world_rank?;
        let mut peers = self.histories.get(&own)?.peers.iter();
        peers.find(|it| it.0 == number).map(|it| &it.1)
    }

    fn disagreement(&self) -> Option<Disagreement<'a>> {
        let awaited = self.calls().filter_map(|(rank, call)| {
            let on = self.standstill.ranks[&rank].communicator(call.communicator.as_ref()?)?;
            Some((
                &*on.id,
                (call.kind == CallKind::Collective).then_some(on.collectives),
            ))
        });
        let histories = self.histories.iter().map(|(&rank, &it)| (rank, it));
        collectives::disagreement(histories, &awaited.collect())
    }

    fn lock_holders(&self) -> BTreeSet<RankId> {
        let on_window =
            |call: &Call| call.name.starts_with("MPI_Win_") && call.kind == CallKind::Wait;
        let (waiters, windows): (BTreeSet<_>, BTreeSet<_>) = self
            .calls()
            .filter(|(_, call)| on_window(call))
            .filter_map(|(rank, call)| Some((rank, call.communicator.as_ref()?)))
            .unzip();
        let among = |history: &'a MpiHistory, indexes: &'a [usize]| {
            indexes
                .iter()
                .filter_map(|&it| history.communicators.get(it))
                .filter(|it| windows.contains(it))
        };
        // Shared locks get in the way only of an exclusive one.
        let waiting = waiters.iter().filter_map(|it| self.histories.get(it));
        let contested = BTreeSet::from_iter(waiting.flat_map(|it| among(it, &it.exclusive)));
        let holders = self.histories.iter().filter(|(rank, it)| {
            let is_in_the_way = |window| {
                contested.contains(window) || among(it, &it.exclusive).any(|it| it == window)
            };
            !waiters.contains(rank) && among(it, &it.locked).any(is_in_the_way)
        });
        holders.map(|it| *it.0).collect()
    }

    fn awaited_leavers(&self) -> BTreeSet<RankId> {
        let leavers =
            BTreeSet::from_iter(self.calls().filter(|it| it.1.is_finalize()).map(|it| it.0));
        let waits = Vec::from_iter(self.calls().filter(|it| !leavers.contains(&it.0)));
        // If most have finished, what the rest wait in is the odd thing.
        let are_few = leavers.len() * 2 <= self.standstill.ranks.len();
        let is_vague = |it: &Call| {
            it.any_peer || (are_few && it.peers.is_empty() && it.communicator.is_none())
        };
        if !waits.is_empty() && waits.iter().all(|it| is_vague(it.1)) {
            return leavers;
        }
        let (mut awaited, mut reached) = (BTreeSet::new(), BTreeMap::new());
        for (rank, call) in waits.into_iter().filter(|it| !it.1.any_peer) {
            // A wait for several requests also names the peers of those that are done.
            let is_awaited = |peer: &&RankId| {
                self.is_uneven(rank, **peer)
                    .unwrap_or(are_few || call.peers.len() == 1)
            };
            let peers = call.peers.iter().filter_map(|it| self.by_number.get(it));
            awaited.extend(peers.filter(|it| leavers.contains(it)).filter(is_awaited));

            let on = call
                .communicator
                .as_ref()
                .filter(|_| are_few && call.peers.is_empty());
            let on = on.and_then(|it| self.standstill.ranks[&rank].communicator(it));
            reached.extend(on.map(|it| (&it.id, it.collectives)));
        }
        let is_late = |it: &Communicator| {
            reached
                .get(&it.id)
                .is_some_and(|&most| it.collectives < most)
        };
        let calls = leavers
            .iter()
            .filter_map(|it| Some((it, self.standstill.ranks[it].calls()?)));
        awaited.extend(
            calls
                .filter(|it| it.1.communicators.iter().any(is_late))
                .map(|it| it.0),
        );
        awaited
    }

    /// Whether `own` has posted more for `peer` than that has matched.
    fn is_uneven(&self, own: RankId, peer: RankId) -> Option<bool> {
        let (own, theirs) = (self.exchange(own, peer)?, self.exchange(peer, own)?);
        Some(own.received.count > theirs.sent.count || own.sent.count > theirs.received.count)
    }
}
