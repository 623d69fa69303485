//! `mtu-mismatch`, `path-mtu`, `gid-mismatch` and `gid-invalid`: connections that were set up wrongly.
//!
//! Where such a connection has stalled or failed, that is its symptom.

use fabwrap_record::log::{FlowPeer, GidEntry, Link as Layer, QpKind};

use crate::job::classes::number;
use crate::job::unobserved::ends_of;
use crate::job::{Connection, End};
use crate::model::link::rdma::ever_worked;
use crate::rules::places::{self, Fault, links_of};
use crate::rules::prelude::*;

const BREAKS: Causes = causes(&[Stall, Cut], Hosts, Proved);
const OVERSIZED: Causes = causes(&[Mismatch], Hosts, Always);
pub const GID_INVALID: Rule =
    Rule::new("gid-invalid", Domain::Node, 41, Signal::Traffic).causes(&[BREAKS]);
const GID_MISMATCH: Rule =
    Rule::new("gid-mismatch", Domain::Settings, 42, Signal::Traffic).causes(&[BREAKS]);
const MTU_MISMATCH: Rule =
    Rule::new("mtu-mismatch", Domain::Node, 43, Signal::Traffic).causes(&[BREAKS, OVERSIZED]);
pub const PATH_MTU: Rule =
    Rule::new("path-mtu", Domain::Fabric, 44, Signal::Traffic).causes(&[BREAKS]);
const EMPTY_INDEX: Rule = GID_INVALID.domain(Domain::Settings).causes(&[
    causes(&[Death, Abort, Cut], Hosts, Proved),
    causes(&[Absence, Deadlock], Anywhere, Halting),
]);
pub const CHECK: Check = Check::step(
    &[GID_INVALID, GID_MISMATCH, MTU_MISMATCH, PATH_MTU],
    &[],
    judge,
);

const GID_VARIABLES: [&str; 5] = [
    "NCCL_IB_GID_INDEX",
    "UCX_IB_GID_INDEX",
    "MV2_DEFAULT_GID_INDEX",
    "MVP_DEFAULT_GID_INDEX",
    "FI_VERBS_GID_IDX",
];

/// A link, its connection, and what is wrong with the connection.
type Flawed<'a> = Fault<'a, (&'a Connection<'a>, String)>;

struct Flaw {
    rule: Rule,
    /// What is wrong with a connection.
    fault: fn(&Connection) -> Option<String>,
    /// It is reported even if no connection has failed.
    is_suspect_alone: bool,
    summary: &'static str,
    fix: &'static str,
}

const FLAWS: [Flaw; 4] = [
    Flaw {
        rule: GID_INVALID,
        fault: lost_gid,
        is_suspect_alone: true,
        summary: "the GID in use is no longer in its port's table",
        fix: "find what changed the interface's addresses, and drop any fixed GID index",
    },
    Flaw {
        rule: GID_MISMATCH,
        fault: gid_mismatch,
        is_suspect_alone: false,
        summary: "the GIDs in use cannot reach each other",
        fix: "use the routable RoCE v2 entry on every host (show_gids); with NCCL 2.21 or later, unset NCCL_IB_GID_INDEX",
    },
    Flaw {
        rule: MTU_MISMATCH,
        fault: mtu_mismatch,
        is_suspect_alone: true,
        summary: "the MTUs of a connection disagree",
        fix: "give all hosts' interfaces the same MTU",
    },
    Flaw {
        rule: PATH_MTU,
        fault: only_small_get_through,
        is_suspect_alone: false,
        summary: "small messages get through and the first large one does not",
        fix: "suspect a switch port on that path whose MTU is below the hosts'; ping -M do -s 4200 between them shows it",
    },
];

