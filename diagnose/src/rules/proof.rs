//! Decides which findings are reason enough for `--on-hang kill`: causes that still hold, and that
//! neither a retry nor a rank's own work can undo.

use super::environment::scarcity;
use super::prelude::*;
use super::{diverged_ranks, rank_died, rank_stuck};
use crate::job::{Connection, Step};
use crate::model::coverage::silence;
use crate::model::ending::abnormal_end;
use crate::model::link::{Proof, Stall};
use crate::model::standstill::Standstill;

type Stalled<'a> = (&'a Connection<'a>, &'a Stall);

/// Those of `findings` that prove a hang.
pub fn proved_hangs<'f>(job: &Job, findings: &'f [Finding]) -> Vec<&'f Finding> {
    let mut causes: Vec<_> = findings.iter().filter(|it| it.is_ongoing_cause()).collect();
    if causes.is_empty() {
        return causes;
    }
    let model = Model::new(job);
    let links = model.links.iter();
    let stalls = links.filter_map(|link| link.rdma().zip(link.open_stall()));
    let open = stalls.filter(|(connection, _)| connection.from.gone().is_none());
    let (spent, retrying): (Vec<_>, Vec<_>) = open.partition(|it| is_out_of_retries(job, it));

    // A rank may wait for one of another step, as after MPI_Comm_spawn.
    let runs = |step: &&Step| !job.are_over(job.members(step));
    let steps = job.steps.iter().filter(runs);
    let standstills: Option<Vec<_>> = steps
        .map(|step| {
            Standstill::at(job, step, &model.dumps, step.last_heard).filter(|it| it.overdue)
        })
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
        let is_limit = |it: &Subject| matches!(it, Subject::Limit(_));
        match cause.shows() {
            // A rank that is blocked in the kernel may only wait for a slow file system.
            _ if cause.rule == rank_stuck::RULE => any_blamed(is_stopped),
            _ if is_deadlock => true,
            _ if cause.rule == rank_died::RULE => any_blamed(has_failed) && has_halted_all(),
            _ if cause.rule == diverged_ranks::RULE => {
                all_stand(&|it| it.waits_for_nccl() && it.all_wait()) && has_halted_all()
            }
            Some(Deadlock) => false,
            // A driver may answer again, and a rank may outlive an Xid.
            _ if cause.rule.source == Signal::Gpus => {
                (any_blamed(has_failed) || any_blamed(has_lost_gpu)) && has_halted_all()
            }
            // A job may run on under a limit, and a limit's finding absorbs the other findings on its hosts.
            _ if cause.settings.iter().any(is_limit) => false,
            _ if cause.rule == scarcity::SHM_SMALL => false,
            _ => has_dead_connection() || has_halted_all(),
        }
    });
    causes
}

fn activity(job: &Job, rank: RankId) -> Option<Activity> {
    Some(job[rank].timeline().latest()?.activity)
}

fn is_stopped(job: &Job, rank: RankId) -> bool {
    activity(job, rank) == Some(Activity::Stopped)
}

fn has_failed(job: &Job, rank: RankId) -> bool {
    abnormal_end(&job[rank]).is_some() || silence(job, &job[rank]).is_some()
}

fn has_lost_gpu(job: &Job, rank: RankId) -> bool {
    job[rank].gpus().any(|it| it.gpu.is_lost)
}

/// Whether the connection has used up its retries, or should have by now. With endless retries, `--idle` is the limit.
fn is_out_of_retries(job: &Job, (connection, stall): &Stalled) -> bool {
    let from = connection.from;
    // The library resends datagrams, and a receiver's refusals use up no transport retry.
    let has_budget = !matches!(stall.proof, Proof::Datagrams(_)) && !stall.is_refused;
    let budget = from.qp.description.retry_budget().filter(|_| has_budget);
    // Without the time for which the job was suspended.
    let resumed = from.node.time(from.node.log.resumed);
    let lasted = from.node.last_heard().since(stall.since.max(resumed));
    from.qp.error().is_some() || lasted >= budget.unwrap_or(job.thresholds.idle)
}

/// A sender that goes on has found another way.
fn holds_up_sender(job: &Job, (connection, stall): &Stalled, cause: &Finding) -> bool {
    let mut ends = connection.known_ends();
    stall.is_peer_alive()
        && ends.any(|end| cause.hosts.contains(end.node.host))
        && activity(job, connection.from.rank).is_some_and(Activity::is_waiting)
}

/// Each rank is held in a call that only another could end.
fn is_deadlock(job: &Job, standstill: &Standstill) -> bool {
    let mut ranks = standstill.ranks.iter();
    !standstill.may_be_setting_up()
        && ranks.all(|(&rank, still)| still.is_held(job[rank].record().pid))
}

/// A job that kept working long after a failure has recovered from it, and one that works now may yet recover.
fn follows_from(job: &Job, standstill: &Standstill, cause: &Finding) -> bool {
    let mut ranks = standstill.ranks.values();
    standstill.since <= cause.since + job.thresholds.idle
        && ranks.all(|still| !still.activity.is_work())
}
