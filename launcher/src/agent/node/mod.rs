//! The agent's state, and what it does on each message, request and tick.

mod budgeted;
mod surveys;

use std::collections::BTreeMap;
use std::os::fd::OwnedFd;
use std::time::Duration;

use fabwrap_record::handshake::{Message, Tag, words};
use fabwrap_record::log::*;
use nix::sys::signal::Signal;

use super::budget::Budget;
use super::devices::Devices;
use super::dump::Dumper;
use super::environment::{Environment, SharedMemoryWatch};
use super::exit_status::Obituaries;
use super::inbox::{Caller, Delivery};
use super::journal::Journal;
use super::memory::Memory;
use super::placement::Placement;
use super::ports::Ports;
use super::process::{Counters, Watched};
use super::sequences::Sequences;
use super::surveyor::Surveyor;
use super::tcp::Sockets;
use super::{TICK, registration};
use crate::backoff::Backoff;
use crate::ticket::Ticket;
use crate::{folder, host, processes};

/// A gap between ticks this long means that the agent itself was stopped.
const PAUSE: Duration = Duration::from_secs(3);
/// A rank's script may run any number of commands that each look like a new rank.
const MOST_CANDIDATES_PER_RANK: u32 = 16;

/// What the watchers of all processes share.
pub struct Surroundings {
    pub journal: Journal,
    pub ports: Ports,
    pub thresholds: Thresholds,
    /// The agent has run without a pause since then.
    pub awake_since: Time,
    queue_pairs_seen: u32,
}

impl Surroundings {
    pub fn next_qp_id(&mut self) -> QpId {
        self.queue_pairs_seen = self.queue_pairs_seen.wrapping_add(1);
        QpId(self.queue_pairs_seen)
    }
}

pub struct Node {
    launch: String,
    /// The log's file name, by which requests address this agent.
    name: String,
    around: Surroundings,
    processes: BTreeMap<u32, Watched>,
    processes_seen: u32,
    candidates_by_rank: BTreeMap<BTreeMap<String, String>, u32>,
    sequences: Sequences,
    sockets: Sockets,
    obituaries: Obituaries,
    placement: Placement,
    dumper: Dumper,
    surveyor: Surveyor,
    shared_memory: SharedMemoryWatch,
    surveyed_at: Time,
    /// Ranks that have said goodbye, and wait for the surveyor.
    leaving: Vec<Caller>,
    /// Present if no wrapper will ask for dumps.
    own_dumps: Option<Backoff>,
    /// Bytes of log for counts, for paces, and for lines about quiet processes.
    counts_budget: Budget,
    paces_budget: Budget,
    quiet_budget: Budget,
    counted_at: Time,
    window_began: Time,
    last_tick: Time,
}

impl Node {
    pub fn new(ticket: Ticket, host: String, now: Time) -> std::io::Result<Self> {
        let Ticket {
            id: launch,
            stacks,
            thresholds,
            folder,
            ..
        } = ticket;
        let pid = std::process::id();
        let name = format!("{}-{now}-{pid}.jsonl", folder::file_name(&host));
        let mut journal = Journal::start(folder, name.clone())?;
        let agent = Agent {
            format: FORMAT,
            launch: launch.clone(),
            host,
            pid,
            thresholds,
            traits: host::traits(),
        };
        journal.write(now, NodeEvent::Agent(agent));
        let placement = Placement::start(&mut journal, now);
        Ok(Self {
            launch,
            name,
            around: Surroundings {
                journal,
                ports: Ports::default(),
                thresholds,
                awake_since: now,
                queue_pairs_seen: 0,
            },
            processes: BTreeMap::new(),
            processes_seen: 0,
            candidates_by_rank: BTreeMap::new(),
            sequences: Sequences::new(),
            sockets: Sockets::new(now),
            obituaries: Obituaries::new(),
            placement,
            dumper: Dumper::start(stacks)?,
            surveyor: Surveyor::start()?,
            shared_memory: SharedMemoryWatch::default(),
            surveyed_at: now,
            leaving: Vec::new(),
            own_dumps: None,
            counts_budget: Budget::new(192 << 10, 80),
            quiet_budget: Budget::new(64 << 10, 30),
            paces_budget: Budget::new(256 << 10, 60),
            counted_at: now,
            window_began: now,
            last_tick: now,
        })
    }

    pub fn is_empty(&self) -> bool {
        self.processes.is_empty()
    }

    pub fn pidfds(&self) -> impl Iterator<Item = (u32, &OwnedFd)> {
        self.processes
            .values()
            .filter_map(|process| Some((process.pid, process.pidfd.as_ref()?)))
    }

    pub fn longest_sleep(&self) -> Duration {
        if self.around.journal.has_callers() || !self.leaving.is_empty() {
            Duration::from_millis(1)
        } else {
            TICK
        }
    }

    pub fn flush(&mut self, now: Time) {
        self.log_surveys(now);
        self.sockets.expire();
        self.around.journal.flush();
    }