fn judge(scope: &Scope) -> Vec<Finding> {
    let job = scope.job;
    let suspected = scope.suspected_stall.iter();
    let suspected = suspected.flat_map(|it| it.candidates.values().flatten());
    let is_lossy = |link: &&Link| !link.failure().is_some_and(|it| it.kind.is_refusal());
    let broken = scope.broken_links().filter(is_lossy);
    let mut broken =
        BTreeSet::from_iter(broken.chain(suspected.map(|it| it.link)).map(Link::hosts));

    let mut findings = Vec::from_iter(empty_index(scope));
    for flaw in &FLAWS {
        // Some flaws show only in a failure, and the probe tests for the path's MTU itself.
        if (broken.is_empty() && !flaw.is_suspect_alone)
            || (flaw.rule == PATH_MTU && !scope.has(Signal::Traffic))
        {
            continue;
        }
        let flawed = scope.links.iter().filter_map(|link| {
            let it = link.rdma()?;
            (it.from.qp.description.kind != QpKind::Ud && it.leaves_host()).then_some(())?;
            Some((link, (it, (flaw.fault)(it)?)))
        });
        let (failed, rest): (Vec<_>, Vec<_>) =
            flawed.partition(|(link, (it, _))| has_failed(it) && broken.contains(&link.hosts()));
        let known = findings.len();
        for (place, flawed) in places::group(scope.links, failed) {
            if flaw.rule != PATH_MTU || small_got_through_and_no_large(scope, &flawed) {
                let links = links_of(&flawed);
                for link in &links {
                    broken.remove(&link.hosts());
                }
                let mut finding = place.blame(job, flaw.rule, scope.step.started, &links);
                finding.summary = format!("RDMA {} fails: {}", place.words(&links), flaw.summary);
                findings.push(flaw.describe(job, finding, &flawed));
            }
        }
        if flaw.is_suspect_alone && !rest.is_empty() && findings.len() == known {
            let blamed = rest.iter().map(|(_, (it, _))| match it.to {
                // A host that was not set up has the default, which is the smaller.
                Some(to) if flaw.rule == MTU_MISMATCH && mtu(&to) < mtu(&it.from) => to.rank,
                _ => it.from.rank,
            });
            let mut finding = scope.finding(flaw.rule, Level::Suspect, blamed);
            finding.summary = format!("{}: {}", finding.host_list(), flaw.summary);
            findings.push(flaw.describe(job, finding, &rest));
        }
    }
    findings
}

impl Flaw {
    fn describe(&self, job: &Job, mut finding: Finding, flawed: &[Flawed]) -> Finding {
        let line = |(link, (_, words)): &Flawed| format!("{}: {words}", link.route(job));
        finding.list(2, "connection", flawed.iter().map(line));
        if self.rule == MTU_MISMATCH {
            finding.settings.insert(Subject::Mtu);
        }
        finding.fix = self.fix.into();
        finding
    }
}

fn mtu(end: &End) -> Option<u16> {
    let qp = &end.qp.description;
    qp.mtu.into_iter().chain(qp.local.active_mtu).min()
}

fn has_failed(connection: &Connection) -> bool {
    let qp = connection.from.qp;
    qp.error().is_some()
        || (qp.is_direct() && qp.posts.is_some())
        || qp
            .stalls
            .last()
            .is_some_and(|stall| stall.resumed.is_none())
        || qp.sendings.last().is_some_and(|it| it.resends.any())
}

fn mtu_mismatch(connection: &Connection) -> Option<String> {
    let own = &connection.from.qp.description;
    let (mtu, theirs) = (own.mtu?, connection.to.and_then(|to| to.qp.description.mtu));
    match (own.local.active_mtu, theirs) {
        (Some(active), _) if active < mtu => Some(format!(
            "path MTU {mtu} on a port whose active MTU is {active}"
        )),
        (_, Some(theirs)) if theirs != mtu => {
            Some(format!("path MTU {mtu} here and {theirs} there"))
        }
        _ => None,
    }
}

fn only_small_get_through(connection: &Connection) -> Option<String> {
    let (qp, counts) = (connection.from.qp, connection.from.qp.counts);
    let (mtu, first) = (qp.description.mtu?, qp.description.first_large?);
    let has_other_error = qp.error().is_some_and(|error| !error.is_retry_exceeded());
    if mtu <= 1024 || qp.description.local.link == Some(Layer::InfiniBand) || has_other_error {
        return None;
    }
    // An unsignalled send leaves no completion either way, so all bytes since must be among the missing packets.
    let all_are_missing = connection.missing_packets().is_some_and(|packets| {
        packets > 0
            && u64::from(packets) * u64::from(mtu) >= counts.bytes.saturating_sub(first.bytes)
    });
    let is_stuck_there =
        counts.sends_completed == first.signalled && (first.is_signalled || all_are_missing);
    is_stuck_there.then(|| {
        format!("it is stuck at its first send of 2 KiB or more, with a path MTU of {mtu}")
    })
}

/// On any connection between the same hosts, in either direction.
fn small_got_through_and_no_large(scope: &Scope, stuck: &[Flawed]) -> bool {
    let paths = BTreeSet::from_iter(stuck.iter().map(|(link, _)| link.hosts()));
    let on_paths = scope.links.iter().filter(|it| paths.contains(&it.hosts()));
    let (datagrams, connected): (Vec<_>, Vec<_>) = on_paths
        .filter_map(Link::rdma)
        .partition(|it| it.datagrams.is_some());
    let has_sent_large = |it: &&Connection| {
        let received = it.to.map_or(0, |to| to.qp.counts.receives_completed);
        it.from.qp.description.first_large.is_some_and(|first| {
            it.from.qp.counts.sends_completed > first.signalled || received > first.requests
        })
    };
    let has_arrived = |it: &&Connection| {
        let sender = FlowPeer::From(it.from.qp.description.number);
        it.to.is_some_and(|to| to.qp.flows.contains_key(&sender))
    };
    (connected.iter().copied().any(ever_worked) || datagrams.iter().any(has_arrived))
        && !connected.iter().any(has_sent_large)
}

