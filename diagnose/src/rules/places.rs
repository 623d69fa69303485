//! Groups faulty connections by what they have in common, so that one fault gives one finding.

use std::collections::{BTreeMap, BTreeSet};

use fabwrap_record::log::Time;

use crate::job::{Connection, Job};
use crate::{Finding, Rule, text};

/// With more pairs than this and no host in common, the fault is in the fabric at large.
const MOST_PAIRS: usize = 6;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Place<'a> {
    /// In order. The second is absent for a peer outside the job, and the same within a host.
    Between(&'a str, Option<&'a str>),
    Host(&'a str),
    Fabric,
}

fn hosts_of<'a>(connection: &Connection<'a>) -> (&'a str, Option<&'a str>) {
    match (
        connection.from.node.host,
        connection.to_port.map(|port| port.host),
    ) {
        (from, Some(to)) if to < from => (to, Some(from)),
        pair => pair,
    }
}

fn partners<'a>(
    pairs: impl Iterator<Item = (&'a str, Option<&'a str>)>,
) -> BTreeMap<&'a str, BTreeSet<&'a str>> {
    let mut partners = BTreeMap::<_, BTreeSet<_>>::new();
    for (one, other) in
        pairs.filter_map(|(one, other)| Some((one, other.filter(|&other| other != one)?)))
    {
        partners.entry(one).or_default().insert(other);
        partners.entry(other).or_default().insert(one);
    }
    partners
}

pub fn group<'a, T>(
    job: &Job<'a>,
    items: Vec<T>,
    connection: impl Fn(&T) -> &Connection<'a>,
) -> BTreeMap<Place<'a>, Vec<T>> {
    let all = job.connections.iter().map(hosts_of);
    group_by_hosts(all, items, |item| hosts_of(connection(item)))
}

/// For any transport. `all` are the pairs of hosts that are connected, each in order.
pub fn group_by_hosts<'a, T>(
    all: impl Iterator<Item = (&'a str, Option<&'a str>)>,
    items: Vec<T>,
    hosts: impl Fn(&T) -> (&'a str, Option<&'a str>),
) -> BTreeMap<Place<'a>, Vec<T>> {
    if items.is_empty() {
        return BTreeMap::new();
    }
    let faulty = partners(items.iter().map(&hosts));
    let all = partners(all);
    // A host is to blame if it fails with several partners, each of which does better than it.
    let is_hub = |host: &str| {
        faulty.get(host).is_some_and(|failing| {
            // A damaged probe log may have a host's speeds and not its connections.
            let partners = all.get(host).map_or(0, BTreeSet::len);
            let with_most = failing.len() >= 3 || (failing.len() == 2 && partners == 2);
            with_most
                && failing
                    .iter()
                    .filter(|partner| faulty[*partner].len() < failing.len())
                    .count()
                    * 2
                    > failing.len()
        })
    };
    let hubs: BTreeSet<_> = faulty.keys().copied().filter(|host| is_hub(host)).collect();

    let mut places = BTreeMap::<_, Vec<_>>::new();
    for item in items {
        let (one, other) = hosts(&item);
        let hub = [Some(one), other]
            .into_iter()
            .flatten()
            .find(|host| hubs.contains(host));
        places
            .entry(hub.map_or(Place::Between(one, other), Place::Host))
            .or_default()
            .push(item);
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
    /// A finding that blames the ends of `connections` that are in this place.
    pub fn blame(self, job: &Job, rule: Rule, since: Time, connections: &[&Connection]) -> Finding {
        let ends = connections
            .iter()
            .flat_map(|connection| [Some(connection.from), connection.to])
            .flatten();
        let blamed = ends.filter(|end| !matches!(self, Self::Host(host) if host != end.node.host));
        let mut finding = Finding::blaming(job, rule, since, blamed.clone().map(|end| end.rank));
        finding.ports = blamed.map(|end| end.port().into()).collect();
        match self {
            Self::Between(one, other) => finding
                .hosts
                .extend([Some(one), other].into_iter().flatten().map(String::from)),
            Self::Host(host) => drop(finding.hosts.insert(host.into())),
            Self::Fabric => {}
        }
        finding
    }

    /// As in `between n1 and n2`.
    pub fn words(self, connections: &[&Connection]) -> String {
        if let Self::Between(one, None) = self {
            let address = connections[0].address();
            return format!("between {one} and {address}, outside the job");
        }
        let pairs: BTreeSet<_> = connections.iter().map(|it| hosts_of(it)).collect();
        self.words_for_pairs(pairs.len())
    }

    /// For any transport, where so many `pairs` of the job's own hosts are in this place.
    pub fn words_for_pairs(self, pairs: usize) -> String {
        match self {
            Self::Between(one, Some(other)) if one != other => format!("between {one} and {other}"),
            Self::Between(one, _) => format!("within {one}"),
            Self::Host(host) => format!("between {host} and {}", text::count(pairs, "other host")),
            Self::Fabric => format!("between {} of hosts", text::count(pairs, "pair")),
        }
    }

    /// What an operator can do about a path that loses packets.
    pub fn advice(self) -> String {
        match self {
            Self::Between(one, Some(other)) if one == other => format!("check the adapter of {}, and the path between its ports", text::host_argument([one])),
            Self::Between(one, None) => format!("check that the peer still runs, then the path to it from {}", text::host_argument([one])),
            Self::Between(_, Some(other)) => {
                format!("check the switch ports, routes and filters between these two ports; ib_write_bw between them should fail too. Until then keep them apart: --exclude={}", text::host_argument([other]))
            }
            Self::Host(host) => {
                format!("check that host's link, cable and switch port; until then: scontrol update nodename={} state=drain reason='RDMA does not get through'", text::host_argument([host]))
            }
            Self::Fabric => "no one host is in common: check the switches between these hosts, and the subnet manager or the routes".into(),
        }
    }
}

/// As in `rank 0 (n1 rxe0:1 QP 17) to rank 1 (n2 rxe0:1 QP 18)`.
pub fn route(job: &Job, connection: &Connection) -> String {
    let from = connection.from;
    let near = format!(
        "{} ({} QP {})",
        job.rank_list([from.rank]),
        from.port(),
        from.qp.description.number
    );
    match connection.to {
        Some(to) => format!(
            "{near} to {} ({} QP {})",
            job.rank_list([to.rank]),
            to.port(),
            connection.remote.number
        ),
        None => format!(
            "{near} to {} QP {}",
            connection.address(),
            connection.remote.number
        ),
    }
}
