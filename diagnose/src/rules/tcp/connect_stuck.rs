//! `connect-stuck`: a rank listens, and a peer's connect to it gets no answer.
//!
//! A rendezvous server that has yet to start has no listener, so waiting for it is not judged.

use std::net::IpAddr;

use fabwrap_record::log::{InterfaceAddress, SocketState};

use crate::job::tcp::{TcpConnection, TcpEnd};
use crate::model::ending::{abnormal_end, collapse};
use crate::rules::places::{self, Fault, Place, links_of};
use crate::rules::prelude::*;

const RULE: Rule = Rule::new("connect-stuck", Domain::Fabric, 16, Signal::Tcp)
    .shows(NoConnect)
    .causes(&[HALTS, causes(&[TcpStall], Hosts, Halting)]);
pub const CHECK: Check = Check::step(&[RULE], &[Signal::Tcp], |scope| {
    let places = places::group(scope.links, waits(scope)).into_iter();
    Vec::from_iter(places.filter_map(|(place, waits)| finding(scope, place, &waits)))
});

/// How many times `--stall`. A busy server makes its clients try for a while.
const LONGEST_WAIT: u32 = 6;
/// Attempts that are at most this far apart count as one wait.
const LONGEST_PAUSE: Duration = Duration::from_secs(15);

pub struct Wait<'a> {
    pub attempt: &'a TcpConnection<'a>,
    pub since: Time,
    pub until: Time,
    attempts: usize,
}

impl Wait<'_> {
    fn lasted(&self) -> Duration {
        self.until.since(self.since)
    }
}

/// For each rank and address its last run of attempts, if none has succeeded since and it was long enough.
pub fn waits<'a>(scope: &Scope<'a>) -> Vec<Fault<'a, Wait<'a>>> {
    let job = scope.job;
    let tcp = scope.links.iter().filter_map(|it| Some((it, it.tcp()?)));
    let (mut attempts, connections): (Vec<_>, Vec<_>) = tcp.partition(|(_, it)| it.is_attempt());
    attempts.sort_by_key(|(_, it)| it.from.since());
    let mut waits = BTreeMap::<_, Fault<Wait>>::new();
    for (link, attempt) in attempts {
        let since = attempt.from.since().max(attempt.to.since());
        let until = attempt.from.until().min(attempt.to.until());
        let key = (attempt.from.rank, attempt.from.remote());
        let earlier = waits.remove(&key).map(|(_, wait)| wait);
        let earlier = earlier.filter(|wait| since <= wait.until + LONGEST_PAUSE);
        let wait = Wait {
            attempt,
            since: earlier.as_ref().map_or(since, |wait| wait.since),
            until: earlier.as_ref().map_or(until, |wait| wait.until.max(until)),
            attempts: earlier.map_or(1, |wait| wait.attempts + 1),
        };
        waits.insert(key, (link, wait));
    }
    for (_, TcpConnection { from, .. }) in connections {
        let key = (from.rank, from.remote());
        let opened = from.socket.opened.map(|at| from.node.time(at));
        if let Some((_, wait)) = waits.get(&key)
            && Some(wait.since) < opened
        {
            waits.remove(&key);
        }
    }

    // A library or a user may give up sooner.
    let collapse = collapse(job, scope.step);
    let is_long = |wait: &Wait| {
        let led_to_it = collapse.is_some_and(|at| {
            wait.since + job.thresholds.stall <= at && at <= wait.until + LONGEST_PAUSE
        });
        wait.lasted() >= job.thresholds.stall * if led_to_it { 1 } else { LONGEST_WAIT }
    };
    waits.into_values().filter(|it| is_long(&it.1)).collect()
}

fn finding(scope: &Scope, place: Place, waits: &[Fault<Wait>]) -> Option<Finding> {
    let job = scope.job;
    let links = links_of(waits);
    let since = waits.iter().map(|(_, wait)| wait.since).min()?;
    let longest = waits.iter().map(|(_, wait)| wait.lasted()).max()?;
    let mut finding = place.blame(job, RULE, since, &links);
    let (words, lasted) = (place.words(&links), text::duration(longest));
    finding.summary = format!("a TCP connect {words} has had no answer for {lasted}");
    // Libraries try each of a peer's addresses, and carry on with those that work.
    let holds_up = |(_, wait): &Fault<Wait>| {
        let rank = &job[wait.attempt.from.rank];
        let has_failed = abnormal_end(rank).is_some_and(|(at, _)| at <= wait.until + LONGEST_PAUSE);
        let last = rank.timeline().spans().next_back();
        let has_moved_on = last.is_some_and(|it| it.last_progress > wait.until + LONGEST_PAUSE);
        has_failed || (scope.stands(rank.id) && !has_moved_on)
    };
    if job.succeeded() || !waits.iter().any(holds_up) {
        (finding.level, finding.state, finding.stops_job) = (Level::Note, State::Cleared, false);
    }

    let lines = waits.iter().map(|(it, wait)| {
        let (route, attempts) = (it.route(job), text::count(wait.attempts, "attempt"));
        format!("{route}: no answer to {attempts}, though that rank listens there")
    });
    finding.list(4, "connection", lines);
    let ends = waits.iter().flat_map(|(_, Wait { attempt: it, .. })| {
        [(it.from, it.from.local()), (it.to, it.from.remote())]
    });
    let doubled = ends.filter_map(|(end, at)| doubled_subnet(&end, at.ip()));
    finding.list(2, "host", BTreeSet::from_iter(doubled));
    let is_full = |(_, wait): &Fault<Wait>| {
        wait.attempt.to.socket.description.state == SocketState::Overflowing
    };
    finding.fix = if waits.iter().all(is_full) {
        finding.add("the listener's backlog is full, so its kernel drops the connects");
        finding.rule.domain = Domain::Program;
        "look at the listening rank, not the network: have it accept sooner, or raise its backlog and net.core.somaxconn".into()
    } else {
        let checks = "the routes and firewall rules (ranks need all high ports)";
        place.advice(links[0].transport(), checks, "connects get no answer")
    };
    Some(finding)
}

/// Without policy routing the kernel answers through the first of two such interfaces, whichever was asked.
fn doubled_subnet(end: &TcpEnd, address: IpAddr) -> Option<String> {
    let inside = end.node.addresses().filter(|it| contains(it, address));
    let names = BTreeSet::from_iter(inside.map(|it| &it.interface));
    let (host, list) = (end.node.host, names.iter().join(" and "));
    let what = format!("{host} has {list} in the subnet of {address}");
    (names.len() > 1).then(|| what + ", which works only with a routing rule for each")
}

fn contains(subnet: &InterfaceAddress, address: IpAddr) -> bool {
    let shared_bits = match (subnet.address, address) {
        (IpAddr::V4(one), IpAddr::V4(other)) => (one.to_bits() ^ other.to_bits()).leading_zeros(),
        (IpAddr::V6(one), IpAddr::V6(other)) => (one.to_bits() ^ other.to_bits()).leading_zeros(),
        _ => return false,
    };
    shared_bits >= subnet.prefix.into()
}
