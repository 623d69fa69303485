//! Estimates how far each node's clock is from the wrapper's.
//!
//! A new line was stamped before the read that found it ended and, unless it was held up, after
//! the read before that began. Delays only lower both bounds, so the highest seen are kept.

use std::collections::BTreeMap;
use std::ops::Range;

use fabwrap_record::log::Time;

/// Milliseconds. Rules treat times closer than this as a tie.
const TOLERANCE: i64 = 1000;

#[derive(Default)]
pub struct Clocks {
    estimates: BTreeMap<String, Estimate>,
    previous_read: Time,
}

struct Estimate {
    at_least: i64,
    at_most: i64,
    logged: i64,
}

impl Clocks {
    /// Takes the newest stamp of each log that `read` found to have grown. Returns the logs whose
    /// recorded offset is now wrong, each with the milliseconds that it is ahead.
    pub fn corrections(
        &mut self,
        stamps: Vec<(String, Time)>,
        read: Range<Time>,
    ) -> Vec<(String, i64)> {
        let previous_read = std::mem::replace(&mut self.previous_read, read.start);
        let changed = stamps.into_iter().filter_map(|(log, stamp)| {
            let [at_least, at_most] =
                [read.end, previous_read].map(|own| stamp.0.wrapping_sub(own.0) as i64);
            let it = self.estimates.entry(log.clone()).or_insert(Estimate {
                at_least,
                at_most,
                logged: 0,
            });
            (it.at_least, it.at_most) = (it.at_least.max(at_least), it.at_most.max(at_most));
            let is_wrong = it.at_least > TOLERANCE || it.at_most < -TOLERANCE;
            let offset = if is_wrong { it.at_least } else { 0 };
            (offset.abs_diff(it.logged) > TOLERANCE as u64 / 2).then(|| {
                it.logged = offset;
                (log, offset)
            })
        });
        changed.collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn offsets(stamps_and_reads: &[(u64, u64)]) -> Vec<i64> {
        let mut clocks = Clocks::default();
        clocks.corrections(Vec::new(), Time(100_000)..Time(100_000));
        let each = stamps_and_reads.iter().flat_map(|&(stamp, read)| {
            clocks.corrections(vec![("log".into(), Time(stamp))], Time(read)..Time(read))
        });
        each.map(|(_, ahead)| ahead).collect()
    }

    #[test]
    fn a_wrong_clock_is_corrected_once() {
        assert_eq!(offsets(&[(160_100, 100_250), (160_500, 100_500)]), [59_850]);
        assert_eq!(offsets(&[(40_100, 100_250), (40_300, 100_500)]), [-60_150]);
    }

    #[test]
    fn a_late_read_is_no_wrong_clock_and_a_late_write_is_forgiven() {
        assert_eq!(offsets(&[(100_100, 104_000)]), [0; 0]);
        assert_eq!(
            offsets(&[(97_000, 100_250), (100_300, 100_500)]),
            [-3250, 0]
        );
    }
}
