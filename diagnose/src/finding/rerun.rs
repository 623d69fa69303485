//! Which hosts a rerun of a job should be kept off.

use std::collections::BTreeSet;

use super::{Command, Domain, Finding, State};
use crate::job::Job;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Avoid {
    Host(String),
    /// It is enough to keep them apart.
    Pair([String; 2]),
}

impl Avoid {
    /// A fault that has passed without harm gives none. If a fault outside the cluster has stopped
    /// the job, a rerun would fail again, so hosts that were only slow or at risk are left out.
    pub fn after(job: &Job, findings: &[Finding]) -> BTreeSet<Self> {
        let is_own_failure = |it: &Finding| it.has_stopped_job() && !it.domain().is_of_cluster();
        let would_fail_again = findings.iter().any(is_own_failure);
        let matters = |it: &&Finding| {
            it.counts_against_hosts()
                && (it.has_stopped_job() || (it.state == State::Ongoing && !would_fail_again))
        };
        let faults = findings.iter().filter(matters);
        faults.flat_map(|it| Self::of(job, it)).collect()
    }

    fn of(job: &Job, finding: &Finding) -> Vec<Self> {
        let is_of_fabric = finding.domain() == Domain::Fabric;
        let hosts = match (&finding.fix.command, finding.blamed_path()) {
            (_, Some(path)) if is_of_fabric => return vec![Self::Pair(path.clone())],
            (Some(Command::Drain { hosts, .. } | Command::Exclude(hosts)), _) => hosts.clone(),
            // What all its hosts have, such as a daemon's limit, the next ones will have too.
            (_, None) if finding.hosts.len() > 1 && finding.names_every_host(job) => Vec::new(),
            _ => Vec::from_iter(finding.hosts.iter().cloned()),
        };
        hosts.into_iter().map(Self::Host).collect()
    }

    /// Those that may be at fault.
    pub fn hosts(&self) -> &[String] {
        match self {
            Self::Host(host) => std::slice::from_ref(host),
            Self::Pair(hosts) => hosts,
        }
    }

    /// Of a pair, the one that its fix names.
    pub fn host(&self) -> &str {
        let (Self::Host(host) | Self::Pair([_, host])) = self;
        host
    }
}