    pub fn take_delivery(
        &mut self,
        Delivery {
            caller,
            message,
            attachment,
        }: Delivery,
        now: Time,
    ) {
        let message = Message(&message);
        if let Some(status) = message.first(Tag::Goodbye) {
            self.end_process(
                caller.pid,
                words(status).next().map(|code| Status::Code(code as u8)),
                now,
            );
            return self.leaving.push(caller);
        }
        if message.first(Tag::Closing).is_some() {
            self.read_sockets(caller.pid, now);
        } else if let Some(record) =
            registration::parse(message, caller.pid).filter(|record| record.pid != 0)
        {
            if message.first(Tag::LibraryIsUp).is_some() {
                self.take_second_hello(record, now);
                return caller.answer();
            }
            self.register(record, attachment.and_then(Memory::map), now);
        }
        self.around.journal.answer_when_written(caller);
    }

    fn register(&mut self, mut record: Process, memory: Option<Memory>, now: Time) {
        if self
            .processes
            .get(&record.pid)
            .is_some_and(Watched::has_ended)
        {
            self.end_process(record.pid, None, now);
        }
        if !record.communicates && !self.processes.contains_key(&record.pid) {
            let seen = self
                .candidates_by_rank
                .entry(record.numbering.clone())
                .or_default();
            *seen += 1;
            if *seen > MOST_CANDIDATES_PER_RANK {
                return;
            }
        }
        // Counters that it already has are from the program that it ran before.
        self.take_last_counts(record.pid, now);
        let process = self.processes.entry(record.pid).or_insert_with(|| {
            self.processes_seen += 1;
            Watched::new(ProcessId(self.processes_seen), record.pid, now)
        });
        for qp in process.queue_pairs() {
            self.around
                .journal
                .write(now, NodeEvent::Closed(qp.description.id, qp.counts));
        }
        (record.id, record.counted) = (process.id, memory.is_some());

        let journal = &mut self.around.journal;
        process.environment = Some(Environment::new(record, journal, &mut self.surveyor, now));
        self.shared_memory.look(journal, now);
        self.placement.watch(process.pid, process.id, journal, now);
        process.counters = memory.map(Counters::new);
        if process.counters.is_some() {
            process.devices = Devices::new(now);
            process
                .devices
                .look(process.id, process.pid, &mut self.around.journal, now);
        }
        self.sockets.note_registration(now);
        process.note_progress(&mut self.around, now);
        process.log_verbs_use(Duration::ZERO, &mut self.around, now);
    }

    fn take_last_counts(&mut self, pid: u32, now: Time) {
        if let Some(process) = self
            .processes
            .get_mut(&pid)
            .filter(|process| process.counters.is_some())
        {
            process.read_counters(&mut self.around, now);
            process.log_verbs_use(Duration::ZERO, &mut self.around, now);
            self.log_counts(now);
            self.around.ports.log_now(&mut self.around.journal, now);
        }
    }

    /// Returns the process's id, if it is watched.
    fn read_sockets(&mut self, pid: u32, now: Time) -> Option<ProcessId> {
        let id = self.processes.get(&pid)?.id;
        self.sockets
            .read_now(Some(id), &mut self.processes, &mut self.around, now);
        Some(id)
    }

    /// `status` is known if the process has said goodbye.
    pub fn end_process(&mut self, pid: u32, status: Option<Status>, now: Time) {
        self.take_last_counts(pid, now);
        if let Some(id) = self.read_sockets(pid, now) {
            self.sockets.forget(id);
        }
        let Some(mut process) = self.processes.remove(&pid) else {
            return;
        };
        self.placement.forget(pid);
        process.log_usage(&mut self.around, now);
        self.shared_memory.look(&mut self.around.journal, now);
        let is_watched = |pid| self.processes.contains_key(&pid);
        let status = status.or_else(|| {
            self.obituaries
                .status_of(pid, process.pidfd.as_ref(), is_watched)
        });
        if process.news(self.around.thresholds.stall, now).is_some() {
            process.log_quiet(&mut self.around, now);
        }
        let maybe_killed =
            status.is_none_or(|status| status == Status::Signal(libc::SIGKILL as u8));
        let exit = Exit {
            process: process.id,
            status,
            out_of_memory: maybe_killed
                && process.oom_kills.as_ref().is_some_and(|kills| kills.any()),
            mpi_running: process.calls().is_some_and(|calls| calls.mpi_running),
        };
        self.around.journal.write(now, NodeEvent::Exit(exit));
    }

