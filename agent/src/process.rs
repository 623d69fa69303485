//! One registered process: what the loop and more than one collector know of it.

use std::collections::{BTreeMap, BTreeSet};
use std::num::Saturating;
use std::os::fd::OwnedFd;
use std::time::Duration;

use fabwrap_node::cgroup::OomKills;
use fabwrap_node::{gpu, processes};
use fabwrap_record::call_watch::CallWatch;
use fabwrap_record::log::*;

use crate::commands::Pending;
use crate::context::Context;
use crate::memory::Memory;
use crate::registration;

/// By pid.
pub type Processes = BTreeMap<u32, Watched>;

#[derive(Default)]
pub struct Watched {
    pub id: ProcessId,
    pub pid: u32,
    pub pidfd: Option<OwnedFd>,
    /// Tells it from a later process with the same pid.
    start_ticks: Option<u64>,
    pub oom_kills: OomKills,
    /// Known once it is exiting.
    pub has_failed: bool,
    pub record: Process,
    /// Its command with the paths in it, which are masked until then.
    pub pending_command: Option<Pending>,
    /// As its program was started with them, if that is known.
    pub initial_variables: Option<BTreeMap<String, String>>,
    /// The shim's counters. A process that does not communicate has none.
    pub memory: Option<Memory>,
    pub calls: CallWatch,
    /// Where its GPU stands, once it has been quiet for a while.
    pub kernels: Vec<KernelState>,
    /// Set when it is seen to have a GPU's library, and taken by the collector of GPUs.
    pub gpu_source: Option<gpu::Source>,
    pub signs: Signs,
    pub last_progress: Time,
    /// What it does instead of making progress, and since when, once it has been sampled.
    pub doing: Option<(Doing, Time)>,
    /// What the log says that it does, while the log has it as quiet.
    pub logged_doing: Option<(Doing, Time, Polls)>,
}

/// What collectors have seen it do since the last sample. Together they decide what is progress.
#[derive(Default)]
pub struct Signs {
    pub bytes: Saturating<u64>,
    /// Requests and completions on connected queue pairs, and datagrams that arrived.
    pub events: Saturating<u64>,
    /// A call has returned, or a queue pair was created, changed or destroyed.
    pub advanced: bool,
    pub in_call: bool,
    /// A CUDA call has returned. That is work, but no progress for other ranks.
    pub used_gpu: bool,
    /// A completion queue was polled without result.
    pub polled: bool,
}

impl Watched {
    pub fn new(id: ProcessId, pid: u32, now: Time) -> Self {
        Self {
            id,
            pid,
            pidfd: processes::open_pidfd(pid),
            start_ticks: processes::stat(pid).map(|stat| stat.starttime),
            last_progress: now,
            ..Self::default()
        }
    }

    /// For kernels without pidfds.
    pub fn has_ended(&self) -> bool {
        processes::alive(self.pid).is_none_or(|stat| Some(stat.starttime) != self.start_ticks)
    }

    pub fn note_progress(&mut self, cx: &mut Context) {
        (self.last_progress, self.doing) = (cx.now, None);
        if self.logged_doing.take().is_some() {
            cx.log(NodeEvent::Moving(self.id));
        }
    }

    pub fn quiet_for(&self, now: Time) -> Duration {
        now.since(self.last_progress)
    }

    /// Whether it has made no progress for `--stall`.
    pub fn is_quiet(&self, cx: &Context) -> bool {
        self.quiet_for(cx.now) >= cx.thresholds.stall
    }

    pub fn is_doing(&self, doing: Doing) -> bool {
        self.doing.is_some_and(|(it, _)| it == doing)
    }

    pub fn log_record(&mut self, cx: &mut Context) {
        let record = &mut self.record;
        if let Some(before) = &self.initial_variables
            && !record.truncated
        {
            let after = &record.settings;
            let names: BTreeSet<_> = before.keys().chain(after.keys()).collect();
            let changed = names.into_iter().filter(|&name| {
                !registration::PLACES.contains(&name.as_str())
                    && before.get(name) != after.get(name)
            });
            record.changed = changed
                .map(|name| (name.clone(), before.get(name).cloned()))
                .collect();
        }
        cx.log(NodeEvent::Process(Box::new(record.clone())));
    }

    pub fn complete_command(&mut self, command: Vec<String>, cx: &mut Context) {
        self.pending_command = None;
        if command != self.record.command {
            self.record.command = command;
            self.log_record(cx);
        }
    }
}
