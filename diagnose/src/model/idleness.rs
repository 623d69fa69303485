//! For how long a running job has done nothing, whatever the cause. The wrapper acts on this.

use std::time::Duration;

use fabwrap_record::log::{Communicator, HEARTBEAT, Time};

use super::standstill::all_quiet;
use super::{Activity, Span, coverage, launch};
use crate::job::{Job, Member, Step};

/// Since when a running step has been so idle that a dump is due.
pub fn idle_time(job: &Job) -> Option<Time> {
    let latest = job.steps.iter().map(|step| step.last_heard).max()?;
    let is_running = |step: &&Step| step.last_heard + HEARTBEAT * 4 >= latest;
    let running = job.steps.iter().filter(is_running);
    let idle = running.filter_map(|step| {
        let (since, ranks) = all_quiet(job, step, step.last_heard)?;
        let mut spans = ranks.iter().map(|(_, span)| span);
        // A rank may wait for NCCL in a CUDA call that only its stack shows.
        let may_wait = |it: &Span| {
            it.activity.is_waiting() || (it.has_enqueued() && it.activity != Activity::UsingGpu)
        };
        (step.last_heard >= since + job.thresholds.idle
            && spans.clone().all(|it| it.activity != Activity::Io)
            && spans.any(may_wait))
        .then_some(since)
    });
    idle.max()
}

/// Whether only a new dump can tell if the job waits: its ranks, or the launchers that have yet to
/// start them, have long done the same, and some of them are idle. `dumped` is when the last dump
/// was taken.
pub fn may_wait_unseen(job: &Job, dumped: Option<Time>) -> bool {
    let is_due = |since: Time, now| {
        let due = since + job.thresholds.idle;
        dumped < Some(due) && due <= now
    };
    let rests = |step: &Step| {
        let (_, ranks) = all_quiet(job, step, step.last_heard)?;
        let mut activities = ranks.iter().map(|it| it.1.activity);
        let has_peers = job.members(step).len() > 1 || step.size > Some(1);
        let may_wait = activities.clone().all(|it| it != Activity::Io)
            && activities.any(|it| !it.is_heavy_work());
        let since = ranks.iter().map(|it| it.1.since).max()?;
        Some(has_peers && may_wait && is_due(since, step.last_heard))
    };
    let mut launchers = launch::pending_launchers(job);
    job.steps.iter().any(|it| rests(it) == Some(true))
        || launchers.any(|it| it.changes().any(|since| is_due(since, it.moment)))
}

/// For how long none of `ranks` has made progress or done I/O.
///
/// Ranks that all compute do not stand still, unless they use NCCL, whose waits spin on the CPU, and
/// none of their CUDA calls is seen to return.
pub fn stood_still<'r>(
    job: &Job,
    ranks: impl IntoIterator<Item = &'r Member<'r>>,
) -> Option<Duration> {
    let (mut since, mut now, mut first_to_rest) = (Time::default(), None, None::<Time>);
    for rank in ranks {
        if let Some((ended, _)) = rank.exit() {
            since = since.max(ended);
            continue;
        }
        let heard = rank.node.last_heard();
        now = now.max(Some(heard));
        if coverage::silence(job, rank).is_some() {
            since = since.max(heard);
            continue;
        }
        let span = rank.timeline().latest()?;
        (span.activity != Activity::Io).then_some(())?;
        let end_of = |activity| {
            let last = rank.timeline().spans().rfind(|it| it.activity == activity);
            last.and_then(|it| it.until).unwrap_or(span.last_progress)
        };
        since = since.max(span.last_progress).max(end_of(Activity::Io));
        let mut communicators = span.calls.iter().flat_map(|calls| &calls.communicators);
        let rests_since = match span.activity {
            Activity::UsingGpu => continue,
            _ if communicators.any(Communicator::is_nccl) => span.last_progress,
            Activity::Computing => continue,
            _ => end_of(Activity::Computing),
        };
        first_to_rest = Some(first_to_rest.map_or(rests_since, |it| it.min(rests_since)));
    }
    Some(now?.since(since.max(first_to_rest?)))
}
