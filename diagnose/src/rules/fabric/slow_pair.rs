//! `slow-pair` and `slow-host`: sends stay outstanding far longer than those of like pairs.
//!
//! Throughput cannot tell, since in a synchronous job all pairs move the same bytes a second. The
//! least that the suspect's sends took is held against the most that the others' took, so a rank
//! that polls late can neither feign slowness nor cause it to be seen elsewhere.

use std::collections::{BTreeMap, BTreeSet};

use fabwrap_record::log::{STEADY_WINDOWS, Time, Traffic};

use super::Fabric;
use super::like::median;
use crate::job::ports::port_list;
use crate::job::{Connection, PortName};
use crate::logs::Window;
use crate::rules::places::{self, Place};
use crate::{Finding, Level, Rule, State, text};

/// How many times as long as like pairs. Healthy pairs that share links differ by less.
const SLOW: f64 = 2.0;
const FEWEST_PAIRS: usize = 4;
const MOST_COMPARED: usize = 64;

/// One connection's sends of one size.
struct Series<'j, 'a> {
    connection: &'j Connection<'a>,
    /// In the direction of the data.
    ports: [PortName<'a>; 2],
    traffic: Traffic,
    windows: &'a [Window],
}

struct Slow<'j, 'a> {
    connection: &'j Connection<'a>,
    ports: [PortName<'a>; 2],
    size: u64,
    since: Time,
    is_over: bool,
    /// Picoseconds a byte.
    pace: u64,
    usual: u64,
    earlier: Option<u64>,
    is_noisy: bool,
}

impl Series<'_, '_> {
    fn time(&self, window: &Window) -> Time {
        self.connection.from.node.time(window.end)
    }

