//! What sets some ranks apart from others: hardware, system, libraries and settings.

use std::collections::{BTreeMap, BTreeSet};

use fabwrap_record::log::Hardware;
use itertools::Itertools;

use super::{Job, Member, RankId, limits};
use crate::settings::is_per_rank;
use crate::text;

/// The limits that jobs run into. Others follow the size of a host's memory.
const LIMITS: [&str; 4] = ["memlock", "stack", "as", "data"];

/// A rank's facts by name, without the settings that it ignores.
pub fn facts(rank: &Member) -> BTreeMap<String, String> {
    let mut facts = all_facts(rank);
    facts.retain(|name, _| !rank.ignores(name));
    facts
}

fn all_facts(rank: &Member) -> BTreeMap<String, String> {
    let mut facts = BTreeMap::from_iter(rank.traits().map(|(name, it)| (name.clone(), it.clone())));
    if let Some(hardware) = rank.hardware() {
        for (driver, count) in &hardware.gpus {
            facts.insert(format!("{driver} GPUs"), count.to_string());
        }
        let module = hardware.peer_memory.clone();
        facts.extend(module.map(|it| ("GPUDirect module".into(), it)));
        facts.extend(iommu_mode(hardware).map(|it| ("IOMMU mode".into(), it)));
    }
    let shared = rank
        .settings()
        .iter()
        .filter(|(name, _)| !is_per_rank(name));
    facts.extend(shared.map(|(name, it)| (name.clone(), it.value.clone())));
    for library in rank.libraries() {
        facts.insert(library.name().into(), text::library(library));
    }
    facts.extend(LIMITS.into_iter().filter_map(|name| {
        let limit = limits::amount(name, rank.limit(name)?.soft);
        Some((format!("{name} limit"), limit))
    }));
    facts
}

/// Whether all that [`all_facts`] reads is the same for both.
fn have_same_facts(one: &Member, other: &Member) -> bool {
    std::ptr::eq(one.node.log, other.node.log)
        && one.settings() == other.settings()
        && one.process.libraries == other.process.libraries
        && one.process.record.limits == other.process.record.limits
}

pub(super) fn iommu_mode(hardware: &Hardware) -> Option<String> {
    hardware.adapters.values().find_map(|it| it.iommu.clone())
}

/// Each fact that is not the same for all `ranks`, with the ranks that have each value.
pub fn differences(
    job: &Job,
    ranks: &BTreeSet<RankId>,
) -> BTreeMap<String, BTreeMap<Option<String>, Vec<RankId>>> {
    // A node's ranks are mostly alike.
    let ranks = Vec::from_iter(ranks.iter().copied());
    let runs = ranks.chunk_by(|&one, &next| have_same_facts(&job[one], &job[next]));
    let all = Vec::from_iter(runs.map(|run| (run, all_facts(&job[run[0]]))));
    let names: BTreeSet<_> = all.iter().flat_map(|(_, facts)| facts.keys()).collect();
    let grouped = names.into_iter().map(|name| {
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        for &(run, ref facts) in &all {
            let value = facts.get(name).cloned();
            groups.entry(value).or_default().extend_from_slice(run);
        }
        (name.clone(), groups)
    });
    // Ranks come to ignore a setting at different times, which is no difference between them.
    let matters = |name: &str| ranks.iter().any(|&rank| !job[rank].ignores(name));
    let different = grouped.filter(|(name, groups)| groups.len() > 1 && matters(name));
    different.collect()
}

/// The first of `ranks` on each host, to stand for it.
pub fn one_per_host(job: &Job, ranks: impl IntoIterator<Item = RankId>) -> BTreeSet<RankId> {
    let firsts = ranks.into_iter().unique_by(|&rank| job[rank].node.host);
    firsts.collect()
}

/// Lines of evidence on how the hosts of `ranks` differ. None for a single host.
pub fn between_hosts(job: &Job, ranks: &BTreeSet<RankId>) -> Vec<String> {
    let ranks = one_per_host(job, ranks.iter().copied());
    if ranks.len() < 2 {
        return Vec::new();
    }
    let lines = differences(job, &ranks).into_iter().map(|(name, groups)| {
        let values = groups.into_iter().map(|(value, ranks)| {
            let hosts = text::host_list(ranks.iter().map(|&rank| job[rank].node.host));
            format!("{} on {hosts}", value.as_deref().unwrap_or("none"))
        });
        let values = text::at_most(3, "value", values).join("; ");
        format!("the hosts differ in {name}: {values}")
    });
    let alike = "the hosts do not differ in CPU, kernel, system, firmware, libraries or settings";
    match text::at_most(6, "difference", lines) {
        lines if lines.is_empty() => vec![alike.into()],
        lines => lines,
    }
}
