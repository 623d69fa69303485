//! Estimates how far each node's clock is from the wrapper's.
//!
//! A line is read some time after it was stamped, so the largest difference seen is the best estimate.

use std::collections::BTreeMap;

use fabwrap_record::log::Time;

/// Milliseconds. Rules treat times closer than this as a tie.
const TOLERANCE: u64 = 1000;

#[derive(Default)]
pub struct Clocks(BTreeMap<String, Estimate>);

struct Estimate {
    best: i64,
    logged: i64,
}

impl Clocks {
    /// Takes the newest stamp of each log that has just grown. Returns the logs whose recorded
    /// offset is now wrong, each with the milliseconds that it is ahead.
    pub fn corrections(&mut self, stamps: Vec<(String, Time)>, now: Time) -> Vec<(String, i64)> {
        let changed = stamps.into_iter().filter_map(|(log, stamp)| {
            let ahead = stamp.0.wrapping_sub(now.0) as i64;
            let estimate = self.0.entry(log.clone()).or_insert(Estimate {
                best: ahead,
                logged: 0,
            });
            estimate.best = estimate.best.max(ahead);
            // So small a difference may be only the delay in reading.
            let offset = if estimate.best.unsigned_abs() > TOLERANCE {
                estimate.best
            } else {
                0
            };
            (offset.abs_diff(estimate.logged) > TOLERANCE / 2).then(|| {
                estimate.logged = offset;
                (log, offset)
            })
        });
        changed.collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slow_read_is_corrected_and_a_wrong_clock_is_kept() {
        let mut clocks = Clocks::default();
        let mut read = |log: &str, stamp, now| {
            clocks
                .corrections(vec![(log.into(), Time(stamp))], Time(now))
                .pop()
                .map(|(_, ahead)| ahead)
        };
        assert_eq!(read("late", 10_000, 13_000), Some(-3000));
        assert_eq!(read("late", 14_000, 14_800), Some(0));
        assert_eq!(read("late", 15_000, 19_000), None);
        assert_eq!(read("ahead", 80_000, 20_200), Some(59_800));
        assert_eq!(read("ahead", 81_000, 21_000), None);
    }
}
