//! Follows the ranks' MPI, NCCL and Gloo calls.

use std::collections::BTreeMap;

use fabwrap_node::processes;
use fabwrap_record::call_watch::CallWatch;
use fabwrap_record::log::{Call, NodeEvent, Time};

use crate::collector::{Collector, Event, Stage};
use crate::context::Context;
use crate::process::{Processes, Watched};

/// Collectives logged for a rank that ends. Its own wrong call may complete, and leave only its peers hanging.
const LAST_FEW: usize = 32;

#[derive(Default)]
pub struct Calls {
    /// By pid.
    followed: BTreeMap<u32, Followed>,
}

#[derive(Default)]
struct Followed {
    /// Its `last_progress` when its recent collectives were last logged: NCCL's here, MPI's below.
    described: Option<Time>,
    mpi_described: Option<Time>,
    /// The most that it has had mapped while its library starts.
    start_size: u64,
}

impl Collector for Calls {
    fn sample(&mut self, processes: &mut Processes, cx: &mut Context) {
        for process in processes.values_mut() {
            self.read(process, cx);
            if note_place(process) {
                process.log_record(cx);
            }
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
                note_place(process);
                let all = process.calls.calls().unwrap_or_default().communicators;
                let world = all.iter().find(|it| it.id == "MPI_COMM_WORLD");
                process.record.mpi_world = world.map(|it| it.size);
            }
            Stage::LastRead => {
                self.read(process, cx);
                if !self.log_recent(process, cx) {
                    log_enqueued(process, LAST_FEW, cx);
                }
            }
            Stage::Exited => _ = self.followed.remove(&process.pid),
            Stage::Exiting if process.has_failed => {
                self.log_mpi(process, cx);
                let memory = process.memory.as_ref();
                let last = memory.and_then(|it| process.calls.last_calls(process.id, it.segment()));
                last.map(|it| cx.log(NodeEvent::LastCalls(Box::new(it))));
            }
            Stage::Crashing | Stage::Exiting => {}
        }
    }

    fn handle(&mut self, event: &mut Event, processes: &mut Processes, cx: &mut Context) {
        for process in processes.values_mut() {
            match event {
                // This is the last look at the communicator that it is about to free.
                Event::Closing(id) if *id == process.id => self.read(process, cx),
                Event::Dump(_) if self.log_recent(process, cx) => _ = self.log_mpi(process, cx),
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
        let before = process.calls.call_totals(process.id).unwrap_or_default();
        let seen = process.calls.sample(memory.segment(), cx.now);
        process.signs.advanced |= seen.progressed || self.is_start_moving(process);
        process.signs.in_call |= seen.waiting;
        process.signs.used_gpu |= seen.used_gpu;
        // Programs also abort to clear up, once their last wait is over.
        let still_waits = cx.now >= process.calls.gpu_used_at() + cx.thresholds.stall / 2;
        if seen.aborted && still_waits && self.log_recent(process, cx) {
            cx.log(NodeEvent::GaveUp(process.id));
        }

        if let Some(call_totals) = process.calls.call_totals(process.id).filter(|it| {
            it.collectives != before.collectives
                || cx.unlogged.call_totals.contains_key(&process.id)
        }) {
            cx.unlogged.call_totals.insert(process.id, call_totals);
        }
    }

    fn of(&mut self, process: &Watched) -> &mut Followed {
        self.followed.entry(process.pid).or_default()
    }

    /// While a library starts, its only visible progress is that it maps more libraries and buffers.
    fn is_start_moving(&mut self, process: &Watched) -> bool {
        let is_starting = process.calls.current().any(Call::is_start);
        let Some(stat) = is_starting.then(|| processes::stat(process.pid)).flatten() else {
            return false;
        };
        let most = &mut self.of(process).start_size;
        std::mem::replace(most, stat.vsize.max(*most)) < stat.vsize
    }

    /// Unless it has made no progress since the last such line.
    fn log_mpi(&mut self, process: &Watched, cx: &mut Context) -> Option<usize> {
        let before = self
            .of(process)
            .mpi_described
            .replace(process.last_progress);
        (before != Some(process.last_progress)).then_some(())?;
        let history =
            (process.calls).mpi_history(process.id, process.memory.as_ref()?.segment())?;
        Some(cx.log(NodeEvent::Mpi(Box::new(history))))
    }

    /// Logs its recent NCCL collectives, once for each quiet period. Returns whether the process is quiet.
    fn log_recent(&mut self, process: &Watched, cx: &mut Context) -> bool {
        let (is_quiet, since) = (process.is_quiet(cx), process.last_progress);
        if is_quiet && self.of(process).described.replace(since) != Some(since) {
            log_enqueued(process, usize::MAX, cx);
        }
        is_quiet
    }
}

/// Records its rank and size in its largest communicator, and returns whether they have changed. They stay when the
/// communicator is freed, unless the process proves to be several ranks.
fn note_place(process: &mut Watched) -> bool {
    let (known, place) = (process.record.place, process.calls.place());
    let is_larger = place.map(|it| it.1) > known.map(|it| it.1);
    let is_news = is_larger || (known.is_some() && process.calls.is_several_ranks());
    if is_news {
        process.record.place = place;
    }
    is_news
}

fn log_enqueued(process: &Watched, most: usize, cx: &mut Context) {
    if let Some(memory) = process
        .memory
        .as_ref()
        .filter(|_| process.calls.uses_nccl())
    {
        let enqueued = (process.calls).enqueued(process.id, memory.segment(), most);
        cx.log(NodeEvent::Enqueued(Box::new(enqueued)));
    }
}
