//! Reads a job's facts by [`Subject`], for profiles and for comparison with another run.

use std::collections::{BTreeMap, BTreeSet};

use fabwrap_record::log::references::Subject;
use fabwrap_record::log::{Dscp, Library, Limit, PortFacts, Trust};
use itertools::Itertools;

use super::classes::{class, is_control};
use super::differences::iommu_mode;
use super::ports::UsedPort;
use super::{Connection, Job, Member, RankId, limits};
use crate::grouping::Grouping;
use crate::settings::{is_per_rank, meaning};
use crate::text;

/// The traits that a profile can state.
pub const HOST_FACTS: [&str; 7] = [
    "kernel",
    "system",
    "CPU",
    FIRMWARE,
    "GPUs",
    "GPUDirect",
    "IOMMU",
];
/// Stands for that of each device.
pub const FIRMWARE: &str = "firmware";
const OF_PORTS: [Subject; 5] = [
    Subject::Class,
    Subject::Trust,
    Subject::Pfc,
    Subject::Mtu,
    Subject::Rate,
];
/// The limits that bear on communication.
const LIMITS: [&str; 3] = ["memlock", "nofile", "stack"];
pub const UNLIMITED: &str = "unlimited";

/// Some ranks of a job, with their ports and connections.
pub struct Sample<'a> {
    pub job: &'a Job<'a>,
    pub members: &'a [Member<'a>],
    pub ports: Vec<&'a UsedPort<'a>>,
    /// Those that leave their host.
    pub connections: Vec<&'a Connection<'a>>,
}

#[derive(Clone)]
pub struct Reading<'a> {
    pub rank: RankId,
    pub port: Option<&'a UsedPort<'a>>,
    /// Absent if it cannot be known, and empty if it is unset. A port may carry several classes.
    pub values: Option<Vec<String>>,
    /// Where the value comes from, as a clause.
    pub origin: Option<String>,
}

impl<'a> Sample<'a> {
    pub fn whole(job: &'a Job<'a>, ports: &'a [UsedPort<'a>]) -> Self {
        let leaves = |it: &&Connection| it.leaves_host();
        Self {
            job,
            members: &job.ranks,
            ports: ports.iter().collect(),
            connections: job.connections.iter().filter(leaves).collect(),
        }
    }

    /// Of a node without a job, with the ports that are up.
    pub fn idle(job: &'a Job<'a>, ports: &'a [UsedPort<'a>]) -> Self {
        let mut sample = Self::whole(job, ports);
        let is_up = |port: &&UsedPort| port.facts.state.as_ref().is_some_and(|it| it != "DOWN");
        sample.ports.retain(is_up);
        sample
    }

    /// The subjects that comparable runs should agree on.
    pub fn subjects(&self) -> BTreeSet<Subject> {
        let (mut variables, mut libraries, mut traits) =
            (BTreeSet::new(), BTreeSet::new(), BTreeSet::new());
        for rank in self.members {
            variables.extend(rank.settings().keys());
            libraries.extend(rank.libraries().map(Library::name));
            traits.extend(host_facts(rank).map(|(name, _)| name));
        }
        variables.retain(|name| !is_per_rank(name));
        let mut subjects = BTreeSet::from(OF_PORTS);
        subjects.extend(LIMITS.map(|name| Subject::Limit(name.into())));
        subjects.extend(variables.into_iter().cloned().map(Subject::Variable));
        subjects.extend(libraries.into_iter().map(|it| Subject::Library(it.into())));
        subjects.extend(traits.into_iter().map(|it| Subject::Host(it.into())));
        subjects
    }

    pub fn read(&self, subject: &Subject) -> Vec<Reading<'a>> {
        if *subject == Subject::Class {
            return self.classes();
        }
        if !is_of_port(subject) {
            let read = |rank| of_rank(self.job, rank, subject);
            return self.members.iter().flat_map(read).collect();
        }
        let mut readings = Vec::new();
        for &port in self.ports.iter().filter(|port| applies(subject, port)) {
            readings.extend(port.ranks.iter().map(|&rank| Reading {
                rank,
                port: Some(port),
                values: of_port(port.facts, subject).map(|value| vec![value]),
                origin: None,
            }));
        }
        readings
    }

    /// By the rank that chose them, which with NCCL may be the peer.
    fn classes(&self) -> Vec<Reading<'a>> {
        let ports: BTreeMap<_, _> = self.ports.iter().map(|&port| (port.name, port)).collect();
        let mut chosen = BTreeMap::<_, BTreeMap<_, _>>::new();
        for connection in &self.connections {
            let Some(class) =
                class(self.job, connection).filter(|class| !is_control(self.job, class))
            else {
                continue;
            };
            let is_own = class.chooser == Some(connection.from.rank);
            let end = connection.to.filter(|_| !is_own).unwrap_or(connection.from);
            if class.chooser.is_some() {
                let classes = chosen.entry((end.rank, end.port())).or_default();
                let origin = classes.entry(class.effective).or_insert(class.origin);
                *origin = class.origin.min(*origin);
            }
        }
        let readings = chosen.into_iter().map(|((rank, port), classes)| Reading {
            rank,
            port: ports.get(&port).copied(),
            values: Some(classes.keys().map(u8::to_string).collect()),
            origin: classes
                .values()
                .min()
                .map(|origin| format!("from {origin}")),
        });
        readings.collect()
    }
}

