//! The data behind the map of pairs. The script's `data.js` reads it.

mod columns;

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashMap};

use anyhow::Result;
use fabwrap_diagnose::job::RankId;
use itertools::Itertools;
use minijinja::{Value, context};

use super::render::clipped;
use crate::value::Report;
use crate::value::link::{HostFacts, OUTSIDE, Traffic};
use columns::Columns;

/// Bytes for the pairs of hosts and their links together.
pub const ROOM: usize = 2_000_000;
/// More rows would be slow to unpack, however well they compress.
const MOST_PAIRS: usize = 140_000;
const MOST_LINKS: usize = 270_000;
const LONGEST_NAME: usize = 100;
const LONGEST_FACT: usize = 300;

#[derive(Clone, PartialEq, Eq, Hash)]
struct End {
    host: usize,
    rank: Option<RankId>,
    /// A port, an interface or an address.
    via: String,
}

struct Link {
    transport: &'static str,
    /// Indexes of ends.
    ends: [usize; 2],
    numbers: [u32; 2],
    traffic: Traffic,
}

/// All links of one transport from one host to another.
#[derive(Default)]
struct HostPair {
    transport: &'static str,
    hosts: [usize; 2],
    traffic: Traffic,
    links: Vec<Link>,
}

struct Map<'r, 'a> {
    report: &'r Report<'a>,
    /// Those of the job, in the order of their numbers. The next index stands for all peers outside the job.
    hosts: Vec<&'a str>,
    ends: Vec<End>,
    blamed_hosts: BTreeSet<&'r str>,
}

pub fn facts(report: &Report) -> Result<Value> {
    let blamed_hosts = report.faults().flat_map(|it| &it.hosts);
    let mut map = Map {
        report,
        hosts: Vec::from_iter(report.job.hosts.iter().copied()),
        ends: Vec::new(),
        blamed_hosts: blamed_hosts.map(String::as_str).collect(),
    };
    map.hosts.sort_by_key(|host| by_number(host));
    let mut pairs = map.gather();
    map.rank(&mut pairs);
    let (overview, pairs_kept) = fit(pairs.len().min(MOST_PAIRS), ROOM / 2, |kept| {
        map.overview(&pairs[..kept])
    })?;
    let ranked = pairs[..pairs_kept].iter().flat_map(|pair| &pair.links);
    let ranked = Vec::from_iter(ranked.take(MOST_LINKS));
    let room = ROOM.saturating_sub(overview.len());
    let (detail, links_kept) = fit(ranked.len(), room, |kept| map.detail(&ranked[..kept]))?;
    let links: usize = pairs.iter().map(|it| it.links.len()).sum();
    Ok(context! {
        overview,
        detail,
        pairs => pairs.len(),
        pairs_left_out => pairs.len() - pairs_kept,
        links,
        links_left_out => links - links_kept,
    })
}

/// So that `n2` comes before `n10`.
fn by_number(host: &str) -> (&str, usize, &str) {
    let stem = host.trim_end_matches(|letter: char| letter.is_ascii_digit());
    (stem, host.len(), host)
}

/// Packs as many of the first `rows` as fit, and says how many those are.
fn fit(
    mut rows: usize,
    room: usize,
    pack: impl Fn(usize) -> Result<String>,
) -> Result<(String, usize)> {
    loop {
        let packed = pack(rows)?;
        if packed.len() <= room || rows == 0 {
            return Ok((packed, rows));
        }
        rows = rows * room / packed.len() * 9 / 10;
    }
}

impl Map<'_, '_> {
    fn gather(&mut self) -> Vec<HostPair> {
        let hosts: HashMap<_, _> = self.hosts.iter().copied().map(Some).zip(0..).collect();
        let (mut pairs, mut indexes) = (BTreeMap::<_, HostPair>::new(), HashMap::new());
        for (pair, links) in self.report.links() {
            let (transport, details) = (pair.transport_name(), pair.details());
            let ends = [details.from, details.to].map(|end| {
                let host = hosts.get(&end.host).copied().unwrap_or(hosts.len());
                let end = End {
                    host,
                    rank: end.id,
                    via: end.via(),
                };
                *indexes.entry(end).or_insert_with_key(|end| {
                    self.ends.push(end.clone());
                    self.ends.len() - 1
                })
            });
            let hosts = ends.map(|end| self.ends[end].host);
            let cell = pairs.entry((transport, hosts)).or_default();
            (cell.transport, cell.hosts) = (transport, hosts);
            for (numbers, traffic) in links {
                cell.traffic.add(&traffic);
                cell.links.push(Link {
                    transport,
                    ends,
                    numbers,
                    traffic,
                });
            }
        }
        pairs.into_values().collect()
    }

