//! `library-drift` and `hardware-drift`: peers differ in their libraries' builds or in their hardware.

use std::path::Path;

use fabwrap_record::log::Library;

use crate::job::split::Split;
use crate::rules::idle_hang;
use crate::rules::prelude::*;

pub const LIBRARY_DRIFT: Rule =
    Rule::new("library-drift", Domain::Node, 64, Signal::Settings).causes(super::DISAGREE);
pub const HARDWARE_DRIFT: Rule = Rule::new("hardware-drift", Domain::Unknown, 65, Signal::Settings);
pub const LIBRARIES: Check = Check::single(&[LIBRARY_DRIFT], &[Signal::Settings], library_drift);
pub const HARDWARE: Check = Check::single(&[HARDWARE_DRIFT], &[Signal::Settings], hardware_drift);

/// Name prefixes of the libraries, and their plugins, that must use the same protocol as their peers.
const SHARED: [&str; 6] = [
    "libnccl",
    "librccl",
    "libmpi",
    "libucp",
    "libfabric",
    "libnvshmem",
];

fn library_drift(scope: &Scope) -> Option<Finding> {
    let mut by_name = BTreeMap::<&str, BTreeMap<_, (BTreeSet<&str>, &Member)>>::new();
    for rank in scope.members.iter().filter(|rank| rank.communicates()) {
        for library in &rank.process.libraries {
            // Without a build id, the version is the best there is.
            if let Some(build) = library.build_id.as_ref().or(library.version.as_ref())
                && SHARED.iter().any(|start| library.name().starts_with(start))
            {
                let builds = by_name.entry(library.name()).or_default();
                let (own, _) = builds.entry(rank.id).or_insert((BTreeSet::new(), rank));
                own.insert(build);
            }
        }
    }
    let splits = Vec::from_iter(by_name.into_iter().filter_map(|(name, builds)| {
        let wrong = scope.departures.ranks(&Subject::Library(name.into()));
        Some((name, Split::of(builds.into_values())?.knowing(&wrong)))
    }));
    splits.first()?;
    let odd = splits.iter().flat_map(|(_, split)| split.odd());
    let mut finding = scope.finding(LIBRARY_DRIFT, Level::Suspect, odd);
    let names = || splits.iter().map(|&(name, _)| name);
    finding.concerns(Subject::Library, names());
    let (names, who) = (names().join(", "), scope.who(&finding));
    finding.summary = format!("the ranks use different builds of {names}; the odd one out: {who}");
    let lines = splits.iter().map(|(name, split)| {
        split.words(scope.job, |_, rank| {
            let builds = rank.libraries().filter(|it| it.name() == *name);
            builds.map(text::library).join(" and ")
        })
    });
    finding.list(4, "build", lines);
    // Builds in different folders may be the job's own choice.
    let is_in_one_folder = |name: &str| {
        let all = scope.members.iter().flat_map(Member::libraries);
        let paths = all.filter(|it| it.name() == name).map(|it| &it.path);
        paths.map(|it| Path::new(it).parent()).all_equal()
    };
    if !splits.iter().any(|(name, _)| is_in_one_folder(name)) {
        finding.rule.domain = Domain::Unknown;
    }
    finding.fix =
        "give all ranks one build: the same image or module, and the same LD_LIBRARY_PATH".into();
    Some(finding)
}

/// A mixed job that progresses is no fault. One that hangs with no sends outstanding may have chosen
/// different algorithms.
fn hardware_drift(scope: &Scope) -> Option<Finding> {
    idle_hang::cycles(scope).next()?;
    type Fact = fn(&Member) -> Option<String>;
    let facts: [(&str, Fact); 4] = [
        ("CPU vendor", |rank| rank.hardware()?.cpu_vendor.clone()),
        ("GPUs", |rank| {
            Some(rank.hardware()?.gpus.values().sum::<u32>().to_string())
        }),
        ("RDMA devices", |rank| {
            Some(rank.hardware()?.adapters.len().to_string())
        }),
        ("firmware", firmware),
    ];
    let splits = Vec::from_iter(facts.into_iter().filter_map(|(name, value)| {
        let values = scope.members.iter().filter_map(|it| Some((value(it)?, it)));
        Some((name, Split::of(values)?))
    }));
    splits.first()?;
    let odd = splits.iter().flat_map(|(_, split)| split.odd());
    let mut finding = scope.finding(HARDWARE_DRIFT.shows(Deadlock), Level::Suspect, odd);
    let names = || splits.iter().map(|&(name, _)| name);
    finding.stops_job = false;
    finding.concerns(Subject::Host, names());
    finding.summary = format!(
        "the job hangs on hosts that differ in {}",
        names().join(" and ")
    );
    for (name, split) in &splits {
        let values = split.words(scope.job, |value, _| value.clone());
        finding.add(format!("{name}: {values}"));
    }
    finding.fix =
        "run on identical hosts, since libraries choose their algorithms by hardware".into();
    let is_affected = |it: &Library| {
        let version = it.version.as_deref().unwrap_or_default();
        it.name() == "libnccl" && (version.starts_with("2.18") || version.starts_with("2.19"))
    };
    let mut libraries = scope.members.iter().flat_map(Member::libraries);
    if names().contains(&"CPU vendor") && libraries.any(is_affected) {
        finding.fix.advice +=
            "; with this NCCL, upgrade or give all ranks the same NCCL_NET_OVERHEAD";
    }
    Some(finding)
}

/// The set of versions, without device names, which may differ between hosts.
fn firmware(rank: &Member) -> Option<String> {
    let versions = rank
        .traits()
        .filter(|(name, _)| name.ends_with(" firmware"));
    let versions = BTreeSet::from_iter(versions.map(|(_, it)| it));
    (!versions.is_empty()).then(|| versions.iter().join(", "))
}
