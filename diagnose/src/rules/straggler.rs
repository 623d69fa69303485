//! `straggler`: the rest keep waiting for some ranks.

mod kernels;
mod work;

use fabwrap_record::log::Rank;

use super::prelude::*;
use super::slowdown::{self, COSTLY, Part};
use crate::model::time::{ALWAYS, Lateness, Waits};

pub const RULE: Rule = Rule::new("straggler", Domain::Unknown, 94, Signal::Calls)
    .shows(SlowRank)
    .causes(&[causes(&[LateSteps], Anywhere, Always)]);
pub const CHECK: Check = Check::single(&[RULE], &[Signal::Calls], judge);

/// A rank that has been late for less than this may be warming up, and its stacks are not yet sampled.
const SETTLED: Duration = Duration::from_secs(15);

fn judge(scope: &Scope) -> Option<Finding> {
    if kernels::are_seen(scope) {
        return kernels::judge(scope);
    }
    let is_by_late_ranks =
        |it: &&_| slowdown::parts(scope, it).is_some_and(|it| it[0].0 == Part::Late);
    let onset = scope.slowdown.as_ref().filter(is_by_late_ranks);
    let since_onset =
        onset.and_then(|it| Some((Some(it), Waits::of(scope.members, &it.period)?.lateness()?)));
    // A slowdown that has not yet lasted long enough must not change who counts as a steady straggler.
    let pending = (scope.slowdown.as_ref()).filter(|it| !slowdown::counts(scope, it));
    let until = pending.map_or(ALWAYS.end, |it| it.period.start);
    let steady = || {
        Some((
            None,
            Lateness::of(scope.members, scope.steps.as_ref(), until)?,
        ))
    };
    let (onset, lateness) = match pending {
        Some(_) => steady().or(since_onset),
        None => since_onset.or_else(steady),
    }?;
    let is_pending = pending.and(onset).is_some();

    let is_settled = scope.is_over() || (lateness.own.length >= SETTLED && !is_pending);
    let matters = match onset.filter(|_| !is_pending) {
        Some(it) => it.goes_on() || slowdown::was_costly(scope, it),
        None => is_settled && lateness.cost >= COSTLY && !may_be_by_design(scope, &lateness),
    };
    let mut finding = scope.finding(RULE, Level::suspect_or_note(matters), &lateness.ranks);
    finding.since = onset.map_or(lateness.own.since, |it| it.period.start);
    if onset.is_some_and(|it| !it.goes_on()) {
        finding.clear(finding.level);
    }
    describe(scope, &lateness, &mut finding);
    work::explain(scope, &lateness.ranks, lateness.is_by_turns, &mut finding);
    Some(finding)
}

/// An MPI program's root often has work of its own, and the stages of a pipeline are seldom even. In training all
/// do the same steps.
fn may_be_by_design(scope: &Scope, lateness: &Lateness) -> bool {
    let is_pipeline = |it: &Member| it.node.log.calls.as_ref().is_some_and(|it| it.is_one_way);
    let trains = |it: &Member| it.record().place.is_some() && it.record().mpi_world.is_none();
    let is_root = |it: &&Member| it.number == Rank(0) && !trains(it) && !lateness.is_on_gpu;
    lateness.ranks.iter().all(is_root) || scope.members.iter().any(is_pipeline)
}

fn describe(scope: &Scope, lateness: &Lateness, finding: &mut Finding) {
    let (late, own) = (scope.job.placed(&lateness.ranks), lateness.own);
    let [cost, least, usual, excess] =
        [lateness.cost, own.in_calls(), lateness.usual, own.late].map(text::percent);
    let first = scope.job.rank_list(&lateness.ranks[..1]);
    let (what, how) = match (lateness.is_by_turns, lateness.is_on_gpu) {
        (true, _) => (
            match lateness.ranks.len() {
                1 => format!("in some steps the rest wait for {late}"),
                _ => format!("{late} take turns at keeping the rest waiting"),
            },
            format!(
                "{first} works longer than usual in some steps, for {excess} of its time, and waits in the others"
            ),
        ),
        (false, is_on_gpu) => (
            format!("the rest keep waiting for {late}"),
            format!(
                "{first} spends {least} of its time waiting {}, and the rest {usual}",
                if is_on_gpu {
                    "for its GPU"
                } else {
                    "for others"
                }
            ),
        ),
    };
    finding.summary = format!("{what}, which costs the job {cost} of its time");
    finding.add(format!("{how}, over {}", text::duration(own.length)));
    finding.fix = match lateness.is_on_gpu {
        true => "its CPU is late, not its GPU: check its data loading, its share of the work and its CPUs",
        false => "check its share of the work, its input and its CPUs; if the fault follows the host when you reorder them, it is the node's",
    }.into();
}
