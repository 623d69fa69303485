//! `unsafe-fork`: after a `fork` the adapter may be left with pages that are now the child's.

use crate::rules::prelude::*;

const RULE: Rule = Rule::new("unsafe-fork", Domain::Program, 33, Signal::Processes)
    .causes(super::BREAKS_MEMORY_ACCESS);
pub const CHECK: Check = Check::single(&[RULE], &[Signal::Settings], judge);

/// Local protection, flush, remote access and remote operation errors.
const STATUSES: [u32; 4] = [4, 5, 10, 11];
const SWITCHES: [&str; 2] = ["RDMAV_FORK_SAFE", "IBV_FORK_SAFE"];

fn judge(scope: &Scope) -> Option<Finding> {
    let exposed = Vec::from_iter(scope.members.iter().filter(|rank| is_exposed(rank)));
    // A job that ends well may still flush its receives as it disconnects.
    exposed.first().filter(|_| !scope.job.succeeded())?;
    let errors = scope.job.connections.iter().filter_map(|it| {
        let error = it.from.qp.description.first_error?;
        let error = (it.from.node.time(error.at), error.status);
        Some(it.known_ends().map(move |end| (end.rank, error)))
    });
    let errors = errors.flatten().grouped();
    let failures = Vec::from_iter(exposed.into_iter().filter_map(|rank| {
        let forked = rank.node.time(rank.process.usage.forked?);
        let &(at, status) = errors.get(&rank.id)?.iter().min()?;
        let delay = text::duration(at.since(forked));
        let line =
            format!("a completion failed with status {status}, {delay} after the first fork");
        (at >= forked && STATUSES.contains(&status)).then_some((rank, line))
    }));
    failures.first()?;
    let mut finding = scope.finding(RULE, Level::Suspect, failures.iter().map(|it| it.0));
    let ranks = scope.job.placed(&finding.ranks);
    finding.summary = format!("{ranks} forked with memory registered, and RDMA failed afterwards");
    finding.add_by_hosts(failures);
    finding.add("the kernel does not copy pinned pages at a fork, and nothing turned on verbs' fork protection");
    finding.fix = "start children with spawn in place of fork, or use Linux 5.12 or later; until then set RDMAV_FORK_SAFE=1, except on EFA".into();
    Some(finding)
}

fn is_exposed(rank: &Member) -> bool {
    rank.process.usage.forked.is_some()
        && rank
            .hardware()
            .is_some_and(|it| it.fork_is_safe == Some(false))
        && !rank.process.usage.fork_protected
        && SWITCHES.iter().all(|name| rank.setting(name).is_none())
}
