//! Decides whether a process makes progress, and logs what it does instead.

mod history;
mod local_sockets;
mod sleepers;

use std::collections::{BTreeMap, BTreeSet};

use fabwrap_node::host;
use fabwrap_record::log::*;

use crate::collector::{Collector, Event, Stage};
use crate::context::Context;
use crate::process::{Processes, Watched};
use history::History;

#[derive(Default)]
pub struct Activity {
    /// By pid.
    histories: BTreeMap<u32, History>,
}

impl Collector for Activity {
    fn sample(&mut self, processes: &mut Processes, cx: &mut Context) {
        let watched = BTreeSet::from_iter(processes.keys().copied());
        for process in processes.values_mut() {
            self.check_progress(process, cx);
            if !cx.is_dumping {
                self.history(process)
                    .sample(process, &watched, cx.thresholds, cx.now);
            }
            let is_urgent = process.is_doing(Doing::Stopped)
                || process.quiet_for(cx.now) >= cx.thresholds.idle / 2;
            if is_urgent || cx.quiet_budget.allows(cx.now) {
                let size = self.log_if_quiet(process, cx);
                cx.quiet_budget.spend(size);
            }
        }
    }

    fn follow(&mut self, stage: Stage, process: &mut Watched, cx: &mut Context) {
        match stage {
            Stage::Registered => process.note_progress(cx),
            Stage::LibraryUp | Stage::LastRead => self.check_progress(process, cx),
            Stage::Exiting => _ = self.log_if_quiet(process, cx),
            Stage::Crashing => {}
            Stage::Exited => _ = self.histories.remove(&process.pid),
        }
    }

    fn handle(&mut self, event: &mut Event, processes: &mut Processes, cx: &mut Context) {
        if let Event::Dump(dump) = event {
            for process in processes.values_mut() {
                self.log_if_quiet(process, cx);
                if let Some(part) = dump
                    .processes
                    .iter_mut()
                    .find(|it| it.process == process.id)
                {
                    part.asleep = self.history(process).sleepers.read(process.pid, cx.now);
                }
            }
        }
    }
}

impl Activity {
    /// The history is reset whenever any collector has noted progress.
    fn history(&mut self, process: &Watched) -> &mut History {
        let history = self.histories.entry(process.pid).or_default();
        if history.since != process.last_progress {
            *history = History::default();
            history.since = process.last_progress;
        }
        history
    }

    fn check_progress(&mut self, process: &mut Watched, cx: &mut Context) {
        let signs = std::mem::take(&mut process.signs);
        // A library sends keep-alives while a call hangs, so inside a call it takes more than a trickle.
        let (events, bytes) = if signs.in_call { (32, 4096) } else { (1, 1) };
        if signs.advanced || signs.events.0 >= events || signs.bytes.0 >= bytes {
            process.note_progress(cx);
            return;
        }
        let history = self.history(process);
        if signs.in_call {
            history.note_call(cx.now);
        }
        if signs.polled {
            history.note_poll(cx.now);
        }
        if signs.used_gpu {
            history.note_gpu_use(cx.now);
        }
    }

    /// If it has been quiet for `--stall` and the log says otherwise. Returns the line's size.
    fn log_if_quiet(&mut self, process: &mut Watched, cx: &mut Context) -> usize {
        let Some((doing, doing_since)) = process.doing else {
            return 0;
        };
        let first_poll = self.history(process).first_poll;
        let polls = first_poll.map_or(Polls::No, Polls::Since);
        let state = (doing, doing_since, polls);
        if !process.is_quiet(cx) || process.logged_doing.replace(state) == Some(state) {
            return 0;
        }
        let kernel_wait = host::read(format!("/proc/{}/wchan", process.pid));
        cx.log(NodeEvent::Quiet(Box::new(Quiet {
            process: process.id,
            since: process.last_progress,
            doing,
            doing_since,
            kernel_wait: kernel_wait.filter(|name| !name.is_empty() && name != "0"),
            calls: process.calls.calls(),
            polls,
            kernels: process.kernels.clone(),
        })))
    }
}
