//! Sorts timed links into cohorts that should be equally fast, and compares each window with the cohort's.
//!
//! Throughput cannot tell, since in a synchronous job all pairs move the same bytes a second. The
//! lower bound of the suspect's send times is compared with the upper bound of the others'. So a
//! rank that polls late makes neither its own link nor another look slow.

use std::collections::BTreeMap;

use fabwrap_record::log::{STEADY_WINDOWS, Time};
use foldhash::HashMap;
use itertools::Itertools;

use super::{Endpoint, Link, Window};
use crate::grouping::Grouping;
use crate::job::ports::UsedPort;
use crate::job::{Node, PortName};
use crate::model::{Model, rails};
use crate::statistics::median;

const FEWEST_PAIRS: usize = 4;
const MOST_COMPARED: usize = 31;
/// A burst this many times smaller than others may spend most of its time queued behind one of them.
const QUEUEING_RATIO: u64 = 8;

/// A large burst has so many bytes, and usually takes so many picoseconds. Latency is a small part of that.
const LARGE: [u64; 2] = [128 << 10, 50_000_000];

/// Picoseconds that a path across the spine may add, however low the usual latency. An estimate.
const SHORTEST_DETOUR: u64 = 6_000_000;

/// The rate that each RDMA port should have.
pub(super) type RailRates<'a> = HashMap<PortName<'a>, u64>;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Cohort<'a> {
    /// In megabits a second.
    Rate(Option<u64>),
    Interface(Option<&'a str>),
}

/// The sends, or the reads, of one cohort.
pub(super) struct Group<'l, 'a> {
    links: &'l [Link<'a>],
    is_read: bool,
    cohort: Cohort<'a>,
    /// Indexes of the links that may be judged. At a port that carries more than the others, such
    /// as a root's, queueing is normal.
    pub judged: Vec<usize>,
    /// A sample of all.
    compared: Vec<Series<'a>>,
}

/// One link's windows, by size.
pub(super) struct Series<'a> {
    hosts: [Option<&'a str>; 2],
    by_size: BTreeMap<u64, Vec<Window>>,
    /// Whose log they are from, if that may leave some out.
    node: Option<Node<'a>>,
}

/// One window beside comparable links'.
#[derive(Clone, Copy)]
pub(super) struct Reading {
    pub window: Window,
    /// Their picoseconds a byte, and the size that they took so long for, which may be smaller.
    pub usual: u64,
    pub usual_size: u64,
    /// What a longer path through the fabric may add, in picoseconds a byte.
    pub detour: u64,
}

/// How a link does with its largest sends, which latency distorts least.
#[derive(Clone, Copy)]
pub struct Speed {
    pub picoseconds_a_byte: u64,
    /// How many times slower than comparable links, and at least 1. Absent if it has none.
    pub slowdown: Option<f64>,
}

/// `links` are of one step and transport.
pub(super) fn groups<'l, 'a>(links: &'l [Link<'a>], ports: &[UsedPort<'a>]) -> Vec<Group<'l, 'a>> {
    let first = ports.partition_point(|port| Some(port.step) < links[0].step);
    let own = ports[first..]
        .iter()
        .take_while(|port| Some(port.step) == links[0].step);
    let rates = rails::rates(&Vec::from_iter(own));

    // Ports and their loads, by number, since there are far more links than ports.
    let (mut numbers, mut loads) = (HashMap::default(), Vec::<u64>::new());
    let mut cohorts = BTreeMap::<_, Vec<(usize, [usize; 2])>>::new();
    for (index, link) in links.iter().enumerate() {
        let source = link.source();
        let Some(cohort) = source.cohort(&rates) else {
            continue;
        };
        let ends = source.ends().map(|end| {
            let number = *numbers
                .entry(Endpoint { rank: None, ..end })
                .or_insert(loads.len());
            loads.resize(numbers.len(), 0);
            loads[number] = loads[number].saturating_add(source.bytes());
            number
        });
        let mut is_timed = [false; 2];
        source.windows(&mut |window| is_timed[usize::from(window.is_read)] = true);
        for is_read in [false, true] {
            if is_timed[usize::from(is_read)] {
                let members = cohorts.entry((is_read, cohort)).or_default();
                members.push((index, ends));
            }
        }
    }

    let groups = cohorts
        .into_iter()
        .filter_map(|((is_read, cohort), members)| {
            let pairs = members.iter().map(|&(_, ends)| ends);
            pairs.clone().unique().nth(FEWEST_PAIRS - 1)?;
            let usual = median(pairs.flatten().map(|port| loads[port]).collect())?;
            let is_fair = |port: &usize| loads[*port] <= usual.saturating_add(usual / 2);
            let judged = members.iter().filter(|(_, ends)| ends.iter().all(is_fair));
            let sample = members
                .iter()
                .step_by(members.len().div_ceil(MOST_COMPARED));
            Some(Group {
                links,
                is_read,
                cohort,
                judged: judged.map(|&(index, _)| index).collect(),
                compared: sample
                    .map(|&(index, _)| Series::of(&links[index], is_read))
                    .collect(),
            })
        });
    groups.collect()
}

