//! `slow-pair` and `slow-host`: sends stay outstanding far longer than those of like pairs.
//!
//! Throughput cannot tell, since in a synchronous job all pairs move the same bytes a second. The
//! least that the suspect's sends took is held against the most that the others' took, so a rank
//! that polls late can neither feign slowness nor cause it to be seen elsewhere.

use std::collections::{BTreeMap, BTreeSet};

use fabwrap_record::log::{STEADY_WINDOWS, Time, Traffic};

use super::Fabric;
use super::like::{median, rails};
use crate::job::ports::{UsedPort, port_list};
use crate::job::{Connection, PortName};
use crate::logs::Window;
use crate::rules::places::{self, Place};
use crate::{Finding, Level, Rule, State, text};

/// How many times as long as like pairs. Healthy pairs that share links differ by less.
pub const SLOW: u64 = 2;
const FEWEST_PAIRS: usize = 4;
const MOST_COMPARED: usize = 31;

/// One connection's sends, or its reads.
struct Series<'j, 'a> {
    connection: &'j Connection<'a>,
    /// In the direction of the data.
    ports: [PortName<'a>; 2],
    is_read: bool,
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

/// One window of one size, beside like pairs'.
#[derive(Clone, Copy)]
struct Reading<'a> {
    time: Time,
    size: u64,
    window: &'a Window,
    usual: u64,
}

impl Reading<'_> {
    fn is_slow(&self) -> bool {
        self.window.at_least / SLOW >= self.usual
    }

    /// Latency may hide a low rate in a smaller burst, which then has to be fast by the larger one's yardstick.
    fn refutes(&self, slow: &Self) -> bool {
        self.size >= slow.size
            || !Self {
                usual: slow.usual,
                ..*self
            }
            .is_slow()
    }
}

