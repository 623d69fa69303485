//! When a step came apart: by a rank's death, or because it was told to end.

use std::time::Duration;

use fabwrap_record::log::{Ending, Exit, HEARTBEAT, Status, Time};

use super::{Activity, Span};
use crate::job::{Job, Member, Step};

/// What is left of the difference between two hosts' clocks after correction.
pub const TIE: Duration = Duration::from_secs(1);
/// A job that runs on for this long after a signal was not ended by it, as after one Ctrl-C to srun.
const GRACE: Duration = Duration::from_secs(60);
pub(crate) const SIGABRT: u8 = 6;

pub fn abnormal_end(rank: &Member) -> Option<(Time, Exit)> {
    rank.exit()
        .filter(|(_, exit)| exit.status != Some(Status::Code(0)) || exit.mpi_running)
}

/// When the step was first told to end, if it was. Ranks that ended after that are victims.
pub fn ending(job: &Job, step: &Step) -> Option<Time> {
    let has_ended_it = |&&(at, ending): &&(Time, Ending)| {
        // Ranks and agents may linger after their launcher has obeyed.
        let has_obeyed = job.logs.exit.is_some_and(|(end, _)| end <= at + GRACE);
        let survived =
            matches!(ending, Ending::Signal(_)) && step.last_heard > at + GRACE && !has_obeyed;
        !survived && step.last_heard + HEARTBEAT * 2 >= at
    };
    Some(job.logs.endings.iter().find(has_ended_it)?.0)
}

/// When a rank's watchdog gave up waiting for NCCL: it aborted a communicator, or the process.
pub fn gave_up(job: &Job, rank: &Member) -> Option<Time> {
    let death = abnormal_end(rank);
    // A wait in CUDA that is not seen spins.
    let may_wait = |it: &Span| it.activity.is_waiting() || it.activity == Activity::Computing;
    let before = |at: Time| {
        rank.timeline()
            .at(at - TIE)
            .filter(|it| it.has_enqueued() && may_wait(it))
    };
    // Programs also abort to clear up. So it must lead to a death, or may yet do so after a hang.
    let is_giving_up = |&at: &Time| match death {
        Some((died, _)) => before(at).is_some() && died <= at + GRACE,
        None => {
            let is_overdue =
                before(at).is_some_and(|it| at >= it.last_progress + job.thresholds.idle);
            is_overdue && rank.node.last_heard() <= at + GRACE
        }
    };
    let aborted = rank.process.nccl.gave_up.map(|at| rank.node.time(at));
    aborted.filter(is_giving_up).or_else(|| {
        let (at, exit) = death?;
        let was_waiting = before(at)?.activity.is_waiting();
        (was_waiting && exit.status == Some(Status::Signal(SIGABRT))).then_some(at)
    })
}

/// When the first of its watchdogs did.
pub fn first_gave_up(job: &Job, step: &Step) -> Option<Time> {
    job.members(step)
        .iter()
        .filter_map(|rank| gave_up(job, rank))
        .min()
}

/// Its first death, its ending or the first that gave up, whichever came first.
pub fn collapse(job: &Job, step: &Step) -> Option<Time> {
    let deaths = job.members(step).iter().filter_map(abnormal_end);
    let others = ending(job, step)
        .into_iter()
        .chain(first_gave_up(job, step));
    deaths.map(|(at, _)| at).chain(others).min()
}

/// The last moment before the step began to come apart, or else the latest that is known.
pub fn moment(job: &Job, step: &Step) -> Time {
    collapse(job, step).map_or(step.last_heard, |at| step.last_heard.min(at - TIE))
}
