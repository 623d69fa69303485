//! Findings from the measurements of `fabwrap probe`.
//!
//! The probe gives up on pairs, and congests ports, on purpose. The rules that infer stalls and
//! slowness from a job's traffic would misread that, so in its steps these take their place.

mod congestion;
mod hosts;
mod pairs;

use std::collections::BTreeSet;

use fabwrap_record::log::probe::PROBE_WORKER;

use crate::job::{Job, Member};
use crate::probe::ProbeLog;
use crate::{Finding, Level, Rule};

/// One run, with the step that its ranks were seen in.
struct Run<'j, 'a> {
    job: &'j Job<'a>,
    log: &'a ProbeLog,
    step: Option<usize>,
}

pub fn judge(job: &Job, findings: &mut Vec<Finding>) {
    use Rule::*;
    if job.logs.probes.is_empty() {
        return;
    }
    let is_worker = |rank: &&Member| rank.program() == PROBE_WORKER;
    let steps = BTreeSet::from_iter(job.ranks.iter().filter(is_worker).map(|rank| rank.step));
    findings.retain(|finding| {
        let is_on_reach = matches!(
            finding.rule,
            StalledPair | PeerUnreachable | RetryExceeded | PathMtu
        );
        let is_on_speed = matches!(
            finding.rule,
            SlowHost | SlowPair | PacketLoss | PortCongested
        );
        !(is_on_reach || is_on_speed) || finding.step.is_none_or(|step| !steps.contains(&step))
    });

    for log in job.logs.probes.values() {
        let step = probe_step(job, log);
        let run = Run { job, log, step };
        // Until then a host's fault would be announced as that of one pair after another.
        let is_over = log.ended
            || job.logs.exit.is_some()
            || step.is_some_and(|step| job.are_over(job.members(&job.steps[step])));
        if !is_over {
            continue;
        }
        let own = [hosts::judge, pairs::judge, congestion::judge].map(|judge| judge(&run));
        for new in own.into_iter().flatten() {
            findings.retain(|it| (it.rule, it.step, new.rule) != (MissingRanks, step, it.rule));
            let is_its_fault = |fault: &&mut Finding| fault.step == step && explains(fault, &new);
            match findings.iter_mut().find(is_its_fault) {
                Some(fault) => absorb(fault, new),
                None => findings.push(new),
            }
        }
    }
}

/// The step in which a probe ran, if its first rank was seen.
pub fn probe_step(job: &Job, log: &ProbeLog) -> Option<usize> {
    let wrote_it = |rank: &&Member| {
        let mut processes = rank.processes.iter();
        processes.any(|(node, it)| node.host == log.start.host && it.record.pid == log.start.pid)
    };
    Some(job.ranks.iter().find(wrote_it)?.step)
}

fn explains(fault: &Finding, symptom: &Finding) -> bool {
    use Rule::*;
    // A finding on a pair of hosts needs only one of them to be at fault.
    let is_there = !fault.hosts.is_disjoint(&symptom.hosts);
    let is_all_there = is_there && symptom.hosts.is_subset(&fault.hosts);
    match (fault.rule, symptom.rule) {
        _ if !fault.is_above_note() || !symptom.is_above_note() => false,
        (MemlockLow, MemlockLow) | (GidInvalid, GidInvalid) | (SlowPair | SlowHost, SlowHost) => {
            is_all_there
        }
        (SlowPair, SlowPair) => fault.hosts == symptom.hosts,
        (GidInvalid | GidMismatch | MtuMismatch, PeerUnreachable | PathMtu) => is_there,
        (
            TrafficClassDrift | HostQosDrift | LinkDegraded | LinkErrors | PcieDegraded,
            SlowHost | SlowPair,
        ) => is_all_there || (is_there && symptom.hosts.len() == 2),
        _ => false,
    }
}

/// What the probe has measured is never crowded out by the fault's own evidence.
fn absorb(fault: &mut Finding, symptom: Finding) {
    let is_same = fault.rule == symptom.rule && symptom.rule < Rule::SlowHost;
    fault.level = fault.level.min(symptom.level);
    fault.evidence.extend((!is_same).then_some(symptom.summary));
    fault.evidence.extend(symptom.evidence);
}

impl Run<'_, '_> {
    /// A cause that is yet to be put into words. The probe goes on, whatever it finds.
    fn blaming<'h>(&self, rule: Rule, hosts: impl IntoIterator<Item = &'h str>) -> Finding {
        let hosts: BTreeSet<String> = hosts.into_iter().map(String::from).collect();
        let is_there =
            |rank: &&Member| Some(rank.step) == self.step && hosts.contains(rank.node.host);
        let ranks = self.job.ranks.iter().filter(is_there).map(|rank| rank.id);
        let finding = Finding::blaming(self.job, rule, self.log.began, ranks);
        Finding {
            level: Level::Cause,
            step: self.step,
            stops_job: false,
            hosts,
            ..finding
        }
    }
}

#[cfg(test)]
mod tests;
