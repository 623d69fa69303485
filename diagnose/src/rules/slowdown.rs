//! `slowdown`: the job's steps have become longer, or are longer than in the good run.

use super::prelude::*;
use crate::model::time::{ALWAYS, Slowdown, Waits};

const RULE: Rule = Rule::new("slowdown", Domain::Unknown, 96, Signal::Calls);
pub const CHECK: Check = Check::step(&[RULE], &[Signal::Calls], |scope| {
    Vec::from_iter(within_run(scope).into_iter().chain(beside_good_run(scope)))
});

/// The share of the job's time from which a steady imbalance, or a slowdown that has passed, is more than a note.
pub(super) const COSTLY: f64 = 0.25;
/// Compared with the good run: how many times as long the steps must be, and how far what they send may differ.
const SLOWER: f64 = 1.15;
const SAME_WORK: f64 = 0.1;

/// What a step's time goes to.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Part {
    Late,
    Transfer,
    Gpu,
    Io,
    Work,
}

impl Part {
    /// Its effect, what it is, what its growth means, and what to do about that.
    fn describe(self) -> (Effect, [&'static str; 3]) {
        match self {
            Self::Late => (
                LateSteps,
                [
                    "waiting for late ranks",
                    "some ranks arrive late",
                    "see which ranks wait least in fabwrap report --section time",
                ],
            ),
            Self::Transfer => (
                SlowTransfers,
                [
                    "the transfer",
                    "the transfer itself is slower",
                    "see fabwrap report --section pairs and --section ports, and what else has begun to use the fabric",
                ],
            ),
            Self::Gpu => (
                SlowWork,
                [
                    "waiting for the GPU",
                    "all ranks wait longer for their GPUs",
                    "run it with --nccl-events, which tells a slow GPU from a slow transfer",
                ],
            ),
            Self::Io => (
                SlowWork,
                [
                    "I/O",
                    "all ranks take longer for I/O",
                    "check the file system's load, and what the program has begun to read or write",
                ],
            ),
            Self::Work => (
                SlowWork,
                [
                    "the ranks' own work",
                    "all ranks take longer for their own work",
                    "check what the program began to do then, and the nodes' clocks and other load",
                ],
            ),
        }
    }
}

/// Each part's nanoseconds in a step before and since, the one that has grown most first.
pub(super) fn parts(scope: &Scope, slowdown: &Slowdown) -> Option<Vec<(Part, [f64; 2])>> {
    // If none of a rank's CUDA calls is seen, its waits for the GPU look like its own work.
    let waits_unseen = |it: &Member| {
        it.node.log.calls.as_ref().is_some_and(|it| it.uses_nccl)
            && it.shares(&ALWAYS).is_some_and(|it| it.gpu == 0.0)
    };
    scope
        .members
        .iter()
        .all(|it| !waits_unseen(it))
        .then_some(())?;
    let split = |period, step: u64| {
        let waits = Waits::of(scope.members, period)?;
        let ([late, in_calls], io) = (waits.split(), waits.typical(|it| it.io));
        let gpu = waits.typical(|it| it.gpu).min(in_calls);
        let shares = [
            late,
            in_calls - gpu,
            gpu,
            io,
            (1.0 - late - in_calls - io).max(0.0),
        ];
        Some(shares.map(|it| it * step as f64))
    };
    let [before, since] = slowdown.steps;
    let (before, since) = (
        split(&slowdown.before, before)?,
        split(&slowdown.period, since)?,
    );
    let all = [Part::Late, Part::Transfer, Part::Gpu, Part::Io, Part::Work].into_iter();
    let all = all.zip(before.into_iter().zip(since).map(<[f64; 2]>::from));
    Some(Vec::from_iter(all.sorted_by(|(_, one), (_, other)| {
        (other[1] - other[0]).total_cmp(&(one[1] - one[0]))
    })))
}

pub(super) fn counts(scope: &Scope, slowdown: &Slowdown) -> bool {
    slowdown.is_proved || (scope.is_over() && slowdown.is_drastic)
}

pub(super) fn was_costly(scope: &Scope, slowdown: &Slowdown) -> bool {
    let whole = scope.step.last_heard.since(scope.step.started);
    slowdown.lost() >= whole.mul_f64(COSTLY)
}

/// As in `20% longer` with `than`, or `2.5 times as long` with `as`.
fn longer(times: f64) -> (String, &'static str) {
    match times < 2.0 {
        true => (format!("{} longer", text::percent(times - 1.0)), "than"),
        false => (format!("{times:.1} times as long"), "as"),
    }
}

fn within_run(scope: &Scope) -> Option<Finding> {
    let slowdown = scope.slowdown.as_ref().filter(|it| counts(scope, it))?;
    let (parts, onset) = (
        parts(scope, slowdown).unwrap_or_default(),
        slowdown.period.start,
    );
    let cause = parts.first().map(|it| it.0.describe());
    let rule = cause.map_or(RULE, |it| RULE.shows(it.0));
    let mut finding = scope.finding(rule, Level::suspect_or_note(!slowdown.sends_more), NO_RANKS);
    finding.since = onset;

    let [age, length, lost] = [
        onset.since(
            scope
                .job
                .logs
                .launch
                .as_ref()
                .map_or(scope.step.started, |it| it.0),
        ),
        slowdown.length,
        slowdown.lost(),
    ]
    .map(text::duration);
    let (longer, _) = longer(slowdown.times());
    finding.summary = format!("steps became {longer} after {age}");
    if !slowdown.goes_on() {
        finding.clear(
            finding
                .level
                .max(Level::suspect_or_note(was_costly(scope, slowdown))),
        );
        finding.summary += ", and then recovered";
    }
    finding
        .summary
        .extend(cause.map(|(_, [_, meaning, _])| format!(": {meaning}")));
    let [before, since] = slowdown.steps.map(text::step);
    finding.add(format!(
        "a step took {before}, and then {since} for {length}, which has cost {lost}"
    ));
    let growth = (slowdown.steps[1] - slowdown.steps[0]) as f64;
    let grown = parts.iter().filter(|(_, it)| it[1] - it[0] >= growth / 5.0);
    finding.add_all(grown.map(|(part, times)| {
        let [before, since] = times.map(|it| text::step(it as u64));
        format!(
            "{} went from {before} a step to {since}",
            part.describe().1[0]
        )
    }));
    finding.add_all(
        slowdown
            .sends_more
            .then(|| "the program also sends more in each step".into()),
    );
    finding.fix = cause
        .map_or(
            "see what changed then, in the program and on the nodes",
            |it| it.1[2],
        )
        .into();
    Some(finding)
}

fn beside_good_run(scope: &Scope) -> Option<Finding> {
    let baseline = scope.job.logs.baseline.as_ref()?;
    let (then, steps) = (baseline.step?, scope.steps.as_ref()?);
    let now = steps.summary();
    let times = now.nanoseconds as f64 / then.nanoseconds.max(1) as f64;
    let is_same_work = now.ranks == then.ranks
        && now.elements.abs_diff(then.elements) as f64 <= then.elements as f64 * SAME_WORK;
    // A run that is still warming up is slower than one that has finished.
    let is_settled = scope.is_over() || steps.windows.len() >= 15;
    (is_same_work && is_settled && times >= SLOWER).then_some(())?;
    let mut finding = scope.finding(RULE, Level::suspect_or_note(then.elements > 0), NO_RANKS);
    let (longer, than) = longer(times);
    finding.summary = format!("steps are {longer} {than} in the good run");
    let [then, now] = [then, now].map(|it| text::step(it.nanoseconds));
    let lines = [
        format!("the median step takes {now}, and took {then}"),
        format!("the good run is {}", baseline.name),
    ];
    finding.cite(Signal::Baseline, lines);
    finding.fix = "compare the two runs' fabwrap report --section time, and see what else has changed with fabwrap diff".into();
    Some(finding)
}
