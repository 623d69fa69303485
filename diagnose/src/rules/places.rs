//! Groups faulty links by what they have in common, so that one fault gives one finding.

use super::prelude::*;
use crate::model::link::Transport;

/// With more pairs than this and no host in common, the fault is in the fabric at large.
const MOST_PAIRS: usize = 6;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Place<'a> {
    /// In order. The second is absent for a peer outside the job, and the same within a host.
    Between(&'a str, Option<&'a str>),
    Host(&'a str),
    Fabric,
}

/// A link, and what is wrong with it.
pub type Fault<'a, T> = (&'a Link<'a>, T);

pub fn links_of<'a, T>(faults: &[Fault<'a, T>]) -> Vec<&'a Link<'a>> {
    faults.iter().map(|&(link, _)| link).collect()
}

fn partners<'a>(links: impl Iterator<Item = &'a Link<'a>>) -> BTreeMap<&'a str, BTreeSet<&'a str>> {
    let mut partners = BTreeMap::<_, BTreeSet<_>>::new();
    for (one, other) in links.map(Link::hosts) {
        if let Some(other) = other.filter(|&other| other != one) {
            partners.entry(one).or_default().insert(other);
            partners.entry(other).or_default().insert(one);
        }
    }
    partners
}

/// `faults` are of one transport, and `all` are their step's links.
pub fn group<'a, T>(
    all: &'a [Link<'a>],
    faults: Vec<Fault<'a, T>>,
) -> BTreeMap<Place<'a>, Vec<Fault<'a, T>>> {
    let Some(&(first, _)) = faults.first() else {
        return BTreeMap::new();
    };
    let faulty = partners(faults.iter().map(|&(link, _)| link));
    let all = partners(all.iter().filter(|it| it.transport() == first.transport()));
    // A host is to blame if it fails with several partners, each of which does better than it.
    let is_hub = |host: &&str| {
        let failing = &faulty[host];
        let better = failing
            .iter()
            .filter(|it| faulty[*it].len() < failing.len());
        let with_most =
            failing.len() >= 3 || (failing.len() == 2 && all.get(host) == Some(failing));
        with_most && better.count() * 2 > failing.len()
    };
    let hubs = BTreeSet::from_iter(faulty.keys().copied().filter(is_hub));

    let mut places = BTreeMap::<_, Vec<_>>::new();
    for fault in faults {
        let (one, other) = fault.0.hosts();
        let hub = [one].into_iter().chain(other).find(|it| hubs.contains(it));
        let place = hub.map_or(Place::Between(one, other), Place::Host);
        places.entry(place).or_default().push(fault);
    }
    let is_pair = |place: &Place| matches!(place, Place::Between(..));
    if places.keys().filter(|place| is_pair(place)).count() > MOST_PAIRS {
        let (pairs, hosts): (BTreeMap<_, _>, _) =
            places.into_iter().partition(|(place, _)| is_pair(place));
        places = hosts;
        places.insert(Place::Fabric, pairs.into_values().flatten().collect());
    }
    places
}

impl Place<'_> {
    /// A finding that blames the ends of `links` that are in this place.
    pub fn blame(self, job: &Job, rule: Rule, since: Time, links: &[&Link]) -> Finding {
        let ends = links.iter().flat_map(|link| link.ends());
        let blamed = ends.filter(|end| !matches!(self, Self::Host(host) if Some(host) != end.host));
        let ranks = blamed.clone().filter_map(|end| end.rank);
        let mut finding = Finding::blaming(job, rule, since, ranks);
        finding.rule.source = links[0].transport().signal;
        let hosts = blamed.clone().filter_map(|end| end.host);
        finding.hosts.extend(hosts.map(String::from));
        finding.ports = blamed.filter_map(|end| end.port.map(Into::into)).collect();
        finding.step = links[0].step;
        for (one, other) in BTreeSet::from_iter(links.iter().map(|link| link.hosts())) {
            finding.add_path(one, other.unwrap_or(one));
        }
        if links[0].transport().is_test {
            blame_testers(job, &mut finding);
        }
        finding
    }

    /// As in `between n1 and n2`.
    pub fn words(self, links: &[&Link]) -> String {
        let pairs = BTreeSet::from_iter(links.iter().map(|link| link.hosts())).len();
        match (self, links[0].rdma()) {
            (Self::Between(one, None), Some(first)) if !first.remote.has_address() => {
                format!("between {one} and another host")
            }
            (Self::Between(one, None), Some(first)) => {
                format!("between {one} and {}, outside the job", first.address())
            }
            (Self::Between(one, Some(other)), _) if one != other => {
                format!("between {one} and {other}")
            }
            (Self::Between(one, _), _) => format!("within {one}"),
            (Self::Host(host), _) => {
                format!("between {host} and {}", text::count(pairs, "other host"))
            }
            (Self::Fabric, _) => format!("between {} of hosts", text::count(pairs, "pair")),
        }
    }

    /// What an operator can do. `checks` may be at fault, and `trouble` ends the reason for a drain.
    pub fn advice(self, transport: &Transport, checks: &str, trouble: &str) -> Fix {
        let (name, benchmark) = (transport.name, transport.benchmark);
        match self {
            Self::Between(one, None) => {
                let host = text::host_argument([one]);
                format!("check that the peer still runs, then the path to it from {host}").into()
            }
            Self::Between(one, Some(other)) if one == other => {
                let host = text::host_argument([one]);
                format!("check the adapters and packet filters of {host}").into()
            }
            Self::Between(_, Some(other)) => Fix::with(
                format!(
                    "check {checks} between these two hosts; {benchmark} between them should show it too. Until then keep them apart"
                ),
                Command::Exclude(vec![other.into()]),
            ),
            Self::Host(host) => Fix::draining(
                &format!("check {checks} of that host"),
                [host],
                format!("{name} {trouble}"),
            ),
            Self::Fabric => {
                format!("no single host is common to them: check {checks} of the network at large")
                    .into()
            }
        }
    }

    /// For links that do not get through.
    pub fn advice_on_stall(self, transport: &Transport) -> Fix {
        self.advice(transport, transport.stall_checks, "does not get through")
    }
}

/// The probe tests hosts, so all its ranks on a blamed host are named. No finding stops the probe.
pub fn blame_testers(job: &Job, finding: &mut Finding) {
    let members = finding.step_members(job).iter();
    let there = members.filter(|rank| finding.hosts.contains(rank.node.host));
    finding.ranks = there.map(|rank| rank.id).collect();
    finding.stops_job = false;
}
