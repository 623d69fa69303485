//! `stalled-pair` for queue pairs that show posts and no completions, without a query of the adapter.
//!
//! All ranks wait, and a port keeps retransmitting. The doorbell records say to which peers it may
//! be doing so, and the calls say who waits for whom. Other jobs add to the port's counter, so
//! this is a suspect until the sender gives up.

use std::collections::{BTreeMap, BTreeSet};

use fabwrap_record::log::{CallKind, Doing, QpKind, Resending, Time};

use super::places::{Place, route};
use super::rank_died::abnormal_end;
use super::stalls::TIE;
use super::standstill::{self, activity};
use crate::job::{Connection, Job, Member, Step};
use crate::{Finding, Level, Rule, text};

pub const UNTRIED: &str =
    "completions are unobserved on mlx5's direct path, whose decoder has not yet run on hardware";
const CONFIRM: &str =
    "run with --query-adapter to have the adapter confirm it and name the connection";

/// A connection whose last post may be what its port retransmits.
struct Candidate<'j, 'a> {
    connection: &'j Connection<'a>,
    peer: &'a str,
    last_post: Time,
    resending: &'a Resending,
    /// One end's call waits for a message from this sender to this receiver.
    is_awaited: bool,
}

pub struct Unacknowledged {
    pub finding: Finding,
    /// The retransmits began with the wait, so it is unlikely to be the program's own.
    pub explains_wait: bool,
}

pub fn judge(job: &Job, step: &Step) -> Option<Unacknowledged> {
    let (members, at) = (job.members(step), standstill::moment(job, step));
    if job.succeeded() || members.iter().all(|rank| rank.process.resending.is_empty()) {
        return None;
    }
    let mut since = step.started;
    for rank in members.iter().filter(|rank| !rank.had_ended(at)) {
        let quiet = rank
            .quiet_at(at)
            .filter(|quiet| quiet.doing == Doing::Waiting)?;
        since = since.max(rank.node.time(quiet.since));
    }

    let mut by_host = BTreeMap::<&str, Vec<Candidate>>::new();
    let own = job
        .connections
        .iter()
        .filter(|it| std::ptr::eq(job.step_of(it.from.rank), step));
    for candidate in own.filter_map(|connection| candidate(job, connection, at)) {
        by_host
            .entry(candidate.connection.from.node.host)
            .or_default()
            .push(candidate);
    }
    for candidates in by_host.values_mut() {
        if candidates.iter().any(|it| it.is_awaited) {
            candidates.retain(|it| it.is_awaited);
        }
    }
    let place = place(&by_host)?;
    let is_there = |it: &&Candidate| {
        let hosts = [it.connection.from.node.host, it.peer];
        match place {
            Place::Between(one, other) => {
                hosts.contains(&one) && other.is_some_and(|other| hosts.contains(&other))
            }
            Place::Host(host) => hosts.contains(&host),
            Place::Fabric => true,
        }
    };
    let candidates: Vec<_> = by_host.values().flatten().filter(is_there).collect();
    let explains_wait = candidates.iter().any(|it| {
        let began = it.connection.from.node.time(it.resending.began);
        it.resending.was_calm && began + job.thresholds.stall >= it.last_post
    });
    let mut finding = finding(job, place, &candidates, since, at);
    let gave_up = |it: &&Candidate| {
        let end = abnormal_end(&job[it.connection.from.rank]);
        standstill::ending(job, step).is_none()
            && end.is_some_and(|(ended, _)| ended <= at + TIE * 2)
    };
    if explains_wait && candidates.iter().any(gave_up) {
        finding.level = Level::Cause;
        finding
            .evidence
            .push("the sender then failed, as UCX does when its retries are used up".into());
    }
    Some(Unacknowledged {
        finding,
        explains_wait,
    })
}

fn candidate<'j, 'a>(
    job: &Job<'a>,
    connection: &'j Connection<'a>,
    at: Time,
) -> Option<Candidate<'j, 'a>> {
    let (from, to) = (connection.from, connection.to?);
    let (sender, receiver, qp) = (&job[from.rank], &job[to.rank], &from.qp.description);
    let is_open = from
        .gone()
        .into_iter()
        .chain(to.gone())
        .all(|gone| gone > at);
    if !from.qp.is_direct() || qp.kind != QpKind::Rc || !is_open || from.node.host == to.node.host {
        return None;
    }
    let last_post = from.node.time(from.qp.posts?.1);
    let (logged, resending) = sender
        .process
        .resending
        .get(&(qp.local.device.clone(), qp.local.port?))?;
    let is_of_this_wait = *logged > sender.quiet_at(at)?.since;
    // An attempt may take four times its timeout.
    let may_still_retry = qp
        .retry_budget()
        .is_none_or(|budget| at <= last_post + budget * 4 + job.thresholds.stall);
    (is_of_this_wait && may_still_retry && !is_known_to_have_arrived(connection)).then(|| {
        Candidate {
            connection,
            peer: to.node.host,
            last_post,
            resending,
            is_awaited: waits_for(receiver, sender, CallKind::Send, at)
                || waits_for(sender, receiver, CallKind::Receive, at),
        }
    })
}

