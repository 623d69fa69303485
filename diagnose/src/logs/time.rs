//! Keeps the series of totals and of steps, in room that hardly grows with the job's length.

use fabwrap_record::log::*;
use itertools::Itertools;

/// Of the samples in [`CallTotals`], in milliseconds.
const SAMPLE_GAP: u64 = 250;

const MOST_MARKS: usize = 24;
/// A change that has only just begun does not stand out yet.
const LATEST_MARKS: usize = 6;

/// A node's, oldest first. The first and the latest stay, and the rest ever more sparsely with age.
#[derive(Default)]
pub struct StepLog(pub Vec<(Time, Steps)>);

/// A process's totals at one time, and the glances that its agent had taken by then.
#[derive(Clone, Copy, Default)]
pub struct Mark {
    pub at: Time,
    pub glances: u64,
    pub spent: Spent,
}

#[derive(Default)]
pub struct TimeLog {
    /// Oldest first, from zero on. Between two, the totals are taken to grow evenly.
    pub marks: Vec<Mark>,
    /// The latest, and when it was logged.
    pub hotspots: Option<Box<(Time, Hotspots)>>,
}

impl StepLog {
    pub(super) fn add(&mut self, now: Time, steps: Steps) {
        if self.0.len() == self.0.capacity() {
            let mut kept = None;
            self.0.retain(|&(at, _)| {
                let stays = kept.is_none_or(|kept| is_far_enough([kept, at, now]));
                kept = stays.then_some(at).or(kept);
                stays
            });
            self.0.reserve_exact(KEPT_PARTS as usize);
        }
        self.0.push((now, steps));
    }
}

/// How far the middle mark is from the straight line between its neighbours. It is divided by the
/// square root of its age, to allow for random variation.
fn deviation([before, mark, after]: [&Mark; 3], now: Time) -> f64 {
    let part =
        mark.at.since(before.at).as_secs_f64() / after.at.since(before.at).as_secs_f64().max(0.001);
    let kinds = |it: &Spent| {
        [it.waiting, it.serving, it.gpu, it.io, it.paused, it.late].map(|it| it as f64)
    };
    let [low, own, high] = [before, mark, after].map(|it| kinds(&it.spent));
    let distances =
        (0..own.len()).map(|it| (low[it] + (high[it] - low[it]) * part - own[it]).abs());
    distances.sum::<f64>() / (1.0 + now.since(mark.at).as_secs_f64()).sqrt()
}

impl TimeLog {
    pub(super) fn add(&mut self, at: Time, glances: u64, spent: Spent) {
        // Lower totals are those of another program in the same process.
        if (self.marks.last()).is_none_or(|it| it.spent.total > spent.total) {
            let at = at - std::time::Duration::from_millis(spent.total);
            self.marks = vec![Mark {
                at,
                ..Mark::default()
            }];
        }
        if self.marks.len() == MOST_MARKS {
            let older = self.marks[..=MOST_MARKS - LATEST_MARKS].windows(3);
            let deviations = older.map(|it| deviation([&it[0], &it[1], &it[2]], at));
            let straightest = deviations.position_min_by(f64::total_cmp);
            self.marks.remove(1 + straightest.unwrap_or(0));
        }
        if self.marks.len() == self.marks.capacity() {
            self.marks
                .reserve_exact(self.marks.len().min(MOST_MARKS - self.marks.len()));
        }
        self.marks.push(Mark { at, glances, spent });
    }

    /// For logs that have no lines of times.
    pub(super) fn add_call_totals(&mut self, at: Time, call_totals: CallTotals) {
        let inside = call_totals
            .in_collective
            .saturating_add(call_totals.in_other_call);
        let mut spent = Spent {
            calls: call_totals.collectives,
            total: call_totals.samples.saturating_mul(SAMPLE_GAP),
            ..Spent::default()
        };
        let kind = if call_totals.gpu_calls > 0 {
            &mut spent.gpu
        } else {
            &mut spent.waiting
        };
        *kind = inside.saturating_mul(SAMPLE_GAP);
        if call_totals.samples > 0 {
            self.add(at, call_totals.samples, spent);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_week_takes_little_more_room_than_an_hour_and_keeps_its_ends() {
        let kept = |seconds: u64| {
            let mut log = StepLog::default();
            (0..=seconds)
                .step_by(4)
                .for_each(|it| log.add(Time(it * 1000), Steps::default()));
            Vec::from_iter(log.0.iter().map(|it| it.0.0 / 1000))
        };
        let (hour, week) = (kept(3600), kept(604_800));
        assert!(
            hour.len() > 80 && week.len() < 330,
            "{} {}",
            hour.len(),
            week.len()
        );
        assert_eq!((week[0], week[week.len() - 30]), (0, 604_800 - 29 * 4));
    }

    #[test]
    fn the_totals_at_a_change_stay_for_a_week() {
        let mut log = TimeLog::default();
        for total in (30_000..604_800_000).step_by(30_000) {
            let waiting = total / 10 + u64::saturating_sub(total, 3_600_000) / 5 + total % 700;
            log.add(
                Time(total),
                0,
                Spent {
                    total,
                    waiting,
                    ..Spent::default()
                },
            );
        }
        assert_eq!(log.marks.len(), MOST_MARKS);
        assert!(log.marks.iter().any(|it| it.at == Time(3_600_000)));
    }
}
