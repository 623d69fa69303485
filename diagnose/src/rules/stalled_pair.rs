//! `stalled-pair` and `receiver-not-ready`: what one rank sends does not get to the other.
//!
//! The port's counters tell the two apart: a lost packet is sent again after a timeout, a refused
//! one after the receiver's answer that it has no buffer.

use std::collections::BTreeMap;

use fabwrap_record::log::{Doing, Time};

use super::places::{self, Place, route};
use super::stalls::{Sign, Stall};
use super::standstill::{self, activity};
use crate::job::{Job, RankId, differences};
use crate::{Finding, Level, Rule, State, text};

pub fn judge(job: &Job, stalls: &[Stall]) -> Vec<Finding> {
    let living = stalls.iter().filter(|stall| stall.is_between_living());
    let (refused, lost): (Vec<_>, Vec<_>) = living.partition(|stall| is_refused(stall));

    let (cleared, ongoing): (Vec<_>, Vec<_>) =
        lost.into_iter().partition(|stall| stall.cleared.is_some());
    let ongoing = places::group(job, ongoing, |stall| &stall.connection);
    let mut cleared = places::group(job, cleared, |stall| &stall.connection);
    cleared.retain(|place, _| !ongoing.contains_key(place));
    let mut findings: Vec<_> = ongoing
        .into_iter()
        .chain(cleared)
        .map(|(place, stalls)| stalled(job, place, stalls))
        .collect();

    let mut by_receiver = BTreeMap::<RankId, Vec<_>>::new();
    for (to, stall) in refused
        .into_iter()
        .filter_map(|stall| Some((stall.connection.to?, stall)))
    {
        by_receiver.entry(to.rank).or_default().push(stall);
    }
    findings.extend(
        by_receiver
            .into_iter()
            .map(|(receiver, stalls)| not_ready(job, receiver, &stalls)),
    );
    findings
}

pub fn is_refused(stall: &Stall) -> bool {
    stall.connection.to.is_some()
        && stall.resends.not_ready.unwrap_or(0) > stall.resends.timeouts.unwrap_or(0)
}

fn until(job: &Job, stall: &Stall) -> Time {
    let from = stall.connection.from;
    stall
        .cleared
        .or(from.gone())
        .unwrap_or(job.step_of(from.rank).last_heard)
}

fn stalled(job: &Job, place: Place, mut stalls: Vec<&Stall>) -> Finding {
    stalls.sort_by_key(|stall| stall.since);
    let connections: Vec<_> = stalls.iter().map(|stall| &stall.connection).collect();
    let (first, words) = (stalls[0], place.words(&connections));
    let mut finding = place.blame(job, Rule::StalledPair, first.since, &connections);
    let longest = stalls
        .iter()
        .map(|stall| until(job, stall).since(stall.since))
        .max()
        .unwrap_or_default();
    if first.cleared.is_some() {
        (finding.level, finding.state) = (Level::Suspect, State::Cleared);
        finding.summary = format!(
            "RDMA {words} stalled for {} and then cleared",
            text::duration(longest)
        );
    } else {
        finding.summary = format!(
            "RDMA {words} has been stalled for {}",
            text::duration(longest)
        );
    }

    finding.evidence = text::at_most(
        4,
        "connection",
        stalls.iter().map(|stall| describe(job, stall)),
    );
    if let Some((resent, stall)) = stalls
        .iter()
        .filter_map(|stall| Some((stall.resends.timeouts.filter(|&count| count > 0)?, stall)))
        .max_by_key(|(count, _)| *count)
    {
        let port = stall.connection.from.port();
        finding.evidence.push(format!(
            "{port} has since counted {} for want of an acknowledgement (all jobs on the port)",
            text::count(resent, "retransmit")
        ));
    }
    if connections.iter().any(|it| it.from.qp.is_direct()) {
        finding.evidence.push(super::unacknowledged::UNTRIED.into());
    }
    if stalls.iter().any(|stall| {
        stall
            .connection
            .from
            .qp
            .error()
            .is_some_and(|error| error.is_retry_exceeded())
    }) {
        finding
            .evidence
            .push("the adapter then gave up: transport retry count exceeded (status 12)".into());
    }
    finding
        .evidence
        .extend(peer_state(job, first).filter(|_| first.cleared.is_none()));
    if matches!(place, Place::Between(..)) {
        finding
            .evidence
            .extend(differences::between_hosts(job, &finding.ranks));
    }
    let closed_early = |stall: &&Stall| {
        stall
            .connection
            .to
            .and_then(|to| to.gone())
            .is_some_and(|gone| gone < stall.since + job.thresholds.stall / 2)
    };
    finding.fix = if stalls.iter().all(closed_early) {
        "the receiver had closed its queue pair, so look at the program's order of shutdown, not at the fabric".into()
    } else {
        place.advice()
    };
    finding
}

