//! Links over verbs, from counted posts and completions, sequence numbers and timed sends.

use std::collections::BTreeMap;
use std::time::Duration;

use fabwrap_record::log::{CompletionError, FlowPeer, QpId, QpState, Time};

use super::{
    Cohort, Endpoint, Episode, Failure, FailureKind, Proof, RailRates, Slow, Source, Transport,
    Window,
};
use crate::job::{Connection, End, Job};
use crate::logs::{FlowLog, QpLog, SendStall, Sending};
use crate::model::Signal;
use crate::model::coverage::silence;
use crate::model::ending::{TIE, ending};
use crate::statistics::total;
use crate::text;

pub static VERBS: Transport = Transport {
    name: "RDMA",
    // Healthy pairs that share links differ by less.
    slow: 2.0,
    signal: Signal::Traffic,
    is_test: false,
    is_answered_by_kernel: false,
    stall_checks: "the cables, switch ports, routes and filters",
    speed_checks: "the links, switch ports and PCIe slots",
    benchmark: "ib_write_bw",
};

/// One or two may be lost on a sound fabric, since nothing promises a datagram's arrival.
const FEWEST_DATAGRAMS: u64 = 3;

/// With its start and its end.
type Loss = (Proof, Time, Option<Time>);

impl<'a> Source<'a> for Connection<'a> {
    fn transport(&self) -> &'static Transport {
        &VERBS
    }

    fn ends(&self) -> [Endpoint<'a>; 2] {
        let near = (Some(self.from.rank), Some(self.from.port()));
        let far = (self.to.map(|to| to.rank), self.to_port());
        [near, far].map(|(rank, port)| Endpoint {
            host: port.map(|it| it.host),
            rank,
            port,
        })
    }

    fn bytes(&self) -> u64 {
        self.bytes()
    }

    fn route(&self, job: &Job) -> String {
        let end = |end: End, number| {
            format!("{} ({} QP {number})", job.rank_list([end.rank]), end.port())
        };
        let far = match self.to {
            Some(to) => end(to, self.remote.number),
            None => {
                let peers =
                    Vec::from_iter(job.mirrors.possible_peers(&self.from).map(|it| it.rank));
                match peers.is_empty() {
                    true => format!("{} QP {}", self.address(), self.remote.number),
                    false => format!("QP {} of one of {}", self.remote.number, job.placed(peers)),
                }
            }
        };
        let near = end(self.from, self.from.qp.description.number);
        format!("{near} to {far}")
    }

    fn episodes(&self, job: &Job) -> Vec<Episode> {
        let from = self.from;
        let losses = match (self.datagrams, self.to) {
            (Some(sent), Some(to)) => lost_datagrams(job, &from, sent, &to),
            (Some(_), None) => Vec::new(),
            (None, to) => lost_sends(job, &from, to),
        };
        let episodes = losses.into_iter().map(|(proof, since, until)| {
            let readings = from.qp.sendings.iter();
            let readings = readings.filter(|it| from.node.time(it.last_read) >= since);
            let resends = readings
                .map(|it| it.resends)
                .max_by_key(|it| (it.timeouts, it.not_ready));
            Episode {
                proof,
                since,
                until,
                closed: from.gone(),
                resends: resends.unwrap_or_default(),
            }
        });
        episodes.collect()
    }

    fn failure(&self, job: &Job) -> Option<Failure> {
        let error = self.from.qp.error().filter(|_| self.datagrams.is_none())?;
        let at = self.from.node.time(error.at);
        let kind = match meaning(error).0 {
            FailureKind::RetryExceeded if !ever_worked(self) => FailureKind::Unreachable,
            kind => kind,
        };
        let peer_failed = |to: End| {
            to.qp
                .error()
                .is_some_and(|theirs| theirs.status != error.status)
                || to.gone().is_some_and(|gone| gone < at)
                || silence(job, &job[to.rank]).is_some()
        };
        let is_consequence = ending(job, job.step_of(self.from.rank)).is_some_and(|it| it <= at)
            || (!kind.is_refusal() && self.to.is_some_and(peer_failed));
        Some(Failure {
            at,
            kind,
            completion: Some(error),
            is_consequence,
        })
    }

    fn windows(&self, each: &mut dyn FnMut(Window)) {
        let timings = self.from.qp.send_timings.iter();
        for (traffic, windows) in timings.filter(|_| self.datagrams.is_none()) {
            for window in windows {
                each(Window {
                    end: self.from.node.time(window.end()),
                    size: traffic.size,
                    is_read: traffic.is_read,
                    at_least: window.at_least(),
                    at_most: window.at_most(),
                    blames_path: true,
                });
            }
        }
    }

    fn cohort(&self, rates: &RailRates<'a>) -> Option<Cohort<'a>> {
        let to = self.to_port().filter(|_| self.leaves_host())?;
        Some(Cohort::Rate(
            rates.get(&self.from.port()).min(rates.get(&to)).copied(),
        ))
    }

    fn describe(&self, job: &Job, slow: &Slow) -> [String; 2] {
        let (near, far) = (self.from.port(), self.to_port().unwrap_or(self.from.port()));
        let (from, to) = if slow.is_read {
            (far, near)
        } else {
            (near, far)
        };
        let [own, usual] = [slow.picoseconds_a_byte, slow.usual].map(text::speed);
        let manner = if slow.is_noisy {
            "varying, as with loss or congestion"
        } else {
            "steady, as with a limit on the rate"
        };
        let onset = text::duration(slow.since.since(job.step_of(self.from.rank).started));
        let history = match slow.earlier.map(text::speed) {
            Some(earlier) => {
                format!("a step down from {earlier}, by {onset} into the run; since then {manner}")
            }
            None => {
                format!("slow by {onset} into the run, and not seen to be faster before; {manner}")
            }
        };
        let size = slow.size >> 10;
        [
            format!(
                "{from} to {to}: bursts of {size} KiB move at {own}, on comparable pairs at {usual}"
            ),
            history,
        ]
    }
}

