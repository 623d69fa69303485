//! When a step began to end: by a rank's death, or because it was told to.

use std::time::Duration;

use fabwrap_record::log::{
    Call, Ending, Exit, HEARTBEAT, LastCalls, Raised, Status, Time, own_frame,
};

use super::{Activity, Span};
use crate::job::stacks::describe;
use crate::job::{Job, Member, Step};

/// What is left of the difference between two hosts' clocks after correction.
pub const TIE: Duration = Duration::from_secs(1);
/// A job that runs on for this long after a signal was not ended by it, as after one Ctrl-C to srun.
const GRACE: Duration = Duration::from_secs(60);
pub(crate) const SIGABRT: u8 = 6;
pub(crate) const SIGTERM: u8 = 15;

pub fn abnormal_end(rank: &Member) -> Option<(Time, Exit)> {
    rank.exit()
        .filter(|(_, exit)| exit.status != Some(Status::Code(0)) || exit.mpi_running)
}

/// When the step was first told to end, if it was. Ranks that ended after that are victims.
pub fn ending(job: &Job, step: &Step) -> Option<Time> {
    let has_ended_it = |&&(at, ending): &&(Time, Ending)| {
        // Ranks and agents may linger after their launcher has obeyed.
        let has_obeyed = job.exit.is_some_and(|(end, _)| end <= at + GRACE);
        let survived =
            matches!(ending, Ending::Signal(_)) && step.last_heard > at + GRACE && !has_obeyed;
        !survived && step.last_heard + HEARTBEAT * 2 >= at
    };
    Some(job.logs.endings.iter().find(has_ended_it)?.0)
}

/// When a rank's watchdog gave up waiting for NCCL: it aborted a communicator, or the process.
pub fn gave_up(job: &Job, rank: &Member) -> Option<Time> {
    let death = abnormal_end(rank);
    // An unobserved wait in CUDA spins, and so looks like computing.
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

/// The exception that ended it. One that it has caught and logged may be followed by any exit status.
pub fn raised<'a>(rank: &Member<'a>) -> Option<&'a Raised> {
    let ((at, raised), (died, exit)) = (rank.process.raised.as_ref()?, rank.exit()?);
    // Python exits with 1, unless the launcher or a failed clean-up ends it first.
    let fits = matches!(
        exit.status,
        Some(Status::Code(1) | Status::Signal(SIGABRT | SIGTERM))
    );
    (fits && rank.node.time(*at) + GRACE >= died).then_some(raised)
}

/// As in `raised ValueError at step (train.py:80)`.
pub fn exception(raised: &Raised) -> Option<String> {
    let frame = own_frame(&Vec::from_iter(&raised.frames)).or(raised.frames.first())?;
    Some(format!("raised {} at {}", raised.kind, describe(frame)))
}

/// The calls that it was in, and its last one if that returned an error, at which the program may have ended.
pub fn fatal_calls(last: &LastCalls) -> impl Iterator<Item = &Call> {
    let has_failed = |call: &&Call| last.failed.as_ref().is_some_and(|it| it.0 == call.name);
    let failed = last.calls.last.iter().filter(has_failed);
    last.calls.current.iter().chain(failed)
}

/// Whether it failed because its library had lost a peer, or had waited too long for one.
pub fn lost_peer(rank: &Member) -> bool {
    let has_said_so = raised(rank).is_some_and(|it| it.is_about_peer);
    abnormal_end(rank).is_some_and(|(_, exit)| exit.lost_peer || has_said_so)
}

/// The ranks that had gone by the time that the first failed after losing a peer, and when they went.
/// A rank that fails closes its connections first, and its peers may well end before it does.
pub fn ended_before_peer_failure<'j, 'a>(
    job: &'j Job<'a>,
    step: &Step,
) -> Vec<(Time, &'j Member<'a>)> {
    let members = job.members(step);
    let victims = members.iter().filter(|it| lost_peer(it));
    let first = victims.filter_map(|it| Some(it.exit()?.0)).min();
    let gone = members
        .iter()
        .filter(|it| !lost_peer(it))
        .filter_map(|rank| {
            let (ended, _) = rank.exit()?;
            let left = rank.process.left.map(|at| rank.node.time(at));
            Some((
                left.filter(|&at| at + GRACE >= ended).unwrap_or(ended),
                rank,
            ))
        });
    gone.filter(|it| Some(it.0) <= first).collect()
}

/// When the first rank's wait ran into its library's timeout, which then ended that rank.
pub fn timed_out(job: &Job, step: &Step) -> Option<Time> {
    let victims = job.members(step).iter().filter(|it| lost_peer(it));
    let waits = victims.filter_map(|rank| {
        let (died, _) = rank.exit()?;
        let last = rank
            .timeline()
            .spans()
            .rfind(|it| it.activity.is_waiting())?;
        Some(last.until.unwrap_or(died)).filter(|&it| it + GRACE >= died)
    });
    waits
        .min()
        .filter(|_| ended_before_peer_failure(job, step).is_empty())
}

/// When the first of the step's watchdogs or timeouts fired.
pub fn first_gave_up(job: &Job, step: &Step) -> Option<Time> {
    let watchdogs = job
        .members(step)
        .iter()
        .filter_map(|rank| gave_up(job, rank));
    watchdogs.chain(timed_out(job, step)).min()
}

/// Its first death, its ending or the first that gave up, whichever came first.
pub fn collapse(job: &Job, step: &Step) -> Option<Time> {
    let deaths = job.members(step).iter().filter_map(abnormal_end);
    let others = ending(job, step)
        .into_iter()
        .chain(first_gave_up(job, step));
    deaths.map(|(at, _)| at).chain(others).min()
}

/// The last moment before the step's [`collapse`], or else the latest that is known.
pub fn moment(job: &Job, step: &Step) -> Time {
    collapse(job, step).map_or(step.last_heard, |at| step.last_heard.min(at - TIE))
}
