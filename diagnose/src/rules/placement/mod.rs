//! Rules on where ranks run: their CPUs, their quota and their distance from the adapter.
//!
//! They go by how many threads are ready to run on which CPUs, never by waiting alone. So a host
//! that others keep busy is no finding, and hides none.

mod crowding;
mod nic_far;
#[cfg(test)]
mod tests;
mod throttled;
mod verdict;
mod wording;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use fabwrap_record::log::Topology;

use crate::job::{Job, Member, Node};
use crate::{Finding, Rule};

pub use verdict::{Binding, binding, bindings};

/// The least for which a condition must hold to count.
const SHORTEST: Duration = Duration::from_secs(1);

/// The ranks that one agent saw, which may be of several steps.
struct Host<'j, 'a> {
    node: Node<'a>,
    topology: &'a Topology,
    ranks: Vec<&'j Member<'a>>,
}

impl<'j, 'a> Host<'j, 'a> {
    fn all(job: &'j Job<'a>) -> Vec<Self> {
        let mut hosts = BTreeMap::new();
        for rank in &job.ranks {
            let Some(topology) = rank.topology() else {
                continue;
            };
            let host = hosts.entry(rank.node.name).or_insert_with(|| Self {
                node: rank.node,
                topology,
                ranks: Vec::new(),
            });
            host.ranks.push(rank);
        }
        hosts.into_values().collect()
    }
}

/// Adds to all steps' findings, and takes in the slowness that it explains.
pub fn judge(job: &Job, findings: &mut Vec<Finding>) {
    let hosts = Host::all(job);
    let mut faults = wording::findings(job, hosts.iter().flat_map(crowding::find));
    faults.extend(throttled::judge(job, &hosts));
    faults.extend(nic_far::judge(job));
    for fault in &mut faults {
        let symptoms: Vec<_> = findings
            .extract_if(.., |symptom| explains(job, fault, symptom))
            .collect();
        for mut symptom in symptoms {
            if symptom.rule == Rule::Straggler {
                symptom.evidence = vec![symptom.summary.clone()];
            }
            fault.absorb(symptom);
        }
    }
    findings.extend(faults);
}

fn explains(job: &Job, fault: &Finding, symptom: &Finding) -> bool {
    // What most hosts share cannot be why one of them is slower than the rest.
    let sets_apart = || {
        let step = fault.step.map(|step| job.members(&job.steps[step]));
        let all: BTreeSet<_> = step.into_iter().flatten().map(|it| it.node.host).collect();
        fault.hosts.len() * 2 <= all.len()
    };
    fault.is_above_note()
        && match symptom.rule {
            Rule::Straggler => fault.rule != Rule::NicFar && symptom.ranks.is_subset(&fault.ranks),
            Rule::SlowHost | Rule::SlowPair => {
                !symptom.ranks.is_disjoint(&fault.ranks) && sets_apart()
            }
            _ => false,
        }
}
