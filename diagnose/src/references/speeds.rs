//! Compares each pair's speed with that in a good run: the lower bound of its send times now with
//! their upper bound then, so that late polls cannot make it look slow.

use std::collections::{BTreeMap, BTreeSet};

use fabwrap_record::log::references::{Baseline, KnownSpeed};
use fabwrap_record::log::{STEADY_WINDOWS, Traffic};

use super::baseline::index_of;
use crate::job::Connection;
use crate::job::readings::Sample;
use crate::logs::Window;
use crate::statistics::median;
use crate::text;

/// With more, only the medians are kept, so that the job's log stays small.
const MOST_KEPT: usize = 8192;

/// The largest bursts of one connection that both runs have timed.
pub struct Compared<'a> {
    pub hosts: [&'a str; 2],
    pub traffic: Traffic,
    /// Picoseconds a byte: at most before, and at least and at most now.
    pub before: u64,
    pub now: [u64; 2],
}

impl Compared<'_> {
    pub fn slowdown(&self) -> f64 {
        self.now[0] as f64 / self.before.max(1) as f64
    }

    pub fn words(&self) -> String {
        let [from, to] = self.hosts;
        let (verb, per_byte) = if self.now[0] > self.before {
            ("at most ", self.now[0])
        } else {
            ("", self.now[1])
        };
        let what = if self.traffic.is_read {
            "reads"
        } else {
            "bursts"
        };
        let size = self.traffic.size >> 10;
        let [now, before] = [per_byte, self.before].map(text::speed);
        format!(
            "{from} to {to}: {what} of {size} KiB move at {verb}{now} while outstanding, and did at {before}"
        )
    }
}

fn timed_hosts<'a>(connection: &Connection<'a>) -> Option<[&'a str; 2]> {
    let is_timed = connection.datagrams.is_none() && connection.leaves_host();
    let to = connection.to_host().filter(|_| is_timed)?;
    Some([connection.from.node.host, to])
}

/// Their indexes among a good run's `hosts`.
fn pair_in(hosts: &[String], [from, to]: [&str; 2]) -> Option<[usize; 2]> {
    Some([index_of(hosts, from)?, index_of(hosts, to)?])
}

fn typical(windows: &[Window], bound: fn(&Window) -> u64) -> Option<u64> {
    median(windows.iter().map(bound).collect()).filter(|_| windows.len() >= STEADY_WINDOWS)
}

pub fn summary(sample: &Sample, hosts: &[String]) -> Vec<KnownSpeed> {
    let mut send_timings = BTreeMap::<_, Vec<u64>>::new();
    for connection in &sample.connections {
        let Some(ends) = timed_hosts(connection) else {
            continue;
        };
        let pair = pair_in(hosts, ends);
        for (&traffic, windows) in connection.from.qp.send_timings.iter() {
            for key in BTreeSet::from([None, pair]) {
                let all = send_timings.entry((key, traffic)).or_default();
                all.extend(typical(windows, Window::at_most));
            }
        }
    }
    if send_timings.len() > MOST_KEPT {
        send_timings.retain(|(pair, _), _| pair.is_none());
    }
    let kept = send_timings
        .into_iter()
        .filter_map(|((hosts, traffic), send_timings)| {
            // Two hosts may have a slower rail, which is no slower than it was.
            let at_most = match hosts {
                Some(_) => send_timings.into_iter().max()?,
                None => median(send_timings)?,
            };
            Some(KnownSpeed {
                hosts,
                traffic,
                at_most,
            })
        });
    kept.collect()
}

pub struct GoodRun<'b> {
    hosts: &'b [String],
    known: BTreeMap<(Option<[usize; 2]>, Traffic), u64>,
}

impl<'b> GoodRun<'b> {
    pub fn new(baseline: &'b Baseline) -> Self {
        let known = baseline.send_timings.iter();
        let known = known.map(|it| ((it.hosts, it.traffic), it.at_most));
        Self {
            hosts: &baseline.hosts,
            known: known.collect(),
        }
    }

    pub fn compare<'a>(&self, connection: &Connection<'a>) -> Option<Compared<'a>> {
        let hosts = timed_hosts(connection)?;
        let pair = pair_in(self.hosts, hosts);
        let send_timings = connection.from.qp.send_timings.iter();
        let sizes = send_timings.filter_map(|(&traffic, windows)| {
            let known = |pair| self.known.get(&(pair, traffic));
            let before = known(pair).or(known(None));
            let now = [
                typical(windows, Window::at_least)?,
                typical(windows, Window::at_most)?,
            ];
            Some(Compared {
                hosts,
                traffic,
                before: *before?,
                now,
            })
        });
        sizes.max_by_key(|compared| compared.traffic.size)
    }
}
