//! Logs the ranks' use of what is limited: memory, descriptors and `/dev/shm`.
//!
//! Only peaks are logged, and only when they have grown markedly, so the lines are few.

use std::collections::BTreeMap;
use std::fs;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use fabwrap_node::{clock, host, limits, processes};
use fabwrap_record::log::{NodeEvent, Time, Usage};

use crate::collector::{Collector, Stage};
use crate::context::Context;
use crate::process::{Processes, Watched};

/// Samples grow rarer with the time since the last registration, up to this.
const LONGEST_PAUSE: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct ResourceUsage {
    /// By pid: the peaks, and those that the log has.
    peaks: BTreeMap<u32, [Usage; 2]>,
    logged_free: Option<u64>,
    sampled_at: Time,
    registered_at: Time,
}

impl Collector for ResourceUsage {
    fn sample(&mut self, processes: &mut Processes, cx: &mut Context) {
        if cx.now >= self.sampled_at + (cx.now.since(self.registered_at) / 8).min(LONGEST_PAUSE) {
            self.sampled_at = cx.now;
            self.log_shared_memory(cx);
            for process in processes.values_mut() {
                process.oom_kills.follow(process.pid);
                self.log_peaks(process, false, cx);
            }
        }
    }

    fn follow(&mut self, stage: Stage, process: &mut Watched, cx: &mut Context) {
        if let Stage::Crashing | Stage::Exiting = stage {
            self.log_peaks(process, true, cx);
            self.log_shared_memory(cx);
        }
        if stage == Stage::Registered {
            self.registered_at = cx.now;
            self.log_shared_memory(cx);
            process.oom_kills.follow(process.pid);
        }
        if let Stage::Registered | Stage::Exited = stage {
            self.peaks.remove(&process.pid);
        }
    }
}

impl ResourceUsage {
    pub fn new(now: Time) -> Self {
        Self {
            sampled_at: now,
            ..Self::default()
        }
    }

    /// Logs at first, and whenever the free space has fallen by a quarter. The agent has the
    /// `/dev/shm` of the rank that started it.
    fn log_shared_memory(&mut self, cx: &mut Context) {
        if let Some(space) = limits::shared_memory("/dev/shm")
            && self.logged_free.is_none_or(|it| space.free < it - it / 4)
        {
            self.logged_free = Some(space.free);
            cx.log(NodeEvent::SharedMemory(space));
        }
    }

    fn log_peaks(&mut self, process: &Watched, is_last: bool, cx: &mut Context) {
        let [peak, logged] = self.peaks.entry(process.pid).or_default();
        peak.process = process.id;
        read_kernel_counts(process.pid, peak);
        if let Some(memory) = &process.memory {
            let it = &memory.segment().head.status.registrations;
            let forked = Some(it.forked.load(Relaxed)).filter(|&time| time != 0);
            peak.forked = peak.forked.or(forked.map(clock::from_monotonic));
            (peak.registered, peak.refused) = (it.bytes.load(Relaxed), it.refused.load(Relaxed));
            peak.dma_buf = it.dma_buf.load(Relaxed) != 0;
            peak.fork_protected = it.fork_protected.load(Relaxed) != 0;
        }
        let amounts = |it: &Usage| {
            let descriptors = it.descriptors.unwrap_or(0);
            [
                it.pinned,
                it.registered,
                it.refused,
                descriptors,
                it.resident,
                it.stack,
            ]
        };
        let has_grown = std::iter::zip(amounts(peak), amounts(logged))
            .any(|(now, before)| now > before.saturating_add(before / 4));
        let states = |it: &Usage| (it.dma_buf, it.forked, it.is_near_descriptor_limit());
        let is_final = process.has_failed || (is_last && process.record.communicates);
        if has_grown || states(peak) != states(logged) || (is_final && peak != logged) {
            *logged = peak.clone();
            cx.log(NodeEvent::Usage(peak.clone()));
        }
    }
}

fn read_kernel_counts(pid: u32, peak: &mut Usage) -> Option<()> {
    let status = processes::status(pid);
    let number = |key| host::number_in(&status, key);
    for (known, key) in [
        (&mut peak.resident, "VmHWM"),
        (&mut peak.mapped, "VmPeak"),
        (&mut peak.stack, "VmStk"),
    ] {
        *known = number(key).unwrap_or(0).saturating_mul(1024).max(*known);
    }
    peak.pinned = peak.pinned.max(number("VmPin")?.saturating_mul(1024));

    // From Linux 6.2 the folder's size is the count. To list it costs more, and the table's
    // size is an upper bound.
    let folder = format!("/proc/{pid}/fd");
    let limit = limits::of(pid).get("nofile")?.soft;
    let listed = || {
        (number("FDSize")? >= limit? / 2).then_some(())?;
        Some(fs::read_dir(&folder).ok()?.count() as u64)
    };
    let open = Some(fs::metadata(&folder).ok()?.len()).filter(|&count| count != 0);
    peak.descriptors = peak.descriptors.max(open.or_else(listed));
    peak.descriptor_limit = limit;
    Some(())
}
