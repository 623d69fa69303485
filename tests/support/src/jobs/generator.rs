//! Writes the log of one node of a healthy job, with the agent's own types and allowances, on a
//! simulated clock. Counts, send timings, CPU windows and heartbeats each use their whole allowance.

use std::net::Ipv4Addr;
use std::time::Duration;

use fabwrap_record::log::allowance::{self, Allowance};
use fabwrap_record::log::*;

pub const RANKS: u32 = 8;
const QPS_PER_RANK: u32 = 64;
const PEERS: u32 = 16;

/// A recurring line: its allowance, the fewest seconds between two, and its maker.
type Kind = (Allowance, u64, fn(&mut Generator) -> NodeEvent);

pub struct Generator {
    node: u32,
    nodes: u32,
    began: Time,
    pub now: Time,
    /// Bytes so far of counts, send timings and CPU windows.
    spent: [u64; 3],
    sampled: Time,
    last_line: Time,
    noise: u64,
    pub bytes: Vec<u8>,
}

fn gid(node: u32, rail: u32) -> Gid {
    Gid(Ipv4Addr::from_bits(0xc612_0000 + node * RANKS + rail).to_ipv6_mapped())
}

fn device(rail: u32) -> String {
    format!("mlx5_{rail}")
}

fn cpus(rank: u32) -> CpuSet {
    CpuSet::from_words(vec![0xff << (rank * 8)])
}

impl Generator {
    pub fn new(node: u32, nodes: u32, began: Time) -> Self {
        let mut this = Self {
            node,
            nodes,
            began,
            now: began,
            spent: [0; 3],
            sampled: began,
            last_line: began,
            noise: node.into(),
            bytes: Vec::new(),
        };
        this.write(NodeEvent::Agent(Agent {
            format: FORMAT,
            launch: "generated".into(),
            host: format!("n{node}"),
            pid: 1,
            thresholds: Thresholds::default(),
            traits: [("kernel".into(), "6.12".into())].into(),
        }));
        this.write(NodeEvent::Topology(Box::new(Topology {
            online: Some(CpuSet::from_words(vec![u64::MAX])),
            ..Topology::default()
        })));
        for rank in 0..RANKS {
            this.start_rank(rank);
            (0..QPS_PER_RANK).for_each(|index| this.connect(rank, index));
        }
        this
    }

    pub fn name(&self) -> String {
        format!("n{}-{}-1.jsonl", self.node, self.began)
    }

    pub fn run_until(&mut self, end: Time) {
        while self.now + Duration::from_secs(1) <= end {
            self.now = self.now + Duration::from_secs(1);
            let second = self.now.since(self.began).as_secs();
            let kinds: [Kind; 3] = [
                (allowance::COUNTS, 1, Self::counts),
                (allowance::SEND_TIMINGS, 4, Self::send_timings),
                (allowance::CPU_WINDOWS, 2, Self::cpu_window),
            ];
            for (kind, (allowance, every, make)) in kinds.into_iter().enumerate() {
                let allowed = u64::from(allowance.burst) + u64::from(allowance.per_second) * second;
                if second.is_multiple_of(every) && self.spent[kind] < allowed {
                    let event = make(self);
                    self.spent[kind] += self.write(event);
                }
            }
            if second.is_multiple_of(600) {
                (0..RANKS).for_each(|rail| self.count_port(rail, second));
            }
            if self.now >= self.last_line + HEARTBEAT {
                self.write(NodeEvent::Alive);
            }
        }
    }

    fn write(&mut self, event: NodeEvent) -> u64 {
        let (at, before) = (self.now, self.bytes.len());
        Line { at, event }.append_to(&mut self.bytes);
        self.last_line = at;
        (self.bytes.len() - before) as u64
    }

