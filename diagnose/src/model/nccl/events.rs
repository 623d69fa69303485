//! Whose turn it is, by NCCL's own events: a kernel waits for the members whose kernel has not started.

use std::collections::{BTreeMap, BTreeSet};

use fabwrap_record::log::{Communicator, Kernel, Operation, Rank};

use super::{Counts, Turn};
use crate::job::Job;
use crate::model::Signal;
use crate::model::standstill::Standstill;

pub fn find(job: &Job, standstill: &Standstill, counts: &Counts) -> Option<Turn> {
    let at = standstill.since + standstill.lasted;
    let running = |&rank| {
        let fronts = job[rank].kernels_at(at).iter();
        fronts.filter(|it| it.state == Kernel::Running)
    };
    // By communicator and member, or for a collective all members: a rank that waits for them.
    let awaited = standstill.ranks.keys().flat_map(|rank| {
        running(rank).filter_map(|front| {
            let peer = match front.operation {
                Some(Operation::Send(peer) | Operation::Receive(peer)) => Some(peer),
                _ => None,
            };
            Some(((front.communicator.as_deref()?, peer), *rank))
        })
    });
    let awaited = BTreeMap::from_iter(awaited);
    let idle = standstill.ranks.iter().filter(|(rank, still)| {
        // It may be waiting itself, in a collective that gives no events.
        let is_known = |it: &Communicator| {
            let is_unused = it
                .last_collective
                .as_ref()
                .is_none_or(|it| it == "ncclCommSplit");
            is_unused || job[**rank].kernel_at(&it.id, at).is_some()
        };
        running(rank).next().is_none() && still.communicators().all(is_known)
    });
    let late = Vec::from_iter(idle.filter_map(|(&rank, still)| {
        still.communicators().find_map(|own| {
            // A broadcast's root may have finished what the rest are still in.
            let is_behind = job[rank].kernel_at(&own.id, at)? == Kernel::Queued
                || own.collectives < counts.get(&*own.id)?.collectives;
            let in_collective = awaited.get(&(&*own.id, None)).filter(|_| is_behind);
            let waiter = awaited
                .get(&(&*own.id, Some(Rank(own.rank))))
                .or(in_collective)?;
            Some((rank, *waiter, &own.id))
        })
    }));
    let &(_, waiter, id) = late.first()?;
    let operation = job[waiter].operation_at(id, at);
    let operation = operation.unwrap_or_else(|| "an operation".into());
    Some(Turn {
        ranks: BTreeSet::from_iter(late.iter().map(|it| it.0)),
        is_one_place: late.len() == 1,
        source: Signal::Kernels,
        evidence: format!("other GPUs wait in {operation}, and no NCCL kernel runs on its own"),
    })
}
