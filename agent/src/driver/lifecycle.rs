//! Takes in processes as they register, and records their exits.

use std::ffi::OsString;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use fabwrap_node::limits;
use fabwrap_record::handshake::{Message, Tag, words};
use fabwrap_record::log::*;

use super::Driver;
use crate::collector::{Event, Stage};
use crate::inbox::Delivery;
use crate::memory::Memory;
use crate::process::Watched;
use crate::{registration, traceback};

/// A rank's script may run any number of commands that each look like a new rank.
const MOST_CANDIDATES_PER_RANK: u32 = 16;
/// The launcher kills all ranks when the first fails. That one is held for this long, so that others
/// that are about to fail in the same way are recorded too.
const FAILING_TOGETHER: Duration = Duration::from_millis(200);

impl Driver {
    pub fn take_delivery(&mut self, delivery: Delivery) {
        let (caller, message) = (delivery.caller, Message(&delivery.message));
        let goodbye = message.first(Tag::Goodbye);
        if let Some(process) = message
            .first(Tag::Crashing)
            .and(self.processes.get_mut(&caller.pid))
        {
            self.collectors
                .follow(Stage::Crashing, process, &mut self.cx);
        }
        if goodbye.or(message.first(Tag::Closing)).is_some()
            && let Some(process) = self.processes.get(&caller.pid)
        {
            let (id, is_leaving) = (process.id, goodbye.is_none() && process.calls.uses_gloo());
            let errors = message.first(Tag::Errors).map(String::from_utf8_lossy);
            if let Some(raised) = errors.and_then(|it| traceback::last_in(&it)) {
                self.log(NodeEvent::Raised(Box::new(Raised {
                    process: id,
                    ..raised
                })));
            }
            if is_leaving {
                self.log(NodeEvent::Leaving(id));
            }
            self.announce(Event::Closing(id));
        }
        if let Some(status) = goodbye {
            let status = words(status).next().map(|code| Status::Code(code as u8));
            self.end_process(caller.pid, status);
            return self.exiting.push(caller);
        }
        if let Some(record) = registration::parse(message, caller.pid) {
            if message.first(Tag::LibraryIsUp).is_some() {
                self.update(record);
                return caller.answer();
            }
            if !record.communicates && registration::is_slurm_script(caller.pid) {
                return caller.answer();
            }
            let memory = delivery.attachment.and_then(Memory::map);
            self.register(record, &registration::command(message), memory);
        }
        self.cx.journal.answer_when_written(caller);
    }

    pub fn register(&mut self, mut record: Process, command: &[OsString], memory: Option<Memory>) {
        let pid = record.pid;
        if self.processes.get(&pid).is_some_and(Watched::has_ended) {
            self.end_process(pid, None);
        }
        if !record.communicates && !self.processes.contains_key(&pid) {
            let seen = self.candidates_by_rank.entry(record.numbering.clone());
            if *seen.and_modify(|it| *it += 1).or_insert(1) > MOST_CANDIDATES_PER_RANK {
                return;
            }
        }
        // Counters that it already has are from the program that it ran before.
        self.take_last_counts(pid);
        let process = self.processes.entry(pid).or_insert_with(|| {
            self.processes_seen += 1;
            Watched::new(ProcessId(self.processes_seen), pid, self.cx.now)
        });
        (record.id, record.counted) = (process.id, memory.is_some());
        record.daemon = limits::daemon_above(pid);
        record.may_exceed_memlock = limits::may_exceed_memlock(pid);
        let pending = &mut process.pending_command;
        *pending = self
            .commands
            .fill(&mut record, command, &process.record, pending.take());
        (process.record, process.memory) = (record, memory);
        process.initial_variables = registration::initial_variables(&process.record);
        process.log_record(&mut self.cx);
        self.collectors
            .follow(Stage::Registered, process, &mut self.cx);
    }

    /// A process's MPI, NCCL or Gloo library is up, and may have changed its settings and limits.
    fn update(&mut self, again: Process) {
        if let Some(process) = self.processes.get_mut(&again.pid) {
            let record = &mut process.record;
            (record.settings, record.limits) = (again.settings, again.limits);
            record.truncated |= again.truncated;
            self.collectors
                .follow(Stage::LibraryUp, process, &mut self.cx);
            process.log_record(&mut self.cx);
        }
    }

    fn take_last_counts(&mut self, pid: u32) {
        if let Some(process) = self.processes.get_mut(&pid)
            && process.memory.is_some()
        {
            self.collectors
                .follow(Stage::LastRead, process, &mut self.cx);
            self.log_counts();
        }
    }

    /// `goodbye` is its status, if it has told that itself.
    pub fn end_process(&mut self, pid: u32, goodbye: Option<Status>) {
        self.take_last_counts(pid);
        let (Some(mut process), cx) = (self.processes.remove(&pid), &mut self.cx) else {
            return;
        };
        if let Some(pending) = process.pending_command.take()
            && let Some(command) = self.commands.wait_for(pending)
        {
            process.complete_command(command, cx);
        }
        let is_watched = |pid| self.processes.contains_key(&pid);
        let pidfd = process.pidfd.as_ref();
        let head = process.memory.as_ref().map(|it| it.segment().head);
        let lacked = head.and_then(|it| lack(it.status.last_errno.load(Relaxed)));
        // Its goodbye may not have got through, and the launcher's signal says nothing.
        let aborted = head
            .and_then(|it| it.calls.abort())
            .map(|(_, code)| Status::Code(code as u8));
        let status = goodbye
            .or(aborted)
            .or_else(|| self.exits.status_of(pid, pidfd, is_watched));
        let mpi_running = process.calls.is_mpi_running();
        process.has_failed = mpi_running || status != Some(Status::Code(0));
        if mpi_running && goodbye.is_some() && self.held_until.is_none() {
            self.held_until = Some(cx.now + FAILING_TOGETHER);
        }
        self.collectors.follow(Stage::Exiting, &mut process, cx);
        let maybe_killed = status.is_none_or(|it| it == Status::Signal(libc::SIGKILL as u8));
        let out_of_memory = maybe_killed.then(|| process.oom_kills.any()).flatten();
        cx.log(NodeEvent::Exit(Exit {
            process: process.id,
            status,
            out_of_memory: out_of_memory == Some(true),
            memory_ruled_out: out_of_memory == Some(false),
            lacked: lacked.filter(|_| process.has_failed),
            mpi_running,
            lost_peer: process.calls.lost_peer(),
        }));
        // Nothing holds a killed rank back, and Slurm kills the agent some 20 ms after it.
        if goodbye.is_none() {
            cx.journal.flush_urgently();
        }
        self.collectors.follow(Stage::Exited, &mut process, cx);
    }
}

fn lack(errno: i32) -> Option<Lack> {
    Some(match errno {
        libc::EMFILE => Lack::Descriptors,
        libc::ENOMEM => Lack::Memory,
        libc::ENOSPC => Lack::Space,
        libc::EDQUOT => Lack::Quota,
        libc::EFBIG => Lack::FileSize,
        _ => return None,
    })
}
