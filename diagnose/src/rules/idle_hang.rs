//! `idle-hang`: ranks wait for each other, agree on their collectives, and nothing is on its way.

use std::collections::BTreeSet;

use super::standstill::{Standstill, Still};
use super::wait_graph::WaitGraph;
use crate::job::{Connection, Job, RankId, differences};
use crate::{Finding, Level, Rule, text};

pub fn judge(
    job: &Job,
    standstill: &Standstill,
    graph: &WaitGraph,
    knot: &BTreeSet<RankId>,
) -> Option<Finding> {
    let first = &standstill.ranks[knot.first()?];
    // A lone process that polls is a server without work.
    if standstill.ranks.len() == 1 && first.blocking_calls().is_empty() {
        return None;
    }
    let mut finding = Finding::blaming(job, Rule::IdleHang, standstill.since, knot.iter().copied());
    let is_cycle = graph.is_certain(knot);
    let may_work = |still: &Still| still.in_doubt || still.waits_for_nccl();
    let may_end = !standstill.overdue || standstill.may_be_setting_up();
    if (may_end && !is_cycle) || knot.iter().any(|rank| may_work(&standstill.ranks[rank])) {
        finding.level = Level::Suspect;
    }

    // One rank may be left in a call that its only partner has finished. That one did no wrong, but the pair is the place.
    let concerned = if standstill.ranks.len() == 2 {
        standstill.ranks.keys().copied().collect()
    } else {
        knot.clone()
    };
    finding.hosts.extend(
        concerned
            .iter()
            .map(|&rank| job[rank].node.host.to_string()),
    );
    let (ranks, lasted) = (
        job.placed(knot.iter().copied()),
        text::duration(standstill.lasted),
    );
    let is_left_behind =
        first.collectives().next().is_some() && knot.len() < standstill.ranks.len();
    finding.summary = match knot.len() {
        _ if is_left_behind => {
            format!("{ranks} did not get out of a collective that all have entered, for {lasted}")
        }
        1 => format!("{ranks} has waited for {lasted} for a message that nobody sends"),
        _ => format!("{ranks} have waited for each other for {lasted}"),
    };

    finding.evidence = standstill.evidence(job, concerned.iter().copied());
    let others: Vec<_> = standstill
        .ranks
        .keys()
        .copied()
        .filter(|rank| !concerned.contains(rank))
        .collect();
    if !others.is_empty() {
        finding
            .evidence
            .push(format!("only waiting for them: {}", job.rank_list(others)));
    }
    let over_tcp = super::tcp::delivery(job, &concerned);
    finding
        .evidence
        .push(over_tcp.unwrap_or_else(|| delivery(job, &concerned)));
    finding
        .evidence
        .extend(differences::between_hosts(job, &concerned));
    finding.fix = if is_cycle {
        "each waits for a message that the other has not sent: check the order and tags of these calls. If only some hosts hang, compare runs: fabwrap report DIR DIR..."
    } else if standstill.may_be_setting_up() {
        "the library may only be slow to start or end, as on a busy host or file system: take a second dump, and see whether the stacks have moved"
    } else {
        "compare the ranks' stacks in the dump, and use like hosts and one build of the library. If only some hosts hang, compare runs: fabwrap report DIR DIR..."
    }
    .into();
    Some(finding)
}

/// What is known of whether the fabric has done its part.
fn delivery(job: &Job, ranks: &BTreeSet<RankId>) -> String {
    let is_open = |it: &&Connection| {
        it.datagrams.is_none() && ranks.contains(&it.from.rank) && it.to.is_some()
    };
    let connections: Vec<_> = job.connections.iter().filter(is_open).collect();
    let owed = connections
        .iter()
        .fold(0u64, |sum, it| sum.saturating_add(it.from.qp.counts.owed()));
    let agree = |it: &&&Connection| {
        let numbers = || {
            Some((
                it.from.qp.sendings.last()?.next,
                it.to?.qp.expectations.last()?.next,
            ))
        };
        numbers().is_some_and(|(sent, expected)| sent.ahead_of(expected).is_none())
    };
    let (all, confirmed) = (
        text::count(connections.len(), "connection"),
        connections.iter().filter(agree).count(),
    );
    if connections.is_empty()
        || connections
            .iter()
            .any(|it| it.from.qp.is_unobserved() || it.from.qp.description.completions_unseen)
            && confirmed < connections.len()
    {
        "whether all that was sent arrived was not observed: their traffic does not go through counted verbs calls".into()
    } else if confirmed == connections.len() {
        format!(
            "the fabric owes nothing: all that was sent arrived, by both ends' packet sequence numbers on {all}"
        )
    } else if owed == 0 {
        format!(
            "the fabric owes nothing: all that was sent arrived, as far as completions show on {all}"
        )
    } else {
        format!(
            "no connection is stalled, but nobody has polled for the completion of {}",
            text::count(owed, "send")
        )
    }
}

#[cfg(test)]
#[path = "tests/idle_hang.rs"]
mod tests;
