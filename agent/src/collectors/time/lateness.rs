//! Tells by how much a process is late in some steps while it waits in others.
//!
//! Where ranks take turns at being last, their totals are all alike. It shows only step by step, and each
//! rank sees it by itself, so this works across nodes without a common clock.

use std::collections::VecDeque;
use std::ops::Range;

use fabwrap_record::log::Time;

const REMEMBERED: usize = 64;
/// In gaps between glances. A smaller difference may be sampling noise.
const NOISE: f64 = 2.5;

/// In milliseconds. Steps that are shorter than a glance count as one.
#[derive(Clone, Copy, Default)]
struct Step {
    worked: u64,
    waited: u64,
    glances: u64,
    /// Glances that found that a call had returned since the glance before.
    moves: u64,
}

#[derive(Default)]
pub struct Lateness {
    current: Step,
    recent: VecDeque<Step>,
    /// How long it has waited for others, less how long it has made them wait. A rank that is always last has none.
    credit: u64,
    /// The latest steps in which it was late.
    pub late_steps: VecDeque<Range<Time>>,
}

impl Lateness {
    pub fn add(&mut self, length: u64, waits: bool, has_moved: bool) {
        self.current.moves += u64::from(has_moved);
        self.current.glances += 1;
        *(if waits {
            &mut self.current.waited
        } else {
            &mut self.current.worked
        }) += length;
    }

    /// Returns the milliseconds by which it was late. A step with more work than `pause` is left out.
    pub fn end_step(&mut self, now: Time, pause: u64) -> u64 {
        let step = std::mem::take(&mut self.current);
        let length = step.worked + step.waited;
        // Where a step has many short waits, it is luck how many of them are found.
        let glances = NOISE.max(2.0 * (step.moves as f64).sqrt());
        let noise = (glances * length as f64 / step.glances.max(1) as f64) as u64;
        if length > pause {
            return 0;
        }
        self.recent.truncate(REMEMBERED - 1);
        self.recent.push_front(step);
        let waited: u64 = self.recent.iter().map(|it| it.waited).sum();
        self.credit = waited.min(self.credit + if step.waited > noise { step.waited } else { 0 });
        if step.worked <= noise || step.waited * 2 * self.recent.len() as u64 > waited {
            return 0;
        }

        let mut worked = Vec::from_iter(self.recent.iter().map(|it| it.worked));
        let usual = *worked.select_nth_unstable(self.recent.len() / 4).1;
        let excess = step.worked.saturating_sub(usual);
        if excess <= noise.max(usual / 4) {
            return 0;
        }
        self.late_steps.truncate(REMEMBERED - 1);
        self.late_steps
            .push_front(now.shifted(-(length as i64))..now);
        let late = excess.min(self.credit);
        self.credit -= late;
        late
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The percentage of its time by which a rank is late, whose steps have this work and waiting in turn.
    fn late(steps: &[[u64; 2]]) -> u64 {
        let (mut lateness, mut late, mut total) = (Lateness::default(), 0, 0);
        for &[worked, waited] in steps.iter().cycle().take(300) {
            (0..(worked + waited) / 10).for_each(|it| lateness.add(10, it >= worked / 10, it == 0));
            total += worked + waited;
            late += lateness.end_step(Time(total), 2000);
        }
        (late * 100 + total / 2) / total
    }

    #[test]
    fn a_rank_that_is_last_in_some_steps_is_late_by_its_extra_work() {
        assert_eq!(late(&[[100, 150], [100, 150], [250, 0]]), 20);
        assert_eq!(late(&[[100, 150], [250, 0]]), 30);
    }

    #[test]
    fn many_short_waits_that_glances_find_by_luck_are_not_lateness() {
        let (mut lateness, mut random) = (Lateness::default(), fastrand::Rng::with_seed(1));
        let step = |_| {
            (0..10).for_each(|_| lateness.add(40, random.f64() < 0.3, true));
            lateness.end_step(Time(0), 2000)
        };
        assert_eq!((0..1000).map(step).sum::<u64>(), 0);
    }

    #[test]
    fn steady_waits_heavy_steps_of_all_and_pauses_are_not_lateness() {
        assert_eq!(late(&[[100, 150]]), 0);
        assert_eq!(late(&[[100, 50], [100, 50], [300, 50]]), 0);
        assert_eq!(late(&[[10, 0], [0, 10], [0, 10], [200, 0]]), 0);
        assert_eq!(late(&[[100, 150], [100, 150], [5000, 0]]), 0);
    }
}
