//! `tcp-fallback` and `mixed-transport`: MPI or NCCL moves its data by TCP where RDMA is available.
//!
//! One host without RDMA makes its peers use TCP too, so those are blamed that have a reason of their own.

use super::reasons::{Kind, Reason, access, reason, refusals};
use crate::job::unobserved::uses_unobserved_rdma;
use crate::rules::prelude::*;

const TCP_FALLBACK: Rule =
    Rule::new("tcp-fallback", Domain::Settings, 71, Signal::Tcp).shows(Fallback);
const MIXED_TRANSPORT: Rule =
    Rule::new("mixed-transport", Domain::Node, 70, Signal::Tcp).shows(Fallback);
pub const CHECK: Check = Check::single(&[TCP_FALLBACK, MIXED_TRANSPORT], &[Signal::Tcp], judge);

/// A program may load its input through TCP before it makes its first RDMA connection.
const SETTLE: Duration = Duration::from_secs(8);
const SETTLE_WITHOUT_ALL: Duration = Duration::from_secs(60);
/// A library may exchange up to this many bytes in a handshake over RDMA before it falls back to TCP.
const HANDSHAKE_BYTES: u64 = 64 << 10;

/// Ranks that use TCP in place of RDMA.
pub struct Fallback<'a> {
    since: Time,
    with_rdma: BTreeSet<&'a str>,
    /// The ranks with the strongest reasons, and the rest.
    blamed: Vec<(RankId, Reason)>,
    followers: Vec<(RankId, Reason)>,
    /// The settings ask for it.
    is_chosen: bool,
    is_expected: bool,
}

impl Fallback<'_> {
    /// The ranks with a reason of their own, unless TCP was to be expected.
    pub fn ranks(&self) -> impl Iterator<Item = RankId> {
        self.at_fault().iter().map(|&(rank, _)| rank)
    }

    /// The variables that keep those ranks from using RDMA.
    pub fn variables(&self) -> impl Iterator<Item = &'static str> {
        self.at_fault().iter().filter_map(|(_, it)| it.variable)
    }

    fn at_fault(&self) -> &[(RankId, Reason)] {
        if self.is_expected { &[] } else { &self.blamed }
    }
}

pub fn find<'a>(scope: &Scope<'a>) -> Option<Fallback<'a>> {
    let job = scope.job;
    // Gloo and plain sockets have nothing to fall back from.
    let is_library = |rank: RankId| job[rank].communicates();
    // Nor has Gloo beside NCCL. NCCL's own TCP connections differ from Gloo's: each carries data one way,
    // and each host both sends and receives on them.
    let channels = scope.links.iter().filter_map(Link::tcp);
    let channels =
        channels.filter(|it| it.is_one_way() && it.leaves_host() && it.bytes() >= HANDSHAKE_BYTES);
    let (senders, receivers): (BTreeSet<_>, BTreeSet<_>) =
        channels.map(|it| it.hosts().into()).unzip();
    let is_side_transfer = |rank: &Member| {
        let has_channels = senders.contains(rank.node.host) && receivers.contains(rank.node.host);
        rank.record().mpi_world.is_none() && rank.has_library("libnccl") && !has_channels
    };
    let connections = || scope.bulk.iter().map(|pair| pair.connection);
    let ends = connections()
        .filter(|it| is_library(it.from.rank) && is_library(it.to.rank))
        .filter(|it| !is_side_transfer(&job[it.from.rank]))
        .flat_map(|it| [it.from, it.to]);
    let since = ends.clone().map(|end| end.since()).min()?;
    if !scope.is_over() && scope.step.last_heard < since + SETTLE {
        return None;
    }

    let mut with_rdma = rdma_hosts(scope);
    let ranks = || scope.members.iter();
    let unseen = ranks().filter(|rank| uses_unobserved_rdma(job, rank));
    with_rdma.extend(unseen.map(|rank| rank.node.host));
    let on_rdma = ranks().filter(|rank| with_rdma.contains(rank.node.host));
    let programs = BTreeSet::from_iter(on_rdma.map(Member::program));
    // One part of an MPMD job may be meant for hosts without an adapter.
    let is_other_part = |rank: &Member| {
        !programs.is_empty() && !programs.contains(rank.program()) && !has_device(rank, false)
    };
    let fallen: BTreeSet<_> = ends.map(|end| end.rank).collect();
    let mut fallen = Vec::from_iter(fallen.into_iter().map(|rank| &job[rank]));
    fallen.retain(|rank| !with_rdma.contains(rank.node.host) && !is_other_part(rank));
    // One node's log may come later than another's, and would change who is blamed.
    let described = fallen.iter().filter(|rank| access(rank).is_some());
    let described: BTreeSet<_> = described.map(|rank| rank.node.host).collect();
    let is_known =
        |rank: &Member| described.contains(rank.node.host) || with_rdma.contains(rank.node.host);
    let is_complete = ranks().all(is_known) && fallen.iter().all(|rank| access(rank).is_some());
    if !is_complete && !scope.is_over() && scope.step.last_heard < since + SETTLE_WITHOUT_ALL {
        return None;
    }
    let has_no_choice = with_rdma.is_empty() && !fallen.iter().any(|rank| has_device(rank, true));
    if has_no_choice || fallen.iter().any(|rank| uses_tcpx(rank)) {
        return None;
    }

    let reasons = fallen.iter().map(|rank| (rank.id, reason(scope, rank)));
    let mut by_weight = reasons.grouped_by(|(_, reason)| reason.kind.weight());
    let (_, blamed) = by_weight.pop_last()?;
    let followers = by_weight.into_values().flatten().collect_vec();
    let is_chosen = followers.is_empty() && blamed.iter().all(|(_, it)| it.kind == Kind::OptOut);
    let equipped = fallen.iter().filter(|rank| has_device(rank, false));
    let equipped: BTreeSet<_> = equipped.map(|rank| rank.node.host).collect();
    let is_expected = with_rdma.is_empty() && (is_chosen || equipped.len() < 2);
    Some(Fallback {
        since,
        with_rdma,
        blamed,
        followers,
        is_chosen,
        is_expected,
    })
}

