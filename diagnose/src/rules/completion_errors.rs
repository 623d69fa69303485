//! `peer-unreachable`, `retry-exceeded`, `access-error` and `receiver-not-ready`, from the first
//! failed completion of a queue pair. Flushes, and errors that follow from another failure, are left out.

use super::places::{self, Fault, Place, links_of};
use super::prelude::*;
use super::stalled_pair;
use crate::model::link::rdma::meaning;
use crate::model::link::{Failure, FailureKind};

pub const PEER_UNREACHABLE: Rule =
    Rule::new("peer-unreachable", Domain::Fabric, 13, Signal::Traffic)
        .shows(Cut)
        .causes(&[HALTS, CUTS_TCP]);
const RETRY_EXCEEDED: Rule = Rule::new("retry-exceeded", Domain::Fabric, 14, Signal::Traffic)
    .shows(Cut)
    .causes(&[HALTS, CUTS_TCP]);
const ACCESS_ERROR: Rule = Rule::new("access-error", Domain::Program, 12, Signal::Traffic)
    .shows(AccessError)
    .causes(&[HALTS]);

pub const GAVE_UP: Check = Check::step(
    &[PEER_UNREACHABLE, RETRY_EXCEEDED],
    &[Signal::Traffic],
    |scope| {
        let kinds = [FailureKind::Unreachable, FailureKind::RetryExceeded].into_iter();
        let places = kinds.flat_map(|kind| places::group(scope.links, failures(scope, &[kind])));
        Vec::from_iter(places.filter_map(|(place, all)| gave_up(scope.job, place, &all)))
    },
);
pub const REFUSED: Check = Check::step(&[ACCESS_ERROR], &[], |scope| {
    let requests = failures(scope, &[FailureKind::Access, FailureKind::Mismatch]);
    let all = [requests, failures(scope, &[FailureKind::NoBuffers])];
    Vec::from_iter(all.iter().filter_map(|it| refused(scope.job, it)))
});

type Failed<'a> = Fault<'a, &'a Failure>;

/// Oldest first.
fn failures<'a>(scope: &Scope<'a>, kinds: &[FailureKind]) -> Vec<Failed<'a>> {
    let all = scope
        .links
        .iter()
        .filter_map(|it| Some((it, it.failure()?)));
    let own = all.filter(|(_, it)| it.completion.is_some() && !it.is_consequence);
    let mut failures = Vec::from_iter(own.filter(|(_, it)| kinds.contains(&it.kind)));
    failures.sort_by_key(|(_, failure)| failure.at);
    // An adapter that retries for longer than `--stall` has been reported as stalled.
    let path = |link: &Link<'a>| BTreeSet::from(link.ends().map(|end| end.port));
    let stalls = scope
        .links
        .iter()
        .flat_map(|link| link.stalls().iter().map(move |it| (path(link), it)));
    let stalls = stalls.grouped();
    failures.retain(|(link, Failure { at, kind, .. })| {
        let mut on_path = stalls.get(&path(link)).into_iter().flatten();
        kind.is_refusal()
            || !on_path.any(|it| it.since <= *at && (!it.is_cleared || it.until >= *at))
    });
    failures
}

/// Gives `finding` the failed completions as evidence.
fn complete(job: &Job, mut finding: Finding, failures: &[Failed]) -> Finding {
    let lines = failures.iter().filter_map(|(link, failure)| {
        let (error, route) = (failure.completion?, link.route(job));
        let (words, status, code) = (meaning(error).1, error.status, error.vendor_code);
        Some(format!(
            "{route}: {words} (status {status}, vendor code {code:#x})"
        ))
    });
    finding.list(4, "connection", lines);
    if job.succeeded() {
        finding.clear(Level::Suspect);
    }
    finding
}

fn gave_up(job: &Job, place: Place, failures: &[Failed]) -> Option<Finding> {
    let (links, (link, failure)) = (links_of(failures), failures[0]);
    let (first, words) = (link.rdma()?, place.words(&links));
    let never_worked = failure.kind == FailureKind::Unreachable;
    let rule = if never_worked {
        PEER_UNREACHABLE
    } else {
        RETRY_EXCEEDED
    };
    let mut finding = complete(job, place.blame(job, rule, failure.at, &links), failures);
    let qp = &first.from.qp.description;
    if never_worked {
        finding.summary = format!("RDMA {words} never got through");
        let (index, address) = (qp.local.gid_index, first.address());
        finding.add(format!(
            "nothing ever completed on this connection, from GID index {index} to {address}"
        ));
        finding.fix = "check GID index, route, VLAN or P_Key, and whether these rails are connected at all; a longer timeout will not help".into();
    } else {
        finding.summary =
            format!("RDMA {words} worked and then stopped, until the adapter gave up");
        if let Some(budget) = qp.retry_budget().map(text::duration) {
            finding.add(format!(
                "its timeout and retry count allow about {budget} without an answer"
            ));
        }
        let receiver = first.to.map(|to| job.rank_list([to.rank]));
        let alive = receiver.map(|it| format!("the receiver, {it}, was alive then"));
        finding.cite(Signal::Processes, alive);
        finding.fix = place.advice_on_stall(link.transport());
        let caution = "raise the timeout only if links are clean and the fabric is congested; ";
        finding.fix.advice.insert_str(0, caution);
    }
    Some(finding)
}

/// An access error blames only the rank that failed first, since a request often fails at both ends.
fn refused(job: &Job, failures: &[Failed]) -> Option<Finding> {
    let &(link, failure) = failures.first()?;
    let (connection, error) = (link.rdma()?, failure.completion?);
    let (sender, receiver) = (connection.from.rank, connection.to.map(|to| to.rank));
    let who = job.placed([sender]);
    if failure.kind == FailureKind::NoBuffers {
        let mut finding =
            stalled_pair::receiver_not_ready(job, receiver.unwrap_or(sender), failure.at);
        if receiver.is_none() {
            let peer = connection.address();
            finding.summary =
                format!("{peer}, outside the job, posts no receive buffers for {who}");
        }
        return Some(complete(job, finding, failures));
    }
    let is_mismatch = failure.kind == FailureKind::Mismatch;
    let rule = ACCESS_ERROR.shows(if is_mismatch { Mismatch } else { AccessError });
    let mut finding = Finding::blaming(job, rule, failure.at, [sender]);
    let (one, other) = link.hosts();
    finding.add_path(one, other.unwrap_or(one));
    finding.summary = format!("a request of {who} was refused: {}", meaning(error).1);
    finding.fix = if is_mismatch {
        "check that receive buffers are registered and as large as the messages, and that both ends agree on MTU and access flags"
    } else {
        "check that the memory is still registered when it is used: keys, buffer lifetime, fork. For GPU memory, check ACS and the IOMMU"
    }.into();
    Some(complete(job, finding, failures))
}
