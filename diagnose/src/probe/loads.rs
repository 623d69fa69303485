//! Which hosts fall behind when all send at once.

use std::collections::BTreeMap;

use fabwrap_record::log::probe::Load;

use super::RailLog;
use crate::statistics::quantile;

/// Of the median host's rate. One mis-marked node has been seen at 0.6.
const BEHIND: f64 = 0.7;
/// Fewer have no majority.
const FEWEST_HOSTS: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Side {
    Sending,
    Receiving,
}

/// A host in its best all-to-all.
#[derive(Clone, Copy)]
pub struct Laggard<'a> {
    pub host: &'a str,
    pub side: Side,
    pub rate: u64,
    /// Of the median host.
    pub usual: u64,
}

impl Side {
    fn of(self, load: &Load) -> &BTreeMap<String, u64> {
        match self {
            Self::Sending => &load.sent,
            Self::Receiving => &load.received,
        }
    }
}

impl Laggard<'_> {
    fn share(&self) -> f64 {
        self.rate as f64 / self.usual.max(1) as f64
    }

    /// Whether the slowest host of another test has left this one well behind.
    pub fn is_behind(&self, rate: u64) -> bool {
        (self.rate as f64) < rate as f64 * BEHIND
    }
}

/// The figure of a test: a collective goes as fast as its slowest rank. In an incast, what arrives.
pub fn slowest(load: &Load) -> u64 {
    let senders = load.sent.values().filter(|_| load.target.is_none());
    let rates = senders.chain(load.received.values());
    rates.copied().min().unwrap_or(0)
}

impl RailLog {
    /// Those in which all hosts took part.
    pub fn all_to_alls(&self) -> impl Iterator<Item = &Load> {
        let loads = self.loads.iter();
        loads.filter(|load| load.target.is_none() && load.without.is_none())
    }

    /// The best run of a test.
    pub fn load(&self, is_incast: bool, without: Option<&str>) -> Option<&Load> {
        let is_it =
            |it: &&Load| it.target.is_some() == is_incast && it.without.as_deref() == without;
        self.loads.iter().filter(is_it).max_by_key(|it| slowest(it))
    }

    /// All hosts, the furthest behind first.
    pub fn ranking(&self, side: Side) -> Vec<Laggard<'_>> {
        let mut best = BTreeMap::<&str, Laggard>::new();
        for rates in self.all_to_alls().map(|load| side.of(load)) {
            let usual = quantile(rates.values().copied(), 0.5).unwrap_or(0);
            for (host, &rate) in rates {
                let new = Laggard {
                    host,
                    side,
                    rate,
                    usual,
                };
                let known = best.entry(host).or_insert(new);
                if new.share() > known.share() {
                    *known = new;
                }
            }
        }
        let mut hosts = Vec::from_iter(best.into_values());
        hosts.sort_by(|one, other| one.share().total_cmp(&other.share()));
        hosts
    }

    /// Those that were behind in every all-to-all, the worst first.
    ///
    /// A slow sender makes all of its receivers late, and the other way round. So the side with
    /// fewer such hosts is at fault.
    pub fn laggards(&self) -> Vec<Laggard<'_>> {
        let [senders, receivers] = [Side::Sending, Side::Receiving].map(|side| {
            let mut hosts = self.ranking(side);
            let has_majority = hosts.len() >= FEWEST_HOSTS;
            hosts.retain(|it| has_majority && it.is_behind(it.usual));
            hosts
        });
        let counts = [senders.len(), receivers.len()];
        let fewest = counts.into_iter().filter(|&count| count > 0).min();
        let sides = [senders, receivers].into_iter();
        let mut hosts = Vec::from_iter(sides.filter(|it| Some(it.len()) == fewest).flatten());
        hosts.sort_by(|one, other| one.share().total_cmp(&other.share()));
        hosts
    }
}
