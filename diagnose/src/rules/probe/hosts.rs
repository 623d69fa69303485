//! Ranks, hosts and ports that could not take part in a probe.

use fabwrap_record::log::probe::{LostRank, ProbedHost, TroubleKind};

use super::Run;
use crate::job::limits::{self, Imposer};
use crate::rules::completion_errors::PEER_UNREACHABLE;
use crate::rules::environment::memlock_low;
use crate::rules::fabric::addressing::GID_INVALID;
use crate::rules::fabric::links::LINK_DEGRADED;
use crate::rules::missing_ranks;
use crate::rules::prelude::*;

pub fn judge(run: &Run) -> Vec<Finding> {
    let ports = run.log.hosts.iter().flat_map(|host| &host.ports);
    let working = ports.filter(|port| port.trouble.is_none());
    let usable = BTreeMap::from_iter(working.counts_by(|port| port.name.as_str()));
    let troubles = run.log.hosts.iter().flat_map(|host| {
        let own = faults(host, &usable, run.log.hosts.len()).into_iter();
        own.map(|(kind, words)| (kind, (words, host.name.as_str())))
    });
    let by_kind = troubles.grouped().into_iter();
    let of_hosts = by_kind.map(|(kind, lines)| left_out(run, kind, lines));
    of_hosts.chain(absent(run)).collect()
}

/// `usable` has the number of hosts on which a port of each name works.
fn faults(
    host: &ProbedHost,
    usable: &BTreeMap<&str, usize>,
    hosts: usize,
) -> Vec<(TroubleKind, String)> {
    if let Some(trouble) = &host.trouble {
        return vec![(trouble.kind, trouble.words.clone())];
    }
    let working = host.ports.iter().filter(|it| it.trouble.is_none()).count();
    // An adapter's second port is often left without a cable on all hosts.
    let is_expected = |name: &str| usable.get(name).is_some_and(|&count| count * 2 >= hosts);
    let broken = host.ports.iter().filter_map(|port| {
        let trouble = port.trouble.as_ref()?;
        let is_spare = matches!(trouble.kind, TroubleKind::Down | TroubleKind::NoGid)
            && working > 0
            && !is_expected(&port.name);
        (!is_spare).then(|| (trouble.kind, format!("{} {}", port.name, trouble.words)))
    });
    let mut faults = Vec::from_iter(broken);

    // Ports may have other names here, so only a host with too few of them lacks any.
    let common = Vec::from_iter(usable.iter().filter(|(_, count)| **count * 2 > hosts));
    if working + faults.len() < common.len() {
        let lacking = common
            .iter()
            .filter(|(name, _)| host.ports.iter().all(|it| it.name != **name));
        faults.extend(lacking.map(|(name, others)| {
            let others = text::count(**others, "other host");
            let words = format!("{name} is missing; it works on {others}");
            (TroubleKind::Down, words)
        }));
    }
    faults
}

fn left_out(run: &Run, kind: TroubleKind, lines: Vec<(String, &str)>) -> Finding {
    let (rule, what, fix) = match kind {
        TroubleKind::NoDevice => (
            PEER_UNREACHABLE.domain(Domain::Node),
            "no RDMA device can be used",
            "check that the driver is loaded and rdma-core installed (ibv_devinfo), and that a container is given /dev/infiniband".into(),
        ),
        TroubleKind::Down => (
            LINK_DEGRADED,
            "a port is not active",
            "check the port's cable, its switch port and, on InfiniBand, the subnet manager (ibstat)".into(),
        ),
        TroubleKind::NoGid => (
            GID_INVALID.restates(),
            "a port has no GID to use",
            "give the port's interface an address, and drop any fixed GID index (show_gids)".into(),
        ),
        TroubleKind::Memlock => (
            memlock_low::RULE.restates(),
            "too little memory may be locked for RDMA",
            limits::fix("memlock", Imposer::Unknown),
        ),
        TroubleKind::Unusable => (
            PEER_UNREACHABLE.domain(Domain::Node),
            "a port cannot be opened",
            "see what ibv_devinfo and the kernel's log say there; --devices leaves a port out".into(),
        ),
    };
    let mut finding = run.blaming(rule, lines.iter().map(|&(_, host)| host));
    finding.summary = format!("{what} on {}", finding.host_list());
    finding.list(4, "such line", text::by_hosts(lines.into_iter()));
    finding.fix = fix.into();
    finding
}

fn absent(run: &Run) -> Option<Finding> {
    let (start, lost) = (&run.log.start, &run.log.lost);
    let numbers = start.absent.iter().chain(lost.iter().map(|it| &it.rank));
    let numbers = BTreeSet::from_iter(numbers.map(|rank| u64::from(rank.0)));
    let who = match numbers.len() {
        0 => return None,
        1 => "rank",
        _ => "ranks",
    };
    let mut finding = run.blaming(missing_ranks::RULE, lost.iter().map(|it| it.host.as_str()));
    finding.level = Level::Suspect;
    let what = match lost[..] {
        [] => "never came to the probe",
        _ if !start.absent.is_empty() => "never came to the probe, or left it early",
        _ => "left before the probe finished",
    };
    finding.summary = format!("{who} {} {what}", text::ranges(numbers));
    if !start.absent.is_empty() {
        let came = (start.ranks as usize).saturating_sub(start.absent.len());
        let all = text::count(start.ranks, "rank");
        let waited = text::duration(start.waited);
        finding.add(format!(
            "{came} of {all} had come after {waited}; the probe went on with those"
        ));
    }
    let line = |it: &LostRank| format!("rank {} on {} was lost: {}", it.rank, it.host, it.why);
    finding.list(4, "rank", lost.iter().map(line));
    let host = text::plain_or(&start.host, "HOST");
    finding.fix = format!("see the launcher's output for them; each rank needs the job folder, and a TCP connection to {host}. --wait allows more time").into();
    Some(finding)
}
