//! Finds what was sent and has not arrived, from any source of progress.

use std::collections::BTreeMap;
use std::time::Duration;

use fabwrap_record::log::{Doing, FlowPeer, Polls, QpId, Resends, Time};

use super::standstill;
use crate::job::{Connection, End, Job};
use crate::logs::{FlowLog, Sending};

/// What is left of the difference between two hosts' clocks after correction.
pub const TIE: Duration = Duration::from_secs(1);
/// One or two may be lost on a sound fabric, since nothing promises a datagram's arrival.
const FEWEST_DATAGRAMS: u64 = 3;

pub struct Stall<'a> {
    pub connection: Connection<'a>,
    pub sign: Sign,
    pub since: Time,
    /// When it moved again.
    pub cleared: Option<Time>,
    pub resends: Resends,
    /// The peer had ended or was frozen, so the fabric is not at fault.
    pub peer_failed: bool,
    /// The peer's node has not been heard from since, so it may be down.
    pub awaits_peer: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Sign {
    /// This many signalled sends have no completion although their queue is polled.
    Owed(u64),
    /// The receiver has yet to get this many packets.
    Packets(u32),
    /// This many datagrams went out while none came in.
    Datagrams(u64),
}

type Episode = (Sign, Time, Option<Time>);

pub fn find<'a>(job: &Job<'a>) -> Vec<Stall<'a>> {
    let limit = job.thresholds.stall;
    let mut stalls = Vec::new();
    for &connection in &job.connections {
        let from = connection.from;
        let mut episodes: Vec<Episode> = Vec::new();
        match (connection.datagrams, connection.to) {
            (Some(sent), Some(to)) => episodes.extend(lost_datagrams(job, &from, sent, &to)),
            (Some(_), None) => {}
            (None, to) => {
                let time = |at| from.node.time(at);
                episodes.extend(from.qp.debts.iter().map(|debt| {
                    (
                        Sign::Owed(debt.sends),
                        time(debt.since),
                        debt.repaid.map(time),
                    )
                }));
                let lost = to.into_iter().flat_map(|to| {
                    from.qp
                        .sendings
                        .iter()
                        .filter_map(move |sending| lost_packets(&from, sending, &to, limit))
                });
                let is_new = |since: Time| {
                    !episodes.iter().any(|&(_, from, until)| {
                        from <= since + limit && until.is_none_or(|until| since < until)
                    })
                };
                let lost: Vec<_> = lost.filter(|&(_, since, _)| is_new(since)).collect();
                episodes.extend(lost);
            }
        }
        // Ranks that are being ended stop answering.
        let ending = standstill::ending(job, job.step_of(from.rank));
        episodes.retain(|&(_, since, _)| ending.is_none_or(|ending| since + limit / 2 < ending));
        stalls.extend(
            episodes
                .into_iter()
                .map(|episode| Stall::new(job, connection, episode)),
        );
    }
    stalls
}

impl<'a> Stall<'a> {
    fn new(job: &Job, connection: Connection<'a>, (sign, since, cleared): Episode) -> Self {
        let (from, limit) = (connection.from, job.thresholds.stall);
        let peer = connection.to.map(|to| &job[to.rank]);
        let is_frozen = |at| {
            peer.and_then(|peer| peer.quiet_at(at))
                .is_some_and(|quiet| matches!(quiet.doing, Doing::Stopped | Doing::Blocked))
        };
        let readings = from
            .qp
            .sendings
            .iter()
            .filter(|sending| from.node.time(sending.last_read) >= since);
        let resends = readings
            .map(|sending| sending.resends)
            .max_by_key(|resends| (resends.timeouts, resends.not_ready));
        let heard_by = since + (limit / 2).max(TIE);
        Self {
            connection,
            sign,
            since,
            // A job that succeeded was not held up for good.
            cleared: cleared.or(job
                .logs
                .exit
                .filter(|_| job.succeeded())
                .map(|(at, _)| from.gone().unwrap_or(at))),
            resends: resends.unwrap_or_default(),
            peer_failed: peer.is_some_and(|peer| peer.had_ended(since + limit / 2))
                || is_frozen(since + limit),
            awaits_peer: cleared.is_none()
                && peer
                    .is_some_and(|peer| peer.exit().is_none() && peer.node.last_heard() < heard_by),
        }
    }

    /// Whether the two ends and the path between them are left as suspects.
    pub fn is_between_living(&self) -> bool {
        !self.peer_failed && !self.awaits_peer
    }
}

