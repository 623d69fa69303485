//! Asks Slurm about a job, and runs a step in it.

use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, bail, ensure};
use fabwrap_diagnose::text;
use fabwrap_node::processes;
use nix::unistd::geteuid;

use super::ranks::Selector;
use super::target::{Route, Target, ensure_access, is_this_host};
use crate::slurm::{command, output};

/// `id` may be that of an array's task, of a heterogeneous job, or of a step.
pub fn target(id: &str) -> Result<Target> {
    let id = id.trim();
    let (job, step) = id.split_at(id.find('.').unwrap_or(id.len()));
    let is_number = |it: &str| it.parse::<u32>().is_ok();
    ensure!(
        id.split(['.', '_', '+']).all(is_number),
        "{} is not a Slurm job id",
        text::quoted(id)
    );
    let name = format!("job {id}");
    let listed = output(command("squeue").args([
        "--noheader",
        "--all",
        "--format=%i %A %U %T %D %N",
        "--jobs",
        job,
    ]));
    let listed = listed.with_context(|| format!("Slurm does not show {name}"))?;
    let parts = Vec::from_iter(
        listed
            .lines()
            .map(|it| Vec::from_iter(it.split_whitespace())),
    );
    ensure!(
        !parts.is_empty(),
        "{name} has ended, or Slurm does not show it to you"
    );

    let mut target = Target {
        name,
        selector: Selector::default(),
        routes: Vec::new(),
    };
    let name = &target.name;
    for part in &parts {
        let [shown, number, user, state, nodes, ref list @ ..] = part[..] else {
            bail!("cannot read squeue's answer on {name}");
        };
        ensure!(
            parts.len() == 1 || !shown.contains('_'),
            "{name} is an array: name one of its tasks, as in {job}_0"
        );
        let user = user.parse()?;
        ensure_access(name, user)?;
        ensure!(
            state == "RUNNING",
            "{name} is {}, not running",
            state.to_lowercase()
        );
        let number = number.parse::<u32>()?.to_string();
        target.selector.user = user;
        target.selector.slurm.push(format!("{number}{step}"));
        if geteuid().as_raw() == user {
            let nodes = nodes.parse()?;
            target.routes.push(Route::Srun { job: number, nodes });
        } else {
            // A step would run as the job's user, who may not be allowed to read stacks.
            let hosts = super::hosts(list.first().copied())?;
            target.routes.extend(hosts.into_iter().map(Route::to));
        }
    }
    Ok(target)
}

/// An srun that has made its own allocation has no variable with the job id, so Slurm is asked.
pub fn step_of_srun(pids: &[u32]) -> Option<String> {
    let is_srun = |pid: &&u32| processes::stat(**pid).is_some_and(|it| it.comm == "srun");
    let sruns = Some(Vec::from_iter(pids.iter().filter(is_srun))).filter(|it| !it.is_empty())?;
    let steps = output(command("scontrol").args(["--oneliner", "show", "step"])).ok()?;
    steps.lines().find_map(|line| {
        let field = |key| line.split(' ').find_map(|it| it.strip_prefix(key));
        let (host, pid) = field("SrunHost:Pid=")?.split_once(':')?;
        let is_ours = is_this_host(host) && sruns.contains(&&pid.parse().ok()?);
        field("StepId=").filter(|_| is_ours).map(String::from)
    })
}

/// The step shares all resources with the job's own steps, and so delays none of them.
pub fn step(job: &str, nodes: usize, program: &Path) -> Command {
    let mut srun = command("srun");
    srun.arg(format!("--jobid={job}"));
    srun.args([format!("--nodes={nodes}"), format!("--ntasks={nodes}")]);
    srun.args([
        "--ntasks-per-node=1",
        "--overlap",
        "--mem=0",
        "--cpu-bind=none",
        "--mpi=none",
    ]);
    srun.args([
        "--job-name=fabwrap-attach",
        "--chdir=/",
        "--input=all",
        "--no-kill",
    ]);
    // A host without ranks is done at once, and the others must go on.
    srun.args(["--wait=0", "--kill-on-bad-exit=0"]);
    // For a site's task prolog.
    srun.env("FABWRAP_DISABLE", "1").arg(program);
    srun
}
