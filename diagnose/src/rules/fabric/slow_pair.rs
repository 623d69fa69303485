//! `slow-pair` and `slow-host`: sends stay outstanding far longer than those of like pairs.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use fabwrap_record::log::STEADY_WINDOWS;

use super::Fabric;
use super::like::{median, rails};
use super::slowness::{SLOW, Series, Slow, compared, slowness};
use crate::job::PortName;
use crate::job::ports::{UsedPort, port_list};
use crate::rules::places::{self, Place};
use crate::{Finding, Level, Rule, State, text};

const FEWEST_PAIRS: usize = 4;
/// How long a slow pair waits for a host's other pairs to prove slow too: four windows.
const PATIENCE: Duration = Duration::from_secs(16);

type Places<'j, 'a> = BTreeMap<Place<'a>, Vec<Slow<'j, 'a>>>;

pub fn judge(fabric: &Fabric) -> Vec<Finding> {
    let (over, lasting): (Vec<_>, Vec<_>) = measure(fabric).into_iter().partition(|it| it.is_over);
    let blamed = hosts(lasting.iter().filter(|slow| slow.proved.is_some()));
    let mut over = places::group(fabric.job, over, |slow| slow.connection);
    over.retain(|_, slow| hosts(slow.iter()).is_disjoint(&blamed));
    let all = locate(fabric, lasting).into_iter().chain(over);
    all.map(|(place, slow)| finding(fabric, place, slow))
        .collect()
}

fn hosts<'s, 'a: 's>(slow: impl Iterator<Item = &'s Slow<'s, 'a>>) -> BTreeSet<&'a str> {
    slow.flat_map(|it| it.ports).map(|port| port.host).collect()
}

/// The pairs of a slow host prove slow one by one, and the first must not be taken for the fault.
fn locate<'j, 'a>(fabric: &Fabric<'j, 'a>, slow: Vec<Slow<'j, 'a>>) -> Places<'j, 'a> {
    let (job, step) = (fabric.job, fabric.step);
    let signs = slow.iter().filter(|it| it.proved.is_none());
    let signs = Vec::from_iter(signs.map(|it| (it.since, hosts([it].into_iter()))));
    let is_running = job.logs.exit.is_none() && !job.are_over(job.members(step));
    let must_wait = |pair: &[Slow]| {
        let (own, proved) = (hosts(pair.iter()), pair.iter().filter_map(|it| it.proved));
        let proved = proved.min().unwrap_or_default();
        let mut signs = signs.iter().filter(|(since, _)| *since <= proved);
        is_running
            && step.last_heard < proved + PATIENCE
            && signs.any(|(_, theirs)| theirs.intersection(&own).count() == 1)
    };

    // Beside a proved pair, two windows are enough to show that the fault is the host's.
    let likely = slow
        .into_iter()
        .filter(|it| it.windows >= STEADY_WINDOWS - 1);
    let mut rest = Vec::new();
    let mut places = places::group(job, likely.collect(), |slow| slow.connection);
    places.retain(|place, slow| {
        let is_host = matches!(place, Place::Host(_)) && slow.iter().any(|it| it.proved.is_some());
        if !is_host {
            rest.extend(slow.drain(..).filter(|it| it.proved.is_some()));
        }
        is_host
    });
    for (place, slow) in places::group(job, rest, |slow| slow.connection) {
        if !matches!(place, Place::Between(..)) || !must_wait(&slow) {
            places.entry(place).or_default().extend(slow);
        }
    }
    places
}

/// What has proved slow, and on the same hosts what has begun to look so.
fn measure<'j, 'a>(fabric: &Fabric<'j, 'a>) -> Vec<Slow<'j, 'a>> {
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
        let candidates = |windows: usize| {
            let may_be_slow = move |series: &&Series| {
                let all = series.windows();
                all.filter(|it| Some(it.at_least / SLOW) >= best).count() >= windows
            };
            group.iter().filter(may_be_slow).filter(is_fairly_loaded)
        };
        let proved = candidates(STEADY_WINDOWS).filter_map(|series| slowness(series, group));
        let proved = Vec::from_iter(proved.filter(|it| it.proved.is_some()));
        let blamed = hosts(proved.iter().filter(|it| !it.is_over));
        if !blamed.is_empty() {
            let near =
                candidates(1).filter(|it| it.ports.iter().any(|it| blamed.contains(it.host)));
            let signs = near.filter_map(|series| slowness(series, group));
            slow.extend(signs.filter(|it| it.proved.is_none()));
        }
        slow.extend(proved);
    }
    slow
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
