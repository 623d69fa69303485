//! The job to attach to, and the ways to its hosts.

use std::collections::BTreeSet;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use fabwrap_cmdline::launchers::remote;
use fabwrap_diagnose::text;
use fabwrap_node::{host, processes};
use fabwrap_record::numbering::SLURM_JOB;
use nix::unistd::geteuid;

use super::ranks::Selector;
use super::slurm;

pub struct Target {
    /// As in `job 4711`.
    pub name: String,
    pub selector: Selector,
    pub routes: Vec<Route>,
}

pub enum Route {
    Here,
    Ssh(String),
    /// A step of its own, in a Slurm job.
    Srun {
        job: String,
        nodes: usize,
    },
}

impl Target {
    pub fn hosts(&self) -> usize {
        self.routes.iter().map(Route::hosts).sum()
    }
}

impl Route {
    pub fn to(name: String) -> Self {
        match is_this_host(&name) {
            true => Self::Here,
            false => Self::Ssh(name),
        }
    }

    pub fn hosts(&self) -> usize {
        match self {
            Self::Srun { nodes, .. } => *nodes,
            _ => 1,
        }
    }

    /// Runs `program` on its hosts, with the arguments that are yet to be added.
    pub fn command(&self, program: &Path) -> Command {
        match self {
            Self::Here => Command::new(program),
            Self::Srun { job, nodes } => slurm::step(job, *nodes, program),
            Self::Ssh(host) => {
                let mut ssh = Command::new("ssh");
                ssh.args([
                    "-ax",
                    "-oClearAllForwardings=yes",
                    "-oBatchMode=yes",
                    "-oConnectTimeout=5",
                    "--",
                    host,
                ]);
                ssh.arg(text::quoted(&program.to_string_lossy()));
                ssh
            }
        }
    }
}

/// With or without its domain.
pub fn is_this_host(name: &str) -> bool {
    name == "localhost" || name.split('.').next() == host::name().split('.').next()
}

pub fn ensure_access(name: &str, user: u32) -> Result<()> {
    ensure!(
        geteuid().is_root() || geteuid().as_raw() == user,
        "{name} belongs to uid {user}: attach as that user or as root"
    );
    Ok(())
}

pub fn of_process(pid: u32, further_hosts: Vec<String>) -> Result<Target> {
    let name = format!("pid {pid}");
    let user = processes::user(pid).filter(|_| processes::alive(pid).is_some());
    let user = user.with_context(|| format!("there is no process {pid} on {}", host::name()))?;
    ensure_access(&name, user)?;
    let mut variables = processes::variables(pid);
    // In one task of an array, SLURM_JOB_ID is the id of the whole array.
    let in_array = variables
        .remove("SLURM_ARRAY_JOB_ID")
        .zip(variables.remove("SLURM_ARRAY_TASK_ID"));
    let job = in_array
        .map(|(array, task)| format!("{array}_{task}"))
        .or(variables.remove(SLURM_JOB));
    let job = job.or_else(|| slurm::step_of_srun(&processes::launcher_family(pid)));
    // A container may have Slurm's variables, and not its commands.
    if let Some(target) = job.and_then(|it| slurm::target(&it).ok())
        && target.selector.user == user
    {
        return Ok(target);
    }

    let is_launcher = |pid: &u32| {
        let words = processes::command(*pid);
        remote::is_mpi_launcher(&words) || remote::is_torchrun(&words)
    };
    let root = processes::ancestors(pid)
        .filter(is_launcher)
        .last()
        .unwrap_or(pid);
    let mut selector = Selector {
        user,
        root: Some(root),
        ..Selector::default()
    };
    let ranks = selector.find();
    let (rank, _) = ranks.first().with_context(|| {
        format!("{name} is not a rank of a parallel job, and has started none on this host: name one, on a host where it runs")
    })?;
    selector.key = Selector::key_of(*rank);
    ensure!(
        selector.key.is_some() || further_hosts.is_empty(),
        "{name} has no variable that names its launch, so its ranks cannot be found on other hosts"
    );
    let family = processes::launcher_family(root);
    let commands = Vec::from_iter(family.into_iter().map(processes::command));
    let shells = commands.iter().filter_map(|it| remote::daemon_host(it));
    let listed = commands.iter().flat_map(|it| remote::listed_hosts(it));
    // Another user must not choose where root logs in.
    let hosts = shells
        .chain(listed)
        .filter(|_| geteuid().as_raw() == user)
        .chain(further_hosts);
    let hosts = BTreeSet::from_iter(hosts.filter(|it| selector.key.is_some() && !is_this_host(it)));
    Ok(Target {
        name: format!("the job of {name}"),
        selector,
        routes: hosts
            .into_iter()
            .map(Route::Ssh)
            .chain([Route::Here])
            .collect(),
    })
}