    /// The most that its sends took around then. A pace holds until the next is logged.
    fn usual_at(&self, time: Time) -> Option<u64> {
        let known = self
            .windows
            .partition_point(|window| self.time(window) <= time)
            .max(1);
        median(
            self.windows
                .get(known.saturating_sub(STEADY_WINDOWS)..known)?
                .iter()
                .map(|window| window.at_most)
                .collect(),
        )
    }
}

pub fn judge(fabric: &Fabric) -> Vec<Finding> {
    let rates = like_rates(fabric);
    let mut groups = BTreeMap::<_, Vec<Series>>::new();
    let mut load = BTreeMap::<PortName, u64>::new();
    for (connection, to) in fabric
        .connections
        .iter()
        .filter_map(|&it| Some((it, it.to_port?)))
    {
        let from = connection.from.port();
        for port in [from, to] {
            load.entry(port)
                .and_modify(|sum| *sum = sum.saturating_add(connection.bytes()))
                .or_insert(connection.bytes());
        }
        for (&traffic, windows) in connection
            .from
            .qp
            .paces
            .iter()
            .filter(|_| connection.datagrams.is_none())
        {
            let ports = if traffic.is_read {
                [to, from]
            } else {
                [from, to]
            };
            groups
                .entry((traffic, rates.get(&from).min(rates.get(&to))))
                .or_default()
                .push(Series {
                    connection,
                    ports,
                    traffic,
                    windows,
                });
        }
    }

    let mut slow = Vec::new();
    for group in groups.values().filter(|group| {
        group
            .iter()
            .map(|series| series.ports)
            .collect::<BTreeSet<_>>()
            .len()
            >= FEWEST_PAIRS
    }) {
        // A port that carries more than the others, such as a root's, has every right to queue.
        let usual_load = median(
            group
                .iter()
                .flat_map(|series| series.ports)
                .map(|port| load[&port])
                .collect(),
        )
        .unwrap_or(0);
        let is_fairly_loaded = |series: &&Series| {
            series
                .ports
                .iter()
                .all(|port| load[port] <= usual_load.saturating_add(usual_load / 2))
        };
        let fastest = group
            .iter()
            .flat_map(|series| series.windows)
            .map(|window| window.at_most)
            .min()
            .unwrap_or(0);
        slow.extend(
            group
                .iter()
                .filter(is_fairly_loaded)
                .filter_map(|series| slowness(series, group, fastest)),
        );
    }
    let (over, lasting): (Vec<_>, Vec<_>) = slow.into_iter().partition(|slow| slow.is_over);
    let lasting = places::group(fabric.job, lasting, |slow| slow.connection);
    let mut over = places::group(fabric.job, over, |slow| slow.connection);
    let blamed: BTreeSet<_> = lasting
        .values()
        .flatten()
        .flat_map(|slow| slow.ports)
        .map(|port| port.host)
        .collect();
    over.retain(|_, slow| {
        slow.iter()
            .flat_map(|slow| slow.ports)
            .all(|port| !blamed.contains(port.host))
    });
    lasting
        .into_iter()
        .chain(over)
        .map(|(place, slow)| finding(fabric, place, slow))
        .collect()
}

/// The rate that each port should have, which is its rail's: a slower rail is no fault, a slower link is.
fn like_rates<'a>(fabric: &Fabric<'a, 'a>) -> BTreeMap<PortName<'a>, u64> {
    let mut rates = BTreeMap::new();
    for rail in super::like::rails(&fabric.ports) {
        let rate = |port: &crate::job::ports::UsedPort| {
            port.facts
                .rate
                .as_ref()
                .map_or(0, |rate| u64::from(rate.megabits))
        };
        let mut counts = BTreeMap::<u64, usize>::new();
        rail.iter()
            .for_each(|port| *counts.entry(rate(port)).or_default() += 1);
        let usual = counts
            .iter()
            .max_by_key(|(_, count)| **count)
            .map_or(0, |(rate, _)| *rate);
        rates.extend(rail.iter().map(|port| {
            (
                port.name,
                if counts[&rate(port)] * 4 > rail.len() && counts[&rate(port)] > 1 {
                    rate(port)
                } else {
                    usual
                },
            )
        }));
    }
    rates
}

/// The latest run of slow windows, if it is long enough. Only windows above the group's `fastest` can be slow.
fn slowness<'j, 'a>(
    series: &Series<'j, 'a>,
    group: &[Series],
    fastest: u64,
) -> Option<Slow<'j, 'a>> {
    let exceeds = |pace: u64, usual: u64| pace as f64 >= SLOW * usual.max(1) as f64;
    if series
        .windows
        .iter()
        .filter(|window| exceeds(window.at_least, fastest))
        .count()
        < STEADY_WINDOWS
    {
        return None;
    }
    // A slow host must not be its own yardstick.
    let is_apart = |other: &&Series| {
        other
            .ports
            .iter()
            .all(|theirs| series.ports.iter().all(|own| own.host != theirs.host))
    };
    let others: Vec<_> = group
        .iter()
        .step_by(group.len().div_ceil(MOST_COMPARED))
        .filter(is_apart)
        .collect();
    let usual_at = |window: &Window| {
        median(
            others
                .iter()
                .filter_map(|other| other.usual_at(series.time(window)))
                .collect(),
        )
    };
    let is_slow = |window: &Window| {
        exceeds(window.at_least, fastest)
            && usual_at(window).is_some_and(|usual| exceeds(window.at_least, usual))
    };

    let verdicts: Vec<_> = series.windows.iter().map(is_slow).collect();
    let first = verdicts
        .windows(STEADY_WINDOWS)
        .position(|run| run.iter().all(|&slow| slow))?;
    let last = verdicts.iter().rposition(|&slow| slow)?;
    let during = &series.windows[first..=last];
    let paces = || during.iter().map(|window| window.at_least);
    let pace = median(paces().collect())?;
    Some(Slow {
        connection: series.connection,
        ports: series.ports,
        size: series.traffic.size,
        since: series.time(&during[0]),
        is_over: verdicts.len() - last > STEADY_WINDOWS,
        pace,
        usual: usual_at(&series.windows[last])?.max(1),
        earlier: median(
            series.windows[..first]
                .iter()
                .map(|window| window.at_most)
                .collect(),
        )
        .filter(|&earlier| earlier < pace / 3 * 2),
        is_noisy: paces().filter(|&one| one.abs_diff(pace) > pace / 3).count() * 3 > during.len(),
    })
}

/// Picoseconds a byte, as a speed.
fn speed(pace: u64) -> String {
    match 1e6 / pace.max(1) as f64 {
        megabytes @ 1000.0.. => format!("{:.1} GB/s", megabytes / 1000.0),
        megabytes @ 10.0.. => format!("{megabytes:.0} MB/s"),
        megabytes => format!("{megabytes:.2} MB/s"),
    }
}

fn finding(fabric: &Fabric, place: Place, mut slow: Vec<Slow>) -> Finding {
    let times = |slow: &Slow| slow.pace as f64 / slow.usual as f64;
    slow.sort_by(|one, other| times(other).total_cmp(&times(one)));
    let mut seen = BTreeSet::new();
    let connections: Vec<_> = slow.iter().map(|slow| slow.connection).collect();
    let (worst, since) = (
        &slow[0],
        slow.iter().map(|slow| slow.since).min().unwrap_or_default(),
    );
    let rule = if matches!(place, Place::Host(_)) {
        Rule::SlowHost
    } else {
        Rule::SlowPair
    };
    let mut finding = place.blame(fabric.job, rule, since, &connections);
    let (words, tense) = (
        place.words(&connections),
        if worst.is_over { "was" } else { "is" },
    );
    finding.summary = format!(
        "RDMA {words} {tense} up to {:.1} times as slow as like pairs",
        times(worst)
    );
    if worst.is_over {
        (finding.level, finding.state) = (Level::Suspect, State::Cleared);
        finding.summary += ", and then recovered";
    }

    let lines = slow.iter().filter(|slow| seen.insert(slow.ports)).map(|Slow { ports: [from, to], size, pace, usual, .. }| {
        format!("{from} to {to}: messages of {} KiB and up move at {} while outstanding, like pairs' at {}", size >> 10, speed(*pace), speed(*usual))
    });
    finding.evidence = text::at_most(3, "slow pair", lines);
    let manner = if worst.is_noisy {
        "noisy, as loss or congestion is"
    } else {
        "steady, as a limit on the rate is"
    };
    finding.evidence.push(match worst.earlier {
        Some(earlier) => format!(
            "a step down from {}, by {} into the run; since then {manner}",
            speed(earlier),
            text::duration(worst.since.since(fabric.step.started))
        ),
        None => format!("slow from its first measurement on; {manner}"),
    });
    finding.fix = match place {
        Place::Host(host) => {
            let ports = port_list(slow.iter().flat_map(|slow| slow.ports).filter(|port| port.host == host));
            format!("check the link, PCIe slot and switch port of {ports}; until then: scontrol update nodename={} state=drain reason='slow RDMA'", text::quoted(host))
        }
        Place::Between(..) => "both hosts do better with others, so check the switch ports and routes between them; ib_write_bw should show it too".into(),
        Place::Fabric => place.advice(),
    };
    finding
}

#[cfg(test)]
#[path = "tests/slow_pair.rs"]
mod tests;
