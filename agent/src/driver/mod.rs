//! The agent's state, and what it does on each request and tick. It knows no source by name.

#[cfg(test)]
mod fuzz;
mod lifecycle;
mod snapshots;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::os::fd::OwnedFd;
use std::time::Duration;

use fabwrap_node::{host, processes};
use fabwrap_record::launch_config::LaunchConfig;
use fabwrap_record::log::*;
use fabwrap_store::backoff::Backoff;
use fabwrap_store::folder;
use nix::sys::signal::Signal;

use crate::budget::Budget;
use crate::collector::{Event, PAUSE, TICK};
use crate::collectors::Collectors;
use crate::commands::{Commands, Pending};
use crate::context::Context;
use crate::dump::{self, Dumper};
use crate::exit_status::ExitWatcher;
use crate::inbox::Caller;
use crate::journal::Journal;
use crate::ports::Ports;
use crate::process::Processes;

pub struct Driver {
    config: LaunchConfig,
    cx: Context,
    collectors: Collectors,
    processes: Processes,
    processes_seen: u32,
    candidates_by_rank: BTreeMap<BTreeMap<String, String>, u32>,
    commands: Commands,
    exits: ExitWatcher,
    /// Ranks that have said goodbye, and wait for a collector's pending work.
    exiting: Vec<Caller>,
    /// After the first rank has failed, they also wait until then.
    held_until: Option<Time>,
    /// The ranks have been asked to end, and what is left then is killed.
    kill_at: Option<Time>,
    dumper: Dumper,
    /// Present if no wrapper will ask for dumps.
    own_dumps: Option<Backoff>,
    dumped_at: Time,
    counts_budget: Budget,
    counted_at: Time,
    last_tick: Time,
}

impl Driver {
    pub fn new(
        config: LaunchConfig,
        host: String,
        nvml_program: Option<&'static [u8]>,
        now: Time,
    ) -> std::io::Result<Self> {
        let pid = std::process::id();
        let log_name = folder::log_name(&host, now, pid, folder::NODE_SUFFIX);
        let mut cx = Context {
            now,
            awake_since: now,
            thresholds: config.thresholds,
            nccl_events: config.nccl_events,
            journal: Journal::start(config.folder.clone(), log_name.clone())?,
            log_name,
            is_dumping: false,
            glance_at: None,
            quiet_budget: Budget::of(allowance::QUIET),
            unlogged: Totals::default(),
            ports: Ports::default(),
        };
        cx.log(NodeEvent::Agent(Agent {
            format: FORMAT,
            launch: config.id.clone(),
            host,
            pid,
            thresholds: config.thresholds,
            traits: host::traits(),
        }));
        if let Some(token) = &config.token {
            cx.log(NodeEvent::Token(token.clone()));
        }
        Ok(Self {
            collectors: Collectors::start(&config, nvml_program, &mut cx)?,
            processes: Processes::new(),
            processes_seen: 0,
            candidates_by_rank: BTreeMap::new(),
            commands: Commands::start(config.records_arguments)?,
            exits: ExitWatcher::new(),
            exiting: Vec::new(),
            held_until: None,
            kill_at: None,
            dumper: dump::start(config.stacks)?,
            own_dumps: None,
            dumped_at: now,
            counts_budget: Budget::of(allowance::COUNTS),
            counted_at: now,
            last_tick: now,
            config,
            cx,
        })
    }

    /// Sets the time of what is done next.
    pub fn at(&mut self, now: Time) -> &mut Self {
        self.cx.now = now;
        self
    }

    pub fn is_empty(&self) -> bool {
        self.processes.is_empty()
    }

    pub fn pidfds(&self) -> impl Iterator<Item = (u32, &OwnedFd)> {
        let all = self.processes.values();
        all.filter_map(|process| Some((process.pid, process.pidfd.as_ref()?)))
    }

    /// When it has something to do, at the latest.
    pub fn next_turn(&self) -> Time {
        let is_urgent = self.cx.journal.is_urgent() || !self.exiting.is_empty();
        let due = self.cx.now
            + if is_urgent {
                Duration::from_millis(1)
            } else {
                TICK
            };
        self.cx.glance_at.map_or(due, |it| it.min(due))
    }

