//! Says from stack samples what a late rank does more of than the rest, and whose fault that is.

use fabwrap_record::log::{Hotspot, Hotspots, Work};

use crate::job::stacks::describe;
use crate::rules::prelude::*;

/// The share of its time that a rank must spend more in one place, or waiting for a CPU.
const MORE: f64 = 0.1;
const MOST_PLACES: usize = 2;
/// How many times as long arithmetic takes on a slow CPU, and at most on one that is as fast.
const SLOW_CPU: f64 = 1.25;
const SAME_CPU: f64 = 1.1;
/// A rank that spends this many times as long in a place as another has work that the other has not.
const OTHER_WORK: f64 = 8.0;
const MAJOR_FAULTS_A_SECOND: u64 = 50;

type Sampled<'a> = (&'a Member<'a>, &'a Hotspots);

/// What is at fault, and what to do.
type Verdict = (Domain, &'static str);

fn share(part: u32, whole: u32) -> f64 {
    f64::from(part) / f64::from(whole.max(1))
}

fn words(spot: &Hotspot) -> String {
    let place = spot
        .frame
        .as_ref()
        .map(|it| match (&it.function, &it.module) {
            (None, Some(module)) => format!(" in {}", text::file_name(module)),
            (Some(function), Some(module)) => {
                let name = function.rsplit_once('(').map_or(&**function, |it| it.0);
                format!(" in {name} ({})", text::file_name(module))
            }
            _ => format!(" at {}", describe(it)),
        });
    let work = match spot.work {
        Work::Communicating => "communicating",
        Work::CollectingGarbage => "collecting garbage",
        Work::Loading => "loading data",
        Work::Io => "waiting for I/O",
        Work::Sleeping => "asleep",
        Work::Computing => "computing",
    };
    format!("{work}{}", place.unwrap_or_default())
}

pub fn explain<'a>(
    scope: &Scope<'a>,
    late: &[&'a Member<'a>],
    is_by_turns: bool,
    finding: &mut Finding,
) -> Option<()> {
    let sampled = |rank: &'a Member<'a>| Some((rank, rank.hotspots(finding.since)?));
    let all = late.iter().copied().filter_map(sampled);
    let own @ (rank, spots) = all
        .rev()
        .max_by_key(|it| it.1.late * u32::from(is_by_turns))?;
    let rest = scope
        .members
        .iter()
        .filter(|it| !finding.ranks.contains(&it.id));
    let other = rest.filter_map(sampled).find(|it| it.1.samples > 0);

    let name = scope.job.rank_list([rank]);
    let mut lines = Vec::new();
    let places = places(spots, other.map(|it| it.1), is_by_turns);
    // A slow CPU stretches all work alike, and a rank with no work to compare leaves it open.
    let is_other_work = |it: &(_, f64, f64)| it.2 < it.1 / OTHER_WORK;
    let is_other_work = places.first().is_some_and(is_other_work)
        && (is_by_turns || other.is_some_and(|it| computes(it.1)));
    let of_node = of_node(scope, own, other, is_other_work, &mut lines);
    for (index, &(spot, own, usual)) in places.iter().enumerate() {
        let ([own, usual], what) = ([own, usual].map(text::percent), words(spot));
        let line = match other.filter(|_| !is_by_turns) {
            _ if is_by_turns => {
                format!("{name} spends {own} of its long steps {what}, and {usual} of the others")
            }
            Some((other, _)) => format!(
                "{name} spends {own} of its time {what}; {} spends {usual}",
                scope.job.rank_list([other])
            ),
            None => format!("{name} spends {own} of its time {what}"),
        };
        let child = spots
            .children
            .first()
            .filter(|_| spot.work == Work::Loading && index == 0);
        lines.extend(
            [line]
                .into_iter()
                .chain(child.map(|it| format!("its workers are {}", words(it)))),
        );
    }
    lines.extend(
        spots
            .problems
            .first()
            .filter(|_| places.is_empty())
            .map(|it| format!("its stacks say nothing: {it}")),
    );
    finding.cite(Signal::Stacks, lines);

    let (domain, fix) =
        of_node.or_else(|| of_program(own, other, places.first()?.0, is_other_work))?;
    (finding.rule.domain, finding.fix) = (domain, fix.into());
    Some(())
}

