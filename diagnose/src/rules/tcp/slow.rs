//! `slow-pair` and `slow-host` over TCP: data queues for a path that is far slower than like ones.
//!
//! Time in which the receiver had no room does not count. The most that the suspect's path may do
//! is held against the least that the others' did.

use std::collections::{BTreeMap, BTreeSet};

use fabwrap_record::log::{STEADY_WINDOWS, Time};

use super::{Group, Traffic};
use crate::job::tcp::TcpConnection;
use crate::logs::TcpWindow;
use crate::rules::fabric::median;
use crate::rules::places::Place;
use crate::{Finding, Level, Rule, State, text};

/// How many times as slow as like pairs. Flows that share a link are not served as evenly as with RDMA.
const SLOW: u64 = 3;
const FEWEST_PAIRS: usize = 4;
const MOST_COMPARED: usize = 31;

struct Slow {
    since: Time,
    is_over: bool,
    /// Bytes a second.
    rate: u64,
    usual: u64,
    is_lossy: bool,
}

impl Slow {
    fn times(&self) -> f64 {
        self.usual as f64 / self.rate.max(1) as f64
    }
}

pub fn judge(traffic: &Traffic) -> Vec<Finding> {
    // Interfaces of another name may be a slower network by design.
    let mut networks = BTreeMap::<_, Vec<_>>::new();
    for it in &traffic.connections {
        if it.leaves_host() && !it.from.socket.windows.is_empty() {
            let interface = it.from.node.interface(it.from.local().ip());
            networks.entry(interface).or_default().push(*it);
        }
    }
    let slow = networks.values().flat_map(|like| slow_ones(like));
    let (over, lasting): (Vec<_>, Vec<_>) = slow.partition(|(_, slow)| slow.is_over);
    let blamed: BTreeSet<_> = lasting.iter().flat_map(|(it, _)| it.hosts()).collect();
    let is_apart =
        |(it, _): &(TcpConnection, Slow)| it.hosts().iter().all(|host| !blamed.contains(host));
    let over = traffic.group(over.into_iter().filter(is_apart).collect());
    let groups = traffic.group(lasting).into_iter().chain(over);
    groups.map(|group| finding(traffic, group)).collect()
}

fn slow_ones<'a>(like: &[TcpConnection<'a>]) -> Vec<(TcpConnection<'a>, Slow)> {
    if BTreeSet::from_iter(like.iter().map(TcpConnection::hosts)).len() < FEWEST_PAIRS {
        return Vec::new();
    }
    let mut load = BTreeMap::<&str, u64>::new();
    for it in like {
        for host in it.hosts() {
            let sum = load.entry(host).or_default();
            *sum = sum.saturating_add(it.bytes());
        }
    }
    // A host that carries more than the others, such as a root, has every right to queue.
    let usual = median(load.values().copied().collect()).unwrap_or(0);
    let is_fairly_loaded = |it: &&TcpConnection| {
        it.hosts()
            .iter()
            .all(|host| load[host] <= usual.saturating_add(usual / 2))
    };
    let candidates = like.iter().filter(is_fairly_loaded);
    candidates
        .filter_map(|it| Some((*it, slowness(it, like)?)))
        .collect()
}

/// The least that it did in its latest windows up to then.
fn rates_at<'a>(connection: &TcpConnection<'a>, time: Time) -> impl Iterator<Item = u64> + use<'a> {
    let (node, windows) = (connection.from.node, &connection.from.socket.windows);
    let known = windows
        .partition_point(|window| node.time(window.end) <= time)
        .max(1);
    let latest = windows
        .iter()
        .take(known)
        .skip(known.saturating_sub(STEADY_WINDOWS));
    latest.map(|window| window.at_least)
}

fn slowness(own: &TcpConnection, like: &[TcpConnection]) -> Option<Slow> {
    let windows = &own.from.socket.windows;
    if windows.iter().filter(|window| window.was_queued).count() < STEADY_WINDOWS {
        return None;
    }
    // A slow host must not be its own yardstick.
    let is_apart =
        |other: &&TcpConnection| other.hosts().iter().all(|host| !own.hosts().contains(host));
    let apart: Vec<_> = like.iter().filter(is_apart).collect();
    let compared = || {
        apart
            .iter()
            .step_by(apart.len().div_ceil(MOST_COMPARED).max(1))
    };

    let (mut run, mut sound_since) = (Vec::<(&TcpWindow, u64)>::new(), 0);
    for window in windows {
        let time = own.from.node.time(window.end);
        let usual = median(compared().flat_map(|other| rates_at(other, time)).collect())?;
        if window.was_queued && window.at_most <= usual / SLOW {
            run.push((window, usual));
            sound_since = 0;
        } else if run.len() < STEADY_WINDOWS {
            run.clear();
        } else if window.at_most > usual / SLOW {
            sound_since += 1;
        }
    }
    let (first, _) = run.first().filter(|_| run.len() >= STEADY_WINDOWS)?;
    Some(Slow {
        since: own.from.node.time(first.end),
        is_over: sound_since >= STEADY_WINDOWS,
        rate: median(run.iter().map(|(window, _)| window.at_most).collect())?,
        usual: median(run.iter().map(|&(_, usual)| usual).collect())?,
        is_lossy: run.iter().filter(|(window, _)| window.is_lossy).count() * 2 > run.len(),
    })
}

fn finding(traffic: &Traffic, mut group: Group<Slow>) -> Finding {
    group
        .faults
        .sort_by(|(_, one), (_, other)| other.times().total_cmp(&one.times()));
    let (_, worst) = &group.faults[0];
    let since = group.faults.iter().map(|(_, slow)| slow.since).min();
    let rule = match group.place {
        Place::Host(_) => Rule::SlowHost,
        _ => Rule::SlowPair,
    };
    let mut finding = group.blame(traffic.job, rule, since.unwrap_or_default());
    finding.summary = format!(
        "TCP {} {} up to {:.1} times as slow as like pairs",
        group.words(),
        if worst.is_over { "was" } else { "is" },
        worst.times()
    );
    if worst.is_over {
        (finding.level, finding.state) = (Level::Suspect, State::Cleared);
        finding.summary += ", and then recovered";
    }
    let mut seen = BTreeSet::new();
    let distinct = group
        .faults
        .iter()
        .filter(|(it, _)| seen.insert(it.hosts()));
    let lines = distinct.map(|(it, slow)| {
        let [from, to] = it.places();
        let [rate, usual] =
            [slow.rate, slow.usual].map(|rate| text::speed(1_000_000_000_000 / rate.max(1)));
        format!("{from} to {to}: queued data moves at {rate}, like pairs' at {usual}")
    });
    finding.evidence = text::at_most(3, "slow pair", lines);
    finding.evidence.push(if worst.is_lossy {
        "more than 2% of its segments are sent again, so the path loses packets".into()
    } else {
        "few segments are sent again and the receiver has room, so the path limits the rate".into()
    });
    finding.fix = group.advice("the link speeds, error counters and traffic shaping");
    finding
}

#[cfg(test)]
#[path = "tests/slow.rs"]
mod tests;
