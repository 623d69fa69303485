//! Follows one process's calls, and times its steps.

use std::time::Duration;

use fabwrap_record::log::{ProcessId, Steps, Time};

use super::step_marker::{BREAKS_IN_MPI, BREAKS_IN_TRAINING, Call, StepMarker};

const HISTORY: usize = 2048;
/// Steps are timed together until they have taken so many milliseconds, since glances resolve no less.
const RESOLUTION: f64 = 200.0;
/// The marker is looked for again after an eighth of the process's age, within these bounds.
const REVIEWS: [Duration; 2] = [Duration::from_millis(200), Duration::from_secs(10)];

/// How many of its calls with a signature had returned at some time.
pub type Progress = (Time, u64);

#[derive(Default)]
pub struct StepTimer {
    /// It uses MPI alone.
    pub is_mpi: bool,
    history: Vec<Call>,
    /// The latest marker. It is kept while `marker` is `None`, so that the same one is found again.
    known: Option<StepMarker>,
    pub marker: Option<StepMarker>,
    review_at: Time,
    /// How often the marker's pair has come.
    marks: usize,
    /// The position and time of the call that ended the last step.
    last_end: Option<(u64, f64)>,
    /// Since the last line: how many steps, and the milliseconds that each of them took.
    steps: Vec<(f64, f64)>,
    /// Milliseconds, of the steps in the last line.
    pub usual: Option<f64>,
}

impl StepTimer {
    /// Adds the last `signatures` before the end of `progress`, which starts where the previous call's ended.
    /// Returns the positions at which steps have ended.
    pub fn add(&mut self, signatures: &[u16], progress: &[Progress], age: Duration) -> Vec<u64> {
        let (Some(&(_, start)), Some(&(now, end))) = (progress.first(), progress.last()) else {
            return Vec::new();
        };
        let first = end - signatures.len() as u64;
        let has_gap = first > start;
        let excess = if has_gap {
            usize::MAX
        } else {
            (self.history.len() + signatures.len()).saturating_sub(HISTORY)
        };
        self.history.drain(..excess.min(self.history.len()));
        let kept = self.history.len();
        let times = progress
            .windows(2)
            .flat_map(|two| return_times(two[0], two[1], first));
        self.history.extend(signatures.iter().copied().zip(times));
        if now >= self.review_at && !signatures.is_empty() {
            self.review_at = now + (age / 8).clamp(REVIEWS[0], REVIEWS[1]);
            self.review();
        }

        let mut ends = Vec::new();
        let Some(marker) = self.marker else {
            return Vec::new();
        };
        for at in kept.max(1)..self.history.len() {
            if [self.history[at - 1].0, self.history[at].0] == marker.pair {
                self.marks += 1;
                let end = (first + (at - kept) as u64, self.history[at].1);
                ends.extend(self.marks.is_multiple_of(marker.stride).then_some(end));
            }
        }
        match (has_gap, &ends[..]) {
            (false, _) => ends.iter().for_each(|&end| self.end_steps(end, |_| 1.0)),
            // The calls that were not seen are taken to be like those that were.
            (true, &[from, .., to]) => {
                let steps_a_call = (ends.len() - 1) as f64 / (to.0 - from.0) as f64;
                self.end_steps(to, |calls| calls as f64 * steps_a_call);
            }
            (true, _) => self.last_end = None,
        }
        let unseen = progress
            .iter()
            .map(|it| it.1)
            .filter(|&it| start < it && it <= first);
        unseen
            .map(|it| it - 1)
            .chain(ends.iter().map(|it| it.0))
            .collect()
    }

    fn review(&mut self) {
        let marker = StepMarker::find(
            &self.history,
            self.known,
            if self.is_mpi {
                BREAKS_IN_MPI
            } else {
                BREAKS_IN_TRAINING
            },
        );
        if marker != self.marker {
            (self.marker, self.last_end, self.steps) = (marker, None, Vec::new());
            self.known = marker.or(self.known);
        }
    }

    fn end_steps(&mut self, end: (u64, f64), count: impl Fn(u64) -> f64) {
        if let Some(before) = self.last_end.replace(end) {
            let count = count(end.0 - before.0);
            let open = self
                .steps
                .pop_if(|it| it.0 * it.1 < RESOLUTION)
                .unwrap_or_default();
            let (count, length) = (open.0 + count, open.0 * open.1 + end.1 - before.1);
            self.steps.push((count, length / count));
        }
    }

    /// The steps since the last time, once they have taken `least` together. It leaves their elements to the caller.
    pub fn take_steps(&mut self, process: ProcessId, least: Duration) -> Option<Steps> {
        let length: f64 = self.steps.iter().map(|it| it.0 * it.1).sum();
        (length > least.as_millis() as f64).then_some(())?;
        let mut steps = std::mem::take(&mut self.steps);
        steps.sort_unstable_by(|one, other| one.1.total_cmp(&other.1));
        let (count, mut below) = (steps.iter().map(|it| it.0).sum::<f64>(), 0.0);
        let (_, median) = *steps.iter().find(|it| {
            below += it.0;
            below * 2.0 >= count
        })?;
        self.usual = Some(median);
        Some(Steps {
            process,
            rhythm: self.marker?.id(),
            count: count.round() as u64,
            mean: (length / count * 1e6) as u64,
            median: (median * 1e6) as u64,
            elements: 0,
        })
    }
}

/// Spreads the calls between two glances evenly over that time. Those before `first` are left out.
fn return_times(before: Progress, after: Progress, first: u64) -> impl Iterator<Item = f64> {
    let each = after.0.since(before.0).as_millis() as f64 / (after.1 - before.1) as f64;
    let time = move |it: u64| before.0.0 as f64 + each * ((it - before.1) as f64 + 0.5);
    (before.1.max(first)..after.1).map(time)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The median step in microseconds, of a program with three calls a step and a ring of 1,000.
    fn measured(step_microseconds: u64) -> u64 {
        let (mut step_timer, position) = (StepTimer::default(), |at: u64| {
            at * 3000 / step_microseconds
        });
        for tick in 0..40 {
            let progress =
                (tick * 25..=tick * 25 + 25).map(|it| (Time(it * 10), position(it * 10)));
            let progress = Vec::from_iter(progress);
            let (start, end) = (progress[0].1, progress[25].1);
            let signatures = (start.max(end.saturating_sub(1000))..end).map(|it| (it % 3) as u16);
            step_timer.add(&Vec::from_iter(signatures), &progress, Duration::ZERO);
        }
        let steps = step_timer.take_steps(ProcessId(1), Duration::ZERO).unwrap();
        assert!(
            steps.mean.abs_diff(steps.median) * 50 <= steps.mean,
            "{steps:?}"
        );
        (steps.median + 500) / 1000
    }

    #[test]
    fn steps_are_timed_whether_they_are_far_longer_or_shorter_than_a_glance() {
        for step in [2, 1000, 300_000] {
            assert_eq!(measured(step), step);
        }
    }
}
