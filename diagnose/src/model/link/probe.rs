//! Links as `fabwrap probe` has tested them: one for each pair of ports, with the worse of its directions.

use fabwrap_record::log::probe::{PairReach, PairSpeeds, Reach};
use fabwrap_record::log::{Resends, STEADY_WINDOWS};

use super::{
    Cohort, Endpoint, Episode, Failure, FailureKind, Link, Proof, RailRates, Slow, Source,
    Transport, Via, Window,
};
use crate::job::{Job, Member};
use crate::model::Signal;
use crate::probe::{ProbeLog, RailLog, SLOW_SHARE, Usual, latency, rate};

static PROBE: Transport = Transport {
    slow: 1.0 / SLOW_SHARE,
    signal: Signal::Probe,
    is_test: true,
    ..super::rdma::VERBS
};

pub struct ProbedPair<'a> {
    pub log: &'a ProbeLog,
    pub rail: &'a RailLog,
    pub hosts: &'a [String; 2],
    pub reach: Option<&'a PairReach>,
    speeds: Option<&'a PairSpeeds>,
    usual: Usual,
}

/// The step in which a probe ran, if its first rank was seen.
pub fn probe_step(job: &Job, log: &ProbeLog) -> Option<usize> {
    let wrote_it = |rank: &&Member| {
        let mut processes = rank.processes.iter();
        processes.any(|(node, it)| node.host == log.start.host && it.record.pid == log.start.pid)
    };
    Some(job.ranks.iter().find(wrote_it)?.step)
}

/// With their steps. While one runs, a host's fault would show as that of one pair after another.
pub(crate) fn finished<'a>(
    job: &'a Job<'a>,
) -> impl Iterator<Item = (&'a ProbeLog, Option<usize>)> {
    let logs = job.logs.probes.values();
    let all = logs.map(|log| (log, probe_step(job, log)));
    all.filter(|(log, step)| {
        log.ended
            || job.exit.is_some()
            || step.is_some_and(|it| job.are_over(job.members(&job.steps[it])))
    })
}

pub(super) fn links<'a>(job: &'a Job<'a>) -> Vec<Link<'a>> {
    let mut links = Vec::new();
    for (log, step) in finished(job) {
        for rail in &log.rails {
            let usual = rail.usual();
            let only_timed = rail
                .speeds
                .keys()
                .filter(|it| !rail.reach.contains_key(*it));
            for hosts in rail.reach.keys().chain(only_timed) {
                let pair = ProbedPair {
                    log,
                    rail,
                    hosts,
                    reach: rail.reach.get(hosts),
                    speeds: rail.speeds.get(hosts),
                    usual,
                };
                links.push(Link::new(Via::Probe(Box::new(pair)), step));
            }
        }
    }
    links
}

impl ProbedPair<'_> {
    /// As in `n1 mlx5_0:1`.
    pub fn end(&self, index: usize) -> String {
        let (host, plan) = (&self.hosts[index], &self.rail.plan);
        format!("{host} {}", plan.ports.get(host).unwrap_or(&plan.name))
    }

    /// Pairs of one round may share an uplink, so only a second measurement, of the pair alone, is proof.
    fn has_stalled(&self) -> bool {
        self.speeds
            .is_some_and(|it| it.alone && it.rates.contains(&0))
    }
}

impl<'a> Source<'a> for ProbedPair<'a> {
    fn transport(&self) -> &'static Transport {
        &PROBE
    }

    fn ends(&self) -> [Endpoint<'a>; 2] {
        self.hosts.each_ref().map(|host| Endpoint {
            host: Some(host),
            rank: None,
            port: None,
        })
    }

    fn bytes(&self) -> u64 {
        0
    }

    fn route(&self, _: &Job) -> String {
        format!("{} and {}", self.end(0), self.end(1))
    }

    fn episodes(&self, _: &Job) -> Vec<Episode> {
        let episode = Episode {
            proof: Proof::Test,
            since: self.log.began,
            until: None,
            closed: None,
            resends: Resends::default(),
        };
        Vec::from_iter(self.has_stalled().then_some(episode))
    }

    fn failure(&self, _: &Job) -> Option<Failure> {
        let kind = match self.reach?.reach {
            Reach::Nothing => FailureKind::Unreachable,
            Reach::OnlySmall => FailureKind::OnlySmall,
            Reach::Works | Reach::Untried => return None,
        };
        Some(Failure {
            at: self.log.began,
            kind,
            completion: None,
            is_consequence: false,
        })
    }

    fn windows(&self, _: &mut dyn FnMut(Window)) {}

    fn cohort(&self, _: &RailRates<'a>) -> Option<Cohort<'a>> {
        None
    }

    fn tested_slowness(&self) -> Option<Slow> {
        let pair = self
            .speeds
            .filter(|it| self.usual.is_odd(it) && !self.has_stalled())?;
        Some(Slow {
            times: self.usual.times(pair),
            since: self.log.began,
            windows: if pair.alone { STEADY_WINDOWS } else { 1 },
            proved: pair.alone.then_some(self.log.began),
            is_late: self.usual.is_late(pair),
            ..Slow::default()
        })
    }

    fn describe(&self, job: &Job, _: &Slow) -> [String; 2] {
        let (usual, mut parts) = (self.usual, Vec::new());
        for pair in self.speeds.iter() {
            let rates = pair.hosts.iter().zip(pair.rates);
            let slow = rates.filter(|&(_, own)| usual.is_slow_rate(own));
            parts.extend(slow.map(|(host, own)| {
                format!("{} from {host} (usual: {})", rate(own), rate(usual.rate))
            }));
            if usual.is_late(pair) {
                parts.push(pair.latency.map_or("no answer to a ping".into(), |it| {
                    let [own, usual] = [it.least, usual.least].map(latency);
                    format!("latency at least {own} (usual: {usual})")
                }));
            }
        }
        [
            format!("{}: {}", self.route(job), parts.join(", ")),
            "measured again while no other pair sent, with no better result".into(),
        ]
    }
}