    /// Returns whether a glance was due. The loop may then skip its other work, which delays urgent work by a millisecond.
    pub fn glance_if_due(&mut self) -> bool {
        let is_due = self.cx.glance_at.take_if(|at| *at <= self.cx.now).is_some();
        if is_due {
            self.collectors.glance(&self.processes, &mut self.cx);
        }
        is_due
    }

    pub fn log(&mut self, event: NodeEvent) {
        self.cx.log(event);
    }

    fn announce(&mut self, event: Event) {
        self.collectors
            .handle(event, &mut self.processes, &mut self.cx);
    }

    /// Logs what the workers have found, and hands the log to its writer.
    pub fn flush(&mut self) {
        for process in self.processes.values_mut() {
            if let Some(command) = process.pending_command.as_ref().and_then(Pending::answer) {
                process.complete_command(command, &mut self.cx);
            }
        }
        self.collect_work();
        self.cx.journal.flush();
    }

    /// Says whether the collectors are done. If so, exiting ranks go on once the log is written.
    fn collect_work(&mut self) -> bool {
        self.announce(Event::Flush);
        let is_done = !self.collectors.have_pending_work() && self.held_until <= Some(self.cx.now);
        for caller in self.exiting.extract_if(.., |_| is_done) {
            self.cx.journal.answer_when_written(caller);
        }
        is_done
    }

    pub fn handle_request(&mut self, request: Request) {
        let (name, config) = (&self.cx.log_name, &self.config);
        let own_token = config.token.as_ref().unwrap_or(&config.id);
        match request {
            Request::Dump { id, reason, only } => match only.map(|mut it| it.remove(name)) {
                Some(None) => {}
                wanted => self.dump(id, reason, wanted.flatten()),
            },
            // No grace period: that wrapper has already waited for its launcher.
            Request::End { token, .. } if token.as_ref() == Some(own_token) => self.kill(),
            Request::End { logs, .. } if logs.contains(name) && self.kill_at.is_none() => {
                processes::ask_to_end(&self.members());
                self.kill_at = Some(self.cx.now + processes::GRACE);
            }
            other => self.announce(Event::Request(&other)),
        }
    }

    fn members(&self) -> BTreeSet<u32> {
        processes::of_launch(&self.config.entry(), self.processes.keys().copied())
    }

    fn kill(&self) {
        processes::signal_all(self.members(), Signal::SIGKILL);
    }

    pub fn tick(&mut self) {
        let now = self.cx.now;
        if self.kill_at.take_if(|at| *at <= now).is_some() {
            self.kill();
        }
        let last_tick = std::mem::replace(&mut self.last_tick, now);
        if now.since(last_tick) >= PAUSE {
            self.cx.log(NodeEvent::Paused(last_tick));
            self.cx.awake_since = now;
            // A suspended job does not stand still. But a short pause does not end a hang that was there before.
            let idle = self.cx.thresholds.idle;
            for process in self.processes.values_mut() {
                if now.since(last_tick) >= idle || process.quiet_for(last_tick) < idle {
                    process.note_progress(&mut self.cx);
                }
            }
        }
        self.exits.listen(|pid| self.processes.contains_key(&pid));
        let all = self.processes.values();
        let ended = all.filter(|it| it.pidfd.is_none() && it.has_ended());
        for pid in Vec::from_iter(ended.map(|it| it.pid)) {
            self.end_process(pid, None);
        }

        self.cx.is_dumping = self.dumper.is_busy();
        self.collectors.sample(&mut self.processes, &mut self.cx);
        self.log_counts_or_heartbeat();
        self.dump_if_hung();
        self.log_finished_dumps(Duration::ZERO);
    }

    pub fn leave(mut self, now: Time) {
        // A launcher that has outlived its ranks would start them again.
        if self.at(now).kill_at.is_some() {
            self.kill();
        }
        while !self.collect_work() {
            std::thread::sleep(Duration::from_millis(1));
            self.cx.now = self.cx.now + Duration::from_millis(1);
        }
        self.log_finished_dumps(Duration::from_secs(1));
        self.cx.log(NodeEvent::End);
        self.cx.journal.close();
    }
}