impl<'a> Series<'a> {
    fn of(link: &Link<'a>, is_read: bool) -> Self {
        let windows = link.windows().into_iter();
        let windows = windows.filter(|it| it.is_read == is_read);
        Self {
            hosts: link.ends().map(|end| end.host),
            by_size: windows.grouped_by(|window| window.size),
            node: (link.rdma().map(|it| it.from.node)).or(link.messages().map(|it| it.from.node)),
        }
    }

    /// The most that its sends of one size took in the windows up to then.
    fn latest(&self, size: u64, time: Time) -> impl Iterator<Item = u64> {
        let windows = self.by_size.get(&size).map_or(&[][..], Vec::as_slice);
        let known = windows.partition_point(|window| window.end <= time).max(1);
        let latest = windows.iter().take(known).rev().take(STEADY_WINDOWS);
        latest.map(move |it| (it.at_most as f64 * self.slowdown(it, time).unwrap_or(1.0)) as u64)
    }

    /// How much slower its node's median has become since that window. A crowded node logs only a few
    /// of its links, so when all slow down the others' figures are too old to judge by.
    fn slowdown(&self, window: &Window, time: Time) -> Option<f64> {
        let node = self.node?;
        let all = node.log.median_timings.iter();
        let alike = all.filter(|(it, _)| it.is_read == window.is_read);
        let (_, medians) = alike.min_by_key(|(it, _)| it.size.abs_diff(window.size))?;
        let at = |time| {
            let known = medians.partition_point(|it| node.time(it.end()) <= time);
            Some(medians.get(known.saturating_sub(1))?.at_most().max(1) as f64)
        };
        Some((at(time)? / at(window.end)?).max(1.0))
    }
}

impl Group<'_, '_> {
    /// No reading's usual time is below this.
    pub fn best(&self) -> u64 {
        let windows = self
            .compared
            .iter()
            .flat_map(|it| it.by_size.values().flatten());
        windows.map(|window| window.at_most).min().unwrap_or(0)
    }

    /// How many of a link's windows took at least this long.
    pub fn count_above(&self, index: usize, least: f64) -> usize {
        let mut count = 0;
        self.links[index].source().windows(&mut |it| {
            count += usize::from(it.is_read == self.is_read && it.at_least as f64 >= least);
        });
        count
    }

    /// The links whose large bursts have ever taken `times` as long as is typical, and whether their latest did.
    pub fn ever_slower(&self, times: f64) -> Vec<(usize, bool)> {
        let mut usual = self.usual_by_size();
        usual.retain(|&size, &mut usual| is_large(size, usual));
        let judged = self.judged.iter().filter(|_| !usual.is_empty());
        Vec::from_iter(judged.filter_map(|&index| {
            let (mut was_slow, mut latest) = (false, (Time(0), false));
            self.links[index].source().windows(&mut |it| {
                if let Some(&usual) = usual.get(&it.size).filter(|_| it.is_read == self.is_read) {
                    let is_slow = it.at_least as f64 >= usual as f64 * times;
                    (was_slow, latest) = (was_slow || is_slow, latest.max((it.end, is_slow)));
                }
            });
            was_slow.then_some((index, latest.1))
        }))
    }

    /// The most that sends typically take, for each size that enough of the links have.
    fn usual_by_size(&self) -> BTreeMap<u64, u64> {
        let all = self.compared.iter().flat_map(|it| &it.by_size);
        let each =
            all.filter_map(|(&size, windows)| Some((size, typical(windows, |it| it.at_most)?)));
        let mut by_size = each.grouped();
        // Sends pile up on slow links, which must not be their own reference at that size.
        by_size.retain(|_, all| all.len() * 2 >= self.compared.len());
        let medians = by_size
            .into_iter()
            .filter_map(|(size, all)| Some((size, median(all)?)));
        medians.collect()
    }

