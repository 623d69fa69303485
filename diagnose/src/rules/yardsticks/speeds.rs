//! Holds each pair's speed against that in a good run: the least that its sends take now against
//! the most that they took then, so that late polls feign nothing.

use std::collections::{BTreeMap, BTreeSet};

use fabwrap_record::log::yardstick::{Baseline, KnownPace};
use fabwrap_record::log::{STEADY_WINDOWS, Time, Traffic};

use super::baseline::index_of;
use crate::job::Connection;
use crate::job::readings::Sample;
use crate::logs::Window;
use crate::rules::fabric::{SLOW, median};
use crate::rules::places::{self, Place};
use crate::{Finding, Level, Rule, text};

/// With more, only the medians are kept, so that the job's log stays small.
const MOST_KEPT: usize = 8192;

/// The largest bursts of one connection that both runs have timed.
pub struct Compared<'j, 'a> {
    pub connection: &'j Connection<'a>,
    pub hosts: [&'a str; 2],
    pub traffic: Traffic,
    /// Picoseconds a byte: at most before, and at least and at most now.
    pub before: u64,
    pub now: [u64; 2],
}

impl Compared<'_, '_> {
    pub fn times_as_slow(&self) -> f64 {
        self.now[0] as f64 / self.before.max(1) as f64
    }

    pub fn words(&self) -> String {
        let [from, to] = self.hosts;
        let (verb, pace) = if self.now[0] > self.before {
            ("at most ", self.now[0])
        } else {
            ("", self.now[1])
        };
        let what = if self.traffic.is_read {
            "reads"
        } else {
            "bursts"
        };
        format!(
            "{from} to {to}: {what} of {} KiB move at {verb}{} while outstanding, and did at {}",
            self.traffic.size >> 10,
            text::speed(pace),
            text::speed(self.before)
        )
    }
}

fn timed<'j, 'a>(
    sample: &Sample<'j, 'a>,
) -> impl Iterator<Item = (&'j Connection<'a>, [&'a str; 2])> {
    let connected = sample
        .connections
        .iter()
        .filter(|it| it.datagrams.is_none());
    connected.filter_map(|&it| Some((it, [it.from.node.host, it.to_port?.host])))
}

fn typical(windows: &[Window], bound: fn(&Window) -> u64) -> Option<u64> {
    median(windows.iter().map(bound).collect()).filter(|_| windows.len() >= STEADY_WINDOWS)
}

pub fn gist(sample: &Sample, hosts: &[String]) -> Vec<KnownPace> {
    let mut paces = BTreeMap::<_, Vec<u64>>::new();
    for (connection, [from, to]) in timed(sample) {
        let pair = index_of(hosts, from)
            .zip(index_of(hosts, to))
            .map(<[usize; 2]>::from);
        for (&traffic, windows) in connection.from.qp.paces.iter() {
            for key in BTreeSet::from([None, pair]) {
                paces
                    .entry((key, traffic))
                    .or_default()
                    .extend(typical(windows, |window| window.at_most));
            }
        }
    }
    let keeps_pairs = paces.len() <= MOST_KEPT;
    let kept = paces
        .into_iter()
        .filter(|((pair, _), _)| keeps_pairs || pair.is_none());
    kept.filter_map(|((hosts, traffic), paces)| {
        // Two hosts may have a slower rail, which is no slower than it was.
        let at_most = if hosts.is_some() {
            paces.into_iter().max()
        } else {
            median(paces)
        }?;
        Some(KnownPace {
            hosts,
            traffic,
            at_most,
        })
    })
    .collect()
}

/// The slowest first.
pub fn compare<'j, 'a>(sample: &Sample<'j, 'a>, baseline: &Baseline) -> Vec<Compared<'j, 'a>> {
    let known: BTreeMap<_, _> = baseline
        .paces
        .iter()
        .map(|it| ((it.hosts, it.traffic), it.at_most))
        .collect();
    let compared = timed(sample).filter_map(|(connection, hosts)| {
        let [from, to] = hosts.map(|host| index_of(&baseline.hosts, host));
        let pair = from.zip(to).map(<[usize; 2]>::from);
        let sizes = connection
            .from
            .qp
            .paces
            .iter()
            .filter_map(|(&traffic, windows)| {
                Some(Compared {
                    connection,
                    hosts,
                    traffic,
                    before: *known
                        .get(&(pair, traffic))
                        .or(known.get(&(None, traffic)))?,
                    now: [
                        typical(windows, |it| it.at_least)?,
                        typical(windows, |it| it.at_most)?,
                    ],
                })
            });
        sizes.max_by_key(|compared| compared.traffic.size)
    });
    let mut compared: Vec<_> = compared.collect();
    compared.sort_by(|one, other| other.times_as_slow().total_cmp(&one.times_as_slow()));
    compared
}

/// Leaves out the pairs that `findings` call slow already.
pub fn judge(sample: &Sample, since: Time, findings: &[Finding]) -> Vec<Finding> {
    let Some(baseline) = &sample.job.logs.baseline else {
        return Vec::new();
    };
    let mut slow = compare(sample, baseline);
    let timed = slow.len();
    slow.retain(|pair| pair.times_as_slow() >= SLOW as f64);
    let is_everywhere = slow.len() * 2 > timed && sample.job.hosts().len() > 2;
    let is_told = |pair: &Compared| {
        findings.iter().any(|finding| {
            let mut blamed = pair.hosts.iter().map(|&host| finding.hosts.contains(host));
            match finding.rule {
                Rule::SlowHost => blamed.any(|is| is),
                Rule::SlowPair => blamed.all(|is| is),
                _ => false,
            }
        })
    };
    slow.retain(|pair| !is_told(pair));
    let groups = match is_everywhere && !slow.is_empty() {
        true => [(Place::Fabric, slow)].into(),
        false => places::group(sample.job, slow, |pair| pair.connection),
    };
    let findings = groups.into_iter().map(|(place, pairs)| {
        let connections: Vec<_> = pairs.iter().map(|pair| pair.connection).collect();
        let rule = if matches!(place, Place::Host(_)) {
            Rule::SlowHost
        } else {
            Rule::SlowPair
        };
        let mut finding = place.blame(sample.job, rule, since, &connections);
        // The job itself may have changed, or share the fabric with a busier one.
        finding.level = Level::Suspect;
        finding.summary = format!(
            "RDMA {} is up to {:.1} times as slow as in the good run",
            place.words(&connections),
            pairs[0].times_as_slow()
        );
        let mut seen = BTreeSet::new();
        let lines = pairs
            .iter()
            .filter(|pair| seen.insert(pair.hosts))
            .map(Compared::words);
        finding.evidence = text::at_most(3, "slow pair", lines);
        finding.fix = match place {
            Place::Fabric => {
                "see what else has changed since the good run, then the load on the switches".into()
            }
            _ => "check the links and switch ports of these hosts; ib_write_bw should show it too"
                .into(),
        };
        finding
    });
    findings.collect()
}
