//! The single links of each pair, and the hosts at their ends, for a map.

use std::collections::{BTreeMap, BTreeSet};

use fabwrap_diagnose::Job;
use fabwrap_diagnose::job::Member;
use fabwrap_diagnose::job::classes::class;
use fabwrap_diagnose::job::unobserved::stacks;
use fabwrap_diagnose::model::link::{Speed, speeds};
use fabwrap_diagnose::model::{Link, LinkState, Via};
use fabwrap_diagnose::text;
use itertools::Itertools;

use super::Report;
use super::pair::Pair;

/// Stands for the host of a peer that is no rank.
pub const OUTSIDE: &str = "outside the job";

/// The worst last. The map's script has their words in `FAULTS`, in this order.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fault {
    #[default]
    None,
    Recovered,
    Slow,
    Stalled,
    Failed,
}

/// Of one link, or of several together.
#[derive(Clone, Copy, Default)]
pub struct Traffic {
    pub bytes: u64,
    /// Some bytes passed no counted call.
    pub is_unobserved: bool,
    /// Of the slowest: its slowdown in tenths, and its picoseconds a byte. Zero is unknown.
    pub speed: (u64, u64),
    /// A bit for each.
    pub dscps: u64,
    pub fault: Fault,
}

impl Traffic {
    fn new(job: &Job, link: &Link, speed: Option<Speed>) -> Self {
        let tenths = |times: Option<f64>| (times.unwrap_or(0.0) * 10.0).round() as u64;
        let class = link.rdma().and_then(|it| class(job, it));
        Self {
            bytes: link.bytes(),
            is_unobserved: link.rdma().is_some_and(|it| it.from.qp.is_unobserved()),
            speed: speed.map_or((0, 0), |it| (tenths(it.slowdown), it.picoseconds_a_byte)),
            dscps: class.map_or(0, |it| 1 << (it.dscp().0 % 64)),
            fault: match link.state() {
                LinkState::Failed => Fault::Failed,
                LinkState::Stalled => Fault::Stalled,
                LinkState::Slow => Fault::Slow,
                _ if !link.stalls().is_empty() => Fault::Recovered,
                LinkState::Ok | LinkState::Unobserved => Fault::None,
            },
        }
    }

    pub fn add(&mut self, other: &Self) {
        self.bytes = self.bytes.saturating_add(other.bytes);
        self.is_unobserved |= other.is_unobserved;
        self.speed = self.speed.max(other.speed);
        self.dscps |= other.dscps;
        self.fault = self.fault.max(other.fault);
    }

    /// Greater for traffic that matters more to an operator.
    pub fn trouble(&self, usual_dscps: u64) -> (Fault, bool, u64) {
        let slowdown = match self.fault {
            Fault::Slow => self.speed.0,
            _ => 0,
        };
        (self.fault, self.dscps & !usual_dscps != 0, slowdown)
    }
}

/// What a host had to do with the job, in words.
#[derive(Default)]
pub struct HostFacts {
    pub ranks: String,
    pub ports: String,
    /// Those that blame it.
    pub rules: String,
}

impl<'a> Report<'a> {
    /// What the map and the timeline show: all but shared memory.
    pub(super) fn network_pairs(&self) -> impl Iterator<Item = &Pair<'a>> {
        self.pairs.iter().filter(|it| it.transport() != "shm")
    }

    /// Each with the numbers of its two queue pairs or its TCP ports, or else zeroes.
    pub fn links(&self) -> impl Iterator<Item = (&Pair<'a>, Vec<([u32; 2], Traffic)>)> {
        let (model, speeds) = (self.model, speeds(self.model));
        self.network_pairs().map(move |pair| {
            let links = pair.links.iter().map(|&index| {
                let (link, speed) = (&model.links[index as usize], speeds[index as usize]);
                let numbers = match link.via {
                    Via::Rdma(it) => [it.from.qp.description.number.0, it.remote.number.0],
                    Via::Tcp(it) => [it.from.local(), it.from.remote()].map(|it| it.port().into()),
                    Via::Messages(_) | Via::Probe(_) => [0; 2],
                };
                (numbers, Traffic::new(model.job, link, speed))
            });
            (pair, links.collect())
        })
    }

    pub fn host_facts(&self) -> BTreeMap<&str, HostFacts> {
        let (job, mut all) = (self.model.job, BTreeMap::<_, HostFacts>::new());
        for (host, ranks) in job.ranks.iter().into_group_map_by(|it| it.node.host) {
            all.entry(host).or_default().ranks = job.rank_list(ranks);
        }
        for (host, ports) in self.model.ports.iter().into_group_map_by(|it| it.name.host) {
            let ports = ports.iter().map(|port| {
                let rate = port.facts.rate.as_ref();
                let rate = rate.map(|it| format!("{} Gb/s", it.megabits as f64 / 1000.0));
                let state = super::listed([port.facts.state.clone(), rate]);
                let name = match port.name.port {
                    None | Some(1) => port.name.device.into(),
                    Some(number) => format!("{}:{number}", port.name.device),
                };
                (state, name)
            });
            let groups = ports.into_group_map().into_iter().map(|(state, names)| {
                let names = text::host_list(names.iter().map(String::as_str));
                format!("{names} {state}").trim_end().to_string()
            });
            all.entry(host).or_default().ports = groups.sorted().join("; ");
        }
        let faults = self.faults();
        let blames = faults.flat_map(|it| it.hosts.iter().map(|host| (&**host, it.rule)));
        for (host, rules) in blames.unique().into_group_map() {
            all.entry(host).or_default().rules = rules.join(", ");
        }
        all
    }

    /// Those with a rank that may have peers which no pair shows.
    pub fn hosts_with_unseen_peers(&self) -> BTreeSet<&'a str> {
        let job = self.model.job;
        let hides_peers = |rank: &&Member| {
            let record = &rank.process.record;
            (record.communicates && !record.counted) || !stacks(job, rank).is_empty()
        };
        let ranks = job.ranks.iter().filter(hides_peers);
        ranks.map(|rank| rank.node.host).collect()
    }
}