fn peer_state(job: &Job, stall: &Stall) -> Option<String> {
    let peer = &job[stall.connection.to?.rank];
    let at = standstill::moment(job, &job.steps[peer.step]);
    let state = peer.quiet_at(at).map_or_else(|| "runs".into(), activity);
    (!peer.had_ended(at)).then(|| {
        format!(
            "the receiver, {}, is alive and {state}",
            job.rank_list([peer.id])
        )
    })
}

fn describe(job: &Job, stall: &Stall) -> String {
    let what = match stall.sign {
        Sign::Owed(sends) => format!(
            "no completion for {}, though the queue is polled",
            text::count(sends, "signalled send")
        ),
        Sign::Packets(packets) => format!(
            "by both ends' sequence numbers {} never arrived",
            text::count(packets, "packet")
        ),
        Sign::Datagrams(datagrams) => format!(
            "{} went out and none arrived, though the receiver polls",
            text::count(datagrams, "datagram")
        ),
    };
    format!("{}: {what}", route(job, &stall.connection))
}

fn not_ready(job: &Job, receiver: RankId, stalls: &[&Stall]) -> Finding {
    let since = stalls
        .iter()
        .map(|stall| stall.since)
        .min()
        .unwrap_or_default();
    let mut finding = refusing(job, receiver, since);
    let doing = job[receiver].quiet_at(standstill::moment(job, job.step_of(receiver)));
    if stalls.iter().all(|stall| stall.cleared.is_some()) {
        // A receiver that was busy for a while is how many a healthy program works.
        (finding.level, finding.state) = (Level::Note, State::Cleared);
    } else if doing.is_none_or(|quiet| quiet.doing != Doing::Waiting) {
        let overdue = stalls.iter().any(|stall| {
            stall.cleared.is_none() && until(job, stall) >= stall.since + job.thresholds.idle
        });
        finding.level = if overdue { Level::Suspect } else { Level::Note };
    }
    finding.evidence = text::at_most(
        4,
        "connection",
        stalls.iter().map(|stall| describe(job, stall)),
    );
    let (stall, answers) = (stalls[0], stalls[0].resends.not_ready.unwrap_or(0));
    finding.evidence.push(format!(
        "{} has since got {} (all jobs on the port), so the path works",
        stall.connection.from.port(),
        text::count(answers, "receiver-not-ready answer")
    ));
    if stall.connection.from.qp.description.rnr_retry == Some(7) {
        finding
            .evidence
            .push("with rnr_retry 7 the sender tries for ever".into());
    }
    finding
        .evidence
        .extend(peer_state(job, stall).filter(|_| finding.state == State::Ongoing));
    finding
}

/// Yet to be given its evidence.
pub fn refusing(job: &Job, receiver: RankId, since: Time) -> Finding {
    Finding {
        summary: format!("{} posts no receive buffers for what it is sent", job.placed([receiver])),
        fix: "look at the receiver, not the fabric: have it post receives sooner or more of them, or have senders wait for credit".into(),
        ..Finding::blaming(job, Rule::ReceiverNotReady, since, [receiver])
    }
}

#[cfg(test)]
#[path = "tests/stalled_pair.rs"]
mod tests;
