//! With `--nccl-events`, follows the ranks' operations on their GPUs.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::time::Duration;

use fabwrap_record::call_watch::communicator_id;
use fabwrap_record::log::*;
use fabwrap_record::shared::Head;
use fabwrap_record::shared::kernels::{FUNCTIONS, KernelTotals, Name, OldestKernel, Queue};

use crate::budget::Budget;
use crate::collector::{Collector, Stage};
use crate::context::Context;
use crate::process::{Processes, Watched};

const SHORTEST_GAP: Duration = Duration::from_secs(2);
const LONGEST_GAP: Duration = Duration::from_secs(60);
/// How many of a total's largest steps are left out.
const OUTLIERS: usize = 3;

pub struct Kernels {
    /// By pid.
    followed: BTreeMap<u32, Followed>,
    budget: Budget,
}

#[derive(Default)]
struct Followed {
    steps: u64,
    /// The process's `last_progress` when its kernels' states were read.
    states_read_after: Option<Time>,
    first_finish: Option<Time>,
    /// Time in collectives, in sends and receives, and with no operation enqueued.
    totals: [Trimmed; 3],
    times: KernelTimes,
    logged: Option<KernelTimes>,
    due: Time,
}

/// Follows a total of nanoseconds, less its largest steps.
#[derive(Default)]
struct Trimmed {
    last: u64,
    sum: u64,
    /// In rising order.
    largest: [u64; OUTLIERS],
}

impl Default for Kernels {
    fn default() -> Self {
        Self {
            followed: BTreeMap::new(),
            budget: Budget::of(allowance::KERNELS),
        }
    }
}

impl Collector for Kernels {
    fn sample(&mut self, processes: &mut Processes, cx: &mut Context) {
        // For all at once, or the first ranks would use up the budget.
        let may_log = self.budget.allows(cx.now);
        for (pid, followed) in &mut self.followed {
            let Some(process) = processes.get_mut(pid) else {
                continue;
            };
            followed.read(process, cx);
            let has_risen = followed
                .logged
                .is_none_or(|it| it.trust < followed.times.trust);
            if has_risen || (may_log && cx.now >= followed.due) {
                self.budget.spend(followed.log(cx));
            }
        }
    }

    fn follow(&mut self, stage: Stage, process: &mut Watched, cx: &mut Context) {
        match stage {
            Stage::Registered if cx.nccl_events && process.memory.is_some() => {
                self.followed.insert(process.pid, Followed::default());
            }
            Stage::LastRead => {
                if let Some(mut followed) = self.followed.remove(&process.pid) {
                    followed.read(process, cx);
                    followed.log(cx);
                }
            }
            _ => {}
        }
    }
}

impl Followed {
    fn read(&mut self, process: &mut Watched, cx: &Context) {
        let Some(memory) = &process.memory else {
            return;
        };
        let head = memory.segment().head;
        let queues = head.kernels.used();
        self.times.process = process.id;
        let calls = process.calls.call_totals(process.id).unwrap_or_default();
        self.read_totals(&head.kernels.totals, calls.collectives, cx.now);

        // Even events that name the wrong operation come only while the job moves.
        let steps = queues.iter().map(Queue::steps).fold(0, u64::wrapping_add);
        let has_moved = std::mem::replace(&mut self.steps, steps) != steps;
        process.signs.advanced |= has_moved;

        // The states are read once and early, since an abort frees the queues.
        let is_quiet = process.quiet_for(cx.now) >= cx.thresholds.stall / 2;
        if has_moved || !is_quiet || self.times.trust != EventTrust::Trusted {
            (self.states_read_after, process.kernels) = (None, Vec::new());
        } else if self.states_read_after.replace(process.last_progress)
            != Some(process.last_progress)
        {
            process.kernels = queues
                .iter()
                .filter_map(|it| kernel_state(head, it))
                .collect();
        }
    }

    fn read_totals(&mut self, totals: &KernelTotals, calls: u64, now: Time) {
        let times = &mut self.times;
        times.trust = totals.trust();
        let finished = totals.finished.load(Relaxed);
        if std::mem::replace(&mut times.finished, finished) != finished {
            let first = *self.first_finish.get_or_insert(now);
            times.span = now.0.saturating_sub(first.0);
            times.untimed = calls.saturating_sub(totals.collectives_enqueued.load(Relaxed));
        }
        let [collectives, transfers, unfed] = &mut self.totals;
        times.in_collectives = collectives.milliseconds(totals.in_collectives.load(Relaxed));
        times.in_transfers = transfers.milliseconds(totals.in_transfers.load(Relaxed));
        times.unfed = unfed.milliseconds(totals.unfed.load(Relaxed));
    }

    /// If there is news. Returns the line's size.
    fn log(&mut self, cx: &mut Context) -> usize {
        if self.logged.replace(self.times) == Some(self.times) {
            return 0;
        }
        let gap = Duration::from_millis(self.times.span / 8);
        self.due = cx.now + gap.clamp(SHORTEST_GAP, LONGEST_GAP);
        cx.log(NodeEvent::Kernels(self.times))
    }
}

impl Trimmed {
    fn milliseconds(&mut self, total: u64) -> u64 {
        let step = total.saturating_sub(std::mem::replace(&mut self.last, total));
        self.sum = self.sum.saturating_add(step.min(self.largest[0]));
        self.largest[0] = self.largest[0].max(step);
        self.largest.sort_unstable();
        self.sum / 1_000_000
    }
}

fn kernel_state(head: &Head, queue: &Queue) -> Option<KernelState> {
    let position = queue.communicator.load(Acquire).wrapping_sub(1);
    let cell = head.calls.communicators.get(position as usize);
    let id = cell.map(|it| it.id.load(Acquire)).filter(|&id| id != 0);
    let (state, name) = match queue.oldest(cell.map_or(0, |it| it.collectives.load(Relaxed)))? {
        OldestKernel::Running(name) => (Kernel::Running, name),
        OldestKernel::Queued(name) => (Kernel::Queued, name),
        OldestKernel::Idle => (Kernel::Idle, None),
    };
    (id.is_some() || state == Kernel::Running).then(|| KernelState {
        communicator: id.map(communicator_id),
        state,
        operation: name.and_then(operation),
    })
}

fn operation(Name { function, number }: Name) -> Option<Operation> {
    Some(match *FUNCTIONS.get(usize::from(function))? {
        "Send" => Operation::Send(Rank(number as u32)),
        "Recv" => Operation::Receive(Rank(number as u32)),
        name => Operation::Collective(format!("nccl{name}"), number + 1),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_total_leaves_out_its_three_largest_steps() {
        let (mut trimmed, mut total) = (Trimmed::default(), 0);
        let sums = [10, 9000, 20, 10, 500, 10, 700].map(|step| {
            total += step * 1_000_000;
            trimmed.milliseconds(total)
        });
        assert_eq!(sums, [0, 0, 0, 10, 20, 30, 50]);
    }
}
