//! Tells where the ranks' time goes, and how long their steps take.
//!
//! The shim times no call. The agent glances at the ranks' calls at random times, and each glance stands
//! for the time since the one before.

mod account;
pub mod hotspots;
mod lateness;
mod outside;
mod step_marker;
mod step_timer;

use std::collections::BTreeMap;
use std::time::Duration;

use fabwrap_node::clock::{self, CpuMeter};
use fabwrap_record::log::*;

use crate::budget::Budget;
use crate::collector::{Collector, Event, Stage};
use crate::context::Context;
use crate::process::{Processes, Watched};
use account::Account;

/// The mean gap between glances grows with the time since the last rank came, so that half a minute has
/// 3,000 of them, which gives a share to within a point or two.
const GLANCE_GAPS: [Duration; 2] = [Duration::from_millis(10), Duration::from_millis(40)];
const GLANCES_IN_AGE: u32 = 3000;
/// How long the agent disturbs the ranks with a glance, and with a tick. The shim notes their state after that.
const SETTLED: [Duration; 2] = [Duration::from_micros(300), Duration::from_millis(2)];
/// Totals are logged after half the time since the steps last changed, from a fifteenth of this up to this.
/// With many ranks it is longer.
const TIMES_GAP: Duration = Duration::from_secs(30);
/// The steps count as changed when their mean has grown by this factor.
const CHANGE: f64 = 1.12;
/// Steps are logged after an eighth of the process's age, within these bounds.
const STEPS_GAPS: [Duration; 2] = [Duration::from_secs(2), Duration::from_secs(4)];
const MOST_FUNCTIONS: usize = 8;

pub struct TimeSpent {
    /// By pid.
    accounts: BTreeMap<u32, Account>,
    /// Of processes that have ended.
    ended: CallTimes,
    glances: u64,
    glanced_at: Time,
    last_added_at: Time,
    changed_at: Time,
    logged_at: Time,
    /// The size of the last line of totals, and the total in the last that had the calls.
    logged_size: usize,
    logged_total: u64,
    last_steps: Option<Steps>,
    log_budget: Budget,
    /// Microseconds, for reading /proc.
    cpu_budget: Budget,
    sampler: hotspots::Sampler,
}

impl Collector for TimeSpent {
    fn sample(&mut self, processes: &mut Processes, cx: &mut Context) {
        let (length, may_read) = (self.count_glance(cx), self.cpu_budget.allows(cx.now));
        // One by one, since a fast rank overwrites its signatures within a millisecond.
        for process in processes.values() {
            self.follow_calls(process, length, cx);
        }
        let meter = CpuMeter::start();
        for (&pid, account) in self
            .accounts
            .iter_mut()
            .filter(|it| may_read && it.1.is_outside)
        {
            account.outside.read(pid, &mut account.spent);
        }
        self.cpu_budget.spend(meter.spent().as_micros() as usize);
        self.log_steps(processes, cx);

        // Half of the allowance is kept for the times when the steps change.
        let affordable = 2 * self.logged_size as u32 / allowance::TIMES.per_second;
        let longest = TIMES_GAP.max(Duration::from_secs(affordable.into()));
        let gap = (self.logged_at.since(self.changed_at) / 2).clamp(longest / 15, longest);
        if cx.now >= self.logged_at + gap && self.log_budget.allows(cx.now) {
            self.log_times(processes, cx);
        }
        // A job that stands still is sampled only at the ticks.
        let moves = |pid| {
            processes
                .get(pid)
                .is_some_and(|it: &Watched| !it.is_quiet(cx))
        };
        cx.glance_at = self
            .accounts
            .keys()
            .any(moves)
            .then(|| self.next_glance(cx.now));
    }

    fn glance(&mut self, processes: &Processes, cx: &mut Context) {
        let (length, next) = (self.count_glance(cx), clock::monotonic_in(SETTLED[0]));
        for (pid, account) in &mut self.accounts {
            let process = processes.get(pid);
            let glance =
                process.and_then(|it| it.calls.glance(it.memory.as_ref()?.segment(), next));
            glance
                .into_iter()
                .for_each(|it| account.add(it, cx.now, length));
        }
        cx.glance_at = Some(self.next_glance(cx.now));
    }

    fn follow(&mut self, stage: Stage, process: &mut Watched, cx: &mut Context) {
        match stage {
            Stage::LibraryUp => {
                if self.accounts.is_empty() {
                    self.glanced_at = cx.now;
                }
                self.follow_calls(process, 0, cx);
                cx.glance_at = cx.glance_at.or(Some(self.next_glance(cx.now)));
            }
            Stage::LastRead => _ = self.close(process, cx),
            _ => {}
        }
    }

    fn handle(&mut self, event: &mut Event, processes: &mut Processes, cx: &mut Context) {
        match event {
            Event::Request(Request::Hotspots(wanted)) => {
                let ids = wanted.get(&cx.log_name).map_or(&[][..], Vec::as_slice);
                self.sampler.start(processes, ids);
            }
            Event::Dump(_) => self.log_times(processes, cx),
            Event::Flush => {
                for (pid, taken) in self.sampler.finished() {
                    if let Some(account) = self.accounts.get(&pid) {
                        let hotspots =
                            taken.sum_up(account.spent.process, &account.lateness.late_steps);
                        cx.log(NodeEvent::Hotspots(Box::new(hotspots)));
                    }
                }
            }
            _ => {}
        }
    }
}

