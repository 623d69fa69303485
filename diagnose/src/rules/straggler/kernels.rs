//! Judges by NCCL's events. A collective ends on all its GPUs at about the same time, so the one
//! that starts last has the shortest kernels.
//!
//! Times are summed over all communicators: a rank that is late in one only because it was kept
//! waiting in another has then waited like the rest.

use fabwrap_record::log::KernelTimes;

use super::{RULE, work};
use crate::logs::KernelLog;
use crate::rules::prelude::*;

const FEWEST_COLLECTIVES: u64 = 20;
/// With a larger share of their time in sends and receives, the ranks may be stages of a pipeline.
const IN_TRANSFERS: f64 = 0.1;
const SHORTEST_SPAN: u64 = 5000;
/// The share of their time that all others spend longer in collectives, and at least twice as long.
const GAP: f64 = 0.25;
/// Ranks whose numbers of operations a second differ by more than this do different work.
const SAME_RATE: f64 = 1.5;

/// One rank's time, in shares.
struct Shares<'a> {
    rank: &'a Member<'a>,
    times: KernelTimes,
    in_collectives: f64,
    unfed: f64,
}

pub fn are_seen(scope: &Scope) -> bool {
    let has_events = |log: &KernelLog| log.whole.finished >= FEWEST_COLLECTIVES;
    let mut ranks = scope.members.iter();
    ranks.all(|rank| rank.kernel_times().is_some_and(has_events))
}

pub fn judge(scope: &Scope) -> Option<Finding> {
    judge_by(scope, KernelLog::recent).or_else(|| judge_by(scope, |log| log.whole))
}

fn judge_by(scope: &Scope, period: fn(&KernelLog) -> KernelTimes) -> Option<Finding> {
    let program = scope.members.first()?.program();
    let all = scope.members.iter().map(|rank| {
        let times = period(rank.kernel_times()?);
        let share = |time: u64| time as f64 / times.span as f64;
        let is_comparable = rank.program() == program
            && times.finished >= FEWEST_COLLECTIVES
            && times.span >= SHORTEST_SPAN
            && share(times.in_transfers) <= IN_TRANSFERS;
        is_comparable.then(|| Shares {
            rank,
            times,
            in_collectives: share(times.in_collectives),
            unfed: share(times.unfed),
        })
    });
    let mut all: Vec<_> = all.collect::<Option<_>>()?;
    let rate = |it: &Shares| it.times.finished as f64 / it.times.span as f64;
    let (slowest, fastest) = all.iter().map(rate).minmax().into_option()?;
    (fastest <= slowest * SAME_RATE).then_some(())?;

    all.sort_by(|one, other| one.in_collectives.total_cmp(&other.in_collectives));
    // Ranks that wait for the late one in a broadcast have short kernels too, so several prove nothing.
    let is_all_timed = all.iter().all(|it| it.times.untimed < FEWEST_COLLECTIVES);
    let most = if is_all_timed { all.len() / 4 } else { 1 };
    let mut fewest = all.windows(2).take(most.max(1));
    let count = 1 + fewest.position(|two| {
        let (own, next) = (two[0].in_collectives, two[1].in_collectives);
        next - own >= GAP && next >= own * 2.0
    })?;
    Some(describe(scope, &all[..count], &all[count..]))
}

fn describe<'a>(scope: &Scope<'a>, late: &[Shares<'a>], rest: &[Shares]) -> Finding {
    let (own, next) = (&late[late.len() - 1], &rest[0]);
    let ranks = Vec::from_iter(late.iter().map(|it| it.rank));

    // While the others wait, a late CPU has enqueued nothing, and a late GPU has yet to get there.
    let usual = rest.iter().map(|it| it.unfed).sum::<f64>() / rest.len() as f64;
    let is_cpu = |it: &Shares| it.unfed - usual >= (next.in_collectives - it.in_collectives) / 2.0;
    let (which, how, fix) = match late.iter().map(is_cpu).all_equal_value() {
        Ok(false) => (
            ": its GPU is late",
            "it enqueues them in time, and its GPU starts them late",
            "check that GPU's clocks and throttling, other processes on it, and its share of the work",
        ),
        Ok(true) => (
            ": its CPU is late",
            "it enqueues them late",
            "check that rank's input, its CPUs, and whether it waits for its GPU just before it enqueues",
        ),
        Err(_) => (
            "",
            "some enqueue them late, and others' GPUs start them late",
            "check those ranks' share of the work, their input, and their CPU and GPU clocks",
        ),
    };
    let mut finding = scope.finding(RULE, Level::Suspect, &ranks);
    let (placed, cost) = (
        scope.job.placed(&ranks),
        text::percent(next.in_collectives - own.in_collectives),
    );
    finding.summary = format!(
        "the rest keep waiting for {placed}, which costs the job {cost} of its time{which}"
    );
    let [short, long, unfed, others] =
        [own.in_collectives, next.in_collectives, own.unfed, usual].map(|it| it * 100.0);
    let operations = text::count(own.times.finished, "operation");
    let span = text::duration(Duration::from_millis(own.times.span));
    let evidence = [
        format!(
            "its kernels are the shortest: collectives take {short:.0}% of its time, and {long:.0}% or more on every other rank"
        ),
        format!(
            "{how}: it has none enqueued for {unfed:.0}% of its time, the others for {others:.0}%"
        ),
        format!("timed on the GPU, over {operations} in {span}"),
    ];
    finding.cite(Signal::Kernels, evidence);
    finding.fix = fix.into();
    if late.iter().all(is_cpu) {
        work::explain(scope, &ranks, false, &mut finding);
    }
    finding
}
