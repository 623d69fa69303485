//! What the loop and all collectors share.

use fabwrap_record::log::{NodeEvent, Thresholds, Time, Totals};

use crate::budget::Budget;
use crate::journal::Journal;
use crate::ports::Ports;

pub struct Context {
    /// The time of the current tick or message. Collectors use it in place of the clock, so a test can set it.
    pub now: Time,
    /// The agent has run without a pause since then.
    pub awake_since: Time,
    pub thresholds: Thresholds,
    /// `--nccl-events`.
    pub nccl_events: bool,
    /// The log's file name, by which requests address this agent.
    pub log_name: String,
    /// Stacks are being taken, which competes with the ranks for the CPUs.
    pub is_dumping: bool,
    /// When a collector next wants a [glance](crate::collector::Collector::glance).
    pub glance_at: Option<Time>,
    /// Bytes of log for lines about processes that make no progress.
    pub quiet_budget: Budget,
    /// The totals that have changed since the last line of counts.
    pub unlogged: Totals,
    pub ports: Ports,
    pub journal: Journal,
}

impl Context {
    /// Returns the line's size in bytes, to be charged to a budget.
    pub fn log(&mut self, event: NodeEvent) -> usize {
        self.journal.write(self.now, event)
    }
}
