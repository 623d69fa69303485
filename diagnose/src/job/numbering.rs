//! Reads a process's place in its job from the launchers' variables.

use std::collections::BTreeMap;

use fabwrap_record::log::{Process, Rank};
use fabwrap_record::numbering::{
    FLUX_JOB, PALS_APPLICATION, RESTART, SCHEMES, SLURM_JOB, SLURM_STEP, SPAWNED, Scheme,
};

type Variables = BTreeMap<String, String>;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Place {
    pub step: Option<String>,
    pub number: Option<Rank>,
    pub size: Option<u32>,
}

/// A launcher's number, unless it has none or has numbered only the script that started several ranks.
pub fn place_of(process: &Process, inherited: &Variables) -> Place {
    let given = place(&process.numbering, inherited);
    let Some((number, size)) = process.place else {
        return given;
    };
    let is_shared = process.claimant.is_some() && given.size.is_some_and(|it| it < size);
    match given.number.is_none() || is_shared {
        true => Place {
            number: Some(number),
            size: Some(size),
            ..given
        },
        false => given,
    }
}

pub fn is_spawned(own: &Variables) -> bool {
    SPAWNED
        .iter()
        .any(|name| own.get(*name).is_some_and(|it| it != "0"))
}

/// `inherited` are the wrapper's own variables. Those that a process merely inherited from it
/// count last, and their size not at all: the other ranks have wrappers of their own.
pub fn place(own: &Variables, inherited: &Variables) -> Place {
    let number = |name: &str| own.get(name)?.trim().parse::<u32>().ok();
    let is_fresh = |scheme: &&Scheme| {
        scheme
            .variables()
            .any(|name| own.get(name) != inherited.get(name))
    };
    let present = || {
        let complete = |scheme: &&Scheme| scheme.requires.is_none_or(|name| own.contains_key(name));
        SCHEMES
            .iter()
            .filter(complete)
            .filter(|scheme| number(scheme.rank).is_some())
    };
    let Some(scheme) = present().find(is_fresh).or_else(|| present().next()) else {
        return Place::default();
    };
    let rank = number(scheme.rank);
    // PMIx gives no size, but the launcher behind it does.
    let agreeing = present()
        .filter(is_fresh)
        .filter(|other| number(other.rank) == rank);
    let sizes = agreeing
        .filter(|other| scheme.sizes.is_empty() || other.rank == scheme.rank)
        .flat_map(|other| other.sizes);
    Place {
        step: step(own, scheme),
        number: rank.map(Rank),
        size: sizes.copied().find_map(number),
    }
}

fn step(own: &Variables, scheme: &Scheme) -> Option<String> {
    // Open MPI starts its local ranks itself, outside the step in which the others run.
    let name = if own.contains_key("OMPI_COMM_WORLD_RANK") {
        own.get("PMIX_NAMESPACE").cloned()
    } else if let Some(name) = own.get(FLUX_JOB).or(own.get(PALS_APPLICATION)) {
        // A Flux instance runs many jobs within one Slurm step.
        Some(name.clone())
    } else {
        own.get(SLURM_JOB)
            .zip(own.get(SLURM_STEP))
            .map(|(job, step)| format!("{job}.{step}"))
    };
    let name = match is_spawned(own) {
        true => Some(format!(
            "{}spawned",
            name.map_or(String::new(), |it| it + "-")
        )),
        false => name,
    };
    match own
        .get(RESTART)
        .filter(|count| scheme.others.contains(&RESTART) && *count != "0")
    {
        Some(count) => Some(format!("{}r{count}", name.unwrap_or_default())),
        None => name,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(own: &str, inherited: &str) -> (Option<String>, Option<u32>, Option<u32>) {
        let parse = |text: &str| {
            text.split_whitespace()
                .filter_map(|word| word.split_once('='))
                .map(|(name, value)| (name.into(), value.into()))
                .collect()
        };
        let Place { step, number, size } = place(&parse(own), &parse(inherited));
        (step, number.map(|rank| rank.0), size)
    }

    const STEP: &str = "SLURM_JOB_ID=7 SLURM_STEP_ID=0 SLURM_PROCID=1 SLURM_STEP_NUM_TASKS=2";

    #[test]
    fn the_innermost_launcher_gives_the_number() {
        assert_eq!(
            read(&format!("{STEP} RANK=9 WORLD_SIZE=16"), ""),
            (Some("7.0".into()), Some(9), Some(16))
        );
        assert_eq!(
            read(&format!("{STEP} RANK=1 {RESTART}=2"), ""),
            (Some("7.0r2".into()), Some(1), None)
        );
    }

    #[test]
    fn pmix_borrows_the_size_of_the_launcher_behind_it() {
        assert_eq!(
            read(&format!("{STEP} PMIX_RANK=1"), ""),
            (Some("7.0".into()), Some(1), Some(2))
        );
    }

    #[test]
    fn a_variable_left_in_the_users_shell_counts_last() {
        let stale = "RANK=0 WORLD_SIZE=8";
        assert_eq!(
            read(&format!("{STEP} {stale}"), stale),
            (Some("7.0".into()), Some(1), Some(2))
        );
        assert_eq!(read(stale, stale), (None, Some(0), None));
    }

    #[test]
    fn a_batch_script_and_a_word_are_no_rank() {
        assert_eq!(
            read("SLURM_JOB_ID=7 SLURM_PROCID=0 RANK=high", ""),
            (None, None, None)
        );
    }
}
