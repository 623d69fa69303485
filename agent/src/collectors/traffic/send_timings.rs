//! Turns one queue pair's timed sends into a figure for each window and size of message.

use std::collections::BTreeMap;
use std::time::Duration;

use fabwrap_node::clock;
use fabwrap_record::log::{QpId, STEADY_WINDOWS, SendTiming, Time, Traffic};
use fabwrap_record::shared::{LARGE, Probe, QpSlot, Sample, Stopwatch};

const MOST_SAMPLES: usize = 64;
/// While a send is timed, each empty poll reads the clock.
const LONGEST_TIMING: Duration = Duration::from_secs(20);
/// A series with too few windows in the log counts as changed by this factor.
const UNLOGGED_CHANGE: f64 = 1.5;

/// The least and the most picoseconds that a byte took.
pub type Figures = [u64; 2];

#[derive(Default)]
pub struct SendTimings {
    series: BTreeMap<Traffic, Series>,
    /// The completions counted when a send took too long to time. They may bypass the shim, so the next waits for more.
    abandoned_at: Option<u64>,
    /// For so many more windows it is logged even without room.
    followed_for: usize,
}

#[derive(Default)]
struct Series {
    samples: Vec<Figures>,
    /// The last few windows, and the last few that were logged.
    recent: Vec<Figures>,
    logged: Vec<Figures>,
    /// It had samples in the window that was closed last.
    is_current: bool,
    /// The figures that began the current streak, and its length.
    level: Figures,
    streak: usize,
}

impl SendTimings {
    pub fn sample(&mut self, stopwatch: &Stopwatch, slot: &QpSlot, now: Time) {
        let [completed, _] = slot.completed.read();
        let is_overdue = |began| now.since(clock::from_monotonic(began)) > LONGEST_TIMING;
        if let Some(sample) = Probe::collect(slot) {
            self.add(sample);
        } else if Probe::running_since(slot).is_some_and(is_overdue) && stopwatch.abandon(slot) {
            self.abandoned_at = Some(completed);
        } else if self
            .abandoned_at
            .take_if(|before| *before != completed)
            .is_some()
        {
            Probe::arm(slot);
        }
    }

    pub(super) fn add(&mut self, sample: Sample) {
        let Some(doublings) = (sample.bytes / LARGE).checked_ilog2() else {
            return;
        };
        let (size, is_read) = (LARGE << doublings, sample.is_read);
        let series = self.series.entry(Traffic { size, is_read }).or_default();
        if series.samples.len() < MOST_SAMPLES {
            series.samples.push(sample.per_byte);
        }
    }

    /// Returns whether it had any sample.
    pub fn close_window(&mut self) -> bool {
        for series in self.series.values_mut() {
            series.is_current = !series.samples.is_empty();
            if series.is_current {
                let figures = median(std::mem::take(&mut series.samples));
                push(&mut series.recent, figures);
            }
        }
        self.current().next().is_some()
    }

    fn current(&self) -> impl Iterator<Item = (&Traffic, &Series)> {
        self.series.iter().filter(|(_, series)| series.is_current)
    }

    /// The medians of its last few windows.
    pub fn typical(&self) -> impl Iterator<Item = (Traffic, Figures)> {
        let current = self.current();
        current.map(|(&traffic, series)| (traffic, median(series.recent.clone())))
    }

    /// By what factor all of its last few windows differ from a logged one that a reader still uses.
    /// For windows that the log lacks, the node's `medians` stand in.
    pub fn change(&self, medians: &BTreeMap<Traffic, Figures>) -> f64 {
        let beyond = |[at_least, _]: &Figures, [_, at_most]: &Figures| {
            *at_least as f64 / (*at_most).max(1) as f64
        };
        let steady = self
            .current()
            .filter(|(_, it)| it.recent.len() == STEADY_WINDOWS);
        let changes = steady.map(|(traffic, Series { recent, logged, .. })| {
            let is_unlogged = logged.len() < STEADY_WINDOWS;
            let mut smaller = medians.range(..=traffic).filter(|_| is_unlogged);
            let usual = smaller.rfind(|(it, _)| it.is_read == traffic.is_read);
            let known = logged.iter().chain(usual.map(|(_, figures)| figures));
            let changes = known.map(|known| {
                let slower = recent.iter().map(|it| beyond(it, known));
                let faster = recent.iter().map(|it| beyond(known, it));
                f64::max(
                    slower.fold(f64::MAX, f64::min),
                    faster.fold(f64::MAX, f64::min),
                )
            });
            changes.fold(if is_unlogged { UNLOGGED_CHANGE } else { 1.0 }, f64::max)
        });
        changes.fold(1.0, f64::max)
    }

    /// The next windows are logged whatever they show, or a reader would see only the slow ones.
    pub fn follow(&mut self) {
        self.followed_for = STEADY_WINDOWS;
    }

    pub fn is_followed(&self) -> bool {
        self.followed_for > 0
    }

    /// The last window, for the log. A figure that holds is logged ever more rarely. If it were left out for good,
    /// one unlucky window among the first would hide a slow link for ever.
    pub fn take(&mut self, queue_pair: QpId) -> impl Iterator<Item = SendTiming> {
        self.followed_for = self.followed_for.saturating_sub(1);
        let current = self.series.iter_mut().filter(|(_, it)| it.is_current);
        current.filter_map(move |(&traffic, series)| {
            let figures @ [at_least, at_most] = *series.recent.last()?;
            if figures
                .iter()
                .zip(series.level)
                .any(|(&figure, level)| figure.abs_diff(level) > series.level[1] / 6)
            {
                (series.level, series.streak) = (figures, 0);
            }
            series.streak += 1;
            (series.streak <= STEADY_WINDOWS || series.streak.is_power_of_two()).then(|| {
                push(&mut series.logged, figures);
                SendTiming {
                    queue_pair,
                    traffic,
                    at_least,
                    at_most,
                }
            })
        })
    }
}

/// The median of each bound. `all` must not be empty.
pub fn median(mut all: Vec<Figures>) -> Figures {
    let middle = (all.len() - 1) / 2;
    [0, 1].map(|bound| all.select_nth_unstable_by_key(middle, |it| it[bound]).1[bound])
}

fn push(last_few: &mut Vec<Figures>, figures: Figures) {
    if last_few.len() == STEADY_WINDOWS {
        last_few.remove(0);
    }
    last_few.push(figures);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_steady_timing_is_logged_ever_more_rarely_until_it_changes() {
        let mut timings = SendTimings::default();
        let logged = [100, 105, 95, 100, 110, 101, 102, 103, 104, 400, 400].map(|per_byte| {
            [per_byte, 99_999, per_byte]
                .into_iter()
                .for_each(|per_byte| {
                    timings.add(Sample {
                        bytes: 100_000,
                        is_read: false,
                        per_byte: [per_byte; 2],
                    })
                });
            timings.close_window();
            timings
                .take(QpId(1))
                .next()
                .map(|per_byte| (per_byte.traffic.size, per_byte.at_least))
        });
        let figures = [
            Some(100),
            Some(105),
            Some(95),
            Some(100),
            None,
            None,
            None,
            Some(103),
            None,
            Some(400),
            Some(400),
        ];
        assert_eq!(
            logged,
            figures.map(|figure| figure.map(|figure| (65_536, figure)))
        );
    }
}
