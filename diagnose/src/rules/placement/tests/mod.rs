mod crowding;
mod nic_far;
mod throttled;

use super::{Binding, binding};
use crate::Job;
use crate::simulation::*;

fn set(list: &str) -> CpuSet {
    list.parse().unwrap()
}

/// Eight CPUs on two sockets, of which 6 and 7 are one core.
fn topology(allowed: &str) -> Topology {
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
fn busy(cpus: &str, threads: u32, running: f64) -> ThreadGroup {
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

fn asleep(cpus: &str, threads: u32) -> ThreadGroup {
    ThreadGroup {
        cpus: set(cpus),
        threads,
        waited: Some(0),
        ..ThreadGroup::default()
    }
}

/// A job whose hosts each have the same number of ranks. Rank R is on host R modulo the hosts.
struct Cluster {
    job: Simulation,
    hosts: usize,
    size: usize,
    seconds: u64,
}

impl Cluster {
    /// On one host, with the masks that the launcher gave.
    fn one_host(allowed: &str, masks: &[&str]) -> Self {
        Self::new(1, &topology(allowed), masks)
    }

    fn new(hosts: usize, topology: &Topology, masks: &[&str]) -> Self {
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

    fn process(&self, rank: usize) -> ProcessId {
        ProcessId(1 + (rank / self.hosts) as u32)
    }

    fn loads_program(&mut self, rank: usize, program: &str, cpus: &str) -> &mut Self {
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

    fn setting(&mut self, name: &str, value: &str) -> &mut Self {
        let nodes = self.job.logs.nodes.values_mut();
        for process in nodes.flat_map(|node| node.processes.values_mut()) {
            process.record.settings.insert(name.into(), value.into());
        }
        self
    }

    fn confined(&mut self, confinement: Confinement) -> &mut Self {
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

    fn runs(&mut self, seconds: u64, threads: impl Fn(usize) -> Vec<ThreadGroup>) -> &mut Self {
        self.runs_throttled(seconds, None, threads)
    }

    fn runs_throttled(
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

    fn verdict(&self) -> String {
        self.job.verdict()
    }

    fn binding(&self) -> Binding {
        let job = Job::new(&self.job.logs);
        binding(&job, job.ranks.iter().map(|rank| rank.id))
    }

    #[track_caller]
    fn says(&self, phrase: &str) {
        let text = self.job.text();
        assert!(text.contains(phrase), "'{phrase}' is not in {text}");
    }
}
