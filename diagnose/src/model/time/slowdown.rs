//! Finds the time from which a job's steps have been longer.
//!
//! Each window is compared with those just before it. So steps that grow bit by bit, as a
//! simulation's do, are never a slowdown.

use std::ops::Range;
use std::time::Duration;

use fabwrap_record::log::{Steps, Time};

use super::{ALWAYS, StepTimes, StepWindow};
use crate::statistics::{median, quantile, total};

/// How many times as long as before the steps are, in one slow window and in a slowdown.
const SLOW: f64 = 1.1;
const SLOWDOWN: f64 = 1.15;
/// How many earlier windows a window is compared with.
const REFERENCE: std::ops::RangeInclusive<usize> = 3..=15;
/// The least time, steps and windows that prove a slowdown. A checkpoint or an evaluation makes
/// only one window long.
const LASTS: (Duration, u64, usize) = (Duration::from_secs(20), 20, 5);

pub struct Slowdown {
    /// In the same rhythm, from its start or the last slowdown's end.
    pub before: Range<Time>,
    /// It has no end if it goes on.
    pub period: Range<Time>,
    pub length: Duration,
    /// Nanoseconds a step, before and in it.
    pub steps: [u64; 2],
    /// It has lasted long enough.
    pub is_proved: bool,
    /// Most of its steps are twice as long as before.
    pub is_drastic: bool,
    /// The program sends more in each step, by half as much as they have grown or more.
    pub sends_more: bool,
}

impl Slowdown {
    pub fn times(&self) -> f64 {
        self.steps[1] as f64 / self.steps[0].max(1) as f64
    }

    pub fn goes_on(&self) -> bool {
        self.period.end == ALWAYS.end
    }

    /// The time that the longer steps have cost in all.
    pub fn lost(&self) -> Duration {
        self.length.mul_f64(1.0 - 1.0 / self.times())
    }

    /// `run` begins and ends with a window that is above `bar`.
    fn of(usual: &[StepWindow], run: &[StepWindow], bar: u64, goes_on: bool) -> Option<Self> {
        let typical = |all: &[StepWindow], of: fn(&Steps) -> u64| {
            median(all.iter().map(|it| of(&it.steps)).collect())
        };
        let (first, last, recent) = (run.first()?, run.last()?, reference(usual));
        let steps = [typical(recent, |it| it.mean)?, typical(run, |it| it.mean)?];
        // After a lucky minute, the return to what is usual is no slowdown.
        let level = steps[0].max(typical(usual, |it| it.mean)?);
        let slow = run.iter().filter(|it| it.steps.mean > bar).count();
        (steps[1] as f64 >= level.max(1) as f64 * SLOWDOWN
            && slow * 5 >= run.len() * 4
            && slow > 1)
            .then_some(())?;

        // Where few windows were kept, steps that grew bit by bit also jump, but then go on growing.
        let near =
            |all: &[StepWindow]| typical(&all[..all.len().min(3)], |it| it.mean).unwrap_or(0);
        let [last_usual, start, next] = [
            &recent[recent.len() - 3..],
            run,
            &run[run.len().saturating_sub(3)..],
        ]
        .map(near);
        let is_sparse = first.weight > first.length() * 3 / 2;
        (!is_sparse || next.saturating_sub(start) < start.saturating_sub(last_usual) / 2)
            .then_some(())?;

        // The first window may have both kinds of steps, the slow ones last.
        let share = (first.steps.mean.saturating_sub(steps[0]) as f64
            / (steps[1] - steps[0]) as f64)
            .min(1.0);
        let slow_part =
            Duration::from_nanos((share * first.steps.count as f64 * steps[1] as f64) as u64);
        let onset = first.end - slow_part.min(first.length());
        let (length, count) = (
            last.end.since(onset),
            total(run.iter().map(|it| it.steps.count)),
        );
        let [then, now] = [
            typical(recent, |it| it.elements)?,
            typical(run, |it| it.elements)?,
        ];
        Some(Self {
            before: recent[0].start()..first.start(),
            period: onset..if goes_on { ALWAYS.end } else { last.end },
            length,
            steps,
            is_proved: length >= LASTS.0 && count >= LASTS.1 && run.len() >= LASTS.2,
            is_drastic: run.len() >= 3
                && typical(run, |it| it.median)? / 2 >= typical(recent, |it| it.median)?,
            sends_more: now as f64
                > then as f64 * (1.0 + steps[1] as f64 / steps[0].max(1) as f64) / 2.0,
        })
    }
}

fn reference(usual: &[StepWindow]) -> &[StepWindow] {
    &usual[usual.len().saturating_sub(*REFERENCE.end())..]
}

/// The mean step above which the next window is slow. Steps that have varied much may vary more.
fn bar(usual: &[StepWindow]) -> Option<u64> {
    let means = || reference(usual).iter().map(|it| it.steps.mean);
    (usual.len() >= *REFERENCE.start()).then_some(())?;
    let [low, middle, high] = [0.25, 0.5, 0.75].map(|it| quantile(means(), it));
    let (low, middle, high) = (low?, middle?, high?);
    Some(
        ((middle as f64 * SLOW) as u64)
            .max(middle.saturating_add((high - low).min(middle / 2) / 2 * 3)),
    )
}

impl StepTimes {
    /// The one that goes on, or else the costliest that has passed. One that is not proved comes last.
    pub fn slowdown(&self) -> Option<Slowdown> {
        let (mut usual, mut rest, mut passed) = (Vec::new(), &self.windows[..], Vec::new());
        while let [next, ..] = rest {
            let Some(bar) = bar(&usual).filter(|&it| next.steps.mean > it) else {
                usual.push(*next);
                rest = &rest[1..];
                continue;
            };
            // Two windows in a row that are not slow end it.
            let is_slow = |it: &StepWindow| it.steps.mean > bar;
            let end = rest.windows(2).position(|two| !two.iter().any(is_slow));
            let run =
                &rest[..end.unwrap_or(rest.len() - usize::from(!is_slow(&rest[rest.len() - 1])))];
            match Slowdown::of(&usual, run, bar, end.is_none() && self.is_current) {
                Some(found) if found.goes_on() && (found.is_proved || passed.is_empty()) => {
                    return Some(found);
                }
                Some(found) if found.is_proved => {
                    passed.push(found);
                    rest = &rest[run.len()..];
                }
                _ => {
                    usual.push(*next);
                    rest = &rest[1..];
                }
            }
        }
        passed.into_iter().max_by_key(Slowdown::lost)
    }
}