pub fn is_of_port(subject: &Subject) -> bool {
    OF_PORTS.contains(subject) || *subject == Subject::Ports
}

/// InfiniBand has no Ethernet QoS, and a software device makes its rate up.
pub fn applies(subject: &Subject, port: &UsedPort) -> bool {
    match subject {
        Subject::Ports => true,
        Subject::Rate => !port.is_software(),
        _ => port.facts.link != Some(fabwrap_record::log::Link::InfiniBand),
    }
}

pub fn of_port(facts: &PortFacts, subject: &Subject) -> Option<String> {
    Some(match subject {
        Subject::Trust if facts.qos.trust? == Trust::Dscp => "dscp".into(),
        Subject::Trust => "pcp".into(),
        Subject::Pfc => priorities(facts.qos.pfc?),
        Subject::Mtu => facts.interface_mtu?.to_string(),
        Subject::Rate => facts.rate.as_ref()?.megabits.to_string(),
        _ => return None,
    })
}

fn of_rank<'a>(job: &Job, rank: &Member, subject: &Subject) -> Vec<Reading<'a>> {
    let reading = |values, origin| Reading {
        rank: rank.id,
        port: None,
        values,
        origin,
    };
    let one = |value: String| Some(vec![value]);
    let record = rank.record();
    let is_over = job.are_over([rank]);
    vec![match subject {
        Subject::Variable(name) => match rank.settings().get(name) {
            Some(it) => reading(one(it.value.clone()), Some(format!("from {}", it.origin))),
            None => {
                // The program, or a library that has yet to read its file, may still set it.
                let is_known = !record.truncated && (record.communicates || is_over);
                reading(is_known.then(Vec::new), None)
            }
        },
        Subject::Limit(name) => {
            // Libraries raise this one as far as they may.
            let binding = |it: Limit| if name == "nofile" { it.hard } else { it.soft };
            let words = |it: Option<u64>| it.map_or(UNLIMITED.into(), |it| it.to_string());
            let origin = limits::imposer(job, rank, name).words();
            reading(rank.limit(name).map(|it| vec![words(binding(it))]), origin)
        }
        Subject::Library(name) => {
            let by_path = rank
                .libraries()
                .filter(|it| it.name() == name)
                .grouped_by(|it| &it.path);
            let build = |it: &Library| match (&it.version, &it.build_id) {
                (None, None) => it.path.clone(),
                _ => text::build(it),
            };
            // A library may be loaded late.
            let is_known = !by_path.is_empty() || (is_over && rank.libraries().next().is_some());
            reading(
                is_known.then(|| by_path.values().map(|same| build(same[0])).collect()),
                by_path.keys().next().map(|path| format!("at {path}")),
            )
        }
        Subject::Host(name) => {
            let is_it =
                |known: &str| known == name || (name == FIRMWARE && known.ends_with(FIRMWARE));
            let facts = host_facts(rank).filter(|(known, _)| is_it(known));
            let facts = Vec::from_iter(facts.map(|(known, value)| {
                let device = known.strip_suffix(FIRMWARE).filter(|_| known != name);
                reading(one(value), device.map(|it| format!("on {}", it.trim())))
            }));
            if !facts.is_empty() {
                return facts;
            }
            reading(None, None)
        }
        _ => reading(None, None),
    }]
}

