//! Rules on ports, classes and speed: what makes a job crawl rather than hang.
//!
//! Nothing is right everywhere, so they judge against like hosts. One fault shows in several ways,
//! so a symptom is merged into the fault that explains it.

mod addressing;
mod host_qos_drift;
mod idle_links;
mod like;
mod links;
mod packet_loss;
mod port_congested;
mod slow_pair;
mod slowness;
mod traffic_class_drift;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use fabwrap_record::log::Time;

use super::yardsticks::{Departures, speeds};
use crate::job::ports::UsedPort;
use crate::job::readings::{Sample, is_of_port};
use crate::job::{Connection, Job, Step};
use crate::{Finding, Level, Rule, State};

pub use like::median;
pub use slowness::SLOW;

/// Hosts connect at different times, and the first few are no majority.
const SETTLE: Duration = Duration::from_secs(3);
const SETTLE_WITHOUT_ALL: Duration = Duration::from_secs(8);
const SHARED_COUNTERS: &str = "port counters include other jobs' traffic";

/// One step's use of the fabric.
pub struct Fabric<'j, 'a> {
    job: &'j Job<'a>,
    step: &'j Step,
    ports: Vec<&'j UsedPort<'a>>,
    /// Those that leave their host.
    connections: Vec<&'j Connection<'a>>,
}

impl<'j, 'a> Fabric<'j, 'a> {
    pub fn by_step(job: &'j Job<'a>, ports: &'j [UsedPort<'a>]) -> Vec<Self> {
        let mut fabrics: Vec<_> = job
            .steps
            .iter()
            .map(|step| Self {
                job,
                step,
                ports: Vec::new(),
                connections: Vec::new(),
            })
            .collect();
        ports
            .iter()
            .for_each(|port| fabrics[port.step].ports.push(port));
        for connection in job.connections.iter().filter(|it| it.leaves_host()) {
            fabrics[job[connection.from.rank].step]
                .connections
                .push(connection);
        }
        fabrics
    }

    /// Of a node without a job.
    pub fn idle(sample: &Sample<'j, 'a>) -> Self {
        Self {
            job: sample.job,
            step: &sample.job.steps[0],
            ports: sample.ports.clone(),
            connections: Vec::new(),
        }
    }

    pub fn judge_idle(&self, has_stated_rate: impl Fn(&UsedPort) -> bool) -> Vec<Finding> {
        idle_links::judge(self, has_stated_rate)
    }

    pub fn sample(&self) -> Sample<'j, 'a> {
        Sample {
            job: self.job,
            members: self.job.members(self.step),
            ports: self.ports.clone(),
            connections: self.connections.clone(),
        }
    }

    /// Adds to the step's findings on hangs, and merges them all.
    pub fn judge(&self, departures: &Departures<'a>, findings: &mut Vec<Finding>) {
        // Whoever sends to a peer that is cut off, dead or deaf retransmits.
        let explains_loss = findings.iter().any(Finding::is_ongoing_cause);
        addressing::judge(self, findings);
        if self.is_settled() {
            findings.extend(traffic_class_drift::judge(self, departures));
            findings.extend(host_qos_drift::judge(self, departures));
            findings.extend(links::judge(self));
            departures.report(self.job, self.step.started, is_of_port, findings);
            findings.extend(slow_pair::judge(self));
            findings.extend(speeds::judge(&self.sample(), self.step.started, findings));
            findings.extend(port_congested::judge(self));
            findings.extend(packet_loss::judge(self).filter(|_| !explains_loss));
        }
        *findings = merge(std::mem::take(findings));

        // Too few for a finding of their own still show that a wrong class does harm.
        let is_qos = |finding: &&mut Finding| {
            matches!(finding.rule, Rule::TrafficClassDrift | Rule::HostQosDrift)
                && finding.is_above_note()
        };
        for finding in findings.iter_mut().filter(is_qos).filter(|finding| {
            !finding
                .evidence
                .iter()
                .any(|line| line.contains(SHARED_COUNTERS))
        }) {
            finding.evidence.extend(packet_loss::beside(self, finding));
        }
    }

    fn is_settled(&self) -> bool {
        let mut firsts = BTreeMap::<&str, Time>::new();
        for end in self.connections.iter().map(|connection| connection.from) {
            let created = end.node.time(end.qp.created);
            firsts
                .entry(end.node.host)
                .and_modify(|first| *first = created.min(*first))
                .or_insert(created);
        }
        let mut firsts: Vec<_> = firsts.into_values().collect();
        firsts.sort();
        let members = self.job.members(self.step);
        let hosts: BTreeSet<_> = members.iter().map(|rank| rank.node.host).collect();
        let settled = firsts
            .get(hosts.len() * 9 / 10)
            .map(|&time| time + SETTLE)
            .or(firsts.last().map(|&time| time + SETTLE_WITHOUT_ALL));
        self.job.are_over(members) || settled.is_some_and(|settled| self.step.last_heard >= settled)
    }

    /// A suspect that blames these ports' hosts and the ranks that use them.
    fn suspect<'p>(
        &self,
        rule: Rule,
        ports: impl IntoIterator<Item = &'p UsedPort<'p>>,
    ) -> Finding {
        let ports: Vec<_> = ports.into_iter().collect();
        let since = ports
            .iter()
            .map(|port| port.since)
            .min()
            .unwrap_or(self.step.started);
        Finding {
            level: Level::Suspect,
            ports: ports.iter().map(|port| port.name.into()).collect(),
            ..Finding::blaming(
                self.job,
                rule,
                since,
                ports.iter().flat_map(|port| port.ranks.iter().copied()),
            )
        }
    }
}

