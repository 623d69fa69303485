//! The variables with which launchers number their ranks.

use crate::launch::hash;

/// How one kind of launcher tells a process its place.
pub struct Scheme {
    pub rank: &'static str,
    /// Variables that hold the number of ranks, best first.
    pub sizes: &'static [&'static str],
    /// A variable without which `rank` does not mean a rank.
    pub requires: Option<&'static str>,
    /// Variables that show a new launch when rank and size happen to be the inherited ones.
    pub others: &'static [&'static str],
}

/// Innermost launcher first: torchrun runs under mpirun, and mpirun under Slurm.
pub const SCHEMES: &[Scheme] = &[
    Scheme {
        rank: "RANK",
        sizes: &["WORLD_SIZE"],
        requires: None,
        others: &["LOCAL_RANK", RESTART],
    },
    Scheme {
        rank: "OMPI_COMM_WORLD_RANK",
        sizes: &["OMPI_COMM_WORLD_SIZE"],
        requires: None,
        others: &["OMPI_COMM_WORLD_LOCAL_RANK", SPAWNED[0]],
    },
    Scheme {
        rank: "MV2_COMM_WORLD_RANK",
        sizes: &["MV2_COMM_WORLD_SIZE"],
        requires: None,
        others: &[],
    },
    Scheme {
        rank: "PMIX_RANK",
        sizes: &[],
        requires: None,
        others: &["PMIX_NAMESPACE"],
    },
    Scheme {
        rank: "PMI_RANK",
        sizes: &["PMI_SIZE"],
        requires: None,
        others: &["MPI_LOCALRANKID", SPAWNED[1]],
    },
    Scheme {
        rank: "FLUX_TASK_RANK",
        sizes: &["FLUX_JOB_SIZE"],
        requires: None,
        others: &[FLUX_JOB],
    },
    Scheme {
        rank: "PALS_RANKID",
        sizes: &[],
        requires: None,
        others: &[PALS_APPLICATION],
    },
    Scheme {
        rank: "ALPS_APP_PE",
        sizes: &[],
        requires: None,
        others: &[],
    },
    Scheme {
        rank: "JSM_NAMESPACE_RANK",
        sizes: &["JSM_NAMESPACE_SIZE"],
        requires: None,
        others: &[],
    },
    Scheme {
        // A batch script has SLURM_PROCID=0 too, but no step.
        rank: "SLURM_PROCID",
        sizes: &["SLURM_STEP_NUM_TASKS", "SLURM_NTASKS"],
        requires: Some(SLURM_STEP),
        others: &[SLURM_JOB],
    },
];

pub const SLURM_JOB: &str = "SLURM_JOB_ID";
pub const SLURM_STEP: &str = "SLURM_STEP_ID";
pub const FLUX_JOB: &str = "FLUX_JOB_ID";
pub const PALS_APPLICATION: &str = "PALS_APID";
/// Only the children of `MPI_Comm_spawn` have one of these.
pub const SPAWNED: [&str; 2] = ["OMPI_PARENT_PORT", "PMI_SPAWNED"];
/// torchrun numbers its workers anew on each restart.
pub const RESTART: &str = "TORCHELASTIC_RESTART_COUNT";

impl Scheme {
    pub fn variables(&self) -> impl Iterator<Item = &'static str> {
        let lists = self.sizes.iter().chain(self.others).copied();
        lists.chain(self.requires).chain([self.rank])
    }
}

pub fn is_rank_variable(name: &[u8]) -> bool {
    // Runs on every variable of every process in the job, so most leave at the first letter.
    matches!(name.first(), Some(b'A' | b'F' | b'J' | b'L'..=b'W'))
        && SCHEMES
            .iter()
            .any(|scheme| scheme.variables().any(|known| known.as_bytes() == name))
}

/// A digest of a process's rank variables that does not depend on their order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Fingerprint(pub u64);

impl Fingerprint {
    pub fn add(&mut self, name: &[u8], value: &[u8]) {
        if is_rank_variable(name) {
            self.0 = self.0.wrapping_add(hash(hash(0, name), value));
        }
    }
}

/// Whether some launcher has given a rank number, where `is_set` looks a variable up.
pub fn carries_rank(is_set: impl Fn(&str) -> bool) -> bool {
    SCHEMES
        .iter()
        .any(|scheme| is_set(scheme.rank) && scheme.requires.is_none_or(&is_set))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_letter_filter_lets_every_variable_through() {
        for name in SCHEMES.iter().flat_map(Scheme::variables) {
            assert!(is_rank_variable(name.as_bytes()), "{name}");
        }
    }

    #[test]
    fn a_batch_script_is_no_rank() {
        assert!(!carries_rank(|name| name == "SLURM_PROCID"));
        assert!(carries_rank(
            |name| ["SLURM_PROCID", SLURM_STEP].contains(&name)
        ));
    }
}
