//! Lets processes that no common wrapper has started agree on one launch.

use std::collections::BTreeMap;

use fabwrap_node::{processes, variables};
use fabwrap_record::launch::hash;
use fabwrap_record::numbering::{FLUX_JOB, PALS_APPLICATION, SLURM_JOB, SLURM_STEP};
use fabwrap_store::folder;

/// Slurm numbers its batch, extern and interactive steps from here.
const FIRST_SPECIAL_STEP: u32 = 0xffff_fff0;
/// Variables that name a launch by themselves, innermost launcher first.
const NAMES: &[&str] = &[
    "I_MPI_HYDRA_UUID",
    FLUX_JOB,
    PALS_APPLICATION,
    "ALPS_APP_ID",
];

/// The same in all processes of one launch.
#[derive(Clone, Debug, PartialEq)]
pub struct JobKey {
    /// For the folder's name.
    label: String,
    digest: u64,
    /// A launcher generated it for one launch. A key that a person chose may also be another job's.
    pub is_unique: bool,
}

/// A process, with what its launcher has given it.
struct Task {
    pid: u32,
    variables: BTreeMap<String, String>,
}

impl JobKey {
    pub fn named(text: &str) -> Self {
        Self {
            is_unique: false,
            ..Self::new(text, text)
        }
    }

    fn new(label: &str, text: &str) -> Self {
        Self {
            label: folder::file_name(label),
            digest: hash(0, text.as_bytes()),
            is_unique: true,
        }
    }

    /// From what the launcher has given this process.
    pub fn of_launcher() -> Option<Self> {
        Task::own().key()
    }

    pub fn of_process(pid: u32) -> Option<Self> {
        let variables = processes::variables(pid);
        Task { pid, variables }.key()
    }

    pub fn of_slurm_step() -> Option<Self> {
        Task::own().slurm_step()
    }

    /// Of the launch in the folder with this number.
    pub fn id(&self, number: u32) -> String {
        format!("{:016x}", hash(self.digest, &number.to_le_bytes()))
    }

    pub fn folder_name(&self) -> String {
        let label = self.label.trim_start_matches(['.', '-']);
        format!("{label}-{:06x}", self.digest >> 40)
    }
}

impl Task {
    fn own() -> Self {
        Self {
            pid: std::process::id(),
            variables: variables::all(),
        }
    }

    fn variable(&self, name: &str) -> Option<&str> {
        Some(self.variables.get(name)?.as_str()).filter(|value| !value.is_empty())
    }

    fn key(&self) -> Option<JobKey> {
        let open_mpi = self
            .variable("OMPI_COMM_WORLD_RANK")
            .and_then(|_| self.pmix());
        let name = NAMES.iter().find_map(|name| self.variable(name));
        open_mpi
            .or(name.map(|name| JobKey::new(name, name)))
            .or_else(|| self.hydra())
            .or_else(|| self.slurm_step())
            .or_else(|| self.pmix())
            .or_else(|| self.torch())
    }

    /// A shell that a person types in is a step too, but no launch.
    fn slurm_step(&self) -> Option<JobKey> {
        let (job, step) = (self.variable(SLURM_JOB)?, self.variable(SLURM_STEP)?);
        if step.parse::<u32>().ok()? >= FIRST_SPECIAL_STEP
            || self.variable("SLURM_PTY_PORT").is_some()
        {
            return None;
        }
        let restart = self
            .variable("SLURM_RESTART_COUNT")
            .map(|count| format!("r{count}"));
        let label = format!("job{job}.{step}{}", restart.unwrap_or_default());
        let cluster = self.variable("SLURM_CLUSTER_NAME").unwrap_or_default();
        Some(JobKey::new(&label, &format!("{cluster} {label}")))
    }

    /// Open MPI 4's name space is a short number that recurs, so its random key is added.
    fn pmix(&self) -> Option<JobKey> {
        let name = self.variable("PMIX_NAMESPACE")?;
        let random = self
            .variable("OMPI_MCA_orte_precondition_transports")
            .unwrap_or_default();
        Some(JobKey::new(name, &format!("{name} {random}")))
    }

    /// Hydra names its launch in no variable, but each of its proxies is told where `mpiexec` listens.
    fn hydra(&self) -> Option<JobKey> {
        const DEPTH: usize = 8;
        self.variable("MPI_LOCALRANKID")?;
        processes::ancestors(self.pid).take(DEPTH).find_map(|pid| {
            let words = processes::strings(pid, "cmdline");
            let pair = words.windows(2).find(|pair| pair[0] == b"--control-port")?;
            let address = String::from_utf8_lossy(&pair[1]);
            Some(JobKey::new(&address, &address))
        })
    }

    /// The address recurs from run to run, unless it is named after the job, as under Kubernetes.
    fn torch(&self) -> Option<JobKey> {
        let run = self
            .variable("TORCHELASTIC_RUN_ID")
            .filter(|&id| id != "none");
        let address = || {
            let (host, port) = (self.variable("MASTER_ADDR")?, self.variable("MASTER_PORT")?);
            Some(format!("{host}:{port}"))
        };
        Some(JobKey::named(&run.map(String::from).or_else(address)?))
    }
}
