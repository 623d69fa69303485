//! Follows the ranks' MPI and NCCL calls.

use std::collections::BTreeMap;

use fabwrap_record::call_watch::CallWatch;
use fabwrap_record::log::{NodeEvent, Time};

use crate::collector::{Collector, Event, Stage};
use crate::context::Context;
use crate::process::{Processes, Watched};

#[derive(Default)]
pub struct Calls {
    /// By pid: its last progress before the log got its recent collectives.
    described: BTreeMap<u32, Time>,
}

impl Collector for Calls {
    fn sample(&mut self, processes: &mut Processes, cx: &mut Context) {
        for process in processes.values_mut() {
            self.read(process, cx);
            // The line is long, so it comes only just in time for the verdict.
            if process.quiet_for(cx.now) >= cx.thresholds.idle / 4 * 3 {
                self.log_recent(process, cx);
            }
        }
    }

    fn follow(&mut self, stage: Stage, process: &mut Watched, cx: &mut Context) {
        match stage {
            Stage::Registered => process.calls = CallWatch::default(),
            Stage::LibraryUp => {
                self.read(process, cx);
                let all = process.calls.calls().unwrap_or_default().communicators;
                let world = all.iter().find(|it| it.id == "MPI_COMM_WORLD");
                process.record.mpi_world = world.map(|it| it.size);
            }
            Stage::LastRead => {
                self.read(process, cx);
                if !self.log_recent(process, cx) {
                    log_enqueued(process, false, cx);
                }
            }
            Stage::Exited => _ = self.described.remove(&process.pid),
            Stage::Exiting => {}
        }
    }

    fn handle(&mut self, event: &mut Event, processes: &mut Processes, cx: &mut Context) {
        for process in processes.values_mut() {
            match event {
                // This is the last look at the communicator that it is about to free.
                Event::Closing(id) if *id == process.id => self.read(process, cx),
                Event::Dump(_) => _ = self.log_recent(process, cx),
                _ => {}
            }
        }
    }
}

impl Calls {
    fn read(&mut self, process: &mut Watched, cx: &mut Context) {
        let Some(memory) = &process.memory else {
            return;
        };
        let before = process.calls.rounds(process.id).unwrap_or_default();
        let seen = process.calls.look(memory.segment(), cx.now);
        process.signs.advanced |= seen.progressed;
        process.signs.in_call |= seen.waiting;
        process.signs.used_gpu |= seen.used_gpu;
        if seen.aborted && self.log_recent(process, cx) {
            cx.log(NodeEvent::GaveUp(process.id));
        }
        let unlogged = &mut cx.unlogged.rounds;
        if let Some(rounds) = process.calls.rounds(process.id)
            && (rounds.collectives != before.collectives || unlogged.contains_key(&process.id))
        {
            unlogged.insert(process.id, rounds);
        }
    }

    /// Once for each time without progress. Says whether the process is in one.
    fn log_recent(&mut self, process: &Watched, cx: &mut Context) -> bool {
        let (is_quiet, since) = (process.is_quiet(cx), process.last_progress);
        if is_quiet && self.described.insert(process.pid, since) != Some(since) {
            log_enqueued(process, true, cx);
        }
        is_quiet
    }
}

fn log_enqueued(process: &Watched, with_recent: bool, cx: &mut Context) {
    if let Some(memory) = process
        .memory
        .as_ref()
        .filter(|_| process.calls.uses_nccl())
    {
        let enqueued = (process.calls).enqueued(process.id, memory.segment(), with_recent);
        cx.log(NodeEvent::Enqueued(Box::new(enqueued)));
    }
}