    /// Puts those that matter most first, and likewise their links.
    fn rank(&self, pairs: &mut [HostPair]) {
        let classes = pairs.iter().map(|pair| pair.traffic.dscps);
        let uses = classes.filter(|&dscps| dscps != 0).counts();
        let usual = uses.into_iter().max_by_key(|&(dscps, uses)| (uses, dscps));
        let usual = usual.map_or(0, |(dscps, _)| dscps);
        for HostPair { links, .. } in pairs.iter_mut() {
            links.sort_by_key(|link| Reverse(link.traffic.trouble(usual)));
        }
        pairs.sort_by_cached_key(|HostPair { hosts, traffic, .. }| {
            let hosts = hosts.iter().filter_map(|&host| self.hosts.get(host));
            let blamed = hosts.filter(|&host| self.blamed_hosts.contains(host));
            Reverse((traffic.trouble(usual), blamed.count(), traffic.bytes))
        });
    }

    fn overview(&self, pairs: &[HostPair]) -> Result<String> {
        // Rows in order compress far better.
        let mut pairs = Vec::from_iter(pairs);
        pairs.sort_unstable_by_key(|pair| (pair.transport, pair.hosts));
        let has_outside = pairs.iter().any(|it| it.hosts[1] == self.hosts.len());
        let outside = has_outside.then_some(OUTSIDE);
        let hosts = || self.hosts.iter().copied().chain(outside);
        let is_blamed = |host| self.blamed_hosts.contains(host);
        let blind = self.report.hosts_with_unseen_peers();
        let facts = self.report.host_facts();
        let fact = |host, part: fn(&HostFacts) -> &str| {
            clipped(facts.get(host).map_or("", part), LONGEST_FACT)
        };

        let mut columns = Columns::new();
        columns.add("hostName", hosts().map(|it| clipped(it, LONGEST_NAME)))?;
        columns.add("hostBlamed", hosts().map(is_blamed))?;
        columns.add("hostBlind", hosts().map(|it| blind.contains(it)))?;
        columns.add("hostRanks", hosts().map(|it| fact(it, |it| &it.ranks)))?;
        columns.add("hostPorts", hosts().map(|it| fact(it, |it| &it.ports)))?;
        columns.add("hostRules", hosts().map(|it| fact(it, |it| &it.rules)))?;
        columns.add_names("transport", pairs.iter().map(|it| it.transport))?;
        columns.add("from", pairs.iter().map(|it| it.hosts[0]))?;
        columns.add("to", pairs.iter().map(|it| it.hosts[1]))?;
        columns.add("links", pairs.iter().map(|it| it.links.len()))?;
        columns.add_traffic(pairs.iter().map(|it| &it.traffic))?;
        columns.finish()
    }

    fn detail(&self, links: &[&Link]) -> Result<String> {
        let mut links = links.to_vec();
        links.sort_unstable_by_key(|link| (link.ends[0], link.numbers[0], link.ends[1]));
        let used = BTreeSet::from_iter(links.iter().flat_map(|link| link.ends));
        let renumbered: HashMap<_, _> = used.iter().copied().zip(0_usize..).collect();
        let ends = || used.iter().map(|&end| &self.ends[end]);
        let blamed = self.report.blamed_ranks();
        let is_blamed = |rank: RankId| blamed.contains(&rank);
        let name = |end: &End| match end.rank.map(|rank| self.report.rank_label(rank)) {
            Some(label) => clipped(&format!("rank {label}"), LONGEST_NAME),
            None => "unknown rank".into(),
        };

        let mut columns = Columns::new();
        columns.add("endHost", ends().map(|it| it.host))?;
        columns.add("endRank", ends().map(name))?;
        columns.add("endBlamed", ends().map(|it| it.rank.is_some_and(is_blamed)))?;
        columns.add("endVia", ends().map(|it| clipped(&it.via, LONGEST_NAME)))?;
        columns.add_names("transport", links.iter().map(|it| it.transport))?;
        columns.add("from", links.iter().map(|it| renumbered[&it.ends[0]]))?;
        columns.add("to", links.iter().map(|it| renumbered[&it.ends[1]]))?;
        columns.add("fromNumber", links.iter().map(|it| it.numbers[0]))?;
        columns.add("toNumber", links.iter().map(|it| it.numbers[1]))?;
        columns.add_traffic(links.iter().map(|it| &it.traffic))?;
        columns.finish()
    }
}