fn is_known_to_have_arrived(connection: &Connection) -> bool {
    let qp = connection.from.qp;
    let sent = qp
        .sendings
        .last()
        .filter(|sending| qp.posts.is_some_and(|(_, last)| sending.last_post >= last));
    let expected = connection.to.and_then(|to| to.qp.expectations.last());
    sent.zip(expected)
        .is_some_and(|(sent, expected)| sent.next == expected.next)
}

/// Whether `rank` is in a call that names `other`, unless that is of the kind `except`.
fn waits_for(rank: &Member, other: &Member, except: CallKind, at: Time) -> bool {
    let number = other
        .quiet_at(at)
        .and_then(|quiet| quiet.calls.as_ref()?.world_rank);
    let calls = rank.quiet_at(at).and_then(|quiet| quiet.calls.as_ref());
    calls.iter().flat_map(|calls| &calls.current).any(|call| {
        call.name.starts_with("MPI_")
            && call.kind != except
            && !call.any_peer
            && number.is_some_and(|number| call.peers.contains(&number))
    })
}

/// The smallest place that accounts for every host that retransmits.
fn place<'a>(by_host: &BTreeMap<&'a str, Vec<Candidate<'_, 'a>>>) -> Option<Place<'a>> {
    let with_peers = |(&host, candidates): (&&'a str, &Vec<Candidate<'_, 'a>>)| {
        candidates
            .iter()
            .map(|it| it.peer)
            .chain([host])
            .collect::<BTreeSet<_>>()
    };
    let common = by_host
        .iter()
        .map(with_peers)
        .reduce(|one, other| &one & &other)?;
    let hosts: Vec<_> = by_host.keys().copied().collect();
    Some(
        match (&hosts[..], &Vec::from_iter(common.iter().copied())[..]) {
            (&[_], &[one, other]) => Place::Between(one, Some(other)),
            (&[one, other], _) if common.contains(one) && common.contains(other) => {
                Place::Between(one, Some(other))
            }
            (&[host], _) | (_, &[host]) => Place::Host(host),
            _ => Place::Fabric,
        },
    )
}

fn finding(job: &Job, place: Place, candidates: &[&Candidate], since: Time, at: Time) -> Finding {
    let connections: Vec<_> = candidates.iter().map(|it| it.connection).collect();
    let senders = text::host_list(connections.iter().map(|it| it.from.node.host));
    let mut finding = place.blame(job, Rule::StalledPair, since, &connections);
    let (words, fix) = match place {
        Place::Between(..) => (
            place.words(&connections),
            format!("{CONFIRM}; {}", place.advice()),
        ),
        Place::Host(host) => (
            format!("between {host} and one or more other hosts"),
            format!("{CONFIRM}; check that host's link and its paths to these peers"),
        ),
        Place::Fabric => {
            (finding.ranks, finding.hosts) = Default::default();
            (format!("from {senders}"), CONFIRM.into())
        }
    };
    finding.summary = format!(
        "RDMA {words} seems to have been stalled for {}",
        text::duration(at.since(since))
    );
    (finding.level, finding.fix) = (Level::Suspect, fix);

    let posts = candidates.iter().map(|it| {
        let receiver = it.connection.to.and_then(|to| job[to.rank].quiet_at(at));
        format!(
            "{}: last posted {} before, by its doorbell record; the receiver {}",
            route(job, it.connection),
            text::duration(at.since(it.last_post)),
            receiver.map_or_else(|| "runs".into(), activity)
        )
    });
    finding.evidence = text::at_most(3, "connection", posts);
    let ports: BTreeMap<_, _> = candidates
        .iter()
        .map(|it| (it.connection.from.port(), it.resending.retransmits))
        .collect();
    let resent = ports.into_iter().map(|(port, count)| {
        format!(
            "{port} has counted {}, also while all ranks wait (all jobs on the port)",
            text::count(count, "retransmit")
        )
    });
    finding.evidence.extend(text::at_most(2, "port", resent));
    finding.evidence.push(UNTRIED.into());
    finding
}

#[cfg(test)]
#[path = "tests/unacknowledged.rs"]
mod tests;
