//! Rules on where ranks run: their CPUs, their quota and their distance from the adapter.
//!
//! They go by how many threads are ready to run on which CPUs, never by waiting alone. So other
//! load on a host triggers only `cpu-contended`, and hides none of the others.

pub mod contended;
mod crowding;
pub mod nic_far;
pub mod throttled;
mod verdict;
pub mod wording;

use fabwrap_record::log::Topology;

use super::prelude::*;
use crate::job::Node;

pub use verdict::{Binding, binding, bindings};

const SLOWS_SENDS: Causes = causes(&[SlowLink], FewHosts, Always);
const HOLDS_BACK: &[Causes] = &[SLOWS_SENDS, causes(&[SlowRank], Ranks, Always)];

/// For what comes and goes while the job runs.
const SLOWS_STEPS: &[Causes] = &[
    HOLDS_BACK[0],
    HOLDS_BACK[1],
    causes(&[LateSteps, SlowWork], Anywhere, Always),
];

/// The shortest time for which a condition must hold to count.
const SHORTEST: Duration = Duration::from_secs(1);

/// The ranks that one agent saw, which may be of several steps.
struct Host<'a> {
    node: Node<'a>,
    topology: &'a Topology,
    ranks: Vec<&'a Member<'a>>,
}

impl<'a> Host<'a> {
    fn all(job: &'a Job<'a>) -> Vec<Self> {
        let known = job.ranks.iter().filter(|rank| rank.topology().is_some());
        let by_node = known.grouped_by(|rank| rank.node.name).into_values();
        let hosts = by_node.filter_map(|ranks| {
            Some(Self {
                node: ranks[0].node,
                topology: ranks[0].topology()?,
                ranks,
            })
        });
        hosts.collect()
    }
}