    fn start_rank(&mut self, rank: u32) {
        let numbering = [
            ("RANK", self.node * RANKS + rank),
            ("WORLD_SIZE", self.nodes * RANKS),
        ];
        let settings = (0..20).map(|index| (format!("NCCL_SETTING_{index}"), "1".into()));
        let unlimited = Limit {
            soft: None,
            hard: None,
        };
        self.write(NodeEvent::Process(Box::new(Process {
            id: ProcessId(rank),
            pid: 100 + rank,
            communicates: true,
            counted: true,
            command: vec!["train".into()],
            numbering: numbering
                .map(|(name, value)| (name.into(), value.to_string()))
                .into(),
            settings: settings.collect(),
            limits: ["as", "core", "memlock", "nofile", "stack"]
                .map(|name| (name.into(), unlimited))
                .into(),
            cpus: Some(cpus(rank).to_string()),
            ..Process::default()
        })));
        self.write(NodeEvent::PortFacts(Box::new(PortFacts {
            device: device(rank),
            port: 1,
            link: Some(Link::Ethernet),
            state: Some("ACTIVE".into()),
            rate: Some(Rate {
                megabits: 100_000,
                lanes: "4X EDR".into(),
            }),
            gids: vec![GidEntry {
                index: 3,
                gid: gid(self.node, rank),
                version: Some(2),
            }],
            ..PortFacts::default()
        })));
    }

    /// Queue pairs go to the same rail of nearby nodes, even ones up the ring and odd ones down.
    fn connect(&mut self, rank: u32, index: u32) {
        let distance = 1 + index % PEERS / 2;
        let step = if index.is_multiple_of(2) {
            distance
        } else {
            self.nodes * PEERS - distance
        };
        let states = [QpState::Reset, QpState::Init, QpState::Rtr, QpState::Rts];
        self.write(NodeEvent::QueuePair(Box::new(QueuePair {
            id: QpId(rank * QPS_PER_RANK + index),
            process: ProcessId(rank),
            number: QpNumber(256 + index),
            local: Local {
                device: device(rank),
                port: Some(1),
                link: Some(Link::Ethernet),
                gid: Some(gid(self.node, rank)),
                gid_index: 3,
                active_mtu: Some(4096),
                ..Local::default()
            },
            remote: Some(Remote {
                number: QpNumber(256 + (index ^ 1)),
                gid: Some(gid((self.node + step) % self.nodes, rank)),
                traffic_class: Some(106),
                ..Remote::default()
            }),
            mtu: Some(4096),
            timeout: Some(20),
            retry_count: Some(7),
            rnr_retry: Some(7),
            states: states.map(|state| (state, self.now)).into(),
            ..QueuePair::default()
        })));
    }

    fn counts(&mut self) -> NodeEvent {
        let sends = self.now.since(self.began).as_secs() * 1000;
        let counts = QpCounts::from([sends << 16, sends, sends, sends, sends, sends, 0]);
        NodeEvent::Counts(Counts {
            queue_pairs: (0..RANKS * QPS_PER_RANK)
                .map(|id| (QpId(id), counts))
                .collect(),
            ..Counts::default()
        })
    }

    /// They vary by half, so that none is ever steady enough to be left out.
    fn send_timings(&mut self) -> NodeEvent {
        let send_timings = (0..RANKS * QPS_PER_RANK).map(|id| {
            self.noise = self
                .noise
                .wrapping_mul(6_364_136_223_846_793_005)
                .wrapping_add(1);
            let at_least = 90 + (self.noise >> 33) % 45;
            SendTiming {
                queue_pair: QpId(id),
                traffic: Traffic {
                    size: 64 << 10,
                    is_read: false,
                },
                at_least,
                at_most: at_least + 10,
            }
        });
        NodeEvent::SendTimings(send_timings.collect())
    }

    fn cpu_window(&mut self) -> NodeEvent {
        let length = self
            .now
            .since(std::mem::replace(&mut self.sampled, self.now))
            .as_millis() as u64;
        let loads = (0..RANKS).map(|rank| Load {
            process: ProcessId(rank),
            cpus: cpus(rank),
            groups: vec![ThreadGroup {
                cpus: cpus(rank),
                threads: 1,
                busy: true,
                children: false,
                ran: length,
                waited: Some(0),
            }],
        });
        NodeEvent::CpuWindow(CpuWindow {
            length,
            loads: loads.collect(),
            throttling: Vec::new(),
        })
    }

    fn count_port(&mut self, rail: u32, second: u64) {
        self.write(NodeEvent::PortCounts(PortCounts {
            device: device(rail),
            port: 1,
            growth: [
                (Counter::BytesSent, second << 32),
                (Counter::PacketsSent, second << 20),
                (Counter::Retransmits, 0),
            ]
            .into(),
            ..PortCounts::default()
        }));
    }
}
