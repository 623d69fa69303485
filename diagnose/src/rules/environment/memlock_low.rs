//! `memlock-low`: ranks may not pin the memory that RDMA needs.

use fabwrap_record::log::{FailedCall, Status};

use super::Peers;
use crate::job::Member;
use crate::job::limits::{self, Imposer, LOW_MEMLOCK, memlock};
use crate::{Finding, Level, Rule, binding, text};

/// Up to here the sum of all registrations may stand in for what was pinned when one failed.
const MODEST: u64 = 1 << 30;
/// Queues are pinned too, and their size is not known.
const QUEUE: u64 = 1 << 20;
const EPERM: u32 = 1;
const ENOMEM: u32 = 12;

pub fn judge(peers: &Peers, others: &[Finding]) -> Option<Finding> {
    let job = peers.job;
    let fell_back = |rank: &Member| {
        let fallbacks = others
            .iter()
            .filter(|it| matches!(it.rule, Rule::TcpFallback | Rule::MixedTransport));
        fallbacks
            .filter(|it| it.is_above_note())
            .any(|it| it.hosts.contains(rank.node.host))
    };
    let is_hit = |rank: &Member| refusal(rank).is_some();
    let is_at_risk = |rank: &Member| {
        let usage = &rank.process.usage;
        memlock(rank).is_some_and(|limit| limit <= LOW_MEMLOCK)
            && (usage.pinned > 0 || usage.registered > 0 || fell_back(rank))
    };
    let any_hit = peers.ranks.iter().any(is_hit);
    // Once one has failed, the others with as little may just not have got that far.
    let is_as_low = |rank: &Member| {
        any_hit
            && rank.process.record.communicates
            && memlock(rank).is_some_and(|limit| limit <= LOW_MEMLOCK)
    };
    let blamed: Vec<_> = peers
        .ranks
        .iter()
        .filter(|rank| is_hit(rank) || is_at_risk(rank) || is_as_low(rank))
        .collect();
    let &first = blamed.iter().find(|rank| is_hit(rank)).or(blamed.first())?;

    let level = if any_hit || blamed.iter().any(|rank| fell_back(rank)) {
        Level::Cause
    } else {
        Level::Suspect
    };
    let mut finding = peers.finding(Rule::MemlockLow, level, blamed.iter().map(|rank| rank.id));
    let has_failed = |rank: &&Member| {
        rank.exit()
            .is_some_and(|(_, exit)| exit.status != Some(Status::Code(0)))
    };
    let stands =
        |rank: &&Member| rank.quiet_at(peers.step.last_heard).is_some() && !fell_back(rank);
    finding.stops_job = blamed
        .iter()
        .any(|rank| is_hit(rank) && (has_failed(rank) || stands(rank)));
    let imposer = limits::imposer(job, first, "memlock");
    finding.summary = format!(
        "{} may lock only {} of memory{}, which is too little for RDMA",
        peers.who(&finding),
        limits::amount("memlock", memlock(first)),
        match imposer {
            Imposer::Daemon(name) => format!(" under {name}"),
            _ => String::new(),
        }
    );
    finding.evidence = peers.lines(blamed.iter().map(|&rank| (rank, origin(peers, rank))));
    finding.evidence.extend(
        peers.lines(
            blamed
                .iter()
                .filter_map(|&rank| Some((rank, failure_words(rank, refusal(rank)?)))),
        ),
    );
    let rest = peers
        .ranks
        .iter()
        .filter(|rank| !finding.hosts.contains(rank.node.host));
    let rest =
        rest.filter_map(|rank| Some((rank, rank.process.record.limits.get("memlock")?.soft)));
    finding
        .evidence
        .extend(peers.lines(rest.map(|(rank, soft)| {
            (
                rank,
                format!("the limit is {}", limits::amount("memlock", soft)),
            )
        })));
    // The usual first suspect for such slowness.
    finding
        .evidence
        .push(binding(job, finding.ranks.iter().copied()).to_string());
    finding.fix = limits::fix("memlock", imposer);
    Some(finding)
}

/// For a node without a job, where it is not known whether jobs bring a soft limit of their own.
pub fn soft_in_daemon(peers: &Peers) -> Option<Finding> {
    let rank = peers
        .ranks
        .first()
        .filter(|rank| rank.process.usage.pinned > 0)?;
    let daemon = rank
        .process
        .record
        .daemon
        .as_ref()
        .filter(|it| it.name == "slurmd")?;
    let own = *daemon
        .limits
        .get("memlock")
        .filter(|it| it.soft.is_some_and(|soft| soft <= LOW_MEMLOCK))?;
    Some(Finding {
        summary: format!(
            "slurmd's soft limit on locked memory is {}",
            limits::words("memlock", own)
        ),
        evidence: vec!["jobs get it where Slurm does not pass on the submitting shell's".into()],
        fix: limits::fix("memlock", Imposer::Daemon("slurmd")),
        ..peers.finding(Rule::MemlockLow, Level::Note, [rank.id])
    })
}

/// A call that failed because it would have passed the limit. Far below that, a table in the adapter is full.
fn refusal<'a>(rank: &Member<'a>) -> Option<&'a FailedCall> {
    let (limit, usage) = (memlock(rank)?, &rank.process.usage);
    let held = if limit <= MODEST {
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

fn origin(peers: &Peers, rank: &Member) -> String {
    let own = rank.process.record.limits["memlock"];
    let kind = if own.soft == own.hard { "hard" } else { "soft" };
    let source = match limits::imposer(peers.job, rank, "memlock") {
        Imposer::Daemon(name) => format!("comes from {name} on that host"),
        Imposer::SubmittingShell => "is that of the shell that submitted the job".into(),
        Imposer::Unknown => {
            "is neither the daemon's nor the submitting shell's, as far as was seen".into()
        }
    };
    format!(
        "the {kind} limit of {} {source}",
        limits::words("memlock", own)
    )
}