/// What an `ibv_wc_status` means.
pub(crate) fn meaning(error: CompletionError) -> (FailureKind, &'static str) {
    use FailureKind::*;
    match error.status {
        1 => (Mismatch, "local length error"),
        4 => (Access, "local protection error"),
        8 => (Access, "local access error"),
        9 => (Mismatch, "remote invalid request"),
        10 => (Access, "remote access error"),
        11 => (Mismatch, "remote operation error"),
        12 => (RetryExceeded, "transport retry count exceeded"),
        13 => (NoBuffers, "receiver-not-ready retry count exceeded"),
        _ => (Other, "error"),
    }
}

pub(crate) fn ever_worked(connection: &Connection) -> bool {
    let ends = connection.known_ends();
    // Where completions are unseen, nothing shows that it has never worked.
    let may_have =
        |qp: &QpLog| qp.is_direct() && qp.expectations.last().is_none_or(|it| it.next.0 != 0);
    ends.map(|end| end.qp)
        .any(|qp| qp.counts.sends_completed > 0 || qp.counts.receives_completed > 0 || may_have(qp))
}

/// By completions where sends are signalled, and else by sequence numbers.
fn lost_sends<'a>(job: &Job<'a>, from: &End<'a>, to: Option<End<'a>>) -> Vec<Loss> {
    let limit = job.thresholds.stall;
    let time = |at| from.node.time(at);
    let overdue = |it: &SendStall| {
        let proof = Proof::Completions(it.sends);
        (proof, time(it.since), it.resumed.map(time))
    };
    let mut losses = Vec::from_iter(from.qp.stalls.iter().map(overdue));
    let is_new = |&(_, since, _): &Loss| {
        !losses.iter().any(|&(_, from, until)| {
            from <= since + limit && until.is_none_or(|until| since < until)
        })
    };
    // Where the peer is one of several, the packets must be missing at all of them.
    let lost = |sending| {
        let others = job.mirrors.possible_peers(from).filter(|_| to.is_none());
        let mut each = to
            .into_iter()
            .chain(others)
            .map(|to| lost_packets(from, sending, &to, limit));
        let first = each.next()??;
        Some(first).filter(|it| is_new(it) && each.all(|it| it.is_some()))
    };
    losses.extend(Vec::from_iter(from.qp.sendings.iter().filter_map(lost)));
    losses
}

