//! Follows what the shim counts: queue pairs, datagrams, failed verbs calls, and the messages of UCX and libfabric.

mod datagrams;
mod describe;
mod direct;
mod doorbells;
mod messaging;
mod queue_pairs;
mod retransmits;
mod send_timings;
mod sequences;
mod timing_lines;

use std::collections::BTreeMap;
use std::time::Duration;

use fabwrap_node::libraries;
use fabwrap_record::log::*;

use crate::budget::Budget;
use crate::collector::{Collector, Event, Stage};
use crate::context::Context;
use crate::process::{Processes, Watched};
use queue_pairs::{QueuePairs, Tracked};

/// After this long without progress all of a process's queues are asked about.
const ASK_AFTER: Duration = Duration::from_millis(500);

pub struct ShimTraffic {
    /// By pid.
    users: BTreeMap<u32, User>,
    last_id: QpId,
    outstanding_budget: Budget,
    sequences: sequences::Sequences,
    timing_lines: timing_lines::TimingLines,
}

/// A process that shares its counters.
#[derive(Default)]
struct User {
    queue_pairs: QueuePairs,
    flows: datagrams::Flows,
    messaging: messaging::Messaging,
    retransmits: retransmits::RetransmittingPorts,
    /// As last logged, without the libraries.
    logged_use: Option<VerbsUse>,
    logged_at: Time,
    libraries: Vec<String>,
}

impl Collector for ShimTraffic {
    fn sample(&mut self, processes: &mut Processes, cx: &mut Context) {
        for process in processes.values_mut() {
            self.read(process, cx);
            self.log_use(process, cx.now.since(cx.awake_since) / 16, cx);
        }
        let users = self.users.values_mut();
        let queue_pairs = users.flat_map(|it| it.queue_pairs.iter_mut());
        self.sequences.sample(queue_pairs, cx);
        self.log_send_timings(cx);
    }

    fn follow(&mut self, stage: Stage, process: &mut Watched, cx: &mut Context) {
        match stage {
            Stage::Registered => {
                let of_earlier_program = self.users.remove(&process.pid).unwrap_or_default();
                for qp in of_earlier_program.queue_pairs.iter() {
                    cx.log(NodeEvent::Closed(qp.description.id, qp.counts));
                }
                self.log_use(process, Duration::ZERO, cx);
            }
            Stage::LibraryUp => self.read(process, cx),
            Stage::LastRead => {
                self.read(process, cx);
                self.log_use(process, Duration::ZERO, cx);
            }
            Stage::Crashing | Stage::Exiting => {}
            Stage::Exited => drop(self.users.remove(&process.pid)),
        }
    }

    fn handle(&mut self, event: &mut Event, _: &mut Processes, cx: &mut Context) {
        match event {
            Event::Request(Request::Sequences(by_log)) => {
                let wanted = by_log.get(&cx.log_name).map_or(&[][..], Vec::as_slice);
                self.queue_pairs()
                    .filter(|qp| wanted.contains(&qp.description.id))
                    .for_each(|qp| qp.schedule.request());
            }
            Event::Dump(dump) => {
                for it in &mut dump.processes {
                    let all = self.queue_pairs();
                    let own = all.filter(|qp| qp.description.process == it.process);
                    it.queue_pairs = own.map(|qp| qp.dump()).collect();
                }
            }
            _ => {}
        }
    }

    fn sees_stall(&self) -> bool {
        let mut users = self.users.values();
        users.any(|user| user.queue_pairs.iter().any(Tracked::is_stalled))
    }
}

impl ShimTraffic {
    pub fn new(now: Time) -> Self {
        Self {
            users: BTreeMap::new(),
            last_id: QpId(0),
            outstanding_budget: Budget::of(allowance::OUTSTANDING),
            sequences: sequences::Sequences::new(),
            timing_lines: timing_lines::TimingLines::new(now),
        }
    }

    fn queue_pairs(&mut self) -> impl Iterator<Item = &mut Tracked> {
        let users = self.users.values_mut();
        users.flat_map(|it| it.queue_pairs.iter_mut())
    }

    /// Reads the shared memory and logs what cannot wait.
    fn read(&mut self, process: &mut Watched, cx: &mut Context) {
        let Some(memory) = &process.memory else {
            return;
        };
        let (segment, is_quiet) = (memory.segment(), process.quiet_for(cx.now) >= ASK_AFTER);
        let is_urgent = process.quiet_for(cx.now) >= cx.thresholds.idle / 2;
        let user = self.users.entry(process.pid).or_default();
        let (queue_pairs, signs) = (&mut user.queue_pairs, &mut process.signs);
        queue_pairs.sample(segment, process.id, &mut self.last_id, signs, cx);
        user.flows
            .sample(segment.head, &queue_pairs.ids_by_serial, cx);
        queue_pairs.ask(&segment.head.polls, is_quiet, cx.thresholds.stall, cx.now);
        signs.events += direct::sample(process.pid, segment, queue_pairs, is_quiet, cx);
        user.messaging.sample(&mut messaging::Sampling {
            process: process.id,
            pid: process.pid,
            has_queue_pairs: queue_pairs.iter().next().is_some(),
            board: &segment.head.messaging,
            is_quiet,
            is_urgent,
            signs,
            last_id: &mut self.last_id,
            budget: &mut self.outstanding_budget,
            cx,
        });
        (user.retransmits).sample(process, queue_pairs, &user.messaging, cx);
    }

    /// Logs devices, failed calls and libraries if they have changed, at most once in `gap`.
    fn log_use(&mut self, process: &Watched, gap: Duration, cx: &mut Context) {
        let Some(memory) = &process.memory else {
            return;
        };
        let user = self.users.entry(process.pid).or_default();
        let mut current = describe::verbs_use(memory.segment().head, process.id);
        current.overflowed |= process.calls.overflowed();
        if user.logged_use.as_ref() == Some(&current) || cx.now < user.logged_at + gap {
            return;
        }
        (user.logged_use, user.logged_at) = (Some(current.clone()), cx.now);
        // A process that has ended has no mappings left.
        let mapped = libraries::mapped(process.pid, libraries::COMMUNICATION);
        if !mapped.is_empty() {
            user.libraries = mapped;
        }
        current.libraries = user.libraries.clone();
        cx.log(NodeEvent::Verbs(current));
    }

    fn log_send_timings(&mut self, cx: &mut Context) {
        let all = self.users.values_mut().flat_map(|user| {
            let queue_pairs = user.queue_pairs.iter_mut();
            let queue_pairs = queue_pairs.map(|qp| (qp.description.id, &mut qp.timings));
            queue_pairs.chain(user.messaging.timings.iter_mut())
        });
        self.timing_lines.sample(cx.now, all, |line| cx.log(line));
    }
}
