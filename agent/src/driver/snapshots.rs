//! The two lines that several collectors fill together: counts and dumps.

use std::time::Duration;

use fabwrap_node::processes;
use fabwrap_record::log::*;
use fabwrap_record::numbering::SCHEMES;
use fabwrap_store::backoff::Backoff;

use super::Driver;
use crate::collector::{Event, TICK};
use crate::process::Watched;

const COUNT_EVERY: Duration = Duration::from_secs(1);
/// Stacks are taken of a process and its descendants, up to this many in all.
const FAMILY: usize = 33;
const SAMPLES: u32 = 3;
/// Without the shim only the samples tell one long call from many short ones.
const SAMPLES_WITHOUT_CALLS: u32 = 8;

impl Driver {
    /// The processes that share their counters.
    fn ranks(&self) -> impl Iterator<Item = &Watched> {
        self.processes.values().filter(|it| it.memory.is_some())
    }

    pub(super) fn log_counts_or_heartbeat(&mut self) {
        let (now, stall) = (self.cx.now, self.cx.thresholds.stall);
        if self.cx.unlogged == Totals::default() {
            // An empty line of counts says that those in the log still hold.
            if now + TICK >= self.counted_at + HEARTBEAT {
                self.log_counts();
            }
            return;
        }
        // A job that has just hung should not wait for a budget that it spent while it ran.
        let is_urgent = now >= self.counted_at + HEARTBEAT
            && self.ranks().any(|it| it.quiet_for(now) >= stall / 2);
        if now >= self.counted_at + COUNT_EVERY && self.counts_budget.allows(now) {
            let size = self.log_counts();
            self.counts_budget.spend(size);
        } else if is_urgent && self.cx.quiet_budget.allows(now) {
            let size = self.log_counts();
            self.cx.quiet_budget.spend(size);
        } else if now + TICK >= self.cx.journal.last_line() + HEARTBEAT {
            self.cx.log(NodeEvent::Alive);
        }
    }

    /// Returns the line's size.
    pub(super) fn log_counts(&mut self) -> usize {
        let counts = std::mem::take(&mut self.cx.unlogged).into();
        self.counted_at = self.cx.now;
        self.cx.log(NodeEvent::Counts(counts))
    }

    /// From now on the agent decides by itself when to dump.
    pub fn enable_own_dumps(&mut self) {
        self.own_dumps = Some(Backoff::new(self.cx.thresholds.stall));
    }

    pub(super) fn dump_if_hung(&mut self) -> Option<()> {
        let (now, idle) = (self.cx.now, self.cx.thresholds.idle);
        self.own_dumps.as_ref().filter(|it| it.is_due(now))?;
        let is_stalled = self.collectors.see_stall();
        let any = |doing| self.ranks().any(|it| it.is_doing(doing));
        let may_wait_for_nccl =
            |it: &Watched| it.calls.uses_nccl() && !it.is_doing(Doing::UsingGpu);
        let is_idle = self.ranks().all(|it| it.quiet_for(now) >= idle)
            && (any(Doing::Waiting) || self.ranks().any(may_wait_for_nccl))
            && !any(Doing::Io);
        let reason = match is_stalled {
            true => DumpReason::Stall,
            false => (is_idle || self.may_wait_unseen()).then_some(DumpReason::Idle)?,
        };
        self.own_dumps.as_mut()?.note_dump(now);
        self.dump(format!("{}-{now}", self.cx.log_name), reason, None);
        Some(())
    }

    /// Whether a parallel job's ranks may wait in a call that no hook sees, which only their stacks can show.
    /// It holds once none has changed what it does for `--idle`, and until the next dump.
    fn may_wait_unseen(&self) -> bool {
        let has_peers = |it: &Watched| {
            let mut sizes = SCHEMES.iter().flat_map(|it| it.sizes);
            let is_several =
                |name: &&str| it.record.numbering.get(*name).is_some_and(|it| it != "1");
            it.record.place.is_some() || sizes.any(is_several)
        };
        let all = self
            .processes
            .values()
            .map(|it| it.doing.filter(|_| has_peers(it)));
        let Some(all) = all.collect::<Option<Vec<_>>>() else {
            return false;
        };
        let due = all.iter().map(|it| it.1 + self.cx.thresholds.idle).max();
        due.is_some_and(|due| self.dumped_at < due && due <= self.cx.now)
            && all.iter().all(|it| it.0 != Doing::Io)
            && all
                .iter()
                .any(|it| !matches!(it.0, Doing::Computing | Doing::UsingGpu))
    }

    pub(super) fn dump(&mut self, id: String, reason: DumpReason, only: Option<Vec<ProcessId>>) {
        let all = self.processes.values();
        let wanted = all.filter(|it| only.as_ref().is_none_or(|only| only.contains(&it.id)));
        let describe = |it: &Watched| ProcessDump {
            process: it.id,
            calls: it.calls.calls(),
            ..ProcessDump::default()
        };
        let is_no_rank = |pid: &u32| !self.processes.contains_key(pid);
        let family = |it: &Watched| processes::family(it.pid, FAMILY, is_no_rank);
        let (families, processes) = wanted.map(|it| (family(it), describe(it))).unzip();
        self.dumped_at = self.cx.now;
        let mut dump = NodeDump {
            id,
            reason,
            began: self.cx.now,
            processes,
            ports: Vec::new(),
            stacks: Stacks::default(),
        };
        self.announce(Event::Dump(&mut dump));
        self.log_counts();
        let is_attached = self.processes.values().any(|it| it.record.is_attached);
        let samples = if is_attached {
            SAMPLES_WITHOUT_CALLS
        } else {
            SAMPLES
        };
        self.dumper.submit((dump, families, samples));
    }

    pub fn is_dumping(&self) -> bool {
        self.dumper.is_busy()
    }

    pub(super) fn log_finished_dumps(&mut self, timeout: Duration) {
        while let Some(dump) = self.dumper.take(timeout) {
            self.cx.log(NodeEvent::Dump(Box::new(dump)));
        }
    }
}
