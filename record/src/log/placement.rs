//! Where a job's threads may run, and how much they do.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{CpuSet, Link, ProcessId};

/// A host's layout. What sysfs would not say is empty or `None`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Topology {
    pub online: Option<CpuSet>,
    /// What the job's cpuset allows.
    pub allowed: Option<CpuSet>,
    pub sockets: Vec<CpuSet>,
    /// Only the cores that have several hardware threads.
    pub shared_cores: Vec<CpuSet>,
    pub numa_nodes: BTreeMap<u32, CpuSet>,
    /// RDMA devices, by name.
    pub devices: BTreeMap<String, DevicePlace>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct DevicePlace {
    pub numa_node: Option<u32>,
    /// Of its fastest active port. Only read on hosts with several sockets.
    pub link: Option<Link>,
    pub megabits: Option<u32>,
}

/// A process's parent, and the limits of its cgroups.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Confinement {
    pub process: ProcessId,
    pub parent: Option<Parent>,
    /// In thousandths of a CPU.
    pub cpu_quota: CgroupLimit,
    /// In bytes.
    pub memory_limit: CgroupLimit,
    /// It has mapped a GPU's runtime. Only looked for on hosts with several sockets.
    pub uses_gpu: bool,
}

/// As it was when its child first registered.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Parent {
    pub name: String,
    pub cpus: CpuSet,
}

/// The tightest among a process's cgroup and those above it.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum CgroupLimit {
    #[default]
    Unreadable,
    Unlimited,
    Limited {
        value: u64,
        cgroup: String,
    },
}

/// What happened between two samples of all threads. Times are in milliseconds.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct CpuWindow {
    pub length: u64,
    pub loads: Vec<Load>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub throttling: Vec<Throttling>,
}

/// Of a process and its descendants, apart from those that registered themselves.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Load {
    pub process: ProcessId,
    /// The union of all threads' masks at the window's end.
    pub cpus: CpuSet,
    pub groups: Vec<ThreadGroup>,
}

/// Threads that are alike in mask, in being busy, and in belonging to a descendant.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ThreadGroup {
    /// For a thread whose mask changed during the window, both masks together.
    pub cpus: CpuSet,
    pub threads: u32,
    /// Each was running or ready to run for most of the window.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub busy: bool,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub children: bool,
    pub ran: u64,
    /// On a run queue. `None` if the kernel does not count it.
    pub waited: Option<u64>,
}

/// Totals in milliseconds, of the windows in which a process lost CPU time to others outside the job.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Contention {
    pub process: ProcessId,
    pub lasted: u64,
    /// Of its busy threads.
    pub ran: u64,
    pub waited: u64,
    pub cpus: CpuSet,
    /// Those that ran longest, if any can be seen.
    pub rivals: Vec<Rival>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Rival {
    pub pid: u32,
    pub name: String,
    pub cpus: CpuSet,
    pub ran: u64,
}

/// The growth of a cgroup's counters.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Throttling {
    pub cgroup: String,
    pub periods: u64,
    pub throttled_periods: u64,
    /// Milliseconds, summed over CPUs.
    pub throttled: u64,
}

impl Topology {
    pub fn is_one_core(&self, cpus: &CpuSet) -> bool {
        cpus.len() == 1 || self.shared_cores.iter().any(|core| cpus.is_subset(core))
    }

    pub fn numa_nodes_of(&self, cpus: &CpuSet) -> Vec<u32> {
        let nodes = self.numa_nodes.iter();
        let touched = nodes.filter(|(_, theirs)| theirs.overlaps(cpus));
        touched.map(|(&node, _)| node).collect()
    }

    /// `None` unless all of them are on one.
    pub fn socket_of(&self, cpus: &CpuSet) -> Option<usize> {
        let holds = |socket| !cpus.is_empty() && cpus.is_subset(socket);
        self.sockets.iter().position(holds)
    }

    pub fn socket_of_device(&self, device: &DevicePlace) -> Option<usize> {
        self.socket_of(self.numa_nodes.get(&device.numa_node?)?)
    }
}

impl CgroupLimit {
    /// The value, and the cgroup that sets it.
    pub fn limited(&self) -> Option<(u64, &str)> {
        match self {
            Self::Limited { value, cgroup } => Some((*value, cgroup)),
            Self::Unreadable | Self::Unlimited => None,
        }
    }
}

impl ThreadGroup {
    /// Adds the times of `other`.
    pub fn add_times(&mut self, other: &Self) {
        self.ran = self.ran.saturating_add(other.ran);
        let both = self.waited.zip(other.waited);
        self.waited = both.map(|(ours, theirs)| ours.saturating_add(theirs));
    }
}
