//! `stalled-pair` where delivery is unseen, and only MPI's counts or a port's retransmits and the last posts point to
//! it. Other jobs add to the port's counter, so this is a suspect until the sender gives up.

use super::places::{self, Place, links_of};
use super::prelude::*;
use super::stalled_pair::{STALLED_PAIR, UNTRIED};
use crate::job::PortName;
use crate::model::ending::{TIE, abnormal_end};
use crate::model::link::rdma::VERBS;
use crate::model::mpi;
use crate::model::retransmits::Candidate;

const SUSPECTED: Rule = STALLED_PAIR.causes(&[]).guess();
/// The retransmits began with the wait, so the wait is unlikely to be the program's own.
const WITH_THE_WAIT: Rule =
    SUSPECTED.causes(&[causes(&[Absence, Deadlock], Anywhere, Always), HANGS]);
pub const CHECK: Check = Check::step(&[], &[Signal::Traffic], |scope| {
    let counted = by_counts(scope).filter(|all| !all.is_empty());
    counted.unwrap_or_else(|| Vec::from_iter(by_retransmits(scope)))
});

const QUERY: &str =
    "run with --query-adapter to have the adapter confirm it and name the connection";
const PROBE: &str = "run fabwrap probe on these hosts to confirm it";

/// A library calls a message complete once it has left, so only the receiver can miss it.
fn by_counts(scope: &Scope) -> Option<Vec<Finding>> {
    let (job, standstill) = (scope.job, scope.standstill.as_ref()?);
    let is_proved = scope.links.iter().any(|link| link.open_stall().is_some());
    (standstill.all_wait() && !is_proved && !job.succeeded()).then_some(())?;
    let undelivered = mpi::undelivered(job, standstill);
    let lost = scope.links.iter().filter_map(|link| {
        let messages = link.messages().filter(|it| it.leaves_host())?;
        let ends = [messages.from, messages.to];
        // A send that is outstanding may be a long one, and is judged by its size.
        let is_lost = undelivered.contains(&ends.map(|it| it.rank)) && messages.outstanding() == 0;
        is_lost.then_some((link, &job[messages.from.rank]))
    });
    let places = places::group(scope.links, lost.collect()).into_iter();
    let findings = places.map(|(place, lost)| {
        let (links, lasted) = (links_of(&lost), text::duration(standstill.lasted));
        let transport = links[0].transport();
        let mut finding = place.blame(job, WITH_THE_WAIT, standstill.since, &links);
        let (name, words) = (transport.name, place.words(&links));
        finding.summary = format!("{name} {words} seems to have been stalled for {lasted}");
        finding.fix = place.advice_on_stall(transport);
        let line = |link: &&Link| {
            format!(
                "{}: a message was sent, and its receive has not completed",
                link.route(job)
            )
        };
        finding.list(3, "connection", links.iter().map(line));
        let resends = scope
            .suspected_stall
            .iter()
            .flat_map(|it| it.candidates.keys());
        let resends =
            Vec::from_iter(resends.filter(|&&host| lost.iter().any(|it| it.1.node.host == host)));
        if resends.is_empty() {
            finding.level = Level::Suspect;
        } else {
            let line = format!(
                "the ports of {} keep retransmitting",
                text::host_list(resends.into_iter().copied())
            );
            finding.cite(Signal::Ports, [line]);
        }
        finding
    });
    Some(findings.collect())
}

