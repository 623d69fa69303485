//! Gathers the times of large sends and receives, by envelope.
//!
//! Either waits for the other to be posted, so each figure is the best of several. It takes a slow path for the
//! best of both to be slow.

use std::collections::BTreeMap;
use std::time::Duration;

use fabwrap_node::clock;
use fabwrap_record::log::*;
use fabwrap_record::shared::Sample;
use fabwrap_record::shared::messaging::Timing;

use super::super::send_timings::SendTimings;
use super::{Sampling, envelope};

/// A figure is the best of this many ticks. If either side is late at random, both figures are slow once in 4,096.
const TICKS: u32 = 6;
const MOST_SERIES: usize = 128;
/// Tags that keep changing never make a series.
const MOST_BEGUN: usize = 1024;
/// While an operation is timed each poll reads the clock, and a receive may be posted hours ahead.
const LONGEST_TIMING: Duration = Duration::from_secs(20);

#[derive(Default)]
pub struct Timings {
    /// By envelope and the logarithm of the size.
    begun: BTreeMap<(Envelope, u32), Best>,
    series: BTreeMap<Envelope, (QpId, SendTimings)>,
}

struct Best {
    per_byte: [u64; 2],
    ticks: u32,
    last_tick: Time,
}

impl Timings {
    pub(super) fn sample(&mut self, sampling: &mut Sampling) {
        let (now, ledger) = (sampling.cx.now, &sampling.board.ledger);
        ledger.abandon(|start| now.since(clock::from_monotonic(start)) > LONGEST_TIMING);
        if self.begun.len() > MOST_BEGUN {
            self.begun
                .retain(|_, best| best.ticks > 1 && now.since(best.last_tick) < LONGEST_TIMING);
        }
        ledger.collect(|timing| _ = self.add(timing, sampling));
    }

    fn add(&mut self, Timing(operation, bounds): Timing, sampling: &mut Sampling) -> Option<()> {
        let (envelope, bytes, now) = (envelope(&operation), operation.bytes, sampling.cx.now);
        let key = (envelope, bytes.checked_ilog2()?);
        let best = self.begun.entry(key).or_insert(Best {
            per_byte: [u64::MAX; 2],
            ticks: 0,
            last_tick: Time::default(),
        });
        best.per_byte =
            [0, 1].map(|it| best.per_byte[it].min(bounds[it].saturating_mul(1000) / bytes));
        best.ticks += u32::from(std::mem::replace(&mut best.last_tick, now) != now);
        (best.ticks >= TICKS).then_some(())?;

        let per_byte = self.begun.remove(&key)?.per_byte;
        if !self.series.contains_key(&envelope) && self.series.len() < MOST_SERIES {
            let id = sampling.new_id();
            sampling.log(MessagingEvent::Timed(id, envelope));
            self.series.insert(envelope, (id, SendTimings::default()));
        }
        self.series.get_mut(&envelope)?.1.add(Sample {
            bytes,
            is_read: false,
            per_byte,
        });
        Some(())
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = (QpId, &mut SendTimings)> {
        self.series.values_mut().map(|(id, it)| (*id, it))
    }
}
