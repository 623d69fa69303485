//! Writes the hardest job for the HTML report: 2,048 ranks on 256 hosts that all talk to each
//! other, with figures, settings and stacks that differ everywhere and so do not compress.

use std::net::Ipv4Addr;
use std::path::Path;
use std::time::Duration;
use std::{fs, io};

use fabwrap_record::log::*;

pub const HOSTS: u32 = 256;
const RANKS: u32 = 8;
/// Sends from the first host to the second take `TIMES_AS_SLOW` times as long.
pub const SLOW_PAIR: [u32; 2] = [201, 77];
const TIMES_AS_SLOW: u64 = 6;
const START: Time = Time(1_800_000_000_000);
const FRAMES: u32 = 30;

/// A hash, so that every run writes the same logs.
fn noise(numbers: [u32; 3]) -> u64 {
    numbers.into_iter().fold(0, |mixed: u64, number| {
        let product = (mixed ^ (u64::from(number) + 1)).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        product ^ product >> 29
    })
}

fn gid(host: u32) -> Option<Gid> {
    Some(Gid(Ipv4Addr::from_bits(0xc612_0000 + host).to_ipv6_mapped()))
}

/// With so many queue pairs between each two hosts.
pub fn write(folder: &Path, queue_pairs: u32) -> io::Result<()> {
    fs::create_dir_all(folder.join(NODES))?;
    for host in 0..HOSTS {
        let mut bytes = Vec::new();
        for (index, events) in (0..).zip(node(host, queue_pairs)) {
            let at = START + Duration::from_secs(4 * index);
            let lines = events.into_iter().map(|event| Line { at, event });
            lines.for_each(|line| line.append_to(&mut bytes));
        }
        fs::write(folder.join(NODES).join(format!("n{host}.jsonl")), bytes)?;
    }
    Ok(())
}

/// The events of five moments.
fn node(host: u32, queue_pairs: u32) -> [Vec<NodeEvent>; 5] {
    let mut start = vec![NodeEvent::Agent(Agent {
        format: FORMAT,
        launch: "generated".into(),
        host: format!("n{host}"),
        pid: 1,
        thresholds: Thresholds::default(),
        traits: [].into(),
    })];
    start.extend((0..RANKS).map(|rank| process(host, rank)));
    let (mut counts, mut send_timings) = (Counts::default(), Vec::new());
    let peers = (0..HOSTS).filter(|&peer| peer != host);
    for (peer, index) in peers.flat_map(|peer| (0..queue_pairs).map(move |index| (peer, index))) {
        let (id, noise) = (QpId(peer * queue_pairs + index), noise([host, peer, index]));
        start.push(queue_pair(id, [host, peer], index));
        let bytes = (1 << 30) + noise % (1 << 32);
        counts
            .queue_pairs
            .push((id, [bytes, 9, 9, 9, 9, 9, 0].into()));
        let times = if [host, peer] == SLOW_PAIR {
            TIMES_AS_SLOW
        } else {
            1
        };
        let at_least = (900 + (noise >> 40) % 400) * times;
        send_timings.push(SendTiming {
            queue_pair: id,
            traffic: Traffic {
                size: 64 << 10,
                is_read: false,
            },
            at_least,
            at_most: at_least + 50,
        });
    }
    let send_timings = vec![NodeEvent::SendTimings(send_timings)];
    let end = vec![NodeEvent::Counts(counts), dump(host)];
    [
        start,
        send_timings.clone(),
        send_timings.clone(),
        send_timings,
        end,
    ]
}

fn process(host: u32, rank: u32) -> NodeEvent {
    let numbering = [("RANK", host * RANKS + rank), ("WORLD_SIZE", HOSTS * RANKS)];
    let settings = (0..10).map(|index| {
        let value = format!("{:x}", noise([host, rank, index]));
        (format!("NCCL_SETTING_{index}"), value)
    });
    NodeEvent::Process(Box::new(Process {
        id: ProcessId(rank),
        pid: rank,
        communicates: true,
        counted: true,
        command: vec!["train".into()],
        numbering: numbering
            .map(|(name, it)| (name.into(), it.to_string()))
            .into(),
        settings: settings.collect(),
        ..Process::default()
    }))
}

fn queue_pair(id: QpId, [host, peer]: [u32; 2], index: u32) -> NodeEvent {
    let number = |own, other| {
        QpNumber((other << 16) + (index << 12) + noise([own, other, index]) as u32 % 4096)
    };
    NodeEvent::QueuePair(Box::new(QueuePair {
        id,
        process: ProcessId((peer + index) % RANKS),
        number: number(host, peer),
        local: Local {
            device: "mlx5_0".into(),
            port: Some(1),
            link: Some(Link::Ethernet),
            gid: gid(host),
            ..Local::default()
        },
        remote: Some(Remote {
            number: number(peer, host),
            gid: gid(peer),
            traffic_class: Some(106),
            ..Remote::default()
        }),
        ..QueuePair::default()
    }))
}

fn dump(host: u32) -> NodeEvent {
    let (mut stacks, mut processes) = (Stacks::default(), Vec::new());
    for rank in 0..RANKS {
        stacks.frames.extend((0..FRAMES).map(|depth| Frame {
            function: Some(format!("function_{:x}", noise([host, rank, depth]))),
            ..Frame::default()
        }));
        stacks
            .stacks
            .push((rank * FRAMES..(rank + 1) * FRAMES).collect());
        let thread = Thread {
            tid: rank,
            state: 'S',
            samples: vec![rank],
            ..Thread::default()
        };
        let process = ProcessId(rank);
        stacks.processes.push(ProcessStacks {
            process,
            threads: vec![thread],
            ..ProcessStacks::default()
        });
        processes.push(ProcessDump {
            process,
            ..ProcessDump::default()
        });
    }
    NodeEvent::Dump(Box::new(NodeDump {
        id: "1".into(),
        reason: DumpReason::Request,
        began: START + Duration::from_secs(16),
        processes,
        ports: Vec::new(),
        stacks,
    }))
}