/// Whether `symptom` follows from `fault` if both are in one place.
fn explains(fault: &Finding, symptom: &Finding) -> bool {
    use Rule::*;
    let slows = matches!(
        fault.rule,
        TrafficClassDrift
            | HostQosDrift
            | LinkDegraded
            | LinkErrors
            | PcieDegraded
            | OddDevice
            | ProfileViolation
    );
    match symptom.rule {
        _ if !fault.is_above_note() => false,
        RankDied => fault.rule == GidInvalid && fault.level == Level::Cause,
        HostQosDrift => fault.rule == TrafficClassDrift,
        LinkErrors => fault.rule == LinkDegraded,
        PacketLoss | PortCongested => slows || matches!(fault.rule, SlowHost | SlowPair),
        SlowHost | SlowPair => slows,
        StalledPair if symptom.state == State::Cleared => {
            slows || matches!(fault.rule, SlowHost | SlowPair)
        }
        StalledPair | RetryExceeded | PeerUnreachable => {
            fault.rule == LinkErrors || (fault.rule == LinkDegraded && fault.level == Level::Cause)
        }
        _ => false,
    }
}

fn merge(mut findings: Vec<Finding>) -> Vec<Finding> {
    findings.sort_by_key(|finding| (finding.rule.is_hang(), finding.rule));
    let mut kept: Vec<Finding> = Vec::new();
    let mut examples = Vec::new();
    for mut symptom in findings {
        // A finding on a pair of hosts needs only one of them to be at fault.
        let is_pair = symptom.hosts.len() == 2
            && !matches!(
                symptom.rule,
                Rule::HostQosDrift | Rule::PacketLoss | Rule::LinkErrors
            );
        let is_at = |fault: &Finding| {
            !fault.hosts.is_disjoint(&symptom.hosts)
                && (is_pair || symptom.hosts.is_subset(&fault.hosts))
        };
        let is_its_fault = |fault| explains(fault, &symptom) && is_at(fault);
        let Some(fault) = kept.iter().position(is_its_fault) else {
            kept.push(symptom);
            continue;
        };
        if matches!(symptom.rule, Rule::SlowHost | Rule::SlowPair) {
            examples.push((fault, std::mem::take(&mut symptom.evidence)));
        }
        kept[fault].absorb(symptom);
    }
    // The speeds of single pairs go last, since a short verdict leaves out the last lines.
    for (fault, lines) in examples {
        kept[fault].add_evidence(lines.into_iter().take(2));
    }
    kept
}