/// Whether the kernel lists the sender in the error state, and the receiver not. An error that the receiver
/// answers with puts both there.
pub(crate) fn has_given_up(from: &End, to: &End) -> bool {
    let is_in_error = |end: &End| {
        let qp = &end.qp.description;
        qp.remote.is_some_and(|it| !it.has_address())
            && matches!(qp.states.last(), Some((QpState::Err, _)))
    };
    is_in_error(from) && !is_in_error(to)
}

/// For an unsignalled send, whose loss leaves neither end waiting for a completion.
fn lost_packets(from: &End, sending: &Sending, to: &End, limit: Duration) -> Option<Loss> {
    let resends = sending.resends;
    let has_counters = resends.timeouts.is_some() || resends.not_ready.is_some();
    let is_calm = has_counters && !resends.any() && !has_given_up(from, to);
    if sending.last_read < sending.last_post + limit || is_calm {
        return None;
    }
    let posted = from.node.time(sending.last_post);
    let last_read = from.node.time(sending.last_read);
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
                .confirmed?
                .ahead_of(expectation.next)
                .filter(|_| expectation.last_read >= expectation.first_read + TIE)?;
            let moved = expectations
                .get(index + 1)
                .map(|next| to.node.time(next.first_read));
            Some((Proof::Packets(missing), posted, moved))
        })
}

/// Arrivals are known by the sender's queue-pair number alone. Another sender with the same number
/// can hide a loss, but cannot cause a false one.
fn lost_datagrams(job: &Job, from: &End, sent: &FlowLog, to: &End) -> Vec<Loss> {
    if to.qp.description.completions_unseen {
        return Vec::new();
    }
    let limit = job.thresholds.stall;
    let (sender, receiver) = (from.node, to.node);
    let flow = to.qp.flows.get(&FlowPeer::From(from.qp.description.number));
    let arrivals = || flow.iter().flat_map(|flow| &flow.growths);
    let counted = receiver.time(receiver.log.counted_at);
    let horizon = to.gone().map_or(counted, |gone| gone.min(counted));
    let lasts = || arrivals().map(|growth| Some(receiver.time(growth.last)));
    let starts = [None].into_iter().chain(lasts());
    let ends = arrivals().map(|growth| receiver.time(growth.after));
    let ends = ends.zip(lasts()).chain([(horizon, None)]);

    let silences = starts
        .zip(ends)
        .filter(|&(start, (end, _))| start.is_none_or(|start| start + limit <= end));
    let lost = silences.filter_map(|(start, (end, cleared))| {
        let first = sent.growths.partition_point(|growth| {
            start.is_some_and(|start| sender.time(growth.after) < start + TIE)
        });
        let later = sent.growths[first..].iter();
        let within = Vec::from_iter(later.take_while(|it| sender.time(it.last) + TIE <= end));
        let since = sender.time(within.first()?.last);
        let latest = sender.time(within.last()?.last);
        let datagrams = total(within.iter().map(|growth| growth.datagrams));
        // A datagram is counted when it is polled for.
        let polls_since = job[to.rank].timeline().at(end - TIE)?.polls_since?;
        let lasted = end.since(since.max(polls_since));
        let keeps_going = datagrams >= FEWEST_DATAGRAMS && latest >= since + limit / 4;
        (keeps_going && lasted >= limit).then_some((Proof::Datagrams(datagrams), since, cleared))
    });
    lost.collect()
}

/// Queue pairs whose sequence numbers would settle a suspicion at their peer: by node log, each
/// with the time of the post in question, so that none need be asked about twice.
pub fn sequence_questions<'a>(job: &Job<'a>) -> BTreeMap<(&'a str, QpId), Time> {
    let questions = job.connections.iter().filter_map(|connection| {
        let (from, to) = (connection.from, connection.to?);
        let sending = from.qp.sendings.last().filter(|it| it.resends.any())?;
        let is_open = from.gone().is_none() && to.gone().is_none();
        let peer = (to.node.name.as_str(), to.qp.description.id);
        is_open.then_some((peer, sending.last_post))
    });
    questions.collect()
}