/// As in `RoCE v2 over IPv4`, and whether it crosses a router.
fn gid_kind(end: &End) -> Option<(String, bool)> {
    let local = &end.qp.description.local;
    let gid = local.gid.filter(|_| local.link == Some(Layer::Ethernet))?.0;
    let mut table = end.port_facts()?.gids.iter();
    let version = table.find(|it| it.index == local.gid_index)?.version?;
    let family = if gid.to_ipv4_mapped().is_some() {
        "IPv4"
    } else if gid.is_unicast_link_local() {
        "link-local IPv6"
    } else {
        "IPv6"
    };
    let is_routable = version == 2 && !gid.is_unicast_link_local();
    Some((format!("RoCE v{version} over {family}"), is_routable))
}

fn gid_mismatch(connection: &Connection) -> Option<String> {
    let (own, is_routable) = gid_kind(&connection.from).filter(|_| !ever_worked(connection))?;
    let index = connection.from.qp.description.local.gid_index;
    match connection.to.as_ref().and_then(gid_kind) {
        Some((theirs, _)) if theirs != own => Some(format!(
            "GID index {index} is {own}, and the peer's is {theirs}"
        )),
        _ => (!is_routable).then(|| format!("GID index {index} is {own}, which no router passes")),
    }
}

fn lost_gid(connection: &Connection) -> Option<String> {
    let local = &connection.from.qp.description.local;
    let (port, index, gid) = (connection.from.port_log()?, local.gid_index, local.gid?);
    let is_in = |table: &[GidEntry]| table.iter().any(|it| it.index == index && it.gid == gid);
    let is_lost = is_in(&port.lost_gids) && !is_in(&port.facts.as_ref()?.gids);
    (is_lost && local.link == Some(Layer::Ethernet))
        .then(|| format!("GID index {index} held {gid} when it connected"))
}

/// A line of evidence, if a variable points this end at an empty entry of its port's table.
fn points_at_empty_entry(job: &Job, end: &End) -> Option<String> {
    let (port, facts) = (end.port(), end.port_facts()?);
    (facts.link == Some(Layer::Ethernet) && !facts.gids.is_empty()).then_some(())?;
    let (name, index) = GID_VARIABLES
        .iter()
        .filter_map(|&name| Some((name, number(job[end.rank].setting(name)?)?)))
        .find(|&(_, index)| facts.gids.iter().all(|entry| entry.index != index))?;
    let filled = text::ranges(facts.gids.iter().map(|entry| entry.index.into()));
    Some(format!(
        "{port}: {name}={index}, but only entries {filled} are filled"
    ))
}

/// A connection with such an index is refused before it has a peer. The first refusal may end the
/// job before other ranks have tried, and those whose index is empty too are named with it.
fn empty_index(scope: &Scope) -> Option<Finding> {
    let job = scope.job;
    let ends = scope.members.iter().flat_map(|rank| ends_of(job, rank));
    let unconnected = ends.filter(|end| end.qp.description.remote.is_none());
    let was_refused = |end: &&End| {
        let mut failed = end.qp.description.failed_calls.iter();
        failed.any(|it| it.call == "ibv_modify_qp")
    };
    let refused: BTreeSet<_> = (unconnected.clone().filter(was_refused))
        .filter_map(|end| points_at_empty_entry(job, end))
        .collect();
    refused.first()?;
    let (affected, ranks): (BTreeSet<_>, Vec<_>) = unconnected
        .filter_map(|end| Some((points_at_empty_entry(job, end)?, end.rank)))
        .unzip();
    let lines = (refused.iter())
        .map(|line| format!("{line}, and ibv_modify_qp failed"))
        .chain(affected.difference(&refused).cloned());
    let mut finding = scope.finding(EMPTY_INDEX, Level::Cause, ranks);
    let ranks = job.placed(&finding.ranks);
    finding.summary = format!("{ranks} cannot connect: the GID index that was set is empty there");
    finding.list(3, "port", lines);
    finding.fix = "drop the fixed index, since tables differ between hosts and containers".into();
    finding.concerns(Subject::Variable, GID_VARIABLES);
    finding.stops_job = !job.succeeded();
    Some(finding)
}