/// The places where the rank spends much more time than usual, with both shares, the largest excess first.
fn places<'h>(
    own: &'h Hotspots,
    other: Option<&Hotspots>,
    is_by_turns: bool,
) -> Vec<(&'h Hotspot, f64, f64)> {
    let shares = own
        .spots
        .iter()
        .filter(|it| it.work != Work::Communicating)
        .map(|spot| {
            let theirs = other.and_then(|it| {
                let same = it
                    .spots
                    .iter()
                    .find(|it| (it.work, &it.frame) == (spot.work, &spot.frame))?;
                Some(share(same.samples, it.samples))
            });
            match is_by_turns {
                true => (
                    spot,
                    share(spot.late, own.late),
                    share(
                        spot.samples.saturating_sub(spot.late),
                        own.samples.saturating_sub(own.late),
                    ),
                ),
                false => (
                    spot,
                    share(spot.samples, own.samples),
                    theirs.unwrap_or(0.0),
                ),
            }
        });
    let mut all = Vec::from_iter(shares.filter(|it| it.1 - it.2 >= MORE));
    all.sort_by(|one, other| (other.1 - other.2).total_cmp(&(one.1 - one.2)));
    let most = all.first().map_or(0.0, |it| it.1 - it.2);
    Vec::from_iter(
        all.into_iter()
            .take(MOST_PLACES)
            .filter(|it| it.1 - it.2 >= most / 3.0),
    )
}

/// How many times as long arithmetic takes on its CPU.
fn cpu_ratio(own: &Hotspots, other: Option<Sampled>) -> Option<f64> {
    Some(own.arithmetic? as f64 / other?.1.arithmetic?.max(1) as f64)
}

fn of_node(
    scope: &Scope,
    (rank, own): Sampled,
    other: Option<Sampled>,
    is_other_work: bool,
    lines: &mut Vec<String>,
) -> Option<Verdict> {
    let name = scope.job.rank_list([rank]);
    let starved = |it: &Hotspots| it.starved.unwrap_or(0) as f64 / it.length.max(1) as f64;
    let faults = own.major_faults.saturating_mul(1000) / own.length.max(1);
    if faults >= MAJOR_FAULTS_A_SECOND {
        lines.push(format!(
            "{name} is paging, with {faults} major faults a second"
        ));
        Some((
            Domain::Unknown,
            "check the node's free memory and swap, the job's memory limit, and the files that it maps",
        ))
    } else if starved(own) - other.map_or(0.0, |it| starved(it.1)) >= MORE && other.is_some() {
        lines.push(format!(
            "{name} waits for a CPU {} of its time",
            text::percent(starved(own))
        ));
        Some((
            Domain::Unknown,
            "see what shares its CPUs, with fabwrap report --section binding and top",
        ))
    } else {
        let ratio = cpu_ratio(own, other)
            .filter(|&it| it >= SLOW_CPU && computes(own) && !is_other_work)?;
        lines.push(format!(
            "the same arithmetic takes {ratio:.1} times as long on its CPU as on that of {}",
            scope.job.placed([other?.0])
        ));
        Some((
            Domain::Node,
            "its CPU is slow at equal work: check the node's frequency governor, temperature and power limits",
        ))
    }
}

fn computes(own: &Hotspots) -> bool {
    let mut spots = own.spots.iter().filter(|it| it.work != Work::Communicating);
    spots
        .next()
        .is_some_and(|it| it.work == Work::Computing && share(it.samples, own.samples) >= MORE)
}

fn of_program(
    (rank, own): Sampled,
    other: Option<Sampled>,
    spot: &Hotspot,
    is_other_work: bool,
) -> Option<Verdict> {
    Some(match spot.work {
        Work::CollectingGarbage => (
            Domain::Program,
            "collect garbage on all ranks in the same step: gc.disable(), then gc.collect() every few hundred steps",
        ),
        Work::Loading if own.children.first().is_some_and(|it| it.work != Work::Io) => (
            Domain::Program,
            "its data comes late: even out the samples, or give the DataLoader more workers",
        ),
        Work::Loading | Work::Io => (
            Domain::Unknown,
            "check its input, and the file system as its node sees it",
        ),
        Work::Sleeping => (
            Domain::Program,
            "see what it sleeps or waits for there, which the other ranks do not",
        ),
        _ if is_other_work => (
            Domain::Program,
            "the others do not have that work just then: spread it evenly, or do it on all ranks at once",
        ),
        // On another host, slow memory would look the same.
        _ if cpu_ratio(own, other)? <= SAME_CPU && other?.0.node.host == rank.node.host => (
            Domain::Program,
            "its CPU is as fast as the others', so it has more work: spread that evenly",
        ),
        _ => return None,
    })
}
