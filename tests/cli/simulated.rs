//! Incidents at full size, from simulated node logs. No such cluster has run fabwrap.

use std::fs;
use std::net::Ipv4Addr;

use fabwrap_record::log::*;

use crate::sandbox::Sandbox;

const START: Time = Time(1_800_000_000_000);
/// A terminal's lines, for all that comes before the job's particulars.
const SCREEN: usize = 24;

/// Each rank has a port of its own, and is connected to the same rank of these hosts, counted from its own.
pub struct Cluster {
    pub hosts: u32,
    pub rails: u32,
    pub link: Link,
    pub library: &'static str,
}

const PEERS: [i32; 4] = [-5, -1, 1, 5];

impl Cluster {
    fn local(&self, host: u32, rail: u32) -> Local {
        let gid = Gid(Ipv4Addr::new(10, rail as u8, 0, host as u8).to_ipv6_mapped());
        let (gid, lid) = if self.link == Link::Ethernet {
            (Some(gid), None)
        } else {
            (None, Some(Lid(host as u16 + 1)))
        };
        Local {
            device: format!("mlx5_{rail}"),
            port: Some(1),
            link: Some(self.link),
            gid,
            lid,
            ..Local::default()
        }
    }

    fn rank(
        &self,
        host: u32,
        rail: u32,
        pace: &impl Fn(u32, u32) -> u64,
    ) -> (Vec<NodeEvent>, Vec<Pace>) {
        let (process, size) = (ProcessId(rail), self.hosts * self.rails);
        let numbering = [
            ("RANK".into(), (host * self.rails + rail).to_string()),
            ("WORLD_SIZE".into(), size.to_string()),
        ]
        .into();
        let record = Process {
            id: process,
            pid: rail,
            communicates: true,
            counted: true,
            numbering,
            command: vec!["simulated".into()],
            ..Process::default()
        };
        let verbs = VerbsUse {
            process,
            libraries: vec![self.library.into()],
            ..VerbsUse::default()
        };
        let (mut events, mut paces) = (
            vec![
                NodeEvent::Process(Box::new(record)),
                NodeEvent::Verbs(verbs),
            ],
            Vec::new(),
        );
        for (number, offset) in (0..).zip(PEERS) {
            let peer = (host as i32 + offset).rem_euclid(self.hosts as i32) as u32;
            let (id, Local { gid, lid, .. }) = (QpId(rail * 4 + number), self.local(peer, rail));
            let remote = Some(Remote {
                number: QpNumber(3 - number),
                gid,
                lid,
                traffic_class: gid.map(|_| 0),
                service_level: 0,
            });
            let counts = QpCounts {
                bytes: 1 << 30,
                requests: 1024,
                signalled: 1024,
                sends_completed: 1024,
                ..QpCounts::default()
            };
            events.push(NodeEvent::QueuePair(Box::new(QueuePair {
                id,
                process,
                number: QpNumber(number),
                local: self.local(host, rail),
                remote,
                ..QueuePair::default()
            })));
            events.push(NodeEvent::Counts(Counts {
                queue_pairs: vec![(id, counts)],
                ..Counts::default()
            }));
            paces.push(Pace {
                queue_pair: id,
                traffic: Traffic {
                    size: 512 << 10,
                    is_read: false,
                },
                at_least: pace(host, peer),
                at_most: pace(host, peer),
            });
        }
        (events, paces)
    }

    /// With the folder `job`. `port` fills in each host's ports, and `pace` gives picoseconds a byte between two hosts.
    pub fn sandbox(
        &self,
        port: impl Fn(u32, &mut PortFacts, &mut PortCounts),
        pace: impl Fn(u32, u32) -> u64,
    ) -> Sandbox {
        let sandbox = Sandbox::new();
        fs::create_dir_all(sandbox.path("job/nodes")).unwrap();
        for host in 0..self.hosts {
            let (name, mut bytes) = (format!("su3-n{:02}", host + 1), Vec::new());
            let mut log = |seconds: i64, event| {
                Line {
                    at: START.shifted(seconds * 1000),
                    event,
                }
                .append_to(&mut bytes)
            };
            log(
                0,
                NodeEvent::Agent(Agent {
                    format: FORMAT,
                    launch: "simulated".into(),
                    host: name.clone(),
                    pid: 1,
                    thresholds: Thresholds::default(),
                    traits: [].into(),
                }),
            );
            for rail in 0..self.rails {
                let (device, (events, paces)) =
                    (self.local(host, rail).device, self.rank(host, rail, &pace));
                let mut facts = PortFacts {
                    device: device.clone(),
                    port: 1,
                    link: Some(self.link),
                    state: Some("ACTIVE".into()),
                    ..PortFacts::default()
                };
                let mut counts = PortCounts {
                    device,
                    port: 1,
                    ..PortCounts::default()
                };
                port(host, &mut facts, &mut counts);
                events.into_iter().for_each(|event| log(0, event));
                log(0, NodeEvent::PortFacts(Box::new(facts)));
                [4, 8, 12]
                    .into_iter()
                    .for_each(|seconds| log(seconds, NodeEvent::Paces(paces.clone())));
                log(60, NodeEvent::PortCounts(counts));
            }
            fs::write(sandbox.path(&format!("job/nodes/{name}.jsonl")), bytes).unwrap();
        }
        sandbox
    }
}

