//! `stalled-pair` and `receiver-not-ready`: what one rank sends does not get to the other.
//!
//! The port's counters tell the two apart: a lost packet is sent again after a timeout, a refused
//! one after the receiver's answer that it has no buffer.

use super::places::{self, Fault, Place, links_of};
use super::prelude::*;
use crate::job::differences;
use crate::model::ending::moment;
use crate::model::link::FailureKind::{RetryExceeded, Unreachable};
use crate::model::link::Stall;
use crate::model::link::rdma::has_given_up;

pub const STALLED_PAIR: Rule = Rule::new("stalled-pair", Domain::Fabric, 17, Signal::Traffic)
    .shows(Stall)
    .causes(&[HALTS, CUTS_TCP]);
const OVER_TCP: Rule = STALLED_PAIR.shows(TcpStall).causes(&[HALTS]);
const CLEARED: Rule = STALLED_PAIR.shows(Congestion).causes(&[]);
const NOT_READY: Rule = Rule::new("receiver-not-ready", Domain::Program, 15, Signal::Traffic)
    .shows(NoBuffers)
    .causes(&[HALTS]);
pub const CHECK: Check = Check::job(&[STALLED_PAIR, NOT_READY], |model| {
    let mut all = Vec::<Finding>::new();
    for links in model.networks() {
        let mut found = judge(model.job, links);
        found.retain(|new| !all.iter().any(|known| says_all_of(known, new)));
        all.retain(|known| !found.iter().any(|new| says_all_of(new, known)));
        all.extend(found);
    }
    all
});

pub const UNTRIED: &str =
    "completions are unobserved on mlx5's direct path, whose decoder has not yet run on hardware";

type Stalled<'a> = Fault<'a, &'a Stall>;

/// One cut stalls both a library's operations and the queue pairs beneath them.
fn says_all_of(one: &Finding, other: &Finding) -> bool {
    let kind = |it: &Finding| (it.step, it.shows(), it.level, it.state);
    kind(one) == kind(other) && !other.paths.is_empty() && other.paths.is_subset(&one.paths)
}

fn judge<'a>(job: &Job, links: &'a [Link<'a>]) -> Vec<Finding> {
    let stalls = links
        .iter()
        .flat_map(|link| link.stalls().iter().map(move |stall| (link, stall)));
    let living = stalls.filter(|(_, stall)| stall.is_peer_alive());
    let (refused, lost): (Vec<_>, Vec<_>) = living.partition(|(_, stall)| stall.is_refused);
    let (cleared, ongoing) = lost.into_iter().partition(|(_, stall)| stall.is_cleared);
    let (mut cleared, ongoing) = (places::group(links, cleared), places::group(links, ongoing));
    cleared.retain(|place, _| !ongoing.contains_key(place));
    let places = ongoing.into_iter().chain(cleared);

    let by_receiver = refused.into_iter().grouped_by(|it| it.0.ends()[1].rank);
    let receivers = by_receiver
        .iter()
        .filter_map(|(&rank, it)| Some(not_ready(job, rank?, it)));
    let paths = places.filter_map(|(place, stalls)| stalled(job, place, stalls));
    paths.chain(receivers).collect()
}

fn stalled(job: &Job, place: Place, mut stalls: Vec<Stalled>) -> Option<Finding> {
    stalls.sort_by_key(|(_, stall)| stall.since);
    let (links, (link, first)) = (links_of(&stalls), stalls[0]);
    let transport = link.transport();
    let longest = stalls.iter().map(|(_, it)| it.lasted()).max()?;
    let rule = match link.tcp() {
        _ if first.is_cleared => CLEARED,
        Some(_) => OVER_TCP,
        None => STALLED_PAIR,
    };
    let mut finding = place.blame(job, rule, first.since, &links);
    let what = format!("{} {}", transport.name, place.words(&links));
    let lasted = text::duration(longest);
    finding.summary = format!("{what} has been stalled for {lasted}");
    finding.fix = place.advice_on_stall(transport);
    cite_links(job, &mut finding, &stalls);

    if transport.is_test {
        finding.summary = format!("{what} answered at first, and then stalled in the pair test");
    } else if first.is_cleared {
        finding.clear(Level::Suspect);
        finding.summary = format!("{what} stalled for {lasted} and then cleared");
    } else if link.tcp().is_some() && !holds_up_ranks(job, &links) {
        // It may be a side channel that the job can do without, or the ranks are yet to be found waiting.
        (longest >= job.thresholds.stall * 2).then_some(())?;
        (finding.level, finding.stops_job) = (Level::Suspect, false);
        finding.summary += ", though the ranks go on";
    }
    if link.tcp().is_some() {
        let line = "packets are lost: a receiver that merely did not read would answer that it has no room";
        finding.add(line);
    } else if link.rdma().is_some() {
        add_rdma_details(job, &mut finding, &stalls);
    } else if !transport.is_test {
        cite_receiver(job, &mut finding, link);
    }
    Some(finding)
}