fn host_facts<'a>(rank: &Member<'a>) -> impl Iterator<Item = (&'a str, String)> {
    let traits = rank.traits().map(|(name, it)| (name.as_str(), it.clone()));
    traits.chain(rank.hardware().into_iter().flat_map(|it| {
        [
            ("GPUs", it.gpus.values().sum::<u32>().to_string()),
            ("GPUDirect", it.peer_memory.clone().unwrap_or("none".into())),
            ("IOMMU", iommu_mode(it).unwrap_or("off".into())),
        ]
    }))
}

pub fn priorities(mask: u8) -> String {
    match mask {
        0 => "off".into(),
        _ => (0..8).filter(|bit| mask >> bit & 1 != 0).join(","),
    }
}

/// Of a limit, rate or MTU.
pub fn amount(value: &str) -> Option<u64> {
    if value == UNLIMITED {
        Some(u64::MAX)
    } else {
        value.parse().ok()
    }
}

/// Whether two values have the same effect. `None` is unset.
pub fn is_same(subject: &Subject, one: Option<&str>, other: Option<&str>) -> bool {
    match (subject, one.zip(other)) {
        _ if one == other => true,
        (Subject::Variable(name), _) => {
            one.and_then(|it| meaning(name, it)) == other.and_then(|it| meaning(name, it))
        }
        (Subject::Class, Some((one, other))) => {
            let dscp = |class: &str| class.parse().ok().map(Dscp::of_class);
            dscp(one) == dscp(other)
        }
        // Of one only the path is known, and of the other only the build.
        (Subject::Library(_), Some((one, other)))
            if one.starts_with('/') != other.starts_with('/') =>
        {
            true
        }
        _ => false,
    }
}

pub fn subject_words(subject: &Subject) -> String {
    match subject {
        Subject::Class => "traffic class".into(),
        Subject::Trust => "trust".into(),
        Subject::Pfc => "PFC".into(),
        Subject::Mtu => "MTU".into(),
        Subject::Ports => "port count".into(),
        Subject::Rate => "link rate".into(),
        Subject::Limit(name) => format!("{name} limit"),
        Subject::Variable(name) | Subject::Library(name) | Subject::Host(name) => name.clone(),
    }
}

pub fn value_words(subject: &Subject, value: &str) -> String {
    match (subject, amount(value)) {
        (Subject::Class, Some(class)) => format!("{class} (DSCP {})", Dscp::of_class(class as u8)),
        (Subject::Pfc, _) if value != "off" => format!("on for priority {value}"),
        (Subject::Rate, Some(megabits)) => format!("{} Gb/s", megabits as f64 / 1000.0),
        (Subject::Limit(name), Some(limit)) => {
            limits::amount(name, Some(limit).filter(|&it| it != u64::MAX))
        }
        (Subject::Variable(_), _) => text::quoted(value),
        _ => value.into(),
    }
}

pub fn values_words(subject: &Subject, values: &[String], joint: &str) -> String {
    let words = values.iter().map(|value| value_words(subject, value));
    match (subject, values) {
        (Subject::Library(_), []) => "not loaded".into(),
        (_, []) => "unset".into(),
        _ => text::at_most(4, "value", words).join(joint),
    }
}
