//! Logs the health of the host's GPUs, and which rank uses which. It starts to read them when a
//! process has loaded a GPU's library, and no rank ever waits for it.

mod tracked;

use std::collections::BTreeMap;
use std::sync::mpsc::Receiver;

use fabwrap_node::gpu::{self, Message, PERIOD, Sample, Users};
use fabwrap_node::{host, processes};
use fabwrap_record::log::{GpuEvent, GpuId, NodeEvent, ProcessId, Time, allowance};

use crate::budget::Budget;
use crate::collector::{Collector, Event, Stage};
use crate::context::Context;
use crate::process::{Processes, Watched};
use tracked::{Change, Tracked};

pub struct Gpus {
    /// Without it, no GPU is read.
    nvml_program: Option<&'static [u8]>,
    messages: Option<Receiver<Message>>,
    /// When the driver last answered. `None` while no answer is expected.
    heard_at: Option<Time>,
    is_silent: bool,
    gpus: BTreeMap<GpuId, Tracked>,
    /// Each process's GPUs, as logged.
    uses: BTreeMap<ProcessId, Vec<GpuId>>,
    budget: Budget,
}

impl Collector for Gpus {
    fn sample(&mut self, processes: &mut Processes, cx: &mut Context) {
        for process in processes.values_mut() {
            let Some((mut source, program)) = process.gpu_source.take().zip(self.nvml_program)
            else {
                continue;
            };
            self.uses.entry(process.id).or_insert_with(|| {
                log(cx, GpuEvent::Uses(process.id, Vec::new()));
                Vec::new()
            });
            self.messages.get_or_insert_with(|| {
                let own = process.record.settings.get("LD_LIBRARY_PATH");
                let own = own.into_iter().flat_map(std::env::split_paths);
                source
                    .library_folders
                    .extend(own.filter(|it| it.is_absolute()));
                self.heard_at = Some(cx.now);
                source.watch(host::sysfs(), program)
            });
        }
        self.receive(Some(processes), cx);
        if let Some(since) = self.heard_at.map(|it| it.max(cx.awake_since) + PERIOD)
            && cx.now >= since + PERIOD
            && !self.is_silent
            && self.budget.allows(cx.now)
        {
            self.is_silent = true;
            self.budget.spend(log(cx, GpuEvent::Silent(since)));
        }
    }

    fn follow(&mut self, stage: Stage, process: &mut Watched, cx: &mut Context) {
        match stage {
            // The agent may have milliseconds left, and the Xid may be why.
            Stage::Exiting => self.receive(None, cx),
            Stage::Exited => _ = self.uses.remove(&process.id),
            _ => {}
        }
    }

    fn handle(&mut self, event: &mut Event, processes: &mut Processes, cx: &mut Context) {
        if let Event::Flush = event {
            self.receive(Some(processes), cx);
        }
    }
}

fn log(cx: &mut Context, event: GpuEvent) -> usize {
    cx.log(NodeEvent::Gpu(event))
}

impl Gpus {
    pub fn new(nvml_program: Option<&'static [u8]>) -> Self {
        Self {
            nvml_program,
            messages: None,
            heard_at: None,
            is_silent: false,
            gpus: BTreeMap::new(),
            uses: BTreeMap::new(),
            budget: Budget::of(allowance::GPUS),
        }
    }

    fn receive(&mut self, processes: Option<&Processes>, cx: &mut Context) {
        while let Some(message) = self.messages.as_ref().and_then(|it| it.try_recv().ok()) {
            self.heard_at = Some(cx.now);
            if std::mem::take(&mut self.is_silent) {
                log(cx, GpuEvent::Answers);
            }
            match message {
                Message::Samples(samples) => {
                    self.log_changes(&samples, cx);
                    processes.inspect(|it| self.find_users(&samples, it, cx));
                }
                Message::Xid(id, xid) => {
                    let change = self.gpus.entry(id).or_default().add_xid(xid);
                    if change >= self.least_affordable(cx.now) {
                        self.budget.spend(log(cx, GpuEvent::Xid(id, xid)));
                    }
                }
                Message::Failed(why) => {
                    self.heard_at = None;
                    cx.log(gpu::unobserved(&why));
                }
            }
        }
    }

    /// The least important change that the budget allows. Half of it is kept for what may be a fault.
    fn least_affordable(&mut self, now: Time) -> Change {
        match self.budget.allows(now) {
            true if self.budget.share_left() > 0.5 => Change::Routine,
            true => Change::Notable,
            false => Change::Once,
        }
    }

    fn log_changes(&mut self, samples: &[Sample], cx: &mut Context) {
        let least = self.least_affordable(cx.now);
        let mut clocks = Vec::new();
        for sample in samples {
            let gpu = self.gpus.entry(sample.id).or_default();
            let health = sample.health.as_ref();
            if let Some(event) = health.and_then(|it| gpu.add_health(it, cx.now, least)) {
                self.budget.spend(log(cx, event));
            }
            let clock = sample.clock.and_then(|it| gpu.add_clock(it, least));
            clocks.extend(clock.map(|it| (sample.id, it)));
        }
        if !clocks.is_empty() {
            self.budget.spend(log(cx, GpuEvent::Clocks(clocks)));
        }
    }

    fn find_users(&mut self, samples: &[Sample], watched: &Processes, cx: &mut Context) {
        let mut held = BTreeMap::<ProcessId, BTreeMap<GpuId, u64>>::new();
        for sample in samples {
            let mut has_unknown = sample.users == Some(Users::Unknown);
            if let Some(Users::Listed(users)) = &sample.users {
                for &(pid, bytes) in users {
                    let mut lineage = [pid].into_iter().chain(processes::ancestors(pid));
                    match lineage.find_map(|it| watched.get(&it)) {
                        Some(owner) => {
                            *held
                                .entry(owner.id)
                                .or_default()
                                .entry(sample.id)
                                .or_default() += bytes
                        }
                        None => has_unknown |= processes::stat(pid).is_none(),
                    }
                }
            }
            if has_unknown && self.gpus.entry(sample.id).or_default().note_unknown_users() {
                log(cx, GpuEvent::UnknownUsers(sample.id));
            }
        }
        let is_unlisted = |id: &GpuId| samples.iter().any(|it| it.id == *id && it.users.is_none());
        for (process, held) in held {
            let own = in_real_use(&held);
            let change = match self.uses.get(&process) {
                // A GPU that has failed lists no processes, but still belongs to its rank.
                Some(logged) if *logged == own || logged.iter().any(is_unlisted) => continue,
                Some(logged) if !logged.is_empty() => Change::Routine,
                _ => Change::Once,
            };
            if change >= self.least_affordable(cx.now) {
                self.uses.insert(process, own.clone());
                self.budget.spend(log(cx, GpuEvent::Uses(process, own)));
            }
        }
    }
}

/// Many programs leave an empty context on the first GPU before they choose their own.
fn in_real_use(bytes: &BTreeMap<GpuId, u64>) -> Vec<GpuId> {
    let most = bytes.values().max().unwrap_or(&0);
    let used = bytes.iter().filter(|&(_, &it)| it >= most / 4);
    used.map(|(&id, _)| id).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stray_context_does_not_make_a_gpu_a_ranks() {
        let held = [(0, 500 << 20), (3, 60 << 30), (4, 40 << 30)].map(|(id, it)| (GpuId(id), it));
        assert_eq!(in_real_use(&held.into()), [GpuId(3), GpuId(4)]);
    }
}
