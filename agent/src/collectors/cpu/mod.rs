//! Records where the ranks' threads may run, how long they run and wait, and what confines them.

mod rivals;
mod threads;
mod topology;

use std::collections::BTreeMap;
use std::time::Duration;

use fabwrap_node::cgroup::{self, Cgroups};
use fabwrap_node::{clock, host, libraries, processes};
use fabwrap_record::log::*;

use crate::budget::Budget;
use crate::collector::{Collector, Stage};
use crate::context::Context;
use crate::process::{Processes, Watched};
use rivals::Rivals;
use threads::Threads;

/// Windows grow with the time since the last registration, so that a short job gets several.
const SHORTEST_WINDOW: Duration = Duration::from_millis(450);
const LONGEST_WINDOW: Duration = Duration::from_secs(10);
/// Limits rarely change, so they are read again whenever a process's age has doubled.
const SHORTEST_REVIEW: Duration = Duration::from_secs(1);
const LONGEST_REVIEW: Duration = Duration::from_secs(300);
const GPU_RUNTIMES: &[&str] = &["libcuda.so", "libamdhip64.so", "libze_intel_gpu.so"];

pub struct Cpu {
    is_multi_socket: bool,
    /// By pid.
    processes: BTreeMap<u32, Placed>,
    threads: Threads,
    rivals: Rivals,
    /// The latest totals, by cgroup.
    throttling: BTreeMap<String, Throttling>,
    registered_at: Time,
    sampled_at: Time,
    /// Bytes of log, and microseconds of the agent's CPU time. While either is spent, the window
    /// grows longer.
    log_budget: Budget,
    cpu_budget: Budget,
}

#[derive(Default)]
struct Placed {
    logged: Confinement,
    cgroups: Cgroups,
    since: Time,
    review_at: Time,
    was_sampled: bool,
}

impl Collector for Cpu {
    fn sample(&mut self, _: &mut Processes, cx: &mut Context) {
        let now = cx.now;
        let window = (now.since(self.registered_at) / 8).clamp(SHORTEST_WINDOW, LONGEST_WINDOW);
        if now < self.sampled_at + window
            || !self.log_budget.allows(now)
            || !self.cpu_budget.allows(now)
        {
            return;
        }
        let meter = clock::CpuMeter::start();
        for (&pid, placed) in &mut self.processes {
            if now >= placed.review_at {
                let mut known = placed.logged.clone();
                known.uses_gpu = known.uses_gpu
                    || (self.is_multi_socket && !libraries::mapped(pid, GPU_RUNTIMES).is_empty());
                self.log_budget.spend(placed.review(pid, known, cx));
            }
        }
        let window = self.close_window(now);
        for totals in self.rivals.follow(&window, |pid| self.threads.has(pid)) {
            self.log_budget.spend(cx.log(NodeEvent::Contention(totals)));
        }
        if !window.loads.is_empty() {
            self.log_budget.spend(cx.log(NodeEvent::CpuWindow(window)));
        }
        self.cpu_budget.spend(meter.spent().as_micros() as usize);
    }

    fn follow(&mut self, stage: Stage, process: &mut Watched, cx: &mut Context) {
        match stage {
            Stage::Registered => {
                let placed = self.processes.entry(process.pid).or_default();
                (self.registered_at, placed.since) = (cx.now, cx.now);
                let mut known = placed.logged.clone();
                if known.process != process.id {
                    (known.process, known.parent) = (process.id, parent(process.pid));
                }
                placed.review(process.pid, known, cx);
            }
            Stage::Exited => {
                self.processes.remove(&process.pid);
                self.rivals.forget(process.id);
            }
            _ => {}
        }
    }
}

impl Cpu {
    /// `mark` is the entry that the job's processes have in their environment.
    pub fn start(mark: std::ffi::OsString, cx: &mut Context) -> Self {
        let topology = Topology {
            // The agent has asked for all CPUs, and has those that the cpuset allows.
            allowed: threads::mask(0),
            ..topology::read(&host::sysfs())
        };
        let is_multi_socket = topology.sockets.len() > 1;
        cx.log(NodeEvent::Topology(Box::new(topology)));
        Self {
            is_multi_socket,
            processes: BTreeMap::new(),
            threads: Threads::default(),
            rivals: Rivals::new(mark),
            throttling: BTreeMap::new(),
            registered_at: cx.now,
            sampled_at: Time::default(),
            log_budget: Budget::of(allowance::CPU_WINDOWS),
            cpu_budget: Budget::new(400_000, 1000),
        }
    }

    fn close_window(&mut self, now: Time) -> CpuWindow {
        let length = now.since(std::mem::replace(&mut self.sampled_at, now));
        let mut families = self.threads.sample(self.processes.keys().copied(), length);
        let mut window = CpuWindow {
            length: length.as_millis() as u64,
            ..CpuWindow::default()
        };
        let before = std::mem::take(&mut self.throttling);
        for (pid, placed) in &mut self.processes {
            // The first sample only sets the counters' starting points.
            if std::mem::replace(&mut placed.was_sampled, true) {
                let process = placed.logged.process;
                let load = families.remove(pid).map(|load| Load { process, ..load });
                window.loads.extend(load);
            }
            if let Some((_, cgroup)) = placed.cgroups.cpu_quota.limited()
                && !self.throttling.contains_key(cgroup)
                && let Some(totals) = placed.cgroups.throttling()
            {
                let earlier = before.get(cgroup);
                let growth = earlier.and_then(|earlier| cgroup::growth(earlier, &totals));
                window.throttling.extend(growth);
                self.throttling.insert(cgroup.into(), totals);
            }
        }
        window
    }
}

impl Placed {
    /// Reads the limits anew, and logs them with `known` if that is news. Returns the line's size.
    fn review(&mut self, pid: u32, known: Confinement, cx: &mut Context) -> usize {
        let age = cx.now.since(self.since);
        self.review_at = cx.now + age.clamp(SHORTEST_REVIEW, LONGEST_REVIEW);
        // A process that is ending has left its cgroups.
        if let Some(cgroups) = processes::alive(pid).and_then(|_| Cgroups::of(pid)) {
            self.cgroups = cgroups;
        }
        let current = Confinement {
            cpu_quota: self.cgroups.cpu_quota.clone(),
            memory_limit: self.cgroups.memory_limit.clone(),
            ..known
        };
        if current == self.logged {
            return 0;
        }
        self.logged = current.clone();
        cx.log(NodeEvent::Confinement(Box::new(current)))
    }
}

fn parent(pid: u32) -> Option<Parent> {
    let parent = processes::parent(pid)?;
    Some(Parent {
        name: host::read(format!("/proc/{parent}/comm"))?,
        cpus: threads::mask(parent)?,
    })
}
