//! Counts in how many jobs each host, port, GPU and pair of hosts was blamed, and how many it ran.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use fabwrap_diagnose::job::gpus::host_gpus;
use fabwrap_diagnose::job::ports::used_ports;
use fabwrap_diagnose::{Avoid, Finding, Job};
use fabwrap_record::log::Time;
use fabwrap_record::numbering::SLURM_JOB;

use super::gpu::GpuId;
use super::losses::{Span, Stoppage};
use super::port::PortId;

/// Numbers the jobs in the order in which they were added.
type JobIndex = usize;

#[derive(Default)]
pub(super) struct Blame {
    pub jobs: BTreeSet<JobIndex>,
    pub users: BTreeSet<u32>,
    /// The jobs of each rule.
    pub rules: BTreeMap<&'static str, BTreeSet<JobIndex>>,
    /// The start of the latest such job.
    pub latest: (Time, JobIndex),
}

/// What is kept of a job once its logs are dropped.
pub(super) struct PastJob {
    pub folder: PathBuf,
    pub user: u32,
    pub started: Time,
    pub span: Span,
    pub has_findings: bool,
    pub has_cluster_fault: bool,
    pub stoppages: Vec<Stoppage>,
    pub avoid: BTreeSet<Avoid>,
}

#[derive(Default)]
pub struct Survey {
    pub(super) jobs: Vec<PastJob>,
    /// With the reason.
    pub unreadable: Vec<(PathBuf, String)>,
    pub(super) slurm_ids: BTreeSet<u64>,
    /// Nothing is known of their hosts.
    pub(super) jobs_without_ranks: usize,
    pub(super) rules: BTreeMap<&'static str, usize>,
    /// Each in ascending order. Pairs are counted from these, since there are too many to keep.
    pub(super) jobs_of_hosts: BTreeMap<String, Vec<JobIndex>>,
    pub(super) jobs_of_ports: BTreeMap<PortId, usize>,
    pub(super) jobs_of_gpus: BTreeMap<GpuId, usize>,
    pub(super) hosts: BTreeMap<String, Blame>,
    pub(super) ports: BTreeMap<PortId, Blame>,
    pub(super) gpus: BTreeMap<GpuId, Blame>,
    pub(super) pairs: BTreeMap<[String; 2], Blame>,
}

impl Survey {
    pub fn add(&mut self, folder: PathBuf, job: &Job, findings: &[Finding], user: u32) {
        let (index, started) = (self.jobs.len(), super::launch::origin(job));
        let above_note = || findings.iter().filter(|finding| finding.is_above_note());
        self.jobs.push(PastJob {
            folder,
            user,
            started,
            span: Span::of_job(job),
            has_findings: above_note().next().is_some(),
            has_cluster_fault: above_note().any(|it| it.domain().is_of_cluster()),
            stoppages: Stoppage::all(job, findings),
            avoid: Avoid::after(job, findings),
        });
        self.slurm_ids.extend(slurm_ids(job));
        self.jobs_without_ranks += usize::from(job.ranks.is_empty());
        for rule in BTreeSet::from_iter(above_note().map(|finding| finding.rule.id())) {
            *self.rules.entry(rule).or_default() += 1;
        }

        let mut hosts = job.hosts();
        let mut ports = BTreeSet::from_iter(used_ports(job).iter().map(|it| PortId::from(it.name)));
        let used = host_gpus(&job.ranks)
            .into_iter()
            .filter(|it| it.is_in_use());
        let mut gpus = BTreeSet::from_iter(used.map(|it| GpuId::from(&it.name())));
        for finding in findings.iter().filter(|it| it.counts_against_hosts()) {
            let rule = finding.rule.id();
            let count = |blame: &mut Blame| {
                blame.jobs.insert(index);
                blame.users.insert(user);
                blame.rules.entry(rule).or_default().insert(index);
                blame.latest = blame.latest.max((started, index));
            };
            for host in &finding.hosts {
                count(self.hosts.entry(host.clone()).or_default());
                hosts.insert(host);
            }
            for port in &finding.ports {
                count(self.ports.entry(port.into()).or_default());
                ports.insert(port.into());
            }
            for gpu in &finding.gpus {
                count(self.gpus.entry(gpu.into()).or_default());
                gpus.insert(gpu.into());
            }
            if let Some(path) = finding.blamed_path() {
                count(self.pairs.entry(path.clone()).or_default());
            }
        }
        for host in hosts {
            let jobs = self.jobs_of_hosts.entry(host.into()).or_default();
            jobs.push(index);
        }
        for gpu in gpus {
            *self.jobs_of_gpus.entry(gpu).or_default() += 1;
        }
        for port in ports {
            *self.jobs_of_ports.entry(port).or_default() += 1;
        }
    }

    pub fn has_findings(&self) -> bool {
        self.jobs.iter().any(|it| it.has_findings)
    }

    pub fn first_start(&self) -> Option<Time> {
        let starts = self.jobs.iter().map(|it| it.started);
        starts.filter(|&it| it > Time::default()).min()
    }

    /// The rules by which that job blamed the host.
    pub(super) fn rules_against(&self, host: &str, job: JobIndex) -> Vec<&'static str> {
        let rules = self.hosts.get(host).into_iter().flat_map(|it| &it.rules);
        let own = rules.filter(|(_, jobs)| jobs.contains(&job));
        own.map(|(&rule, _)| rule).collect()
    }

    /// The jobs that it took part in, oldest first.
    pub(super) fn history(&self, host: &str) -> Vec<JobIndex> {
        let mut jobs = self.jobs_of_hosts.get(host).cloned().unwrap_or_default();
        jobs.sort_by_key(|&job| self.jobs[job].started);
        jobs
    }

    /// In how many jobs both took part.
    pub(super) fn jobs_of_pair(&self, pair: &[String; 2]) -> usize {
        let [one, other] = pair.each_ref().map(|host| &self.jobs_of_hosts[host]);
        let shared = one.iter().filter(|job| other.binary_search(job).is_ok());
        shared.count()
    }
}

/// A wrapper that is outside any allocation may see several.
fn slurm_ids(job: &Job) -> impl Iterator<Item = u64> {
    let of_ranks = job.ranks.iter().map(|it| &it.record().numbering);
    let all = of_ranks.chain(job.logs.launch().map(|it| &it.numbering));
    all.filter_map(|it| it.get(SLURM_JOB)?.parse().ok())
}

/// The lower end of Wilson's 95% interval. By a plain share, one unlucky job would top the list.
pub(super) fn least_share(blamed: usize, jobs: usize) -> f64 {
    const Z: f64 = 1.96;
    let (blamed, jobs) = (blamed as f64, jobs as f64);
    let spread = Z * (blamed * (jobs - blamed) / jobs + Z * Z / 4.0).sqrt();
    (blamed + Z * Z / 2.0 - spread) / (jobs + Z * Z)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_steady_failure_ranks_above_one_bad_job_and_that_above_a_busy_host() {
        let shares = [(5, 6), (1, 1), (5, 500)].map(|(blamed, jobs)| least_share(blamed, jobs));
        assert_eq!(
            shares.map(|share| (share * 1000.0).round()),
            [436.0, 207.0, 4.0]
        );
    }
}