impl TimeSpent {
    pub fn start(takes_stacks: bool, now: Time) -> Self {
        Self {
            accounts: BTreeMap::new(),
            ended: CallTimes::default(),
            glances: 0,
            glanced_at: now,
            last_added_at: now,
            changed_at: now,
            logged_at: now,
            logged_size: 0,
            logged_total: 0,
            last_steps: None,
            log_budget: Budget::of(allowance::TIMES),
            cpu_budget: Budget::new(100_000, 500),
            sampler: hotspots::Sampler::new(takes_stacks),
        }
    }

    /// Returns the milliseconds that it stands for. The time in which a job was suspended does not count.
    fn count_glance(&mut self, cx: &Context) -> u64 {
        self.glances += 1;
        let length = cx
            .now
            .since(std::mem::replace(&mut self.glanced_at, cx.now));
        let is_awake = length < crate::collector::PAUSE;
        if is_awake {
            length.as_millis() as u64
        } else {
            0
        }
    }

    /// At random, so that it cannot fall into step with the program.
    fn next_glance(&self, now: Time) -> Time {
        let mean =
            (now.since(self.last_added_at) / GLANCES_IN_AGE).clamp(GLANCE_GAPS[0], GLANCE_GAPS[1]);
        now + mean.mul_f64(0.5 + fastrand::f64())
    }

    fn follow_calls(&mut self, process: &Watched, length: u64, cx: &Context) -> Option<()> {
        let segment = process.memory.as_ref()?.segment();
        let glance = process
            .calls
            .glance(segment, clock::monotonic_in(SETTLED[1]))?;
        let account = self.accounts.entry(process.pid).or_insert_with(|| {
            (self.last_added_at, self.changed_at) = (cx.now, cx.now);
            Account::new(process.id)
        });
        account.step_timer.is_mpi = !process.calls.uses_nccl() && !process.calls.uses_gloo();
        account.add(glance, cx.now, length);
        account.follow_steps(segment)
    }

    /// Logs only the steps of the lowest rank that has any. They represent the node.
    fn log_steps(&mut self, processes: &Processes, cx: &mut Context) {
        let with_marker = self
            .accounts
            .iter()
            .filter(|it| it.1.step_timer.marker.is_some());
        let places =
            with_marker.filter_map(|(pid, _)| Some((processes.get(pid)?.record.place, *pid)));
        let lowest = places.min().map(|it| it.1);
        for (pid, account) in &mut self.accounts {
            let age = Duration::from_millis(account.spent.total);
            let least = (age / 8).clamp(STEPS_GAPS[0], STEPS_GAPS[1]);
            let steps = processes
                .get(pid)
                .and_then(|it| account.take_steps(it, least));
            if let Some(steps) = steps.filter(|_| lowest == Some(*pid)) {
                let before = self.last_steps.replace(steps).unwrap_or(steps);
                if steps.mean as f64 > before.mean as f64 * CHANGE {
                    self.changed_at = cx.now;
                }
                cx.log(NodeEvent::Steps(steps));
            }
        }
    }

    fn log_times(&mut self, processes: &Processes, cx: &mut Context) {
        self.logged_at = cx.now;
        if self.accounts.is_empty() {
            return;
        }
        let mut calls = self.ended.clone();
        for (pid, account) in &self.accounts {
            processes
                .get(pid)
                .inspect(|it| add_calls(&mut calls, it, account));
        }
        let has_grown = calls.total > self.logged_total + self.logged_total / 4;
        if has_grown {
            self.logged_total = calls.total;
        }
        let spent = self.accounts.values().map(|it| it.spent).collect();
        self.logged_size = self.log(spent, has_grown.then_some(calls), cx);
        self.log_budget.spend(self.logged_size);
    }

    fn close(&mut self, process: &Watched, cx: &mut Context) -> Option<usize> {
        self.follow_calls(process, 0, cx);
        let mut account = self.accounts.remove(&process.pid)?;
        // A short job has had no line of steps yet.
        if self.last_steps.is_none_or(|it| it.process == process.id) {
            let least = self
                .last_steps
                .map_or(Duration::ZERO, |_| STEPS_GAPS[0] / 4);
            let steps = account.take_steps(process, least);
            steps.map(|it| cx.log(NodeEvent::Steps(*self.last_steps.insert(it))));
        }
        add_calls(&mut self.ended, process, &account);
        let calls = self.accounts.is_empty().then(|| self.ended.clone());
        Some(self.log(vec![account.spent], calls, cx))
    }

    fn log(&self, spent: Vec<Spent>, calls: Option<CallTimes>, cx: &mut Context) -> usize {
        let calls = calls.map(|mut calls| {
            calls.functions.sort_by_key(|it| std::cmp::Reverse(it.1));
            calls.functions.truncate(MOST_FUNCTIONS);
            Box::new(calls)
        });
        let glances = self.glances;
        cx.log(NodeEvent::Times(Times {
            glances,
            spent,
            calls,
        }))
    }
}

fn add_calls(calls: &mut CallTimes, process: &Watched, account: &Account) {
    calls.total += account.spent.total;
    calls.uses_nccl |= process.calls.uses_nccl();
    let memory = process.memory.as_ref();
    calls.is_one_way |= memory.is_some_and(|it| process.calls.is_one_way(it.segment()));
    for (&function, &time) in &account.functions {
        let name = process.calls.name(function);
        match calls.functions.iter_mut().find(|it| it.0 == name) {
            Some(known) => known.1 += time,
            None => calls.functions.push((name, time)),
        }
    }
}
