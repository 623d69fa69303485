//! Rules on what the ranks run with: limits, settings, libraries and hardware.

pub mod config_misread;
mod env_drift;
mod env_not_forwarded;
mod gpu_path;
mod limit_drift;
mod memlock_low;
mod scarcity;
mod singleton_world;
mod unlike_builds;
mod unsafe_fork;

use std::collections::BTreeMap;
use std::time::Duration;

use super::yardsticks::Departures;
use crate::job::readings::is_of_port;
use crate::job::{Job, Member, RankId, Step};
use crate::{Finding, Level, Rule, text};

/// Ranks start at different times, and the first few are no majority.
const SETTLE: Duration = Duration::from_secs(3);
const SETTLE_WITHOUT_ALL: Duration = Duration::from_secs(15);
/// By then a rank that does not communicate may be one that never will.
const GRACE: Duration = Duration::from_secs(30);

/// One step's ranks.
struct Peers<'j, 'a> {
    job: &'j Job<'a>,
    step: &'j Step,
    ranks: &'j [Member<'a>],
    departures: &'j Departures<'a>,
}

/// Adds to the step's other findings, and folds under these the ones that they explain.
pub fn judge<'a>(
    job: &Job<'a>,
    step: &Step,
    departures: &Departures<'a>,
    findings: &mut Vec<Finding>,
) {
    let peers = Peers {
        job,
        step,
        ranks: job.members(step),
        departures,
    };
    let mut faults = Vec::from_iter(memlock_low::judge(&peers, findings));
    faults.extend(scarcity::open_files(&peers));
    faults.extend(scarcity::shm_small(&peers));
    faults.extend(unsafe_fork::judge(&peers));
    faults.extend(gpu_path::iommu_acs(&peers, findings));
    if peers.is_settled() {
        let (lost, mut names) = env_not_forwarded::judge(&peers, findings);
        names.extend(super::tcp::blamed_settings(findings));
        faults.extend(lost);
        faults.extend(env_drift::judge(&peers, &names));
        faults.extend(config_misread::judge(&peers));
        faults.extend(limit_drift::judge(&peers, &faults));
        faults.extend(unlike_builds::library_drift(&peers));
        faults.extend(unlike_builds::hardware_drift(&peers, findings));
        faults.extend(singleton_world::judge(&peers));
        faults.extend(gpu_path::no_gpudirect(&peers));
    } else {
        faults.retain(|fault| fault.level == Level::Cause);
    }
    for mut fault in faults {
        let symptoms: Vec<_> = findings.extract_if(.., |it| explains(&fault, it)).collect();
        symptoms
            .into_iter()
            .for_each(|symptom| fault.absorb(symptom));
        findings.push(fault);
    }
    if peers.is_settled() {
        departures.report(job, step.started, |subject| !is_of_port(subject), findings);
    }
}

/// Those that need neither peers nor a failure, for the one rank that stands for a node without a job.
pub fn judge_idle(job: &Job) -> Vec<Finding> {
    let peers = Peers {
        job,
        step: &job.steps[0],
        ranks: &job.ranks,
        departures: &Departures::default(),
    };
    let memlock = memlock_low::judge(&peers, &[]).or_else(|| memlock_low::soft_in_daemon(&peers));
    let findings = [
        memlock,
        scarcity::shm_idle(&peers),
        config_misread::judge(&peers),
    ];
    findings
        .into_iter()
        .flatten()
        .chain(gpu_path::idle(&peers))
        .collect()
}

fn explains(fault: &Finding, symptom: &Finding) -> bool {
    use Rule::*;
    let is_cause = fault.level == Level::Cause;
    let is_there = !fault.hosts.is_disjoint(&symptom.hosts);
    let is_all_there = is_there && symptom.hosts.is_subset(&fault.hosts);
    match (fault.rule, symptom.rule) {
        _ if !fault.is_above_note() => false,
        (MemlockLow, TcpFallback | MixedTransport) => is_all_there,
        (MemlockLow | OpenFiles | ShmSmall, RankDied | RankStuck | ConnectStuck) => {
            is_cause && is_there
        }
        // The others wait for a rank that could not set itself up.
        (MemlockLow | OpenFiles, IdleHang | DivergedRanks) => is_cause && fault.stops_job,
        (UnsafeFork | IommuAcs, AccessError) => is_there,
        _ => false,
    }
}

impl<'j, 'a> Peers<'j, 'a> {
    fn is_over(&self) -> bool {
        self.job.logs.exit.is_some() || (self.are_all_seen() && self.job.are_over(self.ranks))
    }

    fn are_all_seen(&self) -> bool {
        self.step
            .size
            .is_none_or(|size| self.ranks.len() >= size as usize)
    }

    fn is_settled(&self) -> bool {
        let starts = self.ranks.iter().flat_map(|rank| rank.processes.first());
        let latest = starts
            .map(|(node, process)| node.time(process.first_seen))
            .max();
        let pause = if self.are_all_seen() {
            SETTLE
        } else {
            SETTLE_WITHOUT_ALL
        };
        self.is_over() || latest.is_some_and(|latest| self.step.last_heard >= latest + pause)
    }

    /// Whether its program and libraries are what they will stay.
    fn has_arrived(&self, rank: &Member) -> bool {
        rank.process.record.communicates
            || self.is_over()
            || self.step.last_heard >= self.step.started + GRACE
    }

    /// Ranks that run the same program.
    fn by_program(&self) -> impl Iterator<Item = Vec<&'j Member<'a>>> {
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        for rank in self.ranks {
            groups.entry(rank.program()).or_default().push(rank);
        }
        groups.into_values()
    }

    fn finding(
        &self,
        rule: Rule,
        level: Level,
        ranks: impl IntoIterator<Item = RankId>,
    ) -> Finding {
        Finding {
            level,
            ..Finding::blaming(self.job, rule, self.step.started, ranks)
        }
    }

    /// The blamed hosts or, where only some of their ranks are blamed, those.
    fn who(&self, finding: &Finding) -> String {
        let is_spared = |rank: &Member| {
            finding.hosts.contains(rank.node.host) && !finding.ranks.contains(&rank.id)
        };
        if self.ranks.iter().any(is_spared) {
            self.job.placed(finding.ranks.iter().copied())
        } else {
            finding.host_list()
        }
    }

    /// One line for each different text, with the hosts that it holds for.
    fn lines(&self, texts: impl IntoIterator<Item = (&'j Member<'a>, String)>) -> Vec<String> {
        let mut hosts = BTreeMap::<String, Vec<&str>>::new();
        for (rank, text) in texts {
            hosts.entry(text).or_default().push(rank.node.host);
        }
        let lines = hosts
            .into_iter()
            .map(|(words, hosts)| format!("{}: {words}", text::host_list(hosts)));
        text::at_most(4, "such line", lines)
    }
}

#[cfg(test)]
mod tests {
    mod builds;
    mod limits;
    mod settings;
}