    pub fn obey(&mut self, request: Request, now: Time) {
        match request {
            Request::Sequences(wanted) => {
                let wanted = wanted
                    .get(&self.name)
                    .map(Vec::as_slice)
                    .unwrap_or_default();
                let counters = self
                    .processes
                    .values_mut()
                    .filter_map(|process| process.counters.as_mut());
                let all = counters.flat_map(|counters| counters.queue_pairs.iter_mut());
                all.filter(|qp| wanted.contains(&qp.description.id))
                    .for_each(|qp| qp.schedule.request());
            }
            Request::Dump { id, reason, only } => match only {
                Some(mut only) => {
                    if let Some(wanted) = only.remove(&self.name) {
                        self.dump(id, reason, Some(&wanted), now);
                    }
                }
                None => self.dump(id, reason, None, now),
            },
            Request::Kill => {
                let members = processes::of_launch(&self.launch, self.processes.keys().copied());
                processes::signal_all(members, Signal::SIGKILL);
            }
        }
    }

    /// From now on the agent decides by itself when to dump.
    pub fn dump_unasked(&mut self) {
        self.own_dumps = Some(Backoff::new(self.around.thresholds.stall));
    }

    fn dump_if_hung(&mut self, now: Time) -> Option<()> {
        let backoff = self
            .own_dumps
            .as_mut()
            .filter(|backoff| backoff.is_due(now))?;
        let ranks = || {
            self.processes
                .values()
                .filter(|process| process.counters.is_some())
        };
        let any = |doing| {
            ranks().any(|process| process.activity.doing.is_some_and(|(it, _)| it == doing))
        };
        let is_idle = ranks().all(|process| process.quiet_for(now) >= self.around.thresholds.idle)
            && any(Doing::Waiting)
            && !any(Doing::Io);
        let is_stalled = ranks()
            .flat_map(Watched::queue_pairs)
            .any(|qp| qp.is_stalled())
            || self.sockets.any_stalled();
        let reason = is_stalled
            .then_some(DumpReason::Stall)
            .or(is_idle.then_some(DumpReason::Idle))?;
        backoff.note_dump(now);
        self.dump(format!("{}-{now}", self.name), reason, None, now);
        Some(())
    }

    fn dump(&mut self, id: String, reason: DumpReason, only: Option<&[ProcessId]>, now: Time) {
        self.sockets
            .read_now(None, &mut self.processes, &mut self.around, now);
        self.log_counts(now);
        self.around.ports.log_now(&mut self.around.journal, now);
        for process in self.processes.values_mut() {
            if process.news(self.around.thresholds.stall, now).is_some() {
                process.log_quiet(&mut self.around, now);
            }
        }
        let wanted = self
            .processes
            .values()
            .filter(|process| only.is_none_or(|only| only.contains(&process.id)));
        self.dumper
            .begin(id, reason, wanted.collect(), self.around.ports.dump(), now);
    }

    pub fn tick(&mut self, now: Time) {
        let last_tick = std::mem::replace(&mut self.last_tick, now);
        if now.since(last_tick) >= PAUSE {
            self.around.journal.write(now, NodeEvent::Paused(last_tick));
            self.around.awake_since = now;
            self.processes
                .values_mut()
                .for_each(|process| process.note_progress(&mut self.around, now));
        }
        self.obituaries
            .listen(|pid| self.processes.contains_key(&pid));
        let without_pidfd = self
            .processes
            .values()
            .filter(|process| process.pidfd.is_none());
        for pid in without_pidfd
            .filter(|process| process.has_ended())
            .map(|process| process.pid)
            .collect::<Vec<_>>()
        {
            self.end_process(pid, None, now);
        }

        self.placement.look(&mut self.around.journal, now);
        self.around.ports.look(&mut self.around.journal, now);
        self.sockets
            .tick(&mut self.processes, &mut self.around, now);
        for process in self.processes.values_mut() {
            process.read_counters(&mut self.around, now);
            process.log_verbs_use(
                now.since(self.around.awake_since) / 16,
                &mut self.around,
                now,
            );
            if process.devices.is_due(now) {
                process
                    .devices
                    .look(process.id, process.pid, &mut self.around.journal, now);
            }
            // A dump stops threads for a moment, which is not what they were doing.
            if !self.dumper.is_busy() {
                process
                    .activity
                    .look(process.pid, self.around.thresholds, now);
            }
        }
        let counters = self
            .processes
            .values_mut()
            .filter_map(|process| process.counters.as_mut());
        self.sequences.look(
            counters.flat_map(|counters| counters.queue_pairs.iter_mut()),
            &mut self.around,
            now,
        );
        self.look_at_environments(now);
        self.log_paces(now);
        self.log_quiet_processes(now);
        self.log_counts_or_heartbeat(now);

        self.dump_if_hung(now);
        self.log_finished_dumps(Duration::ZERO, now);
    }

    fn log_finished_dumps(&mut self, patience: Duration, now: Time) {
        while let Some(dump) = self.dumper.finished(patience) {
            self.around
                .journal
                .write(now, NodeEvent::Dump(Box::new(dump)));
        }
    }

    pub fn leave(mut self, now: Time) {
        self.finish_surveys(now);
        self.log_finished_dumps(Duration::from_secs(1), now);
        self.around.journal.write(now, NodeEvent::End);
        self.around.journal.close();
    }
}
