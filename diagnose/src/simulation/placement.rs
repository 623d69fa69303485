//! The imagined job's CPUs, with several ranks on a host.

use super::*;

pub fn set(list: &str) -> CpuSet {
    list.parse().unwrap()
}

/// Eight CPUs on two sockets, of which 6 and 7 are one core.
pub fn topology(allowed: &str) -> Topology {
    Topology {
        online: Some(set("0-7")),
        allowed: Some(set(allowed)),
        sockets: vec![set("0-3"), set("4-7")],
        shared_cores: vec![set("6-7")],
        numa_nodes: [(0, set("0-3")), (1, set("4-7"))].into(),
        devices: [].into(),
    }
}

/// Threads that each run for this share of a second, and wait for the rest.
pub fn busy(cpus: &str, threads: u32, running: f64) -> ThreadGroup {
    let total = 1000 * u64::from(threads);
    let ran = (total as f64 * running) as u64;
    ThreadGroup {
        cpus: set(cpus),
        threads,
        busy: true,
        children: false,
        ran,
        waited: Some(total - ran),
    }
}

pub fn asleep(cpus: &str, threads: u32) -> ThreadGroup {
    ThreadGroup {
        cpus: set(cpus),
        threads,
        waited: Some(0),
        ..ThreadGroup::default()
    }
}

/// A job whose hosts each have the same number of ranks. Rank R is on host R modulo the hosts.
pub struct Cluster {
    pub job: Simulation,
    hosts: usize,
    size: usize,
    seconds: u64,
}

impl Cluster {
    /// On one host, with the masks that the launcher gave.
    pub fn one_host(allowed: &str, masks: &[&str]) -> Self {
        Self::new(1, &topology(allowed), masks)
    }

    pub fn new(hosts: usize, topology: &Topology, masks: &[&str]) -> Self {
        let mut this = Self {
            job: Simulation::partly_seen(hosts, masks.len()),
            hosts,
            size: masks.len(),
            seconds: 0,
        };
        for host in 0..hosts {
            let topology = Box::new(topology.clone());
            this.job.log(host, NodeEvent::Topology(topology));
        }
        for (rank, cpus) in masks.iter().enumerate() {
            this.loads_program(rank, "app", cpus);
        }
        this
    }

    pub fn process(&self, rank: usize) -> ProcessId {
        ProcessId(1 + (rank / self.hosts) as u32)
    }

    pub fn loads_program(&mut self, rank: usize, program: &str, cpus: &str) -> &mut Self {
        let numbering = [("RANK", rank), ("WORLD_SIZE", self.size)];
        let record = Process {
            id: self.process(rank),
            pid: 100 + rank as u32,
            counted: true,
            command: vec![program.into()],
            numbering: numbering
                .map(|(name, it)| (name.into(), it.to_string()))
                .into(),
            cpus: Some(cpus.into()),
            ..Process::default()
        };
        let event = NodeEvent::Process(Box::new(record));
        self.job.log(rank % self.hosts, event);
        self
    }

    pub fn setting(&mut self, name: &str, value: &str) -> &mut Self {
        let nodes = self.job.logs.nodes.values_mut();
        for process in nodes.flat_map(|node| node.processes.values_mut()) {
            process.record.settings.insert(name.into(), value.into());
        }
        self
    }

    pub fn confined(&mut self, confinement: Confinement) -> &mut Self {
        for rank in 0..self.size {
            let own = Confinement {
                process: self.process(rank),
                ..confinement.clone()
            };
            let event = NodeEvent::Confinement(Box::new(own));
            self.job.log(rank % self.hosts, event);
        }
        self
    }

    pub fn runs(&mut self, seconds: u64, threads: impl Fn(usize) -> Vec<ThreadGroup>) -> &mut Self {
        self.runs_throttled(seconds, None, threads)
    }

    pub fn runs_throttled(
        &mut self,
        seconds: u64,
        throttling: Option<Throttling>,
        threads: impl Fn(usize) -> Vec<ThreadGroup>,
    ) -> &mut Self {
        for _ in 0..seconds {
            self.seconds += 1;
            self.job.at(self.seconds);
            for host in 0..self.hosts {
                let loads = (host..self.size).step_by(self.hosts).map(|rank| Load {
                    process: self.process(rank),
                    cpus: CpuSet::union(threads(rank).iter().map(|group| &group.cpus)),
                    groups: threads(rank),
                });
                let window = CpuWindow {
                    length: 1000,
                    loads: loads.collect(),
                    throttling: Vec::from_iter(throttling.clone()),
                };
                self.job.log(host, NodeEvent::CpuWindow(window));
            }
        }
        self
    }

    pub fn verdict(&self) -> String {
        self.job.verdict()
    }
}

/// Two ranks that send through mlx5_0 on the first socket. mlx5_1 is on the second.
pub fn on_two_sockets(cpus: &str, bytes: u64, change: impl Fn(&str, &mut DevicePlace)) -> Cluster {
    let mut topology = topology("0-7");
    for (name, node) in [("mlx5_0", 0), ("mlx5_1", 1)] {
        let mut device = DevicePlace {
            numa_node: Some(node),
            link: Some(Link::Ethernet),
            megabits: Some(100_000),
        };
        change(name, &mut device);
        topology.devices.insert(name.into(), device);
    }
    let mut cluster = Cluster::new(2, &topology, &[cpus, "0"]);
    cluster
        .job
        .connect(0, 1)
        .posted(0, 1, bytes)
        .posted(1, 0, bytes);
    cluster
}

pub fn with_half_a_cpu() -> Cluster {
    let mut cluster = Cluster::one_host("0-7", &["0", "1"]);
    cluster.confined(Confinement {
        cpu_quota: CgroupLimit::Limited {
            value: 500,
            cgroup: "/pod".into(),
        },
        ..Confinement::default()
    });
    cluster
}

pub fn of_twenty_periods(throttled_periods: u64) -> Option<Throttling> {
    Some(Throttling {
        cgroup: "/pod".into(),
        periods: 20,
        throttled_periods,
        throttled: throttled_periods * 40,
    })
}

pub fn working(rank: usize) -> Vec<ThreadGroup> {
    vec![busy(&rank.to_string(), 1, 0.25)]
}
