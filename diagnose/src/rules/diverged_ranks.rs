//! `diverged-ranks`: members of a communicator disagree on its collectives, and nothing moves.

use std::cmp::Reverse;

use fabwrap_record::log::Communicator;

use super::prelude::*;
use crate::grouping::minority;
use crate::model::ending::abnormal_end;
use crate::model::nccl::Holdup;
use crate::model::nccl::agreement::{self, Disagreement};
use crate::model::standstill::Standstill;

pub const RULE: Rule = Rule::new("diverged-ranks", Domain::Program, 18, Signal::Calls)
    .shows(Deadlock)
    .causes(&[HANGS]);
pub const CHECK: Check = Check::step(&[RULE], &[], |scope| {
    let cycles = scope.waits.iter().flat_map(|waits| &waits.cycles);
    let in_calls = cycles.filter_map(|it| {
        let standstill = scope.standstill.as_ref()?;
        judge(scope, standstill, &it.ranks).or_else(|| by_stacks(scope, standstill))
    });
    Vec::from_iter(in_calls.chain(enqueued(scope)))
});

const FIX: &str = "this is the program, not the fabric: every member must call the same collectives in the same order, with the same root and size, so find where this call comes to differ";

pub struct Dispute<'a> {
    /// As a rank that waits in the collective has it.
    communicator: &'a Communicator,
    odd: BTreeSet<RankId>,
    what: String,
}

/// What the ranks of a wait cycle disagree on, if anything.
pub fn dispute<'a>(standstill: &Standstill<'a>, cycle: &BTreeSet<RankId>) -> Option<Dispute<'a>> {
    let ranks = cycle.iter().map(|rank| &standstill.ranks[rank]);
    let entered = ranks.flat_map(|still| still.collectives());
    let entered: BTreeMap<_, _> = entered.map(|it| ((&it.id, it.collectives), it)).collect();
    let disputes = entered.into_values().filter_map(|it| {
        different_calls(standstill, it).or_else(|| different_counts(standstill, cycle, it))
    });
    // A rank that waits in one communicator is missing from the next too. The rank that caused the
    // hang differs in all of its communicators.
    let by_odd = disputes.grouped_by(|it| it.odd.clone()).into_iter();
    let (_, alike) = by_odd.min_by_key(|(odd, alike)| (odd.len(), Reverse(alike.len())))?;
    alike
        .into_iter()
        .min_by_key(|it| Reverse(it.communicator.size))
}

/// Where no call was hooked: the ranks that wait at another line of Python than most, or in another MPI
/// function than the collective that most are in.
pub fn odd_ones_out(standstill: &Standstill) -> Option<BTreeSet<RankId>> {
    if standstill.is_meeting() {
        return None;
    }
    let lines = standstill.ranks.iter().map(|(&rank, still)| {
        let (wait, line) = (still.unhooked?, still.whereabouts()?.python_line());
        Some((line.unwrap_or(wait.name.into()), rank))
    });
    let groups = lines.collect::<Option<Vec<_>>>()?.into_iter().grouped();
    let odd = Some(minority(groups.into_values().collect()));
    let odd = odd.filter(|it| it.len() * 2 < standstill.ranks.len())?;
    let (_, usual) = standstill.ranks.iter().find(|it| !odd.contains(it.0))?;
    let should_agree =
        usual.unhooked?.is_mpi_collective() || usual.whereabouts()?.python_line().is_some();
    should_agree.then_some(odd)
}

fn by_stacks(scope: &Scope, standstill: &Standstill) -> Option<Finding> {
    let (job, odd) = (scope.job, odd_ones_out(standstill)?);
    let mut finding = Finding::blaming(job, RULE, standstill.since, &odd);
    finding.level = Level::Suspect;
    let (odd, lasted) = (job.placed(odd), text::duration(standstill.lasted));
    finding.summary =
        format!("all ranks have waited for {lasted}, {odd} at a different line from the rest");
    finding.cite(Signal::Stacks, standstill.all_evidence(job));
    finding.fix = FIX.into();
    Some(finding)
}

