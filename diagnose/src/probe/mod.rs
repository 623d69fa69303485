//! What a run of `fabwrap probe` has measured, and what stands out in it.
//!
//! The probe asks the same questions while it runs, to choose what to measure again.

mod loads;
mod speeds;

use std::collections::BTreeMap;

use fabwrap_record::log::probe::*;
use fabwrap_record::log::{Line, Time};

use crate::text;

pub use loads::{Laggard, Side, slowest};
pub use speeds::{SLOW_SHARE, Usual};

#[derive(Default)]
pub struct ProbeLog {
    pub began: Time,
    pub last_heard: Time,
    pub start: ProbeStart,
    pub hosts: Vec<ProbedHost>,
    pub rails: Vec<RailLog>,
    pub lost: Vec<LostRank>,
    pub skipped: Vec<String>,
    pub ended: bool,
}

#[derive(Default)]
pub struct RailLog {
    pub plan: RailPlan,
    pub reach: BTreeMap<[String; 2], PairReach>,
    /// The best of each pair's measurements.
    pub speeds: BTreeMap<[String; 2], PairSpeeds>,
    pub loads: Vec<Load>,
}

impl ProbeLog {
    pub fn add(&mut self, Line { at, event }: Line<ProbeEvent>) {
        self.last_heard = at;
        match (event, self.rails.last_mut()) {
            (ProbeEvent::Start(start), _) => (self.began, self.start) = (at, start),
            (ProbeEvent::Host(host), _) => self.hosts.push(host),
            (ProbeEvent::Rail(plan), _) => self.rails.push(RailLog {
                plan,
                ..RailLog::default()
            }),
            (ProbeEvent::Reach(pairs), Some(rail)) => {
                let pairs = pairs.into_iter().map(|it| (it.hosts.clone(), it));
                rail.reach.extend(pairs);
            }
            (ProbeEvent::Speeds(pairs), Some(rail)) => {
                pairs.into_iter().for_each(|pair| rail.keep_best(pair));
            }
            (ProbeEvent::Load(load), Some(rail)) => rail.loads.push(load),
            (ProbeEvent::Reach(_) | ProbeEvent::Speeds(_) | ProbeEvent::Load(_), None) => {}
            (ProbeEvent::Lost(rank), _) => self.lost.push(rank),
            (ProbeEvent::Skipped(what), _) => self.skipped.push(what),
            (ProbeEvent::End, _) => self.ended = true,
        }
    }

    pub fn port(&self, rail: &RailLog, host: &str) -> Option<&ProbedPort> {
        let name = rail.plan.ports.get(host)?;
        let host = self.hosts.iter().find(|it| it.name == host)?;
        host.ports.iter().find(|port| port.name == *name)
    }

    /// The hosts and ports that took no part, with a line for each reason.
    pub fn left_out(&self) -> Vec<String> {
        let of_port = |it: &ProbedPort| Some(format!("{} {}", it.name, it.trouble.as_ref()?.words));
        text::by_hosts(self.hosts.iter().flat_map(|host| {
            let own = host.trouble.iter().map(|it| it.words.clone());
            let all = own.chain(host.ports.iter().filter_map(of_port));
            all.map(|words| (words, host.name.as_str()))
        }))
    }

    /// What it has not measured, in words.
    pub fn gaps(&self) -> impl Iterator<Item = String> {
        let unfinished = (!self.ended).then_some("it did not finish");
        let skipped = self.skipped.iter().map(String::as_str);
        skipped.chain(unfinished).map(|it| format!("probe: {it}"))
    }
}

impl RailLog {
    fn keep_best(&mut self, new: PairSpeeds) {
        let known = self.speeds.entry(new.hosts.clone());
        let best = known.or_insert_with(|| new.clone());
        best.alone |= new.alone;
        best.rates = [0, 1].map(|from| best.rates[from].max(new.rates[from]));
        let latencies = best.latency.into_iter().chain(new.latency);
        best.latency = latencies.min_by_key(|it| it.least);
    }

    pub fn count(&self, reach: Reach) -> usize {
        self.reach.values().filter(|it| it.reach == reach).count()
    }

    /// As in `4 of 6 pairs work`.
    pub fn reach_words(&self) -> String {
        let tried = text::count(self.reach.len(), "pair");
        let all = self.plan.ports.len() * self.plan.ports.len().saturating_sub(1) / 2;
        let sample = (self.reach.len() < all).then(|| format!(" (a sample of all {all})"));
        let working = self.count(Reach::Works);
        format!("{working} of {tried} work{}", sample.unwrap_or_default())
    }
}

/// As in `24.6 GB/s`.
pub fn rate(bytes_a_second: u64) -> String {
    match bytes_a_second as f64 / 1e6 {
        megabytes @ 1000.0.. => format!("{} GB/s", three_digits(megabytes / 1000.0)),
        megabytes => format!("{} MB/s", three_digits(megabytes)),
    }
}

/// As in `1.85 us`.
pub fn latency(nanoseconds: u64) -> String {
    match nanoseconds as f64 / 1e3 {
        microseconds @ 1000.0.. => format!("{} ms", three_digits(microseconds / 1000.0)),
        microseconds => format!("{} us", three_digits(microseconds)),
    }
}

fn three_digits(number: f64) -> String {
    let decimals = usize::from(number < 100.0) + usize::from(number < 10.0);
    format!("{number:.decimals$}")
}
