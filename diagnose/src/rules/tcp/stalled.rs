//! `stalled-pair` over TCP: data is sent again and again, and the peer's kernel does not answer.
//!
//! The kernel answers for a rank that is stopped or does not read, so those never look like this.

use std::collections::BTreeSet;
use std::time::Duration;

use fabwrap_record::log::{Blockage, Blocked, Time};

use super::{Group, Traffic};
use crate::job::tcp::{TcpConnection, pairs};
use crate::job::{Job, RankId};
use crate::rules::stalls::TIE;
use crate::rules::standstill;
use crate::{Finding, Level, Rule, State, text};

struct Stall {
    blockage: Blockage,
    since: Time,
    lasted: Duration,
    is_cleared: bool,
}

pub fn judge(traffic: &Traffic) -> Vec<Finding> {
    let stalls = traffic.connections.iter().flat_map(|connection| {
        let all = connection.from.socket.blockages.iter();
        all.filter_map(|&(blockage, ended)| {
            Some((*connection, stall(traffic, connection, blockage, ended)?))
        })
    });
    let (cleared, ongoing): (Vec<_>, Vec<_>) = stalls.partition(|(_, stall)| stall.is_cleared);
    let (mut cleared, ongoing) = (traffic.group(cleared), traffic.group(ongoing));
    cleared.retain(|old| ongoing.iter().all(|group| group.place != old.place));
    let groups = ongoing.into_iter().chain(cleared);
    groups.filter_map(|group| finding(traffic, group)).collect()
}

fn stall(
    traffic: &Traffic,
    TcpConnection { from, to }: &TcpConnection,
    blockage: Blockage,
    ended: Option<Time>,
) -> Option<Stall> {
    let (job, since) = (traffic.job, from.node.time(blockage.since));
    let (peer, settled) = (&job[to.rank], since + job.thresholds.stall / 2);
    // A node that has not been heard from since may be down, which is `rank-died`.
    let awaits_peer = ended.is_none()
        && peer.exit().is_none()
        && peer.node.last_heard() < settled.max(since + TIE);
    let was_ending = standstill::ending(job, traffic.step).is_some_and(|at| at <= settled);
    if blockage.why != Blocked::Unanswered || peer.had_ended(settled) || awaits_peer || was_ending {
        return None;
    }
    let until = ended.map_or(traffic.until(from), |at| from.node.time(at));
    Some(Stall {
        blockage,
        since,
        lasted: until.since(since),
        is_cleared: ended.is_some() || job.succeeded(),
    })
}

fn finding(traffic: &Traffic, mut group: Group<Stall>) -> Option<Finding> {
    let job = traffic.job;
    group.faults.sort_by_key(|(_, stall)| stall.since);
    let (_, first) = group.faults.first()?;
    let longest = group.faults.iter().map(|(_, stall)| stall.lasted).max()?;
    let mut finding = group.blame(job, Rule::StalledPair, first.since);
    let (words, lasted) = (group.words(), text::duration(longest));
    finding.summary = format!("TCP {words} has been stalled for {lasted}");

    let mut ends = group.faults.iter().flat_map(|(it, _)| [it.from, it.to]);
    if first.is_cleared {
        (finding.level, finding.state) = (Level::Suspect, State::Cleared);
        finding.summary = format!("TCP {words} stalled for {lasted} and then cleared");
    } else if !ends.any(|end| traffic.stands(end.rank)) {
        // It may be a side channel that the job can do without, or the ranks are yet to be found waiting.
        if longest < job.thresholds.stall * 2 {
            return None;
        }
        (finding.level, finding.stops_job) = (Level::Suspect, false);
        finding.summary += ", though the ranks go on";
    }
    let lines = group
        .faults
        .iter()
        .map(|(connection, Stall { blockage, .. })| {
            format!(
                "{}: {} unacknowledged, and no answer to {}",
                connection.route(job),
                text::count(blockage.bytes, "byte"),
                text::count(blockage.attempts, "retransmit")
            )
        });
    finding.evidence = text::at_most(4, "connection", lines);
    finding.evidence.push(
        "packets are lost: a receiver that merely did not read would answer that it has no room"
            .into(),
    );
    finding.fix = group.advice("the links, routes, MTUs and firewalls");
    Some(finding)
}

/// For ranks that wait for each other: whether TCP has done its part, if it is what they depend on.
pub fn delivery(job: &Job, ranks: &BTreeSet<RankId>) -> Option<String> {
    let is_theirs =
        |it: &TcpConnection| ranks.contains(&it.from.rank) || ranks.contains(&it.to.rank);
    let theirs = || job.tcp.connections.iter().filter(|it| is_theirs(it));
    let blocked = theirs().find_map(|it| match it.from.socket.blockages.last()? {
        (blockage, None) => Some((it, blockage)),
        _ => None,
    });
    if let Some((it, blockage)) = blocked {
        let [to, from] = [it.to, it.from].map(|end| job.rank_list([end.rank]));
        let bytes = text::count(blockage.bytes, "byte");
        return Some(match blockage.why {
            Blocked::Unread => format!(
                "the network owes nothing, but {to} does not read what {from} sends over TCP: {bytes} wait"
            ),
            Blocked::Unanswered => {
                format!("{to} has not acknowledged {bytes} that {from} sent over TCP")
            }
        });
    }
    let has_rdma = job.ends.iter().any(|end| ranks.contains(&end.rank));
    let carries_data = pairs(job)
        .iter()
        .any(|pair| is_theirs(&pair.connection) && pair.is_bulk(job));
    (carries_data && !has_rdma).then(|| {
        format!(
            "the network owes nothing: no data waits on {}",
            text::count(theirs().count(), "TCP connection")
        )
    })
}

#[cfg(test)]
#[path = "tests/stalled.rs"]
mod tests;
