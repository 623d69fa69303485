//! Folds one agent's log, line by line, into the state of its node and processes.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use fabwrap_record::log::*;
use fabwrap_record::secrets;

use super::nccl::NcclLog;
use super::pool::Pool;
use super::{
    Attributes, CpuLog, Description, GpuLogs, KernelLog, MessagingLog, PlacementLog, PortLog,
    QpLogs, StepLog, TcpLog, TimeLog, TimingLog, Window,
};
use crate::settings::{self, Settings};
use crate::text;

/// The node's medians keep as many windows as one queue pair does on a node with this many.
const FEW_SERIES: usize = 64;

#[derive(Default)]
pub struct NodeLog {
    pub agent: Option<Agent>,
    pub token: Option<String>,
    pub started: Time,
    pub last_heard: Time,
    /// All counts are known to have held at this time.
    pub counted_at: Time,
    /// When the agent last went on after it was stopped itself.
    pub resumed: Time,
    pub placement: PlacementLog,
    pub ended: bool,
    /// The number of lines, without those that a healthy job writes all the time.
    pub notable_lines: u64,
    pub lost_lines: u64,
    /// What could not be read of it, in words.
    pub damage: Option<String>,
    pub unobserved: Vec<String>,
    /// And when they were logged.
    pub remote_hosts: (Time, Vec<RemoteHost>),
    pub processes: BTreeMap<ProcessId, ProcessLog>,
    pub queue_pairs: QpLogs,
    /// Of all its queue pairs, if it has many.
    pub median_timings: TimingLog,
    /// By device and number. Boxed, since the smallest map has room for eleven.
    pub ports: BTreeMap<String, BTreeMap<u8, Box<PortLog>>>,
    pub gpus: GpuLogs,
    pub tcp: TcpLog,
    pub messaging: MessagingLog,
    pub steps: StepLog,
    pub calls: Option<Box<CallTimes>>,
    /// Each with the time at which its stacks had been taken.
    pub dumps: Vec<(Time, NodeDump)>,
    pub hardware: Option<Hardware>,
    /// By path.
    pub setting_files: BTreeMap<String, SettingFile>,
    /// At the start, and when it was fullest.
    pub shared_memory: Option<[SharedMemory; 2]>,
    attributes: Pool<Attributes>,
    settings: Pool<Settings>,
    variables: Pool<BTreeSet<String>>,
}

#[derive(Default)]
pub struct ProcessLog {
    pub record: Process,
    pub first_seen: Time,
    /// When `MPI_Init` had returned.
    pub mpi_started: Option<Time>,
    pub verbs: VerbsUse,
    pub libraries: Vec<Library>,
    pub setting_files: Vec<String>,
    /// What the record and those files add up to.
    pub settings: Arc<Settings>,
    /// The variables that it had when first seen, before any script could unset them.
    pub first_variables: Arc<BTreeSet<String>>,
    pub usage: Usage,
    pub first_descriptors: Option<u64>,
    /// Its resident bytes when they were first read, and when they had last grown, with those times.
    pub resident: Option<[(Time, u64); 2]>,
    pub spells: Vec<Spell>,
    pub call_totals: Option<CallTotals>,
    pub time: TimeLog,
    pub nccl: NcclLog,
    /// The latest, and when it was logged.
    pub mpi: Option<(Time, Box<MpiHistory>)>,
    /// Absent without `--nccl-events`.
    pub kernels: Option<Box<KernelLog>>,
    pub cpu: CpuLog,
    pub devices: BTreeSet<String>,
    /// Absent unless it has loaded a GPU's library, and empty until its GPUs are known.
    pub gpus: Option<Vec<GpuId>>,
    /// The latest for each device and port, and when it was logged.
    pub resending: BTreeMap<(String, u8), (Time, Resending)>,
    /// When it last closed its connections to all of Gloo's ranks.
    pub left: Option<Time>,
    pub raised: Option<(Time, Box<Raised>)>,
    pub last_calls: Option<Box<LastCalls>>,
    pub exit: Option<(Time, Exit)>,
    pub no_room: Option<Box<NoRoom>>,
}