fn by_retransmits<'a>(scope: &Scope<'a>) -> Option<Finding> {
    let (job, at, stall) = (scope.job, scope.moment, scope.suspected_stall.as_ref()?);
    let place = place(&stall.candidates)?;
    let is_there = |it: &&Candidate| {
        let hosts = [it.sender.node.host, it.receiver.node.host];
        match place {
            Place::Between(one, other) => {
                hosts.contains(&one) && other.is_some_and(|other| hosts.contains(&other))
            }
            Place::Host(host) => hosts.contains(&host),
            Place::Fabric => true,
        }
    };
    let candidates = Vec::from_iter(stall.candidates.values().flatten().filter(is_there));
    let began_with_wait = candidates.iter().any(|it| {
        let began = it.sender.node.time(it.resending.began);
        it.resending.was_calm && began + job.thresholds.stall >= it.last_post
    });
    let links = Vec::from_iter(candidates.iter().map(|it| it.link));
    let rule = if began_with_wait {
        WITH_THE_WAIT
    } else {
        SUSPECTED
    };
    let mut finding = place.blame(job, rule, stall.since, &links);
    let is_direct = links.iter().any(|link| link.rdma().is_some());
    let confirm = if is_direct { QUERY } else { PROBE };
    let words = match place {
        Place::Between(..) => {
            finding.fix = place.advice_on_stall(&VERBS);
            finding.fix.advice.insert_str(0, &format!("{confirm}; "));
            place.words(&links)
        }
        Place::Host(host) => {
            finding.fix =
                format!("{confirm}; check that host's link and its paths to these peers").into();
            format!("between {host} and one or more other hosts")
        }
        Place::Fabric => {
            (finding.ranks, finding.hosts, finding.fix) = ([].into(), [].into(), confirm.into());
            format!("from {}", text::host_list(stall.candidates.keys().copied()))
        }
    };
    finding.level = Level::Suspect;
    let lasted = text::duration(at.since(stall.since));
    finding.summary = format!("RDMA {words} seems to have been stalled for {lasted}");

    let posts = candidates.iter().map(|it| {
        let (route, age) = (it.link.route(job), text::duration(at.since(it.last_post)));
        let receiver = it.receiver.timeline().at(at);
        let state = receiver.map_or("runs".into(), |span| span.to_string());
        let source = it.link.rdma().map_or("", |_| ", by its doorbell record");
        format!("{route}: last posted {age} before{source}; the receiver {state}")
    });
    finding.list(3, "connection", posts);
    let count = |it: &&Candidate<'a>| {
        let (host, device) = (it.sender.node.host, it.resending.device.as_str());
        let port = Some(it.resending.port);
        (PortName { host, device, port }, it.resending.retransmits)
    };
    let ports = BTreeMap::from_iter(candidates.iter().map(count));
    let resent = ports.into_iter().map(|(port, count)| {
        let count = text::count(count, "retransmit");
        format!("{port} has counted {count}, also while all ranks wait (all jobs on the port)")
    });
    finding.cite(Signal::Ports, text::at_most(2, "port", resent));
    if is_direct {
        finding.add(UNTRIED);
    }

    let gave_up = |it: &&Candidate| {
        let end = abnormal_end(it.sender);
        end.is_some_and(|(ended, _)| ended <= at + TIE * 2)
    };
    if began_with_wait && scope.ending().is_none() && candidates.iter().any(gave_up) {
        finding.level = Level::Cause;
        let line = "the sender then failed, as UCX does when its retries are used up";
        finding.cite(Signal::Processes, [line.into()]);
    }
    Some(finding)
}

/// The smallest place that accounts for every host that retransmits.
fn place<'a>(by_host: &BTreeMap<&'a str, Vec<Candidate<'a>>>) -> Option<Place<'a>> {
    let with_peers = by_host.iter().map(|(&host, candidates)| {
        BTreeSet::from_iter(
            candidates
                .iter()
                .map(|it| it.receiver.node.host)
                .chain([host]),
        )
    });
    let common = Vec::from_iter(with_peers.reduce(|one, other| &one & &other)?);
    let hosts = Vec::from_iter(by_host.keys().copied());
    Some(match (&hosts[..], &common[..]) {
        (&[_], &[one, other]) => Place::Between(one, Some(other)),
        (&[one, other], _) if common.contains(&one) && common.contains(&other) => {
            Place::Between(one, Some(other))
        }
        (&[host], _) | (_, &[host]) => Place::Host(host),
        _ => Place::Fabric,
    })
}
