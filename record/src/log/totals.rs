//! The newest of many counts, gathered for one line.

use std::collections::BTreeMap;

use super::{CallTotals, Counts, Flow, FlowPeer, Posts, ProcessId, QpCounts, QpId};

/// What a line of [`Counts`] holds, by what each entry is about.
#[derive(Clone, Default, PartialEq)]
pub struct Totals {
    pub queue_pairs: BTreeMap<QpId, QpCounts>,
    pub flows: BTreeMap<(QpId, FlowPeer), Flow>,
    pub call_totals: BTreeMap<ProcessId, CallTotals>,
    pub doorbells: BTreeMap<QpId, Posts>,
}

impl From<Totals> for Counts {
    fn from(totals: Totals) -> Self {
        Self {
            queue_pairs: totals.queue_pairs.into_iter().collect(),
            flows: totals.flows.into_values().collect(),
            call_totals: totals.call_totals.into_values().collect(),
            doorbells: totals.doorbells.into_values().collect(),
        }
    }
}