fn judge(scope: &Scope) -> Option<Finding> {
    let (job, fallback) = (scope.job, find(scope)?);
    let is_mixed = !fallback.with_rdma.is_empty();
    let rule = if is_mixed {
        MIXED_TRANSPORT
    } else {
        TCP_FALLBACK
    };
    let blamed = || fallback.blamed.iter();
    let mut finding = Finding::blaming(job, rule, fallback.since, blamed().map(|it| it.0));
    finding.concerns(Subject::Variable, blamed().filter_map(|it| it.1.variable));
    finding.rule.domain = if finding.settings.is_empty() {
        Domain::Node
    } else {
        Domain::Settings
    };
    if blamed().all(|(_, it)| it.kind != Kind::Port) {
        finding.may_be_jobs_own(job);
    }
    finding.level = Level::suspect_or_note(!fallback.is_expected);

    let (hosts, rest) = (finding.host_list(), text::host_list(fallback.with_rdma));
    finding.summary = if is_mixed {
        format!("{hosts} fell back to TCP while {rest} use RDMA")
    } else if fallback.is_chosen {
        "the job's settings keep it on TCP, though an RDMA port is active".into()
    } else if fallback.followers.is_empty() {
        "the job moves its data by TCP, though an RDMA port is active".into()
    } else {
        format!("the job moves its data by TCP, because {hosts} cannot use RDMA")
    };
    explain(scope, &mut finding, &fallback.blamed);
    let others = fallback.followers.iter().map(|it| job[it.0].node.host);
    let others = text::host_list(others.filter(|host| !finding.hosts.contains(*host)));
    if !others.is_empty() {
        finding.add(format!(
            "also on TCP, with no such fault of their own: {others}"
        ));
    }
    if is_mixed {
        let command = Command::Exclude(finding.hosts.iter().cloned().collect());
        finding.fix = Fix::with(finding.fix.advice + "; until then", command);
    }
    Some(finding)
}

fn explain(scope: &Scope, finding: &mut Finding, blamed: &[(RankId, Reason)]) {
    let groups = blamed.iter().map(|(rank, reason)| (reason, rank)).grouped();
    let fixes = groups.keys().map(|reason| reason.kind.fix());
    finding.fix = fixes.dedup().join("; ").into();
    let line =
        |(it, ranks): (&Reason, Vec<_>)| format!("{}: {}", scope.job.placed(ranks), it.words);
    finding.list(4, "reason", groups.into_iter().map(line));

    let is_theirs = |host: &&str| finding.hosts.contains(*host);
    let pairs = scope.bulk.iter();
    let theirs = pairs.filter(|pair| pair.connection.hosts().iter().any(is_theirs));
    let bytes = text::volume(total(theirs.clone().map(|pair| pair.bytes)));
    let interfaces = theirs.map(|pair| {
        let from = pair.connection.from;
        let interface = from.node.interface(from.local().ip());
        interface.unwrap_or("an unknown interface")
    });
    let interfaces = interfaces.sorted().dedup().join(", ");
    finding.add(format!(
        "{bytes} went between ranks by TCP, over {interfaces}"
    ));
}

/// The hosts that have a working RDMA connection with another host.
fn rdma_hosts<'a>(scope: &Scope<'a>) -> BTreeSet<&'a str> {
    let mut bytes = BTreeMap::<&str, u64>::new();
    for it in &scope.connections {
        let (near, far) = (it.from.node.host, it.to_host());
        for host in [near].into_iter().chain(far) {
            let sum = bytes.entry(host).or_default();
            *sum = sum.saturating_add(it.bytes());
        }
    }
    let members = scope.members.iter();
    let failing = members.filter(|rank| refusals(scope, rank).next().is_some());
    let failing: BTreeSet<_> = failing.map(|rank| rank.node.host).collect();
    bytes.retain(|host, bytes| *bytes >= HANDSHAKE_BYTES || !failing.contains(host));
    // RDMA between hosts needs at least two of them.
    let is_enough = bytes.len() > 1;
    bytes.into_keys().filter(|_| is_enough).collect()
}

fn has_device(rank: &Member, must_be_active: bool) -> bool {
    let mut devices = access(rank)
        .into_iter()
        .flat_map(|it| it.devices.iter().flatten());
    devices.any(|device| device.is_active || !must_be_active)
}

/// Google's adapters take TCP straight to the GPU.
fn uses_tcpx(rank: &Member) -> bool {
    let mut settings = rank.settings().keys();
    settings
        .any(|name| name.starts_with("NCCL_GPUDIRECTTCPX_") || name.starts_with("NCCL_FASTRAK_"))
}