/// A time in which a process made no progress and did one thing instead.
pub struct Spell {
    pub quiet: Quiet,
    pub until: Option<Time>,
}

impl NodeLog {
    pub fn add(&mut self, Line { at, event }: Line<NodeEvent>) {
        if self.last_heard == Time::default() {
            self.started = at;
        }
        self.last_heard = self.last_heard.max(at);
        self.notable_lines += u64::from(!is_routine(&event));
        self.apply(at, event);
    }

    /// An event about something whose own line was lost is dropped.
    fn apply(&mut self, at: Time, event: NodeEvent) -> Option<()> {
        match event {
            NodeEvent::Agent(agent) => self.agent = Some(agent),
            NodeEvent::Token(token) => self.token = Some(token),
            NodeEvent::Process(mut record) => {
                // An old log may hold secrets that its agent did not recognise.
                if record.command_number.is_none() {
                    record.command = secrets::mask_command(&record.command);
                }
                let new = || ProcessLog {
                    first_seen: at,
                    first_variables: self
                        .variables
                        .intern(record.variables_at_start().cloned().collect()),
                    ..ProcessLog::default()
                };
                let process = self.processes.entry(record.id).or_insert_with(new);
                let only_adds_paths = record.command_number.is_some()
                    && record.command_number == process.record.command_number
                    && record.command != process.record.command;
                if !only_adds_paths {
                    process.cpu.add_start(at, &record);
                }
                process.mpi_started = process.mpi_started.or(record.mpi_world.map(|_| at));
                process.record = *record;
                process.work_out_settings(&self.setting_files, &mut self.settings);
            }
            NodeEvent::Hardware(hardware) => self.hardware = Some(*hardware),
            NodeEvent::SettingFile(file) => {
                drop(self.setting_files.insert(file.path.clone(), *file))
            }
            NodeEvent::Survey(survey) => {
                let process = self.processes.get_mut(&survey.process)?;
                (process.libraries, process.setting_files) =
                    (survey.libraries, survey.setting_files);
                process.work_out_settings(&self.setting_files, &mut self.settings);
            }
            NodeEvent::Usage(usage) => {
                let process = self.processes.get_mut(&usage.process)?;
                process.first_descriptors = process.first_descriptors.or(usage.descriptors);
                let now = (at, usage.resident);
                if usage.resident > process.usage.resident {
                    process.resident.get_or_insert([now; 2])[1] = now;
                }
                process.usage = usage;
            }
            NodeEvent::SharedMemory(space) => {
                self.shared_memory.get_or_insert([space; 2])[1] = space
            }
            NodeEvent::Verbs(verbs) => {
                let process = self.processes.get_mut(&verbs.process)?;
                process.verbs = verbs;
            }
            NodeEvent::PortFacts(facts) => self
                .port(&facts.device, facts.port, at)
                .add_facts(at, *facts),
            NodeEvent::PortCounts(counts) => {
                let port = self.port(&counts.device, counts.port, at);
                port.add_counts(at, counts);
            }
            NodeEvent::SendTimings(send_timings) => self.add_send_timings(at, &send_timings),
            NodeEvent::QueuePair(record) => {
                let description = Description::new(*record, &mut self.attributes);
                self.queue_pairs.describe(at, description);
            }
            NodeEvent::Counts(counts) => self.add_counts(at, counts),
            NodeEvent::SendStalled {
                queue_pair,
                since,
                sends,
            } => self
                .queue_pairs
                .history(queue_pair)?
                .add_stall(since, sends),
            NodeEvent::SendResumed(id) => {
                self.queue_pairs.history(id)?.stalls.last_mut()?.resumed = Some(at)
            }
            NodeEvent::Sequences(readings) => {
                for reading in readings {
                    if let Some(history) = self.queue_pairs.history(reading.queue_pair) {
                        history.add_reading(at, reading);
                    }
                }
            }
            NodeEvent::Resending(it) => {
                let ports = &mut self.processes.get_mut(&it.process)?.resending;
                ports.insert((it.device.clone(), it.port), (at, it));
            }
            NodeEvent::Devices(id, names) => self.processes.get_mut(&id)?.devices.extend(names),
            NodeEvent::Gpu(GpuEvent::Uses(id, gpus)) => {
                self.processes.get_mut(&id)?.gpus = Some(gpus)
            }
            NodeEvent::Gpu(event) => self.gpus.apply(at, event),
            NodeEvent::Enqueued(it) => self.processes.get_mut(&it.process)?.nccl.add_enqueued(*it),
            NodeEvent::Mpi(it) => {
                let process = self.processes.get_mut(&it.process)?;
                process.mpi = Some((at, it));
            }
            NodeEvent::LastCalls(it) => {
                let process = self.processes.get_mut(&it.process)?;
                process.last_calls = Some(it);
            }
            NodeEvent::NoRoom(it) => {
                let process = self.processes.get_mut(&it.process)?;
                process.no_room = Some(Box::new(it));
            }
            NodeEvent::Contention(it) => {
                let process = self.processes.get_mut(&it.process)?;
                process.cpu.contention = Some(Box::new(it));
            }
            NodeEvent::GaveUp(id) => {
                _ = self.processes.get_mut(&id)?.nccl.gave_up.get_or_insert(at)
            }
            NodeEvent::Tcp(TcpEvent::Channels(id, channels)) => {
                self.processes.get_mut(&id)?.nccl.add_channels(at, channels)
            }
            NodeEvent::Tcp(event) => self.tcp.apply(at, event)?,
            NodeEvent::Messaging(process, event) => self.messaging.apply(at, process, event),
            NodeEvent::Closed(id, counts) => {
                let qp = self.queue_pairs.get_mut(id)?;
                (qp.closed, qp.counts) = (Some(at), counts);
            }
            NodeEvent::Quiet(quiet) => {
                let process = self.processes.get_mut(&quiet.process)?;
                process.end_spell(quiet.doing_since);
                process.spells.push(Spell {
                    quiet: *quiet,
                    until: None,
                });
            }
            NodeEvent::Moving(id) => self.processes.get_mut(&id)?.end_spell(at),
            NodeEvent::Kernels(times) => {
                let process = self.processes.get_mut(&times.process)?;
                process.kernels.get_or_insert_default().add(times);
            }
            NodeEvent::Times(times) => {
                self.calls = times.calls.or(self.calls.take());
                for spent in times.spent {
                    let process = self.processes.entry(spent.process);
                    process.and_modify(|it| it.time.add(at, times.glances, spent));
                }
            }
            NodeEvent::Steps(steps) => self.steps.add(at, steps),
            NodeEvent::Hotspots(it) => {
                let process = self.processes.get_mut(&it.process)?;
                process.time.hotspots = Some(Box::new((at, *it)));
            }
            NodeEvent::Topology(topology) => self.placement.topology = Some(*topology),
            NodeEvent::Confinement(confinement) => {
                let process = self.processes.get_mut(&confinement.process)?;
                process.cpu.confinement = Some(*confinement);
            }
            NodeEvent::CpuWindow(window) => {
                self.placement.add_window(at, &window);
                for load in window.loads {
                    self.processes
                        .entry(load.process)
                        .and_modify(|process| process.cpu.add_load(at, window.length, load));
                }
            }
            NodeEvent::Dump(dump) => self.dumps.push((at, *dump)),
            NodeEvent::Exit(exit) => self.processes.get_mut(&exit.process)?.exit = Some((at, exit)),
            NodeEvent::Leaving(id) => self.processes.get_mut(&id)?.left = Some(at),
            NodeEvent::Raised(it) => {
                let process = self.processes.get_mut(&it.process)?;
                process.raised = Some((at, it));
            }
            NodeEvent::RemoteHosts(hosts) if hosts.is_empty() => {}
            NodeEvent::RemoteHosts(hosts) => self.remote_hosts = (at, hosts),
            NodeEvent::Unobserved(what) => self.unobserved.push(what),
            NodeEvent::Alive => {}
            NodeEvent::Paused(_) => self.resumed = at,
            NodeEvent::Lost(lines) => self.lost_lines = self.lost_lines.saturating_add(lines),
            NodeEvent::End => self.ended = true,
        }
        Some(())
    }

