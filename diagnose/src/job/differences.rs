//! What sets some ranks apart from others: hardware, system, libraries and settings.

use std::collections::{BTreeMap, BTreeSet};

use super::{Job, Member, RankId};
use crate::text;

/// Parts of the names of variables that differ between healthy ranks, or between runs.
const PER_RANK: &[&str] = &[
    "VISIBLE_DEVICES",
    "SLURM_",
    "_RANK",
    "OMPI_MCA_orte_",
    "OMPI_MCA_ess",
    "OMPI_MCA_initial_wdir",
    "MASTER_",
    "HOSTNAME",
    "HYDRA_",
    "_FILE",
];

/// A rank's facts by name.
pub fn facts(rank: &Member) -> BTreeMap<String, String> {
    let traits = rank
        .node
        .log
        .agent
        .iter()
        .flat_map(|agent| agent.traits.clone());
    let settings = rank
        .process
        .record
        .settings
        .clone()
        .into_iter()
        .filter(|(name, _)| !PER_RANK.iter().any(|part| name.contains(part)));
    let libraries = rank.process.verbs.libraries.iter().map(|path| {
        let file = path.rsplit('/').next().unwrap_or(path);
        (
            file.split(".so").next().unwrap_or(file).to_string(),
            path.clone(),
        )
    });
    let memlock = rank.process.record.limits.get("memlock").map(|limit| {
        (
            "memlock limit".to_string(),
            limit
                .soft
                .map_or("unlimited".into(), |bytes| text::count(bytes, "byte")),
        )
    });
    traits
        .chain(settings)
        .chain(libraries)
        .chain(memlock)
        .collect()
}

/// Each fact that is not the same for all `ranks`, with the ranks that have each value.
pub fn differences(
    job: &Job,
    ranks: &BTreeSet<RankId>,
) -> BTreeMap<String, BTreeMap<Option<String>, Vec<RankId>>> {
    let all: Vec<_> = ranks
        .iter()
        .map(|&rank| (rank, facts(&job[rank])))
        .collect();
    let names: BTreeSet<_> = all.iter().flat_map(|(_, facts)| facts.keys()).collect();
    let grouped = names.into_iter().map(|name| {
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        for (rank, facts) in &all {
            groups
                .entry(facts.get(name).cloned())
                .or_default()
                .push(*rank);
        }
        (name.clone(), groups)
    });
    grouped.filter(|(_, groups)| groups.len() > 1).collect()
}

/// Lines of evidence on how the hosts of `ranks` differ. None for a single host.
pub fn between_hosts(job: &Job, ranks: &BTreeSet<RankId>) -> Vec<String> {
    let one_per_host: BTreeMap<_, _> = ranks
        .iter()
        .rev()
        .map(|&rank| (job[rank].node.host, rank))
        .collect();
    if one_per_host.len() < 2 {
        return Vec::new();
    }
    let lines = differences(job, &one_per_host.into_values().collect())
        .into_iter()
        .map(|(name, groups)| {
            let values = groups.into_iter().map(|(value, ranks)| {
                format!(
                    "{} on {}",
                    value.as_deref().unwrap_or("none"),
                    text::host_list(ranks.iter().map(|&rank| job[rank].node.host))
                )
            });
            format!(
                "the hosts differ in {name}: {}",
                text::at_most(3, "value", values).join("; ")
            )
        });
    match text::at_most(6, "difference", lines) {
        lines if lines.is_empty() => vec![
            "the hosts do not differ in CPU, kernel, system, firmware, libraries or settings"
                .into(),
        ],
        lines => lines,
    }
}
