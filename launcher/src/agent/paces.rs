//! Turns one queue pair's timed sends into a figure for each window and size of message.

use std::collections::BTreeMap;
use std::time::Duration;

use fabwrap_record::log::{Pace, QpId, STEADY_WINDOWS, Time, Traffic};
use fabwrap_record::shared::{LARGE, Probe, QpSlot, Sample, Stopwatch};

use crate::clock;

const FEWEST_SAMPLES: usize = 3;
const MOST_SAMPLES: usize = 64;
/// While a send is timed, each empty poll reads the clock.
const LONGEST_PROBE: Duration = Duration::from_secs(20);

#[derive(Default)]
pub struct Paces(BTreeMap<Traffic, Series>);

#[derive(Default)]
struct Series {
    /// The least and the most picoseconds that a byte took.
    samples: Vec<[u64; 2]>,
    /// The figures that began the current streak, and its length.
    level: [u64; 2],
    streak: usize,
}

impl Paces {
    pub fn look(&mut self, stopwatch: &Stopwatch, slot: &QpSlot, now: Time) {
        if let Some(sample) = Probe::collect(slot) {
            self.add(sample);
        } else if Probe::running_since(slot).is_some_and(|began| {
            now.since(clock::from_monotonic(Duration::from_nanos(began))) > LONGEST_PROBE
        }) {
            stopwatch.cancel(slot);
        }
    }

    fn add(
        &mut self,
        Sample {
            bytes,
            depth,
            is_read,
            at_least,
            at_most,
        }: Sample,
    ) {
        let Some(doublings) = (bytes / LARGE).checked_ilog2() else {
            return;
        };
        let series = self
            .0
            .entry(Traffic {
                size: LARGE << (doublings & !1),
                is_read,
            })
            .or_default();
        // A send also waits for those ahead of it.
        let work = bytes.saturating_mul(depth.max(1).into());
        if series.samples.len() < MOST_SAMPLES {
            series.samples.push(
                [at_least, at_most].map(|nanoseconds| nanoseconds.saturating_mul(1000) / work),
            );
        }
    }

    /// Closes the window. A pace that has held for a few windows is left out until it changes.
    pub fn take_news(&mut self, queue_pair: QpId) -> impl Iterator<Item = Pace> {
        let full = self
            .0
            .iter_mut()
            .filter(|(_, series)| series.samples.len() >= FEWEST_SAMPLES);
        full.filter_map(move |(&traffic, series)| {
            let mut samples = std::mem::take(&mut series.samples);
            let middle = samples.len() / 2;
            let figures = [0, 1].map(|bound| {
                samples
                    .select_nth_unstable_by_key(middle, |sample| sample[bound])
                    .1[bound]
            });
            if figures
                .iter()
                .zip(series.level)
                .any(|(&figure, level)| figure.abs_diff(level) > series.level[1] / 4)
            {
                (series.level, series.streak) = (figures, 0);
            }
            series.streak += 1;
            let [at_least, at_most] = figures;
            (series.streak <= STEADY_WINDOWS).then_some(Pace {
                queue_pair,
                traffic,
                at_least,
                at_most,
            })
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_steady_pace_falls_silent_and_a_change_is_heard() {
        let mut paces = Paces::default();
        let logged = [100, 105, 95, 100, 110, 400, 400].map(|microseconds| {
            for (depth, time) in [(1, microseconds), (2, microseconds * 2), (1, 99_999)] {
                paces.add(Sample {
                    bytes: 100_000,
                    depth,
                    is_read: false,
                    at_least: time * 1000,
                    at_most: time * 1000,
                });
            }
            paces
                .take_news(QpId(1))
                .next()
                .map(|pace| (pace.traffic.size, pace.at_least))
        });
        let figures = [
            Some(1000),
            Some(1050),
            Some(950),
            None,
            None,
            Some(4000),
            Some(4000),
        ];
        assert_eq!(
            logged,
            figures.map(|figure| figure.map(|figure| (32_768, figure)))
        );
    }
}
