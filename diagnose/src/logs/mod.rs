//! What the lines of a job folder add up to. Times here are still those of each writer's clock.

mod description;
mod gpu;
mod kernels;
mod messaging;
mod nccl;
mod node;
mod placement;
mod pool;
mod port;
mod queue_pair;
mod send_timings;
mod tcp;
mod time;

use std::collections::BTreeMap;

use fabwrap_record::log::references::{Baseline, Profile};
use fabwrap_record::log::{Agent, Ending, JobEvent, Launch, Line, Status, Time};
use fabwrap_record::secrets;

use crate::probe::ProbeLog;
pub use description::{Attributes, Description};
pub use gpu::{Between, GpuLog, GpuLogs, GpuPart};
pub use kernels::KernelLog;
pub use messaging::{MessagingLog, PeerLog, UserLog};
pub use node::{NodeLog, ProcessLog, Spell};
pub use placement::{CpuLog, CpuTime, Phase, PlacementLog, Start, ThrottleLog};
pub use port::PortLog;
pub use queue_pair::{Expectation, FlowLog, Growth, History, QpLog, QpLogs, SendStall, Sending};
pub use send_timings::{TimingLog, Window};
pub use tcp::{SocketLog, TcpLog, TcpWindow};
pub use time::{Mark, StepLog, TimeLog};

#[derive(Default)]
pub struct Logs {
    pub launch: Option<(Time, Launch)>,
    /// Each time that the job was told to end.
    pub endings: Vec<(Time, Ending)>,
    pub exit: Option<(Time, Status)>,
    /// Milliseconds by which a node log's clock is ahead of the wrapper's.
    pub clocks: BTreeMap<String, i64>,
    /// By file name.
    pub nodes: BTreeMap<String, NodeLog>,
    /// The runs of `fabwrap probe`, by file name.
    pub probes: BTreeMap<String, ProbeLog>,
    /// What could not be read, in words. A node log has its own.
    pub damage: Vec<String>,
    /// The hosts that `fabwrap attach` did not reach, in words.
    pub unobserved: Vec<String>,
    pub profile: Option<Profile>,
    pub baseline: Option<Baseline>,
}

impl Logs {
    pub fn add(&mut self, Line { at, event }: Line<JobEvent>) {
        match event {
            JobEvent::Launch(mut launch) => {
                // An old log may hold secrets that its wrapper did not recognise.
                if launch.records_arguments.is_none() {
                    launch.command = secrets::mask_command(&launch.command);
                }
                self.launch = Some((at, launch));
            }
            JobEvent::Clock { log, ahead } => drop(self.clocks.insert(log, ahead)),
            JobEvent::Ending(ending) => self.endings.push((at, ending)),
            JobEvent::Exit(status) => self.exit = Some((at, status)),
            JobEvent::Unobserved(what) => self.unobserved.push(what),
            JobEvent::Profile(profile) => self.profile = Some(*profile),
            JobEvent::Baseline(baseline) => self.baseline = Some(*baseline),
        }
    }

    /// Why the job was ended, if it was. Signals that follow fabwrap's own decision change nothing.
    pub fn ending(&self) -> Option<(Time, Ending)> {
        let mut endings = self.endings.iter();
        let own = endings.find(|(_, it)| !matches!(it, Ending::Signal(_)));
        own.or(self.endings.last()).copied()
    }

    pub fn launch(&self) -> Option<&Launch> {
        self.launch.as_ref().map(|(_, launch)| launch)
    }

    pub fn agents(&self) -> impl Iterator<Item = &Agent> {
        self.nodes.values().filter_map(|node| node.agent.as_ref())
    }

    /// The launch that these logs belong to, also where only node logs are at hand.
    pub fn launch_id(&self) -> Option<&str> {
        let own = self.launch().map(|launch| launch.id.as_str());
        own.or_else(|| Some(&self.agents().next()?.launch))
    }

    /// The highest format version among the files.
    pub fn format(&self) -> Option<u32> {
        let of_agents = self.agents().map(|agent| agent.format);
        of_agents.chain(self.launch().map(|it| it.format)).max()
    }

    /// Takes in another folder of the same launch, as collected from nodes without a shared file system.
    pub fn join(&mut self, other: Self) {
        self.launch = self.launch.take().or(other.launch);
        if self.endings.is_empty() {
            self.endings = other.endings;
        }
        if self.unobserved.is_empty() {
            self.unobserved = other.unobserved;
        }
        self.exit = self.exit.or(other.exit);
        self.profile = self.profile.take().or(other.profile);
        self.baseline = self.baseline.take().or(other.baseline);
        self.clocks.extend(other.clocks);
        self.damage.extend(other.damage);
        for (name, probe) in other.probes {
            self.keep_probe(name, probe);
        }
        for (name, node) in other.nodes {
            self.keep_node(name, node);
        }
    }

    /// Of two copies of a log, the one that goes further stays.
    pub fn keep_node(&mut self, name: String, node: NodeLog) {
        let reach = |it: &NodeLog| (it.last_heard, it.ended, it.damage.is_none());
        if self.nodes.get(&name).map(reach) < Some(reach(&node)) {
            self.nodes.insert(name, node);
        }
    }

    /// The same for a probe, whose copies are known by how they start.
    pub fn keep_probe(&mut self, name: String, probe: ProbeLog) {
        let mut known = self.probes.values_mut();
        match known.find(|it| (it.began, &it.start) == (probe.began, &probe.start)) {
            Some(copy) if (copy.last_heard, copy.ended) < (probe.last_heard, probe.ended) => {
                *copy = probe
            }
            Some(_) => {}
            None => drop(self.probes.insert(name, probe)),
        }
    }

    pub fn all_damage(&self) -> impl Iterator<Item = &str> {
        let of_nodes = self.nodes.values().filter_map(|it| it.damage.as_ref());
        self.damage.iter().chain(of_nodes).map(String::as_str)
    }
}
