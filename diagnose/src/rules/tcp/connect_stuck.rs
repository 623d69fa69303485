//! `connect-stuck`: a rank listens, and a peer's connect to it gets no answer.
//!
//! A rendezvous server that has yet to start has no listener, so waiting for it is not judged.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::time::Duration;

use fabwrap_record::log::{InterfaceAddress, SocketState, Time};

use super::wrong_interface::is_ambiguous;
use super::{Group, Traffic};
use crate::job::tcp::{TcpConnection, TcpEnd};
use crate::rules::{rank_died, standstill};
use crate::{Finding, Level, Rule, State, text};

/// How many times `--stall`. A busy server makes its clients try for a while.
const PATIENCE: u32 = 6;
/// Attempts with no longer a pause between them are one wait.
const LONGEST_PAUSE: Duration = Duration::from_secs(15);

pub struct Wait {
    pub since: Time,
    pub until: Time,
    attempts: usize,
}

impl Wait {
    fn lasted(&self) -> Duration {
        self.until.since(self.since)
    }
}

/// For each rank and address its last run of attempts, if none has succeeded since and it was long enough.
pub fn waits<'a>(traffic: &Traffic<'_, 'a>) -> Vec<(TcpConnection<'a>, Wait)> {
    let job = traffic.job;
    let mut attempts = traffic.attempts.clone();
    attempts.sort_by_key(|it| it.from.since());
    let mut waits = BTreeMap::<_, (TcpConnection, Wait)>::new();
    for attempt in attempts {
        let since = attempt.from.since().max(attempt.to.since());
        let until = traffic.until(&attempt.from).min(traffic.until(&attempt.to));
        let key = (attempt.from.rank, attempt.from.remote());
        let earlier = waits.remove(&key).map(|(_, wait)| wait);
        let earlier = earlier.filter(|wait| since <= wait.until + LONGEST_PAUSE);
        let wait = Wait {
            since: earlier.as_ref().map_or(since, |wait| wait.since),
            until: earlier.as_ref().map_or(until, |wait| wait.until.max(until)),
            attempts: earlier.map_or(1, |wait| wait.attempts + 1),
        };
        waits.insert(key, (attempt, wait));
    }
    for TcpConnection { from, .. } in &traffic.connections {
        let key = (from.rank, from.remote());
        let opened = from.socket.opened.map(|at| from.node.time(at));
        if waits
            .get(&key)
            .is_some_and(|(_, wait)| Some(wait.since) < opened)
        {
            waits.remove(&key);
        }
    }

    // A library or a user may give up sooner.
    let deaths = job
        .members(traffic.step)
        .iter()
        .filter_map(rank_died::abnormal_end);
    let collapse = deaths
        .map(|(at, _)| at)
        .chain(standstill::ending(job, traffic.step))
        .min();
    let is_long = |wait: &Wait| {
        let led_to_it = collapse.is_some_and(|at| {
            wait.since + job.thresholds.stall <= at && at <= wait.until + LONGEST_PAUSE
        });
        wait.lasted() >= job.thresholds.stall * if led_to_it { 1 } else { PATIENCE }
    };
    waits
        .into_values()
        .filter(|(_, wait)| is_long(wait))
        .collect()
}

/// With `has_wrong_interface`, connects to an address that several hosts own are explained already.
pub fn judge(traffic: &Traffic, has_wrong_interface: bool) -> Vec<Finding> {
    let mut waits = waits(traffic);
    waits.retain(|(it, _)| !has_wrong_interface || !is_ambiguous(traffic, it.from.remote().ip()));
    let groups = traffic.group(waits).into_iter();
    groups
        .filter_map(|group| finding(traffic, &group))
        .collect()
}

fn finding(traffic: &Traffic, group: &Group<Wait>) -> Option<Finding> {
    let job = traffic.job;
    let since = group.faults.iter().map(|(_, wait)| wait.since).min()?;
    let longest = group.faults.iter().map(|(_, wait)| wait.lasted()).max()?;
    let mut finding = group.blame(job, Rule::ConnectStuck, since);
    finding.summary = format!(
        "a TCP connect {} has had no answer for {}",
        group.words(),
        text::duration(longest)
    );
    // Libraries try each of a peer's addresses, and carry on with those that work.
    let holds_up = |(it, wait): &(TcpConnection, Wait)| {
        let rank = &job[it.from.rank];
        let has_failed =
            rank_died::abnormal_end(rank).is_some_and(|(at, _)| at <= wait.until + LONGEST_PAUSE);
        let has_moved_on =
            rank.process.spells.last().is_some_and(|spell| {
                rank.node.time(spell.quiet.since) > wait.until + LONGEST_PAUSE
            });
        has_failed || (traffic.stands(rank.id) && !has_moved_on)
    };
    if job.succeeded() || !group.faults.iter().any(holds_up) {
        (finding.level, finding.state, finding.stops_job) = (Level::Note, State::Cleared, false);
    }

    let lines = group.faults.iter().map(|(it, wait)| {
        let attempts = text::count(wait.attempts, "attempt");
        format!(
            "{}: no answer to {attempts}, though that rank listens there",
            it.route(job)
        )
    });
    finding.evidence = text::at_most(4, "connection", lines);
    let ends = group
        .faults
        .iter()
        .flat_map(|(it, _)| [(it.from, it.from.local()), (it.to, it.from.remote())]);
    let doubled: BTreeSet<_> = ends
        .filter_map(|(end, at)| doubled_subnet(&end, at.ip()))
        .collect();
    finding.evidence.extend(text::at_most(2, "host", doubled));
    let is_full = |(it, _): &(TcpConnection, Wait)| {
        it.to.socket.description.state == SocketState::Overflowing
    };
    finding.fix = if group.faults.iter().all(is_full) {
        finding
            .evidence
            .push("the listener's backlog is full, so its kernel drops the connects".into());
        "look at the listening rank, not the network: have it accept sooner, or raise its backlog and net.core.somaxconn".into()
    } else {
        group.advice("the firewalls, which must let ranks use any high port, and the routes")
    };
    Some(finding)
}

/// Without policy routing the kernel answers through the first of two such interfaces, whichever was asked.
fn doubled_subnet(end: &TcpEnd, address: IpAddr) -> Option<String> {
    let all = end.node.log.tcp.network.addresses.iter();
    let names: BTreeSet<_> = all
        .filter(|it| contains(it, address))
        .map(|it| it.interface.as_str())
        .collect();
    (names.len() > 1).then(|| {
        format!(
            "{} has {} in the subnet of {address}, which works only with a routing rule for each",
            end.node.host,
            Vec::from_iter(names).join(" and ")
        )
    })
}

fn contains(subnet: &InterfaceAddress, address: IpAddr) -> bool {
    let shared_bits = match (subnet.address, address) {
        (IpAddr::V4(one), IpAddr::V4(other)) => (one.to_bits() ^ other.to_bits()).leading_zeros(),
        (IpAddr::V6(one), IpAddr::V6(other)) => (one.to_bits() ^ other.to_bits()).leading_zeros(),
        _ => return false,
    };
    shared_bits >= subnet.prefix.into()
}

#[cfg(test)]
#[path = "tests/connect_stuck.rs"]
mod tests;
