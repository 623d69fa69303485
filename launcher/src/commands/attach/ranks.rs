//! Finds a job's ranks among this host's processes.

use std::collections::{BTreeMap, BTreeSet};

use clap::Subcommand;
use fabwrap_node::{host, libraries, processes};
use fabwrap_record::numbering::{self, Fingerprint, SLURM_JOB, SLURM_STEP};

use crate::cli::Command;
use crate::wrapper::job_key::JobKey;

const MOST_ANCESTORS: usize = 64;
/// This library contains Gloo.
const PYTORCH: &str = "libtorch_cpu.";

/// A process of `user` belongs to the job if it or an ancestor meets one of the rest.
#[derive(clap::Args, Clone, Default)]
pub struct Selector {
    #[arg(long)]
    pub user: u32,
    /// `JOB` or `JOB.STEP`.
    #[arg(long)]
    pub slurm: Vec<String>,
    /// Of its launch.
    #[arg(long)]
    pub key: Option<String>,
    #[arg(long)]
    pub root: Option<u32>,
}

struct Candidate {
    parent: u32,
    /// Of its rank variables, which a rank's children inherit.
    numbering: Fingerprint,
    has_rank: bool,
    communicates: bool,
}

impl Selector {
    /// Only letters, digits and `-=.`, which pass through a remote shell as they are.
    pub fn arguments(&self) -> Vec<String> {
        let slurm = self.slurm.iter().map(|it| format!("--slurm={it}"));
        let key = self.key.iter().map(|it| format!("--key={it}"));
        let root = self.root.iter().map(|it| format!("--root={it}"));
        let user = format!("--user={}", self.user);
        slurm.chain(key).chain(root).chain([user]).collect()
    }

    pub fn key_of(pid: u32) -> Option<String> {
        Some(JobKey::of_process(pid)?.id(1))
    }

    fn selects(&self, pid: u32) -> bool {
        let variables = processes::variables(pid);
        let is_in = |wanted: &String| {
            let mut parts = wanted.split('.').zip([SLURM_JOB, SLURM_STEP]);
            parts.all(|(part, name)| variables.get(name).is_some_and(|it| it == part))
        };
        self.root == Some(pid)
            || self.slurm.iter().any(is_in)
            || (self.key.is_some() && !variables.is_empty() && Self::key_of(pid) == self.key)
    }

    fn candidates(&self) -> BTreeMap<u32, Candidate> {
        // The kernel's own threads have no memory.
        let programs =
            processes::all().filter_map(|pid| processes::alive(pid).filter(|it| it.vsize > 0));
        let parents = BTreeMap::from_iter(programs.map(|it| (it.pid as u32, it.ppid as u32)));
        let line = |pid: u32| {
            std::iter::successors(Some(pid), |it| parents.get(it).copied()).take(MOST_ANCESTORS)
        };
        let mut members = BTreeSet::from_iter(parents.keys().copied());
        members.retain(|&it| processes::user(it) == Some(self.user));
        let selected = BTreeSet::from_iter(members.iter().copied().filter(|&it| self.selects(it)));
        members.retain(|&pid| line(pid).any(|it| selected.contains(&it)));
        let helpers =
            BTreeSet::from_iter(members.iter().copied().filter(|&it| is_fabwrap_helper(it)));
        members.retain(|&pid| !line(pid).any(|it| helpers.contains(&it)));
        members
            .into_iter()
            .map(|pid| (pid, Candidate::of(pid, parents[&pid])))
            .collect()
    }

    /// The pid of each, and whether it communicates.
    pub fn find(&self) -> Vec<(u32, bool)> {
        let all = self.candidates();
        let children = |pid: u32| all.iter().filter(move |it| it.1.parent == pid);
        let is_first = |it: &Candidate| {
            all.get(&it.parent)
                .is_none_or(|parent| parent.numbering != it.numbering)
        };
        let ranks = all
            .iter()
            .filter(|it| is_first(it.1))
            .filter_map(|(&first, task)| {
                // Its scripts, its program and that one's helpers, outermost first.
                let mut family = vec![first];
                let mut next = 0;
                while let Some(&pid) = family.get(next) {
                    for (&pid, child) in children(pid) {
                        // A process that gives its children new rank numbers is a launcher.
                        (child.numbering == task.numbering || !child.has_rank).then_some(())?;
                        family.extend((child.numbering == task.numbering).then_some(pid));
                    }
                    next += 1;
                }
                let program = family.iter().find(|it| all[it].communicates);
                // A script stands for the one child that it waits for.
                let is_script = |pid: u32| {
                    host::read(format!("/proc/{pid}/wchan")).is_some_and(|it| it == "do_wait")
                        && children(pid).count() == 1
                };
                let innermost = || {
                    family
                        .iter()
                        .find(|&&it| !is_script(it))
                        .filter(|_| task.has_rank)
                };
                program
                    .or_else(innermost)
                    .map(|pid| (*pid, all[pid].communicates))
            });
        ranks.collect()
    }
}

impl Candidate {
    fn of(pid: u32, parent: u32) -> Self {
        let (variables, mut numbering) = (processes::variables(pid), Fingerprint::default());
        for (name, value) in &variables {
            numbering.add(name.as_bytes(), value.as_bytes());
        }
        let files = processes::mapped_files(pid);
        let is_sign = |path: &String| {
            let name = path.rsplit('/').next().unwrap_or_default();
            let mut known = libraries::COMMUNICATION.iter().chain([&PYTORCH]);
            known.any(|it| name.starts_with(it)) || fabwrap_agent::device(path).is_some()
        };
        Self {
            parent,
            numbering,
            has_rank: numbering::carries_rank(|name| variables.contains_key(name)),
            communicates: files.iter().any(is_sign),
        }
    }
}

/// Agents and other helpers inherit a rank's variables, and under srun this process has them too.
fn is_fabwrap_helper(pid: u32) -> bool {
    let is_hidden_command = |word: &std::ffi::OsString| {
        word.to_str()
            .is_some_and(|it| it.starts_with("__") && Command::has_subcommand(it))
    };
    pid == std::process::id()
        || processes::command(pid)
            .get(1)
            .is_some_and(is_hidden_command)
}
