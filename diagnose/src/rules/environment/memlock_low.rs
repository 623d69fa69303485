//! `memlock-low`: ranks may not pin the memory that RDMA needs.

use fabwrap_record::log::{FailedCall, Status};

use super::{RUNS_OUT, set_limit};
use crate::job::limits::{self, Imposer, LOW_MEMLOCK, memlock};
use crate::rules::placement::binding;
use crate::rules::prelude::*;
use crate::rules::tcp::fallback;

pub const RULE: Rule = Rule::new("memlock-low", Domain::Node, 30, Signal::Limits).causes(&[
    RUNS_OUT[0],
    RUNS_OUT[1],
    RUNS_OUT[2],
    RUNS_OUT[3],
    causes(&[Fallback], Hosts, Always),
]);
pub const CHECK: Check = Check::step(&[RULE], &[], |scope| scope.settled(judge(scope)));

/// Up to this limit, the sum of all registrations serves as an estimate of what was pinned when one failed.
const LARGEST_ESTIMATED_LIMIT: u64 = 1 << 30;
/// Queues are pinned too, and their size is not known.
const QUEUE: u64 = 1 << 20;
const EPERM: u32 = 1;
const ENOMEM: u32 = 12;

pub fn judge(scope: &Scope) -> Option<Finding> {
    let (job, fallback) = (scope.job, fallback::find(scope));
    let on_tcp = fallback.iter().flat_map(|it| it.ranks());
    let on_tcp = BTreeSet::from_iter(on_tcp.map(|it| job[it].node.host));
    let fell_back = |rank: &Member| on_tcp.contains(rank.node.host);
    let is_hit = |rank: &Member| refusal(rank).is_some();
    let any_hit = scope.members.iter().any(is_hit);
    let is_at_risk = |rank: &Member| {
        let usage = &rank.process.usage;
        let needs_it = usage.pinned > 0 || usage.registered > 0 || fell_back(rank);
        // Once one rank has failed, others with a low limit may just not have reached that call.
        memlock(rank).is_some_and(|limit| limit <= LOW_MEMLOCK)
            && (needs_it || (any_hit && rank.communicates()))
    };
    let is_blamed = |rank: &&Member| is_hit(rank) || is_at_risk(rank);
    let blamed = Vec::from_iter(scope.members.iter().filter(is_blamed));
    let blamed = || blamed.iter().copied();
    let first = blamed().find(|rank| is_hit(rank)).or(blamed().next())?;

    let level = Level::cause_or_suspect(any_hit || blamed().any(fell_back));
    let mut finding = scope.finding(RULE, level, blamed());
    let has_failed =
        |rank: &Member| rank.exit().is_some() && rank.status() != Some(Status::Code(0));
    let stands =
        |rank: &Member| rank.timeline().at(scope.step.last_heard).is_some() && !fell_back(rank);
    finding.stops_job = blamed().any(|rank| is_hit(rank) && (has_failed(rank) || stands(rank)));
    let imposer = limits::imposer(job, first, "memlock");
    let under = match imposer {
        Imposer::Daemon(name) => format!(" under {name}"),
        _ => String::new(),
    };
    let amount = |limit| limits::amount("memlock", limit);
    let (who, most) = (scope.who(&finding), amount(memlock(first)));
    finding.summary =
        format!("{who} may lock only {most} of memory{under}, which is too little for RDMA");
    finding.add_by_hosts(blamed().map(|rank| (rank, origin(scope, rank))));
    finding.add_by_hosts(blamed().filter_map(|it| Some((it, failure_words(it, refusal(it)?)))));
    let is_spared = |rank: &&Member| !finding.hosts.contains(rank.node.host);
    let rest = scope.members.iter().filter(is_spared).filter_map(|rank| {
        let limit = amount(rank.limit("memlock")?.soft);
        Some((rank, format!("the limit is {limit}")))
    });
    finding.add_by_hosts(rest.collect_vec());
    // Users tend to suspect CPU binding first for such slowness.
    finding.add(binding(job, blamed().map(|rank| rank.id)).to_string());
    set_limit(&mut finding, "memlock", imposer);
    if imposer == Imposer::Unknown {
        finding.may_be_jobs_own(job);
    }
    Some(finding)
}

/// For a node without a job, where it is not known whether jobs bring a soft limit of their own.
pub fn soft_in_daemon(scope: &Scope) -> Option<Finding> {
    let rank = scope.members.first()?;
    let daemon = rank.record().daemon.as_ref()?;
    let own = *daemon.limits.get("memlock")?;
    if rank.process.usage.pinned == 0 || daemon.name != "slurmd" || own.soft? > LOW_MEMLOCK {
        return None;
    }
    let mut finding = scope.finding(RULE, Level::Note, [rank]);
    let limit = limits::words("memlock", own);
    finding.summary = format!("slurmd's soft limit on locked memory is {limit}");
    finding.add("jobs get it where Slurm does not pass on the submitting shell's");
    set_limit(&mut finding, "memlock", Imposer::Daemon("slurmd"));
    Some(finding)
}

/// A call that failed because it would have exceeded the limit. A failure far below the limit means
/// that a table in the adapter is full.
fn refusal<'a>(rank: &Member<'a>) -> Option<&'a FailedCall> {
    let (limit, usage) = (memlock(rank)?, &rank.process.usage);
    let held = if limit <= LARGEST_ESTIMATED_LIMIT {
        usage.pinned.max(usage.registered)
    } else {
        usage.pinned
    };
    let calls = &rank.process.verbs.failed_calls;
    calls.iter().find(|failed| {
        let has_passed = held.saturating_add(usage.refused).saturating_add(QUEUE) > limit;
        match failed.call.as_str() {
            // The latest errno may be that of a later probe.
            "ibv_reg_mr" => usage.refused > 0 && has_passed,
            "ibv_create_cq" | "ibv_create_qp" | "mlx5dv_devx_umem_reg" => {
                matches!(failed.errno, EPERM | ENOMEM) && has_passed
            }
            _ => false,
        }
    })
}

fn failure_words(rank: &Member, failed: &FailedCall) -> String {
    let request = match rank.process.usage.refused {
        bytes @ 1.. if failed.call == "ibv_reg_mr" => format!(" for {}", text::size(bytes)),
        _ => String::new(),
    };
    format!("{} was refused{request}", failed.call)
}

fn origin(scope: &Scope, rank: &Member) -> String {
    let own = rank.record().limits["memlock"];
    let kind = if own.soft == own.hard { "hard" } else { "soft" };
    let source = match limits::imposer(scope.job, rank, "memlock") {
        Imposer::Daemon(name) => format!("comes from {name} on that host"),
        Imposer::SubmittingShell => "is that of the shell that submitted the job".into(),
        Imposer::Unknown => {
            "is neither the daemon's nor the submitting shell's, as far as was seen".into()
        }
    };
    let limit = limits::words("memlock", own);
    format!("the {kind} limit of {limit} {source}")
}
