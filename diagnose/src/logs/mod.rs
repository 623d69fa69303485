//! What the lines of a job folder add up to. Times here are still those of each writer's clock.

mod node;
mod paces;
mod placement;
mod port;
mod queue_pair;
mod tcp;

use std::collections::BTreeMap;

use fabwrap_record::log::yardstick::{Baseline, Profile};
use fabwrap_record::log::{Ending, JobEvent, Launch, Line, Status, Time};
use fabwrap_record::secrets;

pub use node::{NodeLog, ProcessLog, Spell};
pub use paces::{PaceLog, Window};
pub use placement::{CpuLog, Phase, PlacementLog, Start, ThrottleLog};
pub use port::PortLog;
pub use queue_pair::{Debt, Expectation, FlowLog, Growth, QpLog, Sending};
pub use tcp::{SocketLog, TcpLog, TcpWindow};

#[derive(Default)]
pub struct Logs {
    pub launch: Option<(Time, Launch)>,
    /// The latest time that the job was told to end.
    pub ending: Option<(Time, Ending)>,
    pub exit: Option<(Time, Status)>,
    /// Milliseconds by which a node log's clock is ahead of the wrapper's.
    pub clocks: BTreeMap<String, i64>,
    /// By file name.
    pub nodes: BTreeMap<String, NodeLog>,
    /// The runs of `fabwrap probe`, by file name.
    pub probes: BTreeMap<String, crate::probe::ProbeLog>,
    /// What could not be read, in words.
    pub damage: Vec<String>,
    pub profile: Option<Profile>,
    pub baseline: Option<Baseline>,
}

impl Logs {
    pub fn add(&mut self, Line { at, event }: Line<JobEvent>) {
        match event {
            JobEvent::Launch(mut launch) => {
                // Its wrapper knew fewer forms of secrets.
                if launch.records_arguments.is_none() {
                    launch.command = secrets::mask_command(&launch.command);
                }
                self.launch = Some((at, launch));
            }
            JobEvent::Clock { log, ahead } => drop(self.clocks.insert(log, ahead)),
            JobEvent::Ending(ending) => self.ending = Some((at, ending)),
            JobEvent::Exit(status) => self.exit = Some((at, status)),
            JobEvent::Profile(profile) => self.profile = Some(*profile),
            JobEvent::Baseline(baseline) => self.baseline = Some(*baseline),
        }
    }

    /// The launch that these logs belong to, also where only node logs are at hand.
    pub fn launch_id(&self) -> Option<&str> {
        let own = self.launch.as_ref().map(|(_, launch)| &launch.id);
        own.or_else(|| {
            self.nodes
                .values()
                .find_map(|node| Some(&node.agent.as_ref()?.launch))
        })
        .map(String::as_str)
    }

    /// The highest format version among the files.
    pub fn format(&self) -> Option<u32> {
        let agents = self
            .nodes
            .values()
            .filter_map(|node| Some(node.agent.as_ref()?.format));
        agents
            .chain(self.launch.as_ref().map(|(_, launch)| launch.format))
            .max()
    }

    /// Takes in another folder of the same launch, as collected from nodes without a shared file system.
    pub fn join(&mut self, other: Self) {
        self.launch = self.launch.take().or(other.launch);
        self.ending = self.ending.or(other.ending);
        self.exit = self.exit.or(other.exit);
        self.profile = self.profile.take().or(other.profile);
        self.baseline = self.baseline.take().or(other.baseline);
        self.clocks.extend(other.clocks);
        self.damage.extend(other.damage);
        self.probes.extend(other.probes);
        for (name, node) in other.nodes {
            if self
                .nodes
                .get(&name)
                .is_none_or(|copy| copy.last_heard < node.last_heard)
            {
                self.nodes.insert(name, node);
            }
        }
    }
}