impl<'a> Series<'_, 'a> {
    /// Smallest first.
    fn by_size(&self) -> impl DoubleEndedIterator<Item = (u64, &'a [Window])> + use<'a> {
        let (paces, is_read) = (self.connection.from.qp.paces.iter(), self.is_read);
        let own = paces.filter(move |(traffic, _)| traffic.is_read == is_read);
        own.map(|(traffic, windows)| (traffic.size, windows.as_slice()))
    }
    fn time(&self, window: &Window) -> Time {
        self.connection.from.node.time(window.end)
    }

    /// The most that its sends of one size took in the windows up to then. A pace holds until the next is logged.
    fn paces_at(&self, size: u64, time: Time) -> impl Iterator<Item = u64> {
        let is_read = self.is_read;
        let windows = self.connection.from.qp.paces.of(Traffic { size, is_read });
        let known = windows
            .partition_point(|window| self.time(window) <= time)
            .max(1);
        windows
            .iter()
            .take(known)
            .skip(known.saturating_sub(STEADY_WINDOWS))
            .map(|window| window.at_most)
    }

    fn windows(&self) -> impl Iterator<Item = &Window> {
        self.by_size().flat_map(|(_, windows)| windows)
    }

    fn hosts_shared_with(&self, other: &Self) -> usize {
        self.ports
            .iter()
            .filter(|own| other.ports.iter().any(|theirs| own.host == theirs.host))
            .count()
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
        for (is_read, ports) in [(false, [from, to]), (true, [to, from])] {
            let series = Series {
                connection,
                ports,
                is_read,
            };
            if connection.datagrams.is_none() && series.by_size().next().is_some() {
                let like = (is_read, rates.get(&from).min(rates.get(&to)));
                groups.entry(like).or_default().push(series);
            }
        }
    }

    let mut slow = Vec::new();
    for group in groups.values().filter(|group| has_enough_pairs(group)) {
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
        let best = compared(group)
            .flat_map(Series::windows)
            .map(|window| window.at_most)
            .min();
        // No yardstick is below the best pace, so most series need no closer look.
        let may_be_slow = |series: &&Series| {
            let slow = series
                .windows()
                .filter(|window| Some(window.at_least / SLOW) >= best);
            slow.count() >= STEADY_WINDOWS
        };
        slow.extend(
            group
                .iter()
                .filter(may_be_slow)
                .filter(is_fairly_loaded)
                .filter_map(|series| slowness(series, readings(series, group))),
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

fn has_enough_pairs(group: &[Series]) -> bool {
    let mut seen = BTreeSet::new();
    let mut pairs = group.iter().filter(|series| seen.insert(series.ports));
    pairs.nth(FEWEST_PAIRS - 1).is_some()
}

/// The rate that each port should have, which is its rail's: a slower rail is no fault, a slower link is.
fn like_rates<'a>(fabric: &Fabric<'a, 'a>) -> BTreeMap<PortName<'a>, u64> {
    let mut rates = BTreeMap::new();
    for rail in rails(&fabric.ports) {
        let rate = |port: &UsedPort| {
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

fn compared<'g, 'j, 'a>(group: &'g [Series<'j, 'a>]) -> impl Iterator<Item = &'g Series<'j, 'a>> {
    group.iter().step_by(group.len().div_ceil(MOST_COMPARED))
}

/// In order of time.
fn readings<'a>(series: &Series<'_, 'a>, group: &[Series<'_, 'a>]) -> Vec<Reading<'a>> {
    let others: Vec<_> = compared(group)
        .map(|other| (other, series.hosts_shared_with(other)))
        .collect();
    let sharing = |most: usize| {
        others
            .iter()
            .filter(move |(_, shared)| *shared <= most)
            .map(|(other, _)| other)
    };
    let mut readings = Vec::new();
    for (size, windows) in series.by_size() {
        // Smaller bursts take longer for each byte, so they are a yardstick that errs on the safe side.
        let Some(like) = sharing(0)
            .filter_map(|other| Some(other.by_size().rfind(|(theirs, _)| *theirs <= size)?.0))
            .max()
        else {
            continue;
        };
        for (time, window) in windows.iter().map(|window| (series.time(window), window)) {
            // A slow host must not be its own yardstick. But in a small job few pairs are apart from
            // this one, and may have been lucky, so the best third of all must be that fast too.
            let [apart, mut all] = [0, 1].map(|most| {
                sharing(most)
                    .flat_map(|other| other.paces_at(like, time))
                    .collect::<Vec<_>>()
            });
            all.sort_unstable();
            let usual = median(apart).max(all.get(all.len() / 3).copied());
            readings.extend(usual.map(|usual| Reading {
                time,
                size,
                window,
                usual: usual.max(1),
            }));
        }
    }
    readings.sort_by_key(|reading| (reading.time, reading.size));
    readings
}

/// From the first run of slow windows that is long enough. One fast reading shows that a window
/// was only unlucky, since a slow path holds up every burst.
fn slowness<'j, 'a>(series: &Series<'j, 'a>, readings: Vec<Reading>) -> Option<Slow<'j, 'a>> {
    let (mut run, mut is_proved, mut sound_since) = (Vec::<Reading>::new(), false, 0);
    for window in readings.chunk_by(|one, other| one.time == other.time) {
        let slow = window.iter().rfind(|reading| reading.is_slow());
        let refutes = |slow: &Reading| {
            window
                .iter()
                .any(|reading| !reading.is_slow() && reading.refutes(slow))
        };
        if slow.into_iter().chain(run.last()).any(refutes) {
            sound_since += 1;
            run.retain(|_| is_proved);
        } else if let Some(&slow) = slow {
            run.push(slow);
            (is_proved, sound_since) = (run.len() >= STEADY_WINDOWS, 0);
        }
    }
    let (first, size) = (
        *run.first().filter(|_| is_proved)?,
        run.iter().map(|reading| reading.size).max()?,
    );
    let typical = || run.iter().filter(|reading| reading.size == size);
    let pace = median(typical().map(|reading| reading.window.at_least).collect())?;
    let before = readings
        .iter()
        .filter(|reading| reading.time < first.time && reading.size >= size / 2);
    Some(Slow {
        connection: series.connection,
        ports: series.ports,
        size,
        since: first.time,
        is_over: sound_since >= STEADY_WINDOWS,
        pace,
        usual: median(typical().map(|reading| reading.usual).collect())?,
        earlier: median(before.map(|reading| reading.window.at_most).collect())
            .filter(|&earlier| earlier < pace / 3 * 2),
        is_noisy: typical()
            .filter(|reading| reading.window.at_least.abs_diff(pace) > pace / 3)
            .count()
            * 3
            > typical().count(),
    })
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

    let lines = slow.iter().filter(|slow| seen.insert(slow.ports)).map(
        |Slow {
             ports: [from, to],
             size,
             pace,
             usual,
             ..
         }| {
            format!(
                "{from} to {to}: bursts of {} KiB move at {} while outstanding, like pairs' at {}",
                size >> 10,
                text::speed(*pace),
                text::speed(*usual)
            )
        },
    );
    finding.evidence = text::at_most(3, "slow pair", lines);
    let manner = if worst.is_noisy {
        "noisy, as loss or congestion is"
    } else {
        "steady, as a limit on the rate is"
    };
    finding.evidence.push(match worst.earlier {
        Some(earlier) => format!(
            "a step down from {}, by {} into the run; since then {manner}",
            text::speed(earlier),
            text::duration(worst.since.since(fabric.step.started))
        ),
        None => format!("slow from its first measurement on; {manner}"),
    });
    finding.fix = match place {
        Place::Host(host) => {
            let own = slow.iter().flat_map(|slow| slow.ports).filter(|port| port.host == host);
            let ports = port_list(own.map(|port| PortName { host: text::plain_or(host, "HOST"), device: text::plain_or(port.device, "DEVICE"), ..port }));
            format!("check the link, PCIe slot and switch port of {ports}; until then: scontrol update nodename={} state=drain reason='slow RDMA'", text::host_argument([host]))
        }
        Place::Between(..) => "both hosts do better with others, so check the switch ports and routes between them; ib_write_bw should show it too".into(),
        Place::Fabric => place.advice(),
    };
    finding
}

#[cfg(test)]
#[path = "tests/slow_pair.rs"]
mod tests;