fn holds_up_ranks(job: &Job, links: &[&Link]) -> bool {
    let at = links[0].step.map(|step| moment(job, &job.steps[step]));
    let ends = links.iter().flat_map(|link| link.ends());
    let mut ranks = ends.filter_map(|end| end.rank);
    ranks.any(|rank| at.and_then(|at| job[rank].timeline().at(at)).is_some())
}

fn add_rdma_details(job: &Job, finding: &mut Finding, stalls: &[Stalled]) {
    let rdma = || stalls.iter().filter_map(|it| Some((it.0.rdma()?, it.1)));
    let resent = rdma().filter_map(|(it, stall)| Some((stall.resends.timeouts?, it.from.port())));
    if let Some((count @ 1.., port)) = resent.max_by_key(|&(count, _)| count) {
        let count = text::count(count, "retransmit");
        let line =
            format!("{port} has since counted {count} after ACK timeouts (all jobs on the port)");
        finding.cite(Signal::Ports, [line]);
    }
    if rdma().any(|(it, _)| it.from.qp.is_direct()) {
        finding.add(UNTRIED);
    }
    if rdma().any(|(it, _)| it.to.is_some_and(|to| has_given_up(&it.from, &to))) {
        finding
            .add("the sender's queue pair is in the error state, as when its retries are used up");
    }
    let mut failures = stalls.iter().filter_map(|(link, _)| link.failure());
    if failures.any(|it| matches!(it.kind, RetryExceeded | Unreachable)) {
        finding.add("the adapter then gave up: transport retry count exceeded (status 12)");
    }
    cite_receiver(job, finding, stalls[0].0);
    if finding.blamed_path().is_some() {
        let lines = differences::between_hosts(job, &finding.ranks);
        finding.cite(Signal::Hardware, lines);
    }
    let mut closings = rdma().map(|(it, stall)| (it.to.and_then(|to| to.gone()), stall.since));
    if closings.all(|(at, since)| at.is_some_and(|at| at < since + job.thresholds.stall / 2)) {
        finding.rule = finding.rule.domain(Domain::Program);
        finding.fix = "the receiver had closed its queue pair, so look at the program's order of shutdown, not at the fabric".into();
    }
}

fn cite_links(job: &Job, finding: &mut Finding, stalls: &[Stalled]) {
    let line = |(link, stall): &Stalled| format!("{}: {}", link.route(job), stall.proof.words());
    finding.list(4, "connection", stalls.iter().map(line));
}

fn cite_receiver(job: &Job, finding: &mut Finding, link: &Link) {
    let Some(peer) = link.ends()[1].rank.map(|rank| &job[rank]) else {
        return;
    };
    let at = moment(job, &job.steps[peer.step]);
    if finding.state == State::Ongoing && !peer.had_ended(at) {
        let state = peer.timeline().at(at).map(|span| span.to_string());
        let (peer, state) = (job.rank_list([peer]), state.unwrap_or("runs".into()));
        let line = format!("the receiver, {peer}, is alive and {state}");
        finding.cite(Signal::Calls, [line]);
    }
}

fn not_ready(job: &Job, receiver: RankId, stalls: &[Stalled]) -> Finding {
    let since = stalls.iter().map(|(_, stall)| stall.since).min();
    let mut finding = receiver_not_ready(job, receiver, since.unwrap_or_default());
    let open = stalls.iter().filter(|(_, stall)| !stall.is_cleared);
    let at = moment(job, job.step_of(receiver));
    match open.map(|(_, stall)| stall.lasted()).max() {
        // A receiver that was busy for a while is how many a healthy program works.
        None => finding.clear(Level::Note),
        Some(_) if job[receiver].timeline().waits_at(at) => {}
        Some(lasted) => finding.level = Level::suspect_or_note(lasted >= job.thresholds.idle),
    }
    let (link, stall) = stalls[0];
    finding.rule.source = link.transport().signal;
    cite_links(job, &mut finding, stalls);
    if let Some(from) = link.rdma().map(|it| it.from) {
        let answers = text::count(stall.resends.not_ready.unwrap_or(0), "RNR NAK");
        let port = from.port();
        let line =
            format!("{port} has since got {answers} (all jobs on the port), so the path works");
        finding.cite(Signal::Ports, [line]);
        if from.qp.description.rnr_retry == Some(7) {
            finding.add("with rnr_retry 7 the sender tries for ever");
        }
    }
    cite_receiver(job, &mut finding, link);
    finding
}

/// A `receiver-not-ready` finding. The caller adds the evidence.
pub fn receiver_not_ready(job: &Job, receiver: RankId, since: Time) -> Finding {
    Finding {
        summary: format!("{} posts no receive buffers for what it is sent", job.placed([receiver])),
        fix: "look at the receiver, not the fabric: have it post receives sooner or more of them, or have senders wait for credit".into(),
        ..Finding::blaming(job, NOT_READY, since, [receiver])
    }
}