    /// In picoseconds. Most pairs may share a switch while a few cross five. That multiplies the part
    /// of the usual time which is latency, and leaves the wire's part as it is.
    fn detour(&self, size: u64, usual: u64) -> u64 {
        let Cohort::Rate(megabits) = self.cohort else {
            return 0;
        };
        let wire = megabits.and_then(|it| 8_000_000_u64.checked_div(it));
        let latency = usual.saturating_sub(wire.unwrap_or(0)).saturating_mul(size);
        latency
            .saturating_mul(4)
            .clamp(SHORTEST_DETOUR, rails::LONGEST_DETOUR)
    }

    /// In order of time.
    pub fn readings(&self, index: usize) -> Vec<Reading> {
        let own = Series::of(&self.links[index], self.is_read);
        let shared = |other: &Series| {
            own.hosts
                .iter()
                .filter(|it| other.hosts.contains(it))
                .count()
        };
        let sharing = |most| Vec::from_iter(self.compared.iter().filter(|it| shared(it) <= most));
        let (apart, beside) = (sharing(0), sharing(1));
        let latest = |others: &[&Series], size, time| {
            Vec::from_iter(others.iter().flat_map(|it| it.latest(size, time)))
        };
        let largest = |at_most: u64, windows: usize| {
            let sizes = apart
                .iter()
                .flat_map(|other| other.by_size.range(..=at_most));
            sizes
                .filter(|(_, all)| all.len() >= windows)
                .map(|(&size, _)| size)
                .max()
        };
        let top_size = largest(u64::MAX, 1).unwrap_or(0);
        let mut readings = Vec::new();
        for (&size, windows) in &own.by_size {
            // Smaller bursts take longer for each byte, so comparing with them errs on the safe
            // side. A size that the others seldom reach comes from moments when their sends piled
            // up.
            let Some(usual_size) = largest(size, STEADY_WINDOWS).or_else(|| largest(size, 1))
            else {
                continue;
            };
            for &window in windows {
                // A slow host must not be its own reference. But in a small job few pairs are apart from
                // this one, and may have been lucky, so the best third of all must be that fast too.
                let mut all = latest(&beside, usual_size, window.end);
                all.sort_unstable();
                let usual = median(latest(&apart, usual_size, window.end))
                    .max(all.get(all.len() / 3).copied());
                let top_times = (top_size / QUEUEING_RATIO >= size)
                    .then(|| latest(&apart, top_size, window.end));
                let queued = top_times
                    .and_then(median)
                    .map(|it| it.saturating_mul(top_size / size.max(1)));
                readings.extend(usual.map(|usual| Reading {
                    window,
                    usual: usual.max(queued.unwrap_or(0)).max(1),
                    usual_size,
                    detour: self.detour(usual_size, usual) / size.max(1),
                }));
            }
        }
        readings.sort_by_key(|reading| (reading.window.end, reading.window.size));
        readings
    }
}

pub(super) fn is_large(size: u64, picoseconds_a_byte: u64) -> bool {
    size >= LARGE[0] && size.saturating_mul(picoseconds_a_byte) >= LARGE[1]
}

fn typical(windows: &[Window], bound: fn(&Window) -> u64) -> Option<u64> {
    median(windows.iter().map(bound).collect())
}

/// For each of the model's links that was timed. Only a slow link's figures are a verdict: the rest
/// are typical values, for a map.
pub fn speeds(model: &Model) -> Vec<Option<Speed>> {
    let mut all = Vec::with_capacity(model.links.len());
    for network in model.networks() {
        let mut slowdowns = vec![None; network.len()];
        for group in groups(network, &model.ports) {
            let usual = group.usual_by_size();
            for &index in &group.judged {
                let largest = Series::of(&network[index], group.is_read)
                    .by_size
                    .pop_last();
                let slowdown = largest.and_then(|(size, windows)| {
                    let own = typical(&windows, |it| it.at_least * u64::from(it.blames_path))?;
                    let times = own as f64 / *usual.range(..=size).next_back()?.1.max(&1) as f64;
                    // `slowness` has judged any higher ratio already. Unless it found the link
                    // slow, that was chance.
                    Some(times.max(1.0)).filter(|&it| it < network[index].transport().slow)
                });
                slowdowns[index] = slowdown.or(slowdowns[index]);
            }
        }
        all.extend(network.iter().zip(slowdowns).map(|(link, slowdown)| {
            let mut windows = link.windows();
            let largest = windows.iter().map(|it| it.size).max()?;
            windows.retain(|it| it.size == largest);
            let slow = link.slow().filter(|it| it.proved.is_some());
            Some(Speed {
                picoseconds_a_byte: slow
                    .map(|it| it.picoseconds_a_byte)
                    .or(typical(&windows, |it| it.at_most))?,
                slowdown: link.slowdown().or(slow.map(|it| it.times)).or(slowdown),
            })
        }));
    }
    all
}