/// For an unsignalled send, whose loss leaves neither end owed a completion.
fn lost_packets(from: &End, sending: &Sending, to: &End, limit: Duration) -> Option<Episode> {
    let Resends {
        timeouts,
        not_ready,
    } = sending.resends;
    let has_counters = timeouts.is_some() || not_ready.is_some();
    if sending.last_read < sending.last_post + limit || (has_counters && !sending.resends.any()) {
        return None;
    }
    let (posted, last_read) = (
        from.node.time(sending.last_post),
        from.node.time(sending.last_read),
    );
    // The receiver's reading must be well after the post by any clock, and not by a whole wrap.
    let settled = posted + limit.saturating_sub(TIE).max(TIE * 2);
    let expectations = &to.qp.expectations;
    let first =
        expectations.partition_point(|expectation| to.node.time(expectation.last_read) < settled);
    let candidates = expectations.iter().enumerate().skip(first);
    candidates
        .take_while(|(_, expectation)| to.node.time(expectation.first_read) <= last_read + limit)
        .find_map(|(index, expectation)| {
            let missing = sending
                .next
                .ahead_of(expectation.next)
                .filter(|_| expectation.last_read >= expectation.first_read + TIE)?;
            let moved = expectations
                .get(index + 1)
                .map(|next| to.node.time(next.first_read));
            Some((Sign::Packets(missing), posted, moved))
        })
}

/// Arrivals are known by the sender's queue-pair number alone. Namesakes can hide a loss, but not feign one.
fn lost_datagrams(job: &Job, from: &End, sent: &FlowLog, to: &End) -> Vec<Episode> {
    if to.qp.description.completions_unseen {
        return Vec::new();
    }
    let limit = job.thresholds.stall;
    let arrivals = to
        .qp
        .flows
        .get(&FlowPeer::From(from.qp.description.number))
        .map_or(&[][..], |flow| &flow.growths);
    let horizon = to
        .gone()
        .unwrap_or(Time(u64::MAX))
        .min(to.node.time(to.node.log.counted_at));
    let starts = [None].into_iter().chain(
        arrivals
            .iter()
            .map(|growth| Some(to.node.time(growth.last))),
    );
    let ends = arrivals
        .iter()
        .map(|growth| (to.node.time(growth.after), Some(to.node.time(growth.last))))
        .chain([(horizon, None)]);

    let silences = starts
        .zip(ends)
        .filter(|&(start, (end, _))| start.is_none_or(|start| start + limit <= end));
    let lost = silences.filter_map(|(start, (end, cleared))| {
        let first = sent.growths.partition_point(|growth| {
            start.is_some_and(|start| from.node.time(growth.after) < start + TIE)
        });
        let within = || {
            sent.growths[first..]
                .iter()
                .take_while(|growth| from.node.time(growth.last) + TIE <= end)
        };
        let (since, latest) = (
            from.node.time(within().next()?.last),
            from.node.time(within().last()?.last),
        );
        let datagrams = within().fold(0u64, |sum, growth| sum.saturating_add(growth.datagrams));
        // A datagram is counted when it is polled for.
        let receiver = &job[to.rank];
        let polling = receiver
            .quiet_at(end - TIE)
            .filter(|quiet| quiet.doing == Doing::Waiting)?;
        let polls_since = match polling.polls {
            Polls::No => return None,
            Polls::Since(first) => first.max(polling.doing_since),
            Polls::Unknown => polling.doing_since,
        };
        let lasted = end.since(since.max(receiver.node.time(polls_since)));
        let keeps_going = datagrams >= FEWEST_DATAGRAMS && latest >= since + limit / 4;
        (keeps_going && lasted >= limit).then_some((Sign::Datagrams(datagrams), since, cleared))
    });
    lost.collect()
}

/// Queue pairs whose sequence numbers would settle a suspicion at their peer: by node log, each
/// with the time of the post in question, so that none need be asked about twice.
pub fn sequence_questions<'a>(job: &Job<'a>) -> BTreeMap<(&'a str, QpId), Time> {
    let questions = job.connections.iter().filter_map(|connection| {
        let (from, to) = (
            connection.from,
            connection.to.filter(|to| to.gone().is_none())?,
        );
        let sending = from
            .qp
            .sendings
            .last()
            .filter(|sending| sending.resends.any() && from.gone().is_none())?;
        Some(((to.node.name, to.qp.description.id), sending.last_post))
    });
    questions.collect()
}
