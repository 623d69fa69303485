//! Decides which findings are reason enough for `--on-hang kill`: causes that still hold, and that
//! neither a retry nor a rank's own work can undo.

use std::time::Duration;

use fabwrap_record::log::Doing;

use super::rank_died::abnormal_end;
use super::stalled_pair::is_refused;
use super::stalls::{self, Sign, Stall};
use super::standstill::Standstill;
use crate::job::coverage::silence;
use crate::job::dumps::dumps;
use crate::job::{Job, RankId, Step};
use crate::{Finding, Rule};

/// Those of `findings` that prove a hang.
pub fn proved_hangs<'f>(job: &Job, findings: &'f [Finding]) -> Vec<&'f Finding> {
    let mut causes: Vec<_> = findings.iter().filter(|it| it.is_ongoing_cause()).collect();
    if causes.is_empty() {
        return causes;
    }
    let mut stalls = stalls::find(job);
    stalls.retain(|stall| stall.cleared.is_none() && stall.connection.from.gone().is_none());
    let (spent, retrying): (Vec<_>, Vec<_>) = stalls.iter().partition(|it| is_spent(job, it));
    // A rank may wait for one of another step, as after MPI_Comm_spawn.
    let (dumps, runs) = (dumps(job), |step: &&Step| !job.are_over(job.members(step)));
    let steps = job.steps.iter().filter(runs);
    let standstills: Option<Vec<_>> = steps
        .map(|step| Standstill::at(job, step, &dumps, step.last_heard).filter(|it| it.overdue))
        .collect();
    let standstills = standstills.filter(|all| !all.is_empty() && retrying.is_empty());
    let all_stand = |so: &dyn Fn(&Standstill) -> bool| {
        standstills.as_ref().is_some_and(|all| all.iter().all(so))
    };
    let is_deadlock = all_stand(&|it| is_deadlock(job, it));

    causes.retain(|cause| {
        let any_blamed = |so: fn(&Job, RankId) -> bool| cause.ranks.iter().any(|&it| so(job, it));
        let has_halted_all = || all_stand(&|it| follows_from(job, it, cause));
        let has_dead_connection = || spent.iter().any(|it| holds_up_sender(job, it, cause));
        match cause.rule {
            // A rank that is blocked in the kernel may only wait for a slow file system.
            Rule::RankStuck => any_blamed(is_stopped),
            _ if is_deadlock => true,
            Rule::RankDied => any_blamed(has_failed) && has_halted_all(),
            // A job may live with these limits, and they take in what else is found on their hosts.
            Rule::MemlockLow | Rule::OpenFiles | Rule::ShmSmall => false,
            Rule::IdleHang | Rule::DivergedRanks => false,
            _ => has_dead_connection() || has_halted_all(),
        }
    });
    causes
}

fn doing(job: &Job, rank: RankId) -> Option<Doing> {
    let rank = &job[rank];
    Some(rank.quiet_at(rank.node.last_heard())?.doing)
}

fn is_stopped(job: &Job, rank: RankId) -> bool {
    doing(job, rank) == Some(Doing::Stopped)
}

fn has_failed(job: &Job, rank: RankId) -> bool {
    abnormal_end(&job[rank]).is_some() || silence(job, &job[rank]).is_some()
}

/// Whether its connection has given up, or should have. One that never does gets `--idle`.
fn is_spent(job: &Job, stall: &Stall) -> bool {
    let from = stall.connection.from;
    // The library resends datagrams, and a receiver's refusals use up no transport retry.
    let has_budget = !matches!(stall.sign, Sign::Datagrams(_)) && !is_refused(stall);
    let budget = from.qp.description.retry_budget().filter(|_| has_budget);
    from.qp.error().is_some() || lasted(stall) >= budget.unwrap_or(job.thresholds.idle)
}

/// Without the time for which the job was suspended.
fn lasted(stall: &Stall) -> Duration {
    let node = stall.connection.from.node;
    let resumed = node.time(node.log.resumed);
    node.last_heard().since(stall.since.max(resumed))
}

/// A sender that goes on has found another way.
fn holds_up_sender(job: &Job, stall: &Stall, cause: &Finding) -> bool {
    let (from, to) = (stall.connection.from, stall.connection.to);
    let mut ends = [from].into_iter().chain(to);
    stall.is_between_living()
        && ends.any(|end| cause.hosts.contains(end.node.host))
        && matches!(doing(job, from.rank), Some(Doing::Waiting))
}

/// Each rank is held in a call that only another could end.
fn is_deadlock(job: &Job, standstill: &Standstill) -> bool {
    let mut ranks = standstill.ranks.iter();
    !standstill.may_be_setting_up()
        && ranks.all(|(&rank, still)| still.is_held(job[rank].process.record.pid))
}

/// A job that has worked on for long after a failure has got over it, and so may one that works now.
fn follows_from(job: &Job, standstill: &Standstill, cause: &Finding) -> bool {
    let mut ranks = standstill.ranks.values();
    standstill.since <= cause.since + job.thresholds.idle
        && ranks.all(|still| !matches!(still.doing, Doing::Io | Doing::Computing))
}

#[cfg(test)]
#[path = "tests/proof.rs"]
mod tests;