fn judge(scope: &Scope, standstill: &Standstill, cycle: &BTreeSet<RankId>) -> Option<Finding> {
    let (job, dispute) = (scope.job, dispute(standstill, cycle)?);
    let (id, what) = (&dispute.communicator.id, dispute.what);
    let mut finding = Finding::blaming(job, RULE, standstill.since, &dispute.odd);
    // NCCL's calls only enqueue, so counts also drift apart when the transport hangs.
    finding.level = Level::cause_or_suspect(!dispute.communicator.is_nccl());
    finding.summary = format!("{} {what} on {id}", job.placed(dispute.odd));
    finding.add_all(standstill.evidence(job, members(standstill, id).map(|(rank, _)| rank)));
    let by_count = members(standstill, id).map(|(rank, it)| (it.collectives, rank));
    let line = |(count, ranks): (_, Vec<_>)| format!("{count} by {}", job.rank_list(ranks));
    let counts = text::at_most(4, "count", by_count.grouped().into_iter().map(line));
    finding.add(format!("collectives entered: {}", counts.join("; ")));
    let lasted = text::duration(standstill.lasted);
    finding.add(format!(
        "no rank has made progress for {lasted}, and no connection is stalled"
    ));
    finding.add_all(scope.watchdog_evidence());
    finding.fix = FIX.into();
    Some(finding)
}

/// For NCCL calls that have returned after enqueuing, so that no rank waits in them.
fn enqueued(scope: &Scope) -> Option<Finding> {
    match (&scope.holdup, &scope.standstill) {
        (Some(Holdup::Disagreement(it)), Some(standstill)) => {
            let mut finding = explain(scope, it, "enqueued", standstill.since);
            finding.add_all(standstill.all_evidence(scope.job));
            finding.add_all(scope.watchdog_evidence());
            Some(finding)
        }
        // When a rank closes its connections, those that still need them may fail at once.
        (_, None) if scope.ending().is_none() => {
            let first_death = scope
                .members
                .iter()
                .filter_map(abnormal_end)
                .map(|it| it.0)
                .min()?;
            let left = agreement::departure(scope.members, None)?;
            let exits = left.odd.iter().filter_map(|&rank| scope.job[rank].exit());
            let last = exits
                .map(|(at, _)| at)
                .max()
                .filter(|&at| at < first_death)?;
            Some(explain(scope, &left, "enqueued", last))
        }
        _ => None,
    }
}

/// `verb` is what each side did with its call.
pub fn explain(scope: &Scope, it: &Disagreement, verb: &str, since: Time) -> Finding {
    let job = scope.job;
    let mut finding = Finding::blaming(job, RULE, since, &it.odd);
    finding.level = Level::cause_or_suspect(it.is_proved);
    finding.summary = format!("{} {} on {}", job.placed(&it.odd), it.what, it.communicator);
    let sides = it.sides.iter().sorted_by_key(|(ranks, _)| ranks.len());
    let line = |(ranks, calls): &(Vec<_>, _)| format!("{} {verb} {calls}", job.rank_list(ranks));
    finding.list(4, "group", sides.map(line));
    finding.fix = FIX.into();
    finding
}

/// The ranks that have this communicator, and what each has done on it.
fn members<'a>(
    standstill: &Standstill<'a>,
    id: &str,
) -> impl Iterator<Item = (RankId, &'a Communicator)> {
    let ranks = standstill.ranks.iter();
    ranks.filter_map(move |(&rank, still)| Some((rank, still.communicator(id)?)))
}

fn different_calls<'a>(
    standstill: &Standstill,
    communicator: &'a Communicator,
) -> Option<Dispute<'a>> {
    let number = communicator.collectives;
    let level = members(standstill, &communicator.id).filter(|(_, it)| it.collectives == number);
    // The large-count form of a call matches the plain one.
    let calls = level
        .filter_map(|(rank, it)| Some((it.last_collective.as_ref()?.trim_end_matches("_c"), rank)));
    let by_name = calls.grouped();
    let names = by_name.keys().join(" against ");
    let what = format!("made a different call from the rest ({names}) as collective {number}");
    (by_name.len() > 1).then(|| Dispute {
        communicator,
        odd: minority(by_name.into_values().collect()),
        what,
    })
}

fn different_counts<'a>(
    standstill: &Standstill,
    cycle: &BTreeSet<RankId>,
    communicator: &'a Communicator,
) -> Option<Dispute<'a>> {
    let (late, ahead): (BTreeMap<_, _>, BTreeMap<_, _>) = members(standstill, &communicator.id)
        .partition(|(_, it)| it.collectives < communicator.collectives);
    let name = communicator.last_collective.as_deref();
    let name = name.unwrap_or("a collective");
    let call = |rank| Some(&standstill.ranks[rank].blocking_calls().first()?.name);

    let (odd, what): (BTreeSet<_>, _) =
        if ahead.len() < late.len() && late.keys().map(call).all_equal() {
            let odd = ahead.into_keys().collect();
            (odd, format!("called {name}, and the rest did not"))
        } else {
            let odd = late.into_keys().filter(|it| cycle.contains(it)).collect();
            (
                odd,
                format!("never entered the {name} that the rest wait in"),
            )
        };
    (!odd.is_empty()).then_some(Dispute {
        communicator,
        odd,
        what,
    })
}
