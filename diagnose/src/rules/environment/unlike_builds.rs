//! `library-drift` and `hardware-drift`: peers that are not built alike.

use std::collections::{BTreeMap, BTreeSet};

use fabwrap_record::log::Library;
use fabwrap_record::log::yardstick::Subject;

use super::Peers;
use crate::job::Member;
use crate::job::split::Split;
use crate::{Finding, Level, Rule, text};

/// The starts of the names of those whose peers must speak the same protocol, with their plugins.
const SHARED: [&str; 6] = [
    "libnccl",
    "librccl",
    "libmpi",
    "libucp",
    "libfabric",
    "libnvshmem",
];

pub fn library_drift(peers: &Peers) -> Option<Finding> {
    let mut by_name = BTreeMap::<&str, BTreeMap<_, (BTreeSet<&str>, &Member)>>::new();
    for rank in peers
        .ranks
        .iter()
        .filter(|rank| rank.process.record.communicates)
    {
        for library in &rank.process.libraries {
            // Without a build id, the version is the best there is.
            if let Some(build) = library.build_id.as_ref().or(library.version.as_ref())
                && SHARED.iter().any(|start| library.name().starts_with(start))
            {
                let builds = by_name.entry(library.name()).or_default();
                builds
                    .entry(rank.id)
                    .or_insert((BTreeSet::new(), rank))
                    .0
                    .insert(build);
            }
        }
    }
    let splits: Vec<_> = by_name
        .into_iter()
        .filter_map(|(name, builds)| {
            let wrong = peers.departures.ranks(&Subject::Library(name.into()));
            Some((name, Split::of(builds.into_values())?.knowing(&wrong)))
        })
        .collect();
    splits.first()?;
    let mut finding = peers.finding(
        Rule::LibraryDrift,
        Level::Suspect,
        splits.iter().flat_map(|(_, split)| split.odd()),
    );
    let names: Vec<_> = splits.iter().map(|&(name, _)| name).collect();
    finding.summary = format!(
        "the ranks use different builds of {}; unlike the rest: {}",
        names.join(", "),
        peers.who(&finding)
    );
    let lines = splits.iter().map(|(name, split)| {
        split.words(peers.job, |_, rank| {
            let copies = rank
                .process
                .libraries
                .iter()
                .filter(|it| it.name() == *name);
            copies.map(describe).collect::<Vec<_>>().join(" and ")
        })
    });
    finding.evidence = text::at_most(4, "build", lines);
    finding.fix =
        "give all ranks one build: the same image or module, and the same LD_LIBRARY_PATH".into();
    Some(finding)
}

fn describe(library: &Library) -> String {
    format!("{} ({})", library.path, text::build(library))
}

/// A mixed job that progresses is no fault. One that hangs with nothing owed may have chosen unlike algorithms.
pub fn hardware_drift(peers: &Peers, others: &[Finding]) -> Option<Finding> {
    others
        .iter()
        .find(|it| it.rule == Rule::IdleHang && it.is_above_note())?;
    type Fact = fn(&Member) -> Option<String>;
    let facts: [(&str, Fact); 4] = [
        ("CPU vendor", |rank| {
            rank.node.log.hardware.as_ref()?.cpu_vendor.clone()
        }),
        ("GPUs", |rank| {
            Some(
                rank.node
                    .log
                    .hardware
                    .as_ref()?
                    .gpus
                    .values()
                    .sum::<u32>()
                    .to_string(),
            )
        }),
        ("RDMA devices", |rank| {
            Some(rank.node.log.hardware.as_ref()?.adapters.len().to_string())
        }),
        ("firmware", firmware),
    ];
    let splits = facts.into_iter().filter_map(|(name, value)| {
        Some((
            name,
            Split::of(
                peers
                    .ranks
                    .iter()
                    .filter_map(|rank| Some((value(rank)?, rank))),
            )?,
        ))
    });
    let splits: Vec<_> = splits.collect();
    splits.first()?;
    let mut finding = peers.finding(
        Rule::HardwareDrift,
        Level::Suspect,
        splits.iter().flat_map(|(_, split)| split.odd()),
    );
    let names: Vec<_> = splits.iter().map(|&(name, _)| name).collect();
    finding.summary = format!(
        "the job hangs on hosts that differ in {}",
        names.join(" and ")
    );
    finding.evidence = splits
        .iter()
        .map(|(name, split)| {
            format!(
                "{name}: {}",
                split.words(peers.job, |value, _| value.clone())
            )
        })
        .collect();
    finding.fix = "run on like hosts, since libraries choose their algorithms by hardware".into();
    let is_affected = |it: &Library| {
        it.name() == "libnccl"
            && it
                .version
                .as_ref()
                .is_some_and(|it| it.starts_with("2.18") || it.starts_with("2.19"))
    };
    if names.contains(&"CPU vendor")
        && peers
            .ranks
            .iter()
            .flat_map(|rank| &rank.process.libraries)
            .any(is_affected)
    {
        finding.fix += "; with this NCCL, upgrade or give all ranks the same NCCL_NET_OVERHEAD";
    }
    Some(finding)
}

/// Whatever the devices are called.
fn firmware(rank: &Member) -> Option<String> {
    let traits = rank.node.log.agent.as_ref()?.traits.iter();
    let versions: BTreeSet<_> = traits
        .filter(|(name, _)| name.ends_with(" firmware"))
        .map(|(_, it)| it.as_str())
        .collect();
    (!versions.is_empty()).then(|| Vec::from_iter(versions).join(", "))
}