    fn port(&mut self, device: &str, number: u8, at: Time) -> &mut PortLog {
        let ports = self.ports.entry(device.into()).or_default();
        ports.entry(number).or_insert_with(|| {
            Box::new(PortLog {
                first_seen: at,
                ..PortLog::default()
            })
        })
    }

    fn add_send_timings(&mut self, end: Time, send_timings: &[SendTiming]) {
        let queue_pairs = self.queue_pairs.values().len() + self.messaging.timings.len();
        for timing in send_timings {
            let window = Window::new(end, timing.at_least, timing.at_most);
            if let Some(qp) = self.queue_pairs.get_mut(timing.queue_pair) {
                qp.send_timings.add(timing.traffic, window, queue_pairs);
            } else if let Some(series) = self.messaging.timings.get_mut(&timing.queue_pair) {
                series.add(timing.traffic, window, queue_pairs);
            } else if timing.queue_pair == QpId::MEDIAN {
                self.median_timings.add(timing.traffic, window, FEW_SERIES);
            }
        }
    }

    fn add_counts(&mut self, at: Time, counts: Counts) {
        let previous = std::mem::replace(&mut self.counted_at, at);
        for (id, counts) in counts.queue_pairs {
            if let Some(qp) = self.queue_pairs.get_mut(id) {
                qp.counts = counts;
            } else if let Some(peer) = self.messaging.peers.get_mut(&id) {
                (peer.bytes, peer.operations) = (counts.bytes, counts.requests);
            }
        }
        for flow in counts.flows {
            if let Some(history) = self.queue_pairs.history(flow.queue_pair) {
                history.add_flow(previous, flow);
            }
        }
        for Posts(id, blocks, last) in counts.doorbells {
            if let Some(history) = self.queue_pairs.history(id) {
                history.posts = Some((blocks, last));
            }
        }
        for call_totals in counts.call_totals {
            if let Some(process) = self.processes.get_mut(&call_totals.process) {
                process.time.add_call_totals(at, call_totals);
                let before = process.call_totals.replace(call_totals).unwrap_or_default();
                if call_totals.collectives > before.collectives {
                    process.nccl.note_collectives(at);
                }
            }
        }
    }
}

