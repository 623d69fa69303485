//! Decides which readings of one GPU are worth a line.

use std::collections::BTreeSet;

use fabwrap_node::gpu::PERIOD;
use fabwrap_record::log::{CLOCK_WINDOW, Gpu, GpuClock, GpuCounter, GpuEvent, Time};

const WINDOW_SAMPLES: usize = (CLOCK_WINDOW.as_secs() / PERIOD.as_secs()) as usize;

/// The least important first.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Change {
    Routine,
    /// It may be a fault, or its end.
    Notable,
    /// It cannot come again, so no budget holds it back.
    Once,
}

#[derive(Default)]
pub struct Tracked {
    first: Option<Gpu>,
    logged: Gpu,
    /// When its health was last as logged.
    unchanged_at: Time,
    window: Vec<GpuClock>,
    logged_clock: Option<GpuClock>,
    xids: BTreeSet<u32>,
    has_unknown_users: bool,
}

impl Tracked {
    pub fn add_xid(&mut self, xid: u32) -> Change {
        match self.xids.insert(xid) {
            true => Change::Once,
            false => Change::Routine,
        }
    }

    /// Returns true only the first time.
    pub fn note_unknown_users(&mut self) -> bool {
        !std::mem::replace(&mut self.has_unknown_users, true)
    }

    /// Gives a line if the change is at least `least`.
    pub fn add_health(&mut self, gpu: &Gpu, now: Time, least: Change) -> Option<GpuEvent> {
        let Some(change) = self.change_to(gpu) else {
            self.unchanged_at = now;
            return None;
        };
        (change >= least).then_some(())?;
        let before = std::mem::replace(&mut self.unchanged_at, now);
        let after = match self.first {
            None => now,
            // Every sample checks for a lost GPU, so the one before still found it.
            Some(_) if gpu.is_lost => now - PERIOD,
            Some(_) => before,
        };
        self.first.get_or_insert_with(|| gpu.clone());
        self.logged = gpu.clone();
        Some(GpuEvent::Health(after, gpu.clone().into()))
    }

    fn change_to(&self, gpu: &Gpu) -> Option<Change> {
        let (Some(first), logged) = (&self.first, &self.logged) else {
            return Some(Change::Once);
        };
        let growth = |gpu: &Gpu, counter: &GpuCounter| {
            Some(
                gpu.counts
                    .get(counter)?
                    .saturating_sub(*first.counts.get(counter)?),
            )
        };
        let has_doubled =
            |it| growth(gpu, it).unwrap_or(0) > growth(logged, it).unwrap_or(0).saturating_mul(2);
        let state = |it: &Gpu| (it.is_lost, it.needs, it.nvlinks);
        if (gpu.is_lost && !logged.is_lost) || gpu.counts.keys().any(has_doubled) {
            Some(Change::Once)
        } else if state(gpu) != state(logged) {
            Some(Change::Notable)
        } else {
            let has_other_lanes = gpu.pcie_lanes.is_some() && gpu.pcie_lanes != logged.pcie_lanes;
            (has_other_lanes || gpu.most_watts != logged.most_watts).then_some(Change::Routine)
        }
    }

    /// Gives the clock of a window that has ended, if its change is at least `least`.
    pub fn add_clock(&mut self, clock: GpuClock, least: Change) -> Option<GpuClock> {
        self.window.push(clock);
        (self.window.len() >= WINDOW_SAMPLES).then_some(())?;
        // Throttles flicker, and the median is not moved by one sample.
        self.window.sort_by_key(|it| it.megahertz);
        let clock = std::mem::take(&mut self.window)[WINDOW_SAMPLES / 2];
        let change = match self.logged_clock {
            None => Change::Once,
            Some(it) if it.slowdown() != clock.slowdown() => Change::Notable,
            Some(it) if it.is_idle() != clock.is_idle() => Change::Routine,
            Some(it) if it.megahertz.abs_diff(clock.megahertz) <= it.megahertz / 10 => return None,
            Some(it) if it.slowdown().is_some() => Change::Notable,
            Some(_) => Change::Routine,
        };
        (change >= least).then(|| *self.logged_clock.insert(clock))
    }
}

#[cfg(test)]
mod tests {
    use fabwrap_record::log::Throttle;

    use super::*;

    #[test]
    fn a_counter_is_logged_as_its_growth_doubles_and_dated_from_the_reading_before() {
        let mut tracked = Tracked::default();
        let logged = (0..20).filter_map(|count| {
            let gpu = Gpu {
                counts: [(GpuCounter::PcieReplays, 900 + count / 2)].into(),
                ..Gpu::default()
            };
            match tracked.add_health(&gpu, Time(count), Change::Routine)? {
                GpuEvent::Health(after, gpu) => {
                    Some((after.0, gpu.counts[&GpuCounter::PcieReplays]))
                }
                other => panic!("{other:?}"),
            }
        });
        assert_eq!(
            Vec::from_iter(logged),
            [(0, 900), (1, 901), (5, 903), (13, 907)]
        );
    }

    #[test]
    fn a_flicker_is_not_logged_and_a_slowdown_is_even_on_a_low_budget() {
        let mut tracked = Tracked::default();
        let mut window = |clocks: [u32; 3], least| {
            let clocks = clocks.map(|megahertz| GpuClock {
                megahertz,
                celsius: None,
                throttle: (megahertz < 1000).then_some(Throttle::Thermal),
            });
            let logged = clocks.map(|it| tracked.add_clock(it, least));
            logged[2].map(|it| it.megahertz)
        };
        assert_eq!(window([1900, 1980, 1950], Change::Routine), Some(1950));
        assert_eq!(window([1900, 700, 1980], Change::Routine), None);
        assert_eq!(window([1500; 3], Change::Notable), None);
        assert_eq!(window([700, 1900, 650], Change::Notable), Some(700));
    }
}
