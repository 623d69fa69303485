//! `cpu-contended`: a process outside the job takes a rank's CPU.

use fabwrap_record::log::{Contention, Rival};

use super::SLOWS_STEPS;
use crate::job::placement::cpu_list;
use crate::rules::prelude::*;

/// The rival may as well be a process of the same user, or a job that shares the host by design.
const RULE: Rule = Rule::new("cpu-contended", Domain::Unknown, 85, Signal::Cpu).causes(SLOWS_STEPS);
pub const CHECK: Check = Check::single(&[RULE], &[], judge);

/// Contention counts if it lasts for the rank's time divided by this, clamped to `BOUNDS`. Any host has short bursts.
const PART: u32 = 3;
const BOUNDS: [Duration; 2] = [Duration::from_secs(4), Duration::from_secs(300)];

pub fn of<'a>(rank: &Member<'a>) -> Option<&'a Contention> {
    let least = (rank.cpu_time().sampled / PART).clamp(BOUNDS[0], BOUNDS[1]);
    let mut all = rank.cpu_logs().filter_map(|it| it.contention.as_deref());
    all.find(|it| Duration::from_millis(it.lasted) >= least)
}

fn judge(scope: &Scope) -> Option<Finding> {
    // Ranks that spin in a hang lose nothing by it.
    let working = scope
        .members
        .iter()
        .filter(|it| !it.timeline().waits_at(scope.moment));
    let all = Vec::from_iter(working.filter_map(|rank| Some((rank, of(rank)?))));
    let (job, ranks) = (scope.job, Vec::from_iter(all.iter().map(|it| it.0)));
    let &(_, worst) = all.iter().max_by_key(|it| it.1.waited)?;
    let mut finding = scope.finding(RULE, Level::Suspect, &ranks);
    finding.summary = format!(
        "another process, outside the job, takes CPU time from {}",
        job.placed(ranks)
    );
    let share = 100.0 * worst.waited as f64 / (worst.waited as f64 + worst.ran as f64).max(1.0);
    let (lasted, cpus) = (
        text::duration(Duration::from_millis(worst.lasted)),
        cpu_list(&worst.cpus),
    );
    finding.add(format!("for {lasted} a rank spent {share:.0}% of its time waiting for {cpus}, where the job's own threads would fit"));
    let rival = |it: &Rival| format!("{} (pid {}) ran on {}", it.name, it.pid, cpu_list(&it.cpus));
    let unseen = "that process cannot be seen from the job, or did not last";
    let lines = all.iter().flat_map(|&(rank, it)| {
        let seen = it.rivals.iter().map(rival);
        let lines = seen.chain(it.rivals.is_empty().then(|| unseen.into()));
        lines.map(move |line| (rank, line))
    });
    finding.add_by_hosts(lines);
    finding.fix = "end it, or give the two different CPUs: each mpirun binds from core 0 on, unless it gets --bind-to none or --cpu-set. Under Slurm, ask for --exclusive".into();
    Some(finding)
}