fn is_routine(event: &NodeEvent) -> bool {
    match event {
        NodeEvent::Sequences(readings) => !readings.iter().any(|it| it.resends.any()),
        NodeEvent::Alive
        | NodeEvent::Counts(_)
        | NodeEvent::SendTimings(_)
        | NodeEvent::PortCounts(_)
        | NodeEvent::CpuWindow(_)
        | NodeEvent::Usage(_)
        | NodeEvent::Kernels(_)
        | NodeEvent::Gpu(GpuEvent::Clocks(_))
        | NodeEvent::Times(_)
        | NodeEvent::Steps(_)
        | NodeEvent::Tcp(TcpEvent::Counts(_)) => true,
        _ => false,
    }
}

impl ProcessLog {
    /// The file name of what it runs.
    pub fn program(&self) -> &str {
        text::program(&self.record.command)
    }

    fn work_out_settings(
        &mut self,
        known: &BTreeMap<String, SettingFile>,
        pool: &mut Pool<Settings>,
    ) {
        let files = self.setting_files.iter().filter_map(|path| known.get(path));
        self.settings = pool.intern(settings::effective(&self.record, files));
    }

    fn end_spell(&mut self, at: Time) {
        if let Some(spell) = self.spells.last_mut() {
            spell.until.get_or_insert(at);
        }
    }
}