/// The verdict, and its text.
fn report(sandbox: Sandbox) -> (String, String) {
    let whole = sandbox.run("fabwrap report job").out;
    let text = whole.split("\njob\n").next().unwrap().to_string();
    println!("{text}");
    let rows = text.lines().map(|line| line.len().div_ceil(120).max(1));
    assert!(rows.sum::<usize>() <= SCREEN);
    (sandbox.report().verdict(), text)
}

#[track_caller]
fn assert_says(text: &str, phrases: &[&str]) {
    phrases
        .iter()
        .for_each(|phrase| assert!(text.contains(phrase), "{phrase}"));
}

/// 512 NCCL ranks on 8 rails. Host 17 trusts PCP, and may also have lost its class.
pub fn reimaged(has_class: bool) -> Sandbox {
    let cluster = Cluster {
        hosts: 64,
        rails: 8,
        link: Link::Ethernet,
        library: "/lib/libnccl.so.2",
    };
    let port = |host, facts: &mut PortFacts, counts: &mut PortCounts| {
        let is_odd = host == 16;
        facts.class_file = ClassFile::Present {
            global: (has_class || !is_odd).then_some(106),
            rules: Vec::new(),
        };
        facts.qos.trust = Some(if is_odd { Trust::Pcp } else { Trust::Dscp });
        counts.growth.insert(
            Counter::Retransmits,
            if is_odd && !has_class { 6000 } else { 0 },
        );
        counts
            .growth
            .insert(Counter::CnpsHandled, if is_odd { 0 } else { 900 });
    };
    cluster.sandbox(
        port,
        |from, _| if from == 16 && !has_class { 55 } else { 22 },
    )
}

#[test]
fn a_reimaged_node_among_64_is_one_finding() {
    let (verdict, text) = report(reimaged(false));
    assert_eq!(
        verdict,
        "cause traffic-class-drift su3-n17 128,129,130,131,132,133,134,135"
    );
    let why = [
        "su3-n17 mlx5_[0-7]",
        "traffic_class is empty",
        "trust is pcp (dscp on 63 other hosts)",
        "NCCL_IB_TC is unset",
    ];
    assert_says(&text, &why);
    assert_says(
        &text,
        &[
            "DSCP 0; 63 other hosts use DSCP 26",
            "48,000 retransmits",
            "times as slow",
            "nodename=su3-n17 state=drain",
        ],
    );
}

#[test]
fn a_wrong_trust_mode_alone_is_a_suspect() {
    let (verdict, text) = report(reimaged(true));
    assert_eq!(
        verdict,
        "suspect host-qos-drift su3-n17 128,129,130,131,132,133,134,135"
    );
    assert_says(&text, &["su3-n17 mlx5_[0-7]: trust is pcp"]);
}

/// 94 hosts on FDR InfiniBand, of which 75 wait to transmit. Host 41 may have a bad link.
pub fn congested(has_bad_link: bool) -> Sandbox {
    let cluster = Cluster {
        hosts: 94,
        rails: 1,
        link: Link::InfiniBand,
        library: "/lib/libmpi.so.40",
    };
    let is_bad = |host| has_bad_link && host == 40;
    let port = |host, facts: &mut PortFacts, counts: &mut PortCounts| {
        let (megabits, lanes, errors) = if is_bad(host) {
            (14_000, "1X FDR", 1870)
        } else {
            (56_000, "4X FDR", 0)
        };
        facts.rate = Some(Rate {
            megabits,
            lanes: lanes.into(),
        });
        let waits = if host % 5 == 3 {
            0
        } else {
            120_000 + u64::from(host) * 3000
        };
        counts.growth = [
            (Counter::BytesSent, 4 << 30),
            (Counter::TransmitWaits, waits),
            (Counter::SymbolErrors, errors),
        ]
        .into();
    };
    cluster.sandbox(port, |from, to| {
        if is_bad(from) || is_bad(to) {
            2400
        } else {
            600
        }
    })
}

#[test]
fn a_bad_link_stands_above_waits_that_are_everywhere() {
    let (verdict, text) = report(congested(true));
    assert_eq!(
        verdict,
        "cause link-degraded su3-n41 40; suspect port-congested  "
    );
    assert_says(
        &text,
        &[
            "14 Gb/s (1X FDR)",
            "1,870 symbol errors",
            "to su3-n41 mlx5_0:1: bursts",
            "75 of 94 ports wait",
        ],
    );
}

#[test]
fn waits_that_are_everywhere_blame_no_host() {
    let (verdict, text) = report(congested(false));
    assert_eq!(verdict, "suspect port-congested  ");
    assert_says(
        &text,
        &[
            "75 of 94 ports wait",
            "for each GB sent during this job",
            "the switches' PortXmitWait",
        ],
    );
}
